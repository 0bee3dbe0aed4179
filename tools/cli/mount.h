/* Bulkhead's mounts on this host. Paths are absolute, with links resolved. */
#pragma once

#include "common/error.h"

#include <stdbool.h>

/* Of a type in the kernel's table: FUSE's, or the module's. */
bool bh_mount_type_is_ours(const char *type);

/* Asks the kernel's table, so that a frozen or dead client cannot block it. */
bool bh_mount_is_listed(const char *path);

/* Unmounts; -EBUSY if the mount is in use. */
int bh_mount_remove(const char *path, struct bh_error *error);

/* Detaches the mount at `path` if its client has died, even while it is in use. */
int bh_mount_clear_dead(const char *path, struct bh_error *error);

/* Whether this user can open /dev/fuse. */
int bh_mount_check_device(struct bh_error *error);
