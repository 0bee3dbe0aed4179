/* What a primary decides: what may go out, who is in the set, and when to serve. */
#include "mds/replica/internal.h"

#define JOIN_LAG_ENTRIES 64

static bool is_good(const struct bh_replica *replica, const struct bh_follower *follower,
                    uint64_t now_ms)
{
    return bh_follower_matched(replica, follower) &&
           bh_follower_responsive(replica, follower, now_ms);
}

/* Until it has served, it cannot tell which of its entries an earlier primary released. */
static uint64_t floor_index(const struct bh_replica *replica)
{
    return replica->lead.settled ? replica->released_index : bh_tail_last(&replica->tail).index;
}

static void update_joining(struct bh_replica *replica, uint64_t now_ms)
{
    for (uint32_t i = 0; i < replica->lead.follower_count; i++) {
        struct bh_follower *follower = &replica->lead.followers[i];
        follower->joining = bh_members_have(&replica->wanted, follower->id) &&
                            is_good(replica, follower, now_ms) &&
                            follower->position.index + JOIN_LAG_ENTRIES >= floor_index(replica);
    }
}

/* What every member that may be in the set has synced and granted. Nothing if there is none. */
static struct bh_release agreed(const struct bh_replica *replica)
{
    struct bh_release release = {UINT64_MAX, UINT64_MAX};
    for (uint32_t i = 0; i < replica->lead.follower_count; i++) {
        const struct bh_follower *follower = &replica->lead.followers[i];
        if (!bh_follower_required(replica, follower))
            continue;
        if (!bh_follower_matched(replica, follower))
            return (struct bh_release){0};
        release.index = MIN(release.index, follower->position.index);
        release.lease_until_ms =
            MIN(release.lease_until_ms, follower->acked_stamp_ms + BH_READ_LEASE_MS);
    }
    return replica->roster.in_sync.count < 2 ? (struct bh_release){0} : release;
}

static bool wish_is_met(struct bh_replica *replica, uint64_t now_ms)
{
    for (uint32_t i = 0; i < replica->wanted.count; i++) {
        const struct bh_follower *follower = bh_follower_find(replica, replica->wanted.ids[i]);
        if (follower && !(bh_members_have(&replica->roster.in_sync, follower->id) &&
                          is_good(replica, follower, now_ms)))
            return false;
    }
    return replica->wanted.count >= 2;
}

static struct bh_members choose_set(struct bh_replica *replica, uint64_t now_ms)
{
    const struct bh_lead *lead = &replica->lead;
    const struct bh_members *in_sync = &replica->roster.in_sync;
    bool has_partner = false;
    for (uint32_t i = 0; i < lead->follower_count; i++)
        has_partner |= bh_members_have(in_sync, lead->followers[i].id) &&
                       is_good(replica, &lead->followers[i], now_ms);
    bool met = wish_is_met(replica, now_ms);

    struct bh_members set = {1, {replica->self}};
    uint32_t room = BH_MEMBERS_MAX - MAX(lead->doubt.count, in_sync->count);
    for (uint32_t i = 0; i < lead->follower_count; i++) {
        const struct bh_follower *follower = &lead->followers[i];
        bool keep;
        if (bh_members_have(in_sync, follower->id)) {
            /* A silent one may be all that is left if this member dies. */
            bool silent = has_partner && !bh_follower_responsive(replica, follower, now_ms);
            bool spare = met && !bh_members_have(&replica->wanted, follower->id);
            keep = !silent && !spare && !bh_follower_astray(replica, follower);
        } else {
            keep = follower->joining && follower->position.index >= floor_index(replica);
            if (keep && !bh_members_have(&lead->doubt, follower->id))
                keep = room && room--;
        }
        if (keep)
            bh_members_add(&set, follower->id);
    }
    return set;
}

/* Returns whether the set is yet to settle. */
static bool change_set(struct bh_replica *replica, uint64_t now_ms)
{
    struct bh_lead *lead = &replica->lead;
    struct bh_roster proposed = replica->roster;
    proposed.change++;
    proposed.in_sync = choose_set(replica, now_ms);
    /* A swap that timed out may still take effect, until another from the same value has. */
    if (!lead->doubt.count && bh_members_same(&proposed.in_sync, &replica->roster.in_sync))
        return false;
    if (!bh_replica_may_swap(replica, now_ms))
        return true;
    if (!lead->doubt.count)
        lead->doubt = replica->roster.in_sync;
    for (uint32_t i = 0; i < proposed.in_sync.count; i++)
        bh_members_add(&lead->doubt, proposed.in_sync.ids[i]);
    bh_replica_swap(replica, &proposed);
    return true;
}

/* Returns whether anything is held up. */
static bool release_or_serve(struct bh_replica *replica, uint64_t now_ms)
{
    struct bh_lead *lead = &replica->lead;
    struct bh_release release = agreed(replica);
    uint64_t last_index = bh_tail_last(&replica->tail).index;
    if (!replica->served_epoch) {
        if (!release.lease_until_ms || release.index < last_index ||
            now_ms < replica->acked_ms + BH_LEASE_WAIT_MS ||
            !bh_release_covers(release, last_index, lead->wanted_ms))
            return true;
        lead->settled = true;
        replica->served_epoch = lead->epoch;
        replica->io->serve(replica->context, lead->epoch);
    }
    if (replica->stopping)
        return true;
    if (release.index > replica->released_index)
        lead->progress_ms = now_ms;
    replica->released_index = MAX(replica->released_index, release.index);
    lead->lease_until_ms = release.lease_until_ms;
    return !bh_release_covers(release, last_index, lead->wanted_ms);
}

static bool hand_over_if_wished(struct bh_replica *replica, uint64_t now_ms)
{
    const struct bh_follower *heir = bh_follower_find(replica, replica->wanted_primary);
    if (!heir || !replica->served_epoch || !bh_members_have(&replica->roster.in_sync, heir->id) ||
        !is_good(replica, heir, now_ms))
        return false;
    bh_replica_hand_over(replica, heir->id, now_ms);
    return true;
}

bool bh_primary_step(struct bh_replica *replica, uint64_t now_ms)
{
    struct bh_lead *lead = &replica->lead;
    bh_followers_update(replica);
    bool waits = false;
    for (uint32_t i = 0; i < lead->follower_count; i++)
        waits |= bh_follower_feed(replica, &lead->followers[i], now_ms);
    /* In this order, so that a member counts in the release before it is proposed. */
    update_joining(replica, now_ms);
    bool held_up = release_or_serve(replica, now_ms);
    bool unsettled = change_set(replica, now_ms);

    if (!held_up || !lead->was_held_up)
        lead->progress_ms = now_ms;
    lead->was_held_up = held_up;
    /* Its clients should look elsewhere, and another member may still reach etcd. */
    if (now_ms > lead->progress_ms + 2 * replica->tuning.patience_ms)
        bh_replica_stop_serving(replica);
    if (unsettled && now_ms > lead->progress_ms + 2 * replica->tuning.patience_ms)
        bh_replica_hand_over(replica, 0, now_ms);
    else if (!unsettled)
        waits |= hand_over_if_wished(replica, now_ms);
    return waits || held_up || unsettled;
}
