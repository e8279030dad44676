/* Locks that favour one thread, and the system call that takes them from it. */
#include <linux/filter.h>
#include <linux/membarrier.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <ucontext.h>
#include <unistd.h>

#include "support/work.h"

enum { LONG_STREAK = 200 };

/* The kernel refuses this to a process that has not registered for it. */
static bool has_heavy_fence(void)
{
	return syscall(SYS_membarrier, MEMBARRIER_CMD_PRIVATE_EXPEDITED, 0, 0) == 0;
}

static void *write_many_times(void *end)
{
	for (int id = 0; id < LONG_STREAK; id++) {
		post(end, IBV_WR_RDMA_WRITE, id, 0, 8);
		EXPECT_OK(((struct end *)end)->send_cq, id);
	}
	return NULL;
}

static void take_turns_on(struct end *end)
{
	pthread_t other;

	OK(pthread_create(&other, NULL, write_many_times, end));
	OK(pthread_join(other, NULL));
	write_many_times(end);
}

CASE(plain_locks_do_without_the_system_call)
{
	struct pair p = PAIR();

	write_many_times(p.a);
	take_turns_on(p.a);
	CHECK(!has_heavy_fence());
}

CASE(locks_change_hands_in_a_sandbox_entered_later)
{
	struct sock_filter refuse_membarrier[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_membarrier, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};
	struct pair p = PAIR();

	write_many_times(p.a);
	CHECK(has_heavy_fence());
	OK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
	OK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){ COUNT(refuse_membarrier), refuse_membarrier }));
	CHECK(!has_heavy_fence());
	take_turns_on(p.a);
}

static struct {
	ucontext_t contexts[2];
	volatile int current;
	volatile bool is_switching, has_finished[2];
	volatile uint32_t accepted[2];
	struct end *end;
} green;

static void switch_green_threads(int signal __attribute__((unused)))
{
	int was = green.current;

	if (green.is_switching)
		swapcontext(&green.contexts[was], &green.contexts[green.current = !was]);
}

static void fill_receive_queue(int me)
{
	struct ibv_sge entry = sge(green.end, 0, 8);
	struct ibv_recv_wr wr = { .sg_list = &entry, .num_sge = 1 }, *bad;

	while (green.accepted[me] <= green.end->granted.max_recv_wr && !ibv_post_recv(green.end->qp, &wr, &bad))
		green.accepted[me]++;
	green.has_finished[me] = true;
}

static void second_green_thread(void)
{
	sigset_t none;

	sigemptyset(&none);
	OK(sigprocmask(SIG_SETMASK, &none, NULL));
	for (;;)
		if (!green.has_finished[1])
			fill_receive_queue(1);
}

/* They share a thread pointer, so the lock takes each for its owner. */
CASE(user_level_threads_exclude_each_other)
{
	static char stack[1 << 18];
	static int round, shared_rounds;

	OK(getcontext(&green.contexts[1]));
	green.contexts[1].uc_stack = (stack_t){ .ss_sp = stack, .ss_size = sizeof stack };
	/* swapcontext sets the mask before it changes stacks, and a tick between the two would lose a thread. */
	sigaddset(&green.contexts[1].uc_sigmask, SIGALRM);
	makecontext(&green.contexts[1], second_green_thread, 0);
	OK(sigaction(SIGALRM, &(struct sigaction){ .sa_handler = switch_green_threads, .sa_flags = SA_RESTART }, NULL));
	for (; round < 5000 && shared_rounds < 100; round++) {
		green.end = END(.cap = &(struct ibv_qp_cap){ 1, 16000, 1, 1, 0 });
		move_to(green.end, IBV_QPS_INIT);
		green.accepted[0] = green.accepted[1] = 0;
		green.has_finished[0] = green.has_finished[1] = false;
		green.is_switching = true;
		OK(setitimer(ITIMER_REAL, &(struct itimerval){ { 0, 100 }, { 0, 15 } }, NULL));
		fill_receive_queue(0);
		while (!green.has_finished[1])
			;
		green.is_switching = false;
		OK(setitimer(ITIMER_REAL, &(struct itimerval){}, NULL));
		CHECK_EQ(green.accepted[0] + green.accepted[1], green.end->granted.max_recv_wr);
		shared_rounds += green.accepted[0] && green.accepted[1];
		free_end(green.end);
	}
	CHECK_THAT(shared_rounds, >, 0);
}
