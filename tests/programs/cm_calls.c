/* cm_calls CASE: what rdma_cm answers to each call. */
#include "cm.h"
#include <ifaddrs.h>
#include <net/if.h>
#include <sys/stat.h>

#define FAILS(call, error) CHECK((call) < 0 && errno == (error))

static bool is_at(const struct sockaddr *found, const char *text, int port)
{
	return !memcmp(found, address(text, port), found->sa_family == AF_INET ? sizeof(struct sockaddr_in) : sizeof(struct sockaddr_in6));
}

static bool holds(const struct rdma_conn_param *param, const char *text, int padded_length)
{
	const char *data = param->private_data;

	return param->private_data_len == padded_length && !strcmp(data, text) && !data[padded_length - 1];
}

static struct ibv_qp_attr attributes_of(struct rdma_cm_id *id)
{
	struct ibv_qp_attr attr;

	CHECK(!ibv_query_qp(id->qp, &attr, TO_RTS, &(struct ibv_qp_init_attr){ 0 }));
	return attr;
}

static int set_option(struct rdma_cm_id *id, int name, int value)
{
	uint8_t byte = value;
	bool is_byte = name == RDMA_OPTION_ID_TOS || name == RDMA_OPTION_ID_ACK_TIMEOUT;

	return rdma_set_option(id, RDMA_OPTION_ID, name, is_byte ? (void *)&byte : &value, is_byte ? 1 : sizeof value);
}

static void handshake(void)
{
	struct rdma_cm_id *listener = listen_at("0.0.0.0", 1);
	struct pair pair = { .client = new_id(clients) };
	struct ibv_qp_attr client, server;
	struct rdma_cm_event *event;

	CHECK(!set_option(pair.client, RDMA_OPTION_ID_TOS, 0x60) && !set_option(pair.client, RDMA_OPTION_ID_ACK_TIMEOUT, 16));
	CHECK(!rdma_resolve_addr(pair.client, NULL, address("127.0.0.1", SERVICE), RESOLVE_MS));
	CHECK(expect(clients, RDMA_CM_EVENT_ADDR_RESOLVED) && !rdma_resolve_route(pair.client, RESOLVE_MS));
	CHECK(expect(clients, RDMA_CM_EVENT_ROUTE_RESOLVED) && pair.client->route.path_rec->mtu == path_mtu);
	CHECK(!rdma_connect(with_qp(pair.client), &(struct rdma_conn_param){
		"ask", 4, .responder_resources = 2, .initiator_depth = 3, .retry_count = 5, .rnr_retry_count = 6 }));

	event = expect(servers, RDMA_CM_EVENT_CONNECT_REQUEST);
	pair.server = event->id;
	CHECK(event->listen_id == listener && holds(&event->param.conn, "ask", 56));
	CHECK(event->param.conn.responder_resources == 3 && event->param.conn.initiator_depth == 2);
	CHECK(is_at(rdma_get_local_addr(pair.server), "127.0.0.1", SERVICE));
	CHECK(is_at(rdma_get_peer_addr(pair.server), "127.0.0.1", ntohs(rdma_get_src_port(pair.client))));
	CHECK(!memcmp(&pair.server->route.addr.addr.ibaddr.sgid, &host.gid, sizeof host.gid));
	CHECK(!rdma_accept(with_qp(pair.server), &(struct rdma_conn_param){
		"answer", 7, .responder_resources = 1, .initiator_depth = 0, .rnr_retry_count = 4 }));
	CHECK(holds(&expect(clients, RDMA_CM_EVENT_ESTABLISHED)->param.conn, "answer", 196));
	expect(servers, RDMA_CM_EVENT_ESTABLISHED);

	client = attributes_of(pair.client), server = attributes_of(pair.server);
	CHECK(client.max_rd_atomic == 1 && client.max_dest_rd_atomic == 0 && server.max_dest_rd_atomic == 1);
	CHECK(!(client.qp_access_flags & IBV_ACCESS_REMOTE_READ) && server.qp_access_flags & IBV_ACCESS_REMOTE_READ);
	CHECK(client.retry_cnt == 5 && server.retry_cnt == 5 && client.rnr_retry == 4 && server.rnr_retry == 6);
	CHECK(client.timeout == 16 && server.timeout == 16 && server.ah_attr.grh.traffic_class == 0x60);
	exchange(pair);
	exchange((struct pair){ pair.server, pair.client });

	CHECK(!rdma_disconnect(pair.server) && expect(clients, RDMA_CM_EVENT_DISCONNECTED));
	CHECK(!rdma_disconnect(pair.client) && expect(servers, RDMA_CM_EVENT_DISCONNECTED));
	CHECK(!rdma_disconnect(pair.client) && expect(clients, RDMA_CM_EVENT_TIMEWAIT_EXIT));
}

/* A program with QPs of its own sends the RTU itself, or does without. */
static void own_qps(void)
{
	struct rdma_cm_id *client = (listen_at("127.0.0.1", 1), routed_to("127.0.0.1")), *server;
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_RTR };
	int mask;

	CHECK(!rdma_connect(client, &(struct rdma_conn_param){ .qp_num = 0x11 }));
	FAILS(rdma_init_qp_attr(client, &attr, &mask), EINVAL);
	server = expect(servers, RDMA_CM_EVENT_CONNECT_REQUEST)->id;
	CHECK(!rdma_accept(server, &(struct rdma_conn_param){ .qp_num = 0x22 }) && expect(clients, RDMA_CM_EVENT_CONNECT_RESPONSE));
	CHECK(!rdma_init_qp_attr(client, &attr, &mask) && mask == TO_RTR && attr.dest_qp_num == 0x22);
	CHECK(!is_readable(servers->fd, 0) && !rdma_notify(server, IBV_EVENT_COMM_EST) && expect(servers, RDMA_CM_EVENT_ESTABLISHED));
	FAILS(rdma_notify(server, IBV_EVENT_COMM_EST), EISCONN);
	CHECK(!rdma_establish(client));
	hang_up((struct pair){ client, server });
}

static void rejections(void)
{
	static const char TOO_LONG[197];
	struct rdma_cm_id *listener, *id;
	struct rdma_cm_event *event;

	request_to("127.0.0.1");
	CHECK(expect(clients, RDMA_CM_EVENT_REJECTED)->status == NO_LISTENER);

	listener = listen_at("127.0.0.1", 1);
	id = with_qp(routed_to("127.0.0.1"));
	FAILS(rdma_connect(id, &(struct rdma_conn_param){ .private_data = TOO_LONG, .private_data_len = 57 }), EINVAL);
	CHECK(!rdma_connect(id, NULL) && (id = expect(servers, RDMA_CM_EVENT_CONNECT_REQUEST)->id));
	FAILS(rdma_reject(id, TOO_LONG, 149), EINVAL);
	CHECK(!rdma_reject(id, "busy", 5) && (event = expect(clients, RDMA_CM_EVENT_REJECTED)));
	CHECK(event->status == CONSUMER_REJECT && holds(&event->param.conn, "busy", 148));

	request_to("127.0.0.1");
	id = with_qp(expect(servers, RDMA_CM_EVENT_CONNECT_REQUEST)->id);
	FAILS(rdma_accept(id, &(struct rdma_conn_param){ .private_data = TOO_LONG, .private_data_len = 197 }), EINVAL);
	CHECK(expect(clients, RDMA_CM_EVENT_REJECTED)->status == CONSUMER_REJECT);

	/* A listener takes its unread requests with it, and waits for no acknowledgement of them. */
	request_to("127.0.0.1");
	CHECK(is_readable(servers->fd, -1) && !rdma_destroy_id(listener) && !is_readable(servers->fd, 0));
	CHECK(expect(clients, RDMA_CM_EVENT_REJECTED)->status == CONSUMER_REJECT);
}

/* A request that finds the backlog full comes again. */
static void backlog(void)
{
	listen_at("127.0.0.1", 1);
	request_to("127.0.0.1");
	request_to("127.0.0.1");
	expect(servers, RDMA_CM_EVENT_CONNECT_REQUEST);
	expect(servers, RDMA_CM_EVENT_CONNECT_REQUEST);
}

/* A request waits a little for a bound port's listener, but not for ever. */
static void late_listener(void)
{
	struct rdma_cm_id *listener = new_id(servers);
	struct pollfd sides[] = { { servers->fd, POLLIN, 0 }, { clients->fd, POLLIN, 0 } };

	CHECK(!rdma_bind_addr(listener, address("0.0.0.0", SERVICE)) && request_to("127.0.0.1"));
	CHECK(expect(clients, RDMA_CM_EVENT_REJECTED)->status == NO_LISTENER);
	/* A busy machine may be too late even so, but not each time. */
	for (int tries = 20; CHECK(tries--), true;) {
		CHECK(request_to("127.0.0.1") && !rdma_listen(listener, 1) && poll(sides, COUNT(sides), -1) > 0);
		if (sides[0].revents)
			break;
		CHECK(expect(clients, RDMA_CM_EVENT_REJECTED) && !rdma_destroy_id(listener));
		CHECK(!rdma_bind_addr(listener = new_id(servers), address("0.0.0.0", SERVICE)));
	}
}

static void own_addresses(void)
{
	char names[16][NI_MAXHOST] = { "0.0.0.0", "::", "127.0.0.1", "::1", "::ffff:127.0.0.1" };
	struct ifaddrs *interfaces;
	size_t count = 5;

	CHECK(!getifaddrs(&interfaces) && is_at(interfaces->ifa_addr, getenv("QEDR_ADDRESS"), 0));
	CHECK((interfaces->ifa_flags & (IFF_UP | IFF_LOOPBACK)) == IFF_UP && if_nametoindex(interfaces->ifa_name));
	for (struct ifaddrs *each = interfaces; each && count < COUNT(names); each = each->ifa_next)
		if (each->ifa_addr && !(each->ifa_flags & IFF_LOOPBACK))
			count += !getnameinfo(each->ifa_addr, sizeof(struct sockaddr_in6), names[count], NI_MAXHOST, NULL, 0, NI_NUMERICHOST);
	freeifaddrs(interfaces);

	for (size_t server = 0; server < count; server++) {
		struct rdma_cm_id *listener = listen_at(names[server], 1);

		CHECK(!listener->verbs == (server < 2));
		for (size_t client = 0; client < count; client++) {
			struct pair pair = connect_to(names[client]);

			exchange(pair);
			hang_up(pair);
		}
		discard(listener);
	}
}

/* Of two listeners on a port, the one that was named gets the request. */
static void named_listener(void)
{
	const char *names[] = { "127.0.0.1", getenv("QEDR_ADDRESS"), "::1" };
	struct rdma_cm_id *listeners[COUNT(names)], *probe = new_id(servers);

	for (size_t i = 0; i < COUNT(names); i++)
		listeners[i] = listen_at(names[i], 1);
	for (size_t i = 0; i < COUNT(names); i++)
		CHECK(request_to(names[i]) && expect(servers, RDMA_CM_EVENT_CONNECT_REQUEST)->listen_id == listeners[i]);
	/* libfabric gives its peers 127.0.0.1 if this finds a device. */
	CHECK(!rdma_bind_addr(probe, address("127.0.0.1", 0)) && !probe->verbs && !rdma_listen(probe, 1) && probe->verbs);
}

static void ports(void)
{
	struct rdma_cm_id *ids[7];

	for (size_t i = 0; i < COUNT(ids); i++)
		ids[i] = new_id(servers);
	FAILS(rdma_bind_addr(ids[0], address("127.63.0.1", SERVICE)), EADDRNOTAVAIL);
	CHECK(!set_option(ids[0], RDMA_OPTION_ID_REUSEADDR, 1) && !set_option(ids[1], RDMA_OPTION_ID_REUSEADDR, 1));
	CHECK(!rdma_bind_addr(ids[0], address("127.0.0.1", SERVICE)) && !rdma_bind_addr(ids[1], address("127.0.0.1", SERVICE)));
	FAILS(rdma_bind_addr(ids[0], address("127.0.0.1", 0)), EINVAL);
	FAILS(rdma_bind_addr(ids[2], address("127.0.0.1", SERVICE)), EADDRINUSE);
	FAILS(rdma_listen(ids[0], 1), EADDRINUSE);
	CHECK(!rdma_destroy_id(ids[1]) && !rdma_listen(ids[0], 1));
	FAILS(rdma_listen(ids[0], 1), EINVAL);

	FAILS(rdma_bind_addr(ids[3], address("::", SERVICE)), EADDRNOTAVAIL);
	CHECK(!set_option(ids[3], RDMA_OPTION_ID_AFONLY, 1) && !rdma_bind_addr(ids[3], address("::", SERVICE)));
	CHECK(!rdma_listen(ids[4], 0) && !rdma_listen(ids[5], -1));
	CHECK(rdma_get_src_port(ids[4]) && rdma_get_src_port(ids[4]) != rdma_get_src_port(ids[5]));
	CHECK(!rdma_bind_addr(ids[6], address("127.0.0.1", 0)));
	FAILS(rdma_resolve_addr(ids[6], NULL, address("::1", SERVICE), RESOLVE_MS), EINVAL);
}

static void no_ud(void)
{
	struct rdma_cm_id *id;

	FAILS(rdma_create_id(clients, &id, NULL, RDMA_PS_UDP), EOPNOTSUPP);
	FAILS(rdma_create_id(clients, &id, NULL, RDMA_PS_IPOIB), EOPNOTSUPP);
	FAILS(rdma_join_multicast(routed_to("127.0.0.1"), address("239.0.0.1", 0), NULL), EOPNOTSUPP);
	CHECK(!is_readable(clients->fd, 0));
}

static void migration(void)
{
	struct rdma_event_channel *former = servers;
	struct rdma_cm_id *listener = listen_at("127.0.0.1", 1);
	struct pair pair = { .client = request_to("127.0.0.1") };

	CHECK(is_readable(former->fd, -1) && (servers = rdma_create_event_channel()) && !rdma_migrate_id(listener, servers));
	CHECK(!is_readable(former->fd, 0));
	rdma_destroy_event_channel(former);
	pair.server = accept_next();
	CHECK(expect(clients, RDMA_CM_EVENT_ESTABLISHED) && expect(servers, RDMA_CM_EVENT_ESTABLISHED));
	CHECK(!rdma_disconnect(pair.client) && is_readable(servers->fd, -1) && !rdma_migrate_id(pair.server, clients));
	CHECK(expect(clients, RDMA_CM_EVENT_DISCONNECTED)->id == pair.server && !is_readable(servers->fd, 0));
}

/* Writes a command of 32-bit words, and returns its errno. */
static int raw_command(int fd, uint32_t number, uint16_t out, const uint32_t *words, uint16_t size)
{
	struct { uint32_t number; uint16_t in, out; uint32_t words[96]; } command = { number, size, out, { 0 } };

	memcpy(command.words, words, size);
	return write(fd, &command, 8 + size) < 0 ? errno : 0;
}

static void bad_commands(void)
{
	enum { CREATE_ID = 0, RESOLVE_ROUTE = 4, CONNECT = 6, DISCONNECT = 10, GET_EVENT = 12, MIGRATE_ID = 18, UNKNOWN = 23 };
	enum { EVENT_SIZE = 336, ROUNDS = 20000 };
	int fd = open("/dev/infiniband/rdma_cm", O_RDWR | O_NONBLOCK);
	static uint32_t response[EVENT_SIZE];
	uint32_t words[96] = { 1, 0, 0, 0, RDMA_PS_TCP }, id;
	uintptr_t room = (uintptr_t)response;
	struct stat by_path, by_fd;

	CHECK(!stat("/dev/infiniband/rdma_cm", &by_path) && !fstat(fd, &by_fd) && !access("/dev/infiniband/rdma_cm", W_OK));
	CHECK(S_ISCHR(by_path.st_mode) && S_ISCHR(by_fd.st_mode) && by_path.st_rdev == by_fd.st_rdev && !fcntl(fd, F_GETFD));
	FAILS(write(fd, words, 7), EINVAL);
	FAILS(write(fd, map_memory(1, PROT_NONE) + (1ul << 60), 8), EFAULT);
	CHECK(raw_command(fd, UNKNOWN, 0, words, 0) == EINVAL && raw_command(fd, CONNECT, 0, words, 8) == EINVAL);
	CHECK(raw_command(fd, CREATE_ID, 3, words, 24) == ENOSPC && raw_command(fd, CREATE_ID, 4, words, 24) == EFAULT);
	memcpy(&words[2], &room, sizeof room);
	response[1] = UINT32_MAX;
	CHECK(!raw_command(fd, CREATE_ID, 8, words, 24) && response[1] == UINT32_MAX);
	id = response[0];
	CHECK(raw_command(fd, DISCONNECT, 0, &id, 4) == EINVAL && raw_command(fd, DISCONNECT, 0, (uint32_t[]){ id + 1 }, 4) == ENOENT);
	CHECK(raw_command(clients->fd, RESOLVE_ROUTE, 0, (uint32_t[]){ id, 1 }, 8) == EINVAL);
	CHECK(raw_command(fd, MIGRATE_ID, 4, (uint32_t[]){ 0, 0, id, STDIN_FILENO }, 16) == EINVAL);
	CHECK(raw_command(fd, MIGRATE_ID, 4, (uint32_t[]){ 0, 0, id, 999 }, 16) == ENOENT);
	CHECK(raw_command(fd, GET_EVENT, EVENT_SIZE, &words[2], 8) == EAGAIN);

	/* An event that cannot be written stays. */
	CHECK(!rdma_resolve_addr(new_id(clients), NULL, address("127.0.0.1", SERVICE), RESOLVE_MS));
	CHECK(raw_command(clients->fd, GET_EVENT, EVENT_SIZE, (uint32_t[]){ 0, 0 }, 8) == EFAULT);
	expect(clients, RDMA_CM_EVENT_ADDR_RESOLVED);

	/* Small numbers name ids and states. No address has a family, so none of these reaches a peer. */
	for (int round = 0; round < ROUNDS; round++) {
		for (size_t i = 0; i < COUNT(words); i++)
			words[i] = rand() % 2;
		if (rand() % 2)
			memcpy(&words[rand() % 2 * 2], &room, sizeof room);
		words[4] += rand() % 2 * RDMA_PS_TCP;
		raw_command(fd, rand() % UNKNOWN, rand() % sizeof response, words, rand() % sizeof words);
	}
	CHECK(!close(fd) && listen_at("127.0.0.1", 1));
	expect_service();
}

int main(int argc, char **argv)
{
	static const struct named_case CASES[] = {
		CASE(handshake), CASE(own_qps), CASE(rejections), CASE(backlog), CASE(late_listener),
		CASE(own_addresses), CASE(named_listener), CASE(ports), CASE(no_ud), CASE(migration), CASE(bad_commands),
	};

	return run_cm_case(CASES, COUNT(CASES), argc, argv);
}
