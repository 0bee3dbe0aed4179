#include "tests/unit/server/support_link.h"

#include "common/capability.h"
#include "common/rdma/link.h"
#include "common/tcp.h"

#include <endian.h>

#define TURN_MS 20

struct bh_rdma_stock *stock;

char *rdma_test_address(void)
{
    const char *host = g_getenv("BULKHEAD_TEST_RDMA");
    return host ? g_strconcat(host, ":0", NULL) : NULL;
}

void links_set_up(void)
{
    node_set_up();
    node.limits.large_buffers = 4; /* RDMA pins them all */
    stock = bh_rdma_stock_new(STOCK_BYTES);
    g_autofree char *address = rdma_test_address();
    struct bh_error error;
    if (address && bh_rdma_listener_open(address, 0, &node.rdma, &error) < 0)
        ck_abort_msg("%s", error.text);
}

void links_tear_down(void)
{
    ck_assert_uint_eq(bh_rdma_stock_registered_bytes(stock), 0);
    bh_rdma_stock_free(stock);
    node_tear_down();
}

struct bh_link *link_open_to(const char *address, uint64_t id, struct bh_link *sibling)
{
    struct sockaddr_storage own;
    ck_assert_int_eq(getsockname(node.listen_fd, (struct sockaddr *)&own, &(socklen_t){sizeof own}),
                     0);
    g_autofree char *usual =
        node.rdma ? g_strdup(bh_rdma_listener_addresses(node.rdma)) : bh_address_format(&own);
    struct bh_dial dial = {
        .address = address ?: usual, .node = id, .stock = stock, .sibling = sibling};
    struct bh_link *link = NULL;
    struct bh_error error;
    if ((node.rdma ? &bh_rdma_transport : &bh_tcp_transport)->connect(&dial, &link, &error) < 0)
        ck_abort_msg("%s", error.text);
    return link;
}

struct bh_link *link_open(struct bh_link *sibling)
{
    return link_open_to(NULL, NODE_ID, sibling);
}

unsigned link_close(struct bh_link *link)
{
    GQueue unanswered = G_QUEUE_INIT;
    link->transport->close(link, &unanswered);
    return unanswered.length;
}

struct errand *errand_new(struct bh_wire_request request, struct shard shard)
{
    struct errand *errand = g_new0(struct errand, 1);
    struct bh_transfer *transfer = &errand->transfer;
    uint8_t key[BH_STORAGESET_KEY_BYTES] = {le16toh(request.capability.key_generation)};
    bh_capability_secret(&request.capability, key, errand->secret);
    errand->shard = shard;
    transfer->entry.data = transfer;
    transfer->request = request;
    transfer->secret = errand->secret;
    transfer->units = g_malloc0_n(shard.units, BH_UNIT_BYTES);
    if (request.op == BH_WIRE_WRITE) {
        g_autoptr(GBytes) body = body_of(shard);
        const uint8_t *bytes = g_bytes_get_data(body, NULL);
        memcpy(transfer->checksums, bytes, shard.units * sizeof(__le32));
        memcpy(transfer->units, bytes + shard.units * sizeof(__le32), shard.units * BH_UNIT_BYTES);
    }
    return errand;
}

void errand_free(struct errand *errand)
{
    g_free(errand->transfer.units);
    g_free(errand);
}

struct errand *link_send(struct bh_link *link, enum bh_wire_op op, struct shard shard)
{
    struct errand *errand = errand_new(request_for(op, shard), shard);
    link->transport->submit(link, &errand->transfer);
    return errand;
}

int link_turn(struct bh_link *link)
{
    const struct bh_transport *transport = link->transport;
    GQueue done = G_QUEUE_INIT;
    int rc = transport->progress(link, 0, &done, NULL);
    if (rc == 0 && done.length == 0) {
        struct pollfd wanted = transport->poll_for(link);
        poll(&wanted, 1, transport->look && transport->look(link, true) ? 0 : TURN_MS);
        rc = transport->progress(link, wanted.revents, &done, NULL);
    }
    for (struct bh_transfer *transfer; (transfer = bh_transfer_pop(&done));)
        ((struct errand *)transfer)->back = true;
    return rc;
}

int link_await(struct bh_link *link, struct errand *errand)
{
    int rc = 0;
    while (rc == 0 && !errand->back)
        rc = link_turn(link);
    const struct bh_transfer *transfer = &errand->transfer;
    if (!errand->back)
        return rc;
    if (transfer->result == BH_WIRE_OK && transfer->request.op == BH_WIRE_READ) {
        g_autoptr(GBytes) body = body_of(errand->shard);
        const uint8_t *bytes = g_bytes_get_data(body, NULL);
        size_t table_bytes = errand->shard.units * sizeof(__le32);
        ck_assert(memcmp(transfer->checksums, bytes, table_bytes) == 0);
        ck_assert(
            memcmp(transfer->units, bytes + table_bytes, errand->shard.units * BH_UNIT_BYTES) == 0);
    }
    return transfer->result;
}

int link_exchange(struct bh_link *link, struct bh_wire_request request, struct shard shard)
{
    g_autoptr(errand_t) errand = errand_new(request, shard);
    link->transport->submit(link, &errand->transfer);
    int result = link_await(link, errand);
    ck_assert_msg(errand->back, "the link failed with %d", result);
    return result;
}

int link_call(struct bh_link *link, enum bh_wire_op op, struct shard shard)
{
    return link_exchange(link, request_for(op, shard), shard);
}

int link_await_failure(struct bh_link *link)
{
    int rc;
    while ((rc = link_turn(link)) == 0)
        continue;
    link_close(link);
    return rc;
}

void assert_node_serves(void)
{
    struct bh_link *link = link_open(NULL);
    ck_assert_int_eq(link_call(link, BH_WIRE_WRITE, shard_of(9000, 256)), BH_WIRE_OK);
    ck_assert_int_eq(link_call(link, BH_WIRE_READ, shard_of(9000, 256)), BH_WIRE_OK);
    link_close(link);
}
