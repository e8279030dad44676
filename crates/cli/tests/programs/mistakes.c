/* Requests that fail or are dropped: their status, and the facts in the card's explanation. */
#include <byteswap.h>
#include <sys/mman.h>

#include "mistakes.h"

enum { UNUSED_KEY = 0x7777700, UNUSED_QPN = 0x7777, UNUSED_LID = 0x777 };

CASE(one_byte_past_the_region)
{
	struct end *a = END(.type = IBV_QPT_UD);
	struct end *b = END(.type = IBV_QPT_UD, .srq = make_srq(16, 1), .bytes = 8256);
	uint32_t mtu = 128 << dev.port.active_mtu, offset = 8256 - GRH_BYTES - mtu + 1;

	connect_ends(a, b);
	post_recv(b, 7, offset, 8192);
	post_send(a, 1, 0, mtu);
	EXPECT_OK(a->send_cq, 1);
	EXPECT(b->recv_cq, 7, IBV_WC_LOC_PROT_ERR);
	FINDS_ON(a, "send wr_id 1 was dropped");
	FINDS_ON(b, "receive wr_id 7 failed: local protection error");
	SAYS("entry 0 is %p + 8192, and the message needs %u bytes of it", b->buf + offset, GRH_BYTES + mtu);
	SAYS("its region (lkey %#x) is %p + 8256, which ends 1 byte too soon", b->mr->lkey, b->buf);
}

CASE(receive_with_an_unknown_lkey)
{
	struct pair p = PAIR();
	struct ibv_sge entry = sge(p.b, 0, 64);

	entry.lkey = UNUSED_KEY;
	OK(try_recv(p.b, 0xfeedfacecafe, &entry, 1));
	post_send(p.a, 2, 0, 8);
	EXPECT(p.b->recv_cq, 0xfeedfacecafe, IBV_WC_LOC_PROT_ERR);
	EXPECT(p.a->send_cq, 2, IBV_WC_REM_OP_ERR);
	FINDS_ON(p.b, "receive wr_id 0xfeedfacecafe failed: local protection error");
	FINDS_ON(p.a, "send wr_id 2 failed: remote operation error");
	SAYS("no region has lkey %#x", UNUSED_KEY);
}

CASE(rkey_in_the_wrong_byte_order)
{
	struct pair p = PAIR();

	post_write(p.a, 3, p.b->buf, bswap_32(p.b->mr->rkey));
	expect_remote_access_error(p.a, 3);
	SAYS("no region has rkey %#x, but with its bytes swapped it is %#x, which would match",
	     bswap_32(p.b->mr->rkey), p.b->mr->rkey);
}

CASE(rkey_that_was_deregistered)
{
	struct pair p = PAIR();
	uint32_t rkey = p.b->mr->rkey;

	OK(ibv_dereg_mr(p.b->mr));
	post_write(p.a, 3, p.b->buf, rkey);
	expect_remote_access_error(p.a, 3);
	SAYS("the region with rkey %#x was deregistered", rkey);
}

CASE(write_before_the_region)
{
	struct pair p = PAIR();

	post_write(p.a, 3, p.b->buf - 16, p.b->mr->rkey);
	expect_remote_access_error(p.a, 3);
	SAYS("the remote memory asked for is %p + 8", p.b->buf - 16);
	SAYS("which starts 16 bytes too late");
}

CASE(region_without_the_right)
{
	struct pair p = PAIR(.region_rights = IBV_ACCESS_LOCAL_WRITE);

	post(p.a, IBV_WR_RDMA_WRITE, 3, 0, 8);
	expect_remote_access_error(p.a, 3);
	SAYS("was granted IBV_ACCESS_LOCAL_WRITE");
	SAYS("add IBV_ACCESS_REMOTE_WRITE to its access flags");
}

CASE(qp_without_the_right)
{
	struct pair p = PAIR(.qp_rights = IBV_ACCESS_REMOTE_WRITE);

	post(p.a, IBV_WR_RDMA_READ, 3, 0, 8);
	EXPECT(p.a->send_cq, 3, IBV_WC_REM_INV_REQ_ERR);
	FINDS_ON(p.a, "RDMA read wr_id 3 failed: remote invalid request error");
	SAYS("has IBV_ACCESS_REMOTE_WRITE in qp_access_flags");
	SAYS("add IBV_ACCESS_REMOTE_READ");
}

CASE(lkey_of_another_domain)
{
	struct pair p = PAIR();
	struct end *stranger = END(.pd = MUST(ibv_alloc_pd(dev.context)));

	post_entry(p.a, IBV_WR_SEND, 4, sge(stranger, 0, 8));
	EXPECT(p.a->send_cq, 4, IBV_WC_LOC_PROT_ERR);
	FINDS_ON(p.a, "send wr_id 4 failed: local protection error");
	SAYS("lkey %#x belongs to PD", stranger->mr->lkey);
}

CASE(memory_unmapped_under_its_region)
{
	struct pair p = PAIR();

	post_recv(p.b, 1, 0, 64);
	OK(munmap(p.a->buf, p.a->options.bytes));
	post_send(p.a, 4, 0, 8);
	EXPECT(p.a->send_cq, 4, IBV_WC_LOC_PROT_ERR);
	EXPECT_EMPTY(p.b->recv_cq);
	FINDS_ON(p.a, "send wr_id 4 failed: local protection error");
	SAYS("the memory at %p was unmapped or freed", p.a->buf);
}

CASE(receive_too_small)
{
	struct pair p = PAIR();

	post_recv(p.b, 1, 0, 99);
	post_send(p.a, 2, 0, 100);
	EXPECT(p.b->recv_cq, 1, IBV_WC_LOC_LEN_ERR);
	EXPECT(p.a->send_cq, 2, IBV_WC_REM_INV_REQ_ERR);
	FINDS_ON(p.b, "receive wr_id 1 failed: local length error");
	FINDS_ON(p.a, "send wr_id 2 failed: remote invalid request error");
	SAYS("the message is 100 bytes, and the receive holds 99");
}

CASE(path_mtus_that_differ)
{
	struct end *a = END(), *b = END();
	struct transition step;

	a->peer = b;
	step = transition_to(a, IBV_QPS_RTR);
	step.attr.path_mtu = IBV_MTU_512;
	connect_with(a, b, step);
	post(a, IBV_WR_RDMA_WRITE, 1, 0, 512);
	EXPECT_OK(a->send_cq, 1);
	post(a, IBV_WR_RDMA_WRITE, 2, 0, 513);
	EXPECT(a->send_cq, 2, IBV_WC_REM_INV_REQ_ERR);
	FINDS_ON(a, "RDMA write wr_id 2 failed: remote invalid request error");
	SAYS("path_mtu is 512 at the requester and 1024 at the responder");
}

CASE(no_receive_and_no_retries)
{
	struct pair p = PAIR(.rnr_retries = 2);

	post_send(p.a, 5, 0, 8);
	EXPECT(p.a->send_cq, 5, IBV_WC_RNR_RETRY_EXC_ERR);
	FINDS_ON(p.a, "send wr_id 5 failed: RNR retry counter exceeded");
	SAYS("QP %#x of pid %d has no receive posted", p.b->qp->qp_num, getpid());
	SAYS("rnr_retry 2");
}

CASE(cq_overrun)
{
	struct ibv_cq *cq = make_cq(7);
	struct pair p = connect_ends(END(.send_cq = cq, .depth = 9), END());

	for (int id = 0; id <= cq->cqe; id++)
		post(p.a, IBV_WR_RDMA_WRITE, id, 0, 8);
	CHECK(EXPECT_EVENT(IBV_EVENT_CQ_ERR).element.cq == cq);
	FINDS(", CQ");
	SAYS("overrun: IBV_EVENT_CQ_ERR");
	SAYS("it holds %d completions, none of them polled, and QP %#x had one more", cq->cqe, p.a->qp->qp_num);
	SAYS("1 queue can produce %u", p.a->granted.max_send_wr);
}

CASE(wrong_destination_qp)
{
	struct end *a = END(IMPATIENT);
	struct transition step = transition_to(a, IBV_QPS_RTR);

	step.attr.dest_qp_num = UNUSED_QPN;
	connect_with(a, END(), step);
	expect_retries_exceeded(a);
	SAYS("there is no QP %#x at LID %d", UNUSED_QPN, dev.port.lid);
}

CASE(wrong_lid)
{
	struct end *a = END(IMPATIENT);
	struct transition step = transition_to(a, IBV_QPS_RTR);

	step.attr.ah_attr.dlid = UNUSED_LID;
	connect_with(a, END(), step);
	expect_retries_exceeded(a);
	SAYS("no port has LID %d", UNUSED_LID);
}

CASE(wrong_psn)
{
	struct pair p = connect_ends(END(IMPATIENT, .send_psn = 0x123), END(.recv_psn = 0x456));

	expect_retries_exceeded(p.a);
	SAYS("expects PSN 0x456, but the message has PSN 0x123");
}

CASE(peer_not_in_rtr)
{
	struct end *a = END(IMPATIENT), *b = END();

	move_to(b, IBV_QPS_INIT);
	bring_up(a, b);
	expect_retries_exceeded(a);
	SAYS("QP %#x of pid %d is in state INIT", b->qp->qp_num, getpid());
}

CASE(peer_connected_elsewhere)
{
	struct pair p = PAIR();
	struct end *third = END(IMPATIENT);

	bring_up(third, p.b);
	expect_retries_exceeded(third);
	SAYS("is connected to QP %#x", p.a->qp->qp_num);
}

CASE(peer_that_was_destroyed)
{
	struct pair p = PAIR(IMPATIENT);

	SAYS("QP %#x was destroyed by pid %d", p.b->qp->qp_num, getpid());
	OK(ibv_destroy_qp(p.b->qp));
	p.a->peer = p.a;
	expect_retries_exceeded(p.a);
}

CASE(datagram_above_the_mtu)
{
	struct pair p = PAIR(.type = IBV_QPT_UD);
	int mtu = 128 << dev.port.active_mtu;

	post_send(p.a, 1, 0, mtu + 1);
	EXPECT(p.a->send_cq, 1, IBV_WC_LOC_LEN_ERR);
	CHECK_EQ(state_of(p.a), IBV_QPS_SQE);
	FINDS_ON(p.a, "send wr_id 1 failed: local length error");
	SAYS("the message is %d bytes, but a UD message is one packet, and the port's MTU is %d", mtu + 1, mtu);
}

CASE(no_room_for_the_grh)
{
	struct pair p = PAIR(.type = IBV_QPT_UD);

	post_recv(p.b, 1, 0, 100);
	post_send(p.a, 2, 0, 100);
	EXPECT_OK(p.a->send_cq, 2);
	EXPECT(p.b->recv_cq, 1, IBV_WC_LOC_LEN_ERR);
	FINDS_ON(p.a, "send wr_id 2 was dropped");
	FINDS_ON(p.b, "receive wr_id 1 failed: local length error");
	SAYS("the message of 100 bytes needs 140, and the receive holds 100");
	SAYS("first 40 bytes for the GRH");
}

static void send_with_qkey(struct end *from, uint64_t id, uint32_t qkey)
{
	struct ibv_sge entry = sge(from, 0, 8);
	struct ibv_send_wr wr = request(from, IBV_WR_SEND, id, &entry, 1);

	wr.wr.ud.remote_qkey = qkey;
	OK(try_post(from, wr));
	EXPECT_OK(from->send_cq, id);
}

CASE(wrong_qkey)
{
	struct pair p = PAIR(.type = IBV_QPT_UD);

	post_recv(p.b, 1, 0, 100);
	send_with_qkey(p.a, 2, 0x1234);
	EXPECT_EMPTY(p.b->recv_cq);
	FINDS_ON(p.a, "send wr_id 2 was dropped");
	SAYS("has Q_Key %#x, but the message carries Q_Key 0x1234", QKEY);
}

CASE(repeats_are_counted)
{
	struct pair p = PAIR(.type = IBV_QPT_UD);

	for (int id = 1; id <= 500; id++)
		send_with_qkey(p.a, id, id);
	FINDS_ON(p.a, "send wr_id 1 was dropped");
	FINDS(": 499 more like this: send wr_id 1 was dropped");
}

CASE(flushes_are_tied_to_the_first_failure)
{
	struct pair p = PAIR();
	struct ibv_sge good = sge(p.a, 0, 8), bad = { .addr = good.addr, .length = 8, .lkey = UNUSED_KEY };
	struct ibv_send_wr list[5], *refused;

	for (int id = 0; id < COUNT(list); id++)
		list[id] = request(p.a, IBV_WR_SEND, 100 + id, id ? &good : &bad, 1);
	CHAIN(list, COUNT(list));
	post_recv(p.a, 1, 64, 8);
	OK(try_post_list(p.a, list, &refused));
	for (int id = 0; id < COUNT(list); id++)
		EXPECT(p.a->send_cq, 100 + id, id ? IBV_WC_WR_FLUSH_ERR : IBV_WC_LOC_PROT_ERR);
	post_recv(p.a, 2, 128, 8);
	EXPECT(p.a->recv_cq, 1, IBV_WC_WR_FLUSH_ERR);
	EXPECT(p.a->recv_cq, 2, IBV_WC_WR_FLUSH_ERR);
	FINDS_ON(p.a, "send wr_id 100 failed: local protection error");
	SAYS("the QP goes to state ERR, which flushes 5 more requests");
}

CASE(wr_ids_are_found_after_the_rings_wrap)
{
	FOR_EACH(bool, shared, false, true) {
		struct pair p = connect_ends(END(), END(.srq = shared ? make_srq(16, 2) : NULL));
		struct ibv_sge entry = sge(p.b, 0, 1);

		for (int lap = 0; lap < 75; lap++)
			CHECK_TRAFFIC(p.a);
		/* A mistake of its own for each queue, since a repeat would only be counted. */
		if (shared)
			entry = (struct ibv_sge){ .addr = entry.addr, .length = 8, .lkey = UNUSED_KEY };
		OK(try_recv(p.b, 700 + shared, &entry, 1));
		post_send(p.a, 800 + shared, 0, 8);
		CHECK(NEXT_COMPLETION(p.a->send_cq).status != IBV_WC_SUCCESS);
		FINDS_ON(p.b, "receive wr_id %d failed", 700 + shared);
		FINDS_ON(p.a, "send wr_id %d failed", 800 + shared);
	}
}
