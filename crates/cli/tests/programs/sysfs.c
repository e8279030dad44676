/* A port's GID table and counters, as programs read them. */
#include <fcntl.h>
#include <net/if.h>
#include <unistd.h>

#include "support/work.h"

static int open_in_port(const char *name)
{
	char path[256];

	snprintf(path, sizeof path, "/sys/class/infiniband/%s/ports/1/%s", dev.context->device->name, name);
	trying("%s", path);
	return open(path, O_RDONLY);
}

static long long read_again(int file)
{
	char text[32] = { 0 };

	CHECK_THAT(pread(file, text, sizeof text - 1, 0), >, 0);
	return atoll(text);
}

static long long counter(const char *name)
{
	return read_again(open_in_port(name));
}

/* Prints the port, index, interface and last four bytes of each, as the show_gids programs do. */
CASE(every_gid_has_a_type_and_an_interface)
{
	struct ibv_gid_entry entries[256];
	int count = ibv_query_gid_table(dev.context, entries, COUNT(entries), 0);
	char name[IF_NAMESIZE];

	CHECK_THAT(count, >=, 5);
	for (struct ibv_gid_entry *entry = entries; entry < entries + count; entry++) {
		uint8_t *ip = entry->gid.raw + 12;

		CHECK_EQ(entry->gid_type, IBV_GID_TYPE_ROCE_V1);
		printf("%u %u %s %u.%u.%u.%u\n", entry->port_num, entry->gid_index,
		       MUST(if_indextoname(entry->ndev_ifindex, name)), ip[0], ip[1], ip[2], ip[3]);
	}
}

CASE(traffic_counts_before_and_after_the_files_are_opened)
{
	struct pair p = PAIR();
	/* The request and its acknowledgement both leave by this port, and both arrive at it. */
	int header_words = 2 * (dev.is_ethernet ? 74 : 24) / 4;

	post(p.a, IBV_WR_RDMA_WRITE, 1, 0, 400);
	EXPECT_OK(p.a->send_cq, 1);
	int sent = open_in_port("counters/port_xmit_data"), packets = open_in_port("counters/port_rcv_packets");

	CHECK_EQ(read_again(sent), 100 + header_words);
	for (int id = 2; id <= 20; id++) {
		post(p.a, IBV_WR_RDMA_WRITE, id, 0, 400);
		EXPECT_OK(p.a->send_cq, id);
		WAIT_UNTIL(read_again(packets) == 2 * id);
	}
	WAIT_UNTIL(read_again(sent) >= 20 * (100 + header_words));
	CHECK_EQ(counter("counters/symbol_error"), 0);
}

CASE(errors_count_on_both_sides)
{
	struct pair denied = PAIR(.region_rights = IBV_ACCESS_LOCAL_WRITE), starved = PAIR(.rnr_retries = 2), small = PAIR();

	post(denied.a, IBV_WR_RDMA_WRITE, 1, 0, 8);
	EXPECT(denied.a->send_cq, 1, IBV_WC_REM_ACCESS_ERR);
	post_send(starved.a, 2, 0, 8);
	EXPECT(starved.a->send_cq, 2, IBV_WC_RNR_RETRY_EXC_ERR);
	post_recv(small.b, 3, 0, 4);
	post_send(small.a, 4, 0, 8);
	EXPECT(small.a->send_cq, 4, IBV_WC_REM_INV_REQ_ERR);

	CHECK(counter("hw_counters/sq_num_rae") == 1 && counter("hw_counters/rq_num_rae") == 1);
	CHECK(counter("hw_counters/sq_num_rnr") == 3 && counter("hw_counters/rq_num_rnr") == 3);
	CHECK(counter("hw_counters/sq_num_rire") == 1 && counter("hw_counters/rq_num_lle") == 1);
	CHECK(counter("hw_counters/sq_num_rree") == 1 && counter("hw_counters/sq_num_tree") == 0);
}
