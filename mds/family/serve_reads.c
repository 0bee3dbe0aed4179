/* The requests that bring state and leases, and the one that gives leases back. */
#include "mds/family/calls.h"

#include "mds/family/kin.h"
#include "mds/family/ops.h"
#include "mds/family/view.h"

#include <sys/stat.h>

#define RUN_MIN_ENTRIES 8
#define RUN_MAX_STEP 4

/* What a snapshot holds never changes, so the client may keep it with no lease. */
static const struct bh_grant for_keeps = {.mode = BH__LEASE_MODE__READ};

static struct bh_member *member_of(const struct bh_family *family,
                                   const struct bh_served_call *call)
{
    uint64_t snapshot = call->request->snapshot;
    return snapshot ? bh_kin_find(family, snapshot) : call->client->member;
}

static int admit(struct bh_family *family, struct bh_served_call *call,
                 const struct bh_demand *needs, size_t count)
{
    if (call->request->snapshot)
        return 0;
    if (bh_leases_count(call->client->member->leases, call->client->id) >=
            BH_LEASES_ASKED_PER_CLIENT &&
        bh_leases_mode(call->client->member->leases, call->client->id, needs->ino) ==
            BH__LEASE_MODE__NO_LEASE)
        return bh_fail(&call->error, -ENOLCK,
                       "this client holds too many leases: close some files");
    return bh_leases_admit(call->client->member->leases, &call->lease, needs, count, family->now_ms)
               ? 0
               : -EINPROGRESS;
}

static int grant(struct bh_view *view, const struct bh_served_call *call,
                 const struct bh_inode *inode, enum bh_demand_kind kind)
{
    if (call->request->snapshot)
        return bh_view_add_inode(view, inode, for_keeps, BH_VIEW_NAMED_INLINE_EXTENTS);
    struct bh_grant granted = bh_leases_grant(view->member->leases, call->client->id,
                                              (struct bh_demand){inode->attr.ino, kind},
                                              S_ISDIR(inode->attr.mode), view->family->now_ms);
    return bh_view_add_inode(view, inode, granted, BH_VIEW_NAMED_INLINE_EXTENTS);
}

int bh_serve_acquire(struct bh_family *family, struct bh_served_call *call, Bh__Reply *reply)
{
    const Bh__Acquire *acquire = call->request->acquire;
    struct bh_demand need = {acquire->ino, BH_DEMAND_READ};
    bool peeks = acquire->mode == BH__LEASE_MODE__NO_LEASE;
    if (acquire->mode == BH__LEASE_MODE__SHARED_WRITE)
        need.kind = BH_DEMAND_WRITE;
    else if (acquire->mode == BH__LEASE_MODE__EXCLUSIVE)
        need.kind = BH_DEMAND_EXCLUSIVE;
    else if (acquire->mode != BH__LEASE_MODE__READ && !peeks)
        return -EINVAL;
    if (need.kind != BH_DEMAND_READ && call->client->identity->read_only)
        return -EROFS;
    struct bh_inode inode;
    int result = bh_volume_get_inode(&member_of(family, call)->volume, need.ino, &inode);
    if (!result && need.kind != BH_DEMAND_READ && !S_ISREG(inode.attr.mode))
        result = S_ISDIR(inode.attr.mode) ? -EISDIR : -EINVAL;
    if (!result && !peeks)
        result = admit(family, call, &need, 1);
    if (result)
        return result;
    BH_AUTO_VIEW view = bh_view_start(family, member_of(family, call), reply);
    return peeks ? bh_view_add_inode(&view, &inode, (struct bh_grant){0}, 0)
                 : grant(&view, call, &inode, need.kind);
}

int bh_serve_upgrade(struct bh_family *family, struct bh_served_call *call, Bh__Reply *reply)
{
    const Bh__Upgrade *upgrade = call->request->upgrade;
    if (upgrade->n_inos > BH_LEASES_PER_MESSAGE)
        return -EINVAL;
    if (call->client->identity->read_only)
        return -EROFS;
    BH_AUTO_VIEW view = bh_view_start(family, call->client->member, reply);
    if (!bh_family_settled(family, call->client))
        return 0;
    for (size_t i = 0; i < upgrade->n_inos && bh_view_has_room(&view); i++) {
        struct bh_inode inode;
        int result = bh_volume_get_inode(&call->client->member->volume, upgrade->inos[i], &inode);
        if (result == -ESTALE)
            continue;
        if (result)
            return result;
        struct bh_grant granted =
            bh_leases_offer_exclusive(call->client->member->leases, call->client->id,
                                      inode.attr.ino, S_ISDIR(inode.attr.mode), family->now_ms);
        if ((granted.mode || granted.contended) &&
            bh_view_add_inode(&view, &inode, granted, BH_VIEW_OTHER_INLINE_EXTENTS))
            return -EIO;
    }
    return 0;
}

static int admit_directory(struct bh_family *family, struct bh_served_call *call, uint64_t ino,
                           struct bh_inode *directory)
{
    int result = bh_volume_get_inode(&member_of(family, call)->volume, ino, directory);
    if (!result && !S_ISDIR(directory->attr.mode))
        result = -ENOTDIR;
    return result ? result : admit(family, call, &(struct bh_demand){ino, BH_DEMAND_READ}, 1);
}

static int get_named_inode(struct bh_volume *volume, uint64_t ino, struct bh_inode *inode)
{
    return bh_volume_get_inode(volume, ino, inode)
               ? bh_store_stop(volume->store, "a name leads to no inode")
               : 0;
}

int bh_serve_lookup(struct bh_family *family, struct bh_served_call *call, Bh__Reply *reply)
{
    const Bh__Lookup *lookup = call->request->lookup;
    if (!bh_ops_valid_name(lookup->name))
        return lookup->name.len ? -ENAMETOOLONG : -EINVAL;
    struct bh_inode directory;
    int result = admit_directory(family, call, lookup->parent, &directory);
    if (result)
        return result;
    struct bh_entry entry = {0};
    result =
        bh_volume_get_entry(&member_of(family, call)->volume, lookup->parent, lookup->name, &entry);
    if (result && result != -ENOENT)
        return result;
    if (entry.ino) {
        /*
         * A first wait for the child leaves the directory free for others. From then on it holds
         * its place there too, or a stream of renames could keep it waiting for ever.
         */
        struct bh_demand needs[] = {{entry.ino, BH_DEMAND_READ}, {lookup->parent, BH_DEMAND_READ}};
        result = admit(family, call, needs, call->lease.ticket ? 2 : 1);
        if (result)
            return result;
    }

    BH_AUTO_VIEW view = bh_view_start(family, member_of(family, call), reply);
    result = grant(&view, call, &directory, BH_DEMAND_READ);
    if (result || !entry.ino)
        return result;
    struct bh_inode child;
    bh_view_add_entry(&view, (struct bh_slice){lookup->name.data, lookup->name.len}, &entry);
    return get_named_inode(&member_of(family, call)->volume, entry.ino, &child)
               ? -EIO
               : grant(&view, call, &child, BH_DEMAND_READ);
}

static int list_entry(void *context, struct bh_slice name, const struct bh_entry *entry)
{
    struct bh_view *view = context;
    if (view->message->n_entries == BH_VIEW_ENTRIES) {
        view->message->end = entry->cookie;
        return 1;
    }
    bh_view_add_entry(view, name, entry);
    return 0;
}

/*
 * Files that were made together have numbers close together, and one scan reads them far faster
 * than a search for each. Moves `end` past the run of such entries that starts there.
 */
static int preload_run(struct bh_volume *volume, const Bh__View *page, size_t *end)
{
    size_t start = (*end)++;
    while (*end < page->n_entries &&
           page->entries[*end]->ino - page->entries[*end - 1]->ino - 1 < RUN_MAX_STEP)
        ++*end;
    bh_store_end_preloads(volume->store, volume->id);
    if (*end - start < RUN_MIN_ENTRIES)
        return 0;
    uint64_t first = page->entries[start]->ino;
    uint64_t after = page->entries[*end - 1]->ino + 1;
    size_t max_pairs = (*end - start) * RUN_MAX_STEP;
    int result = bh_store_preload(volume->store, volume->id, BH_KEY(BH_TAG_INODE, first),
                                  BH_KEY(BH_TAG_INODE, after), max_pairs);
    return result ? result
                  : bh_store_preload(volume->store, volume->id, BH_KEY(BH_TAG_EXTENT, first),
                                     BH_KEY(BH_TAG_EXTENT, after), max_pairs);
}

static struct bh_grant offer_lease(const struct bh_view *view, const struct bh_served_call *call,
                                   const Bh__Entry *entry)
{
    struct bh_leases *leases = view->member->leases;
    if (call->request->snapshot)
        return for_keeps;
    if (call->request->list->ahead &&
        !bh_leases_compatible(leases, call->client->id, entry->ino, BH__LEASE_MODE__READ))
        return (struct bh_grant){0};
    return bh_leases_offer_read(leases, call->client->id, entry->ino, S_ISDIR(entry->type),
                                view->family->now_ms);
}

static int offer_child(struct bh_view *view, const struct bh_served_call *call,
                       const Bh__Entry *entry)
{
    struct bh_grant granted = offer_lease(view, call, entry);
    struct bh_inode child;
    return granted.mode && (get_named_inode(&view->member->volume, entry->ino, &child) ||
                            bh_view_add_inode(view, &child, granted, BH_VIEW_OTHER_INLINE_EXTENTS))
               ? -EIO
               : 0;
}

static int offer_children(struct bh_view *view, const struct bh_served_call *call)
{
    struct bh_family *family = view->family;
    g_autoptr(GHashTable) seen = g_hash_table_new(g_int64_hash, g_int64_equal);
    int result = 0;
    for (size_t i = 0, run_end = 0;
         !result && i < view->message->n_entries && bh_view_has_room(view); i++) {
        Bh__Entry *entry = view->message->entries[i];
        if (i == run_end)
            result = preload_run(&view->member->volume, view->message, &run_end);
        if (!result && g_hash_table_add(seen, &entry->ino))
            result = offer_child(view, call, entry);
    }
    bh_store_end_preloads(family->store, view->member->volume.id);
    return result;
}

int bh_serve_list(struct bh_family *family, struct bh_served_call *call, Bh__Reply *reply)
{
    const Bh__List *list = call->request->list;
    struct bh_inode directory;
    int result = admit_directory(family, call, list->ino, &directory);
    if (result)
        return result;
    BH_AUTO_VIEW view = bh_view_start(family, member_of(family, call), reply);
    view.message->end = UINT64_MAX;
    if (grant(&view, call, &directory, BH_DEMAND_READ) ||
        bh_volume_list(&member_of(family, call)->volume, &directory.attr, list->cookie, list_entry,
                       &view) < 0)
        return -EIO;
    return offer_children(&view, call);
}

int bh_serve_get_extents(struct bh_family *family, struct bh_served_call *call, Bh__Reply *reply)
{
    const Bh__GetExtents *get = call->request->get_extents;
    struct bh_inode inode;
    int result = bh_volume_get_inode(&member_of(family, call)->volume, get->ino, &inode);
    if (result)
        return result;
    if (!S_ISREG(inode.attr.mode))
        return S_ISDIR(inode.attr.mode) ? -EISDIR : -EINVAL;
    if (!call->request->snapshot &&
        bh_leases_mode(call->client->member->leases, call->client->id, get->ino) ==
            BH__LEASE_MODE__NO_LEASE &&
        !bh_leases_compatible(call->client->member->leases, call->client->id, get->ino,
                              BH__LEASE_MODE__READ))
        return -ENOLCK;
    BH_AUTO_VIEW view = bh_view_start(family, member_of(family, call), reply);
    return bh_view_add_extents(&view, &inode.attr, get->offset);
}

int bh_serve_release(struct bh_family *family G_GNUC_UNUSED, struct bh_served_call *call,
                     Bh__Reply *reply G_GNUC_UNUSED)
{
    const Bh__Release *release = call->request->release;
    for (size_t i = 0; i < release->n_leases; i++)
        bh_leases_release(call->client->member->leases, call->client->id, release->leases[i]);
    return 0;
}
