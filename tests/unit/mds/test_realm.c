/* The realm's rules and records. */
#include "common/capability.h"
#include "mds/store/store.h"
#include "tests/unit/mds/realm_fixture.h"

START_TEST(refuses_bad_names_and_storagesets)
{
    g_autofree char *too_long = g_strnfill(64, 'a');
    char *bad[] = {"", "A", "-a", ".", "..", "a/b", "a b", "a@b", "\xff", "a\n", too_long};
    for (size_t i = 0; i < G_N_ELEMENTS(bad); i++) {
        ck_assert_int_eq(ADMIN(TENANT_CREATE, .tenant = bad[i]), -EINVAL);
        ck_assert_int_eq(ADMIN(NODE_ADD, .name = bad[i]), -EINVAL);
        ck_assert_int_eq(
            ADMIN(VOLUME_CREATE, .tenant = "t", .name = bad[i], .set = "s", .key = "k"), -EINVAL);
    }
    ck_assert_int_eq(ADMIN(TENANT_CREATE, .tenant = too_long + 1), 0);
    ck_assert_int_eq(ADMIN(TENANT_CREATE, .tenant = "0a-_."), 0);

    static struct {
        struct fields fields;
        const char *cause;
    } cases[] = {
        {{.k = 6, .m = 6}, "unsafe"},
        {{.k = 2, .m = 1, .nodes = {"n0", "n1"}}, "at least 3 nodes"},
        {{.k = 1, .m = 1, .nodes = {"n0", "n0"}}, "twice"},
        {{.k = 1, .m = 1, .nodes = {"n0", "n9"}}, "no node n9"},
        {{.k = 1, .m = 1, .nodes = {"n0", "n3"}}, "never reported"},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        cases[i].fields.verb = VERB(STORAGESET_CREATE);
        cases[i].fields.name = "x";
        ck_assert_int_lt(admin(&cases[i].fields), 0);
        ck_assert_msg(strstr(error.text, cases[i].cause), "%s", error.text);
    }
    ck_assert_int_eq(ADMIN(STORAGESET_CREATE, .name = "x", .k = 1, .m = 1, .nodes = {"n0", "n1"}),
                     0);
    ck_assert_ptr_nonnull(strstr(reply.warning, "StorageSet s, so the two share a failure domain"));
}

START_TEST(keys_are_not_shared_and_deletes_refuse_what_is_in_use)
{
    uint64_t family = create_volume("v");
    ck_assert_int_eq(ADMIN(VOLUME_CREATE, .tenant = "t", .name = "w", .set = "s"), -EINVAL);
    ck_assert_int_eq(ADMIN(VOLUME_CREATE, .tenant = "t", .name = "w", .set = "s", .key = "v"),
                     -EINVAL);
    ck_assert_int_eq(
        ADMIN(VOLUME_CREATE, .tenant = "t", .name = "w", .set = "s", .key = "w", .cipher = 9),
        -EINVAL);
    ck_assert_int_eq(ADMIN(VOLUME_CREATE, .tenant = "t", .name = "v", .set = "s", .key = "w"),
                     -EEXIST);
    ck_assert_int_eq(ADMIN(TENANT_DELETE, .tenant = "t"), -EBUSY);
    ck_assert_int_eq(ADMIN(STORAGESET_DELETE, .name = "s"), -EBUSY);
    ck_assert_int_eq(ADMIN(NODE_DELETE, .name = "n0"), -EBUSY);
    ck_assert_int_eq(delete_volume("v"), 0);
    ck_assert_int_eq(ADMIN(TENANT_DELETE, .tenant = "t"), 0);
    ck_assert_int_eq(ADMIN(STORAGESET_DELETE, .name = "s"), 0);
    ck_assert_int_eq(may_ask("n0", family), 1);
    ck_assert_int_eq(ADMIN(NODE_DELETE, .name = "n0"), 0);
    stop();
    start();
    ck_assert_int_eq(ADMIN(STATUS), 0);
    ck_assert(reply.n_nodes == NODES - 1 && reply.n_storagesets == 0);
    ck_assert_int_eq(ADMIN(NODE_ADD, .name = "n0"), 0);
    ck_assert_uint_eq(reply.nodes[0]->id, NODES + 1);
}

START_TEST(a_retry_is_applied_once_even_after_a_restart)
{
    struct fields create = {VERB(VOLUME_CREATE), "t", "v", "s", "k", .token = "0123456789abcdef"};
    struct fields resize = {
        VERB(VOLUME_SET), "t", "v", .change = "quota_bytes", .token = "1123456789abcdef",
        .quota_bytes = 1};
    ck_assert_int_eq(admin(&create), 0);
    uint64_t family = reply.volumes[0]->family;
    ck_assert_int_eq(admin(&resize), 0);
    ck_assert_int_eq(
        ADMIN(VOLUME_SET, .tenant = "t", .name = "v", .change = "quota_bytes", .quota_bytes = 2),
        0);
    stop();
    start();
    ck_assert_int_eq(admin(&create), 0);
    ck_assert_uint_eq(reply.volumes[0]->family, family);
    ck_assert_int_eq(admin(&resize), 0);
    ck_assert_uint_eq(reply.volumes[0]->quota_bytes, 2);
    ck_assert_int_eq(delete_volume_as("v", "2123456789abcdef"), 0);
    uint64_t successor = create_volume("v");
    ck_assert_uint_eq(successor, family + 1);
    ck_assert_int_eq(delete_volume_as("v", "2123456789abcdef"), 0);
    ck_assert_uint_eq(ids_of("v").family, successor);
}

START_TEST(a_restart_keeps_the_map_and_the_space_and_raises_the_epoch)
{
    uint64_t family = create_volume("v");
    Bh__StorageMap *before = map_of(family);
    report(0, "a");
    uint64_t token = orders.sweep_token;
    size_t length;
    ck_assert_ptr_null(view.map(realm, family, before->epoch, &length));
    stop();
    start();
    Bh__StorageMap *after = map_of(family);
    ck_assert_uint_gt(after->epoch, before->epoch);
    after->epoch = before->epoch;
    uint8_t packed[2][1024];
    length = bh__storage_map__pack(before, packed[0]);
    ck_assert_uint_eq(bh__storage_map__pack(after, packed[1]), length);
    ck_assert_int_eq(memcmp(packed[0], packed[1], length), 0);
    bh__storage_map__free_unpacked(before, NULL);
    bh__storage_map__free_unpacked(after, NULL);
    Bh__Usage usage = BH__USAGE__INIT;
    view.space(realm, family, &usage);
    ck_assert(usage.capacity_bytes == 20 * GIB && usage.free_bytes == 16 * GIB);

    uint8_t secret[32], expected[32];
    struct bh_wire_capability capability;
    view.mint(realm, family, 1, 7, true, 0, (uint8_t *)&capability, secret);
    report(0, "a");
    ck_assert_uint_ne(orders.sweep_token, token);
    bh_capability_secret(&capability, orders.keys[0]->key.data, expected);
    ck_assert_mem_eq(secret, expected, 32);
    ck_assert(capability.family == family && capability.rights == BH_WIRE_MAY_READ);
    ck_assert_uint_eq(capability.key_generation, orders.keys[0]->generation);
}

START_TEST(a_node_is_down_once_closed_or_silent)
{
    uint64_t family = create_volume("v");
    ck_assert_uint_eq(bh_realm_advance(realm, 5999), 6000);
    uint64_t epoch = epoch_of(family);
    report(0, "a");
    report(1, "a");
    bh_realm_disconnected(realm, "n0", 99);
    ck_assert_int_eq(status_of_set()->state, BH__STORAGE_SET_STATUS__STATE__PROTECTED);
    ck_assert_uint_eq(epoch_of(family), epoch);
    bh_realm_advance(realm, 6000);
    ck_assert_uint_gt(epoch_of(family), epoch);
    ck_assert_int_eq(status_of_set()->state, BH__STORAGE_SET_STATUS__STATE__DEGRADED);
    bh_realm_disconnected(realm, "n0", 1);
    Bh__StorageMap *map = map_of(family);
    ck_assert(!map->nodes[0]->up && map->nodes[1]->up && !map->nodes[2]->up);
    bh__storage_map__free_unpacked(map, NULL);
    ck_assert_int_eq(status_of_set()->state, BH__STORAGE_SET_STATUS__STATE__UNAVAILABLE);
    ck_assert_uint_eq(bh_realm_advance(realm, 20000), UINT64_MAX);
}

START_TEST(a_new_target_takes_the_path_of_another_only_when_told_to)
{
    report(3, "ab");
    uint64_t last_target = realm->header->last_target;
    ck_assert_int_eq(report_as(3, 4, "127.0.0.1:1", "Abc", NULL), -ENOMEDIUM);
    ck_assert_ptr_nonnull(strstr(error.text, "--replace-targets"));
    report_template.trial = true;
    report(3, "Abc");
    ck_assert(orders.n_refusals == 3 && orders.n_keys == 0);
    ck_assert(orders.refusals[0][0] && !orders.refusals[1][0] && !orders.refusals[2][0]);
    ck_assert_uint_eq(realm->header->last_target, last_target);
    report_template.trial = false;

    /* In no group, yet remembered for as long as its path is in the node's config. */
    report_template.absent_paths = (char *[]){"a"};
    report_template.n_absent_paths = 1;
    report(3, "b");
    report_template.n_absent_paths = 0;
    stop();
    start();
    ck_assert_int_eq(report_as(3, 4, "127.0.0.1:1", "Ab", NULL), -ENOMEDIUM);
    report_template.replace_targets = true;
    report(3, "Ab");
    report_template.replace_targets = false;
    report(3, "Ab");
    ck_assert_int_eq(ADMIN(NODE_LIST, .name = "n3"), 0);
    ck_assert_uint_eq(reply.nodes[0]->n_targets, 2);
}

START_TEST(refuses_reports_that_would_mislead_it)
{
    ck_assert_int_eq(report_as(3, 9, "localhost:1", "a", "another realm id"), -EXDEV);
    ck_assert_int_eq(report_as(9, 9, "localhost:1", "a", NULL), -ENOENT);
    ck_assert_int_eq(report_as(3, 9, "localhost", "a", NULL), -EINVAL);
    ck_assert_int_eq(report_as(3, 9, "localhost:1", "aa", NULL), -EINVAL);
    ck_assert_int_eq(report_as(0, 9, "localhost:2", "z", NULL), -EBUSY);
    ck_assert_int_eq(may_ask("n3", create_volume("v")), -EAGAIN);
    ck_assert_int_eq(report_as(0, 9, "localhost:2", "a", (char *)reply.realm.data), 0);
}

START_TEST(only_a_tombstone_condemns_a_whole_family)
{
    uint64_t family = create_volume("v");
    report(3, "a");
    ck_assert_uint_eq(orders.n_keys, 0);
    ck_assert_int_eq(may_ask("n0", family), 0);
    ck_assert_int_eq(may_ask("n3", family), -EACCES);
    ck_assert_int_eq(may_ask("n0", family + 1), -ENOENT);
    ck_assert_int_eq(may_ask("n0", family + (1ULL << 32)), -EACCES);
    report(0, "a");
    uint64_t token = orders.sweep_token;
    ck_assert_int_eq(delete_volume("v"), 0);
    report(0, "a");
    ck_assert_uint_ne(orders.sweep_token, token);
    stop();
    start();
    ck_assert_int_eq(may_ask("n0", family), -EAGAIN);
    report(0, "a");
    ck_assert_int_eq(may_ask("n0", family), 1);
}

START_TEST(hints_reach_the_holders_and_overflow_into_a_sweep)
{
    uint64_t family = create_volume("v");
    uint8_t slots[] = {2, 0, 1};
    Bh__Chunk chunk = BH__CHUNK__INIT;
    chunk.id = 42;
    chunk.group = chunk.data_shards = 1;
    for (size_t count = 1; count <= 3; count++) {
        chunk.slots = (ProtobufCBinaryData){count, slots};
        ck_assert_int_eq(view.placed(realm, family, &chunk), count == 2);
    }
    chunk.slots.len = 2;
    view.chunk_died(realm, family, &chunk);
    Bh__StorageMap *map = map_of(family);
    for (int node = 0; node < 3; node++) {
        report(node, "a");
        ck_assert_uint_eq(orders.n_dead, orders.targets[0] != map->groups[0]->targets[1]);
        ck_assert(!orders.n_dead ||
                  (orders.dead[0]->family == family && orders.dead[0]->chunks[0] == 42));
    }
    uint64_t token = orders.sweep_token;
    chunk.slots.len = 3;
    chunk.data_shards = 2;
    for (int i = 0; i <= BH_NODE_MAX_HINTS; i++)
        view.chunk_died(realm, family, &chunk);
    report(2, "a");
    ck_assert(orders.dead[0]->n_chunks == BH_NODE_MAX_HINTS && orders.sweep_token != token);
    for (slots[2] = 0; slots[2] <= 3; slots[2]++)
        ck_assert_int_eq(view.placed(realm, family, &chunk), slots[2] == 1);
    slots[2] = 1;
    for (chunk.group = 0; chunk.group <= map->n_groups + 1; chunk.group += map->n_groups + 1)
        ck_assert(!view.placed(realm, family, &chunk));
    bh__storage_map__free_unpacked(map, NULL);
}

START_TEST(lists_come_in_pages_and_narrow_by_tenant)
{
    for (int i = 0; i < 1100; i++) {
        g_autofree char *name = g_strdup_printf("t%04d", i);
        Bh__TenantRecord tenant = BH__TENANT_RECORD__INIT;
        tenant.name = name;
        bh_records_put(realm, &tenant.base);
    }
    ck_assert_int_eq(bh_records_commit(realm, NULL), 0);
    ck_assert_int_eq(ADMIN(TENANT_LIST), 0);
    size_t first_page = reply.n_tenants;
    ck_assert_int_eq(ADMIN(TENANT_LIST, .after = reply.next), 0);
    ck_assert(reply.n_tenants > 0 && first_page + reply.n_tenants == 1101 && !reply.next[0]);
    create_volume("v");
    create_volume("v2");
    ck_assert_int_eq(ADMIN(VOLUME_CREATE, .tenant = "t0000", .name = "v", .set = "s",
                           .cipher = BH__CIPHER__NO_CIPHER),
                     0);
    ck_assert(ADMIN(VOLUME_LIST) == 0 && reply.n_volumes == 3);
    ck_assert(ADMIN(VOLUME_LIST, .tenant = "t") == 0 && reply.n_volumes == 2);
    ck_assert(ADMIN(VOLUME_LIST, .tenant = "t", .name = "v") == 0 && reply.n_volumes == 1);
    ck_assert(ADMIN(VOLUME_LIST, .tenant = "t0001") == 0 && reply.n_volumes == 0);
    ck_assert_int_eq(ADMIN(VOLUME_LIST, .tenant = "u"), -ENOENT);
}

START_TEST(a_stopped_store_refuses_changes_and_applies_none)
{
    uint64_t family = create_volume("v");
    bh_store_stop(realm->store, "a test");
    ck_assert_int_eq(delete_volume("v"), -EIO);
    ck_assert_int_eq(report_as(0, 1, "127.0.0.1:1", "b", NULL), -EIO);
    ck_assert_int_eq(may_ask("n0", family), 0);
    ck_assert_uint_eq(status_of_set()->lost_targets, 0);
}

static int open_with_record(const char *key, const char *value)
{
    struct bh_realm *other = NULL;
    ck_assert_int_eq(bh_store_erase("other"), 0);
    ck_assert_int_eq(bh_realm_open("other", false, bh_site_authority, &other, NULL), -ENOENT);
    ck_assert_int_eq(bh_realm_open("other", true, bh_site_authority, &other, NULL), 0);
    bh_store_put(other->store, BH_STORE_FAMILY_DB, (struct bh_slice){key, strlen(key)},
                 (struct bh_slice){value, strlen(value)});
    ck_assert_int_eq(bh_records_commit(other, NULL), 0);
    bh_realm_close(g_steal_pointer(&other));
    int status = bh_realm_open("other", true, bh_site_authority, &other, NULL);
    bh_realm_close(other);
    return status;
}

START_TEST(distrusts_its_stored_records)
{
    ck_assert_int_eq(open_with_record("Ta", "\n\1a"), 0);
    ck_assert_int_eq(open_with_record("Tb", "\n\1a"), -EBADMSG);
    ck_assert_int_eq(open_with_record("T/", "\n\1/"), -EBADMSG);
    ck_assert_int_eq(open_with_record("H", "\377"), -EBADMSG);
    ck_assert_int_eq(open_with_record("H", "\10\2"), -EPROTONOSUPPORT);
    /* Field 15 of the tenant, then of its default_qos. */
    ck_assert_int_eq(open_with_record("Ta", "\n\1a\170\1"), -EPROTONOSUPPORT);
    ck_assert_int_eq(open_with_record("Ta", "\n\1a\42\2\170\1"), -EPROTONOSUPPORT);
}

void bh_unit_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_test(tests, refuses_bad_names_and_storagesets);
    tcase_add_test(tests, keys_are_not_shared_and_deletes_refuse_what_is_in_use);
    tcase_add_test(tests, a_retry_is_applied_once_even_after_a_restart);
    tcase_add_test(tests, a_restart_keeps_the_map_and_the_space_and_raises_the_epoch);
    tcase_add_test(tests, a_node_is_down_once_closed_or_silent);
    tcase_add_test(tests, a_new_target_takes_the_path_of_another_only_when_told_to);
    tcase_add_test(tests, refuses_reports_that_would_mislead_it);
    tcase_add_test(tests, only_a_tombstone_condemns_a_whole_family);
    tcase_add_test(tests, hints_reach_the_holders_and_overflow_into_a_sweep);
    tcase_add_test(tests, lists_come_in_pages_and_narrow_by_tenant);
    tcase_add_test(tests, a_stopped_store_refuses_changes_and_applies_none);
    tcase_add_test(tests, distrusts_its_stored_records);
}
