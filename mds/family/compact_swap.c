/*
 * Puts a written chunk to use. A unit never changes, so any extent that still names units which
 * were copied may name the copies instead, whatever has happened since the plan.
 */
#include "mds/family/compact_state.h"

#include "mds/family/kin.h"
#include "mds/family/reclaim.h"

#define STEP_EXTENTS 256
#define BATCH_EXTENTS 32

struct swap {
    struct bh_family *family;
    struct bh_compact_job *job;
    struct bh_member *member;
    struct bh_inode inode; /* of the last stretch; an ino of 0 for none */
    bool inode_changed;
    int extents_left;
};

static void put_inode(struct swap *swap)
{
    if (swap->inode_changed)
        bh_volume_put_inode(&swap->member->volume, &swap->inode);
    swap->inode_changed = false;
    swap->inode.attr.ino = 0;
}

static int swap_extent(struct swap *swap, const struct bh_stretch *stretch, struct bh_extent extent)
{
    struct bh_volume *volume = &swap->member->volume;
    struct bh_compact_job *job = swap->job;
    if (extent.chunk != stretch->chunk || extent.unit < stretch->unit ||
        extent.unit + bh_extent_units(volume, &extent) > stretch->unit + stretch->units)
        return 0;
    if (!job->recorded) {
        Bh__Chunk chunk;
        bh_geometry_to_proto(&job->written, &chunk);
        int result = bh_reclaim_put_geometry(swap->family, &chunk);
        if (result)
            return result;
    }
    job->recorded = swap->inode_changed = true;
    extent.chunk = job->chunk;
    extent.unit += stretch->new_unit - stretch->unit;
    return bh_extents_write(volume, &swap->inode.attr, &extent);
}

/* Takes what it has done off the front of the stretch. */
static int swap_stretch(struct swap *swap, struct bh_stretch *stretch)
{
    struct bh_volume *volume = &swap->member->volume;
    uint64_t end = stretch->offset + stretch->length;
    if (swap->inode.attr.ino != stretch->ino) {
        put_inode(swap);
        int result = bh_volume_get_inode(volume, stretch->ino, &swap->inode);
        if (result) {
            swap->inode.attr.ino = stretch->length = 0;
            swap->job->partial = true;
            return result == -ESTALE ? 0 : result;
        }
    }
    struct bh_extent found[BATCH_EXTENTS];
    int count =
        bh_extents_find(volume, &swap->inode.attr, stretch->offset, end, found, BATCH_EXTENTS);
    for (int i = 0; i < count; i++) {
        struct bh_extent part = bh_extent_slice(volume, found[i], stretch->offset, end);
        int result = swap_extent(swap, stretch, part);
        if (result)
            return result;
        stretch->offset = part.offset + part.length;
    }
    swap->extents_left -= count;
    stretch->length = count < BATCH_EXTENTS ? 0 : end - stretch->offset;
    return MIN(count, 0);
}

/* Since the plan, a snapshot, a backup or a copy may have come to hold its chunk. */
static int may_swap(struct swap *swap, const struct bh_stretch *stretch)
{
    int private = bh_source_get_private(swap->family, swap->member,
                                        &(struct bh_source){.chunk = stretch->chunk});
    if (private < 0)
        return private == -ENOENT ? 0 : private;
    const struct bh_compact_job *job = swap->job;
    const struct bh_source *planned = &g_array_index(job->sources, struct bh_source,
                                                     bh_compact_job_position(job, stretch->chunk));
    bool rolling = job->fits_quota && planned->rolling_until == swap->family->record.next_member;
    bool may = (private || rolling) && !stretch->stays &&
               !bh_source_watch(swap->family, stretch->chunk)->stays;
    swap->job->partial |= !may;
    return may;
}

static int swap_some(struct swap *swap)
{
    struct bh_compact_job *job = swap->job;
    while (job->swapped < job->stretches->len && swap->extents_left > 0) {
        struct bh_stretch *stretch =
            &g_array_index(job->stretches, struct bh_stretch, job->swapped);
        int may = may_swap(swap, stretch);
        int result = may > 0 ? swap_stretch(swap, stretch) : may;
        if (result)
            return result;
        swap->extents_left -= !may;
        job->swapped += !may || !stretch->length;
    }
    put_inode(swap);
    return 0;
}

/* The head that it was planned for, if that is still there and may take more of the new chunk. */
static struct bh_member *member_of(struct bh_family *family, const struct bh_compact_job *job)
{
    struct bh_member *member = bh_kin_find(family, job->member);
    if (!member || member->record.kind != BH_MEMBER_HEAD)
        return NULL;
    /* If it has lost all its extents meanwhile, it is dead, and its shards are going. */
    if (job->recorded &&
        bh_source_get_private(family, member, &(struct bh_source){.chunk = job->chunk}) != 1)
        return NULL;
    return member;
}

static bool repack(struct bh_family *family, struct bh_compact_job *job)
{
    struct swap swap = {.family = family,
                        .job = job,
                        .member = member_of(family, job),
                        .extents_left = STEP_EXTENTS};
    bool recorded = job->recorded;
    if (!recorded)
        job->fits_quota = bh_rolling_fits_quota(family, job->units);
    if (swap.member && !swap_some(&swap)) {
        bh_member_commit(family, swap.member);
        return job->swapped == job->stretches->len;
    }
    if (swap.member)
        bh_volume_rollback(&swap.member->volume);
    job->recorded = recorded;
    job->partial = true;
    return true;
}

static void widen(struct bh_family *family, struct bh_compact_job *job)
{
    const struct bh_source *source = &g_array_index(job->sources, struct bh_source, 0);
    Bh__Chunk copy;
    bh_geometry_to_proto(&job->written, &copy);
    job->recorded =
        bh_source_may_move(family, source) && !bh_reclaim_move(family, source->chunk, &copy);
    job->partial = !job->recorded;
}

static void finish(struct bh_family *family, struct bh_compact_job *job)
{
    struct bh_compaction *compaction = family->compaction;
    for (guint i = 0; i < job->windows->len && !job->partial; i++)
        bh_untidy_settle(family, &g_array_index(job->windows, struct bh_untidy, i));
    compaction->pass.moved |= job->recorded;
    compaction->pass.hindered |= job->partial;
    if (job->recorded) {
        compaction->record.moved_units += job->units;
        bh_record_put_words(family->store, BH_STORE_FAMILY_DB,
                            BH_KEY(BH_TAG_UNTIDY, BH_UNTIDY_TOTALS, 0, 0, 0), &compaction->record,
                            sizeof compaction->record);
    } else {
        /* Nothing ever named it, and its id closes with the job. */
        Bh__Chunk unused;
        bh_geometry_to_proto(&job->written, &unused);
        unused.slots.data =
            bh_arena_copy(&family->outbox.arena, unused.slots.data, unused.slots.len);
        g_ptr_array_add(family->died, BH_ARENA_CLONE(&family->outbox.arena, unused));
    }
    bh_family_commit(family);
}

bool bh_compact_swap(struct bh_family *family, struct bh_compact_job *job)
{
    bool done = true;
    family->compaction->swapping = true;
    if (job->kind == BH_UNTIDY_NARROW)
        widen(family, job);
    else
        done = repack(family, job);
    family->compaction->swapping = false;
    if (done)
        finish(family, job);
    return done;
}
