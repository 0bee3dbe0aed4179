/*
 * Each thread takes a batch from the network to the drive, so one's reading overlaps another's
 * writing. A batch's records are appended in one turn, and share a sync.
 */
#include "server/repair/crew.h"

#include "common/clock.h"
#include "common/log.h"
#include "common/size.h"
#include "server/net/network.h"

#include <endian.h>

#define THREADS 4
#define BATCH_SHARDS 128
#define BATCH_BYTES (4 * bh_record_bytes(BH_SHARD_MAX_UNITS))
#define CLIENTS_RECENT_MS 250
/* While clients are active, a thread rests this many times what it worked. */
#define YIELD_TIMES 3
#define YIELD_MAX_MS 1000

struct batch {
    const struct bh_scene *scene;
    struct bh_task **tasks; /* of one family, and all present or all absent */
    size_t count;
    uint64_t bytes;
    _Atomic uint64_t *stored_bytes;
    GAsyncQueue *finished;
};

struct piece {
    struct bh_shard_write write;
    struct bh_task *task;
    struct hand *hand;
};

struct hand {
    struct bh_crew *crew;
    GThread *thread;
    uint32_t number;
    bool has_ring;
    struct bh_ring ring;
    struct bh_courier courier;
    uint8_t *buffer;
    size_t writing;
    struct piece pieces[BATCH_SHARDS];
    struct bh_stripe_range ranges[BATCH_SHARDS];
};

struct bh_crew {
    const struct bh_site *site;
    GAsyncQueue *batches; /* the crew itself, in place of one, ends a thread */
    GMutex lock;          /* guards these two */
    struct hand *hands;
    uint64_t paid_until_us;
};

static bool is_current(const struct bh_site *site, const struct bh_scene *scene)
{
    g_autoptr(GPtrArray) charts = bh_atlas_charts(site->atlas);
    struct bh_scene now;
    return bh_scene_set(&now, site, charts, &scene->post) &&
           now.view.fence_epoch == scene->view.fence_epoch;
}

/* Waits for the batch's turn. False if the work is no longer wanted. */
static bool throttle(struct bh_crew *crew, const struct batch *batch)
{
    uint64_t bandwidth = crew->site->settings->rebuild_bandwidth_bytes;
    if (bh_atlas_is_closed(crew->site->atlas) || !is_current(crew->site, batch->scene))
        return false;
    if (!bandwidth)
        return true;
    g_mutex_lock(&crew->lock);
    uint64_t start_us = MAX(crew->paid_until_us, bh_now_ms() * 1000);
    crew->paid_until_us = start_us + batch->bytes * G_USEC_PER_SEC / bandwidth;
    g_mutex_unlock(&crew->lock);
    return bh_atlas_wait(crew->site->atlas, NULL, start_us / 1000);
}

static void lay_out(struct hand *hand, const struct batch *batch)
{
    uint8_t *block = hand->buffer;
    for (size_t i = 0; i < batch->count; i++) {
        const struct bh_listed *listed = &batch->tasks[i]->listed;
        const struct bh_geometry *geometry = &listed->geometry;
        uint32_t units = bh_listed_units(listed);
        struct bh_record record = {
            .key = {listed->family, geometry->chunk, listed->shard},
            .shape = {.group = htole32(geometry->group),
                      .chunk_units = htole32(geometry->units),
                      .shard_units = htole32(units),
                      .data_shards = geometry->data_shards,
                      .parity_shards = geometry->parity_shards},
            .map_epoch = batch->scene->view.map_epoch,
        };
        memcpy(record.shape.slots, geometry->slots, sizeof record.shape.slots);
        hand->pieces[i] = (struct piece){
            {.record = record, .block = block, .repair = true}, batch->tasks[i], hand};
        hand->ranges[i] = (struct bh_stripe_range){geometry, listed->shard * units, units,
                                                   block + BH_RECORD_BLOCK_BYTES, NULL};
        block += bh_record_bytes(units);
    }
}

static void fetch(struct hand *hand, const struct batch *batch)
{
    const struct bh_site *site = hand->crew->site;
    const struct bh_scene *scene = batch->scene;
    const struct bh_listed *first = &batch->tasks[0]->listed;
    if (bh_courier_aim(&hand->courier, site, scene->chart, first->family) < 0)
        return;
    /* The good units of a damaged copy count, so the target is then a source like any other. */
    const struct bh_slot_view *slot = &scene->view.slots[scene->post.slot];
    uint64_t absent = first->present ? 0 : slot->holder;
    struct bh_cancel cancel = {bh_atlas_is_closed, site->atlas};
    int all =
        bh_stripe_read_shards(hand->courier.fleet, hand->ranges, batch->count, absent, &cancel);

    /* One chunk's trouble must not hold up the others, nor a silent node be waited for again and
     * again. */
    uint64_t until_ms = bh_now_ms() + bh_fleet_timing(hand->courier.fleet)->silence_ms / 2;
    for (size_t i = 0; i < batch->count; i++) {
        int rc = all;
        if (all < 0 && batch->count > 1) {
            if (cancel.wanted(cancel.context))
                return;
            rc = bh_stripe_read_shards(hand->courier.fleet, &hand->ranges[i], 1, absent, &cancel);
        }
        /* Then the former holder's copy, in place of the damaged one. */
        if (rc < 0 && !absent && slot->former)
            rc = bh_stripe_read_shards(hand->courier.fleet, &hand->ranges[i], 1, slot->holder,
                                       &cancel);
        batch->tasks[i]->result = rc == 0 || rc == -EIO ? rc : -EAGAIN;
        if (rc == -EAGAIN && bh_now_ms() > until_ms)
            return;
    }
}

static void on_stored(struct bh_shard_write *write, int result)
{
    struct piece *piece = BH_OWNER(write, struct piece, write);
    piece->hand->writing--;
    if (result == -EEXIST)
        result = -EIO; /* its writer sent shards that disagree */
    else if (result == -ESTALE)
        result = -EAGAIN;
    else if (result < 0 && result != -ENOSPC)
        result = -EROFS;
    piece->task->result = result;
}

static void store(struct hand *hand, const struct batch *batch)
{
    struct bh_target *target = hand->crew->site->targets->pdata[batch->scene->post.target];
    struct bh_turnstile *turnstile = bh_service_turnstile(hand->crew->site->service);
    uint32_t units = 0;
    for (size_t i = 0; i < batch->count; i++)
        units += batch->tasks[i]->result < 0 ? 0 : hand->ranges[i].unit_count;
    struct bh_pass pass;
    bh_turnstile_await(turnstile, BH_WIRE_REPAIR, units, &pass);
    for (size_t i = 0; i < batch->count; i++) {
        struct bh_shard_write *write = &hand->pieces[i].write;
        if (batch->tasks[i]->result < 0)
            continue;
        bh_record_sum_units(write->record.key.chunk, write->record.key.shard,
                            hand->ranges[i].unit_count, write->block);
        write->done = on_stored;
        hand->writing++;
        bh_target_write(target, &hand->ring, write);
    }
    while (hand->writing > 0)
        bh_ring_turn(&hand->ring);
    bh_turnstile_finish(turnstile, &pass);
    for (size_t i = 0; i < batch->count; i++)
        if (batch->tasks[i]->result == 0)
            *batch->stored_bytes += bh_record_bytes(hand->ranges[i].unit_count);
}

static void work(struct hand *hand, const struct batch *batch)
{
    const struct bh_site *site = hand->crew->site;
    struct bh_error error;
    if (!hand->has_ring &&
        bh_ring_init(&hand->ring, BH_NETWORK_MAX_THREADS + hand->number, &error) < 0) {
        bh_log_warning("cannot repair for now: %s", error.text);
        return;
    }
    hand->has_ring = true;
    uint64_t began_ms = bh_now_ms();
    lay_out(hand, batch);
    fetch(hand, batch);
    store(hand, batch);
    uint64_t now_ms = bh_now_ms();
    if (bh_service_quiet_ms(site->service) < CLIENTS_RECENT_MS)
        bh_atlas_wait(site->atlas, NULL,
                      now_ms + MIN(YIELD_TIMES * (now_ms - began_ms), YIELD_MAX_MS));
}

static gpointer run(gpointer context)
{
    struct hand *hand = context;
    struct bh_crew *crew = hand->crew;
    hand->buffer = g_aligned_alloc(1, BATCH_BYTES, BH_UNIT_BYTES);
    for (gpointer item; (item = g_async_queue_pop(crew->batches)) != crew;) {
        struct batch *batch = item;
        if (throttle(crew, batch))
            work(hand, batch);
        GAsyncQueue *finished = g_async_queue_ref(batch->finished);
        g_async_queue_push(finished, batch);
        g_async_queue_unref(finished);
    }
    if (hand->has_ring)
        bh_ring_clear(&hand->ring);
    bh_courier_clear(&hand->courier);
    g_aligned_free(hand->buffer);
    return NULL;
}

struct bh_crew *bh_crew_new(const struct bh_site *site)
{
    struct bh_crew *crew = g_new0(struct bh_crew, 1);
    crew->site = site;
    crew->batches = g_async_queue_new();
    return crew;
}

void bh_crew_free(struct bh_crew *crew)
{
    for (size_t i = 0; crew->hands && i < THREADS; i++)
        g_async_queue_push(crew->batches, crew);
    for (size_t i = 0; crew->hands && i < THREADS; i++)
        g_thread_join(crew->hands[i].thread);
    g_async_queue_unref(crew->batches);
    g_free(crew->hands);
    g_free(crew);
}

static void hire(struct bh_crew *crew)
{
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&crew->lock);
    if (crew->hands)
        return;
    crew->hands = g_new0(struct hand, THREADS);
    for (uint32_t i = 0; i < THREADS; i++) {
        crew->hands[i].crew = crew;
        crew->hands[i].number = i;
        crew->hands[i].thread = g_thread_new("crew", run, &crew->hands[i]);
    }
}

/* Takes as many of the `left` tasks as belong together and fit; one at least. */
static void fill(struct batch *batch, size_t left, uint64_t most_bytes)
{
    const struct bh_listed *first = &batch->tasks[0]->listed;
    for (; batch->count < MIN(left, BATCH_SHARDS); batch->count++) {
        struct bh_task *task = batch->tasks[batch->count];
        uint64_t bytes = batch->bytes + bh_record_bytes(bh_listed_units(&task->listed));
        if (batch->count > 0 && (bytes > most_bytes || task->listed.family != first->family ||
                                 task->listed.present != first->present))
            break;
        task->result = -EAGAIN;
        batch->bytes = bytes;
    }
}

void bh_crew_run(struct bh_crew *crew, const struct bh_scene *scene, struct bh_task **tasks,
                 size_t count, _Atomic uint64_t *stored_bytes)
{
    if (count == 0)
        return;
    hire(crew);
    uint64_t bandwidth = crew->site->settings->rebuild_bandwidth_bytes;
    uint64_t most_bytes = bandwidth ? MIN(bandwidth / THREADS, BATCH_BYTES) : BATCH_BYTES;
    g_autoptr(GAsyncQueue) finished = g_async_queue_new();
    size_t batches = 0;
    for (size_t first = 0; first < count; batches++) {
        struct batch *batch = g_new(struct batch, 1);
        *batch = (struct batch){.scene = scene,
                                .tasks = tasks + first,
                                .stored_bytes = stored_bytes,
                                .finished = finished};
        fill(batch, count - first, most_bytes);
        first += batch->count;
        g_async_queue_push(crew->batches, batch);
    }
    for (; batches > 0; batches--)
        g_free(g_async_queue_pop(finished));
}
