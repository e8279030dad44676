/* Memory windows of both types, invalidation, and re-registration. Side `b` owns the memory. */
#include "support/work.h"

enum { START = 128, LENGTH = 256, BIND = 50, INVALIDATE = 51 };

static struct pair bindable_pair(enum ibv_qp_type type)
{
	return PAIR(.type = type, .sges = 1, .region_rights = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND);
}

static struct ibv_mw_bind_info span(struct end *owner, int rights)
{
	return (struct ibv_mw_bind_info){ owner->mr, (uintptr_t)owner->buf + START, LENGTH, rights };
}

static int bind_type_1(struct end *owner, struct ibv_mw *window, struct ibv_mw_bind_info info)
{
	return ibv_bind_mw(owner->qp, window, &(struct ibv_mw_bind){ BIND, IBV_SEND_SIGNALED, info });
}

static struct ibv_send_wr type_2_bind(struct end *owner, struct ibv_mw *window, int rights)
{
	struct ibv_send_wr wr = request(owner, IBV_WR_BIND_MW, BIND, NULL, 0);

	wr.bind_mw.mw = window;
	wr.bind_mw.rkey = window->rkey = ibv_inc_rkey(window->rkey);
	wr.bind_mw.bind_info = span(owner, rights);
	return wr;
}

static void bind_window(struct end *owner, struct ibv_mw *window, int rights)
{
	if (window->type == IBV_MW_TYPE_1)
		OK(bind_type_1(owner, window, span(owner, rights)));
	else
		OK(try_post(owner, type_2_bind(owner, window, rights)));
	CHECK_EQ(EXPECT_OK(owner->send_cq, BIND).opcode, IBV_WC_BIND_MW);
}

static struct ibv_mw *bound_window(struct end *owner, enum ibv_mw_type type, int rights)
{
	struct ibv_mw *window = MUST(ibv_alloc_mw(dev.pd, type));

	bind_window(owner, window, rights);
	return window;
}

static enum ibv_wc_status access_at(struct end *from, enum ibv_wr_opcode opcode, uint32_t rkey, uint64_t address, uint32_t length)
{
	struct ibv_sge entry = sge(from, 0, length);
	struct ibv_send_wr wr = request(from, opcode, 1, &entry, 1);

	wr.wr.rdma.rkey = rkey;
	wr.wr.rdma.remote_addr = address;
	OK(try_post(from, wr));
	return NEXT_COMPLETION(from->send_cq).status;
}

static enum ibv_wc_status write_through(struct pair p, uint32_t rkey, uint32_t length)
{
	return access_at(p.a, IBV_WR_RDMA_WRITE, rkey, (uintptr_t)p.b->buf + START, length);
}

static void check_open(struct pair p, uint32_t rkey)
{
	fill(p.a->buf, LENGTH, rkey);
	CHECK_EQ(write_through(p, rkey, LENGTH), IBV_WC_SUCCESS);
	CHECK_FILLED(p.b->buf + START, LENGTH, rkey);
}

#define EACH_WINDOW(type) FOR_EACH(enum ibv_mw_type, type, IBV_MW_TYPE_1, IBV_MW_TYPE_2)

CASE(window_opens_its_span_and_no_more)
{
	EACH_WINDOW(type) {
		struct pair p = bindable_pair(IBV_QPT_RC);
		struct ibv_mw *window = bound_window(p.b, type, IBV_ACCESS_REMOTE_WRITE);

		trying("type %d", type);
		check_open(p, window->rkey);
		CHECK_EQ(write_through(p, window->rkey, LENGTH + 1), IBV_WC_REM_ACCESS_ERR);
		CHECK_ZERO(p.b->buf + START + LENGTH, 1);
		CHECK_EQ(ibv_dereg_mr(p.b->mr), EBUSY);
		OK(ibv_dealloc_mw(window));
		free_pair(p);
	}
}

CASE(window_gives_only_its_rights)
{
	EACH_WINDOW(type) {
		struct pair p = bindable_pair(IBV_QPT_RC);
		uint32_t rkey = bound_window(p.b, type, IBV_ACCESS_REMOTE_READ)->rkey;

		fill(p.b->buf + START, LENGTH, 1);
		CHECK_EQ(access_at(p.a, IBV_WR_RDMA_READ, rkey, (uintptr_t)p.b->buf + START, LENGTH), IBV_WC_SUCCESS);
		CHECK_FILLED(p.a->buf, LENGTH, 1);
		CHECK_EQ(write_through(p, rkey, 8), IBV_WC_REM_ACCESS_ERR);
	}
}

CASE(window_on_uc)
{
	EACH_WINDOW(type) {
		struct pair p = bindable_pair(IBV_QPT_UC);

		check_open(p, bound_window(p.b, type, IBV_ACCESS_REMOTE_WRITE)->rkey);
	}
}

CASE(zero_based_window)
{
	struct pair p = bindable_pair(IBV_QPT_RC);
	struct ibv_mw *window = bound_window(p.b, IBV_MW_TYPE_2, IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_ZERO_BASED);

	fill(p.a->buf, 8, 1);
	CHECK_EQ(access_at(p.a, IBV_WR_RDMA_WRITE, window->rkey, 16, 8), IBV_WC_SUCCESS);
	CHECK_FILLED(p.b->buf + START + 16, 8, 1);
}

CASE(binding_again_retires_the_old_key)
{
	struct pair p = bindable_pair(IBV_QPT_RC);
	struct ibv_mw *window = bound_window(p.b, IBV_MW_TYPE_1, IBV_ACCESS_REMOTE_WRITE);
	uint32_t old = window->rkey;

	bind_window(p.b, window, IBV_ACCESS_REMOTE_WRITE);
	check_open(p, window->rkey);
	CHECK_EQ(write_through(p, old, 8), IBV_WC_REM_ACCESS_ERR);
}

CASE(unbinding_without_a_region)
{
	struct pair p = bindable_pair(IBV_QPT_RC);
	struct ibv_mw *window = bound_window(p.b, IBV_MW_TYPE_1, IBV_ACCESS_REMOTE_WRITE);

	OK(bind_type_1(p.b, window, (struct ibv_mw_bind_info){}));
	EXPECT_OK(p.b->send_cq, BIND);
	CHECK_EQ(write_through(p, window->rkey, 8), IBV_WC_REM_ACCESS_ERR);
	OK(ibv_dereg_mr(p.b->mr));
}

CASE(region_must_allow_binding)
{
	struct pair p = PAIR();

	OK(try_post(p.b, type_2_bind(p.b, MUST(ibv_alloc_mw(dev.pd, IBV_MW_TYPE_2)), IBV_ACCESS_REMOTE_WRITE)));
	EXPECT(p.b->send_cq, BIND, IBV_WC_MW_BIND_ERR);
}

static struct ibv_send_wr invalidation(struct end *from, enum ibv_wr_opcode opcode, uint32_t rkey)
{
	struct ibv_send_wr wr = request(from, opcode, INVALIDATE, NULL, 0);

	wr.invalidate_rkey = rkey;
	return wr;
}

CASE(local_invalidation)
{
	struct pair p = bindable_pair(IBV_QPT_RC);
	struct ibv_mw *window = MUST(ibv_alloc_mw(dev.pd, IBV_MW_TYPE_2));

	for (int round = 0; round < 3; round++) {
		bind_window(p.b, window, IBV_ACCESS_REMOTE_WRITE);
		check_open(p, window->rkey);
		OK(try_post(p.b, invalidation(p.b, IBV_WR_LOCAL_INV, window->rkey)));
		CHECK_EQ(EXPECT_OK(p.b->send_cq, INVALIDATE).opcode, IBV_WC_LOCAL_INV);
	}
	CHECK_EQ(write_through(p, window->rkey, 8), IBV_WC_REM_ACCESS_ERR);
}

static struct ibv_wc invalidate_remotely(void)
{
	struct pair p = bindable_pair(IBV_QPT_RC);
	uint32_t rkey = bound_window(p.b, IBV_MW_TYPE_2, IBV_ACCESS_REMOTE_WRITE)->rkey;
	struct ibv_wc wc;

	check_open(p, rkey);
	post_recv(p.b, 2, 0, 8);
	OK(try_post(p.a, invalidation(p.a, IBV_WR_SEND_WITH_INV, rkey)));
	CHECK_EQ(EXPECT_OK(p.a->send_cq, INVALIDATE).opcode, IBV_WC_SEND);
	wc = EXPECT_OK(p.b->recv_cq, 2);
	CHECK_EQ(wc.invalidated_rkey, rkey);
	CHECK_EQ(write_through(p, rkey, 8), IBV_WC_REM_ACCESS_ERR);
	return wc;
}

CASE(remote_invalidation)
{
	CHECK(invalidate_remotely().wc_flags & IBV_WC_WITH_INV);
}

CASE(remote_invalidation_leaves_no_stale_flags)
{
	CHECK_EQ(invalidate_remotely().wc_flags & ~IBV_WC_GRH, IBV_WC_WITH_INV);
}

/* These requests carry no data, and entries after their own segment would run over the slot. */
CASE(entries_on_a_bind_or_invalidation_are_not_written)
{
	FOR_EACH(int, flags, 0, IBV_SEND_INLINE) {
		struct pair p = bindable_pair(IBV_QPT_RC);
		struct ibv_mw *window = MUST(ibv_alloc_mw(dev.pd, IBV_MW_TYPE_2));
		struct ibv_sge list[] = { sge(p.b, 0, 14), sge(p.b, 14, 14) };
		struct ibv_send_wr bind = type_2_bind(p.b, window, IBV_ACCESS_REMOTE_WRITE);

		FOR_EACH(struct ibv_send_wr, wr, bind, invalidation(p.b, IBV_WR_LOCAL_INV, window->rkey)) {
			wr.sg_list = list;
			wr.num_sge = COUNT(list);
			wr.send_flags |= flags;
			OK(try_post(p.b, wr));
			EXPECT_OK(p.b->send_cq, wr.wr_id);
			CHECK_TRAFFIC(p.b);
		}
	}
}

CASE(reregister_rights)
{
	struct pair p = PAIR(.region_rights = IBV_ACCESS_LOCAL_WRITE);

	OK(ibv_rereg_mr(p.b->mr, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0, ALL_RIGHTS));
	check_open(p, p.b->mr->rkey);
	OK(ibv_rereg_mr(p.b->mr, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0, IBV_ACCESS_LOCAL_WRITE));
	CHECK_EQ(write_through(p, p.b->mr->rkey, 8), IBV_WC_REM_ACCESS_ERR);
}

CASE(reregister_translation)
{
	struct pair p = PAIR();
	uint8_t *old = p.b->buf;

	p.b->buf = MUST(calloc(1, 4096));
	OK(ibv_rereg_mr(p.b->mr, IBV_REREG_MR_CHANGE_TRANSLATION, NULL, p.b->buf, 4096, 0));
	check_open(p, p.b->mr->rkey);
	CHECK_EQ(access_at(p.a, IBV_WR_RDMA_WRITE, p.b->mr->rkey, (uintptr_t)old, 8), IBV_WC_REM_ACCESS_ERR);
}

CASE(reregister_pd)
{
	struct pair p = PAIR();
	struct ibv_pd *other = MUST(ibv_alloc_pd(dev.context));

	OK(ibv_rereg_mr(p.b->mr, IBV_REREG_MR_CHANGE_PD, other, NULL, 0, 0));
	CHECK_EQ(ibv_dealloc_pd(other), EBUSY);
	CHECK_EQ(write_through(p, p.b->mr->rkey, 8), IBV_WC_REM_ACCESS_ERR);
	OK(ibv_dereg_mr(p.b->mr));
	OK(ibv_dealloc_pd(other));
}
