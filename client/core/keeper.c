/* What is due by the clock, and the heartbeat's answer. */
#include "client/core/call.h"
#include "client/core/journal.h"
#include "client/core/notes.h"
#include "client/core/opens.h"
#include "client/core/quota.h"
#include "client/core/recall.h"
#include "client/core/renewal.h"
#include "client/core/session.h"
#include "common/route.h"

#define HEARTBEATS_PER_TERM 4
#define HEARTBEAT_MIN_GAP_MS 100
#define HEARTBEAT_WATCHFUL_GAP_MS 750 /* to notice a frozen primary by the time it is replaced */
#define IDLE_MS 60000

void bh_session_take_usage(struct bh_client *client, const Bh__Usage *usage)
{
    if (usage)
        client->usage = *usage; /* only its numbers are used */
}

int bh_session_take_health(struct bh_client *client, const Bh__Health *health, uint64_t sent_ms)
{
    struct bh_session *session = &client->session;
    if (!health || !health->capability || !health->lease_ms ||
        bh_fleet_set_capability(client->fleet, health->capability) < 0 ||
        (health->map && bh_fleet_set_map(client->fleet, health->map) < 0))
        return -EPROTO;
    if (health->map)
        session->map_epoch = health->map->epoch;
    bh_session_take_usage(client, health->usage);
    client->opens.wanted = health->audit_opens;
    if (session->heartbeat_id && session->heartbeat_has_opens)
        bh_opens_delivered(client);
    bh_term_renew(&session->term, sent_ms, health->lease_ms);
    bh_note_session(client);
    session->health_count++;
    session->heartbeat_id = 0;
    session->heartbeat_sent_ms = sent_ms;
    bh_wake_all(client);
    bh_wake_keeper(client);
    return 0;
}

static void send_heartbeat(struct bh_client *client)
{
    struct bh_session *session = &client->session;
    Bh__Heartbeat heartbeat = BH__HEARTBEAT__INIT;
    heartbeat.map_epoch = session->map_epoch;
    heartbeat.opens = client->leaving ? NULL : bh_opens_batch(client);
    session->heartbeat_has_opens = heartbeat.opens != NULL;
    struct bh_call call = BH_CALL(HEARTBEAT, heartbeat, &heartbeat);
    call.request.id = session->heartbeat_id = ++session->last_request;
    session->heartbeat_sent_ms = bh_now_ms();
    session->heartbeat_wanted = false;
    bh_send(client, &call.request);
}

void bh_session_want_health(struct bh_client *client)
{
    client->session.heartbeat_wanted = true;
    bh_wake_keeper(client);
}

int bh_session_refresh(struct bh_client *client, struct bh_caller *caller)
{
    struct bh_session *session = &client->session;
    /* The answer to a heartbeat that has already left may be too old. */
    uint64_t wanted = session->health_count + 1 + (session->heartbeat_id != 0);
    int rc = 0;
    while (rc == 0 && session->health_count < wanted) {
        if (session->channel && !session->heartbeat_id)
            send_heartbeat(client);
        rc = bh_wait(client, caller);
    }
    return rc;
}

uint64_t bh_keeper_heartbeat_gap_ms(const struct bh_client *client)
{
    uint64_t gap_ms = client->session.term.length_ms / HEARTBEATS_PER_TERM;
    return bh_route_knows_several(client->options.settings->route)
               ? MIN(gap_ms, HEARTBEAT_WATCHFUL_GAP_MS)
               : gap_ms;
}

/* Returns when to call again. */
static uint64_t tick_heartbeat(struct bh_client *client, uint64_t now_ms)
{
    struct bh_session *session = &client->session;
    if (!session->channel)
        return UINT64_MAX;
    uint64_t gap_ms = session->heartbeat_id       ? session->term.length_ms
                      : session->heartbeat_wanted ? HEARTBEAT_MIN_GAP_MS
                                                  : bh_keeper_heartbeat_gap_ms(client);
    if (now_ms < session->heartbeat_sent_ms + gap_ms)
        return session->heartbeat_sent_ms + gap_ms;
    if (session->heartbeat_id)
        bh_channel_shutdown(session->channel); /* silent for a whole term */
    else
        send_heartbeat(client);
    return now_ms + session->term.length_ms;
}

/* Returns when to call again. `ended_ms` is the end of the last term that ran out. */
static uint64_t tick_term(struct bh_client *client, uint64_t now_ms, uint64_t *ended_ms)
{
    uint64_t until_ms = client->session.term.until_ms;
    if (now_ms < until_ms)
        return until_ms;
    if (until_ms && *ended_ms != until_ms) {
        *ended_ms = until_ms;
        bh_log_warning("the leases have run out; calls wait until the MDS answers");
        bh_recall_pages(client);
    }
    return UINT64_MAX;
}

static void keep_earlier(uint64_t *next_ms, uint64_t due_ms)
{
    *next_ms = MIN(*next_ms, due_ms);
}

void *bh_keeper_run(void *context)
{
    struct bh_client *client = context;
    BH_LOCKED(client);
    uint64_t term_ended_ms = 0;
    while (!client->stopping) {
        client->keeper_woken = false;
        uint64_t now_ms = bh_now_ms();
        uint64_t next_ms = now_ms + IDLE_MS;
        keep_earlier(&next_ms, tick_heartbeat(client, now_ms));
        keep_earlier(&next_ms, tick_term(client, now_ms, &term_ended_ms));
        keep_earlier(&next_ms, bh_journal_tick(client, now_ms));
        keep_earlier(&next_ms, bh_quota_tick(client, now_ms));
        if (!client->volume_gone)
            keep_earlier(&next_ms, bh_renewal_tick(client->renewal, now_ms));
        keep_earlier(&next_ms, bh_recalls_advance(client));
        bh_cache_trim(client);
        keep_earlier(&next_ms, bh_release_tick(client, now_ms));
        now_ms = bh_now_ms();
        if (!client->keeper_woken && next_ms > now_ms)
            bh_sleep_on(client, &client->keeper_wake, next_ms - now_ms);
    }
    bh_route_cancel(client->options.settings->route);
    return NULL;
}
