#include "tests/unit/server/support_network.h"

#include "common/capability.h"
#include "common/checksum.h"

#include <arpa/inet.h>
#include <endian.h>
#include <netinet/tcp.h>
#include <unistd.h>

struct node node;

static void give_orders(uint32_t generation, Bh__NetworkOrders *networks)
{
    uint8_t bytes[BH_STORAGESET_KEY_BYTES] = {generation};
    Bh__StorageSetKey key = BH__STORAGE_SET_KEY__INIT;
    key.storageset = FAMILY >> 32;
    key.generation = generation;
    key.key = (ProtobufCBinaryData){sizeof bytes, bytes};
    Bh__StorageSetKey *keys[] = {&key};
    uint64_t ids[] = {TARGET_ID};

    Bh__NodeOrders orders = BH__NODE_ORDERS__INIT;
    orders.node = NODE_ID;
    orders.targets = ids;
    orders.n_targets = 1;
    orders.keys = keys;
    orders.n_keys = 1;
    orders.networks = networks;
    ck_assert_int_eq(bh_service_obey(node.service, &orders), 0);
}

void node_set_key(uint32_t generation)
{
    give_orders(generation, NULL);
}

void node_set_networks(const char *const *subnets)
{
    Bh__Network networks[4];
    Bh__Network *pointers[G_N_ELEMENTS(networks)];
    Bh__NetworkOrders orders = {.networks = pointers};
    for (uint32_t i = 0; subnets[i]; i++) {
        networks[i] = (Bh__Network){.id = i + 1, .subnet = (char *)subnets[i], .servers = ""};
        pointers[orders.n_networks++] = &networks[i];
    }
    give_orders(KEY_GENERATION, &orders);
}

void node_set_up(void)
{
    bench_set_up();
    node = (struct node){.targets = g_ptr_array_new(), .limits = bh_network_default_limits(2)};
    g_ptr_array_add(node.targets, bench.target);
    node.service = bh_service_new(node.targets, BH_TURNSTILE_DEPTH_BYTES);
    node_set_key(KEY_GENERATION);

    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    node.listen_fd = socket(AF_INET, SOCK_STREAM, 0);
    ck_assert_int_eq(bind(node.listen_fd, (struct sockaddr *)&address, sizeof address), 0);
    ck_assert_int_eq(listen(node.listen_fd, 64), 0);
    node.gate = bh_gate_new(node.listen_fd);
}

void node_start(void)
{
    ck_assert_int_eq(
        bh_network_start(node.gate, node.rdma, node.service, &node.limits, &node.network, NULL), 0);
}

void node_tear_down(void)
{
    bh_network_stop(node.network);
    bh_gate_free(node.gate);
    close(node.listen_fd);
    bh_rdma_listener_close(node.rdma);
    bh_service_free(node.service);
    g_ptr_array_unref(node.targets);
    bench_tear_down();
}

int dial(void)
{
    struct sockaddr_in address;
    socklen_t length = sizeof address;
    ck_assert_int_eq(getsockname(node.listen_fd, (struct sockaddr *)&address, &length), 0);
    int fd = socket(AF_INET, SOCK_STREAM, 0);
    struct timeval patience = {.tv_sec = 20};
    setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    ck_assert_int_eq(connect(fd, (struct sockaddr *)&address, length), 0);
    return fd;
}

static void receive_bytes(int fd, void *data, size_t length)
{
    for (size_t done = 0; done < length;) {
        ssize_t got = TEMP_FAILURE_RETRY(recv(fd, (char *)data + done, length - done, 0));
        ck_assert_int_gt(got, 0);
        done += got;
    }
}

struct caller caller_open(void)
{
    struct caller caller = {.fd = dial()};
    struct bh_wire_hello hello;
    receive_bytes(caller.fd, &hello, sizeof hello);
    ck_assert_uint_eq(le32toh(hello.magic), BH_WIRE_MAGIC);
    ck_assert_uint_eq(le64toh(hello.node), NODE_ID);
    memcpy(caller.nonce, hello.nonce, sizeof caller.nonce);
    return caller;
}

GBytes *body_of(struct shard shard)
{
    uint8_t *block = shard_block(shard);
    size_t start = bh_record_table_offset(shard.units);
    return g_bytes_new_with_free_func(block + start, bh_record_bytes(shard.units) - start,
                                      g_aligned_free, block);
}

struct bh_wire_request request_for(enum bh_wire_op op, struct shard shard)
{
    struct bh_shape shape = shard_record(shard).shape;
    struct bh_wire_request request = {
        .magic = htole32(BH_WIRE_MAGIC),
        .version = htole16(BH_WIRE_VERSION),
        .op = op,
        .capability = {.family = htole64(shard.family),
                       .expires_sec = htole32(time(NULL) + 600),
                       .key_generation = htole16(KEY_GENERATION),
                       .rights = htole16(BH_WIRE_MAY_READ | BH_WIRE_MAY_WRITE)},
        .target = htole64(TARGET_ID),
        .chunk = htole64(shard.chunk),
        .group = shape.group,
        .chunk_units = shape.chunk_units,
        .unit_count = shape.shard_units,
        .shard = shard.number,
        .data_shards = shape.data_shards,
        .parity_shards = shape.parity_shards,
    };
    memcpy(request.slots, shape.slots, sizeof request.slots);
    if (op == BH_WIRE_WRITE) {
        g_autoptr(GBytes) body = body_of(shard);
        request.table_crc = htole32(bh_table_crc(g_bytes_get_data(body, NULL), shard.units));
    }
    return request;
}

void sign(struct caller *caller, struct bh_wire_request *request)
{
    uint8_t key[BH_STORAGESET_KEY_BYTES] = {le16toh(request->capability.key_generation)};
    uint8_t secret[BH_WIRE_SECRET_BYTES];
    bh_capability_secret(&request->capability, key, secret);
    request->sequence = htole64(++caller->sequence);
    bh_request_sign(request, caller->nonce, secret);
}

void send_bytes(const struct caller *caller, const void *data, size_t length)
{
    ck_assert_int_eq(send(caller->fd, data, length, MSG_NOSIGNAL), length);
}

void send_request(struct caller *caller, struct bh_wire_request request, struct shard shard)
{
    sign(caller, &request);
    send_bytes(caller, &request, sizeof request);
    if (request.op == BH_WIRE_WRITE) {
        g_autoptr(GBytes) body = body_of(shard);
        send_bytes(caller, g_bytes_get_data(body, NULL), g_bytes_get_size(body));
    }
}

int receive_reply(const struct caller *caller, const struct shard *shards, uint64_t first_sequence)
{
    struct bh_wire_reply reply;
    receive_bytes(caller->fd, &reply, sizeof reply);
    uint64_t sequence = le64toh(reply.sequence);
    ck_assert_uint_eq(le32toh(reply.magic), BH_WIRE_MAGIC);
    ck_assert(sequence >= first_sequence && sequence <= caller->sequence);
    if (reply.unit_count != 0) {
        struct shard shard = shards[sequence - first_sequence];
        ck_assert_uint_eq(le32toh(reply.unit_count), shard.units);
        g_autoptr(GBytes) expected = body_of(shard);
        g_autofree void *body = g_malloc(g_bytes_get_size(expected));
        receive_bytes(caller->fd, body, g_bytes_get_size(expected));
        ck_assert(memcmp(body, g_bytes_get_data(expected, NULL), g_bytes_get_size(expected)) == 0);
    }
    return le16toh(reply.status);
}

int exchange(struct caller *caller, struct bh_wire_request request, struct shard shard)
{
    send_request(caller, request, shard);
    return receive_reply(caller, &shard, caller->sequence);
}

int call(struct caller *caller, enum bh_wire_op op, struct shard shard)
{
    return exchange(caller, request_for(op, shard), shard);
}

void assert_hung_up(int fd)
{
    char byte;
    ssize_t got = TEMP_FAILURE_RETRY(recv(fd, &byte, 1, 0));
    ck_assert_msg(got == 0 || (got < 0 && errno == ECONNRESET), "recv gave %zd", got);
    close(fd);
}
