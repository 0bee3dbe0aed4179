#include "common/stripe_read.h"
#include "tests/unit/common/support_nodes.h"
#include "tests/unit/unit.h"

#define NEVER_MS 1000000

static const struct bh_fleet_timing hedging = {20, NEVER_MS, NEVER_MS, NEVER_MS};

static uint32_t below(GRand *random, uint32_t limit)
{
    return (uint32_t)g_rand_int_range(random, 0, (int32_t)limit);
}

static struct bh_stripe_range random_range(GRand *random, const struct bh_geometry *geometry,
                                           uint32_t max_units)
{
    uint32_t first = below(random, geometry->units);
    uint32_t count = 1 + below(random, MIN(max_units, geometry->units - first));
    return (struct bh_stripe_range){geometry, first, count, NULL, NULL};
}

static uint32_t units_read(struct mock_set *set)
{
    uint32_t total = 0;
    for (uint32_t i = 0; i < set->width; i++)
        total += set->nodes[i].units_read;
    return total;
}

START_TEST(healthy_reads_fetch_only_what_is_wanted)
{
    static const uint32_t codes[][2] = {{1, 1}, {2, 1}, {4, 2}, {8, 3}, {21, 4}, {29, 3}, {3, 29}};
    struct mock_set *set = mock_set_new(codes[_i][0], codes[_i][1], NULL);
    g_autoptr(GRand) random = g_rand_new_with_seed((uint32_t)_i);
    const uint32_t sizes[] = {1, 8, 9, 33, 161, bh_stripe_max_units(set->fleet)};
    for (size_t i = 0; i < G_N_ELEMENTS(sizes); i++) {
        struct bh_geometry geometry;
        ck_assert_int_eq(mock_write(set, sizes[i], &geometry), 0);
        struct bh_stripe_range ranges[] = {
            {&geometry, 0, sizes[i], NULL, NULL},
            {&geometry, 0, 0, NULL, NULL},
            random_range(random, &geometry, 1024),
            random_range(random, &geometry, 9),
        };
        uint32_t before = units_read(set);
        ck_assert_int_eq(mock_read_ranges(set, ranges, G_N_ELEMENTS(ranges), NULL), 0);
        ck_assert_uint_eq(units_read(set) - before,
                          sizes[i] + ranges[2].unit_count + ranges[3].unit_count);

        for (uint32_t shard = 0; shard < geometry.parity_shards; shard++)
            mock_drop_shard(set, &geometry, shard);
        ck_assert_int_eq(mock_read_ranges(set, ranges, G_N_ELEMENTS(ranges), NULL), 0);
    }
    for (uint32_t i = 0; i < set->width; i++)
        ck_assert_uint_le(set->nodes[i].connections, 1);
    mock_set_free(set);
}
END_TEST

/* Each shard of a 3+2 stripe is whole, missing, on a lost target or on a dead node. */
START_TEST(every_loss_pattern)
{
    struct mock_set *set = mock_set_new(3, 2, NULL);
    for (uint32_t pattern = 0; pattern < 1024; pattern++) {
        struct bh_geometry geometry;
        ck_assert_int_eq(mock_write(set, 17, &geometry), 0);
        uint32_t gone = 0;
        uint32_t dead = 0;
        for (uint32_t shard = 0; shard < 5; shard++) {
            uint32_t fate = pattern >> 2 * shard & 3;
            if (fate == 1)
                mock_drop_shard(set, &geometry, shard);
            set->targets[0][geometry.slots[shard]].lost = fate == 2;
            mock_holder(set, &geometry, shard)->mode = fate == 3 ? MOCK_DEAD : MOCK_HEALTHY;
            gone += fate == 1 || fate == 2;
            dead += fate == 3;
        }
        mock_publish(set);
        int expected = gone > 2 ? -EIO : gone + dead > 2 ? -EAGAIN : 0;
        ck_assert_int_eq(mock_read(set, &geometry, 0, 17), expected);
        /* A unit of the first shard needs no other while that one may yet answer. */
        uint32_t first = pattern & 3;
        ck_assert_int_eq(mock_read(set, &geometry, 2, 1),
                         !first ? 0 : (first == 3 && expected ? -EAGAIN : expected));

        for (uint32_t i = 0; i < 5; i++) {
            set->nodes[i].mode = MOCK_HEALTHY;
            set->targets[0][i].lost = set->map_nodes[i].up = false;
        }
        mock_publish(set);
        for (uint32_t i = 0; i < 5; i++)
            set->map_nodes[i].up = true;
        mock_publish(set);
    }
    mock_set_free(set);
}
END_TEST

/* No wait of this fleet ever runs out, so bh_stripe_read would hang. */
START_TEST(a_wary_read_of_a_vanished_chunk_does_not_wait_for_a_silent_node)
{
    struct mock_set *set = mock_set_new(4, 2, &hedging);
    struct bh_geometry geometry;
    ck_assert_int_eq(mock_write(set, 1, &geometry), 0);
    uint8_t unit[BH_UNIT_BYTES];
    struct bh_stripe_range range = {.geometry = &geometry, .unit_count = 1, .units = unit};
    mock_holder(set, &geometry, 1)->mode = MOCK_FROZEN;
    mock_drop_shard(set, &geometry, 0);
    ck_assert_int_eq(bh_stripe_read_warily(set->fleet, &range, 1, NULL), 0);
    ck_assert(mock_holds_units(geometry.chunk, 0, 1, unit));
    mock_drop_shard(set, &geometry, 2);
    ck_assert_int_eq(bh_stripe_read_warily(set->fleet, &range, 1, NULL), -EAGAIN);
    mock_holder(set, &geometry, 1)->mode = MOCK_HEALTHY;
    ck_assert_int_eq(mock_read(set, &geometry, 0, 1), 0);
    mock_set_free(set);
}
END_TEST

START_TEST(a_moved_chunk_is_read_under_the_id_of_its_shards)
{
    struct mock_set *set = mock_set_new(4, 2, NULL);
    struct bh_geometry geometry;
    ck_assert_int_eq(mock_write(set, 40, &geometry), 0);
    Bh__Chunk chunk;
    bh_geometry_to_proto(&geometry, &chunk);
    chunk.stored_as = chunk.id;
    chunk.id += 1000;
    struct bh_geometry moved;
    ck_assert_int_eq(bh_geometry_from_proto(&moved, &chunk), 0);
    ck_assert_int_eq(mock_read(set, &moved, 0, 40), 0);
    mock_set_free(set);
}
END_TEST

START_TEST(rot_is_decoded_position_by_position)
{
    struct mock_set *set = mock_set_new(4, 2, NULL);
    g_autoptr(GRand) random = g_rand_new_with_seed(2);
    uint32_t failures = 0;
    for (int round = 0; round < 60; round++) {
        struct bh_geometry geometry;
        ck_assert_int_eq(mock_write(set, 37 + below(random, 4), &geometry), 0);
        uint32_t rotten[10] = {0};
        for (int i = 0; i < 14; i++) {
            uint32_t shard = below(random, 6);
            uint32_t position = below(random, 10);
            mock_rot_unit(set, &geometry, shard, position);
            rotten[position] |= 1U << shard;
        }
        for (int i = 0; i < 10; i++) {
            struct bh_stripe_range range = random_range(random, &geometry, 40);
            int expected = 0;
            for (uint32_t unit = range.first_unit; unit < range.first_unit + range.unit_count;
                 unit++) {
                if (rotten[unit % 10] >> unit / 10 & 1 && __builtin_popcount(rotten[unit % 10]) > 2)
                    expected = -EIO;
            }
            ck_assert_int_eq(mock_read_ranges(set, &range, 1, NULL), expected);
            failures += expected != 0;
        }
    }
    ck_assert(failures > 50 && failures < 550);
    mock_set_free(set);
}
END_TEST

START_TEST(decoding_reuses_the_units_that_were_wanted)
{
    struct mock_set *set = mock_set_new(4, 2, NULL);
    struct bh_geometry geometry;
    ck_assert_int_eq(mock_write(set, 1024, &geometry), 0);
    mock_holder(set, &geometry, 1)->mode = MOCK_DEAD;
    ck_assert_int_eq(mock_read(set, &geometry, 0, 1024), 0);
    ck_assert_uint_eq(units_read(set), 1024);
    mock_set_free(set);
}
END_TEST

/* More ranges than the window, and more to decode than the scratch holds, in each mode. */
START_TEST(many_ranges_around_two_bad_nodes)
{
    struct mock_set *set = mock_set_new(4, 2, NULL);
    g_autoptr(GRand) random = g_rand_new_with_seed((uint32_t)_i);
    struct bh_geometry geometries[12];
    for (uint32_t i = 0; i < 12; i++)
        ck_assert_int_eq(mock_write(set, i ? 1 + below(random, 60) : 1021, &geometries[i]), 0);
    struct bh_stripe_range ranges[400];
    for (uint32_t i = 0; i < 400; i++)
        ranges[i] = random_range(random, &geometries[i % 12], i % 120 ? 3 : 400);

    mock_new_fleet(set, &hedging);
    for (uint32_t shard = 0; shard < 2; shard++) {
        mock_holder(set, geometries, shard)->delay_ms = 1;
        mock_holder(set, geometries, shard)->mode = (enum mock_mode)_i;
    }
    ck_assert_int_eq(mock_read_ranges(set, ranges, 400, NULL), 0);
    ck_assert_int_eq(mock_read(set, geometries, 1, 1020), 0);
    mock_set_free(set);
}
END_TEST

START_TEST(a_misbehaving_node_is_not_believed)
{
    struct mock_set *set = mock_set_new(1, 1, NULL);
    struct bh_geometry geometry;
    ck_assert_int_eq(mock_write(set, 3, &geometry), 0);
    mock_new_fleet(set, NULL);
    set->nodes[0].mode = set->nodes[1].mode = (enum mock_mode)_i;
    ck_assert_int_eq(mock_read(set, &geometry, 0, 3), -EAGAIN);
    struct bh_geometry refused;
    ck_assert_int_eq(mock_write(set, 3, &refused), -EAGAIN);
    set->nodes[0].mode = set->nodes[1].mode = MOCK_HEALTHY;
    ck_assert_int_eq(mock_read(set, &geometry, 0, 3), 0);
    mock_set_free(set);
}
END_TEST

START_TEST(only_lasting_refusals_are_eio)
{
    static const int verdicts[][2] = {
        {BH_WIRE_NO_SHARD, -EIO},  {BH_WIRE_IO_ERROR, -EIO},     {BH_WIRE_BAD_CHECKSUM, -EIO},
        {BH_WIRE_DENIED, -EAGAIN}, {BH_WIRE_NO_TARGET, -EAGAIN}, {999, -EAGAIN},
    };
    struct mock_set *set = mock_set_new(1, 1, NULL);
    struct bh_geometry geometry;
    ck_assert_int_eq(mock_write(set, 3, &geometry), 0);
    for (size_t i = 0; i < G_N_ELEMENTS(verdicts); i++) {
        set->nodes[0].status = set->nodes[1].status = verdicts[i][0];
        ck_assert_int_eq(mock_read(set, &geometry, 0, 3), verdicts[i][1]);
    }
    geometry.slots[0] = 30;
    geometry.slots[1] = 31;
    ck_assert_int_eq(mock_read(set, &geometry, 0, 3), -EIO);
    geometry.group = 77;
    ck_assert_int_eq(mock_read(set, &geometry, 0, 3), -EAGAIN);
    mock_set_free(set);
}
END_TEST

START_TEST(a_stalled_node_is_asked_once)
{
    struct mock_set *set =
        mock_set_new(4, 2, &(struct bh_fleet_timing){300, NEVER_MS, NEVER_MS, 0});
    struct bh_geometry geometry;
    ck_assert_int_eq(mock_write(set, 64, &geometry), 0);
    struct mock_node *node = mock_holder(set, &geometry, 0);
    node->mode = MOCK_HUNG;
    for (int i = 0; i < 5; i++)
        ck_assert_int_eq(mock_read(set, &geometry, 0, 16), 0);
    ck_assert_uint_eq(node->requests, 2);

    /* It is not taken for dead: writes still use it, and its answer clears its name. */
    node->mode = MOCK_HEALTHY;
    struct bh_geometry wide;
    ck_assert_int_eq(mock_write(set, 1024, &wide), 0);
    uint32_t before = node->requests;
    ck_assert_int_eq(mock_read(set, &geometry, 0, 16), 0);
    ck_assert_uint_eq(node->requests, before + 1);
    mock_set_free(set);
}
END_TEST

START_TEST(a_node_that_lags_far_behind_the_others_is_read_around)
{
    /* The slow node is well inside the longest wait, so only the others' pace gives it away. */
    struct mock_set *set =
        mock_set_new(4, 2, &(struct bh_fleet_timing){4000, NEVER_MS, NEVER_MS, NEVER_MS});
    struct bh_geometry geometry;
    ck_assert_int_eq(mock_write(set, 64, &geometry), 0);
    ck_assert_int_eq(mock_read(set, &geometry, 0, 64), 0);
    struct mock_node *node = mock_holder(set, &geometry, 0);
    node->delay_ms = 1500;
    node->mode = MOCK_SLOW;
    uint32_t before = node->requests;
    for (int i = 0; i < 10; i++)
        ck_assert_int_eq(mock_read(set, &geometry, 0, 16), 0);
    ck_assert_uint_le(node->requests, before + 2);
    mock_set_free(set);
}
END_TEST

START_TEST(a_rebuilding_slot_is_no_loss_while_its_former_holder_may_have_it)
{
    /* Node 3 has left slot 3 to a newcomer on node 5, whose own slot is lost. */
    struct mock_set *set = mock_set_new(4, 2, NULL);
    set->targets[0][5].lost = true;
    mock_publish(set);
    struct bh_geometry geometry;
    ck_assert_int_eq(mock_write(set, 64, &geometry), 0);
    uint32_t moved = (uint32_t)((uint8_t *)memchr(geometry.slots, 3, 5) - geometry.slots);
    mock_drop_shard(set, &geometry, (moved + 1) % 5);
    mock_drop_shard(set, &geometry, (moved + 2) % 5);
    Bh__Rebuild rebuild = BH__REBUILD__INIT;
    Bh__Rebuild *rebuilds[] = {&rebuild};
    rebuild.slot = 3;
    rebuild.epoch = set->groups[0].fence_epoch = set->map.epoch + 1;
    rebuild.former_target = set->slots[0][3];
    set->slots[0][3] = set->slots[1][5] = set->targets[1][5].id = MOCK_NEWCOMER;
    set->groups[0].rebuilds = rebuilds;
    set->groups[0].n_rebuilds = 1;
    mock_publish(set);

    ck_assert_int_eq(mock_read(set, &geometry, 0, 64), 0);
    set->nodes[5].status = BH_WIRE_NO_TARGET;
    ck_assert_int_eq(mock_read(set, &geometry, 0, 64), 0);
    mock_drop_shard(set, &geometry, moved);
    ck_assert_int_eq(mock_read(set, &geometry, 0, 64), -EAGAIN);
    set->nodes[5].status = BH_WIRE_OK;
    set->nodes[3].status = BH_WIRE_STALE_MAP;
    ck_assert_int_eq(mock_read(set, &geometry, 0, 64), -EAGAIN);
    set->nodes[3].status = BH_WIRE_OK;
    ck_assert_int_eq(mock_read(set, &geometry, 0, 64), -EIO);
    mock_set_free(set);
}
END_TEST

START_TEST(a_failed_hedge_leaves_the_slow_way_open)
{
    struct mock_set *set = mock_set_new(4, 2, &hedging);
    struct bh_geometry geometry;
    ck_assert_int_eq(mock_write(set, 64, &geometry), 0);
    for (uint32_t i = 0; i < 6; i++)
        set->nodes[i].delay_ms = 150;
    mock_holder(set, &geometry, 0)->mode = MOCK_SLOW;
    for (uint32_t shard = 3; shard < 6; shard++)
        mock_drop_shard(set, &geometry, shard);
    ck_assert_int_eq(mock_read(set, &geometry, 0, 16), 0);
    for (uint32_t i = 0; i < 6; i++)
        set->nodes[i].mode = MOCK_SLOW;
    ck_assert_int_eq(mock_read(set, &geometry, 0, 48), 0);
    mock_set_free(set);
}
END_TEST

static bool third_time(void *context)
{
    return ++*(int *)context == 3;
}

START_TEST(silence_ends_in_a_timeout_or_a_cancel)
{
    struct mock_set *set = mock_set_new(2, 1, NULL);
    struct bh_geometry geometry;
    ck_assert_int_eq(mock_write(set, 16, &geometry), 0);
    set->nodes[0].mode = set->nodes[1].mode = MOCK_FROZEN;
    int asked = 0;
    struct bh_stripe_range range = {&geometry, 0, 16, NULL, NULL};
    ck_assert_int_eq(mock_read_ranges(set, &range, 1, &(struct bh_cancel){third_time, &asked}),
                     -EINTR);
    ck_assert_int_eq(asked, 3);

    /* The replies to the abandoned requests must not be taken for those of later ones. */
    set->nodes[0].mode = set->nodes[1].mode = MOCK_HEALTHY;
    ck_assert_int_eq(mock_read(set, &geometry, 3, 11), 0);

    mock_new_fleet(set, &(struct bh_fleet_timing){20, 100, NEVER_MS, NEVER_MS});
    set->nodes[0].mode = set->nodes[1].mode = MOCK_FROZEN;
    ck_assert_int_eq(mock_read(set, &geometry, 0, 16), -EAGAIN);
    mock_set_free(set);
}
END_TEST

struct worker {
    struct mock_set *set;
    uint32_t number;
};

static void *write_and_read(void *data)
{
    const struct worker *worker = data;
    g_autoptr(GRand) random = g_rand_new_with_seed(worker->number);
    for (uint32_t i = 1; i <= 3; i++) {
        struct bh_geometry geometry = {.chunk = worker->number * 10 + i,
                                       .units = 1 + below(random, 40)};
        bh_assert(mock_write_as(worker->set, &geometry, NULL) == 0);
        bh_assert(mock_read(worker->set, &geometry, 0, geometry.units) == 0);
    }
    return NULL;
}

START_TEST(more_threads_than_lanes_while_maps_change)
{
    struct mock_set *set = mock_set_new(2, 1, NULL);
    for (uint32_t i = 0; i < 3; i++) {
        set->nodes[i].delay_ms = 50;
        set->nodes[i].mode = MOCK_SLOW;
    }
    struct worker workers[80];
    GThread *threads[80];
    for (uint32_t i = 0; i < 80; i++) {
        workers[i] = (struct worker){set, i};
        threads[i] = g_thread_new("worker", write_and_read, &workers[i]);
    }
    for (uint32_t i = 0; i < 80; i++) {
        mock_publish(set);
        g_thread_join(threads[i]);
    }
    ck_assert_uint_le(set->nodes[0].connections, 64);
    mock_set_free(set);
}
END_TEST

void bh_unit_tests(TCase *tests)
{
    tcase_add_loop_test(tests, healthy_reads_fetch_only_what_is_wanted, 0, 7);
    tcase_add_test(tests, every_loss_pattern);
    tcase_add_test(tests, a_wary_read_of_a_vanished_chunk_does_not_wait_for_a_silent_node);
    tcase_add_test(tests, a_moved_chunk_is_read_under_the_id_of_its_shards);
    tcase_add_test(tests, rot_is_decoded_position_by_position);
    tcase_add_test(tests, decoding_reuses_the_units_that_were_wanted);
    tcase_add_loop_test(tests, many_ranges_around_two_bad_nodes, 0, MOCK_MODES);
    tcase_add_loop_test(tests, a_misbehaving_node_is_not_believed, MOCK_WRONG_NODE, MOCK_MODES);
    tcase_add_test(tests, only_lasting_refusals_are_eio);
    tcase_add_test(tests, a_stalled_node_is_asked_once);
    tcase_add_test(tests, a_node_that_lags_far_behind_the_others_is_read_around);
    tcase_add_test(tests, a_rebuilding_slot_is_no_loss_while_its_former_holder_may_have_it);
    tcase_add_test(tests, a_failed_hedge_leaves_the_slow_way_open);
    tcase_add_test(tests, silence_ends_in_a_timeout_or_a_cancel);
    tcase_add_test(tests, more_threads_than_lanes_while_maps_change);
}
