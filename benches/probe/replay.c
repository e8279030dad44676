#include "replay.h"

#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <x86intrin.h>

#include "rig.h"
#include "undo.h"
#include "unplug.h"

enum {
	BATCHES_PER_SAMPLE = 64,
	EVICTION_BYTES = 4 << 20, /* well beyond a core's own caches */
	CACHE_LINE = 64,
	TRAP_FLAG = 0x100,
};

static struct replay replay;
static struct undo_log first_log, second_log;
static pthread_barrier_t sample_begins;
static volatile sig_atomic_t steps;

static void nothing(void)
{
}

static void both_batches(void)
{
	replay.batch();
	replay.second_batch();
}

/* What the batch writes goes out to memory, and all else at least out of the core. */
static void evict_caches(const struct undo_log *log)
{
	static volatile char *filler;

	if (!filler)
		REQUIRE(filler = calloc(1, EVICTION_BYTES));
	for (size_t i = 0; i < EVICTION_BYTES; i += CACHE_LINE)
		filler[i]++;
	for (size_t i = 0; i < log->count; i++)
		_mm_clflush(log->words[i].address);
}

/* Spins, because waking a thread takes longer than a batch. */
static void meet_other_thread(void)
{
	static _Alignas(CACHE_LINE) atomic_uint arrivals;
	unsigned arrival;

	if (!replay.second_batch)
		return;
	arrival = arrivals++;
	while (arrivals / 2 == arrival / 2)
		_mm_pause();
}

/* The fences keep the undoing stores out of the time, and the batch's own stores in it. */
static double time_batch(const struct undo_log *log, void (*batch)(void))
{
	double start, end;

	if (options.cold)
		evict_caches(log);
	meet_other_thread();
	now_ns(); /* the clock itself may have gone cold */
	_mm_mfence();
	start = now_ns();
	batch();
	_mm_mfence();
	meet_other_thread();
	end = now_ns();
	undo(log);
	return end - start;
}

/* The mean of the middle half: blind to interrupts, and finer than the clock's tick. */
static double typical_time(const struct undo_log *log, void (*batch)(void))
{
	double times[BATCHES_PER_SAMPLE], sum = 0;

	for (unsigned i = 0; i < BATCHES_PER_SAMPLE; i++)
		times[i] = time_batch(log, batch);
	median(times, BATCHES_PER_SAMPLE);
	for (unsigned i = BATCHES_PER_SAMPLE / 4; i < BATCHES_PER_SAMPLE * 3 / 4; i++)
		sum += times[i];
	return sum / (BATCHES_PER_SAMPLE / 2);
}

static double time_per_request(const struct undo_log *log, void (*batch)(void))
{
	double overhead;

	if (replay.second_batch)
		pthread_barrier_wait(&sample_begins);
	overhead = typical_time(log, nothing);
	return (typical_time(log, batch) - overhead) / replay.requests;
}

/* Only timing pins the thread: probes that count instructions run side by side. */
static double sample(void)
{
	pin_to_allowed_cpu(0);
	return time_per_request(&first_log, replay.batch);
}

static void *second_thread(void *unused)
{
	pin_to_allowed_cpu(1);
	for (;;)
		time_per_request(&second_log, replay.second_batch);
	return unused;
}

static void count_step(int signal)
{
	(void)signal;
	steps++;
}

/* With the trap flag set, the CPU raises SIGTRAP after every instruction. */
static __attribute__((noipa)) int steps_in(void (*batch)(void))
{
	steps = 0;
	__writeeflags(__readeflags() | TRAP_FLAG);
	batch();
	__writeeflags(__readeflags() & ~TRAP_FLAG);
	undo(&first_log);
	return steps;
}

static double instructions(void)
{
	REQUIRE(signal(SIGTRAP, count_step) != SIG_ERR);
	return (double)(steps_in(replay.batch) - steps_in(nothing)) / replay.requests;
}

static void *run_round(void *round)
{
	((void (*)(void))round)();
	return NULL;
}

void warm_up(void (*round)(void))
{
	for (unsigned i = 0; i < WARM_UP_BATCHES; i++) {
		pthread_t thread;

		round();
		if (options.take_turns)
			REQUIRE(!pthread_create(&thread, NULL, run_round, round) &&
				!pthread_join(thread, NULL));
	}
}

static void start_second_thread(void)
{
	pthread_t thread;

	/* Threads on separate QPs each undo their own work, so no cache line changes hands. */
	if (replay.second_batch == replay.batch)
		first_log = record_undo_log(both_batches);
	else
		second_log = record_undo_log(replay.second_batch);
	REQUIRE(!pthread_barrier_init(&sample_begins, NULL, 2));
	REQUIRE(!pthread_create(&thread, NULL, second_thread, NULL));
}

struct meter start_replay(struct replay wanted)
{
	replay = wanted;
	unplug_device_pages();
	first_log = record_undo_log(replay.batch);
	if (replay.second_batch)
		start_second_thread();
	return (struct meter){ sample, instructions };
}
