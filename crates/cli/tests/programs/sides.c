/* One end of a connection between two runs. Each prints its address, and reads its peer's from its input. */
#include "support/says.h"
#include "support/work.h"

static struct end *meet(struct end *end)
{
	static struct ibv_qp qp;
	static struct ibv_mr mr;
	static struct end peer = { .qp = &qp, .mr = &mr };

	printf("address %u %p %u\n", end->qp->qp_num, end->buf, end->mr->rkey);
	fflush(stdout);
	CHECK_EQ(scanf("address %u %p %u", &qp.qp_num, (void **)&peer.buf, &mr.rkey), 3);
	bring_up(end, &peer);
	return end;
}

static struct end *meet_peer(void)
{
	return meet(END(.timeout = 8, .retries = 1, .rnr_retries = 0));
}

static void wait_for_input_to_end(void)
{
	puts("connected");
	fflush(stdout);
	while (getchar() != EOF)
		;
}

CASE(idle)
{
	meet_peer();
	wait_for_input_to_end();
}

CASE(write_past_the_end)
{
	struct end *end = meet_peer();

	wait_for_input_to_end();
	end->peer->buf += end->options.bytes - 5;
	post(end, IBV_WR_RDMA_WRITE, 31, 0, 8);
	EXPECT(end->send_cq, 31, IBV_WC_REM_ACCESS_ERR);
	FINDS_ON(end, "RDMA write wr_id 31 failed: remote access error");
	SAYS("which ends 3 bytes too soon");
}

CASE(send_to_no_receive)
{
	struct end *end = meet_peer();

	wait_for_input_to_end();
	post_send(end, 32, 0, 8);
	EXPECT(end->send_cq, 32, IBV_WC_RNR_RETRY_EXC_ERR);
	FINDS_ON(end, "send wr_id 32 failed: RNR retry counter exceeded");
	SAYS("has no receive posted");
}

CASE(send_to_the_departed)
{
	struct end *end = meet_peer();

	wait_for_input_to_end();
	post_send(end, 33, 0, 8);
	EXPECT(end->send_cq, 33, IBV_WC_RETRY_EXC_ERR);
	FINDS_ON(end, "send wr_id 33 failed: transport retry counter exceeded");
	SAYS("QP %#x went away when pid", end->peer->qp->qp_num);
}

/* `meet` gives its QP the LID of its own port. */
CASE(own_lid_for_a_peer_on_another_node)
{
	struct end *end = meet_peer();

	wait_for_input_to_end();
	post_send(end, 34, 0, 8);
	EXPECT(end->send_cq, 34, IBV_WC_RETRY_EXC_ERR);
}

CASE(own_rkey_for_the_peers)
{
	struct end *end = meet_peer();

	wait_for_input_to_end();
	end->peer->mr->rkey = end->mr->rkey;
	post(end, IBV_WR_RDMA_WRITE, 35, 0, 8);
	EXPECT(end->send_cq, 35, IBV_WC_REM_ACCESS_ERR);
	FINDS_ON(end, "RDMA write wr_id 35 failed: remote access error");
	SAYS("that rkey is of the requester's own region");
}

enum { MANY = 8000 };

CASE(many_sends)
{
	struct end *end = meet(END());

	puts("connected");
	fflush(stdout);
	CHECK(scanf("%*s") != EOF);
	for (int id = 0; id < MANY; id++) {
		post_send(end, id, 0, 8);
		EXPECT_OK(end->send_cq, id);
	}
	puts("all sent");
}

/* Once connected, it never calls the card. */
CASE(many_receives)
{
	struct end *end = meet(END(.depth = MANY, .sges = 1, .bytes = 8 * MANY));

	for (int id = 0; id < MANY; id++)
		post_recv(end, id, 8 * id, 8);
	wait_for_input_to_end();
}

/* Leaves two completions on a CQ that is not armed, and arms the other. */
CASE(unpolled_completions)
{
	struct pair p = PAIR();

	OK(ibv_req_notify_cq(p.a->recv_cq, 0));
	OK(ibv_req_notify_cq(p.b->recv_cq, 1));
	for (int id = 0; id < 3; id++)
		post(p.a, IBV_WR_RDMA_WRITE, id, 0, 8);
	EXPECT_OK(p.a->send_cq, 0);
	wait_for_input_to_end();
}

CASE(waits_to_receive)
{
	struct ibv_comp_channel *channel = MUST(ibv_create_comp_channel(dev.context));
	struct end *end = meet(END(.channel = channel));
	struct ibv_cq *cq;
	void *context;

	post_recv(end, 1, 0, 8);
	OK(ibv_req_notify_cq(end->recv_cq, 0));
	puts("connected");
	fflush(stdout);
	ibv_get_cq_event(channel, &cq, &context);
}
