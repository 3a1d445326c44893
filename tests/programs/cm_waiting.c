/* cm_waiting CASE: the ways to wait for an event, and to stop waiting. */
#include "cm.h"
#include <dlfcn.h>
#include <ifaddrs.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/epoll.h>
#include <sys/time.h>

enum { WAITERS = 16, EVENTS_EACH = 200, TICK_US = 2000 };

void *__libc_malloc(size_t size), *__libc_calloc(size_t count, size_t size);

/* How many more allocations succeed, unless it is negative. */
static _Thread_local int allocations_left = -1;

static bool may_allocate(void)
{
	if (!allocations_left)
		return errno = ENOMEM, false;
	allocations_left -= allocations_left > 0;
	return true;
}

void *malloc(size_t size)
{
	return may_allocate() ? __libc_malloc(size) : NULL;
}

void *calloc(size_t count, size_t size)
{
	return may_allocate() ? __libc_calloc(count, size) : NULL;
}

static struct rdma_cm_id *raise_event(void)
{
	struct rdma_cm_id *id = new_id(clients);

	CHECK(!rdma_resolve_addr(id, NULL, address("127.0.0.1", SERVICE), RESOLVE_MS));
	return id;
}

static void readiness(void)
{
	struct epoll_event ready = { .events = EPOLLIN | EPOLLOUT | EPOLLET };
	int epoll = epoll_create1(0);
	struct rdma_cm_id *first, *second;
	struct rdma_cm_event *event;

	CHECK(!fcntl(clients->fd, F_SETFL, O_NONBLOCK) && !epoll_ctl(epoll, EPOLL_CTL_ADD, clients->fd, &ready));
	CHECK(rdma_get_cm_event(clients, &event) < 0 && errno == EAGAIN && !epoll_wait(epoll, &ready, 1, 0));
	/* Each event is an edge, read or not. */
	CHECK((first = raise_event()) && epoll_wait(epoll, &ready, 1, -1) == 1 && ready.events == EPOLLIN);
	CHECK(!epoll_wait(epoll, &ready, 1, 0) && (second = raise_event()) && epoll_wait(epoll, &ready, 1, -1) == 1);
	CHECK(expect(clients, RDMA_CM_EVENT_ADDR_RESOLVED)->id == first && is_readable(clients->fd, 0));
	CHECK(!rdma_destroy_id(second) && !is_readable(clients->fd, 0));
	CHECK(rdma_get_cm_event(clients, &event) < 0 && errno == EAGAIN);
}

static atomic_int ticks;

static void tick(int signal)
{
	ticks += signal == SIGALRM;
}

static void *raise_after_ticks(void *unused)
{
	sigset_t all;

	CHECK(!sigfillset(&all) && !pthread_sigmask(SIG_BLOCK, &all, NULL));
	for (ticks = 0; ticks < 20;)
		usleep(TICK_US);
	raise_event();
	return unused;
}

static void signals(void)
{
	struct rdma_cm_event *event;
	pthread_t thread;

	CHECK(!sigaction(SIGALRM, &(struct sigaction){ .sa_handler = tick }, NULL));
	CHECK(!setitimer(ITIMER_REAL, &(struct itimerval){ { 0, TICK_US }, { 0, TICK_US } }, NULL));
	CHECK(rdma_get_cm_event(clients, &event) < 0 && errno == EINTR);
	/* No other command is interrupted. */
	for (ticks = 0; ticks < 20;)
		discard(raise_event());
	CHECK(!sigaction(SIGALRM, &(struct sigaction){ .sa_handler = tick, .sa_flags = SA_RESTART }, NULL));
	CHECK(!pthread_create(&thread, NULL, raise_after_ticks, NULL) && expect(clients, RDMA_CM_EVENT_ADDR_RESOLVED));
}

static void *wait_for_ever(void *cancels_itself)
{
	if (cancels_itself)
		pthread_cancel(pthread_self());
	return expect(clients, RDMA_CM_EVENT_DEVICE_REMOVAL);
}

/* The cancel comes before the call, at any point within it, or while it waits. */
static void cancellation(void)
{
	for (int pause = 0; pause < 2000; pause += 10) {
		pthread_t thread;
		void *result;

		CHECK(!pthread_create(&thread, NULL, wait_for_ever, pause ? NULL : &thread) && !usleep(pause));
		CHECK(!pthread_cancel(thread) && !pthread_join(thread, &result) && result == PTHREAD_CANCELED);
	}
	listen_at("127.0.0.1", 1);
	expect_service();
}

static void *take_events(void *unused)
{
	for (int i = 0; i < EVENTS_EACH; i++)
		CHECK(!expect(clients, RDMA_CM_EVENT_ADDR_RESOLVED)->id->context++);
	return unused;
}

/* Each event goes to one of the threads that wait, and they hold up no other call. */
static void many_waiters(void)
{
	pthread_t threads[WAITERS];

	for (int i = 0; i < WAITERS; i++)
		CHECK(!pthread_create(&threads[i], NULL, take_events, NULL));
	for (int i = 0; i < WAITERS * EVENTS_EACH; i++)
		raise_event();
	for (int i = 0; i < WAITERS; i++)
		CHECK(!pthread_join(threads[i], NULL));
	CHECK(!is_readable(clients->fd, 0));
}

static _Thread_local bool is_slow;
static atomic_bool is_fetching;

/* Stops a thread within its call, when that has taken its turn and is about to reach the card. */
int pthread_setcancelstate(int state, int *former)
{
	int (*next)(int, int *) = dlsym(RTLD_NEXT, "pthread_setcancelstate");

	if (is_slow) {
		is_slow = false, is_fetching = true;
		usleep(10 * TICK_US);
	}
	return next(state, former);
}

static void *fetch_slowly(void *unused)
{
	struct rdma_cm_event *event;

	is_slow = true;
	CHECK(!rdma_get_cm_event(clients, &event) && !rdma_ack_cm_event(event));
	return unused;
}

/* rping of release 65 polls, and then blocks for the event, while its main thread destroys the id. */
static void fetch_before_destroy(void)
{
	struct rdma_cm_id *id = raise_event();
	pthread_t thread;

	CHECK(!pthread_create(&thread, NULL, fetch_slowly, NULL));
	while (!is_fetching)
		sched_yield();
	CHECK(!rdma_destroy_id(id) && !pthread_join(thread, NULL));
}

/* rping of release 44 closes the channel under a thread that waits on it, and fails if that returns. */
static void closed_while_waiting(void)
{
	pthread_t thread;
	void *result;

	CHECK(!pthread_create(&thread, NULL, fetch_slowly, NULL));
	while (!is_fetching)
		sched_yield();
	CHECK(!close(clients->fd) && !usleep(50 * TICK_US));
	CHECK(!pthread_cancel(thread) && !pthread_join(thread, &result) && result == PTHREAD_CANCELED);
}

/* Its thread may also ask only after the close, and must not fail before the program can exit. */
static void waiting_after_close(void)
{
	struct itimerval timer = { .it_value.tv_usec = 50 * TICK_US };
	struct rdma_cm_event *event;

	CHECK(!close(clients->fd) && signal(SIGALRM, tick) != SIG_ERR && !setitimer(ITIMER_REAL, &timer, NULL));
	CHECK(rdma_get_cm_event(clients, &event) < 0 && errno == EBADF && ticks == 1);
}

static void no_memory(void)
{
	struct { uint32_t number; uint16_t in, out; void *response; } get_event = { 12, 8, 336, host.mr->addr };
	struct ifaddrs *interfaces;
	int fd, failures = 0;

	raise_event();
	allocations_left = 0;
	fd = open("/dev/infiniband/rdma_cm", O_RDWR | O_NONBLOCK);
	CHECK(write(fd, &get_event, sizeof get_event) < 0 && errno == EAGAIN && !close(fd));
	CHECK(write(clients->fd, &get_event, sizeof get_event) == sizeof get_event);
	while (allocations_left = failures, getifaddrs(&interfaces))
		CHECK(errno == ENOMEM && ++failures);
	allocations_left = -1;
	CHECK(failures && !strcmp(interfaces->ifa_name, "lo:qedr"));
}

int main(int argc, char **argv)
{
	static const struct named_case CASES[] = {
		CASE(readiness), CASE(signals), CASE(cancellation), CASE(many_waiters), CASE(no_memory),
		CASE(fetch_before_destroy), CASE(closed_while_waiting), CASE(waiting_after_close),
	};

	return run_cm_case(CASES, COUNT(CASES), argc, argv);
}
