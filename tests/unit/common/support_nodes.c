#include "tests/unit/common/support_nodes.h"

#include "common/capability.h"
#include "common/checksum.h"
#include "common/clock.h"

#include <arpa/inet.h>
#include <check.h>
#include <netinet/tcp.h>
#include <sodium.h>
#include <stdatomic.h>
#include <string.h>
#include <unistd.h>

#define FOREVER_MS 1000000

static const uint8_t storageset_key[BH_STORAGESET_KEY_BYTES] = {1, 2, 3};

struct shard {
    uint64_t chunk;
    uint32_t number;
    uint32_t unit_count;
    __le32 checksums[BH_SHARD_MAX_UNITS];
    uint8_t units[];
};

struct connection {
    struct mock_node *node;
    int fd;
    uint32_t restarts;
    uint64_t sequence;
    struct bh_wire_hello hello;
};

static bool is_over(const struct connection *connection)
{
    return connection->node->mode == MOCK_DEAD ||
           connection->node->restarts != connection->restarts;
}

static bool take(const struct connection *connection, void *data, size_t length)
{
    return recv(connection->fd, data, length, MSG_WAITALL) == (ssize_t)length;
}

static bool give(const struct connection *connection, const uint8_t *data, size_t length)
{
    size_t step = connection->node->mode == MOCK_DRIBBLES ? 7 : length;
    for (size_t done = 0; done < length; done += step, step *= 4) {
        step = MIN(step, length - done);
        if (done)
            g_usleep(50);
        if (send(connection->fd, data + done, step, MSG_NOSIGNAL) != (ssize_t)step)
            return false;
    }
    return true;
}

static int read_shard(struct mock_node *node, const struct bh_wire_request *request,
                      GByteArray *reply)
{
    uint64_t chunk = le64toh(request->chunk);
    uint32_t first = le32toh(request->first_unit);
    uint32_t count = le32toh(request->unit_count);
    g_mutex_lock(&node->lock);
    const struct shard *shard = g_hash_table_lookup(node->shards, &chunk);
    if (shard) {
        bh_assert(shard->number == request->shard && first + count <= shard->unit_count);
        g_byte_array_append(reply, (const uint8_t *)(shard->checksums + first), count * 4);
        g_byte_array_append(reply, shard->units + (size_t)first * BH_UNIT_BYTES,
                            count * BH_UNIT_BYTES);
        node->units_read += count;
    }
    g_mutex_unlock(&node->lock);
    return shard ? BH_WIRE_OK : BH_WIRE_NO_SHARD;
}

/* NULL if the client hangs up first. */
static struct shard *take_shard(const struct connection *connection,
                                const struct bh_wire_request *request)
{
    size_t count = le32toh(request->unit_count);
    bh_assert(count && count <= BH_SHARD_MAX_UNITS && !request->first_unit);
    g_autofree struct shard *shard = g_malloc(sizeof(*shard) + count * BH_UNIT_BYTES);
    shard->chunk = le64toh(request->chunk);
    shard->number = request->shard;
    shard->unit_count = (uint32_t)count;
    if (!take(connection, shard->checksums, count * 4) ||
        !take(connection, shard->units, count * BH_UNIT_BYTES))
        return NULL;
    bh_assert(le32toh(request->table_crc) == bh_table_crc(shard->checksums, shard->unit_count));
    for (size_t i = 0; i < count; i++)
        bh_assert(le32toh(shard->checksums[i]) ==
                  bh_unit_checksum(shard->chunk, shard->number, (uint32_t)i,
                                   shard->units + i * BH_UNIT_BYTES));
    return g_steal_pointer(&shard);
}

static bool answer(const struct connection *connection, const struct bh_wire_request *request,
                   int status)
{
    struct mock_node *node = connection->node;
    while ((node->mode == MOCK_FROZEN || node->mode == MOCK_HUNG) && !is_over(connection))
        g_usleep(2000);
    enum mock_mode mode = node->mode;
    if (mode == MOCK_SLOW)
        g_usleep((gulong)node->delay_ms * 1000);

    g_autoptr(GByteArray) bytes = g_byte_array_set_size(g_byte_array_new(), 32);
    if (!status && request->op == BH_WIRE_READ)
        status = read_shard(node, request, bytes);
    uint32_t count = bytes->len / BH_UNIT_BYTES + (mode == MOCK_BAD_COUNT);
    const struct bh_wire_reply reply = {
        .magic = htole32(BH_WIRE_MAGIC + (mode == MOCK_BAD_MAGIC)),
        .version = htole16(BH_WIRE_VERSION),
        .status = htole16((uint16_t)status),
        .sequence = mode == MOCK_BAD_SEQUENCE ? ~request->sequence : request->sequence,
        .unit_count = htole32(count),
    };
    memcpy(bytes->data, &reply, sizeof(reply));
    bool cut = mode == MOCK_CUTS_REPLY;
    return !is_over(connection) && give(connection, bytes->data, bytes->len - cut) && !cut;
}

static bool hold(const struct connection *connection)
{
    struct mock_node *node = connection->node;
    const struct bh_wire_reply notice = {.magic = htole32(BH_WIRE_MAGIC),
                                         .version = htole16(BH_WIRE_VERSION),
                                         .status = htole16(BH_WIRE_HELD)};
    uint64_t due_ms = 0;
    for (uint64_t began_ms = bh_now_ms(); bh_now_ms() < began_ms + node->hold_ms; g_usleep(2000)) {
        if (is_over(connection))
            return false;
        if (node->mode == MOCK_FROZEN || bh_now_ms() < due_ms)
            continue;
        if (!give(connection, (const uint8_t *)&notice, sizeof(notice)))
            return false;
        node->notices++;
        due_ms = bh_now_ms() + BH_WIRE_HELD_MS / 3;
    }
    return true;
}

static bool take_request(struct connection *connection, struct bh_wire_request *request)
{
    if (!take(connection, request, sizeof(*request)) || is_over(connection))
        return false;
    uint8_t secret[BH_WIRE_SECRET_BYTES];
    bh_capability_secret(&request->capability, storageset_key, secret);
    bh_assert(bh_request_verify(request, connection->hello.nonce, secret));
    bh_assert(le64toh(request->sequence) == ++connection->sequence);
    if (le64toh(request->target) != MOCK_NEWCOMER) {
        bh_assert(request->slots[request->shard] + 1U == connection->node->id);
        bh_assert(le64toh(request->target) ==
                  le32toh(request->group) * 100ULL + connection->node->id);
    }
    connection->node->requests++;
    return hold(connection);
}

static bool serve_write(const struct connection *connection, const struct bh_wire_request *request)
{
    struct mock_node *node = connection->node;
    int refusal = node->status;
    if (refusal && !answer(connection, request, refusal))
        return false;
    struct shard *shard = take_shard(connection, request);
    if (!shard || refusal) {
        bool complete = shard;
        g_free(shard);
        return complete;
    }
    g_mutex_lock(&node->lock);
    g_hash_table_replace(node->shards, &shard->chunk, shard);
    g_mutex_unlock(&node->lock);
    return answer(connection, request, BH_WIRE_OK);
}

static void serve_requests(struct connection *connection)
{
    struct bh_wire_request held[16];
    size_t count = 0;
    while (take_request(connection, &held[count])) {
        if (held[count].op == BH_WIRE_READ && atomic_exchange(&connection->node->forgets, false))
            continue;
        if (held[count].op == BH_WIRE_READ)
            count++;
        else if (!serve_write(connection, &held[count]))
            return;
        struct pollfd more = {.fd = connection->fd, .events = POLLIN};
        if (connection->node->mode == MOCK_REORDERS && count < G_N_ELEMENTS(held) &&
            poll(&more, 1, 0) == 1)
            continue;
        while (count) {
            if (!answer(connection, &held[--count], connection->node->status))
                return;
        }
    }
}

static void *serve(void *data)
{
    struct connection *connection = data;
    struct mock_node *node = connection->node;
    while (node->mode == MOCK_FROZEN && !is_over(connection))
        g_usleep(2000);
    uint16_t version = BH_WIRE_VERSION + (node->mode == MOCK_NEWER_VERSION);
    connection->hello = (struct bh_wire_hello){
        .magic = htole32(BH_WIRE_MAGIC),
        .oldest_version = htole16(version),
        .newest_version = htole16(version + 1),
        .node = htole64(node->id + (node->mode == MOCK_WRONG_NODE)),
    };
    randombytes_buf(connection->hello.nonce, BH_WIRE_NONCE_BYTES);
    if (!is_over(connection) &&
        give(connection, (const uint8_t *)&connection->hello, sizeof(connection->hello)))
        serve_requests(connection);
    close(connection->fd);
    g_free(connection);
    return NULL;
}

static void *accept_all(void *data)
{
    struct mock_node *node = data;
    for (int fd; (fd = accept(node->listener, NULL, NULL)) >= 0;) {
        const int on = 1;
        setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
        struct connection *connection = g_new(struct connection, 1);
        *connection = (struct connection){.node = node, .fd = fd, .restarts = node->restarts};
        node->connections++;
        g_ptr_array_add(node->threads, g_thread_new("mock", serve, connection));
    }
    return NULL;
}

static void start_node(struct mock_node *node, uint64_t id)
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t length = sizeof(address);
    node->listener = socket(AF_INET, SOCK_STREAM, 0);
    ck_assert_int_eq(bind(node->listener, (struct sockaddr *)&address, length), 0);
    ck_assert_int_eq(getsockname(node->listener, (struct sockaddr *)&address, &length), 0);
    ck_assert_int_eq(listen(node->listener, 256), 0);
    g_snprintf(node->address, sizeof(node->address), "127.0.0.1:%u", ntohs(address.sin_port));
    node->id = id;
    g_mutex_init(&node->lock);
    node->shards = g_hash_table_new_full(g_int64_hash, g_int64_equal, NULL, g_free);
    node->threads = g_ptr_array_new();
    node->acceptor = g_thread_new("mock", accept_all, node);
}

static void stop_node(struct mock_node *node)
{
    node->mode = MOCK_DEAD;
    shutdown(node->listener, SHUT_RDWR);
    g_thread_join(node->acceptor);
    close(node->listener);
    for (size_t i = 0; i < node->threads->len; i++)
        g_thread_join(node->threads->pdata[i]);
    g_ptr_array_unref(node->threads);
    g_hash_table_unref(node->shards);
    g_mutex_clear(&node->lock);
}

void mock_publish(struct mock_set *set)
{
    set->map.epoch++;
    ck_assert_int_eq(bh_fleet_set_map(set->fleet, &set->map), 0);
}

void mock_new_fleet(struct mock_set *set, const struct bh_fleet_timing *timing)
{
    static const struct bh_fleet_timing patient = {FOREVER_MS, FOREVER_MS, FOREVER_MS, FOREVER_MS};
    bh_fleet_free(set->fleet);
    set->fleet = bh_fleet_new(MOCK_FAMILY, NULL);
    bh_fleet_set_timing(set->fleet, timing ? timing : &patient);
    mock_publish(set);
    mock_grant(set, 0);
}

void mock_grant(struct mock_set *set, uint64_t client)
{
    struct bh_wire_capability token = {.family = htole64(MOCK_FAMILY), .client = htole64(client)};
    uint8_t secret[BH_WIRE_SECRET_BYTES];
    bh_capability_secret(&token, storageset_key, secret);
    Bh__Capability capability = BH__CAPABILITY__INIT;
    capability.token = (ProtobufCBinaryData){sizeof(token), (uint8_t *)&token};
    capability.secret = (ProtobufCBinaryData){sizeof(secret), secret};
    ck_assert_int_eq(bh_fleet_set_capability(set->fleet, &capability), 0);
}

struct mock_set *mock_set_new(uint32_t k, uint32_t m, const struct bh_fleet_timing *timing)
{
    struct mock_set *set = g_new0(struct mock_set, 1);
    set->width = k + m;
    bh__storage_map__init(&set->map);
    set->map.data_shards = k;
    set->map.parity_shards = m;
    set->map.nodes = set->node_list;
    set->map.targets = set->target_list;
    set->map.groups = set->group_list;
    for (uint32_t i = 0; i < set->width; i++) {
        start_node(&set->nodes[i], i + 1);
        Bh__MapNode *node = set->node_list[set->map.n_nodes++] = &set->map_nodes[i];
        bh__map_node__init(node);
        node->id = i + 1;
        node->address = set->nodes[i].address;
        node->up = true;
    }
    for (uint32_t g = 0; g < MOCK_GROUPS; g++) {
        Bh__StripeGroup *group = set->group_list[set->map.n_groups++] = &set->groups[g];
        bh__stripe_group__init(group);
        group->id = g;
        group->weight = g == 0;
        group->targets = set->slots[g];
        for (uint32_t i = 0; i < set->width; i++) {
            Bh__MapTarget *target = set->target_list[set->map.n_targets++] = &set->targets[g][i];
            bh__map_target__init(target);
            target->node = i + 1;
            target->id = group->targets[group->n_targets++] = g * 100ULL + target->node;
        }
    }
    mock_new_fleet(set, timing);
    return set;
}

void mock_set_free(struct mock_set *set)
{
    bh_fleet_free(set->fleet);
    for (uint32_t i = 0; i < set->width; i++)
        stop_node(&set->nodes[i]);
    g_free(set);
}

static void fill_unit(uint64_t chunk, uint32_t unit, void *data)
{
    uint64_t *words = data;
    uint64_t state = chunk << 16 | unit;
    for (size_t i = 0; i < BH_UNIT_BYTES / sizeof(*words); i++)
        words[i] = state = state * 6364136223846793005ULL + 1442695040888963407ULL;
}

bool mock_holds_units(uint64_t chunk, uint32_t first_unit, uint32_t count, const uint8_t *data)
{
    uint64_t expected[BH_UNIT_BYTES / sizeof(uint64_t)];
    for (uint32_t i = 0; i < count; i++) {
        fill_unit(chunk, first_unit + i, expected);
        if (memcmp(expected, data + (size_t)i * BH_UNIT_BYTES, BH_UNIT_BYTES) != 0)
            return false;
    }
    return true;
}

int mock_write_as(struct mock_set *set, struct bh_geometry *geometry,
                  const struct bh_cancel *cancel)
{
    g_autofree uint8_t *buffer = g_malloc(bh_stripe_buffer_bytes(set->fleet));
    for (uint32_t i = 0; i < geometry->units; i++)
        fill_unit(geometry->chunk, i, buffer + (size_t)i * BH_UNIT_BYTES);
    int rc = bh_stripe_write(set->fleet, geometry, buffer, cancel);
    bh_assert(mock_holds_units(geometry->chunk, 0, geometry->units, buffer));
    bh_assert(rc || geometry->parity_shards == set->map.parity_shards);
    return rc;
}

int mock_write(struct mock_set *set, uint32_t units, struct bh_geometry *geometry)
{
    *geometry = (struct bh_geometry){.chunk = ++set->last_chunk, .units = units};
    return mock_write_as(set, geometry, NULL);
}

int mock_read_ranges(struct mock_set *set, struct bh_stripe_range *ranges, size_t count,
                     const struct bh_cancel *cancel)
{
    for (size_t i = 0; i < count; i++)
        ranges[i].units = g_malloc0_n(ranges[i].unit_count, BH_UNIT_BYTES);
    int rc = bh_stripe_read(set->fleet, ranges, count, cancel);
    for (size_t i = 0; i < count; i++) {
        bh_assert(rc || mock_holds_units(ranges[i].geometry->chunk, ranges[i].first_unit,
                                         ranges[i].unit_count, ranges[i].units));
        g_free(ranges[i].units);
    }
    return rc;
}

int mock_read(struct mock_set *set, const struct bh_geometry *geometry, uint32_t first_unit,
              uint32_t unit_count)
{
    struct bh_stripe_range range = {geometry, first_unit, unit_count, NULL, NULL};
    return mock_read_ranges(set, &range, 1, NULL);
}

struct mock_node *mock_holder(struct mock_set *set, const struct bh_geometry *geometry,
                              uint32_t shard)
{
    return &set->nodes[geometry->slots[shard]];
}

void mock_drop_shard(struct mock_set *set, const struct bh_geometry *geometry, uint32_t shard)
{
    struct mock_node *node = mock_holder(set, geometry, shard);
    g_mutex_lock(&node->lock);
    bool found = g_hash_table_remove(node->shards, &geometry->chunk);
    g_mutex_unlock(&node->lock);
    ck_assert(found);
}

void mock_rot_unit(struct mock_set *set, const struct bh_geometry *geometry, uint32_t shard,
                   uint32_t unit)
{
    struct mock_node *node = mock_holder(set, geometry, shard);
    g_mutex_lock(&node->lock);
    struct shard *stored = g_hash_table_lookup(node->shards, &geometry->chunk);
    bh_assert(stored && unit < stored->unit_count);
    stored->checksums[unit] = 0;
    memset(stored->units + (size_t)unit * BH_UNIT_BYTES, 0, BH_UNIT_BYTES);
    g_mutex_unlock(&node->lock);
}
