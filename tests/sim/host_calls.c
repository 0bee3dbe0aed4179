/* Requests that outlast a connection, and releases that do not. Follows client/core/call.c. */
#include "tests/sim/host.h"

#define RELEASE_GATHER_MS 200

void host_send(struct host *host, const struct message *request)
{
    if (host->daemon.channel)
        net_send(&host->daemon.channel->up, request);
}

void call_start(struct host *host, struct call *call)
{
    call->request.id = ++host->daemon.last_request;
    call->done = false;
    g_queue_push_tail(&host->daemon.calls, call);
    host_send(host, &call->request);
}

int call_run(struct host *host, struct call *call)
{
    call_start(host, call);
    while (!call->done) {
        if (call->is_moot && call->is_moot(call)) {
            host_send(host, &(struct message){.kind = CANCEL, .id = call->request.id});
            g_queue_remove(&host->daemon.calls, call);
            return -ECANCELED;
        }
        fiber_wait(call, sim.now_ms + CALLER_POLL_MS);
    }
    return call->result;
}

static void finish(struct host *host, struct call *call, const struct message *reply)
{
    g_queue_remove(&host->daemon.calls, call);
    call->done = true;
    call->result = reply ? reply->error : -ESHUTDOWN;
    fiber_wake(call);
    if (call->on_end)
        call->on_end(host, call, reply);
    else if (reply)
        cache_take_view(host, reply);
}

void calls_answer(struct host *host, const struct message *reply)
{
    for (GList *link = host->daemon.calls.head; link; link = link->next) {
        struct call *call = link->data;
        if (call->request.id == reply->id) {
            finish(host, call, reply);
            return;
        }
    }
    cache_take_view(host, reply);
}

static void resend(struct host *host, bool mutations)
{
    for (GList *link = host->daemon.calls.head; link; link = link->next) {
        const struct call *call = link->data;
        if ((call->request.kind == MUTATE) == mutations)
            host_send(host, &call->request);
    }
}

void calls_resend(struct host *host)
{
    resend(host, true);
    if (sim.flaw != CLIENT_SKIPS_RESEND)
        resend(host, false);
}

void calls_fail(struct host *host)
{
    while (host->daemon.calls.head)
        finish(host, host->daemon.calls.head->data, NULL);
}

static void note_release(Bh__LeaseMode before, Bh__LeaseMode after)
{
    static const enum event to_none[] = {
        [BH__LEASE_MODE__READ] = SAW_READ_TO_NONE,
        [BH__LEASE_MODE__SHARED_WRITE] = SAW_SHARED_WRITE_TO_NONE,
        [BH__LEASE_MODE__EXCLUSIVE] = SAW_EXCLUSIVE_TO_NONE,
    };
    if (before != after)
        sim_saw(after == BH__LEASE_MODE__READ ? SAW_EXCLUSIVE_TO_READ : to_none[before]);
}

static void send_releases(struct host *host)
{
    struct message *releases = &host->daemon.releases;
    releases->kind = RELEASE;
    host_send(host, releases);
    releases->item_count = 0;
}

void release_queue(struct inode *inode, bool open, bool awaited)
{
    struct host *host = inode->host;
    struct daemon *daemon = &host->daemon;
    Bh__LeaseMode before = inode->lease.mode;
    Bh__Lease kept = bh_lease_release(&inode->lease, inode->ino, open);
    note_release(before, kept.mode);
    if (!daemon->releases.item_count || (awaited && daemon->releases_due_ms)) {
        daemon->releases_due_ms = awaited ? 0 : host_now_ms(host) + RELEASE_GATHER_MS;
        host_wake_keeper(host);
    }
    struct item item = {
        .ino = kept.ino, .mode = kept.mode, .serial = kept.serial, .open = kept.open};
    message_add(&daemon->releases, item);
    if (daemon->releases.item_count == MESSAGE_ITEMS)
        send_releases(host);
}

uint64_t release_tick(struct host *host)
{
    const struct daemon *daemon = &host->daemon;
    if (daemon->releases.item_count && host_now_ms(host) >= daemon->releases_due_ms)
        send_releases(host);
    return daemon->releases.item_count ? daemon->releases_due_ms : NEVER;
}
