/* Whom the erase office orders to purge, and whose word it takes. */
#include "mds/realm/erase_state.h"
#include "tests/unit/mds/realm_fixture.h"
#include "tests/unit/unit.h"

#include <inttypes.h>

static uint64_t family;
static bool family_is_closed;

/* `confined_to` is the actor's tenant, and `key` what it attests, if anything. */
static int request_as(char *confined_to, Bh__EraseRequest__Verb verb, Bh__ErasureKey *key,
                      Bh__Reply *answer)
{
    g_autofree char *id = g_strdup_printf("%016" PRIx64, family);
    Bh__EraseRequest body = BH__ERASE_REQUEST__INIT;
    body.verb = verb;
    body.tenant = "t";
    body.volume = "v";
    body.id = id;
    body.confirm = "t/v";
    body.closed = family_is_closed;
    body.keys = &key;
    body.n_keys = key != NULL;
    Bh__Actor actor = BH__ACTOR__INIT;
    actor.tenant = confined_to;
    Bh__Request request = BH__REQUEST__INIT;
    request.actor = &actor;
    request.erase = &body;
    bh__reply__init(answer);
    return bh_erase_office.serve(&(struct bh_office_call){realm, &request, arena, answer, &error});
}

static Bh__EraseReply *ask(Bh__EraseRequest__Verb verb)
{
    Bh__Reply answer;
    ck_assert_msg(request_as("", verb, NULL, &answer) == 0, "%s", error.text);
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
    ck_assert_int_eq(delete_volume("deleted"), 0);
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

#define OUTCOME(name) BH__ERASURE_KEY__OUTCOME__##name

/* Returns what the realm then holds to be so. */
static Bh__ErasureKey__Outcome attest(Bh__ErasureKey__Outcome outcome)
{
    Bh__ErasureKey key = BH__ERASURE_KEY__INIT;
    key.reference = "v";
    key.outcome = outcome;
    Bh__Reply answer;
    ck_assert_int_eq(request_as("", BH__ERASE_REQUEST__VERB__ATTEST, &key, &answer), 0);
    return show()->keys[0]->outcome;
}

START_TEST(a_key_is_nobody_elses_until_it_is_settled)
{
    create_volume("w");
    family = create_volume("v");
    ask(BH__ERASE_REQUEST__VERB__START);
    ck_assert_int_eq(attest(OUTCOME(FAILED)), OUTCOME(FAILED));
    stop();
    start();
    g_tree_remove_all(realm->erasures->open); /* as two hours after the last place was verified */
    ck_assert_int_eq(ADMIN(VOLUME_ONBOARD, .tenant = "u", .name = "x", .set = "s", .key = "v"),
                     -EINVAL);
    ck_assert_int_eq(ADMIN(VOLUME_RESERVE_KEY, .tenant = "t", .name = "w", .key = "v"), -EINVAL);
    ck_assert_ptr_nonnull(strstr(error.text, "an erasure"));

    ck_assert_int_eq(attest(OUTCOME(ABSENT)), OUTCOME(ABSENT));
    ck_assert_int_eq(attest(OUTCOME(KEPT)), OUTCOME(ABSENT));
    ck_assert_int_eq(attest(OUTCOME(DESTROYED)), OUTCOME(DESTROYED));
    ck_assert_int_eq(attest(OUTCOME(ABSENT)), OUTCOME(DESTROYED));
    ck_assert_int_eq(ADMIN(VOLUME_RESERVE_KEY, .tenant = "t", .name = "w", .key = "v"), 0);
}

/* In memory only, since each real one would cost a store. */
static void open_erasures(const char *tenant, int count)
{
    for (int i = 0; i < count; i++) {
        struct bh_open_erasure *open = g_new(struct bh_open_erasure, 1);
        open->record = bh__erasure_record__unpack(NULL, 0, (const uint8_t *)"");
        open->record->tenant = g_strdup(tenant);
        open->record->family = (uint64_t)g_tree_nnodes(realm->erasures->open) + 1;
        open->nodes = g_hash_table_new(NULL, NULL);
        g_tree_insert(realm->erasures->open, &open->record->family, open);
    }
}

static int plan_as(char *confined_to)
{
    Bh__Reply answer;
    return request_as(confined_to, BH__ERASE_REQUEST__VERB__PLAN, NULL, &answer);
}

START_TEST(tenants_leave_room_for_others_to_erase)
{
    family = create_volume("v");
    open_erasures("other", BH_ERASURES_MAX_OPEN_OF_TENANT);
    open_erasures("t", BH_ERASURES_MAX_OPEN_OF_TENANT - 1);
    ck_assert_int_eq(plan_as("t"), 0);
    open_erasures("t", 1);
    ck_assert(plan_as("t") == -ENOSPC && plan_as("") == 0);

    g_tree_remove_all(realm->erasures->open);
    open_erasures("other", BH_ERASURES_MAX_OPEN - BH_ERASURES_KEPT_FOR_REALM);
    ck_assert(plan_as("t") == -ENOSPC && plan_as("") == 0);
    open_erasures("other", BH_ERASURES_KEPT_FOR_REALM);
    ck_assert_int_eq(plan_as(""), -ENOSPC);
}

static void check_refused_for(const char *reason)
{
    Bh__Reply answer;
    ck_assert_int_eq(plan_as(""), -EBUSY);
    ck_assert_int_eq(request_as("", BH__ERASE_REQUEST__VERB__START, NULL, &answer), -EBUSY);
    ck_assert_msg(strstr(error.text, reason) && strstr(error.text, "volume delete --snapshots"),
                  "%s", error.text);
}

START_TEST(a_key_that_another_volume_needs_is_not_erased)
{
    family = create_volume("v");
    ck_assert_int_eq(ADMIN(CLONE_BEGIN, .tenant = "t", .name = "c", .origin = "v", .snapshot = "s"),
                     0);
    check_refused_for("shares its key with c,");
    ck_assert_int_eq(ADMIN(CLONE_FINISH, .tenant = "t", .name = "c", .ids = ids_of("c")), 0);
    check_refused_for("shares its key with c,");
    ck_assert_int_eq(
        ADMIN(DELETE_FINISH, .tenant = "t", .name = "c", .ids = ids_of("c"), .snapshots = 1), 0);
    check_refused_for("c (deleted, but not gone)");
    ck_assert_int_eq(delete_volume("c"), 0);
    ck_assert_int_eq(ask(BH__ERASE_REQUEST__VERB__START)->erasures[0]->state,
                     BH__ERASURE__STATE__PENDING);
    ck_assert_int_eq(may_ask("n0", family), 1);
}

/* The realm's figures lag, so they cannot tell that no file is retained. */
START_TEST(a_write_once_volume_is_erased_only_on_its_familys_word)
{
    ck_assert_int_eq(ADMIN(VOLUME_CREATE, .tenant = "t", .name = "v", .set = "s", .key = "v",
                           .retention_sec = 1000),
                     0);
    family = reply.volumes[0]->family;
    ck_assert(ask(BH__ERASE_REQUEST__VERB__START)->erasures[0]->must_close);
    ck_assert_int_eq(may_ask("n0", family), 0);

    stop();
    ck_assert_int_eq(rename("families", "away"), 0);
    ck_assert_int_eq(mkdir("families", 0700), 0);
    start();
    ck_assert_int_eq(plan_as(""), -EPERM);
    ck_assert_int_eq(ADMIN(VOLUME_DELETE, .tenant = "t", .name = "v"), -EPERM);
    ck_assert_ptr_nonnull(strstr(error.text, "write-once and stopped"));
    stop();
    ck_assert_int_eq(rename("away", "families"), 0);
    start();

    family_is_closed = true;
    ck_assert(!ask(BH__ERASE_REQUEST__VERB__START)->erasures[0]->must_close);
    family_is_closed = false;
    ck_assert_uint_eq(ids_of("v").family, 0);
}

void bh_unit_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_test(tests, a_node_vouches_only_for_its_own_targets);
    tcase_add_test(tests, a_lost_target_keeps_it_pending_until_it_returns);
    tcase_add_test(tests, a_stray_drive_purges_only_what_was_erased);
    tcase_add_test(tests, a_key_is_nobody_elses_until_it_is_settled);
    tcase_add_test(tests, tenants_leave_room_for_others_to_erase);
    tcase_add_test(tests, a_key_that_another_volume_needs_is_not_erased);
    tcase_add_test(tests, a_write_once_volume_is_erased_only_on_its_familys_word);
}
