/* Builds one Commit message from changes, which must stay as they are until it is cleared. */
#pragma once

#include "client/core/change.h"

struct bh_piece {
    Bh__Commit body;
    uint32_t payload_bytes;
    size_t bytes;
    GPtrArray *ops;
    GPtrArray *chunks;
    GPtrArray *owned;
    GHashTable *named; /* the geometries in `chunks` */
};

void bh_piece_init(struct bh_piece *piece, uint32_t payload_bytes);
void bh_piece_clear(struct bh_piece *piece);
/* Returns false if the piece is full. A write's chunk is stored. */
bool bh_piece_add(struct bh_piece *piece, const struct bh_change *change);
Bh__Commit *bh_piece_finish(struct bh_piece *piece);
