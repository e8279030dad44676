/* Fails each allocation, mapping and kernel command of a life cycle in turn. */
/* cc: -rdynamic */
#include <dirent.h>
#include <dlfcn.h>
#include <rdma/ib_user_ioctl_cmds.h>
#include <rdma/rdma_user_ioctl_cmds.h>
#include <stdarg.h>
#include <sys/ioctl.h>
#include <sys/mman.h>

#include "support/check.h"

/* glibc's allocator, under the names that the definitions below do not replace. */
void *__libc_malloc(size_t), *__libc_calloc(size_t, size_t), *__libc_realloc(void *, size_t), *__libc_memalign(size_t, size_t);
void __libc_free(void *);

#define NEXT(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))
#define CALLER __builtin_return_address(0)

enum step { ALLOCATION, MAPPING, COMMAND };

static struct {
	enum step kind;
	/* The steps of that kind that are still to succeed before one fails. */
	int countdown;
	bool armed, fired;
} plan;

/* What the provider has allocated or mapped, and not given back. */
static void *held[1024];

static bool is_in(const void *code, const char *library)
{
	Dl_info place;

	return dladdr(code, &place) && strstr(place.dli_fname, library);
}

static bool fails_now(enum step kind, const void *caller)
{
	if (!plan.armed || kind != plan.kind || !is_in(caller, kind == COMMAND ? "/libibverbs.so" : "/libferrule.so") || plan.countdown--)
		return false;
	errno = ENOMEM;
	return plan.fired = true;
}

static void replace_held(void *old, void *new)
{
	for (int i = 0; i < COUNT(held); i++)
		if (held[i] == old) {
			held[i] = new;
			return;
		}
	CHECK(!new);
}

static void *hold(void *memory, const void *caller)
{
	if (plan.armed && memory && memory != MAP_FAILED && is_in(caller, "/libferrule.so"))
		replace_held(NULL, memory);
	return memory;
}

void *malloc(size_t size)
{
	return fails_now(ALLOCATION, CALLER) ? NULL : hold(__libc_malloc(size), CALLER);
}

void *calloc(size_t count, size_t size)
{
	return fails_now(ALLOCATION, CALLER) ? NULL : hold(__libc_calloc(count, size), CALLER);
}

void *realloc(void *old, size_t size)
{
	if (fails_now(ALLOCATION, CALLER))
		return NULL;
	replace_held(old, NULL);
	return hold(__libc_realloc(old, size), CALLER);
}

int posix_memalign(void **memory, size_t alignment, size_t size)
{
	if (fails_now(ALLOCATION, CALLER))
		return ENOMEM;
	*memory = hold(__libc_memalign(alignment, size), CALLER);
	return *memory ? 0 : ENOMEM;
}

void free(void *memory)
{
	replace_held(memory, NULL);
	__libc_free(memory);
}

void *mmap(void *address, size_t length, int protection, int flags, int fd, off_t offset)
{
	return fails_now(MAPPING, CALLER) ? MAP_FAILED : hold(NEXT(mmap)(address, length, protection, flags, fd, offset), CALLER);
}

int munmap(void *address, size_t length)
{
	replace_held(address, NULL);
	return NEXT(munmap)(address, length);
}

/*
 * No kernel refuses to deregister a region that has no window. An InfiniHost provider does it to
 * a ring whose queue has already gone, when it is too late to report a failure.
 */
static bool is_deregistration(unsigned long command, const struct ib_uverbs_ioctl_hdr *header)
{
	return command == RDMA_VERBS_IOCTL && header->object_id == UVERBS_OBJECT_MR && header->method_id == UVERBS_METHOD_MR_DESTROY;
}

int ioctl(int fd, unsigned long command, ...)
{
	va_list args;
	void *argument;

	va_start(args, command);
	argument = va_arg(args, void *);
	va_end(args);
	return !is_deregistration(command, argument) && fails_now(COMMAND, CALLER) ? -1 : NEXT(ioctl)(fd, command, argument);
}

/*
 * Makes a call with the plan armed. It may get by without what it was denied. If not, it must
 * report the error and work at the second attempt.
 */
#define ATTEMPT(call, failed, error)                                                             \
	({                                                                                       \
		bool fired_before_ = plan.fired;                                                 \
		__typeof__(call) result;                                                         \
		errno = 0;                                                                       \
		plan.armed = true;                                                               \
		result = (call);                                                                 \
		if (failed) {                                                                    \
			CHECK_EQ(error, ENOMEM);                                                 \
			CHECK(plan.fired && !fired_before_);                                     \
			result = (call);                                                         \
		}                                                                                \
		plan.armed = false;                                                              \
		result;                                                                          \
	})

#define CREATE(call) MUST(ATTEMPT((call), !result, errno))
#define CHANGE(call) OK(ATTEMPT((call), result, result))
#include "life_cycle.h"

static int open_descriptors(void)
{
	DIR *folder = MUST(opendir("/proc/self/fd"));
	int count = 0;

	while (readdir(folder))
		count++;
	closedir(folder);
	return count;
}

static void fail_each(enum step kind, int at_least)
{
	int descriptors = open_descriptors(), step = 0;

	do {
		trying("step %d", step);
		plan.kind = kind;
		plan.countdown = step++;
		plan.fired = false;
		live_one_life();
		CHECK_ZERO(held, sizeof held);
		CHECK_EQ(open_descriptors(), descriptors);
	} while (plan.fired);
	printf("%d steps\n", step - 1);
	CHECK_THAT(step, >, at_least);
}

CASE(each_allocation)
{
	fail_each(ALLOCATION, 10);
}

CASE(each_mapping)
{
	fail_each(MAPPING, 1);
}

CASE(each_kernel_command)
{
	fail_each(COMMAND, 20);
}
