/* Bugs that do not fail a request on this card, and look-alikes that are no bugs. */
#include <pthread.h>

#include "support/says.h"
#include "support/work.h"

CASE(entry_overhangs_its_region)
{
	struct end *a = END(.type = IBV_QPT_UD);
	struct end *b = END(.type = IBV_QPT_UD, .srq = make_srq(16, 1), .bytes = 8256);
	uint32_t mtu = 128 << dev.port.active_mtu, offset = 8256 - GRH_BYTES - mtu;

	connect_ends(a, b);
	post_recv(b, 7, offset, 8192);
	post_send(a, 1, 0, mtu);
	CHECK_EQ(EXPECT_OK(b->recv_cq, 7).byte_len, GRH_BYTES + mtu);
	FINDS_ON(b, "warning: receive wr_id 7 overhangs its region");
	SAYS("entry 0 is %p + 8192, and runs %u bytes past its region", b->buf + offset, offset + 8192 - 8256);
	SAYS("other cards refuse");
}

static void deliver(struct pair p, uint64_t receive_id, uint32_t length)
{
	fill(p.a->buf, length, receive_id);
	post_send(p.a, 0, 0, length);
	EXPECT_OK(p.a->send_cq, 0);
	EXPECT_OK(p.b->recv_cq, receive_id);
}

CASE(receives_on_the_same_bytes)
{
	struct pair p = PAIR();

	post_recv(p.b, 21, 0, 64);
	post_recv(p.b, 22, 0, 64);
	deliver(p, 21, 64);
	deliver(p, 22, 64);
	CHECK_FILLED(p.b->buf, 64, 22);
	FINDS_ON(p.b, "warning: receive wr_id 21 overlaps receive wr_id 22");
	SAYS("both were outstanding on %p + 64", p.b->buf);
}

CASE(many_receives_on_one_buffer_are_counted)
{
	struct pair p = PAIR();

	for (int id = 0; id < 16; id++)
		post_recv(p.b, id, 0, 64);
	for (int id = 0; id < 16; id++)
		deliver(p, id, 64);
	FINDS_ON(p.b, "warning: receive wr_id 0 overlaps receive wr_id 1");
	FINDS(": 14 more like this");
}

CASE(wrong_buffer_posted_again)
{
	struct pair p = PAIR();

	post_recv(p.b, 1, 0, 64);
	post_recv(p.b, 2, 64, 64);
	deliver(p, 1, 64);
	post_recv(p.b, 3, 120, 64);
	deliver(p, 2, 64);
	FINDS_ON(p.b, "warning: receive wr_id 2 overlaps receive wr_id 3");
	SAYS("both were outstanding on %p + 8", p.b->buf + 120);
}

CASE(send_before_the_qp_is_ready)
{
	struct end *a = END(), *b = END();

	a->peer = b;
	bring_up(b, a);
	move_to(a, IBV_QPS_INIT);
	post_send(a, 9, 0, 8);
	move_to(a, IBV_QPS_RTR);
	move_to(a, IBV_QPS_RTS);
	EXPECT_EMPTY(a->send_cq);
	CHECK_TRAFFIC(a);
	FINDS_ON(a, "warning: send wr_id 9 was posted before the QP was ready");
	SAYS("the QP is in state INIT");
}

CASE(send_in_reset)
{
	struct end *a = END(), *b = END();

	a->peer = b;
	post_send(a, 9, 0, 8);
	connect_ends(a, b);
	EXPECT_EMPTY(a->send_cq);
	CHECK_TRAFFIC(a);
	FINDS_ON(a, "warning: send wr_id 9 was posted before the QP was ready");
	SAYS("the QP is in state RESET");
}

CASE(longest_rnr_timer)
{
	struct pair p = PAIR(.rnr_timer = 0);
	double start = now();

	post_send(p.a, 1, 0, 8);
	post_recv(p.b, 2, 0, 8);
	EXPECT_OK(p.a->send_cq, 1);
	CHECK(now() - start >= 0.65);
	FINDS_ON(p.a, "warning: send wr_id 1 has to wait long for a receive");
	SAYS("min_rnr_timer is 0, which is the longest wait, 655 ms");
}

/* The test lets this go on, by closing its input, once it has seen the warning. */
CASE(send_that_stays_stuck)
{
	struct pair p = PAIR(.rnr_timer = 20);

	post_send(p.a, 1, 0, 8);
	CHECK_EQ(getchar(), EOF);
	post_recv(p.b, 2, 0, 8);
	EXPECT_OK(p.a->send_cq, 1);
	FINDS_ON(p.a, "warning: send wr_id 1 is stuck in RNR retry");
	SAYS("QP %#x of pid %d has no receive posted", p.b->qp->qp_num, getpid());
}

CASE(read_depths_that_differ)
{
	int asked = dev.is_mlx4 ? 16 : 4;
	struct pair p = connect_ends(END(.reads_out = asked), END(.reads_in = asked / 2));

	FINDS_ON(p.a, "warning: the read depths of the connection do not match");
	SAYS("has max_rd_atomic %d, but QP %#x of pid %d has max_dest_rd_atomic %d", asked, p.b->qp->qp_num, getpid(),
	     asked / 2);
}

CASE(lost_send_without_a_timeout)
{
	struct end *a = END(.timeout = 0);

	bring_up(a, END());
	post_send(a, 1, 0, 8);
	EXPECT_EMPTY(a->send_cq);
	FINDS_ON(a, "warning: send wr_id 1 will never complete");
	SAYS("is in state RESET");
	SAYS("timeout is 0");
}

static void *acknowledge_when_input_ends(void *cq)
{
	CHECK_EQ(getchar(), EOF);
	ibv_ack_cq_events(cq, 1);
	return NULL;
}

/* The destruction blocks until the test has seen the warning. */
CASE(cq_with_an_unacknowledged_event)
{
	struct ibv_comp_channel *channel = MUST(ibv_create_comp_channel(dev.context));
	struct pair p = connect_ends(END(.channel = channel), END());
	struct ibv_cq *cq;
	pthread_t thread;
	void *context;

	OK(ibv_req_notify_cq(p.a->send_cq, 0));
	post(p.a, IBV_WR_RDMA_WRITE, 1, 0, 8);
	OK(ibv_get_cq_event(channel, &cq, &context));
	OK(ibv_destroy_qp(p.a->qp));
	OK(pthread_create(&thread, NULL, acknowledge_when_input_ends, cq));
	OK(ibv_destroy_cq(cq));
	OK(pthread_join(thread, NULL));
	FINDS(", CQ");
	SAYS("warning: ibv_destroy_cq will block until its events are acknowledged");
	SAYS("ibv_get_cq_event returned 1 event for it, and the program has acknowledged 0");
}

CASE(acknowledged_events_are_no_finding)
{
	struct ibv_comp_channel *channel = MUST(ibv_create_comp_channel(dev.context));
	struct ibv_srq *srq = make_srq(4, 1);
	struct pair p = connect_ends(END(.channel = channel), END(.srq = srq));
	struct ibv_cq *cq;
	void *context;

	post_recv(p.b, 1, 0, 8);
	OK(ibv_modify_srq(srq, &(struct ibv_srq_attr){ .srq_limit = 1 }, IBV_SRQ_LIMIT));
	OK(ibv_req_notify_cq(p.a->send_cq, 0));
	deliver(p, 1, 8);
	OK(ibv_get_cq_event(channel, &cq, &context));
	ibv_ack_cq_events(cq, 1);
	EXPECT_EVENT(IBV_EVENT_SRQ_LIMIT_REACHED);
	move_to(p.b, IBV_QPS_ERR);
	EXPECT_EVENT(IBV_EVENT_QP_LAST_WQE_REACHED);
	free_pair(p);
	OK(ibv_destroy_srq(srq));
}

CASE(buffers_used_in_turn_are_no_finding)
{
	struct pair p = PAIR();

	post_recv(p.b, 0, 0, 64);
	for (int id = 0; id < 100; id++) {
		post_recv(p.b, id + 1, (id + 1) % 2 * 64, 64);
		deliver(p, id, 64);
	}
}

CASE(one_place_for_every_grh_is_no_finding)
{
	struct pair p = PAIR(.type = IBV_QPT_UD);

	for (int id = 1; id <= 2; id++) {
		struct ibv_sge list[] = { sge(p.b, 0, GRH_BYTES), sge(p.b, id * 64, 64) };

		OK(try_recv(p.b, id, list, COUNT(list)));
	}
	deliver(p, 1, 64);
	deliver(p, 2, 64);
}

CASE(one_buffer_for_empty_messages_is_no_finding)
{
	struct pair p = PAIR();

	post_recv(p.b, 1, 0, 64);
	post_recv(p.b, 2, 0, 64);
	post(p.a, IBV_WR_RDMA_WRITE_WITH_IMM, 0, 0, 8);
	EXPECT_OK(p.b->recv_cq, 1);
}

CASE(multicast_sender_without_receives_is_no_finding)
{
	struct pair p = PAIR(.type = IBV_QPT_UD);
	struct ibv_ah_attr group = { .dlid = 0xc001, .port_num = PORT, .is_global = 1, .grh.dgid.raw = { 0xff, 0x0e } };
	struct ibv_sge entry = sge(p.a, 0, 8);
	struct ibv_send_wr wr = request(p.a, IBV_WR_SEND, 1, &entry, 1);

	FOR_EACH(int, side, 0, 1)
		OK(ibv_attach_mcast((side ? p.b : p.a)->qp, &group.grh.dgid, group.dlid));
	wr.wr.ud.ah = MUST(ibv_create_ah(dev.pd, &group));
	wr.wr.ud.remote_qpn = 0xffffff;
	post_recv(p.b, 2, 0, 64);
	OK(try_post(p.a, wr));
	EXPECT_OK(p.b->recv_cq, 2);
}

CASE(datagram_for_a_peer_that_has_just_finished_is_no_finding)
{
	struct pair p = PAIR(.type = IBV_QPT_UD);
	struct ibv_sge entry = sge(p.a, 0, 8);
	struct ibv_send_wr last = request(p.a, IBV_WR_SEND, 1, &entry, 1);

	CHECK_TRAFFIC(p.a);
	OK(ibv_destroy_qp(p.b->qp));
	OK(try_post(p.a, last));
	EXPECT_OK(p.a->send_cq, 1);
}

CASE(datagram_for_a_peer_that_never_took_part)
{
	struct pair p = PAIR(.type = IBV_QPT_UD);
	struct ibv_sge entry = sge(p.a, 0, 8);
	struct ibv_send_wr first = request(p.a, IBV_WR_SEND, 1, &entry, 1);

	OK(ibv_destroy_qp(p.b->qp));
	OK(try_post(p.a, first));
	EXPECT_OK(p.a->send_cq, 1);
	FINDS_ON(p.a, "send wr_id 1 was dropped, which UD does not report [peer-gone]");
}

CASE(draining_a_qp_is_no_finding)
{
	struct pair p = PAIR();

	post_recv(p.a, 1, 0, 64);
	post_send(p.a, 2, 0, 8);
	move_to(p.a, IBV_QPS_ERR);
	EXPECT(p.a->recv_cq, 1, IBV_WC_WR_FLUSH_ERR);
	EXPECT(p.a->send_cq, 2, IBV_WC_WR_FLUSH_ERR);
}

CASE(buffer_of_a_reset_qp_is_free_again)
{
	struct pair p = PAIR();

	post_recv(p.b, 1, 0, 64);
	post_recv(p.b, 2, 64, 64);
	deliver(p, 1, 64);
	move_to(p.a, IBV_QPS_RESET);
	move_to(p.b, IBV_QPS_RESET);
	connect_ends(p.a, p.b);
	post_recv(p.b, 3, 64, 64);
	deliver(p, 3, 64);
}
