/*
 * Threads post, poll, arm, create and destroy on shared CQs and an SRQ that have exactly the
 * depth that is needed. Usage: soak SECONDS SEED.
 *
 * Each worker keeps making two QPs that are connected to themselves, one with a receive queue and
 * one on the SRQ, fills their queues for a while, and destroys them in mid-flight. Only ENOMEM
 * holds it back. Each CQ has a thread that sleeps on its events, and one more thread polls them all.
 */
#include "verbs.h"
#include <pthread.h>
#include <stdatomic.h>

enum {
	WORKERS = 4,
	SEND_DEPTH = 8,
	RECEIVE_DEPTH = 40,
	SRQ_DEPTH = 47,
	/* All sends complete on one CQ, and each half of the workers' receives on another. */
	CQS = 3,
	SEND_CQ = 2,
	/* One page with no entry to spare, once a CQ has been resized to it. */
	RECEIVE_CQ_DEPTH = WORKERS / 2 * RECEIVE_DEPTH + SRQ_DEPTH,
	LONG_MESSAGE = 1 << 18,
	MAX_POLL = 100,
	/* It only turns a hang into a failure. */
	PATIENCE_MS = 60000,
};

/* A request's id is its QP's serial number, or this and the index of a shared receive. */
static const uint64_t SHARED = 1ull << 63;
/* Set in the id of the send that follows a QP's other completions. */
static const uint64_t MARKER = 1ull << 62;

static struct host host;
static struct ibv_cq_ex *cqs[CQS];
static struct ibv_srq *srq;
static unsigned seed;
static atomic_bool workers_stop, sweeper_stops, sleepers_stop;
static atomic_uint serials;
static atomic_ulong completions, events, flushed_shares;
static atomic_bool is_posted[SRQ_DEPTH];
static bool reposts = true;

/* What each QP number stands for. A poll and its checks hold the lock, so neither can straddle a change. */
static pthread_rwlock_t numbers = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
static struct owner {
	uint32_t serial;
	atomic_bool may_flush, saw_marker;
} owners[1 << 16];

static struct owner *owner_of(uint32_t qp_number)
{
	return &owners[qp_number % COUNT(owners)];
}

static struct ibv_sge sge_of(uint32_t length)
{
	return (struct ibv_sge){ (uintptr_t)host.mr->addr, length, host.mr->lkey };
}

static int post_receive(struct ibv_qp *qp, uint64_t id)
{
	struct ibv_sge sge = sge_of(LONG_MESSAGE);
	struct ibv_recv_wr request = { id, NULL, &sge, 1 }, *bad;

	return qp ? ibv_post_recv(qp, &request, &bad) : ibv_post_srq_recv(srq, &request, &bad);
}

static void share(unsigned index)
{
	CHECK(!atomic_exchange(&is_posted[index], true) && !post_receive(NULL, SHARED | index));
}

static int post_send(struct ibv_qp *qp, uint64_t id, uint32_t length)
{
	struct ibv_sge sge = sge_of(length);
	struct ibv_send_wr request = { id, NULL, &sge, 1, IBV_WR_SEND_WITH_IMM, IBV_SEND_SIGNALED, .imm_data = id }, *bad;

	return ibv_post_send(qp, &request, &bad);
}

static void account(const struct ibv_wc *wc)
{
	struct owner *owner = owner_of(wc->qp_num);

	CHECK(wc->status == IBV_WC_SUCCESS || (wc->status == IBV_WC_WR_FLUSH_ERR && owner->may_flush));
	if (wc->status == IBV_WC_SUCCESS && wc->opcode == IBV_WC_RECV)
		CHECK(wc->imm_data == owner->serial);
	if (wc->wr_id & SHARED) {
		unsigned index = wc->wr_id & ~SHARED;

		CHECK(index < SRQ_DEPTH && atomic_exchange(&is_posted[index], false));
		flushed_shares += wc->status != IBV_WC_SUCCESS;
		if (reposts)
			share(index);
	} else {
		CHECK((wc->wr_id & ~MARKER) == owner->serial);
		if (wc->wr_id & MARKER)
			owner->saw_marker = true;
	}
	completions++;
}

static int poll_session(struct ibv_cq_ex *cq, int limit)
{
	int count = 0, error = ibv_start_poll(cq, &(struct ibv_poll_cq_attr){ 0 });

	for (; !error; error = ++count < limit ? ibv_next_poll(cq) : ENOENT)
		account(&(struct ibv_wc){
			.wr_id = cq->wr_id, .status = cq->status, .opcode = ibv_wc_read_opcode(cq),
			.qp_num = ibv_wc_read_qp_num(cq), .imm_data = ibv_wc_read_imm_data(cq),
		});
	CHECK(error == ENOENT);
	if (count)
		ibv_end_poll(cq);
	return count;
}

static int poll_list(struct ibv_cq_ex *cq, int limit)
{
	struct ibv_wc list[MAX_POLL];
	int count = ibv_poll_cq(ibv_cq_ex_to_cq(cq), limit, list);

	CHECK(count >= 0);
	for (int i = 0; i < count; i++)
		account(&list[i]);
	return count;
}

/* Says whether the CQ may have more. */
static bool poll_some(struct ibv_cq_ex *cq, unsigned *dice)
{
	int limit = 1 + rand_r(dice) % (rand_r(dice) % 2 ? 2 : MAX_POLL);

	pthread_rwlock_rdlock(&numbers);
	int count = (rand_r(dice) % 2 ? poll_session : poll_list)(cq, limit);

	pthread_rwlock_unlock(&numbers);
	return count == limit;
}

static void *sleep_on_events(void *index)
{
	struct ibv_cq_ex *cq = cqs[(uintptr_t)index];
	struct ibv_cq *plain = ibv_cq_ex_to_cq(cq);
	unsigned dice = seed + 100 + (uintptr_t)index;

	for (;;) {
		CHECK(!ibv_req_notify_cq(plain, 0) && (rand_r(&dice) % 2 || !ibv_req_notify_cq(plain, 1)));
		while (poll_some(cq, &dice))
			;
		if (sleepers_stop)
			return NULL;
		bool event_came = is_readable(cq->channel->fd, PATIENCE_MS);

		CHECK(event_came);
		wait_for_event(&(struct host){ .channel = cq->channel, .cq = plain });
		events++;
		/* Time for the CQ to fill. */
		if (rand_r(&dice) % 4 == 0)
			usleep(rand_r(&dice) % 5000);
	}
}

static void *sweep(void *unused)
{
	for (unsigned dice = seed + 200; !sweeper_stops; usleep(rand_r(&dice) % 3000))
		poll_some(cqs[rand_r(&dice) % CQS], &dice);
	return unused;
}

static struct ibv_qp *create_looped(struct ibv_cq_ex *receive_cq, struct ibv_srq *shared)
{
	struct ibv_qp_init_attr attr = {
		.send_cq = ibv_cq_ex_to_cq(cqs[SEND_CQ]), .recv_cq = ibv_cq_ex_to_cq(receive_cq), .srq = shared,
		.cap = { SEND_DEPTH, RECEIVE_DEPTH, 1, 1, 0 }, .qp_type = IBV_QPT_RC,
	};
	struct ibv_qp *qp = ibv_create_qp(host.pd, &attr);

	CHECK(qp);
	pthread_rwlock_wrlock(&numbers);
	*owner_of(qp->qp_num) = (struct owner){ .serial = ++serials };
	pthread_rwlock_unlock(&numbers);
	connect_qp(qp, connection_to(host.gid, qp->qp_num));
	return qp;
}

static void fill(struct ibv_qp *qp, unsigned *dice)
{
	uint32_t serial = owner_of(qp->qp_num)->serial;
	int error = ENOMEM;

	while (!qp->srq && !(error = post_receive(qp, serial)))
		;
	CHECK(error == ENOMEM);
	while (!(error = post_send(qp, serial, rand_r(dice) % 64 ? 8 : LONG_MESSAGE)))
		;
	CHECK(error == ENOMEM);
}

/* Verbs gives a shared receive back only by a completion, so such a QP is flushed before it goes. */
static void drain(struct ibv_qp *qp, struct ibv_cq_ex *receive_cq, unsigned *dice)
{
	struct owner *owner = owner_of(qp->qp_num);

	owner->may_flush = true;
	CHECK(!move_qp(qp, (struct ibv_qp_attr){ 0 }, IBV_QPS_ERR, IBV_QP_STATE));
	while (post_send(qp, MARKER | owner->serial, 0))
		usleep(POLL_PAUSE_US);
	while (!owner->saw_marker)
		usleep(POLL_PAUSE_US);
	/* The card flushes both sides in one step, which is over when it answers. */
	CHECK(!ibv_query_qp(qp, &(struct ibv_qp_attr){ 0 }, IBV_QP_STATE, &(struct ibv_qp_init_attr){ 0 }));
	while (poll_some(receive_cq, dice))
		;
}

static void *work(void *index)
{
	struct ibv_cq_ex *receive_cq = cqs[(uintptr_t)index % 2];

	for (unsigned dice = seed + (uintptr_t)index; !workers_stop;) {
		struct ibv_qp *own = create_looped(receive_cq, NULL), *sharing = create_looped(receive_cq, srq);

		for (int rounds = rand_r(&dice) % 64; rounds >= 0; rounds--) {
			usleep(POLL_PAUSE_US);
			fill(own, &dice), fill(sharing, &dice);
		}
		CHECK(!ibv_destroy_qp(own));
		drain(sharing, receive_cq, &dice);
		CHECK(!ibv_destroy_qp(sharing));
	}
	return NULL;
}

/* Empties the SRQ, whose every receive must complete once more. */
static void take_every_share(void)
{
	struct ibv_qp *qp = create_looped(cqs[0], srq);
	unsigned long due = completions + 2 * SRQ_DEPTH;

	reposts = false;
	for (int sent = 0, naps = 0; completions < due; naps++, usleep(1000)) {
		CHECK(naps < PATIENCE_MS);
		while (sent < SRQ_DEPTH && !post_send(qp, owner_of(qp->qp_num)->serial, 0))
			sent++;
		poll_list(cqs[0], MAX_POLL), poll_list(cqs[SEND_CQ], MAX_POLL);
	}
	for (int i = 0; i < SRQ_DEPTH; i++)
		CHECK(!is_posted[i]);
}

static pthread_t start(void *(*body)(void *), uintptr_t index)
{
	pthread_t thread;

	CHECK(!pthread_create(&thread, NULL, body, (void *)index));
	return thread;
}

int main(int argc, char **argv)
{
	pthread_t workers[WORKERS], sleepers[CQS], sweeper;
	int seconds;

	CHECK(argc == 3 && sscanf(argv[1], "%d", &seconds) == 1 && sscanf(argv[2], "%u", &seed) == 1);
	host = open_host(LONG_MESSAGE);
	for (int i = 0; i < CQS; i++) {
		struct ibv_cq_init_attr_ex attr = {
			.cqe = i == SEND_CQ ? WORKERS * 2 * SEND_DEPTH : i ? RECEIVE_CQ_DEPTH : 1,
			.channel = ibv_create_comp_channel(host.context), .wc_flags = IBV_WC_EX_WITH_IMM | IBV_WC_EX_WITH_QP_NUM,
		};

		CHECK(cqs[i] = ibv_create_cq_ex(host.context, &attr));
	}
	CHECK(!ibv_resize_cq(ibv_cq_ex_to_cq(cqs[0]), RECEIVE_CQ_DEPTH) && cqs[0]->cqe == RECEIVE_CQ_DEPTH);
	CHECK(srq = ibv_create_srq(host.pd, &(struct ibv_srq_init_attr){ .attr = { SRQ_DEPTH, 1, 0 } }));
	for (int i = 0; i < SRQ_DEPTH; i++)
		share(i);
	for (int i = 0; i < CQS; i++)
		sleepers[i] = start(sleep_on_events, i);
	for (int i = 0; i < WORKERS; i++)
		workers[i] = start(work, i);
	sweeper = start(sweep, 0);

	bool overflowed = is_readable(host.context->async_fd, 1000 * seconds);

	CHECK(!overflowed);
	workers_stop = true;
	for (int i = 0; i < WORKERS; i++)
		CHECK(!pthread_join(workers[i], NULL));
	sweeper_stops = true;
	CHECK(!pthread_join(sweeper, NULL));
	/* Only an event can wake a sleeper for this last message. */
	sleepers_stop = true;
	for (int i = 0; i < CQS; i++) {
		struct ibv_qp *qp = create_looped(cqs[i % 2], NULL);
		uint32_t serial = owner_of(qp->qp_num)->serial;

		CHECK(!post_receive(qp, serial) && !post_send(qp, serial, 0) && !pthread_join(sleepers[i], NULL));
		CHECK(!ibv_destroy_qp(qp));
	}
	take_every_share();
	CHECK(!is_readable(host.context->async_fd, 0));
	printf("%u QPs, %lu completions, %lu events, %lu shared receives flushed in mid-message\n",
	       serials, completions, events, flushed_shares);
	return 0;
}
