#include "mds/cluster/wish.h"
#include "tests/unit/unit.h"

#include <glib.h>

#define SERVERS 7
#define FAMILIES 2100

struct wish {
    struct bh_members members;
    uint64_t primary;
};

static struct bh_candidate candidates[SERVERS];

static void setup(void)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    for (size_t i = 0; i < SERVERS; i++) {
        uint64_t id = (uint64_t)g_rand_int(random) << 32 | (i + 1);
        candidates[i] = (struct bh_candidate){id, true, true, true, true};
    }
}

static struct wish wish_for(uint64_t family, size_t count)
{
    struct wish wish;
    bh_wish_for(family, candidates, count, &wish.members, &wish.primary);
    return wish;
}

static struct bh_candidate *candidate(uint64_t id)
{
    return &candidates[(uint32_t)id - 1];
}

START_TEST(copies_and_primaries_are_spread)
{
    uint32_t copies[SERVERS] = {0};
    uint32_t primaries[SERVERS] = {0};
    for (uint64_t family = 0; family < FAMILIES; family++) {
        struct wish wish = wish_for(family, _i);
        ck_assert(wish.members.count == BH_COPIES && bh_members_have(&wish.members, wish.primary));
        primaries[candidate(wish.primary) - candidates]++;
        for (uint32_t i = 0; i < BH_COPIES; i++)
            copies[candidate(wish.members.ids[i]) - candidates]++;
    }
    for (int i = 0; i < _i; i++) {
        ck_assert_double_eq_tol((double)copies[i] * _i / (BH_COPIES * FAMILIES), 1, 0.1);
        ck_assert_double_eq_tol((double)primaries[i] * _i / FAMILIES, 1, 0.2);
    }
}
END_TEST

START_TEST(three_families_on_three_servers_have_three_primaries)
{
    struct bh_members primaries = {0};
    for (uint64_t family = 5; family < 8; family++)
        bh_members_add(&primaries, wish_for(family, 3).primary);
    ck_assert_uint_eq(primaries.count, 3);
}
END_TEST

START_TEST(the_order_of_the_list_does_not_matter)
{
    for (uint64_t family = 0; family < 100; family++) {
        struct wish before = wish_for(family, SERVERS);
        struct bh_candidate first = candidates[0];
        candidates[0] = candidates[family % SERVERS];
        candidates[family % SERVERS] = first;
        struct wish after = wish_for(family, SERVERS);
        ck_assert(bh_members_same(&before.members, &after.members));
        ck_assert_uint_eq(before.primary, after.primary);
    }
}
END_TEST

START_TEST(a_new_server_moves_only_what_it_takes)
{
    for (uint64_t family = 0; family < FAMILIES; family++) {
        struct wish before = wish_for(family, SERVERS - 1);
        struct wish after = wish_for(family, SERVERS);
        if (!bh_members_have(&after.members, candidates[SERVERS - 1].id))
            ck_assert_uint_eq(before.primary, after.primary);
        bh_members_remove(&after.members, candidates[SERVERS - 1].id);
        for (uint32_t i = 0; i < after.members.count; i++)
            ck_assert(bh_members_have(&before.members, after.members.ids[i]));
    }
}
END_TEST

START_TEST(a_server_that_is_briefly_down_keeps_its_place)
{
    struct wish healthy = wish_for(_i, SERVERS);
    struct bh_candidate *first = candidate(healthy.primary);
    first->alive = false;
    struct wish wish = wish_for(_i, SERVERS);
    ck_assert(bh_members_same(&wish.members, &healthy.members));
    ck_assert(wish.primary != first->id && bh_members_have(&wish.members, wish.primary));

    struct bh_candidate *second = candidate(wish.primary);
    second->alive = false;
    ck_assert_uint_eq(wish_for(_i, SERVERS).members.count, BH_COPIES + 1);

    first->alive = second->alive = true;
    first->steady = false;
    ck_assert_uint_eq(wish_for(_i, SERVERS).primary, 0);

    first->keeps = false;
    wish = wish_for(_i, SERVERS);
    ck_assert(wish.members.count == BH_COPIES && !bh_members_have(&wish.members, first->id));
}
END_TEST

START_TEST(the_only_active_server_leads_every_family)
{
    for (size_t i = 1; i < SERVERS; i++)
        candidates[i].may_lead = false;
    for (uint64_t family = 0; family < 100; family++) {
        struct wish wish = wish_for(family, SERVERS);
        ck_assert(wish.primary == candidates[0].id && wish.members.count == BH_COPIES);
    }
}
END_TEST

void bh_unit_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, setup, NULL);
    tcase_add_loop_test(tests, copies_and_primaries_are_spread, BH_COPIES, SERVERS + 1);
    tcase_add_test(tests, three_families_on_three_servers_have_three_primaries);
    tcase_add_test(tests, the_order_of_the_list_does_not_matter);
    tcase_add_test(tests, a_new_server_moves_only_what_it_takes);
    tcase_add_loop_test(tests, a_server_that_is_briefly_down_keeps_its_place, 0, 4);
    tcase_add_test(tests, the_only_active_server_leads_every_family);
}
