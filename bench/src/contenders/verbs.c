/* The verbs side of the benchmark. contenders.rs says what each function does. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <infiniband/verbs.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

#define REQUIRE(condition) (__builtin_expect(!!(condition), 1) ? (void)0 : give_up(#condition))
#define INLINED static inline __attribute__((always_inline))

enum { MAX_LIST = 32, MAX_QPS = 8192, MAX_SGES = 4, PIECE_STRIDE = 64, MESSAGE_SIZE = 64 };
/* NUMBER stands for any immediate value, operand or SRQ number. */
enum { KEY = 0x100, REMOTE_ADDRESS = 0x1000, NUMBER = 1 };

struct qp_spec { uint32_t depth, sges, inline_size; bool shared, xrc; };
struct shape { uint8_t opcode, pieces; bool is_inline, xrc, signaled; uint8_t lengths[MAX_SGES]; };
struct sends { uint32_t list; struct shape shape; };
struct receives { uint32_t list, sges; };

struct bench {
	struct ibv_context *context;
	struct ibv_pd *pd;
	struct ibv_cq *cq;
	/* Null for the classic verbs. */
	struct ibv_cq_ex *cq_ex;
	struct ibv_srq *srq;
	size_t qp_count;
	bool lock_polls;
	struct ibv_qp *qps[MAX_QPS];
	/* Far from the fields that every call reads. */
	pthread_spinlock_t poll_lock;
};

static char payload[MAX_SGES * PIECE_STRIDE];

#define SGE(index) { (uintptr_t)payload + (index) * PIECE_STRIDE, MESSAGE_SIZE, KEY }
static struct ibv_sge buffers[MAX_SGES] = { SGE(0), SGE(1), SGE(2), SGE(3) };

static _Noreturn void give_up(const char *condition)
{
	fprintf(stderr, "the benchmark needs %s (errno: %m)\n", condition);
	exit(EXIT_FAILURE);
}

struct bench *bench_open(uint32_t cq_depth, bool extended, bool thread_domain, bool lock_polls)
{
	struct bench *b = calloc(1, sizeof *b);
	struct ibv_device **devices = ibv_get_device_list(NULL);

	REQUIRE(b && devices && *devices);
	REQUIRE(b->context = ibv_open_device(*devices));
	REQUIRE(b->pd = ibv_alloc_pd(b->context));
	REQUIRE(!pthread_spin_init(&b->poll_lock, PTHREAD_PROCESS_PRIVATE));
	b->lock_polls = lock_polls;
	if (!extended) {
		REQUIRE(b->cq = ibv_create_cq(b->context, cq_depth, NULL, NULL, 0));
		return b;
	}
	struct ibv_cq_init_attr_ex cq = { .cqe = cq_depth };

	if (thread_domain) {
		struct ibv_parent_domain_init_attr parent = { .pd = b->pd };

		REQUIRE(parent.td = ibv_alloc_td(b->context, &(struct ibv_td_init_attr){ 0 }));
		REQUIRE(cq.parent_domain = b->pd = ibv_alloc_parent_domain(b->context, &parent));
		cq.comp_mask = IBV_CQ_INIT_ATTR_MASK_PD;
	}
	REQUIRE(b->cq_ex = ibv_create_cq_ex(b->context, &cq));
	b->cq = ibv_cq_ex_to_cq(b->cq_ex);
	return b;
}

const char *bench_provider(struct bench *b)
{
	Dl_info file;

	REQUIRE(dladdr(b->context->ops.poll_cq, &file));
	return file.dli_fname;
}

void bench_add_qp(struct bench *b, struct qp_spec spec)
{
	if (spec.shared)
		REQUIRE(b->srq = ibv_create_srq(b->pd, &(struct ibv_srq_init_attr){ .attr = { spec.depth, spec.sges, 0 } }));
	struct ibv_qp_init_attr_ex init = {
		.qp_type = spec.xrc ? IBV_QPT_XRC_SEND : IBV_QPT_RC,
		.pd = b->pd, .send_cq = b->cq, .recv_cq = b->cq, .srq = b->srq,
		.cap = { spec.depth, spec.depth, spec.sges, spec.sges, spec.inline_size },
		.comp_mask = IBV_QP_INIT_ATTR_PD | (b->cq_ex ? IBV_QP_INIT_ATTR_SEND_OPS_FLAGS : 0),
		.send_ops_flags = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM | IBV_QP_EX_WITH_SEND_WITH_INV |
			IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM | IBV_QP_EX_WITH_RDMA_READ |
			IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP | IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD,
	};
	struct ibv_qp *qp = ibv_create_qp_ex(b->context, &init);

	REQUIRE(qp && b->qp_count < MAX_QPS);
	b->qps[b->qp_count++] = qp;
	/* The stand-in kernel wants no attribute but the state. */
	for (struct ibv_qp_attr attr = { .qp_state = IBV_QPS_INIT }; attr.qp_state <= IBV_QPS_RTS; attr.qp_state++)
		REQUIRE(!ibv_modify_qp(qp, &attr, IBV_QP_STATE));
}

void bench_remove_last_qp(struct bench *b)
{
	REQUIRE(b->qp_count && !ibv_destroy_qp(b->qps[--b->qp_count]));
}

/* A program calls ibv_qp_to_qp_ex once, and it gives the same address. */
INLINED struct ibv_qp_ex *extended_qp(struct bench *b, size_t index)
{
	return (struct ibv_qp_ex *)b->qps[index];
}

INLINED void add_extended(struct ibv_qp_ex *qp, uint64_t id, struct shape shape, bool signaled)
{
	qp->wr_id = id;
	qp->wr_flags = signaled ? IBV_SEND_SIGNALED : 0;
	switch (shape.opcode) {
	case IBV_WR_RDMA_WRITE: ibv_wr_rdma_write(qp, KEY, REMOTE_ADDRESS); break;
	case IBV_WR_RDMA_WRITE_WITH_IMM: ibv_wr_rdma_write_imm(qp, KEY, REMOTE_ADDRESS, NUMBER); break;
	case IBV_WR_SEND: ibv_wr_send(qp); break;
	case IBV_WR_SEND_WITH_IMM: ibv_wr_send_imm(qp, NUMBER); break;
	case IBV_WR_RDMA_READ: ibv_wr_rdma_read(qp, KEY, REMOTE_ADDRESS); break;
	case IBV_WR_ATOMIC_CMP_AND_SWP: ibv_wr_atomic_cmp_swp(qp, KEY, REMOTE_ADDRESS, NUMBER, NUMBER); break;
	case IBV_WR_ATOMIC_FETCH_AND_ADD: ibv_wr_atomic_fetch_add(qp, KEY, REMOTE_ADDRESS, NUMBER); break;
	case IBV_WR_SEND_WITH_INV: ibv_wr_send_inv(qp, NUMBER); break;
	default: give_up("a known opcode");
	}
	if (shape.xrc)
		ibv_wr_set_xrc_srqn(qp, NUMBER);
	if (!shape.is_inline && shape.pieces == 1) {
		ibv_wr_set_sge(qp, KEY, (uintptr_t)payload, MESSAGE_SIZE);
	} else if (!shape.is_inline) {
		ibv_wr_set_sge_list(qp, shape.pieces, buffers);
	} else if (shape.pieces == 1) {
		ibv_wr_set_inline_data(qp, payload, shape.lengths[0]);
	} else {
		struct ibv_data_buf pieces[MAX_SGES];

		for (int i = 0; i < shape.pieces; i++)
			pieces[i] = (struct ibv_data_buf){ payload + i * PIECE_STRIDE, shape.lengths[i] };
		ibv_wr_set_inline_data_list(qp, shape.pieces, pieces);
	}
}

/* Fills all but `next`. Inline pieces go in `pieces`, which must last until the post. */
INLINED void fill_classic(struct ibv_send_wr *request, struct ibv_sge *pieces, uint64_t id, struct shape shape, bool signaled)
{
	request->wr_id = id;
	request->opcode = shape.opcode;
	request->send_flags = (signaled ? IBV_SEND_SIGNALED : 0) | (shape.is_inline ? IBV_SEND_INLINE : 0);
	request->imm_data = NUMBER;
	request->qp_type.xrc.remote_srqn = NUMBER;
	request->num_sge = shape.pieces;
	request->sg_list = shape.is_inline ? pieces : buffers;
	if (shape.is_inline)
		for (int i = 0; i < shape.pieces; i++)
			pieces[i] = (struct ibv_sge){ (uintptr_t)payload + i * PIECE_STRIDE, shape.lengths[i], 0 };
	if (shape.opcode == IBV_WR_ATOMIC_CMP_AND_SWP || shape.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD)
		request->wr.atomic = (typeof(request->wr.atomic)){ REMOTE_ADDRESS, NUMBER, NUMBER, KEY };
	else
		request->wr.rdma = (typeof(request->wr.rdma)){ REMOTE_ADDRESS, KEY };
}

INLINED void post_like(struct bench *b, size_t first, size_t end, uint32_t lists, uint32_t list, struct shape shape)
{
	struct ibv_send_wr requests[MAX_LIST], *refused;
	struct ibv_sge pieces[MAX_SGES];

	if (b->cq_ex) {
		for (size_t index = first; index < end; index++) {
			struct ibv_qp_ex *qp = extended_qp(b, index);

			for (uint32_t lists_left = lists; lists_left--;) {
				ibv_wr_start(qp);
				for (uint32_t left = list; left--;)
					add_extended(qp, left, shape, shape.signaled || !left);
				REQUIRE(!ibv_wr_complete(qp));
			}
		}
		return;
	}
	for (uint32_t i = 0; i < list; i++) {
		fill_classic(&requests[i], pieces, i, shape, shape.signaled || i + 1 == list);
		requests[i].next = i + 1 == list ? NULL : &requests[i + 1];
	}
	for (size_t qp = first; qp < end; qp++)
		for (uint32_t left = lists; left--;)
			REQUIRE(!ibv_post_send(b->qps[qp], requests, &refused));
}

void bench_post_sends(struct bench *b, size_t first, size_t end, uint32_t lists, struct sends sends)
{
	struct shape s = sends.shape;

	REQUIRE(end <= b->qp_count && sends.list <= MAX_LIST);
	/* The loops of Shape::as_constant. The assignments are for the compiler, and change nothing. */
#define LOOP(OPCODE, PIECES, INLINE, XRC) \
	if (s.opcode == OPCODE && s.pieces == PIECES && s.is_inline == INLINE && s.xrc == XRC) { \
		s.opcode = OPCODE, s.pieces = PIECES, s.is_inline = INLINE, s.xrc = XRC; \
		return post_like(b, first, end, lists, sends.list, s); \
	}
	LOOP(IBV_WR_SEND, 1, false, false)
	LOOP(IBV_WR_RDMA_WRITE, 1, false, false)
	LOOP(IBV_WR_RDMA_READ, 1, false, false)
	LOOP(IBV_WR_ATOMIC_FETCH_AND_ADD, 1, false, false)
	LOOP(IBV_WR_RDMA_WRITE_WITH_IMM, 0, false, false)
	LOOP(IBV_WR_SEND, 2, false, false)
	LOOP(IBV_WR_RDMA_WRITE, 4, false, false)
	LOOP(IBV_WR_SEND, 1, false, true)
	LOOP(IBV_WR_SEND, 1, true, false)
	LOOP(IBV_WR_SEND, 2, true, false)
	LOOP(IBV_WR_RDMA_WRITE, 1, true, false)
	give_up("a loop for each shape");
}

void bench_post_mix(struct bench *b, const struct shape *shapes, size_t count, uint32_t list)
{
	struct ibv_send_wr requests[MAX_LIST], *refused;
	struct ibv_sge pieces[MAX_LIST][MAX_SGES];
	const struct shape *end = shapes + count;

	REQUIRE(b->qp_count && list && list <= MAX_LIST && count % list == 0);
	if (b->cq_ex) {
		for (struct ibv_qp_ex *qp = extended_qp(b, 0); shapes < end; shapes += list) {
			ibv_wr_start(qp);
			for (uint32_t i = 0; i < list; i++)
				add_extended(qp, i, shapes[i], shapes[i].signaled);
			REQUIRE(!ibv_wr_complete(qp));
		}
		return;
	}
	for (uint32_t i = 0; i < list; i++)
		requests[i].next = i + 1 == list ? NULL : &requests[i + 1];
	for (; shapes < end; shapes += list) {
		for (uint32_t i = 0; i < list; i++)
			fill_classic(&requests[i], pieces[i], i, shapes[i], shapes[i].signaled);
		REQUIRE(!ibv_post_send(*b->qps, requests, &refused));
	}
}

void bench_post_receives(struct bench *b, uint32_t lists, struct receives receives)
{
	struct ibv_recv_wr requests[MAX_LIST], *refused;
	struct ibv_srq *srq = b->srq;

	REQUIRE(b->qp_count && receives.list <= MAX_LIST && receives.sges <= MAX_SGES);
	for (uint32_t i = 0; i < receives.list; i++)
		requests[i] = (struct ibv_recv_wr){ i, i + 1 == receives.list ? NULL : &requests[i + 1], buffers, receives.sges };
	while (lists--)
		REQUIRE(!(srq ? ibv_post_srq_recv(srq, requests, &refused) : ibv_post_recv(*b->qps, requests, &refused)));
}

INLINED uint32_t poll_extended(struct ibv_cq_ex *cq, uint32_t at_once, enum ibv_wc_status status)
{
	struct ibv_poll_cq_attr attr = { 0 };
	uint32_t found = 0;

	REQUIRE(!ibv_start_poll(cq, &attr));
	do
		REQUIRE(cq->status == status);
	while (++found < at_once && !ibv_next_poll(cq));
	ibv_end_poll(cq);
	return found;
}

INLINED uint32_t poll_classic(struct ibv_cq *cq, uint32_t at_once, enum ibv_wc_status status)
{
	struct ibv_wc completions[MAX_LIST];
	int found = ibv_poll_cq(cq, at_once, completions);

	REQUIRE(found > 0);
	for (int i = 0; i < found; i++)
		REQUIRE(completions[i].status == status);
	return found;
}

void bench_poll(struct bench *b, uint32_t total, uint32_t at_once, bool flushed)
{
	enum ibv_wc_status status = flushed ? IBV_WC_WR_FLUSH_ERR : IBV_WC_SUCCESS;

	REQUIRE(at_once <= MAX_LIST);
	if (b->lock_polls)
		pthread_spin_lock(&b->poll_lock);
	while (total) {
		uint32_t limit = total < at_once ? total : at_once;

		total -= b->cq_ex ? poll_extended(b->cq_ex, limit, status) : poll_classic(b->cq, limit, status);
	}
	if (b->lock_polls)
		pthread_spin_unlock(&b->poll_lock);
}

void bench_serve(struct bench *b, uint32_t turns)
{
	const struct shape shape = { .opcode = IBV_WR_SEND, .pieces = 2 };
	struct ibv_recv_wr receive = { .sg_list = buffers, .num_sge = 1 }, *refused_receive;
	struct ibv_send_wr answer = { 0 }, *refused_answer;
	struct ibv_qp_ex *qp_ex = extended_qp(b, 0);
	struct ibv_qp *qp = *b->qps;

	REQUIRE(b->qp_count);
	fill_classic(&answer, NULL, 0, shape, true);
	if (b->cq_ex)
		while (turns--) {
			poll_extended(b->cq_ex, 1, IBV_WC_SUCCESS);
			REQUIRE(!ibv_post_recv(qp, &receive, &refused_receive));
			ibv_wr_start(qp_ex);
			add_extended(qp_ex, 0, shape, true);
			REQUIRE(!ibv_wr_complete(qp_ex));
		}
	else
		while (turns--) {
			poll_classic(b->cq, 1, IBV_WC_SUCCESS);
			REQUIRE(!ibv_post_recv(qp, &receive, &refused_receive));
			REQUIRE(!ibv_post_send(qp, &answer, &refused_answer));
		}
}

void bench_poll_empty(struct bench *b, uint32_t times)
{
	struct ibv_poll_cq_attr attr = { 0 };
	struct ibv_cq_ex *cq_ex = b->cq_ex;
	struct ibv_cq *cq = b->cq;
	struct ibv_wc completion;

	if (cq_ex)
		while (times--)
			REQUIRE(ibv_start_poll(cq_ex, &attr) == ENOENT);
	else
		while (times--)
			REQUIRE(!ibv_poll_cq(cq, 1, &completion));
}
