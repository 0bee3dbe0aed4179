/*
 * Listings. Cookies are given out in the order in which names are made, so a listing is stable and
 * meets files in the order in which they were packed.
 */
#include "client/core/acquire.h"
#include "client/core/inherit.h"
#include "client/core/journal.h"
#include "client/core/notes.h"
#include "client/core/succession.h"
#include "client/core/walk.h"

#define PAGE_ENTRIES 512

struct bh_listing {
    GList link;
    uint64_t id; /* in the ledger, or 0 */
    struct bh_inode *inode;
    GArray *page; /* of bh_entry: what the directory held in [page_start, page_end) */
    uint64_t page_start;
    uint64_t page_end;
    /* Names made after the listing began are left out, or renaming each one would never end. */
    uint64_t end;
};

struct bh_listing *bh_listing_restore(struct bh_client *client, uint64_t ino, uint64_t id)
{
    struct bh_listing *listing = g_new0(struct bh_listing, 1);
    listing->link.data = listing;
    listing->id = id;
    listing->page = bh_entries_new();
    listing->inode = bh_inode_get(client, ino);
    g_queue_push_tail_link(&client->listings, &listing->link);
    return listing;
}

struct bh_listing *bh_client_open_listing(struct bh_client *client, uint64_t ino)
{
    BH_LOCKED(client);
    if (!bh_ledger_has_room(client->ledger))
        return NULL;
    struct bh_listing *listing = bh_listing_restore(client, ino, 0);
    listing->id = bh_note_listing(client, listing, ino);
    return listing;
}

uint64_t bh_listing_id(const struct bh_listing *listing)
{
    return listing->id;
}

void bh_client_close_listing(struct bh_client *client, struct bh_listing *listing)
{
    BH_LOCKED(client);
    bh_note_closed(client, listing->id);
    g_queue_unlink(&client->listings, &listing->link);
    bh_inode_put(listing->inode);
    g_array_unref(listing->page);
    g_free(listing);
}

static uint64_t copy_page(const struct bh_inode *inode, uint64_t cookie, GArray *page)
{
    for (GTreeNode *node = bh_directory_from(inode, cookie); node; node = g_tree_node_next(node)) {
        const struct bh_name *name = g_tree_node_value(node);
        if (page->len == PAGE_ENTRIES)
            return name->target.cookie;
        struct bh_entry entry = {name->target, g_strdup(name->text)};
        g_array_append_val(page, entry);
    }
    return UINT64_MAX;
}

static int load_page(struct bh_listing *listing, struct bh_caller *caller, uint64_t cookie)
{
    struct bh_inode *inode = listing->inode;
    g_array_set_size(listing->page, 0);
    listing->page_start = listing->page_end = cookie;
    int rc = 0;
    while (rc == 0 && inode->listing_ahead)
        rc = bh_wait(inode->client, caller);
    if (rc < 0)
        return rc;
    if (bh_inode_covers(inode, BH_USE_READ) && bh_directory_missing(inode) == 0) {
        cookie = copy_page(inode, cookie, listing->page);
    } else {
        rc = bh_journal_commit(inode->client, caller, inode->last_change);
        if (rc == 0)
            rc = bh_fetch_entries(inode, caller, &cookie, listing->page);
    }
    if (rc == 0 && listing->page_start == BH_FIRST_COOKIE)
        bh_walk_note(inode);
    if (rc == 0)
        listing->page_end = cookie;
    return rc;
}

/* The kernel keeps what it is shown here, so only what is under both leases is described. */
static bool give_entry(struct bh_inode *parent, const struct bh_entry *entry, bool describe,
                       bh_list_fn *take, void *context)
{
    struct bh_listed listed = {
        .name = entry->text,
        .next_cookie = entry->target.cookie + 1,
        .stat.attr = {.st_ino = entry->target.ino, .st_mode = entry->target.type},
    };
    struct bh_inode *inode = describe ? bh_inode_find(parent->client, entry->target.ino) : NULL;
    uint32_t name_ms = 0;
    if (inode && bh_inode_allows(inode, BH_USE_READ))
        name_ms = bh_directory_tell(parent, entry->text, entry->target.ino);
    if (!name_ms)
        return take(context, &listed);

    listed.described = true;
    bh_inode_describe(inode, &listed.stat);
    listed.stat.name_ms = name_ms;
    if (!take(context, &listed))
        return false;
    if (listed.described) {
        bh_inode_told(inode, &listed.stat);
        inode->outer_references++;
    }
    return true;
}

static bool give_dot(const char *name, uint64_t ino, uint64_t next_cookie, bh_list_fn *take,
                     void *context)
{
    return take(context, &(struct bh_listed){.name = name,
                                             .next_cookie = next_cookie,
                                             .stat.attr = {.st_ino = ino, .st_mode = S_IFDIR}});
}

int bh_client_list(struct bh_client *client, struct bh_caller *caller, struct bh_listing *listing,
                   uint64_t cookie, bool describe, bh_list_fn *take, void *context)
{
    BH_LOCKED(client);
    struct bh_inode *inode = listing->inode;
    if (cookie == 0 || !listing->end) {
        int rc = bh_refresh(inode, caller, BH_USE_READ);
        if (rc < 0)
            return rc;
        listing->end = inode->attr.next_cookie;
        listing->page_start = listing->page_end = 0;
    }
    uint64_t parent = inode->attr.parent ? inode->attr.parent : inode->ino;
    if ((cookie == 0 && !give_dot(".", inode->ino, 1, take, context)) ||
        (cookie <= 1 && !give_dot("..", parent, BH_FIRST_COOKIE, take, context)))
        return 0;

    bool gave = false;
    for (cookie = MAX(cookie, BH_FIRST_COOKIE); !gave && cookie < listing->end;
         cookie = listing->page_end) {
        if (cookie < listing->page_start || cookie >= listing->page_end) {
            int rc = load_page(listing, caller, cookie);
            if (rc < 0)
                return rc;
        }
        for (size_t i = 0; i < listing->page->len; i++) {
            const struct bh_entry *entry = &g_array_index(listing->page, struct bh_entry, i);
            if (entry->target.cookie < cookie || entry->target.cookie >= listing->end)
                continue;
            if (!give_entry(inode, entry, describe, take, context))
                return 0;
            gave = true;
        }
    }
    return 0;
}
