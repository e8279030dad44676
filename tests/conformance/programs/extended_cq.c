/* The extended CQ, its timestamps and the device's clock; and moderation. */
#include <endian.h>
#include <unistd.h>

#include "support/work.h"

static struct ibv_cq_ex *make_extended_cq(uint64_t fields, uint32_t flags)
{
	struct ibv_cq_init_attr_ex init = { .cqe = 15, .wc_flags = fields, .comp_mask = IBV_CQ_INIT_ATTR_MASK_FLAGS, .flags = flags };

	return MUST(ibv_create_cq_ex(dev.context, &init));
}

static int start_poll(struct ibv_cq_ex *cq)
{
	return ibv_start_poll(cq, &(struct ibv_poll_cq_attr){});
}

static void start_at(struct ibv_cq_ex *cq, uint64_t id, enum ibv_wc_status status)
{
	int result;

	WAIT_UNTIL((result = start_poll(cq)) != ENOENT);
	OK(result);
	CHECK_EQ(cq->wr_id, id);
	CHECK_EQ(cq->status, status);
}

CASE(fields_of_a_receive)
{
	FOR_EACH(uint32_t, flags, 0, IBV_CREATE_CQ_ATTR_SINGLE_THREADED) FOR_EACH(bool, shared, false, true) {
		struct ibv_cq_ex *cq = make_extended_cq(IBV_WC_STANDARD_FLAGS, flags);
		struct end *to = END(.type = IBV_QPT_UD, .recv_cq = ibv_cq_ex_to_cq(cq), .srq = shared ? make_srq(4, 1) : NULL);
		struct end *from = connect_ends(END(.type = IBV_QPT_UD), to).a;
		struct ibv_sge entry = sge(from, 0, 21);
		struct ibv_send_wr wr = request(from, IBV_WR_SEND_WITH_IMM, 1, &entry, 1);

		for (uint32_t id = 0; id < 40; id++) {
			CHECK_EQ(start_poll(cq), ENOENT);
			wr.imm_data = htobe32(id + 1000);
			post_recv(to, id, 0, 100);
			OK(try_post(from, wr));
			EXPECT_OK(from->send_cq, 1);
			start_at(cq, id, IBV_WC_SUCCESS);
			CHECK_EQ(ibv_wc_read_opcode(cq), IBV_WC_RECV);
			CHECK_EQ(ibv_wc_read_byte_len(cq), GRH_BYTES + 21);
			CHECK_EQ(ibv_wc_read_wc_flags(cq), IBV_WC_WITH_IMM | (dev.is_ethernet ? IBV_WC_GRH : 0));
			CHECK_EQ(be32toh(ibv_wc_read_imm_data(cq)), id + 1000);
			CHECK_EQ(ibv_wc_read_qp_num(cq), to->qp->qp_num);
			CHECK_EQ(ibv_wc_read_src_qp(cq), from->qp->qp_num);
			CHECK(dev.is_ethernet || ibv_wc_read_slid(cq) == dev.port.lid);
			CHECK_EQ(ibv_wc_read_sl(cq), 0);
			CHECK_EQ(ibv_wc_read_dlid_path_bits(cq), 0);
			CHECK_EQ(ibv_next_poll(cq), ENOENT);
			ibv_end_poll(cq);
		}
	}
}

CASE(batch_of_sends_and_an_error)
{
	const struct { enum ibv_wr_opcode posted; enum ibv_wc_opcode reported; } kinds[] = {
		{ IBV_WR_RDMA_WRITE, IBV_WC_RDMA_WRITE },
		{ IBV_WR_RDMA_READ, IBV_WC_RDMA_READ },
		{ IBV_WR_ATOMIC_CMP_AND_SWP, IBV_WC_COMP_SWAP },
		{ IBV_WR_ATOMIC_FETCH_AND_ADD, IBV_WC_FETCH_ADD },
		{ IBV_WR_SEND, IBV_WC_SEND },
	};
	struct ibv_cq_ex *cq = make_extended_cq(IBV_WC_EX_WITH_BYTE_LEN | IBV_WC_EX_WITH_QP_NUM, 0);
	struct pair p = connect_ends(END(.send_cq = ibv_cq_ex_to_cq(cq)), END());

	/* The ordinary poll works on it too. */
	CHECK_TRAFFIC(p.a);
	post_recv(p.b, 1, 100, 8);
	for (int id = 0; id < COUNT(kinds); id++)
		post(p.a, kinds[id].posted, id, 0, 8);
	post_send(p.a, 99, -1, 8);
	WAIT_UNTIL(state_of(p.a) == IBV_QPS_ERR);

	start_at(cq, 0, IBV_WC_SUCCESS);
	for (int id = 0; id < COUNT(kinds); id++) {
		CHECK_EQ(cq->wr_id, id);
		CHECK_EQ(cq->status, IBV_WC_SUCCESS);
		CHECK_EQ(ibv_wc_read_opcode(cq), kinds[id].reported);
		CHECK(kinds[id].posted != IBV_WR_RDMA_READ || ibv_wc_read_byte_len(cq) == 8);
		OK(ibv_next_poll(cq));
	}
	CHECK_EQ(cq->wr_id, 99);
	CHECK_EQ(cq->status, IBV_WC_LOC_PROT_ERR);
	CHECK_EQ(ibv_wc_read_qp_num(cq), p.a->qp->qp_num);
	ibv_end_poll(cq);
	CHECK_EQ(start_poll(cq), ENOENT);
}

CASE(queues_can_be_set_up_inside_a_poll)
{
	struct ibv_cq_ex *cq = make_extended_cq(0, 0);
	struct pair first = connect_ends(END(.send_cq = ibv_cq_ex_to_cq(cq)), END()), second;

	post(first.a, IBV_WR_RDMA_WRITE, 1, 0, 8);
	start_at(cq, 1, IBV_WC_SUCCESS);
	second = connect_ends(END(.send_cq = ibv_cq_ex_to_cq(cq)), END());
	ibv_end_poll(cq);
	CHECK_TRAFFIC(second.a);
}

static uint64_t device_clock(void)
{
	struct ibv_values_ex values = { .comp_mask = IBV_VALUES_MASK_RAW_CLOCK };

	OK(ibv_query_rt_values_ex(dev.context, &values));
	CHECK_EQ(values.comp_mask, IBV_VALUES_MASK_RAW_CLOCK);
	return values.raw_clock.tv_nsec;
}

CASE(timestamps_lie_between_readings_of_the_clock)
{
	struct ibv_cq_ex *cq = make_extended_cq(IBV_WC_EX_WITH_COMPLETION_TIMESTAMP, 0);
	struct pair p = connect_ends(END(.send_cq = ibv_cq_ex_to_cq(cq)), END());
	struct ibv_device_attr_ex device;

	OK(ibv_query_device_ex(dev.context, NULL, &device));
	CHECK(device.hca_core_clock && device.completion_timestamp_mask);
	for (int id = 0; id < 5; id++) {
		uint64_t mask = device.completion_timestamp_mask, before = device_clock() & mask, stamp;

		usleep(1000);
		post(p.a, IBV_WR_RDMA_WRITE, id, 0, 8);
		start_at(cq, id, IBV_WC_SUCCESS);
		stamp = ibv_wc_read_completion_ts(cq);
		ibv_end_poll(cq);
		CHECK_THAT(stamp, >, before);
		CHECK_THAT(stamp, <=, device_clock() & mask);
	}
}

CASE(fields_that_the_card_lacks_are_refused)
{
	/* The timestamp takes the place of the source LID and the service level. */
	FOR_EACH(uint64_t, fields, IBV_WC_EX_WITH_COMPLETION_TIMESTAMP | IBV_WC_EX_WITH_SLID,
		 IBV_WC_EX_WITH_COMPLETION_TIMESTAMP | IBV_WC_EX_WITH_SL, IBV_WC_EX_WITH_FLOW_TAG, IBV_WC_EX_WITH_TM_INFO)
		CHECK_REFUSED(ibv_create_cq_ex(dev.context, &(struct ibv_cq_init_attr_ex){ .cqe = 1, .wc_flags = fields }), EOPNOTSUPP);
}

CASE(moderation_delays_a_notice_but_never_loses_it)
{
	struct ibv_comp_channel *channel = MUST(ibv_create_comp_channel(dev.context));
	struct pair p = PAIR(.channel = channel);
	struct ibv_modify_cq_attr attr = { .attr_mask = IBV_CQ_ATTR_MODERATE, .moderate = { .cq_count = 8, .cq_period = 500 } };
	struct ibv_device_attr_ex device;

	OK(ibv_query_device_ex(dev.context, NULL, &device));
	CHECK(device.cq_mod_caps.max_cq_count >= 8 && device.cq_mod_caps.max_cq_period >= 500);
	OK(ibv_modify_cq(p.b->recv_cq, &attr));
	OK(ibv_req_notify_cq(p.b->recv_cq, 0));
	CHECK_TRAFFIC(p.a);
	WAIT_UNTIL(is_readable(channel->fd));
}
