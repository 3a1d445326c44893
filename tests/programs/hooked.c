/* hooked NAME: verbs work in a program whose mmap goes straight to Linux, as under UCX or Open MPI. */
#include "cases.h"
#include <sys/syscall.h>

static int file_mappings;

/* The program's own definitions come before those of any preloaded library. */
void *mmap(void *at, size_t length, int protection, int flags, int fd, off_t offset)
{
	file_mappings += !(flags & MAP_ANONYMOUS);
	return (void *)syscall(SYS_mmap, at, length, protection, flags, fd, offset);
}

void *mmap64(void *at, size_t length, int protection, int flags, int fd, off_t offset) __attribute__((alias("mmap")));

static void hooked_mmap(void)
{
	int file = fileno(tmpfile());
	pid_t child;

	round_trip(looped(create_rc(&host, NULL)));
	CHECK(file_mappings);
	if (!(child = fork())) {
		host = open_host(BUFFER_SIZE);
		round_trip(looped(create_rc(&host, NULL)));
		_exit(!open_xrcd(&host, file, O_CREAT | O_EXCL));
	}
	wait_for_success(child);
	/* The child's context has gone with its mappings, and has taken its domain along. */
	CHECK(open_xrcd(&host, file, O_CREAT | O_EXCL));
}

int main(int argc, char **argv)
{
	static const struct named_case CASES[] = { CASE(hooked_mmap) };

	return run_case(CASES, COUNT(CASES), argc == 2 ? argv[1] : "");
}
