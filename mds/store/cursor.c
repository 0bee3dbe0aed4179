#include "mds/store/cursor.h"

#include "common/order.h"
#include "mds/store/state.h"

#define STEP_KEYS 32768
#define OPENING_KEYS 2048 /* what it may cost to start on a database */

struct view {
    struct bh_listing listing;
    struct view *base;
    const struct view *last_use; /* the last that is read with its help */
    struct bh_database *copy;    /* NULL while the store's own is still the same */
};

struct bh_store_cursor {
    struct bh_store *store;
    struct view *views; /* by id */
    size_t count;
    struct view *current;
    GByteArray *after; /* the last key of that one which has been dealt with */
    struct bh_error failure;
};

static struct view *find_view(const struct bh_store_cursor *cursor, uint64_t id)
{
    return bsearch(&id, cursor->views, cursor->count, sizeof *cursor->views, bh_compare_u64);
}

int bh_store_cursor_new(struct bh_store *store, struct bh_store_cursor **cursor,
                        struct bh_error *error)
{
    if (store->stopped)
        return bh_fail(error, -EIO, "%s", store->failure.text);
    bh_assert(!bh_store_pending_bytes(store));
    BH_POOL_LOCKED(store->pool);
    g_auto(bh_catalog_t) catalog = bh_forks_catalog(store, false);
    struct bh_store_cursor *made = g_new0(struct bh_store_cursor, 1);
    made->store = store;
    made->count = catalog.listings->len;
    made->current = made->views = g_new0(struct view, made->count);
    made->after = g_byte_array_new();
    for (size_t i = 0; i < made->count; i++)
        made->views[i].listing = g_array_index(catalog.listings, struct bh_listing, i);
    for (struct view *view = made->views; view < made->views + made->count; view++) {
        view->base = view->listing.base ? find_view(made, view->listing.base) : NULL;
        view->last_use = view;
        if (view->base)
            view->base->last_use = view;
    }
    store->cursors = g_slist_prepend(store->cursors, made);
    *cursor = made;
    return 0;
}

void bh_store_cursor_free(struct bh_store_cursor *cursor)
{
    struct bh_store *store = cursor->store;
    BH_POOL_LOCKED(store->pool);
    store->cursors = g_slist_remove(store->cursors, cursor);
    for (const struct view *view = cursor->views; view < cursor->views + cursor->count; view++) {
        if (view->copy) {
            g_queue_push_tail(&store->trash, g_strdup(view->copy->path));
            bh_database_free(view->copy);
        }
    }
    bh_store_sweep(store);
    g_byte_array_unref(cursor->after);
    g_free(cursor->views);
    g_free(cursor);
}

GArray *bh_store_cursor_layers(const struct bh_store_cursor *cursor)
{
    GArray *layers = g_array_new(FALSE, FALSE, sizeof(struct bh_layer));
    for (const struct view *view = cursor->views + 1; view < cursor->views + cursor->count;
         view++) {
        struct bh_layer layer = {.database = view->listing.id,
                                 .base = view->base ? view->base->listing.id : 0,
                                 .frozen = view->listing.frozen};
        g_array_append_val(layers, layer);
    }
    return layers;
}

void bh_cursors_preserve(struct bh_store *store, struct bh_database *database)
{
    for (const GSList *link = store->cursors; link; link = link->next) {
        struct bh_store_cursor *cursor = link->data;
        struct view *view = find_view(cursor, database->id);
        if (!view || view->copy || view->last_use < cursor->current || cursor->failure.text[0])
            continue;
        struct bh_listing listing = view->listing;
        listing.frozen = true;
        view->copy = bh_database_new(store->pool, bh_trash_new_path(store), &listing);
        bh_database_copy(database, view->copy->path, &cursor->failure);
    }
}

static int start_walk(struct bh_store_cursor *cursor, const struct view *view,
                      struct bh_database_walk *walk)
{
    return bh_database_walk_start(
        walk, view->copy ?: bh_store_find(cursor->store, view->listing.id),
        (struct bh_slice){cursor->after->data, cursor->after->len}, &cursor->failure);
}

struct step {
    bh_store_cursor_visit *visit;
    void *context;
    int keys_left;
    struct bh_database_walk own;
    struct bh_database_walk base;
};

/* 1 if the step ended first, 0 at the end of both walks, or -EIO. */
static int compare_walks(struct bh_store_cursor *cursor, struct step *step)
{
    struct bh_database_walk *own = &step->own;
    struct bh_database_walk *base = &step->base;
    while (own->has_pair || base->has_pair) {
        int order = own->has_pair ? -1 : 1;
        if (own->has_pair && base->has_pair)
            order = bh_slice_compare(own->pair.key, base->pair.key);
        struct bh_write write =
            order <= 0 ? own->pair : (struct bh_write){.key = base->pair.key, .deletes = true};
        bool differs = order || bh_slice_compare(write.value, base->pair.value);
        if ((differs && !step->visit(step->context, cursor->current->listing.id, &write)) ||
            --step->keys_left <= 0) {
            g_byte_array_append(g_byte_array_set_size(cursor->after, 0), write.key.data,
                                write.key.length);
            return 1;
        }
        if ((order <= 0 && bh_database_walk_step(own, &cursor->failure)) ||
            (order >= 0 && bh_database_walk_step(base, &cursor->failure)))
            return -EIO;
    }
    return 0;
}

static int read_view(struct bh_store_cursor *cursor, struct step *step)
{
    const struct view *view = cursor->current;
    if (view->base && bh_stamp_same(view->listing.stamp, view->base->listing.stamp))
        return 0;
    step->keys_left -= OPENING_KEYS;
    step->own = step->base = (struct bh_database_walk){0};
    int result = start_walk(cursor, view, &step->own);
    if (!result && view->base)
        result = start_walk(cursor, view->base, &step->base);
    if (!result)
        result = compare_walks(cursor, step);
    bh_database_walk_end(&step->own);
    bh_database_walk_end(&step->base);
    return result;
}

int bh_store_cursor_step(struct bh_store_cursor *cursor, bh_store_cursor_visit *visit,
                         void *context, struct bh_error *error)
{
    BH_POOL_LOCKED(cursor->store->pool);
    struct step step = {.visit = visit, .context = context, .keys_left = STEP_KEYS};
    int result = cursor->failure.text[0] ? -EIO : 0;
    while (!result && cursor->current < cursor->views + cursor->count) {
        result = read_view(cursor, &step);
        if (!result) {
            cursor->current++;
            g_byte_array_set_size(cursor->after, 0);
        }
    }
    return result < 0 ? bh_fail(error, result, "%s", cursor->failure.text) : result;
}
