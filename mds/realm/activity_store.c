#include "mds/realm/activity_store.h"

#define PRESENT_STEP_MS 500
#define PRESENT_STEPS (BH_LIVE_WINDOW_MS / PRESENT_STEP_MS)
#define RECENT_STEP_MS 2000
#define RECENT_STEPS 150
#define DAY_STEP_MS 300000
#define DAY_STEPS 288
#define RIPE_MS 15000
#define MAX_SPAN_MS 60000
/* The store's own time starts here: on every ring's step, and too late for a span to pass 0. */
#define START_MS DAY_STEP_MS
/* A ring also has the steps that are too young to read. */
#define BINS(steps, step_ms) ((steps) + BH_LIVE_LAG_MS / (step_ms) + 2)

struct shape {
    uint32_t step_ms;
    uint32_t steps;
    uint32_t bins;
};

static const struct shape present = {PRESENT_STEP_MS, PRESENT_STEPS,
                                     BINS(PRESENT_STEPS, PRESENT_STEP_MS)};
static const struct shape spans[BH_LIVE_SPANS] = {
    [BH_LIVE_RECENT] = {RECENT_STEP_MS, RECENT_STEPS, BINS(RECENT_STEPS, RECENT_STEP_MS)},
    [BH_LIVE_DAY] = {DAY_STEP_MS, DAY_STEPS, BINS(DAY_STEPS, DAY_STEP_MS)},
};

struct key {
    struct bh_flow_id flow;
    uint64_t number;
};

struct entry {
    struct key key;
    GList place;
    uint64_t heard_ms; /* its rings have nothing later */
};

struct client {
    struct entry entry;
    struct bh_live_sums ring[BINS(PRESENT_STEPS, PRESENT_STEP_MS)];
};

struct bh_live_history {
    struct entry entry;
    struct bh_live_sums recent[BINS(RECENT_STEPS, RECENT_STEP_MS)];
    struct bh_live_sums day[BINS(DAY_STEPS, DAY_STEP_MS)];
};

struct table {
    GHashTable *entries; /* it owns them */
    GQueue by_age;       /* the longest silent first */
    size_t entry_bytes;
    size_t capacity;
    uint64_t safe_ms; /* of silence, before an entry may have to make room */
    uint64_t kept_ms;
};

enum {
    CLIENTS,
    VOLUMES,
    TENANTS,
    TOTALS,
    TABLES
};

struct bh_live {
    uint64_t origin_ms; /* by the caller's clock */
    uint64_t now_ms;
    uint64_t last_key;
    struct table tables[TABLES];
};

static guint hash_key(const void *pointer)
{
    const struct key *key = pointer;
    return bh_flow_id_hash(&key->flow) ^ (guint)(key->number * 0x9e3779b97f4a7c15U >> 32);
}

static gboolean keys_equal(const void *a, const void *b)
{
    const struct key *left = a, *right = b;
    return left->number == right->number && bh_flow_id_equal(&left->flow, &right->flow);
}

struct bh_live *bh_live_new(uint64_t now_ms)
{
    struct bh_live *live = g_new(struct bh_live, 1);
    *live = (struct bh_live){.origin_ms = now_ms, .now_ms = START_MS};
    for (int i = 0; i < TABLES; i++) {
        live->tables[i] = i == CLIENTS
                              ? (struct table){.entry_bytes = sizeof(struct client),
                                               .capacity = BH_LIVE_MAX_CLIENTS,
                                               .safe_ms = present.bins * present.step_ms,
                                               .kept_ms = BH_LIVE_LISTED_MS}
                              : (struct table){.entry_bytes = sizeof(struct bh_live_history),
                                               .capacity = BH_LIVE_MAX_HISTORIES,
                                               .safe_ms = RECENT_STEPS * RECENT_STEP_MS,
                                               .kept_ms = DAY_STEPS * DAY_STEP_MS};
        live->tables[i].entries = g_hash_table_new_full(hash_key, keys_equal, NULL, g_free);
    }
    return live;
}

void bh_live_free(struct bh_live *live)
{
    for (int i = 0; i < TABLES; i++)
        g_hash_table_unref(live->tables[i].entries);
    g_free(live);
}

uint64_t bh_live_new_key(struct bh_live *live)
{
    return ++live->last_key;
}

static bool drop_oldest(struct table *table, uint64_t now_ms, uint64_t silent_ms)
{
    struct entry *oldest = g_queue_peek_head(&table->by_age);
    if (!oldest || now_ms - oldest->heard_ms <= silent_ms)
        return false;
    g_queue_unlink(&table->by_age, &oldest->place);
    return g_hash_table_remove(table->entries, &oldest->key);
}

static void advance(struct bh_live *live, uint64_t now_ms)
{
    live->now_ms = MAX(live->now_ms, MAX(now_ms, live->origin_ms) - live->origin_ms + START_MS);
    for (struct table *table = live->tables; table < live->tables + TABLES; table++) {
        while (drop_oldest(table, live->now_ms, table->kept_ms))
            continue;
    }
}

/* Finds or makes it, for the caller to bring up to `now_ms`. NULL if there is no room. */
static void *take(struct table *table, uint64_t now_ms, struct key key, bool insist)
{
    struct entry *entry = g_hash_table_lookup(table->entries, &key);
    if (entry) {
        g_queue_unlink(&table->by_age, &entry->place);
    } else {
        while (table->by_age.length >= table->capacity &&
               drop_oldest(table, now_ms, table->safe_ms))
            continue;
        if (table->by_age.length >= table->capacity && !insist)
            return NULL;
        entry = g_malloc0(table->entry_bytes);
        *entry = (struct entry){.key = key, .place.data = entry, .heard_ms = now_ms};
        g_hash_table_insert(table->entries, &entry->key, entry);
    }
    g_queue_push_tail_link(&table->by_age, &entry->place);
    return entry;
}

struct work {
    uint64_t from_ms, until_ms; /* the first is less */
    const struct bh_live_sums *sums;
};

static void spread(struct bh_live_sums *ring, const struct shape *shape, uint64_t heard_ms,
                   const struct work *work)
{
    uint64_t newest = work->until_ms / shape->step_ms;
    uint64_t oldest = newest - MIN(newest, shape->bins - 1);
    for (uint64_t step = MAX(heard_ms / shape->step_ms + 1, oldest); step <= newest; step++)
        ring[step % shape->bins] = (struct bh_live_sums){0};
    for (uint64_t step = MAX(work->from_ms / shape->step_ms, oldest); step <= newest; step++) {
        uint64_t overlap_ms = MIN(work->until_ms, (step + 1) * shape->step_ms) -
                              MAX(work->from_ms, step * shape->step_ms);
        bh_live_sums_add(&ring[step % shape->bins], work->sums,
                         (double)overlap_ms / (double)(work->until_ms - work->from_ms));
    }
}

static struct bh_live_sums gather(const struct bh_live_sums *ring, const struct shape *shape,
                                  uint64_t heard_ms, uint64_t first, uint32_t count)
{
    struct bh_live_sums sums = {0};
    for (uint64_t step = first; step < first + count && step <= heard_ms / shape->step_ms; step++)
        bh_live_sums_add(&sums, &ring[step % shape->bins], 1);
    return sums;
}

static void add_to_history(struct table *table, struct key key, const struct work *work)
{
    struct bh_live_history *history = take(table, work->until_ms, key, false);
    if (!history)
        return;
    spread(history->recent, &spans[BH_LIVE_RECENT], history->entry.heard_ms, work);
    spread(history->day, &spans[BH_LIVE_DAY], history->entry.heard_ms, work);
    history->entry.heard_ms = work->until_ms;
}

void bh_live_add(struct bh_live *live, uint64_t now_ms, uint64_t span_ms, uint64_t tenant_key,
                 struct bh_flow_id flow, uint64_t client, const struct bh_live_sums *sums)
{
    advance(live, now_ms);
    struct work work = {live->now_ms - CLAMP(span_ms, 1, MAX_SPAN_MS), live->now_ms, sums};
    struct table *tables = live->tables;
    struct client *known = take(&tables[CLIENTS], live->now_ms, (struct key){flow, client}, false);
    if (!known)
        known = take(&tables[CLIENTS], live->now_ms, (struct key){.flow = flow}, true);
    spread(known->ring, &present, known->entry.heard_ms, &work);
    known->entry.heard_ms = live->now_ms;

    bool background = bh_flow_is_background(flow);
    add_to_history(&tables[TOTALS], (struct key){.number = background}, &work);
    if (background)
        return;
    add_to_history(&tables[VOLUMES], (struct key){.flow = flow}, &work);
    add_to_history(&tables[TENANTS], (struct key){.number = tenant_key}, &work);
}

void bh_live_each_client(struct bh_live *live, uint64_t now_ms, bh_live_visitor *visit,
                         void *context)
{
    advance(live, now_ms);
    uint64_t first = (live->now_ms - BH_LIVE_LAG_MS) / present.step_ms - present.steps;
    for (const GList *link = live->tables[CLIENTS].by_age.head; link; link = link->next) {
        const struct client *client = link->data;
        struct bh_live_sums sums =
            gather(client->ring, &present, client->entry.heard_ms, first, present.steps);
        visit(context, client->entry.key.flow, client->entry.key.number, &sums);
    }
}

struct bh_live_steps bh_live_steps(struct bh_live *live, uint64_t now_ms, enum bh_live_span span)
{
    advance(live, now_ms);
    const struct shape *shape = &spans[span];
    /* A long step is shown while under way, once the reports still to come are a small part. */
    uint64_t until_ms = live->now_ms;
    if (until_ms % shape->step_ms < RIPE_MS)
        until_ms = MAX(until_ms - BH_LIVE_LAG_MS, START_MS) / shape->step_ms * shape->step_ms;
    uint64_t end = (until_ms + shape->step_ms - 1) / shape->step_ms;
    uint32_t count = (uint32_t)MIN(end - START_MS / shape->step_ms, shape->steps);
    return (struct bh_live_steps){.span = span,
                                  .first = end - count,
                                  .count = count,
                                  .step_ms = shape->step_ms,
                                  .last_ms = (uint32_t)(until_ms - (end - 1) * shape->step_ms),
                                  .age_ms = live->now_ms - (end - count) * shape->step_ms};
}

const struct bh_live_history *bh_live_volume(const struct bh_live *live, struct bh_flow_id flow)
{
    return g_hash_table_lookup(live->tables[VOLUMES].entries, &(struct key){.flow = flow});
}

const struct bh_live_history *bh_live_tenant(const struct bh_live *live, uint64_t tenant_key)
{
    return g_hash_table_lookup(live->tables[TENANTS].entries, &(struct key){.number = tenant_key});
}

const struct bh_live_history *bh_live_total(const struct bh_live *live, bool background)
{
    return g_hash_table_lookup(live->tables[TOTALS].entries, &(struct key){.number = background});
}

struct bh_live_sums bh_live_read(const struct bh_live_history *history,
                                 const struct bh_live_steps *steps, uint32_t index, uint32_t count)
{
    if (!history)
        return (struct bh_live_sums){0};
    return gather(steps->span == BH_LIVE_DAY ? history->day : history->recent, &spans[steps->span],
                  history->entry.heard_ms, steps->first + index, count);
}
