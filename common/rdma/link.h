/* The data plane over a reliable queue pair. The links of one thread share a hub. */
#pragma once

#include "common/transport.h"

extern const struct bh_transport bh_rdma_transport;
