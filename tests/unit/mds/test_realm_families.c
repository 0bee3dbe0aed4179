/* Families of several volumes in a real realm. The tests speak for the family between the steps. */
#include "tests/unit/mds/realm_fixture.h"

#define STATE(name) BH__VOLUME_STATE__##name
#define GONE (-1)
#define ON(volume, what, ...) ADMIN(what, .tenant = "t", .name = volume, __VA_ARGS__)
/* A later step of a job, for the volume that has the name now. */
#define STEP(volume, what, ...) ON(volume, what, .ids = ids_of(volume), __VA_ARGS__)
#define BEGIN_CLONE(volume, ...)                                                                   \
    ON(volume, CLONE_BEGIN, .origin = "v", .snapshot = "s", __VA_ARGS__)
#define check_said(part) ck_assert_msg(strstr(error.text, part), "%s", error.text)
#define TOKEN "0123456789abcdef"
#define OTHER_TOKEN "1123456789abcdef"

static uint64_t family;

static int state_of(char *name)
{
    return ON(name, VOLUME_LIST) == 0 ? (int)reply.volumes[0]->state : GONE;
}

static void make_clone(char *name)
{
    ck_assert_int_eq(BEGIN_CLONE(name), 0);
    ck_assert_int_eq(STEP(name, CLONE_FINISH), 0);
}

static void restart(void)
{
    stop();
    start();
    for (int node = 0; node < 3; node++)
        report(node, "a");
}

static void set_up_family(void)
{
    set_up();
    family = create_volume("v");
}

START_TEST(each_step_of_a_clone_may_be_repeated)
{
    for (int round = 0; round < 2; round++) {
        ck_assert_int_eq(BEGIN_CLONE("c", .token = TOKEN), 0);
        const Bh__VolumeStatus *clone = reply.volumes[0];
        ck_assert(clone->state == STATE(CLONING) && clone->family == family);
        ck_assert(clone->id == BH_FIRST_VOLUME + 1 && clone->origin_id == BH_FIRST_VOLUME);
        restart();
    }
    ck_assert(ids_of("c").cloning);
    ck_assert_int_eq(ON("c", VOLUME_SET, .change = "protect"), -EBUSY);
    ck_assert_int_eq(ON("c", VOLUME_CREDENTIAL), -EBUSY);
    check_said("being cloned from v@s");
    for (int round = 0; round < 2; round++) {
        ck_assert_int_eq(STEP("c", CLONE_FINISH, .token = TOKEN), 0);
        ck_assert_int_eq(BEGIN_CLONE("c", .token = TOKEN), 0);
        ck_assert(reply.volumes[0]->state == STATE(READY) && reply.volumes[0]->family_volumes == 2);
        restart();
    }
    ck_assert_int_eq(BEGIN_CLONE("c", .token = OTHER_TOKEN), -EEXIST);
    ck_assert_int_eq(STEP("c", CLONE_CANCEL), 0);
    ck_assert_int_eq(state_of("c"), STATE(READY));

    ck_assert_int_eq(delete_volume("c"), 0);
    BEGIN_CLONE("c", .token = TOKEN);
    ck_assert_int_eq(state_of("c"), GONE);
}

START_TEST(two_clones_to_one_name_make_one_volume)
{
    ck_assert_int_eq(BEGIN_CLONE("c", .token = TOKEN), 0);
    uint64_t id = ids_of("c").volume;
    ck_assert_int_eq(ON("c", CLONE_BEGIN, .origin = "v", .snapshot = "other"), -EEXIST);
    check_said("being cloned from v@s");
    ck_assert_int_eq(ON("c", VOLUME_CREATE, .set = "s", .key = "k"), -EEXIST);
    ck_assert_int_eq(BEGIN_CLONE("c", .token = OTHER_TOKEN), 0);
    ck_assert_uint_eq(reply.volumes[0]->id, id);

    /* The family refuses the one and serves the other, so the record must outlast the refusal. */
    ck_assert_int_eq(STEP("c", CLONE_CANCEL, .token = TOKEN), 0);
    ck_assert_int_eq(state_of("c"), STATE(DELETING));
    ck_assert_int_eq(STEP("c", CLONE_FINISH, .token = OTHER_TOKEN), -ECANCELED);
    ck_assert_int_eq(STEP("c", DELETE_FINISH, .others = 1), 0);
    ck_assert_int_eq(state_of("c"), GONE);
}

START_TEST(a_deletion_overtakes_a_clone_whose_late_steps_spare_a_namesake)
{
    ck_assert_int_eq(BEGIN_CLONE("c"), 0);
    struct bh_volume_ids first = ids_of("c");
    ck_assert_int_eq(ON("c", DELETE_BEGIN), 0);
    ck_assert_int_eq(STEP("c", CLONE_FINISH), -ECANCELED);
    ck_assert_int_eq(BEGIN_CLONE("c"), -EEXIST);
    check_said("being deleted");
    ck_assert_int_eq(STEP("c", DELETE_FINISH, .others = 1), 0);

    ck_assert_int_eq(BEGIN_CLONE("c"), 0);
    ck_assert_uint_gt(ids_of("c").volume, first.volume);
    ck_assert_int_eq(ON("c", CLONE_FINISH, .ids = first), -ECANCELED);
    ck_assert_int_eq(ON("c", CLONE_CANCEL, .ids = first), 0);
    ck_assert_int_eq(ON("c", DELETE_BEGIN, .ids = first), -ENOENT);
    ck_assert_int_eq(ON("c", DELETE_FINISH, .ids = first), 0);
    ck_assert_int_eq(state_of("c"), STATE(CLONING));
}

START_TEST(a_clone_under_way_keeps_its_family_alive)
{
    ck_assert_int_eq(BEGIN_CLONE("c"), 0);
    ck_assert_int_eq(ON("v", DELETE_BEGIN, .with_snapshots = true), 0);
    ck_assert_int_eq(BEGIN_CLONE("late"), -EBUSY);
    ck_assert_int_eq(STEP("v", DELETE_FINISH), 0);
    restart();
    ck_assert_int_eq(state_of("v"), GONE);
    ck_assert_int_eq(may_ask("n0", family), 0);
    ck_assert_int_eq(BEGIN_CLONE("c"), 0);
    ck_assert_uint_eq(reply.volumes[0]->origin_id, reply.volumes[0]->id);
    ck_assert_int_eq(STEP("c", CLONE_FINISH), 0);
    ck_assert_int_eq(delete_volume("c"), 0);
    ck_assert_int_eq(may_ask("n0", family), 1);
}

START_TEST(the_last_record_goes_only_when_the_family_has_no_other_volume)
{
    make_clone("c");
    ck_assert(ON("v", DELETE_BEGIN) == 0 && ON("c", DELETE_BEGIN) == 0);
    ck_assert_int_eq(STEP("c", DELETE_FINISH), 0);
    ck_assert_int_eq(STEP("v", DELETE_FINISH, .others = 1), -EAGAIN);
    ck_assert_int_eq(may_ask("n0", family), 0);
    ck_assert_int_eq(STEP("v", DELETE_FINISH), 0);
    restart();
    ck_assert_int_eq(may_ask("n0", family), 1);
}

START_TEST(the_familys_word_outweighs_a_cancelled_deletion)
{
    ck_assert_int_eq(ON("v", DELETE_BEGIN), 0);
    restart();
    ck_assert_int_eq(state_of("v"), STATE(DELETING));
    ck_assert_int_eq(STEP("v", DELETE_CANCEL), 0);
    ck_assert_int_eq(state_of("v"), STATE(READY));
    ck_assert_int_eq(STEP("v", DELETE_FINISH, .snapshots = 1), 0);
    ck_assert_int_eq(STEP("v", DELETE_CANCEL), 0);
    ck_assert_int_eq(state_of("v"), STATE(DELETED));
}

START_TEST(snapshots_of_a_deleted_volume_keep_its_name_tenant_and_storageset)
{
    ck_assert_int_eq(ON("v", DELETE_BEGIN), 0);
    ck_assert_int_eq(STEP("v", DELETE_FINISH, .snapshots = 2), 0);
    restart();
    ck_assert(ADMIN(VOLUME_LIST) == 0 && reply.n_volumes == 0);
    ck_assert_int_eq(may_ask("n0", family), 0);
    ck_assert_int_eq(ON("v", VOLUME_CREATE, .set = "s", .key = "k"), -EEXIST);
    check_said("volume delete --snapshots");
    ck_assert_int_eq(ADMIN(TENANT_DELETE, .tenant = "t", .force = true), -EBUSY);
    check_said("tenant t still has t/v, which is deleted");
    ck_assert_int_eq(ADMIN(STORAGESET_DELETE, .name = "s", .force = true), -EBUSY);
    check_said("StorageSet s still has t/v, which is deleted");
    check_said("volume delete --snapshots");

    ck_assert_int_eq(ON("v", DELETE_BEGIN, .with_snapshots = true), 0);
    ck_assert_int_eq(STEP("v", DELETE_FINISH), 0);
    ck_assert_int_eq(ADMIN(TENANT_DELETE, .tenant = "t"), 0);
    ck_assert_int_eq(ADMIN(STORAGESET_DELETE, .name = "s"), 0);
}

START_TEST(a_clone_stays_in_its_tenant_and_brings_no_terms_of_its_own)
{
    ck_assert_int_eq(ADMIN(TENANT_CREATE, .tenant = "u"), 0);
    struct fields across = {VERB(CLONE_BEGIN),    "u",           "c",
                            .origin_tenant = "t", .origin = "v", .snapshot = "s"};
    ck_assert_int_eq(admin(&across), -EINVAL);
    check_said("stays in tenant t");
    struct bh_error when_present = error;
    across.tenant = "nobody";
    across.origin = "nothing";
    ck_assert_int_eq(admin(&across), -EINVAL);
    ck_assert_str_eq(error.text, when_present.text);
    ck_assert_int_eq(ADMIN(CLONE_BEGIN, .tenant = "u", .name = "c", .origin = "v", .snapshot = "s"),
                     -ENOENT);

    ck_assert_int_eq(BEGIN_CLONE("c", .quota_bytes = GIB), -EINVAL);
    ck_assert_int_eq(BEGIN_CLONE("c", .retention_sec = 1), -EINVAL);
    ck_assert_int_eq(BEGIN_CLONE("v"), -EEXIST);
    ck_assert(ADMIN(VOLUME_LIST) == 0 && reply.n_volumes == 1);
}

START_TEST(a_family_has_one_key_and_one_quota)
{
    make_clone("c");
    ck_assert_int_eq(ON("c", VOLUME_RESERVE_KEY, .key = "next"), 0);
    ck_assert_int_eq(ON("c", VOLUME_SET_KEY, .key = "next"), 0);
    ck_assert_ptr_nonnull(strstr(reply.warning, "shares its key with 1 other"));
    ck_assert_int_eq(ON("c", VOLUME_SET, .change = "quota_bytes", .quota_bytes = GIB), 0);
    ck_assert_ptr_nonnull(strstr(reply.warning, "shares its quota with 1 other"));
    ck_assert_int_eq(ON("c", VOLUME_SET, .change = "protect", .protect = true), 0);
    ck_assert_str_eq(reply.warning, "");

    ck_assert_int_eq(ON("v", VOLUME_LIST), 0);
    const Bh__VolumeStatus *origin = reply.volumes[0];
    ck_assert_str_eq(origin->key_reference, "next");
    ck_assert(origin->quota_bytes == GIB && !origin->protect);
    ck_assert_int_eq(delete_volume("v"), 0);
    restart();
    ck_assert_uint_eq(view.quota(realm, family).bytes, GIB);
    ck_assert_int_eq(ON("w", VOLUME_CREATE, .set = "s", .key = "v"), -EINVAL);
    check_said("t/c already uses that key");
}

static uint64_t volume_opened_by(uint64_t credential)
{
    bool revoked;
    struct bh_mount_name name = {.family = family, .credential = credential};
    return bh_realm_find_opened(realm, name, &revoked).volume;
}

START_TEST(each_volume_has_its_own_credentials)
{
    ck_assert_int_eq(ON("v", VOLUME_CREDENTIAL, .label = "host"), 0);
    make_clone("c");
    ck_assert(ON("c", CREDENTIAL_LIST) == 0 && reply.n_credentials == 0);
    ck_assert_int_eq(ON("c", VOLUME_CREDENTIAL, .label = "host"), 0);
    ck_assert_uint_eq(volume_opened_by(1), ids_of("v").volume);
    ck_assert_uint_eq(volume_opened_by(2), ids_of("c").volume);
    ck_assert_int_eq(ON("c", CREDENTIAL_REVOKE, .credential = 1), -ENOENT);

    ck_assert_int_eq(delete_volume("c"), 0);
    restart();
    make_clone("c");
    ck_assert_int_eq(ON("c", VOLUME_CREDENTIAL, .label = "host"), 0);
    ck_assert_uint_eq(reply.credentials[0]->id, 3);
    ck_assert_uint_eq(volume_opened_by(2), 0);
}

START_TEST(a_stopped_family_goes_when_all_its_volumes_are_given_up)
{
    make_clone("c");
    ck_assert_int_eq(ON("v", VOLUME_DELETE), -EBUSY);
    stop();
    ck_assert(rename("families", "away") == 0 && mkdir("families", 0700) == 0);
    start();
    report(0, "a");
    ck_assert_int_eq(BEGIN_CLONE("d"), -EBUSY);
    ck_assert_int_eq(ON("v", VOLUME_DELETE), 0);
    ck_assert_ptr_nonnull(strstr(reply.warning, "given up"));
    ck_assert_int_eq(may_ask("n0", family), 0);
    ck_assert_int_eq(ON("c", VOLUME_DELETE), 0);
    ck_assert_int_eq(may_ask("n0", family), 1);
    ck_assert_int_eq(state_of("v"), GONE);
}

START_TEST(the_nodes_of_its_storageset_hear_once_that_a_family_is_untidy)
{
    view.untidy(realm, family);
    view.untidy(realm, family);
    for (int node = 0; node < 3; node++) {
        report(node, "a");
        ck_assert(orders.n_untidy == 1 && orders.untidy[0] == family);
        report(node, "a");
        ck_assert_uint_eq(orders.n_untidy, 0);
    }
    report(3, "a");
    ck_assert_uint_eq(orders.n_untidy, 0);

    for (uint64_t more = 0; more <= BH_NODE_MAX_UNTIDY; more++)
        view.untidy(realm, family + more);
    report(0, "a");
    ck_assert_uint_eq(orders.n_untidy, BH_NODE_MAX_UNTIDY);
}

void bh_unit_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, set_up_family, tear_down);
    tcase_add_test(tests, each_step_of_a_clone_may_be_repeated);
    tcase_add_test(tests, two_clones_to_one_name_make_one_volume);
    tcase_add_test(tests, a_deletion_overtakes_a_clone_whose_late_steps_spare_a_namesake);
    tcase_add_test(tests, a_clone_under_way_keeps_its_family_alive);
    tcase_add_test(tests, the_last_record_goes_only_when_the_family_has_no_other_volume);
    tcase_add_test(tests, the_familys_word_outweighs_a_cancelled_deletion);
    tcase_add_test(tests, snapshots_of_a_deleted_volume_keep_its_name_tenant_and_storageset);
    tcase_add_test(tests, a_clone_stays_in_its_tenant_and_brings_no_terms_of_its_own);
    tcase_add_test(tests, a_family_has_one_key_and_one_quota);
    tcase_add_test(tests, each_volume_has_its_own_credentials);
    tcase_add_test(tests, a_stopped_family_goes_when_all_its_volumes_are_given_up);
    tcase_add_test(tests, the_nodes_of_its_storageset_hear_once_that_a_family_is_untidy);
}
