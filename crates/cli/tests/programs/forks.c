/* The ways in which a fork breaks a verbs program, and what the card says of each. */
#include <signal.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include "support/says.h"
#include "support/work.h"

static int await_child(void)
{
	int status;

	CHECK(wait(&status) > 0);
	return status;
}

static void expect_useless_copy(void)
{
	FINDS(": a post, poll or arming on an inherited context does nothing [inherited-context]");
	SAYS("the context belongs to the parent of a fork");
}

static void expect_refusal(void)
{
	FINDS(": a call on an inherited context failed: EACCES [inherited-context]");
	SAYS("fork before ibv_open_device");
}

CASE(child_posts_on_its_parents_qp)
{
	struct pair p = PAIR();

	if (!fork()) {
		post(p.a, IBV_WR_RDMA_WRITE, 1, 0, 8);
		expect_useless_copy();
		return;
	}
	OK(await_child());
	EXPECT_EMPTY(p.a->send_cq);
	CHECK_TRAFFIC(p.a);
}

CASE(child_polls_its_parents_cq)
{
	struct pair p = PAIR();

	if (!fork()) {
		EXPECT_EMPTY(p.a->send_cq);
		expect_useless_copy();
		return;
	}
	OK(await_child());
	CHECK_TRAFFIC(p.a);
}

CASE(child_posts_a_receive_on_its_parents_qp)
{
	struct pair p = PAIR();

	if (!fork()) {
		post_recv(p.b, 1, 0, 8);
		expect_useless_copy();
		return;
	}
	OK(await_child());
}

CASE(grandchild_posts_on_an_inherited_srq)
{
	struct end *end = END(.srq = make_srq(4, 1));

	if (!fork() && !fork()) {
		post_recv(end, 1, 0, 8);
		expect_useless_copy();
		return;
	}
	OK(await_child());
}

CASE(child_of_clone_arms_its_parents_cq)
{
	struct ibv_cq *cq = make_cq(1);

	if (!_Fork()) {
		dev = open_device();
		OK(ibv_req_notify_cq(cq, 0));
		expect_useless_copy();
		return;
	}
	OK(await_child());
}

CASE(child_destroys_its_parents_qp)
{
	struct pair p = PAIR();

	if (!fork()) {
		CHECK_EQ(ibv_destroy_qp(p.a->qp), EACCES);
		expect_refusal();
		SAYS("belongs to the parent of a fork, pid %d", getppid());
		return;
	}
	OK(await_child());
	CHECK_TRAFFIC(p.a);
}

CASE(child_waits_on_its_parents_channel)
{
	struct ibv_comp_channel *channel = MUST(ibv_create_comp_channel(dev.context));
	struct pair p = PAIR(.channel = channel);
	struct ibv_cq *cq;
	void *context;

	OK(ibv_req_notify_cq(p.b->recv_cq, 0));
	CHECK_TRAFFIC(p.a);
	if (!fork()) {
		CHECK_EQ(ibv_get_cq_event(channel, &cq, &context), -1);
		expect_refusal();
		return;
	}
	OK(await_child());
	OK(ibv_get_cq_event(channel, &cq, &context));
}

CASE_WITHOUT_DEVICE(daemon_uses_the_context_of_a_parent_that_has_ended)
{
	int ended[2];
	char verdict = 0;

	OK(pipe(ended));
	if (!fork()) {
		dev = open_device();
		OK(daemon(true, true));
		WAIT_UNTIL(is_readable(dev.context->async_fd) || !read(dev.context->cmd_fd, &verdict, 1));
		CHECK_REFUSED(ibv_alloc_pd(dev.context), EACCES);
		expect_refusal();
		SAYS("belongs to the parent of a fork, which has ended");
		CHECK_EQ(write(ended[1], "y", 1), 1);
		return;
	}
	OK(close(ended[1]));
	CHECK_EQ(read(ended[0], &verdict, 1), 1);
}

CASE_WITHOUT_DEVICE(child_touches_a_page_that_fork_init_withholds)
{
	struct ibv_mr *mr;

	OK(ibv_fork_init());
	dev = open_device();
	mr = make_region(dev.pd, 4096, ALL_RIGHTS);
	if (!fork()) {
		OK(setrlimit(RLIMIT_CORE, &(struct rlimit){}));
		FINDS(": segmentation fault on memory that a fork withholds [withheld-memory]");
		SAYS("the page at %p was not inherited", mr->addr);
		SAYS("ibv_fork_init");
		*(volatile char *)mr->addr = 1;
	}
	CHECK_EQ(WTERMSIG(await_child()), SIGSEGV);
}

/* The mapping needs no huge page to be there, since it is never touched. */
CASE_WITHOUT_DEVICE(part_of_a_huge_page_is_registered_after_fork_init)
{
	int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_HUGETLB | MAP_NORESERVE;
	void *huge = mmap(NULL, 2 << 20, PROT_READ | PROT_WRITE, flags, -1, 0);

	CHECK(huge != MAP_FAILED);
	OK(ibv_fork_init());
	dev = open_device();
	CHECK_REFUSED(ibv_reg_mr(dev.pd, huge, 8192, ALL_RIGHTS), EINVAL);
	FINDS(": madvise(MADV_DONTFORK) failed: EINVAL [withheld-memory]");
	SAYS("%p + 8192 is part of a huge page", huge);
	SAYS("RDMAV_HUGEPAGES_SAFE=1");
}

CASE(child_with_a_context_of_its_own_is_no_finding)
{
	CHECK_TRAFFIC(PAIR().a);
	if (!fork()) {
		dev = open_device();
		CHECK_TRAFFIC(PAIR().a);
		return;
	}
	OK(await_child());
}

CASE(child_that_leaves_the_device_alone_is_no_finding)
{
	struct pair p = PAIR();

	OK(system("true"));
	if (!fork())
		return;
	OK(await_child());
	CHECK_TRAFFIC(p.a);
}
