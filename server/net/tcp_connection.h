/* The data plane over TCP. */
#pragma once

#include "server/net/loop.h"

/* On the loop's thread. Takes the socket, and serves it until it closes. */
void bh_tcp_connection_open(struct bh_loop *loop, int fd);
