/* Workloads that poll completions which the card has written. */
#include "traffic.h"

static struct ibv_cq *cq;
static unsigned completions; /* in a batch */

static void poll_batch(void)
{
	struct ibv_cq *polled = cq;
	struct ibv_wc wcs[MAX_LIST];
	int list = options.list;

	for (unsigned calls = completions / list; calls; calls--)
		REQUIRE(ibv_poll_cq(polled, list, wcs) == list);
	REQUIRE(wcs->status == IBV_WC_SUCCESS);
}

ALWAYS_INLINE void read_completion(struct ibv_cq_ex *polled)
{
	REQUIRE(polled->status == IBV_WC_SUCCESS);
	ibv_wc_read_opcode(polled);
	ibv_wc_read_byte_len(polled);
}

static void poll_extended_batch(void)
{
	struct ibv_cq_ex *polled = (struct ibv_cq_ex *)cq;
	struct ibv_poll_cq_attr attr = { 0 };

	for (unsigned calls = completions / options.list; calls; calls--) {
		REQUIRE(!ibv_start_poll(polled, &attr));
		read_completion(polled);
		for (unsigned left = options.list - 1; left; left--) {
			REQUIRE(!ibv_next_poll(polled));
			read_completion(polled);
		}
		ibv_end_poll(polled);
	}
}

static void poll_nothing(void)
{
	struct ibv_cq *polled = cq;
	struct ibv_wc wc;

	for (unsigned calls = options.batch; calls; calls--)
		REQUIRE(!ibv_poll_cq(polled, 1, &wc));
}

static void poll_nothing_extended(void)
{
	struct ibv_cq_ex *polled = (struct ibv_cq_ex *)cq;
	struct ibv_poll_cq_attr attr = { 0 };

	for (unsigned calls = options.batch; calls; calls--)
		REQUIRE(ibv_start_poll(polled, &attr) == ENOENT);
}

static void pass_batch(void)
{
	deliver_batch();
	await_sends();
	await_receives();
}

static void set_up(void)
{
	open_traffic((struct requests){ 1, options.sges }, (struct requests){ 1, 1 });
	warm_up(pass_batch);
}

struct meter replay_polls(struct ibv_cq *full_cq, unsigned count)
{
	cq = full_cq;
	completions = count - count % options.list;
	REQUIRE(completions);
	await_idle_card();
	return start_replay((struct replay){
		.batch = options.extended_cq ? poll_extended_batch : poll_batch,
		.requests = completions,
	});
}

struct meter poll_receives(void)
{
	set_up();
	deliver_batch();
	await_sends();
	return replay_polls(traffic.recv_cq, traffic.received);
}

struct meter poll_sends(void)
{
	set_up();
	deliver_batch();
	await_receives();
	return replay_polls(traffic.send_cq, traffic.signalled);
}

struct meter poll_empty(void)
{
	set_up();
	cq = traffic.recv_cq;
	return start_replay((struct replay){
		.batch = options.extended_cq ? poll_nothing_extended : poll_nothing,
		.requests = options.batch,
	});
}
