/* Registered memory whose pages are replaced. A real card keeps the old pages, and never sees the new. */
#include <malloc.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "support/says.h"
#include "support/work.h"

enum { PAGE = 4096, SIZE = 16 * PAGE, NEW = 7, ANONYMOUS = MAP_PRIVATE | MAP_ANONYMOUS };

static struct pair p;
static struct ibv_mr *mr;

static void *map(void *where, size_t size, int flags, int fd)
{
	void *pages = mmap(where, size, PROT_READ | PROT_WRITE, flags, fd, 0);

	CHECK(pages != MAP_FAILED && (!where || pages == where));
	return pages;
}

/* Maps without the C library, so that only the unmapping can have told the card. */
static void map_unseen(void *address)
{
	register long flags asm("r10") = ANONYMOUS | MAP_FIXED_NOREPLACE, fd asm("r8") = -1, offset asm("r9") = 0;
	long result = SYS_mmap, start = (long)address & -PAGE;

	asm volatile("syscall" : "+a"(result) : "D"(start), "S"(2 * PAGE), "d"(PROT_READ | PROT_WRITE), "r"(flags), "r"(fd), "r"(offset) : "rcx", "r11", "memory");
	CHECK_EQ(result, start);
}

/* Returns the address through a volatile, since the compiler knows that it is about to be freed. */
static uint8_t *enrol(void *volatile address, size_t size)
{
	memset(address, 1, size);
	mr = MUST(ibv_reg_mr(dev.pd, address, size, ALL_RIGHTS | (dev.is_mlx4 ? IBV_ACCESS_MW_BIND : 0)));
	return mr->addr;
}

static uint8_t *region(int flags)
{
	p = PAIR();
	return enrol(map(NULL, SIZE, flags, -1), SIZE);
}

static enum ibv_wc_status write_with(uint32_t rkey, void *target)
{
	struct ibv_sge entry = sge(p.a, 0, 64);
	struct ibv_send_wr wr = request(p.a, IBV_WR_RDMA_WRITE, 1, &entry, 1);

	memset(p.a->buf, 'X', entry.length);
	wr.wr.rdma.remote_addr = (uintptr_t)target;
	wr.wr.rdma.rkey = rkey;
	OK(try_post(p.a, wr));
	return NEXT_COMPLETION(p.a->send_cq).status;
}

static void expect_kept(uint8_t *address)
{
	CHECK_EQ(write_with(mr->rkey, address), IBV_WC_SUCCESS);
	CHECK_EQ(address[0], 'X');
}

static void expect_refused(uint32_t rkey, uint8_t *address)
{
	CHECK_EQ(write_with(rkey, address), IBV_WC_REM_ACCESS_ERR);
	CHECK(!memchr(address, 'X', 64));
	FINDS_ON(p.a, "RDMA write wr_id 1 failed: remote access error [unmapped-memory]");
	SAYS("the memory at %p was unmapped or freed after rkey %#x was registered", address, rkey);
}

static void expect_lost(uint8_t *address)
{
	expect_refused(mr->rkey, address);
}

static void expect_lost_once_reused(uint8_t *address)
{
	map_unseen(address);
	expect_lost(address);
}

CASE(munmap_of_part_of_a_region)
{
	uint8_t *old = region(ANONYMOUS);

	OK(munmap(old + PAGE, 2 * PAGE));
	expect_kept(old + PAGE - 64);
	expect_kept(old + 3 * PAGE);
	expect_lost_once_reused(old + PAGE);
}

CASE(munmap_by_syscall)
{
	uint8_t *old = region(ANONYMOUS);

	OK(syscall(SYS_munmap, old, SIZE));
	expect_lost_once_reused(old);
}

CASE(file_mapped_over_a_region)
{
	uint8_t *old = region(ANONYMOUS);
	int file = memfd_create("new", 0);

	OK(ftruncate(file, SIZE));
	OK(mprotect(map(old, SIZE, MAP_SHARED | MAP_FIXED, file), SIZE, PROT_READ));
	expect_lost(old);
}

CASE(mapping_after_an_unseen_munmap)
{
	uint8_t *old = region(ANONYMOUS);
	long result = SYS_munmap;

	asm volatile("syscall" : "+a"(result) : "D"(old), "S"(SIZE) : "rcx", "r11", "memory");
	expect_lost(map(old, SIZE, ANONYMOUS, -1));
}

CASE(mremap_that_shrinks)
{
	uint8_t *old = region(ANONYMOUS);

	CHECK(mremap(old, SIZE, PAGE, 0) == old);
	expect_kept(old);
	expect_lost_once_reused(old + PAGE);
}

CASE(mremap_that_moves_away)
{
	uint8_t *old = region(ANONYMOUS), *new = map(NULL, SIZE, ANONYMOUS, -1);

	CHECK(mremap(old, SIZE, SIZE, MREMAP_MAYMOVE | MREMAP_FIXED, new) == new);
	expect_lost_once_reused(old);
}

CASE(mremap_onto_a_region)
{
	uint8_t *old = region(ANONYMOUS);

	CHECK(mremap(map(NULL, SIZE, ANONYMOUS, -1), SIZE, SIZE, MREMAP_MAYMOVE | MREMAP_FIXED, old) == old);
	expect_lost(old);
}

CASE(madvise_that_discards_private_pages)
{
	uint8_t *shared = region(MAP_SHARED | MAP_ANONYMOUS), *private;

	OK(madvise(shared, SIZE, MADV_DONTNEED));
	expect_kept(shared);
	private = region(ANONYMOUS);
	OK(madvise(private, SIZE, MADV_DONTNEED));
	expect_lost(private);
}

CASE(shmdt_of_a_segment_in_several_mappings)
{
	int id = shmget(IPC_PRIVATE, SIZE, 0600);
	uint8_t *old;

	p = PAIR();
	old = shmat(id, NULL, 0);
	OK(shmctl(id, IPC_RMID, NULL));
	enrol(old + 4 * PAGE, PAGE);
	OK(mprotect(old, PAGE, PROT_READ));
	OK(shmdt(old));
	expect_lost_once_reused(mr->addr);
}

CASE(free_of_a_large_block)
{
	p = PAIR();
	free(enrol(malloc(64 << 20), SIZE));
	expect_lost_once_reused(mr->addr);
}

CASE(realloc_that_moves)
{
	uint8_t *block;

	p = PAIR();
	block = enrol(malloc(64 << 20), SIZE);
	/* Keeps it from growing in place, if nothing else does. */
	mmap(block + malloc_usable_size(block), PAGE, PROT_NONE, ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0);
	CHECK(MUST(realloc(block, 128 << 20)) != mr->addr);
	expect_lost_once_reused(mr->addr);
}

/* Frees a registered block at the top of the thread's heap, and lets the heap grow over it again. */
static void *trim_and_regrow(void *unused)
{
	enum { BLOCK = 4 << 20 };
	uint8_t *volatile block;

	p = PAIR();
	CHECK(mallopt(M_MMAP_THRESHOLD, 2 * BLOCK) && mallopt(M_TRIM_THRESHOLD, BLOCK / 4));
	/* Leaves room below the block for what is allocated meanwhile. */
	void *volatile room = malloc(SIZE);
	block = malloc(BLOCK);
	free(room);
	enrol(block + BLOCK / 2, PAGE);
	free(block);
	block = malloc(BLOCK);
	CHECK(block <= (uint8_t *)mr->addr && (uint8_t *)mr->addr < block + BLOCK);
	expect_lost(mr->addr);
	return unused;
}

CASE(trimming_of_the_main_heap)
{
	trim_and_regrow(NULL);
}

CASE(trimming_of_a_threads_heap)
{
	pthread_t thread;

	OK(pthread_create(&thread, NULL, trim_and_regrow, NULL));
	OK(pthread_join(thread, NULL));
}

CASE(malloc_trim_inside_the_heap)
{
	uint8_t *volatile block, *volatile above;

	p = PAIR();
	block = malloc(SIZE);
	above = malloc(SIZE);
	enrol(block + SIZE / 2, PAGE);
	free(block);
	expect_kept(mr->addr);
	CHECK(malloc_trim(0) && above);
	expect_lost(mr->addr);
}

CASE(brk_that_shrinks)
{
	uint8_t *old;

	p = PAIR();
	old = sbrk(1 << 20);
	enrol(old + SIZE, PAGE);
	CHECK(sbrk(0) == old + (1 << 20));
	OK(brk(old) || brk(old + (1 << 20)));
	expect_lost(mr->addr);
}

CASE(stale_lkey_sends_nothing)
{
	uint8_t *old = region(ANONYMOUS);
	struct ibv_sge entry = { (uintptr_t)old, 64, mr->lkey };

	fill(map(old, SIZE, ANONYMOUS | MAP_FIXED, -1), SIZE, NEW);
	OK(try_post(p.a, request(p.a, IBV_WR_RDMA_WRITE, 1, &entry, 1)));
	EXPECT(p.a->send_cq, 1, IBV_WC_LOC_PROT_ERR);
	CHECK_ZERO(p.b->buf, 64);
	FINDS_ON(p.a, "RDMA write wr_id 1 failed: local protection error [unmapped-memory]");
}

CASE(receive_that_was_posted_before)
{
	uint8_t *old = region(ANONYMOUS);

	OK(try_recv(p.b, 2, &(struct ibv_sge){ (uintptr_t)old, 64, mr->lkey }, 1));
	fill(map(old, SIZE, ANONYMOUS | MAP_FIXED, -1), SIZE, NEW);
	post_send(p.a, 1, 0, 64);
	EXPECT(p.b->recv_cq, 2, IBV_WC_LOC_PROT_ERR);
	CHECK_FILLED(old, SIZE, NEW);
	FINDS_ON(p.a, "send wr_id 1 failed");
	FINDS_ON(p.b, "receive wr_id 2 failed: local protection error [unmapped-memory]");
}

CASE(window_that_was_bound_before)
{
	uint8_t *old = region(ANONYMOUS);
	struct ibv_mw *mw = MUST(ibv_alloc_mw(dev.pd, IBV_MW_TYPE_1));
	struct ibv_mw_bind bind = { 2, IBV_SEND_SIGNALED, { mr, (uintptr_t)old, SIZE, IBV_ACCESS_REMOTE_WRITE } };

	OK(ibv_bind_mw(p.b->qp, mw, &bind));
	EXPECT_OK(p.b->send_cq, 2);
	expect_refused(mw->rkey, map(old, SIZE, ANONYMOUS | MAP_FIXED, -1));
}

CASE(a_new_registration_does_not_revive_the_old_key)
{
	uint8_t *old = region(ANONYMOUS);
	struct ibv_mr *stale = mr, *renewed = MUST(ibv_reg_mr(dev.pd, old, SIZE, ALL_RIGHTS));

	expect_kept(enrol(map(old, SIZE, ANONYMOUS | MAP_FIXED, -1), SIZE));
	OK(ibv_rereg_mr(mr = renewed, IBV_REREG_MR_CHANGE_TRANSLATION, NULL, old, SIZE, 0));
	expect_kept(old + PAGE);
	expect_refused(stale->rkey, old + 2 * PAGE);
}

CASE(calls_that_keep_the_pages_are_no_finding)
{
	uint8_t *old;

	p = PAIR();
	old = enrol(map(NULL, 2 * SIZE, ANONYMOUS, -1), SIZE);
	OK(munmap(old + SIZE, SIZE));
	CHECK(mremap(old, SIZE, 2 * SIZE, 0) == old);
	CHECK(mremap(old, 2 * SIZE, 1UL << 60, MREMAP_MAYMOVE) == MAP_FAILED);
	CHECK(mremap(old + 1, PAGE, PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, old) == MAP_FAILED);
	CHECK(munmap(old + 1, SIZE) && shmdt(old));
	CHECK(mmap(old, SIZE, PROT_READ, MAP_SHARED | MAP_FIXED, -1, 0) == MAP_FAILED);
	CHECK(mmap(old, SIZE, PROT_READ, ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0) == MAP_FAILED);
	OK(madvise(old, SIZE, MADV_DONTFORK) || madvise(old, SIZE, MADV_DOFORK) || mprotect(old, SIZE, PROT_READ));
	if (!fork())
		_exit(munmap(old, SIZE));
	CHECK(wait(NULL) > 0);
	expect_kept(old);
}

static void *cycle_through_buffers(void *pair)
{
	struct end *end = ((struct pair *)pair)->a;

	for (int round = 0; round < 200; round++) {
		uint8_t *block = MUST(malloc(SIZE));
		struct ibv_mr *own = MUST(ibv_reg_mr(dev.pd, block, SIZE, 0));
		struct ibv_sge entry = { (uintptr_t)block, SIZE, own->lkey };

		OK(try_post(end, request(end, IBV_WR_RDMA_WRITE, 1, &entry, 1)));
		EXPECT_OK(end->send_cq, 1);
		free(realloc(block, (1 + round % 3) * SIZE));
		OK(ibv_dereg_mr(own));
	}
	return NULL;
}

CASE(threads_that_reuse_addresses_rightly_are_no_finding)
{
	struct pair pairs[] = { PAIR(), PAIR(), PAIR(), PAIR() };
	pthread_t threads[COUNT(pairs)];

	CHECK(mallopt(M_MMAP_THRESHOLD, PAGE));
	for (int i = 0; i < COUNT(pairs); i++)
		OK(pthread_create(&threads[i], NULL, cycle_through_buffers, &pairs[i]));
	for (int i = 0; i < COUNT(pairs); i++)
		OK(pthread_join(threads[i], NULL));
}
