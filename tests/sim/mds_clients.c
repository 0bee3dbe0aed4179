/* How clients come and go. Follows mds/family/clients.c and serve_sessions.c. */
#include "tests/sim/mds.h"
#include "tests/sim/model.h"
#include "tests/sim/watch.h"

#define PATIENCE_LEASES 6

struct mds_client *mds_find_client(uint64_t id)
{
    for (guint i = 0; i < mds.clients->len; i++) {
        struct mds_client *client = mds.clients->pdata[i];
        if (client->id == id)
            return client;
    }
    return NULL;
}

void mds_admit_client(struct mds_client *client)
{
    client->heard_ms = sim.now_ms;
    client->reasserting = false;
    bh_leases_add_client(mds.leases, client->id);
    bh_leases_suspend(mds.leases, client->id, 0);
}

void mds_disconnect(struct mds_client *client)
{
    mds_abort_calls(client, 0);
    bh_leases_suspend(mds.leases, client->id, 0);
    if (client->connection)
        client->connection->client = NULL;
    client->connection = NULL;
}

static void stop_awaiting(struct mds_client *client)
{
    mds.recheck_deferred = true;
    mds.awaited_count -= client->awaited;
    client->awaited = false;
}

void mds_evict(struct mds_client *client, enum event reason)
{
    sim_trace("mds evicts client %" PRIu64, client->id);
    sim_saw(reason);
    watch_eviction(client->id, reason);
    model_evicted(client->id);
    if (client->connection) {
        net_send(&client->connection->down, &(struct message){.kind = REPLY, .error = -ESHUTDOWN});
        client->connection->evicted = true;
    }
    mds_abort_calls(client, -ESHUTDOWN);
    mds_disconnect(client);
    stop_awaiting(client);
    bh_leases_remove_client(mds.leases, client->id);
    g_ptr_array_remove(mds.clients, client);
}

/* Why the client must go, or EVENT_COUNT and a lowered `next_ms`. */
static enum event verdict(const struct mds_client *client, uint64_t *next_ms)
{
    uint64_t lease_ms = sim.lease_ms;
    uint64_t now_ms = sim.now_ms;
    uint64_t lease_end_ms = client->heard_ms + lease_ms;
    if (now_ms > lease_end_ms && client->awaited)
        return SAW_EVICTED_AWAITED;
    if (now_ms > lease_end_ms && bh_leases_hinders(mds.leases, client->id))
        return SAW_EVICTED_HINDERING;
    uint64_t timeout_ms = client->heard_ms + CLIENT_TIMEOUT_LEASES * lease_ms;
    if (now_ms > timeout_ms)
        return SAW_EVICTED_SILENT;

    /* The MDS only logs this, and waits on. */
    uint64_t asked_ms =
        client->awaited ? mds.opened_ms : bh_leases_oldest_recall_ms(mds.leases, client->id);
    if (asked_ms != NEVER && now_ms > MAX(asked_ms, sim.calm_ms) + PATIENCE_LEASES * lease_ms)
        sim_fail(STUCK, "client %" PRIu64 " is heard from, but keeps the MDS waiting", client->id);
    *next_ms = MIN(*next_ms, (now_ms > lease_end_ms ? timeout_ms : lease_end_ms) + 1);
    *next_ms = MIN(*next_ms, now_ms + lease_ms / 2 + 1);
    return EVENT_COUNT;
}

uint64_t mds_expire_clients(void)
{
    uint64_t next_ms = NEVER;
    for (guint i = mds.clients->len; i-- > 0;) {
        enum event reason = verdict(mds.clients->pdata[i], &next_ms);
        if (reason != EVENT_COUNT) {
            mds_evict(mds.clients->pdata[i], reason);
            next_ms = sim.now_ms;
        }
    }
    return next_ms;
}

static struct mds_client *add_client(uint64_t instance)
{
    for (guint i = mds.clients->len; i-- > 0;) {
        struct mds_client *predecessor = mds.clients->pdata[i];
        if (predecessor->instance == instance)
            mds_evict(predecessor, SAW_EVICTED_REPLACED);
    }
    struct mds_client *client = g_new(struct mds_client, 1);
    *client = (struct mds_client){.id = ++mds.last_client, .instance = instance};
    bh_assert(client->id < MAX_CLIENTS);
    g_ptr_array_add(mds.clients, client);
    mds_admit_client(client);
    return client;
}

int serve_join(struct mds_call *call, struct message *reply)
{
    const struct message *join = &call->request;
    struct mds_client *client =
        join->client ? mds_find_client(join->client) : add_client(join->instance);
    if (!client) {
        call->connection->evicted = true;
        return -ESHUTDOWN;
    }
    if (client->connection)
        net_shut_down(&client->connection->down);
    mds_disconnect(client);
    client->connection = call->connection;
    call->connection->client = client;
    client->heard_ms = sim.now_ms;
    client->reasserting = join->client != 0;
    bh_leases_suspend(mds.leases, client->id, join->last_serial);
    if (!client->reasserting)
        bh_leases_resume(mds.leases, client->id);
    reply->client = client->id;
    return 0;
}

int serve_reassert(struct mds_call *call, G_GNUC_UNUSED struct message *reply)
{
    struct mds_client *client = call->client;
    bh_assert(client->reasserting);
    for (size_t i = 0; i < call->request.item_count; i++) {
        const struct item *item = &call->request.items[i];
        if (sim.ino_owners[item->ino] != client->id && !mds.exists[item->ino])
            continue;
        sim_saw(SAW_REASSERTED);
        Bh__Lease lease = lease_of_item(item);
        if (!bh_leases_reassert(mds.leases, client->id, &lease))
            sim_fail(EVICTED_WRONGLY, "client %" PRIu64 " reasserted i%u, which it cannot hold",
                     client->id, item->ino);
    }
    if (call->request.last) {
        bh_leases_resume(mds.leases, client->id);
        client->reasserting = false;
        stop_awaiting(client);
    }
    return 0;
}
