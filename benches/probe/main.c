/*
 * probe LIBRARY [WORD | NAME=NUMBER]...
 *
 * Loads LIBRARY as a provider, unless it is empty. Sets up the workload that the words describe,
 * and prints the file of the provider that serves it. Then answers each "sample" or "instructions"
 * line with a number, so that the driver can alternate between probes.
 */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "rig.h"
#include "workload.h"

#define FLAG(name) { #name, &options.name, 1 }
#define OPCODE(word, value) { word, &options.opcode, value }
#define QP_TYPE(word, value) { word, &options.qp_type, value }
#define NUMBER(name) { #name "=%u", &options.name }

struct options options = {
	.opcode = IBV_WR_SEND, .qp_type = IBV_QPT_RC, .batch = MAX_BATCH, .list = 1, .sges = 1, .signal = 1
};
static struct meter (*set_up)(void) = post_sends;

static const struct {
	const char *word;
	struct meter (*set_up)(void);
} workloads[] = {
	{ "recv", post_receives },
	{ "refused", refused_sends },
	{ "refused_recv", refused_receives },
	{ "poll", poll_receives },
	{ "poll_sends", poll_sends },
	{ "poll_empty", poll_empty },
	{ "threads_on_one_qp", threads_on_one_qp },
	{ "threads_on_two_qps", threads_on_two_qps },
	{ "post_on_many_qps", post_on_many_qps },
	{ "poll_many_qps", poll_many_qps },
	{ "ah_lifetime", ah_lifetime },
	{ "qp_lifetime", qp_lifetime },
	{ "qp_memory", qp_memory_kib },
	{ "latency", latency },
	{ "bandwidth", time_per_byte },
	{ "message", message },
	{ "nodes", message_among_nodes },
	{ "receiver", receiver },
	{ "delay", delay_behind_transfer },
	{ "drain", drain },
	{ "waiting_sends", waiting_sends },
	{ "registrations", registrations },
	{ "unread_events", unread_events },
	{ "card_memory", card_memory_kib },
};

static const struct {
	const char *word;
	unsigned *option, value;
} words[] = {
	OPCODE("send", IBV_WR_SEND),
	OPCODE("send_imm", IBV_WR_SEND_WITH_IMM),
	OPCODE("write", IBV_WR_RDMA_WRITE),
	OPCODE("write_imm", IBV_WR_RDMA_WRITE_WITH_IMM),
	OPCODE("read", IBV_WR_RDMA_READ),
	OPCODE("cmp_swap", IBV_WR_ATOMIC_CMP_AND_SWP),
	OPCODE("fetch_add", IBV_WR_ATOMIC_FETCH_AND_ADD),
	OPCODE("mixed", MIXED),
	OPCODE("windows", WINDOWS),
	QP_TYPE("uc", IBV_QPT_UC),
	QP_TYPE("ud", IBV_QPT_UD),
	QP_TYPE("xrc", IBV_QPT_XRC_SEND),
	QP_TYPE("raw", IBV_QPT_RAW_PACKET),
	FLAG(fence), FLAG(sig_all), FLAG(rewrite), FLAG(srq), FLAG(extended_cq), FLAG(wr_api),
	FLAG(thread_domain), FLAG(turns), FLAG(poller), FLAG(cold), FLAG(failed),
};

static const struct {
	const char *format;
	unsigned *option;
} numbers[] = {
	NUMBER(batch), NUMBER(list), NUMBER(sges), NUMBER(signal), NUMBER(max_sge), NUMBER(max_inline),
	NUMBER(depth), NUMBER(count), { "inline=%u", &options.inline_bytes },
};

static _Noreturn void reject(const char *why, const char *text)
{
	fprintf(stderr, "probe: %s: %s\n", why, text);
	exit(EXIT_FAILURE);
}

static void take_argument(const char *argument)
{
	for (size_t i = 0; i < COUNT(workloads); i++)
		if (!strcmp(argument, workloads[i].word)) {
			set_up = workloads[i].set_up;
			return;
		}
	for (size_t i = 0; i < COUNT(words); i++)
		if (!strcmp(argument, words[i].word)) {
			*words[i].option = words[i].value;
			return;
		}
	for (size_t i = 0; i < COUNT(numbers); i++)
		if (sscanf(argument, numbers[i].format, numbers[i].option) == 1)
			return;
	reject("unknown word", argument);
}

static const char *provider_file(void)
{
	Dl_info info;

	REQUIRE(dladdr(rig.context->ops.post_send, &info));
	return info.dli_fname;
}

int main(int argc, char **argv)
{
	struct meter meter;
	char command[32];

	REQUIRE(argc >= 2);
	/* A provider registers itself as it loads, and libibverbs tries it before the installed ones. */
	if (*argv[1] && !dlopen(argv[1], RTLD_NOW))
		reject("cannot load the provider", dlerror());
	for (int i = 2; i < argc; i++)
		take_argument(argv[i]);
	REQUIRE(options.batch <= MAX_BATCH);
	meter = set_up();

	setlinebuf(stdout);
	puts(provider_file());
	while (scanf("%31s", command) == 1) {
		if (!strcmp(command, "sample"))
			printf("%f\n", meter.sample());
		else if (!strcmp(command, "instructions") && meter.instructions)
			printf("%f\n", meter.instructions());
		else
			reject("unknown command", command);
	}
	return EXIT_SUCCESS;
}
