/* What a create call grants: at least what was asked, stable, within the limits, and all of it usable. */
#include "support/work.h"

enum { MOST_SGES = 64, MOST_INLINE = 1024 };

static struct ibv_qp *try_create(enum ibv_qp_type type, struct ibv_qp_cap *cap, struct ibv_srq *srq)
{
	static struct ibv_cq *cq;
	struct ibv_qp_init_attr init = { .qp_type = type, .cap = *cap, .srq = srq };
	struct ibv_qp *qp;

	init.send_cq = init.recv_cq = cq = cq ?: make_cq(1);
	qp = ibv_create_qp(dev.pd, &init);
	*cap = init.cap;
	return qp;
}

static void check_same(struct ibv_qp_cap found, struct ibv_qp_cap expected)
{
	CHECK_EQ(found.max_send_wr, expected.max_send_wr);
	CHECK_EQ(found.max_recv_wr, expected.max_recv_wr);
	CHECK_EQ(found.max_send_sge, expected.max_send_sge);
	CHECK_EQ(found.max_recv_sge, expected.max_recv_sge);
	CHECK_EQ(found.max_inline_data, expected.max_inline_data);
}

static void check_bounds(struct ibv_qp_cap granted, struct ibv_qp_cap asked)
{
	CHECK_THAT(granted.max_send_wr, >=, asked.max_send_wr);
	CHECK_THAT(granted.max_recv_wr, >=, asked.max_recv_wr);
	CHECK_THAT(granted.max_send_sge, >=, asked.max_send_sge);
	CHECK_THAT(granted.max_recv_sge, >=, asked.max_recv_sge);
	CHECK_THAT(granted.max_inline_data, >=, asked.max_inline_data);
	CHECK_THAT(granted.max_send_wr, <=, dev.limits.max_qp_wr);
	CHECK_THAT(granted.max_recv_wr, <=, dev.limits.max_qp_wr);
	CHECK_THAT(granted.max_send_sge, <=, dev.limits.max_sge);
	CHECK_THAT(granted.max_recv_sge, <=, dev.limits.max_sge);
}

static void check_query(struct ibv_qp *qp, struct ibv_qp_cap granted)
{
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr attr;

	OK(ibv_query_qp(qp, &attr, IBV_QP_CAP, &init));
	check_same(attr.cap, granted);
	check_same(init.cap, granted);
}

/* Gives `cap` what was granted, or returns false if it was refused. */
static bool check_grant(enum ibv_qp_type type, struct ibv_qp_cap *cap)
{
	struct ibv_qp_cap asked = *cap, again;
	struct ibv_qp *qp;

	trying("type %d, depths %u and %u, entries %u and %u, inline %u", type, cap->max_send_wr, cap->max_recv_wr,
	       cap->max_send_sge, cap->max_recv_sge, cap->max_inline_data);
	qp = try_create(type, cap, NULL);
	if (!qp) {
		CHECK_EQ(errno, EINVAL);
		return false;
	}
	check_bounds(*cap, asked);
	check_query(qp, *cap);
	OK(ibv_destroy_qp(qp));
	again = *cap;
	OK(ibv_destroy_qp(MUST(try_create(type, &again, NULL))));
	check_same(again, *cap);
	return true;
}

/* Sends `length` bytes in `count` entries, and receives them in as many entries as the queue has. */
static void check_message(struct pair p, enum ibv_wr_opcode opcode, int flags, uint32_t count, uint32_t length)
{
	uint32_t slots = p.b->granted.max_recv_sge, total = headroom(p.b) + length;
	struct ibv_sge gather[MOST_SGES], scatter[MOST_SGES];
	struct ibv_send_wr wr = request(p.a, opcode, 1, gather, count);

	for (uint32_t i = 0; i < count; i++)
		gather[i] = sge(p.a, length * i / count, length * (i + 1) / count - length * i / count);
	for (uint32_t i = 0; i < slots; i++)
		scatter[i] = sge(p.b, total * i / slots, total * (i + 1) / slots - total * i / slots);
	wr.send_flags |= flags;
	fill(p.a->buf, length, length);
	memset(p.b->buf, 0, total);
	if (opcode == IBV_WR_SEND)
		OK(try_recv(p.b, 2, scatter, slots));
	OK(try_post(p.a, wr));
	EXPECT_OK(p.a->send_cq, 1);
	if (opcode == IBV_WR_SEND)
		CHECK_EQ(EXPECT_OK(p.b->recv_cq, 2).byte_len, total);
	CHECK_FILLED(p.b->buf + headroom(p.b), length, length);
}

static void check_usable(enum ibv_qp_type type, struct ibv_qp_cap asked)
{
	struct pair p = PAIR(.type = type, .cap = &asked);
	struct ibv_qp_cap cap = p.a->granted;

	FOR_EACH(enum ibv_wr_opcode, opcode, IBV_WR_SEND, type == IBV_QPT_UD ? IBV_WR_SEND : IBV_WR_RDMA_WRITE) {
		check_message(p, opcode, 0, cap.max_send_sge, cap.max_send_sge ? 1000 : 0);
		check_message(p, opcode, IBV_SEND_INLINE, !!cap.max_send_sge, cap.max_inline_data);
		check_message(p, opcode, IBV_SEND_INLINE, cap.max_send_sge, cap.max_inline_data);
	}
	for (uint32_t id = 0; id < cap.max_recv_wr; id++)
		post_recv(p.a, id, 64 * id, 64);
	for (uint32_t id = 0; id < cap.max_send_wr; id++) {
		post_recv(p.b, id, 0, 64);
		OK(try_post(p.a, request(p.a, IBV_WR_SEND, id, NULL, 0)));
		EXPECT_OK(p.b->recv_cq, id);
	}
	for (uint32_t id = 0; id < cap.max_send_wr; id++)
		EXPECT_OK(p.a->send_cq, id);
	free_pair(p);
}

/* Each grant is tried out when it first appears. */
static bool check_size(enum ibv_qp_type type, struct ibv_qp_cap asked)
{
	static struct ibv_qp_cap last;
	struct ibv_qp_cap cap = asked;

	if (!check_grant(type, &cap))
		return false;
	if (memcmp(&cap, &last, sizeof cap))
		check_usable(type, asked);
	last = cap;
	return true;
}

CASE(ud_grant_is_stable)
{
	struct ibv_qp_cap cap = { 16, 16, 1, 1, 0 };

	CHECK(check_grant(IBV_QPT_UD, &cap));
	CHECK_EQ(cap.max_send_sge, 4);
	CHECK_EQ(cap.max_inline_data, 60);
}

CASE(grant_for_every_entry_count_is_stable_and_usable)
{
	FOR_EACH(enum ibv_qp_type, type, IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD)
		for (int sges = 0; sges <= dev.limits.max_sge; sges++)
			CHECK(check_size(type, (struct ibv_qp_cap){ 5, 5, sges, sges ?: 1, 0 }));
}

/* Accepted up to some length near the largest descriptor, and refused from there on. */
CASE(grant_for_every_inline_length_is_stable_and_usable)
{
	FOR_EACH(enum ibv_qp_type, type, IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD) {
		uint32_t length = 0;

		while (check_size(type, (struct ibv_qp_cap){ 5, 5, 1, 1, length }))
			CHECK_THAT(++length, <, MOST_INLINE);
		CHECK_THAT(length, >, dev.is_mlx4 ? 884 : 16 * dev.limits.max_sge - 4);
		while (++length <= MOST_INLINE + 1)
			CHECK(!check_size(type, (struct ibv_qp_cap){ 5, 5, 1, 1, length }));
	}
}

CASE(grant_for_depths_around_each_power_of_two_is_stable)
{
	uint32_t most = dev.limits.max_qp_wr;

	FOR_EACH(enum ibv_qp_type, type, IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD) FOR_EACH(uint32_t, sges, 1, 3) {
		for (uint32_t power = 1; power <= most / 2 + 1 && power <= 8192; power *= 2)
			FOR_EACH(uint32_t, depth, power - 1 ?: 1, power, power + 1) {
				struct ibv_qp_cap cap = { depth, depth, sges, 1, 0 };

				CHECK(power <= 128 ? check_size(type, cap) : check_grant(type, &cap));
			}
		if (most <= 16384)
			CHECK(check_grant(type, &(struct ibv_qp_cap){ most, most, sges, 1, 0 }));
	}
}

static struct ibv_srq *try_srq(struct ibv_srq_attr *attr)
{
	struct ibv_srq_init_attr init = { .attr = *attr };
	struct ibv_srq *srq = ibv_create_srq(dev.pd, &init);

	*attr = init.attr;
	return srq;
}

CASE(srq_grant_is_stable_and_usable)
{
	for (uint32_t sges = 1; sges <= (uint32_t)dev.limits.max_srq_sge; sges++) {
		struct ibv_srq_attr granted = { .max_wr = sges + 1, .max_sge = sges }, again, queried;
		struct ibv_srq *srq = MUST(try_srq(&granted));
		struct pair p = connect_ends(END(), END(.srq = srq));

		trying("%u entries", sges);
		CHECK_THAT(granted.max_wr, >, sges);
		CHECK_THAT(granted.max_sge, >=, sges);
		again = granted;
		OK(ibv_destroy_srq(MUST(try_srq(&again))));
		OK(ibv_query_srq(srq, &queried));
		CHECK(again.max_wr == granted.max_wr && again.max_sge == granted.max_sge);
		CHECK(queried.max_wr == granted.max_wr && queried.max_sge == granted.max_sge);
		p.b->granted.max_recv_sge = granted.max_sge;
		check_message(p, IBV_WR_SEND, 0, 1, 1000);
		for (uint32_t id = 0; id < granted.max_wr; id++)
			post_recv(p.b, id, 8 * id, 8);
		free_pair(p);
	}
}

CASE(each_reported_maximum_can_be_created)
{
	const struct ibv_device_attr *most = &dev.limits;

	FOR_EACH(struct ibv_qp_cap, cap, { most->max_qp_wr, 1, 1, 1, 0 }, { 1, most->max_qp_wr, 1, 1, 0 },
		 { 1, 1, most->max_sge, 1, 0 }, { 1, 1, 1, most->max_sge, 0 })
		OK(ibv_destroy_qp(MUST(try_create(IBV_QPT_RC, &cap, NULL))));
	OK(ibv_destroy_srq(make_srq(most->max_srq_wr, 1)));
	OK(ibv_destroy_srq(make_srq(1, most->max_srq_sge)));
	OK(ibv_destroy_cq(make_cq(most->max_cqe)));
}

CASE(each_limit_is_enforced)
{
	const struct ibv_device_attr *most = &dev.limits;

	FOR_EACH(uint32_t, excess, 1, 32, 1 << 30) {
		trying("%u too many", excess);
		FOR_EACH(struct ibv_qp_cap, cap, { most->max_qp_wr + excess, 1, 1, 1, 0 }, { 1, most->max_qp_wr + excess, 1, 1, 0 },
			 { 1, 1, most->max_sge + excess, 1, 0 }, { 1, 1, 1, most->max_sge + excess, 0 })
			CHECK_REFUSED(try_create(IBV_QPT_RC, &cap, NULL), EINVAL);
		FOR_EACH(struct ibv_srq_attr, attr, { most->max_srq_wr + excess, 1, 0 }, { 1, most->max_srq_sge + excess, 0 })
			CHECK_REFUSED(try_srq(&attr), EINVAL);
		CHECK_REFUSED(ibv_create_cq(dev.context, most->max_cqe + excess, NULL, NULL, 0), EINVAL);
	}
}

CASE(sizes_that_overflow_are_refused)
{
	struct ibv_cq *cq = make_cq(1);

	FOR_EACH(uint32_t, size, INT32_MAX, 1u << 31, UINT32_MAX - 32, UINT32_MAX) {
		trying("%#x", size);
		FOR_EACH(struct ibv_qp_cap, cap, { size, 1, 1, 1, 0 }, { 1, size, 1, 1, 0 }, { 1, 1, size, 1, 0 },
			 { 1, 1, 1, size, 0 }, { 1, 1, 1, 1, size })
			CHECK_REFUSED(try_create(IBV_QPT_RC, &cap, NULL), EINVAL);
		FOR_EACH(struct ibv_srq_attr, attr, { size, 1, 0 }, { 1, size, 0 })
			CHECK_REFUSED(try_srq(&attr), EINVAL);
		CHECK_REFUSED(ibv_create_cq(dev.context, size, NULL, NULL, 0), EINVAL);
		CHECK_EQ(ibv_resize_cq(cq, size), EINVAL);
	}
}

CASE(receive_sizes_are_ignored_with_an_srq)
{
	FOR_EACH(uint32_t, depth, 20000, 100000)
		CHECK_TRAFFIC(PAIR(.srq = make_srq(4, 1), .cap = &(struct ibv_qp_cap){ 4, depth, 1, 1000, 0 }).a);
}

CASE(qp_that_only_sends_or_only_receives)
{
	struct end *sender = END(.cap = &(struct ibv_qp_cap){ 4, 0, 1, 0, 0 });
	struct end *receiver = END(.cap = &(struct ibv_qp_cap){ 0, 4, 0, 1, 0 });

	CHECK_TRAFFIC(connect_ends(sender, receiver).a);
}
