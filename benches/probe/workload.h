/* What the probe can measure. A workload sets itself up and returns how to take a sample. */
#pragma once

#include <stdbool.h>

/* The NAME=NUMBER arguments. */
struct options {
	unsigned list; /* requests per post call, or completions per poll call */
	unsigned sges;
	unsigned inline_bytes;
	unsigned qps;
	unsigned receives;
	unsigned failures;
	unsigned srq, extended_cq, wr_api, thread_domain, take_turns, cold, shuffled; /* 0 or 1 */
};

extern struct options options;

struct meter {
	double (*sample)(void);
	double (*instructions)(void); /* per request; null where a count would mean nothing */
};

/* send.c, receive.c and spread.c: ns in the provider per request. */
struct meter rc_write(void), rc_send(void), ud_send(void), mixed_sends(void);
struct meter post_receives(void), poll_receives(void), poll_empty(void);
struct meter threads_on_one_qp(void), threads_on_two_qps(void), writes_on_many_qps(void);

/* lifecycle.c */
struct meter qp_lifetime_us(void), qp_memory_kib(void);

/* card.c */
struct meter latency_us(void), bandwidth_gb_s(void), message_us(void), card_memory_kib(void);
