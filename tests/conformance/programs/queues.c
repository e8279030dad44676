/* The queues over time: wrapping, long lists, sharing, cleaning and resizing. */
#include <pthread.h>

#include "support/work.h"

enum { SLOT = 8 };

/* Posts `count` receives as one list, then as many sends as one list, and checks each message. */
static void exchange_lists(struct pair p, int count, unsigned seed)
{
	struct ibv_sge from[count], to[count];
	struct ibv_send_wr sends[count], *bad_send;
	struct ibv_recv_wr receives[count], *bad_receive;

	fill(p.a->buf, count * SLOT, seed);
	for (int i = 0; i < count; i++) {
		from[i] = sge(p.a, i * SLOT, SLOT);
		to[i] = sge(p.b, i * SLOT, SLOT);
		sends[i] = request(p.a, IBV_WR_SEND, i, &from[i], 1);
		receives[i] = (struct ibv_recv_wr){ .wr_id = i, .sg_list = &to[i], .num_sge = 1 };
	}
	CHAIN(sends, count);
	CHAIN(receives, count);
	OK(try_recv_list(p.b, receives, &bad_receive));
	OK(try_post_list(p.a, sends, &bad_send));
	for (int i = 0; i < count; i++) {
		EXPECT_OK(p.a->send_cq, i);
		EXPECT_OK(p.b->recv_cq, i);
	}
	CHECK_FILLED(p.b->buf, count * SLOT, seed);
}

/* An InfiniHost doorbell counts at most 255 sends or 256 receives. */
CASE(long_lists)
{
	FOR_EACH(bool, shared, false, true) {
		struct pair p = PAIR(.depth = 1100, .sges = 1, .srq = shared ? make_srq(1100, 1) : NULL);

		FOR_EACH(int, count, 254, 255, 256, 257, 510, 511, 512, 513, 1100) {
			trying("%d requests, SRQ %d", count, shared);
			exchange_lists(p, count, count);
		}
		free_pair(p);
	}
}

CASE(sixteen_bit_counters_wrap)
{
	FOR_EACH(bool, shared, false, true) {
		struct pair p = PAIR(.depth = 250, .sges = 1, .srq = shared ? make_srq(250, 1) : NULL);

		for (int sent = 0; sent < 0x10000 + 500; sent += 250) {
			trying("after %d messages, SRQ %d", sent, shared);
			exchange_lists(p, 250, sent);
		}
	}
}

CASE(small_rings_wrap_at_every_stride)
{
	FOR_EACH(uint32_t, sges, 1, 3, 7, 15, 27) FOR_EACH(uint32_t, depth, 1, 3, 8) {
		struct pair p = PAIR(.depth = depth, .sges = sges);

		trying("depth %u, %u entries", depth, sges);
		for (int lap = 0; lap < 70; lap++)
			exchange_lists(p, 1 + lap % depth, lap);
		free_pair(p);
	}
}

CASE(one_poll_takes_many)
{
	struct ibv_cq *cq = make_cq(63);
	struct pair pairs[] = { PAIR(.send_cq = cq), PAIR(.send_cq = cq), PAIR(.send_cq = cq) };
	struct ibv_wc wc[40];
	int taken = 0, next_id[] = { 0, 1, 2 };

	for (int id = 0; id < 30; id++)
		post(pairs[id % 3].a, IBV_WR_RDMA_WRITE, id, 0, 8);
	CHECK_EQ(ibv_poll_cq(cq, 0, wc), 0);
	WAIT_UNTIL((taken += ibv_poll_cq(cq, 7, wc + taken)) >= 30);
	CHECK_EQ(taken, 30);
	/* Each QP keeps its order, but one may overtake another. */
	for (int i = 0; i < 30; i++) {
		int pair = wc[i].wr_id % 3;

		CHECK_EQ(wc[i].wr_id, next_id[pair]);
		CHECK_EQ(wc[i].status, IBV_WC_SUCCESS);
		CHECK_EQ(wc[i].qp_num, pairs[pair].a->qp->qp_num);
		next_id[pair] += 3;
	}
}

/* Polling the second CQ first returns entries to the free list out of order. */
CASE(srq_entries_return_in_any_order)
{
	struct ibv_srq *srq = make_srq(7, 1);
	struct pair first = connect_ends(END(), END(.srq = srq)), second = connect_ends(END(), END(.srq = srq));

	for (int round = 0; round < 20; round++) {
		for (int id = 0; id < 6; id++)
			post_recv(first.b, id, id * SLOT, SLOT);
		for (int id = 0; id < 6; id++) {
			struct end *from = id % 2 ? second.a : first.a;

			fill(from->buf, SLOT, round + id);
			post_send(from, id, 0, SLOT);
			EXPECT_OK(from->send_cq, id);
		}
		FOR_EACH(int, id, 1, 3, 5, 0, 2, 4) {
			EXPECT_OK((id % 2 ? second : first).b->recv_cq, id);
			CHECK_FILLED(first.b->buf + id * SLOT, SLOT, round + id);
		}
	}
}

static void deliver(struct pair p, uint64_t id)
{
	post_recv(p.b, id, 0, SLOT);
	post_send(p.a, id, 0, SLOT);
	EXPECT_OK(p.a->send_cq, id);
}

CASE(cleaning_keeps_the_completions_of_others)
{
	struct ibv_cq *cq = make_cq(15);
	struct pair stays = connect_ends(END(), END(.recv_cq = cq));

	/* Each round starts further round the ring. */
	for (int round = 0; round < 16; round++) {
		struct pair goes = connect_ends(END(), END(.recv_cq = cq));

		trying("round %d", round);
		for (int id = 0; id < 11; id++)
			deliver(id % 3 ? stays : goes, id);
		if (round % 2)
			move_to(goes.b, IBV_QPS_RESET);
		else
			free_pair(goes);
		for (int id = 0; id < 11; id++)
			if (id % 3)
				CHECK_EQ(EXPECT_OK(cq, id).qp_num, stays.b->qp->qp_num);
		EXPECT_EMPTY(cq);
	}
}

CASE(cleaning_gives_receives_back_to_the_srq)
{
	struct ibv_srq *srq = make_srq(7, 1);
	struct ibv_cq *cq = make_cq(15);

	for (int round = 0; round < 5; round++) {
		struct pair p = connect_ends(END(), END(.srq = srq, .recv_cq = cq));

		for (int id = 0; id < 7; id++)
			deliver(p, id);
		free_pair(p);
		EXPECT_EMPTY(cq);
	}
}

static void grow_with_ten_pending(bool shrink_first)
{
	for (int start = 0; start < 32; start++) {
		struct ibv_cq *cq = make_cq(15);
		struct pair p = connect_ends(END(), END(.recv_cq = cq, .depth = 40));

		trying("from index %d", start);
		for (int i = 0; i < start; i++)
			CHECK_TRAFFIC(p.a);
		for (int id = 0; id < 10; id++)
			deliver(p, id);
		if (shrink_first) {
			CHECK_EQ(ibv_resize_cq(cq, 3), EINVAL);
			CHECK_EQ(cq->cqe, 15);
		}
		OK(ibv_resize_cq(cq, 100));
		CHECK_EQ(cq->cqe, 127);
		for (int id = 10; id < 40; id++)
			deliver(p, id);
		for (int id = 0; id < 40; id++)
			EXPECT_OK(cq, id);
		EXPECT_EMPTY(cq);
		free_pair(p);
	}
}

CASE(resize_keeps_pending_completions)
{
	grow_with_ten_pending(false);
}

CASE(resize_below_what_is_pending)
{
	grow_with_ten_pending(true);
}

CASE(resize_down_and_to_the_same_size)
{
	struct ibv_cq *cq = make_cq(100);
	struct pair p = connect_ends(END(), END(.recv_cq = cq));

	FOR_EACH(int, size, 127, 7, 6, 31, 15, 63, 7) {
		trying("size %d", size);
		for (int id = 0; id < 5; id++)
			deliver(p, id);
		OK(ibv_resize_cq(cq, size));
		CHECK_EQ(cq->cqe, size | 1);
		for (int id = 0; id < 5; id++)
			EXPECT_OK(cq, id);
		for (int i = 0; i < 2 * size + 3; i++)
			CHECK_TRAFFIC(p.a);
	}
}

enum { STREAMED = 3000 };

static void *stream(void *sender)
{
	struct end *from = sender;

	for (int id = 0; id < STREAMED; id++) {
		post_send(from, id, 0, SLOT);
		EXPECT_OK(from->send_cq, id);
	}
	return NULL;
}

CASE(resize_while_completions_arrive)
{
	enum { OUTSTANDING = 16 };
	struct pair p = PAIR(.depth = OUTSTANDING);
	pthread_t sender;

	for (int id = 0; id < OUTSTANDING; id++)
		post_recv(p.b, id, id * SLOT, SLOT);
	OK(pthread_create(&sender, NULL, stream, p.a));
	for (int id = 0; id < STREAMED; id++) {
		if (id % 7 == 0)
			OK(ibv_resize_cq(p.b->recv_cq, 31 << id % 3));
		EXPECT_OK(p.b->recv_cq, id);
		post_recv(p.b, id + OUTSTANDING, id % OUTSTANDING * SLOT, SLOT);
	}
	OK(pthread_join(sender, NULL));
}

/* More doorbell records and address vectors than fit in a page, with freed ones taken again. */
CASE(many_queues_at_once)
{
	static struct end *ends[1100];

	for (int round = 1; round <= 2; round++) {
		for (int i = 0; i < COUNT(ends); i += round) {
			if (ends[i])
				free_end(ends[i]);
			ends[i] = END(.type = IBV_QPT_UD, .depth = 1, .bytes = 4096);
			bring_up(ends[i], ends[i]);
		}
	}
	for (int i = 0; i < COUNT(ends); i++) {
		ends[i]->peer = ends[(i + 1) % COUNT(ends)];
		CHECK_TRAFFIC(ends[i]);
	}
}

CASE(posts_before_the_qp_is_ready_are_accepted)
{
	struct end *a = END(), *b = END();

	post_send(a, 1, 0, SLOT);
	b->peer = a;
	move_to(b, IBV_QPS_INIT);
	post_recv(b, 2, 0, SLOT);
	move_to(b, IBV_QPS_RTR);
	move_to(a, IBV_QPS_RESET);
	bring_up(a, b);
	post_send(a, 3, 0, 5);
	EXPECT_OK(a->send_cq, 3);
	CHECK_EQ(EXPECT_OK(b->recv_cq, 2).byte_len, 5);
}

enum { CHURNERS = 4, LIVES = 150 };

/* The slot of each thread's last QP in InfiniHost's table, and whether one went to another thread. */
static _Atomic uint16_t last_slot[CHURNERS];
static _Atomic bool passed_on;

static void *churn(void *own_slot)
{
	double start = now();

	/* mlx4 goes through its whole table before it uses a slot again, so only InfiniHost can show this. */
	for (int life = 0; life < LIVES || !(passed_on || dev.is_mlx4); life++) {
		struct end *end = END(.bytes = 4096);
		uint16_t slot = end->qp->qp_num;

		for (int i = 0; i < CHURNERS; i++)
			if (&last_slot[i] != own_slot && last_slot[i] == slot)
				passed_on = true;
		*(_Atomic uint16_t *)own_slot = slot;
		bring_up(end, end);
		CHECK_TRAFFIC(end);
		free_end(end);
		/* A thread that goes straight on tends to get its own slot back. */
		if (life < LIVES)
			start = now();
		else
			keep_waiting_at(__FILE__, __LINE__, start, "a slot to change threads");
	}
	return NULL;
}

CASE(qp_slot_is_reused_by_another_thread)
{
	pthread_t threads[CHURNERS];

	for (int i = 0; i < CHURNERS; i++)
		OK(pthread_create(&threads[i], NULL, churn, (void *)&last_slot[i]));
	for (int i = 0; i < CHURNERS; i++)
		OK(pthread_join(threads[i], NULL));
}

CASE(objects_in_use_cannot_be_destroyed)
{
	struct ibv_pd *pd = MUST(ibv_alloc_pd(dev.context));
	struct ibv_srq *srq = MUST(ibv_create_srq(pd, &(struct ibv_srq_init_attr){ .attr = { 4, 1, 0 } }));
	struct pair p = PAIR(.pd = pd, .srq = srq);

	CHECK_EQ(ibv_destroy_cq(p.a->send_cq), EBUSY);
	CHECK_EQ(ibv_destroy_srq(srq), EBUSY);
	CHECK_EQ(ibv_dealloc_pd(pd), EBUSY);
	CHECK_TRAFFIC(p.a);
	free_pair(p);
	OK(ibv_destroy_srq(srq));
	OK(ibv_dealloc_pd(pd));
}
