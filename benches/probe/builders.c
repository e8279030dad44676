/*
 * Posts the traffic's sends through the ibv_wr_* calls. A program knows at each call site what it
 * posts, so the choices are made once for a batch, and each kind of request has a loop of its own.
 */
#include "traffic.h"

enum payload { NO_PAYLOAD, ONE_SGE, SGE_LIST, INLINE_WHOLE, INLINE_PIECES, VARIES };

/* By the first entry of the gather list that they stand for. */
static struct ibv_data_buf pieces[MAX_BATCH * MAX_SGES];

ALWAYS_INLINE enum payload payload_of(const struct ibv_send_wr *wr)
{
	if (wr->opcode == IBV_WR_BIND_MW || wr->opcode == IBV_WR_LOCAL_INV)
		return NO_PAYLOAD;
	if (wr->send_flags & IBV_SEND_INLINE)
		return wr->num_sge == 1 ? INLINE_WHOLE : INLINE_PIECES;
	return wr->num_sge == 1 ? ONE_SGE : SGE_LIST;
}

ALWAYS_INLINE struct ibv_data_buf *pieces_of(const struct ibv_send_wr *wr)
{
	return pieces + (wr->sg_list - traffic.sends->sg_list);
}

ALWAYS_INLINE void begin_request(struct ibv_qp_ex *qp, const struct ibv_send_wr *wr, unsigned opcode)
{
	switch (opcode) {
	case IBV_WR_SEND:
		return ibv_wr_send(qp);
	case IBV_WR_SEND_WITH_IMM:
		return ibv_wr_send_imm(qp, wr->imm_data);
	case IBV_WR_SEND_WITH_INV:
		return ibv_wr_send_inv(qp, wr->invalidate_rkey);
	case IBV_WR_RDMA_WRITE:
		return ibv_wr_rdma_write(qp, wr->wr.rdma.rkey, wr->wr.rdma.remote_addr);
	case IBV_WR_RDMA_WRITE_WITH_IMM:
		return ibv_wr_rdma_write_imm(qp, wr->wr.rdma.rkey, wr->wr.rdma.remote_addr, wr->imm_data);
	case IBV_WR_RDMA_READ:
		return ibv_wr_rdma_read(qp, wr->wr.rdma.rkey, wr->wr.rdma.remote_addr);
	case IBV_WR_ATOMIC_CMP_AND_SWP:
		return ibv_wr_atomic_cmp_swp(qp, wr->wr.atomic.rkey, wr->wr.atomic.remote_addr,
					     wr->wr.atomic.compare_add, wr->wr.atomic.swap);
	case IBV_WR_ATOMIC_FETCH_AND_ADD:
		return ibv_wr_atomic_fetch_add(qp, wr->wr.atomic.rkey, wr->wr.atomic.remote_addr,
					       wr->wr.atomic.compare_add);
	case IBV_WR_BIND_MW:
		return ibv_wr_bind_mw(qp, wr->bind_mw.mw, wr->bind_mw.rkey, &wr->bind_mw.bind_info);
	case IBV_WR_LOCAL_INV:
		return ibv_wr_local_inv(qp, wr->invalidate_rkey);
	}
}

ALWAYS_INLINE void set_payload(struct ibv_qp_ex *qp, const struct ibv_send_wr *wr, enum payload payload)
{
	const struct ibv_sge *sge = wr->sg_list;

	if (payload == ONE_SGE)
		ibv_wr_set_sge(qp, sge->lkey, sge->addr, sge->length);
	else if (payload == SGE_LIST)
		ibv_wr_set_sge_list(qp, wr->num_sge, sge);
	else if (payload == INLINE_WHOLE)
		ibv_wr_set_inline_data(qp, (void *)sge->addr, sge->length);
	else if (payload == INLINE_PIECES)
		ibv_wr_set_inline_data_list(qp, wr->num_sge, pieces_of(wr));
}

ALWAYS_INLINE void build_all(unsigned opcode, enum ibv_qp_type type, enum payload payload)
{
	struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(traffic.qp);
	const struct ibv_send_wr *first = traffic.sends, *last = first + traffic.period - 1;

	for (unsigned calls = traffic.requests / options.list; calls; calls--) {
		const struct ibv_send_wr *wr = first;

		ibv_wr_start(qp);
		for (;; wr++) {
			qp->wr_id = wr->wr_id;
			qp->wr_flags = wr->send_flags & ~IBV_SEND_INLINE;
			begin_request(qp, wr, payload == VARIES ? wr->opcode : opcode);
			if (type == IBV_QPT_UD)
				ibv_wr_set_ud_addr(qp, wr->wr.ud.ah, wr->wr.ud.remote_qpn, wr->wr.ud.remote_qkey);
			if (type == IBV_QPT_XRC_SEND)
				ibv_wr_set_xrc_srqn(qp, wr->qp_type.xrc.remote_srqn);
			set_payload(qp, wr, payload == VARIES ? payload_of(wr) : payload);
			if (!wr->next)
				break;
		}
		REQUIRE(!ibv_wr_complete(qp));
		first = wr == last ? traffic.sends : wr + 1;
	}
}

#define CHOICE(constant, call) \
	case constant:         \
		return call

ALWAYS_INLINE void choose_payload(unsigned opcode, enum ibv_qp_type type)
{
	switch (payload_of(traffic.sends)) {
	CHOICE(ONE_SGE, build_all(opcode, type, ONE_SGE));
	CHOICE(SGE_LIST, build_all(opcode, type, SGE_LIST));
	CHOICE(INLINE_WHOLE, build_all(opcode, type, INLINE_WHOLE));
	default:
		return build_all(opcode, type, INLINE_PIECES);
	}
}

ALWAYS_INLINE void choose_type(unsigned opcode)
{
	switch (options.qp_type) {
	CHOICE(IBV_QPT_UD, choose_payload(opcode, IBV_QPT_UD));
	CHOICE(IBV_QPT_XRC_SEND, choose_payload(opcode, IBV_QPT_XRC_SEND));
	default:
		return choose_payload(opcode, IBV_QPT_RC);
	}
}

void prepare_builders(void)
{
	for (const struct ibv_send_wr *wr = traffic.sends; wr < traffic.sends + traffic.period; wr++)
		for (int i = 0; i < wr->num_sge; i++)
			pieces_of(wr)[i] = (struct ibv_data_buf){ (void *)wr->sg_list[i].addr,
								  wr->sg_list[i].length };
}

void build_batch(void)
{
	switch (options.opcode) {
	CHOICE(IBV_WR_SEND, choose_type(IBV_WR_SEND));
	CHOICE(IBV_WR_SEND_WITH_IMM, choose_type(IBV_WR_SEND_WITH_IMM));
	CHOICE(IBV_WR_RDMA_WRITE, choose_type(IBV_WR_RDMA_WRITE));
	CHOICE(IBV_WR_RDMA_WRITE_WITH_IMM, choose_type(IBV_WR_RDMA_WRITE_WITH_IMM));
	CHOICE(IBV_WR_RDMA_READ, choose_type(IBV_WR_RDMA_READ));
	CHOICE(IBV_WR_ATOMIC_CMP_AND_SWP, choose_type(IBV_WR_ATOMIC_CMP_AND_SWP));
	CHOICE(IBV_WR_ATOMIC_FETCH_AND_ADD, choose_type(IBV_WR_ATOMIC_FETCH_AND_ADD));
	default:
		return build_all(options.opcode, IBV_QPT_RC, VARIES);
	}
}
