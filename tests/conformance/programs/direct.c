/* The mlx4dv calls, from a program that is linked against libmlx4.so.1. */
/* cc: -lmlx4 */
#include <endian.h>
#include <infiniband/mlx4dv.h>
#include <malloc.h>

#include "support/work.h"

enum { CHUNK = 64, STAMP = 0xffffffff };

static struct mlx4dv_qp expose_qp(struct end *end)
{
	struct mlx4dv_qp qp = { .comp_mask = MLX4DV_QP_MASK_UAR_MMAP_OFFSET };

	OK(mlx4dv_init_obj(&(struct mlx4dv_obj){ .qp = { end->qp, &qp } }, MLX4DV_OBJ_QP));
	CHECK_EQ(qp.comp_mask, MLX4DV_QP_MASK_UAR_MMAP_OFFSET);
	return qp;
}

static struct mlx4dv_cq expose_cq(struct ibv_cq *in)
{
	struct mlx4dv_cq cq = { .comp_mask = MLX4DV_CQ_MASK_UAR };

	OK(mlx4dv_init_obj(&(struct mlx4dv_obj){ .cq = { in, &cq } }, MLX4DV_OBJ_CQ));
	CHECK(cq.comp_mask == MLX4DV_CQ_MASK_UAR && cq.cq_uar);
	return cq;
}

static void *send_wqe(const struct mlx4dv_qp *qp, uint32_t index)
{
	return (uint8_t *)qp->buf.buf + qp->sq.offset + (index << qp->sq.wqe_shift);
}

static void check_stamped(const struct mlx4dv_qp *qp)
{
	for (uint32_t index = 0; index < qp->sq.wqe_cnt; index++)
		for (int offset = CHUNK; offset < 1 << qp->sq.wqe_shift; offset += CHUNK) {
			trying("WQE %u, offset %d", index, offset);
			CHECK_EQ(*(uint32_t *)((uint8_t *)send_wqe(qp, index) + offset), STAMP);
		}
}

CASE(program_drives_the_rings_itself)
{
	struct pair p = PAIR(.sges = 1);
	struct mlx4dv_qp from = expose_qp(p.a), to = expose_qp(p.b);
	struct mlx4dv_cq cq = expose_cq(p.b->recv_cq);
	struct mlx4_wqe_ctrl_seg *control = send_wqe(&from, 0);
	volatile struct mlx4_cqe *cqe = (struct mlx4_cqe *)cq.buf.buf + (cq.cqe_size == 64);

	CHECK_EQ(cq.cqe_cnt, p.b->recv_cq->cqe + 1);
	CHECK_EQ(to.rq.wqe_cnt, p.b->granted.max_recv_wr);
	CHECK_EQ(to.rq.wqe_shift, 4);
	CHECK_EQ(be32toh(from.doorbell_qpn), p.a->qp->qp_num << 8);

	mlx4dv_set_data_seg((void *)((uint8_t *)to.buf.buf + to.rq.offset), 100, p.b->mr->lkey, (uintptr_t)p.b->buf);
	__atomic_store_n(to.rdb, htobe32(1), __ATOMIC_RELEASE);
	fill(p.a->buf, 77, 1);
	mlx4dv_set_data_seg((void *)(control + 1), 77, p.a->mr->lkey, (uintptr_t)p.a->buf);
	mlx4dv_set_ctrl_seg(control, MLX4_OPCODE_SEND, 2, 0, 0);
	__atomic_store_n(from.sdb, from.doorbell_qpn, __ATOMIC_RELEASE);

	WAIT_UNTIL(!(cqe->owner_sr_opcode & MLX4_CQE_OWNER_MASK));
	CHECK_EQ(cqe->owner_sr_opcode, MLX4_RECV_OPCODE_SEND);
	CHECK_EQ(be32toh(cqe->byte_cnt), 77);
	CHECK_FILLED(p.b->buf, 77, 1);
}

CASE(exposed_cq_is_not_cleaned)
{
	struct ibv_cq *shared = make_cq(15);
	struct pair p = connect_ends(END(.send_cq = shared), END());
	struct mlx4dv_cq cq = expose_cq(shared);

	CHECK_TRAFFIC(p.a);
	CHECK_EQ(be32toh(*cq.set_ci_db), 1);
	post(p.a, IBV_WR_RDMA_WRITE, 1, 0, 8);
	free_pair(p);
	CHECK_EQ(be32toh(*cq.set_ci_db), 1);
}

CASE(receive_ring_of_a_qp_with_an_srq_lies_after_the_send_ring)
{
	struct mlx4dv_qp qp = expose_qp(END(.srq = make_srq(7, 1)));

	CHECK_EQ(qp.rq.wqe_cnt, 0);
	CHECK_EQ(qp.rq.offset, qp.sq.wqe_cnt << qp.sq.wqe_shift);
}

CASE(exposed_srq)
{
	struct pair p = PAIR(.srq = make_srq(7, 1));
	struct mlx4dv_srq srq = {};
	struct mlx4_wqe_data_seg *entry;

	post_recv(p.b, 1, 0, 123);
	OK(mlx4dv_init_obj(&(struct mlx4dv_obj){ .srq = { p.b->options.srq, &srq } }, MLX4DV_OBJ_SRQ));
	entry = (void *)((struct mlx4_wqe_srq_next_seg *)srq.buf.buf + 1);
	CHECK(srq.wqe_shift == 5 && srq.head == 1 && srq.tail == 7);
	CHECK_EQ(be32toh(*srq.db), 1);
	CHECK_EQ(be32toh(entry->byte_count), 123);
}

CASE(exposed_work_queues_take_numbers_from_one_range)
{
	struct ibv_wq_init_attr init = { .wq_type = IBV_WQT_RQ, .max_wr = 8, .max_sge = 2, .pd = dev.pd, .cq = make_cq(8) };
	struct mlx4dv_rwq exposed = {};
	struct ibv_wq *first, *second;

	OK(mlx4dv_set_context_attr(dev.context, MLX4DV_SET_CTX_ATTR_LOG_WQS_RANGE_SZ, &(uint8_t){ 3 }));
	first = MUST(ibv_create_wq(dev.context, &init));
	END();
	second = MUST(ibv_create_wq(dev.context, &init));
	CHECK_EQ(first->wq_num % 8, 0);
	CHECK_EQ(second->wq_num, first->wq_num + 1);
	OK(mlx4dv_init_obj(&(struct mlx4dv_obj){ .rwq = { first, &exposed } }, MLX4DV_OBJ_RWQ));
	CHECK(exposed.rq.wqe_cnt == 8 && exposed.rq.wqe_shift == 5 && exposed.rq.offset == 64 && exposed.rdb);
	CHECK_EQ(mlx4dv_set_context_attr(dev.context, 99, &init), EOPNOTSUPP);
}

CASE(inline_receive_size_sets_the_stride)
{
	struct mlx4dv_qp_init_attr own = { .comp_mask = MLX4DV_QP_INIT_ATTR_MASK_INL_RECV, .inl_recv_sz = 100 };
	struct end *end = make_end_without_qp(OPTIONS(.sges = 1));
	struct ibv_qp_init_attr_ex init = qp_attributes(end);
	struct mlx4dv_context device = {};
	struct pair p;

	OK(mlx4dv_query_device(dev.context, &device));
	CHECK_EQ(device.max_inl_recv_sz, 512);
	end->qp = MUST(mlx4dv_create_qp(dev.context, &init, &own));
	CHECK_EQ(own.inl_recv_sz, 128);
	CHECK_EQ(expose_qp(end).rq.wqe_shift, 7);
	p = connect_ends(END(), end);
	for (int id = 0; id < 40; id++) {
		fill(p.a->buf, 1000, id);
		post_recv(p.b, id, 0, 1000);
		post_send(p.a, id, 0, 1000);
		EXPECT_OK(p.a->send_cq, id);
		EXPECT_OK(p.b->recv_cq, id);
		CHECK_FILLED(p.b->buf, 1000, id);
	}
	own.inl_recv_sz = 513;
	CHECK_REFUSED(mlx4dv_create_qp(dev.context, &init, &own), EINVAL);
}

static struct ledger {
	void *live[16];
	int made, freed;
} ledger;

static void *allocate(size_t size, void *data)
{
	CHECK(data == &ledger && ledger.made < COUNT(ledger.live));
	return ledger.live[ledger.made++] = memset(MUST(aligned_alloc(4096, size)), 0xa5, size);
}

static void release(void *memory, void *data)
{
	CHECK(data == &ledger);
	for (int i = 0; i < ledger.made; i++)
		if (ledger.live[i] == memory) {
			ledger.live[i] = NULL;
			ledger.freed++;
			return free(memory);
		}
	FAIL("asked to free %p, which was not allocated here", memory);
}

static void install_allocators(void)
{
	struct mlx4dv_ctx_allocators allocators = { allocate, release, &ledger };

	OK(mlx4dv_set_context_attr(dev.context, MLX4DV_SET_CTX_ATTR_BUF_ALLOCATORS, &allocators));
}

CASE(buffer_allocators)
{
	struct pair p;
	bool ring_is_ours = false;

	install_allocators();
	p = PAIR();
	CHECK_TRAFFIC(p.a);
	for (int i = 0; i < ledger.made; i++)
		ring_is_ours |= ledger.live[i] == expose_qp(p.a).buf.buf;
	CHECK(ring_is_ours);
	free_pair(p);
	CHECK_THAT(ledger.freed, >=, 6);
}

CASE(allocators_free_only_what_they_made)
{
	struct pair p = PAIR();

	install_allocators();
	free_pair(p);
	CHECK_EQ(ledger.freed, 0);
}

static void *allocate_askew(size_t size, void *data)
{
	return (char *)allocate(size + 4096, data) + 64;
}

static void release_askew(void *memory, void *data)
{
	release((char *)memory - 64, data);
}

CASE(an_allocator_must_give_whole_pages)
{
	struct mlx4dv_ctx_allocators allocators = { allocate_askew, release_askew, &ledger };

	OK(mlx4dv_set_context_attr(dev.context, MLX4DV_SET_CTX_ATTR_BUF_ALLOCATORS, &allocators));
	CHECK_REFUSED(ibv_create_cq(dev.context, 1, NULL, NULL, 0), EINVAL);
	CHECK(ledger.made == 1 && ledger.freed == 1);
}

CASE(first_lap_is_stamped_at_every_stride)
{
	FOR_EACH(uint32_t, sges, 3, 7, 15, 31) {
		struct mlx4dv_qp qp = expose_qp(PAIR(.sges = sges).a);

		check_stamped(&qp);
	}
}

CASE(refused_inline_send_leaves_the_stamps)
{
	struct pair p = PAIR(.inline_bytes = 200);
	struct mlx4dv_qp qp = expose_qp(p.a);
	struct ibv_sge list[] = { sge(p.a, 0, 120), sge(p.a, 0, 200) };
	struct ibv_send_wr wr = request(p.a, IBV_WR_SEND, 1, list, 2);

	wr.send_flags |= IBV_SEND_INLINE;
	CHECK_EQ(try_post(p.a, wr), ENOMEM);
	check_stamped(&qp);
}

CASE(no_heap_bytes_enter_a_datagram)
{
	struct mlx4_wqe_datagram_seg *datagram;
	struct mlx4dv_qp qp;
	struct pair p;

	/* Makes malloc hand out dirty memory. */
	mallopt(M_PERTURB, 0x5a);
	p = PAIR(.type = IBV_QPT_UD);
	qp = expose_qp(p.a);
	CHECK_TRAFFIC(p.a);
	datagram = (void *)((struct mlx4_wqe_ctrl_seg *)send_wqe(&qp, 0) + 1);
	CHECK_EQ(be32toh(datagram->qkey), QKEY);
	CHECK_EQ(datagram->vlan, 0);
	CHECK_ZERO(datagram->mac, sizeof datagram->mac);
}
