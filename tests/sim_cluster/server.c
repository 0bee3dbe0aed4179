/* Serves a family in rounds. Follows mds/family/rounds.c and mds/replica/loan.c. */
#include "tests/sim_cluster/mds.h"
#include "tests/sim_cluster/watch.h"

struct task {
    enum family family;
    const struct entry *entry;
    uint64_t decided_ms;
};

static struct holding *holding_of(void *mds, const void *task)
{
    return &((struct mds *)mds)->holdings[((const struct task *)task)->family];
}

static uint32_t thread_delay_ms(uint32_t usual_ms)
{
    return sim.stormy && sim_one_in(40) ? sim_duration(800) : sim_between(0, usual_ms);
}

/* To the replica's thread, in order. */
static void post(struct holding *holding, handler *run, struct task task)
{
    struct mds *mds = holding->mds;
    uint64_t due_ms = sim.now_ms + thread_delay_ms(1);
    mds->task_ms = MAX(mds->task_ms, due_ms);
    task.family = holding->family;
    host_after(&mds->host, mds->task_ms - sim.now_ms, run, &task, sizeof task);
}

static void run_later(struct holding *holding, uint32_t delay_ms, handler *run)
{
    struct task task = {.family = holding->family};
    host_after(&holding->mds->host, delay_ms, run, &task, sizeof task);
}

static void run_written(void *mds, void *task)
{
    bh_replica_written(holding_of(mds, task)->replica, ((struct task *)task)->entry->bytes);
    holding_step(holding_of(mds, task));
}

static void run_want(void *mds, void *task)
{
    bh_replica_want(holding_of(mds, task)->replica, ((struct task *)task)->decided_ms);
    holding_step(holding_of(mds, task));
}

static void run_returned(void *mds, void *task)
{
    struct holding *holding = holding_of(mds, task);
    server_drop(holding);
    bh_replica_stopped(holding->replica);
    holding_step(holding);
}

static struct call *call_at(const struct server *server, guint index)
{
    return &g_array_index(server->calls, struct call, index);
}

static bool is_released(struct holding *holding, const struct call *call)
{
    struct server *server = &holding->server;
    if (call->decided_ms > server->wanted_ms &&
        call->decided_ms + BH_READ_LEASE_MS / 2 >= server->release.lease_until_ms) {
        server->wanted_ms = call->decided_ms;
        post(holding, run_want, (struct task){.decided_ms = call->decided_ms});
    }
    return bh_release_covers(server->release, call->seen->position.index,
                             sim.flaw == SERVER_IGNORES_LEASE ? 0 : call->decided_ms);
}

static void let_out(struct holding *holding)
{
    struct server *server = &holding->server;
    guint count = 0;
    for (; count < server->held_count && is_released(holding, call_at(server, count)); count++) {
        const struct call *call = call_at(server, count);
        history_release(holding->family, call->seen, call->floor);
        call_reply(&holding->mds->host, call);
    }
    if (count)
        g_array_remove_range(server->calls, 0, count);
    server->held_count -= count;
}

static handler begin_round;

static void wake(struct holding *holding)
{
    if (!holding->server.busy)
        run_later(holding, thread_delay_ms(1), begin_round);
    holding->server.busy = true;
}

static void end_round(void *mds, void *task)
{
    struct holding *holding = holding_of(mds, task);
    struct server *server = &holding->server;
    if (server->writing && holding->mds->crash_in_sync && sim.stormy) {
        holding->mds->crash_in_sync = false;
        mds_crash(mds, sim_duration(200));
        return;
    }
    if (server->writing && holding->store.log)
        holding->store.log = server->writing;
    server->writing = NULL;
    for (; server->served_count; server->served_count--)
        call_at(server, server->held_count++)->decided_ms = host_now_ms(mds);
    server->busy = false;
    if (!server->ended)
        let_out(holding);
    if (server->ended || server->calls->len > server->held_count)
        wake(holding);
}

static void begin_round(void *mds, void *task)
{
    struct holding *holding = holding_of(mds, task);
    struct server *server = &holding->server;
    if (server->ended) {
        post(holding, run_returned, (struct task){0});
        return;
    }
    const struct entry *seen = holding->store.log;
    struct records records;
    bool copied = false;
    bool changed = false;
    for (guint i = server->held_count; i < server->calls->len; i++) {
        struct call *call = call_at(server, i);
        call->holding = holding;
        if (call->serve && !copied)
            records = seen->records;
        copied |= call->serve != NULL;
        changed |= call->serve && call->serve(&records, call);
    }
    if (changed) {
        seen = server->writing = history_add(seen, server->epoch, &records);
        post(holding, run_written, (struct task){.entry = seen});
    }
    server->served_count = server->calls->len - server->held_count;
    for (guint i = server->held_count; i < server->calls->len; i++) {
        struct call *call = call_at(server, i);
        call->seen = seen;
        call->floor = released[holding->family];
        if (call->skips_release)
            call_reply(mds, call);
    }
    if (changed)
        run_later(holding, 1 + thread_delay_ms(8), end_round);
    else
        end_round(mds, task);
}

bool server_take(struct holding *holding, const struct call *call)
{
    if (!holding->server.epoch || holding->server.ended)
        return false;
    g_array_append_vals(holding->server.calls, call, 1);
    wake(holding);
    return true;
}

void server_start(void *context, uint64_t epoch)
{
    struct holding *holding = context;
    if (!holding->mds->host.up)
        return;
    sim_trace("%s f%u serves in epoch %" PRIu64, holding->mds->host.name, holding->family, epoch);
    bh_assert(!holding->server.epoch && holding->store.log);
    holding->server.epoch = epoch;
    holding->server.loan++;
    watch_leases(holding);
}

void server_stop(void *context)
{
    struct holding *holding = context;
    if (!holding->mds->host.up)
        return;
    sim_trace("%s f%u stops serving", holding->mds->host.name, holding->family);
    holding->server.ended = true;
    holding->server.release = (struct bh_release){0};
    wake(holding);
}

void server_publish(struct holding *holding)
{
    struct server *server = &holding->server;
    struct bh_release release = bh_replica_release(holding->replica);
    if (!server->epoch || server->ended || memcmp(&release, &server->release, sizeof release) == 0)
        return;
    server->release = release;
    watch_leases(holding);
    if (server->held_count)
        wake(holding);
}

void server_drop(struct holding *holding)
{
    struct server *server = &holding->server;
    if (server->writing && holding->store.log && sim_one_in(3))
        holding->store.log = server->writing;
    else if (server->writing)
        sim_saw(SAW_SHIPPED_ENTRY_LOST);
    *server = (struct server){.loan = server->loan, .calls = g_array_set_size(server->calls, 0)};
}

bool server_has_lease(const struct holding *holding)
{
    return host_now_ms(&holding->mds->host) < holding->server.release.lease_until_ms;
}
