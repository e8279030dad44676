/*
 * Rewinds a provider without knowing its structures. A batch of calls is run once to see which
 * words of the process it changes; putting those back empties a queue, or refills a CQ.
 */
#pragma once

#include <stddef.h>
#include <stdint.h>

struct undo_log {
	struct undo_word {
		uint64_t *address;
		uint64_t value;
	} *words;
	size_t count;
};

/* Runs the batch and undoes it. Any other thread must be asleep before and after. */
struct undo_log record_undo_log(void (*batch)(void));
void undo(const struct undo_log *log);
/* Leaves one range of memory out of every log. */
void never_undo(void *start, size_t bytes);
