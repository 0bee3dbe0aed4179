/* The data plane over a reliable queue pair. */
#pragma once

#include "server/net/loop.h"

/* On the loop's thread. Takes the arrival, and serves it until it closes. */
void bh_rdma_connection_open(struct bh_loop *loop, struct bh_rdma_arrival arrival);
