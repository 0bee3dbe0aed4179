/* Copies and write-once volumes in a real family, with clients that ignore the rules. */
#include "tests/unit/mds/stand_in_peer.h"
#include "tests/unit/unit.h"

#include <sys/stat.h>

#define YEAR_SEC (365 * 86400)
#define RECORD_BYTES 10 /* what rig_write_op writes */
#define OP(KIND, ...) RIG_MESSAGE(Op, op, .kind = BH__OP__KIND__##KIND, __VA_ARGS__)
#define ATTR(...) RIG_MESSAGE(Attr, attr, __VA_ARGS__)
#define SETATTR(file, FLAG, ...)                                                                   \
    OP(SETATTR, .ino = (file), .flags = BH__OP__FLAG__##FLAG, .attr = ATTR(__VA_ARGS__))
#define COPY(from, to, at)                                                                         \
    OP(COPY, .source = (from), .ino = (to),                                                        \
       .extent = RIG_MESSAGE(Extent, extent, .offset = (at), .length = RECORD_BYTES))
#define SEAL(file, bytes)                                                                          \
    OP(SEAL, .ino = (file), .flags = BH__OP__FLAG__SET_XATTRS, .xattrs = rig_name("hash"),         \
       .attr = ATTR(.size = (bytes)))
#define RENAME(from, file, to, ...)                                                                \
    OP(RENAME, .parent = BH_ROOT_INO, .name = rig_name(from), .ino = (file),                       \
       .new_parent = BH_ROOT_INO, .new_name = rig_name(to), __VA_ARGS__)
#define MEMBERS(admin, VERB, ...)                                                                  \
    ask((admin), RIG_MESSAGE(MemberRequest, member_request,                                        \
                             .verb = BH__MEMBER_REQUEST__VERB__##VERB, __VA_ARGS__))

static struct bh_peer *peer;
static uint64_t chunk; /* the next that `peer` may name */
static uint64_t mutations;

static Bh__Reply *ask(struct bh_peer *admin, Bh__MemberRequest *request)
{
    return rig_reply(admin, rig_send(admin, BH__REQUEST__BODY_MEMBERS, request));
}

static void join(uint64_t volume)
{
    peer = rig_attach_to(volume, "");
    ck_assert_uint_eq(rig_try_join(peer, 0, 'a')->error, 0);
    chunk = rig_reserve(peer, BH__RESERVE__KIND__CHUNKS);
}

static void leave(void)
{
    ck_assert_uint_eq(RIG_CALL(peer, LEAVE, Leave, leave)->error, 0);
}

static void start(uint64_t retention_sec)
{
    rig.retention_sec = retention_sec;
    rig_start(RIG_LONG_MS, RIG_LONG_MS);
    join(RIG_VOLUME);
}

static Bh__InodeState *acquire(uint64_t ino, Bh__LeaseMode mode)
{
    Bh__Reply *reply = RIG_CALL(peer, ACQUIRE, Acquire, acquire, .ino = ino, .mode = mode);
    ck_assert_uint_eq(reply->error, 0);
    return reply->view->inodes[0];
}

static Bh__Attr *attr_of(uint64_t ino)
{
    Bh__InodeState *state = acquire(ino, BH__LEASE_MODE__READ);
    rig_release(peer, ino, state->serial, false);
    return state->attr;
}

static uint32_t mutate(Bh__Op *op)
{
    return rig_reply(peer, rig_send_mutate(peer, ++mutations, op))->error;
}

/* Under a lease that it takes for the purpose. A new client replaces one that is evicted. */
static bool commits(Bh__Op *op)
{
    uint64_t serial = acquire(op->ino, BH__LEASE_MODE__EXCLUSIVE)->serial;
    if (op->parent) {
        uint64_t parent = op->parent;
        RIG_CALL(peer, UPGRADE, Upgrade, upgrade, .n_inos = 1, .inos = &parent);
    }
    Bh__Chunk *named = rig_chunk(chunk++);
    uint32_t error =
        RIG_CALL(peer, COMMIT, Commit, commit, .sequence = ++peer->sequence, .n_ops = 1, .ops = &op,
                 .n_chunks = op->extent && op->extent->chunk, .chunks = &named)
            ->error;
    ck_assert(error == 0 || error == ESHUTDOWN);
    if (error)
        join(RIG_VOLUME);
    else
        rig_release(peer, op->ino, serial, false);
    return !error;
}

static uint64_t make_empty(const char *name)
{
    Bh__InodeState *file = rig_make_file(peer, name);
    rig_release(peer, file->attr->ino, file->serial, false);
    return file->attr->ino;
}

static uint64_t make_record(const char *name)
{
    uint64_t ino = make_empty(name);
    ck_assert(commits(rig_write_op(ino, 0, chunk)));
    return ino;
}

static Bh__Lease *recalled_from(struct bh_peer *holder)
{
    Bh__Recall *recall = rig_reply(holder, 0)->recall;
    ck_assert(recall && recall->n_leases == 1);
    return recall->leases[0];
}

START_TEST(a_copy_waits_for_buffered_writes_and_is_made_once)
{
    start(0);
    struct bh_peer *writer = rig_join('w');
    uint64_t source = rig_make_file(writer, "source")->attr->ino;
    uint64_t target = rig_make_file(peer, "target")->attr->ino;
    uint64_t id = rig_send_mutate(peer, 1, COPY(source, target, 5));
    Bh__Lease *own = recalled_from(peer);
    ck_assert(own->ino == target && own->mode == BH__LEASE_MODE__NO_LEASE);
    rig_release(peer, target, own->serial, true);
    ck_assert(!rig_has_reply(peer, id));

    Bh__Op *write = rig_write_op(source, 0, rig_reserve(writer, BH__RESERVE__KIND__CHUNKS));
    ck_assert_uint_eq(rig_commit(writer, &write, 1, 0), 0);
    rig_release(writer, source, recalled_from(writer)->serial, false);
    ck_assert_uint_eq(rig_reply(peer, id)->view->inodes[0]->attr->size, 5 + RECORD_BYTES);

    ck_assert(commits(SETATTR(target, SET_SIZE, .size = 0)));
    ck_assert_uint_eq(rig_reply(peer, rig_send_mutate(peer, 1, COPY(source, target, 5)))->error, 0);
    ck_assert_uint_eq(attr_of(target)->size, 0);
    ck_assert(!commits(COPY(source, target, 0)));
    struct bh_peer *reader = rig_join('r');
    ck_assert_uint_eq(rig_reply(reader, rig_send_mutate(reader, 1, COPY(source, target, 0)))->error,
                      EROFS);
    ck_assert_uint_eq(mutate(SEAL(source, RECORD_BYTES)), EOPNOTSUPP);
}
END_TEST

static uint64_t snapshot(struct bh_peer *admin, const char *name)
{
    leave();
    Bh__Reply *reply = MEMBERS(admin, SNAPSHOT, .name = (char *)name);
    ck_assert_uint_eq(reply->error, 0);
    join(RIG_VOLUME);
    return reply->members->members[0]->id;
}

static uint64_t settled_bytes(struct bh_peer *admin)
{
    for (;; g_usleep(10000)) {
        const Bh__MemberReply *listing = MEMBERS(admin, LIST)->members;
        if (!listing->settling)
            return listing->held_bytes;
    }
}

/* The second snapshot lacks the chunk, which must not be taken to mean that the volume does. */
START_TEST(a_copy_out_of_a_snapshot_outlives_it)
{
    start(0);
    struct bh_peer *admin = rig_attach();
    uint64_t held = chunk;
    uint64_t file = make_record("file");
    Bh__Op *restore = COPY(file, file, 0);
    restore->source_snapshot = snapshot(admin, "full");
    ck_assert(commits(SETATTR(file, SET_SIZE, .size = 0)));
    snapshot(admin, "empty");
    ck_assert_uint_eq(settled_bytes(admin), BH_UNIT_BYTES);

    ck_assert_uint_eq(mutate(restore), 0);
    ck_assert_uint_eq(attr_of(file)->size, RECORD_BYTES);
    ck_assert_uint_eq(MEMBERS(admin, DELETE_SNAPSHOT, .name = "full")->error, 0);
    ck_assert_uint_eq(mutate(restore), EOPNOTSUPP);
    ck_assert_uint_eq(settled_bytes(admin), BH_UNIT_BYTES);
    ck_assert_int_eq(rig_is_dead(held), 0);
    ck_assert(commits(SETATTR(file, SET_SIZE, .size = 0)));
    ck_assert_uint_eq(rig_next_death(), held);
}
END_TEST

START_TEST(a_copy_reaches_no_other_volume)
{
    start(0);
    struct bh_peer *admin = rig_attach();
    uint64_t file = make_record("file");
    Bh__Op *op = COPY(file, file, RECORD_BYTES);
    uint64_t last = snapshot(admin, "then") + 1;
    ck_assert_uint_eq(MEMBERS(admin, CLONE, .name = "then", .volume = RIG_VOLUME + 1)->error, 0);
    join(RIG_VOLUME + 1);
    for (op->source_snapshot = 1; op->source_snapshot <= last; op->source_snapshot++)
        ck_assert_uint_eq(mutate(op), EOPNOTSUPP);
}
END_TEST

START_TEST(a_quota_bounds_sharing)
{
    start(0);
    uint64_t file = make_record("file");
    rig_set_quota(RIG_MESSAGE(Quota, quota, .bytes = BH_UNIT_BYTES));
    uint64_t size = RECORD_BYTES;
    for (; size < 256UL * RECORD_BYTES; size *= 2) {
        Bh__Op *op = COPY(file, file, size);
        op->extent->length = size;
        ck_assert_uint_eq(mutate(op), 0);
    }
    ck_assert_uint_eq(mutate(COPY(file, file, size)), EOPNOTSUPP);
    ck_assert_uint_eq(MEMBERS(rig_attach(), LIST)->members->held_bytes, BH_UNIT_BYTES);
}
END_TEST

START_TEST(bytes_are_only_appended)
{
    start(YEAR_SEC);
    int64_t began_sec = time(NULL);
    uint64_t file = make_record("file");
    ck_assert(!commits(rig_write_op(file, 0, chunk)));
    ck_assert(!commits(rig_write_op(file, RECORD_BYTES - 1, chunk)));
    ck_assert(!commits(rig_write_op(file, 0, 0)));
    Bh__Op *same = rig_write_op(file, 0, chunk);
    same->flags = BH__OP__FLAG__SAME_BYTES;
    ck_assert(!commits(same));
    ck_assert(!commits(SETATTR(file, SET_SIZE, .size = RECORD_BYTES - 1)));
    ck_assert_uint_eq(mutate(SETATTR(file, SET_SIZE, .size = 0)), EPERM);
    ck_assert_uint_eq(mutate(COPY(make_record("other"), file, 1)), EPERM);
    ck_assert_uint_eq(attr_of(file)->size, RECORD_BYTES);

    ck_assert(commits(rig_write_op(file, RECORD_BYTES, chunk)));
    ck_assert_uint_eq(mutate(COPY(file, file, 2UL * RECORD_BYTES)), 0);
    /* Its ops are all from 1970, and it claims what it likes. */
    ck_assert(commits(SETATTR(file, SET_MTIME, .retained_until_sec = 1)));
    ck_assert_uint_eq(attr_of(file)->size, 3UL * RECORD_BYTES);
    ck_assert_int_ge(attr_of(file)->retained_until_sec, began_sec + YEAR_SEC);

    uint64_t grown = make_empty("grown");
    ck_assert(commits(SETATTR(grown, SET_SIZE, .size = 1)));
    ck_assert(!commits(rig_write_op(grown, 0, chunk))); /* into a hole */
    ck_assert_uint_eq(mutate(rig_remove_op("grown", grown)), EPERM);
}
END_TEST

START_TEST(a_retained_file_keeps_its_path)
{
    start(YEAR_SEC);
    uint64_t file = make_record("file");
    uint64_t empty = make_empty("empty");
    ck_assert_uint_eq(mutate(rig_remove_op("file", file)), EPERM);
    ck_assert(!commits(rig_remove_op("file", file)));
    ck_assert(!commits(RENAME("file", file, "new", .type = S_IFREG)));
    ck_assert_uint_eq(mutate(RENAME("file", file, "new", .type = S_IFREG)), EPERM);
    ck_assert_uint_eq(mutate(RENAME("file", file, "new", .type = S_IFLNK)), EPERM);
    Bh__Op *over =
        RENAME("empty", empty, "file", .type = S_IFREG, .victim = file, .victim_type = S_IFREG);
    ck_assert_uint_eq(mutate(over), EPERM);
    over->flags = BH__OP__FLAG__EXCHANGE;
    ck_assert_uint_eq(mutate(over), EPERM);

    uint64_t directory = rig_reserve(peer, BH__RESERVE__KIND__INODES);
    ck_assert_uint_eq(mutate(rig_create_op(BH_ROOT_INO, "young", directory, S_IFDIR)), 0);
    ck_assert_uint_eq(mutate(RENAME("young", directory, "old", .type = S_IFDIR)), 0);
    ck_assert_uint_eq(mutate(OP(LINK, .parent = directory, .name = rig_name("link"), .ino = file)),
                      0);
    ck_assert_uint_eq(mutate(rig_remove_op("file", file)), EPERM);
    ck_assert_uint_eq(mutate(RENAME("old", directory, "new", .type = S_IFDIR)), EPERM);
    ck_assert_uint_eq(mutate(RENAME("empty", empty, "old", .type = S_IFREG, .victim = directory,
                                    .victim_type = S_IFDIR, .flags = BH__OP__FLAG__EXCHANGE)),
                      EPERM);
    ck_assert_uint_eq(mutate(rig_remove_op("empty", empty)), 0);
}
END_TEST

START_TEST(a_removal_waits_for_the_removers_own_appends)
{
    start(YEAR_SEC);
    uint64_t file = rig_make_file(peer, "file")->attr->ino;
    uint64_t id = rig_send_mutate(peer, 1, rig_remove_op("file", file));
    Bh__Op *append = rig_write_op(file, 0, chunk);
    ck_assert_uint_eq(rig_commit(peer, &append, 1, 0), 0);
    rig_release(peer, file, recalled_from(peer)->serial, true);
    ck_assert_uint_eq(rig_reply(peer, id)->error, EPERM);
}
END_TEST

START_TEST(a_seal_is_for_good)
{
    start(YEAR_SEC);
    uint64_t file = make_record("file");
    ck_assert_uint_eq(mutate(SEAL(file, RECORD_BYTES - 1)), ESTALE);
    ck_assert(!commits(SEAL(file, RECORD_BYTES + 1)));
    ck_assert(commits(SEAL(file, RECORD_BYTES)));
    leave();
    rig_crash(RIG_LONG_MS);
    join(RIG_VOLUME);

    ck_assert(attr_of(file)->sealed && attr_of(file)->mode == (S_IFREG | 0444));
    ck_assert(!commits(rig_write_op(file, RECORD_BYTES, chunk)));
    ck_assert(!commits(SETATTR(file, SET_MODE, .mode = 0644)));
    ck_assert(!commits(SETATTR(file, SET_MTIME, .mtime_sec = 1)));
    ck_assert(!commits(SETATTR(file, SET_UID, .uid = 1)));
    ck_assert(!commits(SETATTR(file, SET_XATTRS, .xattr_version = 1)));
    ck_assert_uint_eq(mutate(SETATTR(file, SET_SIZE, .size = 99)), EPERM);
    ck_assert_uint_eq(mutate(COPY(file, file, RECORD_BYTES)), EPERM);
    Bh__Op *again = SEAL(file, RECORD_BYTES);
    again->attr->xattr_version = 1;
    ck_assert_uint_eq(mutate(again), EPERM);
    ck_assert_uint_eq(mutate(rig_remove_op("file", file)), EPERM);

    leave();
    struct bh_peer *admin = rig_attach();
    Bh__Reply *refusal = MEMBERS(admin, DELETE_VOLUME, .with_snapshots = true);
    ck_assert(refusal->error == EPERM && strstr(refusal->message, "retained until 2"));
    ck_assert_uint_eq(MEMBERS(admin, CLOSE)->error, EPERM);
}
END_TEST

START_TEST(the_rules_stay_behind_in_a_clone)
{
    start(YEAR_SEC);
    uint64_t file = make_record("file");
    ck_assert_uint_eq(mutate(SEAL(file, RECORD_BYTES)), 0);
    leave();
    struct bh_peer *admin = rig_attach();
    ck_assert_uint_eq(MEMBERS(admin, SNAPSHOT, .name = "then")->error, 0);
    ck_assert_uint_eq(MEMBERS(admin, ROLL_BACK, .name = "then")->error, EPERM);
    ck_assert_uint_eq(MEMBERS(admin, CLONE, .name = "then", .volume = RIG_VOLUME + 1)->error, 0);
    join(RIG_VOLUME + 1);
    ck_assert(commits(rig_write_op(file, 0, chunk)));
    ck_assert_uint_eq(mutate(rig_remove_op("file", file)), 0);
    leave();
    struct bh_peer *of_clone = rig_attach_to(RIG_VOLUME + 1, "");
    ck_assert_uint_eq(MEMBERS(of_clone, CLOSE)->error, EPERM);
    ck_assert_uint_eq(MEMBERS(of_clone, DELETE_VOLUME)->error, 0);
}
END_TEST

START_TEST(after_its_retention_a_file_can_only_go)
{
    start(1);
    uint64_t kept = make_record("kept");
    uint64_t file = make_record("file");
    for (int64_t until_sec = attr_of(file)->retained_until_sec; time(NULL) < until_sec;)
        g_usleep(20000);
    ck_assert(!commits(rig_write_op(file, 0, chunk)));
    ck_assert_uint_eq(mutate(SETATTR(file, SET_SIZE, .size = 0)), EPERM);
    rig_release(peer, file, acquire(file, BH__LEASE_MODE__READ)->serial, true);
    ck_assert_uint_eq(mutate(rig_remove_op("file", file)), 0);
    ck_assert_uint_eq(mutate(COPY(kept, file, RECORD_BYTES)), EPERM);

    struct bh_peer *admin = rig_attach();
    ck_assert_uint_eq(MEMBERS(admin, CLOSE)->error, EBUSY);
    leave();
    ck_assert_uint_eq(MEMBERS(admin, CLOSE)->error, 0);
    rig_crash(RIG_LONG_MS);
    peer = rig_attach();
    if (rig_try_join(peer, 0, 'a')->error == 0) {
        ck_assert_uint_eq(mutate(COPY(kept, kept, RECORD_BYTES)), EROFS);
        leave();
    }
    ck_assert_uint_eq(MEMBERS(rig_attach(), DELETE_VOLUME)->error, 0);
}
END_TEST

static uint64_t make_in(uint64_t parent, const char *name, uint32_t type)
{
    uint64_t ino = rig_reserve(peer, BH__RESERVE__KIND__INODES);
    ck_assert_uint_eq(mutate(rig_create_op(parent, name, ino, type)), 0);
    rig_release(peer, ino, acquire(ino, BH__LEASE_MODE__READ)->serial, false);
    return ino;
}

START_TEST(a_directory_moves_once_nothing_below_it_is_retained)
{
    start(1);
    uint64_t top = make_in(BH_ROOT_INO, "top", S_IFDIR);
    uint64_t file = make_in(make_in(top, "inner", S_IFDIR), "file", S_IFREG);
    Bh__Op *move = RENAME("top", top, "moved", .type = S_IFDIR);
    ck_assert_uint_eq(mutate(move), EPERM);
    ck_assert(commits(rig_write_op(file, 0, chunk)));
    int64_t until_sec = attr_of(file)->retained_until_sec;
    uint32_t error;
    while ((error = mutate(move)) == EPERM)
        g_usleep(50000);
    ck_assert(error == 0 && time(NULL) >= until_sec);
}
END_TEST

void bh_unit_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, scratch_setup, scratch_teardown);
    tcase_add_checked_fixture(tests, NULL, rig_stop);
    tcase_add_test(tests, a_copy_waits_for_buffered_writes_and_is_made_once);
    tcase_add_test(tests, a_copy_out_of_a_snapshot_outlives_it);
    tcase_add_test(tests, a_copy_reaches_no_other_volume);
    tcase_add_test(tests, a_quota_bounds_sharing);
    tcase_add_test(tests, bytes_are_only_appended);
    tcase_add_test(tests, a_retained_file_keeps_its_path);
    tcase_add_test(tests, a_removal_waits_for_the_removers_own_appends);
    tcase_add_test(tests, a_seal_is_for_good);
    tcase_add_test(tests, the_rules_stay_behind_in_a_clone);
    tcase_add_test(tests, after_its_retention_a_file_can_only_go);
    tcase_add_test(tests, a_directory_moves_once_nothing_below_it_is_retained);
}
