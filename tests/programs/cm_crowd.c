/* cm_crowd CASE: many connections, and clients that die. */
#include "cm.h"
#include <dirent.h>
#include <sys/prctl.h>

enum { AT_ONCE = 1000, IN_TURN = 10000, WITH_DATA = 10 };

/* How far a client gets. */
enum step { BOUND, REQUEST_UNREAD, REQUEST_READ, ACCEPTED, RESPONSE_READ, ESTABLISHED, DISCONNECTING, STEPS };

static char **arguments;

static int descriptors_of_qedr(void)
{
	char path[32];
	int count = 0;
	DIR *directory;

	snprintf(path, sizeof path, "/proc/%d/fd", getppid());
	for (CHECK(directory = opendir(path)); readdir(directory);)
		count++;
	closedir(directory);
	return count;
}

/* Keeps the channels open until the run ends, so that closing them cannot hide a leak from its counters. */
static void outlive(void)
{
	if (!fork()) {
		poll(&(struct pollfd){ servers->fd, 0, 0 }, 1, -1);
		_exit(EXIT_SUCCESS);
	}
}

static void at_once(void)
{
	struct rdma_cm_id *listener = listen_at("127.0.0.1", AT_ONCE);
	static struct pair pairs[AT_ONCE];

	for (int i = 0; i < AT_ONCE; i++)
		pairs[i].client = with_qp(routed_to("127.0.0.1"));
	for (int i = 0; i < AT_ONCE; i++)
		CHECK(!rdma_connect(pairs[i].client, &(struct rdma_conn_param){ &i, sizeof i, .retry_count = 7 }));
	for (int i = 0; i < AT_ONCE; i++) {
		struct rdma_cm_event *event = expect(servers, RDMA_CM_EVENT_CONNECT_REQUEST);

		CHECK(!rdma_accept(pairs[*(const int *)event->param.conn.private_data].server = with_qp(event->id), NULL));
	}
	for (int i = 0; i < AT_ONCE; i++)
		CHECK(expect(clients, RDMA_CM_EVENT_ESTABLISHED) && expect(servers, RDMA_CM_EVENT_ESTABLISHED));
	for (int i = 0; i < AT_ONCE; i++)
		exchange(pairs[i]);
	for (int i = 0; i < AT_ONCE; i++)
		hang_up(pairs[i]);
	discard(listener);
	outlive();
}

static struct pair connect_without_qps(void)
{
	struct pair pair = { .client = routed_to("127.0.0.1") };

	CHECK(!rdma_connect(pair.client, &(struct rdma_conn_param){ .qp_num = 0x11 }));
	pair.server = expect(servers, RDMA_CM_EVENT_CONNECT_REQUEST)->id;
	CHECK(!rdma_accept(pair.server, &(struct rdma_conn_param){ .qp_num = 0x22 }) && expect(clients, RDMA_CM_EVENT_CONNECT_RESPONSE));
	CHECK(!rdma_establish(pair.client) && expect(servers, RDMA_CM_EVENT_ESTABLISHED));
	return pair;
}

/*
 * Each client has a channel of its own, and goes without waiting for the server to agree. QPs take
 * most of the time, so only some of the connections have them.
 */
static void in_turn(void)
{
	struct rdma_cm_id *listener = listen_at("127.0.0.1", 1);
	int descriptors = (expect_service(), descriptors_of_qedr());

	for (int i = 0; i < IN_TURN; i++) {
		struct pair pair = i % WITH_DATA ? connect_without_qps() : connect_to("127.0.0.1");

		if (pair.client->qp)
			exchange(pair);
		discard(pair.client);
		rdma_destroy_event_channel(clients);
		CHECK((clients = rdma_create_event_channel()) && expect(servers, RDMA_CM_EVENT_DISCONNECTED)->id == pair.server);
		discard(pair.server);
	}
	CHECK(descriptors_of_qedr() == descriptors);
	discard(listener);
	outlive();
}

/* Stops at a step, to be killed. It moves no QP, so that it can stop between the REP and the RTU. */
static void victim(void)
{
	enum step last = atoi(arguments[2]);
	struct rdma_cm_id *id = routed_to("127.0.0.1");

	if (last >= REQUEST_UNREAD)
		CHECK(!rdma_connect(id, &(struct rdma_conn_param){ .qp_num = create_rc(&host, NULL)->qp_num }));
	if (last >= RESPONSE_READ)
		expect(clients, RDMA_CM_EVENT_CONNECT_RESPONSE);
	if (last >= ESTABLISHED)
		CHECK(!rdma_establish(id));
	if (last >= DISCONNECTING)
		CHECK(!rdma_disconnect(id));
	raise(SIGSTOP);
}

static void kill_at(enum step last)
{
	struct rdma_cm_id *id = NULL;
	pid_t child = fork();
	int status;

	if (!child) {
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		execl(arguments[0], arguments[0], "victim", (char[]){ '0' + last, 0 }, NULL);
	}
	if (last >= REQUEST_UNREAD)
		CHECK(is_readable(servers->fd, -1));
	if (last >= REQUEST_READ)
		id = with_qp(expect(servers, RDMA_CM_EVENT_CONNECT_REQUEST)->id);
	if (last >= ACCEPTED)
		CHECK(!rdma_accept(id, NULL));
	if (last >= ESTABLISHED)
		expect(servers, RDMA_CM_EVENT_ESTABLISHED);
	CHECK(waitpid(child, &status, WUNTRACED) == child && WIFSTOPPED(status));
	if (last >= REQUEST_READ && last < DISCONNECTING)
		expect_service();
	CHECK(!kill(child, SIGKILL) && waitpid(child, &status, 0) == child);

	if (last == REQUEST_UNREAD)
		id = expect(servers, RDMA_CM_EVENT_CONNECT_REQUEST)->id;
	/* Until it is accepted a request has no events, so the news is a failure to accept, or an event after that. */
	if (last >= ESTABLISHED)
		CHECK(expect(servers, RDMA_CM_EVENT_DISCONNECTED)->id == id);
	else if (last >= ACCEPTED || (id && !rdma_accept(id, &(struct rdma_conn_param){ .qp_num = 0x22 })))
		CHECK(expect(servers, RDMA_CM_EVENT_REJECTED)->id == id);
	if (id)
		discard(id);
	expect_service();
}

static void killed_clients(void)
{
	struct rdma_cm_id *listener = listen_at("127.0.0.1", 1);

	for (int round = 0; round < 3; round++)
		for (enum step last = BOUND; last < STEPS; last++)
			kill_at(last);
	discard(listener);
	outlive();
}

/* Its clients hear, and its port is free at once. */
static void killed_server(void)
{
	int ready[2];
	pid_t child;

	CHECK(!pipe(ready));
	if (!(child = fork())) {
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		CHECK((servers = rdma_create_event_channel()) && listen_at("0.0.0.0", 1) && write(ready[1], "", 1) == 1);
		CHECK(!rdma_accept(expect(servers, RDMA_CM_EVENT_CONNECT_REQUEST)->id, &(struct rdma_conn_param){ .qp_num = 0x22 }));
		pause();
	}
	CHECK(is_readable(ready[0], -1) && request_to("127.0.0.1") && expect(clients, RDMA_CM_EVENT_ESTABLISHED));
	CHECK(!kill(child, SIGKILL) && waitpid(child, NULL, 0) == child && listen_at("0.0.0.0", 1));
	CHECK(expect(clients, RDMA_CM_EVENT_DISCONNECTED));
}

/* Two runs: one makes connections and exits, and the other must see each of them end. */
static void deserted(void)
{
	int left = atoi(arguments[2]);
	struct rdma_cm_event *event;

	listen_at("0.0.0.0", 0);
	CHECK(!close(creat(arguments[3], 0600)));
	while (left && !rdma_get_cm_event(servers, &event)) {
		struct rdma_cm_event copy = *event;

		rdma_ack_cm_event(event);
		if (copy.event == RDMA_CM_EVENT_CONNECT_REQUEST) {
			CHECK(!rdma_accept(with_qp(copy.id), NULL));
		} else if (copy.event != RDMA_CM_EVENT_ESTABLISHED) {
			CHECK(copy.event == RDMA_CM_EVENT_DISCONNECTED && left--);
			discard(copy.id);
		}
	}
}

static void deserter(void)
{
	int count = atoi(arguments[2]);
	struct rdma_cm_id *ids[count];

	for (int i = 0; i < count; i++)
		ids[i] = with_qp(routed_to(arguments[3]));
	for (int i = 0; i < count; i++)
		CHECK(!rdma_connect(ids[i], NULL));
	for (int i = 0; i < count; i++)
		expect(clients, RDMA_CM_EVENT_ESTABLISHED);
}

int main(int argc, char **argv)
{
	static const struct named_case CASES[] = {
		CASE(at_once), CASE(in_turn), CASE(victim), CASE(killed_clients), CASE(killed_server),
		CASE(deserted), CASE(deserter),
	};

	arguments = argv;
	return run_cm_case(CASES, COUNT(CASES), argc, argv);
}
