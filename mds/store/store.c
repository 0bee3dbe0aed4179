#include "mds/store/store.h"

#include "common/log.h"
#include "mds/store/database.h"
#include "mds/store/excerpt.h"
#include "mds/store/files.h"
#include "mds/store/journal.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/stat.h>

#define SEGMENT_BYTES (16U << 20)
#define IDLE_SEGMENT_BYTES (1U << 20)
#define OVERDUE_SEGMENT_BYTES (128U << 20) /* the flushes lag so far that writers must wait */

struct bh_store {
    char *directory;
    struct bh_store_pool *pool;
    struct bh_position position; /* of the databases; under the pool's lock */
    bool torn;                   /* likewise: the last entry could not be applied */
    bh_store_replay *replay;
    void *replay_context;
    struct bh_store_hook hook;
    bool refused; /* by the hook */
    struct bh_journal *journal;
    GPtrArray *databases; /* the family's first */
    bool unconfirmed;     /* damage to the last entry would pass for a torn tail */
    bool postponed;       /* the last roll or trim */
    bool stopped;
    struct bh_error failure;
};

static void unlock_at_exit(struct bh_store_pool **pool)
{
    bh_store_pool_unlock(*pool);
}

/* Until the end of the block. */
#define POOL_LOCKED(locked_pool)                                                                   \
    __attribute__((cleanup(unlock_at_exit))) struct bh_store_pool *locked = (locked_pool);         \
    bh_store_pool_lock(locked)

static struct bh_database *database_at(const struct bh_store *store, guint position)
{
    return store->databases->pdata[position];
}

static struct bh_database *find_database(const struct bh_store *store, uint64_t id)
{
    for (guint i = 0; i < store->databases->len; i++) {
        if (database_at(store, i)->id == id)
            return database_at(store, i);
    }
    return NULL;
}

/* The cause is in store->failure. */
static int halt(struct bh_store *store)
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
    return halt(store);
}

const char *bh_store_directory(const struct bh_store *store)
{
    return store->directory;
}

const char *bh_store_failure(const struct bh_store *store)
{
    return store->stopped ? store->failure.text : NULL;
}

static int apply_entry(void *context, const struct bh_journal_entry *entry, struct bh_error *error)
{
    struct bh_store *store = context;
    if (entry->type != BH_LOG_BATCH)
        return bh_fail(error, -EPROTONOSUPPORT, "entry %" PRIu64 " has the newer type %u",
                       entry->index, entry->type);
    POOL_LOCKED(store->pool);
    if (store->replay)
        store->replay(store->replay_context, store->position, entry->epoch, entry->payload);
    store->position = (struct bh_position){entry->index, entry->epoch};
    store->unconfirmed = entry->payload.length > 0;
    struct bh_slice rest = entry->payload;
    struct bh_slice writes;
    uint64_t id;
    int result;
    while ((result = bh_batch_next_section(&rest, &id, &writes)) > 0) {
        struct bh_database *database = find_database(store, id);
        if (!database)
            result = -EUCLEAN;
        else if (entry->index > database->applied)
            result = bh_database_apply(database, store->position, writes, error);
        if (result < 0)
            break;
    }
    store->torn = result < 0;
    if (result == -EUCLEAN)
        bh_error_set(error, "entry %" PRIu64 " is malformed", entry->index);
    return result;
}

/* Has every database record that it is level with the log, and write that out. */
static int flush_databases(struct bh_store *store, bool wait, struct bh_error *error)
{
    POOL_LOCKED(store->pool);
    for (guint i = 0; i < store->databases->len; i++) {
        if (bh_database_apply(database_at(store, i), store->position, (struct bh_slice){0},
                              error) ||
            bh_database_flush(database_at(store, i), wait, error))
            return -EIO;
    }
    return 0;
}

static bool has_old_segments(const struct bh_store *store)
{
    return bh_journal_first_index(store->journal) < bh_journal_segment_index(store->journal);
}

static int trim_if_flushed(struct bh_store *store, struct bh_error *error)
{
    POOL_LOCKED(store->pool);
    for (guint i = 0; i < store->databases->len; i++) {
        uint64_t flushed;
        if (bh_database_flushed(database_at(store, i), &flushed, error))
            return -EIO;
        if (flushed + 1 < bh_journal_segment_index(store->journal))
            return 0;
    }
    return bh_journal_trim(store->journal, error);
}

static int roll_or_trim(struct bh_store *store, bool overdue, struct bh_error *error)
{
    if (has_old_segments(store))
        return overdue && flush_databases(store, true, error) ? -EIO
                                                              : trim_if_flushed(store, error);
    int result = bh_journal_roll(store->journal, error);
    return result ? result : flush_databases(store, false, error);
}

static int bound_log(struct bh_store *store, uint64_t segment_bytes)
{
    uint64_t bytes = bh_journal_segment_bytes(store->journal);
    if (bytes < segment_bytes && !has_old_segments(store))
        return 0;
    bool overdue = bytes >= OVERDUE_SEGMENT_BYTES;
    struct bh_error error;
    int result = roll_or_trim(store, overdue, &error);
    if (result && (result != -EAGAIN || overdue))
        return bh_fail(&store->failure, -EIO, "%s", error.text);
    if (result && !store->postponed)
        bh_log_warning("%s; this will be tried again", error.text);
    store->postponed = result != 0;
    return 0;
}

static int check_databases(const struct bh_store *store, uint64_t first_index, uint64_t last_index,
                           struct bh_error *error)
{
    for (guint i = 0; i < store->databases->len; i++) {
        const struct bh_database *database = database_at(store, i);
        if (database->applied + 1 < first_index || database->applied > last_index)
            return bh_fail(error, -EIO,
                           "the database %s stands at entry %" PRIu64
                           ", which its log does not reach; " BH_STORE_CURE,
                           database->path, database->applied);
    }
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
    store->position.index = UINT64_MAX;
    for (guint i = 0; i < store->databases->len; i++) {
        const struct bh_database *database = database_at(store, i);
        if (database->applied < store->position.index)
            store->position = (struct bh_position){database->applied, database->epoch};
    }
    uint64_t applied = store->position.index;
    g_clear_pointer(&store->journal, bh_journal_close);
    int result = bh_journal_open(store->directory, applied, visit, store, &store->journal, error);
    return result ? result
                  : check_databases(store, bh_journal_first_index(store->journal),
                                    bh_journal_last_index(store->journal), error);
}

static int add_database(struct bh_store *store, struct bh_store_pool *pool, uint64_t id,
                        struct bh_error *error)
{
    struct bh_database *database = bh_database_new(pool, store->directory, id);
    g_ptr_array_add(store->databases, database);
    return bh_database_load(database, error);
}

static int recover(struct bh_store *store, struct bh_store_pool *pool, struct bh_error *error)
{
    int result = add_database(store, pool, BH_STORE_FAMILY_DB, error);
    if (!result && database_at(store, 0)->volume)
        result = add_database(store, pool, database_at(store, 0)->volume, error);
    /* A dry run first, so that a damaged store is left exactly as it was found. */
    if (!result)
        result = open_log(store, pass_entry, error);
    if (!result)
        result = open_log(store, apply_entry, error);
    if (!result)
        result = bh_journal_cut_tail(store->journal, error);
    if (!result && has_old_segments(store))
        result = flush_databases(store, true, error) ? -EIO : trim_if_flushed(store, error);
    return result;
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
    POOL_LOCKED(pool);
    struct stat status;
    if (stat(directory, &status) && errno == ENOENT)
        return bh_fail(error, -ENOENT, "the store %s is missing; " BH_STORE_CURE, directory);
    struct bh_store *opened = g_new0(struct bh_store, 1);
    opened->directory = g_strdup(directory);
    opened->databases = g_ptr_array_new();
    opened->pool = pool;
    opened->replay = replay;
    opened->replay_context = context;
    int result = recover(opened, pool, error);
    opened->replay = NULL;
    if (result)
        bh_store_close(opened);
    else
        *store = opened;
    return result;
}

void bh_store_empty_log(struct bh_store *store)
{
    struct bh_journal *journal = store->journal;
    if (store->stopped || bh_journal_last_index(journal) < bh_journal_first_index(journal))
        return;
    struct bh_error *error = &store->failure;
    bool has_entries = bh_journal_last_index(journal) >= bh_journal_segment_index(journal);
    store->unconfirmed = false;
    if (flush_databases(store, true, error) || (has_entries && bh_journal_roll(journal, error)) ||
        trim_if_flushed(store, error))
        halt(store);
}

void bh_store_close(struct bh_store *store)
{
    if (!store)
        return;
    POOL_LOCKED(store->pool);
    for (guint i = 0; i < store->databases->len; i++)
        bh_database_free(database_at(store, i));
    g_ptr_array_unref(store->databases);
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

static int create_database(struct bh_store_pool *pool, const char *directory, uint64_t id,
                           uint64_t volume, struct bh_error *error)
{
    POOL_LOCKED(pool);
    struct bh_database *database = bh_database_new(pool, directory, id);
    int result = bh_database_create(database, volume, error);
    bh_database_free(database);
    return result;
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
    result = create_database(pool, partial, BH_STORE_FAMILY_DB, volume, error);
    if (!result && volume)
        result = create_database(pool, partial, volume, 0, error);
    if (!result)
        result = bh_journal_create(partial, 1, error);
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
    POOL_LOCKED(store->pool);
    /* A failed entry may be in some databases only. */
    if (store->torn)
        return bh_fail(error, -EIO, "the store %s has stopped; " BH_STORE_CURE, store->directory);
    result = flush_databases(store, false, error);
    for (guint i = 0; !result && i < store->databases->len; i++)
        result = bh_database_checkpoint(database_at(store, i), directory, error);
    if (!result)
        result = bh_journal_create(directory, store->position.index + 1, error);
    if (!result && bh_files_sync_parent(directory))
        result = create_failure(error, -EIO, directory);
    return result;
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
    POOL_LOCKED(store->pool);
    struct bh_store_cursor *made = g_new0(struct bh_store_cursor, 1);
    made->pool = store->pool;
    for (guint i = 0; i < store->databases->len; i++) {
        struct bh_database_walk *walk = bh_database_walk_new(database_at(store, i), error);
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
    POOL_LOCKED(cursor->pool);
    while (cursor->walks.length)
        bh_database_walk_free(g_queue_pop_head(&cursor->walks));
    g_free(cursor);
}

int bh_store_cursor_next(struct bh_store_cursor *cursor, uint64_t *database, struct bh_slice *key,
                         struct bh_slice *value, struct bh_error *error)
{
    POOL_LOCKED(cursor->pool);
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

struct bh_position bh_store_position(const struct bh_store *store)
{
    return store->position;
}

bool bh_store_has(const struct bh_store *store, uint64_t database)
{
    return find_database(store, database);
}

static struct bh_database *known_database(const struct bh_store *store, uint64_t id)
{
    struct bh_database *database = find_database(store, id);
    bh_assert(database);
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
    POOL_LOCKED(store->pool);
    struct bh_database *known = known_database(store, database);
    const struct bh_excerpt *excerpt = find_excerpt(known, key, (struct bh_slice){0});
    int result = excerpt ? bh_excerpt_get(excerpt, key, value)
                         : bh_database_get(known, key, value, &store->failure);
    return result == -EIO ? halt(store) : result;
}

int bh_store_scan(struct bh_store *store, uint64_t database, struct bh_slice from,
                  struct bh_slice to, bh_store_visit *visit, void *context)
{
    if (store->stopped)
        return -EIO;
    POOL_LOCKED(store->pool);
    struct bh_database *known = known_database(store, database);
    const struct bh_excerpt *excerpt = to.length ? find_excerpt(known, from, to) : NULL;
    int result = excerpt ? bh_excerpt_scan(excerpt, from, to, visit, context)
                         : bh_database_scan(known, from, to, visit, context, &store->failure);
    /* A visitor's own error is not the store's. */
    return store->failure.text[0] ? halt(store) : result;
}

int bh_store_preload(struct bh_store *store, uint64_t database, struct bh_slice from,
                     struct bh_slice to, size_t max_pairs)
{
    POOL_LOCKED(store->pool);
    struct bh_excerpt *excerpt = bh_excerpt_new(from, to, max_pairs);
    int result = bh_store_scan(store, database, from, to, bh_excerpt_add, excerpt);
    struct bh_database *known = known_database(store, database);
    known->excerpts = g_slist_prepend(known->excerpts, excerpt);
    return MIN(result, 0);
}

void bh_store_end_preloads(struct bh_store *store, uint64_t database)
{
    POOL_LOCKED(store->pool);
    g_slist_free_full(g_steal_pointer(&known_database(store, database)->excerpts),
                      (GDestroyNotify)bh_excerpt_free);
}

static void add_write(struct bh_store *store, uint64_t id, const struct bh_write *write)
{
    struct bh_database *database = known_database(store, id);
    bh_assert(write->key.length && write->key.length <= BH_STORE_KEY_MAX_BYTES);
    bh_assert(write->value.length <= BH_STORE_VALUE_MAX_BYTES && !database->scans &&
              !database->excerpts);
    if (!store->stopped)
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

void bh_store_commit(struct bh_store *store)
{
    for (guint i = 0; i < store->databases->len; i++)
        bh_overlay_commit(&database_at(store, i)->overlay);
}

void bh_store_rollback(struct bh_store *store)
{
    for (guint i = 0; i < store->databases->len; i++)
        bh_overlay_rollback(&database_at(store, i)->overlay);
}

size_t bh_store_pending_bytes(const struct bh_store *store)
{
    size_t bytes = 0;
    for (guint i = 0; i < store->databases->len; i++)
        bytes += database_at(store, i)->overlay.bytes;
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
    return apply_entry(store, &entry, &store->failure);
}

static GByteArray *drain_overlays(struct bh_store *store)
{
    GByteArray *bytes = bh_journal_new_entry();
    for (guint i = 0; i < store->databases->len; i++)
        bh_overlay_drain(&database_at(store, i)->overlay, database_at(store, i)->id, bytes);
    return bytes;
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
    if (log_and_apply(store) || bound_log(store, SEGMENT_BYTES))
        return halt(store);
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
    return log_entry(store, epoch, bytes) || bound_log(store, SEGMENT_BYTES) ? halt(store) : 0;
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
    if ((store->unconfirmed && log_and_apply(store)) || bound_log(store, IDLE_SEGMENT_BYTES)) {
        halt(store);
        return false;
    }
    return has_old_segments(store) ||
           bh_journal_segment_bytes(store->journal) >= IDLE_SEGMENT_BYTES;
}

/* PLACEHOLDER */
void bh_store_fork(struct bh_store *store, uint64_t source G_GNUC_UNUSED,
                   uint64_t copy G_GNUC_UNUSED, bool frozen G_GNUC_UNUSED)
{
    bh_store_stop(store, "forks are not built");
}

void bh_store_drop(struct bh_store *store, uint64_t database G_GNUC_UNUSED)
{
    bh_store_stop(store, "forks are not built");
}
