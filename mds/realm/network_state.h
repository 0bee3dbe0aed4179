/* The network office in memory, for its own files only. */
#pragma once

#include "common/network_plan.h"
#include "mds/realm/network.h"
#include "mds/store/store.h"

#define BH_NETWORK_LEDGER_KEY "WH"
#define BH_NETWORK_LEDGER_VERSION 1
#define BH_NETWORK_MAX_SEATS (BH_REALM_MAX_NODES + 256)

struct bh_tenant_network {
    struct bh_network_plan plan;
    Bh__Network record; /* it owns its two strings */
    Bh__Network shown;  /* the same, with `mds`, which it owns and ends with NULL */
    uint64_t serial;    /* of the first orders that had it */
};

struct bh_seat {
    Bh__NetworkSeat record; /* it owns `mds` */
    uint64_t heard_ms;
    Bh__NetworkReport *report; /* the last, or NULL */
};

struct bh_networks {
    GTree *by_tenant; /* of struct bh_tenant_network; it changes under the realm's lock */
    GPtrArray *seats; /* of struct bh_seat, by number */
    uint32_t last_id;
    uint64_t serial; /* the high half is random, and the low half counts changes */
};

/* network_seats.c */

int bh_seats_load(struct bh_realm *realm);
/* Adds the ledger to the pending change. */
void bh_seats_put(struct bh_realm *realm);
/* Whether its holder is still in the realm. */
bool bh_seat_is_held(const struct bh_realm *realm, const struct bh_seat *seat);
/* Works out `shown` again. With the lock, if others can see the network. */
void bh_seats_show(const struct bh_realm *realm, struct bh_tenant_network *network);
int bh_seats_serve_poll(struct bh_office_call *call, Bh__NetworkReply *reply);

/* network_status.c */

Bh__NetworkStatus *bh_network_describe(const struct bh_realm *realm, const char *tenant,
                                       const struct bh_tenant_network *network, bool with_hosts,
                                       GPtrArray *arena);
