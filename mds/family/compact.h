/* Compaction, as the family plans it and takes its results. Storage nodes move the data. */
#pragma once

#include "mds/family/state.h"

/* After the members. Unloading follows a failure too, and may come without a load. */
int bh_compact_load(struct bh_family *family);
void bh_compact_unload(struct bh_family *family);

/* Whether a node may yet report shards under this id. */
bool bh_compact_chunk_is_open(const struct bh_family *family, uint64_t chunk);

/*
 * These two join the change under way, which will not be rolled back. The first follows each new or
 * changed record of a chunk, with NULL for one that is deleted. The second precedes the end of each
 * change to a member, and each settling of one, and may be repeated.
 */
void bh_compact_note_chunk(struct bh_family *family, uint64_t chunk,
                           const struct bh_geometry_record *record);
void bh_compact_note_change(struct bh_family *family, struct bh_member *member);

/* Does what is due. Returns when to call again, or UINT64_MAX. */
uint64_t bh_compact_step(struct bh_family *family);
