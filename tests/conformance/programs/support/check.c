/* The entry point of every test program, and its checks. */
#include "check.h"

#include <stdarg.h>
#include <time.h>

#include "rig.h"

char **case_args;

static struct test_case *cases;
static __thread char attempt[256];

void register_case(struct test_case *entry)
{
	entry->next = cases;
	cases = entry;
}

void trying(const char *format, ...)
{
	va_list args;

	va_start(args, format);
	vsnprintf(attempt, sizeof attempt, format, args);
	va_end(args);
}

void fail_at(const char *file, int line, const char *format, ...)
{
	char what[2048];
	va_list args;

	va_start(args, format);
	vsnprintf(what, sizeof what, format, args);
	va_end(args);
	/* In one write, so that none of the card's findings lands in the middle. */
	fprintf(stderr, "FAILED at %s:%d: %s\n", file, line, what);
	if (attempt[0])
		fprintf(stderr, "  while trying %s\n", attempt);
	exit(EXIT_FAILURE);
}

/* Never 0, which marks bytes that nothing wrote. */
static uint8_t pattern(size_t position, unsigned seed)
{
	return 1 + (position + position / 255 * 7 + seed * 37u) % 255;
}

void fill(void *bytes, size_t length, unsigned seed)
{
	for (size_t i = 0; i < length; i++)
		((uint8_t *)bytes)[i] = pattern(i, seed);
}

void check_filled_at(const char *file, int line, const void *bytes, size_t length, unsigned seed)
{
	const uint8_t *found = bytes;

	for (size_t i = 0; i < length; i++)
		if (found[i] != pattern(i, seed))
			fail_at(file, line, "byte %zu of %zu is %#x, expected %#x", i, length, found[i], pattern(i, seed));
}

void check_zero_at(const char *file, int line, const void *bytes, size_t length)
{
	const uint8_t *found = bytes;

	for (size_t i = 0; i < length; i++)
		if (found[i])
			fail_at(file, line, "byte %zu of %zu is %#x, expected it untouched", i, length, found[i]);
}

double now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec + time.tv_nsec / 1e9;
}

int main(int argc, char **argv)
{
	const char *wanted = argc > 1 ? argv[1] : "";
	bool listing = !strcmp(wanted, "--list");

	setvbuf(stdout, NULL, _IOLBF, 0);
	for (struct test_case *entry = cases; entry; entry = entry->next) {
		if (listing) {
			puts(entry->name);
		} else if (!strcmp(wanted, entry->name)) {
			case_args = argv + 2;
			if (entry->wants_device)
				dev = open_device();
			entry->run();
			return EXIT_SUCCESS;
		}
	}
	if (!listing)
		FAIL("no case is named '%s'; --list names them", wanted);
	return EXIT_SUCCESS;
}
