/*
 * probe WORKLOAD [NAME=NUMBER]...
 *
 * Sets a workload up and prints which provider serves it. Then answers each "sample" or
 * "instructions" line with a number, so that the driver can alternate between two probes.
 */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "rig.h"
#include "workload.h"

#define COUNT(array) (sizeof(array) / sizeof(*(array)))
#define WORKLOAD(name) { #name, name }
#define OPTION(name) { #name "=%u", &options.name }

struct options options = { .list = 1, .sges = 1, .qps = 1 };

static const struct {
	const char *name;
	struct meter (*set_up)(void);
} workloads[] = {
	WORKLOAD(rc_write),
	WORKLOAD(rc_send),
	WORKLOAD(ud_send),
	WORKLOAD(mixed_sends),
	WORKLOAD(post_receives),
	WORKLOAD(poll_receives),
	WORKLOAD(poll_empty),
	WORKLOAD(threads_on_one_qp),
	WORKLOAD(threads_on_two_qps),
	WORKLOAD(writes_on_many_qps),
	WORKLOAD(qp_lifetime_us),
	WORKLOAD(qp_memory_kib),
	WORKLOAD(latency_us),
	WORKLOAD(bandwidth_gb_s),
	WORKLOAD(message_us),
	WORKLOAD(card_memory_kib),
};

static const struct {
	const char *format;
	unsigned *value;
} settings[] = {
	OPTION(list), OPTION(sges), OPTION(inline_bytes), OPTION(qps), OPTION(receives),
	OPTION(failures), OPTION(srq), OPTION(extended_cq), OPTION(wr_api), OPTION(thread_domain),
	OPTION(take_turns), OPTION(cold), OPTION(shuffled),
};

static _Noreturn void reject(const char *kind, const char *text)
{
	fprintf(stderr, "probe: unknown %s: %s\n", kind, text);
	exit(EXIT_FAILURE);
}

static void set_option(const char *argument)
{
	for (size_t i = 0; i < COUNT(settings); i++)
		if (sscanf(argument, settings[i].format, settings[i].value) == 1)
			return;
	reject("option", argument);
}

static struct meter set_up(const char *name)
{
	for (size_t i = 0; i < COUNT(workloads); i++)
		if (!strcmp(name, workloads[i].name))
			return workloads[i].set_up();
	reject("workload", name);
}

/* Goes by the library that the context's post function lives in. */
static const char *provider_name(void)
{
	Dl_info info;
	void *library;

	REQUIRE(dladdr(rig.context->ops.post_send, &info));
	REQUIRE(library = dlopen(info.dli_fname, RTLD_NOW | RTLD_NOLOAD));
	return dlsym(library, "ferrule_version") ? "ferrule" : "stock";
}

int main(int argc, char **argv)
{
	struct meter meter;
	char command[32];

	REQUIRE(argc >= 2);
	for (int i = 2; i < argc; i++)
		set_option(argv[i]);
	meter = set_up(argv[1]);

	setlinebuf(stdout);
	puts(provider_name());
	while (scanf("%31s", command) == 1) {
		if (!strcmp(command, "sample"))
			printf("%f\n", meter.sample());
		else if (!strcmp(command, "instructions") && meter.instructions)
			printf("%f\n", meter.instructions());
		else
			reject("command", command);
	}
	return EXIT_SUCCESS;
}
