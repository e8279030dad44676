/* Translates an ibv_send_wr into ibv_wr_* calls. */
#include "builder.h"

#include "rig.h"

uint64_t every_send_op(enum ibv_qp_type type)
{
	const uint64_t ud = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM;
	const uint64_t windows = IBV_QP_EX_WITH_LOCAL_INV | IBV_QP_EX_WITH_BIND_MW | IBV_QP_EX_WITH_SEND_WITH_INV;
	const uint64_t uc = ud | IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM | (dev.is_mlx4 ? windows : 0);
	const uint64_t rc = uc | IBV_QP_EX_WITH_RDMA_READ | IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP |
			    IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD;

	switch (type) {
	case IBV_QPT_RAW_PACKET:
		return IBV_QP_EX_WITH_SEND;
	case IBV_QPT_UD:
		return ud;
	case IBV_QPT_UC:
		return uc;
	default:
		return rc;
	}
}

static void build_operation(struct ibv_qp_ex *qp, const struct ibv_send_wr *wr)
{
	const __typeof__(wr->wr.rdma) *rdma = &wr->wr.rdma;
	const __typeof__(wr->wr.atomic) *atomic = &wr->wr.atomic;

	switch (wr->opcode) {
	case IBV_WR_SEND:
		return ibv_wr_send(qp);
	case IBV_WR_SEND_WITH_IMM:
		return ibv_wr_send_imm(qp, wr->imm_data);
	case IBV_WR_SEND_WITH_INV:
		return ibv_wr_send_inv(qp, wr->invalidate_rkey);
	case IBV_WR_RDMA_WRITE:
		return ibv_wr_rdma_write(qp, rdma->rkey, rdma->remote_addr);
	case IBV_WR_RDMA_WRITE_WITH_IMM:
		return ibv_wr_rdma_write_imm(qp, rdma->rkey, rdma->remote_addr, wr->imm_data);
	case IBV_WR_RDMA_READ:
		return ibv_wr_rdma_read(qp, rdma->rkey, rdma->remote_addr);
	case IBV_WR_ATOMIC_CMP_AND_SWP:
		return ibv_wr_atomic_cmp_swp(qp, atomic->rkey, atomic->remote_addr, atomic->compare_add, atomic->swap);
	case IBV_WR_ATOMIC_FETCH_AND_ADD:
		return ibv_wr_atomic_fetch_add(qp, atomic->rkey, atomic->remote_addr, atomic->compare_add);
	case IBV_WR_LOCAL_INV:
		return ibv_wr_local_inv(qp, wr->invalidate_rkey);
	case IBV_WR_BIND_MW:
		return ibv_wr_bind_mw(qp, wr->bind_mw.mw, wr->bind_mw.rkey, &wr->bind_mw.bind_info);
	default:
		FAIL("no builder has opcode %d", wr->opcode);
	}
}

static void build_inline_data(struct ibv_qp_ex *qp, const struct ibv_sge *list, int count)
{
	struct ibv_data_buf pieces[count + 1];

	for (int i = 0; i < count; i++)
		pieces[i] = (struct ibv_data_buf){ (void *)(uintptr_t)list[i].addr, list[i].length };
	if (count == 1)
		ibv_wr_set_inline_data(qp, pieces[0].addr, pieces[0].length);
	else
		ibv_wr_set_inline_data_list(qp, count, pieces);
}

void build(struct ibv_qp_ex *qp, const struct ibv_send_wr *wr)
{
	const struct ibv_sge *list = wr->sg_list;

	qp->wr_id = wr->wr_id;
	qp->wr_flags = wr->send_flags & ~IBV_SEND_INLINE;
	build_operation(qp, wr);
	if (qp->qp_base.qp_type == IBV_QPT_UD)
		ibv_wr_set_ud_addr(qp, wr->wr.ud.ah, wr->wr.ud.remote_qpn, wr->wr.ud.remote_qkey);
	if (qp->qp_base.qp_type == IBV_QPT_XRC_SEND)
		ibv_wr_set_xrc_srqn(qp, wr->qp_type.xrc.remote_srqn);

	if (wr->opcode == IBV_WR_LOCAL_INV || wr->opcode == IBV_WR_BIND_MW)
		return;
	if (wr->send_flags & IBV_SEND_INLINE)
		build_inline_data(qp, list, wr->num_sge);
	else if (wr->num_sge == 1)
		ibv_wr_set_sge(qp, list->lkey, list->addr, list->length);
	else
		ibv_wr_set_sge_list(qp, wr->num_sge, list);
}
