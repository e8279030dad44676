/*
 * One of every object, made, used and destroyed. The file that includes this defines CREATE and
 * CHANGE, which wrap each call that returns an object or an errno.
 */
#include <fcntl.h>

#include "support/builder.h"
#include "support/work.h"

static void use_a_qp(struct options options, struct ibv_mr *mr)
{
	struct end end = { .options = options, .send_cq = options.send_cq, .recv_cq = options.recv_cq, .mr = mr, .buf = mr->addr, .peer = &end };
	struct ibv_qp_init_attr_ex init;
	struct ibv_ah_attr address = local_address();

	end.qp = CREATE((init = qp_attributes(&end), ibv_create_qp_ex(dev.context, &init)));
	end.ah = CREATE(ibv_create_ah(options.pd, &address));
	FOR_EACH(enum ibv_qp_state, state, IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS) {
		struct transition step = transition_to(&end, state);

		CHANGE(ibv_modify_qp(end.qp, &step.attr, step.mask));
	}
	post_recv(&end, 1, 0, 100);
	post_send(&end, 2, 100, 8);
	CHANGE(ibv_resize_cq(end.recv_cq, end.recv_cq->cqe + 1));
	EXPECT_OK(end.recv_cq, 1);
	EXPECT_OK(end.send_cq, 2);
	CHANGE(ibv_destroy_qp(end.qp));
	OK(ibv_destroy_ah(end.ah));
}

static void use_xrc(struct ibv_cq *cq)
{
	struct ibv_xrcd_init_attr domain = { IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, -1, O_CREAT };
	struct ibv_xrcd *xrcd = CREATE(ibv_open_xrcd(dev.context, &domain));
	struct ibv_srq_init_attr_ex shared = {
		.attr = { 4, 1, 0 },
		.comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ | IBV_SRQ_INIT_ATTR_PD,
		.srq_type = IBV_SRQT_XRC, .pd = dev.pd, .xrcd = xrcd, .cq = cq,
	};
	struct ibv_qp_init_attr_ex init = { .qp_type = IBV_QPT_XRC_RECV, .comp_mask = IBV_QP_INIT_ATTR_XRCD, .xrcd = xrcd };
	struct ibv_srq *srq = CREATE(ibv_create_srq_ex(dev.context, &shared));
	struct ibv_qp *target = CREATE(ibv_create_qp_ex(dev.context, &init));
	struct ibv_qp_open_attr open = {
		.comp_mask = IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD | IBV_QP_OPEN_ATTR_TYPE,
		.qp_num = target->qp_num, .xrcd = xrcd, .qp_type = IBV_QPT_XRC_RECV,
	};
	struct ibv_qp *handle = CREATE(ibv_open_qp(dev.context, &open));

	CHANGE(ibv_destroy_qp(handle));
	CHANGE(ibv_destroy_qp(target));
	CHANGE(ibv_destroy_srq(srq));
	CHANGE(ibv_close_xrcd(xrcd));
}

static void use_steering(struct ibv_cq *cq)
{
	static uint8_t key[40];
	struct ibv_wq *wq = CREATE(ibv_create_wq(dev.context, &(struct ibv_wq_init_attr){ .max_wr = 4, .max_sge = 1, .pd = dev.pd, .cq = cq }));
	struct ibv_rwq_ind_table *table = CREATE(ibv_create_rwq_ind_table(dev.context, &(struct ibv_rwq_ind_table_init_attr){ .ind_tbl = &wq }));
	struct ibv_qp_init_attr_ex init = {
		.qp_type = IBV_QPT_RAW_PACKET,
		.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_IND_TABLE | IBV_QP_INIT_ATTR_RX_HASH,
		.pd = dev.pd, .rwq_ind_tbl = table,
		.rx_hash_conf = { IBV_RX_HASH_FUNC_TOEPLITZ, sizeof key, key, IBV_RX_HASH_SRC_IPV4 | IBV_RX_HASH_DST_IPV4 },
	};
	struct ibv_qp *qp = CREATE(ibv_create_qp_ex(dev.context, &init));
	struct ibv_flow_attr rule = { .type = IBV_FLOW_ATTR_ALL_DEFAULT, .size = sizeof rule, .port = PORT };
	struct ibv_flow *flow;

	CHANGE(ibv_modify_qp(qp, &(struct ibv_qp_attr){ .qp_state = IBV_QPS_INIT, .port_num = PORT }, IBV_QP_STATE | IBV_QP_PORT));
	flow = CREATE(ibv_create_flow(qp, &rule));
	CHANGE(ibv_destroy_flow(flow));
	CHANGE(ibv_destroy_qp(qp));
	CHANGE(ibv_destroy_rwq_ind_table(table));
	CHANGE(ibv_destroy_wq(wq));
}

static void use_what_only_connectx_has(struct ibv_cq *send_cq, struct ibv_mr *mr)
{
	struct ibv_td *td = CREATE(ibv_alloc_td(dev.context, &(struct ibv_td_init_attr){}));
	struct ibv_pd *parent = CREATE(ibv_alloc_parent_domain(dev.context, &(struct ibv_parent_domain_init_attr){ .pd = dev.pd, .td = td }));
	struct ibv_cq_init_attr_ex init = { .cqe = 7, .comp_mask = IBV_CQ_INIT_ATTR_MASK_PD, .parent_domain = parent };
	struct ibv_cq *cq = ibv_cq_ex_to_cq(CREATE(ibv_create_cq_ex(dev.context, &init)));
	struct ibv_mw *window = CREATE(ibv_alloc_mw(dev.pd, IBV_MW_TYPE_1));

	use_a_qp(OPTIONS(.pd = parent, .send_cq = send_cq, .recv_cq = cq, .send_ops = every_send_op(IBV_QPT_RC)), mr);
	use_xrc(cq);
	if (dev.is_ethernet)
		use_steering(cq);
	CHANGE(ibv_dealloc_mw(window));
	CHANGE(ibv_destroy_cq(cq));
	OK(ibv_dealloc_pd(parent));
	OK(ibv_dealloc_td(td));
}

/* Works in a context of its own, beside the one that the case started with. */
static void live_one_life(void)
{
	static uint8_t buffer[4096];
	const struct device first = dev;
	struct ibv_cq *send_cq, *recv_cq;
	struct ibv_srq *srq;
	struct ibv_mr *mr;

	dev.context = CREATE(ibv_open_device(first.context->device));
	dev.pd = CREATE(ibv_alloc_pd(dev.context));
	mr = CREATE(ibv_reg_mr(dev.pd, buffer, sizeof buffer, ALL_RIGHTS));
	send_cq = CREATE(ibv_create_cq(dev.context, 7, NULL, NULL, 0));
	recv_cq = CREATE(ibv_create_cq(dev.context, 7, NULL, NULL, 0));
	srq = CREATE(ibv_create_srq(dev.pd, &(struct ibv_srq_init_attr){ .attr = { 4, 1, 0 } }));
	use_a_qp(OPTIONS(.pd = dev.pd, .send_cq = send_cq, .recv_cq = recv_cq), mr);
	use_a_qp(OPTIONS(.type = IBV_QPT_UD, .pd = dev.pd, .send_cq = send_cq, .recv_cq = recv_cq, .srq = srq), mr);
	if (dev.is_mlx4)
		use_what_only_connectx_has(send_cq, mr);

	CHANGE(ibv_destroy_srq(srq));
	CHANGE(ibv_destroy_cq(recv_cq));
	CHANGE(ibv_destroy_cq(send_cq));
	CHANGE(ibv_dereg_mr(mr));
	CHANGE(ibv_dealloc_pd(dev.pd));
	OK(ibv_close_device(dev.context));
	dev = first;
}
