#include "client/core/acquire.h"

#include "client/core/call.h"
#include "client/core/past.h"
#include "client/core/view.h"

#include <string.h>

#define UPGRADE_NEIGHBOURS 1024
/* A lookup costs about as much as this many entries of a listing. */
#define ENTRIES_PER_LOOKUP 32
#define PREFETCH_MAX_ENTRIES 16384
#define LISTINGS_AHEAD_MAX 16

struct acquire_call {
    struct bh_call call;
    struct bh_inode *inode;
    enum bh_use use;
    bool pin;
    bool pinned;
    bool has_pages;
};

/*
 * The lease came by another way and is being recalled. The recall waits for this call's pages, and
 * the MDS makes this call wait for the recall.
 */
static bool blocks_recall(const struct bh_call *call)
{
    const struct acquire_call *acquire = (const struct acquire_call *)call;
    return acquire->has_pages && acquire->inode->page_drop &&
           bh_inode_covers(acquire->inode, acquire->use);
}

/* Pinning here, before the next message can recall the lease, ensures progress. */
static int on_acquired(G_GNUC_UNUSED struct bh_client *client, struct bh_call *call,
                       const Bh__Reply *reply)
{
    struct acquire_call *acquire = (struct acquire_call *)call;
    struct bh_inode *inode = acquire->inode;
    if (!reply->view || reply->view->n_inodes != 1 ||
        reply->view->inodes[0]->attr->ino != inode->ino)
        return -EIO;
    if (acquire->pin && bh_lease_allows(&inode->lease, acquire->use)) {
        inode->lease.pins++;
        acquire->pinned = true;
    }
    return 0;
}

static int run_acquire(struct acquire_call *acquire, struct bh_caller *caller)
{
    Bh__Acquire body = BH__ACQUIRE__INIT;
    body.ino = acquire->inode->ino;
    body.mode = acquire->use == BH_USE_EXCLUSIVE ? BH__LEASE_MODE__EXCLUSIVE
                : acquire->use == BH_USE_WRITE   ? BH__LEASE_MODE__SHARED_WRITE
                                                 : BH__LEASE_MODE__READ;
    acquire->call = (struct bh_call)BH_CALL(ACQUIRE, acquire, &body);
    acquire->call.on_reply = on_acquired;
    acquire->call.is_moot = blocks_recall;
    struct bh_client *client = acquire->inode->client;
    int rc = bh_past_aim(client, &acquire->call.request, &body.ino)
                 ?: bh_call_run(client, caller, &acquire->call);
    acquire->call.request.acquire = NULL;
    return rc;
}

int bh_refresh(struct bh_inode *inode, struct bh_caller *caller, enum bh_use use)
{
    int rc;
    do {
        rc = bh_wait_live(inode->client, caller);
        if (inode->ino == BH_SNAPSHOTS_INO)
            bh_past_furnish(inode);
        if (rc == 0 &&
            (!bh_lease_covers(&inode->lease, use) || bh_past_in_doubt(inode->client, inode->ino)))
            rc = run_acquire(&(struct acquire_call){.inode = inode, .use = use}, caller);
    } while (rc == -ESHUTDOWN);
    return rc;
}

/* Returns 1 once pinned, and 0 to be called again. */
static int try_pin(struct bh_inode *inode, struct bh_caller *caller, enum bh_use use,
                   struct bh_page_use *pages)
{
    struct bh_client *client = inode->client;
    bool covered = bh_lease_covers(&inode->lease, use);
    /* The drop at the end of the term waits for these. An eviction would void them in any case. */
    bool written_back = covered && pages && pages->kind == BH_PAGES_WRITE_BACK && inode->page_drop;
    if (!bh_live(client) && !written_back) {
        if (pages && inode->paged && !pages->stranded) {
            pages->stranded = true;
            bh_pages_drop_around(inode);
        }
        return bh_wait(client, caller);
    }
    if (covered && pages && inode->page_drop) {
        if (!bh_pages_admit(inode, pages, false))
            return bh_pause(client, caller, 1);
    } else if (!bh_lease_allows(&inode->lease, use)) {
        if (inode->lease.recalled)
            return bh_wait(client, caller);
        struct acquire_call acquire = {.inode = inode, .use = use, .pin = true, .has_pages = pages};
        int rc = run_acquire(&acquire, caller);
        if (!acquire.pinned)
            return rc == -ESHUTDOWN || rc == -ECANCELED ? 0 : rc;
        /* A recall that came meanwhile waits for the pin. An eviction does not. */
        if (!bh_inode_covers(inode, use)) {
            bh_unpin(inode);
            return 0;
        }
        if (pages && inode->page_drop)
            bh_pages_admit(inode, pages, true);
        return 1;
    }
    inode->lease.pins++;
    return 1;
}

int bh_pin(struct bh_inode *inode, struct bh_caller *caller, enum bh_use use,
           struct bh_page_use *pages)
{
    if (pages)
        pages->waiting = true;
    int rc;
    do
        rc = try_pin(inode, caller, use, pages);
    while (rc == 0);
    if (pages)
        pages->waiting = false;
    return rc < 0 ? rc : 0;
}

void bh_unpin(struct bh_inode *inode)
{
    bh_assert(inode->lease.pins > 0);
    if (--inode->lease.pins == 0 && inode->lease.recalled)
        bh_wake_keeper(inode->client);
}

static void add_neighbours(struct bh_client *client, uint64_t ino, GArray *inos)
{
    const struct bh_inode *example = bh_inode_find(client, ino);
    struct bh_inode *parent = example ? bh_inode_find(client, example->parent_hint) : NULL;
    if (!parent || !parent->directory || parent->directory->upgrades++ == 0)
        return;
    GTreeNode *first = bh_directory_from(parent, example->cookie_hint);
    GTreeNode *node = first;
    for (int i = 0; node && i < UPGRADE_NEIGHBOURS; i++) {
        const struct bh_name *name = g_tree_node_value(node);
        const struct bh_inode *inode = bh_inode_find(client, name->target.ino);
        if (inode && inode != example && inode->lease.mode == BH__LEASE_MODE__READ &&
            !inode->lease.recalled)
            g_array_append_val(inos, inode->ino);
        node = g_tree_node_next(node);
        if (!node)
            node = bh_directory_from(parent, 0);
        if (node == first)
            break;
    }
}

int bh_upgrade(struct bh_client *client, struct bh_caller *caller, const uint64_t *inos,
               size_t count, uint64_t example)
{
    g_autoptr(GArray) wanted = g_array_new(false, false, sizeof(uint64_t));
    g_array_append_vals(wanted, inos, (guint)count);
    add_neighbours(client, example, wanted);

    Bh__Upgrade upgrade = BH__UPGRADE__INIT;
    upgrade.n_inos = wanted->len;
    upgrade.inos = &g_array_index(wanted, uint64_t, 0);
    struct bh_call call = BH_CALL(UPGRADE, upgrade, &upgrade);
    int rc = bh_call_run(client, caller, &call);
    return rc == -ESHUTDOWN ? 0 : rc;
}

static void clear_entry(void *entry)
{
    g_free(((struct bh_entry *)entry)->text);
}

GArray *bh_entries_new(void)
{
    GArray *entries = g_array_new(false, false, sizeof(struct bh_entry));
    g_array_set_clear_func(entries, clear_entry);
    return entries;
}

struct list_call {
    struct bh_call call;
    struct bh_inode *parent;
    GArray *entries;
    uint64_t cookie;
};

static int on_listed(struct bh_client *client, struct bh_call *call, const Bh__Reply *reply)
{
    struct list_call *list = (struct list_call *)call;
    if (!reply->view || reply->view->end <= list->cookie)
        return -EIO;
    for (size_t i = 0; i < reply->view->n_entries; i++) {
        const Bh__Entry *stored = reply->view->entries[i];
        struct bh_entry entry = {.text = bh_name_unseal(client, list->parent->ino, stored->name)};
        if (!entry.text)
            return -EIO;
        entry.target = bh_view_take_entry(list->parent, entry.text, stored);
        if (list->entries && entry.target.ino && entry.target.cookie == stored->cookie)
            g_array_append_val(list->entries, entry);
        else
            g_free(entry.text);
    }
    list->cookie = reply->view->end;
    return 0;
}

int bh_fetch_entries(struct bh_inode *parent, struct bh_caller *caller, uint64_t *cookie,
                     GArray *entries)
{
    if (parent->ino == BH_SNAPSHOTS_INO) {
        int rc = bh_past_list(parent->client, caller, *cookie, entries);
        *cookie = UINT64_MAX;
        return rc;
    }
    Bh__List body = BH__LIST__INIT;
    body.ino = parent->ino;
    body.cookie = *cookie;
    struct list_call list = {BH_CALL(LIST, list, &body), parent, entries, *cookie};
    list.call.on_reply = on_listed;
    int rc = bh_past_aim(parent->client, &list.call.request, &body.ino);
    if (rc < 0)
        return rc;
    do
        rc = bh_call_run(parent->client, caller, &list.call);
    while (rc == -ESHUTDOWN);
    *cookie = list.cookie;
    return rc;
}

struct ahead_call {
    struct list_call list;
    Bh__List body;
};

static void on_listed_ahead(struct bh_client *client, struct bh_call *call, const Bh__Reply *reply,
                            int result)
{
    g_autofree struct ahead_call *ahead = (struct ahead_call *)call;
    if (result == 0 && bh_view_take_inodes(client, reply->view) == 0)
        on_listed(client, call, reply);
    ahead->list.parent->listing_ahead = false;
    client->listings_ahead--;
    bh_inode_put(ahead->list.parent);
    bh_wake_all(client);
}

void bh_fetch_entries_ahead(struct bh_inode *parent)
{
    struct bh_client *client = parent->client;
    if (client->listings_ahead == LISTINGS_AHEAD_MAX || bh_past_in_doubt(client, parent->ino))
        return;
    struct ahead_call *ahead = g_new(struct ahead_call, 1);
    bh__list__init(&ahead->body);
    ahead->body.ino = parent->ino;
    ahead->body.cookie = BH_FIRST_COOKIE;
    ahead->body.ahead = true;
    ahead->list = (struct list_call){BH_CALL(LIST, list, &ahead->body), bh_inode_ref(parent), NULL,
                                     BH_FIRST_COOKIE};
    ahead->list.call.on_end = on_listed_ahead;
    bh_assert(bh_past_aim(client, &ahead->list.call.request, &ahead->body.ino) == 0);
    parent->listing_ahead = true;
    client->listings_ahead++;
    bh_call_start(client, &ahead->list.call);
}

/* Once lookups have cost what a listing would, list: after that every name is known. */
static int prefetch_entries(struct bh_inode *parent, struct bh_caller *caller)
{
    if (!bh_inode_allows(parent, BH_USE_READ))
        return 0;
    struct bh_directory *directory = bh_directory_of(parent);
    uint64_t count = parent->attr.entry_count;
    if (count > PREFETCH_MAX_ENTRIES || (uint64_t)directory->misses++ * ENTRIES_PER_LOOKUP < count)
        return 0;
    directory->misses = 0;
    int rc = 0;
    for (uint64_t cookie = BH_FIRST_COOKIE;
         rc == 0 && cookie != UINT64_MAX && bh_inode_allows(parent, BH_USE_READ);)
        rc = bh_fetch_entries(parent, caller, &cookie, NULL);
    return rc == -EINTR ? rc : 0;
}

struct lookup_call {
    struct bh_call call;
    struct bh_inode *parent;
    const char *text;
    struct bh_target *target;
};

static int on_looked_up(G_GNUC_UNUSED struct bh_client *client, struct bh_call *call,
                        const Bh__Reply *reply)
{
    struct lookup_call *lookup = (struct lookup_call *)call;
    if (!reply->view)
        return -EIO;
    *lookup->target = bh_view_take_entry(lookup->parent, lookup->text,
                                         reply->view->n_entries ? reply->view->entries[0] : NULL);
    return 0;
}

static bool resolve_cached(struct bh_inode *parent, const char *text, struct bh_target *target)
{
    return bh_inode_covers(parent, BH_USE_READ) && bh_directory_resolve(parent, text, target);
}

int bh_resolve(struct bh_inode *parent, struct bh_caller *caller, const char *text,
               struct bh_target *target)
{
    if (strlen(text) > BH_NAME_MAX_BYTES)
        return -ENAMETOOLONG;
    if (bh_past_is_door(parent->client, parent->ino, text)) {
        *target = (struct bh_target){.ino = BH_SNAPSHOTS_INO, .type = S_IFDIR};
        return 0;
    }
    if (parent->ino == BH_SNAPSHOTS_INO)
        return bh_past_find(parent->client, caller, text, target);
    int rc = bh_past_in_doubt(parent->client, parent->ino) ? bh_refresh(parent, caller, BH_USE_READ)
                                                           : bh_wait_live(parent->client, caller);
    if (rc < 0)
        return rc;
    bool cached = resolve_cached(parent, text, target);
    bh_tally_lookup(parent->client->options.tally, BH_TALLY_NAMES, cached);
    if (cached)
        return 0;
    rc = prefetch_entries(parent, caller);
    if (rc < 0 || resolve_cached(parent, text, target))
        return rc;

    Bh__Lookup body = BH__LOOKUP__INIT;
    body.parent = parent->ino;
    struct lookup_call lookup = {BH_CALL(LOOKUP, lookup, &body), parent, text, target};
    lookup.call.on_reply = on_looked_up;
    rc = bh_past_aim(parent->client, &lookup.call.request, &body.parent);
    if (rc < 0)
        return rc;
    body.name = bh_name_seal(parent->client, parent->ino, text);
    do
        rc = bh_call_run(parent->client, caller, &lookup.call);
    while (rc == -ESHUTDOWN);
    g_free(body.name.data);
    return rc;
}
