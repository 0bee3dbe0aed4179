/* Small files that are replaced whole. */
#include "server/target/internal.h"

#include "common/checksum.h"

#include <endian.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/uio.h>
#include <unistd.h>

int bh_target_store_note(struct bh_target *target, const char *name, const void *data,
                         size_t length_bytes)
{
    struct bh_note_header header = {htole32(BH_NOTE_MAGIC), htole32(BH_NOTE_VERSION),
                                    htole32(length_bytes),
                                    htole32(bh_crc32c(0, data, length_bytes))};
    struct iovec pieces[] = {{&header, sizeof header}, {(void *)data, length_bytes}};
    g_autofree char *draft = g_strconcat(name, ".new", NULL);
    int fd = openat(target->fd, draft, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    if (fd < 0)
        return -errno;
    errno = ENOSPC; /* for a short write */
    bool stored = writev(fd, pieces, 2) == (ssize_t)(sizeof header + length_bytes) &&
                  fsync(fd) == 0 && renameat(target->fd, draft, target->fd, name) == 0 &&
                  fsync(target->fd) == 0;
    int rc = stored ? 0 : -errno;
    close(fd);
    return rc;
}

int bh_target_load_note(struct bh_target *target, const char *name, GBytes **contents)
{
    g_autofree char *path = g_build_filename(target->path, name, NULL);
    g_autofree char *file = NULL;
    g_autoptr(GError) problem = NULL;
    gsize length = 0;
    if (!g_file_get_contents(path, &file, &length, &problem))
        return problem->code == G_FILE_ERROR_NOENT ? -ENOENT : -EUCLEAN;

    struct bh_note_header header;
    if (length < sizeof header)
        return -EUCLEAN;
    memcpy(&header, file, sizeof header);
    length -= sizeof header;
    if (le32toh(header.magic) != BH_NOTE_MAGIC || le32toh(header.length_bytes) != length ||
        le32toh(header.crc) != bh_crc32c(0, file + sizeof header, length))
        return -EUCLEAN;
    if (le32toh(header.version) != BH_NOTE_VERSION)
        return header.version ? -EPROTONOSUPPORT : -EUCLEAN;
    *contents = g_bytes_new(file + sizeof header, length);
    return 0;
}
