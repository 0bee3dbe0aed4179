#include "mds/family/compact_rules.h"
#include "tests/unit/unit.h"

static const struct bh_code code = {4, 2};

/* Whole units of a file, from `position` on. */
static void add(GArray *stretches, uint64_t ino, uint64_t position, uint64_t chunk, uint32_t unit,
                uint32_t units)
{
    struct bh_stretch stretch = {.ino = ino,
                                 .offset = position * BH_UNIT_BYTES,
                                 .length = (uint64_t)units * BH_UNIT_BYTES,
                                 .chunk = chunk,
                                 .anchor = (position - unit) * BH_UNIT_BYTES,
                                 .unit = unit,
                                 .units = units};
    g_array_append_val(stretches, stretch);
}

static GArray *no_stretches(void)
{
    return g_array_new(FALSE, FALSE, sizeof(struct bh_stretch));
}

START_TEST(cost_counts_headers_padding_and_parity)
{
    ck_assert_uint_eq(bh_code_blocks(code, 1), 6);
    ck_assert_uint_eq(bh_code_blocks(code, 9), 24);
    ck_assert_uint_eq(bh_code_blocks(code, 1024), 1542);
    ck_assert(bh_code_is_costly(code, 1, 1) && bh_code_is_costly(code, 1024, 770));
    ck_assert(!bh_code_is_costly(code, 1024, 771) && !bh_code_is_costly(code, 32, 32));
}
END_TEST

START_TEST(a_small_chunk_is_not_narrow)
{
    ck_assert(!bh_code_is_narrow(code, 8, 1) && bh_code_is_narrow(code, 9, 1));
    ck_assert(!bh_code_is_narrow(code, 1024, 4) && bh_code_is_narrow(code, 768, 3));
    ck_assert_uint_eq(bh_code_max_units((struct bh_code){1, 2}), BH_SHARD_MAX_UNITS);
    ck_assert_uint_eq(bh_code_max_units((struct bh_code){8, 2}), BH_CHUNK_MAX_UNITS);
}
END_TEST

START_TEST(a_split_unit_is_no_copy)
{
    g_autoptr(GArray) stretches = no_stretches();
    add(stretches, 2, 10, 7, 0, 3);
    add(stretches, 2, 12, 7, 2, 2);
    add(stretches, 3, 0, 7, 4, 1);
    ck_assert(!bh_stretches_are_copied(stretches) && bh_stretches_units(stretches) == 5);
    add(stretches, 2, 50, 7, 3, 1);
    ck_assert(bh_stretches_are_copied(stretches) && bh_stretches_units(stretches) == 5);
}
END_TEST

START_TEST(a_window_is_gathered_only_if_that_halves_its_reads)
{
    g_autoptr(GArray) stretches = no_stretches();
    for (uint32_t i = 0; i < 7; i++)
        add(stretches, 2, i, 7 + i, 0, 1);
    add(stretches, 2, 7, 13, 1, 1);
    ck_assert_int_eq(bh_stretches_scatter(stretches), BH_SCATTER_NONE);
    add(stretches, 2, 8, 13, 5, 1);
    ck_assert_int_eq(bh_stretches_scatter(stretches), BH_SCATTER_CURABLE);
    g_array_index(stretches, struct bh_stretch, 1).stays = true;
    ck_assert_int_eq(bh_stretches_scatter(stretches), BH_SCATTER_CURABLE);
    g_array_index(stretches, struct bh_stretch, 4).stays = true;
    ck_assert_int_eq(bh_stretches_scatter(stretches), BH_SCATTER_STUCK);
}
END_TEST

START_TEST(a_new_chunk_is_in_the_order_of_files_with_each_unit_once)
{
    g_autoptr(GArray) stretches = no_stretches();
    add(stretches, 3, 0, 7, 11, 4);
    add(stretches, 2, 5, 7, 10, 2);
    add(stretches, 2, 2, 9, 3, 3);
    add(stretches, 2, 0, 9, 1, 2);
    g_autoptr(GArray) runs = g_array_new(FALSE, FALSE, sizeof(struct bh_run));
    ck_assert_uint_eq(bh_stretches_lay_out(stretches, runs), 10);
    const struct bh_run expected[] = {{9, 1, 5}, {7, 10, 5}};
    ck_assert_uint_eq(runs->len, G_N_ELEMENTS(expected));
    ck_assert_mem_eq(runs->data, expected, sizeof expected);
    const uint32_t new_units[] = {0, 2, 5, 6};
    for (guint i = 0; i < G_N_ELEMENTS(new_units); i++)
        ck_assert_uint_eq(g_array_index(stretches, struct bh_stretch, i).new_unit, new_units[i]);
}
END_TEST

void bh_unit_tests(TCase *tests)
{
    tcase_add_test(tests, cost_counts_headers_padding_and_parity);
    tcase_add_test(tests, a_small_chunk_is_not_narrow);
    tcase_add_test(tests, a_split_unit_is_no_copy);
    tcase_add_test(tests, a_window_is_gathered_only_if_that_halves_its_reads);
    tcase_add_test(tests, a_new_chunk_is_in_the_order_of_files_with_each_unit_once);
}
