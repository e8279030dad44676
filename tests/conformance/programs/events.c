/* Completion channels and asynchronous events. */
#include "support/work.h"

static struct ibv_comp_channel *channel;

static struct pair pair_on_a_channel(void)
{
	channel = MUST(ibv_create_comp_channel(dev.context));
	return PAIR(.channel = channel);
}

static void expect_notice(struct end *end, struct ibv_cq *expected)
{
	struct ibv_cq *cq;
	void *context;

	WAIT_UNTIL(is_readable(channel->fd));
	OK(ibv_get_cq_event(channel, &cq, &context));
	ibv_ack_cq_events(cq, 1);
	CHECK(cq == expected && context == end);
}

/* The sequence number in the arming doorbell has two bits, so go round it. */
CASE(each_arming_gives_one_notice)
{
	struct pair p = pair_on_a_channel();

	for (int round = 0; round < 10; round++) {
		CHECK_TRAFFIC(p.a);
		CHECK(!is_readable(channel->fd));
		OK(ibv_req_notify_cq(p.b->recv_cq, 0));
		CHECK(!is_readable(channel->fd));
		CHECK_TRAFFIC(p.a);
		expect_notice(p.b, p.b->recv_cq);
	}
	OK(ibv_req_notify_cq(p.a->send_cq, 0));
	CHECK_TRAFFIC(p.a);
	expect_notice(p.a, p.a->send_cq);
	CHECK_EQ(ibv_destroy_comp_channel(channel), EBUSY);
	free_pair(p);
	OK(ibv_destroy_comp_channel(channel));
}

CASE(solicited_only)
{
	struct pair p = pair_on_a_channel();
	struct ibv_send_wr wr = request(p.a, IBV_WR_SEND, 1, NULL, 0);

	OK(ibv_req_notify_cq(p.b->recv_cq, 1));
	CHECK_TRAFFIC(p.a);
	CHECK(!is_readable(channel->fd));

	wr.send_flags |= IBV_SEND_SOLICITED;
	post_recv(p.b, 2, 0, 8);
	OK(try_post(p.a, wr));
	expect_notice(p.b, p.b->recv_cq);
	EXPECT_OK(p.b->recv_cq, 2);

	/* A failure counts as solicited. */
	OK(ibv_req_notify_cq(p.b->recv_cq, 1));
	post_recv(p.b, 3, 0, 8);
	move_to(p.b, IBV_QPS_ERR);
	expect_notice(p.b, p.b->recv_cq);
}

CASE(srq_limit)
{
	struct ibv_srq *srq = make_srq(16, 1);
	struct pair p = connect_ends(END(), END(.srq = srq));
	struct ibv_srq_attr attr = { .srq_limit = 4 };

	for (int id = 0; id < 8; id++)
		post_recv(p.b, id, 8 * id, 8);
	OK(ibv_modify_srq(srq, &attr, IBV_SRQ_LIMIT));
	OK(ibv_query_srq(srq, &attr));
	CHECK_EQ(attr.srq_limit, 4);
	for (int id = 0; id < 5; id++) {
		CHECK(!is_readable(dev.context->async_fd));
		post_send(p.a, id, 0, 8);
		EXPECT_OK(p.b->recv_cq, id);
	}
	CHECK(EXPECT_EVENT(IBV_EVENT_SRQ_LIMIT_REACHED).element.srq == srq);
	OK(ibv_query_srq(srq, &attr));
	CHECK_EQ(attr.srq_limit, 0);
}

CASE(last_wqe_reached)
{
	struct pair p = connect_ends(END(), END(.srq = make_srq(16, 1)));

	post_recv(p.b, 1, 0, 8);
	move_to(p.b, IBV_QPS_ERR);
	CHECK(EXPECT_EVENT(IBV_EVENT_QP_LAST_WQE_REACHED).element.qp == p.b->qp);
	EXPECT_EMPTY(p.b->recv_cq);
}

CASE(first_message_in_rtr)
{
	struct end *a = END(), *b = END();

	bring_up(a, b);
	b->peer = a;
	move_to(b, IBV_QPS_INIT);
	move_to(b, IBV_QPS_RTR);
	CHECK_TRAFFIC(a);
	CHECK(EXPECT_EVENT(IBV_EVENT_COMM_EST).element.qp == b->qp);
	CHECK_TRAFFIC(a);
	CHECK(!is_readable(dev.context->async_fd));
}

CASE(send_queue_drained)
{
	struct pair p = PAIR();
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_SQD, .en_sqd_async_notify = 1 };

	OK(ibv_modify_qp(p.a->qp, &attr, IBV_QP_STATE | IBV_QP_EN_SQD_ASYNC_NOTIFY));
	CHECK(EXPECT_EVENT(IBV_EVENT_SQ_DRAINED).element.qp == p.a->qp);
	post(p.a, IBV_WR_RDMA_WRITE, 1, 0, 8);
	EXPECT_EMPTY(p.a->send_cq);
	attr.qp_state = IBV_QPS_RTS;
	OK(ibv_modify_qp(p.a->qp, &attr, IBV_QP_STATE));
	EXPECT_OK(p.a->send_cq, 1);
}

CASE(cq_overrun)
{
	struct ibv_cq *cq = make_cq(3);
	struct pair p = connect_ends(END(.send_cq = cq), END());

	for (int id = 0; id < cq->cqe; id++)
		post(p.a, IBV_WR_RDMA_WRITE, id, 0, 8);
	CHECK(!is_readable(dev.context->async_fd));
	post(p.a, IBV_WR_RDMA_WRITE, 0, 0, 8);
	post(p.a, IBV_WR_RDMA_WRITE, 0, 0, 8);
	CHECK(EXPECT_EVENT(IBV_EVENT_CQ_ERR).element.cq == cq);
}
