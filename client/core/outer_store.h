/*
 * A holder of written bytes above the core, such as the kernel module. Each write is one of its
 * calls. It can keep a chunk's plaintext in a buffer, and store that with XTS over TCP, so that the
 * bytes never enter this process. The core numbers the buffers.
 */
#pragma once

#include <stdint.h>

#define BH_OUTER_MAX_BUFFERS 1024U
/* `move` and `store` may return this in place of 0: a node has just said BH_WIRE_HELD. */
#define BH_OUTER_HELD 1

struct bh_fleet_view;
struct bh_geometry;

/* The units of a buffer that become one chunk. Each one's place in the buffer is its tweak. */
struct bh_outer_part {
    uint32_t buffer;
    uint32_t first_unit;
    const uint8_t *key; /* BH_XTS_KEY_BYTES */
    const struct bh_fleet_view *view;
    const struct bh_geometry *geometry;
    uint32_t silence_ms;
};

/* Any thread calls these, until the client has stopped. None may call the core. */
struct bh_outer_store {
    void *context;
    uint32_t max_parity_shards;
    /* From a call, to memory or to a buffer. -EINTR if the caller is gone. */
    int (*take)(void *context, uint64_t call, uint32_t skip_bytes, void *data, uint32_t length);
    int (*move)(void *context, uint64_t call, uint32_t skip_bytes, uint32_t buffer,
                uint32_t position, uint32_t length);
    /* Gives zeros where nothing was moved to. */
    int (*fetch)(void *context, uint32_t buffer, uint32_t position, void *data, uint32_t length);
    /* As a bh_stripe_courier's `send`. Leaves the buffer as it was. */
    int (*store)(void *context, const struct bh_outer_part *part, int *results);
    /* Empties the buffer, which nothing is using. Called with the client's lock. */
    void (*release)(void *context, uint32_t buffer);
};
