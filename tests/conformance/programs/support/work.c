/* Posts requests, and waits for what they cause. */
#include "work.h"

#include <poll.h>
#include <unistd.h>

#include "builder.h"

enum { PATIENCE_SECONDS = 20, NAP_MICROSECONDS = 100, QUIET_MILLISECONDS = 3 };

struct ibv_sge sge(const struct end *end, size_t offset, uint32_t length)
{
	return (struct ibv_sge){ .addr = (uintptr_t)end->buf + offset, .length = length, .lkey = end->mr->lkey };
}

struct ibv_send_wr request(const struct end *from, enum ibv_wr_opcode opcode, uint64_t id, struct ibv_sge *list, int count)
{
	const struct end *to = from->peer;
	struct ibv_send_wr wr = {
		.wr_id = id, .opcode = opcode, .sg_list = list, .num_sge = count, .send_flags = IBV_SEND_SIGNALED
	};

	if (from->options.type == IBV_QPT_UD) {
		wr.wr.ud.ah = from->ah;
		wr.wr.ud.remote_qpn = to->qp->qp_num;
		wr.wr.ud.remote_qkey = QKEY;
	} else if (opcode == IBV_WR_ATOMIC_CMP_AND_SWP || opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
		wr.wr.atomic.remote_addr = (uintptr_t)to->buf;
		wr.wr.atomic.rkey = to->mr->rkey;
	} else {
		wr.wr.rdma.remote_addr = (uintptr_t)to->buf;
		wr.wr.rdma.rkey = to->mr->rkey;
	}
	return wr;
}

int try_post_list(struct end *end, struct ibv_send_wr *list, struct ibv_send_wr **bad)
{
	struct ibv_qp_ex *qp;

	if (!end->options.send_ops)
		return ibv_post_send(end->qp, list, bad);
	qp = MUST(ibv_qp_to_qp_ex(end->qp));
	ibv_wr_start(qp);
	for (struct ibv_send_wr *wr = list; wr; wr = wr->next)
		build(qp, wr);
	/* This API carries out all of a list or none. */
	*bad = list;
	return ibv_wr_complete(qp);
}

int try_post(struct end *end, struct ibv_send_wr wr)
{
	struct ibv_send_wr *bad = NULL;
	int error = try_post_list(end, &wr, &bad);

	CHECK(!error || bad == &wr);
	return error;
}

int try_recv_list(struct end *end, struct ibv_recv_wr *list, struct ibv_recv_wr **bad)
{
	return end->options.srq ? ibv_post_srq_recv(end->options.srq, list, bad) : ibv_post_recv(end->qp, list, bad);
}

int try_recv(struct end *end, uint64_t id, struct ibv_sge *list, int count)
{
	struct ibv_recv_wr wr = { .wr_id = id, .sg_list = list, .num_sge = count }, *bad = NULL;
	int error = try_recv_list(end, &wr, &bad);

	CHECK(!error || bad == &wr);
	return error;
}

void post(struct end *end, enum ibv_wr_opcode opcode, uint64_t id, size_t offset, uint32_t length)
{
	struct ibv_sge entry = sge(end, offset, length);

	OK(try_post(end, request(end, opcode, id, &entry, 1)));
}

void post_send(struct end *end, uint64_t id, size_t offset, uint32_t length)
{
	post(end, IBV_WR_SEND, id, offset, length);
}

void post_recv(struct end *end, uint64_t id, size_t offset, uint32_t length)
{
	struct ibv_sge entry = sge(end, offset, length);

	OK(try_recv(end, id, &entry, 1));
}

uint32_t headroom(const struct end *end)
{
	return end->options.type == IBV_QPT_UD ? GRH_BYTES : 0;
}

void keep_waiting_at(const char *file, int line, double start, const char *what)
{
	if (now() - start > PATIENCE_SECONDS)
		fail_at(file, line, "waited %d s for %s", PATIENCE_SECONDS, what);
	usleep(NAP_MICROSECONDS);
}

struct ibv_wc next_completion_at(const char *file, int line, struct ibv_cq *cq)
{
	struct ibv_wc wc;
	int found;

	/* Whatever the provider leaves unset then shows. */
	memset(&wc, 0xff, sizeof wc);
	for (double start = now(); !(found = ibv_poll_cq(cq, 1, &wc));)
		keep_waiting_at(file, line, start, "a completion");
	if (found != 1)
		fail_at(file, line, "ibv_poll_cq returned %d", found);
	return wc;
}

struct ibv_wc expect_at(const char *file, int line, struct ibv_cq *cq, uint64_t id, enum ibv_wc_status status)
{
	struct ibv_wc wc = next_completion_at(file, line, cq);

	if (wc.wr_id != id || wc.status != status)
		fail_at(file, line, "wr_id %lu completed with '%s', expected wr_id %lu with '%s'", wc.wr_id,
			ibv_wc_status_str(wc.status), id, ibv_wc_status_str(status));
	return wc;
}

void expect_empty_at(const char *file, int line, struct ibv_cq *cq)
{
	struct ibv_wc wc = {};
	int found;

	usleep(QUIET_MILLISECONDS * 1000);
	found = ibv_poll_cq(cq, 1, &wc);
	if (found)
		fail_at(file, line, "polling gave %d (wr_id %lu, '%s'), expected nothing", found, wc.wr_id,
			ibv_wc_status_str(wc.status));
}

bool is_readable(int fd)
{
	return poll(&(struct pollfd){ .fd = fd, .events = POLLIN }, 1, QUIET_MILLISECONDS) == 1;
}

struct ibv_async_event expect_event_at(const char *file, int line, enum ibv_event_type type)
{
	struct ibv_async_event event;

	for (double start = now(); !is_readable(dev.context->async_fd);)
		keep_waiting_at(file, line, start, ibv_event_type_str(type));
	OK(ibv_get_async_event(dev.context, &event));
	ibv_ack_async_event(&event);
	if (event.event_type != type)
		fail_at(file, line, "the event is '%s', expected '%s'", ibv_event_type_str(event.event_type),
			ibv_event_type_str(type));
	return event;
}

void check_traffic_at(const char *file, int line, struct end *from)
{
	enum { ID = 0x7e57, LENGTH = 100 };
	struct end *to = from->peer;
	uint32_t total = headroom(to) + LENGTH;

	memset(to->buf, 0, total);
	fill(from->buf, LENGTH, line);
	post_recv(to, ID, 0, total);
	post_send(from, ID, 0, LENGTH);
	expect_at(file, line, from->send_cq, ID, IBV_WC_SUCCESS);
	CHECK_EQ(expect_at(file, line, to->recv_cq, ID, IBV_WC_SUCCESS).byte_len, total);
	check_filled_at(file, line, to->buf + headroom(to), LENGTH, line);
}
