/*
 * Preloaded into every program under test. For each device opened, it adds to the file that
 * WITNESS_FILE names the path of the library whose post_send serves that device.
 */
#include <dlfcn.h>
#include <infiniband/verbs.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

static void record(struct ibv_context *context)
{
	const char *name = getenv("WITNESS_FILE");
	char path[PATH_MAX];
	Dl_info library;
	FILE *file;

	if (!name || !dladdr(context->ops.post_send, &library) || !realpath(library.dli_fname, path))
		return;
	file = fopen(name, "ae");
	if (!file)
		return;
	fprintf(file, "%s\n", path);
	fclose(file);
}

struct ibv_context *ibv_open_device(struct ibv_device *device)
{
	/* RTLD_NEXT would miss a libibverbs that was loaded privately. */
	void *verbs = dlopen("libibverbs.so.1", RTLD_NOW | RTLD_NOLOAD);
	struct ibv_context *(*open_device)(struct ibv_device *) = dlsym(verbs, "ibv_open_device");
	struct ibv_context *context = open_device(device);

	if (context)
		record(context);
	dlclose(verbs);
	return context;
}
