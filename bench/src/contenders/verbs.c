/* The verbs side of the benchmark. contenders.rs says what each function does. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <infiniband/verbs.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

#define REQUIRE(condition) (__builtin_expect(!!(condition), 1) ? (void)0 : give_up(#condition))

enum { MAX_LIST = 32, MAX_QPS = 8192, MESSAGE_SIZE = 64, KEY = 0x100, REMOTE_ADDRESS = 0x1000 };

struct qp_spec { uint32_t depth, inline_size; bool shared; };
struct sends { uint32_t list, inline_size; bool write; };

struct bench {
	struct ibv_context *context;
	struct ibv_pd *pd;
	struct ibv_cq *cq;
	/* Null for the classic verbs. */
	struct ibv_cq_ex *cq_ex;
	struct ibv_srq *srq;
	size_t qp_count;
	struct ibv_qp *qps[MAX_QPS];
};

static char payload[256];

static _Noreturn void give_up(const char *condition)
{
	fprintf(stderr, "the benchmark needs %s (errno: %m)\n", condition);
	exit(EXIT_FAILURE);
}

struct bench *bench_open(uint32_t cq_depth, bool extended)
{
	struct bench *b = calloc(1, sizeof *b);
	struct ibv_device **devices = ibv_get_device_list(NULL);

	REQUIRE(b && devices && *devices);
	REQUIRE(b->context = ibv_open_device(*devices));
	REQUIRE(b->pd = ibv_alloc_pd(b->context));
	if (!extended) {
		REQUIRE(b->cq = ibv_create_cq(b->context, cq_depth, NULL, NULL, 0));
		return b;
	}
	struct ibv_parent_domain_init_attr parent = { .pd = b->pd };

	REQUIRE(parent.td = ibv_alloc_td(b->context, &(struct ibv_td_init_attr){ 0 }));
	REQUIRE(b->pd = ibv_alloc_parent_domain(b->context, &parent));
	struct ibv_cq_init_attr_ex cq = { .cqe = cq_depth, .comp_mask = IBV_CQ_INIT_ATTR_MASK_PD, .parent_domain = b->pd };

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
		REQUIRE(b->srq = ibv_create_srq(b->pd, &(struct ibv_srq_init_attr){ .attr = { spec.depth, 1, 0 } }));
	struct ibv_qp_init_attr_ex init = {
		.qp_type = IBV_QPT_RC, .pd = b->pd, .send_cq = b->cq, .recv_cq = b->cq, .srq = b->srq,
		.cap = { spec.depth, spec.depth, 1, 1, spec.inline_size },
		.comp_mask = IBV_QP_INIT_ATTR_PD | (b->cq_ex ? IBV_QP_INIT_ATTR_SEND_OPS_FLAGS : 0),
		.send_ops_flags = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_RDMA_WRITE,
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

static inline void post_extended(struct ibv_qp_ex *qp, struct sends sends)
{
	ibv_wr_start(qp);
	for (uint32_t left = sends.list; left--;) {
		qp->wr_id = left;
		qp->wr_flags = left ? 0 : IBV_SEND_SIGNALED;
		if (sends.write)
			ibv_wr_rdma_write(qp, KEY, REMOTE_ADDRESS);
		else
			ibv_wr_send(qp);
		if (sends.inline_size)
			ibv_wr_set_inline_data(qp, payload, sends.inline_size);
		else
			ibv_wr_set_sge(qp, KEY, (uintptr_t)payload, MESSAGE_SIZE);
	}
	REQUIRE(!ibv_wr_complete(qp));
}

void bench_post_sends(struct bench *b, size_t first, size_t end, uint32_t lists, struct sends sends)
{
	struct ibv_sge sge = { (uintptr_t)payload, sends.inline_size ?: MESSAGE_SIZE, KEY };
	struct ibv_send_wr requests[MAX_LIST], *refused;

	REQUIRE(end <= b->qp_count && sends.list <= MAX_LIST && sends.inline_size <= sizeof payload);
	if (b->cq_ex) {
		/* A program calls ibv_qp_to_qp_ex once, and it gives the same address. */
		for (size_t qp = first; qp < end; qp++)
			for (uint32_t left = lists; left--;)
				post_extended((struct ibv_qp_ex *)b->qps[qp], sends);
		return;
	}
	for (uint32_t i = 0; i < sends.list; i++) {
		bool last = i + 1 == sends.list;

		requests[i].wr_id = i;
		requests[i].next = last ? NULL : &requests[i + 1];
		requests[i].sg_list = &sge;
		requests[i].num_sge = 1;
		requests[i].opcode = sends.write ? IBV_WR_RDMA_WRITE : IBV_WR_SEND;
		requests[i].send_flags = (last ? IBV_SEND_SIGNALED : 0) | (sends.inline_size ? IBV_SEND_INLINE : 0);
		requests[i].wr.rdma.remote_addr = REMOTE_ADDRESS;
		requests[i].wr.rdma.rkey = KEY;
	}
	for (size_t qp = first; qp < end; qp++)
		for (uint32_t left = lists; left--;)
			REQUIRE(!ibv_post_send(b->qps[qp], requests, &refused));
}

void bench_post_receives(struct bench *b, uint32_t lists, uint32_t list)
{
	struct ibv_sge sge = { (uintptr_t)payload, MESSAGE_SIZE, KEY };
	struct ibv_recv_wr requests[MAX_LIST], *refused;
	struct ibv_srq *srq = b->srq;

	REQUIRE(b->qp_count && list <= MAX_LIST);
	for (uint32_t i = 0; i < list; i++)
		requests[i] = (struct ibv_recv_wr){ i, i + 1 == list ? NULL : &requests[i + 1], &sge, 1 };
	while (lists--)
		REQUIRE(!(srq ? ibv_post_srq_recv(srq, requests, &refused) : ibv_post_recv(*b->qps, requests, &refused)));
}

static inline uint32_t poll_extended(struct ibv_cq_ex *cq, uint32_t at_once)
{
	struct ibv_poll_cq_attr attr = { 0 };
	uint32_t found = 0;

	REQUIRE(!ibv_start_poll(cq, &attr));
	do
		REQUIRE(cq->status == IBV_WC_SUCCESS);
	while (++found < at_once && !ibv_next_poll(cq));
	ibv_end_poll(cq);
	return found;
}

static inline uint32_t poll_classic(struct ibv_cq *cq, uint32_t at_once)
{
	struct ibv_wc completions[MAX_LIST];
	int found = ibv_poll_cq(cq, at_once, completions);

	REQUIRE(found > 0);
	for (int i = 0; i < found; i++)
		REQUIRE(completions[i].status == IBV_WC_SUCCESS);
	return found;
}

void bench_poll(struct bench *b, uint32_t total, uint32_t at_once)
{
	REQUIRE(at_once <= MAX_LIST);
	for (uint32_t found = 0; found < total;)
		found += b->cq_ex ? poll_extended(b->cq_ex, at_once) : poll_classic(b->cq, at_once);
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
