/*
 * Read-ahead. A span is the ciphertext of one extent within one aligned MiB of its chunk. Chunks
 * never change, so spans need no lease.
 */
#pragma once

#include "client/core/inode.h"

struct bh_span_key {
    uint64_t chunk;
    uint32_t first_unit; /* within that stored chunk */
    uint32_t unit_count;
};

struct bh_span {
    struct bh_span_key key;
    struct bh_geometry geometry;
    uint8_t *units;
    uint64_t used_ms;
    uint32_t users;
    struct bh_span *next; /* while loading: the one after it in its chunk, if they load together */
    bool loading;
    bool failed;
    GQueue *queue; /* the one that `link` is in */
    GList link;
};

void bh_spans_init(struct bh_client *client);
/* Called without the lock, once the client is stopping. */
void bh_spans_destroy(struct bh_client *client);

/* The span of a stored extent that holds the chunk's plaintext byte at `position`. */
struct bh_span_key bh_span_key(const struct bh_client *client, const struct bh_extent *extent,
                               uint32_t position);

/* Starts loading the spans of a range, as far as its extents are known and buffers are free. */
void bh_spans_prefetch(struct bh_inode *inode, uint64_t offset, uint64_t end);

/* NULL unless it is loaded or on its way. Give it back, saying if its last unit was read. */
struct bh_span *bh_span_take(struct bh_client *client, struct bh_span_key key);
void bh_span_give_back(struct bh_client *client, struct bh_span *span, bool spent);
