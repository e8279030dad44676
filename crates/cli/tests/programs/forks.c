/* The ways in which a fork breaks a verbs program, and what the card says of each. */
#include <signal.h>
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

static void expect_lost_doorbell(void)
{
	FINDS(": a post or an arming on an inherited context does nothing [inherited-context]");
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
		expect_lost_doorbell();
		return;
	}
	OK(await_child());
	EXPECT_EMPTY(p.a->send_cq);
	CHECK_TRAFFIC(p.a);
}

CASE(child_of_clone_arms_its_parents_cq)
{
	struct ibv_cq *cq = make_cq(1);

	if (!_Fork()) {
		dev = open_device();
		OK(ibv_req_notify_cq(cq, 0));
		expect_lost_doorbell();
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

CASE(child_that_leaves_the_device_alone_is_no_finding)
{
	struct pair p = PAIR();

	OK(system("true"));
	if (!fork())
		return;
	OK(await_child());
	CHECK_TRAFFIC(p.a);
}
