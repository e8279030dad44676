/* Workloads that spread their requests over two threads, or over many QPs. */
#include <stdlib.h>

#include "traffic.h"

enum { MESSAGE_BYTES = 64, SHALLOW_DEPTH = 16, MAX_QPS = 1024, SHUFFLE_SEED = 1 };

static struct lane {
	struct ibv_qp *qp;
	struct ibv_sge source;
	struct ibv_send_wr write;
} first, second;
static struct ibv_qp *many[MAX_QPS];

static void post_batch(struct lane *lane)
{
	struct ibv_send_wr *refused;

	for (unsigned calls = options.batch; calls; calls--)
		REQUIRE(!ibv_post_send(lane->qp, &lane->write, &refused));
}

static void post_on_first(void)
{
	post_batch(&first);
}

static void post_on_second(void)
{
	post_batch(&second);
}

static void pass_on_first(void)
{
	post_on_first();
	await_successes(first.qp->send_cq, options.batch);
}

static void pass_on_second(void)
{
	post_on_second();
	await_successes(second.qp->send_cq, options.batch);
}

static void open_lane(struct lane *lane, unsigned depth)
{
	struct qp_shape shape;

	open_rig();
	share_a_cpu_with_the_card();
	shape = shape_of(IBV_QPT_RC, depth, 1);
	lane->qp = create_qp(&shape);
	connect_qp(lane->qp, lane->qp->qp_num);
	lane->source = local_bytes(0, MESSAGE_BYTES);
	lane->write = request(IBV_WR_RDMA_WRITE, &lane->source);
}

struct meter threads_on_one_qp(void)
{
	options.turns = true;
	open_lane(&first, 2 * options.batch);
	warm_up(pass_on_first);
	return start_replay((struct replay){ post_on_first, post_on_first, options.batch, true });
}

static void pass_on_both(void)
{
	pass_on_first();
	on_second_thread(pass_on_second);
}

/* A context each: a shared doorbell in plain memory would bounce between the CPUs' caches. */
struct meter threads_on_two_qps(void)
{
	open_lane(&first, options.batch);
	open_lane(&second, options.batch);
	warm_up(pass_on_both);
	return start_replay((struct replay){ post_on_first, post_on_second, options.batch, false });
}

/* Shuffled, since in creation order they lie at even distances, which the CPU's prefetcher follows. */
static struct qp_shape create_many_qps(unsigned depth)
{
	struct qp_shape shape;

	REQUIRE(options.count && options.count <= MAX_QPS);
	open_lane(&first, 1);
	shape = shape_of(IBV_QPT_RC, options.count, options.count);
	shape.cap.max_send_wr = shape.cap.max_recv_wr = depth;
	srandom(SHUFFLE_SEED);
	for (unsigned i = 0; i < options.count; i++) {
		struct ibv_qp *qp = create_qp(&shape), **place = &many[random() % (i + 1)];

		connect_qp(qp, qp->qp_num);
		many[i] = *place;
		*place = qp;
	}
	return shape;
}

static void post_on_each(void)
{
	struct ibv_send_wr *refused;

	for (struct ibv_qp **qp = many, **end = many + options.count; qp < end; qp++)
		REQUIRE(!ibv_post_send(*qp, &first.write, &refused));
}

struct meter post_on_many_qps(void)
{
	struct qp_shape shape = create_many_qps(SHALLOW_DEPTH);

	for (unsigned round = 0; round < CALLS_TO_SETTLE; round++) {
		post_on_each();
		await_successes(shape.send_cq, options.count);
	}
	return start_replay((struct replay){ .batch = post_on_each, .requests = options.count });
}

static void deliver_to_each(struct ibv_cq *send_cq)
{
	struct ibv_send_wr send = request(IBV_WR_SEND, &first.source);

	for (unsigned i = 0; i < options.count; i++) {
		post_receive(many[i], local_bytes((i + 1) * MESSAGE_BYTES, MESSAGE_BYTES));
		post_send(many[i], &send);
	}
	await_successes(send_cq, options.count);
}

struct meter poll_many_qps(void)
{
	struct qp_shape shape = create_many_qps(1);

	deliver_to_each(shape.send_cq);
	await_successes(shape.recv_cq, options.count);
	deliver_to_each(shape.send_cq);
	return replay_polls(shape.recv_cq, options.count);
}
