/* Follows mds/cluster/rebuild.c. Each MDS is asked at a time of its own, while faults go on. */
#include "tests/sim_cluster/etcd.h"

#define EPOCH_MARGIN 1000

struct survey {
    enum family family;
    uint32_t next; /* MDS */
    uint32_t silent_count;
    uint64_t fence_epoch; /* 0 in the first round */
    uint64_t promised;
    uint64_t best;
    struct bh_position best_position;
};

static handler ask_next;

static void go_on(uint32_t delay_ms, handler *run, struct survey survey)
{
    host_after(&director, delay_ms, run, &survey, sizeof survey);
}

static void write_roster(void *host G_GNUC_UNUSED, void *payload)
{
    const struct survey *survey = payload;
    sim_saw(SAW_ETCD_REBUILT);
    etcd_put(survey->family,
             &(struct bh_roster){survey->fence_epoch + 1, 0, survey->best, {1, {survey->best}}});
}

static void end_round(const struct survey *survey)
{
    struct survey fresh = {.family = survey->family};
    if (survey->silent_count > 1) {
        go_on(300, ask_next, fresh);
    } else if (!survey->fence_epoch) {
        fresh.fence_epoch = survey->promised + EPOCH_MARGIN;
        go_on(0, ask_next, fresh);
    } else {
        go_on(BH_LEASE_WAIT_MS, write_roster, *survey);
    }
}

/* False if it must be asked again. */
static bool ask(struct survey *survey, struct holding *holding)
{
    if (survey->fence_epoch && sim.flaw != REBUILD_SKIPS_FENCE) {
        bool fenced = bh_replica_fence(holding->replica, survey->fence_epoch);
        holding_step(holding);
        if (!fenced || !holding->mds->host.up)
            return false;
    }
    struct bh_replica_state state = bh_replica_state(holding->replica);
    survey->promised = MAX(survey->promised, MAX(state.promised, state.roster.epoch));
    struct bh_position best = survey->best_position;
    bool better = state.last.epoch != best.epoch ? state.last.epoch > best.epoch
                                                 : state.last.index > best.index;
    if (state.has_copy && (!survey->best || better)) {
        survey->best = holding->mds->id;
        survey->best_position = state.last;
    }
    return true;
}

static void ask_next(void *host G_GNUC_UNUSED, void *payload)
{
    struct survey *survey = payload;
    if (survey->next == MAX_MDS) {
        end_round(survey);
        return;
    }
    struct mds *mds = &mdses[survey->next];
    bool answers = host_runs(&mds->host) && net_joins(&director, &mds->host);
    survey->silent_count += mds->id && !answers;
    survey->next += !answers || ask(survey, &mds->holdings[survey->family]);
    go_on(sim_between(1, 30), ask_next, *survey);
}

void etcd_lose(void)
{
    sim_trace("etcd loses its data");
    for (enum family family = 0; family < FAMILIES; family++) {
        etcd.rosters[family] = (struct bh_roster){0};
        go_on(sim_duration(3000), ask_next, (struct survey){.family = family});
    }
}
