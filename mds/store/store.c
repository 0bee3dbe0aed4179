#include "mds/store/state.h"

#include "common/log.h"
#include "mds/store/excerpt.h"

#include <endian.h>
#include <inttypes.h>

#define SEGMENT_BYTES (16U << 20)
#define IDLE_SEGMENT_BYTES (1U << 20)

int bh_store_halt(struct bh_store *store)
{
    if (store->stopped)
        return -EIO;
    bh_log_error("%s", store->failure.text);
    store->stopped = true;
    if (store->hook.failed)
        store->hook.failed(store->hook.context);
    return -EIO;
}

int bh_store_stop(struct bh_store *store, const char *cause)
{
    if (!store->stopped)
        bh_error_set(&store->failure, "the store %s is damaged: %s; " BH_STORE_CURE,
                     store->directory, cause);
    return bh_store_halt(store);
}

const char *bh_store_directory(const struct bh_store *store)
{
    return store->directory;
}

const char *bh_store_failure(const struct bh_store *store)
{
    return store->stopped ? store->failure.text : NULL;
}

static int apply_section(struct bh_store *store, uint64_t index, uint64_t id,
                         struct bh_slice writes, struct bh_error *error)
{
    /* In a replay, the catalog may show later entries already. */
    bool is_listed = index <= store->changed;
    if (id == BH_BATCH_CATALOG)
        return is_listed ? 0 : bh_forks_apply(store, index, writes, error);
    struct bh_database *database = bh_store_find(store, id);
    if (!database || database->frozen)
        return !database && is_listed ? 0 : -EUCLEAN;
    if (index <= database->stamp.applied)
        return 0;
    bh_cursors_preserve(store, database);
    g_hash_table_add(store->unflushed, database);
    return bh_database_apply(database, index, writes, error);
}

int bh_store_apply(void *context, const struct bh_journal_entry *entry, struct bh_error *error)
{
    struct bh_store *store = context;
    if (entry->type != BH_LOG_BATCH)
        return bh_fail(error, -EPROTONOSUPPORT, "entry %" PRIu64 " has the newer type %u",
                       entry->index, entry->type);
    BH_POOL_LOCKED(store->pool);
    if (store->replay)
        store->replay(store->replay_context, store->position, entry->epoch, entry->payload);
    store->position = (struct bh_position){entry->index, entry->epoch};
    store->unconfirmed = entry->payload.length > 0;
    struct bh_slice rest = entry->payload;
    struct bh_slice writes;
    uint64_t id;
    int result;
    while ((result = bh_batch_next_section(&rest, &id, &writes)) > 0) {
        result = id == BH_BATCH_CATALOG && rest.length
                     ? -EUCLEAN
                     : apply_section(store, entry->index, id, writes, error);
        if (result < 0)
            break;
    }
    store->torn = result < 0;
    if (result == -EUCLEAN)
        bh_error_set(error, "entry %" PRIu64 " is malformed", entry->index);
    return result;
}

struct bh_position bh_store_position(const struct bh_store *store)
{
    return store->position;
}

bool bh_store_has(const struct bh_store *store, uint64_t database)
{
    return bh_store_find(store, database);
}

/* NULL if the sync that was to make it has failed. */
static struct bh_database *known_database(const struct bh_store *store, uint64_t id)
{
    struct bh_database *database = bh_store_find(store, id);
    bh_assert(database || store->stopped || store->refused);
    return database;
}

static const struct bh_excerpt *find_excerpt(const struct bh_database *database,
                                             struct bh_slice from, struct bh_slice to)
{
    for (const GSList *link = database->excerpts; link; link = link->next)
        if (bh_excerpt_covers(link->data, from, to))
            return link->data;
    return NULL;
}

int bh_store_get(struct bh_store *store, uint64_t database, struct bh_slice key, GBytes **value)
{
    bh_assert(key.length);
    if (store->stopped)
        return -EIO;
    BH_POOL_LOCKED(store->pool);
    struct bh_database *known = known_database(store, database);
    if (!known)
        return -EIO;
    const struct bh_excerpt *excerpt = find_excerpt(known, key, (struct bh_slice){0});
    int result = excerpt ? bh_excerpt_get(excerpt, key, value)
                         : bh_database_get(known, key, value, &store->failure);
    return result == -EIO ? bh_store_halt(store) : result;
}

int bh_store_scan(struct bh_store *store, uint64_t database, struct bh_slice from,
                  struct bh_slice to, bh_store_visit *visit, void *context)
{
    if (store->stopped)
        return -EIO;
    BH_POOL_LOCKED(store->pool);
    struct bh_database *known = known_database(store, database);
    if (!known)
        return -EIO;
    const struct bh_excerpt *excerpt = to.length ? find_excerpt(known, from, to) : NULL;
    int result = excerpt ? bh_excerpt_scan(excerpt, from, to, visit, context)
                         : bh_database_scan(known, from, to, visit, context, &store->failure);
    /* A visitor's own error is not the store's. */
    return store->failure.text[0] ? bh_store_halt(store) : result;
}

int bh_store_preload(struct bh_store *store, uint64_t database, struct bh_slice from,
                     struct bh_slice to, size_t max_pairs)
{
    BH_POOL_LOCKED(store->pool);
    struct bh_database *known = known_database(store, database);
    if (!known)
        return -EIO;
    struct bh_excerpt *excerpt = bh_excerpt_new(from, to, max_pairs);
    int result = bh_store_scan(store, database, from, to, bh_excerpt_add, excerpt);
    known->excerpts = g_slist_prepend(known->excerpts, excerpt);
    return MIN(result, 0);
}

void bh_store_end_preloads(struct bh_store *store, uint64_t database)
{
    BH_POOL_LOCKED(store->pool);
    struct bh_database *known = known_database(store, database);
    if (known)
        g_slist_free_full(g_steal_pointer(&known->excerpts), (GDestroyNotify)bh_excerpt_free);
}

static void add_write(struct bh_store *store, uint64_t id, const struct bh_write *write)
{
    struct bh_database *database = known_database(store, id);
    bh_assert(write->key.length && write->key.length <= BH_STORE_KEY_MAX_BYTES);
    bh_assert(write->value.length <= BH_STORE_VALUE_MAX_BYTES);
    if (!database || store->stopped)
        return;
    bh_assert(!database->frozen && !database->scans && !database->excerpts);
    if (!database->touched)
        g_ptr_array_add(store->touched, database);
    database->touched = true;
    bh_overlay_add(&database->overlay, write);
}

void bh_store_put(struct bh_store *store, uint64_t database, struct bh_slice key,
                  struct bh_slice value)
{
    add_write(store, database, &(struct bh_write){.key = key, .value = value});
}

void bh_store_delete(struct bh_store *store, uint64_t database, struct bh_slice key)
{
    add_write(store, database, &(struct bh_write){.key = key, .deletes = true});
}

void bh_store_fork(struct bh_store *store, uint64_t source, uint64_t copy, bool frozen)
{
    bh_assert(source != BH_STORE_FAMILY_DB && copy != BH_BATCH_CATALOG);
    __le64 key = htole64(copy);
    struct bh_batch_fork order = {.source = htole64(source),
                                  .flags = htole32(frozen ? BH_DATABASE_FROZEN : 0)};
    bh_batch_add(store->orders,
                 &(struct bh_write){.key = {&key, sizeof key}, .value = {&order, sizeof order}});
}

void bh_store_drop(struct bh_store *store, uint64_t database)
{
    bh_assert(database != BH_STORE_FAMILY_DB);
    __le64 key = htole64(database);
    bh_batch_add(store->orders, &(struct bh_write){.key = {&key, sizeof key}, .deletes = true});
}

static struct bh_database *touched_at(const struct bh_store *store, guint position)
{
    return store->touched->pdata[position];
}

void bh_store_commit(struct bh_store *store)
{
    for (guint i = 0; i < store->touched->len; i++)
        bh_overlay_commit(&touched_at(store, i)->overlay);
    store->orders_committed = store->orders->len;
}

void bh_store_rollback(struct bh_store *store)
{
    for (guint i = 0; i < store->touched->len; i++)
        bh_overlay_rollback(&touched_at(store, i)->overlay);
    g_byte_array_set_size(store->orders, store->orders_committed);
}

size_t bh_store_pending_bytes(const struct bh_store *store)
{
    size_t bytes = store->orders->len;
    for (guint i = 0; i < store->touched->len; i++)
        bytes += touched_at(store, i)->overlay.bytes;
    return bytes;
}

/* `bytes` is from bh_journal_new_entry. */
static int log_entry(struct bh_store *store, uint64_t epoch, GByteArray *bytes)
{
    const size_t header_bytes = sizeof(struct bh_log_entry_header);
    size_t payload_bytes = bytes->len - header_bytes;
    if (store->hook.writing)
        store->hook.writing(store->hook.context,
                            (struct bh_slice){bytes->data + header_bytes, payload_bytes});
    if (bh_journal_append(store->journal, epoch, BH_LOG_BATCH, bytes, &store->failure))
        return -EIO;
    struct bh_journal_entry entry = {.index = bh_journal_last_index(store->journal),
                                     .epoch = epoch,
                                     .type = BH_LOG_BATCH,
                                     .payload = {bytes->data + header_bytes, payload_bytes}};
    return bh_store_apply(store, &entry, &store->failure);
}

static GByteArray *drain_overlays(struct bh_store *store)
{
    GByteArray *bytes = bh_journal_new_entry();
    for (guint i = 0; i < store->touched->len; i++) {
        struct bh_database *database = touched_at(store, i);
        bh_overlay_drain(&database->overlay, database->id, bytes);
        database->touched = false;
    }
    g_ptr_array_set_size(store->touched, 0);
    bh_assert(store->orders_committed == store->orders->len);
    if (store->orders->len) {
        size_t start = bh_batch_begin_section(bytes, BH_BATCH_CATALOG);
        g_byte_array_append(bytes, store->orders->data, store->orders->len);
        bh_batch_end_section(bytes, start);
    }
    g_byte_array_set_size(store->orders, store->orders_committed = 0);
    return bytes;
}

/* What follows each entry. */
static int keep_house(struct bh_store *store, uint64_t segment_bytes)
{
    bh_store_sweep(store);
    return bh_trim_bound_log(store, segment_bytes);
}

static int log_and_apply(struct bh_store *store)
{
    g_autoptr(GByteArray) bytes = drain_overlays(store);
    return log_entry(store, store->hook.epoch, bytes);
}

int bh_store_sync(struct bh_store *store)
{
    if (store->stopped || store->refused)
        return store->stopped ? -EIO : -EREMOTE;
    if (!bh_store_pending_bytes(store))
        return 0;
    if (log_and_apply(store) || keep_house(store, SEGMENT_BYTES))
        return bh_store_halt(store);
    store->refused = store->hook.synced && !store->hook.synced(store->hook.context);
    return store->refused ? -EREMOTE : 0;
}

int bh_store_take(struct bh_store *store, uint64_t epoch, struct bh_slice payload)
{
    bh_assert(!store->hook.epoch && !bh_store_pending_bytes(store));
    if (store->stopped)
        return -EIO;
    g_autoptr(GByteArray) bytes =
        g_byte_array_append(bh_journal_new_entry(), payload.data, (guint)payload.length);
    return log_entry(store, epoch, bytes) || keep_house(store, SEGMENT_BYTES) ? bh_store_halt(store)
                                                                              : 0;
}

void bh_store_set_hook(struct bh_store *store, struct bh_store_hook hook)
{
    bh_store_rollback(store);
    g_byte_array_unref(drain_overlays(store));
    store->hook = hook;
    store->refused = false;
}

bool bh_store_tidy(struct bh_store *store)
{
    if (store->stopped)
        return false;
    bh_assert(!bh_store_pending_bytes(store));
    if ((store->unconfirmed && log_and_apply(store)) || keep_house(store, IDLE_SEGMENT_BYTES)) {
        bh_store_halt(store);
        return false;
    }
    return bh_trim_has_old_segments(store) || store->trash.length ||
           bh_journal_segment_bytes(store->journal) >= IDLE_SEGMENT_BYTES;
}
