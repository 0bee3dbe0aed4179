#include "tools/cli/import/link_table.h"

#include <errno.h>
#include <fcntl.h>
#include <glib.h>
#include <stdint.h>
#include <string.h>
#include <sys/uio.h>
#include <unistd.h>

#define BUCKET_BITS 22

/* The path follows it. */
struct record {
    uint64_t older; /* the offset of the bucket's next record, or 0 */
    uint64_t device;
    uint64_t ino;
    uint64_t path_bytes;
};

struct bh_link_table {
    int fd; /* -1 until the first entry */
    uint64_t end;
    uint64_t *buckets; /* the offset of each one's newest record */
};

struct bh_link_table *bh_link_table_new(void)
{
    struct bh_link_table *table = g_new(struct bh_link_table, 1);
    *table = (struct bh_link_table){.fd = -1, .end = 1};
    return table;
}

void bh_link_table_free(struct bh_link_table *table)
{
    if (table->fd >= 0)
        close(table->fd);
    g_free(table->buckets);
    g_free(table);
}

static uint64_t *bucket_of(const struct bh_link_table *table, const struct stat *source)
{
    uint64_t hash = (source->st_ino + source->st_dev) * UINT64_C(0x9e3779b97f4a7c15);
    return &table->buckets[hash >> (64 - BUCKET_BITS)];
}

static int create(struct bh_link_table *table)
{
    g_autofree char *path = g_build_filename(g_get_tmp_dir(), "bulkhead-links-XXXXXX", NULL);
    table->fd = g_mkstemp_full(path, O_RDWR | O_CLOEXEC, 0600);
    if (table->fd < 0)
        return -errno;
    unlink(path);
    table->buckets = g_new0(uint64_t, 1U << BUCKET_BITS);
    return 0;
}

int bh_link_table_add(struct bh_link_table *table, const struct stat *source, const char *path)
{
    int rc = table->fd < 0 ? create(table) : 0;
    if (rc < 0)
        return rc;
    uint64_t *bucket = bucket_of(table, source);
    struct record record = {.older = *bucket,
                            .device = source->st_dev,
                            .ino = source->st_ino,
                            .path_bytes = strlen(path)};
    struct iovec parts[] = {{&record, sizeof record}, {(char *)path, record.path_bytes}};
    ssize_t done = pwritev(table->fd, parts, G_N_ELEMENTS(parts), (off_t)table->end);
    if (done != (ssize_t)(sizeof record + record.path_bytes))
        return done < 0 ? -errno : -ENOSPC;
    *bucket = table->end;
    table->end += (uint64_t)done;
    return 0;
}

static int read_at(const struct bh_link_table *table, void *bytes, size_t length, uint64_t offset)
{
    ssize_t done = pread(table->fd, bytes, length, (off_t)offset);
    return done == (ssize_t)length ? 0 : done < 0 ? -errno : -EIO;
}

int bh_link_table_find(struct bh_link_table *table, const struct stat *source, char **path)
{
    *path = NULL;
    struct record record;
    for (uint64_t at = table->fd < 0 ? 0 : *bucket_of(table, source); at; at = record.older) {
        int rc = read_at(table, &record, sizeof record, at);
        if (rc < 0)
            return rc;
        if (record.device != source->st_dev || record.ino != source->st_ino)
            continue;
        *path = g_malloc0(record.path_bytes + 1);
        rc = read_at(table, *path, record.path_bytes, at + sizeof record);
        if (rc < 0)
            g_clear_pointer(path, g_free);
        return rc;
    }
    return 0;
}
