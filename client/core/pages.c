/*
 * The first pass covers the file and lets every call through, since it may be waiting for any of
 * them. The pages that those bring must be dropped in turn, and a busy reader would bring them back
 * each time. So later passes hold new calls back and go around their pages, which hold nothing yet.
 * Only if such a pass is stuck all the same are calls let through again.
 */
#include "client/core/pages.h"

#include "client/core/notes.h"
#include <unistd.h>

#define DROPPER_THREADS 256
/* Each stranded call starts a drop around it, which may get stuck on the pages of the next. */
#define SKIRTER_THREADS 4096
#define REDO_MAX_RANGES 64
#define GATHER_US 500 /* for readers to run into a page that is gone */
#define STUCK_MS 50

struct range {
    uint64_t start;
    uint64_t end; /* UINT64_MAX for the rest of the file */
};

struct bh_page_drop {
    struct bh_inode *inode;
    GArray *redo; /* of range */
    uint64_t admit_from_ms;
};

static struct range whole_pages(const struct bh_page_use *pages)
{
    uint64_t page_bytes = (uint64_t)getpagesize();
    uint64_t end = pages->offset + pages->length + page_bytes - 1;
    return (struct range){pages->offset - pages->offset % page_bytes, end - end % page_bytes};
}

static void cut_out(GArray *ranges, struct range cut)
{
    for (size_t i = ranges->len; i > 0; i--) {
        struct range range = g_array_index(ranges, struct range, i - 1);
        if (range.end <= cut.start || range.start >= cut.end)
            continue;
        g_array_remove_index_fast(ranges, (guint)(i - 1));
        if (range.start < cut.start)
            g_array_append_vals(ranges, &(struct range){range.start, cut.start}, 1);
        if (range.end > cut.end)
            g_array_append_vals(ranges, &(struct range){cut.end, range.end}, 1);
    }
}

static void add_redo(struct bh_page_drop *drop, struct range range)
{
    if (drop->redo->len >= REDO_MAX_RANGES)
        range = (struct range){0, UINT64_MAX};
    cut_out(drop->redo, range); /* a pass must not come by the same page twice */
    g_array_append_val(drop->redo, range);
}

/* Goes around the pages of calls that wait for a lease, of all calls, or of none. */
static void run_pass(struct bh_page_drop *drop)
{
    struct bh_inode *inode = drop->inode;
    const struct bh_outer_cache *outer = &inode->client->options.outer;
    g_autoptr(GArray) ranges = drop->redo;
    drop->redo = g_array_new(false, false, sizeof(struct range));
    bool aside = drop != inode->page_drop;
    for (GSList *link = inode->page_uses; link; link = link->next) {
        struct bh_page_use *pages = link->data;
        if (pages->kind == BH_PAGES_WRITE_BACK ||
            !(aside || (pages->waiting && drop->admit_from_ms)))
            continue;
        pages->skipped = true;
        cut_out(ranges, whole_pages(pages));
    }

    bh_unlock(inode->client);
    for (size_t i = 0; i < ranges->len; i++) {
        struct range range = g_array_index(ranges, struct range, i);
        if (range.start <= BH_FILE_MAX_BYTES)
            outer->drop_pages(outer->context, inode->ino, range.start,
                              range.end > BH_FILE_MAX_BYTES ? 0 : range.end - range.start);
    }
    bh_lock(inode->client);
}

static void run_drop(void *job, void *client)
{
    BH_LOCKED(client);
    g_autofree struct bh_page_drop *drop = job;
    BH_HELD struct bh_inode *inode = drop->inode;
    run_pass(drop);
    while (drop->redo->len) {
        drop->admit_from_ms = UINT64_MAX;
        bh_unlock(client);
        g_usleep(GATHER_US);
        bh_lock(client);
        drop->admit_from_ms = bh_now_ms() + STUCK_MS;
        run_pass(drop);
    }
    g_array_unref(drop->redo);
    if (drop != inode->page_drop)
        return;
    inode->paged = inode->stores_allowed = false;
    inode->warm = false;
    inode->page_drop = NULL;
    bh_note_pages(inode);
    bh_wake_keeper(client);
    bh_wake_all(client);
}

static struct bh_page_drop *new_drop(struct bh_inode *inode)
{
    struct bh_page_drop *drop = g_new0(struct bh_page_drop, 1);
    drop->inode = bh_inode_ref(inode);
    drop->redo = g_array_new(false, false, sizeof(struct range));
    add_redo(drop, (struct range){0, UINT64_MAX});
    return drop;
}

void bh_pages_begin(struct bh_inode *inode)
{
    if (inode->paged)
        return;
    inode->paged = true;
    bh_note_pages(inode);
}

bool bh_pages_may_be_dirty(const struct bh_inode *inode)
{
    return inode->paged && inode->mappable_opens &&
           (inode->stores_allowed || !inode->client->options.outer.asks_to_store);
}

void bh_pages_drop(struct bh_inode *inode)
{
    if (!inode->page_drop) {
        inode->page_drop = new_drop(inode);
        bh_workers_push(inode->client->page_droppers, inode->page_drop);
    }
    bh_wake_all(inode->client);
}

void bh_pages_drop_around(struct bh_inode *inode)
{
    struct bh_page_drop *drop = inode->page_uses ? new_drop(inode) : NULL;
    if (drop && !bh_workers_offer(inode->client->page_skirters, drop))
        bh_workers_push(inode->client->page_droppers, drop);
}

void bh_pages_enter(struct bh_inode *inode, struct bh_page_use *pages)
{
    inode->page_uses = g_slist_prepend(inode->page_uses, pages);
}

void bh_pages_leave(struct bh_inode *inode, struct bh_page_use *pages)
{
    inode->page_uses = g_slist_remove(inode->page_uses, pages);
    /* Around what was written, its pages may hold bytes from under an earlier lease. */
    if (pages->skipped && pages->kind == BH_PAGES_WRITE_THROUGH)
        bh_pages_drop(inode);
}

bool bh_pages_admit(struct bh_inode *inode, const struct bh_page_use *pages, bool force)
{
    if (pages->kind == BH_PAGES_WRITE_BACK)
        return true;
    if (!force && bh_now_ms() < inode->page_drop->admit_from_ms)
        return false;
    add_redo(inode->page_drop, whole_pages(pages));
    return true;
}

int bh_pages_init(struct bh_client *client)
{
    client->page_droppers = bh_workers_new("page-dropper", DROPPER_THREADS, run_drop, client);
    client->page_skirters = bh_workers_new("page-skirter", SKIRTER_THREADS, run_drop, client);
    return bh_workers_start(client->page_droppers);
}

void bh_pages_stop(struct bh_client *client)
{
    bh_workers_free(client->page_skirters);
    bh_workers_free(client->page_droppers);
}
