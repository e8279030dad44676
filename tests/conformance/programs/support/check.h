/* Named cases and checks. A program is a file of CASEs: `program NAME` runs one, `program --list` names them. */
#pragma once

#include <errno.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define COUNT(array) ((int)(sizeof(array) / sizeof((array)[0])))

/* Runs the statement that follows once for each listed value. */
#define FOR_EACH(type, name, ...)                                                                \
	for (type name##_all[] = { __VA_ARGS__ }, *name##_at = name##_all, name;                 \
	     name##_at < name##_all + COUNT(name##_all) && (name = *name##_at, true); name##_at++)

struct test_case {
	const char *name;
	void (*run)(void);
	bool wants_device;
	struct test_case *next;
};

void register_case(struct test_case *entry);

#define DEFINE_CASE(name, wants_device)                                                          \
	static void case_##name(void);                                                           \
	__attribute__((constructor)) static void register_##name(void)                           \
	{                                                                                        \
		static struct test_case entry = { #name, case_##name, wants_device, NULL };      \
		register_case(&entry);                                                           \
	}                                                                                        \
	static void case_##name(void)

/* A case starts with `dev` open, and leaves what it creates to be freed by the process's exit. */
#define CASE(name) DEFINE_CASE(name, true)
#define CASE_WITHOUT_DEVICE(name) DEFINE_CASE(name, false)

/* The words after the case's name on the command line. */
extern char **case_args;

/* Says what a loop is trying now. A failure on this thread prints the last one. */
__attribute__((format(printf, 1, 2))) void trying(const char *format, ...);

__attribute__((noreturn, format(printf, 3, 4))) void fail_at(const char *file, int line, const char *format, ...);

#define FAIL(...) fail_at(__FILE__, __LINE__, __VA_ARGS__)
#define CHECK(condition) ((condition) ? (void)0 : FAIL("%s is false", #condition))

#define CHECK_THAT(left, relation, right)                                                        \
	do {                                                                                     \
		long long left_ = (left), right_ = (right);                                      \
		if (!(left_ relation right_))                                                    \
			FAIL("%s is %lld (%#llx), expected %s %s, which is %lld (%#llx)", #left, \
			     left_, left_, #relation, #right, right_, right_);                   \
	} while (0)

#define CHECK_EQ(left, right) CHECK_THAT(left, ==, right)

/* For calls that return 0 or an errno. */
#define OK(call) CHECK_EQ(call, 0)

/* For calls that return an object, or null with errno set. */
#define MUST(call)                                                                               \
	({                                                                                       \
		__typeof__(call) object_ = (call);                                               \
		if (!object_)                                                                    \
			FAIL("%s: %s", #call, strerror(errno));                                  \
		object_;                                                                         \
	})

#define CHECK_REFUSED(call, error)                                                               \
	do {                                                                                     \
		errno = 0;                                                                       \
		if (call)                                                                        \
			FAIL("%s succeeded", #call);                                             \
		CHECK_EQ(errno, error);                                                          \
	} while (0)

/* A pattern that differs with the seed and the position, so that misplaced bytes show. */
void fill(void *bytes, size_t length, unsigned seed);
void check_filled_at(const char *file, int line, const void *bytes, size_t length, unsigned seed);
void check_zero_at(const char *file, int line, const void *bytes, size_t length);

#define CHECK_FILLED(...) check_filled_at(__FILE__, __LINE__, __VA_ARGS__)
#define CHECK_ZERO(...) check_zero_at(__FILE__, __LINE__, __VA_ARGS__)

/* Seconds on the monotonic clock. */
double now(void);
