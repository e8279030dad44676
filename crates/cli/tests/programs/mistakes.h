/* Makes requests that fail, and announces what is said of them. */
#pragma once

#include "support/says.h"
#include "support/work.h"

/* Gives up after two waits of a millisecond. */
#define IMPATIENT .timeout = 8, .retries = 1

static inline void post_entry(struct end *from, enum ibv_wr_opcode opcode, uint64_t id, struct ibv_sge entry)
{
	OK(try_post(from, request(from, opcode, id, &entry, 1)));
}

static inline void post_write(struct end *from, uint64_t id, const void *address, uint32_t rkey)
{
	struct ibv_sge entry = sge(from, 0, 8);
	struct ibv_send_wr wr = request(from, IBV_WR_RDMA_WRITE, id, &entry, 1);

	wr.wr.rdma.remote_addr = (uintptr_t)address;
	wr.wr.rdma.rkey = rkey;
	OK(try_post(from, wr));
}

static inline void expect_remote_access_error(struct end *from, uint64_t id)
{
	EXPECT(from->send_cq, id, IBV_WC_REM_ACCESS_ERR);
	FINDS_ON(from, "RDMA write wr_id %lu failed: remote access error", id);
	SAYS("QP %#x of pid %d refused it", from->peer->qp->qp_num, getpid());
}

static inline void expect_retries_exceeded(struct end *from)
{
	post_send(from, 11, 0, 8);
	EXPECT(from->send_cq, 11, IBV_WC_RETRY_EXC_ERR);
	FINDS_ON(from, "send wr_id 11 failed: transport retry counter exceeded");
	SAYS("retry_cnt 1, timeout 8");
}

/* Connects `a` to `b` with a move to RTR that the caller has spoilt. */
static inline void connect_with(struct end *a, struct end *b, struct transition to_rtr)
{
	move_to(a, IBV_QPS_INIT);
	OK(ibv_modify_qp(a->qp, &to_rtr.attr, to_rtr.mask));
	move_to(a, IBV_QPS_RTS);
	a->peer = b;
	bring_up(b, a);
}
