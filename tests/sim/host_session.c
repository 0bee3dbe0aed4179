/* The daemon's two standing threads. Follows client/core/session.c, join.c and keeper.c. */
#include "tests/sim/host.h"
#include "tests/sim/mds.h"
#include "tests/sim/watch.h"

#define RECONNECT_FIRST_MS 10
#define RECONNECT_MAX_MS 250
#define HEARTBEATS_PER_TERM 4

static void take_eviction(struct host *host)
{
    struct daemon *daemon = &host->daemon;
    sim_trace("h%u learns of its eviction", host->index);
    watch_eviction_learnt(host);
    if (daemon->channel)
        net_shut_down(&daemon->channel->up);
    daemon->channel = NULL;
    daemon->client = 0;
    daemon->evictions++;
    daemon->term.until_ms = 0;
    calls_fail(host);
    journal_drop(host);
    recall_void_all(host);
}

static void take_health(struct host *host, uint64_t sent_ms)
{
    struct daemon *daemon = &host->daemon;
    bool had_ended = daemon->term.until_ms && !watch_in_term(host);
    bh_term_renew(&daemon->term, sent_ms, sim.lease_ms);
    if (had_ended) {
        sim_saw(SAW_TERM_RESUMED);
        for (uint32_t ino = 1; ino < sim.next_ino; ino++)
            watch_lease(&daemon->inodes[ino]);
    }
    daemon->heartbeat_id = 0;
    daemon->heartbeat_sent_ms = sent_ms;
    host_wake_all(host);
    host_wake_keeper(host);
}

static int receive(struct host *host, uint64_t until_ms, struct message *message)
{
    struct link *link = &host->connection->down;
    int result;
    do {
        fiber_wait(&host->connection, MIN(net_next_ms(link), until_ms));
        result = net_receive(link, message);
    } while (result == -EAGAIN && sim.now_ms < until_ms);
    return result;
}

static void serve(struct host *host)
{
    struct daemon *daemon = &host->daemon;
    for (struct message message; daemon->channel && receive(host, NEVER, &message) == 0;) {
        if (message.error == -ESHUTDOWN) {
            take_eviction(host);
        } else if (message.kind == RECALL) {
            recall_take(host, &message.items[0]);
        } else if (message.id == daemon->heartbeat_id) {
            if (message.error)
                net_shut_down(&daemon->channel->up);
            else
                take_health(host, daemon->heartbeat_sent_ms);
        } else {
            calls_answer(host, &message);
            cache_trim(host);
        }
    }
    daemon->channel = NULL;
    daemon->heartbeat_id = 0;
    net_shut_down(&host->connection->up);
}

static void reassert(struct host *host)
{
    struct message page = {.kind = REASSERT};
    for (uint32_t ino = 1; ino < sim.next_ino; ino++) {
        const struct bh_lease *lease = &host->daemon.inodes[ino].lease;
        if (lease->mode != BH__LEASE_MODE__NO_LEASE || lease->held_open)
            message_add(&page, (struct item){.ino = ino,
                                             .mode = lease->mode,
                                             .serial = lease->serial,
                                             .open = lease->held_open});
        page.last = ino + 1 == sim.next_ino;
        if (page.item_count == MESSAGE_ITEMS / 2 || page.last) {
            page.id = ++host->daemon.last_request;
            host_send(host, &page);
            page.item_count = 0;
        }
    }
}

static void hold_open_files(struct host *host)
{
    for (uint32_t ino = 1; ino < sim.next_ino; ino++) {
        if (!host->daemon.inodes[ino].opens)
            continue;
        struct message acquire = {.kind = ACQUIRE, .id = ++host->daemon.last_request};
        message_add(&acquire, (struct item){.ino = ino, .mode = BH__LEASE_MODE__READ});
        host_send(host, &acquire);
    }
}

/* Replaces the request with its reply. Hangs up on a failure. */
static int exchange(struct host *host, struct message *message)
{
    net_send(&host->connection->up, message);
    int result = receive(host, sim.now_ms + sim.lease_ms * 3 / 2, message);
    if (result == 0)
        result = message->error;
    /* A Join that arrived after the next one would evict the client that this has become. */
    if (result == -EAGAIN && sim.flaw != JOIN_OUTLIVES_TIMEOUT)
        net_break(host->connection, false);
    if (result)
        net_shut_down(&host->connection->up);
    return result;
}

static int join(struct host *host)
{
    struct daemon *daemon = &host->daemon;
    struct connection *connection =
        sim.now_ms < host->cut_off_until_ms ? NULL : mds_connect(host->index, &host->connection);
    if (!connection)
        return -EHOSTUNREACH;
    host->connection = connection;
    struct message message = {.kind = ATTACH};
    int result = exchange(host, &message);
    if (result)
        return result;
    uint64_t sent_ms = host_now_ms(host);
    message = (struct message){.kind = JOIN,
                               .client = daemon->client,
                               .instance = host->instance,
                               .last_serial = daemon->last_serial};
    result = exchange(host, &message);
    if (result)
        return result;
    take_health(host, sent_ms);
    bool resumed = daemon->client != 0;
    daemon->channel = connection;
    daemon->client = message.client;
    daemon->releases.item_count = 0;
    if (resumed)
        reassert(host);
    else
        hold_open_files(host);
    return 0;
}

static void reconnect(struct host *host)
{
    uint64_t pause_ms = RECONNECT_FIRST_MS;
    for (int result; (result = join(host)) != 0;) {
        if (result == -ESHUTDOWN && host->daemon.client) {
            take_eviction(host);
            continue;
        }
        fiber_sleep(pause_ms);
        pause_ms = MIN(2 * pause_ms, RECONNECT_MAX_MS);
    }
    calls_resend(host);
    journal_pump(host);
}

void session_run(void *context)
{
    for (;;) {
        reconnect(context);
        serve(context);
    }
}

static uint64_t tick_heartbeat(struct host *host)
{
    struct daemon *daemon = &host->daemon;
    if (!daemon->channel)
        return NEVER;
    uint64_t now_ms = host_now_ms(host);
    uint64_t gap_ms = daemon->term.length_ms / (daemon->heartbeat_id ? 1 : HEARTBEATS_PER_TERM);
    if (now_ms < daemon->heartbeat_sent_ms + gap_ms)
        return daemon->heartbeat_sent_ms + gap_ms;
    if (daemon->heartbeat_id) {
        sim_saw(SAW_HEARTBEAT_TIMED_OUT);
        net_shut_down(&daemon->channel->up);
    } else {
        daemon->heartbeat_id = ++daemon->last_request;
        daemon->heartbeat_sent_ms = now_ms;
        host_send(host, &(struct message){.kind = HEARTBEAT, .id = daemon->heartbeat_id});
    }
    return now_ms + daemon->term.length_ms;
}

static uint64_t tick_term(struct host *host, uint64_t *ended_ms)
{
    uint64_t until_ms = host->daemon.term.until_ms;
    if (host_now_ms(host) < until_ms)
        return until_ms;
    if (until_ms && *ended_ms != until_ms) {
        *ended_ms = until_ms;
        sim_trace("h%u sees its term end", host->index);
        sim_saw(SAW_TERM_ENDED);
        recall_pages(host);
    }
    return NEVER;
}

static void keep_earlier(uint64_t *next_ms, uint64_t due_ms)
{
    *next_ms = MIN(*next_ms, due_ms);
}

void keeper_run(void *context)
{
    struct host *host = context;
    for (uint64_t term_ended_ms = 0;;) {
        host->daemon.keeper_woken = false;
        uint64_t next_ms = tick_heartbeat(host);
        keep_earlier(&next_ms, tick_term(host, &term_ended_ms));
        keep_earlier(&next_ms, journal_tick(host));
        keep_earlier(&next_ms, recalls_advance(host));
        cache_trim(host);
        keep_earlier(&next_ms, release_tick(host));
        if (!host->daemon.keeper_woken)
            fiber_wait(&host->daemon.keeper_woken, host_true_ms(host, next_ms));
    }
}
