#include "mds/family/calls.h"

#include "mds/family/admission.h"
#include "mds/family/kin.h"
#include "mds/family/pins.h"
#include "mds/family/price.h"
#include "mds/family/reclaim.h"

#define CALL_OF(pointer, member)                                                                   \
    ((struct bh_served_call *)((char *)(pointer)-offsetof(struct bh_served_call, member)))

#define MAX_CHORES 256

enum requirement {
    NOTHING,
    ATTACHED,
    JOINED,
    SETTLED, /* joined, and waits for bh_family_settled */
};

static bh_handler serve_cancel;

static const struct kind {
    bh_handler *handler;
    enum requirement requirement;
    enum {
        ANSWERED,
        SILENT,
        CHORE
    } manner;
} kinds[] = {
    [BH__REQUEST__BODY_ASK_DEAD] = {bh_serve_ask_dead, NOTHING, ANSWERED},
    [BH__REQUEST__BODY_ATTACH] = {bh_serve_attach, NOTHING, ANSWERED},
    [BH__REQUEST__BODY_STORE_KEY] = {bh_serve_store_key, ATTACHED, ANSWERED},
    [BH__REQUEST__BODY_JOIN] = {bh_serve_join, ATTACHED, ANSWERED},
    [BH__REQUEST__BODY_REASSERT] = {bh_serve_reassert, JOINED, ANSWERED},
    [BH__REQUEST__BODY_HEARTBEAT] = {bh_serve_heartbeat, JOINED, ANSWERED},
    [BH__REQUEST__BODY_LEAVE] = {bh_serve_leave, JOINED, ANSWERED},
    [BH__REQUEST__BODY_RESERVE] = {bh_serve_reserve, JOINED, ANSWERED},
    [BH__REQUEST__BODY_ACQUIRE] = {bh_serve_acquire, SETTLED, ANSWERED},
    [BH__REQUEST__BODY_UPGRADE] = {bh_serve_upgrade, JOINED, ANSWERED},
    [BH__REQUEST__BODY_LOOKUP] = {bh_serve_lookup, SETTLED, ANSWERED},
    [BH__REQUEST__BODY_LIST] = {bh_serve_list, SETTLED, ANSWERED},
    [BH__REQUEST__BODY_GET_EXTENTS] = {bh_serve_get_extents, JOINED, ANSWERED},
    [BH__REQUEST__BODY_COMMIT] = {bh_serve_commit, JOINED, ANSWERED},
    [BH__REQUEST__BODY_MUTATE] = {bh_serve_mutate, SETTLED, ANSWERED},
    [BH__REQUEST__BODY_RELEASE] = {bh_serve_release, JOINED, SILENT},
    [BH__REQUEST__BODY_SET_LOCK] = {bh_serve_set_lock, SETTLED, ANSWERED},
    [BH__REQUEST__BODY_TEST_LOCK] = {bh_serve_test_lock, SETTLED, ANSWERED},
    [BH__REQUEST__BODY_CANCEL] = {serve_cancel, JOINED, SILENT},
    [BH__REQUEST__BODY_LIST_CLIENTS] = {bh_serve_list_clients, ATTACHED, ANSWERED},
    [BH__REQUEST__BODY_EVICT_CLIENT] = {bh_serve_evict_client, ATTACHED, ANSWERED},
    [BH__REQUEST__BODY_UPKEEP] = {bh_serve_upkeep, ATTACHED, ANSWERED},
    [BH__REQUEST__BODY_FLUSHED] = {bh_serve_flushed, JOINED, SILENT},
    [BH__REQUEST__BODY_MEMBERS] = {bh_serve_members, ATTACHED, CHORE},
    [BH__REQUEST__BODY_LIST_SNAPSHOTS] = {bh_serve_list_snapshots, JOINED, ANSWERED},
    [BH__REQUEST__BODY_MEASURE] = {bh_serve_measure, ATTACHED, CHORE},
    [BH__REQUEST__BODY_COMPACT] = {bh_serve_compact, NOTHING, ANSWERED},
};

static struct kind kind_of(const Bh__Request *request)
{
    size_t body = request->body_case;
    if (request->snapshot)
        return (struct kind){bh_serve_past, JOINED, ANSWERED};
    /* Until all clients are back, nobody knows how much of a quota they hold. */
    if (body == BH__REQUEST__BODY_RESERVE && request->reserve->least)
        return (struct kind){bh_serve_reserve, SETTLED, ANSWERED};
    return body < G_N_ELEMENTS(kinds) ? kinds[body] : (struct kind){0};
}

static void stop_deferring(struct bh_family *family, struct bh_served_call *call)
{
    if (call->deferred.data)
        g_queue_unlink(&family->deferred, &call->deferred);
    call->deferred.data = NULL;
}

static void dispose(struct bh_family *family, struct bh_served_call *call)
{
    stop_deferring(family, call);
    if (call->of_client.data) {
        g_queue_unlink(&call->client->calls, &call->of_client);
        family->waiting_calls--;
    }
    if (call->chore.data)
        g_queue_unlink(&family->chores, &call->chore);
    if (call->state)
        call->end_state(family, call->state);
    if (call->member) {
        bh_leases_withdraw(call->member->leases, &call->lease);
        bh_locks_cancel(call->member->locks, &call->lock);
        bh_kin_stir(family, call->member);
    }
    bh_visit_end(call->visit, true);
    bh_peer_request_free(call->peer, call->request);
    bh_peer_unref(call->peer);
    g_free(call);
}

/* A name that exists, or a lock that is taken, is an answer like any other. */
static bool was_served(int result)
{
    return result != -EIO && result != -EINTR && result != -ENOBUFS && result != -ESHUTDOWN &&
           result != -ENOTCONN;
}

/* `reply` counts only on success, and may be NULL. */
static void answer(struct bh_family *family, struct bh_served_call *call, int result,
                   const Bh__Reply *reply)
{
    Bh__Reply letter = BH__REPLY__INIT;
    if (!result && reply)
        letter = *reply;
    letter.id = call->request->id;
    letter.error = -result;
    if (result && call->error.text[0])
        letter.message = bh_arena_text(&family->outbox.arena, call->error.text);
    struct bh_visit *visit = was_served(result) ? g_steal_pointer(&call->visit) : NULL;
    if (letter.id && kind_of(call->request).manner != SILENT)
        bh_outbox_answer(&family->outbox, call->peer, &letter, visit);
    else
        bh_visit_end(visit, false);
    dispose(family, call);
}

bool bh_calls_repeats_mutate(const struct bh_tenant_client *client, const Bh__Request *request)
{
    const Bh__Mutate *mutate = request->mutate;
    return request->body_case == BH__REQUEST__BODY_MUTATE && mutate->slot < BH_MUTATE_SLOTS &&
           mutate->sequence == client->progress.mutate_sequences[mutate->slot];
}

/* Until a restored volume is checked, nobody may trust it, and no node may delete on its word. */
static int check_hold(const struct bh_family *family, struct bh_served_call *call)
{
    const Bh__Request *request = call->request;
    bool joins = request->body_case == BH__REQUEST__BODY_JOIN && !request->join->client;
    if (!family->upkeep->record.held ||
        !(joins || request->body_case == BH__REQUEST__BODY_ASK_DEAD))
        return 0;
    return bh_fail(&call->error, joins ? -EBUSY : -EAGAIN,
                   "the volume was restored, and is not yet checked: run `bulkhead backup resume`");
}

static int evaluate(struct bh_family *family, struct bh_served_call *call, Bh__Reply *reply)
{
    struct kind kind = kind_of(call->request);
    if (bh_store_failure(family->store))
        return -EIO;
    if (!kind.handler)
        return bh_fail(&call->error, -EOPNOTSUPP, "the MDS does not know this request: upgrade it");
    if (kind.requirement >= ATTACHED && !call->session)
        return bh_fail(&call->error, -EPROTO, "a request came before Attach: upgrade the client");
    int result = bh_admission_check(family, call);
    if (result)
        return result;
    if (kind.requirement >= JOINED && !call->client)
        return call->session->evicted ? -ESHUTDOWN : -ENOTCONN;
    if (kind.requirement == SETTLED && !bh_family_settled(family, call->client) &&
        !bh_calls_repeats_mutate(call->client, call->request)) {
        /* A rollback may begin while it waits for a lease, which must not wake it again. */
        bh_leases_withdraw(call->member->leases, &call->lease);
        call->deferred.data = call;
        g_queue_push_tail_link(&family->deferred, &call->deferred);
        return -EINPROGRESS;
    }
    result = check_hold(family, call);
    return result ? result : kind.handler(family, call, reply);
}

static int keep_chore(struct bh_family *family, struct bh_served_call *call)
{
    if (family->chores.length >= MAX_CHORES)
        return bh_fail(&call->error, -EBUSY,
                       "%d such requests are waiting for this volume: try again later", MAX_CHORES);
    call->chore.data = call;
    g_queue_push_tail_link(&family->chores, &call->chore);
    return -EINPROGRESS;
}

static void run(struct bh_family *family, struct bh_served_call *call)
{
    if (call->member)
        bh_kin_stir(family, call->member);
    Bh__Reply reply = BH__REPLY__INIT;
    int result = evaluate(family, call, &reply);
    if (result == -EINPROGRESS && !call->client) {
        result = keep_chore(family, call);
    } else if (result == -EINPROGRESS && !call->of_client.data) {
        if (call->client->calls.length < BH_CLIENT_MAX_REQUESTS) {
            call->of_client.data = call;
            g_queue_push_tail_link(&call->client->calls, &call->of_client);
            family->waiting_calls++;
        } else {
            result = bh_fail(&call->error, -ENOBUFS, BH_CALLS_CROWDED);
        }
    }
    if (result != -EINPROGRESS)
        answer(family, call, result, &reply);
}

void bh_calls_start(struct bh_family *family, struct bh_peer *peer, Bh__Request *request,
                    struct bh_visit *visit)
{
    struct bh_served_call *call = g_new0(struct bh_served_call, 1);
    call->visit = visit;
    call->peer = peer;
    call->request = request;
    call->session = g_hash_table_lookup(family->sessions, peer);
    if (call->session && kind_of(request).manner != CHORE)
        call->client = call->session->client;
    if (call->client) {
        call->member = call->client->member;
        call->lease.client = call->client->id;
        call->client->heard_ms = family->now_ms;
        call->client->request_count++;
    }
    run(family, call);
}

static void send_recall(struct bh_family *family, const struct bh_lease_action *action)
{
    struct bh_tenant_client *client = g_hash_table_lookup(family->clients, &action->client);
    /* A client without a connection is suspended, and gets no recalls. */
    bh_assert(client && client->session);
    Bh__Lease lease = BH__LEASE__INIT;
    lease.ino = action->ino;
    lease.mode = action->keep;
    lease.serial = action->serial;
    bh_outbox_recall(&family->outbox, client->session->peer, &lease);
    client->recall_count++;
}

static void carry_out_actions_of(struct bh_family *family, struct bh_member *member)
{
    for (struct bh_lock_wait *wait; (wait = bh_locks_next_granted(member->locks));)
        answer(family, CALL_OF(wait, lock), 0, NULL);
    for (struct bh_lease_action action; bh_leases_next_action(member->leases, &action);) {
        if (action.kind == BH_LEASE_RECALL)
            send_recall(family, &action);
        else if (action.kind == BH_LEASE_WAKE)
            run(family, CALL_OF(action.request, lease));
        else
            bh_reclaim_unused(member, action.ino);
    }
}

static void carry_out_actions(struct bh_family *family)
{
    for (GList *link; (link = g_queue_pop_head_link(&family->stirred));)
        carry_out_actions_of(family, g_steal_pointer(&link->data));
}

uint64_t bh_calls_run_chores(struct bh_family *family)
{
    /* With none too, or the next would seem to wait for the clients that the last did. */
    family->chores_ms = family->now_ms;
    if (!family->chores.length)
        return UINT64_MAX;
    /* Those that were there at the start, in order. One that fails the store ends them all. */
    for (guint left = family->chores.length; left && family->chores.head; left--) {
        struct bh_served_call *call =
            g_steal_pointer(&g_queue_pop_head_link(&family->chores)->data);
        call->again_ms = 0;
        run(family, call);
    }
    bh_calls_advance(family);
    uint64_t next_ms = UINT64_MAX;
    for (GList *link = family->chores.head; link; link = link->next)
        next_ms = MIN(next_ms, ((struct bh_served_call *)link->data)->again_ms ?: UINT64_MAX);
    return next_ms;
}

void bh_calls_drop_chores(struct bh_family *family, const struct bh_peer *peer)
{
    for (GList *link = family->chores.head; link;) {
        struct bh_served_call *call = link->data;
        link = link->next;
        if (!peer || call->peer == peer)
            dispose(family, call);
    }
}

void bh_calls_fail_chores(struct bh_family *family)
{
    while (family->chores.head)
        answer(family, family->chores.head->data, -EIO, NULL);
}

void bh_calls_advance(struct bh_family *family)
{
    carry_out_actions(family);
    if (!family->recheck_deferred || bh_family_in_grace(family))
        return;
    family->recheck_deferred = false;
    /* Those that must still wait go to the back again, in the same order. */
    for (guint left = family->deferred.length; left && family->deferred.head; left--) {
        struct bh_served_call *call = family->deferred.head->data;
        stop_deferring(family, call);
        run(family, call);
        carry_out_actions(family);
    }
}

void bh_calls_abort(struct bh_family *family, struct bh_tenant_client *client, int error)
{
    for (struct bh_served_call *call; (call = g_queue_peek_head(&client->calls));) {
        if (error)
            answer(family, call, -error, NULL);
        else
            dispose(family, call);
    }
}

static int serve_cancel(struct bh_family *family, struct bh_served_call *call,
                        Bh__Reply *reply G_GNUC_UNUSED)
{
    for (GList *link = call->client->calls.head; link; link = link->next) {
        struct bh_served_call *waiting = link->data;
        if (waiting->request->id == call->request->cancel->request &&
            !bh_request_unlocks(waiting->request)) {
            answer(family, waiting, -EINTR, NULL);
            break;
        }
    }
    return 0;
}
