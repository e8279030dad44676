/* SPDX-License-Identifier: MIT OR Apache-2.0 */
/*
 * Ferrule's own API. Link with -lferrule, or, in a program that must also run
 * without Ferrule, look the functions up after ibv_get_device_list():
 *
 *	void *ferrule = dlopen("libferrule.so", RTLD_NOW | RTLD_NOLOAD);
 *	const char *(*last_reason)(void) =
 *		ferrule ? dlsym(ferrule, "ferrule_last_reason") : NULL;
 */
#ifndef FERRULE_H
#define FERRULE_H

#include <stdbool.h>

#ifdef __cplusplus
extern "C" {
#endif

struct ibv_context;

/* The provider's version, such as "0.2.0". */
const char *ferrule_version(void);

/* Whether Ferrule serves this open device. False for NULL. */
bool ferrule_is_context(const struct ibv_context *context);

/*
 * Why Ferrule last refused a call on this thread, as one line; "" if it never
 * has. As with errno, a call that succeeds does not clear it. The text stays
 * valid until the thread calls this function again, or ends.
 */
const char *ferrule_last_reason(void);

typedef void (*ferrule_refusal_handler)(const char *call, int error, const char *reason);

/*
 * Has `handler` called for each call that Ferrule itself refuses, on the
 * refusing thread and with no lock held; NULL removes it. `call` names the
 * verb, `error` is its errno, and `reason` is what ferrule_last_reason() will
 * give. It is not called when the kernel refuses, nor for a queue that is only
 * full until its completions are polled. Returns the handler that it replaces.
 */
ferrule_refusal_handler ferrule_set_refusal_handler(ferrule_refusal_handler handler);

#ifdef __cplusplus
}
#endif

#endif
