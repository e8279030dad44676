/* Programs for a late card and a bad network. */
#include "support/work.h"

enum { LENGTH = 1000 };

CASE(reuses_a_send_buffer)
{
	struct pair pair = PAIR();

	post_recv(pair.b, 1, 0, LENGTH);
	fill(pair.a->buf, LENGTH, 1);
	post_send(pair.a, 77, 0, LENGTH);
	fill(pair.a->buf, LENGTH, 2);
	EXPECT_OK(pair.a->send_cq, 77);
	EXPECT_OK(pair.b->recv_cq, 1);
	printf("the peer got the %s bytes\n", memcmp(pair.a->buf, pair.b->buf, LENGTH) ? "old" : "new");
}

CASE(reuses_buffers_when_it_may)
{
	struct pair pair = PAIR(.inline_bytes = 64);
	struct end *a = pair.a, *b = pair.b;
	struct ibv_sge entry = sge(a, 0, 64);
	struct ibv_send_wr wr = request(a, IBV_WR_RDMA_WRITE, 1, &entry, 1);

	trying("an inline write");
	fill(a->buf, 64, 1);
	wr.send_flags |= IBV_SEND_INLINE;
	OK(try_post(a, wr));
	fill(a->buf, 64, 2);
	EXPECT_OK(a->send_cq, 1);
	CHECK_FILLED(b->buf, 64, 1);

	trying("an unsignalled write that a later one completes");
	wr.send_flags = 0;
	OK(try_post(a, wr));
	post(a, IBV_WR_RDMA_WRITE, 2, 0, 1);
	/* The bytes next to those in flight are the program's. */
	fill(a->buf + 64, 64, 3);
	EXPECT_OK(a->send_cq, 2);
	fill(a->buf, 64, 4);
	CHECK_FILLED(b->buf, 64, 2);

	trying("a fenced send of what a read brings");
	post_recv(b, 5, 64, 64);
	post(a, IBV_WR_RDMA_READ, 3, 0, 64);
	wr = request(a, IBV_WR_SEND, 4, &entry, 1);
	wr.send_flags |= IBV_SEND_FENCE;
	OK(try_post(a, wr));
	EXPECT_OK(a->send_cq, 3);
	EXPECT_OK(a->send_cq, 4);
	EXPECT_OK(b->recv_cq, 5);
	CHECK_FILLED(b->buf + 64, 64, 2);
}

/* Prints the status of each of six writes. */
CASE(six_writes)
{
	struct pair pair = PAIR();

	for (int id = 1; id <= 6; id++) {
		post(pair.a, IBV_WR_RDMA_WRITE, id, 0, 8);
		printf("%d ", NEXT_COMPLETION(pair.a->send_cq).status);
	}
}

CASE(every_reliable_request_happens_once)
{
	struct pair pair = PAIR(.timeout = 8);

	for (uint64_t round = 0; round < 100; round++) {
		struct ibv_sge entry = sge(pair.a, 0, 8);
		struct ibv_send_wr wr = request(pair.a, IBV_WR_ATOMIC_FETCH_AND_ADD, round, &entry, 1);

		wr.wr.atomic.compare_add = 1;
		OK(try_post(pair.a, wr));
		EXPECT_OK(pair.a->send_cq, round);
		CHECK_EQ(*(uint64_t *)pair.a->buf, round);
	}
}

/* Prints a 1 for each datagram that arrives, and a 0 for each that does not. */
CASE(two_hundred_datagrams)
{
	struct pair pair = PAIR(.type = IBV_QPT_UD);
	struct ibv_wc wc;
	int arrived = 1;

	for (int id = 0; id < 200; id++) {
		if (arrived)
			post_recv(pair.b, id, 0, LENGTH);
		post_send(pair.a, id, 0, 8);
		/* This card delivers a datagram before it completes the send. */
		EXPECT_OK(pair.a->send_cq, id);
		arrived = ibv_poll_cq(pair.b->recv_cq, 1, &wc);
		printf("%d", arrived);
	}
}

/* Each line of input is the index of an end, which then writes. */
static void write_on_cue(struct end **ends)
{
	for (int which, count = 1; scanf("%d", &which) == 1; count++) {
		double start = now();
		struct ibv_wc wc;

		post(ends[which], IBV_WR_RDMA_WRITE, count, 0, 8);
		wc = NEXT_COMPLETION(ends[which]->send_cq);
		printf("write %d: %s after %.0f ms\n", count, ibv_wc_status_str(wc.status), (now() - start) * 1000);
	}
}

/* Two connections, with the given timeout. */
CASE(writes_on_cue)
{
	struct end *ends[2];

	for (int i = 0; i < COUNT(ends); i++)
		ends[i] = PAIR(.timeout = atoi(case_args[0])).a;
	printf("%#x is ready\n", ends[0]->qp->qp_num);
	write_on_cue(ends);
}

/* One end of a connection between two runs. Each reads the other's first line. */
CASE(writes_to_a_peer_on_cue)
{
	struct end *end = END(.timeout = 8);
	struct ibv_qp qp = {};
	struct ibv_mr mr = {};
	struct end peer = { .qp = &qp, .mr = &mr };

	printf("%hu %#x %p %u is ready\n", dev.port.lid, end->qp->qp_num, end->buf, end->mr->rkey);
	/* The helpers address every packet to this LID. */
	CHECK_EQ(scanf("%hu %x %p %u is ready", &dev.port.lid, &qp.qp_num, (void **)&peer.buf, &mr.rkey), 4);
	bring_up(end, &peer);
	puts("connected");
	write_on_cue(&end);
}
