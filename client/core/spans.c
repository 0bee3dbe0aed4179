#include "client/core/spans.h"

#include "client/core/chunk.h"
#include "client/core/neighbours.h"
#include "client/core/state.h"
#include "client/core/survey.h"
#include "common/size.h"
#include "common/stripe_read.h"

#define SPAN_UNITS BH_SHARD_MAX_UNITS
#define SPAN_BYTES ((size_t)SPAN_UNITS * BH_UNIT_BYTES)
#define LOADER_THREADS 16
#define AHEAD_MAX_SPANS 32 /* of one stream */
#define RESURVEY_MS 500    /* since spans may have been thrown out */
/* Spans that were read to their end are reused first, but for a few that stragglers may want. */
#define SPENT_KEPT 4
#define ABANDONED_MS 2000
#define THROTTLED_ABANDONED_MS 30000 /* a reader may wait long for the span before */
#define CANCEL_POLL_MS 100

struct key {
    uint64_t chunk;
    uint32_t block; /* of SPAN_UNITS */
};

enum state {
    LOADING,
    LOADED,
    FAILED
};

struct bh_span {
    struct key key;
    struct bh_span *sibling; /* the next with that key */
    uint32_t first_unit;
    uint32_t end_unit;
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
    uint64_t loading_bytes;
    struct bh_neighbours neighbours;
};

static guint hash_key(const void *pointer)
{
    const struct key *key = pointer;
    return (guint)(key->chunk * 1031 + key->block);
}

static gboolean same_key(const void *left, const void *right)
{
    const struct key *a = left;
    const struct key *b = right;
    return a->chunk == b->chunk && a->block == b->block;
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

static void unlist(struct bh_spans *spans, struct bh_span *span)
{
    struct bh_span *first = g_hash_table_lookup(spans->table, &span->key);
    struct bh_span **place = &first;
    while (*place != span)
        place = &(*place)->sibling;
    *place = span->sibling;
    if (first)
        g_hash_table_replace(spans->table, &first->key, first);
    else
        g_hash_table_remove(spans->table, &span->key);
}

static bool holds(const struct bh_span *span, uint32_t first_unit, uint32_t end_unit)
{
    return span->first_unit <= first_unit && end_unit <= span->end_unit;
}

static struct bh_span *find(struct bh_spans *spans, uint64_t chunk, uint32_t first_unit,
                            uint32_t end_unit)
{
    struct bh_span *span =
        g_hash_table_lookup(spans->table, &(struct key){chunk, first_unit / SPAN_UNITS});
    while (span && !holds(span, first_unit, end_unit))
        span = span->sibling;
    return span;
}

static void free_span(struct bh_spans *spans, struct bh_span *span)
{
    move_to(span, NULL);
    unlist(spans, span);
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
        range.unit_count += span->end_unit - span->first_unit;
    }
    int rc = client->stopping ? -EINTR
                              : bh_stripe_read_warily(client->fleet, &range, 1,
                                                      &(struct bh_cancel){is_stopping, client});
    pthread_mutex_lock(&spans->lock);
    for (struct bh_span *span = first, *next; span; span = next) {
        next = span->next;
        spans->loading_bytes -= (uint64_t)(span->end_unit - span->first_unit) * BH_UNIT_BYTES;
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
    if (last && last->key.chunk == span->key.chunk && last->end_unit == span->first_unit &&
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

static uint8_t *take_buffer(struct bh_spans *spans, uint64_t abandoned_ms)
{
    uint64_t now_ms = bh_now_ms();
    struct bh_span *span;
    while ((span = g_queue_peek_head(&spans->waiting)) && span->used_ms + abandoned_ms < now_ms)
        move_to(span, &spans->spent);
    if (spans->spent.length > SPENT_KEPT || !spans->buffers.free_count)
        free_oldest(spans, &spans->spent);
    if (!spans->buffers.free_count)
        free_oldest(spans, &spans->waiting);
    return bh_pool_take(&spans->buffers);
}

/* Returns false if there is no buffer for it, or if QoS would keep it waiting for long. */
static bool start_span(struct bh_spans *spans, struct batch *batch,
                       const struct bh_geometry *geometry, uint32_t first_unit, uint32_t end_unit,
                       bool shared)
{
    struct key key = {geometry->chunk, first_unit / SPAN_UNITS};
    if (find(spans, key.chunk, first_unit, end_unit))
        return true;
    uint64_t bytes = (uint64_t)(end_unit - first_unit) * BH_UNIT_BYTES;
    uint64_t allowance_bytes = bh_fleet_allowance_bytes(spans->client->fleet);
    if (spans->loading_bytes + bytes > allowance_bytes)
        return false;
    uint8_t *units =
        take_buffer(spans, allowance_bytes == UINT64_MAX ? ABANDONED_MS : THROTTLED_ABANDONED_MS);
    if (!units)
        return false;
    spans->loading_bytes += bytes;
    struct bh_span *span = g_new(struct bh_span, 1);
    *span = (struct bh_span){.key = key,
                             .sibling = g_hash_table_lookup(spans->table, &key),
                             .first_unit = first_unit,
                             .end_unit = end_unit,
                             .geometry = *geometry,
                             .units = units,
                             .shared = shared,
                             .users = 1,
                             .link.data = span};
    g_hash_table_replace(spans->table, &span->key, span);
    move_to(span, &spans->waiting);
    add_to_batch(spans, batch, span);
    return true;
}

/* Returns how many runs deserved a span. The survey is set back to the first that got none. */
static uint32_t start_runs(struct bh_spans *spans, struct bh_survey *survey)
{
    uint32_t count = 0;
    struct batch batch = {0};
    pthread_mutex_lock(&spans->lock);
    for (const struct bh_run *run = survey->runs; run < survey->runs + survey->count; run++) {
        if (run->wanted_units < BH_RUN_MIN_UNITS)
            continue;
        if (!start_span(spans, &batch, &run->geometry, run->first_unit, run->end_unit, false)) {
            survey->offset = run->offset;
            break;
        }
        count++;
    }
    end_batch(spans, &batch);
    pthread_mutex_unlock(&spans->lock);
    return count;
}

void bh_spans_read_ahead(struct bh_spans *spans, struct bh_handle *handle, uint64_t offset,
                         uint64_t length, struct bh_lookout *lookout)
{
    /* Going over all that lies ahead at each read would be slow in a file of many extents. */
    uint64_t now_ms = bh_now_ms();
    if (lookout->offset < offset || now_ms > lookout->since_ms + RESURVEY_MS)
        *lookout = (struct bh_lookout){.offset = offset, .since_ms = now_ms};
    length = MIN(length, lookout->reach_bytes ?: length);
    length = MIN(length, bh_fleet_allowance_bytes(spans->client->fleet));
    if (lookout->offset >= offset + length)
        return;

    pthread_mutex_lock(&spans->lock);
    /* With many streams, each gets less, so that they do not throw out each other's spans. */
    uint64_t spare = spans->buffers.count - spans->waiting.length;
    pthread_mutex_unlock(&spans->lock);
    length = MIN(length, MAX(spare / 4, 2) * SPAN_BYTES);
    struct bh_survey survey; /* not zeroed: the runs are large */
    survey.offset = lookout->offset;
    survey.end = offset + length;
    survey.whole_chunks = length >= BH_CHUNK_MAX_PARTS * SPAN_BYTES;
    survey.count = 0;
    bh_layout_survey(handle, &survey);
    uint32_t count = survey.count ? start_runs(spans, &survey) : 0;
    if (count)
        lookout->reach_bytes = (survey.offset - lookout->offset) / count * AHEAD_MAX_SPANS;
    lookout->offset = survey.offset;
}

static void note_packed(struct bh_spans *spans, const struct bh_stretch *stretch, bool found)
{
    const struct bh_geometry *geometry = &stretch->geometry;
    bh_neighbours_limit(&spans->neighbours,
                        bh_fleet_allowance_bytes(spans->client->fleet) / BH_UNIT_BYTES);
    if (found) {
        bh_neighbours_hit(&spans->neighbours, stretch->unit_count);
    } else if (bh_neighbours_miss(&spans->neighbours, geometry->chunk, geometry->units,
                                  stretch->unit_count)) {
        struct batch batch = {0};
        for (uint32_t unit = 0; unit < geometry->units; unit += SPAN_UNITS)
            start_span(spans, &batch, geometry, unit, MIN(unit + SPAN_UNITS, geometry->units),
                       true);
        end_batch(spans, &batch);
    }
}

struct bh_span *bh_span_take(struct bh_spans *spans, const struct bh_stretch *stretch)
{
    pthread_mutex_lock(&spans->lock);
    struct bh_span *span = find(spans, stretch->geometry.chunk, stretch->first_unit,
                                stretch->first_unit + stretch->unit_count);
    if (span)
        span->users++;
    if (stretch->packed)
        note_packed(spans, stretch, span != NULL);
    pthread_mutex_unlock(&spans->lock);
    return span;
}

bool bh_span_holds(const struct bh_span *span, const struct bh_stretch *stretch)
{
    return span->key.chunk == stretch->geometry.chunk &&
           holds(span, stretch->first_unit, stretch->first_unit + stretch->unit_count);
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
    bool spent = stretch->first_unit + stretch->unit_count == span->end_unit;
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
