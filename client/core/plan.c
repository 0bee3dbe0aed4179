#include "client/core/plan.h"

#include "client/core/extent_cache.h"
#include "client/core/handle.h"
#include "common/size.h"

#include <fcntl.h>

/* Only this much is worth a wait for the MDS. A plan goes further if the extents are known. */
#define NEEDED_BYTES (64 * BH_KIB)
#define MAX_EXTENTS 8192 /* looked at under the lock */
/* This many small extents in a row are cheaper to read here, where their requests are joined. */
#define SMALL_EXTENT_BYTES (16 * BH_KIB)
#define SMALL_RUN_EXTENTS 8

static bool is_small(const struct bh_extent *extent)
{
    return extent && extent->length < SMALL_EXTENT_BYTES;
}

static bool starts_small_run(const struct bh_extent *extent)
{
    for (int i = 0; i < SMALL_RUN_EXTENTS; i++, extent = bh_extent_map_next(extent))
        if (!is_small(extent))
            return false;
    return true;
}

static bool is_readable_outside(const struct bh_chunk *chunk)
{
    return !chunk || (chunk->state == BH_CHUNK_STORED && !chunk->doubted);
}

/* Returns how many bytes it added. */
static uint32_t add_read(struct bh_plan *plan, uint64_t offset, uint64_t end)
{
    uint32_t length = (uint32_t)MIN(end - offset, BH_GIB);
    struct bh_plan_part *last = plan->count ? &plan->parts[plan->count - 1] : NULL;
    if (last && last->needs_read && last->stretch.length <= BH_GIB)
        last->stretch.length += length;
    else
        plan->parts[plan->count++] =
            (struct bh_plan_part){true, {.offset = offset, .length = length}};
    return length;
}

static void fill(struct bh_inode *inode, struct bh_plan *plan)
{
    uint64_t end = MIN(plan->end, inode->attr.size);
    uint64_t offset = plan->offset;
    const struct bh_extent *extent = bh_extent_map_find(&inode->extents, offset);
    bool in_small_run = false;
    plan->count = 0;
    for (int seen = 0; seen < MAX_EXTENTS && offset < end && extent; seen++) {
        if (plan->count == BH_PLAN_MAX_PARTS)
            break;
        in_small_run = in_small_run ? is_small(extent) : starts_small_run(extent);
        if (in_small_run || !is_readable_outside(extent->chunk)) {
            offset += add_read(plan, offset, MIN(end, bh_extent_end(extent)));
        } else {
            struct bh_plan_part *part = &plan->parts[plan->count++];
            part->needs_read = false;
            part->stretch = bh_stretch_of(extent, inode->client->payload_bytes, offset, end);
            offset += part->stretch.length;
        }
        if (offset == bh_extent_end(extent))
            extent = bh_extent_map_next(extent);
    }
    /* Extents may be forgotten at any time, and may be too many to look at. */
    uint64_t needed_end = MIN(end, plan->offset + NEEDED_BYTES);
    if (offset < needed_end && plan->count < BH_PLAN_MAX_PARTS)
        add_read(plan, offset, needed_end);
    if (plan->sequential && !extent && offset < inode->attr.size)
        bh_extent_cache_fetch_ahead(inode, offset);
}

/* -ESHUTDOWN to start again. */
static int plan_pinned(struct bh_inode *inode, struct bh_caller *caller, enum bh_use use,
                       struct bh_plan *plan)
{
    struct bh_client *client = inode->client;
    int rc = bh_extent_cache_know(inode, caller, plan->offset,
                                  MIN(plan->end, plan->offset + NEEDED_BYTES));
    /* Its end clears `paged`. The pin is kept, so that even a busy file gets its plan. */
    while (rc == 0 && inode->page_drop)
        rc = bh_wait(client, caller);
    if (rc < 0)
        return rc;
    if (!bh_inode_covers(inode, use))
        return -ESHUTDOWN;

    bh_pages_begin(inode);
    inode->stores_allowed |= plan->for_storing;
    plan->fleet = client->fleet;
    plan->keys = client->keys;
    plan->size_bytes = inode->attr.size;
    plan->valid_ms = (uint32_t)bh_term_left_ms(&client->session.term, bh_now_ms());
    fill(inode, plan);
    return 0;
}

int bh_client_plan(struct bh_client *client, struct bh_caller *caller, struct bh_handle *handle,
                   struct bh_plan *plan)
{
    if (plan->for_storing && (handle->access != O_RDWR || client->retention_sec))
        return -EPERM;
    BH_LOCKED(client);
    enum bh_use use = plan->for_storing ? BH_USE_EXCLUSIVE : BH_USE_READ;
    int rc;
    do {
        rc = bh_pin(handle->inode, caller, use, NULL);
        if (rc < 0)
            break;
        rc = plan_pinned(handle->inode, caller, use, plan);
        bh_unpin(handle->inode);
    } while (rc == -ESHUTDOWN);
    return bh_handle_check(handle) < 0 ? -EIO : rc;
}
