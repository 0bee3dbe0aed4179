#include "client/core/spans.h"

#include "common/size.h"

#include <string.h>

#define SPAN_UNITS BH_SHARD_MAX_UNITS
#define LOADER_THREADS 16
/* Smaller extents would waste the buffers; a read fetches all of its own at once anyway. */
#define PREFETCH_MIN_BYTES (16 * BH_KIB)
#define PREFETCH_MAX_STEPS 32
/* Spans that were read to their end are reused first, but for a few that stragglers may want. */
#define SPENT_KEPT 4
#define ABANDONED_MS 2000

static guint hash_key(const void *pointer)
{
    const struct bh_span_key *key = pointer;
    return (guint)(key->chunk * 1031 + key->first_unit);
}

static gboolean same_key(const void *a, const void *b)
{
    return memcmp(a, b, sizeof(struct bh_span_key)) == 0;
}

static void move_to(struct bh_span *span, GQueue *queue)
{
    if (span->queue)
        g_queue_unlink(span->queue, &span->link);
    span->queue = queue;
    span->used_ms = bh_now_ms();
    if (queue)
        g_queue_push_tail_link(queue, &span->link);
}

static void free_span(struct bh_spans *spans, struct bh_span *span)
{
    move_to(span, NULL);
    g_hash_table_remove(spans->table, &span->key);
    bh_pool_give(&spans->buffers, span->units);
    g_free(span);
}

struct bh_span *bh_span_take(struct bh_client *client, struct bh_span_key key)
{
    struct bh_span *span = g_hash_table_lookup(client->spans.table, &key);
    if (span)
        span->users++;
    return span;
}

void bh_span_give_back(struct bh_client *client, struct bh_span *span, bool spent)
{
    if (--span->users == 0 && span->failed)
        free_span(&client->spans, span);
    else
        move_to(span, spent ? &client->spans.spent : span->queue);
}

static bool is_stopping(void *client)
{
    return ((struct bh_client *)client)->stopping;
}

static void load_spans(void *job, void *context)
{
    struct bh_span *first = job;
    struct bh_client *client = context;
    void *shards[BH_CHUNK_MAX_PARTS];
    struct bh_stripe_range range = {&first->geometry, first->key.first_unit, 0, first->units,
                                    first->next ? shards : NULL};
    for (const struct bh_span *span = first; span; span = span->next) {
        shards[range.unit_count / SPAN_UNITS] = span->units;
        range.unit_count += span->key.unit_count;
    }
    int rc = client->stopping ? -EINTR
                              : bh_stripe_read(client->fleet, &range, 1,
                                               &(struct bh_cancel){is_stopping, client});
    BH_LOCKED(client);
    for (struct bh_span *span = first, *next; span; span = next) {
        next = span->next;
        span->loading = false;
        span->failed = rc < 0;
        bh_span_give_back(client, span, false);
    }
    pthread_cond_broadcast(&client->spans.loaded);
}

/* Spans that are yet to be handed to a loader. */
struct batch {
    struct bh_span *first;
    struct bh_span *last;
};

static void end_batch(struct bh_spans *spans, struct batch *batch)
{
    if (batch->first)
        g_thread_pool_push(spans->loaders, batch->first, NULL);
    *batch = (struct batch){0};
}

/* Shards of one stripe load together, so that decoding a missing one fetches none of them twice. */
static void add_to_batch(struct bh_spans *spans, struct batch *batch, struct bh_span *span)
{
    const struct bh_span *last = batch->last;
    if (last && last->key.chunk == span->key.chunk && last->key.unit_count == SPAN_UNITS &&
        last->key.first_unit + SPAN_UNITS == span->key.first_unit &&
        span->geometry.units == span->geometry.data_shards * SPAN_UNITS) {
        batch->last->next = span;
    } else {
        end_batch(spans, batch);
        batch->first = span;
    }
    batch->last = span;
}

static bool free_oldest(struct bh_spans *spans, const GQueue *queue)
{
    for (GList *link = queue->head; link; link = link->next) {
        struct bh_span *span = link->data;
        if (!span->users) {
            free_span(spans, span);
            return true;
        }
    }
    return false;
}

static uint8_t *take_buffer(struct bh_spans *spans)
{
    if (spans->spent.length > SPENT_KEPT || !spans->buffers.free_count)
        free_oldest(spans, &spans->spent);
    if (!spans->buffers.free_count)
        free_oldest(spans, &spans->waiting);
    return bh_pool_take(&spans->buffers);
}

struct bh_span_key bh_span_key(const struct bh_client *client, const struct bh_extent *extent,
                               uint32_t position)
{
    const struct bh_chunk *chunk = extent->chunk;
    uint32_t payload_bytes = client->payload_bytes;
    uint32_t block = position / payload_bytes / SPAN_UNITS * SPAN_UNITS;
    uint32_t first = MAX(block, extent->position / payload_bytes);
    uint32_t last = (extent->position + (uint32_t)extent->length - 1) / payload_bytes;
    return (struct bh_span_key){chunk->parts[first / chunk->part_units].chunk,
                                first % chunk->part_units,
                                MIN(last + 1, block + SPAN_UNITS) - first};
}

static bool start_span(struct bh_client *client, struct batch *batch,
                       const struct bh_extent *extent, uint32_t position)
{
    struct bh_spans *spans = &client->spans;
    struct bh_span_key key = bh_span_key(client, extent, position);
    if (g_hash_table_contains(spans->table, &key))
        return true;
    uint8_t *units = take_buffer(spans);
    if (!units)
        return false;
    const struct bh_chunk *chunk = extent->chunk;
    struct bh_span *span = g_new(struct bh_span, 1);
    *span = (struct bh_span){
        .key = key,
        .geometry = chunk->parts[position / client->payload_bytes / chunk->part_units],
        .units = units,
        .users = 1,
        .loading = true,
        .link.data = span,
    };
    g_hash_table_insert(spans->table, &span->key, span);
    move_to(span, &spans->waiting);
    add_to_batch(spans, batch, span);
    return true;
}

static void retire_abandoned(struct bh_spans *spans)
{
    uint64_t now_ms = bh_now_ms();
    struct bh_span *span;
    while ((span = g_queue_peek_head(&spans->waiting)) && span->used_ms + ABANDONED_MS < now_ms)
        move_to(span, &spans->spent);
}

void bh_spans_prefetch(struct bh_inode *inode, uint64_t offset, uint64_t end)
{
    struct bh_client *client = inode->client;
    uint32_t span_bytes = SPAN_UNITS * client->payload_bytes;
    retire_abandoned(&client->spans);
    /* With many streams, each gets less, so that they do not throw out each other's spans. */
    uint64_t spare = client->spans.buffers.count - client->spans.waiting.length;
    end = MIN(end, offset + MAX(spare / 4, 2) * span_bytes);

    bool whole_chunks = end >= offset + (uint64_t)BH_CHUNK_MAX_PARTS * span_bytes;
    struct batch batch = {0};
    for (int step = 0; step < PREFETCH_MAX_STEPS && offset < end; step++) {
        const struct bh_extent *extent = bh_extent_map_find(&inode->extents, offset);
        if (!extent)
            break;
        uint64_t left = bh_extent_end(extent) - offset;
        if (extent->chunk && extent->chunk->state == BH_CHUNK_STORED &&
            extent->length >= PREFETCH_MIN_BYTES) {
            uint32_t position = extent->position + (uint32_t)(offset - extent->offset);
            if (!start_span(client, &batch, extent, position))
                break;
            if (whole_chunks)
                end = MAX(end, bh_extent_end(extent));
            left = MIN(left, span_bytes - position % span_bytes);
        }
        offset += left;
    }
    end_batch(&client->spans, &batch);
}

void bh_spans_init(struct bh_client *client)
{
    struct bh_spans *spans = &client->spans;
    size_t span_bytes = (size_t)SPAN_UNITS * BH_UNIT_BYTES;
    uint64_t count = client->options.settings->memory_limit_bytes / 4 / span_bytes;
    bh_pool_init(&spans->buffers, span_bytes, (uint32_t)MIN(count, 4096));
    spans->table = g_hash_table_new(hash_key, same_key);
    pthread_cond_init(&spans->loaded, NULL);
    spans->loaders = g_thread_pool_new(load_spans, client, LOADER_THREADS, false, NULL);
}

void bh_spans_destroy(struct bh_client *client)
{
    struct bh_spans *spans = &client->spans;
    g_thread_pool_free(spans->loaders, false, true);
    while (free_oldest(spans, &spans->spent) || free_oldest(spans, &spans->waiting))
        continue;
    g_hash_table_unref(spans->table);
    pthread_cond_destroy(&spans->loaded);
    bh_pool_destroy(&spans->buffers);
}
