/* The inside of a store, which the files of this directory share. */
#pragma once

#include "mds/store/database.h"
#include "mds/store/journal.h"

/* Its thread changes what is marked only under the pool's lock, and other threads read it so. */
struct bh_store {
    char *directory;
    struct bh_store_pool *pool;
    GHashTable *databases;       /* by id; marked */
    struct bh_position position; /* of the databases; marked */
    bool torn;                   /* the last entry could not be applied; marked */
    struct bh_position level;    /* these two as in the catalog */
    uint64_t changed;
    struct bh_position goal; /* the next level, once the flushes have ended */
    GHashTable *unflushed;   /* a set of the databases that are ahead of their durable stamps */
    GQueue trash;            /* the paths of directories that are being removed */
    uint64_t trash_count;    /* for their names */
    GSList *cursors;

    GPtrArray *touched;     /* the databases whose overlays may hold something */
    GByteArray *orders;     /* forks and drops, as the writes of a section */
    guint orders_committed; /* in bytes */

    bh_store_replay *replay;
    void *replay_context;
    struct bh_store_hook hook;
    bool refused; /* by the hook */
    struct bh_journal *journal;
    bool unconfirmed; /* damage to the last entry would pass for a torn tail */
    bool postponed;   /* the last roll or trim */
    bool stopped;
    struct bh_error failure;
};

/* store.c */

static inline struct bh_database *bh_store_find(const struct bh_store *store, uint64_t id)
{
    return g_hash_table_lookup(store->databases, &id);
}

/* Stops the store, whose `failure` has the cause. Returns -EIO. */
int bh_store_halt(struct bh_store *store);
/* A bh_journal_visit with the store as its context. */
int bh_store_apply(void *context, const struct bh_journal_entry *entry, struct bh_error *error);

/* forks.c; under the pool's lock */

struct bh_database *bh_forks_add(struct bh_store *store, const struct bh_listing *listing);
/* With what the databases have on disk, or else with all that is applied. */
struct bh_catalog bh_forks_catalog(const struct bh_store *store, bool on_disk);
/* Durably carries out an entry's forks and drops. -EUCLEAN if they are impossible. */
int bh_forks_apply(struct bh_store *store, uint64_t index, struct bh_slice orders,
                   struct bh_error *error);

/* trash.c. Whatever it fails to remove is found again when the store is next opened. */

#define BH_TRASH_PREFIX "spare-"

/* A name that is removed at the next start, for g_free. */
char *bh_trash_new_path(struct bh_store *store);
/* Renames a directory, if it is there, and has it removed by and by. */
int bh_trash_add(struct bh_store *store, const char *path);
/* Adds the directories that the catalog does not list. */
void bh_trash_find_leftovers(struct bh_store *store);

/* trim.c */

/* Starts the flushes of all that is applied. */
int bh_trim_flush(struct bh_store *store, bool wait, struct bh_error *error);
/* If those have ended, moves the catalog's level and trims the log. -EAGAIN did no harm. */
int bh_trim_if_flushed(struct bh_store *store, struct bh_error *error);
bool bh_trim_has_old_segments(const struct bh_store *store);
/* Takes the next step, if the segment has that size or the last step has a sequel. */
int bh_trim_bound_log(struct bh_store *store, uint64_t segment_bytes);

/* cursor.c; under the pool's lock */

/* Lets the cursors keep what the database has, before it changes or goes. */
void bh_cursors_preserve(struct bh_store *store, struct bh_database *database);
