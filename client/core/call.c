#include "client/core/call.h"

#include "client/core/past.h"
#include "client/core/view.h"
#include "common/channel.h"

#define ERRNO_MAX 511
#define VERDICT_MS 1000
#define RELEASE_GATHER_MS 200

void bh_send(struct bh_client *client, const Bh__Request *request)
{
    if (client->session.channel && bh_channel_send(client->session.channel, request) < 0)
        bh_channel_shutdown(client->session.channel);
}

void bh_call_start(struct bh_client *client, struct bh_call *call)
{
    call->request.id = ++client->session.last_request;
    call->done = false;
    g_hash_table_insert(client->session.calls, &call->request.id, call);
    bh_send(client, &call->request);
}

void bh_call_abandon(struct bh_client *client, struct bh_call *call)
{
    g_hash_table_remove(client->session.calls, &call->request.id);
}

void bh_call_cancel(struct bh_client *client, const struct bh_call *call)
{
    Bh__Cancel cancel = BH__CANCEL__INIT;
    cancel.request = call->request.id;
    struct bh_call notice = BH_CALL(CANCEL, cancel, &cancel);
    bh_send(client, &notice.request);
}

static int run_once(struct bh_client *client, struct bh_caller *caller, struct bh_call *call)
{
    pthread_cond_init(&call->answered, NULL);
    bh_call_start(client, call);
    int rc = 0;
    while (rc == 0 && !call->done)
        rc = call->is_moot && call->is_moot(call) ? -ECANCELED
                                                  : bh_wait_on(client, caller, &call->answered);
    if (rc < 0) {
        bh_call_cancel(client, call);
        if (call->needs_verdict && client->session.channel)
            bh_sleep_on(client, &call->answered, VERDICT_MS);
        bh_call_abandon(client, call);
    }
    pthread_cond_destroy(&call->answered);
    return call->done ? call->result : rc;
}

int bh_call_run(struct bh_client *client, struct bh_caller *caller, struct bh_call *call)
{
    uint64_t evictions = client->session.evictions;
    int rc;
    while ((rc = run_once(client, caller, call)) == -ENOBUFS) {
        rc = bh_pause(client, caller, BH_CALL_CROWDED_MS);
        if (rc < 0 || evictions != client->session.evictions)
            return rc < 0 ? rc : -ESHUTDOWN;
    }
    return rc;
}

static void finish(struct bh_client *client, struct bh_call *call, const Bh__Reply *reply,
                   int result)
{
    bh_call_abandon(client, call);
    call->done = true;
    if (call->on_end) {
        call->on_end(client, call, reply, result);
        return;
    }
    if (result == 0)
        result = bh_view_take_inodes(client, reply->view);
    if (result == 0 && call->on_reply)
        result = call->on_reply(client, call, reply);
    call->result = result;
    pthread_cond_signal(&call->answered);
}

void bh_calls_answer(struct bh_client *client, const Bh__Reply *reply)
{
    struct bh_call *call = g_hash_table_lookup(client->session.calls, &reply->id);
    if (reply->error == EIO || reply->error == EPROTO)
        bh_log_error("the MDS failed a request: %s", reply->message);
    int rc = reply->error > ERRNO_MAX ? -EIO : -(int)reply->error;
    if (rc == 0)
        rc = bh_past_translate(client, reply->view);
    if (call)
        finish(client, call, reply, rc);
    else if (rc == 0) /* Its caller gave up, but the leases that it brings are ours all the same. */
        bh_view_take_inodes(client, reply->view);
}

/*
 * A mutation that the MDS had already carried out is applied to the cache when its reply comes.
 * No other reply may bring its result first, so mutations go ahead.
 */
static int compare_for_resending(const void *left, const void *right)
{
    const Bh__Request *a = &((const struct bh_call *)left)->request;
    const Bh__Request *b = &((const struct bh_call *)right)->request;
    int a_later = a->body_case != BH__REQUEST__BODY_MUTATE;
    int b_later = b->body_case != BH__REQUEST__BODY_MUTATE;
    return a_later != b_later ? a_later - b_later : (a->id > b->id) - (a->id < b->id);
}

void bh_calls_resend(struct bh_client *client)
{
    g_autoptr(GList) calls =
        g_list_sort(g_hash_table_get_values(client->session.calls), compare_for_resending);
    for (GList *link = calls; link; link = link->next)
        bh_send(client, &((struct bh_call *)link->data)->request);
}

void bh_calls_fail(struct bh_client *client)
{
    g_autoptr(GList) calls = g_hash_table_get_values(client->session.calls);
    for (GList *link = calls; link; link = link->next)
        finish(client, link->data, NULL, -ESHUTDOWN);
}

static void send_releases(struct bh_client *client)
{
    GArray *releases = client->session.releases;
    g_autofree Bh__Lease **pointers = g_new(Bh__Lease *, releases->len);
    for (size_t i = 0; i < releases->len; i++)
        pointers[i] = &g_array_index(releases, Bh__Lease, i);
    Bh__Release release = BH__RELEASE__INIT;
    release.n_leases = releases->len;
    release.leases = pointers;
    /* Without a connection they can go: the next one starts with all that is still held. */
    struct bh_call notice = BH_CALL(RELEASE, release, &release);
    bh_send(client, &notice.request);
    g_array_set_size(releases, 0);
}

void bh_release_queue(struct bh_client *client, Bh__Lease release, bool awaited)
{
    struct bh_session *session = &client->session;
    if (bh_is_alias(release.ino))
        return;
    if (!session->releases->len || (awaited && session->releases_due_ms)) {
        session->releases_due_ms = awaited ? 0 : bh_now_ms() + RELEASE_GATHER_MS;
        bh_wake_keeper(client);
    }
    g_array_append_val(session->releases, release);
    if (session->releases->len == BH_LEASES_PER_MESSAGE)
        send_releases(client);
}

uint64_t bh_release_tick(struct bh_client *client, uint64_t now_ms)
{
    struct bh_session *session = &client->session;
    if (session->releases->len && now_ms >= session->releases_due_ms)
        send_releases(client);
    return session->releases->len ? session->releases_due_ms : UINT64_MAX;
}

static int take_range(struct bh_client *client, struct bh_call *call, const Bh__Reply *reply)
{
    if (!reply->range || !reply->range->count)
        return -EIO;
    bool inodes = call->request.reserve->kind == BH__RESERVE__KIND__INODES;
    struct bh_id_range *range = inodes ? &client->session.inode_ids : &client->session.chunk_ids;
    range->next = reply->range->first;
    range->end = reply->range->first + reply->range->count;
    return 0;
}

int bh_reserve(struct bh_client *client, struct bh_caller *caller, struct bh_id_range *range)
{
    int rc = 0;
    while ((rc == 0 || rc == -ESHUTDOWN) && range->next == range->end) {
        if (range->reserving) {
            rc = bh_wait(client, caller);
            continue;
        }
        Bh__Reserve reserve = BH__RESERVE__INIT;
        reserve.kind = range == &client->session.inode_ids ? BH__RESERVE__KIND__INODES
                                                           : BH__RESERVE__KIND__CHUNKS;
        struct bh_call call = BH_CALL(RESERVE, reserve, &reserve);
        call.on_reply = take_range;
        range->reserving = true;
        rc = bh_call_run(client, caller, &call);
        range->reserving = false;
        bh_wake_all(client);
    }
    return range->next == range->end ? rc : 0;
}
