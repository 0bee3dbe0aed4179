#include "mds/realm/placement.h"
#include "tests/unit/unit.h"

#include <stdlib.h>

#define GIB (1ULL << 30)
#define MAX_TARGETS 128

/* A target's id is its index here. */
static struct bh_placement_target targets[MAX_TARGETS];

static struct bh_placement lay_out(uint32_t k, uint32_t m, uint32_t nodes, uint32_t per_node)
{
    for (uint32_t i = 0; i < nodes * per_node; i++)
        targets[i] = (struct bh_placement_target){i, i / per_node, true, 100 * GIB, 100 * GIB};
    return (struct bh_placement){k, m, targets, (size_t)nodes * per_node, NULL, 0};
}

static void extend(struct bh_placement *set, GArray *slots, uint32_t seed)
{
    ck_assert(bh_placement_extend(set, seed, slots));
    uint32_t width = set->data_shards + set->parity_shards;
    ck_assert_uint_eq(slots->len % width, 0);
    set->slots = (uint64_t *)slots->data;
    set->group_count = slots->len / width;
    for (size_t i = 0; i < slots->len; i++) {
        for (size_t j = i - i % width; j < i; j++)
            ck_assert_uint_ne(targets[set->slots[i]].domain, targets[set->slots[j]].domain);
    }
}

START_TEST(equal_targets_get_equal_shares)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(_i);
    uint32_t k = g_rand_int_range(random, 1, 9);
    uint32_t m = g_rand_int_range(random, 1, 4);
    uint32_t nodes = k + m + g_rand_int_range(random, 0, 8);
    struct bh_placement set = lay_out(k, m, nodes, g_rand_int_range(random, 1, 6));
    g_autoptr(GArray) slots = g_array_new(FALSE, FALSE, sizeof(uint64_t));
    extend(&set, slots, _i);
    uint32_t shares[MAX_TARGETS] = {0};
    uint32_t data_shares[MAX_TARGETS] = {0};
    for (size_t i = 0; i < slots->len; i++) {
        shares[set.slots[i]]++;
        data_shares[set.slots[i]] += i % (k + m) < k;
    }
    double mean = (double)slots->len / set.target_count;
    for (size_t i = 0; i < set.target_count; i++) {
        ck_assert_uint_ge(shares[i], 8);
        ck_assert_double_eq_tol(shares[i], mean, 1.01);
        ck_assert_double_eq_tol(data_shares[i], mean * k / (k + m), 2.01);
    }
    size_t count = set.group_count;
    extend(&set, slots, _i + 1);
    ck_assert_uint_eq(set.group_count, count);
}

START_TEST(new_writes_reach_every_usable_target_and_no_other)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(_i);
    struct bh_placement set = lay_out(4, 2, g_rand_int_range(random, 6, 10), 2);
    g_autoptr(GArray) slots = g_array_new(FALSE, FALSE, sizeof(uint64_t));
    extend(&set, slots, _i);
    for (int round = 0; round < 4; round++) {
        size_t before = set.group_count * 6 * sizeof(uint64_t);
        g_autofree uint64_t *old = g_memdup2(set.slots, before);
        /* A drive of the last node is replaced, and another node loses its second. */
        size_t added = set.target_count++;
        targets[added] = targets[added - 1];
        targets[added].id = added;
        targets[added - 1].usable = false;
        targets[2 * g_rand_int_range(random, 0, 5) + 1].usable = false;
        extend(&set, slots, _i);
        ck_assert_int_eq(memcmp(old, set.slots, before), 0);

        g_autofree uint32_t *weights = g_new0(uint32_t, set.group_count);
        bh_placement_weigh(&set, weights);
        uint32_t traffic[MAX_TARGETS] = {0};
        for (size_t i = 0; i < slots->len; i++)
            traffic[set.slots[i]] += weights[i / 6];
        for (size_t i = 0; i < set.target_count; i++)
            ck_assert_int_eq(traffic[i] > 0, targets[i].usable);
    }
}

START_TEST(broken_groups_serve_while_no_whole_one_is_left)
{
    struct bh_placement set = lay_out(4, 2, 6, 1);
    g_autoptr(GArray) slots = g_array_new(FALSE, FALSE, sizeof(uint64_t));
    extend(&set, slots, 1);
    uint32_t weights[12] = {0};
    for (uint32_t lost = 1; lost <= 4; lost++) {
        targets[lost].usable = false;
        extend(&set, slots, 1);
        ck_assert_uint_eq(set.group_count, 12);
        bh_placement_weigh(&set, weights);
        ck_assert_uint_eq(weights[0], lost <= 3 ? BH_PLACEMENT_MAX_WEIGHT : 0);
        uint64_t capacity_bytes, free_bytes;
        bh_placement_space(&set, &capacity_bytes, &free_bytes);
        ck_assert_uint_eq(free_bytes, (4 - lost) * 100 * GIB);
    }
}

START_TEST(weights_follow_free_space_in_coarse_steps)
{
    struct bh_placement set = lay_out(1, 1, 4, 1);
    const uint64_t slots[] = {0, 1, 2, 3};
    set.slots = slots;
    set.group_count = 2;
    uint32_t weights[2] = {0};
    targets[3].free_bytes = 50 * GIB;
    bh_placement_weigh(&set, weights);
    ck_assert(weights[0] == 16 && weights[1] == 8);
    for (uint64_t free_gib = 45; free_gib <= 55; free_gib++) {
        targets[3].free_bytes = free_gib * GIB;
        bh_placement_weigh(&set, weights);
        ck_assert_uint_eq(weights[1], 8);
    }
    targets[3].free_bytes = GIB;
    bh_placement_weigh(&set, weights);
    ck_assert_uint_eq(weights[1], 1);
    targets[3].free_bytes = 4096;
    bh_placement_weigh(&set, weights);
    ck_assert(weights[0] == 16 && weights[1] == 0);
}

/* Writes by the weights, as clients do, and returns the stripes that fit before `limit`. */
static uint64_t fill(struct bh_placement *set, GRand *random, uint64_t limit)
{
    uint32_t width = set->data_shards + set->parity_shards;
    g_autofree uint32_t *weights = g_new0(uint32_t, set->group_count);
    for (uint64_t stripes = 0;; stripes++) {
        bool full = false;
        for (size_t i = 0; i < set->target_count; i++)
            full = full || targets[i].free_bytes == 0;
        if (full || stripes % 16 == 0)
            bh_placement_weigh(set, weights);
        int32_t total = 0;
        for (size_t i = 0; i < set->group_count; i++)
            total += (int32_t)weights[i];
        if (!total || stripes == limit)
            return stripes;
        size_t group = 0;
        for (int32_t lot = g_rand_int_range(random, 0, total);
             (lot -= (int32_t)weights[group]) >= 0;)
            group++;
        for (uint32_t slot = 0; slot < width; slot++)
            targets[set->slots[group * width + slot]].free_bytes -= GIB;
    }
}

START_TEST(targets_of_unequal_size_fill_evenly)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(_i);
    struct bh_placement set = lay_out(3, 2, g_rand_int_range(random, 14, 20), 2);
    uint64_t stripes = 0;
    for (size_t i = 0; i < set.target_count; i++) {
        uint64_t size_gib = 300 * (uint64_t)g_rand_int_range(random, 1, 5);
        targets[i].capacity_bytes = targets[i].free_bytes = size_gib * GIB;
        stripes += size_gib / 5;
    }
    g_autoptr(GArray) slots = g_array_new(FALSE, FALSE, sizeof(uint64_t));
    extend(&set, slots, _i);
    uint64_t written = fill(&set, random, stripes * 7 / 10);
    for (size_t i = 0; i < set.target_count; i++)
        ck_assert_double_eq_tol((double)targets[i].free_bytes / (double)targets[i].capacity_bytes,
                                0.3, 0.1);
    ck_assert_uint_ge(written + fill(&set, random, UINT64_MAX), stripes * 97 / 100);
}

START_TEST(a_new_node_attracts_new_writes)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(_i);
    struct bh_placement set = lay_out(4, 2, 7, 1);
    for (size_t i = 0; i < 7; i++)
        targets[i].capacity_bytes = targets[i].free_bytes = 1000 * GIB;
    g_autoptr(GArray) slots = g_array_new(FALSE, FALSE, sizeof(uint64_t));
    set.target_count = 6;
    extend(&set, slots, _i);
    fill(&set, random, 700);
    set.target_count = 7;
    extend(&set, slots, _i);
    fill(&set, random, 200);
    ck_assert_uint_ge(1000 - targets[6].free_bytes / GIB, 160);
}

static int descending(const void *a, const void *b)
{
    return *(const int *)b - *(const int *)a;
}

START_TEST(space_is_what_filling_stripe_by_stripe_gives)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(_i);
    struct bh_placement set = lay_out(3, 2, g_rand_int_range(random, 5, 9), 2);
    int left[8] = {0};
    for (size_t i = 0; i < set.target_count; i++) {
        targets[i].free_bytes = g_rand_int_range(random, 0, g_rand_boolean(random) ? 20 : 300);
        targets[i].capacity_bytes = UINT64_MAX;
        left[targets[i].domain] += (int)targets[i].free_bytes;
    }
    uint64_t stripes = 0;
    for (; qsort(left, 8, sizeof(int), descending), left[4] > 0; stripes++) {
        for (int i = 0; i < 5; i++)
            left[i]--;
    }
    uint64_t capacity_bytes, free_bytes;
    bh_placement_space(&set, &capacity_bytes, &free_bytes);
    ck_assert_uint_eq(free_bytes, 3 * stripes);
    ck_assert_uint_eq(capacity_bytes, INT64_MAX);
}

void bh_unit_tests(TCase *tests)
{
    tcase_add_loop_test(tests, equal_targets_get_equal_shares, 0, 30);
    tcase_add_loop_test(tests, new_writes_reach_every_usable_target_and_no_other, 0, 8);
    tcase_add_test(tests, broken_groups_serve_while_no_whole_one_is_left);
    tcase_add_test(tests, weights_follow_free_space_in_coarse_steps);
    tcase_add_loop_test(tests, targets_of_unequal_size_fill_evenly, 0, 6);
    tcase_add_loop_test(tests, a_new_node_attracts_new_writes, 0, 3);
    tcase_add_loop_test(tests, space_is_what_filling_stripe_by_stripe_gives, 0, 15);
}
