/* Locks that favour one thread, and the system call that takes them from it. */
#include <linux/filter.h>
#include <linux/membarrier.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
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
