#include "server/target/index.h"

#include "common/log.h"
#include "common/size.h"

#include <endian.h>
#include <glib.h>
#include <stdatomic.h>
#include <unistd.h>

#define DAMAGE_MARK "damaged"
/* Opening reads this much, so that damage to all but a large index is found before it serves. */
#define VERIFY_BYTES (64 * BH_MIB)
#define COMPLAINTS_MAX 20

struct bh_index {
    char *path;
    rocksdb_t *database;
    rocksdb_readoptions_t *reading;
    rocksdb_writeoptions_t *writing;
    atomic_uint complaints;
};

static int damaged(struct bh_index *index)
{
    g_autofree char *mark = g_build_filename(index->path, DAMAGE_MARK, NULL);
    g_file_set_contents(mark, "", 0, NULL);
    return -EUCLEAN;
}

/* Frees `problem`, which may be NULL. The C API reports failures only as text. */
static int outcome(struct bh_index *index, char *problem)
{
    if (!problem)
        return 0;
    if (atomic_fetch_add(&index->complaints, 1) < COMPLAINTS_MAX)
        bh_log_warning("%s: %s", index->path, problem);
    int rc = -EIO;
    if (strstr(problem, "No space left") || strstr(problem, "quota exceeded"))
        rc = -ENOSPC;
    else if (strstr(problem, "Corruption") || strstr(problem, "No such file"))
        rc = damaged(index);
    rocksdb_free(problem);
    return rc;
}

static rocksdb_options_t *make_options(rocksdb_cache_t *cache)
{
    rocksdb_options_t *options = rocksdb_options_create();
    rocksdb_options_set_create_if_missing(options, 1);
    rocksdb_options_set_compression(options, rocksdb_no_compression);
    rocksdb_options_set_write_buffer_size(options, 2 * BH_MIB);
    rocksdb_options_set_max_write_buffer_number(options, 3);
    rocksdb_options_set_target_file_size_base(options, 8 * BH_MIB);
    rocksdb_options_set_max_bytes_for_level_base(options, 16 * BH_MIB);
    rocksdb_options_set_max_background_jobs(options, 2);
    rocksdb_options_set_max_file_opening_threads(options, 1);
    rocksdb_options_set_max_open_files(options, 256);
    rocksdb_options_set_manifest_preallocation_size(options, 0);
    rocksdb_options_set_max_manifest_file_size(options, BH_MIB);
    rocksdb_options_set_info_log_level(options, 2); /* warnings */
    rocksdb_options_set_max_log_file_size(options, 128 * BH_KIB);
    rocksdb_options_set_keep_log_file_num(options, 2);
    rocksdb_options_set_stats_dump_period_sec(options, 0);
    rocksdb_options_set_stats_persist_period_sec(options, 0);

    rocksdb_block_based_table_options_t *table = rocksdb_block_based_options_create();
    rocksdb_block_based_options_set_block_cache(table, cache);
    rocksdb_block_based_options_set_cache_index_and_filter_blocks(table, 1);
    rocksdb_block_based_options_set_filter_policy(table, rocksdb_filterpolicy_create_bloom(10));
    rocksdb_options_set_block_based_table_factory(options, table);
    rocksdb_block_based_options_destroy(table);
    return options;
}

static int take_version(void *context, const struct bh_index_key *key, const void *value,
                        size_t length)
{
    (void)key;
    __le32 version;
    if (length != sizeof version)
        return -EUCLEAN;
    memcpy(&version, value, sizeof version);
    *(uint32_t *)context = le32toh(version);
    return 0;
}

static int verify_entry(void *context, const struct bh_index_key *key, const void *value,
                        size_t length)
{
    (void)key;
    struct bh_index_shard entry;
    size_t *seen_bytes = context;
    *seen_bytes += length;
    return *seen_bytes > VERIFY_BYTES ? 1 : bh_index_shard_parse(value, length, &entry);
}

static int check_contents(struct bh_index *index, bool *fresh)
{
    uint32_t version = 0;
    int rc = bh_index_walk_kind(index, BH_INDEX_FORMAT, take_version, &version);
    if (rc < 0)
        return rc;
    if (version > BH_INDEX_VERSION)
        return -EPROTONOSUPPORT;
    *fresh = version == 0;
    if (*fresh) {
        __le32 stored = htole32(BH_INDEX_VERSION);
        rocksdb_writebatch_t *batch = rocksdb_writebatch_create();
        bh_index_put(batch, bh_index_key(BH_INDEX_FORMAT, 0, 0), &stored, sizeof stored);
        return bh_index_commit(index, batch);
    }
    size_t seen_bytes = 0;
    return bh_index_walk_kind(index, BH_INDEX_SHARD, verify_entry, &seen_bytes);
}

int bh_index_open(const char *path, rocksdb_cache_t *cache, struct bh_index **index, bool *fresh,
                  struct bh_error *error)
{
    g_autofree char *mark = g_build_filename(path, DAMAGE_MARK, NULL);
    g_autofree char *current = g_build_filename(path, "CURRENT", NULL);
    if (access(mark, F_OK) == 0 || (access(current, F_OK) < 0 && errno == ENOENT))
        bh_index_destroy(path);

    struct bh_index *opened = g_new0(struct bh_index, 1);
    opened->path = g_strdup(path);
    opened->reading = rocksdb_readoptions_create();
    opened->writing = rocksdb_writeoptions_create();
    rocksdb_writeoptions_disable_WAL(opened->writing, 1);

    char *problem = NULL;
    rocksdb_options_t *options = make_options(cache);
    opened->database = rocksdb_open(options, path, &problem);
    rocksdb_options_destroy(options);
    int rc = outcome(opened, problem);
    if (rc == 0)
        rc = check_contents(opened, fresh);
    if (rc == 0) {
        *index = opened;
        return 0;
    }

    bh_index_close(opened);
    if (rc == -EPROTONOSUPPORT)
        return bh_fail(error, rc, "%s has a newer format version: upgrade bulkhead-server", path);
    return bh_fail(error, rc, "cannot open %s: %s; check its drive and free space", path,
                   g_strerror(-rc));
}

void bh_index_close(struct bh_index *index)
{
    if (!index)
        return;
    if (index->database)
        rocksdb_close(index->database);
    rocksdb_readoptions_destroy(index->reading);
    rocksdb_writeoptions_destroy(index->writing);
    g_free(index->path);
    g_free(index);
}

void bh_index_destroy(const char *path)
{
    /* CURRENT goes first: without it, the next open finishes the job. */
    g_autofree char *current = g_build_filename(path, "CURRENT", NULL);
    unlink(current);
    g_autoptr(GDir) listing = g_dir_open(path, 0, NULL);
    for (const char *name; listing && (name = g_dir_read_name(listing));) {
        g_autofree char *file = g_build_filename(path, name, NULL);
        unlink(file);
    }
}

struct bh_index_key bh_index_key(enum bh_index_kind kind, uint64_t major, uint64_t minor)
{
    return (struct bh_index_key){kind, 0, htobe64(major), htobe64(minor), 0};
}

struct bh_index_key bh_index_shard_key(const struct bh_shard_key *key)
{
    struct bh_index_key stored = bh_index_key(BH_INDEX_SHARD, key->family, key->chunk);
    stored.shard = key->shard;
    return stored;
}

struct bh_index_key bh_index_member_key(uint32_t group, const struct bh_shard_key *key)
{
    struct bh_index_key stored = bh_index_shard_key(key);
    stored.kind = BH_INDEX_MEMBER;
    stored.group = htobe32(group);
    return stored;
}

void bh_index_put_shard(rocksdb_writebatch_t *batch, const struct bh_shard_key *key,
                        const struct bh_index_shard *entry)
{
    bh_index_put(batch, bh_index_shard_key(key), entry, bh_index_shard_bytes(entry));
    bh_index_put(batch, bh_index_member_key(le32toh(entry->shape.group), key), entry,
                 offsetof(struct bh_index_shard, checksums));
}

void bh_index_remove_shard(rocksdb_writebatch_t *batch, const struct bh_shard_key *key,
                           const struct bh_index_shard *entry)
{
    bh_index_remove(batch, bh_index_shard_key(key));
    bh_index_remove(batch, bh_index_member_key(le32toh(entry->shape.group), key));
}

size_t bh_index_shard_bytes(const struct bh_index_shard *entry)
{
    return offsetof(struct bh_index_shard, checksums) +
           le32toh(entry->shape.shard_units) * sizeof(__le32);
}

int bh_index_shard_parse(const void *value, size_t length, struct bh_index_shard *entry)
{
    if (length <= offsetof(struct bh_index_shard, checksums) || length > sizeof *entry)
        return -EUCLEAN;
    memcpy(entry, value, length);
    if (length != bh_index_shard_bytes(entry) || le64toh(entry->offset) % BH_UNIT_BYTES != 0)
        return -EUCLEAN;
    return 0;
}

int bh_index_find(struct bh_index *index, const struct bh_shard_key *key,
                  struct bh_index_shard *entry)
{
    struct bh_index_key stored = bh_index_shard_key(key);
    char *problem = NULL;
    rocksdb_pinnableslice_t *found = rocksdb_get_pinned(
        index->database, index->reading, (const char *)&stored, sizeof stored, &problem);
    if (!found)
        return problem ? outcome(index, problem) : -ENOENT;

    size_t length = 0;
    const char *value = rocksdb_pinnableslice_value(found, &length);
    int rc = bh_index_shard_parse(value, length, entry);
    rocksdb_pinnableslice_destroy(found);
    return rc < 0 ? damaged(index) : 0;
}

int bh_index_walk(struct bh_index *index, struct bh_index_key first, struct bh_index_key last,
                  bh_index_visitor *visit, void *context)
{
    /* The bound is exclusive, and keeps a seek from wading through deleted keys beyond it. */
    char bound[sizeof last + 1] = {0};
    memcpy(bound, &last, sizeof last);
    rocksdb_readoptions_t *options = rocksdb_readoptions_create();
    rocksdb_readoptions_set_iterate_upper_bound(options, bound, sizeof bound);
    rocksdb_readoptions_set_fill_cache(options, 0);
    rocksdb_iterator_t *cursor = rocksdb_create_iterator(index->database, options);

    int rc = 0;
    rocksdb_iter_seek(cursor, (const char *)&first, sizeof first);
    for (; rc == 0 && rocksdb_iter_valid(cursor); rocksdb_iter_next(cursor)) {
        size_t key_bytes = 0;
        size_t value_bytes = 0;
        const void *key = rocksdb_iter_key(cursor, &key_bytes);
        const void *value = rocksdb_iter_value(cursor, &value_bytes);
        rc = key_bytes == sizeof first ? visit(context, key, value, value_bytes) : -EUCLEAN;
    }
    char *problem = NULL;
    rocksdb_iter_get_error(cursor, &problem);
    rocksdb_iter_destroy(cursor);
    rocksdb_readoptions_destroy(options);
    if (problem)
        return outcome(index, problem);
    return rc == -EUCLEAN ? damaged(index) : MIN(rc, 0);
}

int bh_index_walk_kind(struct bh_index *index, enum bh_index_kind kind, bh_index_visitor *visit,
                       void *context)
{
    struct bh_index_key last = {kind, UINT32_MAX, UINT64_MAX, UINT64_MAX, UINT8_MAX};
    return bh_index_walk(index, bh_index_key(kind, 0, 0), last, visit, context);
}

void bh_index_put(rocksdb_writebatch_t *batch, struct bh_index_key key, const void *value,
                  size_t length)
{
    rocksdb_writebatch_put(batch, (const char *)&key, sizeof key, value, length);
}

void bh_index_remove(rocksdb_writebatch_t *batch, struct bh_index_key key)
{
    rocksdb_writebatch_delete(batch, (const char *)&key, sizeof key);
}

int bh_index_commit(struct bh_index *index, rocksdb_writebatch_t *batch)
{
    char *problem = NULL;
    rocksdb_write(index->database, index->writing, batch, &problem);
    rocksdb_writebatch_destroy(batch);
    return outcome(index, problem);
}

int bh_index_flush(struct bh_index *index)
{
    char *problem = NULL;
    rocksdb_flushoptions_t *options = rocksdb_flushoptions_create();
    rocksdb_flushoptions_set_wait(options, 1);
    rocksdb_flush(index->database, options, &problem);
    rocksdb_flushoptions_destroy(options);
    return outcome(index, problem);
}

void bh_index_compact(struct bh_index *index, struct bh_index_key first, struct bh_index_key last)
{
    rocksdb_compact_range(index->database, (const char *)&first, sizeof first, (const char *)&last,
                          sizeof last);
}
