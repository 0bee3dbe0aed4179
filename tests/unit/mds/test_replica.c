/* Rules whose breach tests/sim_cluster would hardly ever see. */
#include "mds/replica/replica.h"
#include "tests/unit/unit.h"

enum {
    SELF = 1,
    PEER,
    THIRD
};

static struct bh_replica *replica;
static struct bh_replica_message to_third;
static uint64_t dead;
static uint32_t swap_count;
static uint32_t copy_count;
static uint64_t now_ms;

static void send_message(void *context G_GNUC_UNUSED, uint64_t to,
                         const struct bh_replica_message *message)
{
    if (to == THIRD)
        to_third = *message;
}

static bool is_alive(void *context G_GNUC_UNUSED, uint64_t member)
{
    return member != dead;
}

static int promise(void *context G_GNUC_UNUSED, uint64_t epoch G_GNUC_UNUSED)
{
    return 0;
}

static void swap(void *context G_GNUC_UNUSED, const struct bh_roster *old G_GNUC_UNUSED,
                 const struct bh_roster *proposed G_GNUC_UNUSED)
{
    swap_count++;
}

static void copy(void *context G_GNUC_UNUSED, uint64_t to G_GNUC_UNUSED,
                 const struct bh_replica_offer *offer G_GNUC_UNUSED)
{
    copy_count++;
}

static void setup(void)
{
    static const struct bh_replica_io io = {
        .send = send_message, .alive = is_alive, .promise = promise, .swap = swap, .copy = copy};
    now_ms = 10000;
    replica = bh_replica_new(SELF, &io, NULL, (struct bh_replica_tuning){3000, 0}, 0);
    struct bh_tail tail;
    bh_tail_init(&tail, (struct bh_position){5, 1});
    bh_replica_opened(replica, 1, &tail);
    bh_replica_wish(replica, &(struct bh_members){3, {SELF, PEER, THIRD}}, 0);
}

static void teardown(void)
{
    bh_replica_free(replica);
}

/* The third member answers that it has no copy. */
static void pass(uint64_t time_ms)
{
    for (uint64_t until_ms = now_ms + time_ms; now_ms < until_ms; now_ms += 10) {
        to_third.kind = 0;
        bh_replica_step(replica, now_ms);
        struct bh_replica_message answer = {
            .kind = BH_REPLICA_ACK, .epoch = to_third.epoch, .serial = to_third.serial};
        if (to_third.kind == BH_REPLICA_APPEND)
            bh_replica_receive(replica, THIRD, &answer, now_ms);
    }
}

START_TEST(a_copy_waits_for_that_of_an_earlier_epoch)
{
    for (uint64_t epoch = 2; epoch <= 3; epoch++) {
        bh_replica_observe(replica, &(struct bh_roster){epoch, 0, SELF, {2, {SELF, PEER}}});
        pass(2000);
        ck_assert_uint_eq(copy_count, 1);
    }
    bh_replica_copied(replica, THIRD, now_ms);
    pass(2000);
    ck_assert_uint_eq(copy_count, 2);
}
END_TEST

START_TEST(a_new_primary_is_not_unseated_at_once)
{
    dead = PEER;
    bh_replica_observe(replica, &(struct bh_roster){2, 0, PEER, {3, {SELF, PEER, THIRD}}});
    pass(300);
    ck_assert_uint_eq(swap_count, 0);
    pass(300);
    ck_assert_uint_eq(swap_count, 1);
}
END_TEST

START_TEST(only_a_member_outside_the_set_takes_a_copy)
{
    struct bh_replica_offer offer = {2, true, {5, 1}};
    bh_replica_observe(replica, &(struct bh_roster){2, 0, PEER, {2, {SELF, PEER}}});
    ck_assert(!bh_replica_accepts(replica, &offer));
    bh_replica_observe(replica, &(struct bh_roster){2, 1, PEER, {1, {PEER}}});
    ck_assert(bh_replica_accepts(replica, &offer));

    bh_replica_lost(replica);
    ck_assert(!bh_replica_accepts(replica, &offer));
    ck_assert(!bh_replica_accepts(replica, &(struct bh_replica_offer){.epoch = 2}));
    offer.has_copy = false;
    ck_assert(bh_replica_accepts(replica, &offer));
    ck_assert(bh_replica_fence(replica, 3) && !bh_replica_accepts(replica, &offer));
}
END_TEST

void bh_unit_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, setup, teardown);
    tcase_add_test(tests, a_copy_waits_for_that_of_an_earlier_epoch);
    tcase_add_test(tests, a_new_primary_is_not_unseated_at_once);
    tcase_add_test(tests, only_a_member_outside_the_set_takes_a_copy);
}
