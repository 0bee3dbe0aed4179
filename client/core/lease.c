#include "client/core/lease.h"

static bool mode_covers(Bh__LeaseMode mode, enum bh_use use)
{
    switch (mode) {
    case BH__LEASE_MODE__EXCLUSIVE:
        return true;
    case BH__LEASE_MODE__READ:
        return use == BH_USE_ANY || use == BH_USE_READ;
    case BH__LEASE_MODE__SHARED_WRITE:
        return use == BH_USE_ANY || use == BH_USE_WRITE;
    default:
        return false;
    }
}

bool bh_lease_covers(const struct bh_lease *lease, enum bh_use use)
{
    return mode_covers(lease->mode, use);
}

bool bh_lease_allows(const struct bh_lease *lease, enum bh_use use)
{
    return mode_covers(lease->mode, use) && (!lease->recalled || mode_covers(lease->keep, use));
}

bool bh_lease_grant(struct bh_lease *lease, Bh__LeaseMode mode, uint64_t serial)
{
    /* Under any lease the cache is current already, and may be ahead of the MDS. */
    bool replaces = lease->mode == BH__LEASE_MODE__NO_LEASE;
    if (mode != BH__LEASE_MODE__NO_LEASE) {
        lease->serial = serial;
        if (replaces || (lease->mode == BH__LEASE_MODE__READ && mode == BH__LEASE_MODE__EXCLUSIVE))
            lease->mode = mode;
    }
    return replaces;
}

bool bh_lease_recall(struct bh_lease *lease, Bh__LeaseMode keep)
{
    if (keep != BH__LEASE_MODE__READ || lease->mode == BH__LEASE_MODE__SHARED_WRITE)
        keep = BH__LEASE_MODE__NO_LEASE;
    if (lease->mode == BH__LEASE_MODE__NO_LEASE || (lease->mode == keep && !lease->recalled))
        return false;
    if (!lease->recalled || keep == BH__LEASE_MODE__NO_LEASE)
        lease->keep = keep;
    lease->recalled = true;
    return true;
}

enum bh_recall_step bh_lease_next_step(const struct bh_lease *lease,
                                       const struct bh_dependants *dependants)
{
    bool all = lease->keep == BH__LEASE_MODE__NO_LEASE;
    /* Pages go first: dropping a dirty one writes it. */
    if (dependants->writable_pages || (all && dependants->clean_pages))
        return BH_RECALL_DROP_PAGES;
    if (lease->pins)
        return BH_RECALL_WAIT;
    if (dependants->uncommitted)
        return BH_RECALL_COMMIT;
    if (all && dependants->outer_attr)
        return BH_RECALL_DROP_ATTR;
    if (all && dependants->outer_names)
        return BH_RECALL_DROP_NAMES;
    return BH_RECALL_RELEASE;
}

Bh__Lease bh_lease_release(struct bh_lease *lease, uint64_t ino, bool open)
{
    if (lease->recalled)
        lease->mode = lease->keep;
    lease->recalled = false;
    lease->held_open = open;

    Bh__Lease release = BH__LEASE__INIT;
    release.ino = ino;
    release.mode = lease->mode;
    release.serial = lease->serial;
    release.open = open;
    return release;
}

void bh_lease_void(struct bh_lease *lease)
{
    *lease = (struct bh_lease){.pins = lease->pins};
}

void bh_term_renew(struct bh_term *term, uint64_t sent_ms, uint32_t length_ms)
{
    /* The last tenth is left for clocks that run at different rates, and for dropping pages. */
    term->until_ms = sent_ms + length_ms - length_ms / 10;
    term->length_ms = length_ms;
}

uint64_t bh_term_left_ms(const struct bh_term *term, uint64_t now_ms)
{
    uint64_t until_ms = term->until_ms;
    return until_ms > now_ms ? until_ms - now_ms : 0;
}
