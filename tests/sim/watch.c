#include "tests/sim/watch.h"

#include "tests/sim/mds.h"
#include "tests/sim/model.h"

bool watch_in_term(const struct host *host)
{
    return host->running && host_now_ms(host) < host->daemon.term.until_ms;
}

static Bh__LeaseMode belief(const struct host *host, uint32_t ino)
{
    return watch_in_term(host) && host->excused_until_ms != NEVER
               ? host->daemon.inodes[ino].lease.mode
               : BH__LEASE_MODE__NO_LEASE;
}

void watch_lease(const struct inode *inode)
{
    Bh__LeaseMode mine = belief(inode->host, inode->ino);
    for (const struct host *other = hosts; mine && other < hosts + sim.host_count; other++) {
        Bh__LeaseMode theirs = belief(other, inode->ino);
        if (other != inode->host && theirs && (theirs != mine || mine == BH__LEASE_MODE__EXCLUSIVE))
            sim_fail(CONFLICTING_LEASES, "h%u and h%u believe in conflicting leases on i%u",
                     inode->host->index, other->index, inode->ino);
    }
}

/*
 * Allowance: an operator's eviction does not wait for the term to end. What that host reads counts
 * for nothing until it has heard the news and emptied its kernel. Its changes get no allowance.
 */
void watch_eviction(uint64_t client, enum event reason)
{
    for (struct host *host = hosts; host < hosts + sim.host_count; host++) {
        if (!host->running || host->daemon.client != client)
            continue;
        if (reason != SAW_EVICTED_BY_OPERATOR && watch_in_term(host))
            sim_fail(EVICTED_WRONGLY, "h%u was evicted within its term", host->index);
        if (reason == SAW_EVICTED_BY_OPERATOR && sim.flaw != STRICT_OPERATOR)
            host->excused_until_ms = NEVER;
    }
}

void watch_eviction_learnt(struct host *host)
{
    if (host->excused_until_ms == NEVER)
        host->excused_until_ms =
            host_true_ms(host, host_now_ms(host) + OUTER_MAX_MS + OUTER_SLACK_MS);
}

void watch_end_state(void)
{
    for (uint32_t ino = 1; ino < sim.next_ino; ino++) {
        if (mds_is_orphan(ino))
            sim_fail(WRONG_END_STATE, "i%u is removed and closed, but was never purged", ino);
        if (!mds.exists[ino] && model_current(ino, LINKS_SLOT))
            sim_fail(WRONG_END_STATE, "i%u is missing", ino);
        for (uint32_t slot = 0; mds.exists[ino] && slot < SLOTS; slot++) {
            if (mds.inodes[ino].slots[slot] != model_current(ino, slot))
                sim_fail(WRONG_END_STATE, "i%u[%u] ends as %u, not %u", ino, slot,
                         mds.inodes[ino].slots[slot], model_current(ino, slot));
        }
    }
}
