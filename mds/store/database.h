/*
 * One RocksDB, without its WAL. Its pool may close it at any time outside a call; a call opens it
 * again. Failures are -EIO unless said.
 */
#pragma once

#include "mds/store/catalog.h"
#include "mds/store/overlay.h"

#include <rocksdb/c.h>

struct bh_database {
    struct bh_store_pool *pool;
    char *path;
    uint64_t id;
    uint64_t base; /* see struct bh_listing */
    bool frozen;
    struct bh_stamp stamp;
    struct bh_stamp durable; /* what it is known to have on disk */
    uint64_t goal;           /* the entry that it must have there before the log is trimmed */
    bool touched;            /* it is in its store's list of that name */
    rocksdb_t *handle;
    GList recency; /* in the pool, while open */
    uint32_t scans;
    struct bh_overlay overlay;
    GSList *excerpts; /* see bh_store_preload */
};

/* Recursive. Held around every call below, and every use of a database's position. */
void bh_store_pool_lock(struct bh_store_pool *pool);
void bh_store_pool_unlock(struct bh_store_pool *pool);

static inline void bh_store_pool_unlock_at_exit(struct bh_store_pool **pool)
{
    bh_store_pool_unlock(*pool);
}

/* Until the end of the block. */
#define BH_POOL_LOCKED(locked_pool)                                                                \
    __attribute__((cleanup(bh_store_pool_unlock_at_exit))) struct bh_store_pool *locked =          \
        (locked_pool);                                                                             \
    bh_store_pool_lock(locked)

#define BH_DATABASE_PREFIX "volume-"

/* For g_free. */
char *bh_database_path(const char *directory, uint64_t id);
/* Takes `path`. Touches no file. */
struct bh_database *bh_database_new(struct bh_store_pool *pool, char *path,
                                    const struct bh_listing *listing);
void bh_database_free(struct bh_database *database);

int bh_database_create(struct bh_database *database, struct bh_error *error);
/*
 * Finds out how far beyond its listing it has come; of a frozen one, only that it is there. Changes
 * no file, and gives -EPROTONOSUPPORT for a newer format.
 */
int bh_database_load(struct bh_database *database, struct bh_error *error);

/* As bh_store_get and bh_store_scan, through the overlay. */
int bh_database_get(struct bh_database *database, struct bh_slice key, GBytes **value,
                    struct bh_error *error);
int bh_database_scan(struct bh_database *database, struct bh_slice from, struct bh_slice to,
                     bh_store_visit *visit, void *context, struct bh_error *error);

/* Steps through what is applied, and keeps the database open. Zero is a walk through nothing. */
struct bh_database_walk {
    struct bh_database *database;
    rocksdb_readoptions_t *options;
    rocksdb_iterator_t *iterator;
    bool has_pair;
    struct bh_write pair;
};

/* End it after a failure too. */
int bh_database_walk_start(struct bh_database_walk *walk, struct bh_database *database,
                           struct bh_slice after, struct bh_error *error);
int bh_database_walk_step(struct bh_database_walk *walk, struct bh_error *error);
void bh_database_walk_end(struct bh_database_walk *walk);

/* Applies its section of a synced entry. -EUCLEAN if that is malformed. */
int bh_database_apply(struct bh_database *database, uint64_t index, struct bh_slice writes,
                      struct bh_error *error);

int bh_database_flush(struct bh_database *database, bool wait, struct bh_error *error);
/* Brings `durable` up to date. */
int bh_database_note_flushed(struct bh_database *database, struct bh_error *error);

/*
 * Makes a database at `path` with all that is applied, mostly of hard links. It is durable once
 * `path` and its parent are synced.
 */
int bh_database_copy(struct bh_database *database, const char *path, struct bh_error *error);
/* The same for one that nobody writes. Needs no lock, and fails if `from` is renamed meanwhile. */
int bh_database_link(const char *from, const char *path, struct bh_error *error);
