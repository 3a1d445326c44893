/* What programs of named cases share: one host, with QPs that talk to themselves. */
#pragma once
#include "verbs.h"
#include <rdma/ib_user_verbs.h>
#include <sys/wait.h>

enum { BUFFER_SIZE = 1 << 16, MESSAGE = 64 };

static struct host host;

static inline void send_message(struct ibv_qp *qp, const struct ibv_mr *mr, enum ibv_wr_opcode opcode, uint32_t key)
{
	struct ibv_sge sge = { (uintptr_t)mr->addr, MESSAGE, mr->lkey };
	struct ibv_send_wr *bad, wr = {
		.sg_list = &sge, .num_sge = 1, .opcode = opcode, .send_flags = IBV_SEND_SIGNALED,
		.invalidate_rkey = key, .wr.rdma = { (uintptr_t)host.mr->addr + MESSAGE, key },
	};

	CHECK(!ibv_post_send(qp, &wr, &bad));
}

/* Receives land in the buffer's second message. */
static inline void post_receive(struct ibv_qp *qp)
{
	struct ibv_sge sge = { (uintptr_t)host.mr->addr + MESSAGE, MESSAGE, host.mr->lkey };
	struct ibv_recv_wr *bad, wr = { .sg_list = &sge, .num_sge = 1 };

	CHECK(!(qp->srq ? ibv_post_srq_recv(qp->srq, &wr, &bad) : ibv_post_recv(qp, &wr, &bad)));
}

/* A QP that talks to itself, and fails if it ever finds no receive. */
static inline struct ibv_qp *looped(struct ibv_qp *qp)
{
	struct ibv_qp_attr attr = connection_to(host.gid, qp->qp_num);

	attr.rnr_retry = 0;
	connect_qp(qp, attr);
	return qp;
}

static inline void round_trip(struct ibv_qp *qp)
{
	uint8_t *buffer = host.mr->addr;

	memset(buffer, buffer[0] + 1, MESSAGE);
	post_receive(qp);
	send_message(qp, host.mr, IBV_WR_SEND, 0);
	CHECK(!poll_completion(host.cq).status && !poll_completion(host.cq).status);
	CHECK(!memcmp(buffer, buffer + MESSAGE, MESSAGE));
}

static inline void wait_for_success(pid_t child)
{
	int status;

	CHECK(child > 0 && waitpid(child, &status, 0) == child && status == 0);
}

/* Sends one command by write(), and returns its errno. */
static inline int write_command(uint32_t command, const void *request, size_t size, size_t response_size)
{
	struct { struct ib_uverbs_cmd_hdr header; uint8_t body[MESSAGE]; } message = {
		.header = { command, (sizeof message.header + size) / 4, response_size / 4 },
	};

	memcpy(message.body, request, size);
	return write(host.context->cmd_fd, &message, sizeof message.header + size) < 0 ? errno : 0;
}

#define CASE(name) { #name, name }

struct named_case {
	const char *name;
	void (*run)(void);
};

static inline int run_case(const struct named_case *cases, size_t count, const char *name)
{
	for (size_t i = 0; i < count; i++) {
		if (!strcmp(name, cases[i].name)) {
			host = open_host(BUFFER_SIZE);
			cases[i].run();
			return EXIT_SUCCESS;
		}
	}
	fputs("no such case\n", stderr);
	return EXIT_FAILURE;
}
