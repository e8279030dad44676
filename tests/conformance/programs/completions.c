/* Error and flush completions: the right status on each side, and the data left alone. */
#include "support/work.h"

enum { NO_SUCH_KEY = 0x5a5a5a00 };

static void expect_flushes(struct ibv_cq *cq, uint64_t first, uint64_t last)
{
	for (uint64_t id = first; id <= last; id++)
		EXPECT(cq, id, IBV_WC_WR_FLUSH_ERR);
	EXPECT_EMPTY(cq);
}

static void expect_failure(struct end *end, struct ibv_send_wr wr, enum ibv_wc_status status)
{
	OK(try_post(end, wr));
	CHECK_EQ(EXPECT(end->send_cq, wr.wr_id, status).qp_num, end->qp->qp_num);
	CHECK_EQ(state_of(end), IBV_QPS_ERR);
}

CASE(gather_outside_a_region)
{
	struct ibv_mr *foreign = make_region(MUST(ibv_alloc_pd(dev.context)), 4096, ALL_RIGHTS);

	for (int mistake = 0; mistake < 4; mistake++) {
		struct pair p = PAIR(.bytes = 4096);
		struct ibv_sge entries[] = {
			{ (uintptr_t)p.a->buf, 8, NO_SUCH_KEY },
			{ (uintptr_t)foreign->addr, 8, foreign->lkey },
			sge(p.a, 4089, 8),
			sge(p.a, -1, 8),
		};

		trying("mistake %d", mistake);
		post_recv(p.b, 1, 0, 64);
		expect_failure(p.a, request(p.a, IBV_WR_SEND, 2, &entries[mistake], 1), IBV_WC_LOC_PROT_ERR);
		EXPECT_EMPTY(p.b->recv_cq);
	}
}

CASE(read_into_a_region_without_local_write)
{
	struct pair p = connect_ends(END(.region_rights = 0), END());
	struct ibv_sge entry = sge(p.a, 0, 8);

	fill(p.b->buf, 8, 1);
	expect_failure(p.a, request(p.a, IBV_WR_RDMA_READ, 1, &entry, 1), IBV_WC_LOC_PROT_ERR);
	CHECK_ZERO(p.a->buf, 8);
}

CASE(remote_access_outside_a_region)
{
	FOR_EACH(enum ibv_wr_opcode, opcode, IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ) FOR_EACH(bool, bad_key, true, false) {
		struct pair p = PAIR(.bytes = 4096);
		struct ibv_sge entry = sge(p.a, 0, 8);
		struct ibv_send_wr wr = request(p.a, opcode, 1, &entry, 1);

		trying("opcode %d, bad key %d", opcode, bad_key);
		if (bad_key)
			wr.wr.rdma.rkey = NO_SUCH_KEY;
		else
			wr.wr.rdma.remote_addr += 4089;
		fill(p.a->buf, 8, 1);
		post_recv(p.b, 2, 0, 8);
		expect_failure(p.a, wr, IBV_WC_REM_ACCESS_ERR);
		CHECK(EXPECT_EVENT(IBV_EVENT_QP_ACCESS_ERR).element.qp == p.b->qp);
		expect_flushes(p.b->recv_cq, 2, 2);
		CHECK_FILLED(p.a->buf, 8, 1);
		CHECK_ZERO(p.b->buf, 4096);
	}
}

CASE(remote_access_without_the_right)
{
	const struct { enum ibv_wr_opcode opcode; int right; } needs[] = {
		{ IBV_WR_RDMA_WRITE, IBV_ACCESS_REMOTE_WRITE },
		{ IBV_WR_RDMA_READ, IBV_ACCESS_REMOTE_READ },
		{ IBV_WR_ATOMIC_FETCH_AND_ADD, IBV_ACCESS_REMOTE_ATOMIC },
		{ IBV_WR_ATOMIC_CMP_AND_SWP, IBV_ACCESS_REMOTE_ATOMIC },
	};

	for (int i = 0; i < COUNT(needs); i++) {
		struct pair p = connect_ends(END(), END(.region_rights = ALL_RIGHTS & ~needs[i].right));
		struct ibv_sge entry = sge(p.a, 0, 8);

		trying("opcode %d", needs[i].opcode);
		expect_failure(p.a, request(p.a, needs[i].opcode, 1, &entry, 1), IBV_WC_REM_ACCESS_ERR);
	}
}

CASE(key_of_a_deregistered_region)
{
	struct pair p = PAIR();
	struct ibv_sge entry = sge(p.a, 0, 8);
	struct ibv_send_wr wr = request(p.a, IBV_WR_RDMA_WRITE, 1, &entry, 1);

	fill(p.a->buf, 8, 1);
	OK(ibv_dereg_mr(p.b->mr));
	expect_failure(p.a, wr, IBV_WC_REM_ACCESS_ERR);
	CHECK_ZERO(p.b->buf, 8);
}

CASE(misaligned_atomic)
{
	struct pair p = PAIR();
	struct ibv_sge entry = sge(p.a, 0, 8);
	struct ibv_send_wr wr = request(p.a, IBV_WR_ATOMIC_FETCH_AND_ADD, 1, &entry, 1);

	wr.wr.atomic.remote_addr += 4;
	wr.wr.atomic.compare_add = 1;
	expect_failure(p.a, wr, IBV_WC_REM_INV_REQ_ERR);
	CHECK_ZERO(p.b->buf, 16);
}

CASE(receive_too_short)
{
	struct pair p = PAIR();
	struct ibv_sge entry = sge(p.a, 0, 65);

	fill(p.a->buf, 65, 1);
	post_recv(p.b, 1, 0, 64);
	post_recv(p.b, 2, 100, 100);
	expect_failure(p.a, request(p.a, IBV_WR_SEND, 3, &entry, 1), IBV_WC_REM_INV_REQ_ERR);
	EXPECT(p.b->recv_cq, 1, IBV_WC_LOC_LEN_ERR);
	expect_flushes(p.b->recv_cq, 2, 2);
	CHECK_ZERO(p.b->buf + 64, 136);
}

CASE(receive_with_a_bad_key)
{
	struct pair p = PAIR();
	struct ibv_sge from = sge(p.a, 0, 8), to = { (uintptr_t)p.b->buf, 64, NO_SUCH_KEY };

	OK(try_recv(p.b, 1, &to, 1));
	expect_failure(p.a, request(p.a, IBV_WR_SEND, 2, &from, 1), IBV_WC_REM_OP_ERR);
	EXPECT(p.b->recv_cq, 1, IBV_WC_LOC_PROT_ERR);
}

CASE(no_receive_until_the_retries_run_out)
{
	FOR_EACH(uint8_t, retries, 0, 3) {
		struct pair p = PAIR(.rnr_retries = retries);
		struct ibv_sge entry = sge(p.a, 0, 8);

		expect_failure(p.a, request(p.a, IBV_WR_SEND, 1, &entry, 1), IBV_WC_RNR_RETRY_EXC_ERR);
		CHECK_EQ(state_of(p.b), IBV_QPS_RTS);
	}
}

CASE(send_waits_for_a_late_receive)
{
	struct pair p = PAIR();

	post_send(p.a, 1, 0, 8);
	post(p.a, IBV_WR_RDMA_WRITE, 2, 0, 8);
	EXPECT_EMPTY(p.a->send_cq);
	post_recv(p.b, 3, 0, 8);
	EXPECT_OK(p.a->send_cq, 1);
	EXPECT_OK(p.a->send_cq, 2);
	EXPECT_OK(p.b->recv_cq, 3);
}

CASE(peer_is_gone)
{
	struct pair p = PAIR(.timeout = 8, .retries = 2);
	struct ibv_sge entry = sge(p.a, 0, 8);
	struct ibv_send_wr wr = request(p.a, IBV_WR_RDMA_WRITE, 1, &entry, 1);

	OK(ibv_destroy_qp(p.b->qp));
	expect_failure(p.a, wr, IBV_WC_RETRY_EXC_ERR);
}

CASE(unreliable_sends_are_dropped_quietly)
{
	FOR_EACH(enum ibv_qp_type, type, IBV_QPT_UC, IBV_QPT_UD) {
		struct pair p = PAIR(.type = type);

		post_send(p.a, 1, 0, 8);
		EXPECT_OK(p.a->send_cq, 1);
		EXPECT_EMPTY(p.b->recv_cq);
		CHECK_TRAFFIC(p.a);
	}
}

CASE(datagram_with_the_wrong_qkey)
{
	struct pair p = PAIR(.type = IBV_QPT_UD);
	struct ibv_sge entry = sge(p.a, 0, 8);
	struct ibv_send_wr wr = request(p.a, IBV_WR_SEND, 1, &entry, 1);

	wr.wr.ud.remote_qkey = QKEY + 1;
	post_recv(p.b, 2, 0, 100);
	OK(try_post(p.a, wr));
	EXPECT_OK(p.a->send_cq, 1);
	EXPECT_EMPTY(p.b->recv_cq);
}

CASE(error_state_flushes_both_queues)
{
	struct pair p = PAIR();

	for (int id = 1; id <= 5; id++) {
		struct ibv_sge entry = sge(p.a, 0, 8);
		struct ibv_send_wr wr = request(p.a, IBV_WR_SEND, id, &entry, 1);

		/* A flush is reported even for a send that asked for no completion. */
		wr.send_flags = id % 2 ? IBV_SEND_SIGNALED : 0;
		OK(try_post(p.a, wr));
		post_recv(p.a, id, 8 * id, 8);
	}
	move_to(p.a, IBV_QPS_ERR);
	expect_flushes(p.a->send_cq, 1, 5);
	expect_flushes(p.a->recv_cq, 1, 5);

	post_send(p.a, 6, 0, 8);
	post_recv(p.a, 6, 0, 8);
	expect_flushes(p.a->send_cq, 6, 6);
	expect_flushes(p.a->recv_cq, 6, 6);
}

/* Tavor reports the whole chain in one CQE, which the provider must unfold. */
CASE(one_error_then_flushes)
{
	FOR_EACH(bool, shared, true, false) FOR_EACH(bool, as_list, true, false) {
		struct pair p = PAIR(.srq = shared ? make_srq(16, 1) : NULL);
		struct ibv_sge good = sge(p.a, 0, 8), bad_key = { good.addr, 8, NO_SUCH_KEY };
		struct ibv_send_wr list[5], *bad;

		trying("SRQ %d, one list %d", shared, as_list);
		for (int i = 0; i < 5; i++) {
			list[i] = request(p.a, IBV_WR_SEND, i, i ? &good : &bad_key, 1);
			if (!as_list)
				OK(try_post(p.a, list[i]));
		}
		CHAIN(list, 5);
		if (as_list)
			OK(try_post_list(p.a, list, &bad));
		EXPECT(p.a->send_cq, 0, IBV_WC_LOC_PROT_ERR);
		expect_flushes(p.a->send_cq, 1, 4);
	}
}

CASE(reset_revives_a_failed_qp)
{
	struct pair p = PAIR(.inline_bytes = 200);

	for (int round = 0; round < 3; round++) {
		struct ibv_sge entry = { (uintptr_t)p.a->buf, 8, NO_SUCH_KEY };

		for (int i = 0; i < 7; i++)
			CHECK_TRAFFIC(p.a);
		post_recv(p.b, 1, 0, 8);
		expect_failure(p.a, request(p.a, IBV_WR_SEND, 1, &entry, 1), IBV_WC_LOC_PROT_ERR);
		move_to(p.a, IBV_QPS_RESET);
		move_to(p.b, IBV_QPS_RESET);
		connect_ends(p.a, p.b);
		CHECK_TRAFFIC(p.b);
	}
}
