/* Ids, listeners and connections of librdmacm. */
#pragma once

#include <arpa/inet.h>
#include <rdma/rdma_cma.h>
#include <rdma/rdma_verbs.h>

#include "support/work.h"

enum { SERVICE = 7471, TIMEOUT_MS = 1000, MESSAGE = 100 };
enum { REQUEST_DATA = 56, REPLY_DATA = 196, REJECTION_DATA = 148 };
enum { REJECTED_NO_LISTENER = 8, REJECTED_BY_CONSUMER = 28 };

static inline struct sockaddr *address(const char *ip)
{
	struct sockaddr_in6 *v6 = MUST(calloc(1, sizeof(*v6)));
	struct sockaddr_in *v4 = (void *)v6;

	if (strchr(ip, ':')) {
		*v6 = (struct sockaddr_in6){ .sin6_family = AF_INET6, .sin6_port = htons(SERVICE) };
		CHECK(inet_pton(AF_INET6, ip, &v6->sin6_addr));
	} else {
		*v4 = (struct sockaddr_in){ .sin_family = AF_INET, .sin_port = htons(SERVICE) };
		CHECK(inet_pton(AF_INET, ip, &v4->sin_addr));
	}
	return (struct sockaddr *)v6;
}

/* An id on a channel of its own. */
static inline struct rdma_cm_id *make_id(enum rdma_port_space space)
{
	struct rdma_cm_id *id;

	OK(rdma_create_id(MUST(rdma_create_event_channel()), &id, NULL, space));
	return id;
}

/* The next event on the id's channel, already acknowledged. Its private data lasts until the next call. */
static inline struct rdma_cm_event expect(struct rdma_cm_id *id, enum rdma_cm_event_type type)
{
	static uint8_t private_data[UINT8_MAX];
	struct rdma_cm_event *event, copy;

	WAIT_UNTIL(is_readable(id->channel->fd));
	OK(rdma_get_cm_event(id->channel, &event));
	CHECK_EQ(event->event, type);
	copy = *event;
	if (copy.param.conn.private_data_len)
		copy.param.conn.private_data =
			memcpy(private_data, copy.param.conn.private_data, copy.param.conn.private_data_len);
	OK(rdma_ack_cm_event(event));
	return copy;
}

static inline void give_qp(struct rdma_cm_id *id)
{
	struct ibv_qp_init_attr attributes = { .qp_type = id->qp_type, .sq_sig_all = 1, .cap = { 4, 4, 1, 1, 0 } };

	OK(rdma_create_qp(id, NULL, &attributes));
}

static inline struct rdma_cm_id *make_listener(const char *ip, int backlog)
{
	struct rdma_cm_id *id = make_id(RDMA_PS_TCP);

	OK(rdma_bind_addr(id, address(ip)));
	OK(rdma_listen(id, backlog));
	return id;
}

static inline struct rdma_cm_id *make_client(const char *ip)
{
	struct rdma_cm_id *id = make_id(RDMA_PS_TCP);

	OK(rdma_resolve_addr(id, NULL, address(ip), TIMEOUT_MS));
	expect(id, RDMA_CM_EVENT_ADDR_RESOLVED);
	OK(rdma_resolve_route(id, TIMEOUT_MS));
	expect(id, RDMA_CM_EVENT_ROUTE_RESOLVED);
	give_qp(id);
	return id;
}

/* Gives the passive side. */
static inline struct rdma_cm_id *establish(struct rdma_cm_id *client, struct rdma_cm_id *listener)
{
	OK(rdma_connect(client, NULL));
	struct rdma_cm_id *server = expect(listener, RDMA_CM_EVENT_CONNECT_REQUEST).id;

	give_qp(server);
	OK(rdma_accept(server, NULL));
	expect(client, RDMA_CM_EVENT_ESTABLISHED);
	expect(server, RDMA_CM_EVENT_ESTABLISHED);
	return server;
}
