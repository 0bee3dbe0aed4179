#include "client/kernel/store.h"

#include "client/crypto/cipher.h"
#include "client/kernel/route.h"
#include "common/log.h"

#include <sodium.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/ioctl.h>

_Static_assert(BH_OUTER_MAX_BUFFERS <= BH_KERNEL_MAX_BUFFERS, "every buffer has a number");
_Static_assert(BH_CHUNK_MAX_UNITS <= BH_KERNEL_BUFFER_UNITS, "a chunk fits a buffer");
_Static_assert(BH_OUTER_HELD == BH_KERNEL_HELD, "results are passed on");
_Static_assert(BH_XTS_KEY_BYTES == BH_KERNEL_KEY_BYTES, "one cipher");

static int command(void *context, unsigned long request, void *argument)
{
    int result = ioctl(GPOINTER_TO_INT(context), request, argument);
    return result < 0 ? -errno : result;
}

static int take(void *context, uint64_t call, uint32_t skip_bytes, void *data, uint32_t length)
{
    struct bh_kernel_copy copy = {
        .call = call, .call_offset = skip_bytes, .data = (uintptr_t)data, .length = length};
    return command(context, BH_KERNEL_TAKE, &copy);
}

static int move(void *context, uint64_t call, uint32_t skip_bytes, uint32_t buffer,
                uint32_t position, uint32_t length)
{
    struct bh_kernel_copy copy = {.call = call,
                                  .call_offset = skip_bytes,
                                  .buffer = buffer,
                                  .position = position,
                                  .length = length};
    return command(context, BH_KERNEL_MOVE, &copy);
}

static int fetch(void *context, uint32_t buffer, uint32_t position, void *data, uint32_t length)
{
    struct bh_kernel_copy copy = {
        .buffer = buffer, .position = position, .data = (uintptr_t)data, .length = length};
    return command(context, BH_KERNEL_FETCH, &copy);
}

static int send_shards(void *context, const struct bh_outer_part *part,
                       const struct bh_kernel_route *routes, uint32_t shards, int *results)
{
    static atomic_bool reported;
    struct bh_kernel_store order = {
        .buffer = part->buffer,
        .first_unit = part->first_unit,
        .silence_ms = part->silence_ms,
        .shards = shards,
        .routes = (uintptr_t)routes,
    };
    memcpy(order.key, part->key, sizeof order.key);
    int rc = command(context, BH_KERNEL_STORE, &order);
    sodium_memzero(order.key, sizeof order.key);
    if (rc >= 0)
        memcpy(results, order.results, shards * sizeof *results);
    else if (!atomic_exchange(&reported, true))
        bh_log_warning("the kernel module cannot store a chunk: %s; such chunks go through the "
                       "daemon, which is slower",
                       g_strerror(-rc));
    return rc;
}

static int store(void *context, const struct bh_outer_part *part, int *results)
{
    struct bh_kernel_route routes[BH_STRIPE_MAX_SHARDS];
    uint32_t shards = (uint32_t)part->geometry->data_shards + part->geometry->parity_shards;
    bool routed = true;
    for (uint32_t shard = 0; shard < shards; shard++) {
        int rc = bh_kernel_route_write(part->view, part->geometry, shard, &routes[shard]);
        results[shard] = rc ?: -ECANCELED;
        routed &= rc == 0;
    }
    int rc = routed ? send_shards(context, part, routes, shards, results) : 0;
    sodium_memzero(routes, shards * sizeof *routes);
    return rc;
}

static void release(void *context, uint32_t buffer)
{
    int rc = command(context, BH_KERNEL_RELEASE, &buffer);
    if (rc < 0)
        bh_log_error("the kernel module cannot release a buffer: %s", g_strerror(-rc));
}

struct bh_outer_store bh_kernel_outer_store(int device_fd)
{
    return (struct bh_outer_store){
        .context = GINT_TO_POINTER(device_fd),
        .max_parity_shards = BH_KERNEL_MAX_PARITY,
        .take = take,
        .move = move,
        .fetch = fetch,
        .store = store,
        .release = release,
    };
}
