/* One seed's run: faults, then calm in which all must heal, then one plain fault that is timed. */
#include "tests/sim_cluster/counters.h"
#include "tests/sim_cluster/etcd.h"
#include "tests/sim_cluster/faults.h"
#include "tests/sim_cluster/storage.h"
#include "tests/sim_cluster/watch.h"

#define STORM_MS 20000
#define HEAL_MS 25000
#define SETTLED_MS 3500 /* longer than a returning MDS waits for its primaries */
#define LOOK_MS 100
#define CLOSE_LOOK_MS 10
#define KILL_MS 1000
#define SILENCE_MS (KILL_MS + FAILOVER_MS * 5 / 4)

struct phase {
    uint64_t began_ms;
    uint64_t settled_ms; /* since when nothing is amiss, and the rosters are as below */
    struct bh_roster rosters[FAMILIES];
    enum family family;
    enum event trial;
};

static void go_on(uint32_t delay_ms, handler *run, const struct phase *phase)
{
    host_after(&director, delay_ms, run, phase, sizeof *phase);
}

static void await_clients(void *host G_GNUC_UNUSED, void *payload)
{
    const struct phase *phase = payload;
    if (counters_answered_since(phase->began_ms))
        sim.ended = true;
    else if (sim.now_ms > phase->began_ms + HEAL_MS)
        sim_fail(STUCK, "a client gets no answer");
    go_on(LOOK_MS, await_clients, phase);
}

static void await_failover(void *host G_GNUC_UNUSED, void *payload)
{
    struct phase *phase = payload;
    uint64_t taken_ms = sim.now_ms - phase->began_ms;
    const struct holding *server = watch_server(phase->family);
    /* After a cut, one of its two ends has left the set. */
    bool healed = server && (phase->trial != SAW_CUT_TIMED ||
                             !bh_members_same(&etcd.rosters[phase->family].in_sync,
                                              &phase->rosters[phase->family].in_sync));
    if (taken_ms > (phase->trial == SAW_KILL_TIMED ? KILL_MS : SILENCE_MS))
        sim_fail(SLOW_FAILOVER, "family %u is not served %" PRIu64 " ms after one plain fault",
                 phase->family, taken_ms);
    if (phase->trial == SAW_KILL_TIMED)
        sim.slowest_kill_ms = taken_ms;
    go_on(CLOSE_LOOK_MS, healed ? await_clients : await_failover, phase);
}

static void begin_trial(struct phase *phase)
{
    phase->began_ms = sim.now_ms;
    phase->family = sim_between(0, FAMILIES - 1);
    phase->trial = sim_between(SAW_KILL_TIMED, SAW_CUT_TIMED);
    sim_saw(phase->trial);
    counters_rest(0);
    const struct bh_roster *roster = &etcd.rosters[phase->family];
    struct mds *primary = mds_find(roster->primary);
    struct mds *backup = mds_find(roster->in_sync.ids[roster->in_sync.ids[0] == roster->primary]);
    sim_trace("all has healed; one more fault strikes %s", primary->host.name);
    if (phase->trial == SAW_KILL_TIMED)
        mds_crash(primary, NEVER);
    else if (phase->trial == SAW_FREEZE_TIMED)
        primary->host.frozen_until_ms = sim.now_ms + 10 * HEAL_MS;
    else
        primary->host.cut_until_ms[backup->host.index] = NEVER;
    go_on(0, await_failover, phase);
}

static void await_healing(void *host G_GNUC_UNUSED, void *payload)
{
    struct phase *phase = payload;
    faults_finish_leaving();
    const char *amiss = watch_unhealed();
    if (!amiss)
        amiss = storage_unhealed();
    for (enum family family = 0; !amiss && family < FAMILIES; family++) {
        if (bh_roster_newer(&etcd.rosters[family], &phase->rosters[family]))
            amiss = "a roster keeps changing";
    }
    for (uint32_t i = 0; !amiss && i < host_count; i++) {
        if (hosts[i]->frozen_until_ms > sim.now_ms)
            amiss = "a host is frozen";
    }
    memcpy(phase->rosters, etcd.rosters, sizeof phase->rosters);
    if (amiss)
        phase->settled_ms = sim.now_ms;
    if (amiss && sim.now_ms > phase->began_ms + HEAL_MS)
        sim_fail(STUCK, "%s, long after the last fault", amiss);
    else if (sim.now_ms < phase->settled_ms + SETTLED_MS)
        go_on(LOOK_MS, await_healing, phase);
    else
        begin_trial(phase);
}

static void end_storm(void *host G_GNUC_UNUSED, void *payload G_GNUC_UNUSED)
{
    sim_trace("the faults end");
    sim.stormy = false;
    faults_end();
    /* An idle family must heal too. */
    if (sim_one_in(2))
        counters_rest(NEVER);
    go_on(0, await_healing, &(struct phase){.began_ms = sim.now_ms, .settled_ms = sim.now_ms});
}

void sim_run(uint32_t seed, enum flaw flaw, bool tracing)
{
    sim = (struct sim){.flaw = flaw,
                       .tracing = tracing,
                       .random = (uint64_t)seed << 32,
                       .now_ms = 1,
                       .stormy = true,
                       .kept = g_ptr_array_new_with_free_func(g_free)};
    hosts_start();
    struct map map = {0};
    storage_format(&map);
    history_start(&map);
    calls_start();
    watch_start();
    etcd_start();
    mds_start(sim_between(3, MAX_MDS));
    counters_start();
    storage_start();
    faults_start();
    host_after(&director, STORM_MS, end_storm, NULL, 0);
    hosts_run();

    storage_stop();
    mds_stop();
    etcd_stop();
    history_stop();
    g_clear_pointer(&sim.kept, g_ptr_array_unref);
}
