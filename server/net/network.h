/* The data plane: a thread that accepts, and event loops that each own their connections. */
#pragma once

#include "common/network_gate.h"
#include "server/net/rdma_listener.h"
#include "server/service.h"

#define BH_NETWORK_MAX_THREADS 16

struct bh_network_limits {
    uint32_t threads;
    uint32_t connections;
    uint32_t large_buffers;    /* for each thread */
    uint32_t authenticate_ms;  /* from connecting to the first good capability */
    uint32_t stall_ms;         /* to move one shard to or from a buffer */
    uint32_t crowded_stall_ms; /* the same, while other requests wait for buffers */
    uint32_t keepalive_ms;     /* of silence, before it checks that the peer is still there */
};

struct bh_network;

struct bh_network_limits bh_network_default_limits(uint32_t threads);

/* The memory that the loops pin for each RDMA device. */
uint64_t bh_network_pinned_bytes(const struct bh_network_limits *limits);

/* Borrows the service, the gate and `rdma`, which may be NULL. */
int bh_network_start(struct bh_gate *gate, struct bh_rdma_listener *rdma,
                     struct bh_service *service, const struct bh_network_limits *limits,
                     struct bh_network **network, struct bh_error *error);
/* Closes every connection, waits for the drives to finish what they began, and frees it. */
void bh_network_stop(struct bh_network *network);
