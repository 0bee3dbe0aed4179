/* A family under its policy: credentials, the tenant's network, the audit log, and rewrapping. */
#include "common/tenancy.h"
#include "tests/unit/mds/stand_in_peer.h"
#include "tests/unit/unit.h"

#include <sys/stat.h>

#define INSIDE "10.1.2.3"
#define OUTSIDE "10.9.9.9"
#define NETWORK RIG_MESSAGE(Network, network, .id = 7, .subnet = "10.1.2.0/24")

enum {
    READER = 1,
    SQUASHED,
    PLAIN,
    SPARE
};

/* Those above `last_alive` are revoked. */
static void set_policy(size_t last_alive, Bh__Network *network, bool audit_opens)
{
    Bh__Credential *credentials[] = {
        RIG_MESSAGE(Credential, credential, .id = READER, .read_only = true),
        RIG_MESSAGE(Credential, credential, .id = SQUASHED, .root_squash = true),
        RIG_MESSAGE(Credential, credential, .id = PLAIN),
        RIG_MESSAGE(Credential, credential, .id = SPARE),
    };
    for (size_t i = 0; i < G_N_ELEMENTS(credentials); i++)
        credentials[i]->volume = RIG_VOLUME;
    Bh__VolumePolicy *volume = RIG_MESSAGE(VolumePolicy, volume_policy, .id = RIG_VOLUME,
                                           .name = "data", .audit_opens = audit_opens);
    rig_set_policy(RIG_MESSAGE(Policy, policy, .credentials = credentials,
                               .n_credentials = last_alive, .last_credential = SPARE,
                               .network = network, .volumes = &volume, .n_volumes = 1));
}

static void start(void)
{
    rig_start(RIG_LONG_MS, RIG_LONG_MS);
    set_policy(SPARE, NULL, false);
}

static Bh__Reply *attach(struct bh_peer *peer)
{
    return RIG_CALL(peer, ATTACH, Attach, attach, .volume = "data");
}

static struct bh_peer *attached(uint64_t credential, const char *address)
{
    struct bh_peer *peer = rig_connect(credential, address);
    ck_assert_uint_eq(attach(peer)->error, 0);
    return peer;
}

static struct bh_peer *mount(uint64_t credential, const char *address, uint8_t instance)
{
    struct bh_peer *peer = attached(credential, address);
    ck_assert_uint_eq(rig_try_join(peer, 0, instance)->error, 0);
    return peer;
}

static Bh__Reply *beat(struct bh_peer *peer)
{
    return RIG_CALL(peer, HEARTBEAT, Heartbeat, heartbeat, .map_epoch = 5);
}

static Bh__ClientList *list_clients(void)
{
    struct bh_peer *admin = rig_attach();
    return RIG_CALL(admin, LIST_CLIENTS, ListClients, list_clients)->clients;
}

static bool has_detail(const Bh__AuditEvent *event, const char *detail)
{
    for (size_t i = 0; i < event->n_details; i++) {
        if (g_str_equal(event->details[i], detail))
            return true;
    }
    return false;
}

START_TEST(a_revoked_credential_is_shut_out)
{
    struct bh_peer *kept = mount(PLAIN, INSIDE, 'a');
    struct bh_peer *lost = mount(SPARE, INSIDE, 'b');
    struct bh_peer *idle = attached(SPARE, INSIDE);
    set_policy(PLAIN, NULL, false);
    ck_assert_uint_eq(beat(kept)->error, 0);
    ck_assert_uint_eq(rig_reply(lost, 0)->error, ESHUTDOWN);
    ck_assert_uint_eq(beat(lost)->error, EKEYREVOKED);
    ck_assert_uint_eq(rig_try_join(idle, 0, 'c')->error, EKEYREVOKED);
    ck_assert_uint_eq(attach(rig_connect(SPARE, INSIDE))->error, EKEYREVOKED);
    Bh__ClientList *list = list_clients();
    ck_assert(list->n_clients == 1 && list->clients[0]->credential == PLAIN);

    Bh__AuditEvent *event = rig_audited("evict");
    ck_assert(has_detail(event, "reason=its credential was revoked"));
    ck_assert(g_str_has_suffix(event->actor->name, ".4"));
    ck_assert_str_eq(event->actor->address, INSIDE);
    event = rig_audited("mount");
    ck_assert(strstr(event->refusal, "revoked") && g_str_equal(event->tenant, "acme"));
}
END_TEST

START_TEST(a_restart_evicts_the_revoked_and_does_not_wait_for_them)
{
    mount(SPARE, INSIDE, 'a');
    rig_crash(RIG_LONG_MS);
    ck_assert_uint_eq(list_clients()->clients[0]->credential, SPARE);
    set_policy(PLAIN, NULL, false);
    rig_crash(RIG_LONG_MS);
    ck_assert_uint_eq(list_clients()->n_clients, 0);
    rig_make_file(rig_join('b'), "file");
}
END_TEST

START_TEST(a_credential_that_is_not_yet_known_or_foreign_gets_nothing)
{
    ck_assert_uint_eq(attach(rig_connect(SPARE + 1, INSIDE))->error, EAGAIN);
    struct bh_peer *foreign = rig_connect(PLAIN, INSIDE);
    foreign->origin.identity.name[0]++;
    ck_assert_uint_eq(attach(foreign)->error, EACCES);
    ck_assert_uint_eq(rig_try_join(foreign, 0, 'a')->error, EPROTO);
}
END_TEST

START_TEST(a_read_only_credential_changes_nothing)
{
    struct bh_peer *peer = rig_connect(READER, INSIDE);
    ck_assert(attach(peer)->volume->read_only);
    ck_assert_uint_eq(
        RIG_CALL(peer, STORE_KEY, StoreKey, store_key, .wrapped_key = rig_name("key"))->error,
        EACCES);
    ck_assert_uint_eq(rig_try_join(peer, 0, 'a')->health->capability->secret.data[0], true);
    ck_assert_uint_eq(RIG_CALL(peer, RESERVE, Reserve, reserve)->error, EROFS);
    ck_assert_uint_eq(rig_reply(peer, rig_send_mutate(peer, 1, rig_remove_op("a", 2)))->error,
                      EROFS);
}
END_TEST

START_TEST(a_client_comes_back_only_with_the_same_rights)
{
    uint64_t client = mount(PLAIN, INSIDE, 'a')->client;
    ck_assert_uint_eq(rig_try_join(attached(READER, INSIDE), client, 'a')->error, ESHUTDOWN);
    ck_assert_uint_eq(rig_try_join(attached(SQUASHED, INSIDE), client, 'a')->error, ESHUTDOWN);
    ck_assert_uint_eq(rig_try_join(attached(SPARE, INSIDE), client, 'a')->error, 0);
    set_policy(PLAIN, NULL, false);
    ck_assert_uint_eq(list_clients()->n_clients, 0);
}
END_TEST

START_TEST(a_squashed_client_gives_root_nothing)
{
    struct bh_peer *peer = mount(SQUASHED, INSIDE, 'a');
    ck_assert(attach(peer)->volume->root_squash);
    uint64_t ino = rig_reserve(peer, BH__RESERVE__KIND__INODES);
    Bh__Op *op = rig_create_op(BH_ROOT_INO, "file", ino, S_IFREG);
    ck_assert_uint_eq(rig_reply(peer, rig_send_mutate(peer, 1, op))->error, EPERM);
    op->attr->uid = BH_NOBODY;
    ck_assert_uint_eq(rig_reply(peer, rig_send_mutate(peer, 2, op))->error, 0);
    op = RIG_MESSAGE(Op, op, .kind = BH__OP__KIND__SETATTR, .ino = ino, .type = S_IFREG,
                     .flags = BH__OP__FLAG__SET_UID, .attr = RIG_MESSAGE(Attr, attr, .uid = 5));
    ck_assert_uint_eq(rig_commit(peer, &op, 1, 0), 0);
    op->attr->uid = 0;
    ck_assert_uint_eq(rig_commit(peer, &op, 1, 0), ESHUTDOWN);
}
END_TEST

START_TEST(a_new_network_shuts_out_the_rest)
{
    struct bh_peer *inside = mount(PLAIN, INSIDE, 'a');
    struct bh_peer *outside = mount(PLAIN, OUTSIDE, 'b');
    struct bh_peer *admin = mount(0, OUTSIDE, 'c');
    rig_disconnect(mount(PLAIN, OUTSIDE, 'd'));
    rig_disconnect(mount(PLAIN, INSIDE, 'e'));
    ck_assert_ptr_null(beat(inside)->health->map);
    set_policy(SPARE, NETWORK, false);

    Bh__Health *health = beat(inside)->health;
    ck_assert(health->map && health->capability->secret.data[31] == 7);
    ck_assert_ptr_null(beat(inside)->health->map);
    ck_assert_uint_eq(beat(outside)->error, EACCES);
    ck_assert_uint_eq(beat(admin)->error, ESHUTDOWN);
    ck_assert_uint_eq(list_clients()->n_clients, 2);
    ck_assert_uint_eq(attach(rig_connect(PLAIN, OUTSIDE))->error, EACCES);
    admin = attached(0, OUTSIDE);
    ck_assert_uint_eq(RIG_CALL(admin, UPKEEP, UpkeepRequest, upkeep_request,
                               .verb = BH__UPKEEP_REQUEST__VERB__LIST)
                          ->error,
                      0);
    ck_assert_uint_eq(rig_try_join(admin, 0, 'f')->error, EACCES);
    mount(0, INSIDE, 'g');
}
END_TEST

START_TEST(mounts_and_opens_are_audited)
{
    struct bh_peer *peer = mount(PLAIN, INSIDE, 'a');
    Bh__AuditEvent *event = rig_audited("mount");
    ck_assert(has_detail(event, "host=host") && !event->refusal[0]);
    ck_assert_str_eq(event->volume, "data");
    Bh__Opens__Open *open = RIG_MESSAGE(Opens__Open, opens__open, .ino = 8, .uid = 1000);
    Bh__Opens *opens = RIG_MESSAGE(Opens, opens, .n_opens = 1, .opens = &open, .dropped = 3);
    ck_assert(
        !RIG_CALL(peer, HEARTBEAT, Heartbeat, heartbeat, .opens = opens)->health->audit_opens);
    set_policy(SPARE, NULL, true);
    open->ino = 9;
    ck_assert(RIG_CALL(peer, HEARTBEAT, Heartbeat, heartbeat, .opens = opens)->health->audit_opens);
    event = rig_audited("open");
    ck_assert_str_eq(event->subject, "inode 9");
    ck_assert(has_detail(event, "uid=1000") && has_detail(event, "host=host"));
    ck_assert(has_detail(rig_audited("open.dropped"), "count=3"));
    RIG_CALL(peer, LEAVE, Leave, leave);
    ck_assert_str_eq(rig_audited("unmount")->subject, "client 1");
}
END_TEST

static uint32_t rewrap(struct bh_peer *peer, const char *old, const char *new, char *reference)
{
    return RIG_CALL(peer, STORE_KEY, StoreKey, store_key, .wrapped_key = rig_name(new),
                    .replaces = rig_name(old), .key_reference = reference)
        ->error;
}

START_TEST(rewrapping_swaps_the_key_and_its_reference)
{
    struct bh_peer *admin = rig_attach();
    struct bh_peer *peer = attached(PLAIN, INSIDE);
    ck_assert_uint_eq(rewrap(peer, "", "first", ""), 0);
    ck_assert_uint_eq(rewrap(peer, "first", "second", "file:two"), EACCES);
    ck_assert_uint_eq(rewrap(admin, "first", "second", ""), EINVAL);
    ck_assert_uint_eq(rewrap(admin, "", "second", "file:two"), ESTALE);
    ck_assert_str_eq(attach(peer)->volume->key_reference, "file:key");
    for (int i = 0; i < 2; i++)
        ck_assert_uint_eq(rewrap(admin, "first", "second", "file:two"), 0);
    ck_assert_uint_eq(rewrap(admin, "first", "third", "file:three"), ESTALE);

    rig_crash(RIG_LONG_MS);
    admin = rig_attach();
    Bh__VolumeInfo *volume = attach(admin)->volume;
    ck_assert_str_eq(volume->key_reference, "file:two");
    ck_assert(volume->wrapped_key.len == 6 && memcmp(volume->wrapped_key.data, "second", 6) == 0);
    ck_assert_str_eq(RIG_CALL(admin, UPKEEP, UpkeepRequest, upkeep_request,
                              .verb = BH__UPKEEP_REQUEST__VERB__LIST)
                         ->upkeep->key_reference,
                     "file:two");
}
END_TEST

void bh_unit_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, scratch_setup, scratch_teardown);
    tcase_add_checked_fixture(tests, start, rig_stop);
    tcase_add_test(tests, a_revoked_credential_is_shut_out);
    tcase_add_test(tests, a_restart_evicts_the_revoked_and_does_not_wait_for_them);
    tcase_add_test(tests, a_credential_that_is_not_yet_known_or_foreign_gets_nothing);
    tcase_add_test(tests, a_read_only_credential_changes_nothing);
    tcase_add_test(tests, a_client_comes_back_only_with_the_same_rights);
    tcase_add_test(tests, a_squashed_client_gives_root_nothing);
    tcase_add_test(tests, a_new_network_shuts_out_the_rest);
    tcase_add_test(tests, mounts_and_opens_are_audited);
    tcase_add_test(tests, rewrapping_swaps_the_key_and_its_reference);
}
