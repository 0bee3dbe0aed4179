/* Who may ask what of a whole MDS, over real connections. */
#include "common/op.h"
#include "mds/api/steps.h"
#include "mds/dispatch.h"
#include "mds/service.h"
#include "tests/unit/mds/support_site.h"

#include <stdio.h>
#include <sys/stat.h>

#define KIND(name) BH__REQUEST__BODY_##name
#define VERB(name) BH__ADMIN_REQUEST__VERB__##name

static char address[32];
static struct bh_service *service;
static struct bh_channel *admin, *nodes[2];
static Bh__Reply *reply; /* to the last call that succeeded */
static struct bh_error error;
static uint64_t retention_sec; /* of new volumes */

static int call(struct bh_channel *channel, Bh__Request__BodyCase kind, void *body)
{
    Bh__Request request = BH__REQUEST__INIT;
    request.body_case = kind;
    request.admin = body; /* all bodies share a union */
    bh__reply__free_unpacked(g_steal_pointer(&reply), NULL);
    return bh_channel_call(channel, &request, BH_SITE_TIMEOUT_MS, &reply, &error);
}

/* A certificate that comes back is written to a credential called `name`. */
static int administer(Bh__AdminRequest__Verb verb, char *name)
{
    struct bh_key_pair *pair = bh_key_pair_new();
    Bh__AdminRequest request = BH__ADMIN_REQUEST__INIT;
    g_autofree uint8_t *public_key = bh_key_pair_public(pair, &request.public_key.len);
    request.public_key.data = public_key;
    request.verb = verb;
    request.name = request.key_reference = name;
    request.tenant = "t";
    request.storageset = "s";
    request.nodes = (char *[]){"n0", "n1"};
    request.n_nodes = 2;
    request.data_shards = request.parity_shards = 1;
    request.retention_sec = retention_sec;
    int status = call(admin, KIND(ADMIN), &request);
    g_autofree char *issuer = bh_authority_certificate(bh_site_authority);
    if (status == 0 && reply->admin->certificate[0])
        ck_assert_int_eq(bh_credential_write(name, pair, reply->admin->certificate, issuer, NULL),
                         0);
    bh_key_pair_free(pair);
    return status;
}

static void report(struct bh_channel *node)
{
    Bh__TargetReport target = BH__TARGET_REPORT__INIT;
    target.uuid = (ProtobufCBinaryData){16, (uint8_t[16]){node == nodes[0], node == nodes[1]}};
    Bh__NodeReport body = BH__NODE_REPORT__INIT;
    body.address = "127.0.0.1:1";
    body.targets = (Bh__TargetReport *[]){&target};
    body.n_targets = 1;
    ck_assert_int_eq(call(node, KIND(NODE_REPORT), &body), 0);
}

static int attach(struct bh_channel *channel, char *volume)
{
    Bh__Attach body = BH__ATTACH__INIT;
    body.tenant = "t";
    body.volume = volume;
    return call(channel, KIND(ATTACH), &body);
}

static void free_reply(void *done)
{
    bh__reply__free_unpacked(done, NULL);
}

/* As the API would, for a realm admin. With an `origin` it clones that one's snapshot "s". */
static int run_job(char *name, char *origin, bool with_snapshots)
{
    struct bh_route routes[2];
    for (size_t i = 0; i < G_N_ELEMENTS(routes); i++)
        bh_route_init(&routes[i], address, "mds", NULL);
    g_autoptr(GPtrArray) replies = g_ptr_array_new_with_free_func(free_reply);
    Bh__Actor actor = BH__ACTOR__INIT;
    actor.name = "admin:admin";
    actor.role = BH__ROLE__REALM_ADMIN;
    struct bh_steps steps = {.realm = &routes[0],
                             .volume = &routes[1],
                             .terms.timeout_ms = BH_SITE_TIMEOUT_MS,
                             .actor = &actor,
                             .replies = replies,
                             .error = &error};
    Bh__AdminRequest begin = BH__ADMIN_REQUEST__INIT;
    begin.tenant = "t";
    begin.name = name;
    begin.origin_volume = origin ?: "";
    begin.origin_snapshot = "s";
    begin.with_snapshots = with_snapshots;
    const Bh__VolumeStatus *clone;
    int status =
        origin ? bh_steps_clone(&steps, &begin, &clone) : bh_steps_delete(&steps, &begin, NULL);
    for (size_t i = 0; i < G_N_ELEMENTS(routes); i++)
        bh_route_close(&routes[i]);
    return status;
}

static int delete_volume(char *name)
{
    return run_job(name, NULL, false);
}

static int clone_volume(char *origin, char *name)
{
    return run_job(name, origin, false);
}

/* About the snapshot "s". */
static int ask_members(char *volume, Bh__MemberRequest__Verb verb)
{
    struct bh_channel *mds = bh_site_connect(address, "mds");
    Bh__MemberRequest body = BH__MEMBER_REQUEST__INIT;
    body.verb = verb;
    body.name = "s";
    int status = attach(mds, volume) ?: call(mds, KIND(MEMBERS), &body);
    bh_channel_free(mds);
    return status;
}

static int start(const char *credential)
{
    struct bh_service_options options = {.data_directory = "data",
                                         .credential_path = credential,
                                         .authority_path = "authority",
                                         .threads = 1,
                                         .lease_ms = 10000,
                                         .client_timeout_ms = 60000};
    return bh_service_start(bh_site_listen(address), &options, &service, &error);
}

static void set_up(void)
{
    bh_site_enter();
    bh_site_credential(BH_ROLE_MDS, "mds");
    bh_site_credential(BH_ROLE_ADMIN, "admin");
    ck_assert_int_eq(start("mds"), 0);
    admin = bh_site_connect(address, "admin");
    for (int i = 0; i < 2; i++) {
        ck_assert_int_eq(administer(VERB(NODE_ADD), i ? "n1" : "n0"), 0);
        nodes[i] = bh_site_connect(address, i ? "n1" : "n0");
        report(nodes[i]);
    }
    ck_assert_int_eq(administer(VERB(STORAGESET_CREATE), "s"), 0);
    ck_assert_int_eq(administer(VERB(TENANT_CREATE), ""), 0);
    ck_assert_int_eq(administer(VERB(VOLUME_CREATE), "mine"), 0);
    ck_assert_int_eq(administer(VERB(VOLUME_CREDENTIAL), "mine"), 0);
}

static void tear_down(void)
{
    bh_service_stop(service);
    bh__reply__free_unpacked(g_steal_pointer(&reply), NULL);
    bh_channel_free(admin);
    bh_channel_free(nodes[0]);
    bh_channel_free(nodes[1]);
    bh_site_leave();
}

static unsigned roles_for(Bh__Request__BodyCase kind)
{
    unsigned admins = 1U << BH_ROLE_ADMIN | 1U << BH_ROLE_MDS;
    if (kind == KIND(NODE_REPORT) || kind == KIND(ASK_DEAD) || kind == KIND(COMPACT))
        return 1U << BH_ROLE_NODE;
    if (kind == KIND(ADMIN) || kind == KIND(LIST_CLIENTS) || kind == KIND(EVICT_CLIENT) ||
        kind == KIND(CLUSTER) || kind == KIND(UPKEEP))
        return admins;
    if (kind == KIND(MEMBERS) || kind == KIND(PULSE) || kind == KIND(METERING) ||
        kind == KIND(ACTIVITY))
        return 1U << BH_ROLE_MDS;
    if (kind == KIND(ATTACH) || kind == KIND(STORE_KEY) || kind == KIND(MEASURE))
        return admins | 1U << BH_ROLE_MOUNT;
    return kind < KIND(ATTACH) ? 1U << BH_ROLE_MDS : 1U << BH_ROLE_ADMIN | 1U << BH_ROLE_MOUNT;
}

/* Goes through the schema, so a new kind of request fails here until it has a rule. */
START_TEST(each_role_is_held_to_its_requests)
{
    const char *credentials[] = {NULL, "mds", "admin", "n0", "mine", "token"};
    bh_site_credential(BH_ROLE_JOIN, "token");
    for (enum bh_role role = BH_ROLE_MDS; role <= BH_ROLE_JOIN; role++) {
        struct bh_channel *channel = bh_site_connect(address, credentials[role]);
        if (role == BH_ROLE_MOUNT)
            ck_assert_int_eq(attach(channel, "mine"), 0);
        for (unsigned i = 1; i < bh__request__descriptor.n_fields; i++) {
            const ProtobufCFieldDescriptor *field = &bh__request__descriptor.fields[i];
            if (!(field->flags & PROTOBUF_C_FIELD_FLAG_ONEOF))
                continue;
            bool allowed = roles_for(field->id) & 1U << role;
            ck_assert_msg(bh_dispatch_allows(role, field->id) == allowed, "%s", field->name);
            ProtobufCMessage *body = protobuf_c_message_unpack(field->descriptor, NULL, 0, NULL);
            if (!allowed)
                ck_assert_int_eq(call(channel, field->id, body), -EACCES);
            protobuf_c_message_free_unpacked(body, NULL);
        }
        ck_assert_int_eq(call(channel, BH__REQUEST__BODY__NOT_SET, NULL), -EOPNOTSUPP);
        bh_channel_free(channel);
    }
}

START_TEST(a_certificate_renews_only_itself)
{
    struct bh_key_pair *pair = bh_key_pair_new();
    Bh__AdminRequest body = BH__ADMIN_REQUEST__INIT;
    g_autofree uint8_t *public_key = bh_key_pair_public(pair, &body.public_key.len);
    bh_key_pair_free(pair);
    body.public_key.data = public_key;
    body.verb = VERB(CREDENTIAL_RENEW);
    body.name = "node:n0";
    ck_assert_int_eq(call(nodes[0], KIND(ADMIN), &body), 0);
    ck_assert_int_eq(call(nodes[1], KIND(ADMIN), &body), -EACCES);

    Bh__Actor actor = BH__ACTOR__INIT;
    actor.name = body.name = "admin:admin";
    actor.role = BH__ROLE__REALM_ADMIN;
    Bh__Request request = BH__REQUEST__INIT;
    request.actor = &actor;
    request.body_case = KIND(ADMIN);
    request.admin = &body;
    Bh__Reply *none = NULL;
    ck_assert_int_eq(bh_channel_call(nodes[0], &request, BH_SITE_TIMEOUT_MS, &none, NULL), -EACCES);
}

START_TEST(a_join_credential_only_spends_its_own_token)
{
    char *id = "0123456789abcdef0123456789abcdef";
    char *other_id = "1123456789abcdef0123456789abcdef";
    struct bh_key_pair *pair = bh_key_pair_new();
    Bh__AdminRequest request = BH__ADMIN_REQUEST__INIT;
    g_autofree uint8_t *public_key = bh_key_pair_public(pair, &request.public_key.len);
    bh_key_pair_free(pair);
    request.public_key.data = public_key;
    request.verb = VERB(NODE_TOKEN);
    request.name = "new";
    request.join_id = id;
    request.expires_sec = 600;
    ck_assert_int_eq(call(admin, KIND(ADMIN), &request), 0);
    bh_site_credential(BH_ROLE_JOIN, id);
    bh_site_credential(BH_ROLE_JOIN, other_id);
    struct bh_channel *own = bh_site_connect(address, id);
    struct bh_channel *other = bh_site_connect(address, other_id);
    for (unsigned i = 0; i < bh__admin_request__verb__descriptor.n_values; i++) {
        request.verb = bh__admin_request__verb__descriptor.values[i].value;
        ck_assert_int_eq(call(other, KIND(ADMIN), &request), -EACCES);
        ck_assert_int_eq(call(own, KIND(ADMIN), &request),
                         request.verb == VERB(NODE_JOIN) ? 0 : -EACCES);
    }
    bh_channel_free(own);
    bh_channel_free(other);
}

START_TEST(a_mount_reaches_only_its_own_volume)
{
    struct bh_channel *mount = bh_site_connect(address, "mine");
    Bh__Join join = BH__JOIN__INIT;
    ck_assert_int_eq(attach(mount, "theirs"), -EACCES);
    struct bh_error when_absent = error;
    Bh__Attach probe = BH__ATTACH__INIT;
    probe.tenant = "t";
    probe.volume = "theirs";
    probe.family = UINT64_C(1) << 32 | 1; /* its own */
    ck_assert_int_eq(call(mount, KIND(ATTACH), &probe), -EACCES);
    ck_assert_int_eq(attach(admin, "theirs"), -ENOENT);
    ck_assert_int_eq(administer(VERB(VOLUME_CREATE), "theirs"), 0);
    ck_assert_int_eq(attach(mount, "theirs"), -EACCES);
    ck_assert_str_eq(error.text, when_absent.text);
    ck_assert_int_eq(call(mount, KIND(JOIN), &join), -ENOTCONN);
    ck_assert_int_eq(attach(admin, "theirs"), 0);
    ck_assert_int_eq(attach(admin, "mine"), -EISCONN);

    ck_assert_int_eq(attach(mount, "mine"), 0);
    join.instance = (ProtobufCBinaryData){16, (uint8_t *)"0123456789abcdef"};
    ck_assert_int_eq(call(mount, KIND(JOIN), &join), 0);
    ck_assert_uint_eq(reply->health->map->n_nodes, 2);
    ck_assert_int_eq(delete_volume("mine"), -EBUSY);
    ck_assert_int_eq(call(mount, KIND(LEAVE), &(Bh__Leave)BH__LEAVE__INIT), 0);
    bh_channel_free(mount);
    ck_assert_int_eq(delete_volume("mine"), 0);
    ck_assert_int_eq(administer(VERB(VOLUME_CREATE), "mine"), 0);
    mount = bh_site_connect(address, "mine");
    ck_assert_int_eq(attach(mount, "mine"), -EACCES);
    bh_channel_free(mount);
}

START_TEST(a_node_learns_that_a_deleted_volume_is_dead)
{
    Bh__ChunkList list = BH__CHUNK_LIST__INIT;
    list.family = reply->admin->volumes[0]->family;
    list.chunks = (uint64_t[]){1ULL << 40};
    list.n_chunks = 1;
    Bh__AskDead ask = BH__ASK_DEAD__INIT;
    ck_assert_int_eq(call(nodes[0], KIND(ASK_DEAD), &ask), -EINVAL);
    ask.list = &list;
    report(nodes[0]);
    g_autofree uint8_t *realm = g_memdup2(reply->orders->realm.data, reply->orders->realm.len);
    ask.realm = (ProtobufCBinaryData){reply->orders->realm.len, realm};
    ck_assert_int_eq(call(nodes[0], KIND(ASK_DEAD), &ask), 0);
    ck_assert_uint_eq(reply->dead_chunks->n_chunks, 0);
    ck_assert_int_eq(delete_volume("mine"), 0);
    report(nodes[0]);
    ck_assert_int_eq(call(nodes[0], KIND(ASK_DEAD), &ask), 0);
    ck_assert_uint_eq(reply->dead_chunks->n_chunks, 1);
    realm[0] ^= 1;
    ck_assert_int_eq(call(nodes[0], KIND(ASK_DEAD), &ask), -EXDEV);
    realm[0] ^= 1;
    ask.realm.len--;
    ck_assert_int_eq(call(nodes[0], KIND(ASK_DEAD), &ask), -EXDEV);
    ask.realm.len++;
    list.family++;
    ck_assert_int_eq(call(nodes[0], KIND(ASK_DEAD), &ask), -ENOENT);
    bh_channel_shutdown(nodes[0]);
    bh_site_eventually(administer(VERB(NODE_LIST), "n0") == 0 && !reply->admin->nodes[0]->up);
}

START_TEST(only_an_mds_takes_the_steps_of_a_job)
{
    const Bh__AdminRequest__Verb steps[] = {
        VERB(CLONE_BEGIN),   VERB(CLONE_FINISH),  VERB(CLONE_CANCEL),  VERB(DELETE_BEGIN),
        VERB(DELETE_FINISH), VERB(DELETE_CANCEL), VERB(VOLUME_DELETE), VERB(VOLUME_MARK)};
    for (size_t i = 0; i < G_N_ELEMENTS(steps); i++) {
        ck_assert_int_eq(administer(steps[i], "mine"), -EACCES);
        ck_assert_ptr_nonnull(strstr(error.text, "REST API"));
    }
    ck_assert_int_eq(administer(VERB(VOLUME_LIST), "mine"), 0);
    ck_assert_int_eq(reply->admin->volumes[0]->state, BH__VOLUME_STATE__READY);
}

/* By its name, and by its ids, with which the realm is not asked. */
static void check_attaching(const char *credential, char *volume, int expected)
{
    ck_assert_int_eq(administer(VERB(VOLUME_LIST), volume), 0);
    Bh__Attach by_ids = BH__ATTACH__INIT;
    by_ids.tenant = "t";
    by_ids.volume = (char *)credential;
    by_ids.family = reply->admin->volumes[0]->family;
    by_ids.volume_id = reply->admin->volumes[0]->id;
    struct bh_channel *mount = bh_site_connect(address, credential);
    ck_assert_int_eq(attach(mount, volume), expected);
    ck_assert_int_eq(call(mount, KIND(ATTACH), &by_ids), expected);
    if (expected < 0)
        ck_assert_int_lt(call(mount, KIND(MEASURE), &(Bh__Measure)BH__MEASURE__INIT), 0);
    bh_channel_free(mount);
}

START_TEST(a_credential_does_not_open_its_volumes_relatives)
{
    ck_assert_int_eq(clone_volume("mine", "fork"), -ENOENT);
    ck_assert_int_eq(administer(VERB(VOLUME_LIST), "fork"), -ENOENT);
    ck_assert_int_eq(ask_members("mine", BH__MEMBER_REQUEST__VERB__SNAPSHOT), 0);
    ck_assert_int_eq(clone_volume("mine", "fork"), 0);
    ck_assert_int_eq(administer(VERB(VOLUME_CREDENTIAL), "fork"), 0);
    check_attaching("fork", "fork", 0);
    check_attaching("fork", "mine", -EACCES);
    check_attaching("mine", "fork", -EACCES);

    /* Nor does it open a later clone of the same name. */
    ck_assert_int_eq(delete_volume("fork"), 0);
    ck_assert_int_eq(clone_volume("mine", "fork"), 0);
    check_attaching("fork", "fork", -EKEYREVOKED);
    check_attaching("mine", "mine", 0);
}

START_TEST(a_family_ends_with_its_last_member)
{
    ck_assert_int_eq(ask_members("mine", BH__MEMBER_REQUEST__VERB__SNAPSHOT), 0);
    ck_assert_int_eq(delete_volume("mine"), 0);
    ck_assert_int_eq(clone_volume("mine", "heir"), 0);
    ck_assert_int_eq(run_job("mine", NULL, true), 0);
    ck_assert_int_eq(administer(VERB(VOLUME_LIST), "mine"), -ENOENT);
    ck_assert_int_eq(ask_members("heir", BH__MEMBER_REQUEST__VERB__SNAPSHOT), 0);
    ck_assert_int_eq(run_job("heir", NULL, true), 0);
    ck_assert_int_eq(administer(VERB(STORAGESET_DELETE), "s"), 0);
    g_autoptr(GDir) stores = g_dir_open("data/families", 0, NULL);
    for (const char *name; (name = g_dir_read_name(stores));)
        ck_assert_msg(!g_str_has_prefix(name, "family-"), "%s is left", name);
}

/* Retention starts with the first byte. */
static void write_file(char *volume)
{
    struct bh_channel *mount = bh_site_connect(address, "admin");
    Bh__Join join = BH__JOIN__INIT;
    join.instance = (ProtobufCBinaryData){16, (uint8_t *)"0123456789abcdef"};
    ck_assert(attach(mount, volume) == 0 && call(mount, KIND(JOIN), &join) == 0);
    ck_assert_int_eq(call(mount, KIND(RESERVE), &(Bh__Reserve)BH__RESERVE__INIT), 0);
    Bh__Attr attr = BH__ATTR__INIT;
    attr.mode = S_IFREG | 0644;
    Bh__Op op = BH__OP__INIT;
    op.kind = BH__OP__KIND__CREATE;
    op.parent = BH_ROOT_INO;
    op.name = (ProtobufCBinaryData){4, (uint8_t *)"file"};
    op.ino = reply->range->first;
    op.attr = &attr;
    Bh__Mutate mutate = BH__MUTATE__INIT;
    mutate.sequence = 1;
    mutate.op = &op;
    ck_assert_int_eq(call(mount, KIND(MUTATE), &mutate), 0);
    Bh__Op growth = BH__OP__INIT;
    growth.kind = BH__OP__KIND__SETATTR;
    growth.flags = BH__OP__FLAG__SET_SIZE;
    growth.ino = op.ino;
    growth.attr = &attr;
    attr.size = 1;
    mutate.sequence++;
    mutate.op = &growth;
    ck_assert_int_eq(call(mount, KIND(MUTATE), &mutate), 0);
    ck_assert_int_eq(call(mount, KIND(LEAVE), &(Bh__Leave)BH__LEAVE__INIT), 0);
    bh_channel_free(mount);
}

static int start_erasure(char *volume)
{
    g_autofree char *name = g_strconcat("t/", volume, NULL);
    Bh__EraseRequest body = BH__ERASE_REQUEST__INIT;
    body.verb = BH__ERASE_REQUEST__VERB__START;
    body.tenant = "t";
    body.volume = volume;
    body.confirm = name;
    struct bh_channel *mds = bh_site_connect(address, "mds");
    int status = call(mds, KIND(ERASE), &body);
    bh_channel_free(mds);
    return status;
}

START_TEST(no_admin_removes_retained_files)
{
    retention_sec = 86400;
    ck_assert_int_eq(administer(VERB(VOLUME_CREATE), "records"), 0);
    retention_sec = 0;
    write_file("records");
    ck_assert_int_eq(run_job("records", NULL, true), -EPERM);
    ck_assert_ptr_nonnull(strstr(error.text, "retained until"));
    ck_assert_int_eq(ask_members("records", BH__MEMBER_REQUEST__VERB__CLOSE), -EPERM);
    bh_site_eventually(start_erasure("records") == -EPERM);
    ck_assert_ptr_nonnull(strstr(error.text, "retained until"));
    ck_assert_int_eq(administer(VERB(VOLUME_LIST), "records"), 0);
    ck_assert_int_eq(reply->admin->volumes[0]->state, BH__VOLUME_STATE__READY);
}

START_TEST(a_node_gets_compaction_only_from_its_live_families)
{
    Bh__CompactRequest ask = BH__COMPACT_REQUEST__INIT;
    ask.family = reply->admin->volumes[0]->family;
    ask.wants_job = true;
    ck_assert_int_eq(call(nodes[0], KIND(COMPACT), &ask), -EXDEV);
    report(nodes[0]);
    g_autofree uint8_t *realm = g_memdup2(reply->orders->realm.data, reply->orders->realm.len);
    ask.realm = (ProtobufCBinaryData){reply->orders->realm.len, realm};
    ask.node = reply->orders->node;
    ck_assert_int_eq(call(nodes[0], KIND(COMPACT), &ask), 0);
    ck_assert(reply->compaction && !reply->compaction->job);

    ck_assert_int_eq(administer(VERB(NODE_ADD), "outsider"), 0);
    struct bh_channel *outsider = bh_site_connect(address, "outsider");
    report(outsider);
    ck_assert_int_eq(call(outsider, KIND(COMPACT), &ask), -EACCES);
    bh_channel_free(outsider);

    ck_assert_int_eq(delete_volume("mine"), 0);
    report(nodes[0]);
    ck_assert_int_eq(call(nodes[0], KIND(COMPACT), &ask), -ENOENT);
    ck_assert_ptr_nonnull(strstr(error.text, "has been deleted"));
}

START_TEST(refuses_to_start_where_it_would_do_harm)
{
    ck_assert_int_eq(start("mds"), -EBUSY);
    bh_service_stop(service);
    ck_assert_int_eq(start("admin"), -EINVAL);
    ck_assert_int_eq(rename("data/realm", "moved"), 0);
    ck_assert_int_eq(start("mds"), -ENOENT);
    ck_assert_int_eq(rename("moved", "data/realm"), 0);
    ck_assert_int_eq(start("mds"), 0);
    struct bh_channel *mount = bh_site_connect(address, "mine");
    ck_assert_int_eq(attach(mount, "mine"), 0);
    bh_channel_free(mount);
}

void bh_unit_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_test(tests, each_role_is_held_to_its_requests);
    tcase_add_test(tests, a_certificate_renews_only_itself);
    tcase_add_test(tests, a_join_credential_only_spends_its_own_token);
    tcase_add_test(tests, a_mount_reaches_only_its_own_volume);
    tcase_add_test(tests, a_node_learns_that_a_deleted_volume_is_dead);
    tcase_add_test(tests, only_an_mds_takes_the_steps_of_a_job);
    tcase_add_test(tests, a_credential_does_not_open_its_volumes_relatives);
    tcase_add_test(tests, a_family_ends_with_its_last_member);
    tcase_add_test(tests, no_admin_removes_retained_files);
    tcase_add_test(tests, a_node_gets_compaction_only_from_its_live_families);
    tcase_add_test(tests, refuses_to_start_where_it_would_do_harm);
}
