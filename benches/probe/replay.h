/* Times one batch of provider calls over and over, with the card unplugged. */
#pragma once

#include "workload.h"

enum {
	/* Enough batches through the card to take every ring past its first lap. */
	WARM_UP_BATCHES = 2,
	/* Enough calls for a lock to find that one thread uses it. */
	CALLS_TO_SETTLE = 40,
};

struct replay {
	void (*batch)(void);
	void (*second_batch)(void); /* run by a second thread at the same time, if not null */
	unsigned requests;	    /* in each */
	bool shares_queues;	    /* whether the two threads use the same objects */
};

/* Repeats a round of real traffic. With `turns`, every other round is a second thread's. */
void warm_up(void (*round)(void));

/* Runs a job on the process's second thread, and waits for it. */
void on_second_thread(void (*job)(void));

/* From this call on the card hears nothing more. */
struct meter start_replay(struct replay replay);
