#include "client/core/streams.h"
#include "common/size.h"
#include "tests/unit/unit.h"

#include <glib.h>

START_TEST(interleaved_runs_each_grow_their_window)
{
    struct bh_streams streams = {0};
    uint64_t ahead_bytes[BH_STREAMS] = {0};
    for (uint64_t step = 0; step < 100; step++) {
        for (uint64_t run = 0; run < BH_STREAMS; run++) {
            uint64_t bytes =
                bh_streams_note(&streams, (run + 1) * BH_GIB + step * BH_MIB, BH_MIB).ahead_bytes;
            ck_assert(step == 0 ? bytes == 0 : bytes >= MAX(ahead_bytes[run], 2 * BH_MIB));
            ahead_bytes[run] = bytes;
        }
    }
    ck_assert_uint_le(ahead_bytes[0], 16 * BH_MIB);
}

START_TEST(random_reads_fetch_nothing_ahead)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    struct bh_streams streams = {0};
    int mistaken = 0;
    for (int i = 0; i < 10000; i++) {
        uint64_t offset = (uint64_t)g_rand_int_range(random, 0, 65536) * 16 * BH_KIB;
        mistaken += bh_streams_note(&streams, offset, 16 * BH_KIB).ahead_bytes != 0;
    }
    ck_assert_int_eq(mistaken, 0);
}

START_TEST(a_look_at_a_header_fetches_nothing_ahead)
{
    struct bh_streams streams = {0};
    ck_assert_uint_eq(bh_streams_note(&streams, 0, 512).ahead_bytes, 0);
    ck_assert_uint_gt(bh_streams_note(&streams, 512, 512).ahead_bytes, 0);
}

void bh_unit_tests(TCase *tests)
{
    tcase_add_test(tests, interleaved_runs_each_grow_their_window);
    tcase_add_test(tests, random_reads_fetch_nothing_ahead);
    tcase_add_test(tests, a_look_at_a_header_fetches_nothing_ahead);
}
