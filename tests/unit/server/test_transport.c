/* What every transport must do: real links against real event loops. */
#include "tests/unit/server/support_link.h"

#include <endian.h>

#define LINKS 3
#define DEPTH 48 /* more than RDMA's credits */
#define CHUNKS 40

START_TEST(each_status_comes_back)
{
    node_start();
    struct bh_link *link = link_open(NULL);
    struct shard shard = shard_of(1, 3);
    ck_assert_int_eq(link_call(link, BH_WIRE_READ, shard), BH_WIRE_NO_SHARD);
    struct bh_wire_request request = request_for(BH_WIRE_WRITE, shard);
    request.table_crc ^= 1;
    ck_assert_int_eq(link_exchange(link, request, shard), BH_WIRE_BAD_CHECKSUM);
    request.target++;
    ck_assert_int_eq(link_exchange(link, request, shard), BH_WIRE_NO_TARGET);
    request.capability.expires_sec = 0;
    ck_assert_int_eq(link_exchange(link, request, shard), BH_WIRE_DENIED);
    ck_assert_int_eq(link_call(link, BH_WIRE_WRITE, shard), BH_WIRE_OK);
    ck_assert_int_eq(link_call(link, BH_WIRE_READ, shard), BH_WIRE_OK);
    ck_assert_int_eq(link_call(link, BH_WIRE_READ, shard_of(1, 4)), BH_WIRE_BAD_RANGE);
    ck_assert_int_eq(get(shard), 0);
    shard.variant++;
    ck_assert_int_eq(link_call(link, BH_WIRE_WRITE, shard), BH_WIRE_CONFLICT);

    /* Far more replies without a body than a send queue holds. */
    for (int i = 0; i < 250; i++)
        ck_assert_int_eq(link_exchange(link, request, shard), BH_WIRE_DENIED);
    ck_assert_uint_eq(link_close(link), 0);
}

static struct shard model_shard(uint32_t chunk)
{
    static const uint32_t sizes[] = {1, 2, 4, 5, 1, 33, 34, 3};
    return shard_of(chunk,
                    chunk % 20 == 19 ? 256 - chunk / 20 : sizes[chunk % G_N_ELEMENTS(sizes)]);
}

struct round {
    struct errand *errands[LINKS][DEPTH];
    bool stored[CHUNKS];  /* before this round */
    bool written[CHUNKS]; /* ever tried */
};

static bool all_back(const struct round *round, int skipped)
{
    for (int l = 0; l < LINKS; l++)
        for (int n = 0; l != skipped && n < DEPTH; n++)
            if (!round->errands[l][n]->back)
                return false;
    return true;
}

static void judge(struct round *round, struct bh_link *link, struct errand *errand, bool *stored)
{
    uint64_t chunk = errand->shard.chunk;
    int result = link_await(link, errand);
    if (errand->transfer.request.op == BH_WIRE_WRITE || round->stored[chunk])
        ck_assert_int_eq(result, BH_WIRE_OK);
    else
        ck_assert(result == BH_WIRE_NO_SHARD || (result == BH_WIRE_OK && round->written[chunk]));
    stored[chunk] |= result == BH_WIRE_OK;
}

/* With too few buffers at both ends, and in each round one link is abandoned in mid-flight. */
START_TEST(deep_pipelines_agree_with_a_model)
{
    node.limits.large_buffers = 1 + 3 * _i;
    node.limits.crowded_stall_ms = node.limits.stall_ms;
    node.limits.authenticate_ms = 600000; /* the link that is opened anew idles for a round */
    node_start();
    g_autoptr(GRand) random = g_rand_new_with_seed(_i + 1);
    struct round round = {0};
    struct bh_link *links[LINKS] = {link_open(NULL)};
    for (int l = 1; l < LINKS; l++)
        links[l] = link_open(links[0]);

    for (int abandoned = 0; abandoned < LINKS; abandoned++) {
        for (int i = 0; i < LINKS * DEPTH; i++) {
            uint32_t chunk = g_rand_int_range(random, 0, CHUNKS);
            bool writes = g_rand_int_range(random, 0, 3) == 0;
            round.written[chunk] |= writes;
            round.errands[i % LINKS][i / LINKS] = link_send(
                links[i % LINKS], writes ? BH_WIRE_WRITE : BH_WIRE_READ, model_shard(chunk));
        }
        ck_assert_int_eq(link_turn(links[abandoned]), 0);
        unsigned returned = link_close(links[abandoned]);
        for (int n = 0; n < DEPTH; n++) {
            returned += round.errands[abandoned][n]->back;
            errand_free(round.errands[abandoned][n]);
        }
        ck_assert_uint_eq(returned, DEPTH);
        links[abandoned] = link_open(links[(abandoned + 1) % LINKS]);

        while (!all_back(&round, abandoned))
            for (int l = 0; l < LINKS; l++)
                ck_assert_int_eq(link_turn(links[l]), 0);
        bool stored[CHUNKS] = {0};
        for (int i = 0; i < LINKS * DEPTH; i++) {
            if (i % LINKS == abandoned)
                continue;
            judge(&round, links[i % LINKS], round.errands[i % LINKS][i / LINKS], stored);
            errand_free(round.errands[i % LINKS][i / LINKS]);
        }
        for (int chunk = 0; chunk < CHUNKS; chunk++)
            round.stored[chunk] |= stored[chunk];
        ck_assert_uint_le(bh_rdma_stock_registered_bytes(stock), STOCK_BYTES);
    }
    for (int l = 0; l < LINKS; l++)
        ck_assert_uint_eq(link_close(links[l]), 0);
}

START_TEST(the_wrong_node_gets_no_request)
{
    node_start();
    struct bh_link *link = link_open_to(NULL, NODE_ID + 1, NULL);
    g_autoptr(errand_t) errand = link_send(link, BH_WIRE_WRITE, shard_of(1, 1));
    ck_assert_int_eq(link_await(link, errand), -ENXIO);
    ck_assert_uint_eq(link_close(link), 1);
    ck_assert_int_eq(get(shard_of(1, 1)), -ENOENT);
}

START_TEST(a_bad_request_closes_only_its_link)
{
    node_start();
    struct bh_link *bystander = link_open(NULL);
    ck_assert_int_eq(link_call(bystander, BH_WIRE_WRITE, shard_of(1, 2)), BH_WIRE_OK);
    for (int how = 0; how < 3; how++) {
        struct bh_link *link = link_open(bystander);
        g_autoptr(errand_t) errand = link_send(link, BH_WIRE_READ, shard_of(1, 2));
        errand->secret[0] ^= how == 0;
        errand->transfer.request.magic ^= how == 1;
        errand->transfer.request.first_unit = how == 2 ? UINT32_MAX : 0;
        ck_assert_int_eq(link_await_failure(link), -ECONNRESET);
        ck_assert(!errand->back);
        ck_assert_int_eq(link_call(bystander, BH_WIRE_READ, shard_of(1, 2)), BH_WIRE_OK);
    }
    link_close(bystander);
}

START_TEST(a_node_that_stops_hangs_up)
{
    node_start();
    struct bh_link *link = link_open(NULL);
    ck_assert_int_eq(link_call(link, BH_WIRE_WRITE, shard_of(1, 200)), BH_WIRE_OK);
    g_autoptr(GPtrArray) errands = g_ptr_array_new_with_free_func((GDestroyNotify)errand_free);
    for (int n = 0; n < 8; n++)
        g_ptr_array_add(errands,
                        link_send(link, n % 2 ? BH_WIRE_READ : BH_WIRE_WRITE, shard_of(1, 200)));
    ck_assert_int_eq(link_turn(link), 0);
    bh_network_stop(g_steal_pointer(&node.network));
    ck_assert_int_eq(link_await_failure(link), -ECONNRESET);
    node_start();
    assert_node_serves();
}

START_TEST(strangers_are_dropped_but_idlers_stay)
{
    node.limits.authenticate_ms = 2000;
    node.limits.keepalive_ms = 400;
    node_start();
    struct bh_link *idler = link_open(NULL);
    ck_assert_int_eq(link_call(idler, BH_WIRE_READ, shard_of(1, 1)), BH_WIRE_NO_SHARD);
    ck_assert_int_eq(link_await_failure(link_open(NULL)), -ECONNRESET);
    ck_assert_int_eq(link_call(idler, BH_WIRE_READ, shard_of(1, 1)), BH_WIRE_NO_SHARD);
    ck_assert_uint_eq(
        bh_service_count(node.service, node.rdma ? BH_SERVICE_RDMA : BH_SERVICE_TCP, 0), 1);
    link_close(idler);
}

START_TEST(connections_are_bounded)
{
    node.limits.connections = 1;
    node_start();
    struct bh_link *link = link_open(NULL);
    ck_assert_int_eq(link_call(link, BH_WIRE_WRITE, shard_of(1, 1)), BH_WIRE_OK);
    ck_assert_int_lt(link_await_failure(link_open(link)), 0);
    ck_assert_int_eq(link_call(link, BH_WIRE_READ, shard_of(1, 1)), BH_WIRE_OK);
    link_close(link);
}

static void set_cap(double bytes_per_sec)
{
    static uint64_t serial;
    Bh__FlowLimit limit = {.family = FAMILY, .n_max = 1, .max = &bytes_per_sec};
    Bh__FlowLimit *limits[] = {&limit};
    Bh__QosOrders orders = {.limits_serial = ++serial, .n_limits = 1, .limits = limits};
    bh_turnstile_obey(bh_service_turnstile(node.service), &orders);
}

static void await_notices(struct bh_link *link, uint64_t count)
{
    while (link->notices < count)
        ck_assert_int_eq(link_turn(link), 0);
}

/* More is written than TCP's buffers hold, and every one of RDMA's credits is in use. */
START_TEST(held_requests_get_notices_and_meet_no_deadline)
{
    node.limits.stall_ms = node.limits.crowded_stall_ms = 1000;
    node_start();
    struct bh_link *link = link_open(NULL);
    set_cap(1);
    ck_assert_int_eq(link_call(link, BH_WIRE_WRITE, shard_of(DEPTH, 1)), BH_WIRE_OK);
    ck_assert_uint_eq(link->notices, 0);

    struct errand *errands[DEPTH];
    for (int i = 0; i < DEPTH; i++)
        errands[i] = link_send(link, BH_WIRE_WRITE, shard_of(i, i < DEPTH - 6 ? 1 : 256));
    await_notices(link, 2);
    g_usleep(1200 * 1000); /* a client need not poll */
    await_notices(link, link->notices + 2);
    ck_assert(!errands[0]->back);

    set_cap(0);
    for (int i = 0; i < DEPTH; i++) {
        ck_assert_int_eq(link_await(link, errands[i]), BH_WIRE_OK);
        errand_free(errands[i]);
    }
    ck_assert_int_eq(link_call(link, BH_WIRE_READ, shard_of(DEPTH - 1, 256)), BH_WIRE_OK);

    set_cap(1);
    ck_assert_int_eq(link_call(link, BH_WIRE_READ, shard_of(0, 1)), BH_WIRE_OK);
    g_autoptr(errand_t) abandoned = link_send(link, BH_WIRE_READ, shard_of(0, 1));
    await_notices(link, link->notices + 1);
    ck_assert_uint_eq(link_close(link), 1);
}

void bh_unit_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, links_set_up, links_tear_down);
    tcase_add_test(tests, each_status_comes_back);
    tcase_add_loop_test(tests, deep_pipelines_agree_with_a_model, 0, 2);
    tcase_add_test(tests, the_wrong_node_gets_no_request);
    tcase_add_test(tests, a_bad_request_closes_only_its_link);
    tcase_add_test(tests, a_node_that_stops_hangs_up);
    tcase_add_test(tests, strangers_are_dropped_but_idlers_stay);
    tcase_add_test(tests, connections_are_bounded);
    tcase_add_test(tests, held_requests_get_notices_and_meet_no_deadline);
}
