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
    GArray *staged;    /* may be NULL */
    bool streaming;    /* read-ahead may have fetched them */
    bool confirmed;    /* by the MDS, after a failure: silent nodes are worth waiting for */
    uint64_t began_ms; /* set by bh_gather, once it has had its turn */
    bh_deliver_fn *deliver;
    void *context;
};

/* All three are called without the lock. The first must be undone even if it fails. */
int bh_readers_init(struct bh_client *client);
void bh_readers_destroy(struct bh_client *client);

/*
 * One attempt. -EAGAIN means that too few shards are within reach, and -EIO that a chunk is gone or
 * damaged. Either may only mean that the bytes have moved.
 */
int bh_gather(struct bh_client *client, struct bh_caller *caller, struct bh_gathering *gathering);

/*
 * Whether a read that has failed since `began_ms` has used up the read timeout. The time that it
 * spent in line, from `asked_ms` on, counts too if one that was ahead of it timed out.
 */
bool bh_gather_times_out(struct bh_client *client, uint64_t asked_ms, uint64_t began_ms);
