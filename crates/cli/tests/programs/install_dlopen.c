/* A program that loads libmlx4.so.1 late, when libibverbs has loaded the stock one as well. */
#include <dlfcn.h>

#include "support/rig.h"

CASE(mlx4dv_is_ours)
{
	void *library = dlopen("libmlx4.so.1", RTLD_NOW);
	Dl_info provider, function;

	CHECK(library);
	CHECK(dladdr(dev.context->ops.post_send, &provider));
	CHECK(dladdr(dlvsym(library, "mlx4dv_query_device", "MLX4_1.0"), &function));
	CHECK(function.dli_fbase == provider.dli_fbase);
}
