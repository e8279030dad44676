/* Opens the device, and creates and connects QPs. */
#include "rig.h"

#include <sys/mman.h>

#include "builder.h"

struct device dev;

struct device open_device(void)
{
	struct ibv_device **list = MUST(ibv_get_device_list(NULL));
	struct device device = { .context = MUST(ibv_open_device(MUST(list[0]))) };

	device.pd = MUST(ibv_alloc_pd(device.context));
	OK(ibv_query_device(device.context, &device.limits));
	OK(ibv_query_port(device.context, PORT, &device.port));
	device.is_mlx4 = !strcmp(ibv_get_device_name(list[0]), "mlx4_0");
	device.is_ethernet = device.port.link_layer == IBV_LINK_LAYER_ETHERNET;
	ibv_free_device_list(list);
	return device;
}

struct ibv_mr *make_region(struct ibv_pd *pd, size_t bytes, int rights)
{
	void *pages = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	CHECK(pages != MAP_FAILED);
	return MUST(ibv_reg_mr(pd, pages, bytes, rights));
}

struct ibv_cq *make_cq(int entries)
{
	return MUST(ibv_create_cq(dev.context, entries, NULL, NULL, 0));
}

struct ibv_srq *make_srq(uint32_t depth, uint32_t sges)
{
	struct ibv_srq_init_attr init = { .attr = { .max_wr = depth, .max_sge = sges } };

	return MUST(ibv_create_srq(dev.pd, &init));
}

int index_from(const char *variable, int otherwise)
{
	return getenv(variable) ? atoi(getenv(variable)) : otherwise;
}

struct ibv_ah_attr global_address(void)
{
	struct ibv_ah_attr address = { .dlid = dev.port.lid, .port_num = PORT, .is_global = 1, .grh.hop_limit = 1 };

	address.grh.sgid_index = index_from("GID_INDEX", 0);
	OK(ibv_query_gid(dev.context, PORT, address.grh.sgid_index, &address.grh.dgid));
	return address;
}

struct ibv_ah_attr local_address(void)
{
	return dev.is_ethernet ? global_address() : (struct ibv_ah_attr){ .dlid = dev.port.lid, .port_num = PORT };
}

/* The CQ has room for the queue even after its depth has been rounded up. */
static struct ibv_cq *cq_for(struct end *end, uint32_t depth)
{
	uint32_t entries = 4 * depth + 64, most = dev.limits.max_cqe;

	return MUST(ibv_create_cq(dev.context, entries < most ? entries : most, end, end->options.channel, 0));
}

static struct ibv_qp_cap asked_cap(const struct options *options)
{
	if (options->cap)
		return *options->cap;
	return (struct ibv_qp_cap){ .max_send_wr = options->depth,
				    .max_recv_wr = options->srq ? 0 : options->depth,
				    .max_send_sge = options->sges,
				    .max_recv_sge = options->srq ? 0 : options->sges,
				    .max_inline_data = options->inline_bytes };
}

struct end *make_end_without_qp(struct options options)
{
	struct end *end = MUST(calloc(1, sizeof *end));
	struct ibv_qp_cap cap = asked_cap(&options);

	end->options = options;
	if (!options.send_ops && getenv("EXTENDED_QPS"))
		end->options.send_ops = every_send_op(options.type);
	end->options.pd = options.pd ?: dev.pd;
	end->send_cq = options.send_cq ?: cq_for(end, cap.max_send_wr);
	end->recv_cq = options.recv_cq ?: cq_for(end, options.srq ? options.depth : cap.max_recv_wr);
	end->mr = make_region(end->options.pd, options.bytes, options.region_rights);
	end->buf = end->mr->addr;
	end->peer = end;
	return end;
}

struct ibv_qp_init_attr_ex qp_attributes(const struct end *end)
{
	const struct options *options = &end->options;

	return (struct ibv_qp_init_attr_ex){
		.qp_type = options->type,
		.send_cq = end->send_cq,
		.recv_cq = end->recv_cq,
		.srq = options->srq,
		.cap = asked_cap(options),
		.sq_sig_all = options->signal_all,
		.comp_mask = IBV_QP_INIT_ATTR_PD | (options->send_ops ? IBV_QP_INIT_ATTR_SEND_OPS_FLAGS : 0),
		.pd = options->pd,
		.send_ops_flags = options->send_ops,
	};
}

struct end *make_end(struct options options)
{
	struct end *end = make_end_without_qp(options);
	struct ibv_qp_init_attr_ex init = qp_attributes(end);

	end->qp = MUST(ibv_create_qp_ex(dev.context, &init));
	end->granted = init.cap;
	return end;
}

void free_end(struct end *end)
{
	OK(ibv_destroy_qp(end->qp));
	if (end->ah)
		OK(ibv_destroy_ah(end->ah));
	if (!end->options.send_cq)
		OK(ibv_destroy_cq(end->send_cq));
	if (!end->options.recv_cq)
		OK(ibv_destroy_cq(end->recv_cq));
	OK(ibv_dereg_mr(end->mr));
	OK(munmap(end->buf, end->options.bytes));
	free(end);
}

static int required_attributes(enum ibv_qp_type type, enum ibv_qp_state state)
{
	const int path = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
	const int responder = IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
	const int requester = IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;

	if (type == IBV_QPT_RAW_PACKET)
		return state == IBV_QPS_INIT ? IBV_QP_PORT : 0;
	switch (state) {
	case IBV_QPS_INIT:
		return IBV_QP_PORT | IBV_QP_PKEY_INDEX | (type == IBV_QPT_UD ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS);
	case IBV_QPS_RTR:
		if (type == IBV_QPT_UD)
			return 0;
		return path | (type == IBV_QPT_RC || type == IBV_QPT_XRC_RECV ? responder : 0);
	case IBV_QPS_RTS:
		if (type == IBV_QPT_XRC_RECV)
			return IBV_QP_SQ_PSN | IBV_QP_TIMEOUT;
		return IBV_QP_SQ_PSN | (type == IBV_QPT_RC || type == IBV_QPT_XRC_SEND ? requester : 0);
	default:
		return 0;
	}
}

struct transition transition_to(const struct end *end, enum ibv_qp_state state)
{
	const struct options *options = &end->options;
	struct ibv_qp_attr attr = {
		.qp_state = state,
		.port_num = PORT,
		.qkey = QKEY,
		.qp_access_flags = options->qp_rights,
		.ah_attr = local_address(),
		.path_mtu = IBV_MTU_1024,
		.dest_qp_num = end->peer->qp->qp_num,
		.rq_psn = options->recv_psn,
		.sq_psn = options->send_psn,
		.max_dest_rd_atomic = options->reads_in,
		.max_rd_atomic = options->reads_out,
		.min_rnr_timer = options->rnr_timer,
		.timeout = options->timeout,
		.retry_cnt = options->retries,
		.rnr_retry = options->rnr_retries,
	};

	return (struct transition){ attr, IBV_QP_STATE | required_attributes(options->type, state) };
}

void move_to(struct end *end, enum ibv_qp_state state)
{
	struct transition step = transition_to(end, state);
	int error = ibv_modify_qp(end->qp, &step.attr, step.mask);

	if (error)
		FAIL("moving a QP of type %d to state %d: %s", end->options.type, state, strerror(error));
}

enum ibv_qp_state state_of(const struct end *end)
{
	struct ibv_qp_attr attr;
	struct ibv_qp_init_attr init;

	OK(ibv_query_qp(end->qp, &attr, IBV_QP_STATE, &init));
	return attr.qp_state;
}

void bring_up(struct end *end, struct end *peer)
{
	struct ibv_ah_attr address = local_address();

	end->peer = peer;
	move_to(end, IBV_QPS_INIT);
	move_to(end, IBV_QPS_RTR);
	move_to(end, IBV_QPS_RTS);
	if (end->options.type == IBV_QPT_UD && !end->ah)
		end->ah = MUST(ibv_create_ah(end->options.pd, &address));
}

struct pair connect_ends(struct end *a, struct end *b)
{
	bring_up(a, b);
	bring_up(b, a);
	return (struct pair){ a, b };
}

void free_pair(struct pair pair)
{
	free_end(pair.a);
	free_end(pair.b);
}
