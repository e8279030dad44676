/* Right values that were spoilt on their way from the peer. The card must recognise each. */
#include <byteswap.h>

#include "mistakes.h"

/* Connects two ends, of which `a` has an RTR that the statement spoils through `attr`, and sends from `a` in vain. */
#define SEND_WITH(statement)                                                                     \
	struct end *a = END(IMPATIENT), *b = a->peer = END();                                    \
	struct transition to_rtr = transition_to(a, IBV_QPS_RTR);                                \
	struct ibv_qp_attr *attr = &to_rtr.attr;                                                 \
	statement;                                                                               \
	connect_with(a, b, to_rtr);                                                              \
	expect_retries_exceeded(a)

static void write_to_address(uint64_t (*spoil)(uint64_t), const char *words)
{
	struct pair p = PAIR();
	uint64_t right = (uintptr_t)p.b->buf + 0x123, wrong = spoil(right);

	post_write(p.a, 3, (void *)wrong, p.b->mr->rkey);
	expect_remote_access_error(p.a, 3);
	SAYS("address %#lx is %#lx %s", wrong, right, words);
}

static uint64_t swap(uint64_t value) { return bswap_64(value); }
static uint64_t cut(uint64_t value) { return (uint32_t)value; }
static uint64_t through_htonl(uint64_t value) { return bswap_32(value); }

CASE(address_in_the_wrong_byte_order)
{
	write_to_address(swap, "with its bytes swapped, 64 bits at a time");
}

CASE(address_in_32_bits)
{
	write_to_address(cut, "cut to its low 32 bits");
}

CASE(address_through_htonl)
{
	write_to_address(through_htonl, "with its bytes swapped, 32 bits at a time");
}

CASE(offset_for_an_address)
{
	struct pair p = PAIR();

	post_write(p.a, 3, (void *)64, p.b->mr->rkey);
	expect_remote_access_error(p.a, 3);
	SAYS("0x40 would fit as an offset in the region, but verbs takes an address: add %p", p.b->buf);
}

/* What is left of it is the key of another region. */
CASE(rkey_in_16_bits)
{
	struct pair p = PAIR();
	struct ibv_mr *other = p.a->mr, *mr = other;

	while ((uint16_t)mr->rkey != other->rkey || mr == other)
		mr = MUST(ibv_reg_mr(dev.pd, p.b->buf, 8, ALL_RIGHTS));
	post_write(p.a, 3, mr->addr, (uint16_t)mr->rkey);
	expect_remote_access_error(p.a, 3);
	SAYS("key %#x is %#x cut to its low 16 bits", (uint16_t)mr->rkey, mr->rkey);
}

CASE(length_in_the_wrong_byte_order)
{
	struct pair p = PAIR();

	post(p.a, IBV_WR_RDMA_WRITE, 4, 0, bswap_32(16));
	EXPECT(p.a->send_cq, 4, IBV_WC_LOC_PROT_ERR);
	FINDS_ON(p.a, "RDMA write wr_id 4 failed");
	SAYS("length 0x10000000 is 0x10 with its bytes swapped");
}

CASE(qp_number_in_the_wrong_byte_order)
{
	SEND_WITH(attr->dest_qp_num = bswap_32(attr->dest_qp_num));
	SAYS("QP number %#x is %#x with its bytes swapped", attr->dest_qp_num & 0xffffff, b->qp->qp_num);
}

CASE(qp_number_in_the_wrong_base)
{
	char text[16];

	SEND_WITH(sprintf(text, "%x", attr->dest_qp_num); attr->dest_qp_num = atoi(text));
	SAYS("QP number %#x is %#x written in hex and read as decimal", attr->dest_qp_num, b->qp->qp_num);
}

CASE(lid_in_the_wrong_byte_order)
{
	SEND_WITH(attr->ah_attr.dlid = bswap_16(dev.port.lid));
	SAYS("LID 256 is LID 1 with its bytes swapped");
}

CASE(gid_in_host_byte_order)
{
	SEND_WITH(attr->ah_attr = global_address(); union ibv_gid *gid = &attr->ah_attr.grh.dgid;
		  gid->global.subnet_prefix = bswap_64(gid->global.subnet_prefix);
		  gid->global.interface_id = bswap_64(gid->global.interface_id));
	SAYS("is GID fe80::2");
	SAYS("with its bytes swapped, 64 bits at a time");
}

CASE(psn_in_the_wrong_byte_order)
{
	struct pair p = connect_ends(END(IMPATIENT, .send_psn = 0x123456), END(.recv_psn = bswap_32(0x123456)));

	expect_retries_exceeded(p.a);
	SAYS("with its bytes swapped, 32 bits at a time");
}

CASE(own_psn_for_the_peers)
{
	struct pair p = connect_ends(END(IMPATIENT, .send_psn = 77, .recv_psn = 77), END(.send_psn = 99, .recv_psn = 99));

	expect_retries_exceeded(p.a);
	SAYS("each side has its own sq_psn as its rq_psn");
}

CASE(own_qp_number_for_the_peers)
{
	struct end *a = END(IMPATIENT), *b = END();

	bring_up(a, b);
	bring_up(b, b);
	expect_retries_exceeded(a);
	SAYS("that QP's dest_qp_num is its own qp_num");
}

CASE(qkey_in_the_wrong_byte_order)
{
	struct pair p = PAIR(.type = IBV_QPT_UD);
	struct ibv_sge entry = sge(p.a, 0, 8);
	struct ibv_send_wr wr = request(p.a, IBV_WR_SEND, 5, &entry, 1);

	OK(ibv_modify_qp(p.b->qp, &(struct ibv_qp_attr){ .qkey = 0x01234567 }, IBV_QP_QKEY));
	wr.wr.ud.remote_qkey = bswap_32(0x01234567);
	OK(try_post(p.a, wr));
	EXPECT_OK(p.a->send_cq, 5);
	FINDS_ON(p.a, "send wr_id 5 was dropped");
	SAYS("Q_Key 0x67452301 is 0x1234567 with its bytes swapped");
}

CASE(mtu_in_bytes)
{
	struct end *end = END();
	struct transition to_rtr = transition_to(end, IBV_QPS_RTR);

	move_to(end, IBV_QPS_INIT);
	to_rtr.attr.path_mtu = 1024;
	CHECK_EQ(ibv_modify_qp(end->qp, &to_rtr.attr, to_rtr.mask), EINVAL);
	FINDS_ON(end, "ibv_modify_qp failed: EINVAL");
	SAYS("a size in bytes, such as 1024, arrives here as 0");
}

CASE(gids_of_different_families)
{
	struct end *end = END();
	struct transition to_rtr = transition_to(end, IBV_QPS_RTR);
	struct ibv_ah_attr *address = &to_rtr.attr.ah_attr;

	move_to(end, IBV_QPS_INIT);
	OK(ibv_query_gid(dev.context, PORT, 2, &address->grh.dgid));
	CHECK_EQ(ibv_modify_qp(end->qp, &to_rtr.attr, to_rtr.mask), EINVAL);
	CHECK_REFUSED(ibv_create_ah(dev.pd, address), EINVAL);
	FINDS_ON(end, "ibv_modify_qp failed: EINVAL");
	FINDS(": ibv_create_ah failed: EINVAL");
	SAYS("grh.sgid_index 0 is fe80::202:c9ff:fefe:1 and grh.dgid is ::ffff:127.0.0.1");
	SAYS("the two GIDs are of different families");
	SAYS("set grh.sgid_index to 2, which is ::ffff:127.0.0.1");

	address->grh.sgid_index = 2;
	OK(ibv_modify_qp(end->qp, &to_rtr.attr, to_rtr.mask));
	address->grh.dgid.raw[15] = 99;
	CHECK_REFUSED(ibv_create_ah(dev.pd, address), ETIMEDOUT);
	FINDS(": ibv_create_ah failed: ETIMEDOUT");
	SAYS("no port has GID ::ffff:127.0.0.99");
}
