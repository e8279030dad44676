/* What a QP costs to create and to keep. */
#include <sched.h>
#include <unistd.h>

#include "rig.h"
#include "workload.h"

enum { DEPTH = 128, LIFETIMES_PER_SAMPLE = 15, QPS_PER_SAMPLE = 1000 };

static struct qp_shape shape = { .type = IBV_QPT_RC, .cap = { DEPTH, DEPTH, 1, 1, 0 } };

static void set_up(void)
{
	open_rig(false);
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
	return median(times, LIFETIMES_PER_SAMPLE) / 1e3;
}

/* Waking the card on another CPU can double the time, whichever the provider. */
static void share_a_cpu_with_the_card(void)
{
	cpu_set_t cpu;

	pin_to_allowed_cpu(0);
	REQUIRE(!sched_getaffinity(0, sizeof(cpu), &cpu));
	REQUIRE(!sched_setaffinity(card_pid(), sizeof(cpu), &cpu));
}

struct meter qp_lifetime_us(void)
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
