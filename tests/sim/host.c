/* A host's life, its clock and its waits. Follows client/core/state.c. */
#include "tests/sim/host.h"

struct host hosts[MAX_HOSTS];

void host_boot(struct host *host)
{
    sim_trace("h%u starts", host->index);
    host->running = true;
    host->excused_until_ms = 0;
    host->process = (struct process){0};
    memset(&host->daemon, 0, sizeof host->daemon);
    memset(host->kernel, 0, sizeof host->kernel);
    for (uint32_t ino = 0; ino < MAX_INODES; ino++)
        host->daemon.inodes[ino] = (struct inode){.ino = ino, .host = host};
    fiber_start(&host->process, session_run, host);
    fiber_start(&host->process, keeper_run, host);
}

void host_halt(struct host *host)
{
    fibers_kill(&host->process);
    host->running = false;
    host->program_count = 0;
    if (host->connection)
        net_break(host->connection, sim_one_in(2));
    g_queue_clear(&host->daemon.calls);
    g_queue_clear(&host->daemon.journal);
    g_queue_clear(&host->daemon.recalls);
    g_queue_clear_full(&host->daemon.lingerers, g_free);
}

uint64_t host_now_ms(const struct host *host)
{
    return sim.now_ms * host->clock_per_mille / 1000;
}

uint64_t host_true_ms(const struct host *host, uint64_t time_ms)
{
    return time_ms == NEVER ? NEVER
                            : (time_ms * 1000 + host->clock_per_mille - 1) / host->clock_per_mille;
}

bool host_live(const struct host *host)
{
    return bh_term_left_ms(&host->daemon.term, host_now_ms(host)) > 0;
}

void host_wait(struct host *host)
{
    fiber_wait(host, sim.now_ms + CALLER_POLL_MS);
}

void host_wait_live(struct host *host)
{
    while (!host_live(host))
        host_wait(host);
}

void host_wake_all(struct host *host)
{
    fiber_wake(host);
}

void host_wake_keeper(struct host *host)
{
    host->daemon.keeper_woken = true;
    fiber_wake(&host->daemon.keeper_woken);
}
