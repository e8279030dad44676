/* XRC: one initiator reaches many SRQs through one target QP. */
#include <fcntl.h>
#include <pthread.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "support/says.h"
#include "support/work.h"

static struct ibv_xrcd *open_domain(int fd, int flags)
{
	struct ibv_xrcd_init_attr init = { .comp_mask = IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, .fd = fd, .oflags = flags };

	return ibv_open_xrcd(dev.context, &init);
}

static struct ibv_srq *make_xrc_srq(struct ibv_xrcd *domain, struct ibv_cq *cq)
{
	struct ibv_srq_init_attr_ex init = {
		.attr = { .max_wr = 7, .max_sge = 1 },
		.comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ | IBV_SRQ_INIT_ATTR_PD,
		.srq_type = IBV_SRQT_XRC,
		.xrcd = domain,
		.cq = cq,
		.pd = dev.pd,
	};

	return MUST(ibv_create_srq_ex(dev.context, &init));
}

static uint32_t number_of(struct ibv_srq *srq)
{
	uint32_t number;

	OK(ibv_get_srq_num(srq, &number));
	return number;
}

/* An SRQ with its CQ and memory, and no QP. */
static struct end *make_sink(struct ibv_xrcd *domain, struct ibv_cq *cq)
{
	struct end *sink = make_end_without_qp(OPTIONS(.recv_cq = cq));

	sink->options.srq = make_xrc_srq(domain, sink->recv_cq);
	return sink;
}

/* Returns the initiator, whose peer is the target. */
static struct end *connect_through(struct ibv_xrcd *domain)
{
	struct end *target = make_end_without_qp(OPTIONS(.type = IBV_QPT_XRC_RECV));
	struct ibv_qp_init_attr_ex init = { .qp_type = IBV_QPT_XRC_RECV, .comp_mask = IBV_QP_INIT_ATTR_XRCD, .xrcd = domain };

	target->qp = MUST(ibv_create_qp_ex(dev.context, &init));
	return connect_ends(END(.type = IBV_QPT_XRC_SEND, .inline_bytes = 64), target).a;
}

static void post_to(struct end *from, struct end *sink, enum ibv_wr_opcode opcode, int flags, uint32_t length)
{
	struct ibv_sge entry = sge(from, 0, length);
	struct end route = { .peer = sink };
	struct ibv_send_wr wr = request(&route, opcode, 1, &entry, 1);

	wr.send_flags |= flags;
	wr.qp_type.xrc.remote_srqn = number_of(sink->options.srq);
	if (opcode == IBV_WR_ATOMIC_FETCH_AND_ADD)
		wr.wr.atomic.compare_add = 1;
	OK(try_post(from, wr));
}

static void deliver(struct end *from, struct end *sink, uint64_t id)
{
	fill(from->buf, 50, id);
	post_recv(sink, id, 0, 64);
	post_to(from, sink, IBV_WR_SEND, id % 2 ? IBV_SEND_INLINE : 0, 50);
	EXPECT_OK(from->send_cq, 1);
	CHECK_FILLED(sink->buf, 50, id);
}

CASE(sends_reach_the_srq_that_they_name)
{
	struct ibv_xrcd *domain = MUST(open_domain(-1, O_CREAT));
	struct end *from = connect_through(domain), *sinks[] = { make_sink(domain, NULL), make_sink(domain, NULL) };

	for (int id = 0; id < 50; id++) {
		struct end *sink = sinks[id % 3 == 0];
		struct ibv_wc wc;

		deliver(from, sink, id);
		wc = EXPECT_OK(sink->recv_cq, id);
		CHECK_EQ(wc.opcode, IBV_WC_RECV);
		CHECK_EQ(wc.byte_len, 50);
		CHECK_EQ(wc.qp_num, from->peer->qp->qp_num);
	}
	CHECK_EQ(ibv_close_xrcd(domain), EBUSY);
	OK(ibv_destroy_qp(from->peer->qp));
	OK(ibv_destroy_srq(sinks[0]->options.srq));
	OK(ibv_destroy_srq(sinks[1]->options.srq));
	OK(ibv_close_xrcd(domain));
	free_end(from);
}

CASE(write_read_and_atomic)
{
	struct ibv_xrcd *domain = MUST(open_domain(-1, O_CREAT));
	struct end *from = connect_through(domain), *sink = make_sink(domain, NULL);

	fill(from->buf, 3000, 1);
	post_to(from, sink, IBV_WR_RDMA_WRITE, 0, 3000);
	EXPECT_OK(from->send_cq, 1);
	CHECK_FILLED(sink->buf, 3000, 1);

	fill(sink->buf, 3000, 2);
	post_to(from, sink, IBV_WR_RDMA_READ, 0, 3000);
	EXPECT_OK(from->send_cq, 1);
	CHECK_FILLED(from->buf, 3000, 2);

	*(uint64_t *)sink->buf = 41;
	post_to(from, sink, IBV_WR_ATOMIC_FETCH_AND_ADD, 0, 8);
	EXPECT_OK(from->send_cq, 1);
	CHECK(*(uint64_t *)from->buf == 41 && *(uint64_t *)sink->buf == 42);
}

CASE(srq_of_another_domain_is_out_of_reach)
{
	struct end *from = connect_through(MUST(open_domain(-1, O_CREAT)));
	struct end *sink = make_sink(MUST(open_domain(-1, O_CREAT)), NULL);

	post_recv(sink, 2, 0, 64);
	post_to(from, sink, IBV_WR_SEND, 0, 8);
	EXPECT(from->send_cq, 1, IBV_WC_REM_INV_REQ_ERR);
	EXPECT_EMPTY(sink->recv_cq);
}

CASE(second_context_shares_the_domain_and_the_target)
{
	int file = fileno(MUST(tmpfile()));
	struct end *from, *sink;
	struct ibv_qp_open_attr attr = {
		.comp_mask = IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD | IBV_QP_OPEN_ATTR_TYPE,
		.qp_type = IBV_QPT_XRC_RECV,
	};
	struct ibv_qp *handle;

	CHECK(!open_domain(file, 0));
	from = connect_through(MUST(open_domain(file, O_CREAT)));
	dev = open_device();
	CHECK(!open_domain(file, O_CREAT | O_EXCL));
	attr.xrcd = MUST(open_domain(file, 0));
	attr.qp_num = from->peer->qp->qp_num;
	handle = MUST(ibv_open_qp(dev.context, &attr));
	sink = make_sink(attr.xrcd, NULL);

	/* The target lives until its last handle goes. */
	OK(ibv_destroy_qp(from->peer->qp));
	deliver(from, sink, 2);
	EXPECT_OK(sink->recv_cq, 2);
	OK(ibv_destroy_qp(handle));
	CHECK_REFUSED(ibv_open_qp(dev.context, &attr), EINVAL);
}

/* In a process of its own: says the number of a new SRQ, and keeps it until the socket is closed. */
static void own_an_srq(int file, int socket)
{
	uint32_t number;

	dev = open_device();
	number = number_of(make_sink(MUST(open_domain(file, 0)), NULL)->options.srq);
	CHECK_EQ(write(socket, &number, sizeof(number)), sizeof(number));
	CHECK_EQ(read(socket, &number, sizeof(number)), 0);
}

CASE(write_is_refused_by_the_srq_of_another_process)
{
	int file = fileno(MUST(tmpfile())), sockets[2], status;
	struct end *from = connect_through(MUST(open_domain(file, O_CREAT))), route = { .peer = from };
	struct ibv_sge entry = sge(from, 0, 8);
	struct ibv_send_wr wr = request(&route, IBV_WR_RDMA_WRITE, 1, &entry, 1);

	OK(socketpair(AF_UNIX, SOCK_STREAM, 0, sockets));
	if (!fork()) {
		close(sockets[0]);
		own_an_srq(file, sockets[1]);
		FINDS_ON(from->peer, "refused RDMA write wr_id 1 from QP");
		exit(0);
	}
	close(sockets[1]);
	CHECK_EQ(read(sockets[0], &wr.qp_type.xrc.remote_srqn, sizeof(uint32_t)), sizeof(uint32_t));
	OK(try_post(from, wr));
	EXPECT(from->send_cq, 1, IBV_WC_REM_ACCESS_ERR);
	close(sockets[0]);
	CHECK(wait(&status) > 0 && status == 0);
	FINDS_ON(from, "RDMA write wr_id 1 failed: remote access error");
}

CASE(destroying_an_srq_cleans_its_completions)
{
	struct ibv_xrcd *domain = MUST(open_domain(-1, O_CREAT));
	struct ibv_cq *cq = make_cq(15);
	struct end *from = connect_through(domain), *stays = make_sink(domain, cq), *goes = make_sink(domain, cq);

	for (int id = 0; id < 6; id++)
		deliver(from, id % 2 ? goes : stays, id);
	OK(ibv_destroy_srq(goes->options.srq));
	FOR_EACH(int, id, 0, 2, 4)
		EXPECT_OK(cq, id);
	EXPECT_EMPTY(cq);
}

/* A datagram's CQE holds its source QP where an XRC CQE holds the SRQ's number. */
CASE(destroying_an_srq_spares_a_datagram_with_its_number)
{
	struct ibv_xrcd *domain = MUST(open_domain(-1, O_CREAT));
	struct pair p = PAIR(.type = IBV_QPT_UD);
	struct ibv_srq *srq;

	do
		srq = make_xrc_srq(domain, p.b->recv_cq);
	while (number_of(srq) < p.a->qp->qp_num);
	CHECK_EQ(number_of(srq), p.a->qp->qp_num);
	post_recv(p.b, 1, 0, 64);
	post_send(p.a, 2, 0, 8);
	EXPECT_OK(p.a->send_cq, 2);
	OK(ibv_destroy_srq(srq));
	CHECK_EQ(ibv_poll_cq(p.b->recv_cq, 1, &(struct ibv_wc){}), 1);
}

CASE(ordinary_srq_has_no_number)
{
	CHECK_EQ(ibv_get_srq_num(make_srq(1, 1), &(uint32_t){ 0 }), EOPNOTSUPP);
}

static void *destroy_srq(void *srq)
{
	OK(ibv_destroy_srq(srq));
	return NULL;
}

static void *destroy_qp(void *qp)
{
	OK(ibv_destroy_qp(qp));
	return NULL;
}

/* Starts a destruction that waits for an event's acknowledgement, and lets it get that far. */
static pthread_t start_to(void *(*destroy)(void *), void *queue)
{
	pthread_t thread;

	OK(pthread_create(&thread, NULL, destroy, queue));
	usleep(100 * 1000);
	CHECK_EQ(pthread_tryjoin_np(thread, NULL), EBUSY);
	return thread;
}

CASE(a_destruction_that_waits_holds_up_no_other_kind_of_queue)
{
	struct ibv_xrcd *domain = MUST(open_domain(-1, O_CREAT));
	struct end *from = connect_through(domain), *sink = make_sink(domain, NULL);
	struct pair p = connect_ends(END(), END(.srq = make_srq(4, 1)));
	struct ibv_async_event event;
	pthread_t thread;

	OK(ibv_modify_srq(sink->options.srq, &(struct ibv_srq_attr){ .srq_limit = 1 }, IBV_SRQ_LIMIT));
	deliver(from, sink, 1);
	OK(ibv_get_async_event(dev.context, &event));
	thread = start_to(destroy_srq, sink->options.srq);
	free_end(END());
	ibv_ack_async_event(&event);
	OK(pthread_join(thread, NULL));

	move_to(p.b, IBV_QPS_ERR);
	OK(ibv_get_async_event(dev.context, &event));
	thread = start_to(destroy_qp, p.b->qp);
	OK(ibv_destroy_srq(make_srq(4, 1)));
	OK(ibv_destroy_srq(make_xrc_srq(domain, sink->recv_cq)));
	ibv_ack_async_event(&event);
	OK(pthread_join(thread, NULL));
}
