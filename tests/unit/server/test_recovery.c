#include "common/checksum.h"
#include "server/target/index.h"
#include "tests/unit/server/support_target.h"

#include <endian.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#define RECORDS 14
#define SECTOR_BYTES 512

static char *in_target(const char *name)
{
    return g_build_filename(bench.path, name, NULL);
}

static void remove_index(void)
{
    g_autofree char *index = in_target("index");
    remove_tree(index);
}

static void assert_refused(const char *path, int code, const char *words)
{
    struct bh_target *target;
    struct bh_error error;
    ck_assert_int_eq(bh_target_open(path, &bench.options, &target, &error), code);
    ck_assert_msg(strstr(error.text, words), "%s", error.text);
}

enum fate {
    GONE,
    TORN,
    WHOLE
};

/* What a power cut may leave of a write that was not synced. */
static enum fate maul(GRand *random, const char *pack, uint64_t offset, size_t length)
{
    uint64_t sector = g_rand_int_range(random, BH_UNIT_BYTES / SECTOR_BYTES, length / SECTOR_BYTES);
    switch (g_rand_int_range(random, 0, 9)) {
    case 0: /* dropped */
        fill(pack, offset, 0, length);
        return GONE;
    case 1: /* the units without their header */
        fill(pack, offset, 0, BH_RECORD_BLOCK_BYTES);
        return GONE;
    case 2: /* the header without its checksums */
        fill(pack, offset + BH_RECORD_BLOCK_BYTES - SECTOR_BYTES, 0, SECTOR_BYTES);
        return GONE;
    case 3: /* one sector missing */
        fill(pack, offset + sector * SECTOR_BYTES, 0, SECTOR_BYTES);
        return TORN;
    case 4: /* one sector of rubbish */
        fill(pack, offset + sector * SECTOR_BYTES, 0xa5, SECTOR_BYTES);
        return TORN;
    default:
        return WHOLE;
    }
}

START_TEST(whole_records_survive_any_damage_to_the_others)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(_i);
    struct shard shards[RECORDS];
    uint64_t offsets[RECORDS + 1] = {0};
    enum fate fates[RECORDS];
    for (int i = 0; i < RECORDS; i++) {
        shards[i] = shard_of(i, g_rand_int_range(random, _i % 4 ? 1 : 100, _i % 4 ? 12 : 257));
        offsets[i + 1] = offsets[i] + bh_record_bytes(shards[i].units);
        ck_assert_int_eq(put(shards[i]), 0);
        if (i == 2) /* saves the index, so the scan starts after this record */
            drop(shards[0]);
    }
    bench_crash_and_stay_down();

    g_autofree char *pack = bench_only_pack();
    uint64_t cut = g_rand_int_range(random, offsets[RECORDS - 2], offsets[RECORDS] + 8192);
    for (int i = 0; i < RECORDS; i++) {
        fates[i] = i < 3 ? WHOLE : maul(random, pack, offsets[i], offsets[i + 1] - offsets[i]);
        if (i == 0 || offsets[i + 1] > cut)
            fates[i] = GONE;
    }
    ck_assert_int_eq(truncate(pack, cut), 0);
    bench_open();

    /* What was lost can be written anew, and no later recovery brings back the old one. */
    for (int i = 0; i < RECORDS; i++) {
        ck_assert_int_eq(count_bad_units(shards[i]), fates[i] == GONE ? -ENOENT : fates[i] == TORN);
        shards[i].variant = fates[i] == GONE;
        ck_assert_int_eq(put(shards[i]), 0);
    }
    bench_crash_and_stay_down();
    if (_i % 2)
        remove_index();
    bench_open();
    for (int i = 0; i < RECORDS; i++)
        ck_assert_int_eq(get(shards[i]), 0);
}

START_TEST(a_record_inside_a_payload_is_not_a_record)
{
    ck_assert_int_eq(put(shard_of(1, 1)), 0);
    g_autofree char *pack = bench_only_pack();
    uint64_t id = g_ascii_strtoull(strrchr(pack, '-') + 1, NULL, 16);
    uint64_t outer_offset = bh_record_bytes(1);

    /* A client's data that holds records, like an image of a target: each is right but for one. */
    struct shard inner = shard_of(77, 1);
    struct bh_record record = shard_record(inner);
    struct pending_write outer;
    write_prepare(&outer, shard_of(2, 4));
    for (uint32_t unit = 0; unit < 4; unit += 2) {
        uint8_t *block = shard_block(inner);
        uint64_t offset = outer_offset + bh_record_bytes(unit);
        bh_record_seal(&record, unit ? id : id + 1, unit ? 0 : offset, block);
        memcpy(outer.write.block + bh_record_bytes(unit), block, bh_record_bytes(1));
        g_aligned_free(block);
    }
    for (uint32_t unit = 0; unit < 4; unit++) {
        __le32 sum =
            htole32(bh_unit_checksum(2, 0, unit, outer.write.block + bh_record_bytes(unit)));
        memcpy(outer.write.block + bh_record_table_offset(4 - unit), &sum, sizeof sum);
    }
    bh_target_write(bench.target, &bench.ring, &outer.write);
    ck_assert_int_eq(write_end(&outer), 0);

    bench_crash_and_stay_down();
    fill(pack, outer_offset, 0, BH_RECORD_BLOCK_BYTES);
    bench_open();
    ck_assert_int_eq(get(inner), -ENOENT);
    ck_assert_int_eq(get(shard_of(1, 1)), 0);
}

static void harm_index(int how)
{
    g_autoptr(GPtrArray) tables = bench_files("index", ".sst");
    g_autofree char *current = in_target("index/CURRENT");
    ck_assert_uint_gt(tables->len, 0);
    for (guint i = 0; i < tables->len; i++) {
        if (how == 0)
            fill(tables->pdata[i], 20, 0x55, 8);
        if (how == 1)
            ck_assert_int_eq(truncate(tables->pdata[i], 100), 0);
        if (how == 2)
            ck_assert_int_eq(unlink(tables->pdata[i]), 0);
    }
    if (how == 3)
        ck_assert_int_eq(unlink(current), 0);
    if (how == 4)
        fill(current, 0, 'x', 4);
    if (how == 5)
        remove_index();
}

START_TEST(a_damaged_index_is_rebuilt)
{
    for (uint64_t chunk = 0; chunk < 20; chunk++)
        ck_assert_int_eq(put(shard_of(chunk, 5)), 0);
    drop(shard_of(7, 5));
    bench_close();
    harm_index(_i);
    bench_open();
    for (uint64_t chunk = 0; chunk < 20; chunk++)
        ck_assert_int_eq(get(shard_of(chunk, 5)), chunk == 7 ? -ENOENT : 0);
    ck_assert_uint_eq(bh_target_usage(bench.target).used_bytes, 19 * bh_record_bytes(5));
}

START_TEST(a_lost_or_shortened_pack_leaves_no_entry)
{
    ck_assert_int_eq(put(shard_of(1, 5)), 0);
    ck_assert_int_eq(put(shard_of(2, 5)), 0);
    bench_close();
    g_autofree char *pack = bench_only_pack();
    ck_assert_int_eq(_i ? unlink(pack) : truncate(pack, bh_record_bytes(8)), 0);
    bench_open();
    ck_assert_int_eq(get(shard_of(1, 5)), _i ? -ENOENT : 0);
    ck_assert_int_eq(get(shard_of(2, 5)), -ENOENT);
    ck_assert_int_eq(put(shard_of(2, 5)), 0);
    ck_assert_int_eq(get(shard_of(2, 5)), 0);
}

START_TEST(a_rebuild_keeps_a_pack_that_it_cannot_read)
{
    ck_assert_int_eq(put(shard_of(1, 5)), 0);
    bench_close();
    g_autofree char *pack = bench_only_pack();
    fill(pack, 7, 0xff, 1); /* in the version, which must not pass for a newer one */
    remove_index();
    bench_open();
    g_autoptr(GPtrArray) kept = bench_files("packs", ".damaged");
    ck_assert_uint_eq(kept->len, 1);
}

START_TEST(a_delete_cut_short_is_finished)
{
    struct shard dead = shard_of(1, 64);
    ck_assert_int_eq(put(dead), 0);
    ck_assert_int_eq(put(shard_of(2, 1)), 0);
    g_autofree char *pack = bench_only_pack();
    g_autofree char *before = NULL;
    ck_assert(g_file_get_contents(pack, &before, NULL, NULL));
    drop(dead);
    bench_crash_and_stay_down();
    overwrite(pack, 0, before, bh_record_bytes(64)); /* the punch never reached the drive */

    bench_open();
    ck_assert_int_eq(get(dead), -ENOENT);
    ck_assert_int_eq(get(shard_of(2, 1)), 0);
    ck_assert_uint_lt(bench_allocated_bytes(), bh_record_bytes(16));
}

START_TEST(twins_left_by_a_crash_count_once)
{
    struct pending_write twins[2];
    struct shard shard = shard_of(1, 3);
    write_begin(&twins[0], shard);
    write_begin(&twins[1], shard);
    g_autofree uint8_t *second = g_memdup2(twins[1].write.block, bh_record_bytes(3));
    ck_assert_int_eq(write_end(&twins[0]), 0);
    ck_assert_int_eq(write_end(&twins[1]), 0);
    bench_crash_and_stay_down();
    g_autofree char *pack = bench_only_pack();
    overwrite(pack, bh_record_bytes(3), second, bh_record_bytes(3));

    bench_open();
    ck_assert_int_eq(get(shard), 0);
    ck_assert_uint_eq(bh_target_usage(bench.target).used_bytes, bh_record_bytes(3));
}

static void raise_index_version(void)
{
    g_autofree char *path = in_target("index");
    struct bh_index *index;
    bool fresh;
    ck_assert_int_eq(bh_index_open(path, bench.options.cache, &index, &fresh, NULL), 0);
    __le32 version = htole32(BH_INDEX_VERSION + 1);
    rocksdb_writebatch_t *batch = rocksdb_writebatch_create();
    bh_index_put(batch, bh_index_key(BH_INDEX_FORMAT, 0, 0), &version, sizeof version);
    ck_assert_int_eq(bh_index_commit(index, batch), 0);
    bh_index_close(index);
}

START_TEST(newer_versions_are_refused)
{
    ck_assert_int_eq(put(shard_of(1, 1)), 0);
    bench_crash_and_stay_down();
    g_autofree char *superblock = in_target("superblock");
    g_autofree char *pack = bench_only_pack();
    if (_i == 0) {
        fill(superblock, offsetof(struct bh_superblock, version), 2, 1);
    } else if (_i == 1) {
        fill(pack, offsetof(struct bh_record_header, version), 2, 1);
        fill(pack, offsetof(struct bh_record_header, shape), 0xee, 64);
    } else {
        raise_index_version();
    }
    assert_refused(bench.path, -EPROTONOSUPPORT, "upgrade");
    ck_assert_int_eq(access(pack, F_OK), 0);
}

START_TEST(only_its_own_directory_will_do)
{
    assert_refused(bench.path, -EBUSY, "another process");
    assert_refused(bench.root, -ENOTEMPTY, "empty directory");

    struct bh_superblock before = *bh_target_identity(bench.target);
    ck_assert_int_eq(bh_target_bind(bench.target, (const uint8_t *)"ours", 4, NULL), 0);
    bench_crash();
    ck_assert_mem_eq(bh_target_identity(bench.target)->uuid, before.uuid, BH_UUID_BYTES);
    ck_assert_int_eq(bh_target_bind(bench.target, (const uint8_t *)"alien", 5, NULL), -EXDEV);
    ck_assert_int_eq(bh_target_bind(bench.target, (const uint8_t *)"ours", 4, NULL), 0);

    bench_close();
    g_autofree char *superblock = in_target("superblock");
    fill(superblock, offsetof(struct bh_superblock, realm), 'x', 1);
    assert_refused(bench.path, -EUCLEAN, "damaged");
}

START_TEST(a_target_that_cannot_recover_opens_as_failed)
{
    bench_close();
    g_autofree char *packs = in_target("packs");
    remove_tree(packs);
    ck_assert(g_file_set_contents(packs, "", 0, NULL));
    ck_assert_int_eq(bh_target_open(bench.path, &bench.options, &bench.target, NULL), 0);
    ck_assert(bh_target_usage(bench.target).failed);
    ck_assert_int_eq(put(shard_of(1, 1)), -EIO);
    ck_assert_int_eq(get(shard_of(1, 1)), -EIO);
}

void bh_unit_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, bench_set_up, bench_tear_down);
    tcase_add_loop_test(tests, whole_records_survive_any_damage_to_the_others, 0, 16);
    tcase_add_test(tests, a_record_inside_a_payload_is_not_a_record);
    tcase_add_loop_test(tests, a_damaged_index_is_rebuilt, 0, 6);
    tcase_add_loop_test(tests, a_lost_or_shortened_pack_leaves_no_entry, 0, 2);
    tcase_add_test(tests, a_rebuild_keeps_a_pack_that_it_cannot_read);
    tcase_add_test(tests, a_delete_cut_short_is_finished);
    tcase_add_test(tests, twins_left_by_a_crash_count_once);
    tcase_add_loop_test(tests, newer_versions_are_refused, 0, 3);
    tcase_add_test(tests, only_its_own_directory_will_do);
    tcase_add_test(tests, a_target_that_cannot_recover_opens_as_failed);
}
