#include "common/lock_set.h"
#include "tests/unit/unit.h"

#include <stdbool.h>

#define BYTES 24
#define HOLDERS 8 /* one bit each for the client, the owner and flock */

/* Cells stand for the last bytes that there are, so that the arithmetic meets its edge. */
#define BASE (UINT64_MAX - BYTES + 1)

static Bh__Lock__Type model[HOLDERS][BYTES];

static int holder_of(const Bh__Lock *lock)
{
    return (int)(lock->client | lock->owner << 1 | (uint64_t)lock->flock << 2);
}

static bool model_conflicts(const Bh__Lock *wanted)
{
    for (int holder = 0; holder < HOLDERS && wanted->type; holder++) {
        if (holder == holder_of(wanted) || holder >> 2 != wanted->flock)
            continue;
        for (uint64_t i = wanted->start - BASE; i <= wanted->last - BASE; i++) {
            if (model[holder][i] && MAX(model[holder][i], wanted->type) == BH__LOCK__TYPE__SOLE)
                return true;
        }
    }
    return false;
}

/* The same bytes, in as few ranges as they allow. */
static bool matches_model(const struct bh_lock_set *set)
{
    Bh__Lock__Type seen[HOLDERS][BYTES] = {0};
    guint count = set->locks ? set->locks->len : 0;
    for (guint i = 0; i < count; i++) {
        const Bh__Lock *lock = &g_array_index(set->locks, Bh__Lock, i);
        for (uint64_t byte = lock->start - BASE; byte <= lock->last - BASE; byte++)
            seen[holder_of(lock)][byte] += lock->type;
    }
    guint runs = 0;
    for (int holder = 0; holder < HOLDERS; holder++) {
        for (int i = 0; i < BYTES; i++)
            runs += model[holder][i] && (!i || model[holder][i] != model[holder][i - 1]);
    }
    return memcmp(seen, model, sizeof model) == 0 && runs == count && !set->locks == !count;
}

START_TEST(follows_a_byte_model)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(_i);
    struct bh_lock_set set = {0};
    memset(model, 0, sizeof model);
    for (int step = 0; step < 4000; step++) {
        int holder = g_rand_int_range(random, 0, HOLDERS);
        int start = g_rand_int_range(random, 0, BYTES);
        int last = g_rand_int_range(random, start, BYTES);
        Bh__Lock lock = BH__LOCK__INIT;
        lock.client = holder & 1;
        lock.owner = holder >> 1 & 1;
        lock.flock = holder >> 2;
        lock.type = g_rand_int_range(random, 0, 3);
        lock.start = BASE + start;
        lock.last = BASE + last;
        bool conflicts = bh_lock_set_conflict(&set, &lock);
        ck_assert_msg(conflicts == model_conflicts(&lock), "seed %d, step %d", _i, step);
        if (step % 97 == 0) {
            bh_lock_set_drop_client(&set, lock.client);
            for (size_t dropped = lock.client; dropped < HOLDERS; dropped += 2)
                memset(model[dropped], 0, sizeof model[dropped]);
        } else if (!conflicts) {
            bh_lock_set_apply(&set, &lock);
            for (int i = start; i <= last; i++)
                model[holder][i] = lock.type;
        }
        ck_assert_msg(matches_model(&set), "seed %d, step %d", _i, step);
    }
    bh_lock_set_clear(&set);
}
END_TEST

START_TEST(the_ends_of_a_file_are_not_neighbours)
{
    struct bh_lock_set set = {0};
    Bh__Lock lock = BH__LOCK__INIT;
    lock.type = BH__LOCK__TYPE__SOLE;
    bh_lock_set_apply(&set, &lock);
    lock.start = lock.last = UINT64_MAX;
    bh_lock_set_apply(&set, &lock);
    ck_assert_uint_eq(set.locks->len, 2);
    lock.type = BH__LOCK__TYPE__UNLOCK;
    lock.start = 0;
    bh_lock_set_apply(&set, &lock);
    ck_assert_ptr_null(set.locks);
}
END_TEST

void bh_unit_tests(TCase *tests)
{
    tcase_add_loop_test(tests, follows_a_byte_model, 0, 4);
    tcase_add_test(tests, the_ends_of_a_file_are_not_neighbours);
}
