#include "rig.h"

#include <errno.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

#include "workload.h"

enum { PAGE_BYTES = 4096, READ_DEPTH = 4, ACK_TIMEOUT = 18, RETRIES = 7, RNR_TIMER = 12 };
enum { LARGE_PRIME = 7919, IDLE_CHECK_US = 500 };
static const double PATIENCE_NS = 20e9;

struct rig rig;
static bool card_shares_the_cpu;

void fail(const char *file, int line, const char *condition)
{
	fprintf(stderr, "%s:%d: failed: %s (errno: %s)\n", file, line, condition, strerror(errno));
	exit(EXIT_FAILURE);
}

double now_ns(void)
{
	static time_t epoch; /* a double cannot hold months of uptime to the nanosecond */
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	if (!epoch)
		epoch = time.tv_sec;
	return (time.tv_sec - epoch) * 1e9 + time.tv_nsec;
}

static int ascending(const void *left, const void *right)
{
	double a = *(const double *)left, b = *(const double *)right;

	return (a > b) - (a < b);
}

/* Leaves the values sorted. */
double median(double *values, unsigned count)
{
	qsort(values, count, sizeof(*values), ascending);
	return values[count / 2];
}

void pin_to_allowed_cpu(int rank)
{
	static cpu_set_t allowed;
	cpu_set_t chosen;

	if (!CPU_COUNT(&allowed))
		REQUIRE(!sched_getaffinity(0, sizeof(allowed), &allowed));
	rank %= CPU_COUNT(&allowed);
	CPU_ZERO(&chosen);
	for (int cpu = 0; !CPU_COUNT(&chosen); cpu++)
		if (CPU_ISSET(cpu, &allowed) && !rank--)
			CPU_SET(cpu, &chosen);
	REQUIRE(!sched_setaffinity(0, sizeof(chosen), &chosen));
}

/* Whichever CPU this is, so that probes can set themselves up side by side. */
void share_a_cpu_with_the_card(void)
{
	cpu_set_t cpu;

	pin_to_allowed_cpu(sched_getcpu());
	REQUIRE(!sched_getaffinity(0, sizeof(cpu), &cpu));
	REQUIRE(!sched_setaffinity(card_pid(), sizeof(cpu), &cpu));
	card_shares_the_cpu = true;
}

unsigned scattered(unsigned index, unsigned count)
{
	return (uint64_t)index * LARGE_PRIME % count;
}

static struct ibv_pd *create_parent_domain(void)
{
	struct ibv_parent_domain_init_attr attr = {
		.pd = rig.pd,
		.td = ibv_alloc_td(rig.context, &(struct ibv_td_init_attr){ 0 }),
	};

	REQUIRE(attr.td);
	return ibv_alloc_parent_domain(rig.context, &attr);
}

void open_rig(void)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);
	void *buffer = aligned_alloc(PAGE_BYTES, BUFFER_BYTES);
	struct ibv_port_attr port;

	REQUIRE(devices && devices[0] && buffer);
	memset(buffer, 1, BUFFER_BYTES);
	REQUIRE(rig.context = ibv_open_device(devices[0]));
	REQUIRE(rig.pd = ibv_alloc_pd(rig.context));
	REQUIRE(rig.queue_pd = options.thread_domain ? create_parent_domain() : rig.pd);
	REQUIRE(rig.mr = ibv_reg_mr(rig.pd, buffer, BUFFER_BYTES,
				    ALL_RIGHTS | (options.opcode == WINDOWS ? IBV_ACCESS_MW_BIND : 0)));
	REQUIRE(!ibv_query_port(rig.context, PORT, &port));
	rig.address = (struct ibv_ah_attr){ .dlid = port.lid, .port_num = PORT, .grh.hop_limit = 1 };
	rig.address.is_global = port.link_layer == IBV_LINK_LAYER_ETHERNET;
	REQUIRE(!ibv_query_gid(rig.context, PORT, 0, &rig.address.grh.dgid));
	ibv_free_device_list(devices);
}

struct ibv_sge local_bytes(uint32_t offset, uint32_t length)
{
	return (struct ibv_sge){ (uintptr_t)rig.mr->addr + offset, length, rig.mr->lkey };
}

static struct ibv_cq_ex *create_extended_cq(unsigned entries)
{
	struct ibv_cq_init_attr_ex attr = { .cqe = entries, .wc_flags = IBV_WC_EX_WITH_BYTE_LEN };
	struct ibv_cq_ex *cq;

	if (options.thread_domain) {
		attr.comp_mask = IBV_CQ_INIT_ATTR_MASK_PD;
		attr.parent_domain = rig.queue_pd;
	}
	REQUIRE(cq = ibv_create_cq_ex(rig.context, &attr));
	return cq;
}

struct ibv_cq *create_cq(unsigned entries)
{
	struct ibv_cq *cq;

	/* Only the extended call can place a CQ in a thread domain. */
	if (options.extended_cq || options.thread_domain)
		return ibv_cq_ex_to_cq(create_extended_cq(entries));
	REQUIRE(cq = ibv_create_cq(rig.context, entries, NULL, NULL, 0));
	return cq;
}

struct qp_shape shape_of(enum ibv_qp_type type, unsigned sends, unsigned receives)
{
	return (struct qp_shape){ .type = type,
				  .cap = { sends, receives, 1, 1, 0 },
				  .send_cq = create_cq(sends),
				  .recv_cq = create_cq(receives) };
}

struct ibv_qp *create_qp(const struct qp_shape *shape)
{
	struct ibv_qp_init_attr_ex attr = {
		.qp_type = shape->type,
		.cap = shape->cap,
		.send_cq = shape->send_cq,
		.recv_cq = shape->recv_cq,
		.srq = shape->srq,
		.sq_sig_all = shape->sig_all,
		.comp_mask = IBV_QP_INIT_ATTR_PD,
		.pd = rig.queue_pd,
		.send_ops_flags = shape->wr_api_ops,
	};
	struct ibv_qp *qp;

	if (shape->wr_api_ops)
		attr.comp_mask |= IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
	REQUIRE(qp = ibv_create_qp_ex(rig.context, &attr));
	return qp;
}

struct ibv_ah *create_ah(void)
{
	struct ibv_ah *ah;

	REQUIRE(ah = ibv_create_ah(rig.pd, &rig.address));
	return ah;
}

/* The attributes that a type of QP takes on its way to RTS. */
static int attributes_of(enum ibv_qp_type type)
{
	int connected = IBV_QP_PORT | IBV_QP_PKEY_INDEX | IBV_QP_SQ_PSN | IBV_QP_ACCESS_FLAGS |
			IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
	int requester = IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;
	int responder = IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;

	switch (type) {
	case IBV_QPT_RAW_PACKET:
		return IBV_QP_PORT;
	case IBV_QPT_UD:
		return IBV_QP_PORT | IBV_QP_PKEY_INDEX | IBV_QP_SQ_PSN | IBV_QP_QKEY;
	case IBV_QPT_UC:
		return connected;
	case IBV_QPT_XRC_SEND:
		return connected | requester;
	case IBV_QPT_XRC_RECV:
		return connected | responder | IBV_QP_TIMEOUT;
	default:
		return connected | requester | responder;
	}
}

void connect_qp(struct ibv_qp *qp, uint32_t peer)
{
	static const struct {
		enum ibv_qp_state state;
		int mask;
	} steps[] = {
		{ IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS | IBV_QP_QKEY },
		{ IBV_QPS_RTR, IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
				       IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER },
		{ IBV_QPS_RTS, IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
				       IBV_QP_MAX_QP_RD_ATOMIC },
	};
	struct ibv_qp_attr attr = {
		.port_num = PORT,
		.qkey = QKEY,
		.qp_access_flags = ALL_RIGHTS,
		.ah_attr = rig.address,
		.path_mtu = IBV_MTU_2048,
		.dest_qp_num = peer,
		.max_rd_atomic = READ_DEPTH,
		.max_dest_rd_atomic = READ_DEPTH,
		.min_rnr_timer = RNR_TIMER,
		.timeout = ACK_TIMEOUT,
		.retry_cnt = RETRIES,
		.rnr_retry = RETRIES,
	};

	for (size_t i = 0; i < COUNT(steps); i++) {
		attr.qp_state = steps[i].state;
		REQUIRE(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | (steps[i].mask & attributes_of(qp->qp_type))));
	}
}

struct ibv_send_wr request(enum ibv_wr_opcode opcode, struct ibv_sge *sge)
{
	return (struct ibv_send_wr){
		.opcode = opcode,
		.send_flags = IBV_SEND_SIGNALED,
		.sg_list = sge,
		.num_sge = 1,
		.wr.rdma = { (uintptr_t)rig.mr->addr + BUFFER_BYTES / 2, rig.mr->rkey },
	};
}

void post_send(struct ibv_qp *qp, struct ibv_send_wr *wr)
{
	struct ibv_send_wr *refused;

	REQUIRE(!ibv_post_send(qp, wr, &refused));
}

void post_receive(struct ibv_qp *qp, struct ibv_sge sge)
{
	struct ibv_recv_wr wr = { .sg_list = &sge, .num_sge = 1 }, *refused;

	REQUIRE(!ibv_post_recv(qp, &wr, &refused));
}

struct ibv_wc next_completion(struct ibv_cq *cq)
{
	double deadline = now_ns() + PATIENCE_NS;
	struct ibv_wc wc;
	int polled;

	while (!(polled = ibv_poll_cq(cq, 1, &wc))) {
		REQUIRE(now_ns() < deadline);
		if (card_shares_the_cpu)
			sched_yield();
	}
	REQUIRE(polled == 1);
	return wc;
}

void await_successes(struct ibv_cq *cq, unsigned count)
{
	while (count--)
		REQUIRE(next_completion(cq).status == IBV_WC_SUCCESS);
}

/* The probe's only socket is its connection to the card. */
int card_pid(void)
{
	struct ucred card;
	socklen_t size = sizeof(card);

	for (int fd = STDERR_FILENO + 1; getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &card, &size); fd++)
		REQUIRE(fd < sysconf(_SC_OPEN_MAX));
	return card.pid;
}

/* What follows a field's name in /proc/PID/status. */
static const char *process_status(int pid, const char *field)
{
	static char text[256];
	FILE *status;

	snprintf(text, sizeof(text), "/proc/%d/status", pid);
	REQUIRE(status = fopen(text, "r"));
	do
		REQUIRE(fgets(text, sizeof(text), status));
	while (strncmp(text, field, strlen(field)));
	fclose(status);
	return text + strlen(field) + strlen(":\t");
}

double process_kib(int pid, const char *field)
{
	return atof(process_status(pid, field));
}

void await_idle_card(void)
{
	do
		usleep(IDLE_CHECK_US);
	while (*process_status(card_pid(), "State") != 'S');
}
