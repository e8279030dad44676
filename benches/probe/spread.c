/* Workloads that spread RC writes over two threads, or over many QPs. */
#include <stdlib.h>

#include "replay.h"
#include "rig.h"

enum { WRITE_BYTES = 64, SHALLOW_DEPTH = 16, SHUFFLE_SEED = 1 };

/* Enough for each QP's lock to settle, as it has in the rows that post whole batches to one QP. */
enum { WARM_UP_ROUNDS = 40 };

static struct lane {
	struct ibv_qp *qp;
	struct ibv_sge source;
	struct ibv_send_wr write;
} first, second;
static struct ibv_qp *many[BATCH];

static void post_batch(struct lane *lane)
{
	struct ibv_send_wr *refused;

	for (unsigned calls = BATCH; calls; calls--)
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

static void post_on_each(void)
{
	struct ibv_send_wr *refused;

	for (struct ibv_qp **qp = many; qp < many + BATCH; qp++)
		REQUIRE(!ibv_post_send(*qp, &first.write, &refused));
}

static void open_lane(struct lane *lane, unsigned depth)
{
	struct qp_shape shape;

	open_rig(false);
	shape = shape_of(IBV_QPT_RC, depth, 1);
	lane->qp = create_qp(&shape);
	connect_pair(lane->qp, create_qp(&shape));
	lane->source = local_bytes(0, WRITE_BYTES);
	lane->write = request(IBV_WR_RDMA_WRITE, &lane->source);
	for (unsigned posted = 0; posted < WARM_UP_BATCHES * depth; posted += BATCH) {
		post_batch(lane);
		await_successes(shape.send_cq, BATCH);
	}
}

struct meter threads_on_one_qp(void)
{
	open_lane(&first, 2 * BATCH);
	return start_replay((struct replay){ post_on_first, post_on_first, BATCH });
}

/* A context each: a shared doorbell in plain memory would bounce between the CPUs' caches. */
struct meter threads_on_two_qps(void)
{
	open_lane(&first, BATCH);
	open_lane(&second, BATCH);
	return start_replay((struct replay){ post_on_first, post_on_second, BATCH });
}

/* In creation order the QPs lie at even distances, which the CPU's prefetcher can follow. */
static void shuffle_qps(void)
{
	srandom(SHUFFLE_SEED);
	for (unsigned left = BATCH; left > 1; left--) {
		struct ibv_qp **chosen = &many[random() % left], *qp = *chosen;

		*chosen = many[left - 1];
		many[left - 1] = qp;
	}
}

/* One write to each QP. */
struct meter writes_on_many_qps(void)
{
	struct qp_shape shape;

	open_lane(&first, BATCH);
	shape = shape_of(IBV_QPT_RC, BATCH, 1);
	shape.cap.max_send_wr = SHALLOW_DEPTH;
	for (unsigned i = 0; i < BATCH; i++) {
		many[i] = create_qp(&shape);
		connect_qp(many[i], many[i]->qp_num);
	}
	if (options.shuffled)
		shuffle_qps();
	for (unsigned round = 0; round < WARM_UP_ROUNDS; round++) {
		post_on_each();
		await_successes(shape.send_cq, BATCH);
	}
	return start_replay((struct replay){ post_on_each, NULL, BATCH });
}
