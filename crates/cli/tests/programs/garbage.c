/* Descriptors that are corrupted between the post and the doorbell, and doorbells of random bits. */
/* cc: -rdynamic */
#include <dlfcn.h>
#include <sys/mman.h>

#include "support/work.h"

enum { PAGE = 4096, GUARD = 16 * PAGE, REGION = PAGE, MLX4_SEND_DOORBELL = 0x14, MTHCA_SEND_DOORBELL = 0x10 };

static uint8_t *doorbell_page, *last_mapping;
static size_t last_length;

/* Shows where the stock providers put their doorbell page and their rings. */
void *mmap(void *hint, size_t length, int protection, int flags, int fd, off_t offset)
{
	__typeof__(mmap) *next = dlsym(RTLD_NEXT, "mmap");
	uint8_t *mapping = next(hint, length, protection, flags, fd, offset);

	if (fd >= 0 && offset == 0)
		doorbell_page = mapping;
	last_mapping = mapping;
	last_length = length;
	return mapping;
}

static void post_without_ringing(struct end *end, enum ibv_wr_opcode opcode)
{
	struct ibv_sge entries[] = { sge(end, 0, 8), sge(end, REGION - 8, 8) };

	/* On ConnectX a single request could go by BlueFlame. */
	struct ibv_send_wr list[] = { request(end, opcode, 1, entries, 1), request(end, IBV_WR_SEND, 2, entries, 2) }, *bad;

	CHAIN(list, 2);
	OK(mprotect(doorbell_page, PAGE, PROT_READ | PROT_WRITE));
	OK(try_post_list(end, list, &bad));
	OK(mprotect(doorbell_page, PAGE, PROT_READ));
}

static void ring_as_posted(void)
{
	volatile uint32_t *narrow = (uint32_t *)(doorbell_page + MLX4_SEND_DOORBELL);
	volatile uint64_t *wide = (uint64_t *)(doorbell_page + MTHCA_SEND_DOORBELL);

	if (dev.is_mlx4)
		*narrow = *narrow;
	else
		*wide = *wide;
}

/* Changes bytes in and next to those that the provider wrote. */
static void corrupt(uint8_t *ring, size_t length, const uint8_t *before)
{
	for (size_t i = 0; i + 4 < length; i++)
		if (ring[i] != before[i] && rand() % 24 == 0)
			ring[i + rand() % 4] ^= rand() % 2 ? 1 << rand() % 8 : rand();
}

/* Returns whether the QP has failed. */
static bool try_corrupted(struct ibv_mr *region, enum ibv_qp_type type, enum ibv_wr_opcode opcode)
{
	struct end *end = END(.type = type, .depth = 2, .sges = 2, .timeout = 1, .retries = 0, .rnr_retries = 0);
	uint8_t *ring = last_mapping, *before = MUST(malloc(last_length));
	size_t length = last_length;
	struct end own = *end;
	bool failed;

	bring_up(end, end);
	own.ah = end->ah;
	own.peer = &own;
	own.mr = region;
	own.buf = region->addr;
	memcpy(before, ring, length);
	post_recv(&own, 1, 0, REGION);
	post_recv(&own, 2, REGION - 64, 64);
	post_without_ringing(&own, opcode);
	corrupt(ring, length, before);
	ring_as_posted();
	failed = state_of(end) != IBV_QPS_RTS;
	free_end(end);
	free(before);
	return failed;
}

CASE(corrupted_descriptors_touch_nothing_outside_their_region)
{
	uint8_t *memory = MUST(aligned_alloc(PAGE, GUARD + REGION + GUARD));
	struct ibv_mr *region = MUST(ibv_reg_mr(dev.pd, memory + GUARD, REGION, ALL_RIGHTS));
	/* With its doorbell records in place, a ring is the last thing that a new QP maps. */
	struct pair bystanders = PAIR();
	int failures = 0;

	fill(memory, GUARD, 1);
	fill(memory + GUARD + REGION, GUARD, 2);
	for (int round = 0; round < 60; round++) {
		FOR_EACH(int, opcode, IBV_WR_SEND, IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ, IBV_WR_ATOMIC_CMP_AND_SWP)
			failures += try_corrupted(region, IBV_QPT_RC, opcode);
		failures += try_corrupted(region, IBV_QPT_UD, IBV_WR_SEND);
	}
	CHECK_THAT(failures, >, 50);
	CHECK_FILLED(memory, GUARD, 1);
	CHECK_FILLED(memory + GUARD + REGION, GUARD, 2);
	CHECK_TRAFFIC(bystanders.a);
}

CASE(random_doorbells_leave_other_contexts_alone)
{
	struct pair bystanders = PAIR();
	uint32_t numbers[] = { bystanders.a->qp->qp_num, 0 };

	dev = open_device();
	numbers[1] = PAIR().a->qp->qp_num;
	for (int i = 0; i < 3000; i++) {
		uint32_t word = rand() % 4 ? htobe32(numbers[rand() % 2] << 8 | rand() % 4) : (uint32_t)rand();
		uint8_t *place = doorbell_page + rand() % 6 * 8;

		if (rand() % 2)
			*(volatile uint32_t *)(place + 4) = word;
		else
			*(volatile uint64_t *)place = (uint64_t)word << 32 | rand();
	}
	CHECK_TRAFFIC(bystanders.a);
}
