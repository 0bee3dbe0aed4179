/*
 * Chunks' geometry and death, and the purging of orphans. A chunk is dead when its id was granted
 * and is closed, no volume counts it, and no backup pins it. What returns nothing can fail only by
 * stopping the store.
 */
#pragma once

#include "mds/family/state.h"

/* Fills `chunk` from the outbox's arena. -ENOENT if the family does not know it. */
int bh_reclaim_get_geometry(struct bh_family *family, uint64_t id, Bh__Chunk *chunk);
/* Records it in the change under way. -EINVAL if it is malformed, misplaced or has changed. */
int bh_reclaim_put_geometry(struct bh_family *family, const Bh__Chunk *chunk);

/* 1 if it is proven dead, 0 if not, or -EIO. */
int bh_reclaim_is_dead(struct bh_family *family, uint64_t chunk);
/* If it is dead, forgets it and tells the nodes. The change must not be rolled back. */
void bh_reclaim_bury(struct bh_family *family, uint64_t id);
/* These ids have just been closed, in the change under way. */
void bh_reclaim_closed(struct bh_family *family, struct bh_id_range closed);
/* Takes over the chunks that the change under way emptied, and the orphans that it made. */
void bh_reclaim_settle(struct bh_family *family, struct bh_member *member);

/* In place of those that it had. */
int bh_reclaim_load_orphans(struct bh_family *family, struct bh_member *member);
/* Nobody holds this inode any longer. */
void bh_reclaim_unused(struct bh_member *member, uint64_t ino);
/* One bounded step. Returns when the next is due, or UINT64_MAX. */
uint64_t bh_reclaim_purge(struct bh_family *family);
