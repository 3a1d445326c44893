/*
 * crowd [-c CLIENTS] [-n QPS] [-m write|read] [-t TIMEOUT_CODE] -p PORT [SERVER]
 *
 * Each client connects QPS queue pairs to the server. A side that has -m then posts one request of
 * 64 KiB on every QP, all at once. Each must succeed, and its bytes must arrive.
 */
#include "control.h"

/* The QPs' ranges overlap, or 8,000 would need a gibibyte on each side. */
enum { LENGTH = 64 << 10, STRIDE = 1024, MAX_CLIENTS = 64, PAUSE_US = 10000 };
enum mode { IDLE, WRITE, READ };
enum area { SOURCE, WRITTEN, FETCHED, AREAS };

struct endpoint {
	union ibv_gid gid;
	uint64_t address;
	uint32_t key, mode;
};

static struct link {
	int control;
	struct endpoint peer;
	struct ibv_qp **qps;
	uint8_t *memory;
} links[MAX_CLIENTS];
static struct host host;
static uint32_t link_count = 1, qp_count = 1, timeout = 14;
static size_t area_size;
static enum mode mode;

static void meet(struct link *link)
{
	struct endpoint mine = { host.gid, (uintptr_t)link->memory, host.mr->rkey, mode };

	for (size_t i = 0; i < area_size; i++)
		link->memory[i] = i % 251 + 1;
	control = link->control;
	exchange(&mine, &link->peer, sizeof mine);
	CHECK(link->qps = calloc(qp_count, sizeof *link->qps));
	for (uint32_t i = 0, number; i < qp_count; i++) {
		struct ibv_qp_attr attr;

		link->qps[i] = create_rc(&host, NULL);
		exchange(&link->qps[i]->qp_num, &number, sizeof number);
		attr = connection_to(link->peer.gid, number);
		attr.timeout = timeout;
		connect_qp(link->qps[i], attr);
	}
}

/* Returns on each side once all have called it. */
static void wait_for_all(void)
{
	for (int round = 0; round < 2; round++) {
		for (uint32_t i = 0; i < link_count; i++) {
			control = links[i].control;
			wait_for_peer();
		}
	}
}

static void post(const struct link *link, uint32_t index)
{
	size_t local = (mode == READ ? FETCHED : SOURCE) * area_size + index * STRIDE;
	size_t remote = (mode == READ ? SOURCE : WRITTEN) * area_size + index * STRIDE;
	struct ibv_sge sge = { (uintptr_t)link->memory + local, LENGTH, host.mr->lkey };
	struct ibv_send_wr *bad, wr = {
		.sg_list = &sge, .num_sge = 1, .opcode = mode == READ ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE,
		.send_flags = IBV_SEND_SIGNALED, .wr.rdma = { link->peer.address + remote, link->peer.key },
	};

	CHECK(!ibv_post_send(link->qps[index], &wr, &bad));
}

static void accept_clients(int port)
{
	struct sockaddr_in address = { AF_INET, htons(port), { htonl(INADDR_LOOPBACK) }, { 0 } };
	int listener = socket(AF_INET, SOCK_STREAM, 0), on = 1;

	CHECK(!setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on));
	CHECK(!setsockopt(listener, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on));
	CHECK(!bind(listener, (struct sockaddr *)&address, sizeof address) && !listen(listener, MAX_CLIENTS));
	for (uint32_t i = 0; i < link_count; i++)
		CHECK((links[i].control = accept(listener, NULL, NULL)) >= 0);
}

int main(int argc, char **argv)
{
	uint32_t port = 0, posted = 0, failed = 0;

	for (int flag; (flag = getopt(argc, argv, "c:n:m:t:p:")) != -1;) {
		switch (flag) {
		case 'c': link_count = atol(optarg); break;
		case 'n': qp_count = atol(optarg); break;
		case 'm': mode = strcmp(optarg, "read") ? WRITE : READ; break;
		case 't': timeout = atol(optarg); break;
		case 'p': port = atol(optarg); break;
		default: return EXIT_FAILURE;
		}
	}
	CHECK(link_count <= MAX_CLIENTS && qp_count);
	area_size = (qp_count - 1) * STRIDE + LENGTH;
	host = open_host(link_count * AREAS * area_size);
	CHECK(host.cq = ibv_create_cq(host.context, link_count * qp_count, NULL, NULL, 0));
	if (optind < argc) {
		open_control(argv[optind], port, true);
		links[0].control = control;
	} else {
		accept_clients(port);
	}
	for (uint32_t i = 0; i < link_count; i++) {
		links[i].memory = (uint8_t *)host.mr->addr + i * AREAS * area_size;
		meet(&links[i]);
	}

	wait_for_all();
	for (; mode != IDLE && posted < link_count * qp_count; posted++)
		post(&links[posted % link_count], posted / link_count);
	for (uint32_t finished = 0; finished < posted; usleep(PAUSE_US))
		for (struct ibv_wc wc; ibv_poll_cq(host.cq, 1, &wc) == 1; finished++)
			failed += wc.status != IBV_WC_SUCCESS;
	printf("%u of %u succeeded\n", posted - failed, posted);
	CHECK(!failed);
	wait_for_all();

	for (const struct link *link = links; link < links + link_count; link++) {
		CHECK(link->peer.mode != WRITE || !memcmp(link->memory, link->memory + WRITTEN * area_size, area_size));
		CHECK(mode != READ || !memcmp(link->memory, link->memory + FETCHED * area_size, area_size));
	}
}
