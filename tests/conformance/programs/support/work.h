/* Posting requests, and waiting for completions and events. Waits sleep, so that cases can share a core. */
#pragma once

#include "rig.h"

/* An entry for bytes of the end's own region. */
struct ibv_sge sge(const struct end *end, size_t offset, uint32_t length);

/* A signalled request, addressed to the peer: to its QP on UD, else to the start of its region. */
struct ibv_send_wr request(const struct end *from, enum ibv_wr_opcode opcode, uint64_t id, struct ibv_sge *list, int count);

/* Links an array of send or receive requests into a list. */
#define CHAIN(requests, count)                                                                   \
	for (int link_ = 0; link_ < (int)(count); link_++)                                       \
		(requests)[link_].next = link_ + 1 < (int)(count) ? &(requests)[link_ + 1] : NULL

/*
 * These return the post's result; for a single request they check that a refusal names it.
 * Sends on an extended QP go through ibv_wr_*, and receives go to the SRQ if there is one.
 */
int try_post(struct end *end, struct ibv_send_wr wr);
int try_post_list(struct end *end, struct ibv_send_wr *list, struct ibv_send_wr **bad);
int try_recv(struct end *end, uint64_t id, struct ibv_sge *list, int count);
int try_recv_list(struct end *end, struct ibv_recv_wr *list, struct ibv_recv_wr **bad);

/* Requests of one entry, which must be accepted. */
void post(struct end *end, enum ibv_wr_opcode opcode, uint64_t id, size_t offset, uint32_t length);
void post_send(struct end *end, uint64_t id, size_t offset, uint32_t length);
void post_recv(struct end *end, uint64_t id, size_t offset, uint32_t length);

/* The bytes that come before the message in this end's receive buffers. */
uint32_t headroom(const struct end *end);

/* Sleeps a moment, and fails the case once it has waited too long since `start`. */
void keep_waiting_at(const char *file, int line, double start, const char *what);

struct ibv_wc next_completion_at(const char *file, int line, struct ibv_cq *cq);
struct ibv_wc expect_at(const char *file, int line, struct ibv_cq *cq, uint64_t id, enum ibv_wc_status status);
void expect_empty_at(const char *file, int line, struct ibv_cq *cq);
struct ibv_async_event expect_event_at(const char *file, int line, enum ibv_event_type type);
void check_traffic_at(const char *file, int line, struct end *from);

#define WAIT_UNTIL(condition)                                                                    \
	for (double start_ = now(); !(condition);)                                               \
		keep_waiting_at(__FILE__, __LINE__, start_, #condition)

#define NEXT_COMPLETION(cq) next_completion_at(__FILE__, __LINE__, cq)
#define EXPECT(cq, id, status) expect_at(__FILE__, __LINE__, cq, id, status)
#define EXPECT_OK(cq, id) EXPECT(cq, id, IBV_WC_SUCCESS)
#define EXPECT_EMPTY(cq) expect_empty_at(__FILE__, __LINE__, cq)
/* The next asynchronous event, already acknowledged. */
#define EXPECT_EVENT(type) expect_event_at(__FILE__, __LINE__, type)
/* Sends a message to the peer and checks it. The queues must be idle. */
#define CHECK_TRAFFIC(from) check_traffic_at(__FILE__, __LINE__, from)

/* Whether a descriptor is readable now, or becomes so within a few milliseconds. */
bool is_readable(int fd);
