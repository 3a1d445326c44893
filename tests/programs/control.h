/* The TCP connection over which two test programs meet. */
#pragma once
#include "verbs.h"
#include <arpa/inet.h>
#include <netinet/tcp.h>

static int control;

static inline void exchange(const void *mine, void *theirs, ssize_t size)
{
	CHECK(write(control, mine, size) == size && recv(control, theirs, size, MSG_WAITALL) == size);
}

static inline void wait_for_peer(void)
{
	char byte = 0;

	exchange(&byte, &byte, sizeof byte);
}

/* Connects to `address_text`, or listens there. */
static inline void open_control(const char *address_text, int port, bool is_client)
{
	struct sockaddr_in address = { .sin_family = AF_INET, .sin_port = htons(port) };
	int on = 1;

	CHECK(inet_aton(address_text, &address.sin_addr));
	CHECK((control = socket(AF_INET, SOCK_STREAM, 0)) >= 0);
	CHECK(!setsockopt(control, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on));
	CHECK(!setsockopt(control, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on));
	if (is_client) {
		CHECK(!connect(control, (struct sockaddr *)&address, sizeof address));
	} else {
		CHECK(!bind(control, (struct sockaddr *)&address, sizeof address) && !listen(control, 1));
		CHECK((control = accept(control, NULL, NULL)) >= 0);
	}
}
