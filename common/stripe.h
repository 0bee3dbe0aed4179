/*
 * Whole chunks to a StorageSet, and ranges of them back. Everything here is ciphertext.
 * Any thread may call; it does the I/O itself and returns when nothing more can touch its buffers.
 * Only bh_stripe_reader differs. A call waits for as long as nodes say that QoS holds it back.
 */
#pragma once

#include "common/fabric.h"
#include "proto/storage.pb-c.h"
#include "proto/wire.h"

#include <glib.h>
#include <stdbool.h>

#define BH_CHUNK_MAX_UNITS 1024U
/* Below this, one more shard costs more in requests and syncs than it saves in parity. */
#define BH_SHARD_MIN_UNITS 8U

/* How many data shards a chunk is written with, where it can have `most`. */
static inline uint32_t bh_stripe_data_shards(uint32_t units, uint32_t most)
{
    return MIN((units + BH_SHARD_MIN_UNITS - 1) / BH_SHARD_MIN_UNITS, most);
}

/* One family's way to its StorageSet: the map, a capability, connections and nodes' health. */
struct bh_fleet;

/* For repair: each call is for the family of the capability that was set last. */
#define BH_FLEET_ANY_FAMILY UINT64_MAX

struct bh_fleet *bh_fleet_new(uint64_t family, struct bh_fabric *fabric);
void bh_fleet_free(struct bh_fleet *fleet);
/* Both copy their argument, and refuse a malformed one with -EPROTO. */
int bh_fleet_set_map(struct bh_fleet *fleet, const Bh__StorageMap *map);
int bh_fleet_set_capability(struct bh_fleet *fleet, const Bh__Capability *capability);

/*
 * How many bytes are worth queueing up, to be written or read ahead. UINT64_MAX unless QoS has held
 * this client back, and then what the nodes have let through in the last second and a half.
 */
uint64_t bh_fleet_allowance_bytes(struct bh_fleet *fleet);
/* For notices of BH_WIRE_HELD that reach a courier. */
void bh_fleet_note_held(struct bh_fleet *fleet);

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

/* Someone else's way to the nodes, who also has the chunk's units and adds the parity. */
struct bh_fleet_view;

struct bh_stripe_courier {
    /*
     * Sets each shard's result to an enum bh_wire_status or a negative errno, which is -ECANCELED
     * if it was not sent. Fails only if the fault is its own.
     */
    int (*send)(void *context, const struct bh_fleet_view *view, const struct bh_geometry *geometry,
                uint32_t silence_ms, int results[BH_STRIPE_MAX_SHARDS]);
    void *context;
};

/* As bh_stripe_write, and the fleet learns as much. -ECOMM if the courier failed. */
int bh_stripe_write_by(struct bh_fleet *fleet, struct bh_geometry *geometry,
                       const struct bh_stripe_courier *courier);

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

/*
 * Reads as bh_stripe_read does, but takes ranges while others are in flight, and each ends on its
 * own. It has connections of its own, and follows the fleet's map and capability. One thread uses
 * it at a time, and it moves only during a call. A range that takes several times the longest hedge
 * delay, without being held back, fails with -EAGAIN.
 */
struct bh_stripe_reader;

struct bh_stripe_task {
    struct bh_stripe_range range;
    int result; /* as of bh_stripe_read, once it has come back */

    /* Private. */
    GList link;
    uint32_t cursor;
    uint32_t holds; /* its unsettled jobs, and one more until all are started */
};

struct bh_stripe_reader *bh_stripe_reader_new(struct bh_fleet *fleet);
/* Forgets the tasks that have not come back. Nothing touches them again. */
void bh_stripe_reader_free(struct bh_stripe_reader *reader);

/* The task, its geometry and its buffers are the reader's until it comes back. */
void bh_stripe_reader_add(struct bh_stripe_reader *reader, struct bh_stripe_task *task);
/* Sends the requests of the tasks that were added, without waiting. */
void bh_stripe_reader_send(struct bh_stripe_reader *reader);
/*
 * Sends, and then waits for one round of replies: briefly, for at most `timeout_ms`, and not while
 * `wake_fd`, which may be -1, is readable.
 */
void bh_stripe_reader_poll(struct bh_stripe_reader *reader, int wake_fd, uint32_t timeout_ms);
/* The next task that has ended, or NULL. */
struct bh_stripe_task *bh_stripe_reader_next(struct bh_stripe_reader *reader);
