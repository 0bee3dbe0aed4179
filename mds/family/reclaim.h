/*
 * Chunks' geometry, moves and death, and the purging of orphans. Shards are dead when their id was
 * granted and is closed, no chunk that a member holds is stored under it, and no backup pins them.
 * What returns nothing can fail only by stopping the store.
 */
#pragma once

#include "mds/family/state.h"

/* Fills `chunk` from the outbox's arena. -ENOENT if the family does not know it. */
int bh_reclaim_get_geometry(struct bh_family *family, uint64_t id, Bh__Chunk *chunk);
/* Records it in the change under way. -EINVAL if it is malformed, misplaced or has changed. */
int bh_reclaim_put_geometry(struct bh_family *family, const Bh__Chunk *chunk);

/* 1 if the shards that nodes store under this id are proven dead, 0 if not, or -EIO. */
int bh_reclaim_is_dead(struct bh_family *family, uint64_t stored_id);

/* The next six join the change under way, which must not be rolled back after them. */

/*
 * From now on the chunk's shards are those of `copy`, whose id was never used. Changes nothing if
 * it gives -ENOENT for a chunk that has died, -EBUSY for one that is open, or -EINVAL.
 */
int bh_reclaim_move(struct bh_family *family, uint64_t id, const Bh__Chunk *copy);
/* Stores the record, unless it shows that the chunk is dead: then the chunk is forgotten. */
void bh_reclaim_update(struct bh_family *family, uint64_t id,
                       const struct bh_geometry_record *record);
/* Forgets the chunk if it is dead. No unsettled change may name it. */
void bh_reclaim_bury(struct bh_family *family, uint64_t id);
/* Tells the nodes, after the sync, that these shards are dead. */
void bh_reclaim_hint(struct bh_family *family, uint64_t stored_id,
                     const struct bh_geometry_record *record);
/* These ids have just been closed. */
void bh_reclaim_closed(struct bh_family *family, struct bh_id_range closed);
/* Takes over the counts that the change altered, and the orphans that it made. */
void bh_reclaim_settle(struct bh_family *family, struct bh_member *member);

/* In place of those that it had. */
int bh_reclaim_load_orphans(struct bh_family *family, struct bh_member *member);
/* Nobody holds this inode any longer. */
void bh_reclaim_unused(struct bh_member *member, uint64_t ino);
/* One bounded step. Returns when the next is due, or UINT64_MAX. */
uint64_t bh_reclaim_purge(struct bh_family *family);
