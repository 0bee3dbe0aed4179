/* Which way new links take to a real node, when those before them were given up. */
#include "common/clock.h"
#include "common/dialer.h"
#include "common/tcp.h"
#include "tests/unit/server/support_link.h"

#define DOUBT_GAP_US 1050000

static struct bh_dialer *dialer;

static void set_up(void)
{
    links_set_up();
    ck_assert_msg(node.rdma, "run this through `tools/test rdma`");
    node_start();
    struct sockaddr_storage own;
    ck_assert_int_eq(getsockname(node.listen_fd, (struct sockaddr *)&own, &(socklen_t){sizeof own}),
                     0);
    g_autofree char *address = bh_address_format(&own);
    struct bh_fabric_settings settings = BH_FABRIC_DEFAULTS(STOCK_BYTES);
    struct bh_fabric *fabric;
    ck_assert_int_eq(bh_fabric_new(&settings, false, &fabric, NULL), 0);
    dialer = bh_dialer_new(fabric, NODE_ID, address, bh_rdma_listener_addresses(node.rdma));
    bh_fabric_unref(fabric);
}

static void tear_down(void)
{
    bh_dialer_free(dialer);
    links_tear_down();
}

static struct bh_link *greeted_link(void)
{
    struct bh_link *link;
    struct bh_error error;
    ck_assert_int_eq(bh_dialer_connect(dialer, NULL, &link, &error), 0);
    for (; !link->greeted; g_usleep(2000))
        ck_assert_int_eq(bh_dialer_probe(dialer, link, false, &error), 0);
    return link;
}

/* As a lane does when a request goes unanswered. Returns whether the link was on RDMA. */
static bool give_up_one(void)
{
    struct bh_link *link = greeted_link();
    bool rdma = link->transport != &bh_tcp_transport;
    bh_dialer_doubt(dialer, link);
    link_close(link);
    return rdma;
}

static void carry_one(void)
{
    struct bh_link *link = greeted_link();
    ck_assert_ptr_ne(link->transport, &bh_tcp_transport);
    g_autoptr(errand_t) errand = link_send(link, BH_WIRE_WRITE, shard_of(1, 1));
    struct bh_error error;
    for (GQueue done = G_QUEUE_INIT; !done.length; g_usleep(2000))
        ck_assert_int_eq(bh_dialer_progress(dialer, link, POLLIN, &done, &error), 0);
    link_close(link);
}

/* Waits on TCP until a probe has been welcomed, which is never before `not_before_ms`. */
static void await_return(uint64_t not_before_ms)
{
    struct bh_link *link = greeted_link();
    ck_assert_ptr_eq(link->transport, &bh_tcp_transport);
    while (bh_dialer_tend(dialer, link, bh_now_ms()))
        g_usleep(10000);
    ck_assert_uint_ge(bh_now_ms(), not_before_ms);
    link_close(link);
}

START_TEST(a_way_that_carries_nothing_is_left_for_ever_longer)
{
    for (int doubts = 1; doubts <= 5; doubts++) {
        g_usleep(DOUBT_GAP_US);
        uint64_t began_ms = bh_now_ms();
        ck_assert(give_up_one());
        if (doubts >= 3)
            await_return(began_ms + (500U << (doubts - 3)));
    }
    carry_one();
    g_usleep(DOUBT_GAP_US);
    ck_assert(give_up_one());
    carry_one();
}

START_TEST(one_pause_does_not_fail_a_way)
{
    struct bh_link *links[6];
    for (size_t i = 0; i < G_N_ELEMENTS(links); i++)
        links[i] = greeted_link();
    for (size_t i = 0; i < G_N_ELEMENTS(links); i++)
        bh_dialer_doubt(dialer, links[i]);
    carry_one();
    for (size_t i = 0; i < G_N_ELEMENTS(links); i++)
        link_close(links[i]);
}

void bh_unit_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_test(tests, a_way_that_carries_nothing_is_left_for_ever_longer);
    tcase_add_test(tests, one_pause_does_not_fail_a_way);
}
