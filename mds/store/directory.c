/* A store as a whole: making, opening, copying and removing its directory. */
#include "mds/store/state.h"

#include "mds/store/files.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/stat.h>

static int load_databases(struct bh_store *store, struct bh_error *error)
{
    g_auto(bh_catalog_t) catalog = {0};
    int result = bh_catalog_read(store->directory, &catalog, error);
    store->position = store->goal = store->level = catalog.level;
    store->changed = catalog.changed;
    for (guint i = 0; !result && i < catalog.listings->len; i++) {
        struct bh_database *database =
            bh_forks_add(store, &g_array_index(catalog.listings, struct bh_listing, i));
        result = bh_database_load(database, error);
        if (!bh_stamp_same(database->stamp, database->durable))
            g_hash_table_add(store->unflushed, database);
    }
    return result;
}

static int check_reach(const struct bh_store *store, struct bh_error *error)
{
    uint64_t last_index = bh_journal_last_index(store->journal);
    GHashTableIter all;
    g_hash_table_iter_init(&all, store->databases);
    for (struct bh_database *database; g_hash_table_iter_next(&all, NULL, (void **)&database);) {
        uint64_t applied = database->stamp.applied;
        if (applied < database->durable.applied || applied > last_index)
            return bh_fail(error, -EIO,
                           "the database %s stands at entry %" PRIu64
                           ", which its log does not reach; " BH_STORE_CURE,
                           database->path, applied);
    }
    if (store->level.index + 1 < bh_journal_first_index(store->journal) ||
        MAX(store->level.index, store->changed) > last_index)
        return bh_fail(
            error, -EIO,
            "the catalog of %s stands at an entry that its log does not reach; " BH_STORE_CURE,
            store->directory);
    return 0;
}

static int pass_entry(void *context G_GNUC_UNUSED,
                      const struct bh_journal_entry *entry G_GNUC_UNUSED,
                      struct bh_error *error G_GNUC_UNUSED)
{
    return 0;
}

static int open_log(struct bh_store *store, bh_journal_visit *visit, struct bh_error *error)
{
    g_clear_pointer(&store->journal, bh_journal_close);
    return bh_journal_open(store->directory, store->level.index, visit, store, &store->journal,
                           error);
}

static int recover(struct bh_store *store, struct bh_error *error)
{
    int result = load_databases(store, error);
    /* A dry run first, so that a damaged store is left exactly as it was found. */
    if (!result)
        result = open_log(store, pass_entry, error) ?: check_reach(store, error);
    if (!result)
        result = open_log(store, bh_store_apply, error);
    if (!result)
        result = bh_journal_cut_tail(store->journal, error);
    if (!result && bh_trim_has_old_segments(store))
        result = bh_trim_flush(store, true, error) ?: bh_trim_if_flushed(store, error);
    if (result)
        return result;
    bh_trash_find_leftovers(store);
    bh_store_sweep(store);
    return 0;
}

int bh_store_open(struct bh_store_pool *pool, const char *directory, struct bh_store **store,
                  struct bh_error *error)
{
    return bh_store_open_watched(pool, directory, NULL, NULL, store, error);
}

int bh_store_open_watched(struct bh_store_pool *pool, const char *directory,
                          bh_store_replay *replay, void *context, struct bh_store **store,
                          struct bh_error *error)
{
    BH_POOL_LOCKED(pool);
    struct stat status;
    if (stat(directory, &status) && errno == ENOENT)
        return bh_fail(error, -ENOENT, "the store %s is missing; " BH_STORE_CURE, directory);
    struct bh_store *opened = g_new0(struct bh_store, 1);
    opened->directory = g_strdup(directory);
    opened->databases =
        g_hash_table_new_full(g_int64_hash, g_int64_equal, NULL, (GDestroyNotify)bh_database_free);
    opened->unflushed = g_hash_table_new(NULL, NULL);
    opened->touched = g_ptr_array_new();
    opened->orders = g_byte_array_new();
    opened->pool = pool;
    opened->replay = replay;
    opened->replay_context = context;
    int result = recover(opened, error);
    opened->replay = NULL;
    opened->stopped = result != 0;
    if (result)
        bh_store_close(opened);
    else
        *store = opened;
    return result;
}

void bh_store_close(struct bh_store *store)
{
    if (!store)
        return;
    BH_POOL_LOCKED(store->pool);
    bh_assert(!store->cursors);
    /* RocksDB would flush anyway. This spares the next start a replay, and may fail. */
    if (!store->stopped && !bh_trim_flush(store, true, &store->failure))
        bh_trim_if_flushed(store, &store->failure);
    g_hash_table_unref(store->databases);
    g_hash_table_unref(store->unflushed);
    g_ptr_array_unref(store->touched);
    g_byte_array_unref(store->orders);
    g_queue_clear_full(&store->trash, g_free);
    bh_journal_close(store->journal);
    g_free(store->directory);
    g_free(store);
}

/* A store is built and taken apart under this name, so that under its own it is always whole. */
static char *partial_path(const char *directory)
{
    return g_strconcat(directory, ".partial", NULL);
}

int bh_store_erase(const char *directory)
{
    g_autofree char *partial = partial_path(directory);
    int result = bh_files_remove_tree(partial);
    if (result)
        return result;
    if (rename(directory, partial))
        return errno == ENOENT ? 0 : -errno;
    result = bh_files_sync_parent(directory);
    return result ? result : bh_files_remove_tree(partial);
}

static int create_databases(struct bh_store_pool *pool, const char *directory, uint64_t volume,
                            struct bh_error *error)
{
    BH_POOL_LOCKED(pool);
    g_auto(bh_catalog_t)
        catalog = {.listings = g_array_new(FALSE, FALSE, sizeof(struct bh_listing))};
    const uint64_t ids[] = {BH_STORE_FAMILY_DB, volume};
    int result = 0;
    for (int i = 0; !result && i < (volume ? 2 : 1); i++) {
        struct bh_listing listing = {.id = ids[i], .stamp.author = ids[i]};
        g_array_append_val(catalog.listings, listing);
        struct bh_database *database =
            bh_database_new(pool, bh_database_path(directory, ids[i]), &listing);
        result = bh_database_create(database, error);
        bh_database_free(database);
    }
    return result ?: bh_catalog_write(directory, &catalog, error);
}

static int create_failure(struct bh_error *error, int code, const char *directory)
{
    return bh_fail(error, code, "cannot create %s: %s; check the disk and the permissions",
                   directory, g_strerror(-code));
}

int bh_store_create(struct bh_store_pool *pool, const char *directory, uint64_t volume,
                    struct bh_store **store, struct bh_error *error)
{
    g_autofree char *partial = partial_path(directory);
    int result = bh_store_erase(directory);
    if (!result && mkdir(partial, 0700))
        result = -errno;
    if (result)
        return create_failure(error, result, directory);
    result = create_databases(pool, partial, volume, error) ?: bh_journal_create(partial, 1, error);
    if (result)
        return result;
    result = rename(partial, directory) ? -errno : bh_files_sync_parent(directory);
    if (result)
        return create_failure(error, result, directory);
    return bh_store_open(pool, directory, store, error);
}

int bh_store_checkpoint(struct bh_store *store, const char *directory, struct bh_error *error)
{
    int result = bh_files_remove_tree(directory);
    if (!result && mkdir(directory, 0700))
        result = -errno;
    if (result)
        return create_failure(error, result, directory);
    BH_POOL_LOCKED(store->pool);
    /* A failed entry may be in some databases only. */
    if (store->torn)
        return bh_fail(error, -EIO, "the store %s has stopped; " BH_STORE_CURE, store->directory);
    g_auto(bh_catalog_t) catalog = bh_forks_catalog(store, false);
    for (guint i = 0; !result && i < catalog.listings->len; i++) {
        const struct bh_listing *listing = &g_array_index(catalog.listings, struct bh_listing, i);
        g_autofree char *path = bh_database_path(directory, listing->id);
        if (!listing->frozen)
            result = bh_database_copy(bh_store_find(store, listing->id), path, error);
    }
    return result ?: bh_catalog_write(directory, &catalog, error)
                         ?: bh_journal_create(directory, store->position.index + 1, error);
}

int bh_store_complete_checkpoint(const char *source, const char *directory, struct bh_error *error)
{
    g_auto(bh_catalog_t) catalog = {0};
    int result = bh_catalog_read(directory, &catalog, error);
    for (guint i = 0; !result && i < catalog.listings->len; i++) {
        const struct bh_listing *listing = &g_array_index(catalog.listings, struct bh_listing, i);
        g_autofree char *from = bh_database_path(source, listing->id);
        g_autofree char *path = bh_database_path(directory, listing->id);
        if (listing->frozen)
            result = bh_database_link(from, path, error);
    }
    return result;
}
