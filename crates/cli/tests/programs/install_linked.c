/* A program linked against the stock libmlx4.so.1, for a system on which Ferrule is installed. */
/* cc: -lmlx4 */
#include <dlfcn.h>
#include <infiniband/mlx4dv.h>

#include "support/rig.h"

CASE(mlx4dv_is_ours)
{
	struct mlx4dv_context attributes = { 0 };

	CHECK(mlx4dv_query_device(dev.context, &attributes) == 0);
	CHECK(dlsym(RTLD_DEFAULT, "ferrule_version"));
}
