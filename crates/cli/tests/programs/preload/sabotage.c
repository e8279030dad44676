/*
 * Makes any provider faulty, for the self-test to notice: RDMA writes of 33 bytes lose their last
 * byte, and the first UC request kills the process. With FLIP_A_BIT set, sends of 33 bytes
 * instead leave with one bit changed.
 */
/* cc: -Wl,--no-as-needed -libverbs */
#include <dlfcn.h>
#include <infiniband/verbs.h>
#include <signal.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

enum { UNLUCKY_LENGTH = 33 };

static int (*sound_post)(struct ibv_qp *, struct ibv_send_wr *, struct ibv_send_wr **);

static int faulty_post(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **refused)
{
	bool unlucky = wr->num_sge == 1 && wr->sg_list->length == UNLUCKY_LENGTH;

	if (getenv("FLIP_A_BIT")) {
		if (unlucky && wr->opcode == IBV_WR_SEND)
			((char *)wr->sg_list->addr)[7] ^= 0x10;
	} else if (qp->qp_type == IBV_QPT_UC) {
		raise(SIGKILL);
	} else if (unlucky && wr->opcode == IBV_WR_RDMA_WRITE) {
		wr->sg_list->length--;
	}
	return sound_post(qp, wr, refused);
}

struct ibv_pd *ibv_alloc_pd(struct ibv_context *context)
{
	typeof(ibv_alloc_pd) *next = dlsym(RTLD_NEXT, "ibv_alloc_pd");

	sound_post = context->ops.post_send;
	context->ops.post_send = faulty_post;
	return next(context);
}

/* The tool, which asks first, takes its verbs from the handle: so it gets this library's. */
void *dlopen(const char *name, int flags)
{
	typeof(dlopen) *next = dlsym(RTLD_NEXT, "dlopen");
	static unsigned requests;
	Dl_info self;

	if (name && !strcmp(name, "libibverbs.so.1") && !requests++ && dladdr(faulty_post, &self))
		name = self.dli_fname;
	return next(name, flags);
}
