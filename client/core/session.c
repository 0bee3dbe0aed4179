#include "client/core/session.h"

#include "client/core/call.h"
#include "client/core/join.h"
#include "client/core/journal.h"
#include "client/core/notes.h"
#include "client/core/quota.h"
#include "client/core/recall.h"
#include "client/core/staging.h"
#include "common/route.h"

#include <string.h>

#define RECONNECT_FIRST_MS 10
#define RECONNECT_MAX_MS 250
#define REFUSED_RETRY_MS 2000
#define REFUSED_MS                                                                                 \
    60000              /* how long a client that is not evicted waits for a refusal to be mended */
#define OVERDUE_MS 250 /* a heartbeat that takes longer makes the client ask the other MDS */
#define DOUBT_MS 10000 /* the connections to those are kept this long, in case it happens again */

void bh_session_abandon(struct bh_client *client, int error)
{
    struct bh_session *session = &client->session;
    if (session->channel)
        bh_channel_shutdown(session->channel);
    session->channel = NULL;
    session->client_id = 0;
    session->evictions++;
    session->term.until_ms = 0;
    session->inode_ids.next = session->inode_ids.end = 0;
    session->chunk_ids.next = session->chunk_ids.end = 0;
    bh_calls_fail(client);
    bh_quota_void(client);
    bh_journal_drop(client, error);
    bh_staging_void_all(client);
    bh_recall_void_all(client);
    g_clear_pointer(&client->heirlooms, g_array_unref);
    bh_note_abandoned(client);
}

static void take_eviction(struct bh_client *client, const char *cause)
{
    bh_log_error("the MDS has evicted this client; it will try to join again as a new one");
    if (cause[0])
        bh_log_error("%s", cause);
    bh_session_abandon(client, -EIO);
}

/* What the MDS has asked for on one connection. It asks again on the next. */
struct flushes {
    uint64_t latest;
    uint64_t owed;           /* the one being worked on, or 0 */
    uint64_t through_number; /* what the journal must commit for that */
};

/* Neither later writes nor later flushes put off the one that is owed. */
static void answer_flushes(struct bh_client *client, struct flushes *flushes)
{
    while (flushes->owed && client->journal.committed_number >= flushes->through_number) {
        Bh__Flushed body = BH__FLUSHED__INIT;
        body.flush = flushes->owed;
        struct bh_call notice = BH_CALL(FLUSHED, flushed, &body);
        bh_send(client, &notice.request);
        flushes->owed = flushes->latest > flushes->owed ? flushes->latest : 0;
        flushes->through_number = client->journal.wanted_number;
    }
}

static void take_flush(struct bh_client *client, struct flushes *flushes, uint64_t flush)
{
    flushes->latest = flush;
    if (!flushes->owed) {
        flushes->owed = flush;
        flushes->through_number = client->journal.last_number;
    }
    bh_journal_hurry(client, client->journal.last_number);
}

static void take_message(struct bh_client *client, struct flushes *flushes, const Bh__Reply *reply)
{
    struct bh_session *session = &client->session;
    if (reply->error == ESHUTDOWN && !client->leaving) {
        take_eviction(client, reply->message);
    } else if (reply->error == EREMOTE) {
        bh_channel_shutdown(session->channel); /* its call goes to the new primary */
    } else if (reply->id == 0) {
        if (reply->recall)
            bh_recall_take(client, reply->recall);
        if (reply->flush)
            take_flush(client, flushes, reply->flush);
        if (reply->pace)
            bh_journal_take_pace(client, reply->pace);
    } else if (reply->id == session->heartbeat_id) {
        if (bh_session_take_health(client, reply->health, session->heartbeat_sent_ms) < 0)
            bh_channel_shutdown(session->channel);
    } else {
        bh_calls_answer(client, reply);
        bh_cache_trim(client);
    }
    answer_flushes(client, flushes);
}

/*
 * Without the lock. Heartbeats keep a healthy connection from being silent for `quiet_ms`. Silence
 * alone does not end it, since a slow primary gains nothing from a reconnect.
 */
static int receive(struct bh_route *route, struct bh_channel *channel, uint64_t quiet_ms,
                   uint64_t *doubted_ms, Bh__Reply **reply)
{
    int rc = bh_channel_receive(channel, (int)quiet_ms, reply);
    while (rc == -ETIMEDOUT) {
        rc = bh_route_await_successor(route, channel) ? -EREMOTE
                                                      : bh_channel_receive(channel, 0, reply);
        *doubted_ms = bh_now_ms();
    }
    if (*doubted_ms && bh_now_ms() > *doubted_ms + DOUBT_MS) {
        bh_route_close(route);
        *doubted_ms = 0;
    }
    return rc;
}

/* Returns when the connection has ended, and frees it. */
static void serve(struct bh_client *client)
{
    struct bh_session *session = &client->session;
    struct bh_channel *channel = session->channel;
    uint64_t doubted_ms = 0;
    struct flushes flushes = {0};
    int rc = 0;
    while (session->channel && !client->stopping && rc == 0) {
        Bh__Reply *reply = NULL;
        uint64_t quiet_ms = bh_keeper_heartbeat_gap_ms(client) + OVERDUE_MS;
        bh_unlock(client);
        rc = receive(client->options.settings->route, channel, quiet_ms, &doubted_ms, &reply);
        bh_lock(client);
        if (rc == 0 && session->channel)
            take_message(client, &flushes, reply);
        if (rc == 0)
            bh__reply__free_unpacked(reply, NULL);
    }
    if (session->channel && !client->stopping && !client->leaving)
        bh_log_warning("%s", rc == -EREMOTE ? "another MDS has taken the volume over; going there"
                                            : "lost the connection to the MDS; trying again");
    session->channel = NULL;
    session->heartbeat_id = 0;
    bh_channel_free(channel);
}

static void reconnect(struct bh_client *client)
{
    struct bh_error last = {""};
    uint64_t pause_ms = RECONNECT_FIRST_MS;
    uint64_t refused_ms = 0;
    while (!client->stopping && !client->leaving && !client->volume_gone) {
        struct bh_error error;
        int rc = bh_join(client, &error);
        if (rc == 0) {
            bh_log_info("connected to the MDS again, as client %" PRIu64,
                        client->session.client_id);
            bh_calls_resend(client);
            bh_journal_pump(client);
            return;
        }
        if (rc == -ESHUTDOWN && client->session.client_id) {
            take_eviction(client, "");
            continue;
        }
        if (strcmp(last.text, error.text) != 0)
            bh_log_warning("%s", error.text);
        last = error;
        refused_ms = rc != -EACCES ? 0 : refused_ms ? refused_ms : bh_now_ms();
        bool shut_out =
            rc == -EKEYREVOKED ||
            (refused_ms && (!client->session.client_id || bh_now_ms() > refused_ms + REFUSED_MS));
        if (shut_out)
            bh_log_error("this mount has ended, and every call on it fails: unmount it");
        if (rc == -ENOENT || shut_out) {
            client->volume_gone = true;
            bh_session_abandon(client, -EIO);
        }
        bh_pause(client, NULL, refused_ms ? REFUSED_RETRY_MS : pause_ms);
        pause_ms = MIN(2 * pause_ms, RECONNECT_MAX_MS);
    }
}

static void *run_session(void *context)
{
    struct bh_client *client = context;
    BH_LOCKED(client);
    if (!client->session.channel)
        reconnect(client); /* a successor's first Join */
    while (client->session.channel) {
        serve(client);
        reconnect(client);
    }
    return NULL;
}

int bh_session_start_threads(struct bh_client *client)
{
    struct bh_session *session = &client->session;
    int rc = bh_thread_start(&session->thread, "session", run_session, client);
    if (rc < 0)
        return rc;
    rc = bh_thread_start(&client->keeper, "keeper", bh_keeper_run, client);
    session->thread_count = rc < 0 ? 1 : 2;
    return rc;
}

/* For a thread that never started, this one runs its function, which now only cleans up. */
void bh_session_join_threads(struct bh_client *client)
{
    if (client->session.thread_count > 1)
        pthread_join(client->keeper, NULL);
    else
        bh_keeper_run(client);
    if (client->session.thread_count > 0)
        pthread_join(client->session.thread, NULL);
    else
        run_session(client);
}
