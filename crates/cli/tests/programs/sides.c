/* One end of a connection between two runs. Each prints its address, and reads its peer's from its input. */
#include "support/says.h"
#include "support/work.h"

static struct end *meet_peer(void)
{
	static struct ibv_qp qp;
	static struct ibv_mr mr;
	static struct end peer = { .qp = &qp, .mr = &mr };
	struct end *end = END(.timeout = 8, .retries = 1, .rnr_retries = 0);

	printf("address %u %p %u\n", end->qp->qp_num, end->buf, end->mr->rkey);
	fflush(stdout);
	CHECK_EQ(scanf("address %u %p %u", &qp.qp_num, (void **)&peer.buf, &mr.rkey), 3);
	bring_up(end, &peer);
	return end;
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
