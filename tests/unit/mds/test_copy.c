/* COPY on a real volume, against a model that knows where each byte lies. */
#include "mds/family/ops.h"
#include "tests/unit/mds/stand_in_peer.h"
#include "tests/unit/unit.h"

#include <sys/stat.h>

#define VOLUME 1
#define FIRST_FILE 10
#define FILES 3
#define FILE_BYTES 30000
#define CHUNKS 3
#define NUMBER_SHIFT 7

static struct bh_store_pool *pool;
static struct bh_store *store;
static struct bh_volume volume;

static int apply(const Bh__Op *op)
{
    int result = bh_ops_check(&volume, op) ?: bh_ops_apply(&volume, op);
    if (result)
        bh_volume_rollback(&volume);
    else
        bh_volume_commit(&volume);
    return result;
}

static void start(Bh__Cipher cipher)
{
    pool = bh_store_pool_new(4);
    ck_assert_int_eq(bh_store_create(pool, scratch_path("store"), VOLUME, &store, NULL), 0);
    bh_volume_init(&volume, store, VOLUME, cipher);
    bh_volume_format(&volume, (struct bh_root){.mode = BH_ROOT_USUAL_MODE}, (struct timespec){0});
    bh_volume_commit(&volume);
    for (uint8_t i = 0; i < FILES; i++)
        ck_assert_int_eq(
            apply(RIG_MESSAGE(Op, op, .kind = BH__OP__KIND__CREATE, .parent = BH_ROOT_INO,
                              .name = {1, &i}, .ino = FIRST_FILE + i,
                              .attr = RIG_MESSAGE(Attr, attr, .mode = S_IFREG))),
            0);
}

static void stop(void)
{
    bh_volume_destroy(&volume);
    bh_store_close(store);
    bh_store_pool_free(pool);
}

static int write_from(int file, uint64_t offset, uint64_t length, uint64_t chunk, uint32_t position)
{
    uint8_t salt[BH_SALT_BYTES] = {(uint8_t)chunk};
    uint32_t unit = position / volume.unit_payload;
    Bh__Extent *extent =
        RIG_MESSAGE(Extent, extent, .offset = offset, .length = length, .chunk = chunk,
                    .unit = unit, .skip = position % volume.unit_payload,
                    .unit_number = unit + NUMBER_SHIFT, .salt = {sizeof salt, salt});
    return apply(RIG_MESSAGE(Op, op, .kind = BH__OP__KIND__WRITE, .ino = FIRST_FILE + file,
                             .extent = extent));
}

static int copy(int from, uint64_t from_offset, int to, uint64_t to_offset, uint64_t length)
{
    return apply(
        RIG_MESSAGE(Op, op, .kind = BH__OP__KIND__COPY, .time_sec = 77, .ino = FIRST_FILE + to,
                    .source = FIRST_FILE + from, .source_offset = from_offset,
                    .extent = RIG_MESSAGE(Extent, extent, .offset = to_offset, .length = length)));
}

static Bh__Attr attr_of(int file)
{
    struct bh_inode inode;
    ck_assert_int_eq(bh_volume_get_inode(&volume, FIRST_FILE + file, &inode), 0);
    return inode.attr;
}

/* A byte is its chunk and its position there, or 0 in a hole. */
static struct model {
    uint64_t size;
    uint64_t bytes[FILE_BYTES];
} models[FILES];

static void check_file(int file, uint64_t units[CHUNKS + 1])
{
    static struct bh_extent extents[FILE_BYTES];
    g_autofree uint64_t *bytes = g_new0(uint64_t, FILE_BYTES);
    Bh__Attr attr = attr_of(file);
    int count = bh_extents_list(&volume, &attr, 0, extents, FILE_BYTES);
    uint64_t allocated_bytes = 0;
    for (const struct bh_extent *extent = extents; extent < extents + count; extent++) {
        ck_assert(extent->unit_number == extent->unit + NUMBER_SHIFT &&
                  extent->salt[0] == extent->chunk);
        uint64_t position = (uint64_t)extent->unit * volume.unit_payload + extent->skip;
        for (uint64_t i = 0; i < extent->length; i++)
            bytes[extent->offset + i] = extent->chunk << 32 | (position + i);
        allocated_bytes += extent->length;
        units[extent->chunk] += bh_extent_units(&volume, extent);
    }
    ck_assert_uint_eq(attr.size, models[file].size);
    ck_assert_uint_eq(attr.extent_count, count);
    ck_assert_uint_eq(attr.allocated_bytes, allocated_bytes);
    ck_assert(memcmp(bytes, models[file].bytes, sizeof models[file].bytes) == 0);
}

static void check_volume(void)
{
    uint64_t units[CHUNKS + 1] = {0};
    for (int file = 0; file < FILES; file++)
        check_file(file, units);
    for (uint64_t chunk = 1; chunk <= CHUNKS; chunk++) {
        uint64_t counted;
        ck_assert_int_eq(bh_extents_chunk_units(&volume, chunk, &counted), 0);
        ck_assert_uint_eq(counted, units[chunk]);
    }
}

static void copy_at_random(GRand *dice, int to, uint64_t offset, uint64_t length)
{
    int from = g_rand_int_range(dice, 0, FILES);
    uint64_t from_offset = g_rand_int_range(dice, 0, (int)models[from].size + 1);
    int expected = from_offset + length > models[from].size ? -ESTALE : 0;
    if (from == to && from_offset < offset + length && offset < from_offset + length)
        expected = -EINVAL;
    ck_assert_int_eq(copy(from, from_offset, to, offset, length), expected);
    if (expected)
        return;
    memcpy(models[to].bytes + offset, models[from].bytes + from_offset, length * sizeof(uint64_t));
    models[to].size = MAX(models[to].size, offset + length);
    ck_assert(attr_of(to).mtime_sec == 77 && attr_of(to).ctime_sec == 77);
}

START_TEST(copies_match_a_model)
{
    start(_i % 2 ? BH__CIPHER__AES_256_GCM : BH__CIPHER__AES_256_XTS);
    g_autoptr(GRand) dice = g_rand_new_with_seed(_i);
    for (int step = 0; step < 250; step++) {
        int file = g_rand_int_range(dice, 0, FILES);
        uint64_t length = g_rand_int_range(dice, 1, g_rand_boolean(dice) ? 20 : 12000);
        uint64_t offset = g_rand_int_range(dice, 0, MIN(FILE_BYTES - (int)length, 100 * step + 1));
        if (g_rand_boolean(dice)) {
            copy_at_random(dice, file, offset, length);
        } else {
            uint64_t chunk = g_rand_int_range(dice, 0, CHUNKS + 1);
            /* Often where the neighbours are, so that extents merge. */
            uint32_t position =
                g_rand_boolean(dice) ? offset : (uint32_t)g_rand_int_range(dice, 0, 9000);
            ck_assert_int_eq(write_from(file, offset, length, chunk, position), 0);
            for (uint64_t i = 0; i < length; i++)
                models[file].bytes[offset + i] = chunk ? chunk << 32 | (position + i) : 0;
            models[file].size = MAX(models[file].size, offset + length);
        }
        if (step % 40 == 0)
            ck_assert_int_eq(bh_store_sync(store), 0);
        check_volume();
    }
}
END_TEST

START_TEST(a_copy_reads_and_replaces_only_so_many_extents)
{
    start(BH__CIPHER__AES_256_XTS);
    const uint64_t most = BH_COPY_MAX_EXTENTS;
    for (uint64_t i = 0; i <= most; i++)
        ck_assert_int_eq(write_from(0, i, 1, 1, 0), 0);
    ck_assert_int_eq(copy(0, 0, 1, 0, most + 1), -E2BIG);
    ck_assert_uint_eq(attr_of(1).size, 0);
    ck_assert_int_eq(copy(0, 1, 1, 0, most), 0);
    ck_assert_uint_eq(attr_of(1).extent_count, most);

    ck_assert_int_eq(write_from(2, 0, 2 * most, 2, 0), 0);
    ck_assert_int_eq(copy(2, 0, 0, 0, most + 1), -E2BIG);
    ck_assert_int_eq(copy(2, 0, 0, 0, most), 0);
    ck_assert_uint_eq(attr_of(0).extent_count, 2);
}
END_TEST

static void pretend_extents(int file, uint64_t count)
{
    struct bh_inode inode = {.attr = attr_of(file)};
    inode.attr.extent_count = count;
    bh_volume_put_inode(&volume, &inode);
    bh_volume_commit(&volume);
}

START_TEST(a_file_has_only_so_many_extents)
{
    start(BH__CIPHER__AES_256_XTS);
    ck_assert_int_eq(write_from(0, 0, 10, 1, 0), 0);
    pretend_extents(1, BH_FILE_MAX_EXTENTS / 2 - 1);
    ck_assert_int_eq(copy(0, 0, 1, 0, 10), 0);
    ck_assert_int_eq(copy(0, 0, 1, 10, 10), -EOPNOTSUPP);
    ck_assert_uint_eq(attr_of(1).size, 10);

    pretend_extents(1, 2 * BH_FILE_MAX_EXTENTS - 1);
    ck_assert_int_eq(write_from(1, 10, 10, 2, 0), 0);
    ck_assert_int_eq(write_from(1, 20, 10, 2, 0), -EFBIG);
    ck_assert_int_eq(write_from(1, 0, 30, 2, 0), 0);
}
END_TEST

START_TEST(bad_copies_are_refused)
{
    start(BH__CIPHER__AES_256_XTS);
    ck_assert_int_eq(write_from(0, 0, 10, 1, 0), 0);
    const int root = BH_ROOT_INO - FIRST_FILE;
    ck_assert_int_eq(copy(0, 0, 1, 0, 0), -EINVAL);
    ck_assert_int_eq(copy(0, UINT64_MAX - 3, 1, 0, 10), -EINVAL);
    ck_assert_int_eq(copy(0, 0, 1, BH_FILE_MAX_BYTES - 9, 10), -EFBIG);
    ck_assert_int_eq(copy(FILES, 0, 1, 0, 10), -ESTALE);
    ck_assert_int_eq(copy(root, 0, 1, 0, 10), -EISDIR);
    ck_assert_int_eq(copy(0, 0, root, 0, 10), -EISDIR);
    ck_assert_int_eq(copy(0, 0, 1, BH_FILE_MAX_BYTES - 10, 10), 0);
    ck_assert_uint_eq(attr_of(1).size, BH_FILE_MAX_BYTES);
}
END_TEST

void bh_unit_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, scratch_setup, scratch_teardown);
    tcase_add_checked_fixture(tests, NULL, stop);
    tcase_add_loop_test(tests, copies_match_a_model, 0, 4);
    tcase_add_test(tests, a_copy_reads_and_replaces_only_so_many_extents);
    tcase_add_test(tests, a_file_has_only_so_many_extents);
    tcase_add_test(tests, bad_copies_are_refused);
}
