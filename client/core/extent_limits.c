#include "client/core/extent_limits.h"

#include "client/core/acquire.h"
#include "client/core/extent_cache.h"
#include "client/core/journal.h"

/* A write cuts one extent in two, and its own bytes may lie in several chunks. */
#define WRITE_MAX_EXTENTS 8
/* Other hosts may be adding extents too, and the estimate drifts upwards. */
#define RECOUNT_WRITES 16384
#define DENSEST_BYTES 512 /* for each extent, as far as estimates go */

static bool has_room(const struct bh_inode *inode)
{
    return inode->attr.extent_count + WRITE_MAX_EXTENTS <=
           inode->client->options.settings->max_file_extents;
}

/* A hole adds an extent only in the middle of one. */
static int check_hole(struct bh_inode *inode, struct bh_caller *caller, uint64_t offset,
                      uint64_t end)
{
    int rc = bh_extent_cache_know(inode, caller, offset, offset + 1);
    const struct bh_extent *extent = bh_extent_map_find(&inode->extents, offset);
    bool splits = extent && extent->chunk && extent->offset < offset && bh_extent_end(extent) > end;
    return rc == 0 && splits ? -EFBIG : rc;
}

static int admit(struct bh_inode *inode, struct bh_caller *caller)
{
    struct bh_client *client = inode->client;
    uint64_t evictions = client->session.evictions;
    bool crowded = bh_extent_cache_is_crowded(inode);
    bool counts = !has_room(inode);
    int rc = crowded || counts ? bh_journal_commit(client, caller, inode->last_change) : 0;
    if (rc < 0 || evictions != client->session.evictions)
        return rc < 0 ? rc : -ESHUTDOWN;
    if (crowded)
        bh_extent_cache_shed(inode, 0, 0);
    counts |= inode->uncounted_writes >= RECOUNT_WRITES &&
              inode->last_cut <= client->journal.committed_number;
    rc = counts ? bh_extent_cache_count(inode, caller) : 0;
    return rc == 0 && counts && !has_room(inode) && !bh_inode_uncommitted(inode) ? -EFBIG : rc;
}

int bh_extent_limits_admit(struct bh_inode *inode, struct bh_caller *caller, uint64_t offset,
                           uint64_t end, bool hole)
{
    struct bh_client *client = inode->client;
    uint64_t evictions = client->session.evictions;
    /* Pages that are written back at the end of the term cannot wait for the MDS. */
    int rc = bh_live(client) ? admit(inode, caller) : 0;
    if (rc == -EFBIG && hole)
        rc = check_hole(inode, caller, offset, end);
    if (rc == -EFBIG && !inode->told_full)
        bh_log_warning("inode %" PRIu64 " has as many extents as a file may: copy it with "
                       "'cp --reflink=never', truncate it, or go on in another file",
                       inode->ino);
    inode->told_full |= rc == -EFBIG;
    return evictions == client->session.evictions ? rc : -EIO;
}

/* Under a pin. Moves `at` past up to a step's extents; returns whether more follow before `end`. */
static int pass_step(struct bh_inode *inode, struct bh_caller *caller, uint64_t *at, uint64_t end)
{
    for (uint32_t count = 0; *at < MIN(end, inode->attr.size);) {
        int rc = bh_extent_cache_know(inode, caller, *at, *at + 1);
        if (rc < 0)
            return rc;
        for (const struct bh_extent *extent = bh_extent_map_find(&inode->extents, *at);
             extent && *at < end; extent = bh_extent_map_next(extent)) {
            if (extent->chunk && count++ == BH_CUT_STEP_EXTENTS)
                return 1;
            *at = bh_extent_end(extent);
        }
    }
    return 0;
}

/* Appends where each step but the first in the file starts. */
static int find_steps(struct bh_inode *inode, struct bh_caller *caller, uint64_t offset,
                      uint64_t end, GArray *starts)
{
    int rc = bh_refresh(inode, caller, BH_USE_ANY);
    bool few = inode->attr.extent_count <= BH_CUT_STEP_EXTENTS &&
               inode->lease.mode != BH__LEASE_MODE__SHARED_WRITE;
    if (rc < 0 || few)
        return rc;
    do {
        /* While it truncates, the kernel holds back the page writes that a recall may wait for. */
        struct bh_page_use pages = {.kind = BH_PAGES_WRITE_BACK};
        rc = bh_pin(inode, caller, BH_USE_EXCLUSIVE, &pages);
        if (rc < 0)
            return rc;
        rc = pass_step(inode, caller, &offset, end);
        bh_unpin(inode);
        if (rc > 0)
            g_array_append_val(starts, offset);
    } while (rc > 0);
    return rc == -ESHUTDOWN ? -EIO : rc;
}

int bh_extent_limits_cut(struct bh_inode *inode, struct bh_caller *caller, uint64_t offset,
                         uint64_t end, bh_cut_fn *cut, void *context)
{
    struct bh_client *client = inode->client;
    g_autoptr(GArray) starts = g_array_new(false, false, sizeof(uint64_t));
    int rc = find_steps(inode, caller, offset, end, starts);
    uint64_t evictions = client->session.evictions;
    for (size_t i = starts->len; rc == 0 && i > 0; i--) {
        uint64_t start = g_array_index(starts, uint64_t, i - 1);
        rc = cut(context, start, end) ?: bh_journal_commit(client, caller, inode->last_change);
        if (rc == 0 && evictions != client->session.evictions)
            rc = -EIO;
        end = start;
    }
    return rc < 0 ? rc : cut(context, offset, end);
}

void bh_extent_limits_note(struct bh_inode *inode, const struct bh_change *change)
{
    /* Merging is looked into after so many new extents, whichever hosts made them. */
    enum {
        APPENDED_PERIOD = 128,
        SCATTERED_PERIOD = 32
    };
    if (change->op.flags & BH__OP__FLAG__SAME_BYTES)
        return;
    bool appends =
        bh_lease_covers(&inode->lease, BH_USE_READ) && change->extent.offset >= inode->attr.size;
    inode->merged_count = MIN(inode->merged_count, inode->attr.extent_count);
    inode->attr.extent_count += appends ? 1 : 2;
    inode->uncounted_writes++;
    inode->merge_due |= inode->attr.extent_count - inode->merged_count >=
                        (appends ? APPENDED_PERIOD : SCATTERED_PERIOD);
}

uint64_t bh_extent_limits_removals(struct bh_client *client, const struct bh_change *change)
{
    bool truncates = change->op.flags & BH__OP__FLAG__SET_SIZE;
    if (!truncates && change->op.kind != BH__OP__KIND__WRITE)
        return 0;
    const Bh__Attr *attr = &bh_inode_find(client, change->op.ino)->attr;
    uint64_t count = MIN(attr->extent_count, BH_CUT_STEP_EXTENTS);
    uint64_t mean_bytes = MAX(attr->size / MAX(attr->extent_count, 1), DENSEST_BYTES);
    return truncates ? count : MIN(count, change->extent.length / mean_bytes);
}
