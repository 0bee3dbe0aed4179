/*
 * A rebuild stores no progress: what the target holds is its progress. It goes a window at a time,
 * each under the latest map, and is finished once every window has been complete.
 */
#include "server/repair/rebuilder.h"

#include "common/clock.h"
#include "common/log.h"
#include "server/repair/step.h"

#include <inttypes.h>

#define RETRY_FIRST_MS 250
#define PATIENT_MS 2000 /* until the back-off is this long, a read error may be a passing one */
#define RETRY_LONGEST_MS 8000

struct job {
    struct bh_post post;

    /* Changed only by the thread, under the lock. */
    bool listed;
    bool finished;
    uint64_t total_bytes;
    uint64_t best_bytes; /* done before it went back */
    struct bh_error obstacle;

    _Atomic uint64_t done_bytes;

    /* The thread's own. */
    bool surveyed; /* or that was tried, in this pass */
    uint32_t missing_slots;
    struct bh_chunk_key cursor;
    bool hindered; /* in this pass, first at `resume`, with `resume_bytes` done */
    struct bh_chunk_key resume;
    uint64_t resume_bytes;
    uint64_t stored_shards;
    uint64_t retry_ms;
    uint64_t due_ms;
};

struct bh_rebuilder {
    struct bh_agent agent;
    GMutex lock;
    GPtrArray *jobs; /* changed only by the thread, under the lock */
};

static uint32_t count_missing(const struct bh_group_view *view)
{
    uint32_t count = 0;
    for (uint32_t slot = 0; slot < view->data_shards + view->parity_shards; slot++)
        count += view->slots[slot].holder_lost ||
                 (view->slots[slot].rebuild_epoch && !view->slots[slot].former);
    return count;
}

static gboolean has_post(gconstpointer job, gconstpointer item)
{
    const struct bh_post *a = &((const struct job *)job)->post;
    const struct bh_post *b = item;
    return a->group.storageset == b->group.storageset && a->group.id == b->group.id &&
           a->slot == b->slot && a->target == b->target && a->rebuild_epoch == b->rebuild_epoch;
}

static void follow_map(struct bh_rebuilder *rebuilder, const GPtrArray *charts)
{
    const struct bh_site *site = rebuilder->agent.site;
    g_autoptr(GArray) posts = bh_atlas_posts(site->atlas, charts);
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&rebuilder->lock);
    for (guint i = 0; i < posts->len; i++) {
        const struct bh_post *post = &g_array_index(posts, struct bh_post, i);
        if (!post->rebuild_epoch ||
            g_ptr_array_find_with_equal_func(rebuilder->jobs, post, has_post, NULL))
            continue;
        struct job *job = g_new0(struct job, 1);
        job->post = *post;
        job->cursor = bh_chunk_key_first(post->group.storageset);
        g_ptr_array_add(rebuilder->jobs, job);
    }
    for (guint i = rebuilder->jobs->len; i-- > 0;) {
        struct job *job = rebuilder->jobs->pdata[i];
        struct bh_scene scene;
        if (!bh_scene_set(&scene, site, charts, &job->post)) {
            g_ptr_array_remove_index(rebuilder->jobs, i);
            continue;
        }
        job->missing_slots = count_missing(&scene.view);
        job->due_ms = MIN(job->due_ms, bh_now_ms() + RETRY_FIRST_MS);
    }
}

static void tell_targets(struct bh_rebuilder *rebuilder)
{
    const GPtrArray *targets = rebuilder->agent.site->targets;
    uint64_t owed_bytes[BH_SERVICE_MAX_TARGETS] = {0};
    for (guint i = 0; i < rebuilder->jobs->len; i++) {
        const struct job *job = rebuilder->jobs->pdata[i];
        uint64_t done_bytes = MAX(job->best_bytes, job->done_bytes);
        if (!job->finished && job->total_bytes > done_bytes)
            owed_bytes[job->post.target] += job->total_bytes - done_bytes;
    }
    for (guint i = 0; i < targets->len; i++)
        bh_target_owe(targets->pdata[i], owed_bytes[i]);
}

/*
 * Totals come first, then the groups that are nearest to a loss. Those that have met an obstacle
 * come last, in turn, since each try may wait long for a silent node.
 */
static bool goes_before(const struct job *a, const struct job *b)
{
    if (a->retry_ms || b->retry_ms)
        return !a->retry_ms || (b->retry_ms && a->due_ms < b->due_ms);
    if (a->surveyed != b->surveyed)
        return !a->surveyed;
    return a->missing_slots > b->missing_slots;
}

static struct job *choose(struct bh_rebuilder *rebuilder, uint64_t *next_ms)
{
    struct job *best = NULL;
    uint64_t now_ms = bh_now_ms();
    *next_ms = UINT64_MAX;
    for (guint i = 0; i < rebuilder->jobs->len; i++) {
        struct job *job = rebuilder->jobs->pdata[i];
        if (job->finished)
            continue;
        *next_ms = MIN(*next_ms, job->due_ms);
        if (job->due_ms <= now_ms && (!best || goes_before(job, best)))
            best = job;
    }
    return best;
}

static void survey(struct bh_rebuilder *rebuilder, struct job *job, const struct bh_scene *scene)
{
    struct bh_chunk_key from = bh_chunk_key_first(job->post.group.storageset);
    struct bh_error obstacle;
    uint64_t total_bytes = 0;
    bool sufficed = true;
    while (sufficed && !bh_chunk_key_is_end(from) &&
           !bh_atlas_is_closed(rebuilder->agent.site->atlas)) {
        struct bh_window window;
        bh_window_init(&window, job->post.group.id, from);
        sufficed =
            bh_lister_fill(&rebuilder->agent, scene, BH_STEP_MAX_PAGE_UNITS, &window, &obstacle);
        g_autoptr(GArray) chunks = bh_window_chunks(&window, &scene->view, job->post.slot);
        for (guint i = 0; i < chunks->len; i++)
            total_bytes +=
                bh_record_bytes(bh_listed_units(&g_array_index(chunks, struct bh_listed, i)));
        from = window.end;
        bh_window_clear(&window);
    }
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&rebuilder->lock);
    job->surveyed = true;
    job->listed = sufficed;
    job->total_bytes = sufficed ? total_bytes : 0;
}

/* With the lock. */
static void end_pass(const struct bh_site *site, struct job *job)
{
    const char *path = bh_target_path(site->targets->pdata[job->post.target]);
    job->best_bytes = MAX(job->best_bytes, job->done_bytes);
    if (job->hindered) {
        if (job->retry_ms == RETRY_LONGEST_MS / 2)
            bh_log_warning("the rebuild of group %u on %s waits: %s", job->post.group.id, path,
                           job->obstacle.text);
        job->retry_ms = CLAMP(2 * job->retry_ms, RETRY_FIRST_MS, RETRY_LONGEST_MS);
        job->due_ms = bh_now_ms() + job->retry_ms;
        job->cursor = job->resume;
        job->done_bytes = job->resume_bytes;
        job->hindered = false;
        job->surveyed = job->listed;
        return;
    }
    job->finished = job->listed = true;
    job->total_bytes = job->best_bytes;
    bh_log_info("rebuilt %" PRIu64 " shards of group %u on %s", job->stored_shards,
                job->post.group.id, path);
    bh_service_doubt(site->service);
}

static void advance(struct bh_rebuilder *rebuilder, struct job *job, const struct bh_scene *scene)
{
    uint64_t before_bytes = job->done_bytes;
    struct bh_step step = {.from = job->cursor,
                           .page_units = BH_STEP_MAX_PAGE_UNITS,
                           .patient = job->retry_ms < PATIENT_MS,
                           .done_bytes = &job->done_bytes};
    bh_step_run(&rebuilder->agent, scene, &step);
    job->stored_shards += step.stored_shards;

    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&rebuilder->lock);
    if (!job->hindered && step.complete) {
        job->obstacle.text[0] = '\0';
    } else if (!job->hindered) {
        job->hindered = true;
        job->obstacle = step.obstacle;
        job->resume = job->cursor;
        job->resume_bytes = before_bytes;
    }
    job->cursor = step.next;
    if (bh_chunk_key_is_end(job->cursor))
        end_pass(rebuilder->agent.site, job);
}

static gpointer run(gpointer context)
{
    struct bh_rebuilder *rebuilder = context;
    const struct bh_site *site = rebuilder->agent.site;
    g_autoptr(GPtrArray) charts = NULL;
    bool sweep_owed = false;
    for (uint64_t seen = 0, next_ms = UINT64_MAX; bh_atlas_wait(site->atlas, &seen, next_ms);) {
        g_autoptr(GPtrArray) latest = bh_atlas_charts(site->atlas);
        if (latest != charts) {
            g_clear_pointer(&charts, g_ptr_array_unref);
            charts = g_steal_pointer(&latest);
            follow_map(rebuilder, charts);
        }
        struct job *job = choose(rebuilder, &next_ms);
        struct bh_scene scene;
        if (!job) {
            /* A chunk may have died, and its delete gone by, while its shard was on the way. */
            if (sweep_owed)
                bh_sweeper_want(site->sweeper);
            sweep_owed = false;
            if (next_ms == UINT64_MAX)
                bh_uplink_close(&rebuilder->agent.uplink);
        } else if (!bh_scene_set(&scene, site, charts, &job->post)) {
            follow_map(rebuilder, charts);
        } else if (!job->surveyed) {
            survey(rebuilder, job, &scene);
        } else {
            uint64_t before = job->stored_shards;
            advance(rebuilder, job, &scene);
            sweep_owed |= job->stored_shards > before;
        }
        tell_targets(rebuilder);
    }
    return NULL;
}

struct bh_rebuilder *bh_rebuilder_start(const struct bh_site *site)
{
    struct bh_rebuilder *rebuilder = g_new0(struct bh_rebuilder, 1);
    rebuilder->jobs = g_ptr_array_new_with_free_func(g_free);
    bh_agent_start(&rebuilder->agent, site, "rebuilder", run, rebuilder);
    return rebuilder;
}

void bh_rebuilder_stop(struct bh_rebuilder *rebuilder)
{
    bh_agent_stop(&rebuilder->agent);
    g_ptr_array_unref(rebuilder->jobs);
    g_free(rebuilder);
}

static void free_report(gpointer report)
{
    g_free(((Bh__RebuildReport *)report)->obstacle);
    g_free(report);
}

GPtrArray *bh_rebuilder_report(struct bh_rebuilder *rebuilder)
{
    GPtrArray *reports = g_ptr_array_new_with_free_func(free_report);
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&rebuilder->lock);
    for (guint i = 0; i < rebuilder->jobs->len; i++) {
        const struct job *job = rebuilder->jobs->pdata[i];
        Bh__RebuildReport *report = g_new(Bh__RebuildReport, 1);
        bh__rebuild_report__init(report);
        report->storageset = job->post.group.storageset;
        report->group = job->post.group.id;
        report->slot = job->post.slot;
        report->epoch = job->post.rebuild_epoch;
        report->listed = job->listed;
        report->done_bytes = MAX(job->best_bytes, job->done_bytes);
        report->total_bytes = MAX(job->total_bytes, report->done_bytes);
        report->finished = job->finished;
        report->obstacle = g_utf8_make_valid(job->obstacle.text, -1);
        g_ptr_array_add(reports, report);
    }
    return reports;
}
