/* The mounts on this node. No call here hangs on a client that is frozen or cut off. */
#pragma once

#include "common/error.h"

#include <stdbool.h>
#include <sys/statfs.h>

/* As the kernel's table spells it, for g_free. The last name is not looked at, and need not exist.
 */
int bh_csi_path_resolve(const char *given, char **path, struct bh_error *error);

enum bh_csi_occupant {
    BH_CSI_VACANT,
    BH_CSI_THIS_VOLUME,
    BH_CSI_SOMETHING_ELSE
};

/* What the kernel's table has on top at `path`. */
enum bh_csi_occupant bh_csi_mount_find(const char *path, const char *volume);

/* As statfs, but -ETIMEDOUT after a few seconds, and -ENOTCONN if the mount has lost its client. */
int bh_csi_mount_probe(const char *path, struct statfs *status);
/* Whether the volume is mounted there, and has a client, however slow. */
bool bh_csi_mount_is_alive(const char *path, const char *volume);

/* Makes the directory if need be; -EPERM if it is something else, or has something else on it. */
int bh_csi_mount_point_prepare(const char *path, const char *volume, struct bh_error *error);

/* `options` are those of access.h. The mount has them from its first moment, in every namespace. */
int bh_csi_mount_bind(const char *source, const char *target, unsigned options,
                      struct bh_error *error);
/* Unmounts the volume at `path`, if it is there, even while it is in use. */
int bh_csi_mount_detach(const char *path, const char *volume, struct bh_error *error);
