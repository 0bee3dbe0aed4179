/*
 * A pass through the index. Windows go first, since gathering them empties costly chunks for
 * nothing. The jobs of one kind end before the next kind is looked at, so no two move the same
 * unit.
 */
#include "mds/family/compact_state.h"

#include "mds/family/chunks.h"
#include "mds/family/clients.h"
#include "mds/family/kin.h"
#include "mds/family/shares.h"

#include <endian.h>
#include <sys/stat.h>

#define STEP_ENTRIES 256
#define STEP_READS 1024 /* exceeded by one window or chunk at most */
#define WINDOW_MAX_EXTENTS 1024
#define JOB_MAX_STRETCHES 16384
#define PASS_MAX_WATCHES (1U << 18)
#define ROOM_JOBS 4 /* a job takes no more than this share of the free space, if it can help it */

struct step {
    struct bh_family *family;
    struct bh_pass *pass;
    struct bh_room room;
    uint32_t max_units; /* of a job */
    int reads_left;
};

struct bh_compact_job *bh_compact_job_new(enum bh_untidy_kind kind, uint64_t member)
{
    struct bh_compact_job *job = g_new(struct bh_compact_job, 1);
    *job = (struct bh_compact_job){
        .kind = kind,
        .member = member,
        .sources = g_array_new(FALSE, FALSE, sizeof(struct bh_source)),
        .positions = g_hash_table_new(NULL, NULL),
        .stretches = g_array_new(FALSE, FALSE, sizeof(struct bh_stretch)),
        .windows = g_array_new(FALSE, FALSE, sizeof(struct bh_untidy)),
        .runs = g_array_new(FALSE, FALSE, sizeof(struct bh_run)),
    };
    return job;
}

void bh_compact_job_free(void *pointer)
{
    struct bh_compact_job *job = pointer;
    g_array_unref(job->sources);
    g_hash_table_unref(job->positions);
    g_array_unref(job->stretches);
    g_array_unref(job->windows);
    g_array_unref(job->runs);
    g_free(job);
}

uint32_t bh_compact_job_position(const struct bh_compact_job *job, uint64_t chunk)
{
    return GPOINTER_TO_UINT(g_hash_table_lookup(job->positions, GSIZE_TO_POINTER(chunk))) - 1;
}

static void add_source(struct bh_compact_job *job, const struct bh_source *source)
{
    if (g_hash_table_contains(job->positions, GSIZE_TO_POINTER(source->chunk)))
        return;
    g_array_append_vals(job->sources, source, 1);
    g_hash_table_insert(job->positions, GSIZE_TO_POINTER(source->chunk),
                        GUINT_TO_POINTER(job->sources->len));
}

static void close_draft(struct bh_compaction *compaction)
{
    struct bh_compact_job *job = g_steal_pointer(&compaction->pass.draft);
    if (!job)
        return;
    job->units = bh_stretches_lay_out(job->stretches, job->runs);
    uint64_t needed = bh_code_blocks(compaction->code, job->units) + BH_COMPACT_MIN_GAIN_BLOCKS;
    /* Its entries stay, for when there are more of them. */
    if (job->kind == BH_UNTIDY_COSTLY && job->source_blocks < needed)
        bh_compact_job_free(job);
    else
        g_queue_push_tail(&compaction->ready, job);
}

/* A draft that has taken on this many more units, and has room for their stretches. */
static struct bh_compact_job *draft_for(struct step *step, const struct bh_member *member,
                                        uint32_t units, guint stretches)
{
    struct bh_pass *pass = step->pass;
    const struct bh_compact_job *old = pass->draft;
    if (old && (old->member != member->volume.id || old->units + units > step->max_units ||
                old->stretches->len + stretches > JOB_MAX_STRETCHES))
        close_draft(step->family->compaction);
    if (!pass->draft)
        pass->draft = bh_compact_job_new(pass->cursor.kind, member->volume.id);
    pass->draft->units += units;
    return pass->draft;
}

/* The extents from the window's cursor on that one chunk can hold. Sets whether that is all. */
static int list_window(struct step *step, struct bh_member *member, const struct bh_untidy *entry,
                       GArray *stretches, bool *all)
{
    struct bh_volume *volume = &member->volume;
    uint64_t window_bytes = (uint64_t)BH_WINDOW_UNITS * volume->unit_payload;
    struct bh_inode inode;
    *all = true;
    int result = bh_volume_get_inode(volume, entry->id, &inode);
    if (result || !S_ISREG(inode.attr.mode) || entry->window > inode.attr.size / window_bytes)
        return result == -ESTALE ? 0 : result;
    uint64_t offset = MAX(step->pass->window_offset, entry->window * window_bytes);
    uint64_t end = (entry->window + 1) * window_bytes;
    g_autofree struct bh_extent *extents = g_new(struct bh_extent, WINDOW_MAX_EXTENTS);
    int count = bh_extents_find(volume, &inode.attr, offset, end, extents, WINDOW_MAX_EXTENTS);
    uint32_t units_left = bh_code_max_units(step->family->compaction->code);
    for (int i = 0; i < count && units_left; i++) {
        struct bh_extent part = bh_extent_slice(volume, extents[i], offset, end);
        part.length = MIN(part.length, (uint64_t)units_left * volume->unit_payload - part.skip);
        struct bh_stretch stretch = bh_stretch_of(volume, entry->id, &part);
        g_array_append_val(stretches, stretch);
        units_left -= stretch.units;
        offset = part.offset + part.length;
    }
    step->reads_left -= count;
    *all = offset == end || (units_left && count < WINDOW_MAX_EXTENTS);
    step->pass->window_offset = offset;
    return MIN(count, 0);
}

/* Whether moving this stretch by itself might part it from a copy. -EAGAIN if the step is over. */
static int is_copied(struct step *step, struct bh_member *member, const struct bh_stretch *stretch,
                     const struct bh_source *source)
{
    const struct bh_watch *watch = bh_source_watch(step->family, source->chunk);
    if (watch)
        return watch->stays;
    uint64_t units;
    if (bh_extents_chunk_units(&member->volume, source->chunk, &units))
        return -EIO;
    if (units == stretch->units)
        return bh_source_start_watch(step->family, source->chunk, false)->stays;
    if (step->reads_left < -WINDOW_MAX_EXTENTS)
        return -EAGAIN;
    g_autoptr(GArray) all = g_array_new(FALSE, FALSE, sizeof(struct bh_stretch));
    int result = bh_source_survey(member, source->chunk, all);
    if (result == -EIO)
        return result;
    step->reads_left -= (int)all->len;
    return bh_source_start_watch(step->family, source->chunk,
                                 result || bh_stretches_are_copied(all))
        ->stays;
}

/* Finds the stretches that must stay, and fills in a source for each stretch. */
static int judge_window(struct step *step, struct bh_member *member, GArray *stretches,
                        struct bh_source *sources)
{
    for (guint i = 0; i < stretches->len; i++) {
        struct bh_stretch *stretch = &g_array_index(stretches, struct bh_stretch, i);
        sources[i].chunk = stretch->chunk;
        int private = bh_source_get_private(step->family, member, &sources[i]);
        if (private < 0)
            return bh_store_stop(step->family->store, "an extent names an unknown chunk");
        int copied = private ? is_copied(step, member, stretch, &sources[i]) : 0;
        if (copied < 0)
            return copied;
        step->family->compaction->parked_by_copies |= copied;
        stretch->stays = !private || copied;
    }
    return 0;
}

static void gather(struct step *step, const struct bh_member *member, const GArray *stretches,
                   const struct bh_source *sources)
{
    uint32_t units = 0;
    for (guint i = 0; i < stretches->len; i++) {
        const struct bh_stretch *stretch = &g_array_index(stretches, struct bh_stretch, i);
        units += stretch->stays ? 0 : stretch->units;
    }
    struct bh_compact_job *draft = draft_for(step, member, units, stretches->len);
    for (guint i = 0; i < stretches->len; i++) {
        const struct bh_stretch *stretch = &g_array_index(stretches, struct bh_stretch, i);
        if (!stretch->stays) {
            g_array_append_vals(draft->stretches, stretch, 1);
            add_source(draft, &sources[i]);
        }
    }
}

/* This and the next two return 1 when they are done with the entry, 0 if not yet, or -EIO. */
static int plan_window(struct step *step, struct bh_member *member, const struct bh_untidy *entry)
{
    struct bh_pass *pass = step->pass;
    uint64_t offset = pass->window_offset;
    g_autoptr(GArray) stretches = g_array_new(FALSE, FALSE, sizeof(struct bh_stretch));
    bool all;
    if (list_window(step, member, entry, stretches, &all))
        return -EIO;
    enum bh_scatter scatter = bh_stretches_scatter(stretches);
    if (scatter != BH_SCATTER_NONE && step->room.tight) {
        pass->hindered = true;
        return 1;
    }
    if (scatter != BH_SCATTER_NONE) {
        g_autofree struct bh_source *sources = g_new(struct bh_source, stretches->len);
        int result = judge_window(step, member, stretches, sources);
        if (result) {
            pass->window_offset = offset;
            return result == -EAGAIN ? 0 : result;
        }
        scatter = bh_stretches_scatter(stretches);
        if (scatter == BH_SCATTER_CURABLE)
            gather(step, member, stretches, sources);
    }
    pass->window_stuck |= scatter == BH_SCATTER_STUCK;
    if (!all)
        return 0;
    /* Of a window in several parts, an earlier one may be in the draft. */
    if (pass->window_stuck)
        bh_untidy_park(step->family, entry);
    else if (scatter == BH_SCATTER_CURABLE || (offset && pass->draft))
        g_array_append_vals(pass->draft->windows, entry, 1);
    else
        bh_untidy_delete(step->family, entry);
    return 1;
}

/* The head whose part of a costly chunk may move now, or NULL. */
static struct bh_member *head_to_move(struct step *step, struct bh_source *source)
{
    struct bh_family *family = step->family;
    struct bh_member *holder = bh_shares_sole_holder(family, &source->record);
    if (holder && bh_source_may_move(family, source))
        return holder->record.kind == BH_MEMBER_HEAD ? holder : NULL;
    if (!bh_rolling_is_sparse(&source->record) || bh_source_is_set_aside(family, source->chunk))
        return NULL;
    struct bh_member *head = bh_rolling_head(family, source, &step->reads_left);
    uint32_t units =
        le32toh(source->record.held_units) + (step->pass->draft ? step->pass->draft->units : 0);
    if (head && (step->room.tight || !bh_rolling_fits_quota(family, units))) {
        bh_untidy_revisit(family);
        return NULL;
    }
    source->rolling_until = family->record.next_member;
    return head;
}

static int plan_costly(struct step *step, const struct bh_untidy *entry)
{
    struct bh_family *family = step->family;
    struct bh_code code = family->compaction->code;
    struct bh_source source = {.chunk = entry->id};
    int result = bh_chunks_get(family, source.chunk, &source.record);
    if (result == -EIO)
        return result;
    uint32_t units = le32toh(source.record.units);
    if (result || !source.record.held_units ||
        !bh_code_is_costly(code, units, le32toh(source.record.held_units))) {
        bh_untidy_delete(family, entry);
        return 1;
    }
    /* It has another entry, from when it had other holders. */
    if (bh_source_watch(family, source.chunk))
        return 1;
    struct bh_member *member = head_to_move(step, &source);
    if (!member) {
        bh_untidy_park(family, entry);
        return 1;
    }
    g_autoptr(GArray) stretches = g_array_new(FALSE, FALSE, sizeof(struct bh_stretch));
    result = bh_source_survey(member, source.chunk, stretches);
    if (result == -EIO)
        return result;
    step->reads_left -= (int)stretches->len + 1;
    /* It is marked again when it loses an extent. */
    if (result || !stretches->len) {
        bh_untidy_delete(family, entry);
        return 1;
    }
    struct bh_compact_job *draft =
        draft_for(step, member, bh_stretches_units(stretches), stretches->len);
    g_array_append_vals(draft->stretches, stretches->data, stretches->len);
    add_source(draft, &source);
    draft->source_blocks += bh_code_blocks(code, units);
    bh_source_start_watch(family, source.chunk, false);
    return 1;
}

static int plan_narrow(struct step *step, const struct bh_untidy *entry)
{
    struct bh_family *family = step->family;
    struct bh_source source = {.chunk = entry->id};
    int result = bh_chunks_get(family, source.chunk, &source.record);
    if (result == -EIO)
        return result;
    struct bh_run run = {.chunk = source.chunk, .units = le32toh(source.record.units)};
    if (result || !source.record.held_units ||
        !bh_code_is_narrow(family->compaction->code, run.units,
                           le32toh(source.record.data_shards))) {
        bh_untidy_delete(family, entry);
    } else if (!bh_source_may_move(family, &source)) {
        bh_untidy_park(family, entry);
    } else if (bh_clients_chunk_is_open(family, source.chunk)) {
        step->pass->hindered = true;
    } else {
        struct bh_compact_job *job = bh_compact_job_new(BH_UNTIDY_NARROW, 0);
        add_source(job, &source);
        g_array_append_val(job->runs, run);
        job->units = run.units;
        g_queue_push_tail(&family->compaction->ready, job);
    }
    return 1;
}

/* A time that is yet to come is from another clock. */
static bool is_in_use(const struct step *step, const struct bh_untidy *entry)
{
    uint64_t now_ms = step->family->now_ms;
    uint64_t touched_ms = entry->record.touched_ms;
    return now_ms >= step->pass->forced_until_ms && touched_ms && touched_ms <= now_ms &&
           touched_ms + step->family->compaction->quiet_ms > step->pass->began_ms;
}

static int plan_entry(struct step *step, const struct bh_untidy *entry)
{
    struct bh_family *family = step->family;
    if (entry->record.parked_era == family->compaction->era)
        return 1;
    /* Otherwise steady overwrites would fill the StorageSet with what is dead. */
    bool urgent = step->room.tight && entry->kind == BH_UNTIDY_COSTLY;
    if (!urgent && is_in_use(step, entry)) {
        step->pass->skipped = true;
        bh_untidy_touch(family, entry->record.touched_ms);
        return 1;
    }
    step->reads_left -= 2;
    if (entry->kind == BH_UNTIDY_NARROW)
        return plan_narrow(step, entry);
    if (entry->kind == BH_UNTIDY_COSTLY)
        return plan_costly(step, entry);
    struct bh_member *head = bh_kin_of_volume(family, entry->volume, 0);
    if (!head) {
        bh_untidy_delete(family, entry);
        return 1;
    }
    return plan_window(step, head, entry);
}

static void move_cursor(struct bh_pass *pass, struct bh_untidy to)
{
    if (memcmp(&pass->cursor, &to, offsetof(struct bh_untidy, record)) != 0) {
        pass->window_offset = 0;
        pass->window_stuck = false;
    }
    pass->cursor = to;
}

static bool has_room_for_jobs(const struct bh_compaction *compaction)
{
    return compaction->ready.length < BH_COMPACT_MAX_READY;
}

/* Whether it has come to the end of the kind. */
static bool plan_some(struct step *step)
{
    struct bh_untidy entries[STEP_ENTRIES];
    int count = bh_untidy_list(step->family, &step->pass->cursor, entries, STEP_ENTRIES);
    for (int i = 0; i < count;) {
        if (step->reads_left <= 0 || !has_room_for_jobs(step->family->compaction))
            return false;
        move_cursor(step->pass, entries[i]);
        int result = plan_entry(step, &entries[i]);
        if (result < 0)
            return false;
        if (result) {
            struct bh_untidy next = entries[i++];
            next.window++;
            /* Only damage gives a key after which there is no next. */
            if (!next.window)
                return true;
            move_cursor(step->pass, next);
        }
    }
    return count >= 0 && count < STEP_ENTRIES;
}

enum bh_plan_result bh_compact_plan(struct bh_family *family)
{
    struct bh_compaction *compaction = family->compaction;
    struct bh_pass *pass = &compaction->pass;
    if (pass->draining ? compaction->ready.length || compaction->out.length
                       : !has_room_for_jobs(compaction))
        return BH_PLAN_WAITS;
    if (pass->draining)
        g_hash_table_remove_all(pass->watches);
    pass->draining = false;
    if (pass->cursor.kind > BH_UNTIDY_NARROW)
        return BH_PLAN_DONE;

    struct step step = {
        .family = family, .pass = pass, .room = bh_compact_room(family), .reads_left = STEP_READS};
    step.max_units = (uint32_t)MIN(bh_code_max_units(compaction->code),
                                   MAX(step.room.free_units / ROOM_JOBS, BH_WINDOW_UNITS / 4));
    bool ended = plan_some(&step);
    bh_family_commit(family);
    if (ended)
        move_cursor(pass, (struct bh_untidy){.kind = pass->cursor.kind + 1});
    if (ended || g_hash_table_size(pass->watches) > PASS_MAX_WATCHES) {
        close_draft(compaction);
        pass->draining = true;
    }
    return BH_PLAN_GOES_ON;
}
