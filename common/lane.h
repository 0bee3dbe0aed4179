/* At most one connection to each node, with requests pipelined on it. One thread at a time. */
#pragma once

#include "common/fleet_map.h"
#include "common/stripe.h"
#include "common/throttle.h"

#define BH_CANCEL_INTERVAL_MS 100

struct bh_fleet_capability {
    struct bh_wire_capability token;
    uint8_t secret[BH_WIRE_SECRET_BYTES];
};

/* A request for a shard that still lacks its target, its units, and what the link fills. */
void bh_request_describe(struct bh_wire_request *request, enum bh_wire_op op,
                         const struct bh_wire_capability *token, uint64_t map_epoch,
                         const struct bh_geometry *geometry, uint32_t shard);

struct bh_lane;

/* Both pointers must outlive it. `slot` and `generation` are the fleet's, and only kept for it. */
struct bh_lane *bh_lane_new(const struct bh_fleet_timing *timing, struct bh_throttle *throttle,
                            uint32_t slot);
void bh_lane_free(struct bh_lane *lane);
uint32_t bh_lane_slot(const struct bh_lane *lane);
uint64_t bh_lane_generation(const struct bh_lane *lane);

/* With another map, only between calls. Takes over the reference to `map`, and keeps the
 * connections that still fit. */
void bh_lane_update(struct bh_lane *lane, uint64_t generation, struct bh_fleet_map *map,
                    const struct bh_fleet_capability *capability);
/* Starts a call. */
void bh_lane_begin(struct bh_lane *lane);
/* Abandons what is unanswered. Afterwards the caller may free every transfer and buffer. */
void bh_lane_end(struct bh_lane *lane);

struct bh_fleet_map *bh_lane_map(const struct bh_lane *lane);

/* Before anything is submitted. If there is none to be had, the lane gives up all that it holds. */
bool bh_lane_secure_descriptor(struct bh_lane *lane, const struct bh_fleet_target *target);
/* Sets up `transfer` for some units of one shard. A WRITE still needs checksums and table_crc. */
void bh_lane_prepare(const struct bh_lane *lane, struct bh_transfer *transfer, enum bh_wire_op op,
                     const struct bh_geometry *geometry, uint32_t shard, uint32_t first_unit,
                     uint32_t unit_count, void *units);
/* The target is one of the lane's map, and not lost. Failures come back through bh_lane_next. */
void bh_lane_submit(struct bh_lane *lane, const struct bh_fleet_target *target,
                    struct bh_transfer *transfer);

/*
 * Does I/O until a transfer is finished, or briefly if none is. Tells the nodes' health what it
 * sees. Fails only with -EINTR; `cancel` may be NULL.
 */
int bh_lane_wait(struct bh_lane *lane, const struct bh_cancel *cancel);
/* Sends what is queued, without waiting. */
void bh_lane_send(struct bh_lane *lane);
/* One round of bh_lane_wait, which also ends after `timeout_ms`, or once `wake_fd` is readable. */
void bh_lane_poll(struct bh_lane *lane, int wake_fd, uint32_t timeout_ms);
/* The next finished transfer, or NULL. */
struct bh_transfer *bh_lane_next(struct bh_lane *lane);

/* Whether the target's node keeps this lane waiting for QoS. Such time counts in nothing below. */
bool bh_lane_held(const struct bh_lane *lane, const struct bh_fleet_target *target);
/* Whether the target's node has kept this lane waiting for long enough to try another way. */
bool bh_lane_stalled(const struct bh_lane *lane, const struct bh_fleet_target *target);
/* Whether its node's reads have lately taken far longer than those of most others. */
bool bh_lane_lagging(const struct bh_lane *lane, const struct bh_fleet_target *target);
/* For how long its node has kept this lane waiting, while answering no other. */
uint64_t bh_lane_silent_ms(const struct bh_lane *lane, const struct bh_fleet_target *target);
/* Counts the node down. All transfers to it finish with -ETIMEDOUT. */
void bh_lane_give_up(struct bh_lane *lane, const struct bh_fleet_target *target);
/* Closes the connection to the target's node. All transfers on it finish with -ECANCELED. */
void bh_lane_abandon(struct bh_lane *lane, const struct bh_fleet_target *target);
