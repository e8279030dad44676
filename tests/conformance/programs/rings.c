/* Cases that look at the provider's rings, or forge what a faulty card would write there. */
#include <endian.h>

#include "support/work.h"

enum { CQE_BYTES = 32, CQE_LENGTH_WORD = 5, ODD_LENGTH = 0x3a57, UNKNOWN_QPN = 0x3f00 };

/* Searches the process's anonymous memory, which holds the rings of any provider. */
static uint8_t *find_in_memory(size_t alignment, bool (*matches)(const uint8_t *, const void *), const void *key)
{
	FILE *maps = MUST(fopen("/proc/self/maps", "r"));
	uint8_t *start, *end, *found = NULL;
	char line[512], rights[5];
	unsigned long inode;

	while (!found && fgets(line, sizeof line, maps)) {
		CHECK_EQ(sscanf(line, "%p-%p %4s %*x %*s %lu", (void **)&start, (void **)&end, rights, &inode), 4);
		if (strcmp(rights, "rw-p") || inode || strstr(line, "[stack]"))
			continue;
		for (uint8_t *at = start; !found && at + CQE_BYTES <= end; at += alignment)
			if (matches(at, key))
				found = at;
	}
	fclose(maps);
	return MUST(found);
}

/* Both families keep the QP number and the length in the same words. */
static bool is_marked_cqe(const uint8_t *at, const void *qp)
{
	const uint32_t *words = (const uint32_t *)at;

	return (be32toh(words[0]) & 0xffffff) == ((const struct ibv_qp *)qp)->qp_num &&
	       be32toh(words[CQE_LENGTH_WORD]) == ODD_LENGTH;
}

static void deliver(struct pair p, uint64_t id, uint32_t length)
{
	post_recv(p.b, id, 0, length);
	post_send(p.a, id, 0, length);
	EXPECT_OK(p.a->send_cq, id);
}

/* Completes a receive, and returns its unpolled CQE. */
static uint8_t *pending_cqe(struct pair p, uint64_t id)
{
	uint32_t *cqe;

	deliver(p, id, ODD_LENGTH);
	cqe = (uint32_t *)find_in_memory(CQE_BYTES, is_marked_cqe, p.b->qp);
	cqe[CQE_LENGTH_WORD] = 0;
	return (uint8_t *)cqe;
}

CASE(good_completions_before_an_unknown_qp_are_reported)
{
	struct pair p = PAIR();
	struct ibv_wc wc[8];

	deliver(p, 1, 8);
	deliver(p, 2, 8);
	*(uint32_t *)pending_cqe(p, 3) = htobe32(UNKNOWN_QPN);
	CHECK_EQ(ibv_poll_cq(p.b->recv_cq, COUNT(wc), wc), 2);
	CHECK(wc[0].wr_id == 1 && wc[1].wr_id == 2);
	CHECK_THAT(ibv_poll_cq(p.b->recv_cq, COUNT(wc), wc), <, 0);
	EXPECT_EMPTY(p.b->recv_cq);
}

/* The test that runs this looks at the standard output. */
CASE(local_qp_operation_error)
{
	enum { SYNDROME = 2, MLX4_ERROR = 0x1e, MTHCA_RECEIVE_ERROR = 0xfe };
	struct pair p = PAIR(.srq = make_srq(4, 1));
	uint8_t *cqe = pending_cqe(p, 1);

	if (dev.is_mlx4) {
		cqe[27] = SYNDROME;
		cqe[31] = (cqe[31] & 0xe0) | MLX4_ERROR;
	} else {
		cqe[16] = SYNDROME;
		cqe[28] = MTHCA_RECEIVE_ERROR;
	}
	EXPECT(p.b->recv_cq, 1, IBV_WC_LOC_QP_OP_ERR);
}

/* Random bytes, mostly under the right QP number. The entry stays software's. */
static void spoil(uint8_t *cqe)
{
	const uint8_t owner_bit = 0x80, owner = cqe[CQE_BYTES - 1] & owner_bit;

	for (int i = random() % 8 ? 4 : 0; i < CQE_BYTES; i++)
		if (random() % 4)
			cqe[i] = random() % 4 ? random() : 0xff;
	cqe[CQE_BYTES - 1] = (cqe[CQE_BYTES - 1] & ~owner_bit) | owner;
}

CASE(garbage_cqes_harm_no_other_queue)
{
	struct pair bystander = PAIR();
	struct ibv_wc wc[4];

	srandom(1);
	for (int round = 0; round < 200; round++) {
		struct ibv_srq *srq = round % 2 ? make_srq(4, 1) : NULL;
		struct pair p = PAIR(.depth = 4, .srq = srq, .bytes = 16384);

		trying("round %d", round);
		spoil(pending_cqe(p, 1));
		/* Every third is met by the cleaning of the CQ instead. */
		if (round % 3)
			CHECK_THAT(ibv_poll_cq(p.b->recv_cq, COUNT(wc), wc), <=, COUNT(wc));
		free_pair(p);
		if (srq)
			OK(ibv_destroy_srq(srq));
	}
	CHECK_TRAFFIC(bystander.a);
}

static bool is_address_vector(const uint8_t *at, const void *address)
{
	const struct ibv_ah_attr *attr = address;

	return at[0] == PORT && be16toh(*(const uint16_t *)(at + 6)) == attr->dlid && !memcmp(at + 16, &attr->grh.dgid, 16);
}

/* InfiniHost's codes are not the verbs values. The high half of the byte is the largest message. */
CASE(static_rate_is_a_card_code)
{
	enum { RATE_BYTE = 10, HIGHEST_CODE = 3, MESSAGE_2048 = 3 };

	FOR_EACH(int, rate, IBV_RATE_MAX, IBV_RATE_2_5_GBPS, IBV_RATE_10_GBPS, IBV_RATE_40_GBPS, IBV_RATE_100_GBPS) {
		struct ibv_ah_attr address = global_address();
		uint8_t *vector;

		trying("rate %d", rate);
		address.static_rate = rate;
		address.grh.dgid.raw[8] = ~rate;
		MUST(ibv_create_ah(dev.pd, &address));
		vector = find_in_memory(4, is_address_vector, &address);
		CHECK_EQ(vector[RATE_BYTE] >> 4, MESSAGE_2048);
		CHECK_THAT(vector[RATE_BYTE] & 0xf, <=, HIGHEST_CODE);
	}
}
