/* Carries out a read: gathers its pieces from memory, spans and targets, and decrypts them. */
#pragma once

#include "client/core/spans.h"

/* A stretch of a read that has one source. */
struct bh_read_piece {
    struct bh_extent extent; /* holds a reference to its chunk; within one span if stored */
    const uint8_t *staged;   /* the chunk's plaintext, borrowed */
    struct bh_span *span;    /* taken */
};

void bh_readers_init(struct bh_client *client);
void bh_readers_destroy(struct bh_client *client);

/*
 * `pieces` follow each other in the file. Keeps trying while nodes are out of reach, up to the
 * read timeout, and then fails with -ETIMEDOUT. -EIO means that a chunk is gone or damaged.
 */
int bh_gather(struct bh_client *client, struct bh_caller *caller, GArray *pieces,
              bh_deliver_fn *deliver, void *context);
