/* What the probe can measure. A workload sets itself up and returns how to take a sample. */
#pragma once

#include <stdbool.h>

/* Opcodes beyond those of verbs.h, which stand for a series of requests. */
enum { MIXED = 100, WINDOWS };

enum { MAX_BATCH = 256 };

/* The probe's arguments. docs/performance.md says what each means. */
struct options {
	unsigned opcode, qp_type;
	unsigned batch, list, sges, inline_bytes, signal, max_sge, max_inline, depth;
	unsigned count; /* of QPs, regions, nodes or failures */
	unsigned fence, sig_all, rewrite, srq, extended_cq, wr_api, thread_domain; /* 0 or 1 */
	unsigned turns, poller, cold, failed;					   /* 0 or 1 */
};

extern struct options options;

struct meter {
	double (*sample)(void);	      /* in ns, or in KiB for the workloads that say so */
	double (*instructions)(void); /* per request; null where a count would mean nothing */
};

/* The provider alone: post.c, poll.c, spread.c and lifecycle.c. */
struct meter post_sends(void), post_receives(void), refused_sends(void), refused_receives(void);
struct meter poll_receives(void), poll_sends(void), poll_empty(void);
struct meter threads_on_one_qp(void), threads_on_two_qps(void);
struct meter post_on_many_qps(void), poll_many_qps(void);
struct meter ah_lifetime(void), qp_lifetime(void), qp_memory_kib(void);

/* The software card: card.c and scale.c. */
struct meter latency(void), time_per_byte(void), message(void), delay_behind_transfer(void);
struct meter drain(void), waiting_sends(void), registrations(void), unread_events(void);
struct meter message_among_nodes(void), receiver(void), card_memory_kib(void);
