/*
 * Posts the requests of tests/fixtures, and prints each as its fixture reads. Sends go to QPs in
 * the error state, which the card decodes and flushes, so their keys and addresses can be constants.
 */
#include <endian.h>
#include <sys/mman.h>

#include "support/work.h"

enum { UNIT = 16, CHUNK = 64, INLINE_HEADER = 4, MOST_ENTRIES = 64, DEPTH = 3 };
enum { FIRST_LKEY = 0x1a2b00, FIRST_LENGTH = 0x41, ENTRY_SPACING = 0x1010 };

static uint8_t *const SOURCE = (uint8_t *)0x201234560000;

static const char *const TYPES[] = {
	[IBV_QPT_RC] = "rc", [IBV_QPT_UC] = "uc", [IBV_QPT_UD] = "ud",
	[IBV_QPT_XRC_SEND] = "xrc", [IBV_QPT_RAW_PACKET] = "raw",
};

static const char *const OPCODES[] = {
	[IBV_WR_SEND] = "send", [IBV_WR_SEND_WITH_IMM] = "send_imm", [IBV_WR_SEND_WITH_INV] = "send_inv",
	[IBV_WR_RDMA_WRITE] = "write", [IBV_WR_RDMA_WRITE_WITH_IMM] = "write_imm", [IBV_WR_RDMA_READ] = "read",
	[IBV_WR_ATOMIC_CMP_AND_SWP] = "compare_swap", [IBV_WR_ATOMIC_FETCH_AND_ADD] = "fetch_add",
	[IBV_WR_LOCAL_INV] = "local_inv", [IBV_WR_BIND_MW] = "bind",
};

/* The QP that requests go to, and the window that binds name. */
static struct end *end;
static struct ibv_mw *window;

static void map_source(void)
{
	enum { BYTES = 4096, PERIOD = 251 };

	CHECK(mmap(SOURCE, BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0) == SOURCE);
	for (int i = 0; i < BYTES; i++)
		SOURCE[i] = i % PERIOD + 1;
}

static void make_entries(struct ibv_sge *list, int count)
{
	for (int i = 0; i < count; i++)
		list[i] = (struct ibv_sge){ (uintptr_t)SOURCE + i * ENTRY_SPACING, FIRST_LENGTH + i, FIRST_LKEY + i };
}

static void describe_queue(const char *queue, uint32_t number, struct options options)
{
	printf("%s type=%s number=%#x depth=%u sges=%u inline=%u%s\n", queue, TYPES[options.type], number,
	       options.depth, options.sges, options.inline_bytes, options.signal_all ? " signal_all" : "");
}

static void start_qp(struct options options)
{
	struct ibv_qp_attr error = { .qp_state = IBV_QPS_ERR };

	end = make_end(options);
	move_to(end, IBV_QPS_INIT);
	OK(ibv_modify_qp(end->qp, &error, IBV_QP_STATE));
	describe_queue("sq", end->qp->qp_num, options);
}

#define START_QP(...) start_qp(OPTIONS(.depth = DEPTH, __VA_ARGS__))

static void use_path(bool global)
{
	struct ibv_ah_attr path = global ? global_address() : local_address();

	path.sl = 5;
	if (!dev.is_ethernet) {
		path.dlid = 0x1234;
		path.src_path_bits = 3;
		path.grh.dgid.global.interface_id = htobe64(0x0102030405060708);
	}
	printf("path port=%u dlid=%#x sl=%u path_bits=%u", path.port_num, path.dlid, path.sl, path.src_path_bits);
	if (global) {
		path.grh.hop_limit = 0x3f;
		path.grh.traffic_class = 0x9c;
		path.grh.flow_label = 0xabcde;
		printf(" hop_limit=%u class=%#x flow=%#x gid_prefix=%#lx gid_id=%#lx", path.grh.hop_limit,
		       path.grh.traffic_class, path.grh.flow_label, be64toh(path.grh.dgid.global.subnet_prefix),
		       be64toh(path.grh.dgid.global.interface_id));
	}
	putchar('\n');
	end->ah = MUST(ibv_create_ah(dev.pd, &path));
}

static void set_operands(struct ibv_send_wr *wr)
{
	const uint64_t address = 0x1122334455667788;
	const uint32_t rkey = 0x99aabbcc;

	switch (wr->opcode) {
	case IBV_WR_RDMA_WRITE:
	case IBV_WR_RDMA_WRITE_WITH_IMM:
	case IBV_WR_RDMA_READ:
		printf(" address=%#lx rkey=%#x", wr->wr.rdma.remote_addr = address, wr->wr.rdma.rkey = rkey);
		break;
	case IBV_WR_ATOMIC_CMP_AND_SWP:
		printf(" swap=%#lx", wr->wr.atomic.swap = 0xa1a2a3a4a5a6a7a8);
		/* fall through */
	case IBV_WR_ATOMIC_FETCH_AND_ADD:
		printf(" operand=%#lx", wr->wr.atomic.compare_add = 0xb1b2b3b4b5b6b7b8);
		printf(" address=%#lx rkey=%#x", wr->wr.atomic.remote_addr = address, wr->wr.atomic.rkey = rkey);
		break;
	case IBV_WR_SEND_WITH_INV:
	case IBV_WR_LOCAL_INV:
		printf(" rkey=%#x", wr->invalidate_rkey = rkey);
		break;
	default:
		break;
	}
}

static void post_described(struct ibv_send_wr wr)
{
	set_operands(&wr);
	if (wr.opcode == IBV_WR_SEND_WITH_IMM || wr.opcode == IBV_WR_RDMA_WRITE_WITH_IMM) {
		wr.imm_data = htobe32(0xc1c2c3c4);
		printf(" imm=%#x", be32toh(wr.imm_data));
	}
	if (end->options.type == IBV_QPT_UD) {
		wr.wr.ud.ah = end->ah;
		printf(" qpn=%#x qkey=%#x", wr.wr.ud.remote_qpn = 0xd1d2d3, wr.wr.ud.remote_qkey = 0x71e2e3e4);
	}
	if (end->options.type == IBV_QPT_XRC_SEND)
		printf(" srq=%#x", wr.qp_type.xrc.remote_srqn = 0xf1f2f3);
	printf("%s%s%s%s\n", wr.send_flags & IBV_SEND_SIGNALED ? " signaled" : "",
	       wr.send_flags & IBV_SEND_SOLICITED ? " solicited" : "", wr.send_flags & IBV_SEND_FENCE ? " fence" : "",
	       wr.send_flags & IBV_SEND_IP_CSUM ? " checksum" : "");
	OK(try_post(end, wr));
	EXPECT(end->send_cq, wr.wr_id, IBV_WC_WR_FLUSH_ERR);
}

static void gather(enum ibv_wr_opcode opcode, int count, int flags)
{
	struct ibv_sge list[MOST_ENTRIES];

	make_entries(list, count);
	printf("%s entries=%d", OPCODES[opcode], count);
	post_described((struct ibv_send_wr){ .opcode = opcode, .sg_list = list, .num_sge = count, .send_flags = flags });
}

static void inline_pieces(enum ibv_wr_opcode opcode, const uint32_t *lengths, int count)
{
	struct ibv_sge list[MOST_ENTRIES];
	uintptr_t next = (uintptr_t)SOURCE;

	printf("%s inline=", OPCODES[opcode]);
	for (int i = 0; i < count; next += lengths[i++]) {
		list[i] = (struct ibv_sge){ .addr = next, .length = lengths[i] };
		printf(i ? ",%u" : "%u", lengths[i]);
	}
	post_described((struct ibv_send_wr){
		.opcode = opcode, .sg_list = list, .num_sge = count, .send_flags = IBV_SEND_INLINE | IBV_SEND_SIGNALED });
}

static void bind(int rights)
{
	struct ibv_mw_bind_info info = { end->mr, 0x1122334455667788, 0x123456789, rights };
	struct ibv_send_wr wr = { .opcode = IBV_WR_BIND_MW, .bind_mw = { window, ibv_inc_rkey(window->rkey), info } };

	printf("%s entries=0 rkey=%#x lkey=%#x address=%#lx length=%#lx access=%#x", OPCODES[wr.opcode],
	       wr.bind_mw.rkey, info.mr->lkey, info.addr, info.length, rights);
	post_described(wr);
}

/* The most inline bytes that fit between `header` bytes of segments and byte `limit` of a WQE. */
static uint32_t inline_room(uint32_t header, uint32_t limit)
{
	uint32_t pieces = dev.is_mlx4 ? (limit - 1) / CHUNK - header / CHUNK + 1 : 1;

	return limit - header - pieces * INLINE_HEADER;
}

static uint32_t largest_wqe(void)
{
	return dev.is_mlx4 ? 63 * UNIT : (dev.limits.max_sge + 4) * UNIT;
}

/* Lengths that end just before, at and just after each 64-byte boundary up to `last`. */
static void around_boundaries(enum ibv_wr_opcode opcode, uint32_t header, uint32_t last)
{
	for (uint32_t limit = (header / CHUNK + 1) * CHUNK; limit <= last; limit += CHUNK)
		FOR_EACH(int, excess, -1, 0, 1)
			inline_pieces(opcode, &(uint32_t){ inline_room(header, limit) + excess }, 1);
	inline_pieces(opcode, &end->options.inline_bytes, 1);
}

static void every_opcode(enum ibv_qp_type type)
{
	bool connected = type != IBV_QPT_UD, reliable = connected && type != IBV_QPT_UC;

	START_QP(.type = type, .sges = 3, .inline_bytes = 130);
	if (!connected)
		use_path(dev.is_ethernet);
	for (int opcode = 0; opcode < COUNT(OPCODES); opcode++) {
		bool is_send = opcode == IBV_WR_SEND || opcode == IBV_WR_SEND_WITH_IMM;
		bool is_atomic = opcode == IBV_WR_ATOMIC_CMP_AND_SWP || opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;
		bool has_response = is_atomic || opcode == IBV_WR_RDMA_READ;

		if ((!connected && !is_send) || (!reliable && has_response) || (!dev.is_mlx4 && opcode >= IBV_WR_LOCAL_INV))
			continue;
		if (opcode == IBV_WR_BIND_MW) {
			FOR_EACH(int, rights, IBV_ACCESS_REMOTE_READ, IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_ZERO_BASED, REMOTE_RIGHTS)
				bind(rights);
			continue;
		}
		if (!is_atomic)
			gather(opcode, 0, IBV_SEND_FENCE);
		if (opcode == IBV_WR_LOCAL_INV)
			continue;
		gather(opcode, 1, IBV_SEND_SIGNALED);
		if (!has_response)
			inline_pieces(opcode, (uint32_t[]){ 10, 50, 70 }, 3);
	}
	gather(IBV_WR_SEND, 3, IBV_SEND_SOLICITED);
	inline_pieces(IBV_WR_SEND, NULL, 0);
	inline_pieces(IBV_WR_SEND, (uint32_t[]){ 1 }, 1);
}

static void largest_requests(enum ibv_qp_type type)
{
	uint32_t header = type == IBV_QPT_UD ? 4 * UNIT : 2 * UNIT;
	int most = dev.limits.max_sge;

	START_QP(.type = type, .sges = most, .inline_bytes = inline_room(header, largest_wqe()), .signal_all = true);
	if (type == IBV_QPT_UD) {
		use_path(true);
		gather(IBV_WR_SEND, most, 0);
		around_boundaries(IBV_WR_SEND, header, largest_wqe());
		return;
	}
	gather(IBV_WR_SEND, most, 0);
	gather(IBV_WR_RDMA_WRITE, most, 0);
	if (type == IBV_QPT_RC) {
		gather(IBV_WR_RDMA_READ, dev.limits.max_sge_rd ?: most, 0);
		around_boundaries(IBV_WR_SEND, UNIT, 5 * CHUNK);
		around_boundaries(IBV_WR_RDMA_WRITE, header, largest_wqe());
	}
}

static void raw_packets(void)
{
	START_QP(.type = IBV_QPT_RAW_PACKET, .sges = 3, .inline_bytes = 130);
	gather(IBV_WR_SEND, 1, IBV_SEND_SIGNALED);
	gather(IBV_WR_SEND, 3, IBV_SEND_IP_CSUM);
	inline_pieces(IBV_WR_SEND, (uint32_t[]){ 14, 46, 70 }, 3);
	inline_pieces(IBV_WR_SEND, (uint32_t[]){ 60 }, 1);
}

/* The card reads a receive WQE when a message needs it, so each gets an empty one. */
static void receives(bool shared, uint32_t sges)
{
	struct ibv_srq *srq = shared ? make_srq(DEPTH, sges) : NULL;
	struct pair pair = connect_ends(END(), END(.depth = DEPTH, .sges = sges, .srq = srq));
	struct ibv_sge list[MOST_ENTRIES];

	describe_queue(shared ? "srq" : "rq", pair.b->qp->qp_num, pair.b->options);
	FOR_EACH(int, count, 1, sges, 0, sges - 1, 1) {
		make_entries(list, count);
		printf("receive entries=%d\n", count);
		OK(try_recv(pair.b, 0, list, count));
		OK(try_post(pair.a, request(pair.a, IBV_WR_RDMA_WRITE_WITH_IMM, 0, NULL, 0)));
		EXPECT_OK(pair.a->send_cq, 0);
		EXPECT_OK(pair.b->recv_cq, 0);
	}
}

CASE(post)
{
	map_source();
	if (dev.is_ethernet) {
		every_opcode(IBV_QPT_UD);
		raw_packets();
		return;
	}
	if (dev.is_mlx4) {
		window = MUST(ibv_alloc_mw(dev.pd, IBV_MW_TYPE_2));
		every_opcode(IBV_QPT_XRC_SEND);
	}
	FOR_EACH(enum ibv_qp_type, type, IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD) {
		every_opcode(type);
		largest_requests(type);
	}
	if (dev.is_mlx4)
		gather(IBV_WR_SEND, 1, IBV_SEND_IP_CSUM);
	receives(false, 3);
	receives(false, dev.limits.max_sge);
	receives(true, 3);
	receives(true, dev.limits.max_srq_sge);
}
