/* Times one batch of provider calls over and over, with the card unplugged. */
#pragma once

#include "workload.h"

enum {
	BATCH = 256,
	/* Enough batches through the card to take every ring past its first lap. */
	WARM_UP_BATCHES = 3,
};

struct replay {
	void (*batch)(void);
	void (*second_batch)(void); /* run by a second thread at the same time, if not null */
	unsigned requests;	    /* in each */
};

/* Repeats a round of real traffic. With take_turns, every other round is a second thread's. */
void warm_up(void (*round)(void));

/* From this call on the card hears nothing more. */
struct meter start_replay(struct replay replay);
