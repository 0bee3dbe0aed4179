#include "server/repair/scrubber.h"

#include "common/clock.h"
#include "server/repair/ledger.h"
#include "server/repair/step.h"

#include <endian.h>

#define NOTE "scrub"
#define PAGE_UNITS 1 /* 63 shards, so that the throttle is smooth */
#define SAVE_INTERVAL_MS 10000
#define RETRY_MS 1000

/* One target's. The thread's own, but for the atomics. */
struct pass {
    uint64_t rested_since_sec; /* 0 while it is under way */
    bool is_new;               /* it has no note, and so no token */
    uint64_t token;
    _Atomic uint64_t ended_token;
    _Atomic uint64_t ended_sec;
    _Atomic uint64_t scrubbed_bytes;
    _Atomic uint64_t mended_shards;
    uint32_t group; /* of the cursor's StorageSet */
    struct bh_chunk_key cursor;
    uint64_t paid_until_us;
    uint64_t saved_ms;
};

struct bh_scrubber {
    struct bh_agent agent;
    atomic_bool has_token;
    atomic_bool informed; /* the ledger has every post */
    _Atomic uint64_t token;
    struct pass passes[BH_SERVICE_MAX_TARGETS];

    /* The thread's own. */
    GPtrArray *charts;
    GArray *posts;
    struct bh_recheck recheck;
    bool rechecking;
    bool sweep_owed;
};

static struct bh_target *target_at(const struct bh_scrubber *scrubber, uint32_t index)
{
    return scrubber->agent.site->targets->pdata[index];
}

/* A failure costs only some work done twice. */
static void save(struct bh_scrubber *scrubber, uint32_t index)
{
    struct pass *pass = &scrubber->passes[index];
    struct bh_stored_scrub stored = {.rested_since_sec = htole64(pass->rested_since_sec),
                                     .token = htole64(pass->token),
                                     .ended_token = htole64(pass->ended_token),
                                     .ended_sec = htole64(pass->ended_sec),
                                     .scrubbed_bytes = htole64(pass->scrubbed_bytes),
                                     .family = htole64(pass->cursor.family),
                                     .chunk = htole64(pass->cursor.chunk),
                                     .group = htole32(pass->group)};
    bh_target_store_note(target_at(scrubber, index), NOTE, &stored, sizeof stored);
    pass->saved_ms = bh_now_ms();
}

/* A new target rests first. One whose note is damaged starts a pass. */
static void load(struct pass *pass, struct bh_target *target)
{
    g_autoptr(GBytes) note = NULL;
    int rc = bh_target_load_note(target, NOTE, &note);
    pass->is_new = rc == -ENOENT;
    if (pass->is_new)
        pass->rested_since_sec = (uint64_t)time(NULL);
    if (rc < 0 || g_bytes_get_size(note) != sizeof(struct bh_stored_scrub))
        return;
    const struct bh_stored_scrub *stored = g_bytes_get_data(note, NULL);
    pass->rested_since_sec = le64toh(stored->rested_since_sec);
    pass->token = le64toh(stored->token);
    pass->ended_token = le64toh(stored->ended_token);
    pass->ended_sec = le64toh(stored->ended_sec);
    pass->scrubbed_bytes = le64toh(stored->scrubbed_bytes);
    pass->cursor = (struct bh_chunk_key){le64toh(stored->family), le64toh(stored->chunk)};
    pass->group = le32toh(stored->group);
    pass->saved_ms = bh_now_ms();
}

static void begin(struct bh_scrubber *scrubber, uint32_t index)
{
    struct pass *pass = &scrubber->passes[index];
    pass->token = scrubber->token;
    pass->rested_since_sec = 0;
    pass->scrubbed_bytes = 0;
    pass->group = 0;
    pass->cursor = (struct bh_chunk_key){0};
    save(scrubber, index);
}

static void run_step(struct bh_scrubber *scrubber, const struct bh_post *post, struct bh_step *step)
{
    _Atomic uint64_t ignored = 0;
    struct bh_scene scene;
    step->done_bytes = &ignored;
    step->next = BH_CHUNK_KEY_END;
    if (bh_scene_set(&scene, scrubber->agent.site, scrubber->charts, post))
        bh_step_run(&scrubber->agent, &scene, step);
    step->done_bytes = NULL;
    scrubber->passes[post->target].mended_shards += step->stored_shards;
    scrubber->sweep_owed |= step->stored_shards > 0;
}

/* Moves the pass to the target's first whole post from where it stands. NULL if none is left. */
static const struct bh_post *find_post(struct bh_scrubber *scrubber, uint32_t index)
{
    struct pass *pass = &scrubber->passes[index];
    uint64_t from = (pass->cursor.family & ~(uint64_t)UINT32_MAX) | pass->group;
    for (guint i = 0; i < scrubber->posts->len; i++) {
        const struct bh_post *post = &g_array_index(scrubber->posts, struct bh_post, i);
        uint64_t place = (uint64_t)post->group.storageset << 32 | post->group.id;
        if (post->target != index || post->rebuild_epoch || place < from)
            continue;
        if (place > from)
            pass->cursor = bh_chunk_key_first(post->group.storageset);
        pass->group = post->group.id;
        return post;
    }
    return NULL;
}

static void scrub_window(struct bh_scrubber *scrubber, uint32_t index, const struct bh_post *post)
{
    const struct bh_site *site = scrubber->agent.site;
    struct pass *pass = &scrubber->passes[index];
    uint64_t began_us = bh_now_ms() * 1000;
    struct bh_step step = {.from = pass->cursor, .page_units = PAGE_UNITS, .verify_all = true};
    run_step(scrubber, post, &step);
    if (bh_atlas_is_closed(site->atlas))
        return;
    pass->paid_until_us =
        MAX(pass->paid_until_us, began_us) +
        step.verified_bytes * G_USEC_PER_SEC / site->settings->scrub_bandwidth_bytes;
    if (!step.inspected) {
        pass->paid_until_us += RETRY_MS * G_TIME_SPAN_MILLISECOND;
        return;
    }
    pass->scrubbed_bytes += step.verified_bytes;
    pass->cursor = step.next;
    if (bh_chunk_key_is_end(step.next)) {
        pass->cursor = bh_chunk_key_first(post->group.storageset);
        pass->group++;
    }
    if (bh_now_ms() >= pass->saved_ms + SAVE_INTERVAL_MS)
        save(scrubber, index);
}

/* Does what is due for one target, and returns when more will be. */
static uint64_t tend(struct bh_scrubber *scrubber, uint32_t index)
{
    const struct bh_site *site = scrubber->agent.site;
    struct pass *pass = &scrubber->passes[index];
    uint64_t now_sec = (uint64_t)time(NULL);
    if (pass->is_new) {
        pass->is_new = false;
        pass->ended_token = pass->token = scrubber->token;
        save(scrubber, index);
    } else if (pass->token != scrubber->token) {
        begin(scrubber, index);
    }
    if (pass->rested_since_sec) {
        pass->rested_since_sec = MIN(pass->rested_since_sec, now_sec);
        uint64_t due_sec = pass->rested_since_sec + site->settings->scrub_interval_sec;
        if (now_sec < due_sec)
            return bh_now_ms() + (due_sec - now_sec) * 1000;
        begin(scrubber, index);
    }
    if (bh_now_ms() < pass->paid_until_us / 1000)
        return pass->paid_until_us / 1000;
    if (bh_target_usage(target_at(scrubber, index)).failed)
        return UINT64_MAX;

    const struct bh_post *post = find_post(scrubber, index);
    if (post) {
        scrub_window(scrubber, index, post);
    } else {
        pass->ended_token = pass->token;
        pass->ended_sec = pass->rested_since_sec = now_sec;
        pass->scrubbed_bytes = 0;
        save(scrubber, index);
        bh_service_doubt(site->service);
    }
    return 0;
}

/* The same for the ledger. */
static uint64_t tend_ledger(struct bh_scrubber *scrubber)
{
    struct bh_ledger *ledger = scrubber->agent.site->ledger;
    struct bh_recheck *recheck = &scrubber->recheck;
    uint64_t next_ms = UINT64_MAX;
    if (!scrubber->rechecking && !bh_ledger_take_due(ledger, bh_now_ms(), recheck, &next_ms))
        return next_ms;
    struct bh_step step = {.from = recheck->first, .page_units = BH_STEP_MAX_PAGE_UNITS};
    run_step(scrubber, &recheck->post, &step);
    recheck->first = step.next;
    scrubber->rechecking =
        !bh_chunk_key_is_end(step.next) && !bh_chunk_key_before(recheck->last, step.next);
    if (!scrubber->rechecking)
        bh_ledger_rechecked(ledger);
    return 0;
}

/* A target that the realm knows as settled must not seem to fall behind over an empty group. */
static void open_new_groups(struct bh_scrubber *scrubber, const GPtrArray *earlier)
{
    for (guint i = 0; i < scrubber->posts->len; i++) {
        const struct bh_post *post = &g_array_index(scrubber->posts, struct bh_post, i);
        const struct bh_chart *chart = bh_charts_find(earlier, post->group.storageset);
        if (!post->rebuild_epoch && !(chart && bh_fleet_map_group(chart->map, post->group.id)))
            bh_ledger_open_empty(scrubber->agent.site->ledger, post, bh_now_ms());
    }
}

static void follow_map(struct bh_scrubber *scrubber)
{
    const struct bh_site *site = scrubber->agent.site;
    g_autoptr(GPtrArray) latest = bh_atlas_charts(site->atlas);
    if (latest == scrubber->charts)
        return;
    g_autoptr(GPtrArray) earlier = scrubber->charts;
    g_clear_pointer(&scrubber->posts, g_array_unref);
    scrubber->charts = g_steal_pointer(&latest);
    scrubber->posts = bh_atlas_posts(site->atlas, scrubber->charts);
    if (scrubber->informed)
        open_new_groups(scrubber, earlier);
    bh_ledger_keep(site->ledger, scrubber->posts, bh_now_ms());
}

static gpointer run(gpointer context)
{
    struct bh_scrubber *scrubber = context;
    const struct bh_site *site = scrubber->agent.site;
    for (uint64_t seen = 0, next_ms = UINT64_MAX; bh_atlas_wait(site->atlas, &seen, next_ms);) {
        /* A pass would skip the StorageSets that have no map yet. */
        bool complete = scrubber->has_token && bh_atlas_is_complete(site->atlas);
        follow_map(scrubber);
        scrubber->informed = complete;
        next_ms = tend_ledger(scrubber);
        for (guint i = 0; i < site->targets->len; i++) {
            uint64_t due_ms = complete ? tend(scrubber, i) : UINT64_MAX;
            next_ms = MIN(next_ms, due_ms);
        }
        if (next_ms > bh_now_ms() + SAVE_INTERVAL_MS) {
            if (scrubber->sweep_owed)
                bh_sweeper_want(site->sweeper);
            scrubber->sweep_owed = false;
            bh_uplink_close(&scrubber->agent.uplink);
            bh_courier_clear(&scrubber->agent.courier);
        }
    }
    for (guint i = 0; i < site->targets->len; i++)
        if (!scrubber->passes[i].rested_since_sec)
            save(scrubber, i);
    return NULL;
}

struct bh_scrubber *bh_scrubber_start(const struct bh_site *site)
{
    struct bh_scrubber *scrubber = g_new0(struct bh_scrubber, 1);
    for (guint i = 0; i < site->targets->len; i++)
        load(&scrubber->passes[i], site->targets->pdata[i]);
    bh_agent_start(&scrubber->agent, site, "scrubber", run, scrubber);
    return scrubber;
}

void bh_scrubber_stop(struct bh_scrubber *scrubber)
{
    bh_agent_stop(&scrubber->agent);
    g_clear_pointer(&scrubber->charts, g_ptr_array_unref);
    g_clear_pointer(&scrubber->posts, g_array_unref);
    g_free(scrubber);
}

void bh_scrubber_obey(struct bh_scrubber *scrubber, uint64_t token)
{
    if (scrubber->has_token && scrubber->token == token)
        return;
    scrubber->token = token;
    scrubber->has_token = true;
    bh_atlas_ring(scrubber->agent.site->atlas);
}

void bh_scrubber_report(struct bh_scrubber *scrubber, uint32_t target, Bh__TargetReport *report)
{
    const struct pass *pass = &scrubber->passes[target];
    struct bh_ledger *ledger = scrubber->agent.site->ledger;
    report->unsettled = !scrubber->informed || bh_ledger_is_unsettled(ledger, target);
    report->scrubbed_token = pass->ended_token;
    report->scrubbed_bytes = pass->scrubbed_bytes;
    report->scrubbed_sec = (int64_t)pass->ended_sec;
    report->mended_shards = pass->mended_shards;
    report->damaged_shards = bh_ledger_damaged(ledger, target);
}
