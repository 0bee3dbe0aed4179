#include "client/core/merge_choice.h"
#include "tests/unit/unit.h"

static uint64_t units_of(const struct bh_extent *extent, uint32_t payload_bytes)
{
    return (extent->position % payload_bytes + extent->length - 1) / payload_bytes + 1;
}

/* In a chunk of its own, as a synced write is. */
static void write_range(struct bh_extent_map *map, uint64_t offset, uint64_t length)
{
    struct bh_chunk *chunk = bh_chunk_new(BH_CHUNK_STORED, 1);
    bh_extent_map_write(map,
                        &(struct bh_extent){.offset = offset, .length = length, .chunk = chunk});
    bh_chunk_unref(chunk);
}

START_TEST(takes_a_tail_of_tiny_appends_and_leaves_what_is_whole)
{
    struct bh_extent_map map = {0};
    write_range(&map, 0, 100000);
    for (uint64_t i = 0; i < 100; i++) {
        struct bh_merge_choice choice = bh_merge_choose(&map, BH_UNIT_BYTES, 0, UINT64_MAX);
        ck_assert_uint_eq(choice.length, i > 8 ? i * 50 : 0);
        ck_assert(!choice.length || choice.offset == 100000);
        write_range(&map, 100000 + i * 50, 50);
    }
    bh_extent_map_clear(&map);
}

START_TEST(whole_units_are_never_worth_it)
{
    struct bh_extent_map map = {0};
    for (uint64_t i = 0; i < 100; i++)
        write_range(&map, i * BH_UNIT_BYTES, BH_UNIT_BYTES);
    ck_assert_uint_eq(bh_merge_choose(&map, BH_UNIT_BYTES, 0, UINT64_MAX).length, 0);
    /* With a tag in each unit, the same writes take two each. */
    ck_assert_uint_eq(bh_merge_choose(&map, BH_UNIT_BYTES - 16, 0, UINT64_MAX).length,
                      100 * (uint64_t)BH_UNIT_BYTES);
    bh_extent_map_clear(&map);
}

START_TEST(a_choice_has_no_hole_stays_in_range_and_pays_for_itself)
{
    enum {
        FILE_BYTES = 300000
    };
    g_autoptr(GRand) random = g_rand_new_with_seed((guint32)_i);
    uint32_t payload_bytes = BH_UNIT_BYTES - 16 * (_i % 2);
    struct bh_extent_map map = {0};
    write_range(&map, 0, FILE_BYTES);
    uint32_t merges = 0;
    for (int round = 0; round < 2000; round++) {
        uint64_t offset = g_rand_int_range(random, 0, FILE_BYTES);
        uint64_t length = g_rand_int_range(random, 1, 2 << g_rand_int_range(random, 0, 13));
        if (round % 50)
            write_range(&map, offset, length);
        else
            bh_extent_map_write(&map, &(struct bh_extent){.offset = offset, .length = length});
        uint64_t end = offset + g_rand_int_range(random, 0, 100000);
        struct bh_merge_choice choice = bh_merge_choose(&map, payload_bytes, offset, end);
        if (!choice.length)
            continue;
        uint64_t at = choice.offset;
        uint64_t units = 0;
        for (const struct bh_extent *extent = bh_extent_map_find(&map, at);
             at < choice.offset + choice.length; extent = bh_extent_map_next(extent)) {
            ck_assert(extent->chunk && extent->offset == at);
            at += extent->length;
            units += units_of(extent, payload_bytes);
        }
        ck_assert(choice.offset >= offset && at == choice.offset + choice.length && at <= end);
        uint64_t written = (choice.length + payload_bytes - 1) / payload_bytes;
        ck_assert_uint_ge(3 * (units - written), written);
        write_range(&map, choice.offset, choice.length);
        merges++;
    }
    ck_assert_uint_gt(merges, 20);
    bh_extent_map_clear(&map);
}

void bh_unit_tests(TCase *tests)
{
    tcase_add_test(tests, takes_a_tail_of_tiny_appends_and_leaves_what_is_whole);
    tcase_add_test(tests, whole_units_are_never_worth_it);
    tcase_add_loop_test(tests, a_choice_has_no_hole_stays_in_range_and_pays_for_itself, 0, 4);
}
