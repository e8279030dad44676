/* Thread domains and parent domains. */
#include <pthread.h>

#include "support/builder.h"
#include "support/work.h"

static struct ibv_td *make_thread_domain(void)
{
	return MUST(ibv_alloc_td(dev.context, &(struct ibv_td_init_attr){}));
}

static struct ibv_pd *make_parent(struct ibv_td *td)
{
	return MUST(ibv_alloc_parent_domain(dev.context, &(struct ibv_parent_domain_init_attr){ .pd = dev.pd, .td = td }));
}

static struct ibv_cq *cq_in(struct ibv_pd *parent)
{
	struct ibv_cq_init_attr_ex init = { .cqe = 63, .comp_mask = IBV_CQ_INIT_ATTR_MASK_PD, .parent_domain = parent };

	return ibv_cq_ex_to_cq(MUST(ibv_create_cq_ex(dev.context, &init)));
}

/* Makes every kind of object in the domain, uses it and destroys it. */
static void *live_in(void *parent)
{
	struct ibv_srq *srq = MUST(ibv_create_srq(parent, &(struct ibv_srq_init_attr){ .attr = { 8, 1, 0 } }));
	struct ibv_cq *send_cq = cq_in(parent), *recv_cq = cq_in(parent);

	FOR_EACH(enum ibv_qp_type, type, IBV_QPT_RC, IBV_QPT_UD) {
		struct options options = OPTIONS(.type = type, .pd = parent, .send_cq = send_cq, .recv_cq = recv_cq, .inline_bytes = 8);
		struct end *a = make_end(options), *b;
		struct ibv_sge entry = sge(a, 0, 8);
		struct ibv_send_wr small;

		options.srq = srq;
		options.send_ops = every_send_op(type);
		b = make_end(options);
		connect_ends(a, b);
		small = request(a, IBV_WR_SEND, 1, &entry, 1);
		small.send_flags |= IBV_SEND_INLINE;
		for (int i = 0; i < 100; i++) {
			CHECK_TRAFFIC(b);
			/* Goes by BlueFlame, whose register all domains share. */
			fill(a->buf, 8, i);
			post_recv(b, 2, 0, 64);
			OK(try_post(a, small));
			EXPECT_OK(send_cq, 1);
			EXPECT_OK(recv_cq, 2);
			CHECK_FILLED(b->buf + headroom(b), 8, i);
		}
		free_pair((struct pair){ a, b });
	}
	OK(ibv_destroy_srq(srq));
	OK(ibv_destroy_cq(send_cq));
	OK(ibv_destroy_cq(recv_cq));
	return NULL;
}

CASE(threads_work_in_domains_of_their_own)
{
	pthread_t threads[3];

	for (int i = 0; i < COUNT(threads); i++)
		OK(pthread_create(&threads[i], NULL, live_in, make_parent(i ? make_thread_domain() : NULL)));
	for (int i = 0; i < COUNT(threads); i++)
		OK(pthread_join(threads[i], NULL));
}

static void *add_qps(void *cq)
{
	for (int i = 0; i < 70; i++)
		END(.send_cq = cq, .recv_cq = cq, .bytes = 1);
	return NULL;
}

/* Programs that were written for mlx5 rely on this. The CQ's table of QPs grows several times meanwhile. */
CASE(another_thread_may_add_qps_to_a_domains_cq)
{
	struct ibv_pd *parent = make_parent(make_thread_domain());
	struct ibv_cq *cq = cq_in(parent);
	struct pair p = PAIR(.pd = parent, .send_cq = cq);
	struct ibv_wc wc;
	pthread_t other;

	OK(pthread_create(&other, NULL, add_qps, cq));
	for (uint64_t id = 0; pthread_tryjoin_np(other, NULL); id++) {
		post(p.a, IBV_WR_RDMA_WRITE, id, 0, 8);
		for (int i = 0; i < 1000; i++)
			OK(ibv_poll_cq(cq, 0, &wc));
		EXPECT_OK(cq, id);
	}
}

CASE(parent_domain_protects_as_its_pd_does)
{
	struct pair p = connect_ends(END(.pd = make_parent(NULL)), END());

	p.a->mr = MUST(ibv_reg_mr(dev.pd, p.a->buf, 4096, ALL_RIGHTS));
	CHECK_TRAFFIC(p.a);
}

CASE(domains_in_use_cannot_be_freed)
{
	struct ibv_td *td = make_thread_domain();
	struct ibv_pd *parent = make_parent(td);
	struct ibv_cq *cq = cq_in(parent);
	struct end *end = END(.pd = parent);

	CHECK_EQ(ibv_dealloc_td(td), EBUSY);
	CHECK_EQ(ibv_dealloc_pd(parent), EBUSY);
	free_end(end);
	CHECK_EQ(ibv_dealloc_pd(parent), EBUSY);
	OK(ibv_destroy_cq(cq));
	CHECK_EQ(ibv_dealloc_pd(dev.pd), EBUSY);
	OK(ibv_dealloc_pd(parent));
	OK(ibv_dealloc_td(td));
	OK(ibv_dealloc_pd(dev.pd));
}

CASE(parent_domain_needs_a_pd)
{
	CHECK_REFUSED(ibv_alloc_parent_domain(dev.context, &(struct ibv_parent_domain_init_attr){}), EINVAL);
}

static struct ledger {
	enum { SUPPLY, DECLINE, RUN_OUT } policy;
	struct { void *memory; uint64_t type; } live[32];
	int asked, freed;
} ledger;

static void *allocate(struct ibv_pd *pd, void *context, size_t size, size_t alignment, uint64_t type)
{
	int slot = ledger.asked++;

	CHECK(pd && context == &ledger && slot < COUNT(ledger.live));
	if (ledger.policy != SUPPLY)
		return ledger.policy == DECLINE ? IBV_ALLOCATOR_USE_DEFAULT : NULL;
	ledger.live[slot].type = type;
	OK(posix_memalign(&ledger.live[slot].memory, alignment, size));
	return memset(ledger.live[slot].memory, 0, size);
}

static void release(struct ibv_pd *pd, void *context, void *memory, uint64_t type)
{
	CHECK(pd && context == &ledger);
	for (int slot = 0; slot < ledger.asked; slot++)
		if (ledger.live[slot].memory == memory) {
			CHECK_EQ(type, ledger.live[slot].type);
			ledger.live[slot].memory = NULL;
			ledger.freed++;
			return free(memory);
		}
	FAIL("asked to free %p, which was not allocated here", memory);
}

static struct ibv_pd *parent_with_allocators(void)
{
	struct ibv_parent_domain_init_attr init = {
		.pd = dev.pd,
		.comp_mask = IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS | IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT,
		.alloc = allocate,
		.free = release,
		.pd_context = &ledger,
	};

	return MUST(ibv_alloc_parent_domain(dev.context, &init));
}

CASE(custom_allocator_supplies_the_rings)
{
	/* An SRQ, two CQs and four QPs. */
	enum { RINGS = 7 };

	live_in(parent_with_allocators());
	CHECK_THAT(ledger.asked, >=, RINGS);
	CHECK_EQ(ledger.freed, ledger.asked);
}

CASE(custom_allocator_may_decline)
{
	ledger.policy = DECLINE;
	live_in(parent_with_allocators());
	CHECK(ledger.asked && !ledger.freed);
}

CASE(custom_allocator_may_run_out)
{
	struct ibv_pd *parent = parent_with_allocators();

	ledger.policy = RUN_OUT;
	CHECK_REFUSED(ibv_create_srq(parent, &(struct ibv_srq_init_attr){ .attr = { 8, 1, 0 } }), ENOMEM);
	OK(ibv_dealloc_pd(parent));
}

CASE(a_qp_without_rings_keeps_its_memory_until_it_is_destroyed)
{
	struct ibv_cq *cq = make_cq(1);
	struct ibv_qp_init_attr init = { .send_cq = cq, .recv_cq = cq, .srq = make_srq(4, 1), .qp_type = IBV_QPT_RC };
	struct ibv_qp *qp = MUST(ibv_create_qp(parent_with_allocators(), &init));

	CHECK(ledger.asked == 1 && ledger.freed == 0);
	OK(ibv_destroy_qp(qp));
	CHECK_EQ(ledger.freed, 1);
}
