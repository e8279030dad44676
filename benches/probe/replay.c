#include "replay.h"

#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <x86intrin.h>

#include "rig.h"
#include "undo.h"
#include "unplug.h"

enum {
	BATCHES_PER_SAMPLE = 32,
	TURNS = 4,
	STACK_BYTES = 256 << 10,
	EVICTION_BYTES = 4 << 20, /* well beyond a core's own caches */
	CACHE_LINE = 64,
	TRAP_FLAG = 0x100,
};

static struct replay replay;
static struct undo_log first_log, second_log;
static volatile sig_atomic_t steps;

static void nothing(void)
{
}

/* Undoing must leave a live thread alone, so all of its memory is in one place. */
static struct {
	sem_t begun, done;
	void (*job)(void);
	_Alignas(CACHE_LINE) char stack[STACK_BYTES];
} second;

static void *run_jobs(void *unused)
{
	for (;;) {
		REQUIRE(!sem_wait(&second.begun));
		second.job();
		sem_post(&second.done);
	}
	return unused;
}

static void begin_on_second_thread(void (*job)(void))
{
	if (!second.job) {
		pthread_attr_t attr;
		pthread_t thread;

		never_undo(&second, sizeof(second));
		REQUIRE(!sem_init(&second.begun, 0, 0) && !sem_init(&second.done, 0, 0));
		REQUIRE(!pthread_attr_init(&attr) && !pthread_attr_setstack(&attr, second.stack, STACK_BYTES));
		REQUIRE(!pthread_create(&thread, &attr, run_jobs, NULL));
	}
	second.job = job;
	sem_post(&second.begun);
}

void on_second_thread(void (*job)(void))
{
	begin_on_second_thread(job);
	REQUIRE(!sem_wait(&second.done));
}

static void second_batch(void)
{
	on_second_thread(replay.second_batch);
}

static void both_batches(void)
{
	replay.batch();
	second_batch();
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
	double overhead = typical_time(log, nothing);

	return (typical_time(log, batch) - overhead) / replay.requests;
}

static void sample_second_thread(void)
{
	pin_to_allowed_cpu(1);
	time_per_request(&second_log, replay.second_batch);
}

static double sample(void)
{
	double time;

	pin_to_allowed_cpu(0);
	if (!replay.second_batch)
		return time_per_request(&first_log, replay.batch);
	begin_on_second_thread(sample_second_thread);
	time = time_per_request(&first_log, replay.batch);
	REQUIRE(!sem_wait(&second.done));
	return time;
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

void warm_up(void (*round)(void))
{
	for (unsigned i = 0; i < (options.turns ? TURNS : WARM_UP_BATCHES); i++) {
		round();
		if (options.turns)
			on_second_thread(round);
	}
}

struct meter start_replay(struct replay wanted)
{
	replay = wanted;
	unplug_device_pages();
	first_log = record_undo_log(replay.shares_queues ? both_batches : replay.batch);
	/* Threads on separate queues each undo their own work, so no cache line changes hands. */
	if (replay.second_batch && !replay.shares_queues)
		second_log = record_undo_log(second_batch);
	return (struct meter){ sample, instructions };
}
