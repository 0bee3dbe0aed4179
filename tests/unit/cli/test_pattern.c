#include "common/order.h"
#include "common/size.h"
#include "tests/unit/unit.h"
#include "tools/cli/bench/pattern.h"

#include <glib.h>
#include <stdbool.h>
#include <stdlib.h>

#define UNIT BH_PATTERN_UNIT_BYTES

START_TEST(any_wrong_byte_or_place_is_found)
{
    struct bh_pattern pattern;
    bh_pattern_init(&pattern, 1);
    g_autofree unsigned char *data = g_malloc(2 * UNIT);
    bh_pattern_fill(&pattern, 7, BH_GIB, data, 2 * UNIT);
    ck_assert_uint_eq(bh_pattern_check(&pattern, 7, BH_GIB, data, 2 * UNIT), 2 * UNIT);
    ck_assert_uint_eq(bh_pattern_check(&pattern, 7, BH_GIB + UNIT, data + UNIT, UNIT), UNIT);
    for (unsigned at = 0; at < 2 * UNIT; at++) {
        data[at] ^= 1 << at % 7;
        ck_assert_uint_eq(bh_pattern_check(&pattern, 7, BH_GIB, data, 2 * UNIT), at - at % UNIT);
        data[at] ^= 1 << at % 7;
    }
    ck_assert_uint_eq(bh_pattern_check(&pattern, 8, BH_GIB, data, UNIT), 0);
    ck_assert_uint_eq(bh_pattern_check(&pattern, 7, 5 * BH_GIB, data, UNIT), 0);
    bh_pattern_init(&pattern, 2);
    ck_assert_uint_eq(bh_pattern_check(&pattern, 7, BH_GIB, data, UNIT), 0);
}

/* Compressors live on repeated strings and on uneven counts of bytes. */
START_TEST(no_word_repeats_and_all_bytes_are_as_likely)
{
    struct bh_pattern pattern;
    bh_pattern_init(&pattern, 0);
    g_autofree unsigned char *data = g_malloc(BH_MIB);
    for (unsigned file = 0; file < 16; file++)
        bh_pattern_fill(&pattern, file, 0, data + file * BH_MIB / 16, BH_MIB / 16);
    unsigned counts[256] = {0};
    for (size_t i = 0; i < BH_MIB; i++)
        counts[data[i]]++;
    for (size_t i = 0; i < 256; i++)
        ck_assert(counts[i] > 4096 - 400 && counts[i] < 4096 + 400);

    uint64_t *words = (void *)data;
    qsort(words, BH_MIB / 8, 8, bh_compare_u64);
    unsigned repeats = 0;
    for (size_t i = 1; i < BH_MIB / 8; i++)
        repeats += words[i] == words[i - 1];
    ck_assert_uint_eq(repeats, 0);
}

START_TEST(a_shuffle_has_each_number_once_and_no_order)
{
    static const uint64_t counts[] = {1, 2, 3, 4, 5, 17, 255, 256, 257, 4096, 10000};
    struct bh_pattern pattern;
    bh_pattern_init(&pattern, 1);
    for (size_t i = 0; i < G_N_ELEMENTS(counts); i++) {
        g_autofree bool *seen = g_new0(bool, counts[i]);
        uint64_t distinct = 0;
        uint64_t in_order = 0;
        uint64_t as_in_next_round = 0;
        for (uint64_t index = 0, last = 0; index < counts[i]; index++) {
            uint64_t place = bh_pattern_shuffle(&pattern, 0, index, counts[i]);
            distinct += !seen[place];
            seen[place] = true;
            in_order += place == last + 1;
            as_in_next_round += place == bh_pattern_shuffle(&pattern, 1, index, counts[i]);
            last = place;
        }
        ck_assert_uint_eq(distinct, counts[i]);
        ck_assert_uint_lt(in_order, 10);
        ck_assert_uint_lt(as_in_next_round, 10);
    }
}

void bh_unit_tests(TCase *tests)
{
    tcase_add_test(tests, any_wrong_byte_or_place_is_found);
    tcase_add_test(tests, no_word_repeats_and_all_bytes_are_as_likely);
    tcase_add_test(tests, a_shuffle_has_each_number_once_and_no_order);
}
