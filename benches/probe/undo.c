#include "undo.h"

#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

#include "rig.h"

enum { MAX_REGIONS = 4096, MAX_CHANGED_WORDS = 1 << 18, MAPS_LINE_BYTES = 4352 };

struct region {
	uint64_t *words, *copy;
	size_t count;
};

static uintptr_t spared_start, spared_bytes;

void never_undo(void *start, size_t bytes)
{
	spared_start = (uintptr_t)start;
	spared_bytes = bytes;
}

/* Not malloc: the heap is among the things being compared. */
static void *scratch(size_t bytes)
{
	void *memory =
		mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	REQUIRE(memory != MAP_FAILED);
	return memory;
}

static struct region *list_writable_regions(FILE *maps, struct region regions[MAX_REGIONS])
{
	char line[MAPS_LINE_BYTES], rights[5];
	struct region *next = regions;
	uintptr_t start, end;

	while (fgets(line, sizeof(line), maps)) {
		REQUIRE(sscanf(line, "%lx-%lx %4s", &start, &end, rights) == 3);
		if (rights[1] != 'w' || strstr(line, "[stack]"))
			continue;
		REQUIRE(next < regions + MAX_REGIONS);
		*next++ = (struct region){ (uint64_t *)start, NULL, (end - start) / sizeof(uint64_t) };
	}
	return next;
}

static void log_changes(struct undo_log *log, const struct region *region)
{
	for (size_t i = 0; i < region->count; i++) {
		if (region->words[i] == region->copy[i] ||
		    (uintptr_t)&region->words[i] - spared_start < spared_bytes)
			continue;
		REQUIRE(log->count < MAX_CHANGED_WORDS);
		log->words[log->count++] = (struct undo_word){ &region->words[i], region->copy[i] };
	}
}

struct undo_log record_undo_log(void (*batch)(void))
{
	FILE *maps = fopen("/proc/self/maps", "r");
	struct region regions[MAX_REGIONS], *end, *region;
	struct undo_log log = { 0 };

	REQUIRE(maps);
	end = list_writable_regions(maps, regions);
	log.words = scratch(MAX_CHANGED_WORDS * sizeof(*log.words));
	for (region = regions; region < end; region++) {
		region->copy = scratch(region->count * sizeof(uint64_t));
		memcpy(region->copy, region->words, region->count * sizeof(uint64_t));
	}

	batch();

	for (region = regions; region < end; region++) {
		log_changes(&log, region);
		munmap(region->copy, region->count * sizeof(uint64_t));
	}
	undo(&log);
	fclose(maps); /* only now, since freeing its buffer could shrink the heap */
	return log;
}

void undo(const struct undo_log *log)
{
	for (size_t i = 0; i < log->count; i++)
		*log->words[i].address = log->words[i].value;
}
