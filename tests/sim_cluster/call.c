#include "tests/sim_cluster/call.h"

#include "tests/sim_cluster/etcd.h"

#define TIMEOUT_MS 400
#define REFUSED_PAUSE_MS 120

struct attempt {
    struct caller *caller;
    uint32_t serial;
    uint32_t attempt;
};

static const struct entry *told[FAMILIES];

void calls_start(void)
{
    memcpy(told, released, sizeof told);
}

bool call_under_way(const struct caller *caller)
{
    return caller->busy && caller->life == caller->host->life;
}

static void arrive(void *host, void *payload)
{
    const struct call *call = payload;
    if (!server_take(&((struct mds *)host)->holdings[call->caller->family], call))
        call_reply(host, call);
}

static handler try_again;

static void send_call(struct caller *caller)
{
    struct attempt attempt = {caller, caller->call.serial, ++caller->call.attempt};
    net_send(caller->host, &mdses[caller->guess].host, arrive, &caller->call, sizeof caller->call);
    host_after(caller->host, TIMEOUT_MS, try_again, &attempt, sizeof attempt);
}

static void try_again(void *host G_GNUC_UNUSED, void *payload)
{
    const struct attempt *attempt = payload;
    struct caller *caller = attempt->caller;
    if (!caller->busy || attempt->serial != caller->call.serial ||
        attempt->attempt != caller->call.attempt)
        return;
    const struct mds *referral = mds_find(etcd.rosters[caller->family].primary);
    if (referral && !(sim.stormy && sim_one_in(4)))
        caller->guess = referral - mdses;
    else if (sim_one_in(2))
        caller->guess = sim_between(0, MAX_MDS - 1);
    send_call(caller);
}

void call_start(struct caller *caller, struct call call)
{
    call.caller = caller;
    call.serial = caller->call.serial + 1;
    caller->call = call;
    caller->busy = true;
    caller->life = caller->host->life;
    caller->floor = told[caller->family];
    send_call(caller);
}

static void take_reply(void *host, void *payload)
{
    const struct call *call = payload;
    struct caller *caller = call->caller;
    if (!call_under_way(caller) || call->serial != caller->call.serial)
        return;
    if (!call->seen) {
        struct attempt attempt = {caller, call->serial, call->attempt};
        host_after(host, REFUSED_PAUSE_MS, try_again, &attempt, sizeof attempt);
        return;
    }
    caller->busy = false;
    sim.answers_checked++;
    if (!call->skips_release) {
        if (!history_has(call->seen, caller->floor))
            sim_fail(STALE_READ, "%s is told less than was told before it asked",
                     caller->host->name);
        if (call->seen->position.index > told[caller->family]->position.index)
            told[caller->family] = call->seen;
    }
    call->answer(host, &call->seen->records);
}

void call_reply(const struct host *from, const struct call *call)
{
    net_send(from, call->caller->host, take_reply, call, sizeof *call);
}
