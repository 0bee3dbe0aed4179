#include "tools/cli/mount_guard.h"

#include "tools/cli/mount.h"
#include "tools/cli/report.h"

#include <dirent.h>
#include <fcntl.h>
#include <linux/openat2.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Before glibc's <sys/mount.h>, this would clash with it. */
#include <linux/fs.h>

G_DEFINE_AUTOPTR_CLEANUP_FUNC(DIR, closedir)

/* `path` gets the directory's name with links resolved, for free. */
static int make(const char *given, char **path, struct bh_error *error)
{
    /* With a slash at the end, realpath would call on a mount there. */
    g_autofree char *trimmed = g_strdup(given);
    for (size_t length = strlen(trimmed); length > 1 && trimmed[length - 1] == '/'; length--)
        trimmed[length - 1] = '\0';
    g_autofree char *parent = g_path_get_dirname(trimmed);
    if (g_mkdir_with_parents(parent, 0755) == 0 && (mkdir(trimmed, 0) == 0 || errno == EEXIST))
        *path = realpath(trimmed, NULL);
    return *path ? 0
                 : bh_fail(error, -EIO, "cannot make the directory %s: %m; choose another path",
                           given);
}

/*
 * A descriptor or a negative errno; -EXDEV if anything covers the directory, however lately, so
 * that a volume's own root is never locked. A copy of the parent's mount has no mounts on it.
 */
static int open_bare(const char *path, bool beneath_mount)
{
    g_autofree char *parent_path = g_path_get_dirname(path);
    g_autofree char *name = g_path_get_basename(path);
    int parent = beneath_mount
                     ? open_tree(AT_FDCWD, parent_path, OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC)
                     : open(parent_path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (parent < 0)
        return -errno;
    struct open_how how = {.flags = O_RDONLY | O_DIRECTORY | O_CLOEXEC,
                           .resolve = RESOLVE_NO_XDEV | RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS};
    int fd = (int)syscall(SYS_openat2, parent, name, &how, sizeof how);
    if (fd < 0)
        fd = -errno;
    close(parent);
    return fd;
}

static bool is_empty(DIR *directory)
{
    for (const struct dirent *entry; (entry = readdir(directory));)
        if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0)
            return false;
    return true;
}

/* Nobody may read it either: a job that found it empty would start again from nothing. */
static int lock(int fd, const char *path, struct bh_error *error)
{
    int flags = 0;
    bool has_flags = ioctl(fd, FS_IOC_GETFLAGS, &flags) == 0;
    if (flags & FS_IMMUTABLE_FL)
        return 0;
    if (fchmod(fd, 0) < 0 && errno == EROFS)
        return 0;
    struct stat status;
    if (fstat(fd, &status) < 0 || (status.st_mode & ACCESSPERMS))
        return bh_fail(error, -EPERM,
                       "cannot guard %s, whose mode will not change: choose another path, or leave "
                       "out --guard",
                       path);
    flags |= FS_IMMUTABLE_FL;
    if (!has_flags || ioctl(fd, FS_IOC_SETFLAGS, &flags) < 0)
        bh_report_warning("root can still write in %s while nothing is mounted, since it cannot be "
                          "made immutable here; that takes CAP_LINUX_IMMUTABLE and a file system "
                          "such as ext4 or XFS",
                          path);
    return 0;
}

static int guard(const char *path, bool beneath_mount, struct bh_error *error)
{
    int fd = open_bare(path, beneath_mount);
    if (fd == -EXDEV)
        return bh_fail(error, -EBUSY,
                       "cannot guard %s, where another file system is mounted: name a directory "
                       "inside it",
                       path);
    if (fd == -ENOTDIR)
        return bh_fail(error, fd, "%s is not a directory: mount on a directory", path);
    g_autoptr(DIR) directory = fd < 0 ? NULL : fdopendir(fd);
    if (!directory)
        return bh_fail(error, -EIO,
                       "cannot guard %s: %s; choose another path, or leave out --guard", path,
                       g_strerror(fd < 0 ? -fd : errno));
    /* Files that are there would stay writable, and may be all that is left of someone's work. */
    if (!is_empty(directory))
        return bh_fail(error, -ENOTEMPTY,
                       "cannot guard %s, which holds files that are not in the volume: move them "
                       "away while nothing is mounted there",
                       path);
    return lock(fd, path, error);
}

int bh_mount_guard(const char *given, struct bh_error *error)
{
    if (geteuid() != 0)
        return bh_fail(error, -EPERM,
                       "other users than root can mount only where they may write: run as root, or "
                       "leave out --guard");
    g_autofree char *path = NULL;
    int rc = make(given, &path, error);
    if (rc < 0)
        return rc;
    if (!bh_mount_is_listed(path))
        return guard(path, false, error);
    struct bh_error complaint;
    if (guard(path, true, &complaint) < 0)
        bh_report_warning("%s", complaint.text);
    return 0;
}
