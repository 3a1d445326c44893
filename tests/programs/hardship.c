/* hardship NAME: one check that verbs work in a process as awkward as Linux would put up with. */
#include "cases.h"
#include <dirent.h>
#include <limits.h>
#include <net/if.h>
#include <pthread.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>

enum { NOBODY = 65534, DESCRIPTORS = 64 };

static bool is_heap_empty, stops_in_mid_call;
static int refused_allocations;

extern void *__libc_malloc(size_t size), *__libc_calloc(size_t count, size_t size), *__libc_realloc(void *block, size_t size);

static bool refuses(void)
{
	refused_allocations += is_heap_empty;
	return is_heap_empty;
}

void *malloc(size_t size) { return refuses() ? NULL : __libc_malloc(size); }
void *calloc(size_t count, size_t size) { return refuses() ? NULL : __libc_calloc(count, size); }
void *realloc(void *block, size_t size) { return refuses() ? NULL : __libc_realloc(block, size); }

/* The preloaded library calls this to find the provider, while `qedr` waits for its answer. */
int backtrace(void **frames __attribute__((unused)), int size __attribute__((unused)))
{
	return stops_in_mid_call ? raise(SIGSTOP) : 0;
}

/* Makes, uses and destroys each kind of object that takes no descriptor of its own. */
static void *use_verbs(void *unused)
{
	for (int round = 0; round < 20; round++) {
		struct host own = host;
		struct ibv_qp *qp;

		CHECK(own.pd = ibv_alloc_pd(own.context));
		CHECK(own.cq = ibv_create_cq(own.context, QUEUE_DEPTH, NULL, own.channel, 0));
		CHECK(own.mr = ibv_reg_mr(own.pd, host.mr->addr, BUFFER_SIZE, ALL_ACCESS));
		send_message(qp = looped(create_rc(&own, NULL)), own.mr, IBV_WR_RDMA_WRITE, own.mr->rkey);
		CHECK(!poll_completion(own.cq).status && !ibv_destroy_qp(qp) && !ibv_dereg_mr(own.mr));
		CHECK(!ibv_destroy_cq(own.cq) && !ibv_dealloc_pd(own.pd));
	}
	return unused;
}

/* Through the context that the process has, and through a new one in a child. */
static void use_verbs_here_and_in_a_child(void)
{
	pid_t child;

	use_verbs(NULL);
	if (!(child = fork())) {
		host = open_host(BUFFER_SIZE);
		round_trip(looped(create_rc(&host, NULL)));
		_exit(prctl(PR_GET_DUMPABLE) == 1);
	}
	wait_for_success(child);
}

static void undumpable(void)
{
	CHECK(!prctl(PR_SET_DUMPABLE, 0));
	use_verbs_here_and_in_a_child();
}

static void other_user(void)
{
	CHECK(!setgid(NOBODY) && !setuid(NOBODY) && !prctl(PR_SET_DUMPABLE, 0));
	use_verbs_here_and_in_a_child();
}

static void no_free_descriptor(void)
{
	pthread_t other;
	pid_t child;

	CHECK(!setrlimit(RLIMIT_NOFILE, &(struct rlimit){ DESCRIPTORS, DESCRIPTORS }));
	while (dup(STDERR_FILENO) >= 0)
		continue;
	CHECK(!pthread_create(&other, NULL, use_verbs, NULL));
	use_verbs(NULL);
	CHECK(!pthread_join(other, NULL));
	if (!(child = fork()))
		_exit(!ibv_alloc_pd(host.context));
	wait_for_success(child);
	CHECK(!ibv_create_comp_channel(host.context) && errno == EMFILE);
	CHECK(!close(DESCRIPTORS - 1) && ibv_create_comp_channel(host.context));
}

static int count_descriptors(void)
{
	int count = 0;

	for (int fd = 0; fd < DESCRIPTORS; fd++)
		count += fcntl(fd, F_GETFD) >= 0;
	return count;
}

/* The program may close descriptors that are not its own, and finds none left over at the end. */
static void foreign_descriptors(void)
{
	int file = open("/dev/null", O_WRONLY), before;

	for (int fd = STDERR_FILENO + 1; fd < file; fd++)
		if (fd != host.context->cmd_fd && fd != host.context->async_fd && fd != host.channel->fd)
			CHECK(dup2(file, fd) == fd);
	before = count_descriptors();
	use_verbs(NULL);
	close_host(&host);
	CHECK(count_descriptors() == before - 3);
}

static void stopped_neighbours(void)
{
	for (int i = 0, status; i < 16; i++) {
		pid_t child = fork();

		if (!child) {
			prctl(PR_SET_PDEATHSIG, SIGKILL);
			stops_in_mid_call = true;
			open_host(BUFFER_SIZE);
			_exit(EXIT_FAILURE);
		}
		CHECK(waitpid(child, &status, WUNTRACED) == child && WIFSTOPPED(status));
	}
	use_verbs(NULL);
}

/* Each kind of call that the device takes, with no library in between. */
static void use_the_device(void)
{
	struct ib_uverbs_cmd_hdr unknown = { UINT8_MAX, sizeof unknown / 4, 0 };
	int device = open("/dev/infiniband/uverbs0", O_RDWR);

	CHECK(device >= 0 && write(device, &unknown, sizeof unknown) < 0 && errno == EOPNOTSUPP && !close(device));
	CHECK(mmap(NULL, getpagesize(), PROT_WRITE, MAP_SHARED, host.context->cmd_fd, 0) != MAP_FAILED);
	CHECK(!access("/sys/class/infiniband/qedr0", R_OK));
}

static void no_memory(void)
{
	/* A child has yet to connect. */
	pid_t child = fork();

	is_heap_empty = true;
	use_the_device();
	is_heap_empty = false;
	CHECK(!refused_allocations);
	if (child)
		wait_for_success(child);
}

/* Neither of these calls is a cancellation point. */
static void *call_while_cancelled(void *has_returned)
{
	pthread_cancel(pthread_self());
	*(bool *)has_returned = ibv_alloc_pd(host.context) &&
				mmap(NULL, getpagesize(), PROT_WRITE, MAP_SHARED, host.context->cmd_fd, 0) != MAP_FAILED;
	pthread_testcancel();
	return NULL;
}

static void pending_cancel(void)
{
	pid_t child = fork();
	bool has_returned = false;
	pthread_t thread;
	void *result;

	CHECK(!pthread_create(&thread, NULL, call_while_cancelled, &has_returned) && !pthread_join(thread, &result));
	CHECK(has_returned && result == PTHREAD_CANCELED);
	use_the_device();
	if (child)
		wait_for_success(child);
}

/* A device file is a regular file underneath, which must not show. */
static void small_file_limit(void)
{
	CHECK(!setrlimit(RLIMIT_FSIZE, &(struct rlimit){ 1 << 16, 1 << 16 }));
	use_the_device();
	CHECK(mmap(NULL, getpagesize(), PROT_WRITE, MAP_SHARED, host.context->cmd_fd, 1 << 28) == MAP_FAILED && errno == EINVAL);
}

/* As UCX does, whatever SYSFS_PATH says. */
static void fixed_sysfs_path(void)
{
	static const char INTERFACE[] = "/sys/class/infiniband/qedr0/ports/1/gid_attrs/ndevs/0";
	FILE *file = fopen(INTERFACE, "r");
	char name[IF_NAMESIZE], long_path[PATH_MAX] = "/sys/class/infiniband";
	struct dirent **entries;
	struct stat status;

	CHECK(file && fscanf(file, "%15s", name) == 1 && if_nametoindex(name));
	CHECK(read(open(INTERFACE, O_RDONLY), name, sizeof name) == 3 && !memcmp(name, "lo\n", 3));
	CHECK(!stat(INTERFACE, &status) && !lstat(INTERFACE, &status) && opendir("/sys/class/infiniband/qedr0"));
	CHECK(scandir("/sys/class/infiniband", &entries, NULL, alphasort) == 3 && !strcmp(entries[2]->d_name, "qedr0"));
	CHECK(readlink("/sys/class/infiniband_verbs/uverbs0/device", name, sizeof name) > 0);
	CHECK(!system("ls -d /sys/class/infiniband/qedr0"));
	memset(strchr(long_path, 0), 'x', PATH_MAX / 2);
	CHECK(access(long_path, F_OK) < 0);
}

int main(int argc, char **argv)
{
	static const struct named_case CASES[] = {
		CASE(undumpable), CASE(other_user), CASE(no_free_descriptor), CASE(foreign_descriptors),
		CASE(stopped_neighbours), CASE(no_memory), CASE(pending_cancel), CASE(small_file_limit),
		CASE(fixed_sysfs_path),
	};

	return run_case(CASES, COUNT(CASES), argc == 2 ? argv[1] : "");
}
