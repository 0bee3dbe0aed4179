#include "common/throttle.h"

#include "common/size.h"
#include "tests/unit/unit.h"

#define START_MS 1000000

static struct bh_throttle throttle;

static void set_up(void)
{
    bh_throttle_init(&throttle);
}

static void tear_down(void)
{
    bh_throttle_clear(&throttle);
}

/* Returns when it ends. */
static uint64_t run_capped(uint64_t now_ms, uint64_t length_ms, uint64_t bytes_per_sec)
{
    for (uint64_t end_ms = now_ms + length_ms; now_ms < end_ms; now_ms += 125) {
        bh_throttle_notice(&throttle, now_ms);
        bh_throttle_pass(&throttle, bytes_per_sec / 8, now_ms);
    }
    return now_ms;
}

START_TEST(the_allowance_follows_the_cap)
{
    ck_assert(!bh_throttle_is_on(&throttle));
    ck_assert_uint_eq(bh_throttle_allowance_bytes(&throttle, START_MS), UINT64_MAX);
    static const uint64_t caps[] = {2 * BH_MIB, BH_GIB, BH_MIB};
    uint64_t now_ms = START_MS;
    for (size_t i = 0; i < G_N_ELEMENTS(caps); i++) {
        now_ms = run_capped(now_ms, 2000, caps[i]);
        uint64_t bytes = bh_throttle_allowance_bytes(&throttle, now_ms);
        ck_assert(bytes >= caps[i] && bytes <= 2 * caps[i]);
    }
    now_ms = run_capped(now_ms, 2000, 8);
    ck_assert_uint_eq(bh_throttle_allowance_bytes(&throttle, now_ms), BH_THROTTLE_MIN_BYTES);
}

START_TEST(a_pause_forgets_nothing_until_it_is_long)
{
    uint64_t now_ms = run_capped(START_MS, 2000, 8 * BH_MIB);
    ck_assert_uint_eq(bh_throttle_allowance_bytes(&throttle, now_ms + 60000),
                      BH_THROTTLE_MIN_BYTES);
    ck_assert_uint_eq(bh_throttle_allowance_bytes(&throttle, now_ms + BH_THROTTLE_MEMORY_MS),
                      UINT64_MAX);
    ck_assert(!bh_throttle_is_on(&throttle));
}

START_TEST(a_cap_that_is_lifted_is_soon_forgotten)
{
    uint64_t now_ms = run_capped(START_MS, 2000, BH_MIB) + 5000;
    int round_trips = 0;
    for (uint64_t bytes; (bytes = bh_throttle_allowance_bytes(&throttle, now_ms)) != UINT64_MAX;) {
        bh_throttle_pass(&throttle, bytes, now_ms += 5);
        ck_assert_int_lt(++round_trips, 10);
    }
}

START_TEST(held_time_leaves_out_pauses_and_never_steps_back)
{
    uint64_t now_ms = run_capped(START_MS, 2125, BH_MIB);
    ck_assert_uint_eq(bh_throttle_held_ms(&throttle), 2000);
    bh_throttle_pass(&throttle, 1, now_ms - 500);
    bh_throttle_pass(&throttle, 1, now_ms + 5000);
    ck_assert_uint_eq(bh_throttle_held_ms(&throttle), 2000);
    run_capped(now_ms + 6000, 1125, BH_MIB);
    ck_assert_uint_eq(bh_throttle_held_ms(&throttle), 3000);
}

void bh_unit_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_test(tests, the_allowance_follows_the_cap);
    tcase_add_test(tests, a_pause_forgets_nothing_until_it_is_long);
    tcase_add_test(tests, a_cap_that_is_lifted_is_soon_forgotten);
    tcase_add_test(tests, held_time_leaves_out_pauses_and_never_steps_back);
}
