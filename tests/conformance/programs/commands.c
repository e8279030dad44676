/* What the kernel checks in a command, and how its event files behave. */
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "support/work.h"

enum { PAGE = 4096, MULTICAST_LID = 0xc001, OTHER_PORT = 2 };

static const union ibv_gid group = { .raw = { 0xff, 0x12, [15] = 1 } };

CASE(registration_checks_each_page)
{
	char *pages = mmap(NULL, 4 * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	OK(mprotect(pages + PAGE, PAGE, PROT_READ));
	OK(mprotect(pages + 3 * PAGE, PAGE, PROT_NONE));
	OK(munmap(pages + 2 * PAGE, PAGE));

	MUST(ibv_reg_mr(dev.pd, pages, PAGE, ALL_RIGHTS));
	MUST(ibv_reg_mr(dev.pd, pages + PAGE, PAGE, IBV_ACCESS_REMOTE_READ));
	CHECK_REFUSED(ibv_reg_mr(dev.pd, pages, PAGE + 1, IBV_ACCESS_LOCAL_WRITE), EFAULT);
	CHECK_REFUSED(ibv_reg_mr(dev.pd, pages + 2 * PAGE, 1, 0), EFAULT);
	CHECK_REFUSED(ibv_reg_mr(dev.pd, pages, 2 * PAGE + 1, 0), EFAULT);
	CHECK_REFUSED(ibv_reg_mr(dev.pd, pages + 3 * PAGE, 1, 0), EFAULT);
	CHECK_REFUSED(ibv_reg_mr(dev.pd, pages, SIZE_MAX, 0), EINVAL);
	CHECK_REFUSED(ibv_reg_mr(dev.pd, pages, PAGE, IBV_ACCESS_REMOTE_WRITE), EINVAL);
	CHECK_REFUSED(ibv_reg_mr_iova(dev.pd, pages, PAGE, 1, 0), EINVAL);
}

CASE(only_mthca_registers_a_read_only_mapping_together_with_another)
{
	char *pages = mmap(NULL, 3 * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	OK(mprotect(pages + PAGE, PAGE, PROT_READ));
	FOR_EACH(int, first, 0, PAGE) {
		if (dev.is_mlx4)
			CHECK_REFUSED(ibv_reg_mr(dev.pd, pages + first, 2 * PAGE, IBV_ACCESS_REMOTE_READ), EFAULT);
		else
			MUST(ibv_reg_mr(dev.pd, pages + first, 2 * PAGE, IBV_ACCESS_REMOTE_READ));
	}
	/* Several writable mappings are no obstacle. */
	OK(mprotect(pages + PAGE, PAGE, PROT_READ | PROT_WRITE));
	OK(madvise(pages + PAGE, PAGE, MADV_DONTFORK));
	MUST(ibv_reg_mr(dev.pd, pages, 3 * PAGE, IBV_ACCESS_REMOTE_READ));
}

#define CHECK_DESTROYED_ONLY_BY_ITS_HANDLE(destroy, object, foreign)                             \
	do {                                                                                     \
		uint32_t own = (object)->handle;                                                 \
		(object)->handle = 1000;                                                         \
		CHECK_EQ(destroy(object), ENOENT);                                               \
		(object)->handle = (foreign)->handle;                                            \
		CHECK_EQ(destroy(object), EINVAL);                                               \
		(object)->handle = own;                                                          \
		OK(destroy(object));                                                             \
	} while (0)

CASE(unused_handle_differs_from_that_of_another_kind)
{
	struct ibv_pd *pd = MUST(ibv_alloc_pd(dev.context));
	struct ibv_srq *srq = make_srq(1, 1);
	struct end *end = END();

	CHECK_DESTROYED_ONLY_BY_ITS_HANDLE(ibv_dealloc_pd, pd, srq);
	CHECK_DESTROYED_ONLY_BY_ITS_HANDLE(ibv_destroy_srq, srq, dev.pd);
	CHECK_DESTROYED_ONLY_BY_ITS_HANDLE(ibv_destroy_qp, end->qp, dev.pd);
	CHECK_DESTROYED_ONLY_BY_ITS_HANDLE(ibv_destroy_cq, end->send_cq, dev.pd);
	CHECK_DESTROYED_ONLY_BY_ITS_HANDLE(ibv_dereg_mr, end->mr, dev.pd);
}

/* mlx4 goes round its table. mthca takes the same slot again, and changes the bits above it. */
CASE(qp_number_is_not_reused_at_once)
{
	enum { LIVES = 100 };
	struct ibv_cq *cq = make_cq(1);
	struct ibv_qp_init_attr attributes = { .qp_type = IBV_QPT_RC, .send_cq = cq, .recv_cq = cq, .cap = { 1, 1, 1, 1, 0 } };
	uint32_t first = 0;

	for (int life = 0; life < LIVES; life++) {
		struct ibv_qp *qp = MUST(ibv_create_qp(dev.pd, &attributes));

		first = life ? first : qp->qp_num;
		CHECK_THAT(qp->qp_num, >=, first + life);
		OK(ibv_destroy_qp(qp));
	}
}

CASE(read_only_pages_cannot_be_given_write_access_later)
{
	void *page = mmap(NULL, PAGE, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	struct ibv_mr *mr = MUST(ibv_reg_mr(dev.pd, page, PAGE, 0));

	CHECK(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0, ALL_RIGHTS));
	CHECK_EQ(errno, EPERM);
}

#define CHECK_SPOILT(end, state, field, value)                                                   \
	do {                                                                                     \
		struct transition spoilt = transition_to(end, state);                            \
		spoilt.attr.field = value;                                                       \
		CHECK_EQ(ibv_modify_qp((end)->qp, &spoilt.attr, spoilt.mask), EINVAL);           \
	} while (0)

CASE(refused_values_leave_the_qp_as_it_was)
{
	struct end *a = END(), *b = END();

	a->peer = b;
	CHECK_SPOILT(a, IBV_QPS_INIT, port_num, 3);
	CHECK_SPOILT(a, IBV_QPS_INIT, pkey_index, dev.port.pkey_tbl_len);
	move_to(a, IBV_QPS_INIT);
	CHECK_SPOILT(a, IBV_QPS_RTR, path_mtu, dev.port.max_mtu + 1);
	CHECK_SPOILT(a, IBV_QPS_RTR, ah_attr.port_num, OTHER_PORT);
	CHECK_SPOILT(a, IBV_QPS_RTR, max_dest_rd_atomic, dev.limits.max_qp_rd_atom + 1);
	move_to(a, IBV_QPS_RTR);
	CHECK_SPOILT(a, IBV_QPS_RTS, max_rd_atomic, dev.limits.max_qp_init_rd_atom + 1);
	move_to(a, IBV_QPS_RTS);
	bring_up(b, a);
	CHECK_TRAFFIC(a);
}

CASE(read_depths_are_reported_as_powers_of_two)
{
	struct pair p = connect_ends(END(.reads_out = 5, .reads_in = 3), END(.reads_out = 0, .reads_in = 0));
	const int mask = IBV_QP_MAX_QP_RD_ATOMIC | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_ACCESS_FLAGS;
	struct ibv_qp_init_attr unused;
	struct ibv_qp_attr attr;

	OK(ibv_query_qp(p.a->qp, &attr, mask, &unused));
	CHECK(attr.max_rd_atomic == 8 && attr.max_dest_rd_atomic == 4);
	CHECK_EQ(attr.qp_access_flags, REMOTE_RIGHTS);
	/* A depth of 0 shows only in the rights. */
	OK(ibv_query_qp(p.b->qp, &attr, mask, &unused));
	CHECK(attr.max_rd_atomic == 1 && attr.max_dest_rd_atomic == 1);
	CHECK_EQ(attr.qp_access_flags, IBV_ACCESS_REMOTE_WRITE);
}

static uint16_t lid_of(uint8_t port)
{
	struct ibv_port_attr attr;

	OK(ibv_query_port(dev.context, port, &attr));
	return attr.lid;
}

static void migrate_to_other_port(struct end *end)
{
	uint16_t lid = lid_of(OTHER_PORT);
	struct ibv_qp_attr attr = {
		.alt_ah_attr = { .dlid = lid, .port_num = OTHER_PORT },
		.alt_port_num = OTHER_PORT,
		.alt_timeout = 12,
		.path_mig_state = IBV_MIG_REARM,
	};
	struct ibv_qp_init_attr unused;

	OK(ibv_modify_qp(end->qp, &attr, IBV_QP_ALT_PATH | IBV_QP_PATH_MIG_STATE));
	OK(ibv_query_qp(end->qp, &attr, IBV_QP_PATH_MIG_STATE, &unused));
	CHECK(attr.path_mig_state == IBV_MIG_ARMED && attr.port_num == PORT);
	attr.path_mig_state = IBV_MIG_MIGRATED;
	OK(ibv_modify_qp(end->qp, &attr, IBV_QP_PATH_MIG_STATE));
	OK(ibv_query_qp(end->qp, &attr, IBV_QP_PORT, &unused));
	CHECK(attr.port_num == OTHER_PORT && attr.ah_attr.dlid == lid && attr.timeout == 12);
}

CASE(qp_migrates_to_its_alternate_path_when_told)
{
	struct pair p = PAIR();

	migrate_to_other_port(p.a);
	migrate_to_other_port(p.b);
	CHECK_TRAFFIC(p.a);
}

CASE(multicast_group_has_a_limit_and_holds_its_qps)
{
	struct ibv_cq *cq = make_cq(1);
	struct ibv_qp_init_attr attributes = { .qp_type = IBV_QPT_UD, .send_cq = cq, .recv_cq = cq, .cap = { 1, 1, 1, 1, 0 } };
	struct ibv_qp *extra = MUST(ibv_create_qp(dev.pd, &attributes)), *member = NULL;

	CHECK_EQ(ibv_attach_mcast(END()->qp, &group, MULTICAST_LID), EINVAL);
	CHECK_EQ(ibv_attach_mcast(extra, &group, dev.port.lid), EINVAL);
	for (int i = 0; i < dev.limits.max_mcast_qp_attach; i++) {
		member = MUST(ibv_create_qp(dev.pd, &attributes));
		OK(ibv_attach_mcast(member, &group, MULTICAST_LID));
	}
	CHECK_EQ(ibv_attach_mcast(extra, &group, MULTICAST_LID), ENOMEM);
	CHECK_EQ(ibv_destroy_qp(member), EBUSY);
	OK(ibv_detach_mcast(member, &group, MULTICAST_LID));
	OK(ibv_destroy_qp(member));
	OK(ibv_attach_mcast(extra, &group, MULTICAST_LID));
}

static int fill_with_srqs(struct ibv_pd *pd)
{
	int count = 0;

	while (ibv_create_srq(pd, &(struct ibv_srq_init_attr){ .attr = { .max_wr = 1, .max_sge = 1 } }))
		count++;
	return count;
}

CASE(closing_a_context_frees_all_that_it_held)
{
	struct device other = open_device();

	CHECK_EQ(fill_with_srqs(other.pd), dev.limits.max_srq);
	CHECK_EQ(fill_with_srqs(dev.pd), 0);
	OK(ibv_close_device(other.context));
	WAIT_UNTIL(fill_with_srqs(dev.pd) > 0);
}

static void raise_notice(struct end *end)
{
	OK(ibv_req_notify_cq(end->recv_cq, 0));
	CHECK_TRAFFIC(end->peer);
}

/* libibverbs would wait for ever in the destruction if the kernel counted the unread event as reported. */
CASE(unread_completion_events_go_with_their_cq)
{
	struct ibv_comp_channel *channel = MUST(ibv_create_comp_channel(dev.context));
	struct pair gone = PAIR(.channel = channel), kept = PAIR(.channel = channel);
	struct ibv_cq *cq;
	void *context;

	OK(fcntl(channel->fd, F_SETFL, O_NONBLOCK));
	raise_notice(gone.a);
	raise_notice(gone.a);
	raise_notice(kept.a);
	raise_notice(gone.b);
	WAIT_UNTIL(is_readable(channel->fd));
	OK(ibv_get_cq_event(channel, &cq, &context));
	ibv_ack_cq_events(cq, 1);
	free_pair(gone);

	WAIT_UNTIL(is_readable(channel->fd));
	OK(ibv_get_cq_event(channel, &cq, &context));
	CHECK(cq == kept.a->recv_cq);
	CHECK(!is_readable(channel->fd));
	CHECK(ibv_get_cq_event(channel, &cq, &context) == -1 && errno == EAGAIN);
}

CASE(unread_asynchronous_events_go_with_their_qp)
{
	struct pair p = PAIR(.srq = make_srq(4, 1));
	struct ibv_async_event event;

	OK(fcntl(dev.context->async_fd, F_SETFL, O_NONBLOCK));
	OK(ibv_modify_qp(p.a->qp, &(struct ibv_qp_attr){ .qp_state = IBV_QPS_ERR }, IBV_QP_STATE));
	WAIT_UNTIL(is_readable(dev.context->async_fd));
	OK(ibv_destroy_qp(p.a->qp));
	CHECK(!is_readable(dev.context->async_fd));
	CHECK(ibv_get_async_event(dev.context, &event) == -1 && errno == EAGAIN);
}

CASE(channel_is_known_by_any_of_its_descriptors)
{
	struct ibv_comp_channel *channel = MUST(ibv_create_comp_channel(dev.context));
	int first = channel->fd;

	channel->fd = dev.context->async_fd;
	CHECK_REFUSED(ibv_create_cq(dev.context, 1, NULL, channel, 0), EBADF);
	channel->fd = dup(first);
	OK(close(first));
	raise_notice(PAIR(.channel = channel).a);
	WAIT_UNTIL(is_readable(channel->fd));
}
