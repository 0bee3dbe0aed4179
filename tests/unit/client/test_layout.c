#include "client/core/extent_map.h"
#include "client/core/layout.h"
#include "tests/unit/unit.h"

#include <glib.h>

/* Of a unit with no tag, and of one with. */
static const uint32_t payloads_bytes[] = {BH_UNIT_BYTES, BH_UNIT_BYTES - 16};

static void check_stretch(const struct bh_stretch *stretch, const struct bh_extent *extent,
                          uint32_t payload_bytes)
{
    uint32_t part_units = extent->chunk->part_units;
    uint64_t unit = stretch->geometry.chunk * part_units + stretch->first_unit;
    uint32_t end_unit = stretch->first_unit + stretch->unit_count;
    uint32_t covered_bytes = stretch->skip + stretch->length;
    ck_assert(stretch->length > 0 && stretch->skip < payload_bytes &&
              unit * payload_bytes + stretch->skip ==
                  extent->position + stretch->offset - extent->offset &&
              stretch->first_number == unit + extent->number_shift);
    ck_assert(covered_bytes <= stretch->unit_count * payload_bytes &&
              covered_bytes > (stretch->unit_count - 1) * payload_bytes);
    ck_assert(end_unit <= part_units &&
              (end_unit - 1) / BH_SHARD_MAX_UNITS == stretch->first_unit / BH_SHARD_MAX_UNITS);
}

START_TEST(stretches_tile_a_range_and_name_just_its_units)
{
    uint32_t payload_bytes = payloads_bytes[_i];
    int32_t chunk_bytes = (int32_t)payload_bytes * BH_CHUNK_MAX_UNITS;
    g_autoptr(GRand) random = g_rand_new_with_seed(_i);
    struct bh_chunk *chunk = bh_chunk_new(BH_CHUNK_STORED, BH_CHUNK_MAX_PARTS);
    for (uint32_t part = 0; part < BH_CHUNK_MAX_PARTS; part++)
        chunk->parts[part].chunk = part;
    for (int round = 0; round < 1000; round++) {
        chunk->part_units = BH_SHARD_MAX_UNITS * g_rand_int_range(random, 1, 5);
        int32_t position = g_rand_int_range(random, 0, chunk_bytes);
        int32_t length = g_rand_int_range(random, 0, chunk_bytes - position) + 1;
        struct bh_extent extent = {.offset = g_rand_int(random),
                                   .length = length,
                                   .chunk = chunk,
                                   .position = position,
                                   .number_shift = g_rand_int_range(random, 0, 1000)};
        uint64_t offset = extent.offset + g_rand_int_range(random, 0, length);
        uint64_t end = offset + g_rand_int_range(random, 1, 2 << g_rand_int_range(random, 0, 23));
        while (offset < MIN(end, bh_extent_end(&extent))) {
            struct bh_stretch stretch = bh_stretch_of(&extent, payload_bytes, offset, end);
            ck_assert_uint_eq(stretch.offset, offset);
            check_stretch(&stretch, &extent, payload_bytes);
            offset += stretch.length;
        }
        ck_assert_uint_eq(offset, MIN(end, bh_extent_end(&extent)));
    }
    bh_chunk_unref(chunk);
}

START_TEST(a_hole_of_any_length_has_no_units)
{
    struct bh_extent hole = {.offset = 5, .length = UINT64_C(1) << 40};
    struct bh_stretch stretch = bh_stretch_of(&hole, BH_UNIT_BYTES, 5, UINT64_MAX);
    ck_assert(stretch.length > 0 && stretch.unit_count == 0);
    stretch = bh_stretch_of(&hole, BH_UNIT_BYTES, 7, 10);
    uint8_t bytes[] = {1, 1, 1, 1};
    ck_assert_int_eq(bh_stretch_decrypt(&stretch, NULL, NULL, bytes), 0);
    ck_assert_mem_eq(bytes, "\0\0\0\1", sizeof bytes);
}

void bh_unit_tests(TCase *tests)
{
    tcase_add_loop_test(tests, stretches_tile_a_range_and_name_just_its_units, 0,
                        G_N_ELEMENTS(payloads_bytes));
    tcase_add_test(tests, a_hole_of_any_length_has_no_units);
}
