#include "mds/family/allowance.h"

#include <glib.h>

/* A write may span one unit more than it asked for, and 4096 of them can be under way. */
#define ROUNDING_BYTES (32U << 20)

uint64_t bh_limit_room(struct bh_limit limit)
{
    return limit.most ? limit.most - MIN(limit.used, limit.most) : UINT64_MAX;
}

struct bh_limit bh_limit_of(const Bh__Quota *quota, enum bh_quota_kind resource, uint64_t used)
{
    bool bytes = resource == BH_BYTES;
    uint64_t others = bytes ? quota->others_bytes : quota->others_inodes;
    struct bh_limit volume = {bytes ? quota->bytes : quota->inodes, used, 0};
    struct bh_limit tenant = {bytes ? quota->tenant_bytes : quota->tenant_inodes, used + others,
                              others};
    return bh_limit_room(tenant) < bh_limit_room(volume) ? tenant : volume;
}

static uint64_t rounding(enum bh_quota_kind resource)
{
    return resource == BH_BYTES ? ROUNDING_BYTES : 0;
}

void bh_allowance_trust(struct bh_allowance *allowance, enum bh_quota_kind resource)
{
    allowance->credit =
        bh_quota_held_max(resource) + bh_quota_grant_max(resource) + rounding(resource);
}

void bh_allowance_show(struct bh_allowance *allowance, uint64_t room_bytes)
{
    allowance->shown = MAX(allowance->shown, MIN(room_bytes, bh_quota_held_max(BH_BYTES)));
}

void bh_allowance_hold(struct bh_allowance *allowance, uint64_t held)
{
    held = MIN(held, allowance->promised + allowance->credit);
    allowance->credit -= held - MIN(held, allowance->promised);
    allowance->promised = held;
}

uint64_t bh_allowance_grant(struct bh_allowance *allowance, enum bh_quota_kind resource,
                            uint64_t room, const Bh__Reserve *request)
{
    bh_allowance_hold(allowance, request->held);
    uint64_t available = room - MIN(room, allowance->promised);
    if (!request->least || request->least > MIN(available, bh_quota_grant_max(resource)))
        return 0;
    /* A quarter, so that grants shrink as the quota fills, and others are seldom kept waiting. */
    uint64_t granted = MIN(MIN(request->wanted, available / 4), bh_quota_grant_max(resource));
    granted = MAX(granted, request->least);
    allowance->promised += granted;
    allowance->credit = rounding(resource);
    return granted;
}

bool bh_allowance_spend(struct bh_allowance *allowance, uint64_t amount)
{
    uint64_t beyond = amount - MIN(amount, MAX(allowance->promised, allowance->shown));
    bool covered = beyond <= allowance->credit;
    allowance->promised -= MIN(amount, allowance->promised);
    allowance->shown -= MIN(amount, allowance->shown);
    allowance->credit -= MIN(beyond, allowance->credit);
    return covered;
}
