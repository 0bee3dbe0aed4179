#include "server/repair/step.h"

#include "common/clock.h"
#include "common/log.h"
#include "server/repair/crew.h"
#include "server/repair/ledger.h"

#include <inttypes.h>

#define ASK_CHUNKS_MAX 4096

/* A shard that the post should have, and lacks or has damaged. */
struct need {
    struct bh_task task;
    bool judged; /* the MDS has just declined to call its chunk dead */
};

struct work {
    struct bh_agent *agent;
    const struct bh_scene *scene;
    struct bh_step *step;
    struct bh_target *target;
    struct bh_window window;
    GArray *needs;
};

static struct need *need_at(const struct work *work, guint index)
{
    return &g_array_index(work->needs, struct need, index);
}

static void count_done(const struct work *work, const struct bh_listed *listed)
{
    *work->step->done_bytes += bh_record_bytes(bh_listed_units(listed));
}

static void hinder(struct work *work, int code)
{
    const char *path = bh_target_path(work->target);
    struct bh_error *obstacle = &work->step->obstacle;
    work->step->complete = false;
    if (code == -ENOSPC)
        bh_error_set(obstacle, "%s is full: delete data, or add targets", path);
    else if (code == -EROFS)
        bh_error_set(obstacle, "%s cannot be used: check its drive, then restart its server", path);
    else if (!obstacle->text[0])
        bh_error_set(obstacle, "too few of a chunk's shards are in reach: check the other nodes");
}

static int verify(const struct work *work, const struct bh_listed *listed)
{
    struct bh_turnstile *turnstile = bh_service_turnstile(work->agent->site->service);
    struct bh_shard_key key = {listed->family, listed->geometry.chunk, listed->shard};
    struct bh_pass pass;
    bh_turnstile_await(turnstile, work->step->verify_all ? BH_WIRE_SCRUB : BH_WIRE_REPAIR,
                       bh_listed_units(listed), &pass);
    int rc = bh_target_verify(work->target, &key, work->agent->block);
    bh_turnstile_finish(turnstile, &pass);
    work->step->verified_bytes += bh_record_bytes(bh_listed_units(listed));
    return rc;
}

/* Sorts the listed chunks into those that are done and `needs`. */
static int inspect(struct work *work, const GArray *chunks)
{
    bool marked = false;
    for (guint i = 0; i < chunks->len; i++) {
        struct need need = {.task.listed = g_array_index(chunks, struct bh_listed, i)};
        struct bh_listed *listed = &need.task.listed;
        int rc = !listed->present ? -ENOENT : listed->damaged ? -EBADMSG : 0;
        if (rc == 0 &&
            (work->step->verify_all || listed->map_epoch < work->scene->post.rebuild_epoch)) {
            rc = verify(work, listed);
        }
        if ((rc < 0 && rc != -ENOENT && rc != -EBADMSG) ||
            bh_atlas_is_closed(work->agent->site->atlas))
            return -EROFS;
        marked |= rc == -EBADMSG;
        listed->present = rc != -ENOENT;
        if (rc == 0)
            count_done(work, listed);
        else
            g_array_append_val(work->needs, need);
    }
    /* After a crash, recovery keeps the new copy only if the index says that the old one is bad. */
    return marked && bh_target_save(work->target) < 0 ? -EROFS : 0;
}

/* Takes out the needs whose chunks are dead. */
static void sift(struct work *work)
{
    guint count = work->needs->len;
    g_autofree uint64_t *chunks = g_new(uint64_t, count);
    g_autofree bool *dead = g_new(bool, count);
    guint kept = 0;
    for (guint first = 0, end = 0; first < count; first = end) {
        uint64_t family = need_at(work, first)->task.listed.family;
        for (; end < MIN(count, first + ASK_CHUNKS_MAX) &&
               need_at(work, end)->task.listed.family == family;
             end++)
            chunks[end] = need_at(work, end)->task.listed.geometry.chunk;
        int rc = bh_agent_ask_dead(work->agent, family, chunks + first, end - first, dead + first);
        for (guint i = first; i < end; i++) {
            need_at(work, i)->judged = rc == 0;
            if (dead[i])
                count_done(work, &need_at(work, i)->task.listed);
            else
                *need_at(work, kept++) = *need_at(work, i);
        }
    }
    g_array_set_size(work->needs, kept);
}

/* Takes out the needs that it meets. */
static void mend(struct work *work)
{
    g_autoptr(GPtrArray) tasks = g_ptr_array_new();
    for (guint i = 0; i < work->needs->len; i++) {
        struct bh_task *task = &need_at(work, i)->task;
        uint32_t found = task->listed.found_slots;
        task->result = -EIO;
        if ((found >> work->scene->post.slot & 1) ||
            __builtin_popcount(found) >= task->listed.geometry.data_shards)
            g_ptr_array_add(tasks, task);
    }
    bh_crew_run(work->agent->site->crew, work->scene, (struct bh_task **)tasks->pdata, tasks->len,
                work->step->done_bytes);

    guint kept = 0;
    for (guint i = 0; i < work->needs->len; i++)
        if (need_at(work, i)->task.result < 0)
            *need_at(work, kept++) = *need_at(work, i);
    work->step->stored_shards = work->needs->len - kept;
    g_array_set_size(work->needs, kept);
}

/* A whole peer that lacks its shard has most likely never had it. */
static bool looks_unfinished(const struct work *work, const struct bh_listed *listed)
{
    const struct bh_scene *scene = work->scene;
    uint32_t lacking = listed->slots & ~listed->found_slots & work->window.answers.holders;
    for (; lacking; lacking &= lacking - 1)
        if (!scene->view.slots[__builtin_ctz(lacking)].rebuild_epoch)
            return true;
    return false;
}

static struct bh_flaw judge(struct work *work, const struct need *need)
{
    const struct bh_listed *listed = &need->task.listed;
    struct bh_flaw flaw = {bh_listed_key(listed), BH_FLAW_UNDECIDED};
    if (need->task.result != -EIO || (work->step->patient && listed->with_former) ||
        !bh_rules_loss_is_final(&work->scene->view, listed->slots, work->window.answers)) {
        hinder(work, need->task.result);
        return flaw;
    }
    count_done(work, listed);
    if (need->judged)
        flaw.kind = looks_unfinished(work, listed) ? BH_FLAW_DOUBTFUL : BH_FLAW_CERTAIN;
    return flaw;
}

static void record(struct work *work, bool suffices)
{
    const struct bh_site *site = work->agent->site;
    const struct bh_post *post = &work->scene->post;
    g_autoptr(GArray) flaws = g_array_new(false, false, sizeof(struct bh_flaw));
    for (guint i = 0; i < work->needs->len; i++) {
        struct bh_flaw flaw = judge(work, need_at(work, i));
        g_array_append_val(flaws, flaw);
    }
    if (!suffices) {
        bh_ledger_doubt(site->ledger, post, bh_now_ms());
        return;
    }
    uint64_t before = flaws->len ? bh_ledger_damaged(site->ledger, post->target) : 0;
    bh_ledger_settle(site->ledger, post, &work->window, flaws, bh_now_ms());
    uint64_t after = flaws->len ? bh_ledger_damaged(site->ledger, post->target) : 0;
    if (after > before)
        bh_log_error("%s has %" PRIu64
                     " shards that are beyond repair: run bulkhead fsck to find their files",
                     bh_target_path(work->target), after);
}

void bh_step_run(struct bh_agent *agent, const struct bh_scene *scene, struct bh_step *step)
{
    const struct bh_post *post = &scene->post;
    g_autoptr(GArray) needs = g_array_new(false, false, sizeof(struct need));
    struct work work = {.agent = agent,
                        .scene = scene,
                        .step = step,
                        .target = agent->site->targets->pdata[post->target],
                        .needs = needs};
    step->obstacle.text[0] = '\0';
    step->verified_bytes = step->stored_shards = 0;
    bh_window_init(&work.window, post->group.id, step->from);
    step->complete = bh_lister_fill(agent, scene, step->page_units, &work.window, &step->obstacle);
    bool suffices = step->complete;
    step->inspected = work.window.answers.holders >> post->slot & 1;
    if (step->inspected) {
        g_autoptr(GArray) chunks = bh_window_chunks(&work.window, &scene->view, post->slot);
        if (bh_target_usage(work.target).failed || inspect(&work, chunks) < 0) {
            hinder(&work, -EROFS);
            step->inspected = suffices = false;
            g_array_set_size(needs, 0);
        }
    }
    step->next = step->inspected ? work.window.end : BH_CHUNK_KEY_END;
    sift(&work);
    mend(&work);
    /* What could not be read may have been deleted meanwhile. */
    sift(&work);
    record(&work, suffices);
    bh_window_clear(&work.window);
}
