/* Waits that can never end, and look-alikes that do. The test ends the former with SIGUSR1, once it has the warning. */
/* cc: -lrdmacm */
#include <arpa/inet.h>
#include <poll.h>
#include <pthread.h>
#include <rdma/rdma_cma.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/select.h>

#include "support/says.h"
#include "support/work.h"

/* Longer than the card needs to be sure of a stall. */
enum { A_WHILE_S = 4 };

static struct ibv_comp_channel *channel;

static void leave(int signal)
{
	(void)signal;
	_exit(0);
}

static void expect_stall(const char *call)
{
	signal(SIGUSR1, leave);
	FINDS(": warning: %s is blocked, and no event is on its way [endless-wait]", call);
	fflush(stdout);
}

/* Only the first end's CQs are on the channel. */
static struct pair make_pair(void)
{
	channel = MUST(ibv_create_comp_channel(dev.context));
	return connect_ends(END(.channel = channel), END());
}

static void *take_event(void *unused)
{
	struct ibv_cq *cq;
	void *context;

	OK(ibv_get_cq_event(channel, &cq, &context));
	ibv_ack_cq_events(cq, 1);
	return unused;
}

static void wait_in_vain(void)
{
	expect_stall("ibv_get_cq_event");
	take_event(NULL);
	FAIL("an event came");
}

static void complete_unarmed(void)
{
	struct pair p = make_pair();

	post(p.a, IBV_WR_RDMA_WRITE, 1, 0, 8);
	post(p.a, IBV_WR_RDMA_WRITE, 2, 0, 8);
	SAYS("has 2 completions waiting, and is not armed");
	SAYS("ibv_req_notify_cq was not called");
}

CASE(cq_that_was_never_armed)
{
	complete_unarmed();
	wait_in_vain();
}

CASE(poll_on_an_unarmed_cq)
{
	complete_unarmed();
	expect_stall("poll");
	poll((struct pollfd[]){ { STDIN_FILENO, POLLIN, 0 }, { channel->fd, POLLIN, 0 } }, 2, -1);
}

CASE(select_on_an_unarmed_cq)
{
	fd_set set;

	complete_unarmed();
	FD_ZERO(&set);
	FD_SET(channel->fd, &set);
	expect_stall("select");
	select(channel->fd + 1, &set, NULL, NULL, NULL);
}

CASE(epoll_on_an_unarmed_cq)
{
	struct epoll_event event = { .events = EPOLLIN };
	int poller = epoll_create1(0);

	complete_unarmed();
	OK(epoll_ctl(poller, EPOLL_CTL_ADD, channel->fd, &event));
	expect_stall("epoll_wait");
	epoll_wait(poller, &event, 1, -1);
}

CASE(cq_that_was_not_armed_again_beside_a_busy_thread)
{
	struct pair p = make_pair();
	pthread_t thread;

	OK(ibv_req_notify_cq(p.a->send_cq, 0));
	post(p.a, IBV_WR_RDMA_WRITE, 1, 0, 8);
	take_event(NULL);
	EXPECT_OK(p.a->send_cq, 1);
	post(p.a, IBV_WR_RDMA_WRITE, 2, 0, 8);
	SAYS("has 1 completion waiting, and is not armed");
	SAYS("call it again after each");
	expect_stall("ibv_get_cq_event");
	OK(pthread_create(&thread, NULL, take_event, NULL));
	for (;;)
		usleep(100000);
}

CASE(cq_that_was_not_emptied)
{
	struct pair p = make_pair();

	post(p.a, IBV_WR_RDMA_WRITE, 1, 0, 8);
	WAIT_UNTIL(!ibv_req_notify_cq(p.a->send_cq, 0) && is_readable(channel->fd));
	take_event(NULL);
	OK(ibv_req_notify_cq(p.a->send_cq, 0));
	SAYS("has 1 completion waiting, and was armed again without a poll");
	SAYS("poll until the CQ is empty");
	wait_in_vain();
}

CASE(cq_armed_for_solicited_completions)
{
	struct pair p = make_pair();

	OK(ibv_req_notify_cq(p.a->recv_cq, 1));
	post_recv(p.a, 1, 0, 8);
	post_send(p.b, 2, 0, 8);
	SAYS("is armed for solicited completions only");
	SAYS("IBV_SEND_SOLICITED");
	wait_in_vain();
}

CASE(channel_without_a_cq)
{
	channel = MUST(ibv_create_comp_channel(dev.context));
	SAYS("no CQ was created with this channel");
	wait_in_vain();
}

CASE(unsignalled_send_awaited_by_a_joined_thread)
{
	struct pair p = make_pair();
	struct ibv_sge entry = sge(p.a, 0, 8);
	struct ibv_send_wr wr = request(p.a, IBV_WR_RDMA_WRITE, 1, &entry, 1);
	pthread_t thread;

	wr.send_flags = 0;
	OK(ibv_req_notify_cq(p.a->send_cq, 0));
	OK(try_post(p.a, wr));
	SAYS("is armed, but no send is under way");
	SAYS("IBV_SEND_SIGNALED");
	expect_stall("ibv_get_cq_event");
	OK(pthread_create(&thread, NULL, take_event, NULL));
	pthread_join(thread, NULL);
}

CASE(target_of_a_plain_write)
{
	struct pair p = make_pair();

	OK(ibv_req_notify_cq(p.a->recv_cq, 0));
	post_recv(p.a, 1, 0, 8);
	post(p.b, IBV_WR_RDMA_WRITE, 2, 0, 8);
	SAYS("the peer of QP %#x, QP %#x of pid %d, has no send under way", p.a->qp->qp_num, p.b->qp->qp_num, getpid());
	SAYS("gives its target no completion");
	wait_in_vain();
}

CASE(receive_from_a_peer_that_has_gone)
{
	struct pair p = make_pair();

	OK(ibv_req_notify_cq(p.a->recv_cq, 0));
	post_recv(p.a, 1, 0, 8);
	OK(ibv_destroy_qp(p.b->qp));
	SAYS("nothing can reach the receives of QP %#x", p.a->qp->qp_num);
	SAYS("a QP is not told when its peer goes");
	wait_in_vain();
}

static void wait_for_async_event_in_vain(void)
{
	struct ibv_async_event event;

	expect_stall("ibv_get_async_event");
	OK(ibv_get_async_event(dev.context, &event));
	FAIL("an event came");
}

CASE(last_wqe_of_a_qp_without_an_srq)
{
	struct end *end = PAIR().a;

	move_to(end, IBV_QPS_ERR);
	SAYS("QP %#x was moved to ERR, and has no SRQ", end->qp->qp_num);
	SAYS("IBV_EVENT_QP_LAST_WQE_REACHED comes only for a QP with an SRQ");
	wait_for_async_event_in_vain();
}

CASE(drain_without_a_notification)
{
	OK(ibv_modify_qp(PAIR().a->qp, &(struct ibv_qp_attr){ .qp_state = IBV_QPS_SQD }, IBV_QP_STATE));
	SAYS("en_sqd_async_notify");
	wait_for_async_event_in_vain();
}

CASE(srq_limit_that_was_given_only_at_creation)
{
	MUST(ibv_create_srq(dev.pd, &(struct ibv_srq_init_attr){ .attr = { .max_wr = 8, .max_sge = 1, .srq_limit = 4 } }));
	SAYS("has no limit armed");
	SAYS("ibv_modify_srq");
	wait_for_async_event_in_vain();
}

static struct sockaddr *service(void)
{
	static struct sockaddr_in address = { .sin_family = AF_INET };

	address.sin_port = htons(7471);
	address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
	return (struct sockaddr *)&address;
}

static struct rdma_cm_id *make_id(void)
{
	struct rdma_cm_id *id;

	OK(rdma_create_id(MUST(rdma_create_event_channel()), &id, NULL, RDMA_PS_TCP));
	return id;
}

static struct rdma_cm_id *take_cm_event(struct rdma_cm_id *id, enum rdma_cm_event_type type)
{
	struct rdma_cm_event *event;

	OK(rdma_get_cm_event(id->channel, &event));
	CHECK_EQ(event->event, type);
	id = event->id;
	OK(rdma_ack_cm_event(event));
	return id;
}

static void wait_for_cm_in_vain(struct rdma_cm_id *id)
{
	expect_stall("rdma_get_cm_event");
	take_cm_event(id, RDMA_CM_EVENT_ESTABLISHED);
	FAIL("an event came");
}

static struct rdma_cm_id *make_listener(void)
{
	struct rdma_cm_id *id = make_id();

	OK(rdma_bind_addr(id, service()));
	OK(rdma_listen(id, 1));
	return id;
}

static struct rdma_cm_id *resolve_address(void)
{
	struct rdma_cm_id *id = make_id();

	OK(rdma_resolve_addr(id, NULL, service(), 1000));
	return take_cm_event(id, RDMA_CM_EVENT_ADDR_RESOLVED);
}

static struct rdma_cm_id *connect_without_a_qp(void)
{
	struct rdma_cm_id *id = resolve_address();

	OK(rdma_resolve_route(id, 1000));
	take_cm_event(id, RDMA_CM_EVENT_ROUTE_RESOLVED);
	OK(rdma_connect(id, &(struct rdma_conn_param){ .qp_num = 1 }));
	return id;
}

CASE(server_that_does_not_listen)
{
	struct rdma_cm_id *id = make_id();

	OK(rdma_bind_addr(id, service()));
	SAYS("its newest id is bound");
	SAYS("rdma_listen");
	wait_for_cm_in_vain(id);
}

CASE(client_that_does_not_resolve_its_route)
{
	SAYS("call rdma_resolve_route next");
	wait_for_cm_in_vain(resolve_address());
}

CASE(cm_channel_without_an_id)
{
	SAYS("no id belongs to this channel");
	wait_for_cm_in_vain(&(struct rdma_cm_id){ .channel = MUST(rdma_create_event_channel()) });
}

CASE(request_that_is_never_answered)
{
	struct rdma_cm_id *listener = make_listener();

	connect_without_a_qp();
	take_cm_event(listener, RDMA_CM_EVENT_CONNECT_REQUEST);
	SAYS("holds a connection request");
	SAYS("rdma_accept or rdma_reject");
	wait_for_cm_in_vain(listener);
}

CASE(reply_that_is_never_confirmed)
{
	struct rdma_cm_id *listener = make_listener(), *client = connect_without_a_qp();

	OK(rdma_accept(take_cm_event(listener, RDMA_CM_EVENT_CONNECT_REQUEST), &(struct rdma_conn_param){ .qp_num = 2 }));
	take_cm_event(client, RDMA_CM_EVENT_CONNECT_RESPONSE);
	SAYS("rdma_establish");
	wait_for_cm_in_vain(client);
}

static void leave_after_a_while(void)
{
	signal(SIGALRM, leave);
	alarm(A_WHILE_S);
}

CASE(listener_without_clients_is_no_finding)
{
	leave_after_a_while();
	take_cm_event(make_listener(), RDMA_CM_EVENT_CONNECT_REQUEST);
}

CASE(passive_target_that_watches_for_faults_is_no_finding)
{
	struct ibv_async_event event;

	PAIR();
	leave_after_a_while();
	ibv_get_async_event(dev.context, &event);
}

CASE(thread_that_posts_late_is_no_finding)
{
	struct pair p = make_pair();
	pthread_t thread;

	OK(pthread_create(&thread, NULL, take_event, NULL));
	sleep(A_WHILE_S);
	OK(ibv_req_notify_cq(p.a->send_cq, 0));
	post(p.a, IBV_WR_RDMA_WRITE, 1, 0, 8);
	OK(pthread_join(thread, NULL));
}

/* Anybody may yet send a datagram. The send's completion lies unpolled on the channel's other CQ. */
CASE(datagram_receiver_is_no_finding)
{
	struct pair p;

	channel = MUST(ibv_create_comp_channel(dev.context));
	p = connect_ends(END(.type = IBV_QPT_UD, .channel = channel), END(.type = IBV_QPT_UD));
	post_recv(p.a, 1, 0, 64);
	post_recv(p.b, 2, 0, 64);
	post_send(p.a, 3, 0, 8);
	OK(ibv_req_notify_cq(p.a->recv_cq, 0));
	leave_after_a_while();
	take_event(NULL);
}
