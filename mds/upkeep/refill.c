#include "mds/upkeep/refill.h"

#define SYNC_BYTES (8U << 20)
#define OPEN_DATABASES 4
#define EMPTY_DATABASE (UINT64_C(1) << 63) /* no image has an id from here on */

struct bh_store_pool *bh_refill_pool_new(void)
{
    struct bh_store_pool *pool = bh_store_pool_new(OPEN_DATABASES);
    bh_store_pool_compact_rarely(pool);
    return pool;
}

static int flush(struct bh_store *store)
{
    bh_store_commit(store);
    return bh_store_sync(store);
}

static int copy_pairs(struct bh_store *store, const struct bh_image *image, uint64_t from,
                      uint64_t to)
{
    int result = 0;
    struct bh_image_pair pair;
    for (bool found = bh_image_seek(image, from, (struct bh_slice){0}, &pair);
         found && pair.database == from && !result; found = bh_image_next(image, &pair)) {
        if (pair.deletes)
            bh_store_delete(store, to, pair.key);
        else
            bh_store_put(store, to, pair.key, pair.value);
        if (bh_store_pending_bytes(store) > SYNC_BYTES)
            result = flush(store);
    }
    return result;
}

/* Each is forked from a draft, which goes on to become the next, so that they share their files. */
static int build_members(struct bh_store *store, const struct bh_image *image)
{
    const GPtrArray *descent = bh_image_descent(image);
    uint64_t draft = EMPTY_DATABASE;
    int result = 0;
    for (guint i = 0; !result && i < descent->len; i++) {
        const struct bh_layer *layer = descent->pdata[i];
        const struct bh_layer *last = i ? descent->pdata[i - 1] : NULL;
        if (!last || !last->frozen || last->database != layer->base) {
            if (last)
                bh_store_drop(store, draft);
            bh_store_fork(store, layer->base ?: EMPTY_DATABASE, ++draft, false);
        }
        result = flush(store) ?: copy_pairs(store, image, layer->database, draft);
        bh_store_fork(store, draft, layer->database, layer->frozen);
    }
    bh_store_drop(store, draft);
    bh_store_drop(store, EMPTY_DATABASE);
    return result ?: flush(store);
}

int bh_refill(struct bh_store_pool *pool, const struct bh_image *image, const char *path,
              struct bh_store **store, struct bh_error *error)
{
    bool has_members = bh_image_layers(image)->len;
    int result = bh_store_create(pool, path, has_members ? EMPTY_DATABASE : 0, store, error);
    if (result)
        return result;
    if ((has_members && build_members(*store, image)) ||
        copy_pairs(*store, image, BH_STORE_FAMILY_DB, BH_STORE_FAMILY_DB) || flush(*store))
        return bh_fail(error, -EIO, "%s", bh_store_failure(*store));
    while (bh_store_sweep(*store))
        continue;
    return 0;
}
