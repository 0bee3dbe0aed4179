/*
 * Where a file's bytes are stored, in a form that needs neither a lock nor a lease: chunks never
 * change. Any thread may call, without the client's lock.
 */
#pragma once

#include "client/core/client.h"
#include "client/crypto/cipher.h"
#include "common/stripe.h"

/* Bytes that follow each other in a file and in one stored chunk, or a hole. */
struct bh_stretch {
    uint64_t offset; /* in the file */
    uint32_t length;
    uint32_t skip;         /* bytes of the first unit that come before it */
    uint32_t first_unit;   /* within the chunk */
    uint32_t unit_count;   /* 0 for a hole; at most BH_SHARD_MAX_UNITS */
    uint32_t first_number; /* of that unit, for the cipher */
    bool packed;           /* it is of a small file, whose chunk holds others too */
    uint8_t salt[BH_SALT_BYTES];
    struct bh_geometry geometry;
};

struct bh_extent;
struct bh_survey;

/* The first stretch of a hole or a stored extent from `offset` on. It stops at `end` at the latest.
 */
struct bh_stretch bh_stretch_of(const struct bh_extent *extent, uint32_t payload_bytes,
                                uint64_t offset, uint64_t end);

/*
 * Appends the bh_stretch of a range, up to the file's end, if the client knows them all, all are
 * stored and its lease holds. Otherwise it appends none and returns false; bh_client_read then
 * serves the range, and makes it known. Never waits for I/O.
 */
bool bh_layout_find(struct bh_handle *handle, uint64_t offset, uint64_t length, GArray *stretches);

/*
 * For read-ahead: goes on with the survey as far as extents are known and stored. If they stop
 * being known, it starts fetching more.
 */
void bh_layout_survey(struct bh_handle *handle, struct bh_survey *survey);

/* The units of a stretch of data, with no buffer yet. */
struct bh_stripe_range bh_stretch_range(const struct bh_stretch *stretch);
/*
 * Extends the range over the stretch, if that starts within it or just after it, and it does not
 * then pass `max_units`.
 */
bool bh_stretch_join(struct bh_stripe_range *range, const struct bh_stretch *stretch,
                     uint32_t max_units);
/* Where the stretch's units are, in the buffer of a range that holds them. */
const uint8_t *bh_stretch_units(const struct bh_stretch *stretch,
                                const struct bh_stripe_range *range);

/*
 * Writes exactly the stretch's bytes to `plaintext`. `units` are its units, or NULL for a hole.
 * -EIO if they fail authentication.
 */
int bh_stretch_decrypt(const struct bh_stretch *stretch, struct bh_cipher *cipher,
                       const uint8_t *units, uint8_t *plaintext);
