/* The thread that keeps a node or an MDS on tenants' networks. Any thread may call. */
#pragma once

#include "common/network_berth.h"

#define BH_NETWORK_MAX_TROUBLES 64

struct bh_network_host;

/* What the pointers lead to outlives the host. */
struct bh_network_host_options {
    const char *parent;      /* a device's name; with NULL it only reports that it has none */
    const char *own_address; /* no other daemon of this machine has it */
    uint16_t port;
    struct bh_gate *gate;
    struct bh_berth_door door;
};

int bh_network_host_start(const struct bh_network_host_options *options,
                          struct bh_network_host **host, struct bh_error *error);
/* Deletes its addresses, since their next holder may be another host. Takes NULL. */
void bh_network_host_stop(struct bh_network_host *host);

/* Does not wait. NULL means no change. */
void bh_network_host_obey(struct bh_network_host *host, const Bh__NetworkOrders *orders);
/* For bh__network_report__free_unpacked. */
Bh__NetworkReport *bh_network_host_report(struct bh_network_host *host);
