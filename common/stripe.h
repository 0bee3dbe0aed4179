/*
 * Whole chunks to a StorageSet, and ranges of them back. Everything here is ciphertext.
 * Any thread may call; it does the I/O itself and returns when nothing more can touch its buffers.
 */
#pragma once

#include "proto/storage.pb-c.h"
#include "proto/wire.h"

#include <stdbool.h>

#define BH_CHUNK_MAX_UNITS 1024U

/* One family's way to its StorageSet: the map, a capability, connections and nodes' health. */
struct bh_fleet;

/* For repair: each call is for the family of the capability that was set last. */
#define BH_FLEET_ANY_FAMILY UINT64_MAX

struct bh_fleet *bh_fleet_new(uint64_t family);
void bh_fleet_free(struct bh_fleet *fleet);
/* Both copy their argument, and refuse a malformed one with -EPROTO. */
int bh_fleet_set_map(struct bh_fleet *fleet, const Bh__StorageMap *map);
int bh_fleet_set_capability(struct bh_fleet *fleet, const Bh__Capability *capability);

/* Bh__Chunk, flat. */
struct bh_geometry {
    uint64_t chunk;
    uint32_t group;
    uint32_t units;
    uint8_t data_shards;
    uint8_t parity_shards;
    uint8_t slots[BH_STRIPE_MAX_SHARDS];
};

/* -EPROTO unless the shards have distinct slots, a safe code and a legal length. */
int bh_geometry_from_proto(struct bh_geometry *geometry, const Bh__Chunk *chunk);
/* `chunk` borrows the geometry's slots. */
void bh_geometry_to_proto(struct bh_geometry *geometry, Bh__Chunk *chunk);

/* Asked about ten times a second during a wait. True ends the call with -EINTR. */
struct bh_cancel {
    bool (*wanted)(void *context);
    void *context;
};

/* The most units that a chunk can have on the nodes now up; at least BH_SHARD_MAX_UNITS. */
uint32_t bh_stripe_max_units(struct bh_fleet *fleet);

/* The size of a buffer that holds any chunk of this StorageSet with its padding and parity. */
size_t bh_stripe_buffer_bytes(struct bh_fleet *fleet);

/*
 * One attempt to store the first geometry->units units of `buffer` as geometry->chunk, with all
 * parities. Chooses the rest of the geometry. Leaves those units unchanged and overwrites what
 * follows them. After a failure the id is spent, and the next attempt avoids the nodes that failed.
 *   -EAGAIN  a node failed, too few are up, or the map is stale
 *   -E2BIG   too long for the stripe that is left: write pieces of bh_stripe_max_units
 *   -ENOSPC  too few targets have room
 */
int bh_stripe_write(struct bh_fleet *fleet, struct bh_geometry *geometry, void *buffer,
                    const struct bh_cancel *cancel);

struct bh_stripe_range {
    const struct bh_geometry *geometry;
    uint32_t first_unit; /* within the chunk */
    uint32_t unit_count;
    void *units;
    /* Or a buffer for each shard, if the range starts where a shard does. */
    void *const *shards;
};

/*
 * One attempt to read all the ranges at once, checked, decoding around shards that are bad,
 * missing or slow.
 *   -EAGAIN  too few shards for now: a node is out of reach, or the map or capability is stale
 *   -EIO     too few shards for good: the chunk is deleted, or damaged beyond its parity
 */
int bh_stripe_read(struct bh_fleet *fleet, const struct bh_stripe_range *ranges, size_t count,
                   const struct bh_cancel *cancel);

/*
 * The same for repair. Units are numbered on through the padding and the parity shards, and a range
 * lies within one shard. Target `absent`, unless 0, is known to have none of those shards.
 */
int bh_stripe_read_shards(struct bh_fleet *fleet, const struct bh_stripe_range *ranges,
                          size_t count, uint64_t absent, const struct bh_cancel *cancel);
