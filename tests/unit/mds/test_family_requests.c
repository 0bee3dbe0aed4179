/* What requests do while all clients behave, and what a broken one gets. */
#include "tests/unit/mds/stand_in_peer.h"
#include "tests/unit/unit.h"

#include <sys/stat.h>

#define READ BH__LEASE_MODE__READ
#define INODES BH__RESERVE__KIND__INODES
#define CHUNKS BH__RESERVE__KIND__CHUNKS

static struct bh_peer *a;
static struct bh_peer *b;

static void setup(void)
{
    rig_start(RIG_LONG_MS, RIG_LONG_MS);
    a = rig_join('a');
    b = rig_join('b');
}

static Bh__InodeState *take_root(struct bh_peer *peer)
{
    uint64_t root = BH_ROOT_INO;
    Bh__View *view = RIG_CALL(peer, UPGRADE, Upgrade, upgrade, .n_inos = 1, .inos = &root)->view;
    ck_assert(view->n_inodes == 1 && view->inodes[0]->mode == BH__LEASE_MODE__EXCLUSIVE);
    return view->inodes[0];
}

START_TEST(the_first_key_wins_and_health_is_told)
{
    RIG_CALL(a, STORE_KEY, StoreKey, store_key, .wrapped_key = rig_name("first"));
    rig_crash(RIG_LONG_MS);
    b = rig_attach();
    Bh__Reply *reply =
        RIG_CALL(b, STORE_KEY, StoreKey, store_key, .wrapped_key = rig_name("other"));
    ck_assert_mem_eq(reply->volume->wrapped_key.data, "first", 5);
    ck_assert_uint_eq(RIG_CALL(b, HEARTBEAT, Heartbeat, heartbeat)->error, ENOTCONN);
    Bh__Health *health = rig_try_join(b, 0, 'r')->health;
    ck_assert(health->lease_ms == RIG_LONG_MS && health->map->epoch == 5);
    ck_assert(health->capability->secret.data[0] == 1 && health->usage->inodes == 1);
    ck_assert_ptr_null(RIG_CALL(b, HEARTBEAT, Heartbeat, heartbeat, .map_epoch = 5)->health->map);
    ck_assert_uint_eq(RIG_CALL(b, RESERVE, Reserve, reserve)->error, EROFS);
}
END_TEST

START_TEST(a_listing_is_paged_and_recalls_in_one_message)
{
    enum {
        FILES = 600
    };
    uint64_t first = rig_reserve(a, INODES);
    Bh__InodeState *root = take_root(a);
    ck_assert(root->attr->uid == 10 && root->attr->gid == 20);
    Bh__Op *ops[FILES];
    for (int i = 0; i < FILES; i++) {
        g_autofree char *name = g_strdup_printf("file %d", i);
        ops[i] = rig_create_op(BH_ROOT_INO, name, first + i, S_IFREG);
    }
    uint64_t list = RIG_SEND(b, LIST, List, list, .ino = BH_ROOT_INO);
    ck_assert(rig_reply(a, 0)->recall->leases[0]->mode == READ && !rig_has_reply(b, list));
    ck_assert_uint_eq(rig_commit(a, ops, FILES, 0), 0);
    rig_release(a, first, 0, false);
    rig_release(a, BH_ROOT_INO, root->serial, false);

    Bh__View *page = rig_reply(b, list)->view;
    ck_assert(page->n_entries == 512 && page->n_inodes == 2 && page->inodes[1]->has_extents);
    ck_assert_uint_eq(rig_reply(a, 0)->recall->n_leases, 511);
    page = RIG_CALL(a, LIST, List, list, .ino = BH_ROOT_INO, .cookie = page->end)->view;
    ck_assert(page->n_entries == FILES - 512 && page->entries[0]->ino == first + 512);
    ck_assert(page->end == UINT64_MAX && page->n_inodes == 1 && !rig_has_reply(a, 0));

    uint64_t lookup =
        RIG_SEND(b, LOOKUP, Lookup, lookup, .parent = BH_ROOT_INO, .name = rig_name("file 1"));
    ck_assert(!rig_has_reply(b, lookup));
    rig_release(a, first + 1, 0, false);
    ck_assert(rig_reply(b, lookup)->view->inodes[1]->mode == READ);
}
END_TEST

START_TEST(large_xattrs_do_not_burst_a_view)
{
    static uint8_t xattrs[BH_STORED_XATTRS_MAX_BYTES];
    uint64_t first = rig_reserve(a, INODES);
    for (int i = 0; i < 12; i++) {
        Bh__Op *op = rig_create_op(BH_ROOT_INO, (char[]){(char)('a' + i), 0}, first + i, S_IFREG);
        op->xattrs = (ProtobufCBinaryData){sizeof xattrs, xattrs};
        Bh__View *view = rig_reply(a, rig_send_mutate(a, 1 + i, op))->view;
        rig_release(a, first + i, view->inodes[1]->serial, false);
    }
    Bh__View *view = RIG_CALL(b, LIST, List, list, .ino = BH_ROOT_INO)->view;
    ck_assert(view->n_entries == 12 && view->inodes[1]->xattrs.len == sizeof xattrs);
    ck_assert_uint_le(bh__view__get_packed_size(view), 1 << 20);
    Bh__ClientList *list = RIG_CALL(b, LIST_CLIENTS, ListClients, list_clients)->clients;
    ck_assert_uint_eq(list->clients[1]->lease_count, view->n_inodes);
}
END_TEST

START_TEST(extents_come_in_pages_and_go_in_steps)
{
    enum {
        EXTENTS = 1500
    };
    Bh__InodeState *file = rig_make_file(a, "file");
    uint64_t ino = file->attr->ino;
    uint64_t chunk = rig_reserve(a, CHUNKS);
    Bh__Op *ops[EXTENTS];
    for (int i = 0; i < EXTENTS; i++)
        ops[i] = rig_write_op(ino, 20 * i, chunk + i / 2);
    ck_assert_uint_eq(rig_commit(a, ops, EXTENTS, chunk + EXTENTS / 2), 0);
    ck_assert_uint_eq(bh_families_stats(rig.families, RIG_FAMILY).used_bytes, EXTENTS / 2 * 4096);

    Bh__View *page =
        RIG_CALL(a, GET_EXTENTS, GetExtents, get_extents, .ino = ino, .offset = 5)->view;
    ck_assert(page->n_extents == 1024 && page->n_chunks == 512 && page->end == 20 * 1024);
    page = RIG_CALL(a, GET_EXTENTS, GetExtents, get_extents, .ino = ino, .offset = page->end)->view;
    ck_assert(page->n_extents == EXTENTS - 1024 && page->end == UINT64_MAX);
    ck_assert_uint_eq(RIG_CALL(b, GET_EXTENTS, GetExtents, get_extents, .ino = ino)->error, ENOLCK);

    ck_assert_uint_eq(rig_reply(a, rig_send_mutate(a, 1, rig_remove_op("file", ino)))->error, 0);
    rig_release(a, ino, file->serial, false);
    for (int i = 0; i < EXTENTS / 2; i++)
        REQUIRE(rig_next_death() == chunk + i);
    struct bh_family_stats stats = bh_families_stats(rig.families, RIG_FAMILY);
    ck_assert(stats.used_bytes == 0 && stats.inodes == 1 && rig.sweeps == 0);
}
END_TEST

START_TEST(a_merge_changes_no_time_and_cannot_grow_a_file)
{
    uint64_t ino = rig_make_file(a, "file")->attr->ino;
    uint64_t chunk = rig_reserve(a, CHUNKS);
    Bh__Op *ops[] = {rig_write_op(ino, 0, chunk), rig_write_op(ino, 0, chunk + 1)};
    ops[0]->time_sec = 100;
    ops[1]->time_sec = 200;
    ops[1]->flags = BH__OP__FLAG__SAME_BYTES;
    ck_assert_uint_eq(rig_commit(a, ops, 2, 0), 0);
    ops[1]->extent->offset++;
    ck_assert_uint_eq(rig_commit(a, ops + 1, 1, 0), ESHUTDOWN);

    Bh__InodeState *file =
        RIG_CALL(b, ACQUIRE, Acquire, acquire, .ino = ino, .mode = READ)->view->inodes[0];
    ck_assert(file->attr->mtime_sec == 100 && file->attr->ctime_sec == 100);
    ck_assert(file->n_extents == 1 && file->extents[0]->chunk == chunk + 1);
}
END_TEST

START_TEST(a_chunk_dies_only_when_closed_and_unnamed)
{
    uint64_t ino = rig_make_file(a, "file")->attr->ino;
    uint64_t chunk = rig_reserve(a, CHUNKS);
    Bh__Op *ops[] = {rig_write_op(ino, 0, chunk), rig_write_op(ino, 0, chunk + 1)};
    ck_assert_uint_eq(rig_commit(a, ops, 2, 0), 0);
    ck_assert(!rig_is_dead(chunk) && !rig_is_dead(chunk + 2) && !g_async_queue_length(rig.died));
    ck_assert(!rig_is_dead(0) && !rig_is_dead(chunk + (1 << 20)));

    ck_assert_uint_eq(rig_commit(a, NULL, 0, chunk + 3), 0);
    ck_assert_uint_eq(rig_next_death(), chunk);
    ck_assert(rig_is_dead(chunk) && !rig_is_dead(chunk + 1) && rig_is_dead(chunk + 2));
    ck_assert(!rig_is_dead(chunk + 3) && rig.sweeps == 1);

    ops[0] = rig_write_op(ino, 0, chunk + 3);
    ck_assert_uint_eq(rig_commit(a, ops, 1, UINT64_MAX), 0);
    ck_assert_uint_eq(rig_next_death(), chunk + 1);
    ck_assert(!rig_is_dead(rig_reserve(a, CHUNKS)) && !rig_is_dead(chunk + 3));
    for (int i = 1; i < 32; i++)
        rig_reserve(a, CHUNKS);
    ck_assert_uint_eq(RIG_CALL(a, RESERVE, Reserve, reserve, .kind = CHUNKS)->error, ENOSPC);
}
END_TEST

START_TEST(leaving_asks_for_a_sweep_only_if_a_used_id_was_never_named)
{
    uint64_t ino = rig_make_file(a, "file")->attr->ino;
    uint64_t chunk = rig_reserve(a, CHUNKS);
    uint64_t spare = rig_reserve(a, CHUNKS);
    ck_assert_uint_eq(rig_commit(a, (Bh__Op *[]){rig_write_op(ino, 0, chunk)}, 1, 0), 0);
    uint64_t next_chunks[] = {chunk + 1, chunk + 2, 0};
    ck_assert_uint_eq(RIG_CALL(a, LEAVE, Leave, leave, .next_chunk = next_chunks[_i])->error, 0);
    ck_assert_int_eq(rig.sweeps, _i > 0);
    ck_assert(!rig_is_dead(chunk) && rig_is_dead(chunk + 1) == 1 && rig_is_dead(spare) == 1);
}
END_TEST

START_TEST(an_open_file_outlives_its_name_and_a_restart)
{
    Bh__InodeState *file = rig_make_file(a, "file");
    uint64_t ino = file->attr->ino;
    uint64_t chunk = rig_reserve(a, CHUNKS);
    ck_assert_uint_eq(rig_commit(a, (Bh__Op *[]){rig_write_op(ino, 0, chunk)}, 1, chunk + 1), 0);
    uint64_t remove = rig_send_mutate(b, 1, rig_remove_op("file", ino));
    ck_assert_uint_eq(rig_reply(a, 0)->recall->leases[0]->serial, file->serial);
    rig_release(a, ino, file->serial, true);
    ck_assert_uint_eq(rig_reply(b, remove)->error, 0);

    rig_crash(RIG_LONG_MS);
    ck_assert_uint_eq(rig_reassert(rig_resume(b), NULL, NULL), 0);
    a = rig_resume(a);
    Bh__Lease *hold = RIG_MESSAGE(Lease, lease, .ino = ino, .serial = file->serial, .open = true);
    ck_assert_uint_eq(rig_reassert(a, hold, NULL), 0);
    ck_assert_int_eq(rig_is_dead(chunk), 0);
    file = RIG_CALL(a, ACQUIRE, Acquire, acquire, .ino = ino, .mode = READ)->view->inodes[0];
    ck_assert(file->attr->nlink == 0 && file->n_extents == 1 && file->serial > hold->serial);
    rig_release(a, ino, file->serial, false);
    ck_assert_uint_eq(rig_next_death(), chunk);
    ck_assert_uint_eq(RIG_CALL(a, ACQUIRE, Acquire, acquire, .ino = ino, .mode = READ)->error,
                      ESTALE);
}
END_TEST

enum {
    BROKEN_RULES = 10
};

static void break_rule(int rule, Bh__Commit *commit, uint64_t free_ino)
{
    Bh__Op **last = &commit->ops[1];
    Bh__Chunk *chunk = commit->chunks[0];
    switch (rule) {
    case 0:
        commit->sequence++;
        break;
    case 1:
        commit->n_chunks = 0;
        break;
    case 2:
        (*last)->extent->unit = 1;
        break;
    case 3:
        chunk->units = 2;
        break;
    case 4:
        (*last)->extent->chunk = ++chunk->id;
        chunk->group = 2;
        break;
    case 5:
        (*last)->extent->chunk = --chunk->id; /* closed */
        break;
    case 6:
        (*last)->extent->chunk = chunk->id = rig_reserve(b, CHUNKS);
        break;
    case 7:
        *last = rig_create_op(BH_ROOT_INO, "theirs", rig_reserve(b, INODES), S_IFREG);
        break;
    case 8:
        *last = rig_create_op(BH_ROOT_INO, "file", free_ino, S_IFREG);
        break;
    default:
        rig_release(a, (*last)->ino, 1, false);
    }
}

START_TEST(a_piece_that_breaks_a_rule_evicts_and_changes_nothing)
{
    uint64_t ino = rig_make_file(a, "file")->attr->ino;
    uint64_t chunk = rig_reserve(a, CHUNKS) + 1;
    take_root(a);
    ck_assert_uint_eq(rig_commit(a, (Bh__Op *[]){rig_write_op(ino, 0, chunk)}, 1, chunk), 0);
    Bh__Op *ops[] = {rig_create_op(BH_ROOT_INO, "new", ino + 1, S_IFREG),
                     rig_write_op(ino, 50, chunk)};
    Bh__Commit *commit = RIG_MESSAGE(Commit, commit, .sequence = 2, .n_ops = 2, .ops = ops,
                                     .n_chunks = 1, .chunks = (Bh__Chunk *[]){rig_chunk(chunk)});
    bool broken = _i < BROKEN_RULES;
    if (broken)
        break_rule(_i, commit, ino + 2);
    Bh__Reply *reply = rig_reply(a, rig_send(a, BH__REQUEST__BODY_COMMIT, commit));
    ck_assert_uint_eq(reply->error, broken ? ESHUTDOWN : 0);
    ck_assert(rig_has_reply(a, 0) == broken);
    ck_assert_uint_eq(RIG_CALL(a, LEAVE, Leave, leave)->error, broken ? ESHUTDOWN : 0);
    Bh__View *view = RIG_CALL(b, LIST, List, list, .ino = BH_ROOT_INO)->view;
    ck_assert(view->n_entries == 2U - broken && view->inodes[1]->n_extents == 2U - broken);
    ck_assert(!rig_is_dead(chunk) && rig_is_dead(chunk + 1));
}
END_TEST

START_TEST(locks_wait_and_can_be_cancelled)
{
    Bh__Lock *lock = RIG_MESSAGE(Lock, lock, .ino = 9, .type = BH__LOCK__TYPE__SOLE, .pid = 77);
    ck_assert_uint_eq(RIG_CALL(a, SET_LOCK, SetLock, set_lock)->error, EINVAL);
    ck_assert_uint_eq(RIG_CALL(a, SET_LOCK, SetLock, set_lock, .lock = lock)->error, 0);
    ck_assert_uint_eq(RIG_CALL(b, SET_LOCK, SetLock, set_lock, .lock = lock)->error, EAGAIN);
    Bh__Lock *found = RIG_CALL(b, TEST_LOCK, TestLock, test_lock, .lock = lock)->lock;
    ck_assert(found->client == a->client && found->pid == 77);

    uint64_t wait = RIG_SEND(b, SET_LOCK, SetLock, set_lock, .lock = lock, .wait = true);
    RIG_SEND(b, CANCEL, Cancel, cancel, .request = wait);
    ck_assert_uint_eq(rig_reply(b, wait)->error, EINTR);
    wait = RIG_SEND(b, SET_LOCK, SetLock, set_lock, .lock = lock, .wait = true);
    rig_disconnect(a);
    ck_assert(!rig_has_reply(b, wait));

    struct bh_peer *admin = rig_attach();
    Bh__ClientInfo *info =
        RIG_CALL(admin, LIST_CLIENTS, ListClients, list_clients)->clients->clients[0];
    ck_assert(info->id == a->client && !info->connected && info->n_locks == 1);
    ck_assert_uint_eq(RIG_CALL(admin, EVICT_CLIENT, EvictClient, evict_client, .client = 9)->error,
                      ENOENT);
    RIG_CALL(admin, EVICT_CLIENT, EvictClient, evict_client, .client = a->client);
    ck_assert_uint_eq(rig_reply(b, wait)->error, 0);
}
END_TEST

START_TEST(waiting_requests_are_bounded)
{
    uint64_t ino = rig_make_file(a, "file")->attr->ino;
    uint64_t last = 0;
    for (int i = 0; i <= BH_CLIENT_MAX_REQUESTS; i++)
        last = RIG_SEND(b, ACQUIRE, Acquire, acquire, .ino = ino, .mode = READ);
    ck_assert_uint_eq(rig_reply(b, last)->error, ENOBUFS);
    RIG_CALL(a, LEAVE, Leave, leave);
    ck_assert_uint_eq(rig_reply(b, last - 1)->error, 0);
}
END_TEST

START_TEST(a_failed_sync_acknowledges_nothing)
{
    uint64_t ino = rig_make_file(a, "file")->attr->ino;
    uint64_t waiting = RIG_SEND(b, ACQUIRE, Acquire, acquire, .ino = ino, .mode = READ);
    ck_assert(!rig_has_reply(b, waiting));
    ck_assert(rig_reply(a, 0)->recall);
    scratch_refuse_writes(TRUE);
    RIG_SEND(a, RESERVE, Reserve, reserve, .kind = BH__RESERVE__KIND__CHUNKS);
    while (!a->closed || !b->closed)
        g_usleep(1000);
    scratch_refuse_writes(FALSE);
    ck_assert(g_async_queue_length(a->arrived) == 0 && g_async_queue_length(b->arrived) == 0);
    rig_disconnect(a);
    ck_assert_int_eq(rig_is_dead(1 << 20), -EIO);
    a->closed = false;
    Bh__Reply *reply = RIG_CALL(a, ATTACH, Attach, attach, .volume = "data");
    ck_assert(reply->error == EIO && strstr(reply->message, "cannot write the log"));
    struct bh_family_stats stats = bh_families_stats(rig.families, RIG_FAMILY);
    ck_assert(stats.clients == 0 && strstr(stats.failure.text, "cannot write the log"));
}
END_TEST

static uint32_t join_as_attempt(uint64_t attempt, struct bh_peer *peer)
{
    uint8_t instance[16] = {'j'};
    return RIG_CALL(peer, JOIN, Join, join, .instance = {sizeof instance, instance}, .host = "",
                    .mount_point = "", .process = 7, .attempt = attempt)
        ->error;
}

START_TEST(a_late_join_does_not_replace_a_newer_one)
{
    struct bh_peer *newer = rig_attach();
    ck_assert_uint_eq(join_as_attempt(2, newer), 0);
    ck_assert_uint_eq(join_as_attempt(1, rig_attach()), EALREADY);
    ck_assert_uint_eq(RIG_CALL(newer, HEARTBEAT, Heartbeat, heartbeat)->error, 0);
}
END_TEST

START_TEST(only_a_family_without_clients_retires)
{
    struct bh_error error;
    RIG_CALL(a, LEAVE, Leave, leave);
    ck_assert_int_eq(bh_families_retire(rig.families, RIG_FAMILY, &error), -EBUSY);
    RIG_CALL(b, LEAVE, Leave, leave);
    ck_assert_int_eq(bh_families_retire(rig.families, RIG_FAMILY, &error), 0);
    ck_assert(a->closed);
    a->closed = false;
    ck_assert_uint_eq(RIG_CALL(a, ATTACH, Attach, attach, .volume = "data")->error, ENOENT);

    Bh__VolumeInfo *other = RIG_MESSAGE(VolumeInfo, volume_info, .family = RIG_FAMILY, .volume = 4);
    ck_assert_int_eq(bh_families_load(rig.families, other, &error), -EIO);
    Bh__Reply *refusal = RIG_CALL(a, ATTACH, Attach, attach, .volume = "data");
    ck_assert(refusal->error == EIO && strstr(refusal->message, "another volume"));
    bh_families_erase(rig.families, RIG_FAMILY);
    ck_assert_int_eq(bh_families_load(rig.families, other, &error), -ENOENT);
}
END_TEST

void bh_unit_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, scratch_setup, scratch_teardown);
    tcase_add_checked_fixture(tests, setup, rig_stop);
    tcase_add_test(tests, the_first_key_wins_and_health_is_told);
    tcase_add_test(tests, a_listing_is_paged_and_recalls_in_one_message);
    tcase_add_test(tests, large_xattrs_do_not_burst_a_view);
    tcase_add_test(tests, extents_come_in_pages_and_go_in_steps);
    tcase_add_test(tests, a_merge_changes_no_time_and_cannot_grow_a_file);
    tcase_add_test(tests, a_chunk_dies_only_when_closed_and_unnamed);
    tcase_add_loop_test(tests, leaving_asks_for_a_sweep_only_if_a_used_id_was_never_named, 0, 3);
    tcase_add_test(tests, an_open_file_outlives_its_name_and_a_restart);
    /* The last run breaks none, which shows that the others fail for their own reasons. */
    tcase_add_loop_test(tests, a_piece_that_breaks_a_rule_evicts_and_changes_nothing, 0,
                        BROKEN_RULES + 1);
    tcase_add_test(tests, locks_wait_and_can_be_cancelled);
    tcase_add_test(tests, waiting_requests_are_bounded);
    tcase_add_test(tests, a_failed_sync_acknowledges_nothing);
    tcase_add_test(tests, a_late_join_does_not_replace_a_newer_one);
    tcase_add_test(tests, only_a_family_without_clients_retires);
}
