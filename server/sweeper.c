#include "server/sweeper.h"

#include "common/clock.h"
#include "common/log.h"
#include "common/order.h"
#include "server/purge.h"
#include "server/report.h"
#include "server/target/target.h"
#include "server/uplink.h"

#define PAGE_CHUNKS 4096
#define QUEUED_CHUNKS_MAX (1 << 18)
#define ASK_TIMEOUT_MS 30000
#define WAKE_INTERVAL_MS 1000
/* Writes that were in flight during a sweep, and verdicts that were not yet ripe, meet the next. */
#define ECHO_MS 5000
#define RETRY_FIRST_MS 2000

struct hint {
    uint64_t family;
    size_t count;
    uint64_t chunks[];
};

struct bh_sweeper {
    const struct bh_server_settings *settings;
    GPtrArray *targets;
    GThread *thread;
    struct bh_uplink uplink;
    struct bh_purge *purge;

    GMutex lock; /* guards this group */
    GCond changed;
    bool stopping;
    bool has_token;
    uint64_t token;
    uint8_t realm[BH_REALM_MAX_BYTES];
    size_t realm_bytes;
    bool sweep_wanted;
    bool purge_wanted;
    GQueue hints;
    size_t queued_chunks;

    /* The thread's own. */
    uint64_t due_ms;
    bool echo_owed;
    uint64_t retry_ms;
    bool sweeping;
    bool purging;
    bool incomplete;
    guint target;
    struct bh_chunk_cursor cursor;
    uint64_t page[PAGE_CHUNKS];
};

/* Deletes the chunks of `asked` that the verdict names. Anything else in it means nothing. */
static int carry_out(struct bh_target *target, const Bh__ChunkList *asked,
                     const Bh__ChunkList *verdict)
{
    if (!verdict || verdict->family != asked->family)
        return 0;
    g_autofree uint64_t *dead = g_new(uint64_t, verdict->n_chunks);
    size_t count = 0;
    for (size_t i = 0; i < verdict->n_chunks; i++)
        if (bsearch(&verdict->chunks[i], asked->chunks, asked->n_chunks, sizeof(uint64_t),
                    bh_compare_u64))
            dead[count++] = verdict->chunks[i];
    return bh_target_delete(target, asked->family, dead, count);
}

size_t bh_sweeper_realm(struct bh_sweeper *sweeper, uint8_t *realm)
{
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&sweeper->lock);
    memcpy(realm, sweeper->realm, sweeper->realm_bytes);
    return sweeper->realm_bytes;
}

static int ask(struct bh_sweeper *sweeper, struct bh_target *target, Bh__ChunkList *list)
{
    Bh__AskDead question = BH__ASK_DEAD__INIT;
    question.list = list;
    uint8_t realm[BH_REALM_MAX_BYTES];
    question.realm = (ProtobufCBinaryData){bh_sweeper_realm(sweeper, realm), realm};
    Bh__Request request = BH__REQUEST__INIT;
    request.body_case = BH__REQUEST__BODY_ASK_DEAD;
    request.ask_dead = &question;

    Bh__Reply *reply;
    struct bh_error error;
    int rc = bh_uplink_call(&sweeper->uplink, &request, ASK_TIMEOUT_MS, &reply, &error);
    if (rc < 0) {
        if (!sweeper->incomplete && rc != -EHOSTUNREACH)
            bh_log_warning("a sweep of %s keeps some chunks for now: %s", bh_target_path(target),
                           error.text);
        return rc;
    }
    rc = carry_out(target, list, reply->dead_chunks);
    bh__reply__free_unpacked(reply, NULL);
    return rc == -ENOSPC ? rc : 0; /* a failed target gains nothing from another try */
}

static void end_sweep(struct bh_sweeper *sweeper)
{
    bh_uplink_close(&sweeper->uplink);
    sweeper->sweeping = false;
    uint64_t wait_ms = sweeper->settings->sweep_interval_sec * 1000;
    if (sweeper->incomplete) {
        wait_ms = MIN(wait_ms, sweeper->retry_ms);
        sweeper->retry_ms = 2 * wait_ms;
    } else {
        wait_ms = sweeper->echo_owed ? MIN(wait_ms, ECHO_MS) : wait_ms;
        sweeper->echo_owed = false;
        sweeper->retry_ms = RETRY_FIRST_MS;
    }
    sweeper->due_ms = bh_now_ms() + wait_ms;
}

/* One page, so that hints and saves go on during a long sweep. */
static void sweep_step(struct bh_sweeper *sweeper)
{
    struct bh_target *target = sweeper->targets->pdata[sweeper->target];
    Bh__ChunkList list = BH__CHUNK_LIST__INIT;
    list.chunks = sweeper->page;
    int count = bh_target_list(target, &sweeper->cursor, &list.family, list.chunks, PAGE_CHUNKS);
    if (count <= 0) {
        sweeper->cursor = (struct bh_chunk_cursor){0};
        if (++sweeper->target == sweeper->targets->len)
            end_sweep(sweeper);
        return;
    }
    list.n_chunks = count;
    int rc = ask(sweeper, target, &list);
    sweeper->incomplete |= rc < 0;
    if (rc == -EHOSTUNREACH)
        end_sweep(sweeper);
}

static void begin_sweep(struct bh_sweeper *sweeper)
{
    bh_purge_survey(sweeper->purge);
    sweeper->sweeping = true;
    sweeper->incomplete = false;
    sweeper->target = 0;
    sweeper->cursor = (struct bh_chunk_cursor){0};
}

/* Waits until there may be work, and takes the hints. False when it is time to stop. */
static bool await_work(struct bh_sweeper *sweeper, GQueue *hints)
{
    g_mutex_lock(&sweeper->lock);
    if (!sweeper->sweeping && !sweeper->sweep_wanted && !sweeper->stopping && !sweeper->purging &&
        !sweeper->purge_wanted && sweeper->hints.length == 0)
        g_cond_wait_until(&sweeper->changed, &sweeper->lock,
                          g_get_monotonic_time() + WAKE_INTERVAL_MS * G_TIME_SPAN_MILLISECOND);
    if (sweeper->sweep_wanted && !sweeper->sweeping) {
        sweeper->sweep_wanted = false;
        sweeper->echo_owed = true;
        sweeper->retry_ms = RETRY_FIRST_MS;
        sweeper->due_ms = 0;
    }
    sweeper->purge_wanted = false;
    bool running = !sweeper->stopping;
    if (running) {
        *hints = sweeper->hints;
        g_queue_init(&sweeper->hints);
        sweeper->queued_chunks = 0;
    }
    g_mutex_unlock(&sweeper->lock);
    return running;
}

static gpointer run(gpointer context)
{
    struct bh_sweeper *sweeper = context;
    GPtrArray *targets = sweeper->targets;
    GQueue hints = G_QUEUE_INIT;
    while (await_work(sweeper, &hints)) {
        for (struct hint *hint; (hint = g_queue_pop_head(&hints)); g_free(hint))
            for (guint i = 0; i < targets->len; i++)
                if (bh_target_delete(targets->pdata[i], hint->family, hint->chunks, hint->count) ==
                    -ENOSPC)
                    sweeper->due_ms = MIN(sweeper->due_ms, bh_now_ms() + ECHO_MS);
        for (guint i = 0; i < targets->len; i++)
            bh_target_maintain(targets->pdata[i]);
        sweeper->purging = bh_purge_step(sweeper->purge);
        if (!sweeper->sweeping && bh_now_ms() >= sweeper->due_ms)
            begin_sweep(sweeper);
        if (sweeper->sweeping)
            sweep_step(sweeper);
    }
    return NULL;
}

struct bh_sweeper *bh_sweeper_start(const struct bh_server_settings *settings, GPtrArray *targets)
{
    struct bh_sweeper *sweeper = g_new0(struct bh_sweeper, 1);
    sweeper->settings = settings;
    sweeper->targets = targets;
    sweeper->uplink.settings = settings;
    sweeper->purge = bh_purge_new(targets);
    sweeper->due_ms = UINT64_MAX;
    sweeper->thread = g_thread_new("sweeper", run, sweeper);
    return sweeper;
}

void bh_sweeper_stop(struct bh_sweeper *sweeper)
{
    if (!sweeper)
        return;
    g_mutex_lock(&sweeper->lock);
    sweeper->stopping = true;
    g_cond_signal(&sweeper->changed);
    g_mutex_unlock(&sweeper->lock);
    bh_uplink_cancel(&sweeper->uplink);
    g_thread_join(sweeper->thread);
    bh_uplink_close(&sweeper->uplink);
    g_queue_clear_full(&sweeper->hints, g_free);
    bh_purge_free(sweeper->purge);
    g_free(sweeper);
}

void bh_sweeper_want(struct bh_sweeper *sweeper)
{
    g_mutex_lock(&sweeper->lock);
    sweeper->sweep_wanted = true;
    g_cond_signal(&sweeper->changed);
    g_mutex_unlock(&sweeper->lock);
}

void bh_sweeper_obey(struct bh_sweeper *sweeper, const Bh__NodeOrders *orders)
{
    bool purge_wanted = bh_purge_obey(sweeper->purge, orders->erasures);
    g_mutex_lock(&sweeper->lock);
    sweeper->purge_wanted |= purge_wanted;
    sweeper->sweep_wanted |= !sweeper->has_token || sweeper->token != orders->sweep_token;
    sweeper->has_token = true;
    sweeper->token = orders->sweep_token;
    bh_assert(orders->realm.len <= sizeof sweeper->realm);
    memcpy(sweeper->realm, orders->realm.data, orders->realm.len);
    sweeper->realm_bytes = orders->realm.len;

    for (size_t i = 0; i < orders->n_dead; i++) {
        const Bh__ChunkList *list = orders->dead[i];
        if (sweeper->queued_chunks + list->n_chunks > QUEUED_CHUNKS_MAX) {
            sweeper->sweep_wanted = true;
        } else if (list->n_chunks > 0) {
            struct hint *hint = g_malloc(sizeof *hint + list->n_chunks * sizeof(uint64_t));
            hint->family = list->family;
            hint->count = list->n_chunks;
            memcpy(hint->chunks, list->chunks, hint->count * sizeof(uint64_t));
            g_queue_push_tail(&sweeper->hints, hint);
            sweeper->queued_chunks += hint->count;
        }
    }
    if (sweeper->sweep_wanted || purge_wanted || sweeper->hints.length > 0)
        g_cond_signal(&sweeper->changed);
    g_mutex_unlock(&sweeper->lock);
}

void bh_sweeper_describe(struct bh_sweeper *sweeper, struct bh_report *report)
{
    report->message.erasures = bh_purge_describe(sweeper->purge);
}
