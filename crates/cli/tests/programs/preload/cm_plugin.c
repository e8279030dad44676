/* A plug-in that brings librdmacm with it, out of sight of the program that loads it. */
/* cc: -lrdmacm */
#include <errno.h>
#include <rdma/rdma_cma.h>

int errno_of_an_early_connect(void)
{
	struct rdma_cm_id *id;

	return rdma_create_id(NULL, &id, NULL, RDMA_PS_TCP) || !rdma_connect(id, NULL) ? 0 : errno;
}
