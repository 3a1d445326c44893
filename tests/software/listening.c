/* Preloaded into a server: makes the file `listening` once it listens, so that its client needs neither a pause nor a retry. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <sys/stat.h>

#define ANNOUNCE(name, Listener)                                                    \
	int name(Listener listener, int backlog)                                    \
	{                                                                           \
		int (*real)(Listener, int) = dlsym(RTLD_NEXT, #name);               \
		int result = real(listener, backlog);                               \
                                                                                    \
		if (!result)                                                        \
			mknod("listening", S_IFREG | S_IRUSR, 0);                   \
		return result;                                                      \
	}

ANNOUNCE(listen, int)
ANNOUNCE(rlisten, int)
ANNOUNCE(rdma_listen, void *)
