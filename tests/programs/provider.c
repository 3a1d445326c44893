/* What our provider promises beyond the stock one: refusals, true limits, and the extended verbs. */
#include "verbs.h"
#include <malloc.h>
#include <pthread.h>
#include <stdatomic.h>

enum { BUFFER_SIZE = 4096, MESSAGE = 64, ONE_PAGE_CQ = 127, ALL_OPS = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_RDMA_WRITE };

static struct host host;

static struct ibv_sge sge_at(size_t offset, uint32_t length)
{
	return (struct ibv_sge){ (uintptr_t)host.mr->addr + offset, length, host.mr->lkey };
}

static struct ibv_qp *looped(struct ibv_qp *qp)
{
	connect_qp(qp, connection_to(host.gid, qp->qp_num));
	return qp;
}

static struct ibv_send_wr write_request(uint64_t id, struct ibv_sge *sge)
{
	return (struct ibv_send_wr){
		.wr_id = id, .sg_list = sge, .num_sge = 1, .opcode = IBV_WR_RDMA_WRITE, .send_flags = IBV_SEND_SIGNALED,
		.wr.rdma = { (uintptr_t)host.mr->addr + BUFFER_SIZE / 2, host.mr->rkey },
	};
}

static struct ibv_qp_ex *create_extended(struct ibv_pd *pd, struct ibv_cq *cq, uint64_t operations)
{
	struct ibv_qp_init_attr_ex attr = {
		.send_cq = cq, .recv_cq = cq, .cap = CAPACITY, .qp_type = IBV_QPT_RC, .pd = pd,
		.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS, .send_ops_flags = operations,
	};
	struct ibv_qp *qp = ibv_create_qp_ex(host.context, &attr);

	return qp ? ibv_qp_to_qp_ex(looped(qp)) : NULL;
}

static void add_write(struct ibv_qp_ex *qp, uint64_t id)
{
	qp->wr_id = id;
	qp->wr_flags = IBV_SEND_SIGNALED;
	ibv_wr_rdma_write(qp, host.mr->rkey, (uintptr_t)host.mr->addr + BUFFER_SIZE / 2);
	ibv_wr_set_sge(qp, host.mr->lkey, (uintptr_t)host.mr->addr, MESSAGE);
}

static void start_when_ready(struct ibv_cq_ex *cq)
{
	int error;

	while ((error = ibv_start_poll(cq, &(struct ibv_poll_cq_attr){ 0 })) == ENOENT)
		usleep(POLL_PAUSE_US);
	CHECK(!error);
}

/* Each bad request follows a good one, which must still be posted. */
static void refused_sends(void)
{
	struct ibv_qp *qp = looped(create_rc(&host, NULL));
	struct ibv_sge sge = sge_at(0, MESSAGE), five[5] = { 0 }, short_word = sge_at(0, 4), nowhere = { 0, 1, 0 };
	struct ibv_sge too_long[] = { { 1, 1u << 31, 0 }, { 1, 1, 0 } }, wraps[] = { { 1, UINT32_MAX, 0 }, { 1, 2, 0 } };
	const struct { struct ibv_send_wr request; int error; } cases[] = {
		{ { .opcode = 0x55 }, EINVAL },
		{ { .opcode = IBV_WR_BIND_MW }, EOPNOTSUPP },
		{ { .opcode = IBV_WR_LOCAL_INV }, EOPNOTSUPP },
		{ { .opcode = IBV_WR_LOCAL_INV, .num_sge = 5 }, EOPNOTSUPP },
		{ { .opcode = IBV_WR_SEND, .sg_list = five, .num_sge = 5 }, EINVAL },
		{ { .opcode = IBV_WR_SEND, .sg_list = five, .num_sge = -1 }, EINVAL },
		{ { .opcode = IBV_WR_SEND, .num_sge = 1 }, EINVAL },
		{ { .opcode = IBV_WR_SEND, .sg_list = too_long, .num_sge = 2 }, EINVAL },
		{ { .opcode = IBV_WR_SEND, .sg_list = wraps, .num_sge = 2, .send_flags = IBV_SEND_INLINE }, EINVAL },
		{ { .opcode = IBV_WR_SEND, .sg_list = &nowhere, .num_sge = 1, .send_flags = IBV_SEND_INLINE }, EINVAL },
		{ { .opcode = IBV_WR_ATOMIC_FETCH_AND_ADD, .sg_list = &short_word, .num_sge = 1 }, EINVAL },
	};

	for (size_t i = 0; i < COUNT(cases); i++) {
		struct ibv_send_wr good = write_request(i, &sge), bad = cases[i].request, *blamed;

		good.next = &bad;
		CHECK(ibv_post_send(qp, &good, &blamed) == cases[i].error && blamed == &bad);
		struct ibv_wc wc = poll_completion(host.cq);

		CHECK(wc.wr_id == i && wc.status == IBV_WC_SUCCESS);
	}
}

static void refused_receives(void)
{
	struct ibv_qp *qp = create_rc(&host, NULL);
	struct ibv_sge sge = sge_at(0, MESSAGE), wide = { sge.addr, MESSAGE, 1u << 26 };
	struct ibv_recv_wr good = { .sg_list = &sge, .num_sge = 1 }, bad = { .sg_list = &wide, .num_sge = 1 }, *blamed;

	CHECK(ibv_post_recv(qp, &good, &blamed) == EINVAL && blamed == &good);
	CHECK(ibv_post_recv(looped(qp), &bad, &blamed) == EINVAL && blamed == &bad);
	CHECK(ibv_post_recv(looped(create_rc(&host, create_srq(&host, NULL))), &good, &blamed) == EINVAL);
	good.next = &good;
	CHECK(ibv_post_recv(qp, &good, &blamed) == ENOMEM);
	CHECK(!move_qp(qp, (struct ibv_qp_attr){ 0 }, IBV_QPS_ERR, IBV_QP_STATE));
	for (int i = 0; i < QUEUE_DEPTH; i++)
		CHECK(poll_completion(host.cq).status == IBV_WC_WR_FLUSH_ERR);
	CHECK(!ibv_poll_cq(host.cq, 1, &(struct ibv_wc){ 0 }));
}

static void absent_features(void)
{
	struct ibv_qp_init_attr attr = { .send_cq = host.cq, .recv_cq = host.cq, .cap = CAPACITY };
	struct ibv_cq_init_attr_ex stamped = { .cqe = 1, .wc_flags = IBV_WC_EX_WITH_COMPLETION_TIMESTAMP };

	for (attr.qp_type = IBV_QPT_UC; attr.qp_type <= IBV_QPT_UD; attr.qp_type++)
		CHECK(!ibv_create_qp(host.pd, &attr) && errno == EOPNOTSUPP);
	CHECK(!ibv_alloc_mw(host.pd, IBV_MW_TYPE_1) && errno == EOPNOTSUPP);
	CHECK(ibv_attach_mcast(create_rc(&host, NULL), &host.gid, 0) == EOPNOTSUPP);
	CHECK(!ibv_create_cq_ex(host.context, &stamped) && errno == EOPNOTSUPP);
	CHECK(!create_extended(host.pd, host.cq, IBV_QP_EX_WITH_BIND_MW) && errno == EOPNOTSUPP);
	CHECK(!ibv_qp_to_qp_ex(create_rc(&host, NULL)));
}

static void true_limits(void)
{
	struct ibv_device_attr_ex device;
	struct ibv_srq_attr srq;
	struct ibv_qp_attr attr;
	struct ibv_qp_init_attr init = { .send_cq = host.cq, .recv_cq = host.cq, .cap = { 5, 7, 1, 1, 40 }, .qp_type = IBV_QPT_RC };

	CHECK(!ibv_query_device_ex(host.context, NULL, &device) && device.phys_port_cnt_ex == 1);
	CHECK(device.orig_attr.max_srq_sge == MAX_SGES && !device.orig_attr.max_mw);
	CHECK(!ibv_create_cq(host.context, device.orig_attr.max_cqe + 1, NULL, NULL, 0) && errno == EINVAL);
	CHECK(!ibv_query_srq(create_srq(&host, NULL), &srq) && srq.max_wr == QUEUE_DEPTH && srq.max_sge == MAX_SGES);
	CHECK(!ibv_query_qp(ibv_create_qp(host.pd, &init), &attr, IBV_QP_CAP, &init) && !init.sq_sig_all);
	CHECK(attr.cap.max_send_wr == 5 && attr.cap.max_recv_wr == 7 && attr.cap.max_inline_data == 48);
	CHECK(!ibv_resize_cq(host.cq, 1) && host.cq->cqe >= 4 * QUEUE_DEPTH);
	CHECK(!ibv_resize_cq(host.cq, ONE_PAGE_CQ) && host.cq->cqe == ONE_PAGE_CQ);
	CHECK(ibv_resize_cq(host.cq, device.orig_attr.max_cqe + 1) == EINVAL && host.cq->cqe == ONE_PAGE_CQ);
	CHECK(ibv_resize_cq(host.cq, 0) == EINVAL);
}

static void batches_roll_back(void)
{
	struct ibv_qp_ex *qp = create_extended(host.pd, host.cq, ALL_OPS);

	ibv_wr_start(qp);
	add_write(qp, 1);
	ibv_wr_abort(qp);

	ibv_wr_start(qp);
	add_write(qp, 2);
	ibv_wr_send(qp);
	ibv_wr_set_inline_data(qp, host.mr->addr, MAX_INLINE + 1);
	add_write(qp, 3);
	CHECK(ibv_wr_complete(qp) == EINVAL);

	ibv_wr_start(qp);
	for (int i = 0; i <= QUEUE_DEPTH; i++)
		add_write(qp, 4);
	CHECK(ibv_wr_complete(qp) == ENOMEM);

	ibv_wr_start(qp);
	ibv_wr_local_inv(qp, 0);
	CHECK(ibv_wr_complete(qp) == EOPNOTSUPP);

	ibv_wr_start(qp);
	for (int i = 0; i < QUEUE_DEPTH; i++)
		add_write(qp, 100 + i);
	CHECK(!ibv_wr_complete(qp));
	for (unsigned i = 0; i < QUEUE_DEPTH; i++) {
		struct ibv_wc wc = poll_completion(host.cq);

		CHECK(wc.wr_id == 100 + i && wc.status == IBV_WC_SUCCESS);
	}
}

static void inline_lists(void)
{
	enum { PIECE = 7, MOST = MAX_INLINE / PIECE };
	struct ibv_qp_ex *qp = create_extended(host.pd, host.cq, ALL_OPS);
	uint8_t bytes[2 * PIECE * (MOST + 1)], *target = host.mr->addr;
	struct ibv_data_buf pieces[MOST + 1];

	for (size_t i = 0; i < sizeof bytes; i++)
		bytes[i] = i | 1;
	for (size_t i = 0; i < COUNT(pieces); i++)
		pieces[i] = (struct ibv_data_buf){ bytes + 2 * PIECE * i, PIECE };
	for (size_t count = 0; count <= MOST + 1; count++) {
		memset(target, 0, MAX_INLINE);
		ibv_wr_start(qp);
		qp->wr_flags = IBV_SEND_SIGNALED;
		ibv_wr_rdma_write(qp, host.mr->rkey, (uintptr_t)target);
		ibv_wr_set_inline_data_list(qp, count, count ? pieces : NULL);
		CHECK(ibv_wr_complete(qp) == (count > MOST ? EINVAL : 0));
		if (count > MOST)
			break;
		CHECK(poll_completion(host.cq).status == IBV_WC_SUCCESS && !target[count * PIECE]);
		for (size_t i = 0; i < count; i++)
			CHECK(!memcmp(target + i * PIECE, pieces[i].addr, PIECE));
	}
	/* A length that is short once it is cut to 32 bits, and data where a read needs buffers. */
	ibv_wr_start(qp);
	ibv_wr_send(qp);
	ibv_wr_set_inline_data(qp, bytes, (1ul << 32) + 1);
	CHECK(ibv_wr_complete(qp) == EINVAL);
	ibv_wr_start(qp);
	ibv_wr_rdma_read(qp, host.mr->rkey, (uintptr_t)target);
	ibv_wr_set_inline_data(qp, bytes, PIECE);
	CHECK(ibv_wr_complete(qp) == EINVAL);
}

static void inside_a_session(void)
{
	struct ibv_cq_init_attr_ex attr = { .cqe = QUEUE_DEPTH, .channel = host.channel, .wc_flags = IBV_WC_STANDARD_FLAGS };
	struct ibv_cq_ex *cq = ibv_create_cq_ex(host.context, &attr);

	host.cq = ibv_cq_ex_to_cq(cq);
	struct ibv_qp_ex *qp = create_extended(host.pd, host.cq, ALL_OPS);

	/* Neither failed start may keep the lock. */
	CHECK(ibv_start_poll(cq, &(struct ibv_poll_cq_attr){ 1 }) == EINVAL);
	CHECK(ibv_start_poll(cq, &(struct ibv_poll_cq_attr){ 0 }) == ENOENT);
	ibv_wr_start(qp);
	add_write(qp, 1);
	CHECK(!ibv_wr_complete(qp));
	start_when_ready(cq);
	CHECK(cq->wr_id == 1 && ibv_wc_read_opcode(cq) == IBV_WC_RDMA_WRITE && ibv_wc_read_byte_len(cq) == MESSAGE);
	CHECK(ibv_wc_read_qp_num(cq) == qp->qp_base.qp_num && !ibv_wc_read_slid(cq) && !ibv_wc_read_sl(cq));

	CHECK(!ibv_req_notify_cq(host.cq, 0) && !ibv_destroy_qp(create_rc(&host, NULL)));
	ibv_wr_start(qp);
	add_write(qp, 2);
	CHECK(!ibv_wr_complete(qp));
	wait_for_event(&host);
	CHECK(!ibv_next_poll(cq) && cq->wr_id == 2 && ibv_next_poll(cq) == ENOENT);
	ibv_end_poll(cq);
}

static atomic_int rings_held;
static atomic_bool churned;

static void *allocate_ring(struct ibv_pd *pd, void *context, size_t size, size_t alignment, uint64_t type)
{
	(void)pd, (void)type;
	CHECK(context == &rings_held);
	rings_held++;
	/* The provider must not count on zeros. */
	return memset(aligned_alloc(alignment, size), 0xff, size);
}

static void free_ring(struct ibv_pd *pd, void *context, void *ring, uint64_t type)
{
	(void)pd, (void)context, (void)type;
	rings_held--;
	free(ring);
}

static void *churn(void *unused)
{
	struct ibv_qp *qps[200];

	for (size_t i = 0; i < COUNT(qps); i++)
		qps[i] = create_rc(&host, NULL);
	for (size_t i = 0; i < COUNT(qps); i++)
		CHECK(!ibv_destroy_qp(qps[i]));
	churned = true;
	return unused;
}

/* One thread posts and polls with no locks, while another grows the CQ's table of QPs. */
static void thread_domain(void)
{
	struct ibv_td *td = ibv_alloc_td(host.context, &(struct ibv_td_init_attr){ 0 });
	struct ibv_parent_domain_init_attr parent = {
		host.pd, td, IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS | IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT,
		allocate_ring, free_ring, &rings_held,
	};
	struct ibv_pd *pd = ibv_alloc_parent_domain(host.context, &parent);
	struct ibv_cq_init_attr_ex attr = { .cqe = QUEUE_DEPTH, .comp_mask = IBV_CQ_INIT_ATTR_MASK_PD, .parent_domain = pd };
	struct ibv_cq_ex *cq = ibv_create_cq_ex(host.context, &attr);
	pthread_t thread;

	host.cq = ibv_cq_ex_to_cq(cq);
	struct ibv_qp_ex *qp = create_extended(pd, host.cq, ALL_OPS);

	CHECK(rings_held == 3 && !pthread_create(&thread, NULL, churn, NULL));
	for (uint64_t id = 0; !churned; id++) {
		ibv_wr_start(qp);
		add_write(qp, id);
		CHECK(!ibv_wr_complete(qp));
		start_when_ready(cq);
		CHECK(cq->wr_id == id && cq->status == IBV_WC_SUCCESS);
		ibv_end_poll(cq);
	}
	CHECK(!pthread_join(thread, NULL));
	CHECK(ibv_dealloc_td(td) == EBUSY && ibv_dealloc_pd(pd) == EBUSY);
	CHECK(!ibv_destroy_qp(&qp->qp_base) && !ibv_destroy_cq(host.cq) && !rings_held);
	CHECK(!ibv_dealloc_pd(pd) && !ibv_dealloc_td(td));
}

static int count_lines(const char *path, const char *text)
{
	FILE *file = fopen(path, "r");
	char line[512];
	int count = 0;

	CHECK(file);
	while (fgets(line, sizeof line, file))
		count += strstr(line, text) != NULL;
	fclose(file);
	return count;
}

/* Linux frees a context only when nothing of its device is mapped. */
static void closed_with_objects(void)
{
	static const char SHARED_AND_WRITE_ONLY[] = " -w-s ";

	create_rc(&host, NULL);
	CHECK(count_lines("/proc/self/maps", SHARED_AND_WRITE_ONLY) > 0);
	CHECK(!ibv_close_device(host.context));
	CHECK(count_lines("/proc/self/maps", SHARED_AND_WRITE_ONLY) == 0);
}

static void fork_safety(void)
{
	static const char NOT_COPIED[] = " dc ";
	int before = count_lines("/proc/self/smaps", NOT_COPIED);
	struct ibv_srq *srq;

	/* Mappings that touch and are alike merge, so keep this one's apart from earlier ones. */
	map_memory(BUFFER_SIZE, PROT_NONE);
	srq = ibv_create_srq(host.pd, &(struct ibv_srq_init_attr){ .attr = { 32767, MAX_SGES, 0 } });
	CHECK(srq && count_lines("/proc/self/smaps", NOT_COPIED) > before);
	CHECK(!ibv_destroy_srq(srq) && count_lines("/proc/self/smaps", NOT_COPIED) == before);
}

/* The verb fails while the handle is that of another live object, or of none. */
#define CHECK_REFUSED(object, fails, error)                                      \
	for (uint32_t own = (object)->handle, wrong = 0; wrong < 16; wrong++) {  \
		(object)->handle = wrong < 15 ? wrong : UINT32_MAX;              \
		CHECK((object)->handle == own || ((fails) && errno == (error))); \
		(object)->handle = own;                                          \
	}

static void wrong_handles(void)
{
	struct ibv_srq *srq = create_srq(&host, NULL);
	struct ibv_qp *bystander = looped(create_rc(&host, create_srq(&host, NULL))), *qp = looped(create_rc(&host, NULL));
	struct ibv_cq *cq = ibv_create_cq(host.context, 1, NULL, NULL, 0);
	struct ibv_pd *pd = ibv_alloc_pd(host.context);
	struct ibv_mr *mr = ibv_reg_mr(host.pd, &host, sizeof host, 0);
	struct ibv_qp_init_attr init = { NULL, host.cq, cq, srq, CAPACITY, IBV_QPT_RC, 0 };
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_ERR };
	struct ibv_srq_init_attr srq_attr = { .attr = { QUEUE_DEPTH, 1, 1 } };
	struct ibv_sge sge = sge_at(0, MESSAGE);
	struct ibv_send_wr request = write_request(1, &sge), *blamed;

	CHECK(!ibv_post_send(qp, &request, &blamed));
	CHECK_REFUSED(qp, ibv_modify_qp(qp, &attr, IBV_QP_STATE), EINVAL);
	CHECK_REFUSED(qp, ibv_query_qp(qp, &attr, IBV_QP_STATE, &init), EINVAL);
	CHECK_REFUSED(qp, ibv_destroy_qp(qp), ENOENT);
	CHECK_REFUSED(cq, ibv_resize_cq(cq, 1), EINVAL);
	CHECK_REFUSED(cq, !ibv_create_qp(host.pd, &init), EINVAL);
	CHECK_REFUSED(cq, ibv_destroy_cq(cq), ENOENT);
	CHECK_REFUSED(srq, ibv_modify_srq(srq, &srq_attr.attr, IBV_SRQ_LIMIT), EINVAL);
	CHECK_REFUSED(srq, ibv_query_srq(srq, &srq_attr.attr), EINVAL);
	CHECK_REFUSED(srq, !ibv_create_qp(host.pd, &init), EINVAL);
	CHECK_REFUSED(srq, ibv_destroy_srq(srq), ENOENT);
	CHECK_REFUSED(pd, !ibv_create_qp(pd, &init), EINVAL);
	CHECK_REFUSED(pd, !ibv_create_srq(pd, &srq_attr), EINVAL);
	CHECK_REFUSED(pd, !ibv_reg_mr(pd, &host, sizeof host, 0), EINVAL);
	CHECK_REFUSED(pd, ibv_dealloc_pd(pd), ENOENT);
	CHECK_REFUSED(mr, ibv_dereg_mr(mr), ENOENT);
	CHECK(!ibv_post_send(bystander, &request, &blamed));
	CHECK(poll_completion(host.cq).status == IBV_WC_SUCCESS && poll_completion(host.cq).status == IBV_WC_SUCCESS);
	CHECK(!ibv_destroy_qp(qp) && !ibv_destroy_cq(cq) && !ibv_destroy_srq(srq) && !ibv_dealloc_pd(pd) && !ibv_dereg_mr(mr));
}

static void post_write(struct ibv_qp *qp, uint64_t id)
{
	struct ibv_sge sge = sge_at(0, MESSAGE);
	struct ibv_send_wr request = write_request(id, &sge), *blamed;

	CHECK(!ibv_post_send(qp, &request, &blamed));
}

/* Each destroy flushes a receive, behind a completion that is never polled. */
static void stale_cqes_make_room(void)
{
	struct ibv_recv_wr receive = { 0 }, *blamed;

	CHECK(!ibv_req_notify_cq(host.cq, 0));
	post_write(looped(create_rc(&host, NULL)), 7);
	wait_for_event(&host);
	for (int i = 0; i < 3 * ONE_PAGE_CQ; i++) {
		struct ibv_qp *qp = looped(create_rc(&host, NULL));

		CHECK(!ibv_post_recv(qp, &receive, &blamed));
		CHECK(!move_qp(qp, (struct ibv_qp_attr){ 0 }, IBV_QPS_ERR, IBV_QP_STATE) && !ibv_destroy_qp(qp));
	}
	CHECK(!is_readable(host.context->async_fd, 0));
	CHECK(poll_completion(host.cq).wr_id == 7 && !ibv_poll_cq(host.cq, 1, &(struct ibv_wc){ 0 }));
}

/* The card naps when idle, and then sees only the last of several doorbells. A lost arm hangs. */
static void arms_are_kept(void)
{
	enum { IDLE_US = 20000 };
	struct ibv_qp *qp = looped(create_rc(&host, NULL));

	for (int round = 0; round < 10; round++) {
		usleep(IDLE_US);
		CHECK(!ibv_req_notify_cq(host.cq, 0) && !ibv_req_notify_cq(host.cq, 1));
		post_write(qp, 1);
		CHECK(is_readable(host.channel->fd, -1));

		usleep(IDLE_US);
		CHECK(!ibv_req_notify_cq(host.cq, 0));
		do
			wait_for_event(&host);
		while (is_readable(host.channel->fd, 0));
		CHECK(poll_completion(host.cq).wr_id == 1);
		post_write(qp, 2);
		wait_for_event(&host);
		CHECK(poll_completion(host.cq).wr_id == 2);
	}
}

static void *acknowledge_late(void *has_begun)
{
	usleep(800000);
	atomic_store((atomic_bool *)has_begun, true);
	ibv_ack_cq_events(host.cq, 1);
	return NULL;
}

static void destroy_waits_for_an_earlier_event(void)
{
	struct ibv_qp *qp = looped(create_rc(&host, NULL));
	atomic_bool has_begun = false;
	pthread_t thread;

	CHECK(!ibv_req_notify_cq(host.cq, 0));
	post_write(qp, 1);
	CHECK(!ibv_get_cq_event(host.channel, &(struct ibv_cq *){ 0 }, &(void *){ 0 }) && !ibv_destroy_qp(qp));
	CHECK(!pthread_create(&thread, NULL, acknowledge_late, &has_begun));
	CHECK(!ibv_destroy_cq(host.cq) && has_begun && !pthread_join(thread, NULL));
}

static void destroy_outlasts_the_event_of_a_flush(void)
{
	struct ibv_pd *parent = ibv_alloc_parent_domain(host.context, &(struct ibv_parent_domain_init_attr){ .pd = host.pd });
	struct ibv_cq_init_attr_ex attr = {
		.cqe = 2 * QUEUE_DEPTH, .channel = host.channel, .comp_mask = IBV_CQ_INIT_ATTR_MASK_PD, .parent_domain = parent,
	};

	CHECK(!ibv_destroy_cq(host.cq) && (host.cq = ibv_cq_ex_to_cq(ibv_create_cq_ex(host.context, &attr))));
	struct ibv_qp *qp = looped(create_rc(&host, NULL));
	struct ibv_recv_wr receive = { 0 }, *blamed;

	CHECK(!ibv_post_recv(qp, &receive, &blamed) && !ibv_req_notify_cq(host.cq, 0) && !ibv_destroy_qp(qp));
	CHECK(!ibv_get_cq_event(host.channel, &(struct ibv_cq *){ 0 }, &(void *){ 0 }) && !ibv_destroy_cq(host.cq));
	CHECK(!ibv_destroy_comp_channel(host.channel) && !ibv_dealloc_pd(parent));
	/* Freed memory is overwritten from here on. */
	CHECK(mallopt(M_PERTURB, 0xa5) && !ibv_close_device(host.context));
	/* What a thread that was only slow would go on to do. */
	CHECK(!ibv_req_notify_cq(host.cq, 0) && !ibv_poll_cq(host.cq, 1, &(struct ibv_wc){ 0 }));
	ibv_ack_cq_events(host.cq, 1);
}

static struct ibv_qp *create_deep(uint32_t depth)
{
	struct ibv_qp_init_attr attr = { NULL, host.cq, host.cq, NULL, { depth, 1, 1, 1, 0 }, IBV_QPT_RC, 0 };
	struct ibv_qp *qp = ibv_create_qp(host.pd, &attr);

	CHECK(qp);
	return looped(qp);
}

static void cq_grows_only_if_its_queues_fit(void)
{
	struct ibv_qp *fits = create_deep(ONE_PAGE_CQ - 1), *extra = create_deep(1);
	int depth = host.cq->cqe;

	CHECK(ibv_resize_cq(host.cq, 1000) == EOPNOTSUPP && host.cq->cqe == depth);
	CHECK(!ibv_destroy_qp(extra) && !ibv_resize_cq(host.cq, 1000) && host.cq->cqe >= 1000);
	CHECK(ibv_destroy_cq(host.cq) == EBUSY);
	for (int i = 0; i < ONE_PAGE_CQ - 1; i++)
		post_write(fits, i);
	post_write(extra = create_deep(1), ONE_PAGE_CQ);
	for (int i = 0; i < ONE_PAGE_CQ; i++)
		CHECK(poll_completion(host.cq).status == IBV_WC_SUCCESS);
	CHECK(!ibv_destroy_qp(fits) && ibv_destroy_cq(host.cq) == EBUSY && !ibv_destroy_qp(extra));
	close_host(&host);
}

static void grown_cq_is_armed_and_polled_as_one(void)
{
	enum { RINGS = 4 };
	struct ibv_qp *qps[RINGS];
	struct ibv_wc wcs[RINGS * QUEUE_DEPTH + 1];
	uint32_t seen = 0;

	for (int i = 0; i < RINGS; i++) {
		/* An arm from before a ring was there covers it. */
		CHECK(!ibv_req_notify_cq(host.cq, 0) && (!i || !ibv_resize_cq(host.cq, host.cq->cqe + 100)));
		post_write(qps[i] = create_deep(QUEUE_DEPTH), i);
		wait_for_event(&host);
		CHECK(poll_completion(host.cq).qp_num == qps[i]->qp_num);
	}
	for (int i = 0; i < RINGS; i++) {
		while (is_readable(host.channel->fd, 0))
			wait_for_event(&host);
		CHECK(!ibv_req_notify_cq(host.cq, 0));
		for (int k = 0; k < QUEUE_DEPTH; k++)
			post_write(qps[i], i);
		wait_for_event(&host);
	}
	/* Each request has a CQE by the time that the card answers the query. */
	for (int i = 0; i < RINGS; i++)
		CHECK(!move_qp(qps[i], (struct ibv_qp_attr){ 0 }, IBV_QPS_ERR, IBV_QP_STATE) &&
		      !ibv_query_qp(qps[i], &(struct ibv_qp_attr){ 0 }, IBV_QP_STATE, &(struct ibv_qp_init_attr){ 0 }));
	/* No ring waits for another to be empty. */
	for (int i = 0; i < RINGS; i++)
		seen |= 1 << poll_completion(host.cq).wr_id;
	CHECK(seen == (1 << RINGS) - 1);
	for (int left = RINGS * (QUEUE_DEPTH - 1); left; usleep(POLL_PAUSE_US))
		CHECK((left -= ibv_poll_cq(host.cq, COUNT(wcs), wcs)) >= 0);
	for (int i = 0; i < RINGS; i++)
		CHECK(!ibv_destroy_qp(qps[i]));
	close_host(&host);
}

enum { GROWING_QPS = 40, GROWING_DEPTH = 50 };

static void *grow_and_post(void *unused)
{
	for (int i = 1; i <= GROWING_QPS; i++) {
		CHECK(!ibv_resize_cq(host.cq, i * (GROWING_DEPTH + 1)));
		struct ibv_qp *qp = create_deep(GROWING_DEPTH);

		for (int k = 0; k < GROWING_DEPTH; k++)
			post_write(qp, 0);
	}
	return unused;
}

/* One thread grows the CQ before each new QP, as a storage target does, while another sleeps and polls. */
static void cq_grows_under_a_poller(void)
{
	for (uint32_t flags = 0; flags <= IBV_CREATE_CQ_ATTR_SINGLE_THREADED; flags++) {
		struct ibv_cq_ex *cq = ibv_create_cq_ex(host.context, &(struct ibv_cq_init_attr_ex){
			.cqe = 1, .channel = host.channel = ibv_create_comp_channel(host.context),
			.comp_mask = IBV_CQ_INIT_ATTR_MASK_FLAGS, .flags = flags });
		int left = GROWING_QPS * GROWING_DEPTH;
		pthread_t thread;

		host.cq = ibv_cq_ex_to_cq(cq);
		CHECK(!pthread_create(&thread, NULL, grow_and_post, NULL));
		for (;; wait_for_event(&host)) {
			CHECK(!ibv_req_notify_cq(host.cq, 0));
			if (!ibv_start_poll(cq, &(struct ibv_poll_cq_attr){ 0 })) {
				do
					CHECK(cq->status == IBV_WC_SUCCESS && left--);
				while (!ibv_next_poll(cq));
				ibv_end_poll(cq);
			}
			if (!left)
				break;
		}
		CHECK(!pthread_join(thread, NULL) && !is_readable(host.context->async_fd, 0));
	}
}

static void address_handles(void)
{
	struct ibv_pd *pd = ibv_alloc_pd(host.context);
	struct ibv_ah_attr good = connection_to(host.gid, 0).ah_attr, bad[] = { good, good, good };
	struct ibv_ah *ah = ibv_create_ah(pd, &good);

	bad[0].is_global = 0, bad[1].port_num++, bad[2].grh.sgid_index = 100;
	for (size_t i = 0; i < COUNT(bad); i++)
		CHECK(!ibv_create_ah(pd, &bad[i]) && errno == EINVAL);
	CHECK(ah && ah->pd == pd && ibv_dealloc_pd(pd) == EBUSY);
	CHECK(!ibv_destroy_ah(ah) && !ibv_dealloc_pd(pd));
}

static void *use_verbs_while_cancelled(void *finished)
{
	struct ibv_send_wr too_many = { .num_sge = MAX_SGES + 1 }, *blamed;
	struct ibv_qp *qp;

	pthread_cancel(pthread_self());
	qp = looped(create_rc(&host, NULL));
	*(bool *)finished = ibv_post_send(qp, &too_many, &blamed) == EINVAL && !ibv_destroy_qp(qp) &&
			    !ibv_dealloc_pd(ibv_alloc_pd(host.context));
	pthread_testcancel();
	return NULL;
}

static void pending_cancellation(void)
{
	pthread_t thread;
	bool finished = false;
	void *result;

	CHECK(!pthread_create(&thread, NULL, use_verbs_while_cancelled, &finished) && !pthread_join(thread, &result));
	CHECK(finished && result == PTHREAD_CANCELED);
}

int main(int argc, char **argv)
{
#define CASE(name) { #name, name }
	static const struct { const char *name; void (*run)(void); } CASES[] = {
		CASE(refused_sends), CASE(refused_receives), CASE(absent_features), CASE(true_limits),
		CASE(batches_roll_back), CASE(inside_a_session), CASE(thread_domain), CASE(closed_with_objects),
		CASE(fork_safety), CASE(wrong_handles), CASE(stale_cqes_make_room), CASE(arms_are_kept),
		CASE(pending_cancellation), CASE(cq_grows_only_if_its_queues_fit), CASE(grown_cq_is_armed_and_polled_as_one),
		CASE(cq_grows_under_a_poller), CASE(address_handles), CASE(destroy_waits_for_an_earlier_event),
		CASE(destroy_outlasts_the_event_of_a_flush), CASE(inline_lists),
	};

	CHECK(argc == 2 && !ibv_fork_init());
	for (size_t i = 0; i < COUNT(CASES); i++) {
		if (!strcmp(argv[1], CASES[i].name)) {
			host = open_host(BUFFER_SIZE);
			CASES[i].run();
			return EXIT_SUCCESS;
		}
	}
	fputs("no such case\n", stderr);
	return EXIT_FAILURE;
}
