/*
 * The mover decides nothing: a family plans each job, and checks its result before using it. All
 * resting is done between jobs, since a job that is held keeps other nodes from doing it.
 */
#include "server/compact/mover.h"

#include "common/clock.h"
#include "common/log.h"
#include "server/compact/move.h"

#include <inttypes.h>

#define MAX_FAMILIES 1024
#define ASK_TIMEOUT_MS 5000
#define LONGEST_JOB_MS 60000
#define READ_TRIES 3
#define RETRY_MS 300
#define POLL_DOUBLINGS 4 /* so that many nodes do not crowd a family that has few jobs */
#define LINGER_MS 3000   /* hints come each second, so the buffer and connections outlast a gap */
#define WARNING_INTERVAL_MS 60000
#define CLIENTS_RECENT_MS 1000
/* While clients or rebuilds are active, it rests this many times what it worked. */
#define YIELD_TIMES 3
#define YIELD_MAX_MS 5000

/* A family that may have a job. */
struct turn {
    uint64_t family;
    uint64_t due_ms;
    uint32_t misses; /* times in a row that it had none */
};

struct bh_mover {
    struct bh_agent agent;

    GMutex lock; /* guards this group */
    GCond changed;
    uint64_t node;
    GArray *turns; /* each goes to the back once it has been served */

    /* The thread's own. */
    struct bh_move *move;
    uint8_t *buffer;
    size_t buffer_bytes;
    uint64_t deadline_ms; /* of the job */
    uint64_t resting_until_ms;
    uint64_t warn_after_ms;
};

static bool is_rebuilding(const struct bh_chart *chart)
{
    for (size_t i = 0; i < chart->message->n_groups; i++)
        if (chart->message->groups[i]->n_rebuilds)
            return true;
    return false;
}

static bool is_busy(const struct bh_site *site, uint64_t family)
{
    g_autoptr(GPtrArray) charts = bh_atlas_charts(site->atlas);
    const struct bh_chart *chart = bh_charts_find(charts, family >> 32);
    return bh_service_quiet_ms(site->service) < CLIENTS_RECENT_MS ||
           (chart && is_rebuilding(chart));
}

/* Under the latest map. -EAGAIN if there is none that it may act on. */
static int aim(struct bh_mover *mover, uint64_t family)
{
    const struct bh_site *site = mover->agent.site;
    g_autoptr(GPtrArray) charts = bh_atlas_charts(site->atlas);
    const struct bh_chart *chart = bh_charts_find(charts, family >> 32);
    return chart ? bh_courier_aim(&mover->agent.courier, site, chart, family) : -EAGAIN;
}

static bool is_too_late(void *context)
{
    struct bh_mover *mover = context;
    return bh_atlas_is_closed(mover->agent.site->atlas) || bh_now_ms() >= mover->deadline_ms;
}

/* With a report, or else for a job. */
static int call(struct bh_mover *mover, uint64_t family, Bh__CompactReport *report,
                Bh__Reply **reply)
{
    const struct bh_site *site = mover->agent.site;
    uint8_t realm[BH_REALM_MAX_BYTES];
    Bh__CompactRequest body = BH__COMPACT_REQUEST__INIT;
    body.family = family;
    body.realm = (ProtobufCBinaryData){bh_sweeper_realm(site->sweeper, realm), realm};
    body.report = report;
    body.wants_job = !report;
    body.busy = is_busy(site, family);
    g_mutex_lock(&mover->lock);
    body.node = mover->node;
    g_mutex_unlock(&mover->lock);
    Bh__Request request = BH__REQUEST__INIT;
    request.body_case = BH__REQUEST__BODY_COMPACT;
    request.compact = &body;
    struct bh_error error;
    return bh_uplink_call(&mover->agent.uplink, &request, ASK_TIMEOUT_MS, reply, &error);
}

static void report(struct bh_mover *mover, uint64_t family)
{
    Bh__Chunk written;
    Bh__CompactReport message = bh_move_report(mover->move, &written);
    Bh__Reply *reply;
    int rc;
    do {
        rc = call(mover, family, &message, &reply);
    } while (bh_uplink_may_pass(rc) && !is_too_late(mover) &&
             bh_atlas_wait(mover->agent.site->atlas, NULL, bh_now_ms() + RETRY_MS));
    if (rc == 0)
        bh__reply__free_unpacked(reply, NULL);
}

/* The most units that the buffer then holds with their parity. The courier must be aimed. */
static uint32_t equip(struct bh_mover *mover)
{
    struct bh_fleet *fleet = mover->agent.courier.fleet;
    size_t bytes = bh_stripe_buffer_bytes(fleet);
    if (bytes > mover->buffer_bytes) {
        g_aligned_free(mover->buffer);
        mover->buffer = g_aligned_alloc(1, bytes, BH_UNIT_BYTES);
        mover->buffer_bytes = bytes;
    }
    if (!mover->move)
        mover->move = g_new(struct bh_move, 1);
    struct bh_fleet_map *map = bh_fleet_get_map(fleet);
    uint32_t max_units = map->data_shards * BH_SHARD_MAX_UNITS;
    bh_fleet_map_unref(map);
    return max_units;
}

static void put_away(struct bh_mover *mover)
{
    bh_uplink_close(&mover->agent.uplink);
    bh_courier_clear(&mover->agent.courier);
    g_clear_pointer(&mover->move, g_free);
    g_clear_pointer(&mover->buffer, g_aligned_free);
    mover->buffer_bytes = 0;
}

static int copy(struct bh_mover *mover, uint64_t family)
{
    const struct bh_site *site = mover->agent.site;
    const struct bh_courier *courier = &mover->agent.courier;
    struct bh_cancel cancel = {is_too_late, mover};
    int rc = bh_move_read(mover->move, courier->fleet, &cancel);
    for (int tries = 1; rc == -EAGAIN && tries < READ_TRIES; tries++) {
        bh_service_doubt(site->service); /* the map may be stale */
        if (!bh_atlas_wait(site->atlas, NULL, bh_now_ms() + RETRY_MS))
            return -EINTR;
        rc = aim(mover, family) ?: bh_move_read(mover->move, courier->fleet, &cancel);
    }
    return rc ?: aim(mover, family) ?: bh_move_write(mover->move, courier->fleet, mover->buffer,
                                                     &cancel);
}

static void complain(struct bh_mover *mover, uint64_t family, int rc)
{
    /* Sources die in the normal course of things; the family tells of those that have not. */
    if (rc == -EIO || bh_atlas_is_closed(mover->agent.site->atlas) ||
        bh_now_ms() < mover->warn_after_ms)
        return;
    mover->warn_after_ms = bh_now_ms() + WARNING_INTERVAL_MS;
    bh_log_warning("cannot compact family %" PRIx64 " for now: %s", family,
                   rc == -EPROTO   ? "the MDS sent a malformed job; run the same version on both"
                   : rc == -ENOSPC ? "too few targets have room; delete data, or add nodes"
                                   : "nodes are slow or out of reach; see `bulkhead status`");
}

static void work(struct bh_mover *mover, uint64_t family, const Bh__CompactJob *job)
{
    const struct bh_site *site = mover->agent.site;
    uint64_t began_ms = bh_now_ms();
    mover->deadline_ms = began_ms + MIN(job->life_ms, LONGEST_JOB_MS);
    uint32_t max_units = equip(mover);
    int rc = bh_move_prepare(mover->move, job, mover->buffer, max_units) ?: copy(mover, family);
    uint64_t ended_ms = bh_now_ms();
    report(mover, family);
    if (rc < 0)
        complain(mover, family, rc);

    uint64_t bytes = (uint64_t)mover->move->written.units * BH_UNIT_BYTES;
    uint64_t paid_ms = began_ms + bytes * 1000 / site->settings->compact_bandwidth_bytes;
    uint64_t yield_ms =
        is_busy(site, family) ? MIN(YIELD_TIMES * (ended_ms - began_ms), YIELD_MAX_MS) : 0;
    mover->resting_until_ms = MAX(paid_ms, ended_ms + yield_ms);
}

/* Whether to ask again without being told; if so, `turn` says when. */
static bool serve(struct bh_mover *mover, struct turn *turn)
{
    Bh__Reply *reply;
    if (aim(mover, turn->family) < 0 || call(mover, turn->family, NULL, &reply) < 0)
        return false;
    const Bh__CompactReply *answer = reply->compaction;
    bool again = answer && (answer->job || answer->again_ms);
    if (answer && answer->job) {
        work(mover, turn->family, answer->job);
        turn->misses = 0;
    } else if (again) {
        turn->due_ms =
            bh_now_ms() + MIN((uint64_t)answer->again_ms << turn->misses, LONGEST_JOB_MS);
        turn->misses = MIN(turn->misses + 1, POLL_DOUBLINGS);
    }
    bh__reply__free_unpacked(reply, NULL);
    return again;
}

/* With the lock. In place of any that the family has. One that finds no room is hinted again. */
static void add_turn(struct bh_mover *mover, struct turn turn)
{
    for (guint i = 0; i < mover->turns->len; i++) {
        struct turn *old = &g_array_index(mover->turns, struct turn, i);
        if (old->family == turn.family) {
            old->due_ms = MIN(old->due_ms, turn.due_ms);
            old->misses = MAX(old->misses, turn.misses);
            return;
        }
    }
    if (mover->turns->len < MAX_FAMILIES)
        g_array_append_val(mover->turns, turn);
}

/* Takes the first turn that falls due. False at `until_ms`, or once the atlas is closed. */
static bool await_turn(struct bh_mover *mover, uint64_t until_ms, struct turn *turn)
{
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&mover->lock);
    for (uint64_t now_ms;
         !bh_atlas_is_closed(mover->agent.site->atlas) && (now_ms = bh_now_ms()) < until_ms;) {
        uint64_t next_ms = until_ms;
        for (guint i = 0; i < mover->turns->len; i++) {
            *turn = g_array_index(mover->turns, struct turn, i);
            uint64_t due_ms = MAX(turn->due_ms, mover->resting_until_ms);
            if (due_ms <= now_ms) {
                g_array_remove_index(mover->turns, i);
                return true;
            }
            next_ms = MIN(next_ms, due_ms);
        }
        if (next_ms == UINT64_MAX)
            g_cond_wait(&mover->changed, &mover->lock);
        else
            g_cond_wait_until(&mover->changed, &mover->lock,
                              g_get_monotonic_time() +
                                  (gint64)(next_ms - now_ms) * G_TIME_SPAN_MILLISECOND);
    }
    return false;
}

static gpointer run(gpointer context)
{
    struct bh_mover *mover = context;
    struct turn turn;
    while (await_turn(mover, UINT64_MAX, &turn)) {
        do {
            if (serve(mover, &turn)) {
                g_mutex_lock(&mover->lock);
                add_turn(mover, turn);
                g_mutex_unlock(&mover->lock);
            }
        } while (await_turn(mover, bh_now_ms() + LINGER_MS, &turn));
        put_away(mover);
    }
    return NULL;
}

struct bh_mover *bh_mover_start(const struct bh_site *site)
{
    struct bh_mover *mover = g_new0(struct bh_mover, 1);
    mover->turns = g_array_new(false, false, sizeof(struct turn));
    mover->agent.courier.writes = true;
    bh_agent_start(&mover->agent, site, "mover", run, mover);
    return mover;
}

void bh_mover_stop(struct bh_mover *mover)
{
    g_mutex_lock(&mover->lock);
    g_cond_signal(&mover->changed);
    g_mutex_unlock(&mover->lock);
    bh_agent_stop(&mover->agent);
    g_array_unref(mover->turns);
    g_free(mover);
}

void bh_mover_obey(struct bh_mover *mover, const Bh__NodeOrders *orders)
{
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&mover->lock);
    mover->node = orders->node;
    for (size_t i = 0; i < MIN(orders->n_untidy, MAX_FAMILIES); i++)
        add_turn(mover, (struct turn){.family = orders->untidy[i]});
    if (orders->n_untidy)
        g_cond_signal(&mover->changed);
}
