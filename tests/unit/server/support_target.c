#include "tests/unit/server/support_target.h"

#include "common/checksum.h"

#include <endian.h>
#include <fcntl.h>
#include <ftw.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

struct bench bench;

void bench_set_up(void)
{
    /* Not /tmp, which may be a tmpfs without O_DIRECT. */
    bench.root = g_mkdtemp(g_strdup("/var/tmp/bulkhead-test-XXXXXX"));
    ck_assert_ptr_nonnull(bench.root);
    bench.path = g_build_filename(bench.root, "target", NULL);
    bench.options = (struct bh_target_options){.cache = rocksdb_cache_create_lru(1 << 20)};
    ck_assert_int_eq(bh_ring_init(&bench.ring, UINT32_MAX, NULL), 0);
    bench_open();
}

void bench_tear_down(void)
{
    bench_close();
    bh_ring_clear(&bench.ring);
    rocksdb_cache_destroy(bench.options.cache);
    remove_tree(bench.root);
    g_free(bench.root);
    g_free(bench.path);
}

void bench_open(void)
{
    struct bh_error error = {""};
    int rc = bh_target_open(bench.path, &bench.options, &bench.target, &error);
    ck_assert_msg(rc == 0, "%s", error.text);
    ck_assert(!bh_target_usage(bench.target).failed);
}

void bench_close(void)
{
    bh_target_close(g_steal_pointer(&bench.target));
}

static bool copy_tree(const char *from, const char *to)
{
    const char *command[] = {"cp", "-r", "--sparse=always", from, to, NULL};
    int status = 0;
    ck_assert(g_spawn_sync(NULL, (char **)command, NULL,
                           G_SPAWN_SEARCH_PATH | G_SPAWN_STDERR_TO_DEV_NULL, NULL, NULL, NULL, NULL,
                           &status, NULL));
    return status == 0;
}

void bench_crash_and_stay_down(void)
{
    g_autofree char *image = g_build_filename(bench.root, "image", NULL);
    /* A compaction may remove a file in the middle of the copy. */
    for (int tries = 0; !copy_tree(bench.path, image); tries++) {
        ck_assert_int_lt(tries, 10);
        remove_tree(image);
    }
    bench_close();
    remove_tree(bench.path);
    ck_assert_int_eq(rename(image, bench.path), 0);
}

void bench_crash(void)
{
    bench_crash_and_stay_down();
    bench_open();
}

GPtrArray *bench_files(const char *directory, const char *suffix)
{
    GPtrArray *paths = g_ptr_array_new_with_free_func(g_free);
    g_autofree char *path = g_build_filename(bench.path, directory, NULL);
    g_autoptr(GDir) listing = g_dir_open(path, 0, NULL);
    for (const char *name; (name = g_dir_read_name(listing));)
        if (g_str_has_suffix(name, suffix))
            g_ptr_array_add(paths, g_build_filename(path, name, NULL));
    return paths;
}

char *bench_only_pack(void)
{
    g_autoptr(GPtrArray) packs = bench_files("packs", ".pack");
    ck_assert_uint_eq(packs->len, 1);
    return g_strdup(packs->pdata[0]);
}

uint64_t bench_allocated_bytes(void)
{
    g_autoptr(GPtrArray) packs = bench_files("packs", "");
    uint64_t bytes = 0;
    for (guint i = 0; i < packs->len; i++) {
        struct stat status;
        ck_assert_int_eq(stat(packs->pdata[i], &status), 0);
        bytes += (uint64_t)status.st_blocks * 512;
    }
    return bytes;
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *walk)
{
    (void)status;
    (void)kind;
    (void)walk;
    return remove(path);
}

void remove_tree(const char *path)
{
    ck_assert_int_eq(nftw(path, remove_entry, 8, FTW_DEPTH | FTW_PHYS), 0);
}

void overwrite(const char *path, uint64_t offset, const void *data, size_t length)
{
    int fd = open(path, O_WRONLY);
    ck_assert_int_eq(pwrite(fd, data, length, offset), length);
    close(fd);
}

void fill(const char *path, uint64_t offset, uint8_t byte, size_t length)
{
    g_autofree uint8_t *data = memset(g_malloc(length), byte, length);
    overwrite(path, offset, data, length);
}

struct bh_record shard_record(struct shard shard)
{
    return (struct bh_record){.key = {shard.family, shard.chunk, shard.number},
                              .shape = {.group = htole32(3),
                                        .chunk_units = htole32(4 * shard.units),
                                        .shard_units = htole32(shard.units),
                                        .data_shards = 4,
                                        .parity_shards = 2,
                                        .slots = {5, 0, 1, 2, 3, 4}},
                              .map_epoch = 9};
}

uint8_t *shard_block(struct shard shard)
{
    uint8_t *block = g_aligned_alloc0(1, bh_record_bytes(shard.units), BH_UNIT_BYTES);
    uint64_t state =
        ((shard.family * 1009 + shard.chunk) * 1009 + shard.variant) * 37 + shard.number;
    for (uint32_t unit = 0; unit < shard.units; unit++) {
        uint64_t *words = (void *)(block + bh_record_bytes(unit));
        for (size_t i = 0; i < BH_UNIT_BYTES / sizeof *words; i++)
            words[i] = state = state * 6364136223846793005U + 1442695040888963407U;
        __le32 checksum = htole32(bh_unit_checksum(shard.chunk, shard.number, unit, words));
        memcpy(block + bh_record_table_offset(shard.units - unit), &checksum, sizeof checksum);
    }
    return block;
}

static void on_written(struct bh_shard_write *write, int result)
{
    struct pending_write *pending = BH_OWNER(write, struct pending_write, write);
    ck_assert(!pending->finished);
    pending->finished = true;
    pending->result = result;
}

void write_prepare(struct pending_write *pending, struct shard shard)
{
    *pending = (struct pending_write){
        .write = {.record = shard_record(shard), .block = shard_block(shard), .done = on_written}};
}

void write_begin(struct pending_write *pending, struct shard shard)
{
    write_prepare(pending, shard);
    bh_target_write(bench.target, &bench.ring, &pending->write);
}

int write_end(struct pending_write *pending)
{
    while (!pending->finished)
        bh_ring_turn(&bench.ring);
    g_aligned_free(pending->write.block);
    return pending->result;
}

int put(struct shard shard)
{
    struct pending_write pending;
    write_begin(&pending, shard);
    return write_end(&pending);
}

static void on_read(struct bh_shard_read *read, int result)
{
    struct pending_read *pending = BH_OWNER(read, struct pending_read, read);
    pending->finished = true;
    pending->result = result;
}

void read_begin(struct pending_read *pending, struct shard shard, uint32_t first, uint32_t count)
{
    *pending = (struct pending_read){
        .read = {.key = shard_record(shard).key,
                 .first_unit = first,
                 .unit_count = count,
                 .block = g_aligned_alloc(1, bh_record_bytes(count), BH_UNIT_BYTES),
                 .done = on_read}};
    bh_target_read(bench.target, &bench.ring, &pending->read);
}

int read_end(struct pending_read *pending, struct shard shard)
{
    while (!pending->finished)
        bh_ring_turn(&bench.ring);
    const struct bh_shard_read *read = &pending->read;
    if (pending->result == 0) {
        uint8_t *expected = shard_block(shard);
        ck_assert(memcmp(read->block + bh_record_table_offset(read->unit_count),
                         expected + bh_record_table_offset(shard.units - read->first_unit),
                         read->unit_count * sizeof(__le32)) == 0);
        ck_assert(memcmp(read->block + BH_RECORD_BLOCK_BYTES,
                         expected + bh_record_bytes(read->first_unit),
                         read->unit_count * BH_UNIT_BYTES) == 0);
        g_aligned_free(expected);
    }
    g_aligned_free(read->block);
    return pending->result;
}

int get(struct shard shard)
{
    struct pending_read pending;
    read_begin(&pending, shard, 0, shard.units);
    return read_end(&pending, shard);
}

int count_bad_units(struct shard shard)
{
    struct pending_read pending;
    read_begin(&pending, shard, 0, shard.units);
    while (!pending.finished)
        bh_ring_turn(&bench.ring);
    struct bh_record record = shard_record(shard);
    int count = pending.result;
    for (uint32_t unit = 0; pending.result == 0 && unit < shard.units; unit++)
        count += !bh_record_unit_intact(&record, pending.read.block, unit);
    g_aligned_free(pending.read.block);
    return count;
}

void drop(struct shard shard)
{
    ck_assert_int_eq(bh_target_delete(bench.target, shard.family, &shard.chunk, 1), 0);
}
