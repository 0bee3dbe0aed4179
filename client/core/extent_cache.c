#include "client/core/extent_cache.h"

#include "client/core/call.h"
#include "client/core/past.h"
#include "client/core/staging.h"
#include "client/core/view.h"
#include "common/size.h"

#define AHEAD_BYTES (16 * BH_MIB)
#define AHEAD_MAX_PAGES 8

struct page_call {
    struct bh_call call;
    Bh__GetExtents body;
    struct bh_inode *inode;
};

static int prepare(struct page_call *page, struct bh_inode *inode, uint64_t offset)
{
    *page = (struct page_call){.call = BH_CALL(GET_EXTENTS, get_extents, &page->body),
                               .body = BH__GET_EXTENTS__INIT,
                               .inode = inode};
    page->body.ino = inode->ino;
    page->body.offset = offset;
    return bh_past_aim(inode->client, &page->call.request, &page->body.ino);
}

struct spared {
    uint64_t committed_number;
    bool holes;
    uint64_t offset;
    uint64_t end;
};

/* A range shows its latest change. If that is committed, the MDS shows the same bytes there. */
static bool is_spared(const struct bh_extent *extent, const void *context)
{
    const struct spared *spared = context;
    if (extent->offset < spared->end && bh_extent_end(extent) > spared->offset)
        return true;
    return extent->chunk ? extent->chunk->last_change > spared->committed_number : spared->holes;
}

static void forget(struct bh_inode *inode, struct spared spared)
{
    spared.committed_number = inode->client->journal.committed_number;
    spared.holes |= inode->last_cut > spared.committed_number;
    bh_inode_unsettle(inode);
    bh_extent_map_keep(&inode->extents, is_spared, &spared);
    bh_inode_recount(inode);
}

void bh_extent_cache_shed(struct bh_inode *inode, uint64_t offset, uint64_t end)
{
    forget(inode, (struct spared){.offset = offset, .end = end});
}

/* Each call that is fetching has a share of its own, or two could undo each other for ever. */
bool bh_extent_cache_is_crowded(const struct bh_inode *inode)
{
    return inode->counted_bytes > inode->client->cache.limit_bytes / 2 * MAX(inode->fetchers, 1);
}

static int on_page(G_GNUC_UNUSED struct bh_client *client, struct bh_call *call,
                   const Bh__Reply *reply)
{
    struct page_call *page = (struct page_call *)call;
    return bh_view_take_extents(page->inode, reply->view, page->body.offset);
}

/* Forgetting only now puts it after every reply that was on its way, a commit's included. */
static int on_fresh_page(struct bh_client *client, struct bh_call *call, const Bh__Reply *reply)
{
    forget(((struct page_call *)call)->inode, (struct spared){.holes = true});
    return on_page(client, call, reply);
}

static int fetch(struct bh_inode *inode, struct bh_caller *caller, uint64_t offset, bool fresh)
{
    struct page_call page;
    int rc = prepare(&page, inode, offset);
    page.call.on_reply = fresh ? on_fresh_page : on_page;
    return rc ?: bh_call_run(inode->client, caller, &page.call);
}

static int learn(struct bh_inode *inode, struct bh_caller *caller, uint64_t offset, uint64_t at)
{
    bool doubted = bh_extent_map_find(&inode->extents, at) != NULL;
    if (!doubted && inode->fetching_ahead && inode->ahead_offset == at)
        return bh_wait(inode->client, caller);
    inode->fetchers++;
    if (bh_extent_cache_is_crowded(inode))
        bh_extent_cache_shed(inode, offset, at);
    int rc = fetch(inode, caller, at, doubted);
    inode->fetchers--;
    return rc;
}

int bh_extent_cache_know(struct bh_inode *inode, struct bh_caller *caller, uint64_t offset,
                         uint64_t end)
{
    bool hit = true;
    for (uint64_t at = offset;; hit = false) {
        for (const struct bh_extent *extent = bh_extent_map_find(&inode->extents, at);
             extent && at < end && !(extent->chunk && extent->chunk->doubted);
             extent = bh_extent_map_next(extent))
            at = bh_extent_end(extent);
        if (at >= MIN(end, inode->attr.size)) {
            bh_tally_lookup(inode->client->options.tally, BH_TALLY_EXTENTS, hit);
            return 0;
        }
        int rc = learn(inode, caller, offset, at);
        if (rc < 0 || !bh_lease_covers(&inode->lease, BH_USE_READ))
            return rc < 0 ? rc : -ESHUTDOWN;
        if (!bh_extent_map_find(&inode->extents, offset))
            at = offset;
    }
}

int bh_extent_cache_renew(struct bh_inode *inode, struct bh_caller *caller, uint64_t offset,
                          uint64_t end)
{
    bool movable = false;
    uint64_t at = offset;
    for (const struct bh_extent *extent = bh_extent_map_find(&inode->extents, at);
         extent && at < end; extent = bh_extent_map_next(extent)) {
        at = bh_extent_end(extent);
        struct bh_chunk *chunk = extent->chunk;
        if (!chunk || chunk->state != BH_CHUNK_STORED)
            continue;
        /* Its id stays open, and so it stays in place, until commits have taken all its changes. */
        movable |= !chunk->staging || !chunk->staging->unnamed;
        if (chunk->last_change <= inode->client->journal.committed_number)
            chunk->doubted = true;
    }
    if (!movable && at >= MIN(end, inode->attr.size))
        return 0;
    int rc = fetch(inode, caller, offset, true);
    return rc == 0 && !bh_lease_covers(&inode->lease, BH_USE_READ) ? -ESHUTDOWN : rc;
}

struct ahead_call {
    struct page_call page;
    uint64_t first_offset;
    uint32_t pages;
};

static void end_ahead(struct ahead_call *ahead)
{
    ahead->page.inode->fetching_ahead = false;
    bh_inode_put(ahead->page.inode);
    g_free(ahead);
}

static void on_page_ahead(struct bh_client *client, struct bh_call *call, const Bh__Reply *reply,
                          int result)
{
    struct ahead_call *ahead = (struct ahead_call *)call;
    struct bh_inode *inode = ahead->page.inode;
    bh_wake_all(client);
    if (result < 0 || on_page(client, call, reply) < 0 || ++ahead->pages == AHEAD_MAX_PAGES ||
        reply->view->end - ahead->first_offset >= AHEAD_BYTES ||
        !bh_inode_allows(inode, BH_USE_READ)) {
        end_ahead(ahead);
        return;
    }
    inode->ahead_offset = ahead->page.body.offset = reply->view->end;
    bh_call_start(client, call);
}

void bh_extent_cache_fetch_ahead(struct bh_inode *inode, uint64_t offset)
{
    /* A crowded map is left to the reader, which sheds when it gets there. */
    if (inode->fetching_ahead || !bh_inode_allows(inode, BH_USE_READ) ||
        bh_extent_map_find(&inode->extents, offset) || bh_extent_cache_is_crowded(inode))
        return;
    struct ahead_call *ahead = g_new0(struct ahead_call, 1);
    if (prepare(&ahead->page, bh_inode_ref(inode), offset) < 0) {
        end_ahead(ahead);
        return;
    }
    ahead->page.call.on_end = on_page_ahead;
    inode->ahead_offset = ahead->first_offset = offset;
    inode->fetching_ahead = true;
    bh_call_start(inode->client, &ahead->page.call);
}

static int on_counted(struct bh_client *client, struct bh_call *call, const Bh__Reply *reply)
{
    struct bh_inode *inode = ((struct page_call *)call)->inode;
    if (!reply->view)
        return -EIO;
    uint64_t changes = bh_inode_uncommitted(inode) ? client->journal.changes.length : 0;
    inode->attr.extent_count = reply->view->extent_count + 2 * changes;
    inode->uncounted_writes = 0;
    return 0;
}

int bh_extent_cache_count(struct bh_inode *inode, struct bh_caller *caller)
{
    struct page_call page;
    int rc = prepare(&page, inode, BH_FILE_MAX_BYTES);
    page.call.on_reply = on_counted;
    return rc ?: bh_call_run(inode->client, caller, &page.call);
}
