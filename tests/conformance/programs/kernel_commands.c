/*
 * Takes every kind of object through its life, and prints each call with the commands that it
 * wrote to the kernel and the device pages that it mapped. It needs `ferrule run --commands write`.
 */
#include <dlfcn.h>
#include <rdma/ib_user_verbs.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

static const char *current_call;

static void announce(const char *call)
{
	puts(current_call = call);
}

#define CREATE(call) (announce(#call), MUST(call))
#define CHANGE(call) ({ announce(#call); OK(call); })
#pragma GCC diagnostic ignored "-Wunused-function"
#include "life_cycle.h"

/* Apart, because from GCC 13 on the flag would make PAGE unsigned too. */
enum { PAGE = 4096 };
enum { EXTENDED = IB_USER_VERBS_CMD_FLAG_EXTENDED };

/* The program opens no file of its own. */
static bool is_device(int fd)
{
	return fd > STDERR_FILENO;
}

static bool is_calling(const char *verb)
{
	return !strncmp(current_call, verb, strlen(verb));
}

static uint32_t next_power_of_two(uint32_t count)
{
	return count < 2 ? count : 1u << (32 - __builtin_clz(count - 1));
}

/*
 * Stock mlx4 passes the sizes that were asked for, and ours those that it grants. The driver rounds
 * the receive sizes up, and takes the send queue's from the provider's own part of the command.
 */
#define KEEP_THE_SIZES_THAT_MLX4_USES(create)                                                    \
	do {                                                                                     \
		(create)->max_send_wr = (create)->max_send_sge = (create)->max_inline_data = 0;  \
		(create)->max_recv_wr = next_power_of_two((create)->max_recv_wr);                \
		(create)->max_recv_sge = next_power_of_two((create)->max_recv_sge);              \
	} while (0)

/* The listed differences: erases each from a command, or returns false to leave the command out. */
static bool erase_listed_differences(uint32_t command, void *body)
{
	struct ib_uverbs_reg_mr *region = body;
	struct ib_uverbs_open_qp *open = body;

	switch (command) {
	case IB_USER_VERBS_CMD_QUERY_DEVICE:
	case IB_USER_VERBS_CMD_QUERY_PORT:
	case EXTENDED | IB_USER_VERBS_EX_CMD_QUERY_DEVICE:
		/* Each provider asks for its own needs when it likes, which changes nothing. */
		return is_calling("ibv_query");
	case IB_USER_VERBS_CMD_REG_MR:
		/* On mthca, a ring's region is whole pages on ours, and the ring's bytes on stock. */
		if (!is_calling("ibv_reg_mr"))
			region->length = (region->length + PAGE - 1) & -PAGE;
		break;
	case IB_USER_VERBS_CMD_OPEN_QP:
		/* Stock leaves the padding unset. */
		memset(open->reserved, 0, sizeof open->reserved);
		break;
	case IB_USER_VERBS_CMD_CREATE_QP:
		if (dev.is_mlx4)
			KEEP_THE_SIZES_THAT_MLX4_USES((struct ib_uverbs_create_qp *)body);
		break;
	case EXTENDED | IB_USER_VERBS_EX_CMD_CREATE_QP:
		KEEP_THE_SIZES_THAT_MLX4_USES((struct ib_uverbs_ex_create_qp *)(body + sizeof(struct ib_uverbs_ex_cmd_hdr)));
		break;
	}
	return true;
}

/* Where things lie differs from run to run, so every mapped address prints alike. */
static void print_word(uint64_t word)
{
	unsigned char resident;

	if (mincore((void *)(word & -PAGE), 1, &resident))
		printf(" %lx", word);
	else
		printf(" address");
}

static void print_command(const void *bytes, size_t length)
{
	struct {
		struct ib_uverbs_cmd_hdr header;
		uint64_t body[64];
	} command = {};

	CHECK(length >= sizeof command.header && length <= sizeof command);
	memcpy(&command, bytes, length);
	if (!erase_listed_differences(command.header.command, command.body))
		return;
	printf("\tcommand %#x in %d out %d:", command.header.command, command.header.in_words, command.header.out_words);
	for (size_t i = 0; 8 * i < length - sizeof command.header; i++)
		print_word(command.body[i]);
	putchar('\n');
}

ssize_t write(int fd, const void *bytes, size_t length)
{
	ssize_t (*next)(int, const void *, size_t) = dlsym(RTLD_NEXT, "write");

	if (is_device(fd))
		print_command(bytes, length);
	return next(fd, bytes, length);
}

void *mmap(void *address, size_t length, int protection, int flags, int fd, off_t offset)
{
	void *(*next)(void *, size_t, int, int, int, off_t) = dlsym(RTLD_NEXT, "mmap");

	if (is_device(fd))
		printf("\tmmap length %#zx protection %d flags %d offset %#lx\n", length, protection, flags, offset);
	return next(address, length, protection, flags, fd, offset);
}

static void query_the_device(void)
{
	struct ibv_device_attr_ex extended;

	CHANGE(ibv_query_device(dev.context, &dev.limits));
	CHANGE(ibv_query_device_ex(dev.context, NULL, &extended));
	CHANGE(ibv_query_port(dev.context, PORT, &dev.port));
}

static void use_regions(void)
{
	static uint8_t buffer[2 * PAGE] __attribute__((aligned(PAGE)));
	struct ibv_mr *mr = CREATE(ibv_reg_mr_iova(dev.pd, buffer, PAGE, 0x5000, IBV_ACCESS_LOCAL_WRITE));

	if (dev.is_mlx4)
		CHANGE(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_TRANSLATION | IBV_REREG_MR_CHANGE_ACCESS, NULL, buffer + 8, PAGE, ALL_RIGHTS));
	CHANGE(ibv_dereg_mr(mr));
	if (dev.limits.device_cap_flags & IBV_DEVICE_MEM_WINDOW)
		FOR_EACH(enum ibv_mw_type, type, IBV_MW_TYPE_1, IBV_MW_TYPE_2) {
			struct ibv_mw *window = CREATE(ibv_alloc_mw(dev.pd, type));

			CHANGE(ibv_dealloc_mw(window));
		}
}

static void use_cqs(void)
{
	struct ibv_comp_channel *channel = CREATE(ibv_create_comp_channel(dev.context));
	struct ibv_modify_cq_attr moderation = { IBV_CQ_ATTR_MODERATE, { 3, 5 } };
	struct ibv_cq *cq;

	FOR_EACH(int, entries, 1, 64, 1000) {
		cq = CREATE(ibv_create_cq(dev.context, entries, NULL, channel, 0));
		CHANGE(ibv_resize_cq(cq, 4 * entries));
		CHANGE(ibv_resize_cq(cq, entries));
		CHANGE(ibv_destroy_cq(cq));
	}
	if (dev.is_mlx4) {
		cq = ibv_cq_ex_to_cq(CREATE(ibv_create_cq_ex(dev.context, &(struct ibv_cq_init_attr_ex){ .cqe = 9, .wc_flags = IBV_WC_STANDARD_FLAGS })));
		CHANGE(ibv_modify_cq(cq, &moderation));
		CHANGE(ibv_destroy_cq(cq));
	}
	CHANGE(ibv_destroy_comp_channel(channel));
}

static void use_srqs(void)
{
	FOR_EACH(uint32_t, sges, 1, 3, 4, 15) {
		struct ibv_srq_init_attr init = { .attr = { 30 * sges, sges, 0 } };
		struct ibv_srq *srq = CREATE(ibv_create_srq(dev.pd, &init));

		CHANGE(ibv_modify_srq(srq, &(struct ibv_srq_attr){ .srq_limit = 2 }, IBV_SRQ_LIMIT));
		CHANGE(ibv_query_srq(srq, &init.attr));
		CHANGE(ibv_destroy_srq(srq));
	}
}

static void take_through_each_state(struct options options, bool extended)
{
	const union ibv_gid group = { .raw = { 0xff, 0x0e, [15] = 1 } };
	struct end end = { .options = options, .send_cq = options.send_cq, .recv_cq = options.recv_cq, .peer = &end };
	struct ibv_qp_init_attr_ex init = qp_attributes(&end);
	struct ibv_qp_init_attr queried;
	struct ibv_qp_attr attr;

	printf("QP of type %d, depth %u, %u SGEs, %u inline bytes\n", options.type, options.depth, options.sges, options.inline_bytes);
	/* With only a PD, libibverbs makes the plain call. */
	init.comp_mask |= extended ? IBV_QP_INIT_ATTR_CREATE_FLAGS : 0;
	end.qp = CREATE(ibv_create_qp_ex(dev.context, &init));
	FOR_EACH(enum ibv_qp_state, state, IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS, IBV_QPS_ERR, IBV_QPS_RESET) {
		struct transition step = transition_to(&end, state);

		CHANGE(ibv_modify_qp(end.qp, &step.attr, step.mask));
		if (state == IBV_QPS_RTS && options.type == IBV_QPT_UD) {
			CHANGE(ibv_attach_mcast(end.qp, &group, 0xc001));
			CHANGE(ibv_detach_mcast(end.qp, &group, 0xc001));
		}
	}
	CHANGE(ibv_query_qp(end.qp, &attr, IBV_QP_STATE | IBV_QP_CAP, &queried));
	CHANGE(ibv_destroy_qp(end.qp));
}

static void use_qps(struct ibv_cq *cq)
{
	const struct { uint32_t depth, sges, inline_bytes; } sizes[] = { { 1, 1, 0 }, { 100, 4, 0 }, { 512, 16, 0 }, { 33, 2, 200 } };
	struct ibv_srq *srq = CREATE(ibv_create_srq(dev.pd, &(struct ibv_srq_init_attr){ .attr = { 4, 1, 0 } }));

	FOR_EACH(enum ibv_qp_type, type, IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD, IBV_QPT_RAW_PACKET) {
		struct options options = OPTIONS(.type = type, .pd = dev.pd, .send_cq = cq, .recv_cq = cq);

		if (type == IBV_QPT_RAW_PACKET && !dev.is_ethernet)
			continue;
		for (int i = 0; i < COUNT(sizes); i++) {
			options.depth = sizes[i].depth, options.sges = sizes[i].sges, options.inline_bytes = sizes[i].inline_bytes;
			take_through_each_state(options, dev.is_mlx4 && i % 2);
		}
	}
	take_through_each_state(OPTIONS(.pd = dev.pd, .send_cq = cq, .recv_cq = cq, .srq = srq, .signal_all = true), false);
	if (dev.is_mlx4)
		take_through_each_state(OPTIONS(.type = IBV_QPT_XRC_SEND, .pd = dev.pd, .send_cq = cq), true);
	CHANGE(ibv_destroy_srq(srq));
}

static void use_an_address_handle(void)
{
	struct ibv_ah_attr address = global_address();
	struct ibv_ah *ah = CREATE(ibv_create_ah(dev.pd, &address));

	CHANGE(ibv_destroy_ah(ah));
}

static void use_a_work_queue(struct ibv_cq *cq)
{
	struct ibv_wq *wq = CREATE(ibv_create_wq(dev.context, &(struct ibv_wq_init_attr){ .max_wr = 64, .max_sge = 2, .pd = dev.pd, .cq = cq }));

	CHANGE(ibv_modify_wq(wq, &(struct ibv_wq_attr){ .attr_mask = IBV_WQ_ATTR_STATE, .wq_state = IBV_WQS_RDY }));
	CHANGE(ibv_destroy_wq(wq));
}

CASE_WITHOUT_DEVICE(life_of_every_object)
{
	struct ibv_cq *cq;

	announce("ibv_open_device");
	dev = open_device();
	query_the_device();
	use_regions();
	use_cqs();
	use_srqs();
	use_an_address_handle();
	cq = CREATE(ibv_create_cq(dev.context, 7, NULL, NULL, 0));
	use_qps(cq);
	if (dev.is_mlx4)
		use_xrc(cq);
	if (dev.is_ethernet) {
		use_a_work_queue(cq);
		use_steering(cq);
	}
	CHANGE(ibv_destroy_cq(cq));
	CHANGE(ibv_dealloc_pd(dev.pd));
	CHANGE(ibv_close_device(dev.context));
}
