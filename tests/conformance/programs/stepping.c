/* Single-steps the posts of seeded traffic, at every stride and round each ring at least once. */
#include <dlfcn.h>

#include "sequences/generator.h"
#include "sequences/stepper.h"
#include "support/builder.h"

enum { DEPTH = 4, UNIT = 16, CHUNK = 64, READ_AHEAD = 2048 };

static bool with_refusals;

/* Ends a list with a send that is refused as late as can be: for the last of its inline bytes. */
static void add_refused_send(struct end *from, struct batch *batch)
{
	struct ibv_sge *list = batch->gather[batch->sends];
	struct ibv_send_wr *wr = &batch->send[batch->sends];

	list[0] = (struct ibv_sge){ place_in(SOURCE), from->granted.max_inline_data, 0 };
	list[1] = (struct ibv_sge){ place_in(SOURCE), 1, 0 };
	*wr = request(from, IBV_WR_SEND, 0, list, 2);
	wr->send_flags |= IBV_SEND_INLINE;
	CHAIN(batch->send, batch->sends + 1);
}

static void step_sends(struct end *from, struct batch *batch, bool refuse)
{
	struct ibv_send_wr *bad;
	int error;

	if (refuse)
		add_refused_send(from, batch);
	start_stepping();
	error = try_post_list(from, batch->send, &bad);
	stop_stepping();
	CHECK_EQ(error != 0, refuse);
	/* An extended QP builds all of such a list, and carries out none of it. */
	printf("sent %x %x %x\n", from->qp->qp_num, !refuse ? batch->sends : (int)(bad - batch->send), batch->sends);
	if (refuse && bad == batch->send) {
		CHAIN(batch->send, batch->sends);
		step_sends(from, batch, false);
	}
}

static void step_aborted_batch(struct end *from, struct batch *batch)
{
	struct ibv_qp_ex *qp = MUST(ibv_qp_to_qp_ex(from->qp));

	start_stepping();
	ibv_wr_start(qp);
	for (int i = 0; i < batch->sends; i++)
		build(qp, &batch->send[i]);
	ibv_wr_abort(qp);
	stop_stepping();
	printf("sent %x 0 %x\n", from->qp->qp_num, batch->sends);
}

static void step_receives(struct end *to, struct batch *batch, bool refuse)
{
	struct ibv_recv_wr *bad;
	int error;

	batch->receive[batch->receives] = (struct ibv_recv_wr){ .sg_list = batch->scatter[0], .num_sge = 1000 };
	CHAIN(batch->receive, batch->receives + refuse);
	start_stepping();
	error = try_recv_list(to, batch->receive, &bad);
	stop_stepping();
	CHECK_EQ(error != 0, refuse);
	printf("%s %x %x %x\n", to->options.srq ? "shared" : "received", to->qp->qp_num, batch->receives, batch->receives);
}

static void run_round(enum ibv_qp_type type, uint32_t stride, bool shared)
{
	/* What fills the stride, short of the largest WQE of any card. */
	uint32_t room = lesser(stride, stride == 512 ? 31 * UNIT : 63 * UNIT) - (type == IBV_QPT_UD ? 4 : 2) * UNIT;
	struct options options = OPTIONS(.type = type, .depth = DEPTH, .bytes = 1, .sges = lesser(room / UNIT, 27),
					 .inline_bytes = room - 4 * (room / CHUNK + 1));
	struct pair pair = make_pair(options, shared);
	int ring = 2 * (DEPTH + (dev.is_mlx4 ? READ_AHEAD / stride : 0));

	trying("type %d, stride %u", type, stride);
	for (int sent = 0, received = 0, round = 0; sent <= ring || received <= 2 * DEPTH; round++) {
		struct batch *batch;

		if (pair.a->options.send_ops && round % 3 == 0)
			step_aborted_batch(pair.a, make_batch(pair.a, between(1, DEPTH - 1)));
		batch = make_batch(pair.a, between(1, DEPTH - 1));
		if (batch->receives)
			step_receives(pair.b, batch, with_refusals && round % 3 == 2);
		step_sends(pair.a, batch, with_refusals && round % 3 == 1);
		for (int i = 0; i < batch->receives; i++)
			EXPECT_OK(pair.b->recv_cq, batch->receive[i].wr_id);
		for (int i = 0; i < batch->signaled; i++)
			CHECK_EQ(NEXT_COMPLETION(pair.a->send_cq).status, IBV_WC_SUCCESS);
		sent += batch->sends;
		received += batch->receives;
	}
	destroy_pair(pair);
}

/* The preload library reports a refusal with all signals blocked, where a single step is fatal. */
static void keep_refusals_from_the_card(void)
{
	void *provider = dlopen("libferrule.so", RTLD_NOW | RTLD_NOLOAD);

	if (provider)
		((void *(*)(void *))MUST(dlsym(provider, "ferrule_set_refusal_handler")))(NULL);
}

static void run_every_stride(void)
{
	start_watching();
	dev = open_device();
	keep_refusals_from_the_card();
	start_generator(1);
	for (uint32_t stride = CHUNK; stride <= (dev.limits.max_sge > 27 ? 1024 : 512); stride *= 2) {
		run_round(IBV_QPT_RC, stride, false);
		run_round(stride == CHUNK ? IBV_QPT_UC : IBV_QPT_UD, stride, true);
	}
}

CASE_WITHOUT_DEVICE(valid)
{
	run_every_stride();
}

CASE_WITHOUT_DEVICE(refused)
{
	with_refusals = true;
	run_every_stride();
}
