/* cases NAME: one check, in one process, of the kernel's answers.
 * All but unmapped_region and limits hold for Linux's qedr as they do for `qedr run`. */
#include "cases.h"

static void set_state(struct ibv_qp *qp, enum ibv_qp_state state)
{
	CHECK(!move_qp(qp, (struct ibv_qp_attr){ 0 }, state, IBV_QP_STATE));
}

static void expect_async_event(enum ibv_event_type type, const void *object)
{
	struct ibv_async_event event;

	CHECK(!ibv_get_async_event(host.context, &event));
	CHECK(event.event_type == type && (void *)event.element.qp == object);
	ibv_ack_async_event(&event);
}

static void transitions(void)
{
	struct ibv_qp *qp = create_rc(&host, NULL);
	struct ibv_qp_attr good = connection_to(host.gid, qp->qp_num), bad = good, now;

	CHECK(move_qp(qp, good, IBV_QPS_RTR, TO_RTR) == EINVAL);
	CHECK(move_qp(qp, good, IBV_QPS_ERR, IBV_QP_STATE) == EINVAL);
	CHECK(move_qp(qp, good, IBV_QPS_INIT, TO_INIT & ~IBV_QP_PORT) == EINVAL);
	CHECK(move_qp(qp, good, IBV_QPS_INIT, TO_INIT | IBV_QP_SQ_PSN) == EINVAL);
	CHECK(!move_qp(qp, good, IBV_QPS_INIT, TO_INIT));
	bad.ah_attr.is_global = 0;
	CHECK(move_qp(qp, bad, IBV_QPS_RTR, TO_RTR) == EINVAL);
	CHECK(!move_qp(qp, good, IBV_QPS_RTR, TO_RTR));
	bad.max_rd_atomic = 33;
	CHECK(move_qp(qp, bad, IBV_QPS_RTS, TO_RTS) == EINVAL);
	CHECK(!move_qp(qp, good, IBV_QPS_RTS, TO_RTS));
	CHECK(!ibv_query_qp(qp, &now, TO_RTR | TO_RTS, &(struct ibv_qp_init_attr){ 0 }));
	CHECK(now.qp_state == IBV_QPS_RTS && now.path_mtu == good.path_mtu && now.sq_psn == FIRST_PSN);
	CHECK(now.timeout == good.timeout);
	CHECK(!move_qp(qp, good, IBV_QPS_SQD, IBV_QP_STATE | IBV_QP_EN_SQD_ASYNC_NOTIFY));
	expect_async_event(IBV_EVENT_SQ_DRAINED, qp);
}

/* The kernel garbles it, and only our provider puts it right. */
static void queried_gid(void)
{
	struct ibv_qp_attr now;

	CHECK(!ibv_query_qp(looped(create_rc(&host, NULL)), &now, IBV_QP_AV, &(struct ibv_qp_init_attr){ 0 }));
	CHECK(!memcmp(&now.ah_attr.grh.dgid, &host.gid, sizeof host.gid));
}

static void objects_in_use(void)
{
	struct ibv_srq *srq = create_srq(&host, NULL);
	struct ibv_qp *qp = create_rc(&host, srq);

	CHECK(ibv_destroy_cq(host.cq) == EBUSY && ibv_destroy_srq(srq) == EBUSY && ibv_dealloc_pd(host.pd) == EBUSY);
	round_trip(looped(qp));
	CHECK(!ibv_destroy_qp(qp) && !ibv_destroy_srq(srq));
	CHECK(ibv_dealloc_pd(host.pd) == EBUSY);
	close_host(&host);
}

static void unpinnable_memory(void)
{
	uint8_t *read_only = map_memory(BUFFER_SIZE, PROT_READ);

	CHECK(!ibv_reg_mr(host.pd, read_only, BUFFER_SIZE, IBV_ACCESS_LOCAL_WRITE) && errno == EFAULT);
	CHECK(ibv_reg_mr(host.pd, read_only, BUFFER_SIZE, 0));
	CHECK(ibv_reg_mr(host.pd, map_memory(BUFFER_SIZE, PROT_NONE), BUFFER_SIZE, 0));
	CHECK(!munmap(read_only, 1));
	CHECK(!ibv_reg_mr(host.pd, read_only, BUFFER_SIZE, 0) && errno == EFAULT);
	CHECK(!ibv_reg_mr(host.pd, host.mr->addr, BUFFER_SIZE, IBV_ACCESS_REMOTE_WRITE) && errno == EINVAL);
}

/* Linux pins the pages that a region touches, and wants at least one. */
static void empty_region(void)
{
	uint8_t *unmapped = map_memory(BUFFER_SIZE, PROT_READ);
	struct ibv_mr *mr = ibv_reg_mr(host.pd, (uint8_t *)host.mr->addr + 1, 0, ALL_ACCESS);

	CHECK(mr && !ibv_dereg_mr(mr));
	CHECK(!ibv_reg_mr(host.pd, host.mr->addr, 0, ALL_ACCESS) && errno == EFAULT);
	CHECK(!munmap(unmapped, BUFFER_SIZE) && !ibv_reg_mr(host.pd, unmapped + 1, 0, 0) && errno == EFAULT);
}

/* As many as the device says can be made, and then one more only in the place of another. */
#define CHECK_LIMIT(limit, refusal, make, destroy) do { \
	void *last = NULL; \
	for (int i = 0; i < (limit); i++) \
		CHECK(last = (make)); \
	CHECK(!(make) && errno == (refusal)); \
	CHECK(!destroy(last) && (make)); \
} while (0)

static void limits(void)
{
	struct ibv_device_attr device;
	struct ibv_srq_init_attr srq = { .attr = { 1, 1, 0 } };

	CHECK(!ibv_query_device(host.context, &device));
	/* The host has one CQ, one region and one domain already. */
	CHECK_LIMIT(device.max_cq - 1, EINVAL, ibv_create_cq(host.context, 1, NULL, NULL, 0), ibv_destroy_cq);
	CHECK_LIMIT(device.max_srq, ENOMEM, ibv_create_srq(host.pd, &srq), ibv_destroy_srq);
	CHECK_LIMIT(device.max_mr - 1, ENOMEM, ibv_reg_mr(host.pd, host.mr->addr, 1, 0), ibv_dereg_mr);
	CHECK_LIMIT(device.max_pd - 1, ENOMEM, ibv_alloc_pd(host.context), ibv_dealloc_pd);
}

static void unmapped_region(void)
{
	struct ibv_qp *qp = looped(create_rc(&host, NULL));
	struct ibv_mr *mr = ibv_reg_mr(host.pd, map_memory(BUFFER_SIZE, PROT_READ), BUFFER_SIZE, 0);

	CHECK(mr && !munmap(mr->addr, BUFFER_SIZE));
	send_message(qp, mr, IBV_WR_RDMA_WRITE, host.mr->rkey);
	CHECK(poll_completion(host.cq).status != IBV_WC_SUCCESS);
}

static void bad_keys(void)
{
	struct ibv_qp *qp = looped(create_rc(&host, NULL)), *other = create_rc(&host, NULL);

	/* A user's region cannot be invalidated. */
	post_receive(qp);
	send_message(qp, host.mr, IBV_WR_SEND_WITH_INV, host.mr->rkey);
	CHECK(poll_completion(host.cq).status && poll_completion(host.cq).status);
	CHECK(!ibv_destroy_qp(qp) && !is_readable(host.context->async_fd, 0));

	qp = create_rc(&host, NULL);
	connect_qp(qp, connection_to(host.gid, other->qp_num));
	connect_qp(other, connection_to(host.gid, qp->qp_num));
	send_message(qp, host.mr, IBV_WR_RDMA_WRITE, host.mr->rkey + 1);
	CHECK(poll_completion(host.cq).status == IBV_WC_REM_ACCESS_ERR);
	expect_async_event(IBV_EVENT_QP_ACCESS_ERR, other);
}

static void refused_immediate(void)
{
	struct ibv_qp *qp = create_rc(&host, NULL), *other = create_rc(&host, NULL);

	connect_qp(qp, connection_to(host.gid, other->qp_num));
	connect_qp(other, connection_to(host.gid, qp->qp_num));
	post_receive(other);
	send_message(qp, host.mr, IBV_WR_RDMA_WRITE_WITH_IMM, host.mr->rkey + 1);
	for (int side = 0; side < 2; side++) {
		struct ibv_wc wc = poll_completion(host.cq);

		CHECK(wc.status == (wc.qp_num == qp->qp_num ? IBV_WC_REM_ACCESS_ERR : IBV_WC_LOC_ACCESS_ERR));
	}
}

/* The poll's doorbell takes the place of the arm's, and the card must have seen both. */
static void arm_before_flush(void)
{
	for (int round = 0; round < 50; round++) {
		struct ibv_qp *qp = looped(create_rc(&host, NULL));

		post_receive(qp);
		CHECK(!ibv_req_notify_cq(host.cq, 0));
		set_state(qp, IBV_QPS_ERR);
		CHECK(poll_completion(host.cq).status == IBV_WC_WR_FLUSH_ERR);
		wait_for_event(&host);
		CHECK(!ibv_destroy_qp(qp));
	}
}

/* On the card's first QP, the doorbell of the last of these receives is all zeros. */
static void receive_count_wraps(void)
{
	struct ibv_qp *qp = looped(create_rc(&host, NULL));

	for (int posted = 0; posted <= UINT16_MAX; posted += QUEUE_DEPTH) {
		for (int i = 0; i < QUEUE_DEPTH; i++) {
			post_receive(qp);
			send_message(qp, host.mr, IBV_WR_SEND, 0);
		}
		for (int i = 0; i < 2 * QUEUE_DEPTH; i++)
			CHECK(!poll_completion(host.cq).status);
	}
}

/* The card must see a receive before the send that needs it, and before the command that flushes it. */
static void doorbell_order(void)
{
	struct ibv_qp *qp = looped(create_rc(&host, NULL));

	for (int round = 0; round < 200; round++)
		round_trip(qp);
	post_receive(qp);
	set_state(qp, IBV_QPS_ERR);
	CHECK(ibv_poll_cq(host.cq, 1, &(struct ibv_wc){ 0 }) == 1);
}

/* For a card that damages CQEs: whatever polling says of them, it must return. */
static void damaged_cqes(void)
{
	for (int round = 0; round < 100; round++) {
		struct ibv_qp *qp = looped(create_rc(&host, NULL));
		struct ibv_wc wcs[QUEUE_DEPTH];

		post_receive(qp);
		set_state(qp, IBV_QPS_ERR);
		CHECK(ibv_poll_cq(host.cq, COUNT(wcs), wcs) <= 1 && !ibv_destroy_qp(qp));
	}
}

static void reset(void)
{
	struct ibv_qp *qp = looped(create_rc(&host, NULL));

	round_trip(qp);
	set_state(qp, IBV_QPS_ERR);
	set_state(qp, IBV_QPS_RESET);
	round_trip(looped(qp));
	round_trip(qp);
}

/* A destroy waits for the events that were read, and for those alone. */
static void unread_events(void)
{
	struct ibv_srq *srq = create_srq(&host, NULL);
	struct ibv_qp *qp = looped(create_rc(&host, srq));

	for (int round = 0; round < 3; round++) {
		CHECK(!ibv_req_notify_cq(host.cq, 0));
		post_receive(qp);
		CHECK(!ibv_modify_srq(srq, &(struct ibv_srq_attr){ .srq_limit = 1 }, IBV_SRQ_LIMIT));
		send_message(qp, host.mr, IBV_WR_SEND, 0);
		CHECK(is_readable(host.channel->fd, -1) && is_readable(host.context->async_fd, -1));
		if (round == 0) {
			wait_for_event(&host);
			expect_async_event(IBV_EVENT_SRQ_LIMIT_REACHED, srq);
		}
		CHECK(!poll_completion(host.cq).status && !poll_completion(host.cq).status);
	}
	CHECK(!ibv_destroy_qp(qp) && !ibv_destroy_srq(srq) && !ibv_destroy_cq(host.cq));
	CHECK(!is_readable(host.channel->fd, 0) && !is_readable(host.context->async_fd, 0));
}

static void written_commands(void)
{
	struct ib_uverbs_alloc_pd_resp pd;
	struct ib_uverbs_alloc_pd allocate = { .response = (uintptr_t)&pd }, nowhere = { .response = 1 };
	pid_t child;

	CHECK(!write_command(IB_USER_VERBS_CMD_ALLOC_PD, &allocate, sizeof allocate, sizeof pd));
	CHECK(write_command(IB_USER_VERBS_CMD_DEREG_MR, &pd, sizeof pd, 0) == EINVAL);
	CHECK(!write_command(IB_USER_VERBS_CMD_DEALLOC_PD, &pd, sizeof pd, 0));
	CHECK(write_command(IB_USER_VERBS_CMD_DEALLOC_PD, &pd, sizeof pd, 0) == ENOENT);
	CHECK(write_command(IB_USER_VERBS_CMD_ALLOC_PD, &allocate, sizeof allocate, 0) == ENOSPC);
	CHECK(write_command(IB_USER_VERBS_CMD_ALLOC_PD, &nowhere, sizeof nowhere, sizeof pd) == EFAULT);
	CHECK(write_command(IB_USER_VERBS_CMD_ALLOC_MW, &allocate, sizeof allocate, sizeof pd) == EOPNOTSUPP);
	if (!(child = fork()))
		_exit(write_command(IB_USER_VERBS_CMD_ALLOC_PD, &allocate, sizeof allocate, sizeof pd) != EACCES);
	wait_for_success(child);
}

/* Leaves the kernel to destroy the rest. A CQ's mapped doorbell record would keep the context open. */
static void abandon(const struct host *other)
{
	CHECK(!ibv_destroy_cq(other->cq) && !ibv_close_device(other->context));
}

/* A domain is shared by inode, and lasts until its last user closes it, its context or its process. */
static void shared_domains(void)
{
	int file = fileno(tmpfile());
	struct host other = open_host(BUFFER_SIZE);
	struct ibv_xrcd *theirs, *mine;
	pid_t child;

	CHECK(!open_xrcd(&host, file, 0) && errno == EAGAIN);
	CHECK(theirs = open_xrcd(&other, file, O_CREAT | O_EXCL));
	CHECK(!open_xrcd(&host, dup(file), O_CREAT | O_EXCL) && errno == EINVAL);
	CHECK(create_xrc(&other, theirs) && ibv_close_xrcd(theirs) == EBUSY);
	abandon(&other);
	CHECK(!open_xrcd(&host, file, 0) && errno == EAGAIN);

	if (!(child = fork())) {
		other = open_host(BUFFER_SIZE);
		_exit(!open_xrcd(&other, file, O_CREAT | O_EXCL));
	}
	wait_for_success(child);
	CHECK(mine = open_xrcd(&host, file, O_CREAT | O_EXCL));
	CHECK(!ibv_close_xrcd(mine));
}

static void opened_qp(void)
{
	int file = fileno(tmpfile());
	struct host other = open_host(BUFFER_SIZE);
	struct ibv_xrcd *mine = open_xrcd(&host, file, O_CREAT), *stranger = open_xrcd(&host, -1, O_CREAT);
	struct ibv_qp *qp = create_xrc(&other, open_xrcd(&other, file, 0));
	struct ibv_qp_open_attr attr = {
		.comp_mask = IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD | IBV_QP_OPEN_ATTR_TYPE,
		.qp_num = qp->qp_num, .xrcd = stranger, .qp_type = IBV_QPT_XRC_RECV,
	};

	CHECK(!ibv_open_qp(host.context, &attr) && errno == EINVAL);
	attr.xrcd = mine;
	CHECK(qp = ibv_open_qp(host.context, &attr));
	abandon(&other);
	CHECK(!move_qp(qp, connection_to(host.gid, 0), IBV_QPS_INIT, TO_INIT));
	CHECK(ibv_close_xrcd(mine) == EBUSY && !ibv_destroy_qp(qp));
	CHECK(!ibv_open_qp(host.context, &attr) && !ibv_close_xrcd(mine));
}

static void fork_and_exec(void)
{
	struct ibv_qp *qp = looped(create_rc(&host, NULL));
	pid_t child = fork();

	if (!child) {
		host = open_host(BUFFER_SIZE);
		round_trip(looped(create_rc(&host, NULL)));
		execl("/proc/self/exe", "cases", "reset", NULL);
		_exit(EXIT_FAILURE);
	}
	wait_for_success(child);
	round_trip(qp);
}

int main(int argc, char **argv)
{
	static const struct named_case CASES[] = {
		CASE(transitions), CASE(objects_in_use), CASE(unpinnable_memory), CASE(unmapped_region),
		CASE(bad_keys), CASE(doorbell_order), CASE(damaged_cqes), CASE(reset),
		CASE(unread_events), CASE(written_commands), CASE(shared_domains), CASE(opened_qp),
		CASE(queried_gid), CASE(fork_and_exec), CASE(empty_region), CASE(limits),
		CASE(refused_immediate), CASE(arm_before_flush), CASE(receive_count_wraps),
	};

	return run_case(CASES, COUNT(CASES), argc == 2 ? argv[1] : "");
}
