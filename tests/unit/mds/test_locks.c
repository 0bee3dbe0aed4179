#include "mds/family/locks.h"
#include "tests/unit/mds/support_scratch.h"
#include "tests/unit/unit.h"

#include <errno.h>

#define UNLOCK BH__LOCK__TYPE__UNLOCK
#define SHARED BH__LOCK__TYPE__SHARED
#define SOLE BH__LOCK__TYPE__SOLE

static struct bh_locks *locks;
static struct bh_lock_wait waits[4];

static void setup(void)
{
    locks = bh_locks_new();
    memset(waits, 0, sizeof waits);
}

static void teardown(void)
{
    for (size_t i = 0; i < G_N_ELEMENTS(waits); i++)
        bh_locks_cancel(locks, &waits[i]);
    bh_locks_free(locks);
}

/* Waits if it must, in the client's own slot. */
static int set(uint64_t client, uint64_t ino, Bh__Lock__Type type, bool flock)
{
    Bh__Lock lock = {.client = client, .ino = ino, .type = type, .last = 9, .flock = flock};
    return bh_locks_set(locks, &lock, &waits[client]);
}

START_TEST(waits_end_in_order)
{
    ck_assert_int_eq(set(0, 1, SOLE, false), 0);
    for (int client = 1; client <= 3; client++)
        ck_assert_int_eq(set(client, 1, SOLE, false), -EINPROGRESS);
    ck_assert(bh_locks_hinders(locks, 0) && !bh_locks_hinders(locks, 1));
    bh_locks_cancel(locks, &waits[2]);
    ck_assert_int_eq(set(0, 1, UNLOCK, false), 0);
    ck_assert_ptr_eq(bh_locks_next_granted(locks), &waits[1]);
    ck_assert_ptr_null(bh_locks_next_granted(locks));
    bh_locks_replace(locks, 1, NULL, 0);
    ck_assert_ptr_eq(bh_locks_next_granted(locks), &waits[3]);
    ck_assert(bh_locks_count(locks, 1) == 0 && bh_locks_count(locks, 3) == 1);
}
END_TEST

START_TEST(a_cycle_of_record_locks_is_refused)
{
    for (int client = 1; client <= 3; client++)
        ck_assert_int_eq(set(client, client, SOLE, _i), 0);
    ck_assert_int_eq(set(1, 2, SOLE, _i), -EINPROGRESS);
    ck_assert_int_eq(set(2, 3, SHARED, _i), -EINPROGRESS);
    ck_assert_int_eq(set(0, 1, SOLE, _i), -EINPROGRESS);
    ck_assert_int_eq(set(3, 1, SOLE, _i), _i ? -EINPROGRESS : -EDEADLK);
}
END_TEST

START_TEST(two_flock_readers_can_both_convert)
{
    ck_assert_int_eq(set(1, 1, SHARED, true), 0);
    ck_assert_int_eq(set(2, 1, SHARED, true), 0);
    ck_assert_int_eq(set(1, 1, SOLE, true), -EINPROGRESS);
    ck_assert_int_eq(set(2, 1, SOLE, true), 0);
    ck_assert_int_eq(set(2, 1, UNLOCK, true), 0);
    ck_assert_ptr_eq(bh_locks_next_granted(locks), &waits[1]);
}
END_TEST

START_TEST(a_client_has_a_limit)
{
    for (uint64_t ino = 1; ino <= BH_LOCKS_PER_CLIENT; ino++)
        REQUIRE(set(1, ino, SOLE, false) == 0);
    ck_assert_int_eq(set(1, BH_LOCKS_PER_CLIENT + 1, SOLE, false), -ENOLCK);
    Bh__Lock split = {.client = 1, .ino = 1, .start = 4, .last = 5};
    ck_assert_int_eq(bh_locks_set(locks, &split, NULL), -ENOLCK);
    ck_assert_int_eq(set(1, 2, UNLOCK, false), 0);
    ck_assert_int_eq(bh_locks_set(locks, &split, NULL), 0);
}
END_TEST

void bh_unit_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, setup, teardown);
    tcase_add_test(tests, waits_end_in_order);
    tcase_add_loop_test(tests, a_cycle_of_record_locks_is_refused, 0, 2);
    tcase_add_test(tests, two_flock_readers_can_both_convert);
    tcase_add_test(tests, a_client_has_a_limit);
}
