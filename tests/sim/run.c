/* One seed's run: faults, then calm, then an end at which nothing may be left over. */
#include "tests/sim/faults.h"
#include "tests/sim/mds.h"
#include "tests/sim/model.h"
#include "tests/sim/programs.h"
#include "tests/sim/watch.h"

#define STORM_LEASES 6
#define CALM_LEASES 1 /* for which programs go on */
#define RECOVERY_LEASES 10
#define DRIFT_PER_MILLE 40

static const struct host *find_busy_host(void)
{
    for (const struct host *host = hosts; host < hosts + sim.host_count; host++) {
        if (!watch_in_term(host) || host->program_count || host->daemon.journal.length ||
            host->daemon.recalls.length)
            return host;
    }
    return NULL;
}

static void direct(G_GNUC_UNUSED void *context)
{
    mds_boot();
    for (uint32_t i = 0; i < sim.host_count; i++) {
        host_boot(&hosts[i]);
        programs_start(&hosts[i]);
    }
    faults_inject();

    uint64_t deadline_ms = sim.calm_ms + (FAULT_MAX_LEASES + RECOVERY_LEASES) * sim.lease_ms;
    for (const struct host *busy; (busy = find_busy_host()); fiber_sleep(100)) {
        if (sim.now_ms > deadline_ms)
            sim_fail(STUCK, "h%u is still waiting, long after the last fault", busy->index);
    }
    /* Time for the last stall to end, and then for the clients of dead hosts to be evicted. */
    fiber_sleep((FAULT_MAX_LEASES + CLIENT_TIMEOUT_LEASES + 1) * sim.lease_ms);
    watch_end_state();
    fibers_stop();
}

static void set_up(uint32_t seed, enum flaw flaw, bool tracing)
{
    sim = (struct sim){.flaw = flaw,
                       .tracing = tracing,
                       .random = g_rand_new_with_seed(seed),
                       .now_ms = 1,
                       .next_ino = DIRECTORIES + 1};
    sim.lease_ms = sim_between(1500, 3000);
    sim.host_count = sim_between(3, MAX_HOSTS);
    sim.slow_wake_one_in = 2U << sim_between(0, 3);
    sim.calm_ms = STORM_LEASES * sim.lease_ms;
    sim_trace("seed %u: %u hosts, leases of %u ms", seed, sim.host_count, sim.lease_ms);
    for (uint32_t i = 0; i < sim.host_count; i++) {
        struct host *host = &hosts[i];
        host->index = i;
        host->instance = i;
        host->clock_per_mille = sim_between(1000 - DRIFT_PER_MILLE, 1000 + DRIFT_PER_MILLE);
        host->trim_one_in = 2U << sim_between(0, 7);
        host->cut_off_until_ms = 0;
        host->connection = NULL;
    }
    model_start();
    net_start();
    mds_format();
    programs_plan(sim.calm_ms + CALM_LEASES * sim.lease_ms);
}

void sim_run(uint32_t seed, enum flaw flaw, bool tracing)
{
    set_up(seed, flaw, tracing);
    struct process director = {0};
    fiber_start(&director, direct, NULL);
    fibers_run();

    sim.tracing = false;
    for (uint32_t i = 0; i < sim.host_count; i++) {
        if (hosts[i].running)
            host_halt(&hosts[i]);
    }
    mds_destroy();
    net_stop();
    model_stop();
    g_clear_pointer(&sim.random, g_rand_free);
}
