/*
 * refusals -d DEVICE -g GID_INDEX [-l LISTEN_ADDRESS] -p PORT [SERVER]
 *
 * Two processes take turns to make requests that the other must refuse, each on a new connection.
 * Both check what they see of the refusal, and that no byte has moved.
 */
#include "control.h"

enum { SIZE = 8192, UNTOUCHED = 0xa5, MARK = 0x5a, RNR_RETRIES = 2, LATE_US = 50000 };
enum { QLOGIC = 0x1077, KEY_GENERATION_BIT = 0x40 };

struct endpoint {
	union ibv_gid gid;
	uint64_t address;
	uint32_t key, qp_number, has_atomics;
};

static struct host host;
static struct endpoint peer;

static struct ibv_qp *connect_anew(uint8_t fill, uint8_t rnr_retries)
{
	struct ibv_qp *qp = create_rc(&host, NULL);
	struct endpoint mine = { host.gid, (uintptr_t)host.mr->addr, host.mr->rkey, qp->qp_num, host.has_atomics };
	struct ibv_qp_attr attr;

	memset(host.mr->addr, fill, SIZE);
	exchange(&mine, &peer, sizeof peer);
	attr = connection_to(peer.gid, peer.qp_number);
	attr.rnr_retry = rnr_retries;
	connect_qp(qp, attr);
	return qp;
}

static void finish(struct ibv_qp *qp, enum ibv_qp_state state, uint8_t fill)
{
	const uint8_t *bytes = host.mr->addr;
	struct ibv_qp_attr now;

	CHECK(!ibv_query_qp(qp, &now, IBV_QP_STATE, &(struct ibv_qp_init_attr){ 0 }) && now.qp_state == state);
	for (size_t i = 0; i < SIZE; i++)
		CHECK(bytes[i] == fill);
	wait_for_peer();
	CHECK(!ibv_destroy_qp(qp));
}

static void expect_status(enum ibv_wc_status expected)
{
	enum ibv_wc_status status = poll_completion(host.cq).status;

	if (status != expected)
		fprintf(stderr, "got '%s', not '%s'\n", ibv_wc_status_str(status), ibv_wc_status_str(expected));
	CHECK(status == expected);
}

static void post_receive(struct ibv_qp *qp)
{
	struct ibv_sge sge = { (uintptr_t)host.mr->addr, SIZE, host.mr->lkey };
	struct ibv_recv_wr *bad, wr = { .sg_list = &sge, .num_sge = 1 };

	CHECK(!ibv_post_recv(qp, &wr, &bad));
}

static void post_request(struct ibv_qp *qp, enum ibv_wr_opcode opcode, uint32_t key)
{
	struct ibv_sge sge = { (uintptr_t)host.mr->addr, SIZE, host.mr->lkey };
	struct ibv_send_wr *bad, wr = {
		.opcode = opcode, .sg_list = &sge, .num_sge = 1, .send_flags = IBV_SEND_SIGNALED,
		.wr.rdma = { peer.address, key },
	};

	if (opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
		sge.length = sizeof(uint64_t);
		wr.wr.atomic = (typeof(wr.wr.atomic)){ .remote_addr = peer.address, .compare_add = 1, .rkey = key };
	}
	CHECK(!ibv_post_send(qp, &wr, &bad));
}

/* With no receive, the requester runs out of retries, and the responder comes to no harm. */
static void never_ready(bool requests)
{
	uint8_t fill = requests ? MARK : UNTOUCHED;
	struct ibv_qp *qp = connect_anew(fill, RNR_RETRIES);

	wait_for_peer();
	if (requests) {
		post_request(qp, IBV_WR_SEND, 0);
		expect_status(IBV_WC_RNR_RETRY_EXC_ERR);
	}
	wait_for_peer();
	finish(qp, requests ? IBV_QPS_ERR : IBV_QPS_RTS, fill);
}

static void ready_late(bool requests, enum ibv_wr_opcode opcode)
{
	struct ibv_qp *qp = connect_anew(requests ? MARK : UNTOUCHED, RETRY_FOR_EVER);

	wait_for_peer();
	if (requests)
		post_request(qp, opcode, peer.key);
	wait_for_peer();
	if (!requests) {
		usleep(LATE_US);
		post_receive(qp);
	}
	expect_status(IBV_WC_SUCCESS);
	finish(qp, IBV_QPS_RTS, MARK);
}

/* Soft-RoCE raises no event. */
static void expect_access_event(struct ibv_qp *qp)
{
	struct ibv_device_attr device;
	struct ibv_async_event event;

	CHECK(!ibv_query_device(host.context, &device));
	if (device.vendor_id != QLOGIC)
		return;
	CHECK(!ibv_get_async_event(host.context, &event));
	CHECK(event.event_type == IBV_EVENT_QP_ACCESS_ERR && event.element.qp == qp);
	ibv_ack_async_event(&event);
}

/* Both QPs fail, which flushes the receive that the responder has posted. */
static void bad_key(bool requests, enum ibv_wr_opcode opcode)
{
	uint8_t fill = requests ? MARK : UNTOUCHED;
	struct ibv_qp *qp = connect_anew(fill, RETRY_FOR_EVER);

	if (!requests)
		post_receive(qp);
	wait_for_peer();
	if (requests) {
		post_request(qp, opcode, peer.key ^ KEY_GENERATION_BIT);
		expect_status(IBV_WC_REM_ACCESS_ERR);
	} else {
		expect_status(IBV_WC_WR_FLUSH_ERR);
		expect_access_event(qp);
	}
	finish(qp, IBV_QPS_ERR, fill);
}

int main(int argc, char **argv)
{
	const char *listen_on = "127.0.0.1";
	bool is_client;
	int port = 0;

	for (int flag; (flag = getopt(argc, argv, "d:g:l:p:")) != -1;) {
		switch (flag) {
		case 'd': device_name = optarg; break;
		case 'g': gid_index = atoi(optarg); break;
		case 'l': listen_on = optarg; break;
		case 'p': port = atoi(optarg); break;
		default: return EXIT_FAILURE;
		}
	}
	is_client = optind < argc;
	host = open_host(SIZE);
	open_control(is_client ? argv[optind] : listen_on, port, is_client);
	for (int turn = 0; turn < 2; turn++) {
		bool requests = turn == is_client;

		never_ready(requests);
		ready_late(requests, IBV_WR_SEND);
		ready_late(requests, IBV_WR_RDMA_WRITE_WITH_IMM);
		bad_key(requests, IBV_WR_RDMA_WRITE);
		bad_key(requests, IBV_WR_RDMA_READ);
		if (host.has_atomics && peer.has_atomics)
			bad_key(requests, IBV_WR_ATOMIC_FETCH_AND_ADD);
	}
	close_host(&host);
	puts("every refusal was right");
}
