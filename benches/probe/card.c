/* Workloads that measure the software card itself, doorbells included. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "rig.h"
#include "workload.h"

enum {
	MESSAGE_BYTES = 64,
	WRITE_BYTES = 1 << 20,
	DEPTH = 16,
	TIMES_PER_SAMPLE = 51,
	MESSAGE_AREA = BUFFER_BYTES / 2,
	DROPS_PER_LIST = 99,
};

static struct ibv_qp *qp, **qps;
static struct ibv_mr **regions;
static int peer_socket;

static double median_ns(void (*operation)(void))
{
	double times[TIMES_PER_SAMPLE];

	for (unsigned i = 0; i < TIMES_PER_SAMPLE; i++) {
		double start = now_ns();

		operation();
		times[i] = now_ns() - start;
	}
	return median(times, TIMES_PER_SAMPLE);
}

static void transfer(struct ibv_qp *from, enum ibv_wr_opcode opcode, struct ibv_sge source)
{
	struct ibv_send_wr wr = request(opcode, &source);

	post_send(from, &wr);
	await_successes(from->send_cq, 1);
}

static void send_message(void)
{
	transfer(qp, IBV_WR_SEND, local_bytes(0, MESSAGE_BYTES));
}

static void receive_message(void)
{
	await_successes(qp->recv_cq, 1);
	post_receive(qp, local_bytes(MESSAGE_AREA, MESSAGE_BYTES));
}

static uint32_t exchange(uint32_t word)
{
	REQUIRE(write(peer_socket, &word, sizeof(word)) == sizeof(word));
	REQUIRE(read(peer_socket, &word, sizeof(word)) == sizeof(word));
	return word;
}

/* Sleeps between samples, which leaves the CPUs to the other probe. */
static _Noreturn void echo_messages(void)
{
	char wake;

	while (read(peer_socket, &wake, 1) == 1) {
		for (unsigned i = 0; i < TIMES_PER_SAMPLE; i++) {
			receive_message();
			send_message();
		}
	}
	exit(EXIT_SUCCESS);
}

static void round_trip(void)
{
	send_message();
	receive_message();
}

static double time_one_way(void)
{
	REQUIRE(write(peer_socket, "", 1) == 1);
	return median_ns(round_trip) / 2;
}

/* Forks; each of the two processes gets its own context and one end of an RC connection. */
static bool connect_to_new_process(void)
{
	struct qp_shape shape;
	int sockets[2];
	bool is_peer;
	pid_t child;

	REQUIRE(!socketpair(AF_UNIX, SOCK_STREAM, 0, sockets));
	REQUIRE((child = fork()) >= 0);
	is_peer = !child;
	peer_socket = sockets[is_peer];
	close(sockets[!is_peer]);
	pin_to_allowed_cpu(is_peer);

	open_rig();
	shape = shape_of(IBV_QPT_RC, DEPTH, DEPTH);
	qp = create_qp(&shape);
	connect_qp(qp, exchange(qp->qp_num));
	post_receive(qp, local_bytes(MESSAGE_AREA, MESSAGE_BYTES));
	exchange(0);
	return is_peer;
}

struct meter latency(void)
{
	if (connect_to_new_process())
		echo_messages();
	return (struct meter){ .sample = time_one_way };
}

static void write_block(void)
{
	transfer(qp, IBV_WR_RDMA_WRITE, local_bytes(0, WRITE_BYTES));
}

static double time_writes(void)
{
	return median_ns(write_block) / WRITE_BYTES;
}

static struct ibv_qp *create_looped_qp(void)
{
	struct qp_shape shape = shape_of(IBV_QPT_RC, DEPTH, DEPTH);
	struct ibv_qp *looped = create_qp(&shape);

	connect_qp(looped, looped->qp_num);
	return looped;
}

struct meter time_per_byte(void)
{
	open_rig();
	qp = create_looped_qp();
	return (struct meter){ .sample = time_writes };
}

static struct ibv_qp *bulk_qp;
static struct ibv_mr *bulk_region;

/* The longest that a small write takes while another QP moves `count` MiB, from its post on. */
static double time_longest_delay(void)
{
	struct ibv_sge source = { (uintptr_t)bulk_region->addr, bulk_region->length, bulk_region->lkey };
	struct ibv_send_wr wr = request(IBV_WR_RDMA_WRITE, &source);
	double longest = 0, start = now_ns();
	struct ibv_wc wc;

	wr.wr.rdma.remote_addr = source.addr;
	wr.wr.rdma.rkey = bulk_region->rkey;
	post_send(bulk_qp, &wr);
	do {
		double end;

		transfer(qp, IBV_WR_RDMA_WRITE, local_bytes(0, MESSAGE_BYTES));
		end = now_ns();
		if (end - start > longest)
			longest = end - start;
		start = end;
	} while (!ibv_poll_cq(bulk_qp->send_cq, 1, &wc));
	REQUIRE(wc.status == IBV_WC_SUCCESS);
	return longest;
}

struct meter delay_behind_transfer(void)
{
	size_t bytes = (size_t)options.count << 20;
	void *memory = malloc(bytes);

	REQUIRE(memory);
	memset(memory, 1, bytes);
	open_rig();
	qp = create_looped_qp();
	bulk_qp = create_looped_qp();
	REQUIRE(bulk_region = ibv_reg_mr(rig.pd, memory, bytes, ALL_RIGHTS));
	return (struct meter){ .sample = time_longest_delay };
}

/* Each QP has a region, which holds a slot for each of its receives. */
static struct ibv_sge slot(unsigned qp_index, unsigned number)
{
	const struct ibv_mr *region = regions[qp_index];
	uintptr_t offset = number % options.depth * MESSAGE_BYTES;

	return (struct ibv_sge){ (uintptr_t)region->addr + offset, MESSAGE_BYTES, region->lkey };
}

static void post_to_slot(unsigned qp_index, unsigned number)
{
	struct ibv_sge sge = slot(qp_index, number);
	struct ibv_recv_wr wr = { .wr_id = number, .sg_list = &sge, .num_sge = 1 }, *refused;

	REQUIRE(!ibv_post_recv(qps[qp_index], &wr, &refused));
}

static void pass_message(void)
{
	static unsigned passed;
	unsigned sender = scattered(passed++, options.count);
	struct ibv_wc wc;

	transfer(qps[sender], IBV_WR_SEND, slot(sender, 0));
	wc = next_completion(qps[sender ^ 1]->recv_cq);
	REQUIRE(wc.status == IBV_WC_SUCCESS);
	post_to_slot(sender ^ 1, wc.wr_id);
}

static double time_messages(void)
{
	return median_ns(pass_message);
}

struct meter message(void)
{
	size_t region_bytes = options.depth * MESSAGE_BYTES;
	char *memory = calloc(options.count, region_bytes);
	struct qp_shape shape;

	qps = calloc(options.count, sizeof(*qps));
	regions = calloc(options.count, sizeof(*regions));
	REQUIRE(memory && qps && regions && options.count % 2 == 0);
	open_rig();
	share_a_cpu_with_the_card();
	shape = shape_of(IBV_QPT_RC, 1, options.depth);
	for (unsigned i = 0; i < options.count; i++) {
		qps[i] = create_qp(&shape);
		regions[i] = ibv_reg_mr(rig.pd, memory + i * region_bytes, region_bytes, ALL_RIGHTS);
		REQUIRE(regions[i]);
	}
	for (unsigned i = 0; i < options.count; i++) {
		connect_qp(qps[i], qps[i ^ 1]->qp_num);
		for (unsigned number = 0; number < options.depth; number++)
			post_to_slot(i, number);
	}
	for (unsigned i = 0; i < options.count; i++)
		pass_message();
	return (struct meter){ .sample = time_messages };
}

/* Connects a new QP to that of the process behind `peer_socket`, on whichever node it is. */
static void connect_to_peer(void)
{
	static uint16_t own_lid;
	struct qp_shape shape = shape_of(IBV_QPT_RC, DEPTH, 2 * TIMES_PER_SAMPLE);

	own_lid = own_lid ?: rig.address.dlid;
	rig.address.dlid = exchange(own_lid);
	qp = create_qp(&shape);
	connect_qp(qp, exchange(qp->qp_num));
}

/* Sleeps with a sample's receives posted, until it is asked for the next. */
struct meter receiver(void)
{
	peer_socket = STDIN_FILENO;
	open_rig();
	connect_to_peer();
	for (char byte;; await_successes(qp->recv_cq, TIMES_PER_SAMPLE)) {
		for (unsigned i = 0; i < TIMES_PER_SAMPLE; i++)
			post_receive(qp, local_bytes(i * MESSAGE_BYTES, MESSAGE_BYTES));
		REQUIRE(write(peer_socket, "", 1) == 1);
		if (read(peer_socket, &byte, 1) != 1)
			exit(EXIT_SUCCESS);
	}
}

static void await_receiver(void)
{
	REQUIRE(read(peer_socket, &(char){ 0 }, 1) == 1);
}

static void start_receiver(const char *node)
{
	const char *tool = getenv("PROBE_TOOL");
	int sockets[2];
	pid_t child;

	REQUIRE(tool && !socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, sockets));
	REQUIRE((child = fork()) >= 0);
	if (!child) {
		REQUIRE(dup2(sockets[1], STDIN_FILENO) >= 0);
		REQUIRE(!execl(tool, tool, "run", "--node", node, "--", program_invocation_name, "", "receiver", NULL));
	}
	close(sockets[1]);
	peer_socket = sockets[0];
	connect_to_peer();
	await_receiver();
}

static double time_sends(void)
{
	double time = median_ns(send_message);

	REQUIRE(write(peer_socket, "", 1) == 1);
	await_receiver();
	return time;
}

/* A message to another process. Every other node has one that is connected, and the last gets it. */
struct meter message_among_nodes(void)
{
	char node[32];

	open_rig();
	share_a_cpu_with_the_card();
	if (options.count == 1)
		start_receiver("default");
	for (unsigned i = 1; i < options.count; i++) {
		snprintf(node, sizeof(node), "node%u", i);
		start_receiver(node);
	}
	return (struct meter){ .sample = time_sends };
}

/* No two failures are alike, so a card that remembered each would grow. */
static uint32_t next_wrong_key(void)
{
	static uint32_t key = QKEY;

	return ++key;
}

static void drop_datagrams(struct ibv_ah *ah)
{
	struct ibv_sge source = local_bytes(0, MESSAGE_BYTES);
	struct ibv_send_wr wrs[DROPS_PER_LIST];

	for (unsigned i = 0; i < DROPS_PER_LIST; i++) {
		wrs[i] = request(IBV_WR_SEND, &source);
		wrs[i].wr.ud.ah = ah;
		wrs[i].wr.ud.remote_qpn = qp->qp_num;
		wrs[i].wr_id = wrs[i].wr.ud.remote_qkey = next_wrong_key();
		wrs[i].next = i + 1 < DROPS_PER_LIST ? &wrs[i + 1] : NULL;
	}
	post_send(qp, wrs);
	await_successes(qp->send_cq, DROPS_PER_LIST);
}

static void fail_write_on_new_qp(const struct qp_shape *shape)
{
	struct ibv_sge source = local_bytes(0, MESSAGE_BYTES);
	struct ibv_send_wr wr = request(IBV_WR_RDMA_WRITE, &source);
	struct ibv_qp *doomed = create_qp(shape);

	connect_qp(doomed, doomed->qp_num);
	source.lkey = next_wrong_key();
	post_send(doomed, &wr);
	REQUIRE(next_completion(doomed->send_cq).status == IBV_WC_LOC_PROT_ERR);
	REQUIRE(!ibv_destroy_qp(doomed));
}

static double resident_in_card(void)
{
	return process_kib(card_pid(), "VmRSS");
}

struct meter card_memory_kib(void)
{
	struct qp_shape datagrams, connection;
	struct ibv_ah *ah;

	open_rig();
	share_a_cpu_with_the_card();
	datagrams = shape_of(IBV_QPT_UD, DROPS_PER_LIST, DEPTH);
	connection = shape_of(IBV_QPT_RC, DEPTH, DEPTH);
	qp = create_qp(&datagrams);
	connect_qp(qp, 0);
	ah = create_ah();
	for (unsigned failed = 0; failed < options.count; failed += DROPS_PER_LIST + 1) {
		drop_datagrams(ah);
		fail_write_on_new_qp(&connection);
	}
	return (struct meter){ .sample = resident_in_card };
}
