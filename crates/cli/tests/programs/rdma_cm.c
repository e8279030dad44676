/* Connection management through librdmacm, with both sides in one process. */
/* cc: -lrdmacm */
#include <fcntl.h>
#include <net/if.h>
#include <sched.h>
#include <sys/ioctl.h>

#include "rdma_cm.h"

static struct ibv_mr *post_buffer(struct rdma_cm_id *id)
{
	struct ibv_mr *mr = make_region(id->pd, GRH_BYTES + MESSAGE, IBV_ACCESS_LOCAL_WRITE);

	OK(rdma_post_recv(id, NULL, mr->addr, mr->length, mr));
	return mr;
}

static struct ibv_mr *make_message(struct rdma_cm_id *id)
{
	struct ibv_mr *mr = make_region(id->pd, MESSAGE, IBV_ACCESS_LOCAL_WRITE);

	fill(mr->addr, MESSAGE, 1);
	return mr;
}

static void check_message(struct rdma_cm_id *from, struct rdma_cm_id *to)
{
	struct ibv_mr *buffer = post_buffer(to), *message = make_message(from);

	OK(rdma_post_send(from, NULL, message->addr, MESSAGE, message, 0));
	EXPECT_OK(from->send_cq, 0);
	EXPECT_OK(to->recv_cq, 0);
	CHECK_FILLED(buffer->addr, MESSAGE, 1);
}

/* Private data arrives padded with zeros to all the room that its message has. */
static void check_greeting(struct rdma_conn_param received, const char *greeting, size_t room)
{
	CHECK_EQ(received.private_data_len, room);
	OK(strcmp(received.private_data, greeting));
	CHECK_ZERO((const char *)received.private_data + strlen(greeting), room - strlen(greeting));
}

CASE(connection_carries_private_data_and_terms)
{
	struct rdma_cm_id *listener = make_listener("127.0.0.1", 1), *client = make_client("127.0.0.1");
	struct rdma_conn_param asked = { "ping", 4, .responder_resources = 2, .initiator_depth = 4, .retry_count = 5 };
	struct rdma_conn_param agreed = { "pong", 4, .responder_resources = 3, .initiator_depth = 1, .rnr_retry_count = 6 };
	struct ibv_qp_init_attr unused;
	struct ibv_qp_attr attr;

	OK(rdma_connect(client, &asked));
	struct rdma_cm_event request = expect(listener, RDMA_CM_EVENT_CONNECT_REQUEST);
	struct rdma_cm_id *server = request.id;

	check_greeting(request.param.conn, "ping", REQUEST_DATA);
	CHECK(request.param.conn.responder_resources == 4 && request.param.conn.initiator_depth == 2);
	CHECK_EQ(rdma_get_dst_port(server), rdma_get_src_port(client));
	give_qp(server);
	OK(rdma_accept(server, &agreed));
	check_greeting(expect(client, RDMA_CM_EVENT_ESTABLISHED).param.conn, "pong", REPLY_DATA);
	expect(server, RDMA_CM_EVENT_ESTABLISHED);

	OK(ibv_query_qp(client->qp, &attr, IBV_QP_STATE, &unused));
	CHECK(attr.max_rd_atomic == 4 && attr.max_dest_rd_atomic == 1 && attr.retry_cnt == 5 && attr.rnr_retry == 6);
	check_message(client, server);
	check_message(server, client);

	OK(rdma_disconnect(client));
	expect(server, RDMA_CM_EVENT_DISCONNECTED);
	OK(rdma_disconnect(server));
	expect(client, RDMA_CM_EVENT_DISCONNECTED);
}

CASE(ipv6_and_the_wildcard_listener)
{
	struct rdma_cm_id *listener = make_listener("::", 1);
	const char *ips[] = { "::1", "127.0.0.1" };

	CHECK(!listener->verbs);
	for (int i = 0; i < COUNT(ips); i++) {
		struct rdma_cm_id *client = make_client(ips[i]), *server = establish(client, listener);

		OK(memcmp(rdma_get_local_addr(server), address(ips[i]), sizeof(struct sockaddr_in6)));
		check_message(client, server);
	}
}

CASE(rejection_carries_private_data)
{
	struct rdma_cm_id *listener = make_listener("0.0.0.0", 1), *client = make_client("127.0.0.1");

	OK(rdma_connect(client, NULL));
	OK(rdma_reject(expect(listener, RDMA_CM_EVENT_CONNECT_REQUEST).id, "busy", 4));
	struct rdma_cm_event rejection = expect(client, RDMA_CM_EVENT_REJECTED);

	CHECK_EQ(rejection.status, REJECTED_BY_CONSUMER);
	check_greeting(rejection.param.conn, "busy", REJECTION_DATA);
}

CASE(destroyed_id_disconnects_its_peer)
{
	struct rdma_cm_id *listener = make_listener("127.0.0.1", 1), *client = make_client("127.0.0.1");
	struct rdma_cm_id *server = establish(client, listener);

	rdma_destroy_qp(client);
	OK(rdma_destroy_id(client));
	expect(server, RDMA_CM_EVENT_DISCONNECTED);
	expect(server, RDMA_CM_EVENT_TIMEWAIT_EXIT);
}

/* As when the server is killed. Its port is free again. */
CASE(closed_channel_rejects_its_unread_requests)
{
	struct rdma_cm_id *listener = make_listener("127.0.0.1", 1), *client = make_client("127.0.0.1");

	OK(rdma_connect(client, NULL));
	rdma_destroy_event_channel(listener->channel);
	CHECK_EQ(expect(client, RDMA_CM_EVENT_REJECTED).status, REJECTED_BY_CONSUMER);
	make_listener("127.0.0.1", 1);
}

CASE(channel_is_pollable_and_forgets_a_destroyed_id)
{
	struct rdma_cm_id *id = make_id(RDMA_PS_TCP);
	struct rdma_event_channel *channel = id->channel;
	struct rdma_cm_event *event;

	OK(fcntl(channel->fd, F_SETFL, O_NONBLOCK));
	CHECK(!is_readable(channel->fd));
	OK(rdma_resolve_addr(id, NULL, address("127.0.0.1"), TIMEOUT_MS));
	WAIT_UNTIL(is_readable(channel->fd));
	OK(rdma_destroy_id(id));
	CHECK(!is_readable(channel->fd));
	CHECK(rdma_get_cm_event(channel, &event) == -1 && errno == EAGAIN);
}

static struct rdma_cm_id *make_member(struct sockaddr *group, struct rdma_ud_param *joined)
{
	struct rdma_cm_id *id = make_id(RDMA_PS_UDP);

	OK(rdma_resolve_addr(id, NULL, group, TIMEOUT_MS));
	expect(id, RDMA_CM_EVENT_ADDR_RESOLVED);
	give_qp(id);
	OK(rdma_join_multicast(id, group, NULL));
	*joined = expect(id, RDMA_CM_EVENT_MULTICAST_JOIN).param.ud;
	return id;
}

CASE(multicast_reaches_members_until_they_leave)
{
	struct sockaddr *group = address("239.1.2.3");
	struct rdma_ud_param joined;
	struct rdma_cm_id *stays = make_member(group, &joined), *leaves = make_member(group, &joined);
	struct ibv_mr *buffer = post_buffer(stays), *message = make_message(leaves);
	struct ibv_ah *ah = MUST(ibv_create_ah(leaves->pd, &joined.ah_attr));

	post_buffer(leaves);
	OK(rdma_leave_multicast(leaves, group));
	OK(rdma_post_ud_send(leaves, NULL, message->addr, MESSAGE, message, 0, ah, joined.qp_num));
	EXPECT_OK(stays->recv_cq, 0);
	CHECK_FILLED((char *)buffer->addr + GRH_BYTES, MESSAGE, 1);
	EXPECT_EMPTY(leaves->recv_cq);
}

static void give_loopback_interface(const char *ip)
{
	struct ifreq request = { .ifr_name = "lo", .ifr_addr = *address(ip) };
	int handle = socket(AF_INET, SOCK_DGRAM, 0);

	OK(ioctl(handle, SIOCSIFADDR, &request));
	request.ifr_flags = IFF_UP;
	OK(ioctl(handle, SIOCSIFFLAGS, &request));
}

/* In a network namespace of its own, where no other machine exists. */
CASE_WITHOUT_DEVICE(only_the_machines_own_addresses_resolve)
{
	OK(unshare(CLONE_NEWUSER | CLONE_NEWNET));
	give_loopback_interface("192.0.2.1");
	struct rdma_cm_id *listener = make_listener("192.0.2.1", 1), *id = make_id(RDMA_PS_TCP);

	establish(make_client("192.0.2.1"), listener);
	CHECK(rdma_bind_addr(id, address("198.51.100.1")) == -1 && errno == EADDRNOTAVAIL);
	OK(rdma_resolve_addr(id, NULL, address("198.51.100.1"), TIMEOUT_MS));
	CHECK_EQ(expect(id, RDMA_CM_EVENT_ADDR_ERROR).status, -EHOSTUNREACH);
}

CASE(request_without_a_listener_is_rejected)
{
	struct rdma_cm_id *client = make_client("127.0.0.1");

	make_listener("127.0.0.2", 1);
	OK(rdma_connect(client, NULL));
	CHECK_EQ(expect(client, RDMA_CM_EVENT_REJECTED).status, REJECTED_NO_LISTENER);
}

CASE(request_waits_for_a_server_that_is_about_to_listen)
{
	struct rdma_cm_id *listener = make_id(RDMA_PS_TCP), *client = make_client("127.0.0.1");
	struct rdma_cm_id *quitter = make_client("127.0.0.1");

	OK(rdma_bind_addr(listener, address("127.0.0.1")));
	OK(rdma_connect(quitter, &(struct rdma_conn_param){ .private_data = "gone", .private_data_len = 4 }));
	rdma_destroy_qp(quitter);
	OK(rdma_destroy_id(quitter));

	OK(rdma_connect(client, &(struct rdma_conn_param){ .private_data = "early", .private_data_len = 5 }));
	OK(rdma_listen(listener, 1));
	struct rdma_cm_event request = expect(listener, RDMA_CM_EVENT_CONNECT_REQUEST);

	check_greeting(request.param.conn, "early", REQUEST_DATA);
	give_qp(request.id);
	OK(rdma_accept(request.id, NULL));
	expect(client, RDMA_CM_EVENT_ESTABLISHED);
	check_message(client, request.id);
}

CASE(full_backlog_rejects)
{
	struct rdma_cm_id *listener = make_listener("127.0.0.1", 1), *second = make_client("127.0.0.1");

	OK(rdma_connect(make_client("127.0.0.1"), NULL));
	OK(rdma_connect(second, NULL));
	expect(second, RDMA_CM_EVENT_REJECTED);
	expect(listener, RDMA_CM_EVENT_CONNECT_REQUEST);
	establish(make_client("127.0.0.1"), listener);
}

CASE(port_has_one_holder)
{
	struct rdma_cm_id *holder = make_listener("0.0.0.0", 1), *id = make_id(RDMA_PS_TCP);

	CHECK(rdma_bind_addr(id, address("127.0.0.1")) == -1 && errno == EADDRNOTAVAIL);
	CHECK(rdma_bind_addr(id, address("0.0.0.0")) == -1 && errno == EADDRNOTAVAIL);
	CHECK(rdma_bind_addr(id, address("::")) == -1 && errno == EADDRNOTAVAIL);
	OK(rdma_bind_addr(make_id(RDMA_PS_UDP), address("127.0.0.1")));
	OK(rdma_destroy_id(holder));
	OK(rdma_bind_addr(id, address("127.0.0.1")));

	id = make_id(RDMA_PS_TCP);
	CHECK(rdma_bind_addr(id, address("127.0.0.1")) == -1 && errno == EADDRINUSE);
	CHECK(rdma_bind_addr(id, address("0.0.0.0")) == -1 && errno == EADDRNOTAVAIL);
	OK(rdma_bind_addr(id, address("127.0.0.2")));
}

CASE(too_much_private_data)
{
	struct rdma_cm_id *listener = make_listener("127.0.0.1", 1), *client = make_client("127.0.0.1");
	char data[REQUEST_DATA + 1] = { 0 };
	struct rdma_conn_param too_much = { .private_data = data, .private_data_len = sizeof(data) };

	CHECK(rdma_connect(client, &too_much) == -1 && errno == EINVAL);
	establish(client, listener);
}
