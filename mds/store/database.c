#include "mds/store/database.h"

#include "mds/store/format.h"

#include <dirent.h>
#include <endian.h>
#include <fcntl.h>
#include <inttypes.h>
#include <sys/stat.h>
#include <unistd.h>

#define BLOCK_CACHE_BYTES (128 << 20)
#define RARE_COMPACTION_FILES 40
#define PERSISTED_TIER 2 /* rocksdb::kPersistedTier: reads skip the memtables */

/*
 * A write never waits for compaction, only for a flush of one small memtable: the thread serves
 * other families too. Each fork flushes, and every fourth flush rewrites the base level, of which
 * the next snapshot then keeps a copy: so that level is small.
 */
static const char tuning[] =
    "write_buffer_size=8388608;arena_block_size=65536;max_write_buffer_number=3;"
    "level0_slowdown_writes_trigger=100000;level0_stop_writes_trigger=100000;"
    "soft_pending_compaction_bytes_limit=0;hard_pending_compaction_bytes_limit=0;"
    "level_compaction_dynamic_level_bytes=true;max_bytes_for_level_base=16777216;"
    "target_file_size_base=33554432;compression=kLZ4Compression;"
    "allow_fallocate=false;manifest_preallocation_size=0;max_manifest_file_size=1048576;"
    "max_open_files=256;table_cache_numshardbits=0;max_file_opening_threads=1;"
    "max_background_jobs=4;allow_concurrent_memtable_write=false;"
    "info_log_level=ERROR_LEVEL;keep_log_file_num=1;max_log_file_size=1048576;"
    "stats_dump_period_sec=0;stats_persist_period_sec=0";

struct bh_store_pool {
    GRecMutex lock;
    uint32_t max_open;
    GQueue open; /* of databases, the least recently used first */
    rocksdb_options_t *options;
    rocksdb_writeoptions_t *unlogged;
    rocksdb_readoptions_t *latest;
    rocksdb_readoptions_t *persisted;
};

static GMutex cache_lock;
static rocksdb_cache_t *block_cache; /* cache_lock */
static uint32_t pool_count;          /* cache_lock */

static rocksdb_options_t *new_options(rocksdb_cache_t *cache)
{
    rocksdb_options_t *defaults = rocksdb_options_create();
    rocksdb_options_t *options = rocksdb_options_create();
    char *failure = NULL;
    rocksdb_get_options_from_string(defaults, tuning, options, &failure);
    bh_assert(!failure);
    rocksdb_options_destroy(defaults);

    rocksdb_block_based_table_options_t *table = rocksdb_block_based_options_create();
    rocksdb_block_based_options_set_block_cache(table, cache);
    rocksdb_block_based_options_set_filter_policy(table,
                                                  rocksdb_filterpolicy_create_bloom_full(10));
    rocksdb_block_based_options_set_cache_index_and_filter_blocks(table, 1);
    rocksdb_block_based_options_set_pin_l0_filter_and_index_blocks_in_cache(table, 1);
    rocksdb_options_set_block_based_table_factory(options, table);
    rocksdb_block_based_options_destroy(table);
    /* Compact runs of tombstones away soon, since scans must step over them. */
    rocksdb_options_add_compact_on_deletion_collector_factory(options, 8192, 4096);
    return options;
}

struct bh_store_pool *bh_store_pool_new(uint32_t max_open_databases)
{
    g_mutex_lock(&cache_lock);
    if (!pool_count++) {
        rocksdb_lru_cache_options_t *options = rocksdb_lru_cache_options_create();
        rocksdb_lru_cache_options_set_capacity(options, BLOCK_CACHE_BYTES);
        /* Few shards, so that each has room for a large file's filter. */
        rocksdb_lru_cache_options_set_num_shard_bits(options, 3);
        block_cache = rocksdb_cache_create_lru_opts(options);
        rocksdb_lru_cache_options_destroy(options);
    }
    rocksdb_cache_t *cache = block_cache;
    g_mutex_unlock(&cache_lock);

    struct bh_store_pool *pool = g_new0(struct bh_store_pool, 1);
    g_rec_mutex_init(&pool->lock);
    pool->max_open = max_open_databases;
    pool->options = new_options(cache);
    pool->unlogged = rocksdb_writeoptions_create();
    rocksdb_writeoptions_disable_WAL(pool->unlogged, 1);
    pool->latest = rocksdb_readoptions_create();
    pool->persisted = rocksdb_readoptions_create();
    rocksdb_readoptions_set_read_tier(pool->persisted, PERSISTED_TIER);
    return pool;
}

void bh_store_pool_compact_rarely(struct bh_store_pool *pool)
{
    rocksdb_options_set_level0_file_num_compaction_trigger(pool->options, RARE_COMPACTION_FILES);
}

void bh_store_pool_free(struct bh_store_pool *pool)
{
    if (!pool)
        return;
    bh_assert(!pool->open.length);
    rocksdb_options_destroy(pool->options);
    rocksdb_writeoptions_destroy(pool->unlogged);
    rocksdb_readoptions_destroy(pool->latest);
    rocksdb_readoptions_destroy(pool->persisted);
    g_rec_mutex_clear(&pool->lock);
    g_free(pool);
    g_mutex_lock(&cache_lock);
    if (!--pool_count)
        rocksdb_cache_destroy(block_cache);
    g_mutex_unlock(&cache_lock);
}

void bh_store_pool_lock(struct bh_store_pool *pool)
{
    g_rec_mutex_lock(&pool->lock);
}

void bh_store_pool_unlock(struct bh_store_pool *pool)
{
    g_rec_mutex_unlock(&pool->lock);
}

/* Frees `failure`, which is NULL on success. */
static int check(const struct bh_database *database, char *failure, struct bh_error *error)
{
    if (!failure)
        return 0;
    bh_error_set(error, "the database %s failed: %s; " BH_STORE_CURE, database->path, failure);
    rocksdb_free(failure);
    return -EIO;
}

/* RocksDB flushes on closing, and does not say if that failed: reopening finds out. */
static void close_handle(struct bh_database *database)
{
    if (!database->handle)
        return;
    g_queue_unlink(&database->pool->open, &database->recency);
    g_clear_pointer(&database->handle, rocksdb_close);
}

static int open_handle(struct bh_database *database, bool create, struct bh_error *error)
{
    struct bh_store_pool *pool = database->pool;
    for (GList *link = pool->open.head; link && pool->open.length >= pool->max_open;) {
        struct bh_database *other = link->data;
        link = link->next;
        if (!other->scans)
            close_handle(other);
    }
    char *failure = NULL;
    rocksdb_options_set_create_if_missing(pool->options, create);
    database->handle = database->frozen ? rocksdb_open_for_read_only(pool->options, database->path,
                                                                     false, &failure)
                                        : rocksdb_open(pool->options, database->path, &failure);
    if (database->handle)
        g_queue_push_tail_link(&pool->open, &database->recency);
    return check(database, failure, error);
}

static int read_stamp(struct bh_database *database, const rocksdb_readoptions_t *options,
                      struct bh_stamp *stamp, struct bh_error *error)
{
    char *failure = NULL;
    size_t length = 0;
    char *value = rocksdb_get(database->handle, options, "", 0, &length, &failure);
    struct bh_database_state state = {0};
    if (value)
        memcpy(&state, value, MIN(length, sizeof state));
    rocksdb_free(value);
    *stamp = (struct bh_stamp){le64toh(state.author), le64toh(state.applied)};
    if (failure)
        return check(database, failure, error);
    if (le32toh(state.version) > BH_DATABASE_VERSION)
        return bh_fail(error, -EPROTONOSUPPORT,
                       "the database %s has the newer format version %u; upgrade Bulkhead",
                       database->path, le32toh(state.version));
    bool is_its_own = !database->frozen && stamp->author == database->id;
    if (length != sizeof state || !(is_its_own || bh_stamp_same(*stamp, database->durable)))
        return bh_fail(error, -EIO, "the database %s is damaged; " BH_STORE_CURE, database->path);
    return 0;
}

static int use(struct bh_database *database, struct bh_error *error)
{
    if (database->handle) {
        g_queue_unlink(&database->pool->open, &database->recency);
        g_queue_push_tail_link(&database->pool->open, &database->recency);
        return 0;
    }
    struct bh_stamp stamp;
    int result = open_handle(database, false, error)
                     ?: read_stamp(database, database->pool->latest, &stamp, error);
    if (!result && !bh_stamp_same(stamp, database->stamp))
        result =
            bh_fail(error, -EIO, "the database %s was not flushed; check the disk and its space",
                    database->path);
    if (result)
        close_handle(database);
    return result ? -EIO : 0;
}

char *bh_database_path(const char *directory, uint64_t id)
{
    return id == BH_STORE_FAMILY_DB
               ? g_build_filename(directory, "family", NULL)
               : g_strdup_printf("%s/" BH_DATABASE_PREFIX "%016" PRIx64, directory, id);
}

struct bh_database *bh_database_new(struct bh_store_pool *pool, char *path,
                                    const struct bh_listing *listing)
{
    struct bh_database *database = g_new0(struct bh_database, 1);
    database->pool = pool;
    database->path = path;
    database->id = listing->id;
    database->base = listing->base;
    database->frozen = listing->frozen;
    database->stamp = database->durable = listing->stamp;
    database->recency.data = database;
    bh_overlay_init(&database->overlay);
    return database;
}

void bh_database_free(struct bh_database *database)
{
    bh_assert(!database->scans);
    close_handle(database);
    bh_overlay_destroy(&database->overlay);
    g_free(database->path);
    g_free(database);
}

int bh_database_create(struct bh_database *database, struct bh_error *error)
{
    return open_handle(database, true, error)
               ?: bh_database_apply(database, 0, (struct bh_slice){0}, error)
                      ?: bh_database_flush(database, true, error);
}

int bh_database_load(struct bh_database *database, struct bh_error *error)
{
    g_autofree char *current = g_build_filename(database->path, "CURRENT", NULL);
    if (access(current, R_OK))
        return bh_fail(error, -EIO, "the database %s is missing or unreadable: %m; " BH_STORE_CURE,
                       database->path);
    if (database->frozen)
        return 0;
    /* Opened for writing, RocksDB deletes the tables that a damaged manifest no longer lists. */
    char *failure = NULL;
    rocksdb_options_set_create_if_missing(database->pool->options, false);
    database->handle =
        rocksdb_open_for_read_only(database->pool->options, database->path, false, &failure);
    if (check(database, failure, error))
        return -EIO;
    int result = read_stamp(database, database->pool->latest, &database->stamp, error);
    g_clear_pointer(&database->handle, rocksdb_close);
    return result;
}

int bh_database_get(struct bh_database *database, struct bh_slice key, GBytes **value,
                    struct bh_error *error)
{
    const struct bh_write *write = bh_overlay_find(&database->overlay, key);
    if (write) {
        if (!write->deletes && value)
            *value = g_bytes_new(write->value.data, write->value.length);
        return write->deletes ? -ENOENT : 0;
    }
    if (use(database, error))
        return -EIO;
    char *failure = NULL;
    rocksdb_pinnableslice_t *pinned = rocksdb_get_pinned(database->handle, database->pool->latest,
                                                         key.data, key.length, &failure);
    if (!pinned)
        return failure ? check(database, failure, error) : -ENOENT;
    size_t length;
    const char *data = rocksdb_pinnableslice_value(pinned, &length);
    if (value)
        *value = g_bytes_new(data, length);
    rocksdb_pinnableslice_destroy(pinned);
    return 0;
}

/* 1 and the iterator's pair, 0 at its end, or -EIO. */
static int peek(const struct bh_database *database, rocksdb_iterator_t *iterator,
                struct bh_write *pair, struct bh_error *error)
{
    if (!rocksdb_iter_valid(iterator)) {
        char *failure = NULL;
        rocksdb_iter_get_error(iterator, &failure);
        return check(database, failure, error);
    }
    pair->key.data = rocksdb_iter_key(iterator, &pair->key.length);
    pair->value.data = rocksdb_iter_value(iterator, &pair->value.length);
    return 1;
}

static int merge(const struct bh_database *database, rocksdb_iterator_t *iterator, GTreeNode *node,
                 struct bh_slice to, bh_store_visit *visit, void *context, struct bh_error *error)
{
    for (;;) {
        struct bh_write stored = {0};
        int has_stored = peek(database, iterator, &stored, error);
        if (has_stored < 0)
            return has_stored;
        const struct bh_write *pending = node ? g_tree_node_value(node) : NULL;
        if (pending && to.length && bh_slice_compare(pending->key, to) >= 0)
            pending = NULL;
        if (!pending && !has_stored)
            return 0;
        int order = pending ? -1 : 1;
        if (pending && has_stored)
            order = bh_slice_compare(pending->key, stored.key);
        const struct bh_write *next = order <= 0 ? pending : &stored;
        int result =
            next->deletes || !next->key.length ? 0 : visit(context, next->key, next->value);
        if (result)
            return result;
        if (order <= 0)
            node = g_tree_node_next(node);
        if (order >= 0)
            rocksdb_iter_next(iterator);
    }
}

int bh_database_scan(struct bh_database *database, struct bh_slice from, struct bh_slice to,
                     bh_store_visit *visit, void *context, struct bh_error *error)
{
    if (to.length && bh_slice_compare(from, to) >= 0)
        return 0;
    if (use(database, error))
        return -EIO;
    rocksdb_readoptions_t *options = rocksdb_readoptions_create();
    if (to.length)
        rocksdb_readoptions_set_iterate_upper_bound(options, to.data, to.length);
    rocksdb_iterator_t *iterator = rocksdb_create_iterator(database->handle, options);
    rocksdb_iter_seek(iterator, from.length ? from.data : "", from.length);
    database->scans++;
    int result = merge(database, iterator, g_tree_lower_bound(database->overlay.writes, &from), to,
                       visit, context, error);
    database->scans--;
    rocksdb_iter_destroy(iterator);
    rocksdb_readoptions_destroy(options);
    return result;
}

int bh_database_walk_start(struct bh_database_walk *walk, struct bh_database *database,
                           struct bh_slice after, struct bh_error *error)
{
    if (use(database, error))
        return -EIO;
    walk->database = database;
    walk->options = rocksdb_readoptions_create();
    rocksdb_readoptions_set_fill_cache(walk->options, 0);
    walk->iterator = rocksdb_create_iterator(database->handle, walk->options);
    database->scans++;
    rocksdb_iter_seek(walk->iterator, after.length ? after.data : "", after.length);
    int result = peek(database, walk->iterator, &walk->pair, error);
    walk->has_pair = result > 0;
    return walk->has_pair && bh_slice_compare(walk->pair.key, after) == 0
               ? bh_database_walk_step(walk, error)
               : MIN(result, 0);
}

int bh_database_walk_step(struct bh_database_walk *walk, struct bh_error *error)
{
    rocksdb_iter_next(walk->iterator);
    int result = peek(walk->database, walk->iterator, &walk->pair, error);
    walk->has_pair = result > 0;
    return MIN(result, 0);
}

void bh_database_walk_end(struct bh_database_walk *walk)
{
    if (!walk->database)
        return;
    rocksdb_iter_destroy(walk->iterator);
    rocksdb_readoptions_destroy(walk->options);
    walk->database->scans--;
}

int bh_database_apply(struct bh_database *database, uint64_t index, struct bh_slice writes,
                      struct bh_error *error)
{
    if (use(database, error))
        return -EIO;
    rocksdb_writebatch_t *batch = rocksdb_writebatch_create();
    struct bh_database_state state = {.version = htole32(BH_DATABASE_VERSION),
                                      .author = htole64(database->id),
                                      .applied = htole64(index)};
    rocksdb_writebatch_put(batch, "", 0, (const char *)&state, sizeof state);
    struct bh_write write;
    int result;
    while ((result = bh_batch_next_write(&writes, &write)) > 0) {
        if (write.deletes)
            rocksdb_writebatch_delete(batch, write.key.data, write.key.length);
        else
            rocksdb_writebatch_put(batch, write.key.data, write.key.length, write.value.data,
                                   write.value.length);
    }
    if (!result) {
        char *failure = NULL;
        rocksdb_write(database->handle, database->pool->unlogged, batch, &failure);
        result = check(database, failure, error);
    }
    rocksdb_writebatch_destroy(batch);
    if (result)
        return result;
    database->stamp = (struct bh_stamp){database->id, index};
    return 0;
}

int bh_database_flush(struct bh_database *database, bool wait, struct bh_error *error)
{
    if (use(database, error))
        return -EIO;
    rocksdb_flushoptions_t *options = rocksdb_flushoptions_create();
    rocksdb_flushoptions_set_wait(options, wait);
    char *failure = NULL;
    rocksdb_flush(database->handle, options, &failure);
    rocksdb_flushoptions_destroy(options);
    return check(database, failure, error);
}

int bh_database_note_flushed(struct bh_database *database, struct bh_error *error)
{
    struct bh_stamp stamp;
    if (use(database, error) || read_stamp(database, database->pool->persisted, &stamp, error))
        return -EIO;
    uint64_t failures = 0;
    if (rocksdb_property_int(database->handle, "rocksdb.background-errors", &failures) || failures)
        return bh_fail(error, -EIO, "cannot flush the database %s; check the disk and its space",
                       database->path);
    database->durable = stamp;
    return 0;
}

int bh_database_copy(struct bh_database *database, const char *path, struct bh_error *error)
{
    if (database->frozen ||
        (!database->handle && bh_stamp_same(database->stamp, database->durable)))
        return bh_database_link(database->path, path, error);
    if (bh_database_flush(database, true, error))
        return -EIO;
    char *failure = NULL;
    rocksdb_checkpoint_t *checkpoint = rocksdb_checkpoint_object_create(database->handle, &failure);
    if (checkpoint) {
        rocksdb_checkpoint_create(checkpoint, path, 0, &failure);
        rocksdb_checkpoint_object_destroy(checkpoint);
    }
    return check(database, failure, error);
}

/* RocksDB writes to none of these again: each opening starts a manifest and replaces CURRENT. */
static bool is_worth_linking(const char *name)
{
    return g_str_has_suffix(name, ".sst") || g_str_has_prefix(name, "MANIFEST-") ||
           g_str_equal(name, "CURRENT");
}

static int link_files(DIR *source, const char *path)
{
    if (mkdir(path, 0700))
        return -errno;
    for (const struct dirent *entry; errno = 0, (entry = readdir(source));) {
        g_autofree char *link = g_build_filename(path, entry->d_name, NULL);
        if (is_worth_linking(entry->d_name) &&
            linkat(dirfd(source), entry->d_name, AT_FDCWD, link, 0))
            return -errno;
    }
    return -errno;
}

int bh_database_link(const char *from, const char *path, struct bh_error *error)
{
    DIR *source = opendir(from);
    int result = source ? link_files(source, path) : -errno;
    struct stat linked;
    struct stat named;
    if (source && !result &&
        (fstat(dirfd(source), &linked) || stat(from, &named) || linked.st_ino != named.st_ino))
        result = -ENOENT;
    if (source)
        closedir(source);
    return result ? bh_fail(error, -EIO, "cannot copy the database %s: %s; check the disk", from,
                            g_strerror(-result))
                  : 0;
}
