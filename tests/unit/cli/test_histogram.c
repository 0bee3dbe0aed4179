#include "common/order.h"
#include "tests/unit/unit.h"
#include "tools/cli/bench/histogram.h"

#include <glib.h>
#include <stdlib.h>

START_TEST(percentiles_match_those_of_the_sorted_values)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(_i);
    size_t count = _i < 4 ? (size_t)_i + 1 : (size_t)g_rand_int_range(random, 5, 20000);
    int least_shift = g_rand_int_range(random, 0, 60);
    g_autofree uint64_t *values = g_new(uint64_t, count);
    g_autofree struct bh_histogram *parts = g_new0(struct bh_histogram, 2);
    for (size_t i = 0; i < count; i++) {
        uint64_t bits = (uint64_t)g_rand_int(random) << 32 | g_rand_int(random);
        values[i] = bits >> g_rand_int_range(random, least_shift, 64);
        bh_histogram_add(&parts[g_rand_boolean(random)], values[i]);
    }
    bh_histogram_merge(&parts[0], &parts[1]);
    qsort(values, count, sizeof *values, bh_compare_u64);

    size_t covered = 0;
    for (unsigned percent = 1; percent <= 100; percent++) {
        while (covered * 100 < count * percent)
            covered++;
        uint64_t exact = values[covered - 1];
        uint64_t found = bh_histogram_percentile(parts, percent);
        ck_assert_uint_ge(found, exact);
        ck_assert_uint_le(found - exact, exact / 128);
    }
    ck_assert_uint_eq(bh_histogram_percentile(parts, 100), values[count - 1]);
}

START_TEST(the_ends_of_the_range_fit)
{
    g_autofree struct bh_histogram *histogram = g_new0(struct bh_histogram, 1);
    ck_assert_uint_eq(bh_histogram_percentile(histogram, 99), 0);
    bh_histogram_add(histogram, 0);
    bh_histogram_add(histogram, UINT64_MAX);
    ck_assert_uint_eq(bh_histogram_percentile(histogram, 50), 0);
    ck_assert_uint_eq(bh_histogram_percentile(histogram, 51), UINT64_MAX);
}

void bh_unit_tests(TCase *tests)
{
    tcase_add_loop_test(tests, percentiles_match_those_of_the_sorted_values, 0, 16);
    tcase_add_test(tests, the_ends_of_the_range_fit);
}
