/* A real client's links, and nodes that stall, pry or answer wrongly. */
#include "server/job.h"
#include "tests/rdma/peer.h"

#include <endian.h>
#include <sodium.h>

#define SPOILER 0xEE

static const struct bh_wire_request *next_request(struct peer *peer, struct bh_link *link)
{
    return peer_receive(peer, link);
}

static enum ibv_wc_status move_body(struct peer *peer, enum ibv_wr_opcode opcode,
                                    const struct bh_wire_request *request)
{
    return peer_rdma(peer, opcode, le64toh(request->buffer_address), le32toh(request->buffer_key),
                     le32toh(request->buffer_bytes));
}

static void write_shard(struct peer *peer, const struct bh_wire_request *request,
                        struct shard shard)
{
    g_autoptr(GBytes) body = body_of(shard);
    memcpy(peer->memory->body, g_bytes_get_data(body, NULL), g_bytes_get_size(body));
    ck_assert_int_eq(move_body(peer, IBV_WR_RDMA_WRITE, request), IBV_WC_SUCCESS);
}

static struct bh_wire_reply good_reply(const struct bh_wire_request *request)
{
    struct bh_wire_reply reply = bh_job_reply(request, BH_WIRE_OK);
    reply.unit_count = request->op == BH_WIRE_WRITE ? 0 : request->unit_count;
    return reply;
}

static void answer(struct peer *peer, const struct bh_wire_request *request)
{
    struct bh_wire_reply reply = good_reply(request);
    ck_assert_int_eq(peer_send(peer, &reply, sizeof reply), IBV_WC_SUCCESS);
}

/* Both connections are to one node, so the key stays good and the very same bytes are reused. */
START_TEST(a_late_write_cannot_reach_a_reused_buffer)
{
    struct bh_link *abandoned, *later;
    g_autoptr(peer_t) stalled = peer_serve(NODE_ID, 4, NULL, &abandoned);
    g_autoptr(errand_t) first = link_send(abandoned, BH_WIRE_READ, shard_of(1, 8));
    const struct bh_wire_request *old = next_request(stalled, abandoned);
    write_shard(stalled, old, first->shard); /* so it could, until now */
    g_autoptr(peer_t) prompt = peer_serve(NODE_ID, 4, abandoned, &later);
    g_autoptr(errand_t) second = link_send(later, BH_WIRE_READ, shard_of(2, 8));
    const struct bh_wire_request *meanwhile = next_request(prompt, later);
    ck_assert_uint_ne(meanwhile->buffer_address, old->buffer_address);

    ck_assert_uint_eq(link_close(abandoned), 1);
    g_autoptr(errand_t) third = link_send(later, BH_WIRE_READ, shard_of(3, 8));
    const struct bh_wire_request *reused = next_request(prompt, later);
    ck_assert(reused->buffer_address == old->buffer_address &&
              reused->buffer_key == old->buffer_key);
    write_shard(prompt, reused, third->shard);

    memset(stalled->memory->body, SPOILER, PEER_BODY_BYTES);
    enum ibv_wc_status late = move_body(stalled, IBV_WR_RDMA_WRITE, old);
    answer(prompt, reused);
    ck_assert_int_eq(link_await(later, third), BH_WIRE_OK);
    ck_assert_int_eq(late, IBV_WC_RETRY_EXC_ERR);
    ck_assert(sodium_is_zero(first->transfer.units, 8 * BH_UNIT_BYTES));
    ck_assert_uint_eq(link_close(later), 1);
}

START_TEST(one_nodes_key_opens_nothing_of_anothers)
{
    struct bh_link *honest_link, *prying_link;
    g_autoptr(peer_t) honest = peer_serve(NODE_ID, 4, NULL, &honest_link);
    g_autoptr(errand_t) secret = link_send(honest_link, BH_WIRE_WRITE, shard_of(1, 2));
    const struct bh_wire_request *coveted = next_request(honest, honest_link);
    g_autoptr(peer_t) prying = peer_serve(NODE_ID + 1, 4, honest_link, &prying_link);
    g_autoptr(errand_t) bait = link_send(prying_link, BH_WIRE_READ, shard_of(2, 2));
    struct bh_wire_request attempt = *next_request(prying, prying_link);

    /* With its own key, or with the other's, which it might guess. */
    attempt.buffer_address = coveted->buffer_address;
    attempt.buffer_key = _i / 2 ? coveted->buffer_key : attempt.buffer_key;
    ck_assert_int_eq(move_body(prying, _i % 2 ? IBV_WR_RDMA_WRITE : IBV_WR_RDMA_READ, &attempt),
                     IBV_WC_REM_ACCESS_ERR);
    ck_assert(sodium_is_zero(prying->memory->body, PEER_BODY_BYTES));
    ck_assert_int_eq(link_await_failure(prying_link), -ECONNRESET);

    ck_assert_int_eq(move_body(honest, IBV_WR_RDMA_READ, coveted), IBV_WC_SUCCESS);
    g_autoptr(GBytes) body = body_of(secret->shard);
    ck_assert_mem_eq(honest->memory->body, g_bytes_get_data(body, NULL), g_bytes_get_size(body));
    answer(honest, coveted);
    ck_assert_int_eq(link_await(honest_link, secret), BH_WIRE_OK);
    link_close(honest_link);
}

START_TEST(a_slab_is_registered_once_and_changes_nodes_empty)
{
    bh_rdma_stock_free(stock);
    stock = bh_rdma_stock_new(2 << 20); /* one slab */
    struct bh_link *first_link, *second_link;
    g_autoptr(peer_t) first = peer_serve(NODE_ID, 4, NULL, &first_link);
    const struct bh_wire_request *requests[2];
    for (int n = 0; n < 2; n++) {
        g_autoptr(errand_t) errand = link_send(first_link, BH_WIRE_WRITE, shard_of(n, 200));
        answer(first, requests[n] = next_request(first, first_link));
        ck_assert_int_eq(link_await(first_link, errand), BH_WIRE_OK);
    }
    ck_assert_uint_eq(requests[0]->buffer_key, requests[1]->buffer_key);
    uint64_t slab_bytes = bh_rdma_stock_registered_bytes(stock);

    g_autoptr(peer_t) second = peer_serve(NODE_ID + 1, 4, first_link, &second_link);
    g_autoptr(errand_t) read = link_send(second_link, BH_WIRE_READ, shard_of(2, 200));
    ck_assert_int_eq(move_body(second, IBV_WR_RDMA_READ, next_request(second, second_link)),
                     IBV_WC_SUCCESS);
    ck_assert(sodium_is_zero(second->memory->body, PEER_BODY_BYTES));
    ck_assert_uint_eq(bh_rdma_stock_registered_bytes(stock), slab_bytes);

    /* The second node never answers, and that holds nobody up. */
    g_autoptr(errand_t) more = link_send(first_link, BH_WIRE_WRITE, shard_of(3, 200));
    answer(first, next_request(first, first_link));
    ck_assert_int_eq(link_await(first_link, more), BH_WIRE_OK);
    ck_assert_uint_eq(bh_rdma_stock_registered_bytes(stock), slab_bytes);
    ck_assert_int_eq(move_body(first, IBV_WR_RDMA_READ, requests[0]), IBV_WC_REM_ACCESS_ERR);
    link_close(first_link);
    link_close(second_link);
}

START_TEST(requests_wait_for_credits)
{
    struct bh_link *link;
    g_autoptr(peer_t) peer = peer_serve(NODE_ID, 1, NULL, &link);
    g_autoptr(errand_t) first = link_send(link, BH_WIRE_WRITE, shard_of(1, 1));
    g_autoptr(errand_t) second = link_send(link, BH_WIRE_WRITE, shard_of(2, 1));
    const struct bh_wire_request *request = next_request(peer, link);
    ck_assert_int_eq(link_turn(link), 0);
    ck_assert_uint_eq(second->transfer.request.sequence, 0);
    answer(peer, request);
    answer(peer, next_request(peer, link));
    ck_assert_int_eq(link_await(link, second), BH_WIRE_OK);
    link_close(link);
}

START_TEST(each_notice_gets_a_receipt_and_takes_no_credit)
{
    struct bh_link *link;
    g_autoptr(peer_t) peer = peer_serve(NODE_ID, 1, NULL, &link);
    g_autoptr(errand_t) first = link_send(link, BH_WIRE_WRITE, shard_of(1, 1));
    const struct bh_wire_request *request = next_request(peer, link);
    struct bh_wire_reply notice =
        bh_job_held_notice(&(struct bh_wire_request){.version = htole16(BH_WIRE_VERSION)});
    for (uint64_t count = 1; count < PEER_RECEIVES - 4; count++) { /* more than any ring holds */
        ck_assert_int_eq(peer_send(peer, &notice, sizeof notice), IBV_WC_SUCCESS);
        peer_receive(peer, link);
        ck_assert_uint_eq(link->notices, count);
    }
    answer(peer, request);
    ck_assert_int_eq(link_await(link, first), BH_WIRE_OK);
    g_autoptr(errand_t) second = link_send(link, BH_WIRE_WRITE, shard_of(2, 1));
    ck_assert_uint_eq(le64toh(next_request(peer, link)->sequence), 2);

    /* A second notice before the receipt for the first. */
    for (int i = 0; i < 2; i++)
        ck_assert_int_eq(peer_send(peer, &notice, sizeof notice), IBV_WC_SUCCESS);
    ck_assert_int_eq(link_await_failure(link), -EPROTO);
}

START_TEST(a_bad_reply_costs_the_link_and_touches_nothing)
{
    for (int how = 0; how < 6; how++) {
        struct bh_link *link;
        g_autoptr(peer_t) peer = peer_serve(NODE_ID, 4, NULL, &link);
        g_autoptr(errand_t) errand = link_send(link, BH_WIRE_READ, shard_of(1, 2));
        const struct bh_wire_request *request = next_request(peer, link);
        write_shard(peer, request, errand->shard);
        struct bh_wire_reply twice[2] = {good_reply(request)};
        twice[0].magic ^= how == 0;
        twice[0].sequence ^= how == 1 ? htole64(2) : 0;
        twice[0].unit_count = how == 2 ? htole32(256) : twice[0].unit_count;
        twice[0].status = how == 3 ? htole16(BH_WIRE_NO_SHARD) : 0;
        peer_send(peer, twice, sizeof *twice + (how == 4) - (how == 5));
        ck_assert_int_lt(link_await_failure(link), 0);
        ck_assert(!errand->back && sodium_is_zero(errand->transfer.units, 2 * BH_UNIT_BYTES));
    }
}

START_TEST(a_node_that_cannot_be_had_fails_its_link)
{
    struct bh_link *link;
    g_autoptr(peer_t) miser = peer_serve(NODE_ID, 0, NULL, &link);
    ck_assert_int_eq(link_await_failure(link), -EPROTO);
    g_autofree char *unused = g_strconcat(g_getenv("BULKHEAD_TEST_RDMA"), ":9", NULL);
    ck_assert_int_eq(link_await_failure(link_open_to(unused, NODE_ID, NULL)), -ECONNREFUSED);
    ck_assert_int_eq(link_await_failure(link_open(NULL)), -EHOSTUNREACH); /* it never accepts */
}

void bh_unit_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, links_set_up, links_tear_down);
    tcase_add_test(tests, a_late_write_cannot_reach_a_reused_buffer);
    tcase_add_loop_test(tests, one_nodes_key_opens_nothing_of_anothers, 0, 4);
    tcase_add_test(tests, a_slab_is_registered_once_and_changes_nodes_empty);
    tcase_add_test(tests, requests_wait_for_credits);
    tcase_add_test(tests, each_notice_gets_a_receipt_and_takes_no_credit);
    tcase_add_test(tests, a_bad_reply_costs_the_link_and_touches_nothing);
    tcase_add_test(tests, a_node_that_cannot_be_had_fails_its_link);
}
