/* The live view: present rates and their history, in memory only. On the realm's thread. */
#pragma once

#include "common/qos/flow.h"
#include "mds/realm/office.h"

#define BH_ACTIVITY_MAX_ROWS 1000
#define BH_ACTIVITY_MAX_SERIES 16

/* What one station has served since it last said. */
struct bh_activity_delta {
    uint64_t read_bytes, write_bytes;
    uint64_t read_milliops, write_milliops;
    uint64_t metadata_ops;
    uint64_t requests;   /* of all kinds, that have ended */
    uint64_t latency_ns; /* summed over those */
    uint64_t throttled_ns;
};

/*
 * The work was done in the `span_ms` before realm->now_ms. `client` is 0 for background work, and
 * for clients that the station does not tell apart. A flow that the realm does not know is ignored.
 */
void bh_realm_activity_note(struct bh_realm *realm, struct bh_flow_id id, uint64_t client,
                            uint64_t span_ms, const struct bh_activity_delta *delta);

extern const struct bh_office bh_activity_office;
