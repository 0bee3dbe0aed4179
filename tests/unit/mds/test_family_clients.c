/* Clients through restarts, lost connections, silence and eviction. */
#include "common/clock.h"
#include "tests/unit/mds/stand_in_peer.h"
#include "tests/unit/unit.h"

#include <sys/stat.h>

#define READ BH__LEASE_MODE__READ
#define EXCLUSIVE BH__LEASE_MODE__EXCLUSIVE
#define SHORT_MS 400

static Bh__Lease exclusive(const Bh__InodeState *file)
{
    return *RIG_MESSAGE(Lease, lease, .ino = file->attr->ino, .mode = EXCLUSIVE,
                        .serial = file->serial);
}

static uint64_t ask_to_read(struct bh_peer *peer, const Bh__InodeState *file)
{
    return RIG_SEND(peer, ACQUIRE, Acquire, acquire, .ino = file->attr->ino, .mode = READ);
}

/* Keeps `peer`, and `other` if there is one, from falling silent meanwhile. */
static Bh__Reply *await(struct bh_peer *peer, uint64_t id, struct bh_peer *other)
{
    while (!rig_has_reply(peer, id)) {
        if (other)
            RIG_CALL(other, HEARTBEAT, Heartbeat, heartbeat);
        g_usleep(10000);
    }
    return rig_reply(peer, id);
}

START_TEST(retries_apply_once_across_a_restart)
{
    rig_start(RIG_LONG_MS, RIG_LONG_MS);
    struct bh_peer *a = rig_join('a');
    struct bh_peer *b = rig_join('b');
    Bh__InodeState *directory;
    uint64_t ino = rig_reserve(a, BH__RESERVE__KIND__INODES);
    Bh__Op *make_directory = rig_create_op(BH_ROOT_INO, "directory", ino, S_IFDIR);
    directory = rig_reply(a, rig_send_mutate(a, 7, make_directory))->view->inodes[1];
    Bh__Op *ops[] = {rig_create_op(ino, "one", ino + 1, S_IFREG),
                     rig_create_op(ino, "two", ino + 2, S_IFREG)};
    ck_assert_uint_eq(rig_commit(a, ops, 1, 0), 0);

    rig_crash(RIG_LONG_MS);
    a = rig_resume(a);
    a->sequence--;
    ck_assert_uint_eq(rig_commit(a, ops, 1, 0), 0);
    Bh__Reply *reply = rig_reply(a, rig_send_mutate(a, 7, make_directory));
    ck_assert(reply->error == 0 && reply->view->n_inodes == 0);
    Bh__Lease lease = exclusive(directory);
    ck_assert_uint_eq(rig_reassert(a, &lease, NULL), 0);
    ck_assert_uint_eq(rig_commit(a, ops + 1, 1, 0), 0);
    ck_assert_uint_gt(rig_reserve(a, BH__RESERVE__KIND__INODES), ino);

    ck_assert_uint_eq(rig_reassert(rig_resume(b), NULL, NULL), 0);
    ck_assert_uint_eq(RIG_CALL(a, LIST, List, list, .ino = ino)->view->n_entries, 2);
    ck_assert_uint_eq(bh_families_stats(rig.families, RIG_FAMILY).inodes, 4);
}
END_TEST

START_TEST(grace_lasts_until_all_are_back)
{
    rig_start(RIG_LONG_MS, RIG_LONG_MS);
    struct bh_peer *a = rig_join('a');
    struct bh_peer *b = rig_join('b');
    rig_join('c');
    Bh__InodeState *file = rig_make_file(a, "file");
    rig_crash(RIG_LONG_MS);

    b = rig_resume(b);
    ck_assert_uint_eq(rig_reassert(b, NULL, NULL), 0);
    Bh__Lock *lock = RIG_MESSAGE(Lock, lock, .ino = 9, .type = BH__LOCK__TYPE__SOLE);
    uint64_t read = ask_to_read(b, file);
    uint64_t set_lock = RIG_SEND(b, SET_LOCK, SetLock, set_lock, .lock = lock);
    ck_assert(!RIG_CALL(b, UPGRADE, Upgrade, upgrade, .n_inos = 1, .inos = &file->attr->ino)
                   ->view->n_inodes);
    a = rig_resume(a);
    Bh__Lease lease = exclusive(file);
    ck_assert_uint_eq(rig_reassert(a, &lease, lock), 0);
    ck_assert(!rig_has_reply(b, set_lock) && !rig_has_reply(a, 0));
    ck_assert(rig_is_dead(1) == -EAGAIN && rig.sweeps == 0);

    rig_join('c');
    ck_assert_uint_eq(rig_reply(b, set_lock)->error, EAGAIN);
    ck_assert(rig_reply(a, 0)->recall->leases[0]->ino == lease.ino && !rig_has_reply(b, read));
    rig_release(a, lease.ino, lease.serial, false);
    ck_assert(rig_reply(b, read)->error == 0 && rig.sweeps == 1);
}
END_TEST

START_TEST(grace_ends_without_the_absent)
{
    rig_start(SHORT_MS, RIG_LONG_MS);
    struct bh_peer *a = rig_join('a');
    Bh__InodeState *file = rig_make_file(a, "file");
    uint64_t chunk = rig_reserve(a, BH__RESERVE__KIND__CHUNKS);
    uint64_t before_ms = bh_now_ms();
    rig_crash(SHORT_MS);
    struct bh_peer *b = rig_join('b');
    ck_assert_uint_eq(await(b, ask_to_read(b, file), NULL)->error, 0);
    ck_assert_uint_ge(bh_now_ms() - before_ms, SHORT_MS);
    ck_assert_int_eq(rig_is_dead(chunk), 1);
    rig_crash(RIG_LONG_MS);
    ck_assert_uint_eq(rig_try_join(rig_attach(), a->client, a->instance)->error, ESHUTDOWN);
}
END_TEST

START_TEST(a_new_connection_gets_the_recall_again)
{
    rig_start(RIG_LONG_MS, RIG_LONG_MS);
    struct bh_peer *old = rig_join('a');
    struct bh_peer *b = rig_join('b');
    Bh__InodeState *file = rig_make_file(old, "file");
    Bh__InodeState *theirs = rig_make_file(b, "theirs");
    uint64_t read = ask_to_read(b, file);
    ck_assert_ptr_nonnull(rig_reply(old, 0)->recall);
    ck_assert_uint_eq(rig_try_join(rig_attach(), old->client, 'x')->error, ESHUTDOWN);

    struct bh_peer *a = rig_resume(old);
    ck_assert(old->closed && !rig_has_reply(a, 0));
    rig_release(old, file->attr->ino, file->serial, false);
    Bh__Lease lease = exclusive(file);
    ck_assert_uint_eq(rig_reassert(a, &lease, NULL), 0);
    ck_assert(rig_reply(a, 0)->recall->n_leases == 1 && !rig_has_reply(b, read));

    lease = exclusive(theirs);
    ck_assert_uint_eq(rig_reassert(rig_resume(a), &lease, NULL), ESHUTDOWN);
    ck_assert_uint_eq(rig_reply(b, read)->error, 0);
}
END_TEST

START_TEST(only_a_silent_client_that_hinders_is_evicted)
{
    rig_start(SHORT_MS, RIG_LONG_MS);
    struct bh_peer *idle = rig_join('i');
    rig_make_file(idle, "unwanted");
    struct bh_peer *a = rig_join('a');
    Bh__InodeState *file = rig_make_file(a, "file");
    Bh__Lock *lock = RIG_MESSAGE(Lock, lock, .ino = 9, .type = BH__LOCK__TYPE__SOLE);
    uint64_t before_ms = bh_now_ms();
    RIG_CALL(a, SET_LOCK, SetLock, set_lock, .lock = lock);
    struct bh_peer *b = rig_join('b');
    uint64_t wait = _i ? RIG_SEND(b, SET_LOCK, SetLock, set_lock, .lock = lock, .wait = true)
                       : ask_to_read(b, file);
    ck_assert_uint_eq(rig_reply(b, wait)->error, 0);
    ck_assert_uint_ge(bh_now_ms() - before_ms, SHORT_MS);
    if (!_i)
        ck_assert_ptr_nonnull(rig_reply(a, 0)->recall);
    ck_assert_uint_eq(rig_reply(a, 0)->error, ESHUTDOWN);
    ck_assert_uint_eq(rig_commit(a, NULL, 0, 0), ESHUTDOWN);
    ck_assert(RIG_CALL(idle, HEARTBEAT, Heartbeat, heartbeat)->error == 0 && rig.sweeps == 1);
}
END_TEST

static bool is_refused(struct bh_peer *peer, Bh__Lock *lock, bool only_test)
{
    Bh__Reply *reply = only_test ? RIG_CALL(peer, TEST_LOCK, TestLock, test_lock, .lock = lock)
                                 : RIG_CALL(peer, SET_LOCK, SetLock, set_lock, .lock = lock);
    ck_assert(reply->error == 0 || reply->error == EAGAIN);
    return reply->error || reply->lock;
}

START_TEST(polling_for_a_lock_evicts_only_its_silent_holders)
{
    rig_start(SHORT_MS, RIG_LONG_MS);
    Bh__Lock *shared = RIG_MESSAGE(Lock, lock, .ino = 9, .type = BH__LOCK__TYPE__SHARED);
    Bh__Lock *sole = RIG_MESSAGE(Lock, lock, .ino = 9, .type = BH__LOCK__TYPE__SOLE);
    Bh__Lock *elsewhere = RIG_MESSAGE(Lock, lock, .ino = 8, .type = BH__LOCK__TYPE__SOLE);
    struct bh_peer *idle = rig_join('i');
    struct bh_peer *holders[] = {rig_join('a'), rig_join('b')};
    uint64_t before_ms = bh_now_ms();
    ck_assert(!is_refused(idle, elsewhere, false));
    ck_assert(!is_refused(holders[0], shared, false) && !is_refused(holders[1], shared, false));
    struct bh_peer *poller = rig_join('p');
    while (is_refused(poller, sole, _i))
        g_usleep(10000);
    ck_assert_uint_ge(bh_now_ms() - before_ms, SHORT_MS);
    ck_assert_uint_eq(rig_reply(holders[0], 0)->error, ESHUTDOWN);
    ck_assert_uint_eq(rig_reply(holders[1], 0)->error, ESHUTDOWN);
    ck_assert_uint_eq(RIG_CALL(idle, HEARTBEAT, Heartbeat, heartbeat)->error, 0);
    ck_assert(is_refused(poller, elsewhere, _i));
}
END_TEST

START_TEST(a_long_silence_evicts)
{
    rig_start(50, 300);
    uint64_t before_ms = bh_now_ms();
    ck_assert_uint_eq(rig_reply(rig_join('a'), 0)->error, ESHUTDOWN);
    ck_assert_uint_ge(bh_now_ms() - before_ms, 300);
    ck_assert_uint_eq(bh_families_stats(rig.families, RIG_FAMILY).clients, 0);
}
END_TEST

START_TEST(a_client_that_is_heard_from_keeps_its_leases)
{
    rig_start(SHORT_MS, RIG_LONG_MS);
    struct bh_peer *a = rig_join('a');
    Bh__InodeState *file = rig_make_file(a, "file");
    if (_i) {
        rig_crash(SHORT_MS);
        a = rig_resume(a);
    }
    struct bh_peer *b = rig_join('b');
    uint64_t read = ask_to_read(b, file);
    for (uint64_t end_ms = bh_now_ms() + 8UL * SHORT_MS; bh_now_ms() < end_ms; g_usleep(10000))
        REQUIRE(!RIG_CALL(a, HEARTBEAT, Heartbeat, heartbeat)->error && !rig_has_reply(b, read));
    Bh__Lease lease = exclusive(file);
    ck_assert(!_i || rig_reassert(a, &lease, NULL) == 0);
    rig_release(a, lease.ino, lease.serial, false);
    ck_assert_uint_eq(await(b, read, a)->error, 0);
    ck_assert_uint_eq(RIG_CALL(a, HEARTBEAT, Heartbeat, heartbeat)->error, 0);
}
END_TEST

START_TEST(a_stalled_mds_blames_nobody)
{
    rig_start(SHORT_MS, RIG_LONG_MS);
    struct bh_peer *a = rig_join('a');
    struct bh_peer *b = rig_join('b');
    Bh__InodeState *file = rig_make_file(a, "file");
    uint64_t read = ask_to_read(b, file);
    rig.stall_ms = 2 * SHORT_MS;
    RIG_CALL(b, HEARTBEAT, Heartbeat, heartbeat);
    ck_assert(!rig_has_reply(b, read) && !rig_has_reply(b, read));
    ck_assert_uint_eq(RIG_CALL(a, HEARTBEAT, Heartbeat, heartbeat)->error, 0);
}
END_TEST

static uint32_t succeed(struct bh_peer *next, const struct bh_peer *old, uint64_t generation)
{
    uint8_t instance[16] = {old->instance};
    return RIG_CALL(next, JOIN, Join, join, .client = old->client, .host = "host",
                    .instance = {sizeof instance, instance}, .generation = generation)
        ->error;
}

START_TEST(a_successor_keeps_leases_and_starts_its_ids_once)
{
    rig_start(RIG_LONG_MS, RIG_LONG_MS);
    struct bh_peer *old = rig_join('a');
    struct bh_peer *other = rig_join('b');
    Bh__InodeState *file = rig_make_file(old, "file");
    Bh__Op *op = rig_create_op(BH_ROOT_INO, "lost", file->attr->ino + 1, S_IFREG);
    uint64_t old_chunk = rig_reserve(old, BH__RESERVE__KIND__CHUNKS);

    struct bh_peer *next = rig_attach();
    ck_assert_uint_eq(succeed(next, old, 1), 0);
    ck_assert_int_eq(rig_is_dead(old_chunk), 1);
    Bh__Lease kept = exclusive(file);
    Bh__Lease lost = *RIG_MESSAGE(Lease, lease, .ino = op->ino, .mode = EXCLUSIVE);
    Bh__Lease *leases[] = {&lost, &kept};
    const Bh__View *view = RIG_CALL(next, REASSERT, Reassert, reassert, .n_leases = 2,
                                    .leases = leases, .describe = true, .last = true)
                               ->view;
    ck_assert(view->end == 2 && view->n_inodes == 1 && view->inodes[0]->mode == EXCLUSIVE);
    uint64_t read = ask_to_read(other, file);
    view = RIG_CALL(other, ACQUIRE, Acquire, acquire, .ino = kept.ino)->view;
    ck_assert(view->inodes[0]->mode == BH__LEASE_MODE__NO_LEASE && !rig_has_reply(other, read));

    /* Neither a late Join of the dead nor a repeated one of its own closes its ids again. */
    uint64_t chunk = rig_reserve(next, BH__RESERVE__KIND__CHUNKS);
    rig_crash(RIG_LONG_MS);
    ck_assert_uint_eq(succeed(rig_attach(), old, 0), EALREADY);
    next = rig_attach();
    ck_assert_uint_eq(succeed(next, old, 1), 0);
    ck_assert_uint_eq(rig_reassert(next, &kept, NULL), 0);
    ck_assert_uint_eq(rig_reassert(rig_resume(other), NULL, NULL), 0);
    ck_assert_int_eq(rig_is_dead(chunk), 0);
}
END_TEST

void bh_unit_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, scratch_setup, scratch_teardown);
    tcase_add_checked_fixture(tests, NULL, rig_stop);
    tcase_add_test(tests, retries_apply_once_across_a_restart);
    tcase_add_test(tests, grace_lasts_until_all_are_back);
    tcase_add_test(tests, grace_ends_without_the_absent);
    tcase_add_test(tests, a_new_connection_gets_the_recall_again);
    tcase_add_loop_test(tests, only_a_silent_client_that_hinders_is_evicted, 0, 2);
    tcase_add_loop_test(tests, polling_for_a_lock_evicts_only_its_silent_holders, 0, 2);
    tcase_add_test(tests, a_long_silence_evicts);
    tcase_add_test(tests, a_successor_keeps_leases_and_starts_its_ids_once);
    tcase_add_loop_test(tests, a_client_that_is_heard_from_keeps_its_leases, 0, 2);
    tcase_add_test(tests, a_stalled_mds_blames_nobody);
}
