#include "tests/sim/faults.h"

#include "tests/sim/kernel.h"
#include "tests/sim/mds.h"
#include "tests/sim/programs.h"

static struct process restarters;

/* A moment, or about a term, or long enough for any timeout. */
static uint32_t choose_length_ms(void)
{
    if (sim_one_in(3))
        return sim_between(1, sim.lease_ms / 4);
    return sim_between(sim.lease_ms / 2, sim.lease_ms * (sim_one_in(6) ? FAULT_MAX_LEASES : 2));
}

static void break_connection(struct host *host)
{
    sim_trace("FAULT h%u loses its connection", host->index);
    sim_saw(SAW_BREAK);
    net_break(host->connection, false);
}

/* Again and again, which also hits joins, reassertions and resent requests. */
static void flap_connection(struct host *host)
{
    for (uint32_t left = sim_between(2, 5); left; left--) {
        break_connection(host);
        fiber_sleep(sim_between(1, 100));
    }
}

static void partition(struct host *host)
{
    host->cut_off_until_ms = sim.now_ms + choose_length_ms();
    sim_trace("FAULT h%u is cut off until %" PRIu64, host->index, host->cut_off_until_ms);
    sim_saw(SAW_PARTITION);
    net_break(host->connection, sim_one_in(2));
}

static void stall(struct host *host)
{
    bool up = sim_one_in(2);
    uint32_t length_ms = choose_length_ms();
    sim_trace("FAULT the link %s h%u stalls for %u ms", up ? "from" : "to", host->index, length_ms);
    sim_saw(SAW_STALL);
    net_stall(up ? &host->connection->up : &host->connection->down, length_ms);
}

static void freeze(struct host *host)
{
    host->process.thaw_ms = sim.now_ms + choose_length_ms();
    sim_trace("FAULT h%u freezes until %" PRIu64, host->index, host->process.thaw_ms);
    bool lapses = host->process.thaw_ms > host_true_ms(host, host->daemon.term.until_ms);
    sim_saw(lapses ? SAW_FREEZE_PAST_TERM : SAW_FREEZE);
    kernel_note_freeze(host);
}

static void restart_host(void *context)
{
    struct host *host = context;
    fiber_sleep(choose_length_ms());
    if (sim_one_in(2)) /* it has no state directory */
        host->instance += MAX_HOSTS;
    host_boot(host);
    programs_start(host);
}

static void crash(struct host *host)
{
    sim_trace("FAULT h%u crashes", host->index);
    sim_saw(SAW_CRASH);
    host_halt(host);
    fiber_start(&restarters, restart_host, host);
}

static void evict(struct host *host)
{
    struct mds_client *client = mds_find_client(host->daemon.client);
    if (!mds.leases || !client)
        return;
    sim_trace("FAULT an operator evicts h%u", host->index);
    mds_evict(client, SAW_EVICTED_BY_OPERATOR);
    mds_advance();
    fiber_wake(&mds);
}

static void pause_mds(G_GNUC_UNUSED struct host *host)
{
    mds.process.thaw_ms = sim.now_ms + choose_length_ms() / 2;
    sim_trace("FAULT the MDS pauses until %" PRIu64, mds.process.thaw_ms);
    sim_saw(SAW_MDS_PAUSE);
}

static void restart_mds(G_GNUC_UNUSED void *context)
{
    fiber_sleep(choose_length_ms() / 2);
    mds_boot();
}

static void crash_mds(G_GNUC_UNUSED struct host *host)
{
    if (!mds.leases)
        return;
    sim_trace("FAULT the MDS crashes");
    sim_saw(mds.awaited_count ? SAW_RESTART_IN_GRACE : SAW_MDS_RESTART);
    mds_halt();
    fiber_start(&restarters, restart_mds, NULL);
}

void faults_inject(void)
{
    static void (*const faults[])(struct host * host) = {
        break_connection, flap_connection, partition, stall, freeze, crash, evict,
        pause_mds,        crash_mds,
    };
    /* Each run has its own subset, so that the harsh faults do not always drown the subtle ones. */
    uint32_t enabled = sim_between(0, (1U << G_N_ELEMENTS(faults)) - 1);
    uint32_t gap_ms = sim.lease_ms >> sim_between(0, 3);
    for (;;) {
        fiber_sleep(sim_between(1, gap_ms));
        if (sim.now_ms >= sim.calm_ms)
            return;
        struct host *host = &hosts[sim_between(0, sim.host_count - 1)];
        uint32_t fault = sim_between(0, G_N_ELEMENTS(faults) - 1);
        if (enabled & 1U << fault && host->running && host->connection)
            faults[fault](host);
    }
}
