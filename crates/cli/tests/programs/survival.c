/* Programs and cards that are killed or stopped, garbage on the sockets, and faults on demand. */
#include <signal.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "support/work.h"

/* Lets the test act, and waits until it has. */
static void hand_over(const char *cue)
{
	puts(cue);
	for (int byte = 0; byte != '\n' && byte != EOF;)
		byte = getchar();
}

/* Connects `end` to one in the process across `link`. Returns false if that process has gone. */
static bool meet(struct end *end, int link)
{
	static struct { struct ibv_qp qp; struct ibv_mr mr; } theirs;
	static struct end peer = { .qp = &theirs.qp, .mr = &theirs.mr };
	char ready = 0;

	theirs.qp = *end->qp;
	theirs.mr = *end->mr;
	if (send(link, &theirs, sizeof theirs, MSG_NOSIGNAL) < 0 || recv(link, &theirs, sizeof theirs, 0) <= 0)
		return false;
	peer.buf = theirs.mr.addr;
	bring_up(end, &peer);
	return send(link, &ready, 1, MSG_NOSIGNAL) > 0 && recv(link, &ready, 1, 0) > 0;
}

/* Forks, and gives each side its end of a link between the two. */
static pid_t fork_linked(int *link)
{
	int links[2];
	pid_t child;

	OK(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, links));
	CHECK((child = fork()) >= 0);
	*link = links[!child];
	OK(close(links[!!child]));
	return child;
}

static int status_of(pid_t child)
{
	int status;

	CHECK_EQ(waitpid(child, &status, WUNTRACED), child);
	return status;
}

static void die_after(long microseconds)
{
	timer_t timer;

	OK(timer_create(CLOCK_MONOTONIC, &(struct sigevent){ .sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGKILL }, &timer));
	OK(timer_settime(timer, 0, &(struct itimerspec){ .it_value.tv_nsec = 1000 * microseconds }, NULL));
}

/* Sends, writes and reads until the peer has gone, which must look like a pulled cable. */
static void talk_until_alone(int link, long lifetime)
{
	static const enum ibv_wr_opcode opcodes[] = { IBV_WR_SEND, IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ, IBV_WR_ATOMIC_FETCH_AND_ADD };
	struct ibv_wc wc = {}, received;
	struct end *end;

	dev = open_device();
	end = END(.timeout = 1, .retries = 1, .channel = MUST(ibv_create_comp_channel(dev.context)));
	OK(ibv_req_notify_cq(end->recv_cq, 0));
	if (!meet(end, link))
		return;
	if (lifetime)
		die_after(lifetime);
	post_recv(end, 0, 0x8000, 0x4000);
	for (int i = 0; wc.status == IBV_WC_SUCCESS; i = (i + 1) % COUNT(opcodes)) {
		post(end, opcodes[i], i, 0x4000, opcodes[i] == IBV_WR_ATOMIC_FETCH_AND_ADD ? 8 : 0x4000);
		for (double start = now(); !ibv_poll_cq(end->send_cq, 1, &wc);) {
			if (ibv_poll_cq(end->recv_cq, 1, &received) == 1 && received.status == IBV_WC_SUCCESS)
				post_recv(end, 0, 0x8000, 0x4000);
			keep_waiting_at(__FILE__, __LINE__, start, "a send's completion");
		}
	}
	CHECK_EQ(wc.status, IBV_WC_RETRY_EXC_ERR);
}

/* Odd rounds kill during set-up, and even ones during traffic, however slow the machine is. */
static void kill_one_side(unsigned round)
{
	bool during_set_up = round % 2;
	long delay = 1 + rand_r(&round) % 5000;
	int link;
	pid_t victim = fork_linked(&link);

	if (!victim && during_set_up)
		die_after(delay);
	talk_until_alone(link, !victim && !during_set_up ? delay : 0);
	CHECK(victim);
	CHECK_EQ(status_of(victim), SIGKILL);
}

static void play_rounds(unsigned first, unsigned count)
{
	for (unsigned round = first; round < first + count; round++) {
		pid_t survivor = fork();

		trying("round %u", round);
		if (!survivor) {
			kill_one_side(round);
			_exit(EXIT_SUCCESS);
		}
		CHECK_EQ(status_of(survivor), 0);
	}
}

CASE_WITHOUT_DEVICE(kill_rounds)
{
	play_rounds(0, 20);
	hand_over("warmed up");
	play_rounds(20, 200);
	hand_over("all rounds played");
}

CASE(a_stopped_program_holds_up_nobody)
{
	struct end *end;
	int link;
	pid_t sleeper = fork_linked(&link);

	dev = open_device();
	end = END(.depth = 1000, .channel = MUST(ibv_create_comp_channel(dev.context)));
	CHECK(meet(end, link));
	if (!sleeper) {
		for (int i = 0; i < 1000; i++)
			post_recv(end, i, 8 * i, 8);
		OK(ibv_req_notify_cq(end->recv_cq, 0));
		raise(SIGSTOP);
		for (int i = 0; i < 1000; i++)
			EXPECT_OK(end->recv_cq, i);
		_exit(EXIT_SUCCESS);
	}
	CHECK(WIFSTOPPED(status_of(sleeper)));
	for (int i = 0; i < 1000; i++) {
		post_send(end, i, 0, 8);
		EXPECT_OK(end->send_cq, i);
	}
	CHECK_TRAFFIC(PAIR().a);
	OK(kill(sleeper, SIGCONT));
	CHECK_EQ(status_of(sleeper), 0);
}

CASE_WITHOUT_DEVICE(a_child_does_not_keep_its_dead_parents_queues)
{
	int link;
	pid_t parent = fork_linked(&link);
	struct end *end;

	dev = open_device();
	end = END(.timeout = 1);
	CHECK(meet(end, link));
	if (!parent) {
		/* The child has all its descriptors, and lasts until the case ends. */
		if (!fork())
			recv(link, &(char){ 0 }, 1, 0);
		_exit(EXIT_SUCCESS);
	}
	CHECK_EQ(status_of(parent), 0);
	post(end, IBV_WR_RDMA_WRITE, 1, 0, 8);
	EXPECT(end->send_cq, 1, IBV_WC_RETRY_EXC_ERR);
}

CASE(card_death)
{
	struct ibv_comp_channel *channel = MUST(ibv_create_comp_channel(dev.context));
	struct pair pair = PAIR(.channel = channel);
	struct ibv_async_event event;
	struct ibv_cq *cq;
	void *context;

	puts("waiting");
	OK(ibv_get_async_event(dev.context, &event));
	CHECK_EQ(event.event_type, IBV_EVENT_DEVICE_FATAL);
	ibv_ack_async_event(&event);
	CHECK_REFUSED(!ibv_get_async_event(dev.context, &event), EIO);
	CHECK_REFUSED(!ibv_get_cq_event(channel, &cq, &context), EIO);
	CHECK_REFUSED(ibv_alloc_pd(dev.context), EIO);
	CHECK(!ibv_open_device(dev.context->device));
	post_send(pair.a, 1, 0, 8);
	puts("saw the fatal event");
}

CASE(card_death_unnoticed)
{
	struct ibv_cq *cq = make_cq(1);

	puts("waiting");
	while (!ibv_poll_cq(cq, 1, &(struct ibv_wc){}))
		usleep(1000);
}

CASE(faults_on_demand)
{
	struct pair cut = PAIR(.timeout = 1), spared = PAIR();
	struct ibv_port_attr port;

	CHECK_TRAFFIC(cut.a);
	printf("QP %#x\n", spared.a->qp->qp_num);
	hand_over("take the port down");
	CHECK_EQ(EXPECT_EVENT(IBV_EVENT_PORT_ERR).element.port_num, PORT);
	OK(ibv_query_port(dev.context, PORT, &port));
	CHECK_EQ(port.state, IBV_PORT_DOWN);
	post(cut.a, IBV_WR_RDMA_WRITE, 1, 0, 8);
	EXPECT(cut.a->send_cq, 1, IBV_WC_RETRY_EXC_ERR);

	hand_over("bring the port up");
	EXPECT_EVENT(IBV_EVENT_PORT_ACTIVE);
	CHECK_TRAFFIC(spared.a);
	post_recv(spared.a, 2, 0, 8);

	hand_over("fail the QP");
	CHECK(EXPECT_EVENT(IBV_EVENT_QP_FATAL).element.qp == spared.a->qp);
	EXPECT(spared.a->recv_cq, 2, IBV_WC_WR_FLUSH_ERR);
	CHECK_EQ(state_of(spared.a), IBV_QPS_ERR);
}

CASE(many_writes)
{
	struct end *end = PAIR().a;

	for (int i = 0; i < 5000; i++) {
		post(end, IBV_WR_RDMA_WRITE, i, 0, 8);
		EXPECT_OK(end->send_cq, i);
	}
	puts("all written");
}

/* Packets of every size and content for the socket named, some of them with a true request's start. */
static void babble(const char *socket_name, int type)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	uint64_t packet[100];

	snprintf(address.sun_path, sizeof address.sun_path, "%s/%s", getenv("FERRULE_FOLDER"), socket_name);
	for (int round = 0; round < 300; round++) {
		int link = socket(AF_UNIX, type, 0);

		OK(connect(link, (struct sockaddr *)&address, sizeof address));
		for (int i = 0; i < COUNT(packet); i++)
			packet[i] = rand() % 2 ? (uint64_t)rand() % 10 : (uint64_t)rand() * rand();
		CHECK(send(link, packet, rand() % 2 ? 40 : rand() % sizeof packet, MSG_NOSIGNAL) >= 0);
		OK(shutdown(link, SHUT_WR));
		while (recv(link, packet, sizeof packet, 0) > 0)
			continue;
		OK(close(link));
	}
}

/* The preload library's connection is the process's only packet socket. */
static int connection_to_card(void)
{
	for (int fd = 0, type; fd < 1024; fd++)
		if (!getsockopt(fd, SOL_SOCKET, SO_TYPE, &type, &(socklen_t){ sizeof type }) && type == SOCK_SEQPACKET)
			return fd;
	FAIL("the process has no connection to the card");
}

CASE(garbage_on_the_sockets)
{
	static uint64_t scratch[1 << 14];
	struct pair pair = PAIR();
	int link = connection_to_card();
	struct stat file;

	babble("device", SOCK_SEQPACKET);
	babble("control", SOCK_STREAM);

	/* Well-formed requests on a real file, with wild arguments. */
	OK(fstat(MUST(ibv_open_device(dev.context->device))->cmd_fd, &file));
	for (int round = 0; round < 5000; round++) {
		uint64_t choices[] = { 0, 8, 64, 4096, 3 * 4096, rand(), -(uint64_t)rand(), (uintptr_t)scratch };
		uint64_t request[5 + 32] = { 3 + rand() % 6, file.st_ino };

		for (int i = 2; i < COUNT(request); i++)
			scratch[i - 2] = request[i] = choices[rand() % COUNT(choices)];
		CHECK(send(link, request, 40 + rand() % 257, 0) > 0);
		CHECK(recv(link, request, sizeof request, 0) > 0);
	}
	CHECK_TRAFFIC(pair.a);
}
