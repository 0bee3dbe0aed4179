/* A client's state at one moment, for its /metrics. */
#pragma once

#include "client/core/client.h"
#include "common/fleet_counts.h"

struct bh_vitals {
    bool mds_answers;
    uint64_t evictions;
    uint64_t dirty_bytes;
    uint64_t cache_bytes;
    Bh__Usage usage;              /* as the MDS last told it */
    struct bh_fleet_counts fleet; /* the caller frees its `nodes` with g_free */
};

/* Any thread, without the lock. Waits for no other host. */
void bh_client_vitals(struct bh_client *client, struct bh_vitals *vitals);
