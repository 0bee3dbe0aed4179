#include "client/core/merge.h"

#include "client/core/extent_cache.h"
#include "client/core/merge_choice.h"
#include "client/core/quota.h"
#include "client/core/read.h"
#include "client/core/space.h"
#include "client/core/write.h"
#include "common/size.h"

#define REACH_BYTES (256 * BH_KIB) /* to each side of the write */
#define SMALL_WRITE_UNITS 4
#define SPARE_BYTES BH_MIB /* the last of a quota or a StorageSet is for the programs */
#define PATIENCE_MS 1000   /* a recall may be waiting */

struct merger {
    struct bh_caller caller;
    uint64_t until_ms;
    uint64_t evictions;
};

static bool is_overdue(struct bh_caller *caller)
{
    return bh_now_ms() > ((struct merger *)caller)->until_ms;
}

static bool still_holds(const struct bh_inode *inode, const struct merger *merger)
{
    return merger->evictions == inode->client->session.evictions &&
           bh_inode_covers(inode, BH_USE_EXCLUSIVE);
}

static void rewrite(struct bh_handle *handle, struct merger *merger, struct bh_merge_choice choice)
{
    struct bh_inode *inode = handle->inode;
    g_autofree uint8_t *bytes = g_malloc(choice.length);
    ssize_t step = bh_read_pinned(handle, &merger->caller, choice.offset, choice.length, bytes);
    uint64_t run_end = inode->run_end;
    uint64_t run_bytes = inode->run_bytes;
    for (uint64_t done = 0; step >= 0 && done < choice.length && still_holds(inode, merger);
         done += (uint64_t)step)
        step = bh_write_run(inode, &merger->caller, choice.offset + done,
                            (struct bh_source){.data = bytes + done}, choice.length - done,
                            BH__OP__FLAG__SAME_BYTES);
    inode->run_end = run_end;
    inode->run_bytes = run_bytes;
}

void bh_merge_after_write(struct bh_handle *handle, const struct bh_caller *caller, uint64_t offset,
                          uint64_t length)
{
    struct bh_inode *inode = handle->inode;
    struct bh_client *client = inode->client;
    uint32_t payload_bytes = client->payload_bytes;
    if (!inode->merge_due || length >= (uint64_t)SMALL_WRITE_UNITS * payload_bytes ||
        (offset % payload_bytes == 0 && length % payload_bytes == 0) || client->retention_sec ||
        !bh_inode_covers(inode, BH_USE_EXCLUSIVE))
        return;
    inode->merge_due = false;
    inode->merged_count = inode->attr.extent_count;

    struct merger merger = {*caller, bh_now_ms() + PATIENCE_MS, client->session.evictions};
    merger.caller.gives_up = is_overdue;
    uint64_t first = offset - MIN(offset, REACH_BYTES);
    uint64_t end = MIN(offset + REACH_BYTES, inode->attr.size);
    if (bh_extent_cache_know(inode, &merger.caller, first, end) < 0)
        return;
    struct bh_merge_choice choice = bh_merge_choose(&inode->extents, payload_bytes, first, end);
    /* It may start within a unit, in each of two chunks. */
    uint64_t cost = bh_quota_cost(client, choice.length + 2 * (uint64_t)payload_bytes);
    if (!choice.length || bh_space_check(client, cost + SPARE_BYTES) < 0 ||
        bh_space_take(client, &merger.caller, cost, false) < 0 ||
        bh_quota_claim(client, &merger.caller, BH_BYTES, cost, false) < 0)
        return;
    if (still_holds(inode, &merger))
        rewrite(handle, &merger, choice);
    bh_quota_unclaim(client, BH_BYTES, cost);
}
