/* What reading and writing need of the fleet that stripe.h declares. Any thread. */
#pragma once

#include "common/lane.h"

/* Enough to rebuild a whole shard of a 4+2 stripe in one piece. */
#define BH_SCRATCH_UNITS (5 * BH_SHARD_MAX_UNITS)

/* Only before the fleet's first map. */
void bh_fleet_set_timing(struct bh_fleet *fleet, const struct bh_fleet_timing *timing);
const struct bh_fleet_timing *bh_fleet_timing(const struct bh_fleet *fleet);

struct bh_throttle *bh_fleet_throttle(struct bh_fleet *fleet);
/* So many units of data have been read or stored. */
void bh_fleet_note_passed(struct bh_fleet *fleet, uint32_t units);

/* For bh_fleet_map_unref. NULL before the first map. */
struct bh_fleet_map *bh_fleet_get_map(struct bh_fleet *fleet);

/* The map and the capability of one moment, for those who send without a lane. */
struct bh_fleet_view {
    struct bh_fleet_map *map;
    struct bh_fleet_capability capability;
};

/* -EAGAIN before the first map and capability. Otherwise it must be closed. */
int bh_fleet_open_view(struct bh_fleet *fleet, struct bh_fleet_view *view);
void bh_fleet_close_view(struct bh_fleet_view *view);

/* Returns once the map, which it must have, is later than `stale_epoch`, or the time is up. */
void bh_fleet_await_map(struct bh_fleet *fleet, uint64_t stale_epoch, uint32_t timeout_ms);

/* Waits while all lanes are in use. -EAGAIN before the first map and capability, or -EINTR. */
int bh_fleet_take_lane(struct bh_fleet *fleet, const struct bh_cancel *cancel,
                       struct bh_lane **lane);
/*
 * For a lane that is not the fleet's: gives it the newest map and capability. A `busy` one has
 * transfers in flight and keeps its map. Returns false if it then lacks the newest, or there is
 * none.
 */
bool bh_fleet_update_lane(struct bh_fleet *fleet, struct bh_lane *lane, bool busy);
/* Ends the lane's call, as bh_lane_end. */
void bh_fleet_return_lane(struct bh_fleet *fleet, struct bh_lane *lane);

/* BH_SCRATCH_UNITS units. The holder of a lane may take one. */
uint8_t *bh_fleet_take_scratch(struct bh_fleet *fleet);
void bh_fleet_return_scratch(struct bh_fleet *fleet, uint8_t *scratch);

/* Logs it, unless it has been logged lately. */
void bh_fleet_report_damage(struct bh_fleet *fleet, uint64_t chunk, uint32_t shard,
                            uint64_t target);

/* The units in each shard, padding included. */
static inline uint32_t bh_geometry_shard_units(const struct bh_geometry *geometry)
{
    return (geometry->units + geometry->data_shards - 1) / geometry->data_shards;
}
