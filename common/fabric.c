#include "common/fabric.h"

#include "common/clock.h"
#include "common/log.h"
#include "common/rdma/stock.h"

#include <inttypes.h>
#include <stdatomic.h>

/* For the queues, and for the slabs by which the stock may exceed its limit. */
#define LOCKED_SPARE_BYTES (64 * BH_MIB)
#define EXAMINE_GAP_MS 10000

const char *const bh_transport_names[] = {"auto", "rdma", "tcp", NULL};

struct bh_fabric {
    struct bh_fabric_settings settings;
    struct bh_rdma_stock *stock;
    atomic_uint announced; /* a bit for each kind of news */

    GMutex lock;            /* for these two */
    uint64_t examine_at_ms; /* UINT64_MAX once the answer is final */
    GArray *interfaces;
};

uint64_t bh_fabric_locked_bytes(const struct bh_fabric_settings *settings)
{
    return settings->memory_bytes + LOCKED_SPARE_BYTES;
}

static int examine(struct bh_fabric *fabric, struct bh_error *error)
{
    int rc = bh_rdma_interfaces(&fabric->interfaces, error);
    if (rc == 0)
        rc = bh_rdma_check_pinning(bh_fabric_locked_bytes(&fabric->settings), error);
    if (rc < 0)
        g_clear_pointer(&fabric->interfaces, g_array_unref);
    bool final = rc == 0 || rc == -ENODEV || rc == -ENOTSUP;
    fabric->examine_at_ms = final ? UINT64_MAX : bh_now_ms() + EXAMINE_GAP_MS;
    return rc;
}

int bh_fabric_new(const struct bh_fabric_settings *settings, bool announces,
                  struct bh_fabric **fabric, struct bh_error *error)
{
    struct bh_fabric *made = g_atomic_rc_box_new0(struct bh_fabric);
    made->settings = *settings;
    made->stock = bh_rdma_stock_new(settings->memory_bytes);
    made->announced = announces ? 0 : UINT_MAX;
    made->examine_at_ms = settings->transport.index == BH_TRANSPORT_TCP ? UINT64_MAX : 0;
    g_mutex_init(&made->lock);
    int rc = settings->transport.index == BH_TRANSPORT_RDMA ? examine(made, error) : 0;
    if (rc < 0) {
        bh_fabric_unref(made);
        return rc;
    }
    if (announces && settings->transport.index == BH_TRANSPORT_TCP)
        bh_log_info("shards move over TCP, as the config file says");
    *fabric = made;
    return 0;
}

struct bh_fabric *bh_fabric_ref(struct bh_fabric *fabric)
{
    return fabric ? g_atomic_rc_box_acquire(fabric) : NULL;
}

static void clear_fabric(void *data)
{
    struct bh_fabric *fabric = data;
    bh_rdma_stock_free(fabric->stock);
    g_clear_pointer(&fabric->interfaces, g_array_unref);
    g_mutex_clear(&fabric->lock);
}

void bh_fabric_unref(struct bh_fabric *fabric)
{
    if (fabric)
        g_atomic_rc_box_release_full(fabric, clear_fabric);
}

const struct bh_fabric_settings *bh_fabric_settings(const struct bh_fabric *fabric)
{
    static const struct bh_fabric_settings plain = {{bh_transport_names, BH_TRANSPORT_TCP}, 0, 0};
    return fabric ? &fabric->settings : &plain;
}

struct bh_rdma_stock *bh_fabric_stock(const struct bh_fabric *fabric)
{
    return fabric->stock;
}

const GArray *bh_fabric_interfaces(struct bh_fabric *fabric, uint64_t *retry_at_ms)
{
    if (!fabric)
        return NULL;
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&fabric->lock);
    struct bh_error cause;
    bool first = !fabric->examine_at_ms;
    if (bh_now_ms() >= fabric->examine_at_ms && examine(fabric, &cause) < 0 && first)
        bh_log_warning("shards move over TCP, though storage nodes offer RDMA: %s", cause.text);
    *retry_at_ms = fabric->examine_at_ms;
    return fabric->interfaces;
}

void bh_fabric_announce(struct bh_fabric *fabric, enum bh_fabric_news news, uint64_t node)
{
    if (bh_fabric_settings(fabric)->transport.index == BH_TRANSPORT_TCP ||
        atomic_fetch_or(&fabric->announced, 1U << news) & 1U << news)
        return;
    if (news == BH_FABRIC_USES_RDMA)
        bh_log_info("shards move over RDMA");
    else
        bh_log_info("shards move over TCP to storage nodes that offer no RDMA, such as node "
                    "%" PRIu64,
                    node);
}
