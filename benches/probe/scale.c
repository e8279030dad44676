/* Jobs for the software card whose time should grow no faster than their size. */
#include <stdlib.h>
#include <sys/mman.h>

#include "rig.h"
#include "workload.h"

enum { MESSAGE_BYTES = 8, PAGE_BYTES = 4096, RECEIVE_AREA = BUFFER_BYTES / 2 };

static struct qp_shape shape = { .type = IBV_QPT_RC, .cap = { 1, 1, 1, 1, 0 } };
static struct ibv_qp **qps;

static void set_up(void)
{
	open_rig();
	share_a_cpu_with_the_card();
	shape.send_cq = shape.recv_cq = create_cq(2 * options.count);
	REQUIRE(qps = calloc(options.count, sizeof(*qps)));
}

static void create_qps(void)
{
	for (unsigned i = 0; i < options.count; i++) {
		qps[i] = create_qp(&shape);
		connect_qp(qps[i], qps[i]->qp_num);
	}
}

static void destroy_qps(void)
{
	for (unsigned i = 0; i < options.count; i++)
		REQUIRE(!ibv_destroy_qp(qps[i]));
}

static void move_to_error(struct ibv_qp *qp)
{
	REQUIRE(!ibv_modify_qp(qp, &(struct ibv_qp_attr){ .qp_state = IBV_QPS_ERR }, IBV_QP_STATE));
}

static void fail_all_qps(void)
{
	for (unsigned i = 0; i < options.count; i++)
		move_to_error(qps[i]);
}

static struct ibv_sge receive_buffer(unsigned index)
{
	return local_bytes(RECEIVE_AREA + index * MESSAGE_BYTES, MESSAGE_BYTES);
}

/* Each QP goes to ERR, all at once with `failed`, and a receive that is flushed marks its end. */
static double time_drain(void)
{
	double start, end;

	create_qps();
	if (options.failed)
		fail_all_qps();
	start = now_ns();
	for (unsigned i = 0; i < options.count; i++) {
		struct ibv_qp *qp = qps[scattered(i, options.count)];

		if (!options.failed)
			move_to_error(qp);
		post_receive(qp, receive_buffer(i));
		REQUIRE(next_completion(shape.recv_cq).status == IBV_WC_WR_FLUSH_ERR);
	}
	end = now_ns();
	destroy_qps();
	return end - start;
}

struct meter drain(void)
{
	set_up();
	return (struct meter){ .sample = time_drain };
}

/* Every QP sends before any has a receive. */
static double time_waiting_sends(void)
{
	struct ibv_sge source = local_bytes(0, MESSAGE_BYTES);
	struct ibv_send_wr send = request(IBV_WR_SEND, &source);
	double start = now_ns();

	for (unsigned i = 0; i < options.count; i++)
		post_send(qps[i], &send);
	for (unsigned i = 0; i < options.count; i++)
		post_receive(qps[i], receive_buffer(i));
	await_successes(shape.send_cq, 2 * options.count);
	return now_ns() - start;
}

struct meter waiting_sends(void)
{
	set_up();
	create_qps();
	return (struct meter){ .sample = time_waiting_sends };
}

/* After ibv_fork_init, each region splits the mapping that it lies in. */
static double time_registrations(void)
{
	size_t spacing = 2 * PAGE_BYTES, bytes = options.count * spacing;
	char *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	struct ibv_mr **regions = calloc(options.count, sizeof(*regions));
	double start = now_ns(), end;

	REQUIRE(memory != MAP_FAILED && regions);
	for (unsigned i = 0; i < options.count; i++)
		REQUIRE(regions[i] = ibv_reg_mr(rig.pd, memory + i * spacing, PAGE_BYTES, ALL_RIGHTS));
	for (unsigned i = 0; i < options.count; i++)
		REQUIRE(!ibv_dereg_mr(regions[i]));
	end = now_ns();
	free(regions);
	munmap(memory, bytes);
	return end - start;
}

struct meter registrations(void)
{
	REQUIRE(!ibv_fork_init());
	set_up();
	return (struct meter){ .sample = time_registrations };
}

/* A QP on an SRQ raises IBV_EVENT_QP_LAST_WQE_REACHED in ERR, and nobody reads it. */
static double time_unread_events(void)
{
	double start;

	create_qps();
	start = now_ns();
	fail_all_qps();
	destroy_qps();
	return now_ns() - start;
}

struct meter unread_events(void)
{
	set_up();
	REQUIRE(shape.srq = ibv_create_srq(rig.pd, &(struct ibv_srq_init_attr){ .attr = { 1, 1 } }));
	return (struct meter){ .sample = time_unread_events };
}
