/* Refused calls, and the reasons that the provider or the card's driver gives for them. */
#include <dlfcn.h>
#include <stdarg.h>

#include "support/says.h"
#include "support/work.h"

/* Our provider gives a reason to the program, and prints the same under FERRULE_LOG=1. */
__attribute__((format(printf, 1, 2))) static void check_reason(const char *format, ...)
{
	void *provider = MUST(dlopen("libferrule.so", RTLD_NOW | RTLD_NOLOAD));
	const char *(*last_reason)(void) = MUST(dlsym(provider, "ferrule_last_reason"));
	char fact[200];
	va_list values;

	va_start(values, format);
	vsnprintf(fact, sizeof fact, format, values);
	va_end(values);
	if (!strstr(last_reason(), fact))
		FAIL("the reason is '%s', which lacks '%s'", last_reason(), fact);
	SAYS("%s", fact);
}

/* Returns how many writes the send queue took. */
static int fill_send_queue(struct end *end, int flags)
{
	struct ibv_sge entry = sge(end, 0, 8);
	struct ibv_send_wr wr = request(end, IBV_WR_RDMA_WRITE, 0, &entry, 1);
	int posted = 0, error;

	wr.send_flags = flags;
	while (!(error = try_post(end, wr)))
		posted++;
	CHECK_EQ(error, ENOMEM);
	return posted;
}

CASE(send_queue_fills_with_unsignalled_sends)
{
	check_reason("all %d requests are outstanding", fill_send_queue(PAIR().a, 0));
	check_reason("no slot can ever be freed");
	FINDS(": ibv_post_send failed: ENOMEM [refused-command]");
}

CASE(send_queue_fills_when_never_polled)
{
	check_reason("all %d requests are outstanding", fill_send_queue(PAIR().a, IBV_SEND_SIGNALED));
	check_reason("completions await polling");
}

CASE(one_entry_too_many)
{
	struct end *a = PAIR().a;
	int count = a->granted.max_send_sge + 1;
	struct ibv_sge list[count];

	for (int i = 0; i < count; i++)
		list[i] = sge(a, i, 1);
	CHECK_EQ(try_post(a, request(a, IBV_WR_RDMA_WRITE, 0, list, count)), ENOMEM);
	check_reason("num_sge is %d, but max_send_sge is %d", count, count - 1);
	FINDS(": ibv_post_send failed: ENOMEM");
}

CASE(one_inline_byte_too_many)
{
	struct end *a = PAIR(.inline_bytes = 64).a;
	struct ibv_sge entry = sge(a, 0, a->granted.max_inline_data + 1);
	struct ibv_send_wr wr = request(a, IBV_WR_RDMA_WRITE, 0, &entry, 1);

	wr.send_flags |= IBV_SEND_INLINE;
	CHECK_EQ(try_post(a, wr), ENOMEM);
	check_reason("the inline data is %u bytes, but max_inline_data is %u", entry.length, entry.length - 1);
	FINDS(": ibv_post_send failed: ENOMEM");
}

CASE(send_queue_sized_from_the_srq_limit)
{
	struct ibv_qp_init_attr_ex init = qp_attributes(make_end_without_qp(OPTIONS()));

	init.cap.max_send_wr = dev.limits.max_srq_wr;
	CHECK_REFUSED(ibv_create_qp_ex(dev.context, &init), EINVAL);
	check_reason("max_send_wr is 16383");
	check_reason("max_qp_wr is 16351");
	FINDS(": ibv_create_qp failed: EINVAL [refused-command]");
}

CASE(refusals_that_differ_in_numbers_are_told_once)
{
	struct ibv_qp_init_attr_ex init = qp_attributes(make_end_without_qp(OPTIONS()));

	for (init.cap.max_send_wr = 70000; init.cap.max_send_wr < 70100; init.cap.max_send_wr++)
		CHECK_REFUSED(ibv_create_qp_ex(dev.context, &init), EINVAL);
	FINDS(": ibv_create_qp failed: EINVAL");
	SAYS("max_send_wr is 70000");
	FINDS(": 99 more like this");
}

static void ask_for_too_much_inline_data(void)
{
	struct ibv_qp_init_attr_ex init = qp_attributes(make_end_without_qp(OPTIONS(.inline_bytes = 2000)));

	CHECK_REFUSED(ibv_create_qp_ex(dev.context, &init), EINVAL);
}

CASE(qp_with_too_much_inline_data)
{
	END();
	ask_for_too_much_inline_data();
	FINDS(": ibv_create_qp failed: EINVAL");
	SAYS("max_inline_data is 2000");
}

CASE(search_for_the_inline_limit_is_no_finding)
{
	ask_for_too_much_inline_data();
	END(.inline_bytes = 64);
	ask_for_too_much_inline_data();
}

static int heard;

static void hear(const char *call, int error, const char *reason)
{
	heard += call && error && reason;
}

CASE_WITHOUT_DEVICE(a_programs_own_handler_is_not_displaced)
{
	MUST(ibv_get_device_list(NULL));
	void *provider = MUST(dlopen("libferrule.so", RTLD_NOW | RTLD_NOLOAD));
	void *(*set_handler)(void *) = MUST(dlsym(provider, "ferrule_set_refusal_handler"));

	set_handler(hear);
	dev = open_device();
	CHECK_REFUSED(ibv_create_cq(dev.context, dev.limits.max_cqe + 1, NULL, NULL, 0), EINVAL);
	CHECK_EQ(heard, 1);
}

CASE(srq_deeper_than_its_limit)
{
	struct ibv_srq_init_attr init = { .attr = { .max_wr = dev.limits.max_srq_wr + 1, .max_sge = 1 } };

	CHECK_REFUSED(ibv_create_srq(dev.pd, &init), EINVAL);
	FINDS(": ibv_create_srq failed: EINVAL");
	SAYS("max_wr is 16384");
	SAYS("max_srq_wr is 16383");
}

static void expect_invalid(struct end *end, struct transition step)
{
	CHECK_EQ(ibv_modify_qp(end->qp, &step.attr, step.mask), EINVAL);
	FINDS("");
}

static struct end *end_in_init(void)
{
	struct end *end = END();

	move_to(end, IBV_QPS_INIT);
	return end;
}

CASE(roce_without_a_grh)
{
	struct end *end = end_in_init();
	struct transition step = transition_to(end, IBV_QPS_RTR);

	step.attr.ah_attr.is_global = 0;
	expect_invalid(end, step);
	SAYS("is_global is 0");
	SAYS("RoCE needs a GRH");
}

CASE(missing_attribute)
{
	struct end *end = end_in_init();
	struct transition step = transition_to(end, IBV_QPS_RTR);

	step.mask &= ~IBV_QP_MIN_RNR_TIMER;
	expect_invalid(end, step);
	SAYS("from INIT to RTR");
	SAYS("IBV_QP_MIN_RNR_TIMER");
}

CASE(forbidden_attribute)
{
	struct end *end = END();
	struct transition step = transition_to(end, IBV_QPS_INIT);

	step.mask |= IBV_QP_QKEY;
	expect_invalid(end, step);
	SAYS("from RESET to INIT");
	SAYS("IBV_QP_QKEY");
}

CASE(illegal_transition)
{
	struct end *end = end_in_init();

	expect_invalid(end, transition_to(end, IBV_QPS_RTS));
	SAYS("cannot go from INIT to RTS");
}
