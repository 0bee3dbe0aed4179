/* One database's writes that the log does not hold yet, in key order. */
#pragma once

#include "mds/store/batch.h"

struct bh_overlay {
    GTree *writes; /* keyed by slice; the values are struct bh_write */
    GArray *undo;  /* of the change under way */
    size_t bytes;  /* about the memory in use */
};

int bh_slice_compare(struct bh_slice a, struct bh_slice b);

void bh_overlay_init(struct bh_overlay *overlay);
void bh_overlay_destroy(struct bh_overlay *overlay);

/* Copies `write`. */
void bh_overlay_add(struct bh_overlay *overlay, const struct bh_write *write);
void bh_overlay_commit(struct bh_overlay *overlay);
void bh_overlay_rollback(struct bh_overlay *overlay);

const struct bh_write *bh_overlay_find(const struct bh_overlay *overlay, struct bh_slice key);

/* Moves all writes, if there are any, to a section of `batch`. No change may be under way. */
void bh_overlay_drain(struct bh_overlay *overlay, uint64_t database, GByteArray *batch);
