/* Checks ops and carries them out on a volume. Leases, id ranges and chunks are the caller's. */
#pragma once

#include "mds/family/extents.h"

static inline bool bh_ops_valid_name(ProtobufCBinaryData name)
{
    return name.len && name.len <= BH_STORED_NAME_MAX_BYTES;
}

/* All that can be told without reading the volume. Takes NULL. */
int bh_ops_check(const struct bh_volume *volume, const Bh__Op *op);

/* The extent of a WRITE that passed the check. */
struct bh_extent bh_ops_extent(const Bh__Op *op);

/* For an op that passed the check. After an error the caller rolls the change back. */
int bh_ops_apply(struct bh_volume *volume, const Bh__Op *op);
