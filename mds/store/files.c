#include "mds/store/files.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <glib.h>
#include <stdio.h>
#include <sys/statvfs.h>
#include <unistd.h>

#define RESERVE_MAX_BYTES (1U << 30)
#define RESERVE_FRACTION 8

int bh_files_write(int fd, const void *data, size_t length, uint64_t offset)
{
    for (size_t done = 0; done < length;) {
        ssize_t count =
            pwrite(fd, (const char *)data + done, length - done, (off_t)(offset + done));
        if (count > 0)
            done += (size_t)count;
        else if (count == 0 || errno != EINTR)
            return count ? -errno : -EIO;
    }
    return 0;
}

int bh_files_sync_directory(const char *path)
{
    int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0)
        return -errno;
    int result = fsync(fd) ? -errno : 0;
    close(fd);
    return result;
}

int bh_files_replace(const char *path, const void *data, size_t length)
{
    g_autofree char *draft = g_strconcat(path, ".new", NULL);
    int fd = open(draft, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    if (fd < 0)
        return -errno;
    int result = bh_files_write(fd, data, length, 0);
    if (!result && (fsync(fd) || rename(draft, path)))
        result = -errno;
    close(fd);
    return result ? result : bh_files_sync_parent(path);
}

int bh_files_sync_parent(const char *path)
{
    g_autofree char *parent = g_path_get_dirname(path);
    return bh_files_sync_directory(parent);
}

static int remove_one(const char *path, const struct stat *status G_GNUC_UNUSED,
                      int kind G_GNUC_UNUSED, struct FTW *walk G_GNUC_UNUSED)
{
    return remove(path);
}

int bh_files_remove_tree(const char *path)
{
    return nftw(path, remove_one, 8, FTW_DEPTH | FTW_PHYS) && errno != ENOENT ? -errno : 0;
}

bool bh_files_nearly_full(const char *path)
{
    struct statvfs disk;
    return statvfs(path, &disk) == 0 &&
           disk.f_bavail * disk.f_frsize <
               MIN(disk.f_blocks * disk.f_frsize / RESERVE_FRACTION, RESERVE_MAX_BYTES);
}
