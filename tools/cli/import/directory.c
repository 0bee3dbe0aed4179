/* The directories of the destination. */
#include "tools/cli/import/import.h"

#include <dirent.h>
#include <fcntl.h>
#include <linux/xattr.h>
#include <stdatomic.h>
#include <sys/xattr.h>

#define MAX_PARTS 1024 /* a run leaves at most one for each thread */

/* Removes the small files that an earlier run left staged, and notes the parts of large ones. */
static int sweep(struct bh_import_directory *directory)
{
    int fd = openat(directory->fd, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    DIR *listing = fd < 0 ? NULL : fdopendir(fd);
    if (!listing) {
        int rc = -errno;
        bh_close_at_exit(&fd);
        return rc;
    }
    for (const struct dirent *entry; (errno = 0, entry = readdir(listing));) {
        enum bh_import_name kind = bh_import_name_kind(entry->d_name);
        if (kind == BH_IMPORT_NAME_TEMPORARY)
            unlinkat(directory->fd, entry->d_name, 0);
        else if (kind == BH_IMPORT_NAME_PART && directory->parts->len < MAX_PARTS)
            g_ptr_array_add(directory->parts, g_strdup(entry->d_name));
    }
    int rc = -errno;
    closedir(listing);
    return rc;
}

static void free_directory(struct bh_import_directory *directory)
{
    bh_close_at_exit(&directory->source_fd);
    bh_close_at_exit(&directory->fd);
    directory->pass->open_directories--;
    g_ptr_array_unref(directory->parts);
    g_free(directory->path);
    g_free(directory->relative);
    g_free(directory);
}

static struct bh_import_directory *new_directory(struct bh_import_pass *pass, const char *path,
                                                 char *relative, const struct stat *source)
{
    struct bh_import_directory *directory = g_new0(struct bh_import_directory, 1);
    directory->pass = pass;
    directory->references = 1;
    directory->fd = directory->source_fd = -1;
    directory->path = g_strdup(path);
    directory->relative = relative;
    directory->source = *source;
    directory->parts = g_ptr_array_new_with_free_func(g_free);
    pass->open_directories++;
    return directory;
}

/* `fd` is open, or errno says why not. */
static int prepare(struct bh_import_directory *directory, int source_fd)
{
    const struct bh_import_pass *pass = directory->pass;
    struct stat status;
    if (directory->fd < 0 || fstat(directory->fd, &status) < 0 ||
        (directory->source_fd = fcntl(source_fd, F_DUPFD_CLOEXEC, 0)) < 0)
        return bh_import_fail(directory, NULL, -errno, "cannot open its copy");
    if (status.st_dev != pass->top.st_dev)
        return bh_import_fail(directory, NULL, -ECANCELED,
                              "its copy would be on another mount: import it by itself");
    if (!pass->source_name && bh_same_inode(&status, &pass->source_top))
        return bh_import_fail(directory, NULL, -ECANCELED,
                              "its copy would be the source itself: choose another destination");
    /* An earlier run may have made it read-only. It gets its mode back at the end. */
    if (*directory->relative && (status.st_mode & S_IRWXU) != S_IRWXU)
        fchmod(directory->fd, (status.st_mode & ALLPERMS) | S_IRWXU);
    bool squashed = pass->lock.st_uid != geteuid();
    directory->given_group = status.st_mode & S_ISGID ? status.st_gid
                             : squashed               ? pass->lock.st_gid
                                                      : getegid();
    directory->gives_acls = fgetxattr(directory->fd, XATTR_NAME_POSIX_ACL_DEFAULT, NULL, 0) > 0;
    int rc = directory->fresh ? 0 : sweep(directory);
    return rc < 0 ? bh_import_fail(directory, NULL, rc, "cannot list its copy") : 0;
}

struct bh_import_directory *bh_import_directory_top(struct bh_import_pass *pass)
{
    g_autofree char *above = g_path_get_dirname(pass->import->source);
    const char *path = pass->source_name ? above : pass->import->source;
    struct bh_import_directory *top = new_directory(pass, path, g_strdup(""), &pass->source_top);
    top->fd = fcntl(pass->top_fd, F_DUPFD_CLOEXEC, 0);
    if (prepare(top, pass->source_fd) < 0)
        g_clear_pointer(&top, free_directory);
    return top;
}

static int make(struct bh_import_directory *directory, int at, const char *name)
{
    directory->fresh = mkdirat(at, name, S_IRWXU) == 0;
    if (!directory->fresh && errno != EEXIST)
        return bh_import_fail_writing(directory, NULL, -errno, "cannot create its copy");
    directory->fd = openat(at, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (directory->fd < 0 && (errno == ENOTDIR || errno == ELOOP))
        return bh_import_fail(directory, NULL, -ECANCELED,
                              "the destination has a file or link of this name: move that away");
    return 0;
}

struct bh_import_directory *bh_import_directory_enter(struct bh_import_directory *parent,
                                                      const struct bh_tree_entry *entry)
{
    struct bh_import_directory *directory =
        new_directory(parent->pass, entry->path,
                      g_strconcat(parent->relative, entry->name, "/", NULL), &entry->status);
    directory->got_acls = parent->gives_acls;
    if (make(directory, parent->fd, entry->name) < 0 || prepare(directory, entry->fd) < 0)
        g_clear_pointer(&directory, free_directory);
    return directory;
}

static void finish(struct bh_import_directory *directory)
{
    struct bh_import_pass *pass = directory->pass;
    bool is_top = !*directory->relative;
    bool complete = !pass->source_name && !directory->incomplete && !bh_import_stopping(pass);
    for (size_t i = 0; complete && i < directory->parts->len; i++)
        unlinkat(directory->fd, directory->parts->pdata[i], 0); /* its source is gone */
    if (is_top)
        bh_import_top_unlock(pass);
    if (pass->source_name || pass->void_session)
        return;
    pass->counts.directories++;
    bool outdated = !directory->fresh && pass->import->replace;
    struct bh_import_attributes attributes = {.from.fd = directory->source_fd,
                                              .to.fd = directory->fd,
                                              .source = &directory->source,
                                              .got_acls = directory->got_acls || outdated};
    if (!is_top || !bh_import_is_mount_root(directory->fd))
        bh_import_attributes_copy(directory, NULL, &attributes);
}

void bh_import_directory_put(struct bh_import_directory *directory)
{
    if (atomic_fetch_sub(&directory->references, 1) > 1)
        return;
    finish(directory);
    free_directory(directory);
}
