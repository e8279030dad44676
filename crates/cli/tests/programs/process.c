/* The card beside what else a process does: signals, fork, exec, descriptors and threads. */
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "support/work.h"

static sigjmp_buf recovery;
static void *volatile fault_address;

static void recover(int signal, siginfo_t *info, void *context)
{
	(void)context;
	fault_address = info->si_addr;
	siglongjmp(recovery, signal);
}

static void recover_plainly(int signal)
{
	siglongjmp(recovery, signal);
}

static void install_recovery(void)
{
	OK(sigaction(SIGSEGV, &(struct sigaction){ .sa_sigaction = recover, .sa_flags = SA_SIGINFO | SA_ONSTACK }, NULL));
}

static char *forbidden_page(void *where)
{
	char *page = mmap(where, 4096, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | (where ? MAP_FIXED_NOREPLACE : 0), -1, 0);

	CHECK(page != MAP_FAILED);
	return page;
}

static bool store_faults(void *address)
{
	if (sigsetjmp(recovery, true))
		return true;
	*(volatile uint32_t *)address = 1;
	return false;
}

/* Runs `work` in a child, and gives its wait status. */
static int in_child(void (*work)(void))
{
	pid_t child = fork();
	int status;

	if (!child) {
		OK(setrlimit(RLIMIT_CORE, &(struct rlimit){}));
		work();
		_exit(EXIT_SUCCESS);
	}
	CHECK_EQ(waitpid(child, &status, 0), child);
	return status;
}

static void use_own_context(void)
{
	dev = open_device();
	CHECK_TRAFFIC(PAIR().a);
}

CASE_WITHOUT_DEVICE(an_earlier_fault_handler_gets_only_its_own_faults)
{
	char *page = forbidden_page(NULL);
	struct sigaction seen;

	install_recovery();
	use_own_context();
	CHECK(!fault_address);
	CHECK(store_faults(page + 8));
	CHECK(fault_address == page + 8);
	OK(sigaction(SIGSEGV, NULL, &seen));
	CHECK(seen.sa_sigaction == recover);
	CHECK_TRAFFIC(PAIR().a);
}

CASE(a_later_fault_handler_gets_only_its_own_faults)
{
	CHECK(signal(SIGSEGV, recover_plainly) == SIG_DFL);
	CHECK_TRAFFIC(PAIR().a);
	CHECK(store_faults(forbidden_page(NULL)));
	CHECK(signal(SIGSEGV, SIG_DFL) == recover_plainly);
	CHECK_TRAFFIC(PAIR().a);
}

CASE(a_child_of_vfork_resets_only_its_own_fault_handler)
{
	install_recovery();
	if (!vfork()) {
		signal(SIGSEGV, SIG_DFL);
		_exit(EXIT_SUCCESS);
	}
	CHECK(store_faults(forbidden_page(NULL)));
}

static void crash(void)
{
	use_own_context();
	store_faults(forbidden_page(NULL));
}

static void raise_a_fault(void)
{
	use_own_context();
	raise(SIGSEGV);
}

static void return_from_handler(int signal)
{
	(void)signal;
}

static void crash_after_one_shot_handler(void)
{
	OK(sigaction(SIGSEGV, &(struct sigaction){ .sa_handler = return_from_handler, .sa_flags = SA_RESETHAND }, NULL));
	crash();
}

CASE(a_real_crash_still_kills)
{
	typedef void (*work)(void);

	FOR_EACH(work, way, crash, raise_a_fault, crash_after_one_shot_handler)
		CHECK_EQ(WTERMSIG(in_child(way)), SIGSEGV);
}

static int descend(volatile char *above)
{
	volatile char frame[512] = { *above };

	return frame[0] ? 0 : descend(frame) + frame[1];
}

CASE(stack_overflow_reaches_the_alternate_stack)
{
	/* Small, above a guard page. */
	size_t size = sysconf(_SC_MINSIGSTKSZ) + 4096;
	char *guard = mmap(NULL, 4096 + size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	OK(setrlimit(RLIMIT_STACK, &(struct rlimit){ 1 << 20, 1 << 20 }));
	OK(mprotect(guard, 4096, PROT_NONE));
	OK(sigaltstack(&(stack_t){ .ss_sp = guard + 4096, .ss_size = size }, NULL));
	install_recovery();
	if (!sigsetjmp(recovery, true))
		FAIL("the stack held %d", descend(&(char){ 0 }));
	CHECK_TRAFFIC(PAIR().a);
}

CASE(memory_in_place_of_a_closed_context_faults_as_usual)
{
	struct ibv_context *context = MUST(ibv_open_device(dev.context->device));
	char *page = mmap(NULL, 4096, PROT_WRITE, MAP_SHARED, context->cmd_fd, 0);

	CHECK(page != MAP_FAILED);
	OK(munmap(page, 4096));
	OK(ibv_close_device(context));
	install_recovery();
	CHECK(store_faults(forbidden_page(page) + 0x14));
}

static void *send_with_signals_blocked(void *end)
{
	sigset_t all;

	CHECK_TRAFFIC(end);
	sigfillset(&all);
	OK(pthread_sigmask(SIG_BLOCK, &all, NULL));
	CHECK_TRAFFIC(end);
	OK(sigprocmask(SIG_SETMASK, &all, NULL));
	CHECK_TRAFFIC(end);
	return NULL;
}

CASE(a_thread_that_blocks_all_signals_can_post)
{
	pthread_attr_t attributes;
	pthread_t thread;
	sigset_t all;

	sigfillset(&all);
	OK(pthread_attr_init(&attributes));
	OK(pthread_attr_setsigmask_np(&attributes, &all));
	OK(pthread_create(&thread, &attributes, send_with_signals_blocked, PAIR().a));
	OK(pthread_join(thread, NULL));
}

static struct end *handlers_end;
static volatile sig_atomic_t handled;

static void post_from_handler(int signal)
{
	(void)signal;
	post(handlers_end, IBV_WR_RDMA_WRITE, 1, 0, 8);
	EXPECT_OK(handlers_end->send_cq, 1);
	handled++;
	ualarm(200, 0);
}

CASE(a_signal_handler_can_post_while_its_thread_is_in_a_command)
{
	struct sigaction action = { .sa_handler = post_from_handler };
	struct end *own = PAIR().a;

	handlers_end = PAIR().a;
	sigfillset(&action.sa_mask);
	OK(sigaction(SIGALRM, &action, NULL));
	raise(SIGALRM);
	while (handled < 100)
		CHECK_EQ(state_of(own), IBV_QPS_RTS);
	signal(SIGALRM, SIG_IGN);
}

static void post_once(int signal)
{
	post(handlers_end, IBV_WR_RDMA_WRITE, signal, 0, 8);
}

CASE(a_signal_handler_can_post_under_the_mask_of_a_wait)
{
	int poller = epoll_create1(0);
	sigset_t all, others;

	handlers_end = PAIR().a;
	signal(SIGALRM, post_once);
	sigfillset(&all);
	others = all;
	sigdelset(&others, SIGALRM);
	OK(sigprocmask(SIG_BLOCK, &all, NULL));
	CHECK(!raise(SIGALRM) && sigsuspend(&others) == -1);
	CHECK(!raise(SIGALRM) && ppoll(NULL, 0, NULL, &others) == -1);
	CHECK(!raise(SIGALRM) && pselect(0, NULL, NULL, NULL, NULL, &others) == -1);
	CHECK(!raise(SIGALRM) && epoll_pwait(poller, &(struct epoll_event){}, 1, -1, &others) == -1);
	for (int waits = 0; waits < 4; waits++)
		EXPECT_OK(handlers_end->send_cq, SIGALRM);
}

static void post_from_timer(union sigval end)
{
	post(end.sival_ptr, IBV_WR_RDMA_WRITE, 1, 0, 8);
}

CASE(the_thread_of_a_timer_can_post)
{
	struct end *end = PAIR().a;
	struct sigevent event = { .sigev_notify = SIGEV_THREAD, .sigev_notify_function = post_from_timer, .sigev_value.sival_ptr = end };
	timer_t timer;

	for (int timers = 0; timers < 20; timers++) {
		OK(timer_create(CLOCK_MONOTONIC, &event, &timer));
		OK(timer_settime(timer, 0, &(struct itimerspec){ .it_value.tv_nsec = 1 }, NULL));
		EXPECT_OK(end->send_cq, 1);
		OK(timer_delete(timer));
	}
}

CASE(the_device_opens_again_after_every_descriptor_is_closed)
{
	closefrom(STDERR_FILENO + 1);
	use_own_context();
}

static void try_parents_context(void)
{
	CHECK_REFUSED(ibv_alloc_pd(dev.context), EACCES);
	use_own_context();
	CHECK(!close(dev.context->cmd_fd));
}

static void become_another_program(void)
{
	execl("/proc/self/exe", "process", "contexts_in_one_process_reach_each_other", NULL);
	FAIL("exec: %s", strerror(errno));
}

CASE(children_open_their_own_contexts_and_leave_the_parents_alone)
{
	struct pair pair = PAIR();

	CHECK_EQ(in_child(try_parents_context), 0);
	CHECK_EQ(in_child(become_another_program), 0);
	CHECK_TRAFFIC(pair.a);
}

CASE(exec_with_the_device_open)
{
	CHECK_TRAFFIC(PAIR().a);
	become_another_program();
}

CASE(contexts_in_one_process_reach_each_other)
{
	struct end *previous = END();

	for (int i = 0; i < 8; i++) {
		dev = open_device();
		CHECK_TRAFFIC(connect_ends(END(), previous).a);
		CHECK_TRAFFIC(previous);
		previous = END();
	}
}

static bool is_reachable(struct end *from)
{
	post(from, IBV_WR_RDMA_WRITE, 1, 0, 8);
	return NEXT_COMPLETION(from->send_cq).status == IBV_WC_SUCCESS;
}

CASE(a_context_lives_until_its_last_descriptor_closes)
{
	struct end *near = END(.timeout = 1), *far;
	int original, copy;

	dev = open_device();
	far = END();
	connect_ends(near, far);
	original = dev.context->cmd_fd;
	copy = dev.context->cmd_fd = dup(original);
	OK(close(original));
	CHECK_EQ(state_of(far), IBV_QPS_RTS);
	CHECK(is_reachable(near));
	OK(close(copy));
	CHECK(!is_reachable(near));
}

static void *await_event(void *channel)
{
	struct ibv_cq *cq;
	void *context;

	return ibv_get_cq_event(channel, &cq, &context) ? NULL : cq;
}

CASE(a_wait_for_an_event_can_be_cancelled_interrupted_or_declined)
{
	struct ibv_comp_channel *channel = MUST(ibv_create_comp_channel(dev.context));
	struct pair pair = PAIR(.channel = channel);
	pthread_t thread;
	void *result;

	OK(ibv_req_notify_cq(pair.b->recv_cq, 0));
	OK(pthread_create(&thread, NULL, await_event, channel));
	CHECK(!is_readable(channel->fd));
	OK(pthread_cancel(thread));
	OK(pthread_join(thread, &result));
	CHECK(result == PTHREAD_CANCELED);

	OK(sigaction(SIGALRM, &(struct sigaction){ .sa_handler = return_from_handler }, NULL));
	ualarm(1000, 1000);
	CHECK_REFUSED(await_event(channel), EINTR);
	ualarm(0, 0);

	OK(fcntl(channel->fd, F_SETFL, O_NONBLOCK));
	CHECK_REFUSED(await_event(channel), EAGAIN);
	CHECK_TRAFFIC(pair.a);
	CHECK(is_readable(channel->fd));
	CHECK(await_event(channel) == pair.b->recv_cq);
	CHECK(!is_readable(channel->fd));
}

CASE(each_of_many_waiting_events_is_read_and_wakes_an_edge_triggered_poller)
{
	struct ibv_comp_channel *channel = MUST(ibv_create_comp_channel(dev.context));
	struct epoll_event event = { .events = EPOLLIN | EPOLLET };
	struct ibv_cq *cqs[10];
	int poller = epoll_create1(0);

	OK(epoll_ctl(poller, EPOLL_CTL_ADD, channel->fd, &event));
	for (int i = 0; i < COUNT(cqs); i++) {
		struct pair pair = PAIR(.channel = channel);

		OK(ibv_req_notify_cq(cqs[i] = pair.b->recv_cq, 0));
		CHECK_TRAFFIC(pair.a);
		CHECK_EQ(epoll_wait(poller, &event, 1, 0), 1);
	}
	for (int i = 0; i < COUNT(cqs); i++)
		CHECK(await_event(channel) == cqs[i]);
	CHECK(!is_readable(channel->fd));
}

CASE(the_events_of_a_destroyed_queue_leave_its_channel_unreadable)
{
	struct ibv_comp_channel *channel = MUST(ibv_create_comp_channel(dev.context));
	struct pair pair = PAIR(.channel = channel);

	OK(ibv_req_notify_cq(pair.b->recv_cq, 0));
	CHECK_TRAFFIC(pair.a);
	CHECK(is_readable(channel->fd));
	free_pair(pair);
	CHECK(!is_readable(channel->fd));
}

/* Covers a doorbell, a BlueFlame copy of several blocks and a command, for running under tools. */
CASE(inline_and_gathered_sends)
{
	struct pair pair = PAIR(.inline_bytes = 200);
	struct ibv_sge entry = sge(pair.a, 0, 200);
	struct ibv_send_wr wr = request(pair.a, IBV_WR_RDMA_WRITE, 1, &entry, 1);

	CHECK_TRAFFIC(pair.a);
	fill(pair.a->buf, entry.length, 3);
	wr.send_flags |= IBV_SEND_INLINE;
	OK(try_post(pair.a, wr));
	EXPECT_OK(pair.a->send_cq, 1);
	CHECK_FILLED(pair.b->buf, entry.length, 3);
	puts("all sent");
}
