/* What the test programs share: a device, a registered buffer, and a way to connect QPs. */
#pragma once
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <infiniband/verbs.h>
#include <poll.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define CHECK(condition) ((condition) ? (void)0 : fail(__FILE__, __LINE__, #condition))
#define COUNT(array) (sizeof(array) / sizeof *(array))

enum {
	PORT = 1,
	QUEUE_DEPTH = 16,
	MAX_SGES = 4,
	MAX_INLINE = 256,
	/* Close to the wrap of the 24-bit sequence numbers. */
	FIRST_PSN = 0xfffff0,
	RETRY_FOR_EVER = 7,
	POLL_PAUSE_US = 50,
	ALL_ACCESS = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE |
		     IBV_ACCESS_REMOTE_ATOMIC,
	TO_INIT = IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS,
	TO_RTR = IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
		 IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
	TO_RTS = IBV_QP_STATE | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN |
		 IBV_QP_MAX_QP_RD_ATOMIC,
};

static const struct ibv_qp_cap CAPACITY = { QUEUE_DEPTH, QUEUE_DEPTH, MAX_SGES, MAX_SGES, MAX_INLINE };

struct host {
	struct ibv_context *context;
	struct ibv_pd *pd;
	struct ibv_comp_channel *channel;
	struct ibv_cq *cq;
	struct ibv_mr *mr;
	union ibv_gid gid;
	bool has_atomics;
};

/* Null for the first device. */
static const char *device_name;
static int gid_index;
static enum ibv_mtu path_mtu;

static inline _Noreturn void fail(const char *file, int line, const char *condition)
{
	fprintf(stderr, "%s:%d: failed: %s (errno: %m)\n", file, line, condition);
	exit(EXIT_FAILURE);
}

static inline void *map_memory(size_t size, int protection)
{
	void *memory = mmap(NULL, size, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	CHECK(memory != MAP_FAILED);
	return memory;
}

static inline struct host open_host(size_t buffer_size)
{
	struct host host = { 0 };
	struct ibv_device **devices = ibv_get_device_list(NULL), **device = devices;
	struct ibv_device_attr limits;
	struct ibv_port_attr port;

	CHECK(devices);
	while (*device && device_name && strcmp(ibv_get_device_name(*device), device_name))
		device++;
	CHECK(*device && (host.context = ibv_open_device(*device)));
	ibv_free_device_list(devices);
	CHECK(!ibv_query_device(host.context, &limits) && !ibv_query_port(host.context, PORT, &port));
	host.has_atomics = limits.atomic_cap != IBV_ATOMIC_NONE;
	path_mtu = port.active_mtu;
	CHECK(!ibv_query_gid(host.context, PORT, gid_index, &host.gid));
	CHECK(host.pd = ibv_alloc_pd(host.context));
	CHECK(host.channel = ibv_create_comp_channel(host.context));
	CHECK(host.cq = ibv_create_cq(host.context, 4 * QUEUE_DEPTH, NULL, host.channel, 0));
	CHECK(host.mr = ibv_reg_mr(host.pd, map_memory(buffer_size, PROT_READ | PROT_WRITE), buffer_size, ALL_ACCESS));
	return host;
}

static inline void close_host(const struct host *host)
{
	CHECK(!ibv_dereg_mr(host->mr));
	CHECK(!ibv_destroy_cq(host->cq));
	CHECK(!ibv_destroy_comp_channel(host->channel));
	CHECK(!ibv_dealloc_pd(host->pd));
	CHECK(!ibv_close_device(host->context));
}

static inline struct ibv_qp *create_rc(const struct host *host, struct ibv_srq *srq)
{
	struct ibv_qp_init_attr attr = {
		.send_cq = host->cq, .recv_cq = host->cq, .srq = srq, .cap = CAPACITY, .qp_type = IBV_QPT_RC,
	};
	struct ibv_qp *qp = ibv_create_qp(host->pd, &attr);

	CHECK(qp);
	return qp;
}

static inline struct ibv_xrcd *open_xrcd(const struct host *host, int fd, int flags)
{
	struct ibv_xrcd_init_attr attr = { IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, fd, flags };

	return ibv_open_xrcd(host->context, &attr);
}

/* A receive QP in `xrcd`, or a send QP if that is null. */
static inline struct ibv_qp *create_xrc(const struct host *host, struct ibv_xrcd *xrcd)
{
	struct ibv_qp_init_attr_ex receiver = {
		.qp_type = IBV_QPT_XRC_RECV, .comp_mask = IBV_QP_INIT_ATTR_XRCD, .xrcd = xrcd,
	};
	struct ibv_qp_init_attr_ex sender = {
		.qp_type = IBV_QPT_XRC_SEND, .comp_mask = IBV_QP_INIT_ATTR_PD, .pd = host->pd,
		.send_cq = host->cq, .cap = CAPACITY,
	};
	struct ibv_qp *qp = ibv_create_qp_ex(host->context, xrcd ? &receiver : &sender);

	CHECK(qp);
	return qp;
}

/* An XRC SRQ in `xrcd`, or a plain one if that is null. */
static inline struct ibv_srq *create_srq(const struct host *host, struct ibv_xrcd *xrcd)
{
	struct ibv_srq_init_attr plain = { .attr = { QUEUE_DEPTH, MAX_SGES, 0 } };
	struct ibv_srq_init_attr_ex xrc = {
		.attr = plain.attr, .srq_type = IBV_SRQT_XRC, .pd = host->pd, .xrcd = xrcd, .cq = host->cq,
		.comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD | IBV_SRQ_INIT_ATTR_XRCD |
			     IBV_SRQ_INIT_ATTR_CQ,
	};
	struct ibv_srq *srq = xrcd ? ibv_create_srq_ex(host->context, &xrc) : ibv_create_srq(host->pd, &plain);

	CHECK(srq);
	return srq;
}

static inline struct ibv_qp_attr connection_to(union ibv_gid gid, uint32_t qp_number)
{
	return (struct ibv_qp_attr){
		.port_num = PORT, .qp_access_flags = ALL_ACCESS, .path_mtu = path_mtu,
		.dest_qp_num = qp_number, .rq_psn = FIRST_PSN, .sq_psn = FIRST_PSN,
		.max_rd_atomic = 4, .max_dest_rd_atomic = 4, .min_rnr_timer = 12,
		.timeout = 15, .retry_cnt = 7, .rnr_retry = RETRY_FOR_EVER,
		.ah_attr = { .is_global = 1, .port_num = PORT, .grh = { .dgid = gid, .sgid_index = gid_index, .hop_limit = 64 } },
	};
}

static inline int move_qp(struct ibv_qp *qp, struct ibv_qp_attr attr, enum ibv_qp_state state, int mask)
{
	attr.qp_state = state;
	return ibv_modify_qp(qp, &attr, mask);
}

static inline void connect_qp(struct ibv_qp *qp, struct ibv_qp_attr attr)
{
	CHECK(!move_qp(qp, attr, IBV_QPS_INIT, TO_INIT));
	CHECK(!move_qp(qp, attr, IBV_QPS_RTR, TO_RTR));
	CHECK(!move_qp(qp, attr, IBV_QPS_RTS, TO_RTS));
}

static inline struct ibv_wc poll_completion(struct ibv_cq *cq)
{
	struct ibv_wc wc;
	int found;

	while (!(found = ibv_poll_cq(cq, 1, &wc)))
		usleep(POLL_PAUSE_US);
	CHECK(found == 1);
	return wc;
}

static inline bool is_readable(int fd, int milliseconds)
{
	return poll(&(struct pollfd){ fd, POLLIN, 0 }, 1, milliseconds) == 1;
}

static inline void wait_for_event(const struct host *host)
{
	struct ibv_cq *cq;
	void *cq_context;

	CHECK(!ibv_get_cq_event(host->channel, &cq, &cq_context) && cq == host->cq);
	ibv_ack_cq_events(cq, 1);
}
