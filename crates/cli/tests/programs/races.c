/* For ThreadSanitizer: threads that post on one QP, with and without a race of their own. */
/* cc: -fsanitize=thread */
#include <pthread.h>
#include <sys/mman.h>

#include "support/work.h"

enum { THREADS = 2, POSTS = 100 };

static int counter;

static void *post_all(void *argument)
{
	struct end *end = argument;

	for (int i = 0; i < POSTS; i++) {
		struct ibv_sge entries[] = { sge(end, 0, 1 + i), sge(end, 256, 100) };
		struct ibv_send_wr wr = request(end, IBV_WR_RDMA_WRITE, 1, entries, 1 + i % 2);

		wr.send_flags |= i % 3 ? IBV_SEND_INLINE : 0;
		OK(try_post(end, wr));
		EXPECT_OK(end->send_cq, 1);
	}
	OK(ibv_dereg_mr(make_region(dev.pd, 4096, ALL_RIGHTS)));
	return NULL;
}

static void *count_and_post(void *end)
{
	counter++;
	return post_all(end);
}

static void run_threads(void *(*work)(void *))
{
	struct end *end = PAIR(.inline_bytes = 200, .depth = 2 * THREADS * POSTS).a;
	pthread_t threads[THREADS];

	for (int i = 0; i < THREADS; i++)
		OK(pthread_create(&threads[i], NULL, work, end));
	for (int i = 0; i < THREADS; i++)
		OK(pthread_join(threads[i], NULL));
}

CASE(threads_share_a_qp)
{
	run_threads(post_all);
}

CASE(threads_race_on_a_counter)
{
	run_threads(count_and_post);
	CHECK(counter > 0);
}
