/* Pinned memory under --memlock. */
#include <sys/mman.h>
#include <sys/resource.h>

#include "support/says.h"
#include "support/work.h"

enum { PAGE = 4096, LIMIT = 16 * PAGE };

/* Lowers the limit, and gives four times LIMIT of memory. */
static char *limit_to(rlim_t bytes)
{
	struct rlimit limit;

	OK(getrlimit(RLIMIT_MEMLOCK, &limit));
	limit.rlim_cur = bytes;
	OK(setrlimit(RLIMIT_MEMLOCK, &limit));
	return mmap(NULL, 4 * LIMIT, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

CASE(region_above_the_limit)
{
	char *memory = limit_to(LIMIT);

	CHECK_REFUSED(ibv_reg_mr(dev.pd, memory, 2 * LIMIT, ALL_RIGHTS), ENOMEM);
	FINDS(": ibv_reg_mr failed: ENOMEM");
	SAYS("the region needs 128 KiB of locked memory, the process has 0 KiB pinned, and its `ulimit -l` is 64 KiB");
}

CASE(pages_count_for_each_registration_until_it_ends)
{
	char *memory = limit_to(LIMIT);
	struct ibv_mr *first = MUST(ibv_reg_mr(dev.pd, memory, LIMIT / 2, 0));

	/* Unaligned, it touches one page more. */
	CHECK_REFUSED(ibv_reg_mr(dev.pd, memory + 1, LIMIT / 2, 0), ENOMEM);
	MUST(ibv_reg_mr(dev.pd, memory, LIMIT / 2, 0));
	OK(ibv_dereg_mr(first));
	MUST(ibv_reg_mr(dev.pd, memory, LIMIT / 2, 0));
	FINDS(": ibv_reg_mr failed: ENOMEM");
	SAYS("needs 36 KiB of locked memory, the process has 32 KiB pinned");
}

/* A CQ of this size has a ring of one page, and all their doorbell records share another. */
CASE(queues_count_and_give_their_pages_back)
{
	char *memory = limit_to(LIMIT);
	struct ibv_cq *cqs[LIMIT / PAGE - 1];

	for (int i = 0; i < COUNT(cqs); i++)
		cqs[i] = make_cq(15);
	CHECK_REFUSED(ibv_create_cq(dev.context, 15, NULL, NULL, 0), ENOMEM);
	for (int i = 1; i < COUNT(cqs); i++)
		OK(ibv_destroy_cq(cqs[i]));
	OK(ibv_resize_cq(cqs[0], 255));
	OK(ibv_destroy_cq(cqs[0]));

	struct ibv_mr *mr = MUST(ibv_reg_mr(dev.pd, memory, LIMIT, 0));

	OK(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_TRANSLATION, NULL, memory + LIMIT, LIMIT, 0));
	FINDS(": ibv_create_cq failed: ENOMEM");
	SAYS("the CQ's ring needs 4 KiB");
}

CASE(limit_of_zero_forbids_all)
{
	CHECK_REFUSED(ibv_reg_mr(dev.pd, limit_to(0), 1, 0), EPERM);
	FINDS(": ibv_reg_mr failed: EPERM");
}

CASE(limit_binds_only_on_request)
{
	MUST(ibv_reg_mr(dev.pd, limit_to(LIMIT), 4 * LIMIT, ALL_RIGHTS));
}
