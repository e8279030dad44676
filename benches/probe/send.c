/* Workloads that post to one send queue. */
#include <stdlib.h>

#include "replay.h"
#include "rig.h"

enum {
	MAX_SGES = 4,
	SGE_BYTES = 64,
	RECEIVE_BYTES = 1024,
	RECEIVE_AREA = BUFFER_BYTES / 4,
	MIXED_INLINE_BYTES = 64,
	MIXED_SEED = 1,
};

static struct ibv_qp *sender, *receiver;
static struct ibv_send_wr wrs[BATCH];
static struct ibv_sge sges[BATCH][MAX_SGES];
static void (*post_batch)(void);
static unsigned receives_per_batch;

static void post_same_list(void)
{
	struct ibv_qp *qp = sender;
	struct ibv_send_wr *refused;

	for (unsigned calls = BATCH / options.list; calls; calls--)
		REQUIRE(!ibv_post_send(qp, wrs, &refused));
}

static void post_each_request(void)
{
	struct ibv_qp *qp = sender;
	struct ibv_send_wr *refused;

	for (struct ibv_send_wr *wr = wrs; wr < wrs + BATCH; wr++)
		REQUIRE(!ibv_post_send(qp, wr, &refused));
}

static inline void build_write(struct ibv_qp_ex *qp, const struct ibv_send_wr *wr)
{
	ibv_wr_rdma_write(qp, wr->wr.rdma.rkey, wr->wr.rdma.remote_addr);
	ibv_wr_set_sge(qp, wr->sg_list->lkey, wr->sg_list->addr, wr->sg_list->length);
}

static inline void build_inline_send(struct ibv_qp_ex *qp, const struct ibv_send_wr *wr)
{
	ibv_wr_send(qp);
	ibv_wr_set_inline_data(qp, (void *)wr->sg_list->addr, wr->sg_list->length);
}

static inline void build_datagram(struct ibv_qp_ex *qp, const struct ibv_send_wr *wr)
{
	ibv_wr_send(qp);
	ibv_wr_set_ud_addr(qp, wr->wr.ud.ah, wr->wr.ud.remote_qpn, wr->wr.ud.remote_qkey);
	ibv_wr_set_sge(qp, wr->sg_list->lkey, wr->sg_list->addr, wr->sg_list->length);
}

static inline void build_batch(void (*build)(struct ibv_qp_ex *, const struct ibv_send_wr *))
{
	struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(sender);

	for (unsigned calls = BATCH / options.list; calls; calls--) {
		ibv_wr_start(qp);
		for (unsigned left = options.list; left; left--) {
			qp->wr_id = wrs->wr_id;
			qp->wr_flags = IBV_SEND_SIGNALED;
			build(qp, wrs);
		}
		REQUIRE(!ibv_wr_complete(qp));
	}
}

static void build_writes(void)
{
	build_batch(build_write);
}

static void build_inline_sends(void)
{
	build_batch(build_inline_send);
}

static void build_datagrams(void)
{
	build_batch(build_datagram);
}

static void create_qps(enum ibv_qp_type type, uint64_t wr_api_ops)
{
	struct qp_shape shape;

	REQUIRE(options.sges <= MAX_SGES);
	open_rig(options.thread_domain);
	shape = shape_of(type, BATCH, BATCH);
	shape.cap.max_send_sge = options.sges;
	shape.cap.max_inline_data = options.inline_bytes;
	shape.wr_api_ops = options.wr_api ? wr_api_ops : 0;
	sender = create_qp(&shape);
	receiver = create_qp(&shape);
	connect_pair(sender, receiver);
}

static void describe(unsigned index, enum ibv_wr_opcode opcode, unsigned count, uint32_t length)
{
	for (unsigned i = 0; i < count; i++)
		sges[index][i] = local_bytes(i * length, length);
	wrs[index] = request(opcode, sges[index]);
	wrs[index].num_sge = count;
}

static void describe_list(enum ibv_wr_opcode opcode)
{
	for (unsigned i = 0; i < options.list; i++) {
		describe(i, opcode, options.sges, options.inline_bytes ?: SGE_BYTES);
		wrs[i].send_flags |= options.inline_bytes ? IBV_SEND_INLINE : 0;
		wrs[i].next = i + 1 < options.list ? &wrs[i + 1] : NULL;
	}
}

/* The card carries out the very batch that will be timed, which shows that it is valid. */
static void carry_out_batch(void)
{
	for (unsigned i = 0; i < receives_per_batch; i++)
		post_receive(receiver, local_bytes(RECEIVE_AREA + i * RECEIVE_BYTES, RECEIVE_BYTES));
	post_batch();
	await_successes(sender->send_cq, BATCH);
	await_successes(receiver->recv_cq, receives_per_batch);
}

static struct meter measure(void (*batch)(void), unsigned receives)
{
	post_batch = batch;
	receives_per_batch = receives;
	warm_up(carry_out_batch);
	return start_replay((struct replay){ batch, NULL, BATCH });
}

struct meter rc_write(void)
{
	create_qps(IBV_QPT_RC, IBV_QP_EX_WITH_RDMA_WRITE);
	describe_list(IBV_WR_RDMA_WRITE);
	return measure(options.wr_api ? build_writes : post_same_list, 0);
}

struct meter rc_send(void)
{
	REQUIRE(!options.wr_api || options.inline_bytes);
	create_qps(IBV_QPT_RC, IBV_QP_EX_WITH_SEND);
	describe_list(IBV_WR_SEND);
	return measure(options.wr_api ? build_inline_sends : post_same_list, BATCH);
}

struct meter ud_send(void)
{
	struct ibv_ah *ah;

	create_qps(IBV_QPT_UD, IBV_QP_EX_WITH_SEND);
	describe_list(IBV_WR_SEND);
	ah = create_ah();
	for (unsigned i = 0; i < options.list; i++) {
		wrs[i].wr.ud.ah = ah;
		wrs[i].wr.ud.remote_qpn = receiver->qp_num;
		wrs[i].wr.ud.remote_qkey = QKEY;
	}
	return measure(options.wr_api ? build_datagrams : post_same_list, BATCH);
}

/* Returns whether the request consumes a receive. */
static bool describe_at_random(unsigned index)
{
	static const enum ibv_wr_opcode opcodes[] = {
		IBV_WR_SEND,	   IBV_WR_SEND_WITH_IMM,       IBV_WR_RDMA_WRITE,
		IBV_WR_RDMA_READ,  IBV_WR_RDMA_WRITE_WITH_IMM, IBV_WR_ATOMIC_FETCH_AND_ADD,
	};
	enum ibv_wr_opcode opcode = opcodes[random() % (sizeof(opcodes) / sizeof(*opcodes))];
	struct ibv_send_wr *wr = &wrs[index];
	unsigned count = 1 + random() % MAX_SGES;
	uint32_t length = 1 + random() % SGE_BYTES;

	if (opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
		describe(index, opcode, 1, sizeof(uint64_t));
		wr->wr.atomic.compare_add = 1;
		wr->wr.atomic.rkey = rig.mr->rkey;
		return false;
	}
	describe(index, opcode, count, length);
	if (opcode == IBV_WR_RDMA_READ)
		return false;
	if (count * length <= MIXED_INLINE_BYTES)
		wr->send_flags |= IBV_SEND_INLINE;
	return opcode != IBV_WR_RDMA_WRITE;
}

struct meter mixed_sends(void)
{
	unsigned receives = 0;

	options.sges = MAX_SGES;
	options.inline_bytes = MIXED_INLINE_BYTES;
	create_qps(IBV_QPT_RC, 0);
	srandom(MIXED_SEED);
	for (unsigned i = 0; i < BATCH; i++)
		receives += describe_at_random(i);
	return measure(post_each_request, receives);
}
