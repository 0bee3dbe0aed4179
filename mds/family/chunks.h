/* The family's record of each chunk, under the id that extents name. */
#pragma once

#include "mds/family/state.h"

#include <endian.h>

/* 0, -ENOENT or -EIO. */
int bh_chunks_get(struct bh_family *family, uint64_t id, struct bh_geometry_record *record);
/* The same for the chunk whose shards have this id. */
int bh_chunks_get_stored(struct bh_family *family, uint64_t stored_id,
                         struct bh_geometry_record *record);

/* For a chunk that nobody holds yet. The change may be rolled back. */
void bh_chunks_add(struct bh_family *family, uint64_t id, const struct bh_geometry_record *record);
/* These two tell compaction, so the change must not be rolled back. */
void bh_chunks_put(struct bh_family *family, uint64_t id, const struct bh_geometry_record *record);
void bh_chunks_delete(struct bh_family *family, uint64_t id);

static inline uint64_t bh_chunks_stored_id(uint64_t id, const struct bh_geometry_record *record)
{
    return le64toh(record->stored_as) ?: id;
}

/* Its slots are in the outbox's arena. */
Bh__Chunk bh_chunks_describe(struct bh_family *family, uint64_t id,
                             const struct bh_geometry_record *record);
