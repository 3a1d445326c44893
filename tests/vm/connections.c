/*
 * connections CASE ADDRESS [srq|extended]: connections that librdmacm makes, on RoCE or iWARP.
 * `serve` and `call` are the two sides of one check. The other cases hold both ends.
 */
#include "cm.h"

enum { LONGEST = 1 << 20, GUARD = 64, UNTOUCHED = 0xa5, IWARP_INLINE = 128, DEPTH = 64, RECEIVE = 1 << 30 };
/* The most private data that RoCE carries. */
enum { REQUEST_DATA = 56, REPLY_DATA = 196, REJECT_DATA = 148 };

static const uint32_t LENGTHS[] = { 0, 1, 7, 8, 61, 127, 128, 129, 4095, 4096, 4097, 100000, LONGEST };
static const enum ibv_wr_opcode OPCODES[] = { IBV_WR_SEND, IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ };

static struct buffers {
	uint8_t source[LONGEST], target[LONGEST + GUARD];
} *buffers;

struct window {
	struct buffers *buffers;
	uint64_t key;
};

static const char *place, *option;
static struct ibv_cq_ex *extended_cq;
static struct ibv_srq *srq;

static bool is_iwarp(void)
{
	return host.context->device->transport_type == IBV_TRANSPORT_IWARP;
}

static uint8_t *fill(uint8_t *bytes, size_t length, uint32_t seed)
{
	for (size_t i = 0; i < length; i++)
		bytes[i] = ((seed << 20) + i) * 0x9e3779b97f4a7c15 >> 56;
	return bytes;
}

static struct rdma_cm_id *equip(struct rdma_cm_id *id)
{
	if (!buffers) {
		host.context = id->verbs;
		buffers = map_memory(sizeof *buffers, PROT_READ | PROT_WRITE);
		CHECK(host.pd = ibv_alloc_pd(id->verbs));
		CHECK(host.mr = ibv_reg_mr(host.pd, buffers, sizeof *buffers, ALL_ACCESS));
		if (!strcmp(option, "extended"))
			CHECK(extended_cq = ibv_create_cq_ex(id->verbs, &(struct ibv_cq_init_attr_ex){ 4 * DEPTH, .wc_flags = IBV_WC_EX_WITH_BYTE_LEN }));
		CHECK(host.cq = extended_cq ? ibv_cq_ex_to_cq(extended_cq) : ibv_create_cq(id->verbs, 4 * DEPTH, NULL, NULL, 0));
		srq = strcmp(option, "srq") ? NULL : create_srq(&host, NULL);
	}
	CHECK(!rdma_create_qp_ex(id, &(struct ibv_qp_init_attr_ex){
		.send_cq = host.cq, .recv_cq = host.cq, .srq = srq, .cap = { DEPTH, DEPTH, MAX_SGES, MAX_SGES, IWARP_INLINE },
		.qp_type = IBV_QPT_RC, .pd = host.pd, .sq_sig_all = true,
		.comp_mask = IBV_QP_INIT_ATTR_PD | (extended_cq ? IBV_QP_INIT_ATTR_SEND_OPS_FLAGS : 0),
		.send_ops_flags = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_READ }));
	return id;
}

static struct pair connect_both(void)
{
	struct pair pair = { .client = equip(routed_to(place)) };

	CHECK(!rdma_connect(pair.client, NULL));
	CHECK(!rdma_accept(pair.server = equip(expect(servers, RDMA_CM_EVENT_CONNECT_REQUEST)->id), NULL));
	expect(clients, RDMA_CM_EVENT_ESTABLISHED);
	expect(servers, RDMA_CM_EVENT_ESTABLISHED);
	return pair;
}

static void receive(struct ibv_qp *qp, uint64_t id)
{
	struct ibv_sge sge = { (uintptr_t)buffers->target, LONGEST, host.mr->lkey };
	struct ibv_recv_wr *bad, wr = { RECEIVE | id, NULL, &sge, 1 };

	CHECK(!(srq ? ibv_post_srq_recv(srq, &wr, &bad) : ibv_post_recv(qp, &wr, &bad)));
}

/* Moves bytes from one side's source to the other's target, in 1 to 4 parts by the id. */
static void request(struct ibv_qp *qp, uint64_t id, enum ibv_wr_opcode opcode, uint32_t length, bool is_inline, struct window peer)
{
	bool reads = opcode == IBV_WR_RDMA_READ;
	uint8_t *local = reads ? buffers->target : buffers->source;
	uint64_t remote = (uintptr_t)(reads ? peer.buffers->source : peer.buffers->target);
	uint32_t parts = length < MAX_SGES ? length : 1 + id % MAX_SGES;
	struct ibv_sge sges[MAX_SGES];
	struct ibv_data_buf pieces[MAX_SGES];
	struct ibv_send_wr *bad, wr = { id, NULL, sges, parts, opcode, is_inline ? IBV_SEND_INLINE : 0, .wr.rdma = { remote, peer.key } };

	for (uint32_t i = 0; i < parts; i++) {
		uint32_t start = length * i / parts, end = length * (i + 1) / parts;

		sges[i] = (struct ibv_sge){ (uintptr_t)local + start, end - start, host.mr->lkey };
		pieces[i] = (struct ibv_data_buf){ local + start, end - start };
	}
	if (!extended_cq)
		return CHECK(!ibv_post_send(qp, &wr, &bad));
	struct ibv_qp_ex *ex = ibv_qp_to_qp_ex(qp);

	ibv_wr_start(ex);
	ex->wr_id = id;
	opcode == IBV_WR_SEND ? ibv_wr_send(ex) : (reads ? ibv_wr_rdma_read : ibv_wr_rdma_write)(ex, peer.key, remote);
	is_inline ? ibv_wr_set_inline_data_list(ex, parts, pieces) : ibv_wr_set_sge_list(ex, parts, sges);
	CHECK(!ibv_wr_complete(ex));
}

static struct ibv_wc next_completion(void)
{
	if (!extended_cq)
		return poll_completion(host.cq);
	while (ibv_start_poll(extended_cq, &(struct ibv_poll_cq_attr){ 0 }))
		usleep(POLL_PAUSE_US);
	struct ibv_wc wc = { extended_cq->wr_id, extended_cq->status, .byte_len = ibv_wc_read_byte_len(extended_cq) };

	ibv_end_poll(extended_cq);
	return wc;
}

static void transfer(struct ibv_qp *from, struct ibv_qp *to, enum ibv_wr_opcode opcode, uint32_t length, bool is_inline)
{
	static uint32_t id;
	bool sends = opcode == IBV_WR_SEND;

	fill(buffers->source, length, ++id);
	memset(buffers->target, UNTOUCHED, length + GUARD);
	if (sends)
		receive(to, id);
	request(from, id, opcode, length, is_inline, (struct window){ buffers, host.mr->rkey });
	for (int left = 1 + sends; left--;) {
		struct ibv_wc wc = next_completion();

		CHECK(!wc.status && (wc.wr_id == id || (wc.wr_id == (RECEIVE | id) && wc.byte_len == length)));
	}
	CHECK(!memcmp(buffers->source, buffers->target, length));
	for (int i = 0; i < GUARD; i++)
		CHECK(buffers->target[length + i] == UNTOUCHED);
}

static void transfers(void)
{
	listen_at(place, 1);
	struct pair pair = connect_both();

	for (const uint32_t *length = LENGTHS; length < LENGTHS + COUNT(LENGTHS); length++)
		for (const enum ibv_wr_opcode *opcode = OPCODES; opcode < OPCODES + COUNT(OPCODES); opcode++)
			for (int is_inline = 0; is_inline <= (*length <= IWARP_INLINE && *opcode != IBV_WR_RDMA_READ); is_inline++) {
				transfer(pair.client->qp, pair.server->qp, *opcode, *length, is_inline);
				transfer(pair.server->qp, pair.client->qp, *opcode, *length, is_inline);
			}
	CHECK(!rdma_disconnect(pair.client));
	expect(servers, RDMA_CM_EVENT_DISCONNECTED);
}

/* On iWARP each is an event, and ends the connection. */
static void failures(void)
{
	listen_at(place, 1);
	for (int has_bad_key = 0; has_bad_key <= 1; has_bad_key++) {
		struct pair pair = connect_both();
		struct ibv_async_event event;

		request(pair.client->qp, 1, has_bad_key ? IBV_WR_RDMA_WRITE : IBV_WR_SEND, 8, false, (struct window){ buffers, ~host.mr->rkey });
		CHECK(next_completion().status);
		do {
			CHECK(!ibv_get_async_event(host.context, &event));
			ibv_ack_async_event(&event);
		} while (event.element.qp != pair.server->qp);
		CHECK(event.event_type == (has_bad_key ? IBV_EVENT_QP_ACCESS_ERR : IBV_EVENT_QP_FATAL));
		discard(expect(clients, RDMA_CM_EVENT_DISCONNECTED)->id);
		discard(expect(servers, RDMA_CM_EVENT_DISCONNECTED)->id);
	}
}

/* Its page lists must fit the room that qed has for them. */
static void largest_qp(void)
{
	struct ibv_qp *qp = ibv_create_qp(host.pd, &(struct ibv_qp_init_attr){
		.send_cq = host.cq, .recv_cq = host.cq, .cap = { INT16_MAX, INT16_MAX, MAX_SGES, MAX_SGES, IWARP_INLINE }, .qp_type = IBV_QPT_RC });

	CHECK(qp && !ibv_destroy_qp(qp));
}

static struct rdma_conn_param offer(void)
{
	static struct window own;

	own = (struct window){ buffers, host.mr->rkey };
	return (struct rdma_conn_param){ &own, sizeof own, 16, 16, .retry_count = 7 };
}

static struct window offered_in(const struct rdma_cm_event *event)
{
	return *(const struct window *)event->param.conn.private_data;
}

/* It dies with requests of its own in flight, after its peer's eighth message. */
static void victim(void)
{
	struct rdma_cm_id *id = equip(routed_to(place));
	struct rdma_conn_param terms = offer();

	for (int i = 0; i < DEPTH; i++)
		receive(id->qp, i);
	CHECK(!rdma_connect(id, &terms));
	struct window peer = offered_in(expect(clients, RDMA_CM_EVENT_ESTABLISHED));

	for (int messages = 0; messages < 8;) {
		struct ibv_wc wc = next_completion();

		CHECK(!wc.status);
		for (size_t i = 0; wc.wr_id & RECEIVE && i < COUNT(OPCODES); i++)
			request(id->qp, i, OPCODES[i], LONGEST, false, peer);
		messages += !!(wc.wr_id & RECEIVE);
	}
	raise(SIGKILL);
}

/* Ids count up on each queue, so a completion that is missing or repeated breaks the order. */
static void killed_peer(void)
{
	enum { IN_FLIGHT = DEPTH / 2, LATE = 8 };
	uint32_t posted[2] = { 0 }, finished[2] = { 0 }, failed = 0;
	int status;

	listen_at(place, 1);
	pid_t child = fork();

	if (!child)
		CHECK(!execl("/proc/self/exe", "connections", "victim", place, NULL));
	struct rdma_cm_event *event = expect(servers, RDMA_CM_EVENT_CONNECT_REQUEST);
	struct window peer = offered_in(event);
	struct rdma_cm_id *id = equip(event->id);
	struct rdma_conn_param terms = offer();

	while (posted[1] < IN_FLIGHT)
		receive(id->qp, posted[1]++);
	CHECK(!rdma_accept(id, &terms) && expect(servers, RDMA_CM_EVENT_ESTABLISHED));
	for (bool is_open = true; is_open || memcmp(posted, finished, sizeof posted); usleep(POLL_PAUSE_US)) {
		struct ibv_wc wc;

		/* Only the first rounds have a send, since the victim has only so many receives. */
		for (; is_open && posted[0] - finished[0] < IN_FLIGHT; posted[0]++)
			request(id->qp, posted[0], OPCODES[posted[0] < DEPTH ? posted[0] % 3 : 1 + posted[0] % 2], LONGEST / 4, false, peer);
		if (is_open && is_readable(servers->fd, 0)) {
			expect(servers, RDMA_CM_EVENT_DISCONNECTED);
			is_open = false;
			/* RoCE flushes only now. On iWARP the connection may be gone already. */
			CHECK(!rdma_disconnect(id) || is_iwarp());
			for (int i = 0; i < LATE; i++) {
				request(id->qp, posted[0]++, IBV_WR_SEND, 1, false, peer);
				receive(id->qp, posted[1]++);
			}
		}
		if (ibv_poll_cq(host.cq, 1, &wc)) {
			CHECK((wc.wr_id & ~RECEIVE) == finished[!!(wc.wr_id & RECEIVE)]++);
			failed += wc.status != IBV_WC_SUCCESS;
		}
	}
	rdma_destroy_qp(id);
	CHECK(!ibv_poll_cq(host.cq, 1, &(struct ibv_wc){ 0 }) && failed > 2 * LATE);
	CHECK(waitpid(child, &status, 0) == child && status == SIGKILL);
	printf("%u requests, of which %u failed or were flushed\n", posted[0] + posted[1], failed);
}

enum ending { REJECTED, CLIENT_DISCONNECTS, SERVER_DISCONNECTS, CLIENT_VANISHES, ENDINGS };

static struct rdma_conn_param terms_of(size_t length, uint8_t reads_in, uint8_t reads_out)
{
	return (struct rdma_conn_param){ fill(buffers->source, length, length), length, reads_in, reads_out, .retry_count = 7 };
}

static void check_data(const struct rdma_cm_event *event, size_t length)
{
	uint8_t expected[UINT8_MAX];

	CHECK(event->param.conn.private_data_len == length && !memcmp(event->param.conn.private_data, fill(expected, length, length), length));
}

static void part(struct rdma_cm_id *id, bool is_first)
{
	CHECK(!is_first || !rdma_disconnect(id));
	CHECK(!expect(id->channel, RDMA_CM_EVENT_DISCONNECTED)->status || is_iwarp());
	CHECK(is_first || !rdma_disconnect(id) || is_iwarp());
	discard(id);
}

static void serve(void)
{
	listen_at(place, 1);
	for (enum ending ending = 0; ending < ENDINGS; ending++) {
		struct rdma_cm_event *event = expect(servers, RDMA_CM_EVENT_CONNECT_REQUEST);
		struct rdma_cm_id *id = equip(event->id);
		struct rdma_conn_param terms = terms_of(ending == REJECTED ? REJECT_DATA : REPLY_DATA, 5, 3);

		check_data(event, REQUEST_DATA);
		CHECK(event->param.conn.responder_resources == 5 && event->param.conn.initiator_depth == 3);
		if (ending == REJECTED) {
			CHECK(!rdma_reject(id, terms.private_data, terms.private_data_len));
			discard(id);
			continue;
		}
		CHECK(!rdma_accept(id, &terms) && expect(servers, RDMA_CM_EVENT_ESTABLISHED));
		part(id, ending == SERVER_DISCONNECTS);
	}
}

static void call(void)
{
	struct rdma_cm_id *id = new_id(clients);

	CHECK(!rdma_resolve_addr(id, NULL, address(place, SERVICE + 1), RESOLVE_MS) && expect(clients, RDMA_CM_EVENT_ADDR_RESOLVED));
	CHECK(!rdma_resolve_route(id, RESOLVE_MS) && expect(clients, RDMA_CM_EVENT_ROUTE_RESOLVED) && !rdma_connect(equip(id), NULL));
	CHECK(expect(clients, RDMA_CM_EVENT_REJECTED)->status == (is_iwarp() ? -ECONNREFUSED : NO_LISTENER));
	discard(id);
	for (enum ending ending = 0; ending < ENDINGS; ending++) {
		struct rdma_conn_param terms = terms_of(REQUEST_DATA, 3, 5);
		struct rdma_cm_event *event;

		receive((id = equip(routed_to(place)))->qp, ending);
		CHECK(!rdma_connect(id, &terms));
		event = expect(clients, ending == REJECTED ? RDMA_CM_EVENT_REJECTED : RDMA_CM_EVENT_ESTABLISHED);
		check_data(event, ending == REJECTED ? REJECT_DATA : REPLY_DATA);
		if (ending == REJECTED)
			CHECK(event->status == (is_iwarp() ? -ECONNREFUSED : CONSUMER_REJECT));
		else
			/* qed swaps a reply's limits for the client, and Linux then swaps them again. */
			CHECK(event->param.conn.responder_resources == (is_iwarp() ? 5 : 3) && event->param.conn.initiator_depth == (is_iwarp() ? 3 : 5));
		ending == REJECTED || ending == CLIENT_VANISHES ? discard(id) : part(id, ending == CLIENT_DISCONNECTS);
	}
	puts("every handshake was right");
}

int main(int argc, char **argv)
{
	static const struct named_case cases[] = {
		CASE(transfers), CASE(failures), CASE(largest_qp), CASE(killed_peer), CASE(victim), CASE(serve), CASE(call),
	};

	CHECK(argc >= 3);
	place = argv[2];
	option = argv[3] ?: "";
	return run_cm_case(cases, COUNT(cases), argc, argv);
}
