/* The index of what may be worth compacting. A commit only ever puts into it, without reading. */
#include "mds/family/compact_state.h"

#include "mds/family/shares.h"

#include <endian.h>

#define REVISIT_QUIETS 60

#define KEY_OF(entry)                                                                              \
    BH_KEY(BH_TAG_UNTIDY, (entry)->kind, (entry)->volume, (entry)->id, (entry)->window)

struct listing {
    struct bh_store *store;
    struct bh_untidy *entries;
    int count;
    int capacity;
};

static int visit_entry(void *context, struct bh_slice key, struct bh_slice value)
{
    struct listing *listing = context;
    uint64_t numbers[BH_UNTIDY_KEY_NUMBERS];
    struct bh_untidy_record record;
    if (key.length != 1 + sizeof numbers || value.length != sizeof record)
        return bh_store_stop(listing->store, "an entry of compaction has the wrong length");
    memcpy(numbers, (const uint8_t *)key.data + 1, sizeof numbers);
    memcpy(&record, value.data, sizeof record);
    listing->entries[listing->count] =
        (struct bh_untidy){.kind = be64toh(numbers[0]),
                           .volume = be64toh(numbers[1]),
                           .id = be64toh(numbers[2]),
                           .window = be64toh(numbers[3]),
                           .record = {le64toh(record.touched_ms), le64toh(record.parked_era)}};
    return ++listing->count == listing->capacity;
}

int bh_untidy_list(struct bh_family *family, const struct bh_untidy *cursor,
                   struct bh_untidy *entries, int capacity)
{
    struct listing listing = {.store = family->store, .entries = entries, .capacity = capacity};
    int result = bh_store_scan(family->store, BH_STORE_FAMILY_DB, KEY_OF(cursor),
                               BH_KEY(BH_TAG_UNTIDY, cursor->kind + 1), visit_entry, &listing);
    return result < 0 ? result : listing.count;
}

static void put(struct bh_family *family, const struct bh_untidy *entry,
                struct bh_untidy_record record)
{
    bh_record_put_words(family->store, BH_STORE_FAMILY_DB, KEY_OF(entry), &record, sizeof record);
}

void bh_untidy_delete(struct bh_family *family, const struct bh_untidy *entry)
{
    bh_store_delete(family->store, BH_STORE_FAMILY_DB, KEY_OF(entry));
}

void bh_untidy_settle(struct bh_family *family, const struct bh_untidy *entry)
{
    struct bh_untidy_record record;
    if (!bh_record_get_words(family->store, BH_STORE_FAMILY_DB, KEY_OF(entry), &record,
                             sizeof record) &&
        record.touched_ms == entry->record.touched_ms)
        bh_untidy_delete(family, entry);
}

void bh_untidy_park(struct bh_family *family, const struct bh_untidy *entry)
{
    family->compaction->parked = true;
    put(family, entry, (struct bh_untidy_record){.parked_era = family->compaction->era});
}

void bh_untidy_touch(struct bh_family *family, uint64_t touched_ms)
{
    struct bh_compaction *compaction = family->compaction;
    compaction->first_touched_ms = compaction->first_touched_ms ?: MAX(family->now_ms, 1);
    compaction->last_touched_ms = MAX(compaction->last_touched_ms, touched_ms);
}

void bh_untidy_revisit(struct bh_family *family)
{
    struct bh_compaction *compaction = family->compaction;
    compaction->next_era_ms =
        MIN(compaction->next_era_ms, family->now_ms + REVISIT_QUIETS * compaction->quiet_ms);
}

static void mark(struct bh_family *family, struct bh_untidy entry)
{
    bool own = family->compaction->swapping;
    put(family, &entry, (struct bh_untidy_record){.touched_ms = own ? 0 : family->now_ms});
    if (!own)
        bh_untidy_touch(family, family->now_ms);
}

static bool knows_code(struct bh_family *family)
{
    if (family->compaction && !family->compaction->code.data_shards)
        bh_compact_read_map(family);
    return family->compaction && family->compaction->code.data_shards;
}

void bh_compact_note_chunk(struct bh_family *family, uint64_t chunk,
                           const struct bh_geometry_record *record)
{
    if (!record || !record->held_units || !knows_code(family))
        return;
    struct bh_code code = family->compaction->code;
    uint32_t units = le32toh(record->units);
    if (bh_code_is_narrow(code, units, le32toh(record->data_shards)))
        mark(family, (struct bh_untidy){.kind = BH_UNTIDY_NARROW, .id = chunk});
    if (!bh_code_is_costly(code, units, le32toh(record->held_units)))
        return;
    const struct bh_member *holder = bh_shares_sole_holder(family, record);
    if (holder && holder->record.kind == BH_MEMBER_HEAD)
        mark(family, (struct bh_untidy){
                         .kind = BH_UNTIDY_COSTLY, .volume = holder->record.volume, .id = chunk});
    else if (bh_rolling_is_sparse(record)) /* a rollback or a clone may bring it to a head */
        mark(family, (struct bh_untidy){.kind = BH_UNTIDY_COSTLY, .id = chunk});
}

static void mark_windows(struct bh_family *family, const struct bh_member *member)
{
    const GArray *overwrites = member->volume.overwrites;
    uint64_t window_bytes = (uint64_t)BH_WINDOW_UNITS * member->volume.unit_payload;
    struct bh_untidy entry = {.kind = BH_UNTIDY_WINDOW, .volume = member->record.volume};
    for (guint i = 0; i < overwrites->len; i++) {
        const struct bh_overwrite *overwrite = &g_array_index(overwrites, struct bh_overwrite, i);
        if (overwrite->ino == entry.id && overwrite->offset / window_bytes == entry.window)
            continue;
        entry.id = overwrite->ino;
        entry.window = overwrite->offset / window_bytes;
        mark(family, entry);
    }
}

/* A count that rises may be a new copy, of which the pass knows nothing. */
static void notice_copies(struct bh_family *family, const GArray *recounts)
{
    for (guint i = 0; i < recounts->len; i++) {
        const struct bh_recount *recount = &g_array_index(recounts, struct bh_recount, i);
        struct bh_watch *watch = bh_source_watch(family, recount->chunk);
        if (watch)
            watch->growth += (int64_t)(recount->after - recount->before);
    }
    for (guint i = 0; i < recounts->len; i++) {
        struct bh_watch *watch =
            bh_source_watch(family, g_array_index(recounts, struct bh_recount, i).chunk);
        if (watch)
            *watch = (struct bh_watch){.stays = watch->stays || watch->growth > 0};
    }
}

/* A count that falls may be the end of a copy. */
static void notice_removals(struct bh_family *family, const GArray *recounts)
{
    for (guint i = 0; i < recounts->len; i++) {
        const struct bh_recount *recount = &g_array_index(recounts, struct bh_recount, i);
        if (recount->after < recount->before)
            bh_untidy_revisit(family);
    }
}

void bh_compact_note_change(struct bh_family *family, struct bh_member *member)
{
    const struct bh_compaction *compaction = family->compaction;
    /* Were a swap to mark windows, two that share units could take them from each other forever. */
    if (!compaction || compaction->swapping)
        return;
    if (member->volume.overwrites->len && knows_code(family))
        mark_windows(family, member);
    if (g_hash_table_size(compaction->pass.watches))
        notice_copies(family, member->volume.recounts);
    if (compaction->parked_by_copies)
        notice_removals(family, member->volume.recounts);
}
