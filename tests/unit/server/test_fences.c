/* What a target does for repair: fences, listings, drops, verification and the reserve. */
#include "tests/unit/server/support_target.h"

#include <endian.h>
#include <unistd.h>

#define OWN_ID 22
#define WRITTEN_EPOCH 9 /* of every shard_record */

static const struct bh_group_key group = {FAMILY >> 32, 3};
static _Alignas(BH_UNIT_BYTES) uint8_t buffer[BH_UNIT_BYTES * (BH_SHARD_MAX_UNITS + 1)];
static const struct bh_wire_page *const page = (const void *)buffer;

static int list_from(struct bh_chunk_key from, uint64_t map_epoch, uint64_t fence_epoch)
{
    struct bh_list_query query = {group.id, from, map_epoch, fence_epoch};
    return bh_target_list_group(bench.target, &query, buffer, 1);
}

static int list(uint64_t map_epoch, uint64_t fence_epoch)
{
    return list_from((struct bh_chunk_key){(uint64_t)group.storageset << 32, 0}, map_epoch,
                     fence_epoch);
}

static int put_under(struct shard shard, uint64_t map_epoch, bool repair)
{
    struct pending_write pending;
    write_prepare(&pending, shard);
    pending.write.record.map_epoch = map_epoch;
    pending.write.repair = repair;
    bh_target_write(bench.target, &bench.ring, &pending.write);
    return write_end(&pending);
}

START_TEST(a_listing_waits_for_the_stored_fence_and_older_writes)
{
    struct pending_write early;
    write_begin(&early, shard_of(1, 2));
    ck_assert_int_eq(list(10, 10), BH_WIRE_NOT_YET);
    bh_target_fence(bench.target, group, 10, 10);
    ck_assert_int_eq(bh_target_store_fences(bench.target), 0);
    ck_assert_int_eq(list(10, 10), BH_WIRE_NOT_YET);
    ck_assert_int_eq(write_end(&early), 0);
    ck_assert_int_eq(list(10, 10), BH_WIRE_OK);
    ck_assert_uint_eq(le32toh(page->count), 1);

    bh_target_fence(bench.target, group, 12, 12);
    ck_assert_int_eq(list(11, 10), BH_WIRE_STALE_MAP);
    ck_assert_int_eq(list(12, 12), BH_WIRE_NOT_YET);
}

START_TEST(a_fence_outlasts_a_crash_and_refuses_repeats_too)
{
    ck_assert_int_eq(put(shard_of(1, 2)), 0);
    bh_target_fence(bench.target, group, 10, 10);
    ck_assert_int_eq(bh_target_store_fences(bench.target), 0);
    bench_crash();
    bh_target_fence(bench.target, group, 4, 5);
    ck_assert_int_eq(put(shard_of(1, 2)), -ESTALE);
    ck_assert_int_eq(put(shard_of(2, 2)), -ESTALE);
    ck_assert_int_eq(put_under(shard_of(2, 2), 10, false), 0);
    ck_assert(!bh_target_may_deny(bench.target, group, 9));
    ck_assert(bh_target_may_deny(bench.target, (struct bh_group_key){group.storageset, 4}, 9));
}

START_TEST(damaged_fences_stop_writes_until_a_map_comes)
{
    bh_target_fence(bench.target, group, 10, 10);
    ck_assert_int_eq(bh_target_store_fences(bench.target), 0);
    bench_close();
    g_autofree char *path = g_build_filename(bench.path, "fences", NULL);
    fill(path, sizeof(struct bh_note_header) + offsetof(struct bh_stored_fence, epoch), 0, 1);
    bench_open();
    ck_assert_int_eq(put_under(shard_of(1, 2), 11, false), -ESTALE);
    bh_target_fence(bench.target, group, 10, 11);
    ck_assert_int_eq(put_under(shard_of(1, 2), 11, false), 0);
    ck_assert_int_eq(put(shard_of(2, 2)), -ESTALE);
}

START_TEST(pages_cover_the_group_and_nothing_else)
{
    for (uint64_t chunk = 0; chunk < 140; chunk++)
        ck_assert_int_eq(
            put((struct shard){.family = FAMILY + chunk % 2, .chunk = chunk, .units = 1}), 0);
    ck_assert_int_eq(put((struct shard){.family = FAMILY + (UINT64_C(1) << 32), .units = 1}), 0);
    drop(shard_of(0, 1));
    bench_crash();

    uint32_t count = 0;
    struct bh_chunk_key from = {(uint64_t)group.storageset << 32, 0};
    do {
        ck_assert_int_eq(list_from(from, 1, 0), BH_WIRE_OK);
        count += le32toh(page->count);
        from = (struct bh_chunk_key){le64toh(page->next_family), le64toh(page->next_chunk)};
    } while (page->more);
    ck_assert_uint_eq(count, 139);
    struct bh_list_query other = {group.id + 1, {FAMILY, 0}, 1, 0};
    ck_assert_int_eq(bh_target_list_group(bench.target, &other, buffer, 1), BH_WIRE_OK);
    ck_assert_uint_eq(page->count, 0);
}

START_TEST(only_a_current_map_with_another_whole_holder_drops_a_shard)
{
    ck_assert_int_eq(put(shard_of(1, 2)), 0);
    struct bh_shard_key key = shard_record(shard_of(1, 2)).key;
    struct bh_group_view view = {
        .map_epoch = 11, .fence_epoch = 10, .data_shards = 4, .parity_shards = 2};
    view.slots[5].holder = OWN_ID + 1;
    if (_i == 1)
        view.slots[5].holder = OWN_ID;
    if (_i == 2)
        view.slots[5].rebuild_epoch = 10;
    if (_i == 3)
        view.slots[5].holder_lost = true;
    if (_i == 4)
        bh_target_fence(bench.target, group, 12, 12);
    if (_i == 5)
        view.map_epoch = view.fence_epoch = WRITTEN_EPOCH - 1;
    ck_assert_int_eq(bh_target_drop(bench.target, OWN_ID, group, &view, &key, 1), _i == 0);
    bench_crash();
    ck_assert_int_eq(get(shard_of(1, 2)), _i == 0 ? -ENOENT : 0);
    if (_i == 0)
        ck_assert_int_eq(list(10, 10), BH_WIRE_STALE_MAP);
}

START_TEST(rot_anywhere_in_a_record_is_found_and_replaced)
{
    const uint64_t places[] = {offsetof(struct bh_record_header, chunk), BH_UNIT_BYTES - 1,
                               3 * BH_UNIT_BYTES - 1};
    struct shard shard = shard_of(1, 2);
    struct bh_shard_key key = shard_record(shard).key;
    ck_assert_int_eq(bh_target_verify(bench.target, &key, buffer), -ENOENT);
    ck_assert_int_eq(put(shard), 0);
    ck_assert_int_eq(bh_target_verify(bench.target, &key, buffer), 0);
    g_autofree char *pack = bench_only_pack();
    fill(pack, places[_i], ~buffer[places[_i]], 1);
    ck_assert_int_eq(bh_target_verify(bench.target, &key, buffer), -EBADMSG);
    ck_assert_int_eq(bh_target_save(bench.target), 0);
    ck_assert_int_eq(put(shard), 0);
    bench_crash();
    ck_assert_int_eq(bh_target_verify(bench.target, &key, buffer), 0);
}

START_TEST(a_record_that_reads_well_again_is_kept)
{
    struct shard shard = shard_of(1, 2);
    struct bh_shard_key key = shard_record(shard).key;
    ck_assert_int_eq(put(shard), 0);
    ck_assert_int_eq(bh_target_verify(bench.target, &key, buffer), 0);
    uint8_t sound = buffer[BH_UNIT_BYTES];
    g_autofree char *pack = bench_only_pack();
    fill(pack, BH_UNIT_BYTES, ~sound, 1);
    ck_assert_int_eq(bh_target_verify(bench.target, &key, buffer), -EBADMSG);
    bench_close();
    fill(pack, BH_UNIT_BYTES, sound, 1);
    g_autofree char *mark = g_strconcat(pack, ".damaged", NULL);
    ck_assert_int_eq(link(pack, mark), 0);
    bench_open();
    ck_assert_int_eq(get(shard), 0);
}

START_TEST(only_repair_uses_the_reserve_and_what_is_owed)
{
    bench_close();
    bench.options.capacity_bytes = 10 * bh_record_bytes(24);
    bench.options.reserve_percent = 20;
    bench_open();
    uint64_t chunk = 0;
    bh_target_owe(bench.target, 5 * bh_record_bytes(24));
    while (put(shard_of(chunk, 24)) == 0)
        chunk++;
    ck_assert_uint_eq(chunk, 5);
    bh_target_owe(bench.target, 0);
    while (put(shard_of(chunk, 24)) == 0)
        chunk++;
    ck_assert_uint_eq(chunk, 8);
    ck_assert_uint_eq(bh_target_usage(bench.target).free_bytes, 0);
    ck_assert_uint_eq(bh_target_usage(bench.target).reserve_bytes, 2 * bh_record_bytes(24));
    while (put_under(shard_of(chunk, 24), WRITTEN_EPOCH, true) == 0)
        chunk++;
    ck_assert_uint_eq(chunk, 10);
}

void bh_unit_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, bench_set_up, bench_tear_down);
    tcase_add_test(tests, a_listing_waits_for_the_stored_fence_and_older_writes);
    tcase_add_test(tests, a_fence_outlasts_a_crash_and_refuses_repeats_too);
    tcase_add_test(tests, damaged_fences_stop_writes_until_a_map_comes);
    tcase_add_test(tests, pages_cover_the_group_and_nothing_else);
    tcase_add_loop_test(tests, only_a_current_map_with_another_whole_holder_drops_a_shard, 0, 6);
    tcase_add_loop_test(tests, rot_anywhere_in_a_record_is_found_and_replaced, 0, 3);
    tcase_add_test(tests, a_record_that_reads_well_again_is_kept);
    tcase_add_test(tests, only_repair_uses_the_reserve_and_what_is_owed);
}
