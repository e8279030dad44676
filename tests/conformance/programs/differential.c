/* Runs seeded traffic and prints what a program can see of it, which must not depend on the provider. */
#include "sequences/generator.h"

enum { ROUNDS = 24, BATCHES = 12, LONG_LIST_BATCHES = 2 };

static void describe(const struct ibv_wc *wc, enum ibv_qp_type type)
{
	bool received = wc->opcode & IBV_WC_RECV;

	printf("wr_id %lu on QP %#x: %s", wc->wr_id, wc->qp_num, ibv_wc_status_str(wc->status));
	if (wc->status == IBV_WC_SUCCESS) {
		printf(", opcode %d, flags %#x", wc->opcode, wc->wc_flags);
		if (wc->opcode != IBV_WC_SEND && wc->opcode != IBV_WC_RDMA_WRITE)
			printf(", %u bytes", wc->byte_len);
		if (received && wc->wc_flags & IBV_WC_WITH_IMM)
			printf(", immediate %#x", wc->imm_data);
		if (received && type == IBV_QPT_UD)
			printf(", from QP %#x at LID %u, SL %u", wc->src_qp, wc->slid, wc->sl);
	}
	putchar('\n');
}

static void drain(struct ibv_cq *cq, int count, enum ibv_qp_type type)
{
	enum { MOST_AT_ONCE = 16 };
	int at_once = between(1, MOST_AT_ONCE);
	struct ibv_wc wcs[MOST_AT_ONCE];

	while (count) {
		int found;

		WAIT_UNTIL((found = ibv_poll_cq(cq, lesser(at_once, count), wcs)));
		CHECK_THAT(found, >, 0);
		for (int i = 0; i < found; i++)
			describe(&wcs[i], type);
		count -= found;
	}
}

/* Each event moves the sequence number that the next arm doorbell carries. */
static void take_event(struct ibv_cq *armed)
{
	struct ibv_cq *cq;
	void *context;

	OK(ibv_get_cq_event(armed->channel, &cq, &context));
	CHECK(cq == armed);
	ibv_ack_cq_events(cq, 1);
}

static void post_batch(struct pair pair, struct batch *batch)
{
	struct ibv_recv_wr *bad_receive;
	struct ibv_send_wr *bad_send;

	if (batch->receives)
		OK(try_recv_list(pair.b, batch->receive, &bad_receive));
	OK(try_post_list(pair.a, batch->send, &bad_send));
}

static void run_batch(struct pair pair, int count)
{
	struct batch *batch = make_batch(pair.a, count);
	struct ibv_cq *cq = pair.a->send_cq;
	bool armed = one_in(3);

	if (armed) {
		OK(ibv_req_notify_cq(cq, true));
		OK(ibv_req_notify_cq(cq, false));
	}
	post_batch(pair, batch);
	if (armed)
		take_event(cq);
	drain(pair.b->recv_cq, batch->receives, pair.b->options.type);
	if (one_in(4))
		OK(ibv_resize_cq(cq, pair.a->options.depth << below(4)));
	drain(cq, batch->signaled, pair.a->options.type);
	CHECK_EQ(ibv_poll_cq(cq, 1, &(struct ibv_wc){}), 0);
}

/* Fails a send, which flushes the rest, and then takes both ends through RESET. */
static void fail_and_recover(struct pair pair)
{
	struct ibv_qp_attr reset = { .qp_state = IBV_QPS_RESET };
	struct batch *batch = make_batch(pair.a, between(1, pair.a->options.depth));
	struct ibv_sge unregistered = { .addr = 1, .length = 1, .lkey = ~region->lkey };

	batch->send[0] = request(pair.a, IBV_WR_SEND, 0, &unregistered, 1);
	CHAIN(batch->send, batch->sends);
	if (pair.b->options.srq)
		batch->receives = 0;
	post_batch(pair, batch);
	drain(pair.a->send_cq, between(1, batch->sends), pair.a->options.type);
	OK(ibv_modify_qp(pair.a->qp, &reset, IBV_QP_STATE));
	OK(ibv_modify_qp(pair.b->qp, &reset, IBV_QP_STATE));
	connect_ends(pair.a, pair.b);
}

static void vary_path(struct end *end)
{
	struct ibv_ah_attr path = one_in(2) ? global_address() : local_address();

	path.sl = below(8);
	path.grh.traffic_class = below(1 << 8);
	path.grh.flow_label = below(1 << 20);
	OK(ibv_destroy_ah(end->ah));
	end->ah = MUST(ibv_create_ah(dev.pd, &path));
}

static void print_digest(void)
{
	const uint64_t *words = region->addr;
	uint64_t digest = 0;

	for (size_t i = 0; i < REGION_BYTES / sizeof *words; i++)
		digest = (digest << 5 | digest >> 59) * 31 + words[i];
	printf("memory %#lx\n", digest);
}

static void run_round(enum ibv_qp_type type, bool shared, bool long_lists, struct ibv_comp_channel *channel)
{
	struct options options = OPTIONS(.type = type, .channel = channel);
	struct pair pair;

	options.depth = long_lists ? LONGEST_LIST : between(1, 20);
	options.sges = between(1, long_lists || one_in(2) ? 4 : lesser(dev.limits.max_sge, MOST_ENTRIES));
	options.inline_bytes = one_in(3) ? 0 : between(1, 400);
	options.signal_all = one_in(4);
	trying("type %d, depth %u, %u entries, %u inline bytes", type, options.depth, options.sges, options.inline_bytes);
	pair = make_pair(options, shared);
	if (type == IBV_QPT_UD)
		vary_path(pair.a);
	for (int i = 0; i < (long_lists ? LONG_LIST_BATCHES : BATCHES); i++) {
		if (long_lists)
			run_batch(pair, i ? LONGEST_LIST : between(255, 257));
		else if (one_in(12))
			fail_and_recover(pair);
		else
			run_batch(pair, one_in(2) ? 1 : between(1, options.depth));
	}
	print_digest();
	destroy_pair(pair);
}

/* The argument is the seed. */
CASE(traffic)
{
	static const enum ibv_qp_type types[] = { IBV_QPT_RC, IBV_QPT_UD, IBV_QPT_UC };
	struct ibv_comp_channel *channel = MUST(ibv_create_comp_channel(dev.context));

	start_generator(atoi(MUST(case_args[0])));
	for (int round = 0; round < ROUNDS; round++)
		run_round(types[round % COUNT(types)], round % 2, round < 2, channel);
}
