/* The open device, and connected QPs on it with their queues and memory. */
#pragma once

#include <infiniband/verbs.h>

#include "check.h"

/* OPTIONS lists the defaults, and then the caller's values over them. */
#pragma GCC diagnostic ignored "-Woverride-init"

enum { PORT = 1, QKEY = 0x11111111, GRH_BYTES = 40 };

enum {
	REMOTE_RIGHTS = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC,
	ALL_RIGHTS = IBV_ACCESS_LOCAL_WRITE | REMOTE_RIGHTS,
};

struct device {
	struct ibv_context *context;
	struct ibv_pd *pd;
	struct ibv_device_attr limits;
	struct ibv_port_attr port;
	bool is_mlx4, is_ethernet;
};

/* The device on which every helper works. */
extern struct device dev;

struct device open_device(void);

struct options {
	enum ibv_qp_type type;
	/* Each way, unless `cap` is given. */
	uint32_t depth, sges, inline_bytes;
	const struct ibv_qp_cap *cap;
	bool signal_all;
	/* IBV_QP_EX_WITH_* flags: not 0 makes an extended QP, as EXTENDED_QPS in the environment does. */
	uint64_t send_ops;
	/* Null gives dev.pd, no SRQ, and a CQ of its own for each queue. */
	struct ibv_pd *pd;
	struct ibv_srq *srq;
	struct ibv_cq *send_cq, *recv_cq;
	struct ibv_comp_channel *channel;
	/* The size of the region and its rights, and the QP's rights. */
	size_t bytes;
	int region_rights, qp_rights;
	uint8_t timeout, retries, rnr_retries, rnr_timer, reads_out, reads_in;
	uint32_t send_psn, recv_psn;
};

/* The timeout is 67 ms and the RNR timer 0.01 ms. */
#define OPTIONS(...)                                                                             \
	((struct options){ .type = IBV_QPT_RC, .depth = 16, .sges = 4, .bytes = 64 * 1024,       \
			   .region_rights = ALL_RIGHTS, .qp_rights = REMOTE_RIGHTS,              \
			   .timeout = 14, .retries = 7, .rnr_retries = 7, .rnr_timer = 1,        \
			   .reads_out = 4, .reads_in = 4, __VA_ARGS__ })

/* A QP with all that it needs. */
struct end {
	struct options options;
	struct ibv_qp *qp;
	struct ibv_qp_cap granted;
	struct ibv_cq *send_cq, *recv_cq;
	struct ibv_mr *mr;
	uint8_t *buf;
	/* Where its requests go. */
	struct end *peer;
	struct ibv_ah *ah;
};

/* Zeroed pages of their own, registered. */
struct ibv_mr *make_region(struct ibv_pd *pd, size_t bytes, int rights);
struct ibv_cq *make_cq(int entries);
struct ibv_srq *make_srq(uint32_t depth, uint32_t sges);

/* In a guest, the environment says where Linux has put the GIDs. */
int index_from(const char *variable, int otherwise);

/* The address of our own port: global on Ethernet, and by LID otherwise. */
struct ibv_ah_attr local_address(void);
struct ibv_ah_attr global_address(void);

/* An end in RESET; and one that has no QP yet, for a case that creates its own. */
struct end *make_end(struct options options);
struct end *make_end_without_qp(struct options options);
struct ibv_qp_init_attr_ex qp_attributes(const struct end *end);
void free_end(struct end *end);

/* The arguments of a correct ibv_modify_qp to INIT, RTR or RTS, for a case to spoil. */
struct transition {
	struct ibv_qp_attr attr;
	int mask;
};

struct transition transition_to(const struct end *end, enum ibv_qp_state state);
void move_to(struct end *end, enum ibv_qp_state state);
enum ibv_qp_state state_of(const struct end *end);

/* Takes an end from RESET to RTS, facing `peer`. */
void bring_up(struct end *end, struct end *peer);

struct pair {
	struct end *a, *b;
};

struct pair connect_ends(struct end *a, struct end *b);
void free_pair(struct pair pair);

#define END(...) make_end(OPTIONS(__VA_ARGS__))
#define PAIR(...) connect_ends(END(__VA_ARGS__), END(__VA_ARGS__))
