#include "mds/family/activity.h"
#include "mds/family/leases.h"
#include "tests/unit/mds/support_scratch.h"
#include "tests/unit/unit.h"

#define NONE BH__LEASE_MODE__NO_LEASE
#define READ BH__LEASE_MODE__READ
#define SHARED BH__LEASE_MODE__SHARED_WRITE
#define EXCLUSIVE BH__LEASE_MODE__EXCLUSIVE

#define CLIENTS 5 /* 1 to 4 */
#define INODES 4
#define DIRECTORY 0
#define FILE_INO 1
#define SLOTS 12

/* The table, and clients that know what they were granted and what was recalled. */
static struct bh_leases *leases;
static uint64_t now_ms;
static struct belief {
    Bh__LeaseMode mode;
    uint64_t serial;
    bool recalled;
    Bh__LeaseMode keep;
} beliefs[CLIENTS][INODES];
static struct slot {
    struct bh_lease_request request; /* first, so that a wake leads here */
    struct bh_demand needs[3];
    size_t count; /* 0 when it is free */
    struct bh_grant grant;
} slots[SLOTS];
static int recalls;
static int unused;

static void setup(void)
{
    leases = bh_leases_new();
    now_ms = recalls = unused = 0;
    memset(beliefs, 0, sizeof beliefs);
    memset(slots, 0, sizeof slots);
    for (int client = 1; client < CLIENTS; client++)
        bh_leases_add_client(leases, client);
}

static void withdraw(struct slot *slot)
{
    bh_leases_withdraw(leases, &slot->request);
    slot->count = 0;
}

static void teardown(void)
{
    for (int i = 0; i < SLOTS; i++)
        withdraw(&slots[i]);
    bh_leases_free(leases);
}

/* Nobody else believes in a lease that rules `mode` out. */
static void require_room(uint64_t client, uint64_t ino, Bh__LeaseMode mode)
{
    for (uint64_t other = 1; other < CLIENTS; other++) {
        Bh__LeaseMode held = beliefs[other][ino].mode;
        REQUIRE(other == client || !held || (held == mode && mode != EXCLUSIVE));
    }
}

static struct bh_grant take(uint64_t client, uint64_t ino, struct bh_grant grant)
{
    struct belief *belief = &beliefs[client][ino];
    if (grant.mode || grant.contended)
        require_room(client, ino, grant.mode ? grant.mode : READ);
    if (!grant.mode)
        return grant;
    REQUIRE(!belief->recalled && grant.serial > belief->serial);
    REQUIRE(!belief->mode || belief->mode == grant.mode ||
            (belief->mode == READ && grant.mode == EXCLUSIVE));
    *belief = (struct belief){.mode = grant.mode, .serial = grant.serial};
    return grant;
}

static void evaluate(struct slot *slot)
{
    uint64_t client = slot->request.client;
    if (!bh_leases_admit(leases, &slot->request, slot->needs, slot->count, now_ms))
        return;
    for (size_t i = 0; i < slot->count; i++) {
        struct bh_demand need = slot->needs[i];
        if (need.kind == BH_DEMAND_CHANGE) {
            require_room(client, need.ino, EXCLUSIVE);
            bh_leases_changed(leases, client, need.ino, now_ms);
        } else {
            slot->grant =
                take(client, need.ino,
                     bh_leases_grant(leases, client, need, need.ino == DIRECTORY, now_ms));
        }
    }
    withdraw(slot);
}

static void pump(void)
{
    for (struct bh_lease_action action; bh_leases_next_action(leases, &action);) {
        if (action.kind == BH_LEASE_WAKE) {
            evaluate((struct slot *)action.request);
        } else if (action.kind == BH_LEASE_RECALL) {
            struct belief *belief = &beliefs[action.client][action.ino];
            REQUIRE(action.serial == belief->serial && belief->mode > action.keep);
            belief->recalled = true;
            belief->keep = action.keep;
            recalls++;
        } else {
            unused++;
        }
    }
}

static struct slot *ask(int position, uint64_t client, uint64_t ino, enum bh_demand_kind kind)
{
    slots[position] = (struct slot){.request.client = client, .needs = {{ino, kind}}, .count = 1};
    evaluate(&slots[position]);
    pump();
    return &slots[position];
}

static void send_release(uint64_t client, Bh__Lease lease)
{
    bh_leases_release(leases, client, &lease);
    pump();
}

static void release(uint64_t client, uint64_t ino, Bh__LeaseMode mode)
{
    struct belief *belief = &beliefs[client][ino];
    belief->mode = mode;
    belief->recalled &= mode > belief->keep;
    send_release(client, (Bh__Lease){.ino = ino, .mode = mode, .serial = belief->serial});
}

static void answer_all_recalls(void)
{
    for (bool any = true; any;) {
        any = false;
        for (int i = INODES; i < CLIENTS * INODES; i++) {
            const struct belief *belief = &beliefs[i / INODES][i % INODES];
            any |= belief->recalled;
            if (belief->recalled)
                release(i / INODES, i % INODES, belief->keep);
        }
    }
}

static struct bh_grant get(uint64_t client, uint64_t ino, enum bh_demand_kind kind)
{
    struct slot *slot = ask(0, client, ino, kind);
    answer_all_recalls();
    REQUIRE(!slot->count);
    return slot->grant;
}

START_TEST(recalls_ask_for_no_more_than_is_needed)
{
    uint64_t first = get(1, FILE_INO, BH_DEMAND_WRITE).serial;
    struct bh_grant repeated = get(1, FILE_INO, BH_DEMAND_READ);
    ck_assert(repeated.mode == EXCLUSIVE && repeated.serial > first);

    ck_assert(!bh_leases_offer_read(leases, 2, FILE_INO, false, now_ms).mode);
    pump();
    ck_assert(beliefs[1][FILE_INO].keep == READ && !bh_leases_hinders(leases, 1));
    struct slot *writer = ask(1, 2, FILE_INO, BH_DEMAND_EXCLUSIVE);
    ck_assert(beliefs[1][FILE_INO].keep == NONE && bh_leases_hinders(leases, 1) && recalls == 2);

    send_release(1, (Bh__Lease){.ino = FILE_INO, .serial = first}); /* it crossed a grant */
    ck_assert(bh_leases_mode(leases, 1, FILE_INO) == EXCLUSIVE);
    release(1, FILE_INO, READ);
    send_release(1, (Bh__Lease){.ino = FILE_INO, .mode = EXCLUSIVE, .serial = repeated.serial});
    ck_assert(writer->count && bh_leases_mode(leases, 1, FILE_INO) == READ);
    release(1, FILE_INO, NONE);
    ck_assert(writer->grant.mode == EXCLUSIVE);
    ck_assert_uint_eq(bh_leases_oldest_recall_ms(leases, 1), UINT64_MAX);
}
END_TEST

START_TEST(a_hold_outlives_its_lease)
{
    uint64_t serial = get(1, FILE_INO, BH_DEMAND_READ).serial;
    beliefs[1][FILE_INO].mode = NONE;
    send_release(1, (Bh__Lease){.ino = FILE_INO, .serial = serial, .open = true});
    get(2, FILE_INO, BH_DEMAND_CHANGE);
    ck_assert(recalls == 0 && unused == 0 && bh_leases_in_use(leases, FILE_INO));
    send_release(1, (Bh__Lease){.ino = FILE_INO, .serial = serial});
    ck_assert(unused == 1 && !bh_leases_in_use(leases, FILE_INO));
}
END_TEST

START_TEST(later_readers_wait_behind_a_writer)
{
    get(1, FILE_INO, BH_DEMAND_READ);
    struct slot *writer = ask(1, 2, FILE_INO, BH_DEMAND_WRITE);
    struct slot *reader = ask(2, 3, FILE_INO, BH_DEMAND_READ);
    release(1, FILE_INO, NONE);
    ck_assert(writer->grant.mode == EXCLUSIVE && reader->count);
    release(2, FILE_INO, READ);
    ck_assert(reader->grant.mode == READ);
}
END_TEST

START_TEST(writers_share_only_while_there_are_several)
{
    ck_assert(get(1, FILE_INO, BH_DEMAND_WRITE).mode == EXCLUSIVE);
    ck_assert(get(2, FILE_INO, BH_DEMAND_WRITE).mode == SHARED);
    ck_assert(get(1, FILE_INO, BH_DEMAND_WRITE).mode == SHARED);
    int before = recalls;
    ck_assert(!bh_leases_offer_read(leases, 1, FILE_INO, false, now_ms).mode);
    pump();
    ck_assert_int_eq(recalls, before);
    ck_assert(get(1, FILE_INO, BH_DEMAND_READ).mode == READ);
    ck_assert_int_eq(recalls, before + 2); /* its own too */
    now_ms += BH_ACTIVITY_QUIET_MS;
    ck_assert(get(2, FILE_INO, BH_DEMAND_WRITE).mode == EXCLUSIVE);
}
END_TEST

START_TEST(contention_starts_and_ends)
{
    get(1, DIRECTORY, BH_DEMAND_CHANGE);
    for (int reader = 2; reader < CLIENTS; reader++)
        ck_assert(get(reader, DIRECTORY, BH_DEMAND_READ).mode == READ);
    get(1, DIRECTORY, BH_DEMAND_CHANGE);
    ck_assert(get(2, DIRECTORY, BH_DEMAND_READ).contended);

    int before = recalls;
    for (int i = 0; i < 100; i++, now_ms += 100) {
        ck_assert(get(1 + i % 4, DIRECTORY, BH_DEMAND_READ).mode == NONE);
        ck_assert(bh_leases_offer_exclusive(leases, 1 + i % 4, DIRECTORY, true, now_ms).contended);
        get(1 + i % 4, DIRECTORY, BH_DEMAND_CHANGE);
    }
    ck_assert_int_eq(recalls, before);
    if (_i)
        now_ms += BH_ACTIVITY_QUIET_MS;
    for (int i = 0; !_i && i < BH_ACTIVITY_SOLO_USES; i++)
        get(1, DIRECTORY, BH_DEMAND_CHANGE);
    ck_assert(bh_leases_offer_exclusive(leases, 1, DIRECTORY, true, now_ms).mode == EXCLUSIVE);
}
END_TEST

START_TEST(a_reassertion_replaces_what_was_known)
{
    get(1, FILE_INO, BH_DEMAND_EXCLUSIVE);
    get(1, 2, BH_DEMAND_EXCLUSIVE);
    get(2, 3, BH_DEMAND_READ);
    bh_leases_suspend(leases, 1, 50);
    struct slot *reader = ask(1, 2, FILE_INO, BH_DEMAND_READ);
    ck_assert(!bh_leases_reassert(leases, 1, &(Bh__Lease){.ino = 3, .mode = EXCLUSIVE}));
    ck_assert(bh_leases_reassert(leases, 1,
                                 &(Bh__Lease){.ino = FILE_INO, .mode = EXCLUSIVE, .serial = 1}));
    pump();
    ck_assert_int_eq(recalls, 0);
    bh_leases_resume(leases, 1);
    pump();
    ck_assert(recalls == 1 && reader->count && !bh_leases_in_use(leases, 2));
    ck_assert_uint_gt(get(1, 3, BH_DEMAND_READ).serial, 50);
    ck_assert(reader->grant.mode == READ);
}
END_TEST

static void start_random_request(GRand *random, struct slot *slot, uint64_t client, uint64_t ino)
{
    enum bh_demand_kind kind = g_rand_int_range(random, 0, BH_DEMAND_CHANGE + 1);
    if (ino == DIRECTORY && kind != BH_DEMAND_CHANGE)
        kind = BH_DEMAND_READ;
    *slot = (struct slot){.request.client = client, .count = 1};
    if (kind == BH_DEMAND_READ || kind == BH_DEMAND_CHANGE)
        slot->count = g_rand_int_range(random, 1, G_N_ELEMENTS(slot->needs) + 1);
    for (size_t i = 0; i < slot->count; i++)
        slot->needs[i] = (struct bh_demand){(ino + i) % INODES, kind};
    evaluate(slot);
}

static void evict(uint64_t client)
{
    for (int i = 0; i < SLOTS; i++) {
        if (slots[i].request.client == client)
            withdraw(&slots[i]);
    }
    bh_leases_remove_client(leases, client);
    bh_leases_add_client(leases, client);
    memset(beliefs[client], 0, sizeof beliefs[client]);
}

/* Safety is checked at each grant; and whenever all recalls are answered, nobody still waits. */
START_TEST(random_clients_stay_safe_and_are_served)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(_i);
    for (int step = 1; step <= 30000; step++) {
        struct slot *slot = &slots[g_rand_int_range(random, 0, SLOTS)];
        uint64_t client = g_rand_int_range(random, 1, CLIENTS);
        uint64_t ino = g_rand_int_range(random, 0, INODES);
        int dice = g_rand_int_range(random, 0, 100);
        now_ms += dice == 50 ? BH_ACTIVITY_QUIET_MS : 1;
        if (dice < 20 && !slot->count)
            start_random_request(random, slot, client, ino);
        else if (dice < 80 && beliefs[client][ino].recalled)
            release(client, ino, beliefs[client][ino].keep);
        else if (dice >= 80 && dice < 85)
            release(client, ino, NONE);
        else if (dice >= 85 && dice < 90)
            take(client, ino, bh_leases_offer_read(leases, client, ino, !ino, now_ms));
        else if (dice >= 90 && dice < 97)
            take(client, ino, bh_leases_offer_exclusive(leases, client, ino, !ino, now_ms));
        else if (dice == 97)
            withdraw(slot);
        else if (dice == 98)
            evict(client);
        pump();
        REQUIRE(bh_leases_mode(leases, client, ino) == beliefs[client][ino].mode);
        if (step % 100)
            continue;
        answer_all_recalls();
        for (int i = 0; i < SLOTS; i++)
            REQUIRE(!slots[i].count);
    }
    ck_assert_int_gt(recalls, 1000);
}
END_TEST

void bh_unit_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, setup, teardown);
    tcase_add_test(tests, recalls_ask_for_no_more_than_is_needed);
    tcase_add_test(tests, a_hold_outlives_its_lease);
    tcase_add_test(tests, later_readers_wait_behind_a_writer);
    tcase_add_test(tests, writers_share_only_while_there_are_several);
    tcase_add_loop_test(tests, contention_starts_and_ends, 0, 2);
    tcase_add_test(tests, a_reassertion_replaces_what_was_known);
    tcase_add_loop_test(tests, random_clients_stay_safe_and_are_served, 0, 8);
}
