/* The Ethernet ports: RoCE addresses, raw packets, flow steering, checksums, work queues and RSS. */
#include <arpa/inet.h>
#include <net/ethernet.h>
#include <netinet/ip.h>
#include <netinet/udp.h>

#include "support/work.h"

enum { PAYLOAD = 40, SLOT = 128 };

static const uint8_t station[ETH_ALEN] = { 2, 0, 0, 0, 0, 1 }, other_station[ETH_ALEN] = { 2, 0, 0, 0, 0, 2 };

struct frame {
	struct ether_header ethernet;
	struct iphdr ip;
	struct udphdr udp;
	uint8_t payload[PAYLOAD];
} __attribute__((packed));

/* Both checksums are left at 0. The addresses are those of the published RSS test vectors. */
static struct frame udp_frame(const uint8_t *to, uint16_t source_port, uint16_t port)
{
	struct frame frame = {
		.ethernet = { .ether_shost = { 2, 0, 0, 0, 0, 9 }, .ether_type = htons(ETHERTYPE_IP) },
		.ip = { .version = 4, .ihl = 5, .ttl = 64, .protocol = IPPROTO_UDP,
			.tot_len = htons(sizeof frame - sizeof frame.ethernet),
			.saddr = inet_addr("66.9.149.187"), .daddr = inet_addr("161.142.100.80") },
		.udp = { .source = htons(source_port), .dest = htons(port), .len = htons(sizeof frame.udp + PAYLOAD) },
	};

	memcpy(frame.ethernet.ether_dhost, to, ETH_ALEN);
	fill(frame.payload, PAYLOAD, port);
	return frame;
}

static struct end *raw_end(void)
{
	struct end *end = END(.type = IBV_QPT_RAW_PACKET, .inline_bytes = sizeof(struct frame));

	bring_up(end, end);
	return end;
}

/* Steers frames for a MAC address to a QP: all of them, or those for one UDP port. */
static struct ibv_flow *steer(struct ibv_qp *qp, const uint8_t *mac, uint16_t port)
{
	struct {
		struct ibv_flow_attr attr;
		struct ibv_flow_spec_eth ethernet;
		struct ibv_flow_spec_ipv4 ip;
		struct ibv_flow_spec_tcp_udp udp;
	} rule = {
		.attr = { .type = IBV_FLOW_ATTR_NORMAL, .size = sizeof rule, .num_of_specs = port ? 3 : 1, .port = PORT, .priority = !port },
		.ethernet = { .type = IBV_FLOW_SPEC_ETH, .size = sizeof rule.ethernet },
		.ip = { .type = IBV_FLOW_SPEC_IPV4, .size = sizeof rule.ip },
		.udp = { .type = IBV_FLOW_SPEC_UDP, .size = sizeof rule.udp, .val.dst_port = htons(port), .mask.dst_port = 0xffff },
	};

	memcpy(rule.ethernet.val.dst_mac, mac, ETH_ALEN);
	memset(rule.ethernet.mask.dst_mac, 0xff, ETH_ALEN);
	return MUST(ibv_create_flow(qp, &rule.attr));
}

static void transmit(struct end *from, struct frame frame, int flags)
{
	struct ibv_sge parts[] = { sge(from, 0, 20), sge(from, 20, sizeof frame - 20) };
	struct ibv_send_wr wr = request(from, IBV_WR_SEND, 1, parts, COUNT(parts));

	memcpy(from->buf, &frame, sizeof frame);
	wr.send_flags |= flags;
	OK(try_post(from, wr));
	EXPECT_OK(from->send_cq, 1);
}

static void check_arrives(struct end *from, struct end *to, struct frame frame, int flags)
{
	post_recv(to, 2, 0, SLOT);
	transmit(from, frame, flags);
	CHECK_EQ(EXPECT_OK(to->recv_cq, 2).byte_len, sizeof frame);
	OK(memcmp(to->buf, &frame, sizeof frame));
}

CASE(raw_frames_arrive_unchanged)
{
	struct end *from = raw_end(), *to = raw_end();

	steer(to->qp, station, 0);
	for (int port = 1; port < 100; port++)
		check_arrives(from, to, udp_frame(station, 7, port), port % 2 ? IBV_SEND_INLINE : 0);
}

CASE(flows_choose_the_qp)
{
	struct end *from = raw_end(), *general = raw_end(), *special = raw_end();
	struct ibv_flow *for_port = steer(special->qp, station, 53), *for_mac = steer(general->qp, station, 0);

	check_arrives(from, special, udp_frame(station, 7, 53), 0);
	check_arrives(from, general, udp_frame(station, 7, 54), 0);
	CHECK_EQ(ibv_destroy_qp(special->qp), EBUSY);
	OK(ibv_destroy_flow(for_port));
	check_arrives(from, general, udp_frame(station, 7, 53), 0);

	post_recv(general, 2, 0, SLOT);
	transmit(from, udp_frame(other_station, 7, 54), 0);
	OK(ibv_destroy_flow(for_mac));
	transmit(from, udp_frame(station, 7, 54), 0);
	EXPECT_EMPTY(general->recv_cq);
}

/* The sum of a header or datagram whose checksum is right is all ones. */
static uint16_t ones_complement_sum(const uint8_t *bytes, size_t length, uint32_t sum)
{
	for (size_t i = 0; i < length; i += 2)
		sum += bytes[i] << 8 | bytes[i + 1];
	while (sum >> 16)
		sum = (sum & 0xffff) + (sum >> 16);
	return sum;
}

CASE(checksums_are_filled_in_and_checked)
{
	enum { DATAGRAM = sizeof(struct udphdr) + PAYLOAD };
	struct end *from = raw_end(), *to = raw_end();
	const uint8_t *ip = to->buf + offsetof(struct frame, ip), *addresses = ip + offsetof(struct iphdr, saddr);

	steer(to->qp, station, 0);
	FOR_EACH(int, flags, 0, IBV_SEND_IP_CSUM, IBV_SEND_IP_CSUM | IBV_SEND_INLINE) {
		post_recv(to, 2, 0, SLOT);
		transmit(from, udp_frame(station, 7, 9), flags);
		CHECK_EQ(EXPECT_OK(to->recv_cq, 2).wc_flags & IBV_WC_IP_CSUM_OK, flags ? IBV_WC_IP_CSUM_OK : 0);
		CHECK_EQ(ones_complement_sum(ip, sizeof(struct iphdr), 0) == 0xffff, !!flags);
		CHECK_EQ(ones_complement_sum(addresses, 8 + DATAGRAM, IPPROTO_UDP + DATAGRAM) == 0xffff, !!flags);
	}
}

CASE(raw_requests_that_are_refused)
{
	struct end *from = raw_end(), *to = raw_end();
	struct ibv_sge stub = sge(from, 0, 5), whole = sge(from, 0, 64);

	steer(to->qp, station, 0);
	FOR_EACH(struct ibv_send_wr, wr, request(from, IBV_WR_SEND, 9, NULL, 0), request(from, IBV_WR_SEND, 9, &stub, 1),
		 request(from, IBV_WR_RDMA_WRITE, 9, &whole, 1)) {
		CHECK_EQ(try_post(from, wr), EINVAL);
		check_arrives(from, to, udp_frame(station, 7, 9), 0);
	}
}

CASE(raw_grant_fits_a_descriptor)
{
	enum { LARGEST_INLINE = 928 };
	struct end *to = raw_end();

	steer(to->qp, station, 0);
	FOR_EACH(uint32_t, bytes, 0, 44, 45, 104, 105, 224, 225, 464, 465, LARGEST_INLINE) {
		struct end *from = END(.type = IBV_QPT_RAW_PACKET, .sges = 1, .inline_bytes = bytes);
		struct ibv_sge entry = sge(from, 0, from->granted.max_inline_data);
		struct ibv_send_wr wr = request(from, IBV_WR_SEND, 1, &entry, 1);

		trying("%u inline bytes", bytes);
		CHECK(entry.length >= bytes && entry.length <= LARGEST_INLINE);
		bring_up(from, from);
		fill(from->buf, entry.length, bytes);
		memcpy(from->buf, station, ETH_ALEN);
		wr.send_flags |= IBV_SEND_INLINE;
		post_recv(to, 2, 0, 1024);
		OK(try_post(from, wr));
		EXPECT_OK(to->recv_cq, 2);
		OK(memcmp(to->buf, from->buf, entry.length));
	}
}

/* Programs that build their own WQEs, such as DPDK, can use it. */
CASE(segmentation_is_advertised)
{
	struct ibv_device_attr_ex device;

	OK(ibv_query_device_ex(dev.context, NULL, &device));
	CHECK_THAT(device.tso_caps.max_tso, >, 0);
	CHECK(ibv_is_qpt_supported(device.tso_caps.supported_qpts, IBV_QPT_RAW_PACKET));
}

CASE(raw_grant_is_no_less_than_stocks)
{
	uint32_t stride = 128;

	FOR_EACH(uint32_t, bytes, 44, 104, 224, 464) {
		struct end *end = END(.type = IBV_QPT_RAW_PACKET, .sges = 1, .inline_bytes = bytes);

		trying("%u inline bytes", bytes);
		CHECK_THAT(end->granted.max_send_sge, >=, stride < 1024 ? stride / 16 - 1 : 32);
		stride *= 2;
	}
}

enum { LOG_QUEUES = 2, QUEUES = 1 << LOG_QUEUES };

struct spread {
	struct ibv_wq *queues[QUEUES];
	struct ibv_rwq_ind_table *table;
	struct end *end;
	struct ibv_flow *flow;
};

static uint8_t rss_key[40] = {
	0x6d, 0x5a, 0x56, 0xda, 0x25, 0x5b, 0x0e, 0xc2, 0x41, 0x67, 0x25, 0x3d, 0x43, 0xa3, 0x8f, 0xb0, 0xd0, 0xca, 0x2b, 0xcb,
	0xae, 0x7b, 0x30, 0xb4, 0x77, 0xcb, 0x2d, 0xa3, 0x80, 0x30, 0xf2, 0x0c, 0x6a, 0x42, 0xb7, 0x3b, 0xbe, 0xac, 0x01, 0xfa,
};

/* Over the addresses and ports, which lie side by side in the frame. */
static uint32_t toeplitz_hash(const struct frame *frame)
{
	const uint8_t *input = (const uint8_t *)frame + offsetof(struct frame, ip.saddr);
	uint32_t hash = 0;

	for (int bit = 0; bit < 12 * 8; bit++) {
		uint64_t window;

		memcpy(&window, rss_key + bit / 8, sizeof window);
		if (input[bit / 8] & 0x80 >> bit % 8)
			hash ^= be64toh(window) >> (32 - bit % 8);
	}
	return hash;
}

static void set_state(struct ibv_wq *queue, enum ibv_wq_state state)
{
	OK(ibv_modify_wq(queue, &(struct ibv_wq_attr){ .attr_mask = IBV_WQ_ATTR_STATE, .wq_state = state }));
}

/* Without mlx4dv_set_context_attr each work queue takes the next free number, so skip to an aligned one. */
static void make_queues(struct spread *spread, uint32_t depth)
{
	struct ibv_wq_init_attr init = { .wq_type = IBV_WQT_RQ, .max_wr = depth, .max_sge = 1, .pd = dev.pd, .cq = spread->end->recv_cq };

	for (int made = 0; made < QUEUES;) {
		spread->queues[made] = MUST(ibv_create_wq(dev.context, &init));
		set_state(spread->queues[made], IBV_WQS_RDY);
		if (made || spread->queues[0]->wq_num % QUEUES == 0)
			made++;
	}
}

static struct spread make_spread(uint32_t depth)
{
	struct spread spread = { .end = make_end_without_qp(OPTIONS(.type = IBV_QPT_RAW_PACKET, .depth = depth)) };
	struct ibv_qp_init_attr_ex init = {
		.qp_type = IBV_QPT_RAW_PACKET,
		.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_IND_TABLE | IBV_QP_INIT_ATTR_RX_HASH,
		.pd = dev.pd,
		.rx_hash_conf = { IBV_RX_HASH_FUNC_TOEPLITZ, sizeof rss_key, rss_key,
				  IBV_RX_HASH_SRC_IPV4 | IBV_RX_HASH_DST_IPV4 | IBV_RX_HASH_SRC_PORT_UDP | IBV_RX_HASH_DST_PORT_UDP },
	};

	make_queues(&spread, depth);
	init.rwq_ind_tbl = spread.table =
		MUST(ibv_create_rwq_ind_table(dev.context, &(struct ibv_rwq_ind_table_init_attr){ LOG_QUEUES, spread.queues, 0 }));
	spread.end->qp = MUST(ibv_create_qp_ex(dev.context, &init));
	move_to(spread.end, IBV_QPS_INIT);
	move_to(spread.end, IBV_QPS_RTR);
	spread.flow = steer(spread.end->qp, station, 0);
	return spread;
}

static void post_to_queue(struct spread *spread, struct ibv_wq *queue, int first, int count)
{
	struct ibv_recv_wr list[count], *bad;
	struct ibv_sge entries[count];

	for (int i = 0; i < count; i++) {
		entries[i] = sge(spread->end, (first + i) * SLOT, SLOT);
		list[i] = (struct ibv_recv_wr){ .wr_id = first + i, .sg_list = &entries[i], .num_sge = 1 };
	}
	CHAIN(list, count);
	OK(ibv_post_wq_recv(queue, list, &bad));
}

CASE(rss_spreads_by_the_hash)
{
	struct frame published = udp_frame(station, 2794, 1766);
	struct end *from = raw_end();
	struct spread spread = make_spread(8);

	CHECK_EQ(toeplitz_hash(&published), 0x51ccc178);
	for (int i = 0; i < QUEUES; i++)
		post_to_queue(&spread, spread.queues[i], i, 1);
	for (int port = 1; port <= 64; port++) {
		struct frame frame = udp_frame(station, 2794, port);
		int chosen = toeplitz_hash(&frame) % QUEUES;

		transmit(from, frame, 0);
		CHECK_EQ(EXPECT_OK(spread.end->recv_cq, chosen).qp_num, spread.queues[chosen]->wq_num);
		OK(memcmp(spread.end->buf + chosen * SLOT, &frame, sizeof frame));
		post_to_queue(&spread, spread.queues[chosen], chosen, 1);
	}

	set_state(spread.queues[1], IBV_WQS_ERR);
	EXPECT(spread.end->recv_cq, 1, IBV_WC_WR_FLUSH_ERR);
	CHECK_EQ(ibv_destroy_wq(spread.queues[0]), EBUSY);
	OK(ibv_destroy_flow(spread.flow));
	OK(ibv_destroy_qp(spread.end->qp));
	OK(ibv_destroy_rwq_ind_table(spread.table));
	for (int i = 0; i < QUEUES; i++)
		OK(ibv_destroy_wq(spread.queues[i]));
}

CASE(work_queue_whose_depth_is_no_power_of_two)
{
	enum { DEPTH = 100 };
	struct frame frame = udp_frame(station, 7, 9);
	struct end *from = raw_end();
	struct spread spread = make_spread(DEPTH);

	for (int lap = 0; lap < 3; lap++) {
		post_to_queue(&spread, spread.queues[toeplitz_hash(&frame) % QUEUES], 0, DEPTH);
		for (int id = 0; id < DEPTH; id++) {
			fill(frame.payload, PAYLOAD, id + lap);
			transmit(from, frame, 0);
			EXPECT_OK(spread.end->recv_cq, id);
			OK(memcmp(spread.end->buf + id * SLOT, &frame, sizeof frame));
		}
	}
}

/* The priority travels in the VLAN tag, so it arrives only if the address handle carries one. */
CASE(roce_datagram_on_a_vlan_and_to_the_other_port)
{
	FOR_EACH(uint8_t, port, PORT, PORT + 1) {
		struct pair p = PAIR(.type = IBV_QPT_UD);
		struct ibv_ah_attr address = global_address();
		struct transition init;
		struct ibv_wc wc;

		move_to(p.b, IBV_QPS_RESET);
		init = transition_to(p.b, IBV_QPS_INIT);
		init.attr.port_num = port;
		OK(ibv_modify_qp(p.b->qp, &init.attr, init.mask));
		move_to(p.b, IBV_QPS_RTR);

		address.sl = 5;
		address.grh.sgid_index = index_from("VLAN_GID_INDEX", 1);
		OK(ibv_query_gid(dev.context, port, address.grh.sgid_index, &address.grh.dgid));
		p.a->ah = MUST(ibv_create_ah(dev.pd, &address));
		post_recv(p.b, 1, 0, 100);
		post_send(p.a, 2, 0, 8);
		wc = EXPECT_OK(p.b->recv_cq, 1);
		CHECK_EQ(wc.sl, 5);
		OK(memcmp(&((struct ibv_grh *)p.b->buf)->dgid, &address.grh.dgid, sizeof address.grh.dgid));
	}
}

CASE(roce_needs_a_global_address)
{
	struct end *end = END();
	struct transition ready = transition_to(end, IBV_QPS_RTR);

	ready.attr.ah_attr.is_global = 0;
	CHECK_REFUSED(ibv_create_ah(dev.pd, &ready.attr.ah_attr), EINVAL);
	move_to(end, IBV_QPS_INIT);
	CHECK_EQ(ibv_modify_qp(end->qp, &ready.attr, ready.mask), EINVAL);
}
