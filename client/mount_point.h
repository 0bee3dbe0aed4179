/* What can be done with a mount's path while nothing answers there. */
#pragma once

#include <sys/types.h>

/* Asks no file system for anything. 0 if there is no such path. */
dev_t bh_mount_device_at(const char *path);

/* As `umount --lazy`, also for a user's own mount. */
void bh_mount_remove_lazily(const char *path);

/* Absolute and without links, if it exists. For g_free. */
char *bh_mount_resolve(const char *path);
