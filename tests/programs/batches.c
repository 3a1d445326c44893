/* batches NAME: one check of requests that the software card takes together. */
#include "cases.h"

enum { BATCH = 8, ROUNDS = 200, TARGET = BUFFER_SIZE / 2 };

/* Writes BATCH neighbouring messages to TARGET, with one doorbell. */
static void post_batch(struct ibv_qp *qp, const struct ibv_mr *mr, size_t offset)
{
	struct ibv_sge sges[BATCH];
	struct ibv_send_wr *bad, wrs[BATCH];

	for (int i = 0; i < BATCH; i++) {
		sges[i] = (struct ibv_sge){ (uintptr_t)mr->addr + offset + i * MESSAGE, MESSAGE, mr->lkey };
		wrs[i] = (struct ibv_send_wr){
			.wr_id = i, .next = i + 1 < BATCH ? &wrs[i + 1] : NULL, .sg_list = &sges[i], .num_sge = 1,
			.opcode = IBV_WR_RDMA_WRITE, .send_flags = IBV_SEND_SIGNALED,
			.wr.rdma = { (uintptr_t)host.mr->addr + TARGET + i * MESSAGE, host.mr->rkey },
		};
	}
	CHECK(!ibv_post_send(qp, wrs, &bad));
}

static void expect_batch_to_arrive(struct ibv_qp *qp, uint8_t fill)
{
	uint8_t *buffer = host.mr->addr;

	for (int i = 0; i < BATCH * MESSAGE; i++)
		buffer[i] = fill + i / MESSAGE;
	post_batch(qp, host.mr, 0);
	for (int i = 0; i < BATCH; i++)
		CHECK(!poll_completion(host.cq).status);
	CHECK(!memcmp(buffer, buffer + TARGET, BATCH * MESSAGE));
}

static void reused_buffers(void)
{
	struct ibv_qp *qp = looped(create_rc(&host, NULL));

	for (int round = 0; round < ROUNDS; round++)
		expect_batch_to_arrive(qp, round);
}

/* The requests before the hole succeed, and the first that lies in it gets the blame. */
static void vanished_page(void)
{
	size_t page = sysconf(_SC_PAGESIZE), good = BATCH / 2;
	struct ibv_qp *qp = looped(create_rc(&host, NULL));
	uint8_t *source = map_memory(2 * page, PROT_READ | PROT_WRITE), *target = (uint8_t *)host.mr->addr + TARGET;
	struct ibv_mr *mr = ibv_reg_mr(host.pd, memset(source, 1, 2 * page), 2 * page, 0);

	CHECK(mr && !munmap(source + page, page));
	post_batch(qp, mr, page - good * MESSAGE);
	for (size_t i = 0; i < BATCH; i++) {
		struct ibv_wc wc = poll_completion(host.cq);

		CHECK(wc.wr_id == i && target[i * MESSAGE] == (i < good));
		CHECK(wc.status == (i < good ? IBV_WC_SUCCESS : i == good ? IBV_WC_LOC_PROT_ERR : IBV_WC_WR_FLUSH_ERR));
	}
}

/* The next QP's ring is likely to take the place of the last one's. */
static void teardown_in_flight(void)
{
	for (int round = 0; round < ROUNDS; round++) {
		struct ibv_qp *qp = looped(create_rc(&host, NULL));
		struct ibv_wc wc;

		expect_batch_to_arrive(qp, round);
		post_batch(qp, host.mr, 0);
		usleep(round);
		CHECK(!ibv_destroy_qp(qp));
		while (ibv_poll_cq(host.cq, 1, &wc) > 0)
			CHECK(wc.status == IBV_WC_SUCCESS || wc.status == IBV_WC_WR_FLUSH_ERR);
	}
}

int main(int argc, char **argv)
{
	static const struct named_case CASES[] = { CASE(reused_buffers), CASE(vanished_page), CASE(teardown_in_flight) };

	return run_case(CASES, COUNT(CASES), argc == 2 ? argv[1] : "");
}
