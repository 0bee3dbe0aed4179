/* Granting and spending quotas: the rules alone, then in a real family. */
#include "mds/family/allowance.h"
#include "tests/unit/mds/stand_in_peer.h"
#include "tests/unit/unit.h"

#include <sys/stat.h>

#define QUOTA(...) RIG_MESSAGE(Quota, quota, __VA_ARGS__)
#define CLIENTS 5

START_TEST(the_limit_that_leaves_less_counts)
{
    struct bh_limit limit = bh_limit_of(QUOTA(.bytes = 100, .others_bytes = 500), BH_BYTES, 30);
    ck_assert(limit.most == 100 && limit.used == 30 && bh_limit_room(limit) == 70);
    limit =
        bh_limit_of(QUOTA(.bytes = 100, .tenant_bytes = 550, .others_bytes = 500), BH_BYTES, 30);
    ck_assert(limit.most == 550 && limit.used == 530 && bh_limit_room(limit) == 20);
    limit = bh_limit_of(QUOTA(.tenant_inodes = 10, .others_inodes = 9), BH_INODES, 4);
    ck_assert(limit.most == 10 && bh_limit_room(limit) == 0);
    ck_assert_uint_eq(bh_limit_room(bh_limit_of(QUOTA(.bytes = 1), BH_INODES, 4)), UINT64_MAX);
}
END_TEST

/* Clients ask, accept and commit in any order. Together they fill the limit, and never pass it. */
START_TEST(grants_add_up_to_the_limit)
{
    g_autoptr(GRand) dice = g_rand_new_with_seed((guint32)_i);
    struct bh_allowance allowances[CLIENTS] = {0};
    uint64_t left[CLIENTS] = {0};
    uint64_t buffered[CLIENTS] = {0};
    const uint64_t most = 1000;
    uint64_t used = 0;
    for (int step = 0; step < 20000; step++) {
        int i = g_rand_int_range(dice, 0, CLIENTS);
        uint64_t promised = 0;
        for (int other = 0; other < CLIENTS; other++)
            promised += other == i ? 0 : allowances[other].promised;
        ck_assert_uint_le(used + promised + allowances[i].promised, most);
        uint64_t amount = (uint64_t)g_rand_int_range(dice, 0, 8);
        int move = g_rand_int_range(dice, 0, 3);
        if (move == 0) {
            left[i] = bh_allowance_grant(
                &allowances[i], BH_INODES, most - used - promised,
                RIG_MESSAGE(Reserve, reserve, .least = amount, .wanted = 500, .held = buffered[i]));
        } else if (move == 1 && amount <= left[i]) {
            left[i] -= amount;
            buffered[i] += amount;
        } else if (move == 2 && amount <= buffered[i]) {
            ck_assert(bh_allowance_spend(&allowances[i], amount));
            buffered[i] -= amount;
            used += amount;
        }
    }
    ck_assert_uint_eq(used, most);
}
END_TEST

START_TEST(a_client_is_believed_only_so_far)
{
    struct bh_allowance allowance = {.promised = 10};
    bh_allowance_hold(&allowance, UINT64_MAX);
    ck_assert(allowance.promised == 10 && !bh_allowance_spend(&allowance, 11));
    bh_allowance_trust(&allowance, BH_INODES);
    bh_allowance_hold(&allowance, UINT64_MAX);
    ck_assert(bh_allowance_spend(&allowance, allowance.promised));
    bh_allowance_hold(&allowance, UINT64_MAX);
    ck_assert(!bh_allowance_spend(&allowance, 1));
    bh_allowance_show(&allowance, UINT64_MAX);
    ck_assert(bh_allowance_spend(&allowance, bh_quota_held_max(BH_BYTES)));
    ck_assert(!bh_allowance_spend(&allowance, 1));
}
END_TEST

static uint64_t send_ask(struct bh_peer *peer, uint64_t least)
{
    return RIG_SEND(peer, RESERVE, Reserve, reserve, .kind = BH__RESERVE__KIND__INODE_QUOTA,
                    .least = least);
}

static Bh__Range *ask(struct bh_peer *peer, uint64_t least)
{
    return rig_reply(peer, send_ask(peer, least))->range;
}

/* Makes a directory, in which the peer may then commit the inodes that follow it. */
static Bh__InodeState *make_directory(struct bh_peer *peer)
{
    uint64_t ino = rig_reserve(peer, BH__RESERVE__KIND__INODES);
    Bh__Op *op = rig_create_op(BH_ROOT_INO, "directory", ino, S_IFDIR);
    return rig_reply(peer, rig_send_mutate(peer, 1, op))->view->inodes[1];
}

static uint32_t commit_file(struct bh_peer *peer, const Bh__InodeState *directory, uint64_t number)
{
    g_autofree char *name = g_strdup_printf("%d", (int)number);
    uint64_t ino = directory->attr->ino;
    return rig_commit(peer, (Bh__Op *[]){rig_create_op(ino, name, ino + number, S_IFREG)}, 1, 0);
}

START_TEST(what_was_granted_is_taken_and_no_more)
{
    rig_start(RIG_LONG_MS, RIG_LONG_MS);
    rig_set_quota(QUOTA(.inodes = 4));
    struct bh_peer *a = rig_join('a');
    struct bh_peer *b = rig_join('b');
    Bh__InodeState *directory = make_directory(a);
    ck_assert_uint_eq(ask(a, 2)->count, 2);
    ck_assert_uint_eq(rig.charged_inodes, 4);
    Bh__Range *refusal = ask(b, 1);
    ck_assert(refusal->count == 0 && refusal->first == 1);
    ck_assert_uint_eq(ask(b, 3)->first, 0);

    rig_set_quota(QUOTA(.inodes = 1));
    ck_assert_uint_eq(commit_file(a, directory, 1), 0);
    ck_assert_uint_eq(commit_file(a, directory, 2), 0);
    Bh__Op *op = rig_create_op(BH_ROOT_INO, "more", directory->attr->ino + 3, S_IFREG);
    ck_assert_uint_eq(rig_reply(a, rig_send_mutate(a, 2, op))->error, EDQUOT);
    ck_assert_uint_eq(commit_file(a, directory, 3), ESHUTDOWN);
    ck_assert_uint_eq(bh_families_stats(rig.families, RIG_FAMILY).inodes, 4);
}
END_TEST

START_TEST(writes_with_no_grant_stop_at_the_limit)
{
    rig_start(RIG_LONG_MS, RIG_LONG_MS);
    rig_set_quota(QUOTA(.tenant_bytes = 3 * BH_UNIT_BYTES, .others_bytes = BH_UNIT_BYTES));
    struct bh_peer *a = rig_join('a');
    uint64_t ino = rig_make_file(a, "file")->attr->ino;
    uint64_t chunk = rig_reserve(a, BH__RESERVE__KIND__CHUNKS);
    for (uint64_t i = 0; i < 3; i++) {
        Bh__Op *op = rig_write_op(ino, i * BH_UNIT_BYTES, chunk + i);
        ck_assert_uint_eq(rig_commit(a, &op, 1, 0), i < 2 ? 0 : ESHUTDOWN);
    }
    ck_assert_uint_eq(rig.charged_bytes, 2 * (uint64_t)BH_UNIT_BYTES);
}
END_TEST

/* Its lease has run out, and the replies that told of less room were lost. */
START_TEST(pages_that_fitted_the_room_it_heard_of_are_taken)
{
    rig_start(RIG_LONG_MS, RIG_LONG_MS);
    rig_set_quota(QUOTA(.tenant_bytes = 2 * BH_UNIT_BYTES));
    struct bh_peer *a = rig_join('a');
    uint64_t ino = rig_make_file(a, "file")->attr->ino;
    uint64_t chunk = rig_reserve(a, BH__RESERVE__KIND__CHUNKS);
    rig_set_quota(QUOTA(.tenant_bytes = 2 * BH_UNIT_BYTES, .others_bytes = 2 * BH_UNIT_BYTES));
    for (uint64_t i = 0; i < 3; i++) {
        ck_assert_uint_eq(RIG_CALL(a, HEARTBEAT, Heartbeat, heartbeat)->error, 0);
        Bh__Op *op = rig_write_op(ino, i * BH_UNIT_BYTES, chunk + i);
        ck_assert_uint_eq(rig_commit(a, &op, 1, 0), i < 2 ? 0 : ESHUTDOWN);
    }
}
END_TEST

START_TEST(what_was_accepted_under_no_limit_is_taken)
{
    rig_start(RIG_LONG_MS, RIG_LONG_MS);
    struct bh_peer *a = rig_join('a');
    Bh__InodeState *directory = make_directory(a);
    rig_set_quota(QUOTA(.inodes = 1));
    ck_assert_uint_eq(commit_file(a, directory, 1), 0);
    Bh__Usage *usage = RIG_CALL(a, HEARTBEAT, Heartbeat, heartbeat)->health->usage;
    ck_assert(usage->quota_inodes == 1 && usage->quota_used_inodes == 3 && !usage->quota_bytes);
}
END_TEST

START_TEST(grants_outlive_a_restart_and_end_with_their_client)
{
    rig_start(RIG_LONG_MS, RIG_LONG_MS);
    rig_set_quota(QUOTA(.inodes = 5));
    struct bh_peer *old = rig_join('a');
    struct bh_peer *b = rig_join('b');
    ck_assert_uint_eq(ask(old, 4)->count, 4);
    rig.charged_inodes = 0;
    rig_crash(RIG_LONG_MS);
    ck_assert_uint_eq(rig.charged_inodes, 1);

    b = rig_resume(b);
    ck_assert_uint_eq(rig_reassert(b, NULL, NULL), 0);
    uint64_t asked = send_ask(b, 1);
    ck_assert(!rig_has_reply(b, asked));
    struct bh_peer *a = rig_attach();
    RIG_CALL(a, JOIN, Join, join, .client = old->client, .instance = {16, (uint8_t[16]){'a'}},
             .held_inodes = 4);
    ck_assert_uint_eq(rig_reassert(a, NULL, NULL), 0);
    ck_assert_uint_eq(rig_reply(b, asked)->range->count, 0);
    RIG_CALL(a, LEAVE, Leave, leave);
    ck_assert_uint_eq(ask(b, 4)->count, 4);
    ask(b, 0);
    ck_assert_uint_eq(rig.charged_inodes, 1);
}
END_TEST

static void stop_any_rig(void)
{
    if (rig.families)
        rig_stop();
    rig.families = NULL;
}

void bh_unit_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, scratch_setup, scratch_teardown);
    tcase_add_checked_fixture(tests, NULL, stop_any_rig);
    tcase_add_test(tests, the_limit_that_leaves_less_counts);
    tcase_add_loop_test(tests, grants_add_up_to_the_limit, 0, 3);
    tcase_add_test(tests, a_client_is_believed_only_so_far);
    tcase_add_test(tests, what_was_granted_is_taken_and_no_more);
    tcase_add_test(tests, writes_with_no_grant_stop_at_the_limit);
    tcase_add_test(tests, pages_that_fitted_the_room_it_heard_of_are_taken);
    tcase_add_test(tests, what_was_accepted_under_no_limit_is_taken);
    tcase_add_test(tests, grants_outlive_a_restart_and_end_with_their_client);
}
