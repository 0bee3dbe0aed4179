/* The data plane over non-blocking TCP sockets. */
#pragma once

#include "common/transport.h"

extern const struct bh_transport bh_tcp_transport;

/* Takes over a non-blocking stream socket on which `node` is about to say hello. */
struct bh_link *bh_tcp_adopt(int fd, uint64_t node);
