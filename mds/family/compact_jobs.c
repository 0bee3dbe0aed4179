/*
 * Gives jobs to nodes, and takes their reports. A job's id is open only in this process's memory,
 * so whatever ends the job or the process closes it for good.
 */
#include "mds/family/compact_state.h"

#include "common/log.h"
#include "mds/family/calls.h"
#include "mds/family/chunks.h"

#include <inttypes.h>

#define MAX_UNDER_WAY 8
#define LIFE_MS 30000
#define HINT_MS 1000
#define POLL_MS 50
#define YIELD_TIMES 3 /* after a job on a busy node, the family rests this many times as long */
#define YIELD_MAX_MS 5000
#define UNREADABLE_MAX_CHUNKS 65536

static bool has_chunk(const GQueue *jobs, uint64_t chunk)
{
    for (const GList *link = jobs->head; link; link = link->next) {
        if (((const struct bh_compact_job *)link->data)->chunk == chunk)
            return true;
    }
    return false;
}

bool bh_compact_chunk_is_open(const struct bh_family *family, uint64_t chunk)
{
    const struct bh_compaction *compaction = family->compaction;
    return compaction &&
           ((chunk >= compaction->ids.first && chunk < compaction->ids.end) ||
            has_chunk(&compaction->out, chunk) || has_chunk(&compaction->written, chunk));
}

static void give_up(struct bh_compaction *compaction, struct bh_compact_job *job, bool left_shards)
{
    compaction->pass.hindered = true;
    compaction->pass.left_shards |= left_shards;
    g_queue_remove(&compaction->out, job);
    bh_compact_job_free(job);
}

static bool may_hand_out(struct bh_family *family)
{
    struct bh_compaction *compaction = family->compaction;
    if (!compaction->ready.length)
        return false;
    bh_compact_read_map(family);
    guint most = bh_compact_room(family).tight ? 1 : MAX_UNDER_WAY;
    return compaction->has_full_stripe && !bh_family_in_grace(family) &&
           compaction->out.length + compaction->written.length < most;
}

uint64_t bh_compact_tend_jobs(struct bh_family *family)
{
    struct bh_compaction *compaction = family->compaction;
    const struct bh_realm_link *link = family->setting->link;
    struct bh_compact_job *job;
    while ((job = g_queue_peek_head(&compaction->out)) &&
           family->now_ms >= job->handed_ms + LIFE_MS)
        give_up(compaction, job, true);
    uint64_t next_ms = job ? job->handed_ms + LIFE_MS : BH_COMPACT_NEVER;
    if (!compaction->ready.length)
        return next_ms;
    if (family->now_ms >= compaction->hinted_ms + HINT_MS) {
        compaction->hinted_ms = family->now_ms;
        if (link->untidy && may_hand_out(family))
            link->untidy(link->realm, family->info->family);
    }
    return MIN(next_ms, compaction->hinted_ms + HINT_MS);
}

static void set_aside(struct bh_family *family, uint64_t chunk)
{
    GHashTable *unreadable = family->compaction->unreadable;
    /* Most often it has died since the plan. */
    if (bh_chunks_get(family, chunk, &(struct bh_geometry_record){0}) ||
        g_hash_table_size(unreadable) == UNREADABLE_MAX_CHUNKS)
        return;
    if (!g_hash_table_size(unreadable))
        bh_log_warning("family %" PRIx64 ": chunk %" PRIu64 " cannot be read, and is not "
                       "compacted for now: see `bulkhead status` and `bulkhead fsck`",
                       family->info->family, chunk);
    g_hash_table_add(unreadable, GSIZE_TO_POINTER(chunk));
    bh_untidy_revisit(family);
}

/* The new chunk has zeros in their place. False if the report names a source that the job lacks. */
static bool leave_unreadable(struct bh_family *family, struct bh_compact_job *job,
                             const Bh__CompactReport *report)
{
    g_autofree bool *missing = g_new0(bool, job->sources->len);
    for (size_t i = 0; i < report->n_unreadable; i++) {
        uint32_t index = report->unreadable[i];
        if (index >= job->sources->len || missing[index])
            return false;
        missing[index] = true;
        set_aside(family, g_array_index(job->sources, struct bh_source, index).chunk);
    }
    for (guint i = 0; i < job->stretches->len; i++) {
        struct bh_stretch *stretch = &g_array_index(job->stretches, struct bh_stretch, i);
        stretch->stays = missing[bh_compact_job_position(job, stretch->chunk)];
    }
    return report->n_unreadable < job->sources->len;
}

static bool is_as_planned(const struct bh_family *family, struct bh_compact_job *job,
                          const Bh__Chunk *written)
{
    const struct bh_realm_link *link = family->setting->link;
    return written && written->id == job->chunk && !written->stored_as &&
           written->units == job->units && !bh_geometry_from_proto(&job->written, written) &&
           !bh_code_is_narrow(family->compaction->code, written->units, written->data_shards) &&
           link->placed(link->realm, family->info->family, written);
}

static struct bh_compact_job *job_of_node(const struct bh_compaction *compaction, uint64_t node)
{
    for (const GList *link = compaction->out.head; link; link = link->next) {
        if (((struct bh_compact_job *)link->data)->node == node)
            return link->data;
    }
    return NULL;
}

static void take_report(struct bh_family *family, const Bh__CompactRequest *request)
{
    struct bh_compaction *compaction = family->compaction;
    struct bh_compact_job *job = job_of_node(compaction, request->node);
    const Bh__CompactReport *report = request->report;
    if (!job)
        return;
    if (!report || report->chunk != job->chunk) {
        if (request->wants_job)
            give_up(compaction, job, true);
        return;
    }
    if (job->busy)
        compaction->resting_until_ms =
            family->now_ms + MIN(YIELD_TIMES * (family->now_ms - job->handed_ms), YIELD_MAX_MS);
    if (!leave_unreadable(family, job, report) || !is_as_planned(family, job, report->written)) {
        give_up(compaction, job, report->written || report->left_shards);
        return;
    }
    g_queue_remove(&compaction->out, job);
    g_queue_push_tail(&compaction->written, job);
}

/* The reply waits for the sync, so no node hears of an id before its range is spent for good. */
static int take_id(struct bh_family *family, uint64_t *id)
{
    struct bh_id_range *ids = &family->compaction->ids;
    if (ids->first == ids->end) {
        uint64_t *next = &family->record.next_chunk;
        if (*next > INT64_MAX)
            return -ENOSPC;
        *ids = (struct bh_id_range){*next, *next + BH_RANGE_CHUNKS};
        *next = ids->end;
        bh_family_save(family);
        bh_family_commit(family);
    }
    *id = ids->first++;
    return 0;
}

static Bh__CompactJob *describe(struct bh_family *family, const struct bh_compact_job *job)
{
    struct bh_arena *arena = &family->outbox.arena;
    Bh__CompactJob message = BH__COMPACT_JOB__INIT;
    message.chunk = job->chunk;
    message.life_ms = LIFE_MS;
    for (guint i = 0; i < job->sources->len; i++) {
        const struct bh_source *source = &g_array_index(job->sources, struct bh_source, i);
        Bh__Chunk chunk = bh_chunks_describe(family, source->chunk, &source->record);
        chunk.id = bh_chunks_stored_id(source->chunk, &source->record);
        chunk.stored_as = 0;
        BH_ARENA_APPEND(arena, &message, sources, BH_ARENA_CLONE(arena, chunk));
    }
    for (guint i = 0; i < job->runs->len; i++) {
        const struct bh_run *run = &g_array_index(job->runs, struct bh_run, i);
        Bh__CompactRun part = BH__COMPACT_RUN__INIT;
        part.source = bh_compact_job_position(job, run->chunk);
        part.unit = run->unit;
        part.units = run->units;
        BH_ARENA_APPEND(arena, &message, runs, BH_ARENA_CLONE(arena, part));
    }
    return BH_ARENA_CLONE(arena, message);
}

/* NULL if there is none just now. One that does not fit makes way for those that may. */
static struct bh_compact_job *next_job(struct bh_family *family, bool busy)
{
    struct bh_compaction *compaction = family->compaction;
    if (busy && (compaction->out.length || family->now_ms < compaction->resting_until_ms))
        return NULL;
    while (may_hand_out(family)) {
        struct bh_compact_job *job = g_queue_pop_head(&compaction->ready);
        if (job->units <= bh_compact_room(family).free_units && !take_id(family, &job->chunk))
            return job;
        give_up(compaction, job, false);
    }
    return NULL;
}

int bh_serve_compact(struct bh_family *family, struct bh_served_call *call, Bh__Reply *reply)
{
    const Bh__CompactRequest *request = call->request->compact;
    struct bh_compaction *compaction = family->compaction;
    if (request->family != family->info->family)
        return -EINVAL;
    take_report(family, request);
    Bh__CompactReply answer = BH__COMPACT_REPLY__INIT;
    struct bh_compact_job *job = request->wants_job ? next_job(family, request->busy) : NULL;
    if (job) {
        job->node = request->node;
        job->busy = request->busy;
        job->handed_ms = compaction->handed_ms = family->now_ms;
        g_queue_push_tail(&compaction->out, job);
        answer.job = describe(family, job);
    } else if (compaction->pass.cursor.kind && family->now_ms < compaction->handed_ms + HINT_MS) {
        /* While jobs flow, the next comes sooner than the next hint. */
        uint64_t rest_ms =
            compaction->resting_until_ms - MIN(compaction->resting_until_ms, family->now_ms);
        answer.again_ms = POLL_MS + (request->busy ? (uint32_t)rest_ms : 0);
    }
    reply->compaction = BH_ARENA_CLONE(&family->outbox.arena, answer);
    return 0;
}
