/* Snapshots, clones and rollbacks, as they meet a family's clients. */
#include "tests/unit/mds/stand_in_peer.h"
#include "tests/unit/unit.h"

#define CLONE_VOLUME 7
#define SHORT_LEASE_MS 300

#define ORDER(peer, VERB, ...)                                                                     \
    RIG_SEND(peer, MEMBERS, MemberRequest, member_request,                                         \
             .verb = BH__MEMBER_REQUEST__VERB__##VERB, __VA_ARGS__)
#define DO(VERB, ...) rig_reply(admin, ORDER(admin, VERB, __VA_ARGS__))

static struct bh_peer *admin;

static void start(uint32_t lease_ms)
{
    rig_start(lease_ms, RIG_LONG_MS);
    admin = rig_attach();
}

static struct bh_peer *join(uint64_t volume, const char *snapshot, uint8_t instance)
{
    struct bh_peer *peer = rig_attach_to(volume, snapshot);
    ck_assert_uint_eq(rig_try_join(peer, 0, instance)->error, 0);
    return peer;
}

static void leave(struct bh_peer *peer)
{
    ck_assert_uint_eq(RIG_CALL(peer, LEAVE, Leave, leave)->error, 0);
}

static Bh__View *look_up(struct bh_peer *peer, const char *name)
{
    Bh__Reply *reply =
        RIG_CALL(peer, LOOKUP, Lookup, lookup, .parent = BH_ROOT_INO, .name = rig_name(name));
    ck_assert_uint_eq(reply->error, 0);
    return reply->view;
}

static bool has(uint64_t volume, const char *snapshot, const char *name)
{
    struct bh_peer *peer = join(volume, snapshot, 'r');
    bool found = look_up(peer, name)->n_entries;
    leave(peer);
    return found;
}

static void add_file(uint64_t volume, const char *name)
{
    struct bh_peer *peer = join(volume, "", 'w');
    rig_make_file(peer, name);
    leave(peer);
}

static uint64_t size_in(const char *snapshot, const char *name)
{
    return look_up(join(RIG_VOLUME, snapshot, 'r'), name)->inodes[1]->attr->size;
}

static void answer_flush(struct bh_peer *peer, uint64_t flush)
{
    ck_assert_uint_ne(flush, 0);
    RIG_SEND(peer, FLUSHED, Flushed, flushed, .flush = flush);
}

START_TEST(a_snapshot_waits_for_what_writers_had_accepted)
{
    start(RIG_LONG_MS);
    struct bh_peer *writer = rig_join('a');
    rig_join('b'); /* it holds no lease, so it is not asked */
    uint64_t ino = rig_make_file(writer, "file")->attr->ino;
    uint64_t chunk = rig_reserve(writer, BH__RESERVE__KIND__CHUNKS);

    uint64_t order = ORDER(admin, SNAPSHOT, .name = "s");
    uint64_t flush = rig_reply(writer, 0)->flush;
    answer_flush(writer, flush + 1);
    Bh__Op *op = rig_write_op(ino, 90, chunk);
    ck_assert_uint_eq(rig_commit(writer, &op, 1, 0), 0);
    ck_assert(!rig_has_reply(admin, order));
    answer_flush(writer, flush);
    Bh__MemberReply *made = rig_reply(admin, order)->members;
    ck_assert(made->n_members == 1 && made->members[0]->used_bytes == BH_UNIT_BYTES);

    op = rig_write_op(ino, 190, chunk + 1);
    ck_assert_uint_eq(rig_commit(writer, &op, 1, 0), 0);
    ck_assert_uint_eq(size_in("s", "file"), 100);
}
END_TEST

START_TEST(a_writer_that_comes_back_is_asked_again)
{
    start(RIG_LONG_MS);
    struct bh_peer *writer = rig_join('a');
    Bh__InodeState *file = rig_make_file(writer, "file");
    if (_i) {
        rig_crash(RIG_LONG_MS);
        admin = rig_attach();
    }
    uint64_t order = ORDER(admin, SNAPSHOT, .name = "s");
    ck_assert(_i || rig_reply(writer, 0)->flush);
    writer = rig_resume(writer);
    ck_assert(!rig_has_reply(admin, order));
    Bh__Lease *lease = RIG_MESSAGE(Lease, lease, .ino = file->attr->ino, .mode = file->mode);
    ck_assert_uint_eq(rig_reassert(writer, lease, NULL), 0);
    uint64_t flush = rig_reply(writer, 0)->flush;
    ck_assert(!rig_has_reply(admin, order));
    answer_flush(writer, flush);
    ck_assert_uint_eq(rig_reply(admin, order)->error, 0);
}
END_TEST

START_TEST(a_silent_writer_is_evicted_for_a_snapshot)
{
    start(SHORT_LEASE_MS);
    struct bh_peer *writer = rig_join('a');
    rig_make_file(writer, "file");
    ck_assert_uint_eq(DO(SNAPSHOT, .name = "s")->error, 0);
    ck_assert(rig_reply(writer, 0)->flush);
    ck_assert_uint_eq(rig_reply(writer, 0)->error, ESHUTDOWN);
}
END_TEST

START_TEST(members_have_names_leases_and_clients_of_their_own)
{
    start(RIG_LONG_MS);
    add_file(RIG_VOLUME, "old");
    ck_assert_uint_eq(DO(SNAPSHOT, .name = "s")->error, 0);
    ck_assert_uint_eq(DO(CLONE, .name = "s", .volume = CLONE_VOLUME)->members->others, 1);
    struct bh_peer *first = join(RIG_VOLUME, "", 'a');
    struct bh_peer *second = join(CLONE_VOLUME, "", 'a');
    struct bh_peer *past = join(RIG_VOLUME, "s", 'a');
    uint64_t ino = look_up(past, "old")->entries[0]->ino;
    struct bh_peer *peers[] = {first, second, past};
    for (size_t i = 0; i < G_N_ELEMENTS(peers); i++) {
        Bh__Reply *reply = RIG_CALL(peers[i], ACQUIRE, Acquire, acquire, .ino = ino,
                                    .mode = BH__LEASE_MODE__EXCLUSIVE);
        ck_assert_uint_eq(reply->error, peers[i] == past ? EROFS : 0);
    }
    ck_assert_uint_eq(RIG_CALL(admin, LIST_CLIENTS, ListClients, list_clients)->clients->n_clients,
                      2);
    ck_assert_uint_eq(
        RIG_CALL(admin, EVICT_CLIENT, EvictClient, evict_client, .client = second->client)->error,
        ENOENT);
    struct bh_peer *impostor = rig_attach();
    ck_assert_uint_eq(rig_try_join(impostor, second->client, 'a')->error, ESHUTDOWN);
    ck_assert_uint_eq(DO(DELETE_SNAPSHOT, .name = "s")->error, EBUSY);
    for (size_t i = 0; i < G_N_ELEMENTS(peers); i++)
        leave(peers[i]);

    add_file(CLONE_VOLUME, "new");
    rig_crash(RIG_LONG_MS);
    ck_assert(has(CLONE_VOLUME, "", "old") && has(CLONE_VOLUME, "", "new"));
    ck_assert(!has(RIG_VOLUME, "", "new") && !has(RIG_VOLUME, "s", "new"));
}
END_TEST

START_TEST(a_rollback_refuses_writers_and_recalls_readers)
{
    start(RIG_LONG_MS);
    ck_assert_uint_eq(DO(SNAPSHOT, .name = "s")->error, 0);
    add_file(RIG_VOLUME, "new");
    ck_assert_uint_eq(DO(SNAPSHOT, .name = "later")->error, 0);
    struct bh_peer *writer = rig_join('a');
    ck_assert_uint_eq(DO(ROLL_BACK, .name = "s")->error, EBUSY);
    leave(writer);

    struct bh_peer *reader = rig_join('r');
    ck_assert_uint_eq(look_up(reader, "new")->n_entries, 1);
    uint64_t order = ORDER(admin, ROLL_BACK, .name = "s");
    Bh__Recall *recall = rig_reply(reader, 0)->recall;
    ck_assert_uint_eq(recall->n_leases, 2);
    uint64_t lookup =
        RIG_SEND(reader, LOOKUP, Lookup, lookup, .parent = BH_ROOT_INO, .name = rig_name("new"));
    for (size_t i = 0; i < recall->n_leases; i++) {
        ck_assert(!rig_has_reply(reader, lookup) && !rig_has_reply(admin, order));
        rig_release(reader, recall->leases[i]->ino, recall->leases[i]->serial, false);
    }
    ck_assert_uint_eq(rig_reply(admin, order)->error, 0);
    ck_assert_uint_eq(rig_reply(reader, lookup)->view->n_entries, 0);
    leave(reader);
    rig_crash(RIG_LONG_MS);
    ck_assert(!has(RIG_VOLUME, "", "new") && has(RIG_VOLUME, "later", "new"));
}
END_TEST

START_TEST(a_rollback_that_is_given_up_lets_readers_go_on)
{
    start(RIG_LONG_MS);
    ck_assert_uint_eq(DO(SNAPSHOT, .name = "s")->error, 0);
    add_file(RIG_VOLUME, "new");
    struct bh_peer *reader = rig_join('r');
    look_up(reader, "absent");
    ORDER(admin, ROLL_BACK, .name = "s");
    Bh__Lease *lease = rig_reply(reader, 0)->recall->leases[0];
    uint64_t lookup =
        RIG_SEND(reader, LOOKUP, Lookup, lookup, .parent = BH_ROOT_INO, .name = rig_name("new"));
    rig_disconnect(admin);
    rig_release(reader, lease->ino, lease->serial, false);
    ck_assert_uint_eq(rig_reply(reader, lookup)->view->n_entries, 1);
}
END_TEST

START_TEST(a_lookup_that_waits_for_two_recalls_outlasts_a_repeated_rollback)
{
    start(RIG_LONG_MS);
    ck_assert_uint_eq(DO(SNAPSHOT, .name = "s")->error, 0);
    add_file(RIG_VOLUME, "new");
    struct bh_peer *reader = rig_join('r');
    Bh__InodeState **held = look_up(reader, "new")->inodes;
    ORDER(admin, ROLL_BACK, .name = "s");
    ck_assert(rig_reply(reader, 0)->recall);
    rig_disconnect(admin);

    /* It waits for the root, and from then on has a place at both inodes. */
    uint64_t lookup =
        RIG_SEND(reader, LOOKUP, Lookup, lookup, .parent = BH_ROOT_INO, .name = rig_name("new"));
    rig_release(reader, BH_ROOT_INO, held[0]->serial, false);
    uint64_t root_serial = look_up(reader, "absent")->inodes[0]->serial;
    admin = rig_attach();
    uint64_t order = ORDER(admin, ROLL_BACK, .name = "s");
    ck_assert(rig_reply(reader, 0)->recall);
    rig_release(reader, held[1]->attr->ino, held[1]->serial, false);
    rig_release(reader, BH_ROOT_INO, root_serial, false);
    ck_assert_uint_eq(rig_reply(admin, order)->error, 0);
    ck_assert_uint_eq(rig_reply(reader, lookup)->view->n_entries, 0);
    leave(reader);
}
END_TEST

START_TEST(a_repeated_change_is_made_once)
{
    start(RIG_LONG_MS);
    ProtobufCBinaryData tokens[] = {rig_name("a123456789abcdef"), rig_name("b123456789abcdef"),
                                    rig_name("c123456789abcdef")};
    ck_assert_uint_eq(DO(SNAPSHOT, .name = "s", .request_token = tokens[0])->error, 0);
    ck_assert_uint_eq(DO(SNAPSHOT, .name = "t")->error, 0);
    ck_assert_uint_eq(DO(ROLL_BACK, .name = "s", .request_token = tokens[1])->error, 0);
    ck_assert_uint_eq(DO(CLONE, .name = "t", .volume = CLONE_VOLUME)->error, 0);
    ck_assert_uint_eq(DO(DELETE_SNAPSHOT, .name = "t", .request_token = tokens[2])->error, 0);
    add_file(RIG_VOLUME, "new");
    add_file(CLONE_VOLUME, "new");
    rig_crash(RIG_LONG_MS);
    admin = rig_attach();
    ck_assert_uint_eq(DO(SNAPSHOT, .name = "s", .request_token = tokens[0])->members->n_members, 1);
    ck_assert_uint_eq(DO(SNAPSHOT, .name = "s")->error, EEXIST);
    ck_assert_uint_eq(DO(ROLL_BACK, .name = "s", .request_token = tokens[1])->error, 0);
    ck_assert_uint_eq(DO(CLONE, .name = "t", .volume = CLONE_VOLUME)->error, 0);
    ck_assert_uint_eq(DO(DELETE_SNAPSHOT, .name = "t", .request_token = tokens[2])->error, 0);
    ck_assert_uint_eq(DO(DELETE_SNAPSHOT, .name = "t")->error, ENOENT);
    ck_assert(has(RIG_VOLUME, "", "new") && has(CLONE_VOLUME, "", "new"));
}
END_TEST

START_TEST(snapshots_outlive_their_volume_and_a_deleted_id_stays_spent)
{
    start(RIG_LONG_MS);
    add_file(RIG_VOLUME, "old");
    ck_assert_uint_eq(DO(SNAPSHOT, .name = "s")->error, 0);
    ck_assert_uint_eq(DO(DELETE_VOLUME, .unused_since_sec = 1)->error, EBUSY);
    ck_assert_uint_eq(DO(DELETE_VOLUME)->members->snapshots, 1);
    rig_crash(RIG_LONG_MS);
    admin = rig_attach();
    ck_assert_uint_eq(rig_try_join(rig_attach(), 0, 'a')->error, ENOENT);
    ck_assert_uint_eq(DO(SNAPSHOT, .name = "t")->error, ENOENT);
    ck_assert_uint_eq(DO(ROLL_BACK, .name = "s")->error, ENOENT);
    ck_assert(has(RIG_VOLUME, "s", "old"));

    struct bh_peer *other = rig_attach_to(CLONE_VOLUME, "");
    ck_assert_uint_eq(rig_reply(other, ORDER(other, DELETE_VOLUME))->error, 0);
    ck_assert_uint_eq(DO(CLONE, .name = "s", .volume = CLONE_VOLUME)->error, ECANCELED);
    ck_assert_uint_eq(DO(CLONE, .name = "s", .volume = CLONE_VOLUME + 1)->error, 0);
    Bh__MemberReply *left = DO(DELETE_VOLUME, .with_snapshots = true)->members;
    ck_assert(left->snapshots == 0 && left->others == 1);
    ck_assert(has(CLONE_VOLUME + 1, "", "old"));
}
END_TEST

void bh_unit_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, scratch_setup, scratch_teardown);
    tcase_add_checked_fixture(tests, NULL, rig_stop);
    tcase_add_test(tests, a_snapshot_waits_for_what_writers_had_accepted);
    tcase_add_loop_test(tests, a_writer_that_comes_back_is_asked_again, 0, 2);
    tcase_add_test(tests, a_silent_writer_is_evicted_for_a_snapshot);
    tcase_add_test(tests, members_have_names_leases_and_clients_of_their_own);
    tcase_add_test(tests, a_rollback_refuses_writers_and_recalls_readers);
    tcase_add_test(tests, a_rollback_that_is_given_up_lets_readers_go_on);
    tcase_add_test(tests, a_lookup_that_waits_for_two_recalls_outlasts_a_repeated_rollback);
    tcase_add_test(tests, a_repeated_change_is_made_once);
    tcase_add_test(tests, snapshots_outlive_their_volume_and_a_deleted_id_stays_spent);
}
