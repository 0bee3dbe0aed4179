/* The two ends of an import: what the arguments mean, what is refused, and the lock. */
#include "common/mount_xattrs.h"
#include "common/write_once.h"
#include "tools/cli/import/import.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/xattr.h>

#define DIRECTORY_FLAGS (O_RDONLY | O_DIRECTORY | O_CLOEXEC)
#define LOCK_RETRY_US 100000

static int refuse(struct bh_import_pass *pass, int code, const char *what, const char *path,
                  const char *cure)
{
    g_autofree char *quoted = bh_meter_quote(path);
    if (code == -EDQUOT)
        cure = "raise the quota or remove files, then run this again";
    else if (code == -EROFS)
        cure = "use a mount that can write";
    else if (code == -ENOTCONN)
        cure = "mount the volume again, then run this again to go on";
    return bh_fail(&pass->error, code, "cannot %s %s: %s; %s", what, quoted, g_strerror(-code),
                   cure);
}

/* Links in the arguments themselves are followed. */
static int open_source(struct bh_import_pass *pass)
{
    const char *source = pass->import->source;
    g_autofree char *real = realpath(source, NULL);
    struct stat status;
    if (!real || stat(real, &status) < 0)
        return refuse(pass, -errno, "find", source, "check the path");
    if (!S_ISDIR(status.st_mode) && !S_ISREG(status.st_mode))
        return refuse(pass, -EINVAL, "import", source, "name a directory or a regular file");
    bool single = S_ISREG(status.st_mode);
    pass->source_name = single ? g_path_get_basename(real) : NULL;
    pass->source_path = single ? g_path_get_dirname(real) : g_strdup(real);
    pass->source_fd = open(pass->source_path, DIRECTORY_FLAGS | (single ? O_PATH : 0));
    if (pass->source_fd < 0 || fstat(pass->source_fd, &pass->source_top) < 0)
        return refuse(pass, -errno, "read", source, "run this as a user who may");
    return 0;
}

static bool is_inside_source(const struct bh_import_pass *pass, int fd)
{
    BH_CLOSED int at = openat(fd, ".", O_PATH | O_CLOEXEC);
    struct stat below = {0};
    for (struct stat status; at >= 0 && fstat(at, &status) == 0 && !bh_same_inode(&status, &below);
         below = status) {
        if (bh_same_inode(&status, &pass->source_top))
            return true;
        int above = openat(at, "..", O_PATH | O_CLOEXEC);
        close(at);
        at = above;
    }
    return false;
}

/* Opens the top, or the nearest directory above it that exists. `missing` gets the names between.
 */
static int open_nearest(struct bh_import_pass *pass, const char *top, GPtrArray *missing)
{
    g_autofree char *path = g_strdup(top);
    while ((pass->top_fd = open(path, DIRECTORY_FLAGS)) < 0) {
        if (errno != ENOENT || g_str_equal(path, "."))
            return refuse(pass, -errno, "open", path, "name a directory on a Bulkhead mount");
        while (g_str_has_suffix(path, "/"))
            path[strlen(path) - 1] = '\0';
        g_ptr_array_insert(missing, 0, g_path_get_basename(path));
        if (g_str_equal(missing->pdata[0], ".."))
            return refuse(pass, -ENOENT, "open", path, "write the path without '..'");
        g_autofree char *below = path;
        path = g_path_get_dirname(below);
    }
    return 0;
}

static int make_missing(struct bh_import_pass *pass, const GPtrArray *missing)
{
    mode_t usual = ACCESSPERMS & ~pass->import->umask;
    for (size_t i = 0; i < missing->len; i++) {
        bool is_copy = !pass->source_name && i + 1 == missing->len;
        const char *name = missing->pdata[i];
        int fd = mkdirat(pass->top_fd, name, is_copy ? S_IRWXU : usual) < 0 && errno != EEXIST
                     ? -1
                     : openat(pass->top_fd, name, DIRECTORY_FLAGS | O_NOFOLLOW);
        if (fd < 0)
            return refuse(pass, -errno, "create", pass->import->destination,
                          "choose a place where you may");
        close(pass->top_fd);
        pass->top_fd = fd;
    }
    return 0;
}

static int open_top(struct bh_import_pass *pass)
{
    const char *destination = pass->import->destination;
    g_autofree char *quoted = bh_meter_quote(destination);
    bool names_file = pass->source_name && !g_str_has_suffix(destination, "/") &&
                      !g_file_test(destination, G_FILE_TEST_IS_DIR);
    g_autofree char *top = names_file ? g_path_get_dirname(destination) : g_strdup(destination);
    if (pass->source_name)
        pass->target_name = g_path_get_basename(names_file ? destination : pass->import->source);
    if (pass->target_name && bh_import_name_kind(pass->target_name) != BH_IMPORT_NAME_USERS)
        return refuse(pass, -EINVAL, "create", pass->target_name, "choose another name");

    g_autoptr(GPtrArray) missing = g_ptr_array_new_with_free_func(g_free);
    int rc = open_nearest(pass, top, missing);
    if (rc < 0)
        return rc;
    rc = bh_ask_mount(pass->top_fd, BH_XATTR_SESSION, pass->session, G_N_ELEMENTS(pass->session));
    if (rc == -EOPNOTSUPP)
        return bh_fail(&pass->error, rc,
                       "%s is not on a Bulkhead mount: mount the volume with 'bulkhead mount'",
                       quoted);
    if (rc < 0)
        return refuse(pass, rc, "open", top, "see the mount's log");
    if (!pass->source_name && is_inside_source(pass, pass->top_fd))
        return bh_fail(&pass->error, -EINVAL, "%s is inside the source: choose a place outside it",
                       quoted);
    rc = make_missing(pass, missing);
    if (rc == 0 && fstat(pass->top_fd, &pass->top) < 0)
        rc = refuse(pass, -errno, "open", top, "see the mount's log");
    return rc;
}

/* 1 if it is worth trying again. Whoever holds the lock removes its file at the end. */
static int try_lock(struct bh_import_pass *pass)
{
    int flags = O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC;
    int fd = openat(pass->top_fd, BH_IMPORT_LOCK, flags | O_CREAT | O_EXCL, 0644);
    /* An earlier run may have made the top read-only. It gets its mode back at the end. */
    if (fd < 0 && errno == EACCES && !pass->source_name && !(pass->top.st_mode & S_IWUSR) &&
        !bh_import_is_mount_root(pass->top_fd) &&
        fchmod(pass->top_fd, (pass->top.st_mode & ALLPERMS) | S_IRWXU) == 0)
        fd = openat(pass->top_fd, BH_IMPORT_LOCK, flags | O_CREAT | O_EXCL, 0644);
    bool made = fd >= 0;
    if (!made && errno != EEXIST)
        return -errno;
    BH_CLOSED int held = made ? fd : openat(pass->top_fd, BH_IMPORT_LOCK, flags);
    if (held < 0)
        return errno == ENOENT ? 1 : -errno;
    if (flock(held, LOCK_EX | LOCK_NB) < 0)
        return errno == EWOULDBLOCK ? -EBUSY : -errno;
    struct stat named;
    if (fstat(held, &pass->lock) < 0 ||
        fstatat(pass->top_fd, BH_IMPORT_LOCK, &named, AT_SYMLINK_NOFOLLOW) < 0)
        return errno == ENOENT || errno == ESTALE ? 1 : -errno;
    if (!bh_same_inode(&named, &pass->lock))
        return 1;
    if (!S_ISREG(named.st_mode) || named.st_size)
        return -EEXIST;
    /* Only a new file shows whom the mount takes this user for. */
    if (!made)
        return unlinkat(pass->top_fd, BH_IMPORT_LOCK, 0) < 0 ? -errno : 1;
    pass->lock_fd = fcntl(held, F_DUPFD_CLOEXEC, 0);
    return pass->lock_fd < 0 ? -errno : 0;
}

static int lock(struct bh_import_pass *pass)
{
    const char *destination = pass->import->destination;
    bool told = false;
    int rc;
    while ((rc = try_lock(pass)) == 1 || rc == -EBUSY) {
        if (*pass->import->interrupted)
            return bh_fail(&pass->error, -EINTR, "interrupted: run this again to go on");
        if (rc == 1)
            continue;
        if (!told)
            bh_meter_note(&pass->import->meter, destination, "waiting for another import into it");
        told = true;
        g_usleep(LOCK_RETRY_US);
    }
    return rc < 0 ? refuse(pass, rc, "make " BH_IMPORT_LOCK " for", destination,
                           "choose a place where you may write")
                  : 0;
}

static int open_parts(struct bh_import_pass *pass)
{
    if (fgetxattr(pass->lock_fd, BH_XATTR_STATE, NULL, 0) < 0 && errno == ENODATA)
        return 0;
    if (mkdirat(pass->top_fd, BH_IMPORT_PARTS, S_IRWXU) == 0 || errno == EEXIST)
        pass->parts_fd = openat(pass->top_fd, BH_IMPORT_PARTS, DIRECTORY_FLAGS | O_NOFOLLOW);
    return pass->parts_fd >= 0
               ? 0
               : refuse(pass, -errno, "use " BH_IMPORT_PARTS " for", pass->import->destination,
                        "run this as the user who first imported there");
}

int bh_import_top_open(struct bh_import_pass *pass)
{
    pass->source_fd = pass->top_fd = pass->lock_fd = pass->parts_fd = -1;
    int rc = open_source(pass) ?: open_top(pass) ?: lock(pass) ?: open_parts(pass);
    if (rc == 0)
        fsync(pass->top_fd); /* takes the error of an earlier loss, which this pass makes good */
    return rc;
}

void bh_import_top_unlock(struct bh_import_pass *pass)
{
    /* A lock that went with the session may be another's by now. */
    if (pass->lock_fd >= 0 && bh_import_session_holds(pass)) {
        if (pass->parts_fd >= 0)
            unlinkat(pass->top_fd, BH_IMPORT_PARTS, AT_REMOVEDIR);
        unlinkat(pass->top_fd, BH_IMPORT_LOCK, 0);
    }
    bh_close_at_exit(&pass->lock_fd);
    pass->lock_fd = -1;
}

void bh_import_top_close(struct bh_import_pass *pass)
{
    bh_import_top_unlock(pass);
    bh_close_at_exit(&pass->parts_fd);
    bh_close_at_exit(&pass->top_fd);
    bh_close_at_exit(&pass->source_fd);
    g_free(pass->source_path);
    g_free(pass->source_name);
    g_free(pass->target_name);
}

bool bh_import_is_mount_root(int fd)
{
    struct statx status;
    return statx(fd, "", AT_EMPTY_PATH, 0, &status) < 0 ||
           (status.stx_attributes & STATX_ATTR_MOUNT_ROOT);
}

/* Another mount of the volume has another device, but shows the same lock. */
bool bh_import_is_top(const struct bh_import_pass *pass, const struct bh_tree_entry *entry)
{
    struct stat lock;
    return entry->status.st_ino == pass->top.st_ino &&
           fstatat(entry->fd, BH_IMPORT_LOCK, &lock, AT_SYMLINK_NOFOLLOW) == 0 &&
           lock.st_ino == pass->lock.st_ino && bh_same_time(lock.st_ctim, pass->lock.st_ctim);
}
