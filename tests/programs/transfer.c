/*
 * transfer [-d DEVICE] [-g GID_INDEX] [-m rc|srq|xrc] [-e] [-n ROUNDS] [-w BYTES] [-l LISTEN] -p PORT [SERVER]
 *
 * Two processes make each kind of request of one another in turn, with lengths from 0 to 1 MiB,
 * in up to four parts. Each checks every byte that arrives, and those after them.
 * -e waits for events. -w makes the client do a single RDMA write of that size instead.
 */
#include "control.h"

enum { LONGEST = 1 << 20, GUARD = 64, UNTOUCHED = 0xa5, SENT = 1, RECEIVED = 2 };

static const enum ibv_wr_opcode OPCODES[] = {
	IBV_WR_SEND, IBV_WR_SEND_WITH_IMM, IBV_WR_RDMA_WRITE, IBV_WR_RDMA_WRITE_WITH_IMM,
	IBV_WR_RDMA_READ, IBV_WR_ATOMIC_CMP_AND_SWP, IBV_WR_ATOMIC_FETCH_AND_ADD,
};
/* Their number shares no factor with that of the opcodes, so that every pair comes up. */
static const uint32_t LENGTHS[] = { 0, 1, 7, 8, 61, 255, 256, 257, 4095, 4096, 4097, 100000, LONGEST };

struct buffers {
	uint64_t counter, fetched;
	uint8_t source[LONGEST], target[LONGEST + GUARD];
};

struct endpoint {
	union ibv_gid gid;
	uint64_t address;
	uint32_t key, sender, receiver, srq;
	uint64_t has_atomics; /* Wide, so that no padding is sent. */
};

static struct host host;
static struct endpoint peer;
static struct ibv_qp *sender, *receiver;
static struct ibv_srq *srq;
static bool use_events, is_client;

static uint8_t pattern(uint64_t seed, uint64_t index)
{
	uint64_t mixed = ((seed << 32) + index) * 0x9e3779b97f4a7c15;

	return (mixed ^ mixed >> 29) * 0xbf58476d1ce4e5b9 >> 56;
}

static void fill(uint8_t *bytes, size_t length, uint64_t seed)
{
	for (size_t i = 0; i < length; i++)
		bytes[i] = pattern(seed, i);
}

static void verify(const uint8_t *bytes, size_t length, uint64_t seed)
{
	for (size_t i = 0; i < length; i++)
		CHECK(bytes[i] == pattern(seed, i));
	for (size_t i = length; i < length + GUARD; i++)
		CHECK(bytes[i] == UNTOUCHED);
}

static struct ibv_wc await_completion(void)
{
	for (struct ibv_wc wc;; wait_for_event(&host)) {
		CHECK(!ibv_req_notify_cq(host.cq, 0));
		if (ibv_poll_cq(host.cq, 1, &wc) == 1)
			return wc;
	}
}

static struct ibv_wc next_completion(void)
{
	struct ibv_wc wc = use_events ? await_completion() : poll_completion(host.cq);

	if (wc.status != IBV_WC_SUCCESS) {
		fprintf(stderr, "completion failed: %s\n", ibv_wc_status_str(wc.status));
		exit(EXIT_FAILURE);
	}
	return wc;
}

/* Cuts a buffer into at most `parts` SGEs, none of them empty, and returns how many. */
static int split(struct ibv_sge *sges, void *buffer, uint32_t length, uint32_t parts)
{
	parts = parts < length ? parts : length;
	for (uint32_t i = 0; i < parts; i++) {
		uint32_t start = length / parts * i, size = i + 1 < parts ? length / parts : length - start;

		sges[i] = (struct ibv_sge){ (uintptr_t)buffer + start, size, host.mr->lkey };
	}
	return parts;
}

static void post_receive(struct buffers *own, uint32_t parts)
{
	struct ibv_sge sges[MAX_SGES];
	struct ibv_recv_wr *bad, wr = { RECEIVED, NULL, sges, split(sges, own->target, LONGEST, parts) };

	CHECK(!(srq ? ibv_post_srq_recv(srq, &wr, &bad) : ibv_post_recv(receiver, &wr, &bad)));
}

static void post(struct ibv_send_wr *wr)
{
	struct ibv_send_wr *bad;

	wr->wr_id = SENT;
	wr->send_flags |= IBV_SEND_SIGNALED;
	wr->qp_type.xrc.remote_srqn = peer.srq;
	CHECK(!ibv_post_send(sender, wr, &bad));
}

static void atomic_round(struct buffers *own, enum ibv_wr_opcode opcode, uint64_t my_seed, uint64_t peer_seed)
{
	const uint64_t high = 0x0102030400000000;
	bool adds = opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;
	struct ibv_sge sge;
	struct ibv_send_wr wr = {
		.opcode = opcode, .sg_list = &sge, .num_sge = split(&sge, &own->fetched, sizeof own->fetched, 1),
		.wr.atomic = { peer.address + offsetof(struct buffers, counter), adds ? my_seed : high + peer_seed, ~my_seed, peer.key },
	};

	own->counter = high + my_seed;
	wait_for_peer();
	post(&wr);
	CHECK(next_completion().opcode == (adds ? IBV_WC_FETCH_ADD : IBV_WC_COMP_SWAP));
	wait_for_peer();
	CHECK(own->fetched == high + peer_seed);
	CHECK(own->counter == (adds ? high + my_seed + peer_seed : ~peer_seed));
}

static void data_round(struct buffers *own, enum ibv_wr_opcode opcode, uint32_t round, uint64_t my_seed, uint64_t peer_seed)
{
	uint32_t length = LENGTHS[round % COUNT(LENGTHS)], parts = 1 + round % MAX_SGES;
	bool reads = opcode == IBV_WR_RDMA_READ, sends = opcode == IBV_WR_SEND || opcode == IBV_WR_SEND_WITH_IMM;
	bool has_immediate = opcode == IBV_WR_SEND_WITH_IMM || opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
	bool receives = sends || has_immediate;
	struct ibv_sge sges[MAX_SGES];
	struct ibv_send_wr wr = {
		.opcode = opcode, .sg_list = sges, .num_sge = split(sges, reads ? own->target : own->source, length, parts),
		.send_flags = !reads && length <= MAX_INLINE && round % 3 ? IBV_SEND_INLINE : 0, .imm_data = htonl(my_seed),
		.wr.rdma = { peer.address + (reads ? offsetof(struct buffers, source) : offsetof(struct buffers, target)), peer.key },
	};

	fill(own->source, length, my_seed);
	memset(own->target, UNTOUCHED, sizeof own->target);
	if (receives)
		post_receive(own, MAX_SGES + 1 - parts);
	wait_for_peer();
	post(&wr);
	for (int awaited = SENT | (receives ? RECEIVED : 0); awaited;) {
		struct ibv_wc wc = next_completion();

		CHECK(awaited & wc.wr_id);
		awaited &= ~wc.wr_id;
		if (wc.wr_id == SENT) {
			CHECK(wc.opcode == (reads ? IBV_WC_RDMA_READ : sends ? IBV_WC_SEND : IBV_WC_RDMA_WRITE));
			continue;
		}
		CHECK(wc.opcode == (sends ? IBV_WC_RECV : IBV_WC_RECV_RDMA_WITH_IMM) && wc.byte_len == length);
		CHECK(!!(wc.wc_flags & IBV_WC_WITH_IMM) == has_immediate);
		CHECK(!has_immediate || ntohl(wc.imm_data) == peer_seed);
	}
	wait_for_peer();
	verify(own->target, length, peer_seed);
}

static void single_write(uint8_t *buffer, uint32_t length)
{
	struct ibv_sge sge;
	struct ibv_send_wr wr = {
		.opcode = IBV_WR_RDMA_WRITE, .sg_list = &sge, .num_sge = split(&sge, buffer, length, 1),
		.wr.rdma = { peer.address, peer.key },
	};

	memset(buffer + length, UNTOUCHED, GUARD);
	if (is_client)
		fill(buffer, length, length);
	wait_for_peer();
	if (is_client) {
		post(&wr);
		next_completion();
	}
	wait_for_peer();
	verify(buffer, length, length);
}

static void connect_to_peer(struct ibv_xrcd *xrcd)
{
	struct endpoint mine = { host.gid, (uintptr_t)host.mr->addr, host.mr->rkey, sender->qp_num, receiver->qp_num, 0, host.has_atomics };

	CHECK(!xrcd || !ibv_get_srq_num(srq, &mine.srq));
	exchange(&mine, &peer, sizeof peer);
	connect_qp(sender, connection_to(peer.gid, peer.receiver));
	if (xrcd)
		connect_qp(receiver, connection_to(peer.gid, peer.sender));
}

int main(int argc, char **argv)
{
	const char *mode = "rc", *listen_on = "127.0.0.1";
	uint32_t rounds = COUNT(OPCODES) * COUNT(LENGTHS), port = 0, write_length = 0;
	struct ibv_xrcd *xrcd = NULL;

	for (int flag; (flag = getopt(argc, argv, "d:g:m:en:w:l:p:")) != -1;) {
		switch (flag) {
		case 'd': device_name = optarg; break;
		case 'g': gid_index = atoi(optarg); break;
		case 'l': listen_on = optarg; break;
		case 'm': mode = optarg; break;
		case 'e': use_events = true; break;
		case 'n': rounds = atol(optarg); break;
		case 'w': write_length = atol(optarg), rounds = 0; break;
		case 'p': port = atol(optarg); break;
		default: return EXIT_FAILURE;
		}
	}
	is_client = optind < argc;
	host = open_host(sizeof(struct buffers) + write_length);
	if (!strcmp(mode, "xrc"))
		CHECK(xrcd = open_xrcd(&host, -1, O_CREAT));
	if (strcmp(mode, "rc"))
		srq = create_srq(&host, xrcd);
	sender = xrcd ? create_xrc(&host, NULL) : create_rc(&host, srq);
	receiver = xrcd ? create_xrc(&host, xrcd) : sender;
	open_control(is_client ? argv[optind] : listen_on, port, is_client);
	connect_to_peer(xrcd);

	if (write_length)
		single_write(host.mr->addr, write_length);
	for (uint32_t round = 0; round < rounds; round++) {
		enum ibv_wr_opcode opcode = OPCODES[round % COUNT(OPCODES)];
		uint64_t my_seed = 2 * round + is_client, peer_seed = my_seed ^ 1;

		if (opcode != IBV_WR_ATOMIC_CMP_AND_SWP && opcode != IBV_WR_ATOMIC_FETCH_AND_ADD)
			data_round(host.mr->addr, opcode, round, my_seed, peer_seed);
		else if (host.has_atomics && peer.has_atomics)
			atomic_round(host.mr->addr, opcode, my_seed, peer_seed);
	}

	CHECK(!ibv_destroy_qp(sender) && (!xrcd || !ibv_destroy_qp(receiver)));
	CHECK((!srq || !ibv_destroy_srq(srq)) && (!xrcd || !ibv_close_xrcd(xrcd)));
	close_host(&host);
	puts(host.has_atomics && peer.has_atomics ? "every byte arrived" : "every byte arrived; a device has no atomics, so they were left out");
}
