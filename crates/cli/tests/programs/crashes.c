/* For a debugger: doorbells, and then a real crash or none. */
#include <sys/mman.h>

#include "support/work.h"

static struct end *ring_every_way(void)
{
	struct end *end = PAIR(.inline_bytes = 200).a;
	struct ibv_sge entry = sge(end, 0, 200);
	struct ibv_send_wr wr = request(end, IBV_WR_RDMA_WRITE, 1, &entry, 1);
	struct ibv_values_ex clock = { .comp_mask = IBV_VALUES_MASK_RAW_CLOCK };

	wr.send_flags |= IBV_SEND_INLINE;
	OK(try_post(end, wr));
	EXPECT_OK(end->send_cq, 1);
	CHECK_TRAFFIC(end);
	OK(ibv_query_rt_values_ex(dev.context, &clock));
	return end;
}

static volatile char *page_after_ringing(int protection)
{
	ring_every_way();
	return mmap(NULL, 4096, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

__attribute__((noinline)) static void between_messages(struct end *end)
{
	CHECK_TRAFFIC(end);
	CHECK_TRAFFIC(end);
	CHECK_TRAFFIC(end);
}

CASE(no_crash)
{
	between_messages(ring_every_way());
}

CASE(null_pointer)
{
	*(volatile char *)ring_every_way()->qp->srq = 1;
}

CASE(write_to_read_only_memory)
{
	*page_after_ringing(PROT_READ) = 1;
}

CASE(read_of_a_guard_page)
{
	(void)*page_after_ringing(PROT_NONE);
}
