/*
 * Gathers writes into chunks. A file that streams gets chunks of its own; short runs from all files
 * share one, each run starting in a fresh unit. A closed chunk goes to a sealer.
 * While QoS holds the client back, writers wait once the fleet's allowance is unstored, so that a
 * recall, a snapshot or an unmount has little to wait for.
 */
#pragma once

#include "client/core/inode.h"

/* The part of a chunk that exists only on the host that writes it. */
struct bh_staging {
    struct bh_chunk *chunk; /* holds a reference */
    uint8_t *plaintext;     /* NULL once the chunk is stored or lost, and nobody is reading */
    bool outer; /* the bytes are in the outer store instead, in the buffer of the same number */
    uint8_t salt[BH_SALT_BYTES];
    uint32_t used_bytes; /* to the end of the last run */
    uint32_t writers;
    uint32_t readers;
    uint32_t unnamed; /* changes in the journal that no commit has taken yet */
    uint64_t first_change;
    uint64_t lowest_id; /* 0 unless among the stager's `numbered` */
    uint64_t evictions; /* the session's count when it was opened */
    GList link;         /* in `open`, and later in `numbered` */
};

/* Must be undone even if it fails. */
int bh_stager_init(struct bh_client *client);
/* Called without the lock, once the client is stopping. */
void bh_stager_stop(struct bh_client *client);
void bh_stager_destroy(struct bh_client *client);

/* Bytes to be written: at `data`, or if that is NULL, in one of the outer store's calls. */
struct bh_source {
    const uint8_t *data;
    uint64_t call;
    size_t skip_bytes;
};

/*
 * Finds room for up to extent->length bytes at extent->offset, and completes `extent`, perhaps
 * shorter. The caller fills it, logs the write if that worked, and calls bh_staging_written.
 */
int bh_staging_claim(struct bh_inode *inode, struct bh_caller *caller,
                     const struct bh_source *source, struct bh_extent *extent);
/* Needs no lock. Fails only for the bytes of a call. */
int bh_staging_fill(struct bh_client *client, const struct bh_source *source,
                    const struct bh_extent *extent);
void bh_staging_written(struct bh_client *client, struct bh_chunk *chunk);

/* The chunk's plaintext, if it is still here, for bh_staging_read and then to be given back. */
const uint8_t *bh_staging_borrow(struct bh_chunk *chunk);
/* Needs no lock. `from` lies in what was borrowed. */
int bh_staging_read(struct bh_client *client, const struct bh_chunk *chunk, const uint8_t *from,
                    void *to, size_t length);
void bh_staging_give_back(struct bh_client *client, struct bh_chunk *chunk);

/* For the journal: a change names the chunk; a commit has taken such a change. */
void bh_staging_logged(struct bh_chunk *chunk, uint64_t number);
void bh_staging_named(struct bh_client *client, struct bh_chunk *chunk);
/* No later commit names a chunk below this. */
uint64_t bh_staging_lowest_open_id(const struct bh_client *client);

/* Closes the chunks that hold changes up to this number. */
void bh_staging_close_through(struct bh_client *client, uint64_t number);
void bh_staging_end_stream(struct bh_inode *inode);
/* After an eviction, and once the journal is dropped. */
void bh_staging_void_all(struct bh_client *client);

/* For the sealer: gives an attempt its id; ends the chunk as stored or lost. */
uint64_t bh_staging_next_id(struct bh_client *client, struct bh_staging *staging);
void bh_staging_sealed(struct bh_client *client, struct bh_chunk *chunk, enum bh_chunk_state state);
/* Needs no lock. The number of the outer store's buffer. */
uint32_t bh_staging_buffer(const struct bh_client *client, const struct bh_staging *staging);
