#include "mds/family/chunks.h"

#include "mds/family/compact.h"

int bh_chunks_get(struct bh_family *family, uint64_t id, struct bh_geometry_record *record)
{
    int result = bh_record_get(family->store, BH_STORE_FAMILY_DB, BH_KEY(BH_TAG_GEOMETRY, id),
                               record, sizeof *record);
    if (!result && (le32toh(record->shards) > BH_STRIPE_MAX_SHARDS ||
                    le32toh(record->held_units) > le32toh(record->units) ||
                    le32toh(record->own_units) > le32toh(record->held_units)))
        return bh_store_stop(family->store, "a chunk's record is impossible");
    return result;
}

int bh_chunks_get_stored(struct bh_family *family, uint64_t stored_id,
                         struct bh_geometry_record *record)
{
    int result = bh_chunks_get(family, stored_id, record);
    if (result != -ENOENT)
        return !result && record->stored_as ? -ENOENT : result;
    uint64_t id;
    result = bh_record_get_words(family->store, BH_STORE_FAMILY_DB, BH_KEY(BH_TAG_ALIAS, stored_id),
                                 &id, sizeof id);
    if (result)
        return result;
    if (bh_chunks_get(family, id, record) || le64toh(record->stored_as) != stored_id)
        return bh_store_stop(family->store, "a moved chunk has lost its record");
    return 0;
}

void bh_chunks_add(struct bh_family *family, uint64_t id, const struct bh_geometry_record *record)
{
    bh_store_put(family->store, BH_STORE_FAMILY_DB, BH_KEY(BH_TAG_GEOMETRY, id),
                 (struct bh_slice){record, sizeof *record});
}

void bh_chunks_put(struct bh_family *family, uint64_t id, const struct bh_geometry_record *record)
{
    bh_chunks_add(family, id, record);
    bh_compact_note_chunk(family, id, record);
}

void bh_chunks_delete(struct bh_family *family, uint64_t id)
{
    bh_store_delete(family->store, BH_STORE_FAMILY_DB, BH_KEY(BH_TAG_GEOMETRY, id));
    bh_compact_note_chunk(family, id, NULL);
}

Bh__Chunk bh_chunks_describe(struct bh_family *family, uint64_t id,
                             const struct bh_geometry_record *record)
{
    Bh__Chunk chunk = BH__CHUNK__INIT;
    chunk.id = id;
    chunk.group = le32toh(record->group);
    chunk.units = le32toh(record->units);
    chunk.data_shards = le32toh(record->data_shards);
    chunk.stored_as = le64toh(record->stored_as);
    chunk.slots.len = le32toh(record->shards);
    chunk.slots.data = bh_arena_copy(&family->outbox.arena, record->slots, chunk.slots.len);
    return chunk;
}
