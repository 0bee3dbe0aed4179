/* Carries out a planned read: gathers its bytes from memory, spans and targets, and decrypts them.
 */
#pragma once

#include "client/core/chunk.h"
#include "client/core/spans.h"

/* Bytes of a chunk that is not yet stored. */
struct bh_staged_bytes {
    uint64_t offset;
    size_t length;
    const uint8_t *plaintext;
    struct bh_chunk *chunk; /* borrowed from */
};

/* The stretches and the staged bytes together cover the file from `offset` on, with no gap. */
struct bh_gathering {
    uint64_t offset;
    GArray *stretches;
    GArray *staged; /* may be NULL */
    bool streaming; /* read-ahead may have fetched them */
    bh_deliver_fn *deliver;
    void *context;
};

/* All three are called without the lock. The first must be undone even if it fails. */
int bh_readers_init(struct bh_client *client);
void bh_readers_destroy(struct bh_client *client);

/*
 * Keeps trying while nodes are out of reach, up to the read timeout, and then fails with
 * -ETIMEDOUT. -EIO means that a chunk is gone or damaged.
 */
int bh_gather(struct bh_client *client, struct bh_caller *caller,
              const struct bh_gathering *gathering);
