#include "client/core/gather.h"

#include "client/core/session.h"
#include "common/size.h"

#include <string.h>

/* One piece is at most a span, so the scratch always has room for one. */
#define SCRATCH_UNITS (BH_SHARD_MAX_UNITS + 16)
#define READER_BYTES (BH_IO_MAX_BYTES + (size_t)SCRATCH_UNITS * BH_UNIT_BYTES)
#define RETRY_MS 100

/* Used without the lock, on what the pieces keep from changing. */
struct reader {
    struct bh_client *client;
    struct bh_caller *caller;
    struct bh_cipher *cipher;
    uint64_t offset; /* in the file, of `plaintext` */
    uint8_t *plaintext;
    uint8_t *scratch;
    /* The batch of pieces that go to the targets together. */
    uint32_t batch_units;
    size_t batch_count;
    struct bh_stripe_range ranges[SCRATCH_UNITS];
    const struct bh_extent *extents[SCRATCH_UNITS];
};

void bh_readers_init(struct bh_client *client)
{
    struct bh_readers *readers = &client->readers;
    uint64_t count = client->options.settings->memory_limit_bytes / 16 / READER_BYTES;
    bh_pool_init(&readers->buffers, READER_BYTES, (uint32_t)CLAMP(count, 4, 256));
    readers->ciphers = g_new(struct bh_cipher *, readers->buffers.count);
    for (uint32_t i = 0; i < readers->buffers.count; i++)
        readers->ciphers[i] = bh_cipher_new(client->keys);
    pthread_cond_init(&readers->freed, NULL);
}

void bh_readers_destroy(struct bh_client *client)
{
    struct bh_readers *readers = &client->readers;
    for (uint32_t i = 0; i < readers->buffers.count; i++)
        bh_cipher_free(readers->ciphers[i]);
    g_free(readers->ciphers);
    bh_pool_destroy(&readers->buffers);
    pthread_cond_destroy(&readers->freed);
}

/* `units` starts with the extent's first unit. Whole units go straight to their place. */
static int decrypt(struct reader *reader, const struct bh_extent *extent, const uint8_t *units)
{
    uint32_t payload_bytes = reader->client->payload_bytes;
    uint8_t *out = reader->plaintext + (extent->offset - reader->offset);
    uint32_t number = extent->position / payload_bytes + extent->number_shift;
    uint32_t skip = extent->position % payload_bytes;
    for (uint32_t left = (uint32_t)extent->length; left > 0; skip = 0) {
        uint8_t partial[BH_UNIT_BYTES];
        bool whole = skip == 0 && left >= payload_bytes;
        uint32_t count = whole ? left / payload_bytes : 1;
        uint32_t length = MIN(left, count * payload_bytes - skip);
        if (bh_cipher_decrypt(reader->cipher, extent->salt, number, count, units,
                              whole ? out : partial) < 0) {
            bh_log_error("chunk %" PRIu64 " fails authentication: it was tampered with",
                         extent->chunk->parts[0].chunk);
            return -EIO;
        }
        if (!whole)
            memcpy(out, partial + skip, length);
        out += length;
        left -= length;
        number += count;
        units += (size_t)count * BH_UNIT_BYTES;
    }
    return 0;
}

static bool gives_up(void *context)
{
    struct reader *reader = context;
    return reader->caller->gives_up(reader->caller);
}

static int fetch_batch(struct reader *reader)
{
    struct bh_client *client = reader->client;
    uint64_t until_ms = bh_now_ms() + client->options.settings->read_timeout_sec * 1000;
    int rc = 0;
    while (reader->batch_count &&
           (rc = bh_stripe_read(client->fleet, reader->ranges, reader->batch_count,
                                &(struct bh_cancel){gives_up, reader})) == -EAGAIN) {
        if (bh_now_ms() >= until_ms)
            return -ETIMEDOUT;
        BH_LOCKED(client);
        bh_session_want_health(client);
        rc = bh_pause(client, reader->caller, RETRY_MS);
        if (rc < 0)
            return rc;
    }
    for (size_t i = 0; rc == 0 && i < reader->batch_count; i++)
        rc = decrypt(reader, reader->extents[i], reader->ranges[i].units);
    reader->batch_count = 0;
    reader->batch_units = 0;
    return rc;
}

static int add_to_batch(struct reader *reader, const struct bh_extent *extent)
{
    const struct bh_chunk *chunk = extent->chunk;
    struct bh_span_key units = bh_span_key(reader->client, extent, extent->position);
    int rc = reader->batch_units + units.unit_count > SCRATCH_UNITS ? fetch_batch(reader) : 0;
    reader->extents[reader->batch_count] = extent;
    reader->ranges[reader->batch_count++] = (struct bh_stripe_range){
        &chunk->parts[extent->position / reader->client->payload_bytes / chunk->part_units],
        units.first_unit, units.unit_count,
        reader->scratch + (size_t)reader->batch_units * BH_UNIT_BYTES, NULL};
    reader->batch_units += units.unit_count;
    return rc;
}

static int gather_piece(struct reader *reader, const struct bh_read_piece *piece)
{
    const struct bh_extent *extent = &piece->extent;
    uint8_t *out = reader->plaintext + (extent->offset - reader->offset);
    if (!extent->chunk) {
        memset(out, 0, extent->length);
    } else if (piece->staged) {
        memcpy(out, piece->staged + extent->position, extent->length);
    } else if (piece->span && !piece->span->failed) {
        size_t skipped = bh_span_key(reader->client, extent, extent->position).first_unit -
                         piece->span->key.first_unit;
        return decrypt(reader, extent, piece->span->units + skipped * BH_UNIT_BYTES);
    } else {
        return add_to_batch(reader, extent);
    }
    return 0;
}

static int wait_for_spans(struct bh_client *client, struct bh_caller *caller, GArray *pieces)
{
    int rc = 0;
    for (size_t i = 0; i < pieces->len; i++) {
        const struct bh_span *span = g_array_index(pieces, struct bh_read_piece, i).span;
        while (rc == 0 && span && span->loading)
            rc = bh_wait_on(client, caller, &client->spans.loaded);
    }
    return rc;
}

int bh_gather(struct bh_client *client, struct bh_caller *caller, GArray *pieces,
              bh_deliver_fn *deliver, void *context)
{
    struct bh_readers *readers = &client->readers;
    int rc = wait_for_spans(client, caller, pieces);
    while (rc == 0 && !readers->buffers.free_count)
        rc = bh_wait_on(client, caller, &readers->freed);
    if (rc < 0)
        return rc;

    struct reader reader; /* not zeroed: the batch is large */
    reader.client = client;
    reader.caller = caller;
    reader.plaintext = bh_pool_take(&readers->buffers);
    reader.scratch = reader.plaintext + BH_IO_MAX_BYTES;
    reader.cipher = readers->ciphers[bh_pool_index(&readers->buffers, reader.plaintext)];
    reader.offset = pieces->len ? g_array_index(pieces, struct bh_read_piece, 0).extent.offset : 0;
    reader.batch_units = 0;
    reader.batch_count = 0;

    bh_unlock(client);
    size_t length = 0;
    for (size_t i = 0; rc == 0 && i < pieces->len; i++) {
        const struct bh_read_piece *piece = &g_array_index(pieces, struct bh_read_piece, i);
        rc = gather_piece(&reader, piece);
        length += piece->extent.length;
    }
    if (rc == 0)
        rc = fetch_batch(&reader);
    if (rc == 0)
        deliver(context, reader.plaintext, length);
    bh_lock(client);

    bh_pool_give(&readers->buffers, reader.plaintext);
    pthread_cond_signal(&readers->freed);
    return rc;
}
