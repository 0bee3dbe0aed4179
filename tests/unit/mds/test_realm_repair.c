/* Repair and the life of nodes, as nodes and admins see them. */
#include "tests/unit/mds/realm_fixture.h"

#define STATE(name) BH__STORAGE_SET_STATUS__STATE__##name
#define JOIN_ID "0123456789abcdef0123456789abcdef"

/* What each node reports; NULL while it is down. */
static const char *drives_of[NODES] = {"a", "a", "a", NULL};
static uint64_t clock_ms = 1000;

static const Bh__StorageSetRecord *record(void)
{
    return ((struct bh_storageset *)g_tree_lookup(realm->storagesets, "s"))->record;
}

static void run_for(int seconds)
{
    for (int second = 0; second < seconds; second++) {
        bh_realm_advance(realm, clock_ms += 1000);
        for (int node = 0; node < NODES; node++) {
            if (drives_of[node])
                report(node, drives_of[node]);
        }
    }
}

static void restart(void)
{
    stop();
    start();
    clock_ms = 1000;
}

/* The node claims this of every rebuild in its map, whoever's it is. */
static void claim(int node, uint64_t epoch_offset, uint64_t done_bytes, bool finished)
{
    report(node, drives_of[node]);
    const Bh__StorageMap *map = orders.maps[0]->map;
    Bh__RebuildReport **all = bh_arena_take(arena, record()->n_slots, sizeof(void *));
    report_template.rebuilds = all;
    for (size_t i = 0; i < map->n_groups; i++) {
        for (size_t j = 0; j < map->groups[i]->n_rebuilds; j++) {
            Bh__RebuildReport *each = bh_arena_message(arena, &bh__rebuild_report__descriptor);
            each->storageset = orders.maps[0]->storageset;
            each->group = map->groups[i]->id;
            each->slot = map->groups[i]->rebuilds[j]->slot;
            each->epoch = map->groups[i]->rebuilds[j]->epoch + epoch_offset;
            each->listed = true;
            each->total_bytes = 1000;
            each->done_bytes = done_bytes;
            each->finished = finished;
            all[report_template.n_rebuilds++] = each;
        }
    }
    report(node, drives_of[node]);
    report_template.n_rebuilds = 0;
}

static void finish_all(void)
{
    for (int round = 0; record()->n_rebuilds; round++) {
        ck_assert_int_lt(round, 50);
        if (drives_of[round % NODES])
            claim(round % NODES, 0, 1000, true);
    }
}

static void add_fourth_node(void)
{
    report(3, drives_of[3] = "a");
    ck_assert_int_eq(ADMIN(STORAGESET_ADD, .name = "s", .nodes = {"n3"}), 0);
}

static uint64_t target_of(char *node)
{
    ck_assert_int_eq(ADMIN(NODE_LIST, .name = node), 0);
    return reply.nodes[0]->targets[0]->id;
}

START_TEST(a_new_target_takes_over_and_only_its_own_word_ends_the_rebuild)
{
    uint32_t groups = status_of_set()->groups;
    uint64_t lost = target_of("n0");
    report(0, drives_of[0] = "b");
    const Bh__StorageMap *map = orders.maps[0]->map;
    uint64_t epoch = map->epoch;
    ck_assert(map->n_groups == groups && map->targets[0]->id == lost && map->targets[0]->lost);
    ck_assert(!map->targets[0]->given_up);
    for (size_t i = 0; i < groups; i++) {
        const Bh__StripeGroup *group = map->groups[i];
        ck_assert(group->n_rebuilds == 1 && group->fence_epoch == epoch && group->weight > 0);
        ck_assert(group->rebuilds[0]->epoch == epoch && group->rebuilds[0]->former_target == lost);
        ck_assert_uint_eq(group->targets[group->rebuilds[0]->slot], orders.targets[0]);
    }
    claim(0, 0, 0, false);
    run_for(10);
    claim(0, 0, 250, false);
    const Bh__StorageSetStatus *status = status_of_set();
    ck_assert(status->state == STATE(DEGRADED) && status->rebuilt_bytes == 250ULL * groups);
    ck_assert(status->rebuild_total_bytes == 1000ULL * groups && status->rebuild_left_sec == 31);

    restart();
    run_for(1);
    map = orders.maps[0]->map;
    ck_assert(map->epoch > epoch && map->groups[0]->rebuilds[0]->epoch == epoch);
    claim(1, 0, 1000, true);
    claim(0, 1, 1000, true);
    ck_assert_uint_eq(status_of_set()->rebuilding_slots, groups);
    claim(0, 0, 1000, true);
    map = orders.maps[0]->map;
    ck_assert(map->groups[0]->n_rebuilds == 0 && map->groups[0]->fence_epoch == epoch);
    ck_assert_int_eq(status_of_set()->state, STATE(PROTECTED));
    run_for(1);
    ck_assert_uint_ne(target_of("n0"), lost);
}

START_TEST(a_down_node_gets_its_grace_anew_after_a_restart_and_for_ever_in_maintenance)
{
    add_fourth_node();
    ck_assert_int_eq(ADMIN(STORAGESET_SET, .name = "s", .setting = "grace_sec=20"), 0);
    drives_of[0] = NULL;
    run_for(20);
    ck_assert_ptr_nonnull(strstr(status_of_set()->obstacle, "node n0 is down"));
    restart();
    run_for(20);
    ck_assert_int_eq(ADMIN(NODE_MAINTENANCE, .name = "n0", .on = true), 0);
    run_for(60);
    ck_assert_uint_eq(record()->n_rebuilds, 0);
    ck_assert_int_eq(ADMIN(NODE_MAINTENANCE, .name = "n0"), 0);
    ck_assert_uint_gt(record()->n_rebuilds, 0);
    finish_all();
    ck_assert_int_eq(status_of_set()->state, STATE(PROTECTED));

    /* It returns with nothing that counts, and is used again. */
    uint64_t target = target_of("n0");
    ck_assert_uint_eq(bh_model_target_slots(realm, NULL, target), 0);
    report(0, drives_of[0] = "a");
    ck_assert(bh_model_target_slots(realm, NULL, target) > 0 && record()->n_rebuilds == 0);
}

START_TEST(the_last_node_back_from_an_outage_is_not_rebuilt)
{
    add_fourth_node();
    ck_assert_int_eq(ADMIN(STORAGESET_SET, .name = "s", .setting = "grace_sec=1"), 0);
    bh_realm_advance(realm, clock_ms += 6000);
    bh_realm_advance(realm, clock_ms += 60000);
    run_for(8);
    ck_assert_uint_eq(record()->n_rebuilds, 0);
}

START_TEST(a_drain_needs_somewhere_to_go_and_ends_with_the_node_removed)
{
    ck_assert_int_eq(ADMIN(NODE_DRAIN, .name = "n0"), -ENOSPC);
    ck_assert_ptr_nonnull(strstr(error.text, "storageset add s"));
    ck_assert_int_eq(ADMIN(STORAGESET_REMOVE, .name = "s", .nodes = {"n0"}), -ENOSPC);
    uint64_t target = target_of("n0");
    ck_assert_int_eq(ADMIN(TARGET_DRAIN, .target = target), -ENOSPC);
    ck_assert_int_eq(ADMIN(TARGET_DELETE, .target = target), -EBUSY);
    report(3, drives_of[3] = "a");
    ck_assert_int_eq(ADMIN(STORAGESET_SET, .name = "s", .setting = "rebuilds_per_target=2"), 0);
    uint32_t groups = status_of_set()->groups;
    ck_assert_int_eq(ADMIN(NODE_REPLACE, .name = "n0", .nodes = {"n3"}), 0);
    ck_assert(status_of_set()->rebuilding_slots == 2 &&
              status_of_set()->waiting_slots == groups - 2);
    ck_assert_int_eq(ADMIN(NODE_DELETE, .name = "n0"), -EBUSY);
    finish_all();
    ck_assert(ADMIN(NODE_LIST, .name = "n0") == 0 && reply.nodes[0]->duty == BH__DUTY__DRAINED);
    ck_assert_int_eq(ADMIN(NODE_DELETE, .name = "n0"), 0);
    drives_of[0] = NULL;
    restart();
    run_for(1);
    const Bh__StorageSetStatus *status = status_of_set();
    ck_assert(status->state == STATE(PROTECTED) && status->n_nodes == 3 &&
              status->groups == groups);
}

START_TEST(a_spare_is_held_back_while_a_node_could_be_rebuilt_on_the_others)
{
    add_fourth_node();
    /* Other files take 2 GiB of each drive's 10, so the spare is 8. */
    ck_assert_uint_eq(status_of_set()->capacity_bytes, 32 * GIB / 3 * 2);
    ck_assert_uint_eq(status_of_set()->free_bytes, 16 * GIB);
    ck_assert_int_eq(ADMIN(STORAGESET_SET, .name = "s", .setting = "spare_targets=0"), 0);
    ck_assert_uint_eq(status_of_set()->capacity_bytes, 40 * GIB / 3 * 2);
    ck_assert_int_eq(ADMIN(STORAGESET_REMOVE, .name = "s", .nodes = {"n1"}), 0);
    ck_assert_uint_eq(status_of_set()->n_leaving_nodes, 1);
    finish_all();
    ck_assert(status_of_set()->n_nodes == 3 && status_of_set()->capacity_bytes == 20 * GIB);
}

START_TEST(the_check_counts_nodes_that_are_down_in_maintenance_or_rebuilding)
{
    ck_assert(ADMIN(NODE_CHECK, .name = "n1") == 0 && reply.verdict->safe);
    ck_assert_int_eq(ADMIN(NODE_MAINTENANCE, .name = "n0", .on = true), 0);
    ck_assert(ADMIN(NODE_CHECK, .name = "n0") == 0 && reply.verdict->safe);
    ck_assert(ADMIN(NODE_CHECK, .name = "n1") == 0 && !reply.verdict->safe);
    ck_assert_ptr_nonnull(strstr(reply.verdict->reason, "node n0"));
    ck_assert_int_eq(ADMIN(NODE_MAINTENANCE, .name = "n0"), 0);
    unsettled = true;
    report(0, "a");
    ck_assert(status_of_set()->unsettled_targets == 1 && reply.settling);
    ck_assert(ADMIN(NODE_CHECK, .name = "n1") == 0 && !reply.verdict->safe);
    unsettled = false;
    report(0, drives_of[0] = "b");
    uint64_t target = target_of("n1");
    ck_assert(ADMIN(TARGET_CHECK, .target = target) == 0 && !reply.verdict->safe);
    ck_assert_int_eq(ADMIN(TARGET_REPLACE, .target = target), -EBUSY);
    finish_all();
    ck_assert_int_eq(ADMIN(TARGET_REPLACE, .target = target), 0);
    report(1, "A");
    const Bh__StorageMap *map = orders.maps[0]->map;
    for (size_t i = 0; i < map->n_targets; i++)
        ck_assert_int_eq(map->targets[i]->given_up, map->targets[i]->id == target);
    bh_realm_disconnected(realm, "n2", 3);
    ck_assert(ADMIN(NODE_CHECK, .name = "n0") == 0 && !reply.verdict->safe);
    ck_assert(ADMIN(NODE_CHECK, .name = "n3") == 0 && reply.verdict->safe);
}

START_TEST(a_drive_that_slots_name_cannot_appear_on_another_node)
{
    add_fourth_node();
    bh_realm_disconnected(realm, "n0", 1);
    drives_of[0] = NULL;
    drives_from = 0;
    report_template.replace_targets = true;
    ck_assert_int_eq(report_as(3, 4, "127.0.0.1:1", "a", NULL), -EEXIST);
    ck_assert_ptr_nonnull(strstr(error.text, "holds data of node n0"));
    drives_from = -1;
    ck_assert_int_eq(ADMIN(NODE_DRAIN, .name = "n0"), 0);
    finish_all();
    drives_from = 0;
    report(3, "a");
}

START_TEST(damage_makes_stopping_unsafe_and_keeps_a_removed_target_untouched)
{
    uint64_t target = target_of("n0");
    ck_assert_int_eq(ADMIN(TARGET_DELETE, .target = target, .force = true), 0);
    add_fourth_node();
    finish_all();
    ck_assert(ADMIN(NODE_CHECK, .name = "n1") == 0 && reply.verdict->safe);
    damaged_shards = 2;
    report(3, "a");
    ck_assert_uint_eq(status_of_set()->damaged_shards, 2);
    ck_assert(ADMIN(NODE_CHECK, .name = "n1") == 0 && !reply.verdict->safe);
    ck_assert_int_eq(ADMIN(TARGET_RESUME, .target = target), -EBUSY);
    ck_assert_int_eq(ADMIN(TARGET_RESUME, .target = target, .force = true), 0);
}

START_TEST(racks_are_the_failure_domain)
{
    ck_assert_int_eq(ADMIN(NODE_SET, .name = "n0", .rack = "Row 1"), 0);
    report_template.rack = "Row 1";
    report(3, "a");
    ck_assert_int_eq(ADMIN(NODE_SET, .name = "n3", .rack = "other"), -EINVAL);
    struct fields create = {VERB(STORAGESET_CREATE), .name = "x", .k = 2, .m = 1,
                            .nodes = {"n0", "n1", "n3"}};
    ck_assert_int_eq(admin(&create), -EINVAL);
    ck_assert_ptr_nonnull(strstr(error.text, "needs 3 racks, and these nodes are in 2"));
    ck_assert_int_eq(ADMIN(STORAGESET_ADD, .name = "s", .nodes = {"n3"}), 0);
    ck_assert_uint_eq(bh_model_target_slots(realm, NULL, target_of("n0")) +
                          bh_model_target_slots(realm, NULL, target_of("n3")),
                      status_of_set()->groups);
    ck_assert_int_eq(ADMIN(NODE_DRAIN, .name = "n1"), -ENOSPC);
    ck_assert_int_eq(ADMIN(NODE_SET, .name = "n1", .rack = "Row 1"), 0);
    ck_assert_ptr_nonnull(strstr(reply.warning, "needs 3 racks and now spans 2"));
    ck_assert_ptr_nonnull(strstr(status_of_set()->obstacle, "two slots in one rack"));
}

START_TEST(a_token_works_once_for_its_node)
{
    struct fields join = {VERB(NODE_JOIN), .name = "new", .join_id = JOIN_ID,
                          .token = "0123456789abcdef"};
    ck_assert_int_eq(admin(&join), -EACCES);
    ck_assert_int_eq(ADMIN(NODE_TOKEN, .name = "new", .join_id = JOIN_ID), -EINVAL);
    ck_assert_int_eq(ADMIN(NODE_TOKEN, .name = "new", .join_id = JOIN_ID, .expires_sec = 600), 0);
    ck_assert_int_eq(ADMIN(NODE_JOIN, .name = "n0", .join_id = JOIN_ID), -EACCES);
    ck_assert_int_eq(ADMIN(NODE_JOIN, .name = "n0"), -EACCES);
    restart();
    ck_assert(admin(&join) == 0 && reply.certificate[0] && reply.n_nodes == 0);
    ck_assert(admin(&join) == 0 && reply.certificate[0]);
    join.token = "1123456789abcdef";
    ck_assert_int_eq(admin(&join), -EACCES);
}

START_TEST(refuses_bad_settings_whole)
{
    char *bad[] = {"grace_sec", "grace_sec=", "grace_sec=0", "grace_sec=-1",
                   "grace=5",   "=",          "\xff",        "rebuilds_per_target=65"};
    for (size_t i = 0; i < G_N_ELEMENTS(bad); i++)
        ck_assert_int_eq(ADMIN(STORAGESET_SET, .name = "s", .setting = bad[i]), -EINVAL);
    ck_assert_uint_eq(status_of_set()->grace_sec, 600);
}

void bh_unit_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_test(tests, a_new_target_takes_over_and_only_its_own_word_ends_the_rebuild);
    tcase_add_test(tests,
                   a_down_node_gets_its_grace_anew_after_a_restart_and_for_ever_in_maintenance);
    tcase_add_test(tests, the_last_node_back_from_an_outage_is_not_rebuilt);
    tcase_add_test(tests, a_drain_needs_somewhere_to_go_and_ends_with_the_node_removed);
    tcase_add_test(tests, a_spare_is_held_back_while_a_node_could_be_rebuilt_on_the_others);
    tcase_add_test(tests, the_check_counts_nodes_that_are_down_in_maintenance_or_rebuilding);
    tcase_add_test(tests, a_drive_that_slots_name_cannot_appear_on_another_node);
    tcase_add_test(tests, damage_makes_stopping_unsafe_and_keeps_a_removed_target_untouched);
    tcase_add_test(tests, racks_are_the_failure_domain);
    tcase_add_test(tests, a_token_works_once_for_its_node);
    tcase_add_test(tests, refuses_bad_settings_whole);
}
