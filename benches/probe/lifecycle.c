/* What a QP or an address handle costs to create and to keep. */
#include <unistd.h>

#include "replay.h"
#include "rig.h"

enum { DEPTH = 128, LIFETIMES_PER_SAMPLE = 15, QPS_PER_SAMPLE = 1000 };

static struct qp_shape shape = { .type = IBV_QPT_RC, .cap = { DEPTH, DEPTH, 1, 1, 0 } };

static void set_up(void)
{
	open_rig();
	shape.send_cq = shape.recv_cq = create_cq(2 * DEPTH);
}

/* The two commands to the card are part of the time, as the kernel's would be. */
static double time_lifetimes(void)
{
	double times[LIFETIMES_PER_SAMPLE];

	for (unsigned i = 0; i < LIFETIMES_PER_SAMPLE; i++) {
		double start = now_ns();

		REQUIRE(!ibv_destroy_qp(create_qp(&shape)));
		times[i] = now_ns() - start;
	}
	return median(times, LIFETIMES_PER_SAMPLE);
}

struct meter qp_lifetime(void)
{
	set_up();
	share_a_cpu_with_the_card();
	return (struct meter){ .sample = time_lifetimes };
}

/* Mapped rather than resident memory: a real kernel pins a ring whether or not it was touched. */
static double growth_per_qp(void)
{
	double before = process_kib(getpid(), "VmSize");

	for (unsigned i = 0; i < QPS_PER_SAMPLE; i++)
		create_qp(&shape);
	return (process_kib(getpid(), "VmSize") - before) / QPS_PER_SAMPLE;
}

struct meter qp_memory_kib(void)
{
	set_up();
	return (struct meter){ .sample = growth_per_qp };
}

static void create_and_destroy_ahs(void)
{
	for (unsigned i = 0; i < options.batch; i++)
		REQUIRE(!ibv_destroy_ah(create_ah()));
}

struct meter ah_lifetime(void)
{
	open_rig();
	/* Tavor registers a page of address vectors with its first handle, and drops it with its last. */
	create_ah();
	warm_up(create_and_destroy_ahs);
	return start_replay((struct replay){ .batch = create_and_destroy_ahs, .requests = options.batch });
}
