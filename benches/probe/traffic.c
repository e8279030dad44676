#include "traffic.h"

#include <fcntl.h>
#include <stdlib.h>

enum {
	SGE_BYTES = 64,
	RECEIVE_BYTES = 4096,
	RECEIVE_AREA = BUFFER_BYTES / 4,
	MIXED_SGES = 4,
	MIXED_INLINE_BYTES = 64,
	MIXED_SEED = 1,
};

static const enum ibv_wr_opcode mixed_opcodes[] = {
	IBV_WR_SEND,	  IBV_WR_SEND_WITH_IMM,	      IBV_WR_RDMA_WRITE,
	IBV_WR_RDMA_READ, IBV_WR_RDMA_WRITE_WITH_IMM, IBV_WR_ATOMIC_FETCH_AND_ADD,
};

/* A type 2 window must be invalidated before it is bound again. */
static const enum ibv_wr_opcode window_opcodes[] = {
	IBV_WR_BIND_MW, IBV_WR_LOCAL_INV, IBV_WR_BIND_MW, IBV_WR_SEND_WITH_INV,
};

struct traffic traffic;
static struct ibv_sge gather_lists[MAX_BATCH * MAX_SGES], scatter_list[MAX_SGES];
static struct ibv_ah *ah;
static struct ibv_mw *window;
static uint32_t srq_number;

static unsigned larger(unsigned a, unsigned b)
{
	return a > b ? a : b;
}

static bool is_atomic(enum ibv_wr_opcode opcode)
{
	return opcode == IBV_WR_ATOMIC_CMP_AND_SWP || opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;
}

static bool takes_a_receive(enum ibv_wr_opcode opcode)
{
	/* No flow steers a raw packet back to the QP. */
	return options.qp_type != IBV_QPT_RAW_PACKET &&
	       (opcode == IBV_WR_SEND || opcode == IBV_WR_SEND_WITH_IMM ||
		opcode == IBV_WR_SEND_WITH_INV || opcode == IBV_WR_RDMA_WRITE_WITH_IMM);
}

/* Spreads `bytes` evenly over the request's entries. */
static void set_payload(struct ibv_send_wr *wr, unsigned sges, unsigned bytes)
{
	static struct ibv_sge *unused = gather_lists;

	if (is_atomic(wr->opcode)) {
		sges = 1;
		bytes = sizeof(uint64_t);
	}
	wr->sg_list = unused;
	wr->num_sge = sges;
	for (unsigned i = 0; i < sges; i++) {
		unsigned start = bytes * i / sges, end = bytes * (i + 1) / sges;

		*unused++ = local_bytes(start, end - start);
	}
}

static struct ibv_send_wr mixed_request(void)
{
	struct ibv_send_wr wr = request(mixed_opcodes[random() % COUNT(mixed_opcodes)], NULL);
	unsigned sges = 1 + random() % MIXED_SGES, bytes = sges * (1 + random() % SGE_BYTES);

	set_payload(&wr, sges, bytes);
	if (bytes <= MIXED_INLINE_BYTES && wr.opcode != IBV_WR_RDMA_READ && !is_atomic(wr.opcode))
		wr.send_flags |= IBV_SEND_INLINE;
	return wr;
}

static struct ibv_send_wr window_request(unsigned index)
{
	struct ibv_send_wr wr = request(window_opcodes[index % COUNT(window_opcodes)], NULL);

	set_payload(&wr, wr.opcode == IBV_WR_SEND_WITH_INV, SGE_BYTES);
	wr.invalidate_rkey = wr.bind_mw.rkey = ibv_inc_rkey(window->rkey);
	wr.bind_mw.mw = window;
	wr.bind_mw.bind_info = (struct ibv_mw_bind_info){ rig.mr, (uintptr_t)rig.mr->addr,
							  SGE_BYTES, IBV_ACCESS_REMOTE_READ };
	return wr;
}

static struct ibv_send_wr plain_request(unsigned sges)
{
	struct ibv_send_wr wr = request(options.opcode, NULL);

	set_payload(&wr, sges, options.inline_bytes ?: sges * SGE_BYTES);
	wr.send_flags |= options.inline_bytes ? IBV_SEND_INLINE : 0;
	return wr;
}

static void set_target(struct ibv_send_wr *wr)
{
	if (is_atomic(wr->opcode)) {
		wr->wr.atomic.compare_add = 1;
		wr->wr.atomic.rkey = rig.mr->rkey;
	}
	if (ah) {
		wr->wr.ud.ah = ah;
		wr->wr.ud.remote_qpn = traffic.qp->qp_num;
		wr->wr.ud.remote_qkey = QKEY;
	}
	wr->qp_type.xrc.remote_srqn = srq_number;
}

static void describe_sends(struct requests shape)
{
	unsigned series = options.opcode == MIXED   ? options.batch :
			  options.opcode == WINDOWS ? COUNT(window_opcodes) : 1;

	for (traffic.period = shape.list; traffic.period % series || traffic.period % options.signal;)
		traffic.period += shape.list;
	REQUIRE(traffic.period <= options.batch);
	traffic.requests = options.batch - options.batch % traffic.period;

	srandom(MIXED_SEED);
	for (unsigned i = 0; i < traffic.requests; i++) {
		struct ibv_send_wr *wr = &traffic.sends[i];
		bool signalled = (i + 1) % options.signal == 0;

		*wr = options.opcode == MIXED	? mixed_request() :
		      options.opcode == WINDOWS ? window_request(i) : plain_request(shape.sges);
		set_target(wr);
		if (!signalled || options.sig_all)
			wr->send_flags &= ~IBV_SEND_SIGNALED;
		wr->send_flags |= options.fence ? IBV_SEND_FENCE : 0;
		wr->next = (i + 1) % shape.list ? wr + 1 : NULL;
		traffic.signalled += signalled || options.sig_all;
		traffic.received += takes_a_receive(wr->opcode);
	}
}

static void describe_receives(struct requests shape)
{
	for (unsigned i = 0; i < shape.sges; i++)
		scatter_list[i] = local_bytes(RECEIVE_AREA + i * RECEIVE_BYTES, RECEIVE_BYTES);
	for (unsigned i = 0; i < shape.list; i++)
		traffic.receives[i] = (struct ibv_recv_wr){
			.next = i + 1 < shape.list ? &traffic.receives[i + 1] : NULL,
			.sg_list = scatter_list,
			.num_sge = shape.sges,
		};
}

static uint64_t wr_api_ops(void)
{
	switch (options.opcode) {
	case MIXED:
		return IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM | IBV_QP_EX_WITH_RDMA_READ |
		       IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM |
		       IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD;
	case WINDOWS:
		return IBV_QP_EX_WITH_BIND_MW | IBV_QP_EX_WITH_LOCAL_INV | IBV_QP_EX_WITH_SEND_WITH_INV;
	default:
		return 1 << options.opcode; /* verbs.h numbers the flags as it does the opcodes */
	}
}

/* An XRC QP only sends. Its messages go through a target QP to an SRQ. */
static void connect_to_xrc_srq(struct ibv_srq_attr size)
{
	struct ibv_xrcd_init_attr domain = { IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, -1, O_CREAT };
	struct ibv_xrcd *xrcd = ibv_open_xrcd(rig.context, &domain);
	struct ibv_srq_init_attr_ex srq = {
		.attr = size,
		.comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ |
			     IBV_SRQ_INIT_ATTR_PD,
		.srq_type = IBV_SRQT_XRC,
		.xrcd = xrcd,
		.cq = traffic.recv_cq,
		.pd = rig.pd,
	};
	struct ibv_qp_init_attr_ex init = { .qp_type = IBV_QPT_XRC_RECV,
					    .comp_mask = IBV_QP_INIT_ATTR_XRCD,
					    .xrcd = xrcd };
	struct ibv_qp *target;

	REQUIRE(xrcd && (traffic.srq = ibv_create_srq_ex(rig.context, &srq)));
	REQUIRE(!ibv_get_srq_num(traffic.srq, &srq_number));
	REQUIRE(target = ibv_create_qp_ex(rig.context, &init));
	connect_qp(traffic.qp, target->qp_num);
	connect_qp(target, traffic.qp->qp_num);
}

static void create_queues(unsigned send_sges, unsigned receive_sges)
{
	/* A second thread polls one batch while the next is posted. */
	unsigned depth = options.depth ?: options.poller ? 2 * options.batch : options.batch;
	struct qp_shape shape = shape_of(options.qp_type, depth, depth);
	struct ibv_srq_init_attr srq = { .attr = { depth, larger(receive_sges, options.max_sge) ?: 1 } };
	bool mixed = options.opcode == MIXED;

	shape.cap.max_send_sge = larger(mixed ? MIXED_SGES : send_sges, options.max_sge) ?: 1;
	shape.cap.max_recv_sge = srq.attr.max_sge;
	shape.cap.max_inline_data = larger(mixed ? MIXED_INLINE_BYTES : options.inline_bytes, options.max_inline);
	shape.wr_api_ops = options.wr_api ? wr_api_ops() : 0;
	shape.sig_all = options.sig_all;
	if (options.srq)
		REQUIRE(shape.srq = traffic.srq = ibv_create_srq(rig.queue_pd, &srq));
	traffic.send_cq = shape.send_cq;
	traffic.recv_cq = shape.recv_cq;
	traffic.qp = create_qp(&shape);
	if (options.qp_type == IBV_QPT_XRC_SEND)
		connect_to_xrc_srq(srq.attr);
	else
		connect_qp(traffic.qp, traffic.qp->qp_num);
}

void open_traffic(struct requests sends, struct requests receives)
{
	REQUIRE(options.sges <= MAX_SGES && options.list && options.list <= MAX_LIST && options.signal);
	open_rig();
	share_a_cpu_with_the_card();
	create_queues(sends.sges, receives.sges);
	if (options.qp_type == IBV_QPT_UD)
		ah = create_ah();
	if (options.opcode == WINDOWS)
		REQUIRE(window = ibv_alloc_mw(rig.pd, IBV_MW_TYPE_2));
	describe_sends(sends);
	describe_receives(receives);
}

void supply_receives(void)
{
	struct ibv_recv_wr wr = *traffic.receives;

	wr.next = NULL;
	for (unsigned i = 0; i < traffic.received; i++)
		REQUIRE(!try_receive(&wr));
}

/* As one list, since each doorbell is a trip to the card. */
void deliver_batch(void)
{
	struct ibv_send_wr list[MAX_BATCH];

	supply_receives();
	for (unsigned i = 0; i < traffic.requests; i++) {
		list[i] = traffic.sends[i];
		list[i].next = i + 1 < traffic.requests ? &list[i + 1] : NULL;
	}
	post_send(traffic.qp, list);
}

void await_sends(void)
{
	await_successes(traffic.send_cq, traffic.signalled);
}

void await_receives(void)
{
	await_successes(traffic.recv_cq, traffic.received);
}
