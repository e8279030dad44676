/* Says where a program crashed: whether it followed a null pointer, and through which libraries. */
#include <execinfo.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <unistd.h>

enum { MOST_FRAMES = 32 };

/* The access is made again on return, and then kills the process. */
static void report(int signal, siginfo_t *info, void *context)
{
	void *frames[MOST_FRAMES];

	(void)signal, (void)context;
	dprintf(STDERR_FILENO, "crashed %s\n", (uintptr_t)info->si_addr < 4096 ? "on a null pointer" : "past a buffer");
	backtrace_symbols_fd(frames, backtrace(frames, MOST_FRAMES), STDERR_FILENO);
}

__attribute__((constructor)) static void catch_crashes(void)
{
	void *frame;

	/* The first call loads the unwinder, which needs a sound heap. */
	backtrace(&frame, 1);
	sigaction(SIGSEGV, &(struct sigaction){ .sa_sigaction = report, .sa_flags = SA_SIGINFO | SA_RESETHAND }, NULL);
}
