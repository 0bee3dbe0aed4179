/* Whom the erase office orders to purge, and whose word it takes. */
#include "mds/realm/erase.h"
#include "tests/unit/mds/realm_fixture.h"
#include "tests/unit/unit.h"

#include <inttypes.h>

static uint64_t family;

static Bh__EraseReply *ask(Bh__EraseRequest__Verb verb)
{
    g_autofree char *id = g_strdup_printf("%016" PRIx64, family);
    Bh__EraseRequest body = BH__ERASE_REQUEST__INIT;
    body.verb = verb;
    body.tenant = "t";
    body.volume = "v";
    body.id = id;
    body.confirm = "t/v";
    Bh__Actor actor = BH__ACTOR__INIT;
    Bh__Request request = BH__REQUEST__INIT;
    request.actor = &actor;
    request.erase = &body;
    Bh__Reply answer = BH__REPLY__INIT;
    int status =
        bh_erase_office.serve(&(struct bh_office_call){realm, &request, arena, &answer, &error});
    ck_assert_msg(status == 0, "%s", error.text);
    return answer.erase;
}

static void begin(void)
{
    ck_assert_int_eq(ADMIN(VOLUME_CREATE, .tenant = "t", .name = "v", .set = "s",
                           .cipher = BH__CIPHER__NO_CIPHER),
                     0);
    family = reply.volumes[0]->family;
    ask(BH__ERASE_REQUEST__VERB__START);
}

static Bh__Erasure *show(void)
{
    return ask(BH__ERASE_REQUEST__VERB__SHOW)->erasures[0];
}

/* `node` says that the drive `letter` of `owner` is clean. */
static void vouch(int node, const char *drives, int owner, char letter)
{
    Bh__EraseFinding finding = BH__ERASE_FINDING__INIT;
    finding.family = family;
    finding.uuid = (ProtobufCBinaryData){16, (uint8_t[16]){letter, owner}};
    finding.clean = true;
    Bh__EraseReport found = BH__ERASE_REPORT__INIT;
    found.findings = (Bh__EraseFinding *[]){&finding};
    found.n_findings = 1;
    report_template.erasures = &found;
    report(node, drives);
    report_template.erasures = NULL;
}

START_TEST(a_node_vouches_only_for_its_own_targets)
{
    begin();
    vouch(0, "a", 1, 'a');
    ck_assert_uint_eq(orders.erasures->n_purge, 1);
    ck_assert_uint_eq(show()->unverified_places, 3);
    for (int node = 0; node < 3; node++)
        vouch(node, "a", node, 'a');
    ck_assert_int_eq(show()->state, BH__ERASURE__STATE__COMPLETE);

    stop();
    start();
    report(0, "a");
    ck_assert_uint_eq(orders.erasures->n_purge, 0);
    ck_assert_uint_eq(orders.erasures->n_barred, 1);
    ck_assert_uint_eq(orders.erasures->barred[0], family);
}

START_TEST(a_lost_target_keeps_it_pending_until_it_returns)
{
    begin();
    vouch(0, "a", 0, 'a');
    vouch(1, "a", 1, 'a');
    vouch(2, "b", 2, 'b');
    ck_assert_int_eq(show()->state, BH__ERASURE__STATE__PENDING);
    ck_assert_uint_eq(show()->n_waiting_for, 1);
    ck_assert_ptr_nonnull(strstr(show()->waiting_for[0], "of node n2"));
    ck_assert_ptr_nonnull(strstr(ask(BH__ERASE_REQUEST__VERB__CERTIFY)->certificate,
                                 "\"outstanding\":[{\"node\":\"n2\""));
    report(2, "ab");
    ck_assert_uint_eq(orders.erasures->n_purge, 1);
    vouch(2, "ab", 2, 'a');
    ck_assert_int_eq(show()->state, BH__ERASURE__STATE__COMPLETE);
}

START_TEST(a_stray_drive_purges_only_what_was_erased)
{
    uint64_t live = create_volume("live");
    uint64_t deleted = create_volume("deleted");
    ck_assert_int_eq(ADMIN(VOLUME_DELETE, .tenant = "t", .name = "deleted"), 0);
    begin();
    Bh__EraseReport found = BH__ERASE_REPORT__INIT;
    found.held = (uint64_t[]){live, deleted, family, family + 1};
    found.n_held = 4;
    report_template.erasures = &found;
    report(3, "a");
    report_template.erasures = NULL;
    ck_assert_uint_eq(orders.erasures->n_purge, 1);
    ck_assert_uint_eq(orders.erasures->purge[0], family);
}

void bh_unit_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_test(tests, a_node_vouches_only_for_its_own_targets);
    tcase_add_test(tests, a_lost_target_keeps_it_pending_until_it_returns);
    tcase_add_test(tests, a_stray_drive_purges_only_what_was_erased);
}
