#include "client/core/neighbours.h"
#include "tests/unit/unit.h"

#include <glib.h>

#define CHUNK_UNITS 1024
#define FILE_UNITS 4
#define ALLOWANCE_UNITS (16 * (uint64_t)CHUNK_UNITS)

START_TEST(a_data_set_read_in_order_is_fetched_by_the_chunk)
{
    struct bh_neighbours neighbours;
    bh_neighbours_init(&neighbours, ALLOWANCE_UNITS);
    for (uint64_t chunk = 1; chunk <= 200; chunk++) {
        int misses = 0;
        bool fetched = false;
        for (int file = 0; file < CHUNK_UNITS / FILE_UNITS; file++) {
            misses += !fetched;
            if (fetched)
                bh_neighbours_hit(&neighbours, FILE_UNITS);
            else
                fetched = bh_neighbours_miss(&neighbours, chunk, CHUNK_UNITS, FILE_UNITS);
        }
        ck_assert_int_eq(misses, 4);
    }
}

/* Shuffled reads of 1 to 4,096 chunks, with a cache that is far too small. */
START_TEST(fetching_ahead_is_paid_for_by_reads)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(_i);
    struct bh_neighbours neighbours;
    bh_neighbours_init(&neighbours, ALLOWANCE_UNITS);
    uint64_t asked_units = 0;
    uint64_t ahead_units = 0;
    for (int read = 0; read < 50000; read++) {
        uint64_t chunk = g_rand_int_range(random, 0, 1 << 3 * _i) + 1;
        uint32_t units = g_rand_int_range(random, 1, 32);
        asked_units += units;
        if (g_rand_int_range(random, 0, 10) == 0)
            bh_neighbours_hit(&neighbours, units);
        else if (bh_neighbours_miss(&neighbours, chunk, CHUNK_UNITS, units))
            ahead_units += CHUNK_UNITS;
    }
    ck_assert_uint_le(ahead_units, ALLOWANCE_UNITS + asked_units);
}

START_TEST(a_chunk_is_not_fetched_beyond_the_limit)
{
    struct bh_neighbours neighbours;
    bh_neighbours_init(&neighbours, ALLOWANCE_UNITS);
    bool fetched = false;
    for (int file = 0; file < CHUNK_UNITS; file++) {
        bh_neighbours_limit(&neighbours, _i ? CHUNK_UNITS / 2 : CHUNK_UNITS);
        fetched |= bh_neighbours_miss(&neighbours, 1, CHUNK_UNITS, FILE_UNITS);
    }
    ck_assert(fetched == !_i);
}

void bh_unit_tests(TCase *tests)
{
    tcase_add_loop_test(tests, a_chunk_is_not_fetched_beyond_the_limit, 0, 2);
    tcase_add_test(tests, a_data_set_read_in_order_is_fetched_by_the_chunk);
    tcase_add_loop_test(tests, fetching_ahead_is_paid_for_by_reads, 0, 5);
}
