/* Bugs in the real logic are planted here, with the linker's --wrap. The rest are in the glue. */
#include "tests/sim_cluster/flaws.h"

#include "mds/realm/repair.h"
#include "mds/replica/internal.h"
#include "server/repair/rules.h"

const struct flaw_test flaw_tests[FLAWS] = {
    [NO_FLAW] = {"none", NO_VIOLATION},
    [BACKUP_SKIPS_SYNC] = {"backup-skips-sync", SET_LACKS_ENTRY},
    [RELEASE_IGNORES_BACKUPS] = {"release-ignores-backups", SET_LACKS_ENTRY},
    [PRIMARY_SKIPS_LEASE_WAIT] = {"primary-skips-lease-wait", TWO_LEASES},
    [SERVER_IGNORES_LEASE] = {"server-ignores-lease", STALE_READ},
    [OUTSIDER_PROMOTED] = {"outsider-promoted", SET_LACKS_ENTRY},
    [PROPOSAL_FORGOTTEN] = {"proposal-forgotten", SET_LACKS_ENTRY},
    [PROMISE_NOT_STORED] = {"promise-not-stored", LOGS_FORKED},
    [RETRY_APPLIED_AGAIN] = {"retry-applied-again", APPLIED_WRONGLY},
    [REBUILD_SKIPS_FENCE] = {"rebuild-skips-fence", SET_LACKS_ENTRY},
    [PLEA_IGNORED] = {"plea-ignored", STUCK},
    [LISTING_SKIPS_DRAIN] = {"listing-skips-drain", SLOT_NOT_WHOLE},
    [FENCE_NOT_STORED] = {"fence-not-stored", SLOT_NOT_WHOLE},
    [TOO_FEW_LISTINGS] = {"too-few-listings", SLOT_NOT_WHOLE},
    [REBUILDING_SLOT_COUNTS] = {"rebuilding-slot-counts", SLOT_NOT_WHOLE},
    [DROP_IGNORES_FENCE] = {"drop-ignores-fence", SLOT_NOT_WHOLE},
    [FORMER_DROPS_EARLY] = {"former-drops-early", LIVE_CHUNK_DELETED},
    [OLD_FINISH_ACCEPTED] = {"old-finish-accepted", SLOT_NOT_WHOLE},
    [VERDICT_BEFORE_RELEASE] = {"verdict-before-release", LIVE_CHUNK_DELETED},
    [OPEN_ID_CALLED_DEAD] = {"open-id-called-dead", LIVE_CHUNK_DELETED},
    /* No bug: it breaks the promise, which shows that a loss is noticed. */
    [ONE_LOSS_TOO_MANY] = {"one-loss-too-many", CHUNK_LOST},
};

/* NOLINTBEGIN(clang-diagnostic-reserved-identifier): the linker chooses these names. */

#define WRAP(function) __typeof__(function) __real_##function, __wrap_##function

WRAP(bh_replica_release);
WRAP(bh_primary_step);
WRAP(bh_replica_step);
WRAP(bh_replica_swapped);
WRAP(bh_follower_receive);
WRAP(bh_rules_may_list);
WRAP(bh_rules_listings_suffice);
WRAP(bh_rules_slot_is_foreign);
WRAP(bh_rules_may_drop);
WRAP(bh_repair_finish);

struct bh_release __wrap_bh_replica_release(const struct bh_replica *replica)
{
    struct bh_release release = __real_bh_replica_release(replica);
    if (sim.flaw == RELEASE_IGNORES_BACKUPS)
        release.index = UINT64_MAX;
    return release;
}

bool __wrap_bh_primary_step(struct bh_replica *replica, uint64_t now_ms)
{
    if (sim.flaw == PRIMARY_SKIPS_LEASE_WAIT)
        replica->acked_ms = 0;
    return __real_bh_primary_step(replica, now_ms);
}

uint64_t __wrap_bh_replica_step(struct bh_replica *replica, uint64_t now_ms)
{
    struct bh_members in_sync = replica->roster.in_sync;
    if (sim.flaw != OUTSIDER_PROMOTED || !in_sync.count)
        return __real_bh_replica_step(replica, now_ms);
    bh_members_add(&replica->roster.in_sync, replica->self);
    uint64_t next_ms = __real_bh_replica_step(replica, now_ms);
    replica->roster.in_sync = in_sync;
    return next_ms;
}

void __wrap_bh_replica_swapped(struct bh_replica *replica, uint64_t now_ms)
{
    if (sim.flaw == PROPOSAL_FORGOTTEN)
        replica->lead.doubt.count = 0;
    __real_bh_replica_swapped(replica, now_ms);
}

void __wrap_bh_follower_receive(struct bh_replica *replica, struct bh_follower *follower,
                                const struct bh_replica_message *message, uint64_t now_ms)
{
    if (message->serial || sim.flaw != PLEA_IGNORED)
        __real_bh_follower_receive(replica, follower, message, now_ms);
}

enum bh_wire_status __wrap_bh_rules_may_list(const struct bh_fence *live,
                                             const struct bh_fence *stored,
                                             uint64_t oldest_write_epoch, uint64_t map_epoch,
                                             uint64_t fence_epoch)
{
    if (sim.flaw == LISTING_SKIPS_DRAIN)
        oldest_write_epoch = UINT64_MAX;
    return __real_bh_rules_may_list(live, stored, oldest_write_epoch, map_epoch, fence_epoch);
}

bool __wrap_bh_rules_listings_suffice(const struct bh_group_view *view, uint32_t slot,
                                      struct bh_answers answers)
{
    struct bh_group_view taken = *view;
    taken.data_shards -= sim.flaw == TOO_FEW_LISTINGS;
    taken.parity_shards += sim.flaw == TOO_FEW_LISTINGS;
    for (uint32_t i = 0; sim.flaw == REBUILDING_SLOT_COUNTS && i < BH_STRIPE_MAX_SHARDS; i++)
        taken.slots[i].rebuild_epoch = 0;
    return __real_bh_rules_listings_suffice(&taken, slot, answers);
}

static struct bh_group_view view_for_drop(const struct bh_group_view *view, uint32_t slot)
{
    struct bh_group_view taken = *view;
    if (sim.flaw == FORMER_DROPS_EARLY)
        taken.slots[slot].rebuild_epoch = 0;
    return taken;
}

bool __wrap_bh_rules_slot_is_foreign(const struct bh_group_view *view, uint64_t target,
                                     uint32_t slot)
{
    struct bh_group_view taken = view_for_drop(view, slot);
    return __real_bh_rules_slot_is_foreign(&taken, target, slot);
}

bool __wrap_bh_rules_may_drop(const struct bh_fence *live, const struct bh_fence *stored,
                              const struct bh_group_view *view, uint64_t target, uint32_t slot,
                              uint64_t shard_epoch)
{
    struct bh_group_view taken = view_for_drop(view, slot);
    if (sim.flaw == DROP_IGNORES_FENCE)
        taken.fence_epoch = live->epoch;
    return __real_bh_rules_may_drop(live, stored, &taken, target, slot, shard_epoch);
}

bool __wrap_bh_repair_finish(struct bh_repair_slot *slot, uint64_t target, uint64_t epoch)
{
    if (sim.flaw == OLD_FINISH_ACCEPTED)
        return __real_bh_repair_finish(slot, slot->target, slot->epoch);
    return __real_bh_repair_finish(slot, target, epoch);
}

/* NOLINTEND(clang-diagnostic-reserved-identifier) */
