/*
 * A family's store: one log, a database for the family and one for each of its members.
 *
 * Puts and deletes form a change, which bh_store_commit ends and bh_store_rollback undoes. Reads
 * see them at once, but nothing is durable, and nothing read may be told to anyone, until
 * bh_store_sync returns 0. After a crash a change is there whole or not at all.
 *
 * After any I/O error the store is stopped: every call that can fail gives -EIO.
 * One thread at a time may use a store. The stores of a pool take turns at their databases.
 */
#pragma once

#include "common/error.h"
#include "mds/store/position.h"

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

#define BH_STORE_FAMILY_DB 0 /* any other database is named by its member's id */
#define BH_STORE_KEY_MAX_BYTES 1024
#define BH_STORE_VALUE_MAX_BYTES (16 << 20)

/* For messages about damage. An older copy names chunks that are gone, and reuses ids. */
#define BH_STORE_CURE                                                                              \
    "see to the disk, restore a backup, or put back an exact copy, never an older one"

struct bh_slice {
    const void *data;
    size_t length;
};

/* Stores that share a cap on open databases. All pools share one block cache. */
struct bh_store_pool;

struct bh_store_pool *bh_store_pool_new(uint32_t max_open_databases);
/* Before any store is opened. Lets many forks in a row share their files, and slows reads. */
void bh_store_pool_compact_rarely(struct bh_store_pool *pool);
/* After its stores are closed. */
void bh_store_pool_free(struct bh_store_pool *pool);

struct bh_store;

/*
 * Makes an empty store, durably, in place of whatever is at `directory`, whose parent must exist.
 * It has the family's database and, unless `volume` is 0, that volume's.
 */
int bh_store_create(struct bh_store_pool *pool, const char *directory, uint64_t volume,
                    struct bh_store **store, struct bh_error *error);
/*
 * Replays the log. -ENOENT if no store was ever completed there, and -EPROTONOSUPPORT for a newer
 * format; any other error is damage.
 */
int bh_store_open(struct bh_store_pool *pool, const char *directory, struct bh_store **store,
                  struct bh_error *error);
/* Is shown each entry that is replayed, and the position before it. */
typedef void bh_store_replay(void *context, struct bh_position before, uint64_t epoch,
                             struct bh_slice payload);
int bh_store_open_watched(struct bh_store_pool *pool, const char *directory,
                          bh_store_replay *replay, void *context, struct bh_store **store,
                          struct bh_error *error);
/* Before a clean close: moves all that is synced into the databases. A failure stops the store. */
void bh_store_empty_log(struct bh_store *store);
/* What is not synced is lost. Takes NULL. */
void bh_store_close(struct bh_store *store);
/* Removes a closed store's files. May be repeated. */
int bh_store_erase(const char *directory);

const char *bh_store_directory(const struct bh_store *store);

/* The calls below take only databases that it has. */
bool bh_store_has(const struct bh_store *store, uint64_t database);

/* 0 and a value for g_bytes_unref, -ENOENT, or -EIO. `value` may be NULL. */
int bh_store_get(struct bh_store *store, uint64_t database, struct bh_slice key, GBytes **value);

/* 0 goes on; anything else ends the scan. It may read the store, but not change or scan it. */
typedef int bh_store_visit(void *context, struct bh_slice key, struct bh_slice value);

/*
 * Visits the keys in [from, to) in byte order; an empty `to` is no bound. Returns 0 at the end,
 * what the visitor returned, or -EIO.
 */
int bh_store_scan(struct bh_store *store, uint64_t database, struct bh_slice from,
                  struct bh_slice to, bh_store_visit *visit, void *context);

/*
 * Reads up to `max_pairs` of a bounded range at once, for the gets and scans that follow. Nothing
 * may change the database until the preloads are ended, which they must be after a failure too.
 */
int bh_store_preload(struct bh_store *store, uint64_t database, struct bh_slice from,
                     struct bh_slice to, size_t max_pairs);
void bh_store_end_preloads(struct bh_store *store, uint64_t database);

/* Keys are not empty. Both copy their arguments. */
void bh_store_put(struct bh_store *store, uint64_t database, struct bh_slice key,
                  struct bh_slice value);
void bh_store_delete(struct bh_store *store, uint64_t database, struct bh_slice key);

/*
 * These two join the change under way, which must then be committed and synced before any other
 * call. They take effect after all puts and deletes of that sync.
 */

/*
 * Makes `copy`, under an id that was never used, with all that `source` has. A frozen one cannot be
 * changed, and costs nothing but disk space while it is not read.
 */
void bh_store_fork(struct bh_store *store, uint64_t source, uint64_t copy, bool frozen);
void bh_store_drop(struct bh_store *store, uint64_t database);

void bh_store_commit(struct bh_store *store);
void bh_store_rollback(struct bh_store *store);

/* Makes all committed changes durable, with one sync, or none if there are none. */
int bh_store_sync(struct bh_store *store);

/*
 * For a store that has been quiet for a while and has nothing pending: shrinks its log and its
 * memory. True if it should be called again a little later. A store stays bounded without it.
 */
bool bh_store_tidy(struct bh_store *store);

/* Removes a few more files of dropped databases, as each sync does. True if some are left. */
bool bh_store_sweep(struct bh_store *store);

/* The size of what is not yet synced. */
size_t bh_store_pending_bytes(const struct bh_store *store);

/* The last entry that is synced. */
struct bh_position bh_store_position(const struct bh_store *store);
/*
 * Starts to make `directory` a store of its own, with everything up to some synced entry, mostly of
 * hard links, and not durably. Any thread may call, at any time. A failure does not stop the store.
 */
int bh_store_checkpoint(struct bh_store *store, const char *directory, struct bh_error *error);
/*
 * Adds the frozen databases from the store's directory, and holds up nobody meanwhile. Fails if one
 * has been dropped since.
 */
int bh_store_complete_checkpoint(const char *source, const char *directory, struct bh_error *error);

/* Logs and applies another member's entry. Nothing may be pending. */
int bh_store_take(struct bh_store *store, uint64_t epoch, struct bh_slice payload);

/* How a primary follows the store's own entries. Zero for none. */
struct bh_store_hook {
    uint64_t epoch;
    void *context;
    void (*writing)(void *context, struct bh_slice payload);
    /* False fails this sync and the later ones with -EREMOTE, and those write nothing. */
    bool (*synced)(void *context);
    void (*failed)(void *context);
};

/* Also drops what is not synced. */
void bh_store_set_hook(struct bh_store *store, struct bh_store_hook hook);

/* Stops the store, for a caller that found a damaged record. Returns -EIO. */
int bh_store_stop(struct bh_store *store, const char *cause);
/* Why the store has stopped, or NULL. */
const char *bh_store_failure(const struct bh_store *store);
