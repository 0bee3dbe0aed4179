#include "client/core/sealer.h"

#include "client/core/call.h"
#include "client/core/journal.h"
#include "client/core/session.h"
#include "client/core/space.h"
#include "client/core/staging.h"

#include <sodium.h>

/* A failure teaches the fleet which node to avoid, so the first few retries need no pause. */
#define QUICK_ATTEMPTS 4
#define RETRY_MS 250
/* Long enough for space that was just freed to reach the targets. */
#define FULL_FOR_MS 5000

struct seal {
    struct bh_client *client;
    struct bh_staging *staging;
    struct bh_cipher *cipher;
    uint8_t *stripe;
    uint32_t units;
    bool outer;               /* the outer store encrypts and sends */
    uint32_t first;           /* the first unit of the part that is being stored */
    uint32_t encrypted_first; /* the units that `stripe` holds */
    uint32_t encrypted_count;
};

static bool is_stopping(void *client)
{
    return ((struct bh_client *)client)->stopping;
}

static int encrypt_and_write(struct seal *seal, struct bh_geometry *geometry)
{
    struct bh_client *client = seal->client;
    const struct bh_staging *staging = seal->staging;
    if (seal->encrypted_first != seal->first || seal->encrypted_count != geometry->units)
        bh_cipher_encrypt(seal->cipher, staging->salt, seal->first, geometry->units,
                          staging->plaintext + (size_t)seal->first * client->payload_bytes,
                          seal->stripe);
    seal->encrypted_first = seal->first;
    seal->encrypted_count = geometry->units;
    return bh_stripe_write(client->fleet, geometry, seal->stripe,
                           &(struct bh_cancel){is_stopping, client});
}

static int send_outer(void *context, const struct bh_fleet_view *view,
                      const struct bh_geometry *geometry, uint32_t silence_ms,
                      int results[BH_STRIPE_MAX_SHARDS])
{
    const struct seal *seal = context;
    const struct bh_outer_store *store = &seal->client->options.outer_store;
    uint8_t key[BH_XTS_KEY_BYTES];
    bh_cipher_xts_key(seal->client->keys, seal->staging->salt, key);
    struct bh_outer_part part = {
        .buffer = bh_staging_buffer(seal->client, seal->staging),
        .first_unit = seal->first,
        .key = key,
        .view = view,
        .geometry = geometry,
        .silence_ms = silence_ms,
    };
    int rc = store->store(store->context, &part, results);
    sodium_memzero(key, sizeof key);
    if (rc == BH_OUTER_HELD)
        bh_fleet_note_held(seal->client->fleet);
    return rc;
}

static int store_part(struct seal *seal, uint32_t first, uint32_t count,
                      struct bh_geometry *geometry)
{
    struct bh_client *client = seal->client;
    struct bh_staging *staging = seal->staging;
    int rc = bh_reserve(client, NULL, &client->session.chunk_ids);
    if (client->stopping || client->volume_gone || staging->evictions != client->session.evictions)
        return -ESHUTDOWN;
    if (rc < 0)
        return -EAGAIN;
    *geometry = (struct bh_geometry){.chunk = bh_staging_next_id(client, staging), .units = count};

    bh_unlock(client);
    /* The plaintext no longer changes, so a unit number always gives the same ciphertext. */
    seal->first = first;
    rc = seal->outer ? bh_stripe_write_by(client->fleet, geometry,
                                          &(struct bh_stripe_courier){send_outer, seal})
                     : encrypt_and_write(seal, geometry);
    bh_lock(client);
    if (rc == 0)
        bh_space_charge(client, geometry);
    return rc;
}

static int store_parts(struct seal *seal)
{
    struct bh_chunk *chunk = seal->staging->chunk;
    uint32_t part_units = MIN(bh_stripe_max_units(seal->client->fleet), BH_CHUNK_MAX_UNITS);
    chunk->part_units = part_units - part_units % BH_SHARD_MAX_UNITS;
    int rc = 0;
    for (uint32_t first = 0; rc == 0 && first < seal->units; first += chunk->part_units)
        rc = store_part(seal, first, MIN(chunk->part_units, seal->units - first),
                        &chunk->parts[first / chunk->part_units]);
    return rc;
}

static int store(struct seal *seal)
{
    struct bh_client *client = seal->client;
    uint64_t full_since_ms = 0;
    for (uint64_t attempt = 1;; attempt++) {
        int rc = store_parts(seal);
        if (rc != -ENOSPC || !full_since_ms)
            full_since_ms = rc == -ENOSPC ? bh_now_ms() : 0;
        if (rc == 0 || rc == -ESHUTDOWN ||
            (full_since_ms && bh_now_ms() > full_since_ms + FULL_FOR_MS))
            return rc;
        bh_session_want_health(client);
        if (attempt == QUICK_ATTEMPTS)
            bh_log_warning("cannot store a chunk, and will keep trying: too few storage nodes %s",
                           rc == -ENOSPC ? "have room" : "answer");
        if (attempt >= QUICK_ATTEMPTS)
            bh_pause(client, NULL, RETRY_MS);
    }
}

/* Whole units, gaps and all: the outer store may have encrypted them, and they must not differ. */
static int fetch_plaintext(struct seal *seal)
{
    struct bh_client *client = seal->client;
    struct bh_staging *staging = seal->staging;
    for (;;) {
        bh_unlock(client);
        int rc = bh_staging_read(client, staging->chunk, staging->plaintext, staging->plaintext,
                                 (size_t)seal->units * client->payload_bytes);
        bh_lock(client);
        if (rc != -ENOMEM || bh_pause(client, NULL, RETRY_MS) < 0)
            return rc;
    }
}

/* What the outer store cannot place in a few attempts is stored from here. */
static int store_outer(struct seal *seal)
{
    seal->outer = true;
    int rc = -EAGAIN;
    for (int attempt = 0; attempt < QUICK_ATTEMPTS && rc != -ECOMM; attempt++) {
        rc = store_parts(seal);
        if (rc == 0 || rc == -ESHUTDOWN)
            return rc;
        bh_session_want_health(seal->client);
    }
    seal->outer = false;
    rc = fetch_plaintext(seal);
    if (rc < 0)
        bh_log_error("cannot get a chunk's bytes back from the kernel, so they are lost: %s",
                     g_strerror(-rc));
    return rc < 0 ? rc : store(seal);
}

void bh_sealer_run(void *chunk, void *client)
{
    struct seal seal = {.client = client, .staging = ((struct bh_chunk *)chunk)->staging};
    struct bh_stager *stager = &seal.client->stager;
    BH_LOCKED(seal.client);
    uint32_t payload_bytes = seal.client->payload_bytes;
    seal.units = (seal.staging->used_bytes + payload_bytes - 1) / payload_bytes;
    seal.stripe = bh_pool_take(&stager->stripes);
    seal.cipher = stager->ciphers[bh_pool_index(&stager->stripes, seal.stripe)];

    int rc = seal.staging->outer ? store_outer(&seal) : store(&seal);
    bh_pool_give(&stager->stripes, seal.stripe);
    bh_staging_sealed(seal.client, chunk, rc == 0 ? BH_CHUNK_STORED : BH_CHUNK_LOST);
    bh_journal_pump(seal.client);
}
