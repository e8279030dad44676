/* What the probe can measure. A workload sets itself up and returns how to take a sample. */
#pragma once

#include <stdbool.h>

/* The NAME=NUMBER arguments. */
struct options {
	unsigned list; /* requests per post call, or completions per poll call */
	unsigned sges;
	unsigned inline_bytes;
	unsigned qps;
	unsigned threads;
	unsigned receives;
	unsigned failures;
	unsigned srq, extended_cq, wr_api, thread_domain, cold; /* 0 or 1 */
};

extern struct options options;

struct meter {
	double (*sample)(void);
	double (*instructions)(void); /* per request; null where a count would mean nothing */
};

/* send.c and receive.c: ns in the provider per request. */
struct meter rc_write(void), rc_send(void), ud_send(void), mixed_sends(void);
struct meter post_receives(void), poll_receives(void), poll_empty(void);

/* lifecycle.c */
struct meter qp_lifetime_us(void), qp_memory_kib(void);

/* card.c */
struct meter latency_us(void), bandwidth_gb_s(void), message_us(void), card_memory_kib(void);
