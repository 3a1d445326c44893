/* cases NAME: one check, in one process, of the kernel's answers.
 * All but unmapped_region hold for Linux's qedr as they do for `qedr run`. */
#include "verbs.h"
#include <poll.h>
#include <rdma/ib_user_verbs.h>
#include <sys/wait.h>

enum { BUFFER_SIZE = 1 << 16, MESSAGE = 64 };

static struct host host;

static void send_message(struct ibv_qp *qp, const struct ibv_mr *mr, enum ibv_wr_opcode opcode, uint32_t key)
{
	struct ibv_sge sge = { (uintptr_t)mr->addr, MESSAGE, mr->lkey };
	struct ibv_send_wr *bad, wr = {
		.sg_list = &sge, .num_sge = 1, .opcode = opcode, .send_flags = IBV_SEND_SIGNALED,
		.invalidate_rkey = key, .wr.rdma = { (uintptr_t)host.mr->addr + MESSAGE, key },
	};

	CHECK(!ibv_post_send(qp, &wr, &bad));
}

/* Receives land in the buffer's second message. */
static void post_receive(struct ibv_qp *qp)
{
	struct ibv_sge sge = { (uintptr_t)host.mr->addr + MESSAGE, MESSAGE, host.mr->lkey };
	struct ibv_recv_wr *bad, wr = { .sg_list = &sge, .num_sge = 1 };

	CHECK(!(qp->srq ? ibv_post_srq_recv(qp->srq, &wr, &bad) : ibv_post_recv(qp, &wr, &bad)));
}

/* A QP that talks to itself, and fails if it ever finds no receive. */
static struct ibv_qp *looped(struct ibv_qp *qp)
{
	struct ibv_qp_attr attr = connection_to(host.gid, qp->qp_num);

	attr.rnr_retry = 0;
	connect_qp(qp, attr);
	return qp;
}

static void round_trip(struct ibv_qp *qp)
{
	uint8_t *buffer = host.mr->addr;

	memset(buffer, buffer[0] + 1, MESSAGE);
	post_receive(qp);
	send_message(qp, host.mr, IBV_WR_SEND, 0);
	CHECK(!poll_completion(host.cq).status && !poll_completion(host.cq).status);
	CHECK(!memcmp(buffer, buffer + MESSAGE, MESSAGE));
}

static void set_state(struct ibv_qp *qp, enum ibv_qp_state state)
{
	CHECK(!move_qp(qp, (struct ibv_qp_attr){ 0 }, state, IBV_QP_STATE));
}

static bool is_readable(int fd, int milliseconds)
{
	return poll(&(struct pollfd){ .fd = fd, .events = POLLIN }, 1, milliseconds) == 1;
}

static void expect_async_event(enum ibv_event_type type, const void *object)
{
	struct ibv_async_event event;

	CHECK(!ibv_get_async_event(host.context, &event));
	CHECK(event.event_type == type && (void *)event.element.qp == object);
	ibv_ack_async_event(&event);
}

static void wait_for_success(pid_t child)
{
	int status;

	CHECK(child > 0 && waitpid(child, &status, 0) == child && status == 0);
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

/* Sends one command by write(), and returns its errno. */
static int write_command(uint32_t command, const void *request, size_t size, size_t response_size)
{
	struct { struct ib_uverbs_cmd_hdr header; uint8_t body[MESSAGE]; } message = {
		.header = { command, (sizeof message.header + size) / 4, response_size / 4 },
	};

	memcpy(message.body, request, size);
	return write(host.context->cmd_fd, &message, sizeof message.header + size) < 0 ? errno : 0;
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
#define CASE(name) { #name, name }
	static const struct { const char *name; void (*run)(void); } CASES[] = {
		CASE(transitions), CASE(objects_in_use), CASE(unpinnable_memory), CASE(unmapped_region),
		CASE(bad_keys), CASE(doorbell_order), CASE(damaged_cqes), CASE(reset),
		CASE(unread_events), CASE(written_commands), CASE(shared_domains), CASE(opened_qp),
		CASE(queried_gid), CASE(fork_and_exec),
	};

	for (size_t i = 0; argc == 2 && i < COUNT(CASES); i++) {
		if (!strcmp(argv[1], CASES[i].name)) {
			host = open_host(BUFFER_SIZE);
			CASES[i].run();
			return EXIT_SUCCESS;
		}
	}
	fputs("no such case\n", stderr);
	return EXIT_FAILURE;
}
