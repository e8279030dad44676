/* What is particular to ibv_wr_*: a batch is carried out whole or not at all. */
#include "support/builder.h"
#include "support/work.h"

static struct ibv_qp_ex *qp;

static struct pair extended_pair(enum ibv_qp_type type)
{
	struct pair p = PAIR(.type = type, .inline_bytes = 200, .send_ops = every_send_op(type));

	qp = MUST(ibv_qp_to_qp_ex(p.a->qp));
	return p;
}

static void add_send(struct end *from, uint64_t id, uint32_t length, int flags)
{
	struct ibv_sge entry = sge(from, 0, length);
	struct ibv_send_wr wr = request(from, IBV_WR_SEND, id, &entry, 1);

	wr.send_flags |= flags;
	build(qp, &wr);
}

static void check_nothing_was_sent(struct pair p)
{
	post_recv(p.b, 1, 0, 300);
	EXPECT_EMPTY(p.b->recv_cq);
	ibv_wr_start(qp);
	add_send(p.a, 2, 5, 0);
	OK(ibv_wr_complete(qp));
	EXPECT_OK(p.a->send_cq, 2);
	CHECK_EQ(EXPECT_OK(p.b->recv_cq, 1).byte_len, headroom(p.b) + 5);
	EXPECT_EMPTY(p.a->send_cq);
}

CASE(abort_discards_the_batch)
{
	FOR_EACH(enum ibv_qp_type, type, IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD) {
		struct pair p = extended_pair(type);

		for (uint32_t round = 0; round < 40; round++) {
			trying("type %d, round %u", type, round);
			ibv_wr_start(qp);
			for (uint32_t i = 0; i < round % 8; i++)
				add_send(p.a, 9, 200, i % 2 ? 0 : IBV_SEND_INLINE);
			ibv_wr_abort(qp);
			check_nothing_was_sent(p);
		}
	}
}

/* The card may start any WQE whose owner bit is right, and a doorbell for another QP is its chance. */
CASE(nothing_starts_before_the_batch_is_complete)
{
	struct pair p = extended_pair(IBV_QPT_RC), other = PAIR();

	post_recv(p.b, 1, 0, 8);
	post_recv(p.b, 2, 8, 8);
	ibv_wr_start(qp);
	add_send(p.a, 1, 8, 0);
	add_send(p.a, 2, 8, 0);
	CHECK_TRAFFIC(other.a);
	EXPECT_EMPTY(p.b->recv_cq);
	OK(ibv_wr_complete(qp));
	EXPECT_OK(p.b->recv_cq, 1);
	EXPECT_OK(p.b->recv_cq, 2);
}

CASE(empty_batch)
{
	struct pair p = extended_pair(IBV_QPT_RC);

	ibv_wr_start(qp);
	OK(ibv_wr_complete(qp));
	check_nothing_was_sent(p);
}

static void check_batch_fails(struct pair p, struct ibv_send_wr wr, int error)
{
	ibv_wr_start(qp);
	add_send(p.a, 9, 200, IBV_SEND_INLINE);
	build(qp, &wr);
	add_send(p.a, 9, 8, 0);
	CHECK_EQ(ibv_wr_complete(qp), error);
	check_nothing_was_sent(p);
}

CASE(one_bad_request_fails_the_batch)
{
	struct pair p = extended_pair(IBV_QPT_RC);
	struct ibv_sge many[64], too_long = sge(p.a, 0, p.a->granted.max_inline_data + 1), huge = sge(p.a, 0, 1u << 31);
	struct ibv_send_wr inlined = request(p.a, IBV_WR_SEND, 9, &too_long, 1), read = request(p.a, IBV_WR_RDMA_READ, 9, many, 1);

	for (int i = 0; i < COUNT(many); i++)
		many[i] = sge(p.a, i, 1);
	inlined.send_flags = read.send_flags = IBV_SEND_INLINE;
	check_batch_fails(p, request(p.a, IBV_WR_SEND, 9, many, p.a->granted.max_send_sge + 1), ENOMEM);
	check_batch_fails(p, inlined, ENOMEM);
	check_batch_fails(p, read, EINVAL);
	check_batch_fails(p, request(p.a, IBV_WR_SEND, 9, &huge, 1), EINVAL);
}

CASE(batch_longer_than_the_queue)
{
	struct pair p = extended_pair(IBV_QPT_RC);

	ibv_wr_start(qp);
	for (uint32_t i = 0; i <= p.a->granted.max_send_wr; i++)
		add_send(p.a, 9, 8, 0);
	CHECK_EQ(ibv_wr_complete(qp), ENOMEM);
	check_nothing_was_sent(p);
}

CASE(datagram_address_comes_before_or_after_the_data)
{
	struct pair p = extended_pair(IBV_QPT_UD);

	fill(p.a->buf, 150, 1);
	post_recv(p.b, 1, 0, 200);
	ibv_wr_start(qp);
	qp->wr_id = 2;
	qp->wr_flags = IBV_SEND_SIGNALED;
	ibv_wr_send(qp);
	ibv_wr_set_inline_data(qp, p.a->buf, 150);
	ibv_wr_set_ud_addr(qp, p.a->ah, p.b->qp->qp_num, QKEY);
	OK(ibv_wr_complete(qp));
	EXPECT_OK(p.a->send_cq, 2);
	EXPECT_OK(p.b->recv_cq, 1);
	CHECK_FILLED(p.b->buf + GRH_BYTES, 150, 1);

	ibv_wr_start(qp);
	ibv_wr_send(qp);
	ibv_wr_set_inline_data(qp, p.a->buf, 150);
	CHECK_EQ(ibv_wr_complete(qp), EINVAL);
	check_nothing_was_sent(p);
}

CASE(both_apis_share_a_queue)
{
	struct pair p = extended_pair(IBV_QPT_RC);

	for (int i = 0; i < 100; i++) {
		p.a->options.send_ops = i % 3 ? 0 : IBV_QP_EX_WITH_SEND;
		CHECK_TRAFFIC(p.a);
	}
}

CASE(operations_that_the_qp_lacks_are_refused_at_creation)
{
	FOR_EACH(struct options, options, OPTIONS(.type = IBV_QPT_UD, .send_ops = IBV_QP_EX_WITH_RDMA_WRITE),
		 OPTIONS(.type = IBV_QPT_UC, .send_ops = IBV_QP_EX_WITH_RDMA_READ),
		 OPTIONS(.send_ops = IBV_QP_EX_WITH_ATOMIC_WRITE), OPTIONS(.send_ops = IBV_QP_EX_WITH_TSO)) {
		struct ibv_qp_init_attr_ex init = qp_attributes(make_end_without_qp(options));

		CHECK_REFUSED(ibv_create_qp_ex(dev.context, &init), EOPNOTSUPP);
	}
	CHECK(!ibv_qp_to_qp_ex(END()->qp));
}
