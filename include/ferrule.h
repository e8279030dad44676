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

/* The provider's version, such as "0.1.0". */
const char *ferrule_version(void);

/* Whether Ferrule serves this open device. False for NULL. */
bool ferrule_is_context(const struct ibv_context *context);

/*
 * Why Ferrule last refused a call on this thread, as one line; "" if it never
 * has. As with errno, a call that succeeds does not clear it. The text stays
 * valid until the thread calls this function again, or ends.
 */
const char *ferrule_last_reason(void);

#ifdef __cplusplus
}
#endif

#endif
