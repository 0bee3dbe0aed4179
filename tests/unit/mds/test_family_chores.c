/* What a request about members must leave alone. */
#include "mds/family/pins.h"
#include "tests/unit/mds/stand_in_peer.h"
#include "tests/unit/mds/support_stepped.h"
#include "tests/unit/unit.h"

#define CLONE_VOLUME 7
#define LONG_AGO_SEC 1000

#define ORDER(VERB, ...)                                                                           \
    stepped_send(BH__REQUEST__BODY_MEMBERS,                                                        \
                 RIG_MESSAGE(MemberRequest, member_request,                                        \
                             .verb = BH__MEMBER_REQUEST__VERB__##VERB, __VA_ARGS__))
#define DO(...) (ORDER(__VA_ARGS__), stepped_await())

START_TEST(a_restored_volume_is_not_abandoned)
{
    stepped_head()->branch->record.last_used_sec = LONG_AGO_SEC;
    stepped.family->upkeep->record.held = true;
    ck_assert_uint_eq(DO(DELETE_VOLUME, .unused_since_sec = LONG_AGO_SEC)->error, EBUSY);
    stepped_send(BH__REQUEST__BODY_UPKEEP, RIG_MESSAGE(UpkeepRequest, upkeep_request,
                                                       .verb = BH__UPKEEP_REQUEST__VERB__RESUME));
    ck_assert(!stepped_await()->upkeep->held);
    ck_assert_uint_eq(DO(DELETE_VOLUME, .unused_since_sec = LONG_AGO_SEC)->error, EBUSY);
    ck_assert(stepped_head());
}
END_TEST

START_TEST(a_snapshot_evicts_no_silent_client_of_another_volume)
{
    struct bh_family *family = stepped.family;
    struct bh_family_setting *setting = (struct bh_family_setting *)family->setting;
    setting->lease_ms = STEPPED_ROUND_MS;
    struct bh_member *clone = bh_kin_clone(family, stepped_snapshot(stepped_head()), CLONE_VOLUME);
    stepped_writer(clone);
    for (int i = 0; i < 3; i++)
        stepped_round();
    bh_leases_created(stepped_head()->leases, stepped_writer(stepped_head())->id, BH_ROOT_INO);
    ck_assert_uint_eq(DO(SNAPSHOT, .name = "s")->error, 0);
    ck_assert_uint_eq(stepped_head()->clients.length, 0);
    ck_assert_uint_eq(clone->clients.length, 1);
}
END_TEST

void bh_unit_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, scratch_setup, scratch_teardown);
    tcase_add_checked_fixture(tests, stepped_start, stepped_stop);
    tcase_add_test(tests, a_restored_volume_is_not_abandoned);
    tcase_add_test(tests, a_snapshot_evicts_no_silent_client_of_another_volume);
}
