/* What the tests of rdma_cm share: one listener and one channel for each side, and the steps between them. */
#pragma once
#include "cases.h"
#include <netdb.h>
#include <rdma/rdma_cma.h>
#include <signal.h>

enum { SERVICE = 7471, RESOLVE_MS = 2000, NO_LISTENER = 8, CONSUMER_REJECT = 28 };

static struct rdma_event_channel *servers, *clients;

struct pair {
	struct rdma_cm_id *client, *server;
};

/* Each address lasts until the next but one. */
static inline struct sockaddr *address(const char *text, int port)
{
	static struct sockaddr_storage room[2];
	static int turn;
	struct sockaddr_in *result = (struct sockaddr_in *)&room[turn ^= 1];
	struct addrinfo *found;

	CHECK(!getaddrinfo(text, NULL, &(struct addrinfo){ .ai_flags = AI_NUMERICHOST }, &found));
	memcpy(result, found->ai_addr, found->ai_addrlen);
	freeaddrinfo(found);
	result->sin_port = htons(port);
	return (struct sockaddr *)result;
}

static inline struct rdma_cm_id *new_id(struct rdma_event_channel *channel)
{
	struct rdma_cm_id *id;

	CHECK(!rdma_create_id(channel, &id, NULL, RDMA_PS_TCP));
	return id;
}

/* The next event but for the ends of time-waits, which come when they like. The copy lasts until the next call. */
static inline struct rdma_cm_event *expect(struct rdma_event_channel *channel, enum rdma_cm_event_type type)
{
	static _Thread_local struct rdma_cm_event copy;
	static _Thread_local uint8_t data[UINT8_MAX];
	struct rdma_cm_event *event;

	do {
		CHECK(!rdma_get_cm_event(channel, &event));
		copy = *event;
		if (copy.param.conn.private_data)
			copy.param.conn.private_data = memcpy(data, copy.param.conn.private_data, copy.param.conn.private_data_len);
		CHECK(!rdma_ack_cm_event(event));
	} while (copy.event == RDMA_CM_EVENT_TIMEWAIT_EXIT && type != copy.event);
	if (copy.event != type)
		fprintf(stderr, "%s with status %d, not %s\n", rdma_event_str(copy.event), copy.status, rdma_event_str(type));
	CHECK(copy.event == type);
	return &copy;
}

static inline struct rdma_cm_id *listen_at(const char *text, int backlog)
{
	struct rdma_cm_id *id = new_id(servers);

	CHECK(!rdma_bind_addr(id, address(text, SERVICE)) && !rdma_listen(id, backlog));
	return id;
}

static inline struct rdma_cm_id *routed_to(const char *text)
{
	struct rdma_cm_id *id = new_id(clients);

	CHECK(!rdma_resolve_addr(id, NULL, address(text, SERVICE), RESOLVE_MS));
	CHECK(expect(clients, RDMA_CM_EVENT_ADDR_RESOLVED)->id == id && !rdma_resolve_route(id, RESOLVE_MS));
	CHECK(expect(clients, RDMA_CM_EVENT_ROUTE_RESOLVED)->id == id);
	return id;
}

/* Every QP shares one CQ, and one buffer with two messages. */
static inline struct rdma_cm_id *with_qp(struct rdma_cm_id *id)
{
	if (host.context != id->verbs) {
		host.context = id->verbs;
		CHECK(host.pd = ibv_alloc_pd(id->verbs));
		CHECK(host.cq = ibv_create_cq(id->verbs, 1 << 14, NULL, NULL, 0));
		CHECK(host.mr = ibv_reg_mr(host.pd, host.mr->addr, BUFFER_SIZE, ALL_ACCESS));
	}
	CHECK(!rdma_create_qp(id, host.pd, &(struct ibv_qp_init_attr){
		.send_cq = host.cq, .recv_cq = host.cq, .cap = { 1, 1, 1, 1, 0 }, .qp_type = IBV_QPT_RC }));
	return id;
}

static inline struct rdma_cm_id *request_to(const char *text)
{
	struct rdma_cm_id *id = with_qp(routed_to(text));

	CHECK(!rdma_connect(id, NULL));
	return id;
}

static inline struct rdma_cm_id *accept_next(void)
{
	struct rdma_cm_id *id = with_qp(expect(servers, RDMA_CM_EVENT_CONNECT_REQUEST)->id);

	CHECK(!rdma_accept(id, NULL));
	return id;
}

static inline struct pair connect_to(const char *text)
{
	struct pair pair = { .client = request_to(text) };

	pair.server = accept_next();
	CHECK(expect(clients, RDMA_CM_EVENT_ESTABLISHED)->id == pair.client);
	CHECK(expect(servers, RDMA_CM_EVENT_ESTABLISHED)->id == pair.server);
	return pair;
}

static inline void exchange(struct pair pair)
{
	uint8_t *buffer = host.mr->addr;

	memset(buffer, buffer[0] + 1, MESSAGE);
	post_receive(pair.server->qp);
	send_message(pair.client->qp, host.mr, IBV_WR_SEND, 0);
	CHECK(!poll_completion(host.cq).status && !poll_completion(host.cq).status);
	CHECK(!memcmp(buffer, buffer + MESSAGE, MESSAGE));
}

static inline void discard(struct rdma_cm_id *id)
{
	if (id->qp)
		rdma_destroy_qp(id);
	CHECK(!rdma_destroy_id(id));
}

static inline void hang_up(struct pair pair)
{
	CHECK(!rdma_disconnect(pair.client) && expect(servers, RDMA_CM_EVENT_DISCONNECTED)->id == pair.server);
	CHECK(!rdma_disconnect(pair.server) && !expect(clients, RDMA_CM_EVENT_DISCONNECTED)->status);
	discard(pair.client);
	discard(pair.server);
}

/* The listener on 127.0.0.1 still takes a client, and carries its data. */
static inline void expect_service(void)
{
	struct pair pair = connect_to("127.0.0.1");

	exchange(pair);
	hang_up(pair);
}

static inline int run_cm_case(const struct named_case *cases, size_t count, int argc, char **argv)
{
	CHECK(argc >= 2 && (servers = rdma_create_event_channel()) && (clients = rdma_create_event_channel()));
	return run_case(cases, count, argv[1]);
}
