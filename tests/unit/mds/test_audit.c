/* The audit office on a real store, and the rations. tests/unit/cli checks the verifier. */
#include "common/clock.h"
#include "mds/realm/audit_log.h"
#include "mds/store/store.h"
#include "tests/unit/mds/realm_fixture.h"

#include <sodium.h>

#define AUDIT(name) BH__AUDIT_REQUEST__VERB__##name
#define ACTOR(...) (&(Bh__Actor){PROTOBUF_C_MESSAGE_INIT(&bh__actor__descriptor), __VA_ARGS__})
#define ROOT ACTOR("admin:root", BH__ROLE__REALM_ADMIN, "", "", "::1")
#define ADMIN_OF(tenant) ACTOR("user:of-" tenant, BH__ROLE__TENANT_ADMIN, tenant, "", "::1")

static Bh__Reply answer;

/* As the realm's thread does. */
static int serve(Bh__Request *request)
{
    bh__reply__init(&answer);
    bh__admin_reply__init(&reply);
    bh_realm_audit_begin(realm, request);
    int status = bh_realm_audit_admit(realm, &error);
    if (status == 0 && request->body_case == BH__REQUEST__BODY_ADMIN)
        status = bh_realm_admin(realm, request->admin, arena, &reply, &error);
    else if (status == 0)
        status =
            bh_audit_office.serve(&(struct bh_office_call){realm, request, arena, &answer, &error});
    bh_realm_audit_end(realm, status, &error);
    ck_assert_uint_eq(bh_store_pending_bytes(realm->store), 0);
    return status;
}

static int administer(Bh__Actor *actor, Bh__AdminRequest *body)
{
    Bh__Request request = BH__REQUEST__INIT;
    request.actor = actor;
    request.body_case = BH__REQUEST__BODY_ADMIN;
    request.admin = body;
    return serve(&request);
}

static Bh__AdminRequest *about(Bh__AdminRequest__Verb verb, char *tenant)
{
    Bh__AdminRequest *body = bh_arena_message(arena, &bh__admin_request__descriptor);
    body->verb = verb;
    body->tenant = tenant;
    return body;
}

static int ask(Bh__Actor *actor, Bh__AuditRequest *body)
{
    Bh__Request request = BH__REQUEST__INIT;
    request.actor = actor;
    request.body_case = BH__REQUEST__BODY_AUDIT;
    request.audit = body;
    return serve(&request);
}

static Bh__AuditRequest *reading(Bh__AuditRequest__Verb verb, char *tenant)
{
    Bh__AuditRequest *body = bh_arena_message(arena, &bh__audit_request__descriptor);
    body->verb = verb;
    body->tenant = tenant;
    return body;
}

/* In pages of three. Checks the signatures and the chain. */
static char *export_of(char *tenant)
{
    GString *text = g_string_new("");
    Bh__AuditRequest *body = reading(AUDIT(EXPORT), tenant);
    body->limit = 3;
    uint8_t hash[BH_AUDIT_HASH_BYTES];
    size_t count = 0;
    do {
        ck_assert_int_eq(ask(ROOT, body), 0);
        for (size_t i = 0; i < answer.audit->n_lines; i++, count++) {
            const char *line = answer.audit->lines[i];
            ck_assert(
                bh_audit_line_is_signed(line, strlen(line), realm->audit->state->public_key.data));
            g_autofree char *prev = g_strndup(g_strrstr(line, "\"prev\":\"") + 8, 64);
            g_autofree char *expected = count ? bh_audit_hex(hash, sizeof hash) : g_strdup(prev);
            ck_assert_str_eq(prev, expected);
            if (count)
                bh_audit_line_hash(line, strlen(line), hash);
            else
                ck_assert(bh_audit_unhex(prev, hash, sizeof hash));
            g_string_append_printf(text, "%s\n", line);
        }
        body->after = answer.audit->next;
    } while (body->after[0]);
    return bh_arena_keep(arena, g_string_free(text, FALSE));
}

static int count_in(const char *text, const char *part)
{
    int count = 0;
    for (; (text = strstr(text, part)); text++)
        count++;
    return count;
}

static Bh__AuditEvent *event_of(Bh__Actor *actor, char *action, char *tenant, char *refusal)
{
    Bh__AuditEvent *event = bh_arena_message(arena, &bh__audit_event__descriptor);
    event->actor = actor;
    event->action = action;
    event->tenant = tenant;
    event->refusal = refusal;
    return event;
}

static void deliver(uint64_t sender, uint64_t batch, Bh__AuditEvent *event)
{
    Bh__AuditRequest *body = reading(AUDIT(APPEND), "");
    body->sender = sender;
    body->batch = batch;
    body->events = &event;
    body->n_events = 1;
    ck_assert_int_eq(ask(ACTOR("mds:m", 0, "", "", ""), body), 0);
}

START_TEST(a_change_and_its_record_share_a_commit_and_a_repeat_adds_none)
{
    Bh__AdminRequest *create = about(VERB(TENANT_CREATE), "acme");
    create->request_token = (ProtobufCBinaryData){16, (uint8_t *)"0123456789abcdef"};
    create->quota_bytes = 77;
    uint64_t before = bh_store_position(realm->store).index;
    ck_assert_int_eq(administer(ROOT, create), 0);
    ck_assert_int_eq(administer(ROOT, create), 0);
    ck_assert_int_eq(administer(ROOT, about(VERB(TENANT_LIST), "")), 0);
    ck_assert_uint_eq(bh_store_position(realm->store).index, before + 1);
    ck_assert_int_eq(administer(ROOT, about(VERB(TENANT_CREATE), "acme")), -EEXIST);
    char *text = export_of("acme");
    ck_assert_int_eq(count_in(text, "\"seq\""), 2);
    ck_assert_int_eq(count_in(text, "\"quota_bytes\":\"77\""), 1);
    ck_assert_int_eq(count_in(text, "\"refusal\":\"tenant acme already exists"), 1);
}

START_TEST(no_secret_is_recorded_and_any_text_stays_one_bounded_line)
{
    Bh__AdminRequest *request = about(VERB(VOLUME_CREATE), "t");
    request->name = "a\n\"}\xff\xe2\x80\xa8";
    request->key_reference = "pkcs11:object=k?PIN-value=hunter2";
    request->join_id = "hunter2";
    ck_assert_int_lt(administer(ROOT, request), 0);
    char *huge = bh_arena_keep(arena, g_strnfill(1 << 20, '\x01'));
    Bh__AuditEvent *event = event_of(ACTOR(huge, 99, "t", huge, huge), huge, huge, huge);
    event->subject = event->volume = huge;
    event->details = (char *[]){"bare", "bare=again", huge, huge};
    event->n_details = 4;
    event->time_ms = INT64_MAX;
    deliver(1, 1, event);
    char *text = export_of("t");
    ck_assert(g_str_is_ascii(text) && !strstr(text, "hunter2"));
    ck_assert_int_eq(count_in(text, "\n"), 4);
    ck_assert_int_eq(count_in(text, "\"bare\":\",again\""), 1);
}

START_TEST(a_tenant_sees_neither_others_nor_its_namesake)
{
    ck_assert_int_eq(administer(ROOT, about(VERB(TENANT_CREATE), "acme")), 0);
    Bh__AuditEvent *late = event_of(NULL, "late", "acme", "");
    late->time_ms = g_get_real_time() / 1000;
    deliver(1, 1, event_of(ADMIN_OF("t"), "prying", "acme", "not yours"));
    Bh__AuditEvent *by_family = event_of(ROOT, "by-family", "", "");
    by_family->family = create_volume("v");
    deliver(1, 2, by_family);
    ck_assert_int_eq(count_in(export_of("acme"), "\"seq\""), 1);
    ck_assert(strstr(export_of("t"), "prying") && strstr(export_of("t"), "\"volume\":\"v\""));

    ck_assert_int_eq(ask(ADMIN_OF("t"), reading(AUDIT(LIST), "acme")), -EACCES);
    ck_assert_int_eq(ask(ADMIN_OF("t"), reading(AUDIT(SHOW), "")), 0);
    ck_assert_str_eq(answer.audit->status->tenant, "t");
    ck_assert_int_eq(ask(ROOT, reading(AUDIT(SHOW), "acme")), 0);
    Bh__AuditRequest *former = reading(AUDIT(LIST), "");
    former->chain = answer.audit->status->chain;

    ck_assert_int_eq(administer(ROOT, about(VERB(TENANT_DELETE), "acme")), 0);
    ck_assert_int_eq(count_in(export_of("acme"), "tenant.delete"), 1);
    ck_assert_int_eq(ask(ADMIN_OF("acme"), reading(AUDIT(LIST), "")), -ENOENT);
    ck_assert_int_eq(administer(ROOT, about(VERB(TENANT_CREATE), "acme")), 0);
    deliver(1, 3, late);
    ck_assert_int_eq(count_in(export_of("acme"), "\"seq\""), 1);
    ck_assert_int_eq(count_in(export_of(""), "\"late\""), 1);
    ck_assert_int_eq(ask(ADMIN_OF("acme"), former), -EACCES);
    ck_assert_int_eq(ask(ROOT, former), 0);
    ck_assert_uint_eq(answer.audit->n_lines, 2);
}

START_TEST(a_batch_is_applied_once_across_restarts)
{
    deliver(7, 1, event_of(NULL, "one", "t", ""));
    deliver(8, 1, event_of(NULL, "other", "t", ""));
    deliver(7, 2, event_of(NULL, "two", "t", ""));
    stop();
    start();
    deliver(7, 2, event_of(NULL, "two", "t", ""));
    deliver(7, 1, event_of(NULL, "one", "t", ""));
    deliver(7, 3, event_of(NULL, "three", "t", ""));
    ck_assert_int_eq(count_in(export_of("t"), "\"seq\""), 4);
    ck_assert_int_eq(count_in(export_of(""), "\"seq\""), 5);
}

START_TEST(a_cursor_works_only_as_it_was_given)
{
    for (uint64_t batch = 1; batch <= 3; batch++)
        deliver(1, batch, event_of(NULL, "x", "t", ""));
    Bh__AuditRequest *body = reading(AUDIT(EXPORT), "");
    body->limit = 1;
    ck_assert_int_eq(ask(ROOT, body), 0);
    body->after = answer.audit->next;
    ck_assert_int_eq(ask(ADMIN_OF("t"), body), -EINVAL);
    for (char *at = body->after; *at; at++) {
        char kept = *at;
        *at = kept == 'A' ? 'B' : 'A';
        ck_assert_int_eq(ask(ROOT, body), -EINVAL);
        *at = kept;
    }
    ck_assert_int_eq(ask(ROOT, body), 0);
    bh_audit_expire(realm, INT64_MAX, 2);
    ck_assert_int_eq(ask(ROOT, body), -ESTALE);
}

static int count_key(void *count, struct bh_slice key G_GNUC_UNUSED,
                     struct bh_slice value G_GNUC_UNUSED)
{
    ++*(int *)count;
    return 0;
}

START_TEST(expiry_takes_a_prefix_and_in_the_end_everything)
{
    ck_assert_int_eq(administer(ROOT, about(VERB(TENANT_CREATE), "acme")), 0);
    deliver(1, 1, event_of(NULL, "old", "acme", ""));
    g_usleep(2000);
    int64_t cutoff_ms = g_get_real_time() / 1000;
    deliver(1, 2, event_of(NULL, "young", "acme", ""));
    Bh__AuditRequest *since = reading(AUDIT(LIST), "acme");
    since->since = bh_arena_keep(arena, bh_audit_time_text(cutoff_ms));
    ck_assert_int_eq(ask(ROOT, since), 0);
    ck_assert(answer.audit->n_lines == 1 && strstr(answer.audit->lines[0], "young"));

    ck_assert_uint_eq(bh_audit_expire(realm, cutoff_ms, 100), 3);
    char *text = export_of("acme");
    ck_assert(strstr(text, "\"first\":3,\"last\":3,\"expired\":2") && strstr(text, "young"));
    ck_assert_int_eq(administer(ROOT, about(VERB(TENANT_DELETE), "acme")), 0);
    ck_assert_uint_eq(bh_audit_expire(realm, INT64_MAX, 100), 2);
    ck_assert_int_eq(count_in(export_of(""), "\n"), 2);
    int keys = 0;
    bh_store_scan(realm->store, BH_STORE_FAMILY_DB, (struct bh_slice){"A", 1},
                  (struct bh_slice){"B", 1}, count_key, &keys);
    ck_assert_int_eq(keys, 2); /* the state, and the whole log's head */
}

START_TEST(retention_is_a_realm_admins_and_a_leaping_clock_expires_nothing)
{
    Bh__AuditRequest *set = reading(AUDIT(SET), "");
    ck_assert_int_eq(ask(ROOT, set), -EINVAL);
    set->retention_days = 1;
    ck_assert_int_eq(ask(ADMIN_OF("t"), set), -EACCES);
    ck_assert_int_eq(ask(ROOT, set), 0);
    ck_assert_int_eq(count_in(export_of(""), "\"former_retention_days\":\"2192\""), 3);
    uint64_t later_ms = bh_now_ms() + 2 * BH_AUDIT_DAY_MS;
    ck_assert_uint_gt(bh_audit_office.advance(realm, later_ms), later_ms);
    ck_assert_int_eq(count_in(export_of(""), "\"seq\""), 4);

    /* As if the setting were in the past, since the wall clock cannot be moved. */
    g_usleep(2000);
    realm->audit->state->retention_days = 0;
    bh_audit_office.advance(realm, later_ms + BH_AUDIT_DAY_MS);
    char *text = export_of("");
    ck_assert(count_in(text, "\"seq\"") == 1 && strstr(text, "\"count\":\"4\""));
}

START_TEST(a_tenant_that_floods_is_slowed_and_counted_alone)
{
    create_volume("v");
    Bh__AdminRequest *set = about(VERB(VOLUME_SET), "t");
    set->name = "v";
    set->changes = (char *[]){"protect"};
    set->n_changes = 1;
    Bh__AuditEvent *heavy = event_of(ADMIN_OF("t"), "heavy", "t", "");
    heavy->details = (char *[]){bh_arena_keep(arena, g_strnfill(20000, 'x'))};
    heavy->n_details = 1;
    for (int i = 0; i < 450; i++)
        bh_realm_audit_stage(realm, heavy);
    ck_assert_int_eq(administer(ADMIN_OF("t"), set), -EAGAIN);
    ck_assert_int_eq(administer(ROOT, set), 0);

    heavy->action = "denied";
    heavy->refusal = "no";
    for (int i = 0; i < 100; i++)
        bh_realm_audit_stage(realm, heavy);
    bh_realm_audit_stage(realm, event_of(ROOT, "bystander", "t", "no"));
    bh_audit_office.advance(realm, bh_now_ms() + 1000);
    char *text = export_of("t");
    g_autofree char *count =
        g_strdup_printf("\"count\":\"%d\"", 100 - count_in(text, "\"action\":\"denied\""));
    ck_assert(strstr(text, "audit.dropped") && strstr(text, count) && strstr(text, "bystander"));
}

static int spend(struct bh_audit_rations *rations, const Bh__AuditEvent *model, int times,
                 uint64_t now_ms)
{
    g_autoptr(Bh__AuditEvent) event = bh_audit_event_copy(model);
    int admitted = 0;
    for (int i = 0; i < times; i++) {
        struct bh_audit_source *source = bh_audit_source_of(rations, event, now_ms);
        if (bh_audit_source_has_room(source))
            bh_audit_source_charge(source, bh_audit_cost_bytes(event)), admitted++;
        else
            bh_audit_rations_drop(rations, source, event, now_ms);
    }
    return admitted;
}

START_TEST(opens_and_strangers_crowd_out_only_their_like)
{
    struct bh_audit_rations *rations = bh_audit_rations_new();
    Bh__Actor *mount = ACTOR("mount:5.1", BH__ROLE__MOUNT_ONLY, "", "", "::1");
    ck_assert_int_lt(spend(rations, event_of(mount, "open", "t", ""), 30000, 0), 25000);
    ck_assert_int_eq(spend(rations, event_of(mount, "mount", "t", ""), 10000, 0), 10000);
    ck_assert_int_eq(spend(rations, event_of(mount, "open", "u", ""), 1, 0), 1);
    ck_assert_int_gt(spend(rations, event_of(mount, "open", "t", ""), 1000, 2000), 100);
    int admitted = 0;
    for (int i = 0; i < 3000; i++) {
        char *name = bh_arena_keep(arena, g_strdup_printf("2001:db8::%x", i));
        admitted += spend(rations, event_of(ACTOR(name, 0, "", "", name), "x", "t", "no"), 12, 0);
    }
    ck_assert_int_lt(admitted, 25000);
    ck_assert_int_eq(spend(rations, event_of(ADMIN_OF("t"), "x", "t", "no"), 100, 0), 100);
    ck_assert_uint_eq(bh_audit_rations_due_ms(rations), 1000);
    ck_assert_ptr_null(bh_audit_rations_report(rations, 999));
    for (Bh__AuditEvent *report; (report = bh_audit_rations_report(rations, 1000));) {
        if (g_str_equal(report->details[0], "kind=strangers"))
            admitted += (int)g_ascii_strtoll(report->details[2] + strlen("count="), NULL, 10);
        bh_audit_event_free(report);
    }
    ck_assert_int_eq(admitted, 36000);
    ck_assert_uint_eq(bh_audit_rations_due_ms(rations), UINT64_MAX);
    bh_audit_rations_free(rations);
}

START_TEST(a_restore_is_told_once_to_each_chain)
{
    deliver(1, 1, event_of(NULL, "before", "t", ""));
    Bh__RealmRecord header = *realm->header;
    header.restored = true;
    header.starts += 1000;
    bh_records_put(realm, &header.base);
    ck_assert_int_eq(bh_records_commit(realm, &error), 0);
    for (int i = 0; i < 2; i++) {
        stop();
        start();
        ck_assert_int_eq(count_in(export_of("t"), "audit.restore"), 1);
        ck_assert_int_eq(count_in(export_of(""), "audit.restore"), 2);
    }
}

START_TEST(the_key_lasts_but_the_store_alone_does_not_give_it)
{
    uint8_t signature[64], key[32], later[32];
    bh_realm_audit_sign(realm, "kind\ntext", signature, key);
    ck_assert_int_eq(crypto_sign_verify_detached(signature, (uint8_t *)"kind\ntext", 9, key), 0);
    stop();
    start();
    ck_assert_mem_eq(realm->audit->state->public_key.data, key, sizeof key);
    stop();
    bh_authority_free(bh_site_authority);
    ck_assert_int_eq(bh_authority_create("another", &error), 0);
    ck_assert_int_eq(bh_authority_load("another", &bh_site_authority, &error), 0);
    start();
    bh_realm_audit_sign(realm, "kind\ntext", signature, later);
    ck_assert_mem_ne(later, key, sizeof key);
    ck_assert_int_eq(ask(ROOT, reading(AUDIT(LIST), "")), 0);
    ck_assert_ptr_nonnull(strstr(answer.audit->lines[0], "audit.key"));
}

void bh_unit_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_test(tests, a_change_and_its_record_share_a_commit_and_a_repeat_adds_none);
    tcase_add_test(tests, no_secret_is_recorded_and_any_text_stays_one_bounded_line);
    tcase_add_test(tests, a_tenant_sees_neither_others_nor_its_namesake);
    tcase_add_test(tests, a_batch_is_applied_once_across_restarts);
    tcase_add_test(tests, a_cursor_works_only_as_it_was_given);
    tcase_add_test(tests, expiry_takes_a_prefix_and_in_the_end_everything);
    tcase_add_test(tests, retention_is_a_realm_admins_and_a_leaping_clock_expires_nothing);
    tcase_add_test(tests, a_tenant_that_floods_is_slowed_and_counted_alone);
    tcase_add_test(tests, opens_and_strangers_crowd_out_only_their_like);
    tcase_add_test(tests, a_restore_is_told_once_to_each_chain);
    tcase_add_test(tests, the_key_lasts_but_the_store_alone_does_not_give_it);
}
