/*
 * Fails each allocation of each verb in turn: every malloc and every mmap.
 *
 * One round makes, uses and destroys an object of each kind. A verb that meets the failure must
 * succeed anyway or give ENOMEM, and must succeed when tried again. Each round must then have had
 * the same kernel handles as the first, and leave no block, mapping or descriptor behind.
 */
#include "verbs.h"
#include <dirent.h>
#include <dlfcn.h>
#include <pthread.h>
#include <sys/wait.h>

/* ---- the allocators ---- */

void *__libc_malloc(size_t), *__libc_calloc(size_t, size_t), *__libc_realloc(void *, size_t);
void *__libc_memalign(size_t, size_t), __libc_free(void *);

/* Allocations until the one that fails. Below zero, none does. */
static long countdown = -1;
/* Whether the rest of the verb's allocations fail too, and whether one has failed in this verb. */
static bool stays_out, has_failed;
static long blocks, mappings;

static bool fails(void)
{
	if ((countdown < 0 || countdown--) && !(stays_out && has_failed))
		return false;
	errno = ENOMEM;
	return has_failed = true;
}

static void *counted(void *block)
{
	blocks += block != NULL;
	return block;
}

void *malloc(size_t size) { return fails() ? NULL : counted(__libc_malloc(size)); }
void *calloc(size_t count, size_t size) { return fails() ? NULL : counted(__libc_calloc(count, size)); }
void *realloc(void *old, size_t size) { return !old ? malloc(size) : fails() ? NULL : __libc_realloc(old, size); }

int posix_memalign(void **block, size_t alignment, size_t size)
{
	return fails() || !(*block = counted(__libc_memalign(alignment, size))) ? ENOMEM : 0;
}

void free(void *block)
{
	blocks -= block != NULL;
	__libc_free(block);
}

static typeof(mmap) *next_mmap;
static typeof(munmap) *next_munmap;

void *mmap(void *start, size_t length, int protection, int flags, int fd, off_t offset)
{
	if (flags & MAP_FIXED)
		return next_mmap(start, length, protection, flags, fd, offset);
	void *mapping = fails() ? MAP_FAILED : next_mmap(start, length, protection, flags, fd, offset);

	mappings += mapping != MAP_FAILED;
	return mapping;
}

int munmap(void *start, size_t length)
{
	mappings--;
	return next_munmap(start, length);
}

/* ---- one round ---- */

static long refusals;
/* A hash of the handles that the round has had. A leaked object would shift the later ones. */
static uint64_t handles;

#define TRY(succeeds)                                                    \
	do {                                                             \
		bool succeeded = (errno = 0, (succeeds));                \
		bool met_failure = has_failed;                           \
		has_failed = false;                                      \
		if (!succeeded) {                                        \
			CHECK(met_failure && errno == ENOMEM);           \
			refusals++;                                      \
			CHECK(succeeds);                                 \
		}                                                        \
	} while (0)
#define MAKE(object, call) do { TRY(object = (call)); handles = handles * 31 + object->handle; } while (0)
#define DO(call) TRY(!(errno = (call)))

static struct ibv_device *device;
static char memory[4096];

static void *allocate_ring(struct ibv_pd *pd, void *context, size_t size, size_t alignment, uint64_t type)
{
	void *ring;

	(void)pd, (void)context, (void)type;
	return posix_memalign(&ring, alignment, size) ? NULL : ring;
}

static void free_ring(struct ibv_pd *pd, void *context, void *ring, uint64_t type)
{
	(void)pd, (void)context, (void)type;
	free(ring);
}

static void use(const struct host *host, struct ibv_qp *qp)
{
	struct ibv_qp_attr attr = connection_to(host->gid, qp->qp_num);
	struct ibv_send_wr too_many = { .num_sge = MAX_SGES + 1 }, bad_key = { .opcode = IBV_WR_RDMA_WRITE }, *bad;

	bad_key.num_sge = 1, bad_key.sg_list = &(struct ibv_sge){ (uintptr_t)memory, 1, 0 };
	DO(move_qp(qp, attr, IBV_QPS_INIT, TO_INIT));
	DO(move_qp(qp, attr, IBV_QPS_RTR, TO_RTR));
	DO(move_qp(qp, attr, IBV_QPS_RTS, TO_RTS));
	DO(ibv_query_qp(qp, &attr, IBV_QP_STATE, &(struct ibv_qp_init_attr){ 0 }));
	/* A refusal keeps its own cause, and so does a failed completion. */
	TRY(ibv_modify_qp(qp, &attr, 1 << 30) == EOPNOTSUPP);
	TRY(ibv_post_send(qp, &too_many, &bad) == EINVAL);
	TRY(!ibv_req_notify_cq(host->cq, 0) && !ibv_post_send(qp, &bad_key, &bad));
	TRY(poll_completion(host->cq).status == IBV_WC_LOC_PROT_ERR);
	DO(move_qp(qp, attr, IBV_QPS_RESET, IBV_QP_STATE));
}

static void *round_of_verbs(void *unused)
{
	struct host host = { .gid.raw = { [10] = 0xff, 0xff, 127, 0, 0, 1 } };
	struct ibv_ah *ah;
	struct ibv_td *td;
	struct ibv_pd *parent;
	struct ibv_xrcd *xrcd;
	struct ibv_cq_ex *extended_cq;
	struct ibv_srq *srqs[2];
	struct ibv_qp *qps[6];

	handles = 0;
	TRY(host.context = ibv_open_device(device));
	DO(ibv_query_device(host.context, &(struct ibv_device_attr){ 0 }));
	DO(ibv_query_port(host.context, PORT, &(struct ibv_port_attr){ 0 }));
	MAKE(host.pd, ibv_alloc_pd(host.context));
	TRY(td = ibv_alloc_td(host.context, &(struct ibv_td_init_attr){ 0 }));
	MAKE(parent, ibv_alloc_parent_domain(host.context, &(struct ibv_parent_domain_init_attr){
		host.pd, td, IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS, allocate_ring, free_ring, NULL }));
	TRY(xrcd = open_xrcd(&host, -1, O_CREAT));
	MAKE(host.mr, ibv_reg_mr(host.pd, memory, sizeof memory, ALL_ACCESS));
	TRY(host.channel = ibv_create_comp_channel(host.context));
	MAKE(host.cq, ibv_create_cq(host.context, QUEUE_DEPTH, NULL, host.channel, 0));
	DO(ibv_resize_cq(host.cq, 1000));
	TRY(ah = ibv_create_ah(host.pd, &(struct ibv_ah_attr){ .is_global = 1, .port_num = PORT }));
	MAKE(extended_cq, ibv_create_cq_ex(host.context, &(struct ibv_cq_init_attr_ex){
		.cqe = 1, .comp_mask = IBV_CQ_INIT_ATTR_MASK_PD, .parent_domain = parent }));
	MAKE(srqs[0], ibv_create_srq(parent, &(struct ibv_srq_init_attr){ .attr = { QUEUE_DEPTH, 1, 0 } }));
	MAKE(srqs[1], ibv_create_srq_ex(host.context, &(struct ibv_srq_init_attr_ex){
		.attr = { QUEUE_DEPTH, 1, 0 }, .srq_type = IBV_SRQT_XRC, .pd = host.pd, .xrcd = xrcd, .cq = host.cq,
		.comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD | IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ }));
	DO(ibv_modify_srq(srqs[0], &(struct ibv_srq_attr){ .srq_limit = 1 }, IBV_SRQ_LIMIT));
	DO(ibv_query_srq(srqs[0], &(struct ibv_srq_attr){ 0 }));

	struct ibv_qp_init_attr_ex attr = {
		.send_cq = host.cq, .recv_cq = host.cq, .cap = CAPACITY, .qp_type = IBV_QPT_RC, .pd = parent, .xrcd = xrcd,
		.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
	};

	MAKE(qps[0], ibv_create_qp(host.pd, (struct ibv_qp_init_attr *)&attr));
	MAKE(qps[1], ibv_create_qp_ex(host.context, &attr));
	attr.srq = srqs[0];
	MAKE(qps[2], ibv_create_qp_ex(host.context, &attr));
	attr.srq = NULL, attr.qp_type = IBV_QPT_XRC_SEND;
	MAKE(qps[3], ibv_create_qp_ex(host.context, &attr));
	attr.comp_mask = IBV_QP_INIT_ATTR_XRCD, attr.qp_type = IBV_QPT_XRC_RECV;
	MAKE(qps[4], ibv_create_qp_ex(host.context, &attr));
	MAKE(qps[5], ibv_open_qp(host.context, &(struct ibv_qp_open_attr){
		IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD | IBV_QP_OPEN_ATTR_TYPE, qps[4]->qp_num, xrcd, NULL, IBV_QPT_XRC_RECV }));
	use(&host, qps[0]);

	for (size_t i = 0; i < COUNT(qps); i++)
		DO(ibv_destroy_qp(qps[i]));
	for (size_t i = 0; i < COUNT(srqs); i++)
		DO(ibv_destroy_srq(srqs[i]));
	DO(ibv_destroy_cq(ibv_cq_ex_to_cq(extended_cq)));
	DO(ibv_destroy_cq(host.cq));
	DO(ibv_destroy_comp_channel(host.channel));
	DO(ibv_destroy_ah(ah));
	DO(ibv_dereg_mr(host.mr));
	DO(ibv_close_xrcd(xrcd));
	DO(ibv_dealloc_pd(parent));
	DO(ibv_dealloc_td(td));
	DO(ibv_dealloc_pd(host.pd));
	DO(ibv_close_device(host.context));
	return unused;
}

/* ---- every round ---- */

static int descriptors(void)
{
	DIR *folder = opendir("/proc/self/fd");
	int count = 0;

	CHECK(folder);
	while (readdir(folder))
		count++;
	closedir(folder);
	return count;
}

static long first_failure;
static bool failure_was_reached;

static void *failing_round(void *unused)
{
	countdown = first_failure;
	round_of_verbs(NULL);
	failure_was_reached = countdown < 0, countdown = -1;
	return unused;
}

/* On a new thread, which has no thread-local storage yet. */
static bool round_failing_at(long allocation)
{
	pthread_t thread;

	first_failure = allocation;
	CHECK(!pthread_create(&thread, NULL, failing_round, NULL) && !pthread_join(thread, NULL));
	return failure_was_reached;
}

/* libibverbs lists the devices only once, so each try has a process. None may die. */
static void list_devices(void)
{
	/* libibverbs itself crashes if it cannot copy SYSFS_PATH, so that goes first. */
	const char *ibv_get_sysfs_path(void);

	CHECK(ibv_get_sysfs_path());
	for (long allocation = 0, has_more = true; has_more; allocation++) {
		int status;

		if (!fork()) {
			countdown = allocation;
			ibv_get_device_list(NULL);
			_exit(has_failed);
		}
		CHECK(wait(&status) > 0 && WIFEXITED(status));
		has_more = WEXITSTATUS(status);
	}
}

int main(void)
{
	next_mmap = dlsym(RTLD_NEXT, "mmap"), next_munmap = dlsym(RTLD_NEXT, "munmap");
	path_mtu = IBV_MTU_1024;
	list_devices();
	struct ibv_device **devices = ibv_get_device_list(NULL);

	CHECK(devices && (device = devices[0]));
	round_failing_at(-1);
	const long held[] = { blocks, mappings, descriptors() };
	const uint64_t first_handles = handles;
	long rounds = 0;

	for (int out = 0; out < 2; out++) {
		stays_out = out;
		for (long allocation = 0; round_failing_at(allocation); allocation++, rounds++) {
			CHECK(blocks == held[0] && mappings == held[1] && descriptors() == held[2]);
			CHECK(handles == first_handles);
		}
	}
	printf("%ld allocations failed, and %ld verbs gave ENOMEM\n", rounds, refusals);
	return !refusals;
}
