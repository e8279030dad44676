/* Workloads that post sends or receives to one queue. */
#include "traffic.h"
#include "unplug.h"

/* Stores one field by itself, as a program does that fills a request in just before posting it. */
#define REWRITE(field) (*(volatile typeof(field) *)&(field) = (field))

static void (*post_batch)(void);

static void post_one_list(void)
{
	struct ibv_qp *qp = traffic.qp;
	struct ibv_send_wr *refused;

	for (unsigned calls = traffic.requests / options.list; calls; calls--)
		REQUIRE(!ibv_post_send(qp, traffic.sends, &refused));
}

ALWAYS_INLINE void rewrite_entries(struct ibv_sge *sge, int count)
{
	for (; count--; sge++) {
		REWRITE(sge->addr);
		REWRITE(sge->length);
		REWRITE(sge->lkey);
	}
}

ALWAYS_INLINE void rewrite_sends(struct ibv_send_wr *wr)
{
	for (; wr; wr = wr->next) {
		rewrite_entries(wr->sg_list, wr->num_sge);
		REWRITE(wr->wr_id);
		REWRITE(wr->num_sge);
		REWRITE(wr->opcode);
		REWRITE(wr->send_flags);
		REWRITE(wr->wr.rdma.remote_addr); /* the address handle of a datagram */
		REWRITE(wr->wr.rdma.rkey);	  /* its QP number */
	}
}

ALWAYS_INLINE void post_lists(bool rewrite)
{
	struct ibv_send_wr *refused, *end = traffic.sends + traffic.period;
	struct ibv_qp *qp = traffic.qp;
	size_t list = options.list;

	for (unsigned periods = traffic.requests / traffic.period; periods; periods--) {
		for (struct ibv_send_wr *wr = traffic.sends; wr < end; wr += list) {
			if (rewrite)
				rewrite_sends(wr);
			REQUIRE(!ibv_post_send(qp, wr, &refused));
		}
	}
}

static void post_different_lists(void)
{
	post_lists(false);
}

static void post_rewritten_lists(void)
{
	post_lists(true);
}

/* With the poller option, the thread that will poll has done so all along. */
static void poll_on_its_thread(void (*poll)(void))
{
	if (options.poller)
		on_second_thread(poll);
	else
		poll();
}

static void await_batch(void)
{
	await_sends();
	await_receives();
}

static void pass_batch(void)
{
	deliver_batch();
	poll_on_its_thread(await_batch);
}

/* The card carries out the very batch that will be timed, which shows that it is valid. */
static void carry_out_timed_batch(void)
{
	supply_receives();
	post_batch();
	poll_on_its_thread(await_batch);
}

static void poll_completions(struct ibv_cq *cq, unsigned count)
{
	struct ibv_wc wc;

	while (count--)
		REQUIRE(ibv_poll_cq(cq, 1, &wc) == 1);
}

static void poll_send_cq(void)
{
	poll_completions(traffic.send_cq, traffic.signalled);
}

static void poll_recv_cq(void)
{
	poll_completions(traffic.recv_cq, traffic.received);
}

static void open_for_sends(void)
{
	open_traffic((struct requests){ options.list, options.sges }, (struct requests){ 1, 1 });
	prepare_builders();
	post_batch = options.wr_api		    ? build_batch :
		     options.rewrite		    ? post_rewritten_lists :
		     traffic.period == options.list ? post_one_list : post_different_lists;
}

/* A batch of long lists is only a few calls, too few for the queue's lock to settle. */
static void post_one_at_a_time(void)
{
	supply_receives();
	for (unsigned i = 0; i < traffic.requests; i++) {
		struct ibv_send_wr wr = traffic.sends[i];

		wr.next = NULL;
		post_send(traffic.qp, &wr);
	}
	poll_on_its_thread(await_batch);
}

struct meter post_sends(void)
{
	open_for_sends();
	if (options.list > 1)
		post_one_at_a_time();
	warm_up(options.turns ? carry_out_timed_batch : pass_batch);
	carry_out_timed_batch();
	if (!options.poller)
		return start_replay((struct replay){ .batch = post_batch, .requests = traffic.requests });
	deliver_batch();
	await_receives();
	await_idle_card();
	return start_replay((struct replay){ post_batch, poll_send_cq, traffic.requests, true });
}

ALWAYS_INLINE void post_receive_lists(bool to_srq, bool rewrite)
{
	struct ibv_recv_wr *list = traffic.receives, *refused;
	struct ibv_srq *srq = traffic.srq;
	struct ibv_qp *qp = traffic.qp;

	for (unsigned calls = options.batch / options.list; calls; calls--) {
		for (struct ibv_recv_wr *wr = list; rewrite && wr; wr = wr->next) {
			rewrite_entries(wr->sg_list, wr->num_sge);
			REWRITE(wr->wr_id);
			REWRITE(wr->num_sge);
		}
		REQUIRE(!(to_srq ? ibv_post_srq_recv(srq, list, &refused) :
				   ibv_post_recv(qp, list, &refused)));
	}
}

static void post_receive_batch(void)
{
	if (traffic.srq)
		options.rewrite ? post_receive_lists(true, true) : post_receive_lists(true, false);
	else
		options.rewrite ? post_receive_lists(false, true) : post_receive_lists(false, false);
}

struct meter post_receives(void)
{
	struct replay replay = { .batch = post_receive_batch };

	/* A receive with no entry takes only an empty message. */
	open_traffic((struct requests){ 1, !!options.sges }, (struct requests){ options.list, options.sges });
	replay.requests = options.batch - options.batch % options.list;
	warm_up(pass_batch);
	if (options.poller) {
		deliver_batch();
		await_sends();
		await_idle_card();
		replay.second_batch = poll_recv_cq;
		replay.shares_queues = true;
	}
	return start_replay(replay);
}

static void post_to_full_queue(void)
{
	struct ibv_send_wr *refused;

	for (unsigned calls = options.batch; calls; calls--)
		REQUIRE(ibv_post_send(traffic.qp, traffic.sends, &refused));
}

/* Back-pressure: the queue is full, and only its newest request is signalled. */
struct meter refused_sends(void)
{
	struct ibv_send_wr *wr = traffic.sends, *refused;
	struct ibv_qp_init_attr granted;

	open_for_sends();
	REQUIRE(!ibv_query_qp(traffic.qp, &(struct ibv_qp_attr){ 0 }, IBV_QP_CAP, &granted));
	unplug_device_pages();
	for (unsigned posted = 1;; posted++) {
		wr->send_flags = posted < granted.cap.max_send_wr ? 0 : IBV_SEND_SIGNALED;
		if (ibv_post_send(traffic.qp, wr, &refused))
			break;
	}
	return start_replay((struct replay){ .batch = post_to_full_queue, .requests = options.batch });
}

static void post_to_full_receive_queue(void)
{
	for (unsigned calls = options.batch; calls; calls--)
		REQUIRE(try_receive(traffic.receives));
}

struct meter refused_receives(void)
{
	open_traffic((struct requests){ 1, 1 }, (struct requests){ 1, 1 });
	unplug_device_pages();
	while (!try_receive(traffic.receives))
		;
	return start_replay((struct replay){ .batch = post_to_full_receive_queue, .requests = options.batch });
}
