/* One QP that sends to itself, with a batch of requests of the kind that the options ask for. */
#pragma once

#include "replay.h"
#include "rig.h"

enum { MAX_SGES = 32, MAX_LIST = 64 };

/* The shape of the requests on one of the two queues. */
struct requests {
	unsigned list, sges;
};

struct traffic {
	struct ibv_qp *qp;
	struct ibv_srq *srq;
	struct ibv_cq *send_cq, *recv_cq;
	struct ibv_send_wr sends[MAX_BATCH]; /* linked into lists; they repeat after `period` */
	struct ibv_recv_wr receives[MAX_LIST]; /* one list */
	unsigned period;
	unsigned requests, signalled, received; /* in a batch */
};

extern struct traffic traffic;

/* Posts to the SRQ if there is one, and returns the status. */
ALWAYS_INLINE int try_receive(struct ibv_recv_wr *wr)
{
	struct ibv_recv_wr *refused;

	return traffic.srq ? ibv_post_srq_recv(traffic.srq, wr, &refused) : ibv_post_recv(traffic.qp, wr, &refused);
}

void open_traffic(struct requests sends, struct requests receives);
/* Posts the receives that a batch of sends needs, one at a time. */
void supply_receives(void);
/* Has the card carry out a batch, and leaves its completions in the CQs. */
void deliver_batch(void);
void await_sends(void);
void await_receives(void);

/* builders.c: posts a batch of sends through the ibv_wr_* calls. */
void prepare_builders(void);
void build_batch(void);

/* poll.c: times the polling of a CQ that holds `count` completions. */
struct meter replay_polls(struct ibv_cq *full_cq, unsigned count);
