/* A family under a cap. The desk's clock stands still until a test moves it. */
#include "common/metadata_ops.h"
#include "common/traffic.h"
#include "mds/turns/station.h"
#include "tests/unit/mds/stand_in_peer.h"
#include "tests/unit/unit.h"

#include <sys/stat.h>

#define CAP 10

static struct bh_station {
    struct bh_traffic *traffic;
    struct bh_desk *desks[2];
    size_t desk_count;
} stand_in;
static _Atomic uint64_t now_ns;

static uint64_t read_clock(void)
{
    return now_ns;
}

static void ring(void *context G_GNUC_UNUSED)
{
}

/* In place of the real one, which needs a realm. */
struct bh_desk *bh_station_add_desk(struct bh_station *station, void (*wake)(void *) G_GNUC_UNUSED,
                                    void *worker G_GNUC_UNUSED)
{
    struct bh_desk_setting setting = {station->traffic, read_clock, ring, NULL};
    return station->desks[station->desk_count++] = bh_desk_new(&setting);
}

static void set_cap(double cap)
{
    static uint64_t serial;
    double maxima[BH_RESOURCES] = {[BH_RESOURCE_METADATA] = cap};
    Bh__FlowLimit *limit = RIG_MESSAGE(FlowLimit, flow_limit, .family = RIG_FAMILY,
                                       .volume = RIG_VOLUME, .n_max = BH_RESOURCES, .max = maxima);
    Bh__QosOrders *orders = RIG_MESSAGE(QosOrders, qos_orders, .limits_serial = ++serial,
                                        .n_limits = 1, .limits = &limit);
    for (size_t i = 0; i < stand_in.desk_count; i++)
        bh_desk_post_orders(stand_in.desks[i], orders);
    bh_families_settle(rig.families);
}

/* A bucket holds a tenth of a second's worth, so the clock moves no more at once. */
static void pass_ops(int count)
{
    for (int i = 0; i < count; i++) {
        bh_families_settle(rig.families);
        now_ns += 1000000000 / CAP + 1;
        bh_families_settle(rig.families);
    }
}

static uint64_t counted_milliops(void)
{
    bh_families_settle(rig.families);
    g_autoptr(GArray) flows = bh_traffic_flows(stand_in.traffic);
    REQUIRE(flows->len == 1);
    return g_array_index(flows, struct bh_traffic_flow, 0).kinds[BH_TRAFFIC_METADATA].milliops;
}

static uint64_t look_up(struct bh_peer *peer)
{
    return RIG_SEND(peer, LOOKUP, Lookup, lookup, .parent = BH_ROOT_INO, .name = rig_name("x"));
}

/* Leaves the volume owing one op. */
static void starve(struct bh_peer *peer)
{
    set_cap(CAP);
    for (int i = 0; i < 2; i++)
        ck_assert_uint_eq(rig_reply(peer, look_up(peer))->error, 0);
}

static void setup(void)
{
    now_ns = 1000000000;
    stand_in = (struct bh_station){.traffic = bh_traffic_new()};
    rig.station = &stand_in;
    rig_start(RIG_LONG_MS, RIG_LONG_MS);
    set_cap(0);
}

static void teardown(void)
{
    rig_stop();
    for (size_t i = 0; i < stand_in.desk_count; i++)
        bh_desk_free(stand_in.desks[i]);
    bh_traffic_free(stand_in.traffic);
}

START_TEST(a_starved_client_is_still_heard)
{
    struct bh_peer *peer = rig_join('a');
    struct bh_peer *other = rig_join('b');
    Bh__InodeState *file = rig_make_file(peer, "file");
    uint64_t wanted = RIG_SEND(other, ACQUIRE, Acquire, acquire, .ino = file->attr->ino,
                               .mode = BH__LEASE_MODE__EXCLUSIVE);
    REQUIRE(rig_reply(peer, 0)->recall);
    starve(peer);
    ck_assert_uint_eq(rig_reply(peer, 0)->pace->window_ops, 1);

    uint64_t first = look_up(peer);
    uint64_t second = look_up(peer);
    ck_assert_uint_eq(RIG_CALL(peer, HEARTBEAT, Heartbeat, heartbeat)->error, 0);
    rig_release(peer, file->attr->ino, file->serial, false);
    ck_assert_uint_eq(rig_reply(other, wanted)->error, 0);
    RIG_SEND(peer, CANCEL, Cancel, cancel, .request = first);
    ck_assert_uint_eq(rig_reply(peer, first)->error, EINTR);
    ck_assert(!rig_has_reply(peer, second));
    pass_ops(1);
    ck_assert(rig_has_reply(peer, second));
    ck_assert_uint_eq(counted_milliops(), 5 * BH_MILLIOPS_PER_OP);
}
END_TEST

START_TEST(a_commit_that_is_sent_again_is_applied_and_paid_once)
{
    struct bh_peer *peer = rig_join('a');
    Bh__InodeState *file = rig_make_file(peer, "file");
    starve(peer);
    Bh__Op *op =
        RIG_MESSAGE(Op, op, .kind = BH__OP__KIND__SETATTR, .ino = file->attr->ino, .type = S_IFREG,
                    .flags = BH__OP__FLAG__SET_MODE, .attr = RIG_MESSAGE(Attr, attr, .mode = 0600));
    Bh__Op *ops[] = {op, op, op};
    Bh__Commit *commit = RIG_MESSAGE(Commit, commit, .sequence = 1, .n_ops = 3, .ops = ops);
    rig_send(peer, BH__REQUEST__BODY_COMMIT, commit);
    rig_disconnect(peer);

    peer = rig_resume(peer);
    Bh__Lease *lease = RIG_MESSAGE(Lease, lease, .ino = file->attr->ino, .mode = file->mode,
                                   .serial = file->serial);
    ck_assert_uint_eq(rig_reassert(peer, lease, NULL), 0);
    REQUIRE(rig_reply(peer, 0)->pace);
    uint64_t id = rig_send(peer, BH__REQUEST__BODY_COMMIT, commit);
    /* Had this passed the Commit, that would evict the client. */
    rig_release(peer, file->attr->ino, file->serial, false);
    pass_ops(2);
    ck_assert_uint_eq(counted_milliops(), 3 * BH_MILLIOPS_PER_OP);
    pass_ops(1);
    ck_assert_uint_eq(rig_reply(peer, id)->error, 0);
    ck_assert_uint_eq(rig_reply(peer, rig_send(peer, BH__REQUEST__BODY_COMMIT, commit))->error, 0);
    ck_assert_uint_eq(counted_milliops(), 6 * BH_MILLIOPS_PER_OP);
}
END_TEST

START_TEST(an_unlock_outlasts_its_cancel)
{
    struct bh_peer *peer = rig_join('a');
    Bh__Lock *lock = RIG_MESSAGE(Lock, lock, .ino = 9, .type = BH__LOCK__TYPE__SOLE);
    Bh__Lock *none = RIG_MESSAGE(Lock, lock, .ino = 9, .type = BH__LOCK__TYPE__UNLOCK);
    ck_assert_uint_eq(RIG_CALL(peer, SET_LOCK, SetLock, set_lock, .lock = lock)->error, 0);
    starve(peer);
    look_up(peer);
    uint64_t unlock = RIG_SEND(peer, SET_LOCK, SetLock, set_lock, .lock = none);
    RIG_SEND(peer, CANCEL, Cancel, cancel, .request = unlock);
    ck_assert(!rig_has_reply(peer, unlock));
    set_cap(0);
    ck_assert_uint_eq(rig_reply(peer, unlock)->error, 0);
    struct bh_peer *other = rig_join('b');
    ck_assert_ptr_null(RIG_CALL(other, TEST_LOCK, TestLock, test_lock, .lock = lock)->lock);
}
END_TEST

START_TEST(a_join_does_not_queue_behind_paid_requests)
{
    struct bh_peer *peer = rig_join('a');
    starve(peer);
    RIG_SEND(peer, LIST_SNAPSHOTS, ListSnapshots, list_snapshots, .name = "");
    RIG_SEND(peer, LEAVE, Leave, leave);
    ck_assert_uint_eq(rig_try_join(peer, 0, 'b')->error, ENOBUFS);
}
END_TEST

START_TEST(a_line_is_bounded)
{
    struct bh_peer *peer = rig_join('a');
    starve(peer);
    uint64_t last = 0;
    for (int i = 0; i < BH_CLIENT_MAX_REQUESTS; i++)
        last = look_up(peer);
    ck_assert_uint_eq(rig_reply(peer, look_up(peer))->error, ENOBUFS);
    ck_assert(!rig_has_reply(peer, last));
    set_cap(0);
    ck_assert_uint_eq(rig_reply(peer, last)->error, 0);
    starve(peer);
    look_up(peer); /* it still waits at the stop */
}
END_TEST

START_TEST(copies_and_walks_pay_for_their_work)
{
    struct bh_peer *peer = rig_join('a');
    uint64_t ino = rig_make_file(peer, "source")->attr->ino;
    uint64_t chunk = rig_reserve(peer, BH__RESERVE__KIND__CHUNKS);
    Bh__Op *writes[200];
    for (size_t i = 0; i < G_N_ELEMENTS(writes); i++)
        writes[i] = rig_write_op(ino, 10 * i, chunk + i);
    ck_assert_uint_eq(rig_commit(peer, writes, G_N_ELEMENTS(writes), 0), 0);
    ck_assert_uint_eq(counted_milliops(), 3 * BH_MILLIOPS_PER_OP);

    Bh__InodeState *target = rig_make_file(peer, "target");
    rig_release(peer, target->attr->ino, target->serial, false);
    Bh__Op *copy =
        RIG_MESSAGE(Op, op, .kind = BH__OP__KIND__COPY, .ino = target->attr->ino, .type = S_IFREG,
                    .source = ino, .extent = RIG_MESSAGE(Extent, extent, .length = 2000));
    ck_assert_uint_eq(rig_reply(peer, rig_send_mutate(peer, 1, copy))->error, 0);
    ck_assert_uint_eq(counted_milliops(), 7 * BH_MILLIOPS_PER_OP);

    Bh__Op *creates[1200];
    uint64_t first = rig_reserve(peer, BH__RESERVE__KIND__INODES);
    RIG_CALL(peer, UPGRADE, Upgrade, upgrade, .n_inos = 1, .inos = (uint64_t[]){BH_ROOT_INO});
    for (size_t i = 0; i < G_N_ELEMENTS(creates); i++) {
        g_autofree char *name = g_strdup_printf("%zu", i);
        creates[i] = rig_create_op(BH_ROOT_INO, name, first + i, S_IFREG);
    }
    ck_assert_uint_eq(rig_commit(peer, creates, G_N_ELEMENTS(creates), 0), 0);
    ck_assert_uint_eq(RIG_CALL(peer, LEAVE, Leave, leave)->error, 0);
    uint64_t before = counted_milliops();
    peer = rig_attach();
    ck_assert_uint_eq(RIG_CALL(peer, MEASURE, Measure, measure, .depth = 1)->error, 0);
    ck_assert_uint_eq(counted_milliops() - before, 3 * BH_MILLIOPS_PER_OP);
}
END_TEST

void bh_unit_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, scratch_setup, scratch_teardown);
    tcase_add_checked_fixture(tests, setup, teardown);
    tcase_add_test(tests, a_starved_client_is_still_heard);
    tcase_add_test(tests, a_commit_that_is_sent_again_is_applied_and_paid_once);
    tcase_add_test(tests, an_unlock_outlasts_its_cancel);
    tcase_add_test(tests, a_join_does_not_queue_behind_paid_requests);
    tcase_add_test(tests, a_line_is_bounded);
    tcase_add_test(tests, copies_and_walks_pay_for_their_work);
}
