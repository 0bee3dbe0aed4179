/* From a path on a mount to its volume and inode. */
#include "tools/cli/du.h"
#include "tools/cli/mount.h"

#include <glib.h>
#include <mntent.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/xattr.h>

/* The client's own numbers are not the MDS's at a mount's root, nor under .snapshots. */
#define PLACE_XATTR "system.bulkhead.place"

static bool is_within(const char *path, const char *directory)
{
    size_t length = g_str_equal(directory, "/") ? 0 : strlen(directory);
    return strncmp(path, directory, length) == 0 && (path[length] == '/' || !path[length]);
}

/* For g_free; NULL unless it is Bulkhead's. Of two mounts at one place, the later shows. */
static char *source_of(const char *path)
{
    FILE *table = setmntent("/proc/self/mounts", "re");
    char *source = NULL;
    size_t longest = 0;
    for (const struct mntent *entry; table && (entry = getmntent(table));) {
        if (!is_within(path, entry->mnt_dir) || strlen(entry->mnt_dir) < longest)
            continue;
        longest = strlen(entry->mnt_dir);
        g_free(source);
        source = bh_mount_type_is_ours(entry->mnt_type) ? g_strdup(entry->mnt_fsname) : NULL;
    }
    if (table)
        endmntent(table);
    return source;
}

int bh_du_locate(const char *path, struct bh_du_place *place, struct bh_error *error)
{
    g_autofree char *real = realpath(path, NULL);
    if (!real)
        return bh_fail(error, -ENOENT, "cannot find %s: %m; check the path", path);
    g_autofree char *source = source_of(real);
    if (!source)
        return bh_fail(error, -ENODEV,
                       "%s is not on a Bulkhead mount: give a path on one, or TENANT/VOLUME", path);
    char text[48] = "";
    if (getxattr(real, PLACE_XATTR, text, sizeof text - 1) < 0)
        return bh_fail(error, -EIO,
                       "the mount does not say what %s is: %m; give %s and a path in it", path,
                       source);
    char *rest;
    place->snapshot_id = g_ascii_strtoull(text, &rest, 10);
    place->ino = g_ascii_strtoull(rest, NULL, 10);
    if (!place->ino)
        return bh_fail(error, -EINVAL,
                       "%s is no directory of the volume: name a snapshot in it, or see `bulkhead "
                       "snapshot list %s`",
                       path, source);
    return bh_spelling_member(source, &place->name, error);
}
