/* How the provider sits in libibverbs. */
#include <dlfcn.h>
#include <malloc.h>

#include "support/work.h"

/* libibverbs fills unset slots with static functions of its own; a provider may use its exported ones. */
static bool was_set_by_the_provider(void *slot)
{
	Dl_info place;

	return dladdr(slot, &place) && (place.dli_saddr == slot || !strstr(place.dli_fname, "/libibverbs.so"));
}

/* Prints positions in the private state of libibverbs, which holds its whole table of verbs. */
CASE(list_the_verbs_that_are_set)
{
	void **words = (void **)verbs_get_ctx(dev.context)->priv;

	for (size_t i = 0; i < malloc_usable_size(words) / sizeof *words; i++)
		if (was_set_by_the_provider(words[i]))
			printf("%zu\n", i);
}

CASE(print_the_path_of_libibverbs)
{
	Dl_info place;

	CHECK(dladdr(ibv_get_device_name, &place));
	puts(place.dli_fname);
}

/* A program that was built against an older header passes a shorter structure. */
CASE(queries_write_no_more_than_they_are_given)
{
	struct verbs_context *verbs = verbs_get_ctx(dev.context);
	union {
		struct ibv_device_attr_ex attr;
		uint8_t bytes[2 * sizeof(struct ibv_device_attr_ex)];
	} answer;

	for (size_t size = sizeof answer.attr.orig_attr; size <= sizeof answer.attr; size += 8) {
		trying("%zu bytes", size);
		fill(answer.bytes + size, sizeof answer - size, 1);
		OK(verbs->query_device_ex(dev.context, NULL, &answer.attr, size));
		CHECK_EQ(answer.attr.orig_attr.max_qp_wr, dev.limits.max_qp_wr);
		CHECK_FILLED(answer.bytes + size, sizeof answer - size, 1);
	}
}

/* Stock's functions would write past the end of our objects. */
CASE(late_loaded_mlx4dv_belongs_to_the_provider)
{
	FOR_EACH(typeof(const char *), name, "libmlx4.so", "libmlx4.so.1") {
		Dl_info provider, function;

		trying("%s", name);
		CHECK(dladdr(dev.context->ops.post_send, &provider));
		CHECK(dladdr(dlvsym(MUST(dlopen(name, RTLD_NOW)), "mlx4dv_set_context_attr", "MLX4_1.0"), &function));
		CHECK(function.dli_fbase == provider.dli_fbase);
	}
}

CASE(queries_leave_the_loader_alone)
{
	struct ibv_device_attr_ex attr;

	CHECK(!dlopen("no-such-library.so", RTLD_NOW));
	OK(ibv_query_device(dev.context, &attr.orig_attr));
	OK(ibv_query_device_ex(dev.context, NULL, &attr));
	CHECK(strstr(MUST(dlerror()), "no-such-library.so"));
}
