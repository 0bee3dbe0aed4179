/* Nodes that say BH_WIRE_HELD for longer than any of the fleet's timings. */
#include "common/clock.h"
#include "common/fleet_counts.h"
#include "common/stripe_read.h"
#include "tests/unit/common/support_nodes.h"
#include "tests/unit/unit.h"

#define NEVER_MS 1000000
#define LONG_MS 2000
#define UNITS 32 /* eight in each shard */

static const struct bh_fleet_timing timing = {
    .hedge_ms = 300, .silence_ms = 1500, .retry_ms = NEVER_MS, .target_ms = NEVER_MS};

static struct mock_set *set;
static struct bh_geometry geometry;

/* The chunk is written by another fleet, so that the test's own starts with no impressions. */
static void set_up(void)
{
    set = mock_set_new(4, 2, NULL);
    ck_assert_int_eq(mock_write(set, UNITS, &geometry), 0);
    mock_new_fleet(set, &timing);
    for (uint32_t i = 0; i < set->width; i++)
        set->nodes[i].requests = 0;
}

static void tear_down(void)
{
    mock_set_free(set);
}

static uint32_t requests(void)
{
    uint32_t total = 0;
    for (uint32_t i = 0; i < set->width; i++)
        total += set->nodes[i].requests;
    return total;
}

static struct bh_fleet_node_counts counts_of(const struct mock_node *node)
{
    struct bh_fleet_counts counts;
    bh_fleet_count(set->fleet, &counts);
    ck_assert_uint_eq(counts.node_count, set->width);
    struct bh_fleet_node_counts found = counts.nodes[node->id - 1];
    g_free(counts.nodes);
    ck_assert_uint_eq(found.node, node->id);
    return found;
}

static void assert_no_node_is_blamed(void)
{
    for (uint32_t i = 0; i < set->width; i++) {
        struct bh_fleet_node_counts counts = counts_of(&set->nodes[i]);
        ck_assert(counts.state == BH_FLEET_NODE_UP && !counts.failures && !counts.hedges);
    }
}

START_TEST(a_held_read_is_neither_hedged_nor_timed)
{
    ck_assert_uint_eq(bh_fleet_allowance_bytes(set->fleet), UINT64_MAX);
    struct mock_node *holder = mock_holder(set, &geometry, 1);
    holder->mode = MOCK_DRIBBLES;
    holder->hold_ms = LONG_MS;
    ck_assert_int_eq(mock_read(set, &geometry, 0, UNITS), 0);
    holder->hold_ms = 0;
    ck_assert_int_eq(mock_read(set, &geometry, 0, UNITS), 0);
    ck_assert_uint_eq(requests(), 8);
    ck_assert_uint_eq(holder->requests, 2);
    assert_no_node_is_blamed();
    ck_assert_uint_eq(bh_fleet_allowance_bytes(set->fleet), BH_THROTTLE_MIN_BYTES);
    ck_assert_uint_gt(bh_throttle_held_ms(bh_fleet_throttle(set->fleet)), 0);
}

START_TEST(shards_of_a_stripe_may_pass_at_different_times)
{
    for (uint32_t i = 1; i < set->width; i++)
        set->nodes[i].hold_ms = LONG_MS / i;
    ck_assert_int_eq(mock_write(set, BH_CHUNK_MAX_UNITS, &geometry), 0);
    ck_assert_uint_eq(requests(), 6);
    assert_no_node_is_blamed();
    ck_assert_uint_eq(bh_fleet_allowance_bytes(set->fleet), BH_CHUNK_MAX_UNITS * BH_UNIT_BYTES);
}

/* A missing shard hints that the chunk has moved, but a node that holds is not silent. */
START_TEST(wary_and_asynchronous_readers_wait_too)
{
    mock_drop_shard(set, &geometry, 0);
    mock_drop_shard(set, &geometry, 4);
    mock_holder(set, &geometry, 1)->hold_ms = LONG_MS;
    uint8_t units[UNITS * BH_UNIT_BYTES];
    /* Until a first notice has come, a wary reader has only a few milliseconds of patience. */
    struct bh_fleet_map *map = bh_fleet_get_map(set->fleet);
    for (uint32_t i = 0; i < set->width; i++)
        bh_fleet_node_held(map->members[i].node, bh_now_ms());
    bh_fleet_map_unref(map);
    bh_fleet_note_held(set->fleet);

    struct bh_stripe_task task = {.range = {&geometry, 0, UNITS, units, NULL}};
    if (_i == 0) {
        task.result = bh_stripe_read_warily(set->fleet, &task.range, 1, NULL);
    } else {
        struct bh_stripe_reader *reader = bh_stripe_reader_new(set->fleet);
        bh_stripe_reader_add(reader, &task);
        while (!bh_stripe_reader_next(reader))
            bh_stripe_reader_poll(reader, -1, NEVER_MS);
        bh_stripe_reader_free(reader);
    }
    ck_assert_int_eq(task.result, 0);
    ck_assert(mock_holds_units(geometry.chunk, 0, UNITS, units));
    assert_no_node_is_blamed();
}

struct sabotage {
    struct mock_node *node;
    enum mock_mode mode;
};

static bool fail_once_holding(void *context)
{
    const struct sabotage *sabotage = context;
    if (sabotage->node->notices > 1)
        sabotage->node->mode = sabotage->mode;
    return false;
}

/* No request ever times out here, so only a hedge or a write's patience ends the wait. */
START_TEST(a_node_that_fails_while_it_holds_is_left)
{
    mock_new_fleet(set, &(struct bh_fleet_timing){300, NEVER_MS, NEVER_MS, NEVER_MS});
    bool freezes = _i % 2;
    bool writes = _i / 2;
    struct sabotage sabotage = {mock_holder(set, &geometry, 0), freezes ? MOCK_FROZEN : MOCK_DEAD};
    struct bh_cancel cancel = {fail_once_holding, &sabotage};
    sabotage.node->hold_ms = NEVER_MS;
    if (writes) {
        geometry.chunk = ++set->last_chunk;
        ck_assert_int_eq(mock_write_as(set, &geometry, &cancel), -EAGAIN);
        ck_assert_int_eq(mock_write(set, UNITS, &geometry), 0);
    } else {
        struct bh_stripe_range range = {.geometry = &geometry, .unit_count = UNITS};
        ck_assert_int_eq(mock_read_ranges(set, &range, 1, &cancel), 0);
    }
    struct bh_fleet_node_counts counts = counts_of(sabotage.node);
    bool hedged = freezes && !writes;
    ck_assert_int_eq(counts.state, hedged ? BH_FLEET_NODE_SLOW : BH_FLEET_NODE_DOWN);
    ck_assert_uint_eq(counts.hedges, hedged);
    ck_assert_uint_eq(counts.failures, !hedged);
}

static bool hear_it_on_another_lane(void *node)
{
    bh_fleet_node_held(node, bh_now_ms());
    return false;
}

START_TEST(notices_on_other_lanes_do_not_excuse_a_silent_link_for_long)
{
    struct mock_node *holder = mock_holder(set, &geometry, 0);
    holder->mode = MOCK_HUNG;
    struct bh_fleet_map *map = bh_fleet_get_map(set->fleet);
    struct bh_cancel cancel = {hear_it_on_another_lane, map->members[holder->id - 1].node};
    struct bh_stripe_range range = {.geometry = &geometry, .unit_count = UNITS};
    ck_assert_int_eq(mock_read_ranges(set, &range, 1, &cancel), 0);
    ck_assert_uint_eq(counts_of(holder).hedges, 1);
    bh_fleet_map_unref(map);
}

START_TEST(held_is_no_answer_to_a_request)
{
    struct mock_node *holder = mock_holder(set, &geometry, 0);
    holder->status = BH_WIRE_HELD;
    ck_assert_int_eq(mock_read(set, &geometry, 0, UNITS), 0);
    ck_assert_int_eq(counts_of(holder).state, BH_FLEET_NODE_DOWN);
    ck_assert_uint_eq(bh_fleet_allowance_bytes(set->fleet), UINT64_MAX);
}

void bh_unit_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_test(tests, a_held_read_is_neither_hedged_nor_timed);
    tcase_add_test(tests, shards_of_a_stripe_may_pass_at_different_times);
    tcase_add_loop_test(tests, wary_and_asynchronous_readers_wait_too, 0, 2);
    tcase_add_loop_test(tests, a_node_that_fails_while_it_holds_is_left, 0, 4);
    tcase_add_test(tests, notices_on_other_lanes_do_not_excuse_a_silent_link_for_long);
    tcase_add_test(tests, held_is_no_answer_to_a_request);
}
