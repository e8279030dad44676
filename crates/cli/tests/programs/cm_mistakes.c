/* Wrong turns in rdma_cm, and the reason that each gets. */
/* cc: -lrdmacm */
#include <pthread.h>

#include "rdma_cm.h"
#include "support/says.h"

#define CHECK_INVALID(verb, ...)                                                                 \
	do {                                                                                     \
		CHECK(verb(__VA_ARGS__) == -1 && errno == EINVAL);                               \
		FINDS(": " #verb " failed: EINVAL");                                             \
	} while (0)

struct connection {
	struct rdma_cm_id *client, *server;
};

static struct connection connect_with(struct rdma_conn_param asked, struct rdma_conn_param agreed)
{
	struct rdma_cm_id *listener = make_listener("127.0.0.1", 1), *client = make_client("127.0.0.1");

	OK(rdma_connect(client, &asked));
	struct rdma_cm_id *server = expect(listener, RDMA_CM_EVENT_CONNECT_REQUEST).id;

	give_qp(server);
	OK(rdma_accept(server, &agreed));
	expect(client, RDMA_CM_EVENT_ESTABLISHED);
	expect(server, RDMA_CM_EVENT_ESTABLISHED);
	return (struct connection){ client, server };
}

static enum ibv_wc_status status_of_read(struct connection c)
{
	struct ibv_mr *from = make_region(c.server->pd, MESSAGE, ALL_RIGHTS), *to = make_region(c.client->pd, MESSAGE, ALL_RIGHTS);

	OK(rdma_post_read(c.client, NULL, to->addr, MESSAGE, to, 0, (uintptr_t)from->addr, from->rkey));
	return NEXT_COMPLETION(c.client->send_cq).status;
}

static void expect_no_listener(void)
{
	struct rdma_cm_id *client = make_client("127.0.0.1");

	OK(rdma_connect(client, NULL));
	expect(client, RDMA_CM_EVENT_REJECTED);
	FINDS(": rdma_connect ends in an error event");
	SAYS("nothing listens on 127.0.0.1:%d", SERVICE);
}

CASE(read_without_responder_resources)
{
	struct connection c = connect_with((struct rdma_conn_param){ .initiator_depth = 1 }, (struct rdma_conn_param){ 0 });

	CHECK_EQ(status_of_read(c), IBV_WC_REM_INV_REQ_ERR);
	FINDS_ON(c.client, "RDMA read wr_id 0 failed");
	SAYS("rdma_cm connected the responder's QP with responder_resources 0");
	SAYS("set responder_resources to 1 or more on the side that is read, and initiator_depth on the side that reads");
}

CASE(read_with_zeroed_parameters)
{
	struct connection c = connect_with((struct rdma_conn_param){ 0 }, (struct rdma_conn_param){ 0 });

	CHECK_EQ(status_of_read(c), IBV_WC_REM_INV_REQ_ERR);
	FINDS_ON(c.client, "RDMA read wr_id 0 failed");
	SAYS("in the rdma_conn_param of rdma_connect and rdma_accept");
}

CASE(read_after_the_cure_is_no_finding)
{
	struct rdma_conn_param reads = { .initiator_depth = 1 }, is_read = { .responder_resources = 1 };

	CHECK_EQ(status_of_read(connect_with(reads, is_read)), IBV_WC_SUCCESS);
}

CASE(send_without_rnr_retries)
{
	struct connection c = connect_with((struct rdma_conn_param){ .rnr_retry_count = 7 }, (struct rdma_conn_param){ 0 });
	struct ibv_mr *message = make_region(c.client->pd, MESSAGE, 0);

	OK(rdma_post_send(c.client, NULL, message->addr, MESSAGE, message, 0));
	EXPECT(c.client->send_cq, 0, IBV_WC_RNR_RETRY_EXC_ERR);
	FINDS_ON(c.client, "send wr_id 0 failed");
	SAYS("the rnr_retry_count that the peer gave to rdma_connect or rdma_accept");
}

static void *acknowledge_when_input_ends(void *event)
{
	while (getchar() != EOF)
		;
	OK(rdma_ack_cm_event(event));
	return NULL;
}

CASE(id_with_an_unacknowledged_event)
{
	struct rdma_cm_id *id = make_id(RDMA_PS_TCP);
	struct rdma_cm_event *forgotten;
	pthread_t thread;

	OK(rdma_resolve_addr(id, NULL, address("127.0.0.1"), TIMEOUT_MS));
	OK(rdma_get_cm_event(id->channel, &forgotten));
	OK(rdma_resolve_route(id, TIMEOUT_MS));
	expect(id, RDMA_CM_EVENT_ROUTE_RESOLVED);
	OK(pthread_create(&thread, NULL, acknowledge_when_input_ends, forgotten));
	OK(rdma_destroy_id(id));
	FINDS(": warning: rdma_destroy_id will block");
	SAYS("it still holds RDMA_CM_EVENT_ADDR_RESOLVED");
	SAYS("call rdma_ack_cm_event");
}

CASE(calls_out_of_order)
{
	struct rdma_cm_id *id = make_id(RDMA_PS_TCP), *listener = make_listener("127.0.0.1", 1);
	struct rdma_conn_param parameters = { 0 };

	CHECK_INVALID(rdma_resolve_route, listener, TIMEOUT_MS);
	SAYS("the id is listening, and this call needs one that has just resolved its address");
	OK(rdma_resolve_addr(id, NULL, address("127.0.0.1"), TIMEOUT_MS));
	expect(id, RDMA_CM_EVENT_ADDR_RESOLVED);
	CHECK_INVALID(rdma_connect, id, &parameters);
	SAYS("call rdma_resolve_route next");
	CHECK_INVALID(rdma_accept, listener, &parameters);
	SAYS("brings a new id in event->id");
}

CASE(qp_before_the_address_is_resolved)
{
	struct ibv_qp_init_attr attributes = { .qp_type = IBV_QPT_RC };

	CHECK_INVALID(rdma_create_qp, make_id(RDMA_PS_TCP), dev.pd, &attributes);
	SAYS("id->verbs is NULL");
}

CASE(qp_in_a_pd_of_another_context_or_a_second_one)
{
	struct rdma_cm_id *id = make_client("127.0.0.1");
	struct ibv_qp_init_attr attributes = { .qp_type = IBV_QPT_RC };

	CHECK_INVALID(rdma_create_qp, id, NULL, &attributes);
	SAYS("the id has a QP already");
	rdma_destroy_qp(id);
	CHECK_INVALID(rdma_create_qp, id, dev.pd, &attributes);
	SAYS("the PD belongs to another context than id->verbs");
}

CASE(parameters_that_librdmacm_refuses)
{
	struct rdma_cm_id *id = make_client("127.0.0.1");
	struct rdma_conn_param too_many = { .responder_resources = dev.limits.max_qp_rd_atom + 1 };

	CHECK_INVALID(rdma_connect, id, &too_many);
	SAYS("responder_resources is %d, and the device's max_qp_rd_atom is %d", too_many.responder_resources, dev.limits.max_qp_rd_atom);
	rdma_destroy_qp(id);
	CHECK_INVALID(rdma_connect, id, NULL);
	SAYS("the id has no QP, and conn_param is NULL");
}

CASE(port_without_htons)
{
	struct rdma_cm_id *listener = make_id(RDMA_PS_TCP);
	struct sockaddr_in *at = (void *)address("127.0.0.1");

	at->sin_port = SERVICE;
	OK(rdma_bind_addr(listener, (void *)at));
	OK(rdma_listen(listener, 1));
	expect_no_listener();
	SAYS("an id listens on port %d, which is %d with its bytes swapped", htons(SERVICE), SERVICE);
}

CASE(address_without_htonl)
{
	struct rdma_cm_id *id = make_id(RDMA_PS_TCP);

	OK(rdma_resolve_addr(id, NULL, address("1.0.0.127"), TIMEOUT_MS));
	expect(id, RDMA_CM_EVENT_ADDR_ERROR);
	FINDS(": rdma_resolve_addr ends in an error event");
	SAYS("which is 127.0.0.1 with its bytes swapped");
}

CASE(listener_in_another_port_space)
{
	struct rdma_cm_id *listener = make_id(RDMA_PS_UDP);

	OK(rdma_bind_addr(listener, address("127.0.0.1")));
	OK(rdma_listen(listener, 1));
	expect_no_listener();
	SAYS("an id in RDMA_PS_UDP listens there, and this one is in RDMA_PS_TCP");
}

CASE(server_that_only_binds)
{
	OK(rdma_bind_addr(make_id(RDMA_PS_TCP), address("127.0.0.1")));
	expect_no_listener();
	SAYS("has not called rdma_listen");
}

CASE(server_that_drops_the_request)
{
	struct rdma_cm_id *listener = make_listener("127.0.0.1", 1), *client = make_client("127.0.0.1");

	OK(rdma_connect(client, NULL));
	OK(rdma_destroy_id(expect(listener, RDMA_CM_EVENT_CONNECT_REQUEST).id));
	expect(client, RDMA_CM_EVENT_REJECTED);
	FINDS(": rdma_connect ends in an error event");
	SAYS("without rdma_accept or rdma_reject");
}
