/* Workloads that post receives, and poll their completions. */

#include "replay.h"
#include "rig.h"

enum {
	MAX_LIST = 16,
	MAX_QPS = 1024,
	MESSAGE_BYTES = 64,
	RECEIVE_AREA = BUFFER_BYTES / 4,
	/* A prime, so that stepping by it visits every QP, and far from creation order. */
	QP_STEP = 389,
};

static struct ibv_qp *receivers[MAX_QPS], *senders[MAX_QPS];
static struct ibv_cq *send_cq, *cq;
static struct ibv_cq_ex *extended_cq;
static struct ibv_srq *srq;
static struct ibv_recv_wr wrs[MAX_LIST];
static struct ibv_sge sges[MAX_LIST];
static unsigned messages; /* in a batch */

static void post_to_qp(void)
{
	struct ibv_qp *qp = receivers[0];
	struct ibv_recv_wr *refused;

	for (unsigned calls = BATCH / options.list; calls; calls--)
		REQUIRE(!ibv_post_recv(qp, wrs, &refused));
}

static void post_to_srq(void)
{
	struct ibv_recv_wr *refused;

	for (unsigned calls = BATCH / options.list; calls; calls--)
		REQUIRE(!ibv_post_srq_recv(srq, wrs, &refused));
}

static void poll_batch(void)
{
	struct ibv_wc wcs[MAX_LIST];
	int list = options.list;

	for (unsigned calls = messages / list; calls; calls--)
		REQUIRE(ibv_poll_cq(cq, list, wcs) == list);
	REQUIRE(wcs->status == IBV_WC_SUCCESS && wcs->byte_len == MESSAGE_BYTES);
}

static inline void read_current_completion(struct ibv_cq_ex *polled)
{
	REQUIRE(polled->status == IBV_WC_SUCCESS && ibv_wc_read_opcode(polled) == IBV_WC_RECV &&
		ibv_wc_read_byte_len(polled) == MESSAGE_BYTES);
}

static void poll_extended_batch(void)
{
	struct ibv_cq_ex *polled = extended_cq;
	struct ibv_poll_cq_attr attr = { 0 };

	for (unsigned calls = messages / options.list; calls; calls--) {
		REQUIRE(!ibv_start_poll(polled, &attr));
		read_current_completion(polled);
		for (unsigned left = options.list - 1; left; left--) {
			REQUIRE(!ibv_next_poll(polled));
			read_current_completion(polled);
		}
		ibv_end_poll(polled);
	}
}

static void poll_nothing(void)
{
	struct ibv_wc wc;

	for (unsigned calls = BATCH; calls; calls--)
		REQUIRE(!ibv_poll_cq(cq, 1, &wc));
}

static void create_queues(void)
{
	unsigned depth = options.qps > 1 ? 1 : BATCH;
	struct ibv_srq_init_attr srq_attr = { .attr = { .max_wr = BATCH, .max_sge = 1 } };
	struct qp_shape shape = { .type = IBV_QPT_RC, .cap = { depth, depth, 1, 1, 0 } };

	REQUIRE(options.qps <= MAX_QPS && options.list <= MAX_LIST);
	messages = options.qps * depth;
	open_rig(options.thread_domain);
	if (options.extended_cq)
		extended_cq = create_extended_cq(messages);
	if (options.srq)
		REQUIRE(srq = ibv_create_srq(rig.queue_pd, &srq_attr));
	shape.recv_cq = cq = extended_cq ? ibv_cq_ex_to_cq(extended_cq) : create_cq(messages);
	shape.send_cq = send_cq = create_cq(messages);
	for (unsigned i = 0; i < options.qps; i++)
		senders[i] = create_qp(&shape);
	shape.srq = srq;
	for (unsigned i = 0; i < options.qps; i++) {
		receivers[i] = create_qp(&shape);
		connect_pair(senders[i], receivers[i]);
	}
}

/* Leaves a batch of real completions in the CQ. */
static void deliver_batch(void)
{
	struct ibv_sge source = local_bytes(0, MESSAGE_BYTES);
	struct ibv_send_wr send = request(IBV_WR_SEND, &source);

	for (unsigned i = 0; i < messages; i++) {
		struct ibv_sge target = local_bytes(RECEIVE_AREA + i * MESSAGE_BYTES, MESSAGE_BYTES);
		struct ibv_recv_wr wr = { .wr_id = i, .sg_list = &target, .num_sge = 1 }, *refused;
		unsigned qp = i * QP_STEP % options.qps;

		REQUIRE(!(srq ? ibv_post_srq_recv(srq, &wr, &refused) :
				ibv_post_recv(receivers[qp], &wr, &refused)));
		post_send(senders[qp], &send);
	}
	await_successes(send_cq, messages);
}

static void deliver_and_poll(void)
{
	deliver_batch();
	(extended_cq ? poll_extended_batch : poll_batch)();
}

static void set_up(void)
{
	create_queues();
	warm_up(deliver_and_poll);
}

struct meter post_receives(void)
{
	set_up();
	for (unsigned i = 0; i < options.list; i++) {
		sges[i] = local_bytes(RECEIVE_AREA + i * MESSAGE_BYTES, MESSAGE_BYTES);
		wrs[i] = (struct ibv_recv_wr){ .sg_list = &sges[i], .num_sge = 1 };
		wrs[i].next = i + 1 < options.list ? &wrs[i + 1] : NULL;
	}
	return start_replay((struct replay){ srq ? post_to_srq : post_to_qp, NULL, BATCH });
}

struct meter poll_receives(void)
{
	void (*poll)(void) = options.extended_cq ? poll_extended_batch : poll_batch;

	set_up();
	deliver_batch();
	return start_replay((struct replay){ poll, NULL, messages });
}

struct meter poll_empty(void)
{
	set_up();
	return start_replay((struct replay){ poll_nothing, NULL, BATCH });
}
