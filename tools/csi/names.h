/* A volume's id is TENANT/VOLUME, and a snapshot's TENANT/VOLUME@NAME. */
#pragma once

#include "tools/cli/spelling.h"

#include <stdbool.h>

typedef char bh_csi_name_t[BH_NAME_MAX_BYTES + 1];

/* Bulkhead's name for one that the caller chose: the same if it fits, and else one with a digest.
 */
void bh_csi_name_fit(const char *given, bh_csi_name_t name);

/* That of the snapshot through which a volume is cloned to `clone`. No caller's name becomes one.
 */
void bh_csi_name_bridge(const char *clone, bh_csi_name_t name);
bool bh_csi_name_is_bridge(const char *snapshot);

/* An id that is malformed names nothing, so it gives -ENOENT. */
int bh_csi_volume_id_parse(const char *id, struct bh_volume_name *name, struct bh_error *error);
int bh_csi_snapshot_id_parse(const char *id, struct bh_volume_name *name, struct bh_error *error);
/* For g_free. */
char *bh_csi_id_format(const struct bh_volume_name *name);
/* The volume of a snapshot. */
struct bh_volume_name bh_csi_volume_of(const struct bh_volume_name *snapshot);
