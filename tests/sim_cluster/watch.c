#include "tests/sim_cluster/watch.h"

#include "mds/cluster/wish.h"
#include "tests/sim_cluster/etcd.h"

static uint64_t served_epochs[FAMILIES];

void watch_start(void)
{
    memset(served_epochs, 0, sizeof served_epochs);
}

void watch_set(enum family family)
{
    const struct bh_members *in_sync = &etcd.rosters[family].in_sync;
    for (uint32_t i = 0; i < in_sync->count; i++) {
        const struct mds *mds = mds_find(in_sync->ids[i]);
        const struct entry *log = mds ? mds->holdings[family].store.log : NULL;
        if (log && !history_has(log, released[family]))
            sim_fail(SET_LACKS_ENTRY, "%s is in family %u's set without released entry %" PRIu64,
                     mds->host.name, family, released[family]->position.index);
    }
}

/* Stricter than one lease at a time: an old one must end before a successor decides anything. */
void watch_leases(const struct holding *holding)
{
    enum family family = holding->family;
    served_epochs[family] = MAX(served_epochs[family], holding->server.epoch);
    for (const struct mds *mds = mdses; mds < mdses + MAX_MDS; mds++) {
        const struct holding *other = &mds->holdings[family];
        bool rival = other != holding && other->server.epoch == holding->server.epoch;
        if (server_has_lease(other) && (rival || other->server.epoch < served_epochs[family]))
            sim_fail(TWO_LEASES, "%s has a lease on family %u after a successor began to serve",
                     mds->host.name, family);
    }
}

struct holding *watch_server(enum family family)
{
    struct mds *mds = mds_find(etcd.rosters[family].primary);
    struct holding *holding = mds ? &mds->holdings[family] : NULL;
    bool serves = mds && host_runs(&mds->host) && !holding->server.ended &&
                  holding->server.epoch == etcd.rosters[family].epoch;
    return serves ? holding : NULL;
}

const char *watch_unhealed(void)
{
    for (enum family family = 0; family < FAMILIES; family++) {
        const struct holding *primary = watch_server(family);
        const struct bh_members *in_sync = &etcd.rosters[family].in_sync;
        if (!primary)
            return "a family is not served";
        if (in_sync->count != BH_COPIES || !etcd_can_spare(family, NULL, BH_COPIES))
            return "a family does not have three copies";
        if (etcd_member(primary->mds)->state != BH__MDS_STATE__MDS_ACTIVE)
            return "a standby has not handed over";
        for (uint32_t i = 0; i < in_sync->count; i++) {
            const struct member *member = etcd_member(mds_find(in_sync->ids[i]));
            if (!member || member->state > BH__MDS_STATE__MDS_STANDBY)
                return "an MDS cannot leave";
        }
    }
    return NULL;
}
