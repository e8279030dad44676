/* Doorbells beside the program's own stacks, signal masks and fault handlers. */
#include <setjmp.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>

#include "support/work.h"

#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

enum { BELOW = 1 << 16 };

static struct end *end;
static int *volatile nowhere;
static sigjmp_buf recovery;

/* Rings by a doorbell and, where the card has it, by a BlueFlame copy. */
static void ring(void)
{
	struct ibv_sge entry = sge(end, 0, 100);
	struct ibv_send_wr wr = request(end, IBV_WR_RDMA_WRITE, 1, &entry, 1), *bad;

	OK(ibv_post_send(end->qp, &wr, &bad));
	wr.send_flags |= IBV_SEND_INLINE;
	OK(ibv_post_send(end->qp, &wr, &bad));
}

static void collect(void)
{
	EXPECT_OK(end->send_cq, 1);
	EXPECT_OK(end->send_cq, 1);
}

static void ring_and_collect(void)
{
	ring();
	collect();
}

static void connect_end(void)
{
	end = PAIR(.inline_bytes = 100).a;
	ring_and_collect();
}

static stack_t stack_above_zeros(size_t size)
{
	return (stack_t){ .ss_sp = (char *)MUST(calloc(1, BELOW + size)) + BELOW, .ss_size = size };
}

static void handle(void (*handler)(int), int flags)
{
	OK(sigaction(SIGSEGV, &(struct sigaction){ .sa_handler = handler, .sa_flags = flags }, NULL));
}

static void recover(int signal)
{
	volatile char large[16384];

	memset((char *)large, signal, sizeof large);
	siglongjmp(recovery, large[0]);
}

CASE(a_doorbell_stays_within_any_alternate_stack)
{
	connect_end();
	for (size_t size = 8192; size >= 2048; size -= 64) {
		stack_t stack = stack_above_zeros(size);

		trying("%zu bytes", size);
		/* Some kernels refuse a stack that no signal fits on. */
		if (sigaltstack(&stack, NULL) && size < 4096)
			break;
		handle(size % 128 ? SIG_DFL : recover, SA_ONSTACK);
		ring_and_collect();
		CHECK_ZERO(stack.ss_sp - BELOW, BELOW);
	}
}

CASE(a_handler_runs_on_the_stack_that_it_asked_for)
{
	stack_t stack = stack_above_zeros(8192);

	OK(sigaltstack(&stack, NULL));
	handle(recover, 0);
	if (!sigsetjmp(recovery, true))
		*nowhere = 1;
	CHECK_ZERO(stack.ss_sp - BELOW, BELOW + stack.ss_size);
}

static void run_coroutine(ucontext_t *coroutine, void (*work)(void))
{
	ucontext_t caller;

	coroutine->uc_link = &caller;
	makecontext(coroutine, work, 0);
	OK(swapcontext(&caller, coroutine));
}

CASE(a_doorbell_takes_only_a_signal_frame_of_a_coroutines_stack)
{
	ucontext_t coroutine;

	connect_end();
	OK(getcontext(&coroutine));
	coroutine.uc_stack = stack_above_zeros(sysconf(_SC_MINSIGSTKSZ) + 1536);
	run_coroutine(&coroutine, ring);
	collect();
	CHECK_ZERO(coroutine.uc_stack.ss_sp - BELOW, BELOW);
}

static volatile int *runs;

static void crash_again(int signal)
{
	++*runs;
	*nowhere = signal;
}

/* Gives how often the handler ran in a child, which must die of its fault. */
static int runs_before_death(int flags, int how)
{
	stack_t stack = stack_above_zeros(BELOW);
	sigset_t faults;
	int status;

	runs = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	if (!fork()) {
		OK(setrlimit(RLIMIT_CORE, &(struct rlimit){}));
		OK(sigaltstack(&stack, NULL));
		OK(sigemptyset(&faults) || sigaddset(&faults, SIGSEGV) || sigprocmask(how, &faults, NULL));
		dev = open_device();
		connect_end();
		handle(crash_again, flags);
		*nowhere = 1;
	}
	CHECK(wait(&status) > 0);
	CHECK_EQ(WTERMSIG(status), SIGSEGV);
	return *runs;
}

CASE(a_crash_inside_the_fault_handler_kills)
{
	FOR_EACH(int, flags, 0, SA_ONSTACK)
		CHECK_EQ(runs_before_death(flags, SIG_UNBLOCK), 1);
}

CASE(a_fault_kills_a_thread_that_has_blocked_it)
{
	CHECK_EQ(runs_before_death(0, SIG_BLOCK), 0);
}

static volatile int depth;

static void post_and_nest(int signal)
{
	ring_and_collect();
	if (--depth)
		*nowhere = signal;
	siglongjmp(recovery, signal);
}

CASE(a_fault_handler_can_post_and_can_nest_if_it_asks_to)
{
	connect_end();
	for (volatile int nested = 0; nested < 4; nested++) {
		handle(post_and_nest, nested > 1 ? SA_NODEFER : 0);
		depth = nested > 1 ? nested : 1;
		if (!sigsetjmp(recovery, true))
			*nowhere = 1;
		CHECK_EQ(depth, 0);
	}
}

/* The program must see what it asked for. */
static void ring_while_blocked(void)
{
	sigset_t mask;

	ring_and_collect();
	OK(sigprocmask(SIG_BLOCK, NULL, &mask));
	CHECK(sigismember(&mask, SIGSEGV));
	OK(sigrelse(SIGSEGV));
	OK(sigprocmask(SIG_BLOCK, NULL, &mask));
	CHECK(!sigismember(&mask, SIGSEGV));
}

CASE(every_way_to_block_faults_leaves_doorbells_working)
{
	static volatile bool switched;
	ucontext_t context;

	connect_end();
	sigblock(-1);
	ring_while_blocked();
	sigsetmask(-1);
	ring_while_blocked();
	OK(sighold(SIGSEGV));
	ring_while_blocked();
	CHECK(sigset(SIGSEGV, SIG_HOLD) == SIG_DFL);
	ring_while_blocked();
	OK(syscall(SYS_rt_sigprocmask, SIG_BLOCK, &(uint64_t){ -1 }, NULL, 8));
	ring_while_blocked();

	OK(getcontext(&context));
	sigfillset(&context.uc_sigmask);
	context.uc_stack = stack_above_zeros(BELOW);
	run_coroutine(&context, ring_while_blocked);

	OK(getcontext(&context));
	if (!switched) {
		switched = true;
		sigfillset(&context.uc_sigmask);
		setcontext(&context);
	}
	ring_while_blocked();
}

CASE(every_way_to_set_the_fault_action_leaves_doorbells_working)
{
	typedef sighandler_t (*setter)(int, sighandler_t);

	connect_end();
	FOR_EACH(setter, set, sigset, ssignal, sysv_signal) {
		CHECK(set(SIGSEGV, recover) == SIG_DFL);
		ring_and_collect();
		CHECK(set(SIGSEGV, SIG_DFL) == recover);
		ring_and_collect();
	}
	OK(sigignore(SIGSEGV));
	ring_and_collect();
}
