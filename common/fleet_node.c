#include "common/fleet_node.h"

#include "common/address.h"
#include "common/log.h"

#include <inttypes.h>
#include <stdatomic.h>

#define MAX_DOUBLINGS 3
#define PACE_MEMORY 4 /* times retry_ms; so a node that lags is tried again that often */

struct bh_fleet_node {
    uint64_t id;
    char *address;
    char *rdma_addresses;
    struct bh_dialer *dialer;
    const struct bh_fleet_timing *timing;
    _Atomic uint64_t answered_ms; /* 0 for never */
    _Atomic uint64_t timed_ms;
    _Atomic uint64_t pace_us; /* a moving average; a lost update does no harm */
    _Atomic uint64_t holds_until_ms;
    _Atomic uint64_t failures;
    _Atomic uint64_t hedges;

    GMutex lock; /* for all below; the atomics may be read without it */
    _Atomic enum bh_fleet_node_state state;
    _Atomic uint32_t strikes; /* setbacks since its last answer */
    bool hinted_up;
    bool reported; /* the log says that it is down */
    uint64_t probe_at_ms;
    bool probing;          /* a thread is at work on the probe, without the lock */
    struct bh_link *probe; /* NULL while that thread has it */
    uint64_t probe_started_ms;
};

struct bh_fleet_node *bh_fleet_node_new(const Bh__MapNode *source, struct bh_fabric *fabric,
                                        const struct bh_fleet_timing *timing)
{
    struct bh_fleet_node *node = g_atomic_rc_box_new0(struct bh_fleet_node);
    node->id = source->id;
    node->address = g_strdup(source->address);
    node->rdma_addresses = g_strdup(source->rdma_addresses);
    node->dialer = bh_dialer_new(fabric, node->id, node->address, node->rdma_addresses);
    node->timing = timing;
    node->hinted_up = true;
    g_mutex_init(&node->lock);
    return node;
}

struct bh_fleet_node *bh_fleet_node_ref(struct bh_fleet_node *node)
{
    return g_atomic_rc_box_acquire(node);
}

static void clear_node(void *data)
{
    struct bh_fleet_node *node = data;
    bh_link_discard(node->probe);
    g_mutex_clear(&node->lock);
    bh_dialer_free(node->dialer);
    g_free(node->address);
    g_free(node->rdma_addresses);
}

void bh_fleet_node_unref(struct bh_fleet_node *node)
{
    g_atomic_rc_box_release_full(node, clear_node);
}

bool bh_fleet_node_is_at(const struct bh_fleet_node *node, const Bh__MapNode *source)
{
    return g_str_equal(node->address, source->address) &&
           g_str_equal(node->rdma_addresses, source->rdma_addresses);
}

struct bh_dialer *bh_fleet_node_dialer(const struct bh_fleet_node *node)
{
    return node->dialer;
}

uint64_t bh_fleet_node_unheard_ms(const struct bh_fleet_node *node, uint64_t now_ms)
{
    uint64_t answered_ms = node->answered_ms;
    return answered_ms ? now_ms - MIN(now_ms, answered_ms) : UINT64_MAX;
}

uint32_t bh_fleet_node_pace_ms(const struct bh_fleet_node *node, uint64_t now_ms)
{
    uint64_t timed_ms = node->timed_ms;
    if (!timed_ms || now_ms > timed_ms + (uint64_t)PACE_MEMORY * node->timing->retry_ms)
        return UINT32_MAX;
    return (uint32_t)(node->pace_us / 1000);
}

void bh_fleet_node_timed(struct bh_fleet_node *node, uint64_t took_ms, uint64_t now_ms)
{
    bool fresh = bh_fleet_node_pace_ms(node, now_ms) == UINT32_MAX;
    uint64_t pace_us = fresh ? took_ms * 1000 : (3 * node->pace_us + took_ms * 1000) / 4;
    atomic_store_explicit(&node->pace_us, pace_us, memory_order_relaxed);
    atomic_store_explicit(&node->timed_ms, now_ms, memory_order_relaxed);
}

void bh_fleet_node_held(struct bh_fleet_node *node, uint64_t now_ms)
{
    atomic_store_explicit(&node->holds_until_ms, now_ms + BH_WIRE_HELD_MS, memory_order_relaxed);
}

bool bh_fleet_node_is_holding(const struct bh_fleet_node *node, uint64_t now_ms)
{
    return now_ms < node->holds_until_ms;
}

void bh_fleet_node_hedged(struct bh_fleet_node *node)
{
    node->hedges++;
}

void bh_fleet_node_count(const struct bh_fleet_node *node, struct bh_fleet_node_counts *counts)
{
    *counts = (struct bh_fleet_node_counts){
        .node = node->id, .state = node->state, .failures = node->failures, .hedges = node->hedges};
}

static void set_up(struct bh_fleet_node *node)
{
    node->state = BH_FLEET_NODE_UP;
    bh_link_discard(g_steal_pointer(&node->probe));
}

/* A node that says hello and then fails again, as with a hung disk, is avoided for longer. */
static void set_back(struct bh_fleet_node *node, enum bh_fleet_node_state state, uint64_t base_ms,
                     uint64_t now_ms)
{
    uint32_t strikes = node->strikes;
    node->state = state;
    node->probe_at_ms = now_ms + (base_ms << MIN(strikes, MAX_DOUBLINGS));
    node->strikes = MIN(strikes + 1, MAX_DOUBLINGS);
    bh_link_discard(g_steal_pointer(&node->probe));
}

static void report_down(struct bh_fleet_node *node, const char *cause)
{
    if (!node->reported)
        bh_log_warning("storage node %" PRIu64 " at %s is out of reach: %s; check its "
                       "bulkhead-server and the network",
                       node->id, node->address, cause);
    node->reported = true;
    node->strikes = MAX(node->strikes, 1U);
}

void bh_fleet_node_answered(struct bh_fleet_node *node, uint64_t now_ms)
{
    atomic_store_explicit(&node->answered_ms, now_ms, memory_order_relaxed);
    if (node->state == BH_FLEET_NODE_UP && !node->strikes)
        return;
    g_mutex_lock(&node->lock);
    if (node->reported)
        bh_log_info("storage node %" PRIu64 " at %s answers again", node->id, node->address);
    node->reported = false;
    node->strikes = 0;
    set_up(node);
    g_mutex_unlock(&node->lock);
}

void bh_fleet_node_stalled(struct bh_fleet_node *node, uint64_t now_ms)
{
    g_mutex_lock(&node->lock);
    if (node->state == BH_FLEET_NODE_UP)
        set_back(node, BH_FLEET_NODE_SLOW, node->timing->retry_ms, now_ms);
    g_mutex_unlock(&node->lock);
}

void bh_fleet_node_failed(struct bh_fleet_node *node, int code, const char *cause, uint64_t now_ms)
{
    /* The dearer a failure was to find, the longer until the node gets another chance. */
    uint32_t base_ms = code == -ETIMEDOUT ? node->timing->silence_ms : node->timing->retry_ms;
    node->failures++;
    g_mutex_lock(&node->lock);
    if (node->state != BH_FLEET_NODE_DOWN)
        set_back(node, BH_FLEET_NODE_DOWN, base_ms, now_ms);
    report_down(node, cause);
    g_mutex_unlock(&node->lock);
}

void bh_fleet_node_hint(struct bh_fleet_node *node, bool up, uint64_t now_ms)
{
    g_mutex_lock(&node->lock);
    if (up && !node->hinted_up) {
        set_up(node);
    } else if (!up && node->hinted_up && node->state != BH_FLEET_NODE_DOWN &&
               bh_fleet_node_unheard_ms(node, now_ms) >= node->timing->retry_ms) {
        node->state = BH_FLEET_NODE_DOWN;
        node->probe_at_ms = now_ms;
    }
    node->hinted_up = up;
    g_mutex_unlock(&node->lock);
}

/* Called with the lock, which it drops meanwhile: resolving a name can take long. */
static void advance_probe(struct bh_fleet_node *node, uint64_t now_ms)
{
    struct bh_link *probe = g_steal_pointer(&node->probe);
    bool fresh = !probe;
    if (fresh)
        node->probe_started_ms = now_ms;
    node->probing = true;
    g_mutex_unlock(&node->lock);

    struct bh_error error;
    int rc = fresh ? bh_dialer_connect(node->dialer, NULL, &probe, &error) : 0;
    if (!rc)
        rc = bh_dialer_probe(node->dialer, probe, fresh, &error);
    bool detours = rc && probe && bh_dialer_has_detour(node->dialer, probe);

    g_mutex_lock(&node->lock);
    node->probing = false;
    node->probe = probe;
    if (node->state == BH_FLEET_NODE_UP || (!rc && probe->greeted)) {
        set_up(node);
    } else if (detours) {
        bh_link_discard(g_steal_pointer(&node->probe));
    } else if (bh_address_lacks_descriptors(rc)) {
        bh_link_discard(g_steal_pointer(&node->probe));
        node->probe_at_ms = now_ms + node->timing->retry_ms;
    } else if (rc || now_ms >= node->probe_started_ms + node->timing->silence_ms) {
        bh_link_discard(g_steal_pointer(&node->probe));
        node->state = BH_FLEET_NODE_DOWN;
        node->probe_at_ms = now_ms + node->timing->retry_ms;
        report_down(node, rc ? error.text : "it does not answer");
    }
}

enum bh_fleet_node_state bh_fleet_node_check(struct bh_fleet_node *node, uint64_t now_ms)
{
    if (node->state == BH_FLEET_NODE_UP)
        return BH_FLEET_NODE_UP;
    g_mutex_lock(&node->lock);
    if (node->state != BH_FLEET_NODE_UP && !node->probing && now_ms >= node->probe_at_ms) {
        /* A probe costs a system call, and a caller may ask once for each group. */
        node->probe_at_ms = now_ms + 1;
        advance_probe(node, now_ms);
    }
    enum bh_fleet_node_state state = node->state;
    g_mutex_unlock(&node->lock);
    return state;
}
