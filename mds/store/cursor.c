/* Reading a whole store as it was at one moment. */
#include "mds/store/state.h"

void bh_cursors_preserve(struct bh_store *store G_GNUC_UNUSED,
                         struct bh_database *database G_GNUC_UNUSED)
{
}

struct bh_store_cursor {
    struct bh_store_pool *pool;
    GQueue walks; /* one for each database that is left */
};

int bh_store_cursor_new(struct bh_store *store, struct bh_store_cursor **cursor,
                        struct bh_error *error)
{
    if (store->stopped)
        return bh_fail(error, -EIO, "%s", store->failure.text);
    bh_assert(!bh_store_pending_bytes(store));
    BH_POOL_LOCKED(store->pool);
    struct bh_store_cursor *made = g_new0(struct bh_store_cursor, 1);
    made->pool = store->pool;
    g_auto(bh_catalog_t) catalog = bh_forks_catalog(store, false);
    for (guint i = 0; i < catalog.listings->len; i++) {
        struct bh_database_walk *walk = bh_database_walk_new(
            bh_store_find(store, g_array_index(catalog.listings, struct bh_listing, i).id), error);
        if (!walk) {
            bh_store_cursor_free(made);
            return -EIO;
        }
        g_queue_push_tail(&made->walks, walk);
    }
    *cursor = made;
    return 0;
}

void bh_store_cursor_free(struct bh_store_cursor *cursor)
{
    BH_POOL_LOCKED(cursor->pool);
    while (cursor->walks.length)
        bh_database_walk_free(g_queue_pop_head(&cursor->walks));
    g_free(cursor);
}

int bh_store_cursor_next(struct bh_store_cursor *cursor, uint64_t *database, struct bh_slice *key,
                         struct bh_slice *value, struct bh_error *error)
{
    BH_POOL_LOCKED(cursor->pool);
    for (struct bh_database_walk *walk; (walk = g_queue_peek_head(&cursor->walks));) {
        struct bh_write pair = {0};
        int result = bh_database_walk_next(walk, &pair, error);
        *database = walk->database->id;
        *key = pair.key;
        *value = pair.value;
        if (result)
            return result;
        bh_database_walk_free(g_queue_pop_head(&cursor->walks));
    }
    return 0;
}
