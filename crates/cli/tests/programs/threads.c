/* Eight threads that share one QP, one SRQ and one CQ. */
#include <pthread.h>
#include <stdatomic.h>
#include <unistd.h>

#include "support/work.h"

enum { THREADS = 8, BATCH = 50, WINDOW = 16 * BATCH, BURST_INTERVAL = 20 };

/* A message is a send and a receive, so this makes a million completions. */
enum { MESSAGES = 500 * 1000 };

static struct end *end;
static atomic_int issued, in_flight, completed;
static atomic_char sent[MESSAGES], received[MESSAGES], delivered[MESSAGES];

/* Takes room for a batch in every queue, and the numbers of its messages. Gives -1 without either. */
static int reserve(void)
{
	int first;

	if (atomic_fetch_add(&in_flight, 2 * BATCH) <= WINDOW - 2 * BATCH && issued < MESSAGES &&
	    (first = atomic_fetch_add(&issued, BATCH)) < MESSAGES)
		return first;
	in_flight -= 2 * BATCH;
	return -1;
}

static void post_batch(int first)
{
	struct ibv_recv_wr receives[BATCH], *bad_receive;
	struct ibv_send_wr sends[BATCH], *bad_send;

	for (int i = 0; i < BATCH; i++) {
		receives[i] = (struct ibv_recv_wr){ .wr_id = first + i };
		sends[i] = request(end, IBV_WR_SEND_WITH_IMM, first + i, NULL, 0);
		sends[i].imm_data = first + i;
	}
	/* A burst of calls from one thread is what makes the provider's locks change hands the hard way. */
	if (first / BATCH % BURST_INTERVAL == 0) {
		for (int i = 0; i < BATCH; i++)
			OK(try_recv_list(end, &receives[i], &bad_receive));
		for (int i = 0; i < BATCH; i++)
			OK(try_post_list(end, &sends[i], &bad_send));
		return;
	}
	CHAIN(receives, BATCH);
	CHAIN(sends, BATCH);
	OK(try_recv_list(end, receives, &bad_receive));
	OK(try_post_list(end, sends, &bad_send));
}

static void count_once(atomic_char *seen, uint64_t number)
{
	CHECK_THAT(number, <, MESSAGES);
	CHECK_EQ(seen[number]++, 0);
}

static int poll_some(void)
{
	struct ibv_wc wcs[4];
	int found = ibv_poll_cq(end->send_cq, COUNT(wcs), wcs);

	CHECK_THAT(found, >=, 0);
	for (struct ibv_wc *wc = wcs; wc < wcs + found; wc++) {
		CHECK_EQ(wc->status, IBV_WC_SUCCESS);
		count_once(wc->opcode == IBV_WC_RECV ? received : sent, wc->wr_id);
		if (wc->opcode == IBV_WC_RECV)
			count_once(delivered, wc->imm_data);
	}
	in_flight -= found;
	completed += found;
	return found;
}

static void *work(void *unused)
{
	for (double progress = now(); completed < 2 * MESSAGES;) {
		int first = reserve();

		if (first >= 0)
			post_batch(first);
		while (poll_some())
			progress = now();
		if (first >= 0)
			progress = now();
		else
			keep_waiting_at(__FILE__, __LINE__, progress, "a lost completion");
	}
	return unused;
}

CASE(eight_threads_lose_and_repeat_no_completion_in_a_million)
{
	struct ibv_cq *cq = make_cq(2 * WINDOW);
	pthread_t threads[THREADS];

	end = END(.depth = WINDOW, .sges = 1, .srq = make_srq(WINDOW, 1), .send_cq = cq, .recv_cq = cq);
	bring_up(end, end);
	for (int i = 0; i < THREADS; i++)
		OK(pthread_create(&threads[i], NULL, work, NULL));
	for (int i = 0; i < THREADS; i++)
		OK(pthread_join(threads[i], NULL));
	CHECK_EQ(completed, 2 * MESSAGES);
	EXPECT_EMPTY(cq);
}
