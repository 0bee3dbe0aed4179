/* Copies a range of a file by naming its chunks again. */
#pragma once

#include "mds/family/extents.h"

/*
 * Where a COPY's source lies, good only for reading. The family has checked that a snapshot is one
 * of this volume's.
 */
struct bh_volume bh_copy_origin(const struct bh_volume *volume, const Bh__Op *op);

/*
 * For a COPY that passed the check, between regular files. Fails as Op says, and may then have
 * changed part of it. Leaves the size and times of `target` to the caller.
 */
int bh_copy_extents(struct bh_volume *volume, const Bh__Op *op, const Bh__Attr *source,
                    Bh__Attr *target);
