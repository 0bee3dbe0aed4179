/* When passes begin and end. */
#include "mds/family/compact_state.h"

#include "mds/family/pins.h"
#include "mds/family/shares.h"

#define QUIET_MAX_MS 10000
/* These are multiples of the quiet time. */
#define PATIENCE_QUIETS 6 /* a pass begins after this, though clients are still at work */
#define FORCE_QUIETS 60   /* and after this, it takes even what they are working on */
#define BACKOFF_MAX_QUIETS 60

/* Rises whenever a member or a pin goes. */
static uint64_t departures(const struct bh_family *family)
{
    return family->record.next_member - (uint64_t)g_tree_nnodes(family->members) +
           family->upkeep->record.clock - family->upkeep->pins->len;
}

int bh_compact_load(struct bh_family *family)
{
    struct bh_compaction *compaction = family->compaction = g_new(struct bh_compaction, 1);
    *compaction = (struct bh_compaction){
        .quiet_ms = MIN(family->setting->lease_ms, QUIET_MAX_MS),
        .again_ms = BH_COMPACT_NEVER,
        .era = (uint64_t)g_get_real_time(), /* unlike any that is stored */
        .next_era_ms = BH_COMPACT_NEVER,
        .unreadable = g_hash_table_new(NULL, NULL),
        .pass.watches = g_hash_table_new_full(NULL, NULL, NULL, g_free),
    };
    if (bh_record_get_words(family->store, BH_STORE_FAMILY_DB,
                            BH_KEY(BH_TAG_UNTIDY, BH_UNTIDY_TOTALS, 0, 0, 0), &compaction->record,
                            sizeof compaction->record) == -EIO)
        return -EIO;
    for (uint64_t kind = BH_UNTIDY_WINDOW; kind <= BH_UNTIDY_NARROW; kind++) {
        struct bh_untidy entry;
        int count = bh_untidy_list(family, &(struct bh_untidy){.kind = kind}, &entry, 1);
        if (count < 0)
            return count;
        if (count)
            bh_untidy_touch(family, family->now_ms);
    }
    family->compacting = compaction->first_touched_ms != 0;
    family->compacted_bytes = compaction->record.moved_units * BH_UNIT_BYTES;
    return 0;
}

void bh_compact_unload(struct bh_family *family)
{
    struct bh_compaction *compaction = g_steal_pointer(&family->compaction);
    if (!compaction)
        return;
    g_queue_clear_full(&compaction->ready, bh_compact_job_free);
    g_queue_clear_full(&compaction->out, bh_compact_job_free);
    g_queue_clear_full(&compaction->written, bh_compact_job_free);
    g_clear_pointer(&compaction->pass.draft, bh_compact_job_free);
    g_hash_table_unref(compaction->pass.watches);
    g_hash_table_unref(compaction->unreadable);
    g_free(compaction);
}

/* Between passes. What a departure frees is known only once the chunks are reviewed. */
static void watch_era(struct bh_family *family)
{
    struct bh_compaction *compaction = family->compaction;
    bool timed = family->now_ms >= compaction->next_era_ms;
    if (!timed && (compaction->departures == departures(family) || bh_shares_settling(family)))
        return;
    if (timed) {
        g_hash_table_remove_all(compaction->unreadable);
        compaction->next_era_ms = BH_COMPACT_NEVER;
    }
    if (compaction->parked)
        bh_untidy_touch(family, family->now_ms);
    compaction->era++;
    compaction->departures = departures(family);
    compaction->parked = compaction->parked_by_copies = false;
}

static uint64_t next_pass_ms(const struct bh_compaction *compaction)
{
    if (!compaction->first_touched_ms)
        return compaction->again_ms;
    uint64_t due_ms = MIN(compaction->last_touched_ms + compaction->quiet_ms,
                          compaction->first_touched_ms + PATIENCE_QUIETS * compaction->quiet_ms);
    return MIN(due_ms, compaction->again_ms);
}

static void begin_pass(struct bh_family *family)
{
    struct bh_compaction *compaction = family->compaction;
    bh_compact_read_map(family);
    compaction->first_touched_ms = 0;
    if (!compaction->code.data_shards) {
        compaction->again_ms = family->now_ms + compaction->quiet_ms;
        return;
    }
    compaction->again_ms = BH_COMPACT_NEVER;
    compaction->pass = (struct bh_pass){.cursor.kind = BH_UNTIDY_WINDOW,
                                        .began_ms = family->now_ms,
                                        .watches = compaction->pass.watches};
    uint64_t force_ms = FORCE_QUIETS * compaction->quiet_ms;
    if (compaction->skipping_since_ms && family->now_ms >= compaction->skipping_since_ms + force_ms)
        compaction->pass.forced_until_ms = family->now_ms + force_ms;
}

static void end_pass(struct bh_family *family)
{
    struct bh_compaction *compaction = family->compaction;
    struct bh_pass *pass = &compaction->pass;
    pass->cursor.kind = 0;
    family->wants_sweep |= pass->left_shards;
    if (!pass->skipped || pass->forced_until_ms)
        compaction->skipping_since_ms = 0;
    else if (!compaction->skipping_since_ms)
        compaction->skipping_since_ms = MAX(family->now_ms, 1);

    if (pass->moved || !pass->hindered)
        compaction->backoff_ms = 0;
    if (pass->hindered)
        compaction->backoff_ms = CLAMP(2 * compaction->backoff_ms, compaction->quiet_ms,
                                       BACKOFF_MAX_QUIETS * compaction->quiet_ms);
    /* One more clears away the entries of what has moved. Under load, one is coming anyway. */
    if (pass->hindered || (pass->moved && !compaction->first_touched_ms))
        compaction->again_ms = family->now_ms + compaction->backoff_ms;
}

static uint64_t advance(struct bh_family *family)
{
    struct bh_compaction *compaction = family->compaction;
    struct bh_compact_job *job = g_queue_peek_head(&compaction->written);
    /* Nothing is planned meanwhile, since a chunk that is half swapped in looks sparse. */
    if (job) {
        if (bh_compact_swap(family, job))
            bh_compact_job_free(g_queue_pop_head(&compaction->written));
        return family->now_ms;
    }
    if (compaction->pass.cursor.kind) {
        enum bh_plan_result result = bh_compact_plan(family);
        if (result != BH_PLAN_DONE)
            return result == BH_PLAN_WAITS ? BH_COMPACT_NEVER : family->now_ms;
        end_pass(family);
    }
    watch_era(family);
    if (family->now_ms < next_pass_ms(compaction))
        return MIN(next_pass_ms(compaction), compaction->next_era_ms);
    begin_pass(family);
    return family->now_ms;
}

uint64_t bh_compact_step(struct bh_family *family)
{
    struct bh_compaction *compaction = family->compaction;
    /* Each of these ends in a round. */
    if (!compaction || bh_family_in_grace(family) || family->upkeep->record.held)
        return BH_COMPACT_NEVER;
    uint64_t jobs_ms = bh_compact_tend_jobs(family);
    uint64_t pass_ms = advance(family);
    family->compacting = compaction->pass.cursor.kind ||
                         next_pass_ms(compaction) != BH_COMPACT_NEVER ||
                         (compaction->parked && bh_shares_settling(family));
    family->compacted_bytes = compaction->record.moved_units * BH_UNIT_BYTES;
    return MIN(jobs_ms, pass_ms);
}
