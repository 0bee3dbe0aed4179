#include "server/target/superblock.h"

#include "common/checksum.h"

#include <endian.h>
#include <fcntl.h>
#include <glib.h>
#include <sodium.h>
#include <stdbool.h>
#include <stdio.h>
#include <unistd.h>

#define NAME "superblock"
#define DRAFT_NAME "superblock.new"

static uint32_t crc_of(const struct bh_superblock *superblock)
{
    return bh_crc32c(0, superblock, offsetof(struct bh_superblock, crc));
}

int bh_superblock_store(int fd, const char *path, struct bh_superblock *superblock,
                        struct bh_error *error)
{
    superblock->crc = htole32(crc_of(superblock));
    int rc = 0;
    int file = openat(fd, DRAFT_NAME, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    if (file < 0 || write(file, superblock, sizeof *superblock) != sizeof *superblock ||
        fsync(file) < 0 || renameat(fd, DRAFT_NAME, fd, NAME) < 0 || fsync(fd) < 0)
        rc = bh_fail(error, -EIO, "cannot write %s/" NAME ": %m; check its drive and owner", path);
    if (file >= 0)
        close(file);
    return rc;
}

/* The directory may be new. A parent that we cannot open is not one that we made it in. */
static int sync_parent(int fd)
{
    int parent = openat(fd, "..", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (parent < 0)
        return errno == EACCES ? 0 : -1;
    /* EINVAL: the target is a mount point on a read-only root. */
    int rc = fsync(parent) < 0 && errno != EINVAL ? -1 : 0;
    close(parent);
    return rc;
}

static int explain_absence(const char *path, struct bh_error *error)
{
    g_autoptr(GDir) listing = g_dir_open(path, 0, NULL);
    if (!listing)
        return bh_fail(error, -EIO, "cannot list %s: %m; check its drive and owner", path);
    for (const char *name; (name = g_dir_read_name(listing));)
        if (strcmp(name, "lost+found") != 0 && strcmp(name, DRAFT_NAME) != 0)
            return bh_fail(error, -ENOTEMPTY,
                           "%s is not a target, and holds '%s': name an empty directory", path,
                           name);
    return bh_fail(error, -ENOMEDIUM, "%s is empty", path);
}

int bh_superblock_format(int fd, const char *path, struct bh_superblock *superblock,
                         struct bh_error *error)
{
    if (sync_parent(fd) < 0)
        return bh_fail(error, -EIO, "cannot sync the directory above %s: %m; check its drive",
                       path);

    *superblock = (struct bh_superblock){.magic = htole32(BH_SUPERBLOCK_MAGIC),
                                         .version = htole32(BH_SUPERBLOCK_VERSION)};
    randombytes_buf(superblock->uuid, sizeof superblock->uuid);
    return bh_superblock_store(fd, path, superblock, error);
}

int bh_superblock_load(int fd, const char *path, struct bh_superblock *superblock,
                       struct bh_error *error)
{
    int file = openat(fd, NAME, O_RDONLY | O_CLOEXEC);
    if (file < 0 && errno == ENOENT)
        return explain_absence(path, error);

    *superblock = (struct bh_superblock){0};
    ssize_t length = file < 0 ? -1 : read(file, superblock, sizeof *superblock);
    if (length < 0)
        bh_error_set(error, "cannot read %s/" NAME ": %m; check its drive and owner", path);
    if (file >= 0)
        close(file);
    if (length < 0)
        return -EIO;

    bool ours = le32toh(superblock->magic) == BH_SUPERBLOCK_MAGIC;
    uint32_t version = le32toh(superblock->version);
    if (ours && version > BH_SUPERBLOCK_VERSION)
        return bh_fail(error, -EPROTONOSUPPORT,
                       "target %s has format version %u, and this server reads up to %u: upgrade "
                       "bulkhead-server",
                       path, version, BH_SUPERBLOCK_VERSION);
    if (!ours || length != sizeof *superblock || le32toh(superblock->crc) != crc_of(superblock) ||
        le32toh(superblock->realm_bytes) > BH_REALM_MAX_BYTES)
        return bh_fail(error, -EUCLEAN,
                       "%s/" NAME " is damaged: restore it, or empty the directory to make a new "
                       "target",
                       path);
    return 0;
}
