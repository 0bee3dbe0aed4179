/* Keeping the log short. Only the databases that were written since the last trim take part. */
#include "mds/store/state.h"

#include "common/log.h"

#define OVERDUE_SEGMENT_BYTES (128U << 20) /* the flushes lag so far that writers must wait */

int bh_trim_flush(struct bh_store *store, bool wait, struct bh_error *error)
{
    BH_POOL_LOCKED(store->pool);
    GHashTableIter all;
    g_hash_table_iter_init(&all, store->unflushed);
    for (struct bh_database *database; g_hash_table_iter_next(&all, (void **)&database, NULL);) {
        database->goal = database->stamp.applied;
        /* One that the pool has closed was flushed then. */
        if (database->handle && bh_database_flush(database, wait, error))
            return -EIO;
    }
    store->goal = store->position;
    return 0;
}

bool bh_trim_has_old_segments(const struct bh_store *store)
{
    return bh_journal_first_index(store->journal) < bh_journal_segment_index(store->journal);
}

int bh_trim_if_flushed(struct bh_store *store, struct bh_error *error)
{
    BH_POOL_LOCKED(store->pool);
    GHashTableIter all;
    g_hash_table_iter_init(&all, store->unflushed);
    for (struct bh_database *database; g_hash_table_iter_next(&all, (void **)&database, NULL);) {
        if (database->durable.applied < database->goal && bh_database_note_flushed(database, error))
            return -EIO;
        if (database->durable.applied < database->goal)
            return 0;
        if (bh_stamp_same(database->durable, database->stamp))
            g_hash_table_iter_remove(&all);
    }
    if (store->goal.index > store->level.index) {
        g_auto(bh_catalog_t) catalog = bh_forks_catalog(store, true);
        catalog.level = store->goal;
        if (bh_catalog_write(store->directory, &catalog, error))
            return -EAGAIN;
        store->level = store->goal;
    }
    bh_assert(store->level.index + 1 >= bh_journal_segment_index(store->journal));
    return bh_journal_trim(store->journal, error);
}

static int roll_or_trim(struct bh_store *store, bool overdue, struct bh_error *error)
{
    if (bh_trim_has_old_segments(store))
        return overdue && bh_trim_flush(store, true, error) ? -EIO
                                                            : bh_trim_if_flushed(store, error);
    return bh_journal_roll(store->journal, error) ?: bh_trim_flush(store, false, error);
}

int bh_trim_bound_log(struct bh_store *store, uint64_t segment_bytes)
{
    uint64_t bytes = bh_journal_segment_bytes(store->journal);
    if (bytes < segment_bytes && !bh_trim_has_old_segments(store))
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

void bh_store_empty_log(struct bh_store *store)
{
    struct bh_journal *journal = store->journal;
    if (store->stopped || bh_journal_last_index(journal) < bh_journal_first_index(journal))
        return;
    struct bh_error *error = &store->failure;
    bool has_entries = bh_journal_last_index(journal) >= bh_journal_segment_index(journal);
    store->unconfirmed = false;
    if (bh_trim_flush(store, true, error) || (has_entries && bh_journal_roll(journal, error)) ||
        bh_trim_if_flushed(store, error))
        bh_store_halt(store);
}
