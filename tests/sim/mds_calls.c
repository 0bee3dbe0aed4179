/* Runs requests, at once or after what they wait for. Follows mds/family/calls.c. */
#include "tests/sim/mds.h"

static mds_handler serve_nothing, serve_cancel;

static const struct kind {
    mds_handler *handler;
    bool settled; /* waits for mds_settled */
    bool silent;
} kinds[] = {
    [REASSERT] = {serve_reassert, false, false},   [HEARTBEAT] = {serve_nothing, false, false},
    [ACQUIRE] = {serve_acquire, true, false},      [UPGRADE] = {serve_upgrade, false, false},
    [LOOKUP] = {serve_lookup, true, false},        [LIST] = {serve_list, true, false},
    [GET_EXTENTS] = {serve_nothing, false, false}, [COMMIT] = {serve_commit, false, false},
    [MUTATE] = {serve_mutate, true, false},        [RELEASE] = {serve_release, false, true},
    [CANCEL] = {serve_cancel, false, true},
};

bool mds_in_grace(void)
{
    return mds.awaited_count && sim.flaw != MDS_SKIPS_GRACE;
}

bool mds_settled(const struct mds_client *client)
{
    return !mds_in_grace() && !client->reasserting;
}

static void dispose(struct mds_call *call)
{
    g_queue_remove(&mds.deferred, call);
    if (call->waiting)
        g_queue_remove(&call->client->calls, call);
    bh_leases_withdraw(mds.leases, &call->lease);
    g_free(call);
}

static void answer(struct mds_call *call, int result, const struct message *reply)
{
    struct message letter = result ? (struct message){0} : *reply;
    letter.kind = REPLY;
    letter.id = call->request.id;
    letter.error = result;
    if (!kinds[call->request.kind].silent)
        net_send(&call->connection->down, &letter);
    dispose(call);
}

static int evaluate(struct mds_call *call, struct message *reply)
{
    const struct message *request = &call->request;
    if (request->kind == ATTACH)
        return 0;
    if (request->kind == JOIN)
        return serve_join(call, reply);
    if (!call->client) {
        if (call->connection->evicted && request->kind == COMMIT)
            sim_saw(SAW_EVICTED_REFUSED);
        return call->connection->evicted ? -ESHUTDOWN : -ENOTCONN;
    }
    bool repeats = request->kind == MUTATE &&
                   request->sequence == call->client->mutate_sequences[request->slot];
    if (kinds[request->kind].settled && !mds_settled(call->client) && !repeats) {
        sim_saw(SAW_DEFERRED);
        g_queue_push_tail(&mds.deferred, call);
        return -EINPROGRESS;
    }
    return kinds[request->kind].handler(call, reply);
}

static void run(struct mds_call *call)
{
    struct message reply = {0};
    int result = evaluate(call, &reply);
    if (result != -EINPROGRESS) {
        answer(call, result, &reply);
    } else if (!call->waiting) {
        bh_assert(call->client);
        call->waiting = true;
        g_queue_push_tail(&call->client->calls, call);
    }
}

void mds_start_call(struct connection *connection, const struct message *request)
{
    struct mds_call *call = g_new(struct mds_call, 1);
    *call = (struct mds_call){
        .request = *request, .connection = connection, .client = connection->client};
    if (call->client) {
        call->lease.client = call->client->id;
        call->client->heard_ms = sim.now_ms;
    }
    run(call);
}

static void send_recall(const struct bh_lease_action *action)
{
    const struct mds_client *client = mds_find_client(action->client);
    bh_assert(client && client->connection);
    struct message recall = {.kind = RECALL};
    message_add(&recall,
                (struct item){.ino = action->ino, .mode = action->keep, .serial = action->serial});
    net_send(&client->connection->down, &recall);
}

static void carry_out_actions(void)
{
    for (struct bh_lease_action action; bh_leases_next_action(mds.leases, &action);) {
        if (action.kind == BH_LEASE_RECALL)
            send_recall(&action);
        else if (action.kind == BH_LEASE_WAKE)
            run((struct mds_call *)action.request);
        else
            mds_note_unused(action.ino);
    }
}

void mds_advance(void)
{
    carry_out_actions();
    if (!mds.recheck_deferred || mds_in_grace())
        return;
    mds.recheck_deferred = false;
    for (guint left = mds.deferred.length; left && mds.deferred.head; left--) {
        run(g_queue_pop_head(&mds.deferred));
        carry_out_actions();
    }
}

void mds_abort_calls(struct mds_client *client, int error)
{
    for (struct mds_call *call; (call = g_queue_peek_head(&client->calls));) {
        if (error)
            answer(call, error, NULL);
        else
            dispose(call);
    }
}

static int serve_nothing(G_GNUC_UNUSED struct mds_call *call, G_GNUC_UNUSED struct message *reply)
{
    return 0;
}

static int serve_cancel(struct mds_call *call, G_GNUC_UNUSED struct message *reply)
{
    for (GList *link = call->client->calls.head; link; link = link->next) {
        struct mds_call *waiting = link->data;
        if (waiting->request.id == call->request.id) {
            answer(waiting, -EINTR, NULL);
            break;
        }
    }
    return 0;
}
