#include "tests/sim_cluster/etcd.h"

#include "tests/sim_cluster/watch.h"

#define TIMEOUT_MS 1000
#define LATE_MS 6000

struct outcome {
    struct swap *swap;
    struct bh_roster found;
};

struct etcd etcd;

void etcd_start(void)
{
    etcd = (struct etcd){.swaps = g_ptr_array_new()};
    host_add(&etcd.host, "etcd", 0);
}

void etcd_stop(void)
{
    g_ptr_array_unref(etcd.swaps);
}

bool etcd_answers(const struct host *host)
{
    return net_joins(host, &etcd.host) && (sim.now_ms >= etcd.sick_until_ms || sim_one_in(3));
}

struct member *etcd_member(const struct mds *mds)
{
    for (uint32_t i = 0; i < etcd.member_count; i++) {
        if (etcd.members[i].id == mds->id)
            return &etcd.members[i];
    }
    return NULL;
}

void etcd_register(struct mds *mds)
{
    if (etcd_member(mds))
        return;
    for (uint32_t i = 0; i < etcd.member_count; i++) {
        if (etcd.members[i].mds == mds)
            etcd.members[i].state = BH__MDS_STATE__MDS_REMOVED;
    }
    bh_assert(etcd.member_count < MAX_MEMBERS);
    etcd.members[etcd.member_count++] = (struct member){mds->id, mds, BH__MDS_STATE__MDS_ACTIVE};
}

void etcd_put(enum family family, const struct bh_roster *roster)
{
    bh_assert(bh_roster_valid(roster) && bh_roster_newer(roster, &etcd.rosters[family]));
    etcd.rosters[family] = *roster;
    if (sim.tracing) {
        g_autoptr(GString) set = g_string_new(NULL);
        for (uint32_t i = 0; i < roster->in_sync.count; i++)
            g_string_append_printf(set, " %" PRIx64, roster->in_sync.ids[i]);
        sim_print("etcd f%u: e%" PRIu64 ".%" PRIu64 ", primary %" PRIx64 ", set%s", family,
                  roster->epoch, roster->change, roster->primary, set->str);
    }
    watch_set(family);
}

static bool could_win(const struct swap *swap)
{
    const struct bh_roster *held = &etcd.rosters[swap->holding->family];
    return !swap->over && held->epoch == swap->old.epoch && held->change == swap->old.change;
}

static void end_swap(void *host, void *payload)
{
    const struct outcome *outcome = payload;
    struct holding *holding = outcome->swap->holding;
    bh_replica_observe(holding->replica, &outcome->found);
    bh_replica_swapped(holding->replica, host_now_ms(host));
    holding_step(holding);
}

struct request {
    struct swap *swap;
    uint32_t life; /* of a caller that will hear the answer */
};

static void run_swap(void *host G_GNUC_UNUSED, void *payload)
{
    const struct request *request = payload;
    struct swap *swap = request->swap;
    enum family family = swap->holding->family;
    if (could_win(swap)) {
        sim.seen[SAW_LATE_SWAP_WON] += swap->late;
        etcd_put(family, &swap->proposed);
    }
    swap->over = true;
    struct host *caller = &swap->holding->mds->host;
    struct outcome outcome = {swap, etcd.rosters[family]};
    if (!swap->late && caller->life == request->life)
        host_after(caller, sim_between(1, 10), end_swap, &outcome, sizeof outcome);
}

void etcd_swap(struct holding *holding, const struct bh_roster *old,
               const struct bh_roster *proposed)
{
    struct host *host = &holding->mds->host;
    if (!host->up)
        return;
    struct swap made = {holding, *old, *proposed, .late = !etcd_answers(host)};
    made.late |= sim.stormy && sim_one_in(10);
    made.over = made.late && sim_one_in(2);
    sim_trace("%s f%u proposes e%" PRIu64 ".%" PRIu64 " with %u members%s", host->name,
              holding->family, proposed->epoch, proposed->change, proposed->in_sync.count,
              made.late ? ", and will time out" : "");
    struct request request = {sim_keep(&made, sizeof made), host->life};
    g_ptr_array_add(etcd.swaps, request.swap);
    host_after(&etcd.host, made.late ? sim_duration(LATE_MS) : sim_between(2, 20), run_swap,
               &request, sizeof request);
    if (made.late) {
        sim_saw(SAW_SWAP_TIMED_OUT);
        host_after(host, sim_duration(TIMEOUT_MS), end_swap, &(struct outcome){request.swap, {0}},
                   sizeof(struct outcome));
    }
}

static bool set_can_spare(const struct bh_roster *roster, enum family family, const struct mds *mds,
                          uint32_t count)
{
    uint32_t copies = 0;
    for (uint32_t i = 0; i < roster->in_sync.count; i++) {
        const struct mds *other = mds_find(roster->in_sync.ids[i]);
        copies += other && other != mds && other->holdings[family].store.log;
    }
    return copies >= count;
}

bool etcd_can_spare(enum family family, const struct mds *mds, uint32_t count)
{
    bool can = set_can_spare(&etcd.rosters[family], family, mds, count);
    for (guint i = 0; can && i < etcd.swaps->len; i++) {
        const struct swap *swap = etcd.swaps->pdata[i];
        if (swap->holding->family == family && could_win(swap))
            can = set_can_spare(&swap->proposed, family, mds, count);
    }
    return can;
}
