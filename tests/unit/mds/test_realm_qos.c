/* The rules for QoS settings, in a real realm. */
#include "common/size.h"
#include "mds/realm/flows.h"
#include "mds/realm/metering.h"
#include "mds/realm/qos.h"
#include "tests/unit/mds/realm_fixture.h"

#define M BH_MIB
#define TOKEN "0123456789abcdef"
/* `named` lists the fields that count even if they are 0. The request's own fields follow. */
#define ASK(what, volume, named, ...)                                                              \
    ask(VERB(what), volume, named, (Bh__AdminRequest){.tenant = "t", __VA_ARGS__})
#define SET(volume, field, value) ASK(VOLUME_SET, volume, #field, .field = (value))
#define TENANT_SETS(volume, field, value)                                                          \
    ASK(VOLUME_SET, volume, #field, .field = (value), .by_tenant = true)
#define STEP(volume, what, ...)                                                                    \
    ADMIN(what, .tenant = "t", .name = volume, .ids = ids_of(volume), __VA_ARGS__)
#define STATE(line) ADMIN(STORAGESET_SET, .name = "s", .setting = (line))
#define check_ok(call) ck_assert_msg((call) == 0, "%s", error.text)
#define check_refused(call, code, part)                                                            \
    ck_assert_msg((call) == -(code) && strstr(error.text, part), "%s", error.text)

static int ask(Bh__AdminRequest__Verb verb, char *volume, const char *named,
               Bh__AdminRequest request)
{
    request.base.descriptor = &bh__admin_request__descriptor;
    request.verb = verb;
    request.name = request.key_reference = volume;
    request.storageset = "s";
    request.origin_tenant = request.after = request.root_mode = "";
    request.origin_volume = request.origin_snapshot = "v";
    request.public_key = public_key;
    g_auto(GStrv) changes = g_strsplit(named, " ", 0);
    request.changes = changes;
    request.n_changes = g_strv_length(changes);
    bh__admin_reply__init(&reply);
    return bh_realm_admin(realm, &request, arena, &reply, &error);
}

static const Bh__VolumeStatus *shown(char *volume)
{
    check_ok(ADMIN(VOLUME_LIST, .tenant = "t", .name = volume));
    return reply.volumes[0];
}

static const Bh__VolumeRecord *record_of(const char *volume)
{
    return bh_model_volume(realm, "t", volume);
}

static void restart(void)
{
    stop();
    start();
}

static void set_up_volume(void)
{
    set_up();
    create_volume("v");
}

START_TEST(settings_are_well_formed_and_absent_by_default)
{
    check_refused(SET("v", max_bandwidth, M - 1), EINVAL, "give 1M or more");
    check_refused(SET("v", max_iops, 9), EINVAL, "max_iops of 9");
    check_refused(SET("v", max_metadata_ops, 9), EINVAL, "give 10 or more");
    check_refused(SET("v", weight, 1001), EINVAL, "from 1 to 1000");
    check_refused(SET("v", weight, (1ULL << 32) + 2), EINVAL, "from 1 to 1000");
    check_refused(STATE("bandwidth=0"), EINVAL, "too small");
    check_refused(STATE("iops=-1"), EINVAL, "whole number");
    check_refused(ASK(TENANT_SET, "", "default_max_iops", .default_max_iops = 9), EINVAL, "small");

    check_ok(STATE("iops=100") ?: SET("v", max_iops, 10) ?: SET("v", weight, 1000));
    check_refused(SET("v", min_iops, 11), EINVAL, "above max_iops of 10");
    check_ok(ASK(VOLUME_SET, "v", "min_iops max_iops", .min_iops = 50, .max_iops = 50));
    check_refused(SET("v", max_iops, 49), EINVAL, "min_iops of 50");
    check_ok(ASK(VOLUME_SET, "v", "protect", .max_iops = 70));
    restart();
    const Bh__Qos *qos = record_of("v")->qos;
    ck_assert(qos->min_iops == 50 && qos->max_iops == 50 && qos->weight == 1000);

    check_ok(ASK(VOLUME_SET, "v", "min_iops max_iops weight", .weight = 1) ?: STATE("iops=none"));
    ck_assert(!record_of("v")->qos && realm->qos_volumes == 0 && shown("v")->weight == 1);
    ck_assert_ptr_null(bh_model_storageset_of(realm, record_of("v")->family)->record->throughput);
}

START_TEST(guarantees_never_exceed_the_stated_throughput)
{
    check_refused(SET("v", min_metadata_ops, 1), EDQUOT, "storageset set s metadata_ops=N");
    check_ok(STATE("bandwidth=104857600") ?: SET("v", min_bandwidth, 60 * M));
    check_refused(SET("v", min_iops, 1), EDQUOT, "no stated iops");
    check_refused(ASK(VOLUME_CREATE, "w", "", .min_bandwidth = 40 * M + 1), EDQUOT, "only 40M");
    check_refused(ASK(VOLUME_CREATE, "w", "", .min_bandwidth = -50 * M), EDQUOT, "only 40M");
    check_refused(ASK(CLONE_BEGIN, "w", "", .min_bandwidth = 41 * M), EDQUOT, "only 40M");
    check_refused(ask(VERB(VOLUME_ONBOARD), "w", "",
                      (Bh__AdminRequest){.tenant = "new", .min_bandwidth = 41 * M}),
                  EDQUOT, "only 40M");
    ck_assert(!record_of("w") && !g_tree_lookup(realm->tenants, "new"));

    ProtobufCBinaryData token = {16, (uint8_t *)TOKEN};
    for (int round = 0; round < 2; round++) {
        check_ok(ASK(VOLUME_CREATE, "w", "", .min_bandwidth = 20 * M, .request_token = token));
        check_ok(ASK(VOLUME_ONBOARD, "x", "", .min_bandwidth = 10 * M));
        check_ok(ASK(CLONE_BEGIN, "c", "", .min_bandwidth = 10 * M));
        check_ok(SET("v", min_bandwidth, 60 * M));
        restart();
        ck_assert_uint_eq(status_of_set()->guaranteed_bandwidth, 100 * M);
    }
    check_refused(ASK(VOLUME_ONBOARD, "x", "min_bandwidth"), EEXIST, "another setting");
    check_ok(ASK(VOLUME_ONBOARD, "x", ""));
    check_refused(STATE("bandwidth=104857599"), EBUSY, "such as t/v");
    check_refused(STATE("bandwidth=none"), EBUSY, "100M");
    ck_assert_uint_eq(status_of_set()->bandwidth, 100 * M);

    check_ok(ADMIN(STORAGESET_CREATE, .name = "z", .k = 1, .m = 1, .nodes = {"n0", "n1"},
                   .setting = "iops=10"));
    ck_assert(reply.storagesets[0]->iops == 10 && !reply.storagesets[0]->guaranteed_bandwidth);
}

START_TEST(a_guarantee_lasts_until_the_deletion_is_done_and_no_restore_brings_it_back)
{
    check_ok(STATE("iops=100"));
    check_ok(ASK(VOLUME_CREATE, "w", "", .min_iops = 100, .max_iops = 200));
    check_ok(STEP("w", DELETE_BEGIN));
    check_refused(SET("v", min_iops, 1), EDQUOT, "only 0");
    check_ok(STEP("w", DELETE_CANCEL));
    ck_assert_uint_eq(shown("w")->min_iops, 100);

    check_ok(STEP("w", DELETE_BEGIN) ?: STEP("w", DELETE_FINISH, .snapshots = 1));
    check_refused(SET("w", min_iops, 1), EINVAL, "is deleted");
    check_ok(SET("v", min_iops, 100) ?: STEP("w", DELETE_CANCEL, .on = true));
    const Bh__VolumeStatus *back = shown("w");
    ck_assert(back->state == BH__VOLUME_STATE__READY && !back->min_iops && back->max_iops == 200);

    check_ok(delete_volume("v") ?: delete_volume("w"));
    ck_assert(status_of_set()->guaranteed_iops == 0 && realm->qos_volumes == 0);
}

START_TEST(a_tenant_stays_within_the_allowance)
{
    check_ok(STATE("iops=100"));
    check_refused(TENANT_SETS("v", min_iops, 1), EACCES, "ask a realm admin");
    check_refused(TENANT_SETS("v", weight, 2), EACCES, "ask a realm admin");
    check_ok(TENANT_SETS("v", max_iops, 500) ?: TENANT_SETS("v", max_iops, 0));

    check_ok(SET("v", max_iops, 80) ?: SET("v", min_iops, 50) ?: SET("v", weight, 5));
    check_ok(TENANT_SETS("v", min_iops, 0) ?: TENANT_SETS("v", max_iops, 10));
    check_ok(TENANT_SETS("v", weight, 1));
    restart();
    check_refused(TENANT_SETS("v", max_iops, 0), EACCES, "max_iops of 80");
    check_refused(TENANT_SETS("v", max_iops, 81), EACCES, "max_iops of 80");
    check_refused(TENANT_SETS("v", weight, 6), EACCES, "one of 5");
    check_ok(TENANT_SETS("v", max_iops, 80) ?: TENANT_SETS("v", weight, 5));
    check_refused(TENANT_SETS("v", min_iops, 51), EACCES, "min_iops of 50");

    /* What it gave up may have gone to another, of whom it learns nothing. */
    check_ok(ASK(VOLUME_CREATE, "w", "", .min_iops = 70));
    check_refused(TENANT_SETS("v", min_iops, 50), EDQUOT, "ask a realm admin");
    ck_assert_ptr_null(strpbrk(error.text, "0123456789"));
    check_ok(TENANT_SETS("v", min_iops, 30) ?: SET("v", max_iops, 40));
    ck_assert_uint_eq(shown("v")->allowance->min_iops, 40);
}

START_TEST(neither_a_clone_nor_a_new_volume_escapes_a_cap)
{
    check_ok(STATE("iops=100") ?: SET("v", min_iops, 50) ?: SET("v", weight, 9));
    check_ok(SET("v", max_iops, 80) ?: SET("v", max_bandwidth, 9 * M));
    check_ok(TENANT_SETS("v", max_iops, 60));
    check_ok(ASK(TENANT_SET, "", "default_max_bandwidth", .default_max_bandwidth = 5 * M));
    ck_assert_uint_eq(shown("v")->max_bandwidth, 9 * M);
    restart();

    check_refused(ASK(CLONE_BEGIN, "c", "max_iops", .by_tenant = true), EACCES, "of 80");
    check_refused(ASK(CLONE_BEGIN, "c", "", .min_iops = 1, .by_tenant = true), EACCES, "min_iops");
    check_ok(ASK(CLONE_BEGIN, "c", "", .by_tenant = true));
    const Bh__VolumeStatus *clone = shown("c");
    ck_assert(clone->max_iops == 60 && clone->allowance->max_iops == 80);
    ck_assert(clone->max_bandwidth == 5 * M && !clone->min_iops && clone->weight == 1);

    const Bh__AdminRequest__Verb verbs[] = {VERB(VOLUME_CREATE), VERB(VOLUME_ONBOARD)};
    for (size_t i = 0; i < G_N_ELEMENTS(verbs); i++) {
        char *name = i ? "x" : "w";
        Bh__AdminRequest request = {.tenant = "t", .by_tenant = true};
        check_refused(ask(verbs[i], name, "max_bandwidth", request), EACCES, "of 5M");
        check_ok(ask(verbs[i], name, "", request));
        ck_assert_uint_eq(shown(name)->max_bandwidth, 5 * M);
    }
    check_ok(ASK(VOLUME_CREATE, "free", "max_bandwidth"));
    ck_assert(!bh_volume_has_qos(record_of("free")));
}

START_TEST(the_capability_of_a_volume_that_is_gone_gets_the_least_caps)
{
    Bh__FlowUse use = BH__FLOW_USE__INIT;
    use.family = record_of("v")->family;
    use.volume = record_of("v")->volume;
    Bh__QosReport news = BH__QOS_REPORT__INIT;
    news.n_flows = 1;
    news.flows = (Bh__FlowUse *[]){&use};
    const Bh__StorageSetRecord *set = bh_model_storageset_of(realm, use.family)->record;
    const struct bh_node *node = g_tree_lookup(realm->nodes, "n0");
    double nodes = (double)set->n_nodes;
    ck_assert_uint_eq(bh_realm_qos_orders(realm, node, &news, arena)->n_allotments, 0);

    check_ok(delete_volume("v"));
    const Bh__QosOrders *given = bh_realm_qos_orders(realm, node, &news, arena);
    ck_assert_uint_eq(given->n_allotments, 1);
    ck_assert_double_eq_tol(given->allotments[0]->rates[0] * nodes, M, 1);
}

/* The count stands in for thousands of volumes. */
START_TEST(only_so_many_volumes_have_settings_and_tenants_cannot_use_them_up)
{
    create_volume("w");
    realm->qos_volumes = BH_REALM_MAX_QOS_VOLUMES - 1;
    check_refused(TENANT_SETS("v", max_iops, 10), EDQUOT, "no room");
    check_ok(SET("v", max_iops, 20) ?: TENANT_SETS("v", max_iops, 10));
    check_refused(SET("w", weight, 2), EDQUOT, "at most 16384");
    check_refused(ASK(CLONE_BEGIN, "c", ""), EDQUOT, "at most 16384");
    check_ok(SET("w", weight, 1) ?: SET("v", max_iops, 0) ?: SET("w", weight, 2));
}

START_TEST(the_model_takes_no_record_that_breaks_a_rule)
{
    check_ok(STATE("iops=100") ?: SET("v", min_iops, 50));
    Bh__Qos bad[] = {BH__QOS__INIT, BH__QOS__INIT, BH__QOS__INIT, BH__QOS__INIT};
    bad[0].min_iops = 101;
    bad[1].max_bandwidth = 1;
    bad[2].weight = 1001;
    bad[3].min_iops = 1 + (bad[3].max_iops = 10);
    Bh__VolumeRecord volumes[G_N_ELEMENTS(bad) + 1];
    const ProtobufCMessage *records[G_N_ELEMENTS(volumes) + 2];
    size_t count = 0;
    for (; count < G_N_ELEMENTS(volumes); count++) {
        volumes[count] = *record_of("v");
        if (count < G_N_ELEMENTS(bad))
            volumes[count].qos = &bad[count];
        else
            volumes[count].allowance = &bad[1];
        records[count] = &volumes[count].base;
    }
    Bh__StorageSetRecord set = *bh_model_storageset_of(realm, volumes[0].family)->record;
    set.throughput = NULL;
    records[count++] = &set.base;
    Bh__TenantRecord tenant = BH__TENANT_RECORD__INIT;
    tenant.name = "t";
    tenant.default_qos = &bad[1];
    records[count++] = &tenant.base;
    for (size_t i = 0; i < count; i++) {
        g_autofree uint8_t *packed = g_malloc(protobuf_c_message_get_packed_size(records[i]));
        size_t length = protobuf_c_message_pack(records[i], packed);
        ProtobufCMessage *loaded =
            protobuf_c_message_unpack(records[i]->descriptor, NULL, length, packed);
        ck_assert_msg(!bh_model_put(realm, loaded), "record %zu", i);
    }
    ck_assert_uint_eq(status_of_set()->guaranteed_iops, 50);
}

START_TEST(a_clone_after_a_restore_has_a_flow_of_its_own)
{
    Bh__FamilyRecord family = *bh_model_ledger(realm, record_of("v")->family)->record;
    family.last_volume = UINT64_C(100) * (BH_WIRE_FIRST_CLASS - 1) - 1;
    ck_assert_uint_eq(bh_flow_volume(family.last_volume + 1), record_of("v")->volume);
    bh_records_put(realm, &family.base);
    check_ok(bh_records_commit(realm, &error) ?: ASK(CLONE_BEGIN, "c", "", .max_metadata_ops = 50));

    Bh__QosReport qos = BH__QOS_REPORT__INIT;
    const Bh__QosOrders *given = bh_realm_qos_orders(realm, NULL, &qos, arena);
    ck_assert_uint_eq(given->n_limits, 1);
    struct bh_flow_id id = {given->limits[0]->family, given->limits[0]->volume};
    ck_assert(!bh_flow_is_background(id) && bh_volume_of_flow(realm, id) == record_of("c"));
    ck_assert(bh_realm_metering_knows(realm, id.family, id.volume));
}
END_TEST

void bh_unit_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, set_up_volume, tear_down);
    tcase_add_test(tests, settings_are_well_formed_and_absent_by_default);
    tcase_add_test(tests, guarantees_never_exceed_the_stated_throughput);
    tcase_add_test(tests,
                   a_guarantee_lasts_until_the_deletion_is_done_and_no_restore_brings_it_back);
    tcase_add_test(tests, a_tenant_stays_within_the_allowance);
    tcase_add_test(tests, neither_a_clone_nor_a_new_volume_escapes_a_cap);
    tcase_add_test(tests, the_capability_of_a_volume_that_is_gone_gets_the_least_caps);
    tcase_add_test(tests, only_so_many_volumes_have_settings_and_tenants_cannot_use_them_up);
    tcase_add_test(tests, the_model_takes_no_record_that_breaks_a_rule);
    tcase_add_test(tests, a_clone_after_a_restore_has_a_flow_of_its_own);
}
