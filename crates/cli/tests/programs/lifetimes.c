/* Contexts beside threads that end, unusual children, and processes that close or hide things. */
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <setjmp.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support/work.h"

/* Registers memory and names a descriptor, for both of which the card looks into /proc. */
static void *use_device(void *unused)
{
	CHECK_TRAFFIC(PAIR(.channel = MUST(ibv_create_comp_channel(dev.context))).a);
	return unused;
}

static void *outlive_main(void *unused)
{
	pthread_t brief;

	WAIT_UNTIL(access("/proc/self/cwd", F_OK));
	if (!dev.context)
		dev = open_device();
	OK(pthread_create(&brief, NULL, use_device, NULL));
	OK(pthread_join(brief, NULL));
	use_device(unused);
	exit(EXIT_SUCCESS);
}

static void end_main_thread(void)
{
	OK(pthread_create(&(pthread_t){ 0 }, NULL, outlive_main, NULL));
	pthread_exit(NULL);
}

CASE(a_context_outlives_the_main_thread)
{
	end_main_thread();
}

CASE_WITHOUT_DEVICE(the_device_opens_after_the_main_thread_has_ended)
{
	end_main_thread();
}

static void leave(int signal)
{
	_exit(signal);
}

/* Exits from a fault handler of its own. */
static int use_own_context(void *nowhere)
{
	dev = open_device();
	use_device(NULL);
	signal(SIGSEGV, leave);
	return *(volatile int *)nowhere;
}

CASE(children_without_atfork_handlers_open_their_own_contexts)
{
	enum { STACK = 1 << 18 };
	char *stack = MUST(calloc(1, STACK));
	struct pair pair = PAIR();
	int status;

	CHECK(clone(use_own_context, stack + STACK, SIGCHLD, NULL) > 0);
	if (!_Fork() || !syscall(SYS_fork))
		use_own_context(NULL);
	for (int children = 0; children < 3; children++) {
		CHECK_TRAFFIC(pair.a);
		CHECK(wait(&status) > 0);
		CHECK_EQ(WEXITSTATUS(status), SIGSEGV);
	}
	CHECK_ZERO(stack, STACK - 64);
}

CASE(a_context_outlives_the_closing_of_unknown_descriptors)
{
	struct pair pair = PAIR();
	int sockets[2];

	OK(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, sockets));
	closefrom(sockets[1] + 1);
	CHECK_TRAFFIC(pair.a);
	OK(syscall(SYS_close_range, sockets[1] + 1, ~0, 0));
	use_device(NULL);

	/* The card's number is taken by a socket of the program's, which must get nothing. */
	for (int number = sockets[1] + 1; number < 950; number++)
		CHECK_EQ(dup2(sockets[0], number), number);
	CHECK_TRAFFIC(pair.a);
	CHECK(!is_readable(sockets[1]));
	for (int number = sockets[1] + 1; number < 950; number++)
		OK(close(number));
}

CASE_WITHOUT_DEVICE(a_process_that_is_not_dumpable_works_and_stays_so)
{
	CHECK(geteuid() != 0);
	OK(prctl(PR_SET_DUMPABLE, 0));
	dev = open_device();
	use_device(NULL);
	CHECK_EQ(prctl(PR_GET_DUMPABLE), 0);
}
