/*
 * How databases come and go. An entry's forks and drops reach the catalog before the next entry is
 * written, so a replay has at most its last entry's to do again, and finds their sources unchanged.
 */
#include "mds/store/state.h"

#include "common/order.h"
#include "mds/store/files.h"

#include <endian.h>
#include <inttypes.h>

struct bh_database *bh_forks_add(struct bh_store *store, const struct bh_listing *listing)
{
    struct bh_database *database =
        bh_database_new(store->pool, bh_database_path(store->directory, listing->id), listing);
    g_hash_table_insert(store->databases, &database->id, database);
    return database;
}

struct bh_catalog bh_forks_catalog(const struct bh_store *store, bool on_disk)
{
    GArray *listings = g_array_new(FALSE, FALSE, sizeof(struct bh_listing));
    GHashTableIter all;
    g_hash_table_iter_init(&all, store->databases);
    for (struct bh_database *database; g_hash_table_iter_next(&all, NULL, (void **)&database);) {
        struct bh_listing listing = {.id = database->id,
                                     .base = database->base,
                                     .stamp = on_disk ? database->durable : database->stamp,
                                     .frozen = database->frozen};
        g_array_append_val(listings, listing);
    }
    g_array_sort(listings, bh_compare_u64);
    return (struct bh_catalog){.level = on_disk ? store->level : store->position,
                               .changed = store->changed,
                               .listings = listings};
}

static int fork_database(struct bh_store *store, uint64_t index, uint64_t id, struct bh_slice value,
                         struct bh_error *error)
{
    struct bh_batch_fork order;
    if (value.length != sizeof order)
        return -EUCLEAN;
    memcpy(&order, value.data, sizeof order);
    if (le32toh(order.flags) & ~BH_DATABASE_FROZEN || order.reserved)
        return bh_fail(error, -EPROTONOSUPPORT,
                       "entry %" PRIu64 " makes a database in a newer way; upgrade Bulkhead",
                       index);
    struct bh_database *source = bh_store_find(store, le64toh(order.source));
    if (!source || source->id == BH_STORE_FAMILY_DB || source->stamp.applied > index ||
        id == BH_BATCH_CATALOG || bh_store_find(store, id))
        return -EUCLEAN;

    g_autofree char *path = bh_database_path(store->directory, id);
    g_autofree char *draft = g_strconcat(path, ".tmp", NULL); /* RocksDB's name for it */
    int result = bh_trash_add(store, path) ?: bh_trash_add(store, draft);
    if (!result && bh_database_copy(source, path, error))
        return -EIO;
    if (!result)
        result = bh_files_sync_directory(path) ?: bh_files_sync_parent(path);
    if (result)
        return bh_fail(error, -EIO, "cannot create %s: %s; check the disk and its free space", path,
                       g_strerror(-result));

    struct bh_listing listing = {.id = id,
                                 .base = source->id,
                                 .stamp = source->stamp,
                                 .frozen = le32toh(order.flags) & BH_DATABASE_FROZEN};
    /* A volume's snapshots form a chain that ends in the volume. */
    if (listing.frozen && !source->frozen) {
        listing.base = source->base;
        source->base = id;
    }
    bh_forks_add(store, &listing);
    return 0;
}

/* Those that were based on `gone` take its base, or failing that the first of them. */
static void pass_on_base(struct bh_store *store, const struct bh_database *gone)
{
    g_autoptr(GPtrArray) heirs = g_ptr_array_new();
    uint64_t first = UINT64_MAX;
    GHashTableIter all;
    g_hash_table_iter_init(&all, store->databases);
    for (struct bh_database *database; g_hash_table_iter_next(&all, NULL, (void **)&database);) {
        if (database->base == gone->id) {
            g_ptr_array_add(heirs, database);
            first = MIN(first, database->id);
        }
    }
    for (guint i = 0; i < heirs->len; i++) {
        struct bh_database *heir = heirs->pdata[i];
        heir->base = gone->base || heir->id == first ? gone->base : first;
    }
}

static int drop_database(struct bh_store *store, uint64_t id, GPtrArray *dropped)
{
    struct bh_database *database = bh_store_find(store, id);
    if (!database || id == BH_STORE_FAMILY_DB)
        return -EUCLEAN;
    bh_cursors_preserve(store, database);
    pass_on_base(store, database);
    g_ptr_array_add(dropped, g_strdup(database->path));
    g_hash_table_remove(store->unflushed, database);
    g_hash_table_remove(store->databases, &id);
    return 0;
}

int bh_forks_apply(struct bh_store *store, uint64_t index, struct bh_slice orders,
                   struct bh_error *error)
{
    g_autoptr(GPtrArray) dropped = g_ptr_array_new_with_free_func(g_free);
    struct bh_write order;
    int result;
    while ((result = bh_batch_next_write(&orders, &order)) > 0) {
        __le64 id;
        if (order.key.length != sizeof id)
            return -EUCLEAN;
        memcpy(&id, order.key.data, sizeof id);
        /* Its files are still needed, should this entry be replayed. */
        g_autofree char *path = bh_database_path(store->directory, le64toh(id));
        if (g_ptr_array_find_with_equal_func(dropped, path, g_str_equal, NULL))
            return -EUCLEAN;
        result = order.deletes ? drop_database(store, le64toh(id), dropped)
                               : fork_database(store, index, le64toh(id), order.value, error);
        if (result)
            return result;
    }
    if (result)
        return result;
    store->changed = index;
    g_auto(bh_catalog_t) catalog = bh_forks_catalog(store, true);
    result = bh_catalog_write(store->directory, &catalog, error);
    for (guint i = 0; !result && i < dropped->len; i++)
        bh_trash_add(store, dropped->pdata[i]);
    return result;
}
