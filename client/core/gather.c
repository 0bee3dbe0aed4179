#include "client/core/gather.h"

#include "client/core/staging.h"
#include "common/size.h"
#include "common/slots.h"
#include "common/stripe_read.h"

#include <string.h>

#define SMALL_READ_BYTES (128 * BH_KIB)
#define SPARE_UNITS 16 /* so that the scratch always has room for one stretch */
#define BATCH_MAX_STRETCHES (BH_IO_MAX_BYTES / BH_UNIT_BYTES + SPARE_UNITS)
#define CALLER_POLL_MS 100

/* Buffers for reads up to some size: the plaintext, and then scratch for the ciphertext. */
struct shelf {
    size_t read_bytes;
    struct bh_slots *slots;
    struct bh_pool buffers;
    struct bh_cipher **ciphers; /* each is its slot's holder's; NULL until first used */
};

struct bh_readers {
    struct shelf shelves[2];       /* small, then large */
    _Atomic uint64_t timed_out_ms; /* when a read last did */
};

struct reader {
    struct bh_client *client;
    struct bh_caller *caller;
    struct bh_cipher *cipher;
    bool confirmed;
    struct bh_span *span;               /* taken, since the next stretch often lies in it too */
    const struct bh_stretch *last_read; /* from it */
    uint64_t offset;                    /* in the file, of `plaintext` */
    uint8_t *plaintext;
    uint8_t *scratch;
    uint32_t scratch_units;
    uint64_t source_bytes[BH_TALLY_SOURCES];
    /* The batch of stretches that go to the targets together. */
    uint32_t batch_units;
    size_t range_count;
    size_t stretch_count;
    struct bh_stripe_range ranges[BATCH_MAX_STRETCHES];
    const struct bh_stretch *stretches[BATCH_MAX_STRETCHES];
    const uint8_t *units[BATCH_MAX_STRETCHES]; /* of each stretch */
};

static int stock(struct shelf *shelf, size_t read_bytes, uint64_t limit_bytes)
{
    size_t buffer_bytes = 2 * read_bytes + (size_t)SPARE_UNITS * BH_UNIT_BYTES;
    uint32_t count = (uint32_t)CLAMP(limit_bytes / buffer_bytes, 4, 256);
    shelf->read_bytes = read_bytes;
    shelf->slots = bh_slots_new(count);
    shelf->ciphers = g_new0(struct bh_cipher *, count);
    return bh_pool_init(&shelf->buffers, buffer_bytes, count);
}

int bh_readers_init(struct bh_client *client)
{
    uint64_t limit_bytes = client->options.settings->memory_limit_bytes;
    client->readers = g_new0(struct bh_readers, 1);
    int rc = stock(&client->readers->shelves[0], SMALL_READ_BYTES, limit_bytes / 32);
    return stock(&client->readers->shelves[1], BH_IO_MAX_BYTES, limit_bytes / 16) ?: rc;
}

void bh_readers_destroy(struct bh_client *client)
{
    for (size_t i = 0; i < G_N_ELEMENTS(client->readers->shelves); i++) {
        struct shelf *shelf = &client->readers->shelves[i];
        for (uint32_t slot = 0; slot < shelf->buffers.count; slot++)
            bh_cipher_free(shelf->ciphers[slot]);
        g_free(shelf->ciphers);
        bh_pool_destroy(&shelf->buffers);
        bh_slots_free(shelf->slots);
    }
    g_free(client->readers);
}

static int decrypt(struct reader *reader, const struct bh_stretch *stretch, const uint8_t *units)
{
    return bh_stretch_decrypt(stretch, reader->cipher, units,
                              reader->plaintext + (stretch->offset - reader->offset));
}

static bool gives_up(void *context)
{
    struct reader *reader = context;
    return reader->caller->gives_up(reader->caller);
}

bool bh_gather_times_out(struct bh_client *client, uint64_t asked_ms, uint64_t began_ms)
{
    struct bh_readers *readers = client->readers;
    uint64_t since_ms = readers->timed_out_ms > asked_ms ? asked_ms : began_ms;
    uint64_t now_ms = bh_now_ms();
    if (now_ms < since_ms + client->options.settings->read_timeout_sec * 1000)
        return false;
    readers->timed_out_ms = now_ms;
    return true;
}

static int fetch_batch(struct reader *reader)
{
    int rc = (reader->confirmed ? bh_stripe_read : bh_stripe_read_warily)(
        reader->client->fleet, reader->ranges, reader->range_count,
        &(struct bh_cancel){gives_up, reader});
    for (size_t i = 0; rc == 0 && i < reader->stretch_count; i++)
        rc = decrypt(reader, reader->stretches[i], reader->units[i]);
    reader->range_count = 0;
    reader->stretch_count = 0;
    reader->batch_units = 0;
    return rc;
}

static int add_to_batch(struct reader *reader, const struct bh_stretch *stretch)
{
    bool full = reader->batch_units + stretch->unit_count > reader->scratch_units ||
                reader->stretch_count == BATCH_MAX_STRETCHES;
    int rc = full ? fetch_batch(reader) : 0;
    if (rc < 0)
        return rc;
    struct bh_stripe_range *range =
        reader->range_count ? &reader->ranges[reader->range_count - 1] : NULL;
    uint32_t had_units = range ? range->unit_count : 0;
    if (!range || !bh_stretch_join(range, stretch, BH_CHUNK_MAX_UNITS)) {
        range = &reader->ranges[reader->range_count++];
        *range = bh_stretch_range(stretch);
        range->units = reader->scratch + (size_t)reader->batch_units * BH_UNIT_BYTES;
        had_units = 0;
    }
    reader->batch_units += range->unit_count - had_units;
    reader->source_bytes[BH_TALLY_STORAGE] += stretch->length;
    reader->stretches[reader->stretch_count] = stretch;
    reader->units[reader->stretch_count++] = bh_stretch_units(stretch, range);
    return 0;
}

static void give_span_back(struct reader *reader)
{
    if (reader->span)
        bh_span_give_back(reader->client->spans, g_steal_pointer(&reader->span), reader->last_read);
}

static int gather_stretch(struct reader *reader, const struct bh_stretch *stretch, bool streaming)
{
    if (!stretch->unit_count)
        return decrypt(reader, stretch, NULL);
    struct bh_spans *spans = reader->client->spans;
    if (!reader->span || !bh_span_holds(reader->span, stretch)) {
        struct bh_span *span = streaming || stretch->packed ? bh_span_take(spans, stretch) : NULL;
        if (!span)
            return add_to_batch(reader, stretch);
        give_span_back(reader);
        reader->span = span;
    }
    reader->last_read = stretch;
    const uint8_t *units;
    int rc =
        bh_span_await(spans, reader->span, stretch, &(struct bh_cancel){gives_up, reader}, &units);
    if (rc < 0)
        return rc == -EAGAIN ? add_to_batch(reader, stretch) : rc;
    reader->source_bytes[BH_TALLY_READ_AHEAD] += stretch->length;
    return decrypt(reader, stretch, units);
}

static int gather_all(struct reader *reader, const struct bh_gathering *gathering)
{
    int rc = 0;
    for (size_t i = 0; rc == 0 && gathering->staged && i < gathering->staged->len; i++) {
        const struct bh_staged_bytes *staged =
            &g_array_index(gathering->staged, struct bh_staged_bytes, i);
        reader->source_bytes[BH_TALLY_STAGED] += staged->length;
        rc = bh_staging_read(reader->client, staged->chunk, staged->plaintext,
                             reader->plaintext + (staged->offset - reader->offset), staged->length);
    }
    for (size_t i = 0; rc == 0 && i < gathering->stretches->len; i++)
        rc = gather_stretch(reader, &g_array_index(gathering->stretches, struct bh_stretch, i),
                            gathering->streaming);
    give_span_back(reader);
    return rc < 0 ? rc : fetch_batch(reader);
}

static size_t length_of(const struct bh_gathering *gathering)
{
    size_t length = 0;
    for (size_t i = 0; gathering->staged && i < gathering->staged->len; i++)
        length += g_array_index(gathering->staged, struct bh_staged_bytes, i).length;
    for (size_t i = 0; i < gathering->stretches->len; i++)
        length += g_array_index(gathering->stretches, struct bh_stretch, i).length;
    return length;
}

int bh_gather(struct bh_client *client, struct bh_caller *caller, struct bh_gathering *gathering)
{
    static _Thread_local uint32_t last_slots[2];
    size_t length = length_of(gathering);
    bool large = length > SMALL_READ_BYTES;
    struct shelf *shelf = &client->readers->shelves[large];
    while (!bh_slots_take(shelf->slots, &last_slots[large], CALLER_POLL_MS))
        if (caller->gives_up(caller))
            return -EINTR;
    uint32_t slot = last_slots[large];
    if (!shelf->ciphers[slot])
        shelf->ciphers[slot] = bh_cipher_new(client->keys);

    struct reader reader; /* not zeroed: the batch is large */
    reader.client = client;
    reader.caller = caller;
    reader.confirmed = gathering->confirmed;
    reader.span = NULL;
    reader.cipher = shelf->ciphers[slot];
    reader.offset = gathering->offset;
    reader.plaintext = shelf->buffers.memory + slot * shelf->buffers.buffer_bytes;
    reader.scratch = reader.plaintext + shelf->read_bytes;
    reader.scratch_units = (uint32_t)(shelf->read_bytes / BH_UNIT_BYTES + SPARE_UNITS);
    reader.batch_units = 0;
    reader.range_count = 0;
    reader.stretch_count = 0;
    memset(reader.source_bytes, 0, sizeof reader.source_bytes);
    gathering->began_ms = bh_now_ms();
    int rc = gather_all(&reader, gathering);
    if (rc == 0) {
        bh_tally_read(client->options.tally, reader.source_bytes);
        gathering->deliver(gathering->context, reader.plaintext, length);
    }
    bh_slots_give(shelf->slots, slot);
    return rc;
}
