#include "tests/unit/common/support_nodes.h"
#include "tests/unit/unit.h"

#include <string.h>

#define NEVER_MS 1000000

static bool uses_slot(const struct bh_geometry *geometry, int slot)
{
    return memchr(geometry->slots, slot, (size_t)geometry->data_shards + geometry->parity_shards);
}

static void expect_width(struct mock_set *set, uint32_t units, uint32_t data_shards)
{
    struct bh_geometry geometry;
    ck_assert_int_eq(mock_write(set, units, &geometry), 0);
    ck_assert_uint_eq(geometry.data_shards, data_shards);
    ck_assert_int_eq(mock_read(set, &geometry, 0, units), 0);
}

static void await_max_units(struct mock_set *set, uint32_t units)
{
    while (bh_stripe_max_units(set->fleet) != units)
        g_usleep(1000);
}

START_TEST(small_chunks_are_narrow_and_rotate)
{
    struct mock_set *set = mock_set_new(4, 2, NULL);
    static const uint32_t widths[][2] = {{1, 1}, {8, 1}, {9, 2}, {24, 3}, {25, 4}, {1024, 4}};
    for (size_t i = 0; i < G_N_ELEMENTS(widths); i++)
        expect_width(set, widths[i][0], widths[i][1]);
    struct bh_geometry geometry;
    ck_assert_int_eq(mock_write(set, 1025, &geometry), -E2BIG);

    uint32_t data_slots = 0;
    uint32_t parity_slots = 0;
    for (int i = 0; i < 200; i++) {
        ck_assert_int_eq(mock_write(set, 1, &geometry), 0);
        data_slots |= 1U << geometry.slots[0];
        parity_slots |= 1U << geometry.slots[2];
    }
    ck_assert_uint_eq(data_slots & parity_slots, 63);
    mock_set_free(set);
}
END_TEST

START_TEST(groups_are_drawn_by_weight_and_wholeness)
{
    struct mock_set *set = mock_set_new(2, 1, NULL);
    struct bh_geometry geometry;
    set->groups[0].weight = 1000000000;
    set->groups[2].weight = 4000000000;
    mock_publish(set);
    uint32_t counts[MOCK_GROUPS] = {0};
    for (int i = 0; i < 500; i++) {
        ck_assert_int_eq(mock_write(set, 1, &geometry), 0);
        counts[geometry.group]++;
    }
    ck_assert(counts[0] > 40 && counts[0] < 170 && counts[1] == 0);

    set->targets[2][1].lost = true;
    mock_publish(set);
    for (int i = 0; i < 20; i++) {
        ck_assert_int_eq(mock_write(set, 1, &geometry), 0);
        ck_assert_uint_eq(geometry.group, 0);
    }

    /* The whole group without weight stays out of it, whatever happens to the others. */
    set->groups[0].weight = 0;
    mock_publish(set);
    ck_assert_int_eq(mock_write(set, 16, &geometry), 0);
    ck_assert(geometry.group == 2 && !uses_slot(&geometry, 1));
    set->targets[2][0].lost = true;
    mock_publish(set);
    ck_assert_int_eq(mock_write(set, 1, &geometry), -EAGAIN);
    set->groups[2].weight = 0;
    mock_publish(set);
    ck_assert_int_eq(mock_write(set, 1, &geometry), -ENOSPC);
    set->map_nodes[0].up = set->map_nodes[1].up = false;
    mock_publish(set);
    ck_assert_int_eq(mock_write(set, 1, &geometry), -EAGAIN);
    mock_set_free(set);
}
END_TEST

START_TEST(stripes_narrow_as_nodes_die)
{
    struct mock_set *set = mock_set_new(4, 2, NULL);
    struct bh_geometry geometry;
    for (uint32_t k = 3; k >= 1; k--) {
        set->nodes[k].mode = MOCK_DEAD;
        ck_assert_int_eq(mock_write(set, 64, &geometry), -EAGAIN);
        ck_assert_uint_eq(bh_stripe_max_units(set->fleet), k * 256);
        ck_assert_int_eq(mock_write(set, k * 256 + 1, &geometry), -E2BIG);
        expect_width(set, k * 256, k);
    }
    set->nodes[0].mode = MOCK_DEAD;
    for (int i = 0; i < 3; i++)
        ck_assert_int_eq(mock_write(set, 64, &geometry), -EAGAIN);
    ck_assert_uint_eq(bh_stripe_max_units(set->fleet), 256);

    /* With too few live, it tries the others long before their back-off ends. */
    for (uint32_t i = 0; i < 6; i++)
        set->nodes[i].mode = MOCK_HEALTHY;
    expect_width(set, 1024, 4);
    ck_assert_uint_eq(bh_stripe_max_units(set->fleet), 1024);
    mock_set_free(set);
}
END_TEST

START_TEST(a_refusing_target_is_left_out)
{
    static const int refusals[] = {BH_WIRE_NO_SPACE, BH_WIRE_NO_TARGET, BH_WIRE_IO_ERROR,
                                   BH_WIRE_DENIED};
    struct mock_set *set = mock_set_new(4, 2, NULL);
    struct bh_geometry geometry;
    set->nodes[2].status = refusals[_i];
    ck_assert_int_eq(mock_write(set, 1024, &geometry), -EAGAIN);
    if (refusals[_i] == BH_WIRE_DENIED) { /* it is first given time to learn the key */
        g_usleep(1600 * G_TIME_SPAN_MILLISECOND);
        ck_assert_int_eq(mock_write(set, 1024, &geometry), -EAGAIN);
    }
    ck_assert_int_eq(mock_write(set, 64, &geometry), 0);
    ck_assert(geometry.data_shards == 3 && !uses_slot(&geometry, 2));

    set->nodes[2].status = BH_WIRE_OK;
    mock_publish(set);
    expect_width(set, 64, 4);
    ck_assert_uint_eq(set->nodes[2].connections, 1);
    mock_set_free(set);
}
END_TEST

START_TEST(no_space_and_stale_capabilities_pass)
{
    struct mock_set *set = mock_set_new(4, 2, NULL);
    struct bh_geometry geometry;
    for (uint32_t i = 0; i < 6; i++)
        set->nodes[i].status = BH_WIRE_DENIED;
    ck_assert_int_eq(mock_write(set, 1, &geometry), -EAGAIN);
    ck_assert_uint_eq(bh_stripe_max_units(set->fleet), 1024);

    for (uint32_t i = 0; i < 6; i++)
        set->nodes[i].status = i < 4 ? BH_WIRE_NO_SPACE : BH_WIRE_OK;
    ck_assert_int_eq(mock_write(set, 64, &geometry), -ENOSPC);
    ck_assert_int_eq(mock_write(set, 1, &geometry), -ENOSPC);
    for (uint32_t i = 0; i < 6; i++)
        set->nodes[i].status = BH_WIRE_OK;
    expect_width(set, 64, 4);
    mock_set_free(set);
}
END_TEST

START_TEST(a_restart_between_calls_costs_nothing)
{
    struct mock_set *set = mock_set_new(4, 2, NULL);
    struct bh_geometry geometry;
    for (uint32_t round = 1; round <= 3; round++) {
        ck_assert_int_eq(mock_write(set, 1024, &geometry), 0);
        for (uint32_t i = 0; i < 6; i++)
            set->nodes[i].restarts++;
        ck_assert_int_eq(mock_read(set, &geometry, 0, 1024), 0);
        ck_assert_uint_gt(mock_holder(set, &geometry, 0)->connections, round);
        for (uint32_t i = 0; i < 6; i++)
            set->nodes[i].restarts++;
    }
    mock_set_free(set);
}
END_TEST

START_TEST(a_silent_node_costs_one_wait_and_is_probed_back)
{
    struct mock_set *set = mock_set_new(4, 2, &(struct bh_fleet_timing){NEVER_MS, 1000, 10, 10});
    struct bh_geometry geometry;
    set->nodes[4].mode = MOCK_FROZEN;
    ck_assert_int_eq(mock_write(set, 64, &geometry), -EAGAIN);
    while (set->nodes[4].connections < 2) {
        expect_width(set, 25, 3);
        g_usleep(50000);
    }
    expect_width(set, 25, 3);
    set->nodes[4].mode = MOCK_HEALTHY;
    await_max_units(set, 1024);
    expect_width(set, 25, 4);
    mock_set_free(set);
}
END_TEST

START_TEST(a_write_leaves_a_frozen_node_long_before_its_timeout)
{
    struct mock_set *set =
        mock_set_new(4, 2, &(struct bh_fleet_timing){100, NEVER_MS, NEVER_MS, NEVER_MS});
    struct bh_geometry geometry;
    set->nodes[4].mode = _i ? MOCK_FROZEN : MOCK_HUNG;
    ck_assert_int_eq(mock_write(set, 1024, &geometry), -EAGAIN);
    ck_assert_uint_lt(bh_stripe_max_units(set->fleet), 1024);
    mock_set_free(set);
}
END_TEST

START_TEST(a_write_waits_for_a_slow_node_that_it_cannot_do_without)
{
    struct mock_set *set =
        mock_set_new(1, 2, &(struct bh_fleet_timing){10, NEVER_MS, NEVER_MS, NEVER_MS});
    struct bh_geometry geometry;
    set->nodes[0].delay_ms = 400;
    set->nodes[0].mode = MOCK_SLOW;
    ck_assert_int_eq(mock_write(set, 8, &geometry), 0);
    mock_set_free(set);
}
END_TEST

START_TEST(a_stale_map_is_not_the_fault_of_the_node)
{
    struct mock_set *set = mock_set_new(4, 2, NULL);
    struct bh_geometry geometry;
    set->nodes[1].status = BH_WIRE_STALE_MAP;
    ck_assert_int_eq(mock_write(set, 64, &geometry), -EAGAIN);
    set->nodes[1].status = BH_WIRE_OK;
    ck_assert_int_eq(mock_write(set, 64, &geometry), -EAGAIN);
    ck_assert_uint_eq(set->nodes[0].requests, 1);
    mock_publish(set);
    expect_width(set, 64, 4);
    mock_set_free(set);
}
END_TEST

START_TEST(the_map_only_hints)
{
    struct mock_set *set = mock_set_new(4, 2, NULL);
    set->nodes[0].mode = MOCK_FROZEN;
    set->map_nodes[0].up = false;
    mock_publish(set);
    expect_width(set, 64, 3);
    set->nodes[0].mode = MOCK_HEALTHY;
    await_max_units(set, 1024);
    mock_publish(set);
    expect_width(set, 64, 4);

    struct bh_geometry geometry;
    set->nodes[1].mode = MOCK_DEAD;
    ck_assert_int_eq(mock_write(set, 64, &geometry), -EAGAIN);
    mock_publish(set);
    expect_width(set, 64, 3);
    mock_set_free(set);
}
END_TEST

START_TEST(a_node_can_change_its_address)
{
    struct mock_set *set = mock_set_new(2, 1, NULL);
    struct bh_geometry geometry;
    expect_width(set, 16, 2);
    set->map_nodes[0].address = (char *)"no port";
    mock_publish(set);
    ck_assert_int_eq(mock_write(set, 16, &geometry), -EAGAIN);
    expect_width(set, 16, 1);
    set->map_nodes[0].address = set->nodes[0].address;
    mock_publish(set);
    expect_width(set, 16, 2);
    ck_assert_uint_eq(set->nodes[1].connections, 1);
    mock_set_free(set);
}
END_TEST

static bool always(void *context)
{
    return context == NULL;
}

START_TEST(a_write_can_be_cancelled)
{
    struct mock_set *set = mock_set_new(2, 1, NULL);
    set->nodes[0].mode = MOCK_HUNG;
    struct bh_geometry geometry = {.chunk = 99, .units = 512};
    ck_assert_int_eq(mock_write_as(set, &geometry, &(struct bh_cancel){always, NULL}), -EINTR);
    set->nodes[0].mode = MOCK_HEALTHY;
    expect_width(set, 512, 2);
    mock_set_free(set);
}
END_TEST

START_TEST(malformed_maps_are_refused)
{
    struct mock_set *set = mock_set_new(2, 1, NULL);
    const struct {
        uint64_t *field;
        uint64_t value;
    } faults[] = {
        {&set->map_nodes[1].id, 1},  {&set->targets[0][0].node, 9}, {&set->targets[0][0].node, 2},
        {&set->targets[1][0].id, 1}, {&set->slots[0][0], 999},      {&set->slots[0][0], 2},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(faults); i++) {
        uint64_t kept = *faults[i].field;
        *faults[i].field = faults[i].value;
        ck_assert_int_eq(bh_fleet_set_map(set->fleet, &set->map), -EPROTO);
        *faults[i].field = kept;
    }
    set->groups[1].n_targets = 2;
    ck_assert_int_eq(bh_fleet_set_map(set->fleet, &set->map), -EPROTO);
    set->groups[1].n_targets = 3;
    set->map.data_shards = 1;
    set->map.parity_shards = 2;
    ck_assert_int_eq(bh_fleet_set_map(set->fleet, &set->map), -EPROTO);
    set->map.data_shards = 2;
    set->map.parity_shards = 1;
    ck_assert_int_eq(bh_fleet_set_capability(set->fleet, &(Bh__Capability)BH__CAPABILITY__INIT),
                     -EPROTO);
    expect_width(set, 16, 2);

    struct bh_geometry geometry;
    bh_fleet_free(set->fleet);
    set->fleet = bh_fleet_new(MOCK_FAMILY, NULL);
    ck_assert_int_eq(mock_write(set, 1, &geometry), -EAGAIN);
    mock_set_free(set);
}
END_TEST

START_TEST(geometry_is_checked)
{
    struct bh_geometry good = {7, 3, 512, 2, 1, {5, 0, 31}};
    struct bh_geometry copy;
    Bh__Chunk chunk;
    bh_geometry_to_proto(&good, &chunk);
    ck_assert_int_eq(bh_geometry_from_proto(&copy, &chunk), 0);
    ck_assert(copy.chunk == 7 && copy.group == 3 && copy.units == 512 && copy.data_shards == 2 &&
              copy.parity_shards == 1 && !memcmp(copy.slots, good.slots, sizeof(good.slots)));

    struct bh_geometry bad[] = {
        {7, 3, 0, 2, 1, {0, 1, 2}},  {7, 3, 513, 2, 1, {0, 1, 2}},
        {7, 3, 9, 0, 3, {0, 1, 2}},  {7, 3, 9, 3, 0, {0, 1, 2}},
        {7, 3, 9, 2, 1, {0, 1, 1}},  {7, 3, 1025, 5, 1, {0, 1, 2, 3, 4, 5}},
        {7, 3, 9, 2, 1, {0, 1, 32}}, {7, 3, 9, 6, 5, {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10}},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(bad); i++) {
        bh_geometry_to_proto(&bad[i], &chunk);
        ck_assert_int_eq(bh_geometry_from_proto(&copy, &chunk), -EPROTO);
    }
}
END_TEST

void bh_unit_tests(TCase *tests)
{
    g_random_set_seed(1);
    tcase_add_test(tests, small_chunks_are_narrow_and_rotate);
    tcase_add_test(tests, groups_are_drawn_by_weight_and_wholeness);
    tcase_add_test(tests, stripes_narrow_as_nodes_die);
    tcase_add_loop_test(tests, a_refusing_target_is_left_out, 0, 4);
    tcase_add_test(tests, no_space_and_stale_capabilities_pass);
    tcase_add_test(tests, a_restart_between_calls_costs_nothing);
    tcase_add_test(tests, a_silent_node_costs_one_wait_and_is_probed_back);
    tcase_add_loop_test(tests, a_write_leaves_a_frozen_node_long_before_its_timeout, 0, 2);
    tcase_add_test(tests, a_write_waits_for_a_slow_node_that_it_cannot_do_without);
    tcase_add_test(tests, a_stale_map_is_not_the_fault_of_the_node);
    tcase_add_test(tests, the_map_only_hints);
    tcase_add_test(tests, a_node_can_change_its_address);
    tcase_add_test(tests, a_write_can_be_cancelled);
    tcase_add_test(tests, malformed_maps_are_refused);
    tcase_add_test(tests, geometry_is_checked);
}
