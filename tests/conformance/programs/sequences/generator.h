/*
 * Seeded, valid traffic between two QPs. All of it lies in one region at a fixed address, so that
 * the same seed gives the same requests in every run.
 */
#pragma once

#include <sys/mman.h>

#include "../support/work.h"

enum { MOST_ENTRIES = 32, MOST_READ_ENTRIES = 30, LONGEST_LIST = 600, LONGEST_ENTRY = 30, RECEIVE_BYTES = 1100 };
/* The region's thirds: only read; written by receives, reads and atomics; reached by rkey. */
enum { AREA = 128 * 1024, SOURCE = 0, SINK = AREA, TARGET = 2 * AREA, REGION_BYTES = 3 * AREA };

static struct ibv_mr *region;
static unsigned short random_state[3];

struct batch {
	int sends, receives, signaled;
	struct ibv_send_wr send[LONGEST_LIST + 1];
	struct ibv_recv_wr receive[LONGEST_LIST + 1];
	struct ibv_sge gather[LONGEST_LIST + 1][MOST_ENTRIES], scatter[LONGEST_LIST][MOST_ENTRIES];
};

static uint32_t below(uint32_t bound)
{
	return nrand48(random_state) % bound;
}

static uint32_t between(uint32_t least, uint32_t most)
{
	return least + below(most - least + 1);
}

static bool one_in(uint32_t chances)
{
	return below(chances) == 0;
}

static uint32_t lesser(uint32_t a, uint32_t b)
{
	return a < b ? a : b;
}

/* Call this before anything else is registered, so that the key is the same on every provider. */
static void start_generator(unsigned short seed)
{
	void *const address = (void *)0x201234560000;
	int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE;

	random_state[2] = seed;
	CHECK(mmap(address, REGION_BYTES, PROT_READ | PROT_WRITE, flags, -1, 0) == address);
	fill(address, REGION_BYTES, seed);
	region = MUST(ibv_reg_mr(dev.pd, address, REGION_BYTES, ALL_RIGHTS));
}

static uint64_t place_in(size_t area)
{
	return (uintptr_t)region->addr + area + below(AREA - 2 * RECEIVE_BYTES);
}

/* Cuts `total` bytes into `count` entries, none of them empty. */
static void scatter_bytes(struct ibv_sge *list, uint32_t count, uint32_t total, size_t area)
{
	for (uint32_t left = count; left; left--) {
		uint32_t length = left == 1 ? total : between(1, lesser(total - left + 1, 2 * total / left));

		*list++ = (struct ibv_sge){ place_in(area), length, region->lkey };
		total -= length;
	}
}

/* Often one, since providers have paths of their own for that. */
static uint32_t entry_count(uint32_t least, uint32_t most)
{
	return one_in(3) ? 1 : between(least, most);
}

static enum ibv_wr_opcode any_opcode(enum ibv_qp_type type)
{
	static const enum ibv_wr_opcode opcodes[] = {
		IBV_WR_SEND, IBV_WR_SEND_WITH_IMM, IBV_WR_RDMA_WRITE, IBV_WR_RDMA_WRITE_WITH_IMM,
		IBV_WR_RDMA_READ, IBV_WR_ATOMIC_CMP_AND_SWP, IBV_WR_ATOMIC_FETCH_AND_ADD,
	};

	return opcodes[below(type == IBV_QPT_UD ? 2 : type == IBV_QPT_UC ? 4 : COUNT(opcodes))];
}

static void make_atomic(struct ibv_send_wr *wr)
{
	wr->wr.atomic.remote_addr = place_in(TARGET) & ~7ul;
	wr->wr.atomic.rkey = region->rkey;
	wr->wr.atomic.compare_add = (uint64_t)below(INT32_MAX) << 20;
	wr->wr.atomic.swap = ~wr->wr.atomic.compare_add;
	wr->num_sge = 1;
	scatter_bytes(wr->sg_list, 1, sizeof(uint64_t), SINK);
}

static void make_transfer(const struct options *options, struct ibv_send_wr *wr)
{
	bool is_read = wr->opcode == IBV_WR_RDMA_READ;
	uint32_t count = entry_count(0, lesser(options->sges, is_read ? MOST_READ_ENTRIES : MOST_ENTRIES));
	uint32_t total = between(count, count * LONGEST_ENTRY);

	if (!is_read && options->inline_bytes && one_in(2)) {
		wr->send_flags |= IBV_SEND_INLINE;
		total = one_in(8) ? options->inline_bytes : between(1, options->inline_bytes);
		count = lesser(count, total);
	}
	if (options->type != IBV_QPT_UD) {
		wr->wr.rdma.remote_addr = place_in(TARGET);
		wr->wr.rdma.rkey = region->rkey;
	}
	wr->num_sge = count;
	scatter_bytes(wr->sg_list, count, total, is_read ? SINK : SOURCE);
}

static void add_receive(struct batch *batch, const struct end *to, uint64_t id)
{
	struct ibv_sge *list = batch->scatter[batch->receives];
	uint32_t count = entry_count(1, to->options.sges);

	scatter_bytes(list, count, RECEIVE_BYTES, SINK);
	batch->receive[batch->receives++] = (struct ibv_recv_wr){ .wr_id = id, .sg_list = list, .num_sge = count };
}

/* A list of `count` sends that ends in a signalled one, and the list of receives that they need. */
static struct batch *make_batch(const struct end *from, int count)
{
	static struct batch batch;
	static uint64_t id;

	batch.sends = count;
	batch.receives = batch.signaled = 0;
	for (int i = 0; i < count; i++) {
		struct ibv_send_wr *wr = &batch.send[i];

		*wr = request(from, any_opcode(from->options.type), ++id, batch.gather[i], 0);
		wr->send_flags = i == count - 1 || one_in(2) ? IBV_SEND_SIGNALED : 0;
		wr->send_flags |= one_in(4) ? IBV_SEND_SOLICITED : 0;
		wr->send_flags |= from->options.type == IBV_QPT_RC && one_in(6) ? IBV_SEND_FENCE : 0;
		wr->imm_data = below(INT32_MAX);
		if (wr->opcode == IBV_WR_ATOMIC_CMP_AND_SWP || wr->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD)
			make_atomic(wr);
		else
			make_transfer(&from->options, wr);
		if (wr->opcode == IBV_WR_SEND || wr->opcode == IBV_WR_SEND_WITH_IMM || wr->opcode == IBV_WR_RDMA_WRITE_WITH_IMM)
			add_receive(&batch, from->peer, ++id);
		batch.signaled += from->options.signal_all || wr->send_flags & IBV_SEND_SIGNALED;
	}
	CHAIN(batch.send, batch.sends);
	CHAIN(batch.receive, batch.receives);
	return &batch;
}

/* Two ends with the same options, of which the second may receive through an SRQ. */
static struct pair make_pair(struct options options, bool shared)
{
	struct end *a = make_end(options);

	if (shared) {
		options.sges = lesser(options.sges, dev.limits.max_srq_sge);
		options.srq = make_srq(options.depth, options.sges);
	}
	return connect_ends(a, make_end(options));
}

static void destroy_pair(struct pair pair)
{
	struct ibv_srq *srq = pair.b->options.srq;

	free_pair(pair);
	if (srq)
		OK(ibv_destroy_srq(srq));
}
