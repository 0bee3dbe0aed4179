#include "client/mount_point.h"

#include <fcntl.h>
#include <glib.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

dev_t bh_mount_device_at(const char *path)
{
    struct statx status;
    return statx(AT_FDCWD, path, AT_STATX_DONT_SYNC, 0, &status) < 0
               ? 0
               : makedev(status.stx_dev_major, status.stx_dev_minor);
}

void bh_mount_remove_lazily(const char *path)
{
    if (umount2(path, MNT_DETACH | UMOUNT_NOFOLLOW) < 0)
        g_spawn_sync(NULL, (char *[]){"fusermount3", "-uz", "--", (char *)path, NULL}, NULL,
                     G_SPAWN_SEARCH_PATH, NULL, NULL, NULL, NULL, NULL, NULL);
}

char *bh_mount_resolve(const char *path)
{
    /* After a last slash, realpath would look inside. */
    g_autofree char *trimmed = g_strdup(path);
    for (size_t end = strlen(trimmed); end > 1 && trimmed[end - 1] == '/'; end--)
        trimmed[end - 1] = '\0';
    return realpath(trimmed, NULL) ?: g_steal_pointer(&trimmed);
}
