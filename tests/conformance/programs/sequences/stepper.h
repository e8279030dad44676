/*
 * Runs a call one instruction at a time with the x86 trap flag, and prints each change to the
 * memory that a card can see. Providers keep that memory from forked children, which gives it away.
 *
 *   fresh ADDRESS LENGTH   a new ring or page of records; zeros, until a word says otherwise
 *   word ADDRESS VALUE     8 bytes have changed
 *   step                   the words since the last step were one instruction's
 */
#pragma once

#include <signal.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "../support/check.h"

enum { TRAP_FLAG = 0x100, MOST_WATCHED = 64, MOST_CHANGES = 1 << 16, LARGEST_RING = 64 * 1024 };

static struct watched {
	const uint64_t *live;
	uint64_t *known;
	size_t bytes;
} watched[MOST_WATCHED];
static int watched_count;

/* A null address ends a step. */
static struct change {
	const uint64_t *address;
	uint64_t value;
} changes[MOST_CHANGES];
static volatile int change_count;

int madvise(void *start, size_t bytes, int advice)
{
	if (advice == MADV_DONTFORK && bytes <= LARGEST_RING) {
		CHECK_THAT(watched_count, <, MOST_WATCHED);
		watched[watched_count++] = (struct watched){ start, MUST(calloc(1, bytes)), bytes };
		printf("fresh %lx %zx\n", (uintptr_t)start, bytes);
	}
	for (int i = watched_count - 1; advice == MADV_DOFORK && i >= 0; i--)
		if ((uintptr_t)watched[i].live - (uintptr_t)start < bytes) {
			free(watched[i].known);
			watched[i] = watched[--watched_count];
		}
	return syscall(SYS_madvise, start, bytes, advice);
}

static void note(const uint64_t *address, uint64_t value)
{
	CHECK_THAT(change_count, <, MOST_CHANGES);
	changes[change_count++] = (struct change){ address, value };
}

static void look(int signal __attribute__((unused)))
{
	int before = change_count;

	for (struct watched *it = watched; it < watched + watched_count; it++) {
		if (!memcmp(it->live, it->known, it->bytes))
			continue;
		for (size_t i = 0; i < it->bytes / sizeof *it->live; i++)
			if (it->live[i] != it->known[i])
				note(&it->live[i], it->known[i] = it->live[i]);
	}
	if (change_count != before)
		note(NULL, 0);
}

static void print_changes(void)
{
	for (struct change *it = changes; it < changes + change_count; it++)
		if (it->address)
			printf("word %lx %lx\n", (uintptr_t)it->address, it->value);
		else
			puts("step");
	change_count = 0;
}

/* Must come before the device is opened. */
static void start_watching(void)
{
	CHECK(signal(SIGTRAP, look) != SIG_ERR);
	OK(ibv_fork_init());
}

/* Not inlined, so that the pushed flags land on no caller's red zone. */
__attribute__((noinline)) static void set_trap_flag(bool on)
{
	uint64_t flags = __builtin_ia32_readeflags_u64();

	__builtin_ia32_writeeflags_u64(on ? flags | TRAP_FLAG : flags & ~TRAP_FLAG);
}

static void start_stepping(void)
{
	look(0);
	print_changes();
	puts("call");
	set_trap_flag(true);
}

static void stop_stepping(void)
{
	set_trap_flag(false);
	print_changes();
}
