/* For a card that has few descriptors. */
#include "support/work.h"

CASE(take_all)
{
	struct pair pair = PAIR(.channel = MUST(ibv_create_comp_channel(dev.context)));

	while (ibv_create_comp_channel(dev.context))
		;
	CHECK_EQ(errno, ENFILE);
	puts("full");
	getchar();

	OK(ibv_req_notify_cq(pair.b->recv_cq, 0));
	CHECK_TRAFFIC(pair.a);
	CHECK(is_readable(pair.b->recv_cq->channel->fd));
	CHECK_TRAFFIC(PAIR().a);
}
