#include "client/core/spans.h"

#include "client/core/chunk.h"
#include "client/core/neighbours.h"
#include "client/core/state.h"
#include "common/size.h"

#define SPAN_UNITS BH_SHARD_MAX_UNITS
#define SPAN_BYTES ((size_t)SPAN_UNITS * BH_UNIT_BYTES)
#define LOADER_THREADS 16
/* Smaller extents would waste the buffers; a read fetches all of its own at once anyway. */
#define AHEAD_MIN_UNITS 4
#define AHEAD_MAX_STRETCHES 32
/* Spans that were read to their end are reused first, but for a few that stragglers may want. */
#define SPENT_KEPT 4
#define ABANDONED_MS 2000
#define CANCEL_POLL_MS 100

/* A reader may start anywhere in an extent, so spans are known by their ends. */
struct key {
    uint64_t chunk;
    uint32_t end_unit;
};

enum state {
    LOADING,
    LOADED,
    FAILED
};

struct bh_span {
    struct key key;
    uint32_t first_unit;
    struct bh_geometry geometry;
    uint8_t *units;
    bool shared; /* by small files, which are read in any order */
    _Atomic enum state state;
    uint64_t used_ms;
    uint32_t users;
    struct bh_span *next; /* while loading: the one after it in its chunk, if they load together */
    GQueue *queue;        /* the one that `link` is in */
    GList link;
};

struct bh_spans {
    struct bh_client *client;
    struct bh_workers *loaders;

    pthread_mutex_t lock; /* for all below, and for the spans */
    pthread_cond_t loaded;
    struct bh_pool buffers;
    GHashTable *table;
    GQueue waiting; /* not yet read to their end, oldest first */
    GQueue spent;
    struct bh_neighbours neighbours;
};

static guint hash_key(const void *pointer)
{
    const struct key *key = pointer;
    return (guint)(key->chunk * 1031 + key->end_unit);
}

static gboolean same_key(const void *left, const void *right)
{
    const struct key *a = left;
    const struct key *b = right;
    return a->chunk == b->chunk && a->end_unit == b->end_unit;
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

static void release(struct bh_spans *spans, struct bh_span *span, GQueue *queue)
{
    if (--span->users == 0 && span->state == FAILED)
        free_span(spans, span);
    else
        move_to(span, queue);
}

static bool is_stopping(void *client)
{
    return ((struct bh_client *)client)->stopping;
}

static void load_spans(void *job, void *context)
{
    struct bh_span *first = job;
    struct bh_spans *spans = context;
    struct bh_client *client = spans->client;
    void *shards[BH_CHUNK_MAX_PARTS];
    struct bh_stripe_range range = {.geometry = &first->geometry,
                                    .first_unit = first->first_unit,
                                    .units = first->units,
                                    .shards = first->next ? shards : NULL};
    for (const struct bh_span *span = first; span; span = span->next) {
        shards[range.unit_count / SPAN_UNITS] = span->units;
        range.unit_count += span->key.end_unit - span->first_unit;
    }
    int rc = client->stopping ? -EINTR
                              : bh_stripe_read(client->fleet, &range, 1,
                                               &(struct bh_cancel){is_stopping, client});
    pthread_mutex_lock(&spans->lock);
    for (struct bh_span *span = first, *next; span; span = next) {
        next = span->next;
        span->state = rc < 0 ? FAILED : LOADED;
        release(spans, span, span->queue);
    }
    pthread_mutex_unlock(&spans->lock);
    pthread_cond_broadcast(&spans->loaded);
}

/* Spans that are yet to be handed to a loader. */
struct batch {
    struct bh_span *first;
    struct bh_span *last;
};

static void end_batch(struct bh_spans *spans, struct batch *batch)
{
    if (batch->first)
        bh_workers_push(spans->loaders, batch->first);
    *batch = (struct batch){0};
}

/* Shards of one stripe load together, so that decoding a missing one fetches none of them twice. */
static void add_to_batch(struct bh_spans *spans, struct batch *batch, struct bh_span *span)
{
    const struct bh_span *last = batch->last;
    if (last && last->key.chunk == span->key.chunk && last->key.end_unit == span->first_unit &&
        last->first_unit + SPAN_UNITS == span->first_unit &&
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
    uint64_t now_ms = bh_now_ms();
    struct bh_span *span;
    while ((span = g_queue_peek_head(&spans->waiting)) && span->used_ms + ABANDONED_MS < now_ms)
        move_to(span, &spans->spent);
    if (spans->spent.length > SPENT_KEPT || !spans->buffers.free_count)
        free_oldest(spans, &spans->spent);
    if (!spans->buffers.free_count)
        free_oldest(spans, &spans->waiting);
    return bh_pool_take(&spans->buffers);
}

/* Returns false if there is no buffer for it. */
static bool start_span(struct bh_spans *spans, struct batch *batch,
                       const struct bh_geometry *geometry, uint32_t first_unit, uint32_t end_unit,
                       bool shared)
{
    struct key key = {geometry->chunk, end_unit};
    if (g_hash_table_contains(spans->table, &key))
        return true;
    uint8_t *units = take_buffer(spans);
    if (!units)
        return false;
    struct bh_span *span = g_new(struct bh_span, 1);
    *span = (struct bh_span){.key = key,
                             .first_unit = first_unit,
                             .geometry = *geometry,
                             .units = units,
                             .shared = shared,
                             .users = 1,
                             .link.data = span};
    g_hash_table_insert(spans->table, &span->key, span);
    move_to(span, &spans->waiting);
    add_to_batch(spans, batch, span);
    return true;
}

void bh_spans_read_ahead(struct bh_spans *spans, struct bh_handle *handle, uint64_t offset,
                         uint64_t length)
{
    const uint64_t chunk_bytes = BH_CHUNK_MAX_PARTS * SPAN_BYTES;
    g_autoptr(GArray) stretches = g_array_sized_new(false, false, sizeof(struct bh_stretch), 16);
    bh_layout_survey(handle, offset, length + (length >= chunk_bytes ? chunk_bytes : 0),
                     AHEAD_MAX_STRETCHES, stretches);
    if (!stretches->len)
        return;

    pthread_mutex_lock(&spans->lock);
    /* With many streams, each gets less, so that they do not throw out each other's spans. */
    uint64_t spare = spans->buffers.count - spans->waiting.length;
    length = MIN(length, MAX(spare / 4, 2) * SPAN_BYTES);
    struct batch batch = {0};
    for (size_t i = 0; i < stretches->len; i++) {
        const struct bh_stretch *stretch = &g_array_index(stretches, struct bh_stretch, i);
        /* A long run is fetched in whole chunks. */
        if (stretch->offset >= offset + length &&
            (length < chunk_bytes || stretch[-1].geometry.chunk != stretch->geometry.chunk))
            break;
        if (stretch->unit_count >= AHEAD_MIN_UNITS && !stretch->packed &&
            !start_span(spans, &batch, &stretch->geometry, stretch->first_unit,
                        stretch->run_end_unit, false))
            break;
    }
    end_batch(spans, &batch);
    pthread_mutex_unlock(&spans->lock);
}

static uint32_t block_end(const struct bh_geometry *geometry, uint32_t unit)
{
    return MIN(unit - unit % SPAN_UNITS + SPAN_UNITS, geometry->units);
}

static struct bh_span *find(struct bh_spans *spans, const struct bh_stretch *stretch,
                            uint32_t end_unit)
{
    struct bh_span *span =
        g_hash_table_lookup(spans->table, &(struct key){stretch->geometry.chunk, end_unit});
    return span && span->first_unit <= stretch->first_unit ? span : NULL;
}

static struct bh_span *find_packed(struct bh_spans *spans, const struct bh_stretch *stretch)
{
    const struct bh_geometry *geometry = &stretch->geometry;
    struct bh_span *span = find(spans, stretch, block_end(geometry, stretch->first_unit));
    if (span) {
        bh_neighbours_hit(&spans->neighbours, stretch->unit_count);
    } else if (bh_neighbours_miss(&spans->neighbours, geometry->chunk, geometry->units,
                                  stretch->unit_count)) {
        struct batch batch = {0};
        for (uint32_t unit = 0; unit < geometry->units; unit += SPAN_UNITS)
            start_span(spans, &batch, geometry, unit, block_end(geometry, unit), true);
        end_batch(spans, &batch);
    }
    return span;
}

struct bh_span *bh_span_take(struct bh_spans *spans, const struct bh_stretch *stretch)
{
    pthread_mutex_lock(&spans->lock);
    struct bh_span *span =
        stretch->packed ? find_packed(spans, stretch) : find(spans, stretch, stretch->run_end_unit);
    if (span)
        span->users++;
    pthread_mutex_unlock(&spans->lock);
    return span;
}

int bh_span_await(struct bh_spans *spans, const struct bh_span *span,
                  const struct bh_stretch *stretch, const struct bh_cancel *cancel,
                  const uint8_t **units)
{
    while (span->state == LOADING) {
        if (cancel->wanted(cancel->context))
            return -EINTR;
        struct timespec until = bh_monotonic_after_ms(CANCEL_POLL_MS);
        pthread_mutex_lock(&spans->lock);
        if (span->state == LOADING)
            pthread_cond_clockwait(&spans->loaded, &spans->lock, CLOCK_MONOTONIC, &until);
        pthread_mutex_unlock(&spans->lock);
    }
    *units = span->units + (size_t)(stretch->first_unit - span->first_unit) * BH_UNIT_BYTES;
    return span->state == LOADED ? 0 : -EAGAIN;
}

void bh_span_give_back(struct bh_spans *spans, struct bh_span *span,
                       const struct bh_stretch *stretch)
{
    bool spent = stretch->first_unit + stretch->unit_count == span->key.end_unit;
    pthread_mutex_lock(&spans->lock);
    release(spans, span, span->shared ? &spans->waiting : spent ? &spans->spent : span->queue);
    pthread_mutex_unlock(&spans->lock);
}

int bh_spans_init(struct bh_client *client)
{
    struct bh_spans *spans = client->spans = g_new0(struct bh_spans, 1);
    uint64_t count = MIN(client->options.settings->memory_limit_bytes / 4 / SPAN_BYTES, 4096);
    spans->client = client;
    spans->loaders = bh_workers_new("loader", LOADER_THREADS, load_spans, spans);
    pthread_mutex_init(&spans->lock, NULL);
    pthread_cond_init(&spans->loaded, NULL);
    int rc = bh_pool_init(&spans->buffers, SPAN_BYTES, (uint32_t)count);
    spans->table = g_hash_table_new(hash_key, same_key);
    bh_neighbours_init(&spans->neighbours, count * SPAN_UNITS);
    return rc ?: bh_workers_start(spans->loaders);
}

void bh_spans_destroy(struct bh_client *client)
{
    struct bh_spans *spans = client->spans;
    bh_workers_free(spans->loaders);
    while (free_oldest(spans, &spans->spent) || free_oldest(spans, &spans->waiting))
        continue;
    g_hash_table_unref(spans->table);
    bh_pool_destroy(&spans->buffers);
    pthread_cond_destroy(&spans->loaded);
    pthread_mutex_destroy(&spans->lock);
    g_free(spans);
}
