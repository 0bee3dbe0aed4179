/* Copies a range of a file by naming its chunks again. */
#pragma once

#include "mds/family/extents.h"

/*
 * For a COPY that passed the check, between regular files. Fails as Op says, and may then have
 * changed part of it. Leaves the size and times of `target` to the caller.
 */
int bh_copy_extents(struct bh_volume *volume, const Bh__Op *op, const Bh__Attr *source,
                    Bh__Attr *target);
