#include "mds/store/journal.h"

#include "common/order.h"
#include "mds/store/files.h"

#include <endian.h>
#include <fcntl.h>
#include <inttypes.h>
#include <isa-l/crc.h>
#include <sodium.h>
#include <stdio.h>
#include <unistd.h>

#define SEGMENT_PREFIX "log-"

/* A sync that overwrites zeros has no file metadata to commit, and is much cheaper for it. */
#define ZERO_AHEAD_BYTES (512U << 10)

struct bh_journal {
    char *directory;
    GArray *segments; /* the first index of each, rising */
    int fd;           /* of the last one */
    struct bh_journal_extent current;
    uint64_t written_bytes; /* zeros included */
    bool headless;          /* the last segment is nothing but a damaged header */
};

static uint32_t checksum(const void *data, size_t length, uint32_t seed)
{
    return crc32_iscsi((unsigned char *)data, (int)length, seed | 1);
}

static uint64_t whole_blocks(uint64_t bytes)
{
    return (bytes + BH_LOG_BLOCK_BYTES - 1) / BH_LOG_BLOCK_BYTES * BH_LOG_BLOCK_BYTES;
}

static char *segment_path(const char *directory, uint64_t first_index)
{
    return g_strdup_printf("%s/" SEGMENT_PREFIX "%016" PRIx64, directory, first_index);
}

static int io_failure(struct bh_error *error, int code, const char *verb, const char *path)
{
    return bh_fail(error, -EIO, "cannot %s the log in %s: %s; %s", verb, path, g_strerror(-code),
                   code == -EMFILE || code == -ENFILE ? "raise the limit on open files"
                                                      : "check the disk and its free space");
}

/* Otherwise one flipped bit in one family's log could keep the whole MDS from starting. */
static bool version_has_rotted(struct bh_log_segment_header header)
{
    uint32_t flipped = le32toh(header.version) ^ BH_LOG_VERSION;
    header.version = htole32(BH_LOG_VERSION);
    return __builtin_popcount(flipped) == 1 &&
           le32toh(header.crc) == checksum(&header, offsetof(typeof(header), crc), 0);
}

static int parse_segment_header(struct bh_slice segment, struct bh_journal_extent *extent,
                                struct bh_error *error)
{
    struct bh_log_segment_header header;
    if (segment.length < BH_LOG_BLOCK_BYTES)
        return bh_fail(error, -EUCLEAN, "its header is cut short");
    memcpy(&header, segment.data, sizeof header);
    bool ours = memcmp(header.magic, BH_LOG_MAGIC, sizeof header.magic) == 0;
    if (ours && le32toh(header.version) > BH_LOG_VERSION && !version_has_rotted(header))
        return bh_fail(error, -EPROTONOSUPPORT, "it has the newer format version %u",
                       le32toh(header.version));
    if (!ours || !header.first_index ||
        le32toh(header.crc) != checksum(&header, offsetof(typeof(header), crc), 0))
        return bh_fail(error, -EUCLEAN, "its header is damaged");
    *extent = (struct bh_journal_extent){.first_index = le64toh(header.first_index),
                                         .next_index = le64toh(header.first_index),
                                         .valid_bytes = BH_LOG_BLOCK_BYTES,
                                         .seed = le32toh(header.seed)};
    return 0;
}

static bool read_entry_header(struct bh_slice segment, uint64_t offset, uint32_t seed,
                              struct bh_log_entry_header *header)
{
    if (offset + sizeof *header > segment.length)
        return false;
    memcpy(header, (const char *)segment.data + offset, sizeof *header);
    return header->index &&
           le32toh(header->crc) == checksum(header, offsetof(typeof(*header), crc), seed);
}

/* Moves `offset` to the first block from there on that starts with a sound header. */
static bool find_entry_header(struct bh_slice segment, uint64_t *offset, uint32_t seed,
                              struct bh_log_entry_header *header)
{
    for (; *offset < segment.length; *offset += BH_LOG_BLOCK_BYTES) {
        if (read_entry_header(segment, *offset, seed, header))
            return true;
    }
    return false;
}

/* Moves past the entries up to `applied`, sound or not, as far as the segment shows them. */
static void skip_applied(struct bh_slice segment, uint64_t applied,
                         struct bh_journal_extent *extent)
{
    struct bh_log_entry_header header;
    for (uint64_t offset = extent->valid_bytes;
         extent->next_index <= applied &&
         find_entry_header(segment, &offset, extent->seed, &header);) {
        uint64_t index = le64toh(header.index);
        if (index < extent->next_index || index - 1 > applied)
            return;
        if (index <= applied) {
            offset += whole_blocks(sizeof header + le32toh(header.length_bytes));
            if (offset > segment.length)
                return;
            index++;
        }
        extent->next_index = index;
        extent->valid_bytes = offset;
    }
    /* Anything but zeros is the last entry with a damaged header, and not a log that ends early. */
    static const char zeros[sizeof header];
    if (extent->next_index == applied && extent->valid_bytes + sizeof zeros <= segment.length &&
        memcmp((const char *)segment.data + extent->valid_bytes, zeros, sizeof zeros) != 0) {
        extent->next_index++;
        extent->valid_bytes = whole_blocks(segment.length);
    }
}

int bh_journal_parse(struct bh_slice segment, uint64_t applied, bh_journal_visit *visit,
                     void *context, struct bh_journal_extent *extent, struct bh_error *error)
{
    int result = parse_segment_header(segment, extent, error);
    if (result)
        return result;
    skip_applied(segment, applied, extent);
    struct bh_log_entry_header header;
    while (read_entry_header(segment, extent->valid_bytes, extent->seed, &header)) {
        uint64_t start = extent->valid_bytes + sizeof header;
        struct bh_journal_entry entry = {
            .index = le64toh(header.index),
            .epoch = le64toh(header.epoch),
            .type = le32toh(header.type),
            .payload = {(const char *)segment.data + start, le32toh(header.length_bytes)}};
        if (entry.index != extent->next_index || entry.payload.length > BH_LOG_ENTRY_MAX_BYTES)
            return bh_fail(error, -EUCLEAN, "entry %" PRIu64 " is damaged", extent->next_index);
        if (entry.payload.length > segment.length - start ||
            le32toh(header.payload_crc) !=
                checksum(entry.payload.data, entry.payload.length, extent->seed))
            break;
        result = visit(context, &entry, error);
        if (result)
            return result;
        extent->next_index++;
        extent->valid_bytes = whole_blocks(start + entry.payload.length);
    }
    uint64_t offset = extent->valid_bytes + BH_LOG_BLOCK_BYTES;
    if (find_entry_header(segment, &offset, extent->seed, &header))
        return bh_fail(error, -EUCLEAN, "entry %" PRIu64 " is damaged, and others follow it",
                       extent->next_index);
    return 0;
}

static int open_directory(const char *path)
{
    return open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
}

/*
 * Returns its descriptor, or -EAGAIN if the log is unchanged. A segment has its name only once its
 * header is durable.
 */
static int create_segment(const char *directory, uint64_t first_index,
                          struct bh_journal_extent *extent, struct bh_error *error)
{
    *extent = (struct bh_journal_extent){first_index, first_index, BH_LOG_BLOCK_BYTES,
                                         randombytes_random()};
    union {
        char bytes[BH_LOG_BLOCK_BYTES];
        struct bh_log_segment_header header;
    } block = {{0}};
    memcpy(block.header.magic, BH_LOG_MAGIC, sizeof block.header.magic);
    block.header.version = htole32(BH_LOG_VERSION);
    block.header.seed = htole32(extent->seed);
    block.header.first_index = htole64(first_index);
    block.header.crc = htole32(checksum(&block, offsetof(struct bh_log_segment_header, crc), 0));

    g_autofree char *draft = g_build_filename(directory, "next-log", NULL);
    g_autofree char *path = segment_path(directory, first_index);
    int directory_fd = open_directory(directory);
    int fd = directory_fd < 0 ? -1 : open(draft, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    int result = fd < 0 ? -errno : bh_files_write(fd, &block, sizeof block, 0);
    if (!result && fsync(fd))
        result = -errno;
    bool unchanged = result != 0;
    if (!result && (rename(draft, path) || fsync(directory_fd)))
        result = -errno;
    if (directory_fd >= 0)
        close(directory_fd);
    if (!result)
        return fd;
    if (fd >= 0)
        close(fd);
    io_failure(error, result, "extend", directory);
    return unchanged ? -EAGAIN : -EIO;
}

int bh_journal_create(const char *directory, uint64_t first_index, struct bh_error *error)
{
    struct bh_journal_extent extent;
    int fd = create_segment(directory, first_index, &extent, error);
    if (fd < 0)
        return -EIO;
    close(fd);
    return 0;
}

static int list_segments(struct bh_journal *journal, struct bh_error *error)
{
    /* A predecessor may have died between naming a segment and syncing the name. */
    int result = bh_files_sync_directory(journal->directory);
    if (result)
        return io_failure(error, result, "read", journal->directory);
    g_autoptr(GDir) listing = g_dir_open(journal->directory, 0, NULL);
    for (const char *name; listing && (name = g_dir_read_name(listing));) {
        guint64 index;
        if (g_str_has_prefix(name, SEGMENT_PREFIX) &&
            g_ascii_string_to_unsigned(name + strlen(SEGMENT_PREFIX), 16, 1, INT64_MAX, &index,
                                       NULL))
            g_array_append_val(journal->segments, index);
    }
    if (!journal->segments->len)
        return bh_fail(error, -EUCLEAN, "the log in %s is missing; " BH_STORE_CURE,
                       journal->directory);
    g_array_sort(journal->segments, bh_compare_u64);
    return 0;
}

static int replay_segment(struct bh_journal *journal, uint64_t first_index, uint64_t applied,
                          bh_journal_visit *visit, void *context, struct bh_error *error)
{
    g_autofree char *path = segment_path(journal->directory, first_index);
    if (journal->fd >= 0) {
        if (journal->current.next_index != first_index)
            return bh_fail(error, -EUCLEAN,
                           "the log in %s has lost entry %" PRIu64 "; " BH_STORE_CURE,
                           journal->directory, journal->current.next_index);
        close(journal->fd);
    }
    /* Trust only the disk: the page cache may hold what was never synced, or failed to be. */
    journal->fd = open(path, O_WRONLY | O_CLOEXEC);
    if (journal->fd < 0 || fdatasync(journal->fd))
        return io_failure(error, -errno, "read", path);
    posix_fadvise(journal->fd, 0, 0, POSIX_FADV_DONTNEED);
    g_autofree char *bytes = NULL;
    gsize length;
    if (!g_file_get_contents(path, &bytes, &length, NULL))
        return io_failure(error, -EIO, "read", path);

    struct bh_error cause;
    int result = bh_journal_parse((struct bh_slice){bytes, length}, applied, visit, context,
                                  &journal->current, &cause);
    journal->headless = result == -EUCLEAN && length == BH_LOG_BLOCK_BYTES;
    if (journal->headless) {
        journal->current = (struct bh_journal_extent){first_index, first_index, length, 0};
        return 0;
    }
    if (!result && journal->current.first_index != first_index)
        result = bh_fail(&cause, -EUCLEAN, "it does not match its name");
    if (result == -EIO)
        return bh_fail(error, result, "%s", cause.text);
    if (result)
        return bh_fail(error, result, "cannot use the log %s: %s; %s", path, cause.text,
                       result == -EPROTONOSUPPORT ? "upgrade Bulkhead" : BH_STORE_CURE);
    return 0;
}

int bh_journal_open(const char *directory, uint64_t applied, bh_journal_visit *visit, void *context,
                    struct bh_journal **journal, struct bh_error *error)
{
    struct bh_journal *opened = g_new0(struct bh_journal, 1);
    opened->directory = g_strdup(directory);
    opened->segments = g_array_new(FALSE, FALSE, sizeof(uint64_t));
    opened->fd = -1;
    int result = list_segments(opened, error);
    const GArray *segments = opened->segments;
    for (guint i = 0; !result && i < segments->len; i++) {
        if (i + 1 == segments->len || g_array_index(segments, uint64_t, i + 1) - 1 > applied)
            result = replay_segment(opened, g_array_index(segments, uint64_t, i), applied, visit,
                                    context, error);
    }
    if (result)
        bh_journal_close(opened);
    else
        *journal = opened;
    return result;
}

int bh_journal_cut_tail(struct bh_journal *journal, struct bh_error *error)
{
    if (journal->headless) {
        close(journal->fd);
        journal->fd = create_segment(journal->directory, journal->current.first_index,
                                     &journal->current, error);
        if (journal->fd < 0)
            return -EIO;
    }
    if (ftruncate(journal->fd, (off_t)journal->current.valid_bytes) || fsync(journal->fd))
        return io_failure(error, -errno, "write", journal->directory);
    journal->written_bytes = journal->current.valid_bytes;
    return 0;
}

void bh_journal_close(struct bh_journal *journal)
{
    if (!journal)
        return;
    if (journal->fd >= 0)
        close(journal->fd);
    g_array_unref(journal->segments);
    g_free(journal->directory);
    g_free(journal);
}

GByteArray *bh_journal_new_entry(void)
{
    return g_byte_array_set_size(g_byte_array_sized_new(BH_LOG_BLOCK_BYTES),
                                 sizeof(struct bh_log_entry_header));
}

/* Block by block, so that the page cache need not write back more than a block for each entry. */
static int zero_ahead(struct bh_journal *journal, uint64_t offset)
{
    static const char zeros[BH_LOG_BLOCK_BYTES];
    journal->written_bytes = offset + ZERO_AHEAD_BYTES;
    int result = 0;
    for (; !result && offset < journal->written_bytes; offset += sizeof zeros)
        result = bh_files_write(journal->fd, zeros, sizeof zeros, offset);
    return result;
}

int bh_journal_append(struct bh_journal *journal, uint64_t epoch, uint32_t type, GByteArray *entry,
                      struct bh_error *error)
{
    struct bh_journal_extent *current = &journal->current;
    struct bh_log_entry_header header = {
        .index = htole64(current->next_index), .epoch = htole64(epoch), .type = htole32(type)};
    bh_assert(journal->written_bytes && entry->len >= sizeof header);
    size_t payload_bytes = entry->len - sizeof header;
    if (payload_bytes > BH_LOG_ENTRY_MAX_BYTES)
        return io_failure(error, -EFBIG, "write", journal->directory);
    header.length_bytes = htole32(payload_bytes);
    header.payload_crc =
        htole32(checksum(entry->data + sizeof header, payload_bytes, current->seed));
    header.crc = htole32(checksum(&header, offsetof(typeof(header), crc), current->seed));
    memcpy(entry->data, &header, sizeof header);
    guint unpadded = entry->len;
    g_byte_array_set_size(entry, whole_blocks(unpadded));
    memset(entry->data + unpadded, 0, entry->len - unpadded);

    uint64_t end = current->valid_bytes + entry->len;
    int result = bh_files_write(journal->fd, entry->data, entry->len, current->valid_bytes);
    if (!result && end > journal->written_bytes) {
        journal->written_bytes = end;
        if (entry->len <= ZERO_AHEAD_BYTES / 8)
            result = zero_ahead(journal, end);
    }
    if (!result && fdatasync(journal->fd))
        result = -errno;
    if (result)
        return io_failure(error, result, "write", journal->directory);
    current->valid_bytes = end;
    current->next_index++;
    return 0;
}

int bh_journal_roll(struct bh_journal *journal, struct bh_error *error)
{
    bh_assert(journal->current.next_index > journal->current.first_index);
    struct bh_journal_extent extent;
    int fd = create_segment(journal->directory, journal->current.next_index, &extent, error);
    if (fd < 0)
        return fd;
    close(journal->fd);
    journal->fd = fd;
    journal->current = extent;
    journal->written_bytes = extent.valid_bytes;
    g_array_append_val(journal->segments, extent.first_index);
    return 0;
}

int bh_journal_trim(struct bh_journal *journal, struct bh_error *error)
{
    while (journal->segments->len > 1) {
        g_autofree char *path = segment_path(journal->directory, bh_journal_first_index(journal));
        /* One at a time, so that a crash cannot leave a gap. */
        int directory_fd = open_directory(journal->directory);
        if (directory_fd < 0) {
            io_failure(error, -errno, "trim", journal->directory);
            return -EAGAIN;
        }
        int result = unlink(path) || fsync(directory_fd) ? -errno : 0;
        close(directory_fd);
        if (result)
            return io_failure(error, result, "trim", journal->directory);
        g_array_remove_index(journal->segments, 0);
    }
    return 0;
}

uint64_t bh_journal_first_index(const struct bh_journal *journal)
{
    return g_array_index(journal->segments, uint64_t, 0);
}

uint64_t bh_journal_last_index(const struct bh_journal *journal)
{
    return journal->current.next_index - 1;
}

uint64_t bh_journal_segment_index(const struct bh_journal *journal)
{
    return journal->current.first_index;
}

uint64_t bh_journal_segment_bytes(const struct bh_journal *journal)
{
    return journal->current.valid_bytes;
}
