/* What `bulkhead du` is to measure. */
#pragma once

#include "tools/cli/spelling.h"

struct bh_du_place {
    struct bh_volume_name name;
    uint64_t snapshot_id; /* of one that is browsed under .snapshots; else 0 */
    uint64_t ino;
};

/* -ENOENT if `path` does not exist, and -ENODEV if it is not on one of this host's mounts. */
int bh_du_locate(const char *path, struct bh_du_place *place, struct bh_error *error);
