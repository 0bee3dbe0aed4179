/* A real node, and clients that break the rules or die. */
#include "tests/rdma/peer.h"

#include "common/network_link.h"
#include "common/rdma/link.h"

#include <endian.h>

static struct bh_wire_request aimed(const struct peer *peer, enum bh_wire_op op, struct shard shard)
{
    struct bh_wire_request request = request_for(op, shard);
    request.buffer_address = htole64((uintptr_t)peer->memory->body);
    request.buffer_key = htole32(peer->region->rkey);
    request.buffer_bytes = htole32(BH_WIRE_BODY_BYTES(shard.units));
    return request;
}

static enum ibv_wc_status ask(struct peer *peer, struct bh_wire_request request)
{
    sign(&peer->caller, &request);
    return peer_send(peer, &request, sizeof request);
}

static void await_connections(uint32_t count)
{
    while (bh_service_count(node.service, BH_SERVICE_RDMA, 0) != count)
        g_usleep(10000);
}

enum offence {
    SHORT_HEADER,
    LONG_HEADER,
    RECEIPT_FOR_NOTHING,
    WRONG_KEY,
    OUTSIDE_THE_REGION,
    SHORT_BUFFER,
    LONG_BUFFER,
    OFFENCES,
};

static void offend(struct peer *peer, enum offence offence, enum bh_wire_op op, struct shard shard)
{
    struct bh_wire_request twice[2] = {aimed(peer, op, shard)};
    twice[0].buffer_key ^= offence == WRONG_KEY ? htole32(0x55) : 0;
    if (offence == OUTSIDE_THE_REGION)
        twice[0].buffer_address = htole64((uintptr_t)(peer->memory + 1) - BH_UNIT_BYTES);
    if (offence == SHORT_BUFFER || offence == LONG_BUFFER)
        twice[0].buffer_bytes = htole32(offence == SHORT_BUFFER ? BH_UNIT_BYTES : 1 << 20);
    sign(&peer->caller, twice);
    uint32_t length = sizeof *twice + (offence == LONG_HEADER) - (offence == SHORT_HEADER);
    peer_send(peer, twice, offence == RECEIPT_FOR_NOTHING ? 0 : length);
}

START_TEST(a_bad_header_key_or_length_costs_only_that_connection)
{
    node.limits.threads = 1; /* so that the bystander shares every queue and buffer */
    node.limits.authenticate_ms = node.limits.stall_ms = 600000;
    node_start();
    struct bh_link *bystander = link_open(NULL);
    ck_assert_int_eq(link_call(bystander, BH_WIRE_WRITE, shard_of(1, 2)), BH_WIRE_OK);
    ck_assert(!peer_connect(BH_WIRE_MAGIC + 1, 1));
    for (int how = 0; how < 2 * OFFENCES; how++) {
        g_autoptr(peer_t) peer = peer_connect(BH_WIRE_MAGIC, 1);
        offend(peer, how / 2, how % 2 ? BH_WIRE_WRITE : BH_WIRE_READ, shard_of(1 + how % 2, 2));
        peer_await_hang_up(peer);
        ck_assert_int_eq(link_call(bystander, BH_WIRE_READ, shard_of(1, 2)), BH_WIRE_OK);
    }
    ck_assert_int_eq(get(shard_of(2, 2)), -ENOENT);
    link_close(bystander);

    /* The same peer is served when it keeps the rules. */
    g_autoptr(peer_t) peer = peer_connect(BH_WIRE_MAGIC, 1);
    ck_assert_int_eq(ask(peer, aimed(peer, BH_WIRE_READ, shard_of(1, 2))), IBV_WC_SUCCESS);
    const struct bh_wire_reply *reply = peer_receive(peer, NULL);
    ck_assert_uint_eq(le32toh(reply->unit_count), 2);
    g_autoptr(GBytes) body = body_of(shard_of(1, 2));
    ck_assert_mem_eq(peer->memory->body, g_bytes_get_data(body, NULL), g_bytes_get_size(body));
}

/* It takes no reply, so the node holds its one large buffer until it expels the peer. */
START_TEST(a_client_that_floods_or_stalls_starves_nobody)
{
    ck_assert_int_eq(put(shard_of(1, 40)), 0);
    node.limits.threads = node.limits.large_buffers = 1;
    node.limits.stall_ms = 600000;
    node.limits.crowded_stall_ms = _i ? 600000 : 2000;
    node_start();
    g_autoptr(peer_t) peer = peer_connect(BH_WIRE_MAGIC, 0);
    for (uint32_t n = 0; n < (_i ? BH_WIRE_RDMA_MAX_CREDITS + 2 : 2); n++)
        if (ask(peer, aimed(peer, BH_WIRE_READ, shard_of(1, 40))) != IBV_WC_SUCCESS)
            break;
    assert_node_serves();
    peer_await_hang_up(peer);
}

START_TEST(a_client_whose_host_died_is_noticed)
{
    node.limits.keepalive_ms = 400;
    node.limits.stall_ms = 600000;
    node_start();
    g_autoptr(peer_t) peer = peer_connect(BH_WIRE_MAGIC, 1);
    ck_assert_int_eq(ask(peer, aimed(peer, BH_WIRE_READ, shard_of(1, 1))), IBV_WC_SUCCESS);
    peer_receive(peer, NULL);
    await_connections(1);
    /* This tells the node nothing, and answers nothing from now on. */
    struct ibv_qp_attr dead = {.qp_state = IBV_QPS_RESET};
    ck_assert_int_eq(ibv_modify_qp(peer->id->qp, &dead, IBV_QP_STATE), 0);
    await_connections(0);
    assert_node_serves();
}

START_TEST(a_node_opens_no_memory)
{
    node.limits.threads = 1;
    node_start();
    g_autoptr(peer_t) peer = peer_connect(BH_WIRE_MAGIC, 1);
    struct ibv_qp_attr attributes;
    struct ibv_qp_init_attr made;
    ck_assert_int_eq(ibv_query_qp(peer->id->qp, &attributes, IBV_QP_MAX_QP_RD_ATOMIC, &made), 0);
    ck_assert_uint_eq(attributes.max_rd_atomic, 0);
    /* The node is in this process, so this address and key are good ones, but not for its domain.
     */
    ck_assert_int_ne(
        peer_rdma(peer, IBV_WR_RDMA_WRITE, (uintptr_t)peer->memory->inbox, peer->region->rkey, 1),
        IBV_WC_SUCCESS);
    assert_node_serves();
}

START_TEST(a_crowd_that_arrives_at_once_is_served)
{
    node.limits.threads = 1;
    node_start();
    struct bh_link *links[16] = {0};
    for (size_t i = 0; i < G_N_ELEMENTS(links); i++)
        links[i] = link_open(links[0]);
    for (size_t i = 0; i < G_N_ELEMENTS(links); i++)
        ck_assert_int_eq(link_call(links[i], BH_WIRE_READ, shard_of(1, 1)), BH_WIRE_NO_SHARD);
    for (size_t i = 0; i < G_N_ELEMENTS(links); i++)
        link_close(links[i]);
}

static struct bh_link *link_from(struct bh_ip source)
{
    struct sockaddr_storage address = bh_ip_with_port(source, 0);
    struct bh_dial dial = {.address = bh_rdma_listener_addresses(node.rdma),
                           .node = NODE_ID,
                           .source = &address,
                           .stock = stock};
    struct bh_link *link = NULL;
    /* The device learns of a new address in the background. */
    for (int tries = 0; tries < 100 && bh_rdma_transport.connect(&dial, &link, NULL) < 0; tries++)
        g_usleep(100000);
    ck_assert_ptr_nonnull(link);
    return link;
}

/* The node is at 10.9.0.1, on rail0. */
START_TEST(a_capability_works_only_with_both_ends_in_its_subnet)
{
    struct bh_device_address far = {.device = (int)if_nametoindex("rail0")};
    ck_assert(bh_subnet_parse("10.9.0.77/24", &far.own));
    ck_assert_int_eq(bh_netlink_add_address(&far), 0);
    node_start();
    node_set_networks((const char *[]){"10.9.0.0/24", "10.9.0.0/28", "10.9.0.64/28", NULL});
    struct bh_link *link = link_from(far.own.base);
    struct shard shard = shard_of(1, 1);
    int statuses[3];
    for (uint32_t i = 0; i < G_N_ELEMENTS(statuses); i++) {
        struct bh_wire_request request = request_for(BH_WIRE_WRITE, shard);
        request.capability.network = htole32(i + 1);
        statuses[i] = link_exchange(link, request, shard);
    }
    link_close(link);
    ck_assert_int_eq(bh_netlink_delete_address(&far), 0);
    ck_assert_int_eq(statuses[0], BH_WIRE_OK);
    ck_assert_int_eq(statuses[1], BH_WIRE_DENIED);
    ck_assert_int_eq(statuses[2], BH_WIRE_DENIED);
}

void bh_unit_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, links_set_up, links_tear_down);
    tcase_add_test(tests, a_bad_header_key_or_length_costs_only_that_connection);
    tcase_add_loop_test(tests, a_client_that_floods_or_stalls_starves_nobody, 0, 2);
    tcase_add_test(tests, a_client_whose_host_died_is_noticed);
    tcase_add_test(tests, a_node_opens_no_memory);
    tcase_add_test(tests, a_capability_works_only_with_both_ends_in_its_subnet);
    tcase_add_test(tests, a_crowd_that_arrives_at_once_is_served);
}
