/* What a program sees of memory that the card is using, and messages that go in several slices. */
/* cc: -pthread */
#include <pthread.h>
#include <stdatomic.h>

#include "support/work.h"

enum { ROUNDS = 1500, PAGE = 4096, LONG = (3 << 20) + 5 };

static const uint64_t EACH_BYTE = 0x0101010101010101;
static atomic_bool stop;
static pthread_t thread;

static void beside(void *(*work)(void *), void *argument)
{
	stop = false;
	OK(pthread_create(&thread, NULL, work, argument));
}

static void finish(void)
{
	stop = true;
	OK(pthread_join(thread, NULL));
}

static void check_whole(uint64_t word)
{
	CHECK_EQ(word, (uint8_t)word * EACH_BYTE);
}

static void *keep_storing(void *word)
{
	for (uint8_t value = 0; !stop; value++)
		*(volatile uint64_t *)word = value * EACH_BYTE;
	return NULL;
}

static void *keep_loading(void *word)
{
	while (!stop)
		check_whole(*(volatile uint64_t *)word);
	return NULL;
}

/* The word ends a page, and comes after `before` other bytes of the message. */
static void move_last_word(struct pair p, enum ibv_wr_opcode opcode, int before)
{
	struct ibv_sge entry = sge(p.a, 0, before + 8);
	struct ibv_send_wr wr = request(p.a, opcode, 1, &entry, 1);

	wr.wr.rdma.remote_addr += 2 * PAGE - 8 - before;
	OK(try_post(p.a, wr));
	EXPECT_OK(p.a->send_cq, 1);
}

CASE(a_read_tears_no_word)
{
	struct pair p = PAIR();
	uint64_t word;

	beside(keep_storing, p.b->buf + 2 * PAGE - 8);
	FOR_EACH(int, before, 0, 56, PAGE - 3)
		for (int i = 0; i < ROUNDS / 3; i++) {
			move_last_word(p, IBV_WR_RDMA_READ, before);
			memcpy(&word, p.a->buf + before, sizeof word);
			check_whole(word);
		}
	finish();
}

CASE(a_write_tears_no_word)
{
	struct pair p = PAIR();

	beside(keep_loading, p.b->buf + 2 * PAGE - 8);
	FOR_EACH(int, before, 0, 56, PAGE - 3)
		for (int i = 0; i < ROUNDS / 3; i++) {
			memset(p.a->buf, i, before + 8);
			move_last_word(p, IBV_WR_RDMA_WRITE, before);
		}
	finish();
}

/* Each message is full of its round's number, so no byte may be older than the last. */
static void *watch_last_byte(void *buffer)
{
	volatile uint8_t *bytes = buffer;

	while (!stop) {
		uint8_t last = bytes[PAGE - 1];

		for (int i = PAGE - 2; i >= 0; i -= 61)
			CHECK_THAT(bytes[i], >=, last);
	}
	return NULL;
}

CASE(the_last_byte_lands_last)
{
	FOR_EACH(int, opcode, IBV_WR_RDMA_READ, IBV_WR_SEND, IBV_WR_RDMA_WRITE) {
		struct pair p = PAIR();
		struct end *from = opcode == IBV_WR_RDMA_READ ? p.b : p.a;

		beside(watch_last_byte, from->peer->buf);
		for (int round = 1; round <= UINT8_MAX; round++) {
			memset(from->buf, round, PAGE);
			if (opcode == IBV_WR_SEND)
				post_recv(p.b, 2, 0, PAGE);
			post(p.a, opcode, 1, 0, PAGE);
			EXPECT_OK(p.a->send_cq, 1);
			if (opcode == IBV_WR_SEND)
				EXPECT_OK(p.b->recv_cq, 2);
		}
		finish();
	}
}

static void *keep_reposting(void *receiver)
{
	struct end *end = receiver;
	struct ibv_wc wc;

	while (!stop)
		if (ibv_poll_cq(end->recv_cq, 1, &wc)) {
			CHECK_EQ(wc.status, IBV_WC_SUCCESS);
			post_recv(end, wc.wr_id, 8 * wc.wr_id, 8);
		}
	return NULL;
}

CASE(an_srq_is_refilled_while_messages_arrive)
{
	enum { RECEIVES = 100, LIST = 32 };
	struct pair p = connect_ends(END(.depth = LIST), END(.srq = make_srq(127, 1), .recv_cq = make_cq(255)));
	struct ibv_send_wr list[LIST], *bad;

	for (int i = 0; i < RECEIVES; i++)
		post_recv(p.b, i, 8 * i, 8);
	for (int i = 0; i < LIST; i++) {
		list[i] = request(p.a, IBV_WR_SEND, i, NULL, 0);
		list[i].send_flags = i == LIST - 1 ? IBV_SEND_SIGNALED : 0;
	}
	CHAIN(list, LIST);
	beside(keep_reposting, p.b);
	for (int i = 0; i < ROUNDS / 5; i++) {
		OK(try_post_list(p.a, list, &bad));
		EXPECT_OK(p.a->send_cq, LIST - 1);
	}
	finish();
	CHECK(!is_readable(dev.context->async_fd));
}

CASE(long_messages_arrive_whole_from_any_address)
{
	FOR_EACH(int, opcode, IBV_WR_SEND, IBV_WR_RDMA_WRITE_WITH_IMM, IBV_WR_RDMA_READ) {
		struct pair p = PAIR(.bytes = LONG + 8);
		bool is_read = opcode == IBV_WR_RDMA_READ;

		trying("opcode %d", opcode);
		fill(is_read ? p.b->buf : p.a->buf + 3, LONG, opcode);
		post_recv(p.b, 2, 0, LONG);
		post(p.a, opcode, 1, 3, LONG);
		EXPECT_OK(p.a->send_cq, 1);
		if (!is_read)
			CHECK_EQ(EXPECT_OK(p.b->recv_cq, 2).byte_len, LONG);
		CHECK_FILLED(is_read ? p.a->buf + 3 : p.b->buf, LONG, opcode);
		CHECK_TRAFFIC(p.b);
	}
}

CASE(long_sends_that_share_an_srq_keep_their_receives)
{
	struct ibv_srq *srq = make_srq(4, 1);
	struct ibv_cq *cq = make_cq(4);
	struct pair pairs[2];

	for (int i = 0; i < 2; i++) {
		pairs[i] = connect_ends(END(.bytes = LONG), END(.bytes = LONG, .srq = srq, .recv_cq = cq));
		fill(pairs[i].a->buf, LONG, pairs[i].b->qp->qp_num);
		post_recv(pairs[i].b, i, 0, LONG);
	}
	for (int i = 0; i < 2; i++)
		post_send(pairs[i].a, 1, 0, LONG);
	for (int i = 0; i < 2; i++) {
		struct ibv_wc wc = NEXT_COMPLETION(cq);

		CHECK_EQ(wc.status, IBV_WC_SUCCESS);
		CHECK_FILLED(pairs[wc.wr_id].b->buf, LONG, wc.qp_num);
	}
}
