/* A life cycle in which nothing fails, for valgrind; and what a forked child inherits of it. */
#define CREATE(call) MUST(call)
#define CHANGE(call) OK(call)
#include "life_cycle.h"

CASE(everything_is_freed)
{
	live_one_life();
	OK(ibv_dealloc_pd(dev.pd));
	OK(ibv_close_device(dev.context));
}

/* The KiB of ordinary memory that a child would not inherit. */
static long kept_from_children(void)
{
	FILE *maps = MUST(fopen("/proc/self/smaps", "r"));
	long total = 0, size = 0;
	char line[512];

	while (fgets(line, sizeof line, maps))
		if (sscanf(line, "Size: %ld", &size) != 1 && strstr(line, "VmFlags:") && strstr(line, " dc") && !strstr(line, " ms"))
			total += size;
	fclose(maps);
	return total;
}

#define CHECK_HIDES(kibibytes, call)                                                             \
	do {                                                                                     \
		long before_ = kept_from_children();                                             \
		MUST(call);                                                                      \
		CHECK_THAT(kept_from_children() - before_, >=, kibibytes);                       \
	} while (0)

CASE_WITHOUT_DEVICE(rings_are_kept_from_children)
{
	struct ibv_qp_init_attr_ex init;
	long at_start;

	OK(ibv_fork_init());
	dev = open_device();
	at_start = kept_from_children();
	live_one_life();
	CHECK_EQ(kept_from_children(), at_start);

	/* The first CQ also brings a page of doorbell records, on cards that have them. */
	CHECK_HIDES(dev.is_mlx4 ? 32 + 4 : 32, make_cq(1023));
	CHECK_HIDES(32, make_srq(1023, 1));
	init = qp_attributes(make_end_without_qp(OPTIONS(.depth = 1000, .sges = 1)));
	CHECK_HIDES(64 + 16, ibv_create_qp_ex(dev.context, &init));
}
