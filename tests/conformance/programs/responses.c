/* What an RC request does at each end when it is wrong in two ways, as real cards have it. */
#include "support/work.h"

enum { BAD_KEY = 0x7f000 };

static struct ibv_wc fails_with(struct end *from, struct ibv_send_wr wr, enum ibv_wc_status status)
{
	OK(try_post(from, wr));
	return EXPECT(from->send_cq, wr.wr_id, status);
}

static struct ibv_send_wr add_one(struct end *from, struct ibv_sge *list, int count)
{
	struct ibv_send_wr wr = request(from, IBV_WR_ATOMIC_FETCH_AND_ADD, 1, list, count);

	wr.wr.atomic.compare_add = 1;
	return wr;
}

static uint64_t word_of(struct end *end)
{
	return *(uint64_t *)end->buf;
}

CASE(bad_rkey_comes_before_a_bad_lkey)
{
	FOR_EACH(int, opcode, IBV_WR_RDMA_READ, IBV_WR_ATOMIC_FETCH_AND_ADD, IBV_WR_ATOMIC_CMP_AND_SWP) {
		struct pair p = PAIR();
		struct ibv_sge entry = sge(p.a, 0, 8);
		struct ibv_send_wr wr = request(p.a, opcode, 1, &entry, 1);

		trying("opcode %d", opcode);
		entry.lkey = BAD_KEY;
		*(opcode == IBV_WR_RDMA_READ ? &wr.wr.rdma.rkey : &wr.wr.atomic.rkey) = BAD_KEY;
		fails_with(p.a, wr, IBV_WC_REM_ACCESS_ERR);
	}
}

CASE(misalignment_comes_before_a_bad_lkey)
{
	struct pair p = PAIR();
	struct ibv_sge entry = sge(p.a, 0, 8);
	struct ibv_send_wr wr = add_one(p.a, &entry, 1);

	entry.lkey = BAD_KEY;
	wr.wr.atomic.remote_addr += 4;
	fails_with(p.a, wr, IBV_WC_REM_INV_REQ_ERR);
}

CASE(atomic_with_a_bad_lkey_changes_its_target)
{
	struct pair p = PAIR();
	struct ibv_sge entry = sge(p.a, 0, 8);

	entry.lkey = BAD_KEY;
	fails_with(p.a, add_one(p.a, &entry, 1), IBV_WC_LOC_PROT_ERR);
	CHECK_EQ(word_of(p.b), 1);
	CHECK_EQ(state_of(p.b), IBV_QPS_RTS);
}

CASE(atomic_entries_hold_exactly_8_bytes)
{
	struct pair p = PAIR();
	struct ibv_sge halves[] = { sge(p.a, 0, 4), sge(p.a, 16, 4) };

	*(uint64_t *)p.b->buf = 0x2222222211111111;
	OK(try_post(p.a, add_one(p.a, halves, 2)));
	EXPECT_OK(p.a->send_cq, 1);
	CHECK_EQ(word_of(p.a), 0x11111111);
	CHECK_EQ(*(uint64_t *)(p.a->buf + 16), 0x22222222);

	FOR_EACH(int, length, 7, 9, 16) {
		struct pair q = PAIR();
		struct ibv_sge entry = sge(q.a, 0, length);

		trying("%d bytes", length);
		fill(q.a->buf, 16, 1);
		fails_with(q.a, add_one(q.a, &entry, 1), IBV_WC_LOC_LEN_ERR);
		CHECK_EQ(word_of(q.b), 0);
		CHECK_FILLED(q.a->buf, 16, 1);
	}
}

CASE(only_a_one_packet_write_with_a_bad_rkey_fails_its_receive)
{
	FOR_EACH(int, length, 8, 8192) {
		struct pair p = PAIR();
		struct ibv_sge entry = sge(p.a, 0, length);
		struct ibv_send_wr wr = request(p.a, IBV_WR_RDMA_WRITE_WITH_IMM, 1, &entry, 1);

		trying("%d bytes", length);
		wr.wr.rdma.rkey = BAD_KEY;
		post_recv(p.b, 2, 0, 8);
		post_recv(p.b, 3, 8, 8);
		fails_with(p.a, wr, IBV_WC_REM_ACCESS_ERR);
		EXPECT(p.b->recv_cq, 2, length == 8 ? IBV_WC_LOC_ACCESS_ERR : IBV_WC_WR_FLUSH_ERR);
		EXPECT(p.b->recv_cq, 3, IBV_WC_WR_FLUSH_ERR);
	}
}

CASE(read_depth_0_stops_only_infinihost)
{
	FOR_EACH(int, opcode, IBV_WR_RDMA_READ, IBV_WR_ATOMIC_FETCH_AND_ADD) {
		struct pair p = PAIR(.reads_out = 0);

		post(p.a, opcode, 1, 0, 8);
		if (dev.is_mlx4)
			EXPECT_OK(p.a->send_cq, 1);
		else
			CHECK_EQ(EXPECT(p.a->send_cq, 1, IBV_WC_LOC_QP_OP_ERR).vendor_err, 0x68);
	}
}

CASE(vendor_errors_are_those_of_real_logs)
{
	struct pair p = PAIR(), q = PAIR(.timeout = 1);
	struct ibv_sge entry = sge(p.a, 0, 8);
	struct ibv_send_wr wr = request(p.a, IBV_WR_RDMA_WRITE, 1, &entry, 1);

	wr.wr.rdma.rkey = BAD_KEY;
	post_recv(p.b, 2, 0, 8);
	CHECK_EQ(fails_with(p.a, wr, IBV_WC_REM_ACCESS_ERR).vendor_err, 0x88);
	CHECK_EQ(EXPECT(p.b->recv_cq, 2, IBV_WC_WR_FLUSH_ERR).vendor_err, dev.is_mlx4 ? 0 : 0xf4);

	OK(ibv_destroy_qp(q.b->qp));
	post(q.a, IBV_WR_RDMA_WRITE, 3, 0, 8);
	CHECK_EQ(EXPECT(q.a->send_cq, 3, IBV_WC_RETRY_EXC_ERR).vendor_err, 0x81);
}
