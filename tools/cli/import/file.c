/* Copying a regular file to its staged name. */
#include "common/write_once.h"
#include "tools/cli/import/import.h"

#include <fcntl.h>
#include <string.h>
#include <sys/xattr.h>

/* It may have become a pipe or a terminal since it was looked at. */
#define OPEN_FLAGS (O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC)
#define PRIVATE_MODE 0600

static int fail_changed(const struct bh_import_item *item)
{
    return bh_import_fail(item->directory, item->name, -ECANCELED,
                          "it changed while it was read: run this again");
}

int bh_import_file_open(struct bh_import_item *item)
{
    int fd = openat(item->directory->source_fd, item->name, O_RDONLY | OPEN_FLAGS);
    if (fd < 0)
        return bh_import_fail(item->directory, item->name, -errno, "cannot read it");
    struct stat now;
    if (fstat(fd, &now) < 0 || !S_ISREG(now.st_mode) ||
        (item->leads && !bh_same_inode(&now, &item->source))) {
        close(fd);
        return fail_changed(item);
    }
    /* The walk reads a leader's inode number meanwhile. */
    g_mutex_lock(&item->directory->pass->lock_of_links);
    item->source = now;
    g_mutex_unlock(&item->directory->pass->lock_of_links);
    return fd;
}

static int check_unchanged(const struct bh_import_item *item, int source_fd)
{
    struct stat now;
    const struct stat *then = &item->source;
    return fstat(source_fd, &now) == 0 && now.st_size == then->st_size &&
                   bh_same_time(now.st_mtim, then->st_mtim) &&
                   bh_same_time(now.st_ctim, then->st_ctim)
               ? 0
               : fail_changed(item);
}

static int create(const struct bh_import_item *item, mode_t mode)
{
    int fd = openat(bh_import_staged_fd(item), item->staged,
                    O_WRONLY | O_CREAT | O_EXCL | OPEN_FLAGS, mode);
    return fd >= 0 ? fd
                   : bh_import_fail_writing(item->directory, item->name, -errno,
                                            "cannot create its copy");
}

static void name_part(struct bh_import_item *item)
{
    const struct bh_import_directory *directory = item->directory;
    g_autofree char *copy =
        g_strconcat(item->in_parts ? directory->relative : "", bh_import_item_target(item), NULL);
    g_autofree char *source =
        g_build_filename(directory->pass->source_path, directory->relative, item->name, NULL);
    bh_import_name_part(item->staged, copy, source, &item->source);
    for (size_t i = 0; i < directory->parts->len; i++)
        if (bh_import_name_outdates(item->staged, directory->parts->pdata[i]))
            unlinkat(directory->fd, directory->parts->pdata[i], 0);
}

static bool is_sealed(const struct bh_import_item *item)
{
    BH_CLOSED int fd = openat(bh_import_staged_fd(item), item->staged, O_RDONLY | OPEN_FLAGS);
    char state[16] = "";
    return fd >= 0 && fgetxattr(fd, BH_XATTR_STATE, state, sizeof state - 1) > 0 &&
           g_str_equal(state, "sealed");
}

/* Returns a descriptor, and where to go on. -EALREADY for a part that is whole and sealed. */
static int open_part(struct bh_import_item *item, uint64_t *offset)
{
    const struct bh_import_pass *pass = item->directory->pass;
    int at = bh_import_staged_fd(item);
    struct stat part;
    if (fstatat(at, item->staged, &part, AT_SYMLINK_NOFOLLOW) < 0)
        return create(item, PRIVATE_MODE);
    bool whole = part.st_size == item->source.st_size;
    /* Another user could have put it there. It gets the source's owner only when it is whole. */
    bool ours = part.st_uid == pass->lock.st_uid || (whole && part.st_uid == item->source.st_uid);
    if (!S_ISREG(part.st_mode) || part.st_nlink != 1 || !ours ||
        part.st_size > item->source.st_size) {
        bh_import_unstage(item);
        return create(item, PRIVATE_MODE);
    }
    *offset = (uint64_t)part.st_size;
    if (whole && item->in_parts && is_sealed(item))
        return -EALREADY;
    bool writable = (part.st_mode & ALLPERMS) == PRIVATE_MODE ||
                    fchmodat(at, item->staged, PRIVATE_MODE, AT_SYMLINK_NOFOLLOW) == 0;
    int fd = writable ? openat(at, item->staged, O_WRONLY | OPEN_FLAGS) : -1;
    if (fd < 0)
        return bh_import_fail_writing(item->directory, item->name, -errno,
                                      "cannot go on with its copy");
    fsync(fd); /* takes the error of an earlier loss, which would forbid a rename */
    return fd;
}

/* Takes `fd`. */
static int fill(struct bh_import_item *item, int fd, uint64_t offset,
                struct bh_import_attributes *attributes)
{
    struct bh_import_pass *pass = item->directory->pass;
    int source_fd = attributes->from.fd;
    attributes->to.fd = fd;
    int rc = bh_import_transfer(item, source_fd, fd, offset) ?: check_unchanged(item, source_fd);
    /* A read-only mode seals the file, and that cannot be taken back. */
    if (rc == 0 && item->in_parts && !(item->source.st_mode & 0222) && !bh_import_commit(pass))
        rc = -EINTR;
    if (rc == 0)
        rc = bh_import_attributes_copy(item->directory, item->name, attributes);
    if (close(fd) < 0 && rc == 0)
        rc = bh_import_fail_writing(item->directory, item->name, -errno, "cannot write its copy");
    return rc;
}

static int stage_part(struct bh_import_item *item, struct bh_import_attributes *attributes)
{
    struct bh_import_pass *pass = item->directory->pass;
    name_part(item);
    uint64_t offset = 0;
    int fd = open_part(item, &offset);
    if (fd < 0)
        return fd == -EALREADY ? 0 : fd;
    pass->counts.resumed_bytes += offset;
    pass->import->meter.bytes += offset - item->shown_bytes;
    item->shown_bytes = offset;
    int rc = fill(item, fd, offset, attributes);
    if (rc == -ECANCELED) /* its source has changed */
        bh_import_unstage(item);
    return rc;
}

int bh_import_file_stage(struct bh_import_item *item, int source_fd)
{
    const struct bh_import_directory *directory = item->directory;
    const struct stat *source = &item->source;
    struct bh_import_attributes attributes = {
        .from.fd = source_fd, .source = source, .got_acls = directory->gives_acls};
    item->in_parts = directory->pass->parts_fd >= 0 && source->st_size;
    if (item->in_parts || (uint64_t)source->st_size >= BH_IMPORT_LARGE_BYTES)
        return stage_part(item, &attributes);

    /* Each call that can be spared is a tenth of a small file's time. */
    attributes.owned =
        source->st_uid == directory->pass->lock.st_uid && source->st_gid == directory->given_group;
    attributes.has_mode = attributes.owned && !directory->gives_acls &&
                          !(source->st_mode & (S_ISUID | S_ISGID | S_ISVTX)) &&
                          flistxattr(source_fd, NULL, 0) == 0;
    bh_import_name_temporary(item->staged);
    int fd = create(item, attributes.has_mode ? source->st_mode & ACCESSPERMS : PRIVATE_MODE);
    int rc = fd < 0 ? fd : fill(item, fd, 0, &attributes);
    if (rc < 0 && fd >= 0)
        bh_import_unstage(item);
    return rc;
}

int bh_import_file_verify(struct bh_import_item *item)
{
    struct bh_import_directory *directory = item->directory;
    BH_CLOSED int source_fd = openat(directory->source_fd, item->name, O_RDONLY | OPEN_FLAGS);
    if (source_fd < 0)
        return bh_import_fail(directory, item->name, -errno, "cannot read it");
    BH_CLOSED int fd =
        openat(bh_import_staged_fd(item), item->staged, O_RDONLY | O_DIRECT | OPEN_FLAGS);
    if (fd < 0)
        return bh_import_fail(directory, item->name, -errno, "cannot read its copy");
    int rc = check_unchanged(item, source_fd) ?: bh_import_compare(item, source_fd, fd);
    return rc <= 0 ? rc
                   : bh_import_fail(directory, item->name, -ECANCELED,
                                    "its new copy reads back different: run this again");
}
