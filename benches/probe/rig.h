/* The verbs objects that every workload is built from. Any failure ends the program. */
#pragma once

#include <infiniband/verbs.h>
#include <stdbool.h>
#include <stdint.h>

#define REQUIRE(condition) \
	(__builtin_expect(!(condition), 0) ? fail(__FILE__, __LINE__, #condition) : (void)0)

#define COUNT(array) (sizeof(array) / sizeof(*(array)))
#define ALWAYS_INLINE static inline __attribute__((always_inline))

enum {
	PORT = 1,
	QKEY = 0x11111111,
	BUFFER_BYTES = 2 << 20,
	ALL_RIGHTS = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ |
		     IBV_ACCESS_REMOTE_ATOMIC,
};

struct rig {
	struct ibv_context *context;
	struct ibv_pd *pd;
	struct ibv_pd *queue_pd; /* the parent domain if there is one, else pd */
	struct ibv_mr *mr;
	struct ibv_ah_attr address; /* of the port itself */
};

extern struct rig rig;

struct qp_shape {
	enum ibv_qp_type type;
	struct ibv_qp_cap cap;
	struct ibv_cq *send_cq, *recv_cq;
	struct ibv_srq *srq;
	bool sig_all;
	uint64_t wr_api_ops; /* what the ibv_wr_* calls will post; 0 for a classic QP */
};

_Noreturn void fail(const char *file, int line, const char *condition);
double now_ns(void);
double median(double *values, unsigned count);
/* Every probe picks the same CPUs, so that both providers meet the same neighbours. */
void pin_to_allowed_cpu(int rank);

/* Waking the card on another CPU takes longer than most of its work, and varies more. */
void share_a_cpu_with_the_card(void);
/* Visits 0 to count - 1 once each, far from their order. */
unsigned scattered(unsigned index, unsigned count);

void open_rig(void);
struct ibv_sge local_bytes(uint32_t offset, uint32_t length);
/* An ibv_cq_ex, if the options ask for one. */
struct ibv_cq *create_cq(unsigned entries);
/* With one entry per request, and two new CQs. */
struct qp_shape shape_of(enum ibv_qp_type type, unsigned sends, unsigned receives);
struct ibv_qp *create_qp(const struct qp_shape *shape);
struct ibv_ah *create_ah(void);
void connect_qp(struct ibv_qp *qp, uint32_t peer);

/* A signalled request on one gather entry; a read or write aims at the buffer's second half. */
struct ibv_send_wr request(enum ibv_wr_opcode opcode, struct ibv_sge *sge);
void post_send(struct ibv_qp *qp, struct ibv_send_wr *wr);
void post_receive(struct ibv_qp *qp, struct ibv_sge sge);
struct ibv_wc next_completion(struct ibv_cq *cq);
void await_successes(struct ibv_cq *cq, unsigned count);

/* For completions that must stay in their CQ: waits until the card sleeps. */
void await_idle_card(void);

int card_pid(void);
/* A line of /proc/PID/status, such as "VmRSS". */
double process_kib(int pid, const char *field);
