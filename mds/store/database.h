/*
 * One RocksDB, without its WAL. Its pool may close it at any time outside a call; a call opens it
 * again. Failures are -EIO unless said.
 */
#pragma once

#include "mds/store/overlay.h"

#include <rocksdb/c.h>

struct bh_database {
    struct bh_store_pool *pool;
    char *path;
    uint64_t id;
    uint64_t volume;  /* see struct bh_database_state */
    uint64_t applied; /* the last log entry that it has */
    uint64_t epoch;   /* of that entry */
    rocksdb_t *handle;
    GList recency; /* in the pool, while open */
    uint32_t scans;
    uint32_t walks;
    struct bh_overlay overlay;
    GSList *excerpts; /* see bh_store_preload */
};

/* Recursive. Held around every call below, and every use of a database's position. */
void bh_store_pool_lock(struct bh_store_pool *pool);
void bh_store_pool_unlock(struct bh_store_pool *pool);

struct bh_database *bh_database_new(struct bh_store_pool *pool, const char *directory, uint64_t id);
void bh_database_free(struct bh_database *database);

/* Either comes first. Loading changes no file, and gives -EPROTONOSUPPORT for a newer format. */
int bh_database_create(struct bh_database *database, uint64_t volume, struct bh_error *error);
int bh_database_load(struct bh_database *database, struct bh_error *error);

/* As bh_store_get and bh_store_scan, through the overlay. */
int bh_database_get(struct bh_database *database, struct bh_slice key, GBytes **value,
                    struct bh_error *error);
int bh_database_scan(struct bh_database *database, struct bh_slice from, struct bh_slice to,
                     bh_store_visit *visit, void *context, struct bh_error *error);

/* All that is applied at this moment, whatever is applied later. */
struct bh_database_walk {
    struct bh_database *database;
    rocksdb_readoptions_t *options;
    rocksdb_iterator_t *iterator;
};

/* NULL on failure. */
struct bh_database_walk *bh_database_walk_new(struct bh_database *database, struct bh_error *error);
void bh_database_walk_free(struct bh_database_walk *walk);
/* As bh_store_cursor_next, and not after it has given anything but 1. */
int bh_database_walk_next(struct bh_database_walk *walk, struct bh_write *pair,
                          struct bh_error *error);

/* Applies its section of a synced entry, which may be empty. -EUCLEAN if that is malformed. */
int bh_database_apply(struct bh_database *database, struct bh_position position,
                      struct bh_slice writes, struct bh_error *error);

int bh_database_flush(struct bh_database *database, bool wait, struct bh_error *error);
/* Hard links to its files, under its own name in `directory`. */
int bh_database_checkpoint(struct bh_database *database, const char *directory,
                           struct bh_error *error);
/* The last entry that it would still have after a crash. */
int bh_database_flushed(struct bh_database *database, uint64_t *index, struct bh_error *error);
