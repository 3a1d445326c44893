/*
 * Two threads post, two poll, and one creates and destroys QPs, all on one CQ.
 *
 * Usage: threads SENDS. Both posters use both connections, one by ibv_post_send and one by
 * ibv_wr_*. One poller uses ibv_poll_cq and one ibv_start_poll. Every send and every receive
 * must complete exactly once, and every send's number must arrive exactly once.
 */
#include "verbs.h"
#include <pthread.h>
#include <stdatomic.h>

enum {
	POSTERS = 2,
	CONNECTIONS = 2,
	DEPTH = 512,
	/* Requests in one post, and the most completions in one poll. */
	LIST = 20,
	/* The passing QPs' CQEs need room too, until a poll passes over them. */
	CQ_DEPTH = 16384,
	STALL_SECONDS = 60,
	PASSING_PAUSE_US = 200,
};

/* What each send must give rise to once. */
enum mark { SENT = 1, RECEIVED = 2, ARRIVED = 4, ALL_MARKS = 7 };

/* Set in the ids of the QPs that come and go. The other bits count those QPs. */
static const uint64_t PASSING = 1ull << 63;

static struct connection {
	struct ibv_qp *sender, *receiver;
	atomic_int free_sends, free_receives;
} connections[CONNECTIONS];

static struct host host;
static struct ibv_cq_ex *cq;
static uint32_t total;
static _Atomic uint8_t *marks;
static _Atomic uint64_t completions, passing_destroyed, passing_completions;
static atomic_bool finished;

static struct ibv_qp *create_qp(uint32_t depth)
{
	struct ibv_qp_init_attr_ex attr = {
		.send_cq = ibv_cq_ex_to_cq(cq), .recv_cq = ibv_cq_ex_to_cq(cq), .pd = host.pd,
		.cap = { depth, depth, 1, 1, 0 }, .qp_type = IBV_QPT_RC, .sq_sig_all = 1,
		.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
		.send_ops_flags = IBV_QP_EX_WITH_SEND_WITH_IMM,
	};
	struct ibv_qp *qp = ibv_create_qp_ex(host.context, &attr);

	CHECK(qp);
	return qp;
}

static void post_receives(struct ibv_qp *qp, uint64_t first, int count)
{
	struct ibv_recv_wr list[LIST], *bad;

	for (int i = 0; i < count; i++)
		list[i] = (struct ibv_recv_wr){ .wr_id = first + i, .next = i + 1 < count ? &list[i + 1] : NULL };
	CHECK(!ibv_post_recv(qp, list, &bad));
}

static void post_classic(struct ibv_qp *qp, uint64_t first, int count)
{
	struct ibv_send_wr list[LIST], *bad;

	for (int i = 0; i < count; i++)
		list[i] = (struct ibv_send_wr){
			.wr_id = first + i, .next = i + 1 < count ? &list[i + 1] : NULL,
			.opcode = IBV_WR_SEND_WITH_IMM, .imm_data = first + i,
		};
	CHECK(!ibv_post_send(qp, list, &bad));
}

static void post_extended(struct ibv_qp *plain, uint64_t first, int count)
{
	struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(plain);

	ibv_wr_start(qp);
	for (int i = 0; i < count; i++) {
		qp->wr_id = first + i;
		qp->wr_flags = 0;
		ibv_wr_send_imm(qp, first + i);
		ibv_wr_set_sge_list(qp, 0, NULL);
	}
	CHECK(!ibv_wr_complete(qp));
}

static void take_room(atomic_int *room, int count)
{
	while (atomic_fetch_sub(room, count) < count) {
		*room += count;
		usleep(POLL_PAUSE_US);
	}
}

/* A request's id says which connection it is on. */
static struct connection *connection_of(uint64_t id)
{
	return &connections[id / (LIST * POSTERS) % CONNECTIONS];
}

static void *post(void *argument)
{
	uintptr_t poster = (uintptr_t)argument;

	for (uint64_t first = poster * LIST; first < total; first += POSTERS * LIST) {
		struct connection *connection = connection_of(first);
		int count = total - first < LIST ? total - first : LIST;

		take_room(&connection->free_receives, count);
		post_receives(connection->receiver, first, count);
		take_room(&connection->free_sends, count);
		(poster ? post_extended : post_classic)(connection->sender, first, count);
	}
	return NULL;
}

static void mark_once(uint64_t id, enum mark mark)
{
	CHECK(id < total && !(atomic_fetch_or(&marks[id], mark) & mark));
}

/* `destroyed` is how many passing QPs had gone before the poll began. */
static void account(const struct ibv_wc *wc, uint64_t destroyed)
{
	struct connection *connection = connection_of(wc->wr_id);

	if (wc->wr_id & PASSING) {
		CHECK((wc->wr_id & ~PASSING) >= destroyed);
		passing_completions++;
		return;
	}
	CHECK(wc->status == IBV_WC_SUCCESS);
	if (wc->opcode == IBV_WC_SEND) {
		CHECK(wc->qp_num == connection->sender->qp_num);
		mark_once(wc->wr_id, SENT);
		connection->free_sends++;
	} else {
		CHECK(wc->qp_num == connection->receiver->qp_num && connection_of(wc->imm_data) == connection);
		mark_once(wc->wr_id, RECEIVED);
		mark_once(wc->imm_data, ARRIVED);
		connection->free_receives++;
	}
	completions++;
}

static int poll_extended(struct ibv_wc *list)
{
	int count = 0, error = ibv_start_poll(cq, &(struct ibv_poll_cq_attr){ 0 });

	while (!error) {
		list[count++] = (struct ibv_wc){
			.wr_id = cq->wr_id, .status = cq->status, .opcode = ibv_wc_read_opcode(cq),
			.qp_num = ibv_wc_read_qp_num(cq), .imm_data = ibv_wc_read_imm_data(cq),
		};
		error = count < LIST ? ibv_next_poll(cq) : ENOENT;
	}
	CHECK(error == ENOENT);
	if (count)
		ibv_end_poll(cq);
	return count;
}

static void *poll_until_finished(void *extended)
{
	struct ibv_wc list[LIST];

	while (!finished) {
		uint64_t destroyed = passing_destroyed;
		int count = extended ? poll_extended(list) : ibv_poll_cq(ibv_cq_ex_to_cq(cq), LIST, list);

		CHECK(count >= 0);
		for (int i = 0; i < count; i++)
			account(&list[i], destroyed);
		if (!count)
			usleep(POLL_PAUSE_US);
	}
	return NULL;
}

/* Each QP goes with requests outstanding, and perhaps with completions waiting. */
static void *create_and_destroy(void *unused)
{
	do {
		uint64_t id = PASSING | passing_destroyed;
		struct ibv_qp *qp = create_qp(2);

		connect_qp(qp, connection_to(host.gid, qp->qp_num));
		post_receives(qp, id, 1);
		post_receives(qp, id, 1);
		post_classic(qp, id, 1);
		if (id % 2)
			usleep(PASSING_PAUSE_US);
		CHECK(!ibv_destroy_qp(qp));
		passing_destroyed++;
	} while (!finished);
	return unused;
}

/* A lost completion shows as a stall. */
static void wait_for_all(void)
{
	enum { PAUSE_US = 10000, PAUSES_PER_SECOND = 100 };
	uint64_t seen = 0;

	for (int idle = 0; seen < 2 * (uint64_t)total; idle++) {
		CHECK(idle < STALL_SECONDS * PAUSES_PER_SECOND);
		usleep(PAUSE_US);
		if (seen != completions)
			idle = 0;
		seen = completions;
	}
}

int main(int argc, char **argv)
{
	struct ibv_cq_init_attr_ex attr = { .cqe = CQ_DEPTH, .wc_flags = IBV_WC_EX_WITH_IMM | IBV_WC_EX_WITH_QP_NUM };
	struct { void *(*body)(void *); uintptr_t argument; pthread_t id; } threads[] = {
		{ post, 0, 0 }, { post, 1, 0 }, { poll_until_finished, false, 0 }, { poll_until_finished, true, 0 },
		{ create_and_destroy, 0, 0 },
	};

	CHECK(argc == 2 && sscanf(argv[1], "%u", &total) == 1 && (marks = calloc(total, sizeof *marks)));
	host = open_host(1);
	CHECK(cq = ibv_create_cq_ex(host.context, &attr));
	for (struct connection *each = connections; each < connections + CONNECTIONS; each++) {
		*each = (struct connection){ create_qp(DEPTH), create_qp(DEPTH), DEPTH, DEPTH };
		connect_qp(each->sender, connection_to(host.gid, each->receiver->qp_num));
		connect_qp(each->receiver, connection_to(host.gid, each->sender->qp_num));
	}
	for (size_t i = 0; i < COUNT(threads); i++)
		CHECK(!pthread_create(&threads[i].id, NULL, threads[i].body, (void *)threads[i].argument));
	wait_for_all();
	finished = true;
	for (size_t i = 0; i < COUNT(threads); i++)
		CHECK(!pthread_join(threads[i].id, NULL));

	CHECK(ibv_poll_cq(ibv_cq_ex_to_cq(cq), 1, &(struct ibv_wc){ 0 }) == 0);
	for (uint32_t id = 0; id < total; id++)
		CHECK(marks[id] == ALL_MARKS);
	printf("%u sends and %u receives completed once each, while %llu QPs came and went with %llu completions\n",
	       total, total, (unsigned long long)passing_destroyed, (unsigned long long)passing_completions);
	return 0;
}
