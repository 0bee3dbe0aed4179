/* The rules by which one client is granted, and spends, bytes or inodes of a quota. No I/O. */
#pragma once

#include "common/tenancy.h"
#include "proto/mount.pb-c.h"
#include "proto/policy.pb-c.h"

#include <stdbool.h>

/* The volume's or the tenant's, whichever leaves less. */
struct bh_limit {
    uint64_t most;   /* 0 for none */
    uint64_t used;   /* with the tenant's, this includes `others` */
    uint64_t others; /* what its other volumes hold or have promised */
};

struct bh_limit bh_limit_of(const Bh__Quota *quota, enum bh_quota_kind resource, uint64_t used);
/* UINT64_MAX without a limit. */
uint64_t bh_limit_room(struct bh_limit limit);

struct bh_allowance {
    uint64_t promised; /* granted and not yet committed; nobody else gets it */
    uint64_t credit;   /* what it may commit beyond that; not set aside */
    uint64_t shown;    /* the most room that it was told of, less what it has committed since */
};

/* For a client that may have accepted changes with no grant that this MDS knows of. */
void bh_allowance_trust(struct bh_allowance *allowance, enum bh_quota_kind resource);
/*
 * It is told of this much room. If its lease runs out, it cannot wait for a grant to write mapped
 * pages back, and goes by that figure or, if replies were lost, by an earlier one.
 */
void bh_allowance_show(struct bh_allowance *allowance, uint64_t room_bytes);
/* It says that this much is still to come. It is believed as far as it could be so. */
void bh_allowance_hold(struct bh_allowance *allowance, uint64_t held);
/* Replaces its grant. `room` is what is neither used nor promised to others. 0 is a refusal. */
uint64_t bh_allowance_grant(struct bh_allowance *allowance, enum bh_quota_kind resource,
                            uint64_t room, const Bh__Reserve *request);
/* Returns whether it had that much. */
bool bh_allowance_spend(struct bh_allowance *allowance, uint64_t amount);
