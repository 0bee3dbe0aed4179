#include "tests/stand_in/device.h"

#include "common/address.h"
#include "common/checksum.h"
#include "common/erasure.h"
#include "common/tcp.h"
#include "proto/kernel.h"

#include <endian.h>
#include <netinet/in.h>
#include <openssl/evp.h>
#include <string.h>

#define BUFFER_BYTES ((size_t)BH_KERNEL_BUFFER_UNITS * BH_UNIT_BYTES)

struct buffer {
    uint8_t *bytes;
    _Atomic bool encrypted;
    _Atomic pthread_t failed_for; /* the thread whose last STORE of it failed */
};

struct device device;
static struct buffer buffers[BH_KERNEL_MAX_BUFFERS];

static void *pointer(uint64_t address)
{
    return (void *)(uintptr_t)address; // NOLINT(performance-no-int-to-ptr)
}

static int copy_from_call(const struct bh_kernel_copy *copy, uint8_t *to)
{
    struct device_call *call = pointer(copy->call);
    bh_assert(copy->call_offset == call->used_bytes);
    call->used_bytes += copy->length;
    bh_assert(call->used_bytes <= call->length);
    memcpy(to, call->bytes + copy->call_offset,
           MIN(call->used_bytes, call->abandoned_at) - copy->call_offset);
    return call->used_bytes > call->abandoned_at ? -EINTR : 0;
}

static int move(const struct bh_kernel_copy *copy)
{
    struct buffer *buffer = &buffers[copy->buffer];
    bh_assert(!buffer->encrypted && copy->position + copy->length <= BUFFER_BYTES);
    if (!buffer->bytes) {
        buffer->bytes = g_malloc0(BUFFER_BYTES);
        device.held_buffers++;
    }
    device.moved_bytes += copy->length;
    return copy_from_call(copy, buffer->bytes + copy->position);
}

static int fetch(const struct bh_kernel_copy *copy)
{
    const struct buffer *buffer = &buffers[copy->buffer];
    bh_assert(buffer->bytes && copy->position + copy->length <= BUFFER_BYTES);
    memcpy(pointer(copy->data), buffer->bytes + copy->position, copy->length);
    if (buffer->failed_for == pthread_self()) {
        bh_assert(copy->position == 0 && copy->length % BH_UNIT_BYTES == 0);
        device.given_up++;
    }
    return 0;
}

static int release(uint32_t number)
{
    struct buffer *buffer = &buffers[number];
    device.held_buffers -= buffer->bytes != NULL;
    g_free(buffer->bytes);
    *buffer = (struct buffer){0};
    return 0;
}

static void encrypt_units(const struct bh_kernel_store *order, uint32_t count, uint8_t *units)
{
    EVP_CIPHER_CTX *context = EVP_CIPHER_CTX_new();
    bh_assert(order->first_unit + count <= BH_KERNEL_BUFFER_UNITS);
    for (size_t i = 0; i < count; i++) {
        size_t number = order->first_unit + i;
        const uint64_t tweak[2] = {htole64(number), 0};
        int length;
        bool ok =
            EVP_EncryptInit_ex2(context, i ? NULL : EVP_aes_256_xts(), i ? NULL : order->key,
                                (const uint8_t *)tweak, NULL) &&
            EVP_EncryptUpdate(context, units + i * BH_UNIT_BYTES, &length,
                              buffers[order->buffer].bytes + number * BH_UNIT_BYTES, BH_UNIT_BYTES);
        bh_assert(ok);
    }
    EVP_CIPHER_CTX_free(context);
}

static int send_shard(const struct bh_kernel_route *route, uint8_t *units, uint32_t count)
{
    struct bh_transfer transfer = {
        .request = route->request, .secret = route->secret, .units = units};
    transfer.entry.data = &transfer;
    for (uint32_t unit = 0; unit < count; unit++)
        transfer.checksums[unit] =
            htole32(bh_unit_checksum(le64toh(route->request.chunk), route->request.shard, unit,
                                     units + (size_t)unit * BH_UNIT_BYTES));
    transfer.request.unit_count = htole32(count);
    transfer.request.table_crc = htole32(bh_table_crc(transfer.checksums, count));

    struct in6_addr host;
    memcpy(&host, route->address, sizeof host);
    bh_assert(IN6_IS_ADDR_V4MAPPED(&host) && route->address[12] == IN_LOOPBACKNET);
    g_autofree char *address = g_strdup_printf("127.%u.%u.%u:%u", route->address[13],
                                               route->address[14], route->address[15], route->port);
    struct bh_link *link;
    struct bh_error error;
    int rc = bh_tcp_transport.connect(&(struct bh_dial){.address = address, .node = route->node},
                                      &link, &error);
    if (rc < 0)
        return rc;
    bh_tcp_transport.submit(link, &transfer);
    GQueue done = G_QUEUE_INIT;
    while (rc == 0 && !done.length) {
        struct pollfd wanted = bh_tcp_transport.poll_for(link);
        poll(&wanted, 1, -1);
        rc = bh_tcp_transport.progress(link, wanted.revents, &done, &error);
    }
    bh_link_discard(link);
    return rc ?: transfer.result;
}

static int store(struct bh_kernel_store *order)
{
    struct buffer *buffer = &buffers[order->buffer];
    buffer->failed_for = pthread_self();
    if (device.mode == DEVICE_REFUSES)
        return -ENOMEM;
    const struct bh_kernel_route *routes = pointer(order->routes);
    uint32_t k = routes->request.data_shards;
    uint32_t m = routes->request.parity_shards;
    bh_assert(order->shards == k + m && m <= BH_KERNEL_MAX_PARITY);
    uint32_t units = le32toh(routes->request.chunk_units);
    uint32_t shard_units = (units + k - 1) / k;
    size_t shard_bytes = (size_t)shard_units * BH_UNIT_BYTES;
    g_autofree uint8_t *stripe = g_malloc0_n(k + m, shard_bytes);
    uint8_t *shards[BH_STRIPE_MAX_SHARDS];
    for (uint32_t shard = 0; shard < k + m; shard++)
        shards[shard] = stripe + shard * shard_bytes;
    buffer->encrypted = true;
    encrypt_units(order, units, stripe);
    bh_erasure_encode(k, m, shard_bytes, shards);

    bool whole = true;
    for (uint32_t shard = 0; shard < k + m; shard++) {
        bool lost = device.mode == DEVICE_LOSES_A_SHARD && shard == k + m - 1;
        order->results[shard] =
            lost ? -ENOMEM : send_shard(&routes[shard], shards[shard], shard_units);
        whole &= order->results[shard] == BH_WIRE_OK;
    }
    if (whole)
        buffer->failed_for = 0;
    device.stores += whole;
    device.later_parts += whole && order->first_unit;
    return 0;
}

static int obey(unsigned long request, void *argument)
{
    const struct bh_kernel_copy *copy = argument;
    switch (request) {
    case BH_KERNEL_TAKE:
        device.taken_bytes += copy->length;
        return copy_from_call(copy, pointer(copy->data));
    case BH_KERNEL_MOVE:
        return move(copy);
    case BH_KERNEL_FETCH:
        return fetch(copy);
    case BH_KERNEL_STORE:
        return store(argument);
    case BH_KERNEL_RELEASE:
        return release(*(const uint32_t *)argument);
    default:
        return -ENOTTY;
    }
}

/* NOLINTBEGIN(clang-diagnostic-reserved-identifier): the linker chooses these names. */
int __real_ioctl(int fd, unsigned long request, void *argument);
int __wrap_ioctl(int fd, unsigned long request, void *argument);

int __wrap_ioctl(int fd, unsigned long request, void *argument)
{
    if (fd != DEVICE_FD)
        return __real_ioctl(fd, request, argument);
    int rc = obey(request, argument);
    errno = -rc;
    return rc < 0 ? -1 : 0;
}
/* NOLINTEND(clang-diagnostic-reserved-identifier) */
