/*
 * Traffic for a capture. For each packet that the InfiniBand specification makes of a request, a
 * case prints a line with the fields that Wireshark must find in it.
 */
#include <arpa/inet.h>
#include <fcntl.h>

#include "support/work.h"

enum { MTU = 1024, BYTES = 1 << 20, PSN_MASK = 0xffffff, FIRST_PSN = PSN_MASK - 5, IMMEDIATE = 0x1a2b3c4d };
enum { ACK = 0x1f, RNR_NAK = 0x20, INVALID_REQUEST = 0x61, ACCESS_ERROR = 0x62, OPERATIONAL_ERROR = 0x63 };
enum { READ_REQUEST = 12, ACKNOWLEDGE = 17, ATOMIC_ACKNOWLEDGE = 18, COMPARE_SWAP = 19, FETCH_ADD = 20 };
enum place { FIRST, MIDDLE, LAST, ONLY };

static const uint8_t read_responses[] = { 13, 14, 15, 16 };
static const uint8_t opcodes[][4] = {
	[IBV_WR_SEND] = { 0, 1, 2, 4 },	       [IBV_WR_SEND_WITH_IMM] = { 0, 1, 3, 5 },
	[IBV_WR_RDMA_WRITE] = { 6, 7, 8, 10 }, [IBV_WR_RDMA_WRITE_WITH_IMM] = { 6, 7, 9, 11 },
	[IBV_WR_SEND_WITH_INV] = { 0, 1, 22, 23 },
};
static const uint8_t services[] = { [IBV_QPT_RC] = 0, [IBV_QPT_UC] = 0x20, [IBV_QPT_UD] = 0x60, [IBV_QPT_XRC_SEND] = 0xa0 };

/* The connection that is being described. */
static struct end *from, *to;
static struct ibv_ah_attr address;
static uint32_t psn, msn, destination, srq_number;

#define FIELD(name, value) printf(" " name "=%lu", (unsigned long)(value))

/* Wireshark leaves all that follows an XRC packet's BTH in one field. */
static const char *past_bth(const char *name)
{
	return from && from->options.type == IBV_QPT_XRC_SEND ? "vendor" : name;
}

static void hex_field(const char *name, uint64_t value, int bytes)
{
	printf(" %s=%0*lx", past_bth(name), 2 * bytes, value);
}

static void header_field(const char *name, uint64_t value, int bytes)
{
	if (past_bth(name) == name)
		printf(" %s=%lu", name, value);
	else
		hex_field(name, value, bytes);
}

static void bytes_field(const char *name, const uint8_t *bytes, uint32_t length, uint32_t padding)
{
	printf(" %s=", past_bth(name));
	for (uint32_t i = 0; i < length + padding; i++)
		printf("%02x", i < length ? bytes[i] : 0);
}

static void begin_packet(uint8_t opcode, uint32_t qpn, uint32_t number)
{
	char text[INET6_ADDRSTRLEN];

	printf("\npacket");
	if (dev.is_ethernet) {
		FIELD("eth.type", 0x8915);
	} else {
		FIELD("lrh.slid", dev.port.lid);
		FIELD("lrh.dlid", address.dlid);
	}
	printf(" grh.dgid=%s", address.is_global ? inet_ntop(AF_INET6, &address.grh.dgid, text, sizeof text) : "");
	FIELD("bth.opcode", services[from->options.type] | opcode);
	FIELD("bth.p_key", 0xffff);
	FIELD("bth.destqp", qpn);
	FIELD("bth.psn", number & PSN_MASK);
}

static void begin_request(uint8_t opcode, uint32_t number)
{
	begin_packet(opcode, destination, number);
	if (from->options.type == IBV_QPT_XRC_SEND)
		header_field("xrceth.srq", srq_number, 4);
	if (from->options.type == IBV_QPT_UD) {
		FIELD("deth.q_key", QKEY);
		FIELD("deth.srcqp", from->qp->qp_num);
	}
}

static void reth(const struct ibv_send_wr *wr)
{
	header_field("reth.va", wr->wr.rdma.remote_addr, 8);
	header_field("reth.r_key", wr->wr.rdma.rkey, 4);
	header_field("reth.dmalen", wr->sg_list->length, 4);
}

static void aeth(uint8_t syndrome)
{
	header_field("aeth.syndrome", syndrome, 1);
	header_field("aeth.msn", msn, 3);
}

static void answer(uint8_t opcode, uint32_t number, uint8_t syndrome)
{
	begin_packet(opcode, from->qp->qp_num, number);
	aeth(syndrome);
}

static uint32_t packets_in(uint32_t length)
{
	return length ? (length + MTU - 1) / MTU : 1;
}

static enum place place_of(uint32_t index, uint32_t length)
{
	return packets_in(length) == 1 ? ONLY : !index ? FIRST : index + 1 < packets_in(length) ? MIDDLE : LAST;
}

static void payload(const uint8_t *message, uint32_t index, uint32_t length)
{
	uint32_t left = length - index * MTU, bytes = left < MTU ? left : MTU;

	FIELD("bth.padcnt", -bytes % 4);
	bytes_field("data.data", message + index * MTU, bytes, -bytes % 4);
}

static void describe_send_or_write(const struct ibv_send_wr *wr)
{
	bool is_write = wr->opcode == IBV_WR_RDMA_WRITE || wr->opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
	uint32_t length = wr->sg_list->length;

	for (uint32_t i = 0; i < packets_in(length); i++) {
		bool is_last = place_of(i, length) >= LAST;

		begin_request(opcodes[wr->opcode][place_of(i, length)], psn + i);
		FIELD("bth.se", is_last && wr->send_flags & IBV_SEND_SOLICITED);
		if (is_write && !i)
			reth(wr);
		if (is_last && (wr->opcode == IBV_WR_SEND_WITH_IMM || wr->opcode == IBV_WR_RDMA_WRITE_WITH_IMM))
			hex_field("immdt", IMMEDIATE, 4);
		if (is_last && wr->opcode == IBV_WR_SEND_WITH_INV)
			hex_field("ieth", wr->invalidate_rkey, 4);
		payload(from->buf, i, length);
	}
}

static void describe_read(const struct ibv_send_wr *wr)
{
	uint32_t length = wr->sg_list->length;

	begin_request(READ_REQUEST, psn);
	reth(wr);
	msn++;
	for (uint32_t i = 0; i < packets_in(length); i++) {
		begin_packet(read_responses[place_of(i, length)], from->qp->qp_num, psn + i);
		if (place_of(i, length) != MIDDLE)
			aeth(ACK);
		payload(to->buf, i, length);
	}
}

static void carry_out(struct ibv_send_wr wr, enum ibv_wc_status status)
{
	wr.qp_type.xrc.remote_srqn = srq_number;
	OK(try_post(from, wr));
	EXPECT(from->send_cq, 1, status);
}

static uint32_t key_to_invalidate(void)
{
	struct ibv_mw *window = MUST(ibv_alloc_mw(dev.pd, IBV_MW_TYPE_2));
	struct ibv_send_wr wr = request(to, IBV_WR_BIND_MW, 3, NULL, 0);

	wr.bind_mw.mw = window;
	wr.bind_mw.rkey = ibv_inc_rkey(window->rkey);
	wr.bind_mw.bind_info = (struct ibv_mw_bind_info){ to->mr, (uintptr_t)to->buf, 8, IBV_ACCESS_REMOTE_READ };
	OK(try_post(to, wr));
	EXPECT_OK(to->send_cq, 3);
	return wr.bind_mw.rkey;
}

static void transfer(enum ibv_wr_opcode opcode, uint32_t length)
{
	struct ibv_sge entry = sge(from, 0, length);
	struct ibv_send_wr wr = request(from, opcode, 1, &entry, length > 0);
	bool takes_a_receive = opcode != IBV_WR_RDMA_WRITE && opcode != IBV_WR_RDMA_READ;
	bool is_reliable = from->options.type == IBV_QPT_RC || from->options.type == IBV_QPT_XRC_SEND;

	fill(opcode == IBV_WR_RDMA_READ ? to->buf : from->buf, length, psn);
	wr.imm_data = opcode == IBV_WR_SEND_WITH_INV ? key_to_invalidate() : htonl(IMMEDIATE);
	if (takes_a_receive) {
		wr.send_flags |= length % 2 ? IBV_SEND_SOLICITED : 0;
		post_recv(to, 2, 0, BYTES);
	}
	if (opcode == IBV_WR_RDMA_READ) {
		describe_read(&wr);
	} else {
		describe_send_or_write(&wr);
		msn++;
		if (is_reliable)
			answer(ACKNOWLEDGE, psn + packets_in(length) - 1, ACK);
	}
	psn += packets_in(length);
	carry_out(wr, IBV_WC_SUCCESS);
	if (takes_a_receive)
		EXPECT_OK(to->recv_cq, 2);
}

static void transfer_all_lengths(enum ibv_wr_opcode opcode)
{
	FOR_EACH(uint32_t, length, 13, 62, MTU, MTU + 2, 3 * MTU - 1)
		transfer(opcode, length);
}

static void atomic(enum ibv_wr_opcode opcode)
{
	const uint64_t old = 0x0102030405060708, operand = 0x1112131415161718;
	bool is_swap = opcode == IBV_WR_ATOMIC_CMP_AND_SWP;
	struct ibv_sge entry = sge(from, 0, sizeof old);
	struct ibv_send_wr wr = request(from, opcode, 1, &entry, 1);

	memcpy(to->buf, &old, sizeof old);
	wr.wr.atomic.compare_add = is_swap ? old : operand;
	wr.wr.atomic.swap = operand;
	begin_request(is_swap ? COMPARE_SWAP : FETCH_ADD, psn);
	header_field("reth.va", wr.wr.atomic.remote_addr, 8);
	header_field("reth.r_key", wr.wr.atomic.rkey, 4);
	header_field("atomiceth.swapdt", operand, 8);
	header_field("atomiceth.cmpdt", is_swap ? old : 0, 8);
	msn++;
	answer(ATOMIC_ACKNOWLEDGE, psn++, ACK);
	header_field("atomicacketh.origremdt", old, 8);
	carry_out(wr, IBV_WC_SUCCESS);
}

static void describe(struct pair pair)
{
	from = pair.a;
	to = pair.b;
	address = local_address();
	destination = to->qp->qp_num;
	psn = FIRST_PSN;
	msn = 0;
}

#define SIDE(...) .bytes = BYTES, .send_psn = FIRST_PSN, .recv_psn = FIRST_PSN, __VA_ARGS__

static void sends_and_writes(void)
{
	FOR_EACH(int, opcode, IBV_WR_SEND, IBV_WR_SEND_WITH_IMM, IBV_WR_RDMA_WRITE, IBV_WR_RDMA_WRITE_WITH_IMM)
		transfer_all_lengths(opcode);
}

static void reads_and_atomics(void)
{
	transfer_all_lengths(IBV_WR_RDMA_READ);
	atomic(IBV_WR_ATOMIC_CMP_AND_SWP);
	atomic(IBV_WR_ATOMIC_FETCH_AND_ADD);
}

CASE(reliable)
{
	describe(PAIR(SIDE(.region_rights = ALL_RIGHTS | (dev.is_mlx4 ? IBV_ACCESS_MW_BIND : 0))));
	sends_and_writes();
	reads_and_atomics();
	if (dev.is_mlx4)
		transfer_all_lengths(IBV_WR_SEND_WITH_INV);
}

CASE(unreliable)
{
	describe(PAIR(SIDE(.type = IBV_QPT_UC)));
	sends_and_writes();
}

CASE(xrc)
{
	struct ibv_xrcd_init_attr domain = { IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, -1, O_CREAT };
	struct ibv_xrcd *xrcd = MUST(ibv_open_xrcd(dev.context, &domain));
	struct end *target = make_end_without_qp(OPTIONS(SIDE(.type = IBV_QPT_XRC_RECV)));
	struct ibv_qp_init_attr_ex qp = { .qp_type = IBV_QPT_XRC_RECV, .comp_mask = IBV_QP_INIT_ATTR_XRCD, .xrcd = xrcd };
	struct ibv_srq_init_attr_ex srq = {
		.attr = { .max_wr = 7, .max_sge = 1 },
		.comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ | IBV_SRQ_INIT_ATTR_PD,
		.srq_type = IBV_SRQT_XRC, .xrcd = xrcd, .cq = target->recv_cq, .pd = dev.pd,
	};

	target->qp = MUST(ibv_create_qp_ex(dev.context, &qp));
	target->options.srq = MUST(ibv_create_srq_ex(dev.context, &srq));
	OK(ibv_get_srq_num(target->options.srq, &srq_number));
	describe(connect_ends(END(SIDE(.type = IBV_QPT_XRC_SEND)), target));
	sends_and_writes();
	reads_and_atomics();
}

static void datagrams_to(struct ibv_ah_attr target)
{
	address = target;
	from->ah = MUST(ibv_create_ah(dev.pd, &address));
	FOR_EACH(int, opcode, IBV_WR_SEND, IBV_WR_SEND_WITH_IMM)
		FOR_EACH(uint32_t, length, 13, 62, MTU)
			transfer(opcode, length);
}

CASE(datagrams)
{
	enum { GROUP_LID = 0xc001, GROUP_QPN = 0xffffff };
	struct ibv_ah_attr group = global_address();
	struct ibv_qp *member;

	describe(PAIR(SIDE(.type = IBV_QPT_UD)));
	datagrams_to(local_address());
	datagrams_to(global_address());

	group.dlid = GROUP_LID;
	group.grh.dgid = (union ibv_gid){ .raw = { 0xff, 0x0e, [15] = 7 } };
	member = to->qp;
	OK(ibv_attach_mcast(member, &group.grh.dgid, GROUP_LID));
	from->peer = &(struct end){ .qp = &(struct ibv_qp){ .qp_num = destination = GROUP_QPN } };
	datagrams_to(group);
}

CASE(short_messages)
{
	FOR_EACH(uint32_t, length, 0, 1, 12) {
		describe(PAIR(SIDE()));
		FOR_EACH(int, opcode, IBV_WR_SEND, IBV_WR_RDMA_WRITE_WITH_IMM, IBV_WR_RDMA_READ)
			transfer(opcode, length);
		describe(PAIR(SIDE(.type = IBV_QPT_UD)));
		transfer(IBV_WR_SEND, length);
	}
}

CASE(raw_frame)
{
	const uint8_t header[] = { 2, 0, 0, 0, 0, 1, 2, 0, 0, 0, 0, 9, 0x88, 0xb5 };
	struct end *end = END(.type = IBV_QPT_RAW_PACKET);

	bring_up(end, end);
	memcpy(end->buf, header, sizeof header);
	fill(end->buf + sizeof header, 60, 1);
	post_send(end, 1, 0, sizeof header + 60);
	EXPECT_OK(end->send_cq, 1);
	printf("packet eth.dst=02:00:00:00:00:01 eth.src=02:00:00:00:00:09");
	bytes_field("data.data", end->buf + sizeof header, 60, 0);
}

/* The card moves these in several steps. */
CASE(long_messages)
{
	describe(PAIR(SIDE()));
	transfer(IBV_WR_RDMA_READ, 600 * MTU + 1);
	describe(PAIR(SIDE(.type = IBV_QPT_UC)));
	transfer(IBV_WR_RDMA_WRITE_WITH_IMM, 600 * MTU + 1);
}

/* Each of the `tries` gets the NAK, or no answer if that is 0. */
static void refused(enum ibv_wr_opcode opcode, int tries, uint8_t nak, enum ibv_wc_status status)
{
	struct ibv_sge entry = sge(from, 0, 64);
	struct ibv_send_wr wr = request(from, opcode, 1, &entry, 1);

	fill(from->buf, entry.length, status);
	while (tries--) {
		describe_send_or_write(&wr);
		if (nak)
			answer(ACKNOWLEDGE, psn, nak);
	}
	carry_out(wr, status);
}

CASE(naks_and_retries)
{
	describe(PAIR(SIDE(.rnr_retries = 2, .rnr_timer = 5)));
	transfer(IBV_WR_SEND, 61);
	refused(IBV_WR_SEND, 3, RNR_NAK | 5, IBV_WC_RNR_RETRY_EXC_ERR);

	describe(PAIR(SIDE(.timeout = 8, .retries = 3)));
	OK(ibv_destroy_qp(to->qp));
	refused(IBV_WR_SEND, 4, 0, IBV_WC_RETRY_EXC_ERR);

	describe(PAIR(SIDE(.region_rights = IBV_ACCESS_LOCAL_WRITE)));
	refused(IBV_WR_RDMA_WRITE, 1, ACCESS_ERROR, IBV_WC_REM_ACCESS_ERR);

	describe(PAIR(SIDE()));
	post_recv(to, 2, 0, 8);
	refused(IBV_WR_SEND, 1, INVALID_REQUEST, IBV_WC_REM_INV_REQ_ERR);

	describe(PAIR(SIDE(.region_rights = 0)));
	post_recv(to, 2, 0, 64);
	refused(IBV_WR_SEND, 1, OPERATIONAL_ERROR, IBV_WC_REM_OP_ERR);
}

CASE(a_list_of_writes)
{
	struct pair p = PAIR(.depth = 64, .timeout = 8);
	struct ibv_sge entry = sge(p.a, 0, 64);
	struct ibv_send_wr list[64], *bad;

	for (int i = 0; i < COUNT(list); i++)
		list[i] = request(p.a, IBV_WR_RDMA_WRITE, i, &entry, 1);
	CHAIN(list, COUNT(list));
	OK(try_post_list(p.a, list, &bad));
	for (int i = 0; i < COUNT(list); i++)
		EXPECT_OK(p.a->send_cq, i);
}

CASE(one_huge_write)
{
	enum { HUGE = 4 << 20 };
	struct pair p = PAIR(.bytes = HUGE);

	post(p.a, IBV_WR_RDMA_WRITE, 1, 0, HUGE);
	puts("posted");
	fflush(stdout);
	CHECK(scanf("%*s") != EOF);
	EXPECT_OK(p.a->send_cq, 1);
}
