/* An MPI job that checks the results of point-to-point, all-reduce and one-sided calls. */
/* cc: -lmpi */
#ifndef MPI_VERSION
#include <mpi/mpi.h>
#endif
#include <malloc.h>

#include "support/check.h"

/* Enough for a rendezvous protocol, which moves the data by RDMA. */
enum { WORDS = 64 * 1024 };

static int rank, ranks, left, right;
static long outgoing[WORDS], incoming[WORDS];

static long word(int owner, int index)
{
	return owner * 1000003L + index;
}

static void expect(const char *what, long found, long expected)
{
	if (found == expected)
		return;
	fprintf(stderr, "rank %d: %s gave %ld, expected %ld\n", rank, what, found, expected);
	MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
}

static void expect_words(const char *what, const long *found, int count, int owner)
{
	for (int i = 0; i < count; i++)
		expect(what, found[i], word(owner, i));
}

static void pass_around(int count)
{
	MPI_Sendrecv(outgoing, count, MPI_LONG, right, 0, incoming, count, MPI_LONG, left, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
	expect_words("MPI_Sendrecv", incoming, count, left);
}

/* The library caches its registrations, and has to notice that these buffers come and go. */
static void pass_around_in_new_buffers(void)
{
	long *out = MUST(malloc(sizeof outgoing)), *in = MUST(malloc(sizeof incoming));

	memcpy(out, outgoing, sizeof outgoing);
	MPI_Sendrecv(out, WORDS, MPI_LONG, right, 0, in, WORDS, MPI_LONG, left, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
	expect_words("MPI_Sendrecv in new buffers", in, WORDS, left);
	free(in);
	free(out);
}

static void all_reduce(int count)
{
	MPI_Allreduce(outgoing, incoming, count, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
	for (int i = 0; i < count; i++) {
		long sum = 0;

		for (int owner = 0; owner < ranks; owner++)
			sum += word(owner, i);
		expect("MPI_Allreduce", incoming[i], sum);
	}
}

static void one_sided(void)
{
	static long exposed[WORDS + 1];
	long *total = &exposed[WORDS], share = rank + 1;
	MPI_Win window;

	MPI_Win_create(exposed, sizeof exposed, sizeof(long), MPI_INFO_NULL, MPI_COMM_WORLD, &window);
	MPI_Win_fence(0, window);
	MPI_Put(outgoing, WORDS, MPI_LONG, right, 0, WORDS, MPI_LONG, window);
	MPI_Accumulate(&share, 1, MPI_LONG, 0, WORDS, 1, MPI_LONG, MPI_SUM, window);
	MPI_Win_fence(0, window);
	expect_words("MPI_Put", exposed, WORDS, left);
	expect("MPI_Accumulate", *total, rank == 0 ? ranks * (ranks + 1) / 2 : 0);
	MPI_Get(incoming, WORDS, MPI_LONG, right, 0, WORDS, MPI_LONG, window);
	MPI_Win_fence(0, window);
	expect_words("MPI_Get", incoming, WORDS, rank);
	MPI_Win_free(&window);
}

CASE_WITHOUT_DEVICE(check_results)
{
	MPI_Init(NULL, NULL);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &ranks);
	left = (rank + ranks - 1) % ranks;
	right = (rank + 1) % ranks;
	for (int i = 0; i < WORDS; i++)
		outgoing[i] = word(rank, i);

	for (int count = 1; count <= WORDS; count *= 16) {
		pass_around(count);
		all_reduce(count);
	}
	/* First from mappings of their own, and then from a heap that is trimmed. */
	FOR_EACH(int, threshold, 4096, 4096, 4096, 4 << 20, 4 << 20, 4 << 20) {
		CHECK(mallopt(M_MMAP_THRESHOLD, threshold));
		pass_around_in_new_buffers();
	}
	one_sided();
	printf("rank %d of %d is right\n", rank, ranks);
	MPI_Finalize();
}
