#include "tools/cli/setup/place.h"

#include "tools/cli/files.h"

#include <fcntl.h>
#include <pwd.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#define TEXT_MAX_BYTES 16384

int bh_place_find_user(struct bh_service_user *user, struct bh_error *error)
{
    if (geteuid() != 0)
        return bh_fail(error, -EPERM, "this writes to " BH_ETC " and " BH_STATE ": run it as root");
    const struct passwd *entry = getpwnam(BH_SERVICE_USER);
    if (!entry)
        return bh_fail(error, -ENOENT,
                       "there is no user " BH_SERVICE_USER ": install the package bulkhead-mds or "
                       "bulkhead-server, or after 'cmake --install' run systemd-sysusers");
    *user = (struct bh_service_user){.uid = entry->pw_uid, .gid = entry->pw_gid};
    umask(022);
    return 0;
}

static int give(const char *path, uid_t uid, gid_t gid, mode_t mode, struct bh_error *error)
{
    if (chown(path, uid, gid) < 0 || chmod(path, mode) < 0)
        return bh_fail(error, -EIO,
                       "cannot set the owner and mode of %s: %m; check its file system", path);
    return 0;
}

static int make_directory(const char *path, struct bh_error *error)
{
    g_autofree char *parent = g_path_get_dirname(path);
    int rc = bh_directory_make(parent, 0755, error);
    return rc < 0 ? rc : bh_directory_make(path, 0700, error);
}

int bh_place_settings(const struct bh_service_user *user, const char *path, struct bh_error *error)
{
    int rc = make_directory(path, error);
    return rc < 0 ? rc : give(path, 0, user->gid, 0750, error);
}

int bh_place_data(const struct bh_service_user *user, const char *path, struct bh_error *error)
{
    int rc = make_directory(path, error);
    struct stat status;
    if (rc < 0 || (stat(path, &status) == 0 && status.st_uid == user->uid))
        return rc;
    /* Whoever may write to the drive could have the user given any empty directory. */
    if (lstat(path, &status) == 0 && S_ISLNK(status.st_mode) && status.st_uid != 0)
        return bh_fail(error, -ELOOP, "%s is a link that is not root's: name the directory itself",
                       path);
    if (!bh_directory_is_empty(path, NULL))
        return bh_fail(error, -ENOTEMPTY,
                       "%s has files, and is not the user " BH_SERVICE_USER
                       "'s: choose a new directory, or if they are Bulkhead's, chown them",
                       path);
    return give(path, user->uid, user->gid, 0700, error);
}

int bh_place_share(const struct bh_service_user *user, const char *path, struct bh_error *error)
{
    return give(path, 0, user->gid, 0640, error);
}

int bh_place_read(const char *path, char **text, struct bh_error *error)
{
    FILE *file = fopen(path, "re");
    if (!file)
        return bh_fail(error, -EIO, "cannot read %s: %m; check its path and owner", path);
    g_autofree char *content = g_malloc0(TEXT_MAX_BYTES + 1);
    size_t length = fread(content, 1, TEXT_MAX_BYTES, file);
    bool whole = feof(file);
    fclose(file);
    if (!whole || !g_utf8_validate_len(content, length, NULL))
        return bh_fail(error, -EINVAL, "%s is not a small text file: put the original back", path);
    *text = g_steal_pointer(&content);
    return 0;
}

int bh_place_check(const char *path, const char *text, struct bh_error *error)
{
    if (!bh_file_exists(path))
        return 0;
    g_autofree char *present = NULL;
    int rc = bh_place_read(path, &present, error);
    if (rc == 0 && strcmp(present, text) != 0)
        return bh_fail(error, -EEXIST,
                       "%s holds something else, and is kept: if nothing needs it, move it away",
                       path);
    return rc;
}

int bh_place_keep(const char *path, const char *text, mode_t mode, struct bh_error *error)
{
    if (bh_file_exists(path))
        return bh_place_check(path, text, error);
    g_autoptr(GError) problem = NULL;
    if (!g_file_set_contents_full(path, text, -1,
                                  G_FILE_SET_CONTENTS_CONSISTENT | G_FILE_SET_CONTENTS_DURABLE,
                                  (int)mode, &problem))
        return bh_fail(error, -EIO, "%s; check the directory's owner and free space",
                       problem->message);
    return 0;
}

int bh_place_commit(const char *draft, const char *path, struct bh_error *error)
{
    g_autofree char *parent = g_path_get_dirname(path);
    int fd = open(parent, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    int rc = 0;
    if (fd < 0 || rename(draft, path) < 0 || fsync(fd) < 0)
        rc = bh_fail(error, -EIO, "cannot write %s: %m; check its disk, and run this again", path);
    if (fd >= 0)
        close(fd);
    return rc;
}

int bh_memory_file_open(struct bh_memory_file *file, const char *text, struct bh_error *error)
{
    size_t length = strlen(text);
    file->fd = memfd_create("secret", MFD_CLOEXEC);
    if (file->fd >= 0)
        file->path = g_strdup_printf("/proc/self/fd/%d", file->fd);
    if (file->fd < 0 || write(file->fd, text, length) != (ssize_t)length)
        return bh_fail(error, -EIO, "cannot hold a secret in memory: %m; free some");
    return 0;
}

void bh_memory_file_close(struct bh_memory_file *file)
{
    if (file->path)
        close(file->fd);
    g_clear_pointer(&file->path, g_free);
}
