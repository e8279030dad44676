#include "unplug.h"

#include <dlfcn.h>
#include <sys/mman.h>

#include "rig.h"

enum { MAX_MAPPINGS = 16 };

static struct mapping {
	void *address;
	size_t length;
} mappings[MAX_MAPPINGS];
static unsigned mapping_count;

/* The program's own definition comes first, so every provider's call passes through here. */
void *mmap(void *hint, size_t length, int protection, int flags, int fd, off_t offset)
{
	static typeof(mmap) *next;
	void *address;

	if (!next)
		next = dlsym(RTLD_NEXT, "mmap");
	address = next(hint, length, protection, flags, fd, offset);
	if (address != MAP_FAILED && fd >= 0 && protection & PROT_WRITE) {
		REQUIRE(mapping_count < MAX_MAPPINGS);
		mappings[mapping_count++] = (struct mapping){ address, length };
	}
	return address;
}

void *mmap64(void *, size_t, int, int, int, off64_t) __attribute__((alias("mmap")));

/* The probe maps no file of its own. */
void unplug_device_pages(void)
{
	REQUIRE(mapping_count);
	for (struct mapping *page = mappings; page < mappings + mapping_count; page++)
		REQUIRE(mmap(page->address, page->length, PROT_READ | PROT_WRITE,
			     MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) != MAP_FAILED);
}
