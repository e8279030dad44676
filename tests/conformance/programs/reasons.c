/* The provider's own API: why it refused a call. The test looks at what FERRULE_LOG=1 prints. */
#include <dlfcn.h>
#include <pthread.h>

#include "../../../include/ferrule.h"
#include "support/work.h"

/* As a program does that must run without Ferrule too. */
#define LOOK_UP(name) ((__typeof__(&name))MUST(dlsym(MUST(dlopen("libferrule.so", RTLD_NOW | RTLD_NOLOAD)), #name)))

/* The reason holds each of the words that the format gives, which a '|' separates. */
#define CHECK_REASON(...)                                                                        \
	do {                                                                                     \
		const char *reason_ = LOOK_UP(ferrule_last_reason)();                            \
		char facts_[256];                                                                \
		snprintf(facts_, sizeof facts_, __VA_ARGS__);                                    \
		for (char *fact_ = strtok(facts_, "|"); fact_; fact_ = strtok(NULL, "|"))        \
			if (!strstr(reason_, fact_))                                             \
				FAIL("the reason lacks '%s': %s", fact_, reason_);               \
	} while (0)

/* glibc's gives null in a set-user-id program. A real one would not load the software card. */
char *secure_getenv(const char *name)
{
	return getenv("AS_IF_SET_USER_ID") && !strncmp(name, "FERRULE_", 8) ? NULL : getenv(name);
}

CASE(version_and_ownership)
{
	puts(LOOK_UP(ferrule_version)());
	CHECK(LOOK_UP(ferrule_is_context)(dev.context));
	CHECK(!LOOK_UP(ferrule_is_context)(NULL));
}

CASE(context_of_the_stock_provider_is_not_ours)
{
	void *ferrule = MUST(dlopen(case_args[0], RTLD_NOW));

	CHECK(!((__typeof__(&ferrule_is_context))MUST(dlsym(ferrule, "ferrule_is_context")))(dev.context));
}

static void refuse_qp(struct ibv_qp_cap cap)
{
	struct ibv_cq *cq = make_cq(1);

	CHECK_REFUSED(ibv_create_qp(dev.pd, &(struct ibv_qp_init_attr){ .qp_type = IBV_QPT_RC, .send_cq = cq, .recv_cq = cq, .cap = cap }), EINVAL);
}

CASE(limits_are_named)
{
	const struct ibv_device_attr *most = &dev.limits;

	refuse_qp((struct ibv_qp_cap){ most->max_qp_wr + 32, 1, 1, 1, 0 });
	CHECK_REASON("max_send_wr|%d|max_qp_wr|%d", most->max_qp_wr + 32, most->max_qp_wr);
	refuse_qp((struct ibv_qp_cap){ 1, most->max_qp_wr + 1, 1, 1, 0 });
	CHECK_REASON("max_recv_wr|%d|max_qp_wr|%d", most->max_qp_wr + 1, most->max_qp_wr);
	refuse_qp((struct ibv_qp_cap){ 1, 1, 77, 1, 0 });
	CHECK_REASON("max_send_sge|77|%d", most->max_sge);
	refuse_qp((struct ibv_qp_cap){ 1, 1, 1, 1, 2000 });
	CHECK_REASON("max_inline_data|2000");
	CHECK(!ibv_create_srq(dev.pd, &(struct ibv_srq_init_attr){ .attr = { most->max_srq_wr + 1, 1, 0 } }));
	CHECK_REASON("max_wr|%d|max_srq_wr|%d", most->max_srq_wr + 1, most->max_srq_wr);
	CHECK(!ibv_create_cq(dev.context, most->max_cqe + 1, NULL, NULL, 0));
	CHECK_REASON("cqe|%d|max_cqe|%d", most->max_cqe + 1, most->max_cqe);
}

static void *refuse_on_another_thread(void *unused)
{
	CHECK_EQ(*LOOK_UP(ferrule_last_reason)(), '\0');
	refuse_qp((struct ibv_qp_cap){ 1, 1, 1, 88, 0 });
	CHECK_REASON("max_recv_sge|88");
	return unused;
}

CASE(each_thread_keeps_its_last_reason)
{
	pthread_t thread;

	refuse_qp((struct ibv_qp_cap){ 1, 1, 77, 1, 0 });
	OK(pthread_create(&thread, NULL, refuse_on_another_thread, NULL));
	OK(pthread_join(thread, NULL));
	CHECK_TRAFFIC(PAIR().a);
	CHECK_REASON("max_send_sge|77");
}

CASE(a_refusal_and_a_failed_write)
{
	struct pair p = PAIR();
	struct ibv_sge entry = { .addr = 0xabc000, .length = 4321, .lkey = 0x5a5a5a00 };

	CHECK_EQ(try_post(p.a, request(p.a, IBV_WR_SEND, 1, &entry, 99)), ENOMEM);
	OK(try_post(p.a, request(p.a, IBV_WR_RDMA_WRITE, 777, &entry, 1)));
	EXPECT(p.a->send_cq, 777, IBV_WC_LOC_PROT_ERR);
}

static int heard;

static void hear(const char *call, int error, const char *reason)
{
	CHECK(!strcmp(call, "ibv_create_qp") && error == EINVAL && strstr(reason, "max_send_sge is 77"));
	heard++;
}

CASE(the_handler_hears_of_refusals_but_not_of_back_pressure)
{
	struct pair p = PAIR(.depth = 4);
	struct ibv_sge entry = sge(p.a, 0, 8);

	LOOK_UP(ferrule_set_refusal_handler)(hear);
	refuse_qp((struct ibv_qp_cap){ 1, 1, 77, 1, 0 });
	while (!try_post(p.a, request(p.a, IBV_WR_RDMA_WRITE, 1, &entry, 1)))
		;
	CHECK(LOOK_UP(ferrule_set_refusal_handler)(NULL) == hear);
	refuse_qp((struct ibv_qp_cap){ 1, 1, 77, 1, 0 });
	CHECK_EQ(heard, 1);
}
