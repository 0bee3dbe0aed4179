/* The repair planner, under seeded failures. */
#include "mds/realm/placement.h"
#include "mds/realm/repair.h"
#include "tests/unit/unit.h"

#include <string.h>

#define GIB (1ULL << 30)
#define MAX_TARGETS 64
#define MAX_SLOTS 2048

/* A target's id is its index plus one. */
static struct bh_repair_target targets[MAX_TARGETS];
static struct bh_repair_slot slots[MAX_SLOTS];
static uint64_t fences[MAX_SLOTS];
static struct bh_repair_set set;
static uint32_t width;
static uint64_t epoch;

static struct bh_repair_target *target_of(uint64_t id)
{
    return &targets[id - 1];
}

static void lay_out(uint32_t k, uint32_t m, uint32_t racks, uint32_t per_rack, uint32_t seed)
{
    struct bh_placement_target placed[MAX_TARGETS];
    size_t count = (size_t)racks * per_rack;
    for (uint32_t i = 0; i < count; i++) {
        targets[i] = (struct bh_repair_target){i + 1, i + 1, i / per_rack + 1,
                                               .free_bytes = 80 * GIB, .used_bytes = 20 * GIB};
        placed[i] = (struct bh_placement_target){i + 1, targets[i].domain, true, GIB, GIB};
    }
    g_autoptr(GArray) ids = g_array_new(FALSE, FALSE, sizeof(uint64_t));
    ck_assert(bh_placement_extend(&(struct bh_placement){k, m, placed, count, NULL, 0}, seed, ids));
    for (guint i = 0; i < ids->len; i++)
        slots[i] = (struct bh_repair_slot){.target = g_array_index(ids, uint64_t, i)};
    width = k + m;
    set = (struct bh_repair_set){k, m, 16, targets, count, slots, fences, ids->len / width};
}

static uint32_t missing(const struct bh_repair_slot *group)
{
    uint32_t count = 0;
    for (uint32_t i = 0; i < width; i++)
        count += group[i].epoch || target_of(group[i].target)->health != BH_REPAIR_UP;
    return count;
}

static uint32_t held_by(uint64_t id, bool only_rebuilding)
{
    uint32_t count = 0;
    for (size_t i = 0; i < set.group_count * width; i++)
        count += slots[i].target == id && (slots[i].epoch || !only_rebuilding);
    return count;
}

static void check_move(const struct bh_repair_slot *before, size_t at)
{
    size_t first = at - at % width;
    const struct bh_repair_target *old = target_of(before[at].target);
    const struct bh_repair_target *newcomer = target_of(slots[at].target);
    ck_assert(slots[at].epoch == epoch && fences[at / width] == epoch);
    ck_assert_uint_eq(slots[at].former, before[at].epoch ? before[at].former : old->id);
    ck_assert(newcomer->health == BH_REPAIR_UP && !newcomer->closed);
    ck_assert(old->health != BH_REPAIR_AWAY || slots[at].former == newcomer->id);
    ck_assert(old->health == BH_REPAIR_GIVEN_UP || missing(&slots[first]) <= set.parity_shards);
    if (old->health == BH_REPAIR_UP && !before[at].epoch)
        ck_assert_uint_eq(missing(&slots[first]), 1);
    ck_assert_uint_le(held_by(newcomer->id, true), set.max_rebuilds);
    for (size_t i = first; i < first + width; i++)
        ck_assert(i == at || target_of(slots[i].target)->domain != newcomer->domain);
}

static struct bh_repair_outcome plan(void)
{
    static struct bh_repair_slot before[MAX_SLOTS];
    memcpy(before, slots, sizeof(slots));
    struct bh_repair_outcome outcome = bh_repair_plan(&set, ++epoch);
    uint32_t moved = 0;
    for (size_t i = 0; i < set.group_count * width; i++) {
        if (memcmp(&before[i], &slots[i], sizeof(*slots)) == 0)
            continue;
        check_move(before, i);
        moved++;
    }
    ck_assert_uint_eq(outcome.moved, moved);
    return outcome;
}

/* Returns how many it finished. With `random`, it leaves some. */
static uint32_t finish(GRand *random)
{
    uint32_t count = 0;
    for (size_t i = 0; i < set.group_count * width; i++) {
        if (target_of(slots[i].target)->health == BH_REPAIR_UP &&
            (!random || g_rand_boolean(random)))
            count += bh_repair_finish(&slots[i], slots[i].target, slots[i].epoch);
    }
    return count;
}

static void settle(void)
{
    for (int round = 0; plan().moved + finish(NULL) > 0; round++)
        ck_assert_int_lt(round, 200);
}

START_TEST(any_history_keeps_the_rules_and_ends_whole)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(_i);
    uint32_t k = g_rand_int_range(random, 1, 5);
    uint32_t m = g_rand_int_range(random, 1, 4);
    lay_out(k, m, k + m + g_rand_int_range(random, 0, 4), g_rand_int_range(random, 1, 4), _i);
    set.max_rebuilds = g_rand_int_range(random, 1, 9);
    for (int step = 0; step < 150; step++) {
        struct bh_repair_target *target =
            &targets[g_rand_int_range(random, 0, (int)set.target_count)];
        int lot = g_rand_int_range(random, 0, 20);
        target->health = lot < 14 ? BH_REPAIR_UP : lot < 16 ? BH_REPAIR_AWAY : BH_REPAIR_GONE;
        if (lot == 19)
            target->health = BH_REPAIR_GIVEN_UP;
        target->leaving = lot < 2;
        target->closed = lot == 2;
        target->free_bytes = lot == 3 ? 0 : 80 * GIB;
        plan();
        finish(random);
    }
    for (size_t i = 0; i < set.target_count; i++)
        targets[i] = (struct bh_repair_target){i + 1, i + 1, targets[i].domain, .free_bytes = GIB};
    settle();
    for (size_t group = 0; group < set.group_count; group++)
        ck_assert_uint_eq(missing(&slots[group * width]), 0);
}

START_TEST(a_dead_node_is_rebuilt_all_over_the_set)
{
    lay_out(4, 2, 20, 1, _i);
    uint32_t held = held_by(1, false);
    targets[0].health = BH_REPAIR_AWAY;
    ck_assert_uint_eq(plan().moved, 0);
    targets[0].health = BH_REPAIR_GONE;
    ck_assert_uint_eq(plan().moved, held);
    for (uint64_t id = 2; id <= 20; id++)
        ck_assert_uint_le(held_by(id, true), 2);
}

START_TEST(the_former_holder_outlasts_newcomers_and_gets_its_slot_back)
{
    lay_out(2, 2, 7, 1, 1);
    uint64_t first = slots[0].target;
    target_of(first)->health = BH_REPAIR_GONE;
    plan();
    struct bh_repair_slot second = slots[0];
    target_of(second.target)->health = BH_REPAIR_GONE;
    plan();
    ck_assert(slots[0].target != second.target && slots[0].former == first);
    ck_assert(!bh_repair_finish(&slots[0], second.target, second.epoch));
    ck_assert(!bh_repair_finish(&slots[0], slots[0].target, second.epoch));
    target_of(first)->health = BH_REPAIR_UP;
    plan();
    ck_assert(slots[0].target == first && slots[0].epoch == epoch);
}

START_TEST(more_than_m_missing_wait_for_an_admin)
{
    lay_out(2, 1, 3, 2, 1);
    set.group_count = 1;
    target_of(slots[0].target)->health = target_of(slots[1].target)->health = BH_REPAIR_GONE;
    struct bh_repair_outcome outcome = plan();
    ck_assert(outcome.moved == 0 && outcome.waiting == 2 && outcome.obstacle == BH_REPAIR_TOO_FEW);
    target_of(slots[0].target)->health = BH_REPAIR_GIVEN_UP;
    ck_assert_uint_eq(plan().moved, 1);
}

START_TEST(newcomers_have_room_if_any_target_has)
{
    lay_out(1, 1, 4, 1, 1);
    set.group_count = 1;
    slots[0].target = 1;
    slots[1].target = 2;
    targets[0].leaving = true;
    targets[2].free_bytes = 0;
    targets[3].free_bytes = GIB;
    ck_assert_int_eq(bh_repair_rehearse(&set).obstacle, BH_REPAIR_NO_ROOM);
    ck_assert_int_eq(plan().obstacle, BH_REPAIR_NO_ROOM);
    targets[0].health = BH_REPAIR_GONE;
    ck_assert(plan().moved == 1 && slots[0].target == 4);
    targets[3].free_bytes = 0;
    targets[2].free_bytes = 30 * GIB;
    ck_assert(plan().moved == 1 && slots[0].target == 3);
}

START_TEST(groups_move_apart_when_labels_put_two_slots_in_one_rack)
{
    lay_out(2, 1, 4, 1, 1);
    targets[1].domain = targets[0].domain;
    settle();
    ck_assert_uint_eq(plan().crowded_groups, 0);
    targets[3].domain = targets[2].domain;
    struct bh_repair_outcome outcome = plan();
    ck_assert(outcome.moved == 0 && outcome.crowded_groups == set.group_count);
}

void bh_unit_tests(TCase *tests)
{
    tcase_add_loop_test(tests, any_history_keeps_the_rules_and_ends_whole, 0, 40);
    tcase_add_loop_test(tests, a_dead_node_is_rebuilt_all_over_the_set, 0, 5);
    tcase_add_test(tests, the_former_holder_outlasts_newcomers_and_gets_its_slot_back);
    tcase_add_test(tests, more_than_m_missing_wait_for_an_admin);
    tcase_add_test(tests, newcomers_have_room_if_any_target_has);
    tcase_add_test(tests, groups_move_apart_when_labels_put_two_slots_in_one_rack);
}
