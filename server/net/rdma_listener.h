/* A node's RDMA addresses, and what their devices report. One thread at a time. */
#pragma once

#include "common/address.h"
#include "common/network_berth.h"
#include "common/rdma/host.h"

#include <poll.h>

#define BH_RDMA_LISTENER_MAX_FDS (1 + BH_NODE_MAX_RDMA_ADDRESSES)

struct bh_rdma_listener;

/* `addresses` has commas between. A port of 0 stands for any. */
int bh_rdma_listener_open(const char *addresses, uint8_t traffic_class,
                          struct bh_rdma_listener **listener, struct bh_error *error);
/* Takes NULL too. */
void bh_rdma_listener_close(struct bh_rdma_listener *listener);

/* In numbers, with commas between. It never changes, so any thread may ask. */
const char *bh_rdma_listener_addresses(const struct bh_rdma_listener *listener);
/* Its devices, each a struct ibv_context. */
const GPtrArray *bh_rdma_listener_devices(const struct bh_rdma_listener *listener);

/*
 * Listens at addresses on tenants' networks too, on the port of its last address, if they lie on
 * one of its devices. Another thread may use that meanwhile.
 */
struct bh_berth_door bh_rdma_listener_tenant_door(struct bh_rdma_listener *listener);

/* Fills at most BH_RDMA_LISTENER_MAX_FDS, and returns how many. */
size_t bh_rdma_listener_fds(const struct bh_rdma_listener *listener, struct pollfd *fds);
/* For poll(2): when it must be served even if none of those is readable. */
int bh_rdma_listener_timeout_ms(struct bh_rdma_listener *listener);

/* A request to connect, which its taker must accept or refuse. */
struct bh_rdma_arrival {
    struct rdma_cm_id *id;
    uint8_t reads; /* how many RDMA READs the client will serve at once */
};

/*
 * Takes events until one is an arrival; false if none is. A queue pair's context may be an
 * atomic_bool, which is set once the failed queue pair will take no more shared receives.
 */
bool bh_rdma_listener_serve(struct bh_rdma_listener *listener, struct bh_rdma_arrival *arrival);
void bh_rdma_refuse(struct rdma_cm_id *id);
