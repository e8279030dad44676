/* Every opcode on every transport that has it, with the data checked. */
#include <endian.h>

#include "support/work.h"

#define EACH_TRANSPORT(type) FOR_EACH(enum ibv_qp_type, type, IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD)
#define EACH_CONNECTED(type) FOR_EACH(enum ibv_qp_type, type, IBV_QPT_RC, IBV_QPT_UC)
#define EACH_LENGTH(length) FOR_EACH(uint32_t, length, 1, 7, 64, 1023, 1024, 1025, 2048, 4097, 60000)

enum { IMMEDIATE = 0x12345678, UNTOUCHED = 16 };

static struct ibv_send_wr inline_request(struct end *from, enum ibv_wr_opcode opcode, uint64_t id, struct ibv_sge *list, int count)
{
	struct ibv_send_wr wr = request(from, opcode, id, list, count);

	wr.send_flags |= IBV_SEND_INLINE;
	return wr;
}

/* The next receive holds the pattern at `offset`, and nothing after it. */
static struct ibv_wc expect_message(struct end *to, uint64_t id, size_t offset, uint32_t length, unsigned seed)
{
	struct ibv_wc wc = EXPECT_OK(to->recv_cq, id);
	uint8_t *message = to->buf + offset + headroom(to);

	CHECK_EQ(wc.opcode, IBV_WC_RECV);
	CHECK_EQ(wc.qp_num, to->qp->qp_num);
	CHECK_EQ(wc.byte_len, headroom(to) + length);
	CHECK_FILLED(message, length, seed);
	CHECK_ZERO(message + length, UNTOUCHED);
	memset(message, 0, length);
	return wc;
}

CASE(send)
{
	EACH_TRANSPORT(type) {
		struct pair p = PAIR(.type = type);

		EACH_LENGTH(length) {
			struct ibv_wc wc;

			if (type == IBV_QPT_UD && length > 128u << dev.port.active_mtu)
				continue;
			trying("%u bytes on type %d", length, type);
			fill(p.a->buf + 3, length, length);
			post_recv(p.b, 1, 5, 61000);
			post_send(p.a, 2, 3, length);
			wc = EXPECT_OK(p.a->send_cq, 2);
			CHECK_EQ(wc.opcode, IBV_WC_SEND);
			CHECK_EQ(wc.qp_num, p.a->qp->qp_num);
			CHECK_EQ(expect_message(p.b, 1, 5, length, length).wc_flags & ~IBV_WC_GRH, 0);
		}
		CHECK_TRAFFIC(p.b);
		free_pair(p);
	}
}

CASE(send_with_immediate)
{
	EACH_TRANSPORT(type) {
		struct pair p = PAIR(.type = type);
		struct ibv_sge entry = sge(p.a, 0, 33);
		struct ibv_send_wr wr = request(p.a, IBV_WR_SEND_WITH_IMM, 2, &entry, 1);
		struct ibv_wc wc;

		trying("type %d", type);
		wr.imm_data = htobe32(IMMEDIATE);
		fill(p.a->buf, 33, 1);
		post_recv(p.b, 1, 0, 100);
		OK(try_post(p.a, wr));
		CHECK_EQ(EXPECT_OK(p.a->send_cq, 2).opcode, IBV_WC_SEND);
		wc = expect_message(p.b, 1, 0, 33, 1);
		CHECK_EQ(wc.wc_flags & ~IBV_WC_GRH, IBV_WC_WITH_IMM);
		CHECK_EQ(be32toh(wc.imm_data), IMMEDIATE);
	}
}

CASE(rdma_write)
{
	EACH_CONNECTED(type) {
		struct pair p = PAIR(.type = type);

		EACH_LENGTH(length) {
			trying("%u bytes on type %d", length, type);
			fill(p.a->buf + 1, length, length);
			post(p.a, IBV_WR_RDMA_WRITE, 1, 1, length);
			CHECK_EQ(EXPECT_OK(p.a->send_cq, 1).opcode, IBV_WC_RDMA_WRITE);
			CHECK_FILLED(p.b->buf, length, length);
			CHECK_ZERO(p.b->buf + length, UNTOUCHED);
		}
		EXPECT_EMPTY(p.b->recv_cq);
	}
}

CASE(rdma_write_with_immediate)
{
	EACH_CONNECTED(type) FOR_EACH(int, entries, 0, 1) {
		struct pair p = PAIR(.type = type);
		struct ibv_sge entry = sge(p.a, 0, 3000);
		struct ibv_send_wr wr = request(p.a, IBV_WR_RDMA_WRITE_WITH_IMM, 2, &entry, entries);
		struct ibv_wc wc;

		trying("%d entries on type %d", entries, type);
		wr.imm_data = htobe32(IMMEDIATE);
		fill(p.a->buf, 3000, 1);
		post_recv(p.b, 1, 8000, 4000);
		OK(try_post(p.a, wr));
		CHECK_EQ(EXPECT_OK(p.a->send_cq, 2).opcode, IBV_WC_RDMA_WRITE);
		wc = EXPECT_OK(p.b->recv_cq, 1);
		CHECK_EQ(wc.opcode, IBV_WC_RECV_RDMA_WITH_IMM);
		CHECK_EQ(wc.wc_flags & ~IBV_WC_GRH, IBV_WC_WITH_IMM);
		CHECK_EQ(be32toh(wc.imm_data), IMMEDIATE);
		CHECK_EQ(wc.byte_len, entries * 3000);
		CHECK_FILLED(p.b->buf, entries * 3000, 1);
		CHECK_ZERO(p.b->buf + 8000, 4000);
	}
}

CASE(rdma_read)
{
	struct pair p = PAIR();

	EACH_LENGTH(length) {
		struct ibv_wc wc;

		trying("%u bytes", length);
		fill(p.b->buf, 61000, length);
		post(p.a, IBV_WR_RDMA_READ, 1, 9, length);
		wc = EXPECT_OK(p.a->send_cq, 1);
		CHECK_EQ(wc.opcode, IBV_WC_RDMA_READ);
		CHECK_EQ(wc.byte_len, length);
		CHECK_FILLED(p.a->buf + 9, length, length);
		CHECK_ZERO(p.a->buf + 9 + length, UNTOUCHED);
	}
}

/* Returns what the target held before. */
static uint64_t atomic(struct end *from, enum ibv_wr_opcode opcode, uint64_t compare_or_add, uint64_t swap)
{
	struct ibv_sge entry = sge(from, 8, 8);
	struct ibv_send_wr wr = request(from, opcode, 1, &entry, 1);
	struct ibv_wc wc;

	wr.wr.atomic.compare_add = compare_or_add;
	wr.wr.atomic.swap = swap;
	OK(try_post(from, wr));
	wc = EXPECT_OK(from->send_cq, 1);
	CHECK_EQ(wc.opcode, opcode == IBV_WR_ATOMIC_CMP_AND_SWP ? IBV_WC_COMP_SWAP : IBV_WC_FETCH_ADD);
	CHECK_EQ(wc.byte_len, 8);
	return ((uint64_t *)from->buf)[1];
}

CASE(atomics)
{
	struct pair p = PAIR(.sges = 1);
	uint64_t *target = (uint64_t *)p.b->buf;

	*target = 0x01020304ffffffff;
	CHECK_EQ(atomic(p.a, IBV_WR_ATOMIC_FETCH_AND_ADD, 0x100000001, 99), 0x01020304ffffffff);
	CHECK_EQ(*target, 0x0102030600000000);
	CHECK_EQ(atomic(p.a, IBV_WR_ATOMIC_CMP_AND_SWP, 5, 6), 0x0102030600000000);
	CHECK_EQ(*target, 0x0102030600000000);
	CHECK_EQ(atomic(p.a, IBV_WR_ATOMIC_CMP_AND_SWP, *target, 0x1122334455667788), 0x0102030600000000);
	CHECK_EQ(*target, 0x1122334455667788);
	CHECK_EQ(target[1], 0);
}

CASE(gather_and_scatter)
{
	EACH_TRANSPORT(type) FOR_EACH(bool, shared, false, true) {
		struct pair p = PAIR(.type = type, .srq = shared ? make_srq(16, 4) : NULL);
		uint32_t skip = headroom(p.b);
		struct ibv_sge gather[] = { sge(p.a, 0, 1), sge(p.a, 1, 500), sge(p.a, 501, 499) };
		struct ibv_sge scatter[] = { sge(p.b, 3000, skip + 300), sge(p.b, 2000, 7), sge(p.b, 0, 1000), sge(p.b, 5000, 8) };
		uint8_t joined[1000];

		trying("type %d, SRQ %d", type, shared);
		fill(p.a->buf, 1000, 1);
		OK(try_recv(p.b, 1, scatter, COUNT(scatter)));
		OK(try_post(p.a, request(p.a, IBV_WR_SEND, 2, gather, COUNT(gather))));
		CHECK_EQ(EXPECT_OK(p.b->recv_cq, 1).byte_len, skip + 1000);
		mempcpy(mempcpy(mempcpy(joined, p.b->buf + 3000 + skip, 300), p.b->buf + 2000, 7), p.b->buf, 693);
		CHECK_FILLED(joined, 1000, 1);
		CHECK_ZERO(p.b->buf + 693, 2000 - 693);
		CHECK_ZERO(p.b->buf + 5000, 8);
	}
}

CASE(every_inline_length)
{
	EACH_TRANSPORT(type) {
		struct pair p = PAIR(.type = type, .inline_bytes = 300);
		uint8_t unregistered[300];

		for (uint32_t length = 1; length <= sizeof unregistered; length++) {
			struct ibv_sge entry = { .addr = (uintptr_t)unregistered, .length = length };

			trying("%u bytes on type %d", length, type);
			fill(unregistered, length, length);
			post_recv(p.b, 1, 0, 400);
			OK(try_post(p.a, inline_request(p.a, IBV_WR_SEND, 2, &entry, 1)));
			EXPECT_OK(p.a->send_cq, 2);
			expect_message(p.b, 1, 0, length, length);
			if (type == IBV_QPT_UD)
				continue;
			OK(try_post(p.a, inline_request(p.a, IBV_WR_RDMA_WRITE, 3, &entry, 1)));
			EXPECT_OK(p.a->send_cq, 3);
			CHECK_FILLED(p.b->buf, length, length);
			CHECK_ZERO(p.b->buf + length, UNTOUCHED);
		}
	}
}

CASE(inline_send_of_nothing)
{
	EACH_TRANSPORT(type) FOR_EACH(int, flag, IBV_SEND_INLINE, 0) {
		struct pair p = PAIR(.type = type, .inline_bytes = 16);
		struct ibv_send_wr wr = request(p.a, IBV_WR_SEND, 2, NULL, 0);

		trying("type %d, flags %#x", type, flag);
		wr.send_flags |= flag;
		post_recv(p.b, 1, 0, 64);
		OK(try_post(p.a, wr));
		EXPECT_OK(p.a->send_cq, 2);
		expect_message(p.b, 1, 0, 0, 0);
		CHECK_TRAFFIC(p.a);
	}
}

CASE(receive_of_no_entries)
{
	FOR_EACH(bool, shared, false, true) {
		struct pair p = PAIR(.srq = shared ? make_srq(16, 1) : NULL);

		OK(try_recv(p.b, 1, NULL, 0));
		OK(try_post(p.a, request(p.a, IBV_WR_SEND, 2, NULL, 0)));
		EXPECT_OK(p.a->send_cq, 2);
		expect_message(p.b, 1, 0, 0, 0);
	}
}

CASE(empty_gather_entries_move_no_bytes)
{
	EACH_TRANSPORT(type) FOR_EACH(int, flag, 0, IBV_SEND_INLINE) {
		struct pair p = PAIR(.type = type, .inline_bytes = 16);
		struct ibv_sge holed[] = { sge(p.a, 0, 8), sge(p.a, 100, 0), sge(p.a, 8, 8) }, empty = sge(p.a, 0, 0);
		struct ibv_send_wr first = request(p.a, IBV_WR_SEND, 3, holed, 3), second = request(p.a, IBV_WR_SEND, 4, &empty, 1);

		trying("type %d, flags %#x", type, flag);
		first.send_flags = second.send_flags |= flag;
		fill(p.a->buf, 16, 1);
		post_recv(p.b, 1, 0, 100);
		post_recv(p.b, 2, 200, 100);
		OK(try_post(p.a, first));
		OK(try_post(p.a, second));
		EXPECT_OK(p.a->send_cq, 3);
		EXPECT_OK(p.a->send_cq, 4);
		expect_message(p.b, 1, 0, 16, 1);
		expect_message(p.b, 2, 200, 0, 0);
	}
}

CASE(empty_scatter_entries_move_no_bytes)
{
	FOR_EACH(bool, shared, false, true) {
		struct pair p = PAIR(.srq = shared ? make_srq(16, 2) : NULL);
		struct ibv_sge scatter[] = { sge(p.b, 1000, 0), sge(p.b, 0, 64) };

		trying("SRQ %d", shared);
		fill(p.a->buf, 64, 1);
		OK(try_recv(p.b, 1, scatter, 2));
		post_send(p.a, 2, 0, 64);
		EXPECT_OK(p.a->send_cq, 2);
		expect_message(p.b, 1, 0, 64, 1);
		CHECK_ZERO(p.b->buf + 1000, 64);

		fill(p.a->buf, 64, 2);
		OK(try_post(p.b, request(p.b, IBV_WR_RDMA_READ, 3, scatter, 2)));
		CHECK_EQ(EXPECT_OK(p.b->send_cq, 3).byte_len, 64);
		CHECK_FILLED(p.b->buf, 64, 2);
		CHECK_ZERO(p.b->buf + 1000, 64);
	}
}

CASE(inline_data_is_copied_by_the_post)
{
	struct pair p = PAIR(.inline_bytes = 150);
	struct ibv_sge pieces[] = { sge(p.a, 0, 10), sge(p.a, 10, 50), sge(p.a, 60, 70) }, whole[3];
	struct ibv_send_wr list[3], *bad;

	/* With no receive posted yet, the card cannot deliver before the source is overwritten. */
	fill(p.a->buf, 130, 9);
	OK(try_post(p.a, inline_request(p.a, IBV_WR_SEND, 9, pieces, 3)));
	memset(p.a->buf, 0xee, 130);
	post_recv(p.b, 9, 0, 200);
	EXPECT_OK(p.a->send_cq, 9);
	expect_message(p.b, 9, 0, 130, 9);

	for (int i = 0; i < 3; i++) {
		fill(p.a->buf + 200 * i, 150, i);
		whole[i] = sge(p.a, 200 * i, 150);
		list[i] = inline_request(p.a, IBV_WR_SEND, i, &whole[i], 1);
		post_recv(p.b, i, 200 * i, 200);
	}
	CHAIN(list, 3);
	OK(try_post_list(p.a, list, &bad));
	for (int i = 0; i < 3; i++) {
		EXPECT_OK(p.a->send_cq, i);
		expect_message(p.b, i, 200 * i, 150, i);
	}
}

CASE(receives_on_the_same_bytes)
{
	struct pair p = PAIR();

	fill(p.a->buf, 64, 1);
	fill(p.a->buf + 64, 64, 2);
	post_recv(p.b, 1, 0, 64);
	post_recv(p.b, 2, 0, 64);
	post_send(p.a, 3, 0, 64);
	post_send(p.a, 4, 64, 64);
	EXPECT_OK(p.b->recv_cq, 1);
	expect_message(p.b, 2, 0, 64, 2);
}

/* Only the bytes written must lie inside the region, not the whole entry. */
CASE(receive_overhangs_its_region)
{
	uint32_t mtu = 128u << dev.port.active_mtu, start = mtu + 24;

	FOR_EACH(uint32_t, excess, 0, 1) {
		struct pair p = PAIR(.type = IBV_QPT_UD, .srq = make_srq(16, 1), .bytes = start + GRH_BYTES + mtu);

		fill(p.a->buf, mtu, 1);
		post_recv(p.b, 1, start + excess, 2 * mtu);
		post_send(p.a, 2, 0, mtu);
		EXPECT_OK(p.a->send_cq, 2);
		if (excess)
			EXPECT(p.b->recv_cq, 1, IBV_WC_LOC_PROT_ERR);
		else
			expect_message(p.b, 1, start, mtu, 1);
	}
}

CASE(only_signalled_sends_complete)
{
	FOR_EACH(bool, signal_all, false, true) {
		struct pair p = PAIR(.signal_all = signal_all);
		struct ibv_sge entry = sge(p.a, 0, 8);
		uint32_t depth = p.a->granted.max_send_wr;

		for (int lap = 0; lap < 5; lap++) {
			for (uint32_t i = 1; i <= depth; i++) {
				struct ibv_send_wr wr = request(p.a, IBV_WR_RDMA_WRITE, i, &entry, 1);

				wr.send_flags = i == depth ? IBV_SEND_SIGNALED : 0;
				OK(try_post(p.a, wr));
			}
			for (uint32_t i = signal_all ? 1 : depth; i <= depth; i++)
				EXPECT_OK(p.a->send_cq, i);
		}
		EXPECT_EMPTY(p.a->send_cq);
	}
}

CASE(fenced_send_sees_the_read_before_it)
{
	struct pair p = PAIR();
	struct ibv_sge entry = sge(p.a, 0, 500);
	struct ibv_send_wr list[] = { request(p.a, IBV_WR_RDMA_READ, 1, &entry, 1), request(p.a, IBV_WR_SEND, 2, &entry, 1) }, *bad;

	list[1].send_flags |= IBV_SEND_FENCE;
	fill(p.b->buf, 500, 1);
	post_recv(p.b, 3, 1000, 500);
	CHAIN(list, 2);
	OK(try_post_list(p.a, list, &bad));
	EXPECT_OK(p.a->send_cq, 1);
	EXPECT_OK(p.a->send_cq, 2);
	expect_message(p.b, 3, 1000, 500, 1);
}

CASE(datagram_names_its_source)
{
	FOR_EACH(bool, global, false, true) {
		struct pair p = PAIR(.type = IBV_QPT_UD);
		struct ibv_ah_attr address = global ? global_address() : local_address();
		struct ibv_grh *grh = (struct ibv_grh *)p.b->buf;
		struct ibv_wc wc;

		trying("global %d", address.is_global);
		address.sl = dev.is_ethernet ? 0 : 5;
		p.a->ah = MUST(ibv_create_ah(dev.pd, &address));
		post_recv(p.b, 1, 0, 100);
		post_send(p.a, 2, 0, 8);
		wc = EXPECT_OK(p.b->recv_cq, 1);
		EXPECT_OK(p.a->send_cq, 2);
		CHECK_EQ(wc.src_qp, p.a->qp->qp_num);
		CHECK_EQ(wc.wc_flags, address.is_global ? IBV_WC_GRH : 0);
		if (!dev.is_ethernet) {
			CHECK_EQ(wc.slid, dev.port.lid);
			CHECK_EQ(wc.sl, 5);
		}
		if (address.is_global) {
			OK(memcmp(&grh->sgid, &address.grh.dgid, sizeof grh->sgid));
			OK(memcmp(&grh->dgid, &address.grh.dgid, sizeof grh->dgid));
		}
		p.b->ah = MUST(ibv_create_ah_from_wc(dev.pd, &wc, grh, PORT));
		CHECK_TRAFFIC(p.b);
	}
}

CASE(multicast_reaches_each_member_once)
{
	enum { GROUP_LID = 0xc001 };
	const union ibv_gid group = { .raw = { 0xff, 0x12, 0x40, 0x1b, [15] = 7 } };
	struct pair members = PAIR(.type = IBV_QPT_UD);
	struct end *sender = END(.type = IBV_QPT_UD);
	struct ibv_ah_attr address = global_address();
	struct ibv_sge entry = sge(sender, 0, 50);
	struct ibv_send_wr wr;

	address.dlid = GROUP_LID;
	address.grh.dgid = group;
	sender->ah = MUST(ibv_create_ah(dev.pd, &address));
	bring_up(sender, sender);
	wr = request(sender, IBV_WR_SEND, 9, &entry, 1);
	wr.wr.ud.remote_qpn = 0xffffff;
	fill(sender->buf, 50, 1);
	for (int id = 1; id <= 2; id++) {
		post_recv(members.a, id, 0, 100);
		post_recv(members.b, id, 0, 100);
		OK(ibv_attach_mcast(members.a->qp, &group, GROUP_LID));
		OK(ibv_attach_mcast(members.b->qp, &group, GROUP_LID));
	}
	OK(try_post(sender, wr));
	CHECK_EQ(expect_message(members.a, 1, 0, 50, 1).src_qp, sender->qp->qp_num);
	CHECK_EQ(expect_message(members.b, 1, 0, 50, 1).wc_flags, IBV_WC_GRH);
	EXPECT_EMPTY(members.a->recv_cq);

	CHECK_EQ(ibv_destroy_qp(members.a->qp), EBUSY);
	OK(ibv_detach_mcast(members.a->qp, &group, GROUP_LID));
	OK(try_post(sender, wr));
	expect_message(members.b, 2, 0, 50, 1);
	EXPECT_EMPTY(members.a->recv_cq);
}

CASE(region_with_an_address_of_its_own)
{
	enum { IOVA = 0x7000 };
	struct pair p = PAIR();
	struct ibv_mr *mr = MUST(ibv_reg_mr_iova(dev.pd, p.b->buf, 4096, IOVA, ALL_RIGHTS));
	struct ibv_sge entry = sge(p.a, 0, 40);
	struct ibv_send_wr wr = request(p.a, IBV_WR_RDMA_WRITE, 1, &entry, 1);

	wr.wr.rdma.rkey = mr->rkey;
	wr.wr.rdma.remote_addr = IOVA + 100;
	fill(p.a->buf, 40, 1);
	OK(try_post(p.a, wr));
	EXPECT_OK(p.a->send_cq, 1);
	CHECK_FILLED(p.b->buf + 100, 40, 1);
}

CASE(two_contexts_and_a_large_message)
{
	enum { BYTES = 3 << 20 };
	struct end *a = END(.bytes = BYTES), *b;

	dev = open_device();
	b = END(.bytes = BYTES);
	connect_ends(a, b);
	fill(a->buf, BYTES, 1);
	post_recv(b, 1, 0, BYTES);
	post_send(a, 2, 0, BYTES);
	EXPECT_OK(a->send_cq, 2);
	CHECK_EQ(EXPECT_OK(b->recv_cq, 1).byte_len, BYTES);
	CHECK_FILLED(b->buf, BYTES, 1);
}
