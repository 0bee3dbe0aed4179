#include "mds/replica/tail.h"
#include "tests/unit/unit.h"

#define BASE_INDEX 7
#define STEPS 2000

static void add(struct bh_tail *tail, uint64_t epoch, size_t length)
{
    g_autoptr(GBytes) payload = g_bytes_new_take(g_malloc0(length), length);
    bh_tail_add(tail, epoch, payload);
}

START_TEST(it_matches_a_log_that_is_kept_whole)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(_i);
    uint64_t epochs[BASE_INDEX + STEPS + 1] = {[BASE_INDEX] = 2};
    size_t lengths[BASE_INDEX + STEPS + 1] = {0};
    struct bh_tail tail;
    bh_tail_init(&tail, (struct bh_position){BASE_INDEX, 2});
    for (uint64_t last = BASE_INDEX + 1; last <= BASE_INDEX + STEPS; last++) {
        epochs[last] = epochs[last - 1] + (g_rand_int_range(random, 0, 5) == 0);
        lengths[last] = g_rand_int_range(random, 0, 300);
        add(&tail, epochs[last], lengths[last]);

        uint64_t old_base = tail.base.index;
        uint64_t through = last + 2 - g_rand_int_range(random, 0, BASE_INDEX + 3);
        uint64_t keep_bytes = g_rand_boolean(random) ? g_rand_int_range(random, 0, 9000) : 0;
        bh_tail_trim(&tail, through, keep_bytes);
        uint64_t base = tail.base.index;
        uint64_t kept_bytes = bh_tail_bytes_through(&tail, last) - tail.base_bytes;
        ck_assert(base <= MAX(through, old_base) && (base >= through || kept_bytes <= keep_bytes));

        ck_assert(bh_position_same(bh_tail_last(&tail), (struct bh_position){last, epochs[last]}));
        ck_assert_ptr_null(bh_tail_after(&tail, last));
        ck_assert(!bh_tail_has(&tail, (struct bh_position){base - 1, epochs[base - 1]}));
        ck_assert(!bh_tail_has(&tail, (struct bh_position){last + 1, epochs[last]}));
        bool same = true;
        for (uint64_t index = base; index < last; index++) {
            same &= bh_tail_has(&tail, (struct bh_position){index, epochs[index]}) &&
                    !bh_tail_has(&tail, (struct bh_position){index, epochs[index] + 1}) &&
                    g_bytes_get_size(bh_tail_after(&tail, index)->payload) == lengths[index + 1];
        }
        ck_assert(same);
    }
    bh_tail_destroy(&tail);
}
END_TEST

START_TEST(it_keeps_what_fits)
{
    struct bh_tail tail;
    bh_tail_init(&tail, (struct bh_position){0});
    for (int i = 0; i < 10; i++)
        add(&tail, 1, 100);
    bh_tail_trim(&tail, UINT64_MAX, bh_tail_bytes_through(&tail, 3));
    ck_assert_uint_eq(tail.base.index, 7);
    bh_tail_destroy(&tail);
}
END_TEST

START_TEST(an_entry_too_long_to_send_empties_it)
{
    struct bh_tail tail;
    bh_tail_init(&tail, (struct bh_position){0});
    add(&tail, 1, BH_TAIL_ENTRY_MAX_BYTES);
    ck_assert_uint_eq(tail.base.index, 0);
    add(&tail, 3, BH_TAIL_ENTRY_MAX_BYTES + 1);
    ck_assert(bh_position_same(tail.base, (struct bh_position){2, 3}));
    ck_assert(bh_position_same(tail.base, bh_tail_last(&tail)));
    bh_tail_destroy(&tail);
}
END_TEST

void bh_unit_tests(TCase *tests)
{
    tcase_add_loop_test(tests, it_matches_a_log_that_is_kept_whole, 0, 3);
    tcase_add_test(tests, it_keeps_what_fits);
    tcase_add_test(tests, an_entry_too_long_to_send_empties_it);
}
