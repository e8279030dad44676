/*
 * Requests that must be refused, with the queue left usable. Most are ones that the stock
 * providers accept and turn into a malformed WQE, a crash or a stuck queue.
 */
#include "support/work.h"

enum { MOST_SGES = 64 };

/* `count` entries of one byte each. */
static struct ibv_sge *bytes_of(const struct end *end, int count)
{
	static struct ibv_sge list[MOST_SGES + 1];

	for (int i = 0; i < count; i++)
		list[i] = sge(end, i, 1);
	return list;
}

static struct ibv_send_wr with_flags(struct ibv_send_wr wr, int flags)
{
	wr.send_flags |= flags;
	return wr;
}

/* Refused alone; then in the middle of a list, after each kind of request that rings differently. */
static void check_refused(struct pair p, struct ibv_send_wr refused, int error)
{
	struct ibv_sge entry = sge(p.a, 0, 8);

	CHECK_EQ(try_post(p.a, refused), error);
	CHECK_TRAFFIC(p.a);

	FOR_EACH(int, flags, IBV_SEND_INLINE, 0) {
		struct ibv_send_wr good = with_flags(request(p.a, IBV_WR_SEND, 1, &entry, 1), flags);
		struct ibv_send_wr list[] = { good, refused, good }, *bad = NULL;

		fill(p.a->buf, 8, flags);
		post_recv(p.b, 2, 0, 100);
		CHAIN(list, 3);
		CHECK_EQ(ibv_post_send(p.a->qp, list, &bad), error);
		CHECK(bad == &list[1]);
		EXPECT_OK(p.a->send_cq, 1);
		CHECK_EQ(EXPECT_OK(p.b->recv_cq, 2).byte_len, headroom(p.b) + 8);
		CHECK_FILLED(p.b->buf + headroom(p.b), 8, flags);
		CHECK_TRAFFIC(p.a);
	}
	EXPECT_EMPTY(p.a->send_cq);
}

CASE(too_many_entries_or_inline_bytes)
{
	FOR_EACH(enum ibv_qp_type, type, IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD) FOR_EACH(uint32_t, bytes, 8, 200) {
		struct pair p = PAIR(.type = type, .sges = 2, .inline_bytes = bytes);
		uint32_t most = p.a->granted.max_inline_data;
		struct ibv_sge one = sge(p.a, 0, most + 1), two[] = { sge(p.a, 0, most), sge(p.a, 0, 1) };
		int count = p.a->granted.max_send_sge + 1;

		trying("type %d, %u inline bytes", type, most);
		check_refused(p, request(p.a, IBV_WR_SEND, 9, bytes_of(p.a, count), count), ENOMEM);
		check_refused(p, with_flags(request(p.a, IBV_WR_SEND, 9, &one, 1), IBV_SEND_INLINE), ENOMEM);
		check_refused(p, with_flags(request(p.a, IBV_WR_SEND, 9, two, 2), IBV_SEND_INLINE), ENOMEM);
	}
}

CASE(unknown_opcode)
{
	struct pair p = PAIR(.inline_bytes = 8);

	FOR_EACH(int, opcode, IBV_WR_TSO, IBV_WR_DRIVER1, IBV_WR_ATOMIC_WRITE, 1000, -1) {
		trying("opcode %d", opcode);
		check_refused(p, request(p.a, opcode, 9, bytes_of(p.a, 1), 1), EINVAL);
	}
}

/* InfiniHost finds each WQE by a link in the one before, which matters while that one is waiting. */
CASE(links_survive_a_refusal)
{
	struct pair p = PAIR(.sges = 1);

	post_send(p.a, 1, 0, 8);
	CHECK(try_post(p.a, request(p.a, IBV_WR_SEND, 9, bytes_of(p.a, 9), 9)));
	post_send(p.a, 2, 0, 8);
	post_recv(p.b, 1, 0, 8);
	CHECK(try_recv(p.b, 9, bytes_of(p.b, 9), 9));
	post_recv(p.b, 2, 8, 8);
	for (int id = 1; id <= 2; id++) {
		EXPECT_OK(p.a->send_cq, id);
		EXPECT_OK(p.b->recv_cq, id);
	}
}

CASE(opcodes_that_infinihost_lacks)
{
	struct pair p = PAIR(.inline_bytes = 8);

	FOR_EACH(int, opcode, IBV_WR_LOCAL_INV, IBV_WR_BIND_MW, IBV_WR_SEND_WITH_INV)
		check_refused(p, request(p.a, opcode, 9, NULL, 0), EINVAL);
}

CASE(checksum_where_the_port_has_none)
{
	struct pair p = PAIR(.type = IBV_QPT_UD, .inline_bytes = 8);

	check_refused(p, with_flags(request(p.a, IBV_WR_SEND, 9, bytes_of(p.a, 1), 1), IBV_SEND_IP_CSUM), EINVAL);
}

CASE(full_send_queue)
{
	struct pair p = PAIR();
	uint32_t depth = p.a->granted.max_send_wr;

	for (int lap = 0; lap < 3; lap++) {
		fill(p.a->buf, depth, 1);
		for (uint32_t id = 0; id < depth; id++)
			post_send(p.a, id, id, 1);
		CHECK_EQ(try_post(p.a, request(p.a, IBV_WR_SEND, 999, bytes_of(p.a, 1), 1)), ENOMEM);
		for (uint32_t id = 0; id < depth; id++) {
			post_recv(p.b, id, id, 1);
			EXPECT_OK(p.b->recv_cq, id);
			EXPECT_OK(p.a->send_cq, id);
		}
		CHECK_FILLED(p.b->buf, depth, 1);
		CHECK_TRAFFIC(p.a);
	}
}

/* A list one longer than the queue: all but the last go in. */
static void overfill_receives(struct pair p, uint32_t depth)
{
	struct ibv_recv_wr list[depth + 1], *bad = NULL;

	for (uint32_t id = 0; id <= depth; id++)
		list[id] = (struct ibv_recv_wr){ .wr_id = id, .sg_list = &bytes_of(p.b, depth + 1)[id], .num_sge = 1 };
	CHAIN(list, depth + 1);
	CHECK_EQ(try_recv_list(p.b, list, &bad), ENOMEM);
	CHECK(bad == &list[depth]);
	CHECK_EQ(try_recv(p.b, 999, bytes_of(p.b, 1), 1), ENOMEM);
	fill(p.a->buf, depth, 1);
	for (uint32_t id = 0; id < depth; id++) {
		post_send(p.a, id, id, 1);
		EXPECT_OK(p.a->send_cq, id);
		EXPECT_OK(p.b->recv_cq, id);
	}
	CHECK_FILLED(p.b->buf, depth, 1);
	CHECK_TRAFFIC(p.a);
}

CASE(full_receive_queue)
{
	struct pair p = PAIR();

	for (int lap = 0; lap < 3; lap++)
		overfill_receives(p, p.b->granted.max_recv_wr);
}

CASE(full_srq)
{
	struct pair p = PAIR(.srq = make_srq(16, 1));
	struct ibv_srq_attr granted;

	OK(ibv_query_srq(p.b->options.srq, &granted));
	for (int lap = 0; lap < 3; lap++)
		overfill_receives(p, granted.max_wr);
}

CASE(receive_with_too_many_or_negative_entries)
{
	FOR_EACH(bool, shared, false, true) {
		struct pair p = PAIR(.sges = 1, .srq = shared ? make_srq(16, 1) : NULL);

		FOR_EACH(int, count, 4, -1, -2) {
			trying("%d entries, SRQ %d", count, shared);
			CHECK_TRAFFIC(p.a);
			CHECK_EQ(try_recv(p.b, 9, bytes_of(p.b, 4), count), count < 0 ? EINVAL : ENOMEM);
			CHECK_TRAFFIC(p.a);
		}
	}
}

CASE(receive_on_a_qp_that_has_an_srq)
{
	struct pair p = PAIR(.srq = make_srq(16, 1));
	struct ibv_recv_wr wr = { .sg_list = bytes_of(p.b, 1), .num_sge = 1 }, *bad = NULL;

	CHECK_THAT(ibv_post_recv(p.b->qp, &wr, &bad), >, 0);
	CHECK(bad == &wr);
	CHECK_TRAFFIC(p.a);
}

CASE(send_with_negative_entries)
{
	struct pair p = PAIR(.inline_bytes = 8);

	FOR_EACH(int, count, -1, -2, INT32_MIN) FOR_EACH(int, flags, 0, IBV_SEND_INLINE)
		check_refused(p, with_flags(request(p.a, IBV_WR_SEND, 9, bytes_of(p.a, 1), count), flags), EINVAL);
}

/* The size field cannot hold the 64 units of a full 1024-byte stride. */
CASE(descriptor_of_the_whole_largest_stride)
{
	struct pair rc = PAIR(.inline_bytes = 449), ud = PAIR(.type = IBV_QPT_UD, .inline_bytes = 449);
	struct ibv_sge for_rc = sge(rc.a, 0, 913), for_ud = sge(ud.a, 0, 885);

	check_refused(rc, with_flags(request(rc.a, IBV_WR_RDMA_WRITE, 9, &for_rc, 1), IBV_SEND_INLINE), ENOMEM);
	check_refused(rc, request(rc.a, IBV_WR_RDMA_WRITE, 9, bytes_of(rc.a, 62), 62), ENOMEM);
	check_refused(ud, with_flags(request(ud.a, IBV_WR_SEND, 9, &for_ud, 1), IBV_SEND_INLINE), ENOMEM);
}

CASE(read_with_more_entries_than_reads_may_have)
{
	struct pair p = PAIR(.sges = 32);

	check_refused(p, request(p.a, IBV_WR_RDMA_READ, 9, bytes_of(p.a, 31), 31), ENOMEM);
	fill(p.b->buf, 30, 1);
	OK(try_post(p.a, request(p.a, IBV_WR_RDMA_READ, 1, bytes_of(p.a, 30), 30)));
	EXPECT_OK(p.a->send_cq, 1);
	CHECK_FILLED(p.a->buf, 30, 1);
}

CASE(inline_lengths_that_overflow)
{
	struct pair p = PAIR(.inline_bytes = 64);
	struct ibv_sge huge = sge(p.a, 0, 0x80000000), wrapping[] = { sge(p.a, 0, 16), sge(p.a, 0, 0xfffffff0) };

	check_refused(p, with_flags(request(p.a, IBV_WR_SEND, 9, &huge, 1), IBV_SEND_INLINE), ENOMEM);
	check_refused(p, with_flags(request(p.a, IBV_WR_SEND, 9, wrapping, 2), IBV_SEND_INLINE), ENOMEM);
}

CASE(length_that_reads_as_the_inline_flag)
{
	FOR_EACH(uint32_t, length, 0x80000000, 0x80000008, 0xffffffff) FOR_EACH(bool, shared, false, true) {
		struct pair p = PAIR(.inline_bytes = 8, .srq = shared ? make_srq(16, 2) : NULL);
		struct ibv_sge list[] = { sge(p.a, 0, 8), sge(p.a, 0, length) };

		trying("length %#x", length);
		check_refused(p, request(p.a, IBV_WR_SEND, 9, &list[1], 1), EINVAL);
		check_refused(p, request(p.a, IBV_WR_RDMA_WRITE, 9, list, 2), EINVAL);
		CHECK_EQ(try_recv(p.a, 9, list, 2), EINVAL);
		CHECK_TRAFFIC(p.b);
	}
}

CASE(opcode_that_the_transport_lacks)
{
	struct pair uc = PAIR(.type = IBV_QPT_UC, .inline_bytes = 8), ud = PAIR(.type = IBV_QPT_UD, .inline_bytes = 8);
	struct ibv_sge for_uc = sge(uc.a, 0, 8), for_ud = sge(ud.a, 0, 8);

	FOR_EACH(int, opcode, IBV_WR_RDMA_READ, IBV_WR_ATOMIC_CMP_AND_SWP, IBV_WR_ATOMIC_FETCH_AND_ADD) {
		check_refused(uc, request(uc.a, opcode, 9, &for_uc, 1), EINVAL);
		check_refused(ud, request(ud.a, opcode, 9, &for_ud, 1), EINVAL);
	}
	FOR_EACH(int, opcode, IBV_WR_RDMA_WRITE, IBV_WR_RDMA_WRITE_WITH_IMM, IBV_WR_LOCAL_INV, IBV_WR_BIND_MW, IBV_WR_SEND_WITH_INV)
		check_refused(ud, request(ud.a, opcode, 9, &for_ud, 1), EINVAL);
}

CASE(inline_flag_on_a_read_or_an_atomic)
{
	struct pair p = PAIR(.inline_bytes = 64);
	struct ibv_sge entry = sge(p.a, 0, 8);

	FOR_EACH(int, opcode, IBV_WR_RDMA_READ, IBV_WR_ATOMIC_CMP_AND_SWP, IBV_WR_ATOMIC_FETCH_AND_ADD)
		check_refused(p, with_flags(request(p.a, opcode, 9, &entry, 1), IBV_SEND_INLINE), EINVAL);
}

CASE(atomic_that_outgrows_its_slot)
{
	struct pair p = PAIR(.sges = 1, .inline_bytes = 8);
	struct ibv_sge halves[] = { sge(p.a, 0, 4), sge(p.a, 4, 4) };

	CHECK_EQ(p.a->granted.max_send_sge, 2);
	check_refused(p, request(p.a, IBV_WR_ATOMIC_FETCH_AND_ADD, 9, halves, 2), ENOMEM);
}

CASE(datagram_without_an_address)
{
	struct pair p = PAIR(.type = IBV_QPT_UD, .inline_bytes = 8);
	struct ibv_send_wr wr = request(p.a, IBV_WR_SEND, 9, NULL, 0);

	wr.wr.ud.ah = NULL;
	check_refused(p, wr, EINVAL);
}

CASE(create_that_fails_sets_errno)
{
	struct ibv_cq *cq = make_cq(1);
	struct ibv_qp_init_attr init = { .qp_type = IBV_QPT_RC, .send_cq = cq, .recv_cq = cq, .cap = { 1, 1, 65, 1, 0 } };
	struct ibv_ah_attr address = local_address();

	CHECK_REFUSED(ibv_create_qp(dev.pd, &init), EINVAL);
	CHECK_REFUSED(ibv_create_srq(dev.pd, &(struct ibv_srq_init_attr){ .attr = { 1, 65, 0 } }), EINVAL);
	CHECK_REFUSED(ibv_create_cq(dev.context, -1, NULL, NULL, 0), EINVAL);
	address.port_num = 3;
	CHECK_REFUSED(ibv_create_ah(dev.pd, &address), EINVAL);
}
