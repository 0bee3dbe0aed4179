#include "common/fleet.h"

#include "common/clock.h"
#include "common/fleet_counts.h"
#include "common/log.h"
#include "common/slots.h"

#include <endian.h>
#include <inttypes.h>
#include <sodium.h>
#include <string.h>

#define MAX_LANES 64
#define MAX_IDLE_SCRATCH 8
#define MAX_DAMAGE_REPORTS 256 /* in each period */
#define DAMAGE_PERIOD_MS (3600 * 1000)

struct damage {
    uint64_t chunk;
    uint32_t shard;
};

struct bh_fleet {
    uint64_t family;
    struct bh_fabric *fabric;
    struct bh_fleet_timing timing;
    struct bh_throttle throttle;

    struct bh_slots *lane_slots;
    struct bh_lane *lanes[MAX_LANES]; /* each is its slot's holder's; NULL until first used */
    _Atomic uint64_t generation;      /* rises with each map and capability, once it has both */

    GMutex lock; /* for all below */
    struct bh_fleet_map *map;
    GCond map_changed;
    struct bh_fleet_capability capability;
    bool has_capability;

    /* A stack, so that a light load stays on a few warm pages. */
    uint8_t *idle_scratch[MAX_IDLE_SCRATCH];
    size_t idle_scratch_count;

    struct damage reported[MAX_DAMAGE_REPORTS];
    size_t reported_count;
    uint64_t period_end_ms;
};

struct bh_fleet *bh_fleet_new(uint64_t family, struct bh_fabric *fabric)
{
    int rc = sodium_init();
    bh_assert(rc >= 0);
    struct bh_fleet *fleet = g_new0(struct bh_fleet, 1);
    fleet->family = family;
    fleet->fabric = bh_fabric_ref(fabric);
    fleet->timing = (struct bh_fleet_timing){
        .hedge_ms = 500, .silence_ms = 10000, .retry_ms = 500, .target_ms = 10000};
    bh_throttle_init(&fleet->throttle);
    g_mutex_init(&fleet->lock);
    fleet->lane_slots = bh_slots_new(MAX_LANES);
    g_cond_init(&fleet->map_changed);
    return fleet;
}

void bh_fleet_free(struct bh_fleet *fleet)
{
    if (!fleet)
        return;
    bh_slots_free(fleet->lane_slots);
    for (size_t i = 0; i < MAX_LANES; i++)
        g_clear_pointer(&fleet->lanes[i], bh_lane_free);
    for (size_t i = 0; i < fleet->idle_scratch_count; i++)
        g_aligned_free(fleet->idle_scratch[i]);
    bh_fleet_map_unref(fleet->map);
    bh_fabric_unref(fleet->fabric);

    bh_throttle_clear(&fleet->throttle);
    g_cond_clear(&fleet->map_changed);
    g_mutex_clear(&fleet->lock);
    sodium_memzero(&fleet->capability, sizeof(fleet->capability));
    g_free(fleet);
}

void bh_fleet_set_timing(struct bh_fleet *fleet, const struct bh_fleet_timing *timing)
{
    bh_assert(!fleet->map);
    fleet->timing = *timing;
}

const struct bh_fleet_timing *bh_fleet_timing(const struct bh_fleet *fleet)
{
    return &fleet->timing;
}

struct bh_throttle *bh_fleet_throttle(struct bh_fleet *fleet)
{
    return &fleet->throttle;
}

void bh_fleet_note_held(struct bh_fleet *fleet)
{
    bh_throttle_notice(&fleet->throttle, bh_now_ms());
}

void bh_fleet_note_passed(struct bh_fleet *fleet, uint32_t units)
{
    if (bh_throttle_is_on(&fleet->throttle))
        bh_throttle_pass(&fleet->throttle, (uint64_t)units * BH_UNIT_BYTES, bh_now_ms());
}

uint64_t bh_fleet_allowance_bytes(struct bh_fleet *fleet)
{
    return bh_throttle_is_on(&fleet->throttle)
               ? bh_throttle_allowance_bytes(&fleet->throttle, bh_now_ms())
               : UINT64_MAX;
}

void bh_fleet_count(struct bh_fleet *fleet, struct bh_fleet_counts *counts)
{
    struct bh_fleet_map *map = bh_fleet_get_map(fleet);
    counts->held_ms = bh_throttle_held_ms(&fleet->throttle);
    counts->node_count = map ? map->member_count : 0;
    counts->nodes = g_new(struct bh_fleet_node_counts, counts->node_count);
    for (size_t i = 0; map && i < map->member_count; i++)
        bh_fleet_node_count(map->members[i].node, &counts->nodes[i]);
    bh_fleet_map_unref(map);
}

int bh_fleet_set_map(struct bh_fleet *fleet, const Bh__StorageMap *map)
{
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&fleet->lock);
    struct bh_fleet_map *old = fleet->map;
    /* Callers have sized their buffers for the code. */
    if (old && (map->data_shards != old->data_shards || map->parity_shards != old->parity_shards))
        return -EPROTO;
    if (old && map->epoch < old->epoch)
        return 0;
    struct bh_fleet_map *copy = bh_fleet_map_new(map, old, fleet->fabric, &fleet->timing);
    if (!copy)
        return -EPROTO;

    uint64_t now_ms = bh_now_ms();
    for (size_t i = 0; i < copy->member_count; i++)
        bh_fleet_node_hint(copy->members[i].node, copy->members[i].hinted_up, now_ms);
    fleet->map = copy;
    fleet->generation += fleet->has_capability;
    bh_fleet_map_unref(old);
    g_cond_broadcast(&fleet->map_changed);
    return 0;
}

void bh_fleet_await_map(struct bh_fleet *fleet, uint64_t stale_epoch, uint32_t timeout_ms)
{
    int64_t until_us = g_get_monotonic_time() + timeout_ms * G_TIME_SPAN_MILLISECOND;
    g_mutex_lock(&fleet->lock);
    while (fleet->map->epoch <= stale_epoch &&
           g_cond_wait_until(&fleet->map_changed, &fleet->lock, until_us))
        continue;
    g_mutex_unlock(&fleet->lock);
}

struct bh_fleet_map *bh_fleet_get_map(struct bh_fleet *fleet)
{
    g_mutex_lock(&fleet->lock);
    struct bh_fleet_map *map = fleet->map ? bh_fleet_map_ref(fleet->map) : NULL;
    g_mutex_unlock(&fleet->lock);
    return map;
}

int bh_fleet_open_view(struct bh_fleet *fleet, struct bh_fleet_view *view)
{
    if (!fleet->generation)
        return -EAGAIN;
    g_mutex_lock(&fleet->lock);
    view->map = bh_fleet_map_ref(fleet->map);
    view->capability = fleet->capability;
    g_mutex_unlock(&fleet->lock);
    return 0;
}

void bh_fleet_close_view(struct bh_fleet_view *view)
{
    bh_fleet_map_unref(view->map);
    sodium_memzero(view, sizeof(*view));
}

int bh_fleet_set_capability(struct bh_fleet *fleet, const Bh__Capability *capability)
{
    struct bh_wire_capability token;
    if (capability->token.len != sizeof(token) || capability->secret.len != BH_WIRE_SECRET_BYTES)
        return -EPROTO;
    memcpy(&token, capability->token.data, sizeof(token));
    if (fleet->family != BH_FLEET_ANY_FAMILY && le64toh(token.family) != fleet->family)
        return -EPROTO;

    g_mutex_lock(&fleet->lock);
    fleet->capability.token = token;
    memcpy(fleet->capability.secret, capability->secret.data, BH_WIRE_SECRET_BYTES);
    fleet->has_capability = true;
    fleet->generation += fleet->map != NULL;
    g_mutex_unlock(&fleet->lock);
    return 0;
}

bool bh_fleet_update_lane(struct bh_fleet *fleet, struct bh_lane *lane, bool busy)
{
    if (bh_lane_generation(lane) == fleet->generation)
        return bh_lane_map(lane) != NULL;
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&fleet->lock);
    if (busy && bh_lane_map(lane) != fleet->map)
        return false;
    bh_lane_update(lane, fleet->generation, bh_fleet_map_ref(fleet->map), &fleet->capability);
    return true;
}

int bh_fleet_take_lane(struct bh_fleet *fleet, const struct bh_cancel *cancel,
                       struct bh_lane **lane)
{
    static _Thread_local uint32_t slot;
    if (!fleet->generation)
        return -EAGAIN;
    while (!bh_slots_take(fleet->lane_slots, &slot, BH_CANCEL_INTERVAL_MS))
        if (cancel && cancel->wanted(cancel->context))
            return -EINTR;
    if (!fleet->lanes[slot])
        fleet->lanes[slot] = bh_lane_new(&fleet->timing, &fleet->throttle, slot);
    *lane = fleet->lanes[slot];
    bh_fleet_update_lane(fleet, *lane, false);
    bh_lane_begin(*lane);
    return 0;
}

void bh_fleet_return_lane(struct bh_fleet *fleet, struct bh_lane *lane)
{
    bh_lane_end(lane);
    bh_slots_give(fleet->lane_slots, bh_lane_slot(lane));
}

uint8_t *bh_fleet_take_scratch(struct bh_fleet *fleet)
{
    g_mutex_lock(&fleet->lock);
    uint8_t *scratch =
        fleet->idle_scratch_count ? fleet->idle_scratch[--fleet->idle_scratch_count] : NULL;
    g_mutex_unlock(&fleet->lock);
    return scratch ? scratch : g_aligned_alloc(BH_SCRATCH_UNITS, BH_UNIT_BYTES, BH_UNIT_BYTES);
}

void bh_fleet_return_scratch(struct bh_fleet *fleet, uint8_t *scratch)
{
    g_mutex_lock(&fleet->lock);
    if (fleet->idle_scratch_count < MAX_IDLE_SCRATCH)
        fleet->idle_scratch[fleet->idle_scratch_count++] = g_steal_pointer(&scratch);
    g_mutex_unlock(&fleet->lock);
    g_aligned_free(scratch);
}

void bh_fleet_report_damage(struct bh_fleet *fleet, uint64_t chunk, uint32_t shard, uint64_t target)
{
    uint64_t now_ms = bh_now_ms();
    g_mutex_lock(&fleet->lock);
    if (now_ms >= fleet->period_end_ms) {
        fleet->period_end_ms = now_ms + DAMAGE_PERIOD_MS;
        fleet->reported_count = 0;
    }
    bool news = fleet->reported_count < MAX_DAMAGE_REPORTS;
    for (size_t i = 0; news && i < fleet->reported_count; i++)
        news = fleet->reported[i].chunk != chunk || fleet->reported[i].shard != shard;
    if (news)
        fleet->reported[fleet->reported_count++] = (struct damage){chunk, shard};
    bool last = fleet->reported_count == MAX_DAMAGE_REPORTS;
    g_mutex_unlock(&fleet->lock);

    if (news)
        bh_log_warning("shard %u of chunk %" PRIu64 " is damaged; check the drive of target "
                       "%" PRIu64 "%s",
                       shard, chunk, target, last ? " (no more such lines this hour)" : "");
}
