/*
 * A target's RocksDB. It has no write-ahead log, since the packs are one: after a crash it is as
 * it was after some earlier commit. Any thread.
 *
 * Calls fail with -ENOSPC, -EUCLEAN (damaged; the next open starts afresh) or -EIO.
 */
#pragma once

#include "common/error.h"
#include "server/target/record.h"

#include <rocksdb/c.h>

struct bh_index;

/*
 * Makes an empty index if there is none, and sets `fresh`. Also fails with -EPROTONOSUPPORT.
 * `cache` may be shared, and must outlive the index.
 */
int bh_index_open(const char *path, rocksdb_cache_t *cache, struct bh_index **index, bool *fresh,
                  struct bh_error *error);
void bh_index_close(struct bh_index *index);
/* Removes a closed index. */
void bh_index_destroy(const char *path);

struct bh_index_key bh_index_key(enum bh_index_kind kind, uint64_t major, uint64_t minor);
struct bh_index_key bh_index_shard_key(const struct bh_shard_key *key);
struct bh_index_key bh_index_member_key(uint32_t group, const struct bh_shard_key *key);

/* The stored length of `entry`. */
size_t bh_index_shard_bytes(const struct bh_index_shard *entry);
/* -EUCLEAN unless `value` is a well-formed entry. */
int bh_index_shard_parse(const void *value, size_t length, struct bh_index_shard *entry);

/* -ENOENT if there is none. */
int bh_index_find(struct bh_index *index, const struct bh_shard_key *key,
                  struct bh_index_shard *entry);

/* Return 0 to go on, a positive number to stop, or a negative errno to fail the walk with. */
typedef int bh_index_visitor(void *context, const struct bh_index_key *key, const void *value,
                             size_t length);

/* Visits the keys from `first` to `last`, both included, in order. */
int bh_index_walk(struct bh_index *index, struct bh_index_key first, struct bh_index_key last,
                  bh_index_visitor *visit, void *context);
int bh_index_walk_kind(struct bh_index *index, enum bh_index_kind kind, bh_index_visitor *visit,
                       void *context);

void bh_index_put(rocksdb_writebatch_t *batch, struct bh_index_key key, const void *value,
                  size_t length);
void bh_index_remove(rocksdb_writebatch_t *batch, struct bh_index_key key);
/* A shard has two keys, which change together. */
void bh_index_put_shard(rocksdb_writebatch_t *batch, const struct bh_shard_key *key,
                        const struct bh_index_shard *entry);
void bh_index_remove_shard(rocksdb_writebatch_t *batch, const struct bh_shard_key *key,
                           const struct bh_index_shard *entry);
/* Applies the batch atomically, in memory, and frees it. */
int bh_index_commit(struct bh_index *index, rocksdb_writebatch_t *batch);

/* Makes every commit so far durable. */
int bh_index_flush(struct bh_index *index);
/* Rewrites the files that have keys in that range, which drops deleted entries from them. */
void bh_index_compact(struct bh_index *index, struct bh_index_key first, struct bh_index_key last);
