/* One name of the source: whether it needs copying, and the copying of what holds no data. */
#include "tools/cli/import/import.h"

#include <fcntl.h>
#include <limits.h>
#include <string.h>

#define LOSS_WINDOW_SEC 60 /* what was changed before that had been committed */

struct bh_import_item *bh_import_item_new(struct bh_import_directory *directory, const char *name,
                                          const struct stat *source)
{
    size_t name_bytes = strlen(name) + 1;
    struct bh_import_item *item = g_malloc0(sizeof *item + name_bytes);
    memcpy(item->name, name, name_bytes);
    item->directory = directory;
    item->source = *source;
    directory->references++;
    return item;
}

const char *bh_import_item_target(const struct bh_import_item *item)
{
    return item->directory->pass->target_name ?: item->name;
}

void bh_import_item_free(struct bh_import_item *item, enum bh_import_outcome outcome)
{
    struct bh_import_pass *pass = item->directory->pass;
    uint64_t size = S_ISREG(item->source.st_mode) ? (uint64_t)item->source.st_size : 0;
    pass->import->meter.files++;
    pass->import->meter.bytes += size - item->shown_bytes;
    if (outcome == BH_IMPORT_FAILED)
        item->directory->incomplete = true;
    else if (outcome == BH_IMPORT_COPIED)
        pass->counts.copied++;
    else if (outcome == BH_IMPORT_LINKED)
        pass->counts.linked++;
    else
        pass->counts.unchanged++;
    pass->counts.bytes += outcome == BH_IMPORT_FAILED ? 0 : size;
    bh_import_directory_put(item->directory);
    g_free(item);
}

int bh_import_item_displace(struct bh_import_item *item, const struct stat *there)
{
    const struct bh_import_pass *pass = item->directory->pass;
    const char *refusal = NULL;
    if (S_ISDIR(there->st_mode))
        refusal = "the destination has a directory of this name: move that away";
    else if (pass->parts_fd >= 0 && S_ISREG(there->st_mode) && there->st_size)
        refusal = "it differs from what the write-once destination has: import it under a new name";
    else if (!pass->import->replace)
        refusal = "it differs from what the destination has: add --replace to overwrite that";
    item->replaces = !refusal;
    return refusal ? bh_import_fail(item->directory, item->name, -ECANCELED, refusal) : 0;
}

/* A change that hid its mtime, or that was to the attributes, still shows in the source's ctime. */
static bool looks_current(const struct stat *source, const struct stat *copy)
{
    struct timespec changed = source->st_ctim;
    struct timespec copied = copy->st_ctim;
    return (source->st_mode & S_IFMT) == (copy->st_mode & S_IFMT) &&
           source->st_size == copy->st_size && bh_same_time(source->st_mtim, copy->st_mtim) &&
           (changed.tv_sec < copied.tv_sec ||
            (changed.tv_sec == copied.tv_sec && changed.tv_nsec < copied.tv_nsec));
}

/* 1 if the bytes differ. Otherwise the copy gets the source's attributes. */
static int refresh_file(struct bh_import_item *item, int source_fd, const struct stat *there)
{
    struct bh_import_directory *directory = item->directory;
    if (!S_ISREG(there->st_mode) || there->st_size != item->source.st_size)
        return 1;
    BH_CLOSED int fd = openat(directory->fd, bh_import_item_target(item),
                              O_RDONLY | O_DIRECT | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    if (fd < 0)
        return bh_import_fail(directory, item->name, -errno, "cannot read its copy");
    int rc = bh_import_compare(item, source_fd, fd);
    if (rc != 0 || looks_current(&item->source, there))
        return rc;
    struct bh_import_attributes attributes = {
        .from.fd = source_fd, .to.fd = fd, .source = &item->source, .got_acls = true};
    return bh_import_attributes_copy(directory, item->name, &attributes);
}

/*
 * A client that lost a change to a whole copy, such as a new link, refuses to link or rename it
 * until an fsync has reported that.
 */
static void take_old_error(const struct bh_import_item *item, const struct stat *there)
{
    const struct bh_import_directory *directory = item->directory;
    time_t lost_sec = directory->pass->import->lost_sec;
    if (!item->leads && (!lost_sec || there->st_ctime < lost_sec - LOSS_WINDOW_SEC))
        return;
    BH_CLOSED int fd = openat(directory->fd, bh_import_item_target(item),
                              O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    if (fd >= 0)
        fsync(fd);
}

/* These two return 1 if something is staged, and 0 if nothing had to be. */
static int copy_file(struct bh_import_item *item, const struct stat *there)
{
    struct bh_import_pass *pass = item->directory->pass;
    if (there && S_ISREG(there->st_mode))
        take_old_error(item, there);
    /* Archives and images give many versions of a file one time, in whole seconds. */
    bool doubted = pass->import->verify || (pass->import->replace && !item->source.st_mtim.tv_nsec);
    if (there && !doubted && looks_current(&item->source, there))
        return 0;
    BH_CLOSED int source_fd = bh_import_file_open(item);
    if (source_fd < 0)
        return source_fd;
    int rc = there ? refresh_file(item, source_fd, there) : 1;
    if (rc <= 0)
        return rc;
    rc = there ? bh_import_item_displace(item, there) : 0;
    return rc ?: bh_import_file_stage(item, source_fd) ?: 1;
}

static int read_link(int at, const char *name, char target[PATH_MAX])
{
    ssize_t length = readlinkat(at, name, target, PATH_MAX - 1);
    target[MAX(length, 0)] = '\0';
    return length < 0 ? -errno : 0;
}

static bool is_same_node(const struct bh_import_item *item, const char *target,
                         const struct stat *there)
{
    char other[PATH_MAX];
    if ((there->st_mode & S_IFMT) != (item->source.st_mode & S_IFMT))
        return false;
    if (!S_ISLNK(there->st_mode))
        return there->st_rdev == item->source.st_rdev;
    return read_link(item->directory->fd, bh_import_item_target(item), other) == 0 &&
           g_str_equal(target, other);
}

static int copy_node(struct bh_import_item *item, const struct stat *there)
{
    struct bh_import_directory *directory = item->directory;
    const struct stat *source = &item->source;
    char target[PATH_MAX] = "";
    int rc = S_ISLNK(source->st_mode) ? read_link(directory->source_fd, item->name, target) : 0;
    if (rc < 0)
        return bh_import_fail(directory, item->name, rc, "cannot read it");
    struct bh_import_attributes attributes = {
        .from = {.fd = directory->source_fd, .name = item->name},
        .to = {.fd = directory->fd, .name = bh_import_item_target(item)},
        .source = source,
        .got_acls = directory->gives_acls || there,
    };
    if (there && is_same_node(item, target, there))
        return looks_current(source, there)
                   ? 0
                   : bh_import_attributes_copy(directory, item->name, &attributes);
    if (there && (rc = bh_import_item_displace(item, there)) < 0)
        return rc;

    bh_import_name_temporary(item->staged);
    attributes.to.name = item->staged;
    rc = S_ISLNK(source->st_mode) ? symlinkat(target, directory->fd, item->staged)
                                  : mknodat(directory->fd, item->staged,
                                            (source->st_mode & S_IFMT) | 0600, source->st_rdev);
    if (rc < 0)
        return bh_import_fail_writing(directory, item->name, -errno, "cannot create its copy");
    rc = bh_import_attributes_copy(directory, item->name, &attributes);
    if (rc < 0)
        bh_import_unstage(item);
    return rc ?: 1;
}

static int copy(struct bh_import_item *item)
{
    struct bh_import_directory *directory = item->directory;
    if (bh_import_stopping(directory->pass))
        return -EINTR;
    struct stat status;
    const struct stat *there = NULL;
    if (!directory->fresh) {
        if (fstatat(directory->fd, bh_import_item_target(item), &status, AT_SYMLINK_NOFOLLOW) == 0)
            there = &status;
        else if (errno != ENOENT)
            return bh_import_fail(directory, item->name, -errno, "cannot look for its copy");
    }
    return S_ISREG(item->source.st_mode) ? copy_file(item, there) : copy_node(item, there);
}

void bh_import_item_copy(struct bh_import_item *item)
{
    int rc = copy(item);
    if (rc > 0)
        bh_import_publish_later(item);
    else
        bh_import_item_end(item, rc < 0 ? BH_IMPORT_FAILED : BH_IMPORT_UNCHANGED);
}
