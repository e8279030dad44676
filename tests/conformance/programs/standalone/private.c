/* Loads libibverbs privately, as Python and UCX do, and prints the library that serves the device. */
#include <dlfcn.h>
#include <err.h>
#include <infiniband/verbs.h>
#include <stdio.h>

#define CALL(name, ...) ((__typeof__(&name))need(dlsym(verbs, #name), #name))(__VA_ARGS__)

static void *need(void *object, const char *what)
{
	if (!object)
		err(1, "%s", what);
	return object;
}

int main(void)
{
	void *verbs = need(dlopen("libibverbs.so.1", RTLD_NOW | RTLD_LOCAL), "libibverbs");
	struct ibv_device **devices = need(CALL(ibv_get_device_list, NULL), "the list of devices");
	struct ibv_context *context = need(CALL(ibv_open_device, need(devices[0], "a device")), "a context");
	struct ibv_cq *cq = need(CALL(ibv_create_cq, context, 1, NULL, NULL, 0), "a CQ");
	struct ibv_wc wc;
	Dl_info provider;

	if (dlsym(RTLD_DEFAULT, "ibv_alloc_pd"))
		errx(1, "libibverbs is in the global scope after all");
	if (ibv_poll_cq(cq, 1, &wc) || !dladdr(context->ops.poll_cq, &provider))
		errx(1, "the new CQ does not poll as empty");
	puts(provider.dli_fname);
	return CALL(ibv_destroy_cq, cq) || CALL(ibv_close_device, context);
}
