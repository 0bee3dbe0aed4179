/* Recovery from packs with rotten units and unreadable sectors, and across many packs. */
#include "tests/unit/server/support_target.h"

#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#define UNITS 5
#define RECORD_BYTES bh_record_bytes(UNITS)

/* One block of one file that the drive cannot read. Set only while the target is closed. */
static struct {
    ino_t inode;
    off_t offset;
    int code;
} bad_sector;

/* Takes the place of the C library's. A code of 0 gives a short read up to the bad block. */
// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
ssize_t pread(int fd, void *buffer, size_t length, off_t offset)
{
    struct stat status;
    if (fstat(fd, &status) < 0 || status.st_ino != bad_sector.inode || offset > bad_sector.offset ||
        offset + (off_t)length <= bad_sector.offset)
        return syscall(SYS_pread64, fd, buffer, length, offset);
    if (bad_sector.code == 0 && offset < bad_sector.offset)
        return syscall(SYS_pread64, fd, buffer, bad_sector.offset - offset, offset);
    errno = bad_sector.code ? bad_sector.code : EIO;
    return -1;
}

static void spoil_sector(uint64_t offset, int code)
{
    g_autofree char *pack = bench_only_pack();
    struct stat status;
    ck_assert_int_eq(stat(pack, &status), 0);
    bad_sector.inode = status.st_ino;
    bad_sector.offset = (off_t)offset;
    bad_sector.code = code;
}

static void rebuild(void)
{
    bench_close();
    g_autofree char *index = g_build_filename(bench.path, "index", NULL);
    remove_tree(index);
    bench_open();
}

static void rot(const char *pack, uint64_t record, uint32_t unit)
{
    fill(pack, record * RECORD_BYTES + bh_record_bytes(unit), 0x5a, 8);
}

static void put_chunks(uint64_t count)
{
    for (uint64_t chunk = 0; chunk < count; chunk++)
        ck_assert_int_eq(put(shard_of(chunk, UNITS)), 0);
}

static guint count_files(const char *suffix)
{
    g_autoptr(GPtrArray) files = bench_files("packs", suffix);
    return files->len;
}

static void assert_records(uint64_t count)
{
    ck_assert_uint_eq(bh_target_usage(bench.target).used_bytes, count * RECORD_BYTES);
}

START_TEST(a_rotten_unit_costs_only_itself_and_a_resend_mends_it)
{
    struct shard shard = shard_of(0, UNITS);
    put_chunks(1);
    g_autofree char *pack = bench_only_pack();
    rot(pack, 0, 2);
    rebuild();
    ck_assert_uint_eq(count_files(".damaged"), 0);
    bench_close();
    bench_open();
    ck_assert_int_eq(count_bad_units(shard), 1);

    struct shard other = shard;
    other.variant = 1;
    ck_assert_int_eq(put(other), -EEXIST);
    struct pending_write twins[2];
    write_begin(&twins[0], shard);
    write_begin(&twins[1], shard);
    ck_assert_int_eq(write_end(&twins[0]), 0);
    ck_assert_int_eq(write_end(&twins[1]), 0);
    ck_assert_int_eq(get(shard), 0);
    assert_records(1);

    if (_i == 0)
        bh_target_maintain(bench.target);
    else if (_i == 1)
        bench_crash();
    else
        rebuild();
    ck_assert_int_eq(get(shard), 0);
    assert_records(1);
    ck_assert_int_eq(access(pack, F_OK), -1);
}

START_TEST(the_better_of_two_copies_in_a_pack_wins)
{
    struct pending_write twins[2];
    struct shard shard = shard_of(1, UNITS);
    write_begin(&twins[0], shard);
    write_begin(&twins[1], shard);
    g_autofree uint8_t *second = g_memdup2(twins[1].write.block, RECORD_BYTES);
    ck_assert_int_eq(write_end(&twins[0]), 0);
    ck_assert_int_eq(write_end(&twins[1]), 0);
    bench_crash_and_stay_down();
    g_autofree char *pack = bench_only_pack();
    overwrite(pack, RECORD_BYTES, second, RECORD_BYTES);
    int worse = _i % 2;
    int least_bad = _i / 2;
    rot(pack, worse, 0);
    rot(pack, worse, 1);
    if (least_bad)
        rot(pack, !worse, 4);

    bench_open();
    ck_assert_int_eq(count_bad_units(shard), least_bad);
    assert_records(1);
    ck_assert_uint_lt(bench_allocated_bytes(), 2 * RECORD_BYTES);
}

START_TEST(a_delete_during_a_resend_spares_the_neighbours)
{
    put_chunks(2);
    g_autofree char *pack = bench_only_pack();
    rot(pack, 0, 0);
    rebuild();
    struct pending_write resend;
    write_begin(&resend, shard_of(0, UNITS));
    drop(shard_of(0, UNITS));
    ck_assert_int_eq(write_end(&resend), 0);
    bh_target_maintain(bench.target);
    ck_assert_int_eq(get(shard_of(1, UNITS)), 0);
    assert_records(2);
}

START_TEST(a_half_punched_record_is_left_for_the_sweep)
{
    put_chunks(3);
    g_autofree char *pack = bench_only_pack();
    g_autofree char *before = NULL;
    ck_assert(g_file_get_contents(pack, &before, NULL, NULL));
    drop(shard_of(0, UNITS));
    drop(shard_of(1, UNITS));
    overwrite(pack, 0, before, BH_RECORD_BLOCK_BYTES);
    rebuild();
    ck_assert_int_eq(count_bad_units(shard_of(0, UNITS)), UNITS);
    ck_assert_int_eq(get(shard_of(1, UNITS)), -ENOENT);

    struct bh_chunk_cursor cursor = {0};
    uint64_t family;
    uint64_t chunks[3];
    ck_assert_int_eq(bh_target_list(bench.target, &cursor, &family, chunks, 3), 2);
    ck_assert_uint_eq(chunks[0], 0);
    drop(shard_of(0, UNITS));
    assert_records(1);
    ck_assert_int_eq(get(shard_of(2, UNITS)), 0);
}

START_TEST(an_unreadable_sector_costs_one_record_at_most)
{
    const int codes[] = {EIO, ENODATA, 0};
    bool in_header = _i % 2;
    put_chunks(3);
    bench_crash_and_stay_down();
    spoil_sector(RECORD_BYTES + (in_header ? 0 : bh_record_bytes(3)), codes[_i / 2]);
    bench_open();
    ck_assert_int_eq(get(shard_of(0, UNITS)), 0);
    ck_assert_int_eq(get(shard_of(2, UNITS)), 0);
    assert_records(in_header ? 2 : 3);

    /* Either way a resend is stored anew, in a pack of this run. */
    ck_assert_int_eq(put(shard_of(1, UNITS)), 0);
    ck_assert_uint_eq(count_files(".pack"), 2);
    rebuild();
    ck_assert_int_eq(get(shard_of(1, UNITS)), 0);
    assert_records(3);
}

START_TEST(a_pack_that_could_not_be_read_is_not_deleted)
{
    put_chunks(1);
    bench_crash_and_stay_down();
    spoil_sector(0, EIO);
    bench_open();
    ck_assert_uint_eq(count_files(".damaged"), 1);
}

START_TEST(a_record_that_could_not_be_read_is_found_at_a_later_start)
{
    put_chunks(3);
    bench_crash_and_stay_down();
    spoil_sector(RECORD_BYTES, EIO);
    bench_open();
    ck_assert_int_eq(get(shard_of(1, UNITS)), -ENOENT);
    drop(shard_of(2, UNITS));
    bench_close();
    bad_sector.inode = 0;
    bench_open();
    ck_assert_int_eq(get(shard_of(0, UNITS)), 0);
    ck_assert_int_eq(get(shard_of(1, UNITS)), 0);
    assert_records(2);
    ck_assert_uint_eq(count_files(".damaged"), 0);
}

/* Cutting the pack under the open target makes the drive's answers short. */
START_TEST(a_failed_read_still_brings_the_units_that_it_can)
{
    struct shard shard = shard_of(1, 20);
    ck_assert_int_eq(put(shard), 0);
    g_autofree char *pack = bench_only_pack();
    ck_assert_int_eq(truncate(pack, bh_record_bytes(18)), 0);
    ck_assert_int_eq(count_bad_units(shard), 2);
    struct pending_read pending;
    read_begin(&pending, shard, 18, 2);
    ck_assert_int_eq(read_end(&pending, shard), -EIO);
    ck_assert_int_eq(truncate(pack, bh_record_bytes(2)), 0);
    ck_assert_int_eq(count_bad_units(shard), -EIO);
}

START_TEST(full_packs_give_way_to_new_ones)
{
    enum {
        PER_PACK = 4,
        CHUNKS = 6 * PER_PACK
    };
    bench_close();
    bench.options.pack_bytes = PER_PACK * RECORD_BYTES;
    bench_open();
    struct pending_write writes[CHUNKS];
    for (int i = 0; i < CHUNKS; i++)
        write_begin(&writes[i], shard_of(i, UNITS));
    for (int i = 0; i < CHUNKS; i++)
        ck_assert_int_eq(write_end(&writes[i]), 0);
    ck_assert_uint_eq(count_files(".pack"), CHUNKS / PER_PACK);

    if (_i == 1)
        bench_crash();
    for (int i = 0; i <= PER_PACK; i++)
        drop(shard_of(i, UNITS));
    if (_i == 2)
        rebuild();
    ck_assert_uint_eq(count_files(".pack"), CHUNKS / PER_PACK - 1);
    for (int i = 0; i < CHUNKS; i++)
        ck_assert_int_eq(get(shard_of(i, UNITS)), i <= PER_PACK ? -ENOENT : 0);
    assert_records(CHUNKS - PER_PACK - 1);
}

void bh_unit_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, bench_set_up, bench_tear_down);
    tcase_add_loop_test(tests, a_rotten_unit_costs_only_itself_and_a_resend_mends_it, 0, 3);
    tcase_add_loop_test(tests, the_better_of_two_copies_in_a_pack_wins, 0, 4);
    tcase_add_test(tests, a_delete_during_a_resend_spares_the_neighbours);
    tcase_add_test(tests, a_half_punched_record_is_left_for_the_sweep);
    tcase_add_loop_test(tests, an_unreadable_sector_costs_one_record_at_most, 0, 6);
    tcase_add_test(tests, a_pack_that_could_not_be_read_is_not_deleted);
    tcase_add_test(tests, a_record_that_could_not_be_read_is_found_at_a_later_start);
    tcase_add_test(tests, a_failed_read_still_brings_the_units_that_it_can);
    tcase_add_loop_test(tests, full_packs_give_way_to_new_ones, 0, 3);
}
