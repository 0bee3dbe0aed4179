/* Cuts ranges into bands, and keeps a window of them in flight on one lane. */
#include "common/stripe_read.h"

#include "common/clock.h"
#include "common/stripe_job.h"

#define WINDOW_BANDS 128
#define OVERDUE_HEDGES 6
/* How long a wary reader waits once as many shards are missing as there are parities, or fewer. */
#define LIKELY_GONE_MS 40
#define PERHAPS_GONE_MS 1000

struct place {
    struct bh_band_job *job;
    struct bh_stripe_task *task; /* NULL once the job is settled */
    uint64_t started_ms;
    uint64_t unheld_ms; /* since when QoS has not held it back */
    uint32_t lost;      /* shards that the map said were gone */
};

struct bh_stripe_reader {
    struct bh_band_source source;
    GQueue waiting; /* tasks with bands still to cut */
    GQueue ended;
    int failure; /* the first of any task */
    struct place window[WINDOW_BANDS];
    size_t job_count;
    size_t unsettled;
    uint64_t now_ms; /* when it last took tasks on */
    bool draining;   /* its own lane has a new map, and the jobs point into the old one */
};

static void fail_task(struct bh_stripe_reader *reader, struct bh_stripe_task *task, int code)
{
    task->result = code;
    if (!reader->failure)
        reader->failure = code;
}

static void release_task(struct bh_stripe_reader *reader, struct bh_stripe_task *task)
{
    if (!--task->holds)
        g_queue_push_tail_link(&reader->ended, &task->link);
}

/* Starts a job for the next band of the first waiting task, or moves on to the next task. */
static void admit(struct bh_stripe_reader *reader)
{
    struct bh_stripe_task *task = reader->waiting.head->data;
    const struct bh_fleet_map *map = reader->source.map;
    const struct bh_fleet_group *group =
        map ? bh_fleet_map_group(map, task->range.geometry->group) : NULL;
    if (!group && !task->result)
        fail_task(reader, task, -EAGAIN);
    struct bh_band_job *job =
        task->result ? NULL : bh_band_job_new(&reader->source, group, &task->range, &task->cursor);
    if (job) {
        reader->window[reader->job_count++] =
            (struct place){job, task, reader->now_ms, reader->now_ms, job->band.arrived};
        reader->unsettled++;
        task->holds++;
    } else {
        g_queue_pop_head_link(&reader->waiting);
        release_task(reader, task);
    }
}

static void advance(struct bh_stripe_reader *reader, struct place *place)
{
    struct bh_stripe_task *task = place->task;
    int rc = bh_band_job_advance(&reader->source, place->job, task && !task->result);
    if (!task)
        return;
    if (rc) {
        fail_task(reader, task, rc);
        bh_band_job_advance(&reader->source, place->job, false);
    }
    if (place->job->settled) {
        reader->unsettled--;
        release_task(reader, g_steal_pointer(&place->task));
    }
}

/* Does all that needs no waiting. A job that ends may leave its place or its scratch to another. */
static void advance_all(struct bh_stripe_reader *reader, bool stop_at_failure)
{
    for (bool again = true; again && !(stop_at_failure && reader->failure);) {
        while (reader->waiting.head && !reader->draining && reader->job_count < WINDOW_BANDS)
            admit(reader);

        size_t kept = 0;
        for (size_t i = 0; i < reader->job_count; i++) {
            struct place place = reader->window[i];
            if (!(stop_at_failure && reader->failure))
                advance(reader, &place);
            if (place.job->settled && !place.job->in_flight)
                bh_band_job_free(&reader->source, place.job);
            else
                reader->window[kept++] = place;
        }
        again = kept < reader->job_count && (reader->waiting.head || reader->source.scratch);
        reader->job_count = kept;
    }
}

static void take_results(struct bh_stripe_reader *reader)
{
    for (struct bh_transfer *transfer; (transfer = bh_lane_next(reader->source.lane));)
        bh_band_job_take(&reader->source, transfer);
}

/* After bh_lane_end. */
static void free_jobs(struct bh_stripe_reader *reader)
{
    struct bh_band_source *source = &reader->source;
    for (size_t i = 0; i < reader->job_count; i++)
        bh_band_job_free(source, reader->window[i].job);
    reader->job_count = 0;
    if (source->scratch)
        bh_fleet_return_scratch(source->fleet, g_steal_pointer(&source->scratch));
}

static void add(struct bh_stripe_reader *reader, struct bh_stripe_task *task)
{
    *task = (struct bh_stripe_task){.range = task->range, .link.data = task, .holds = 1};
    g_queue_push_tail_link(&reader->waiting, &task->link);
}

static void check_range(const struct bh_stripe_range *range)
{
    bh_assert((uint64_t)range->first_unit + range->unit_count <= range->geometry->units);
}

static void excuse_held(struct bh_stripe_reader *reader, uint64_t now_ms)
{
    if (!bh_throttle_is_on(bh_fleet_throttle(reader->source.fleet)))
        return;
    /* A job with nothing in flight waits for the scratch of the others. */
    bool any_held = false;
    for (size_t i = 0; i < reader->job_count; i++) {
        if (bh_band_job_held(&reader->source, reader->window[i].job)) {
            reader->window[i].unheld_ms = now_ms;
            any_held = true;
        }
    }
    for (size_t i = 0; any_held && i < reader->job_count; i++)
        if (!reader->window[i].job->in_flight)
            reader->window[i].unheld_ms = now_ms;
}

/* Whether the job waits for silent nodes, though others have hinted that its chunk has moved. */
static bool seems_gone(const struct place *place, uint64_t now_ms)
{
    const struct bh_band *band = &place->job->band;
    uint32_t missing = band->arrived & ~band->good[0];
    if (!place->task || !(missing & ~place->lost))
        return false;
    bool likely = __builtin_popcount(missing) >= band->geometry->parity_shards;
    return now_ms > place->unheld_ms + (likely ? LIKELY_GONE_MS : PERHAPS_GONE_MS);
}

static bool any_seems_gone(struct bh_stripe_reader *reader)
{
    reader->now_ms = bh_now_ms();
    excuse_held(reader, reader->now_ms);
    for (size_t i = 0; i < reader->job_count; i++)
        if (seems_gone(&reader->window[i], reader->now_ms))
            return true;
    return false;
}

static int read_ranges(struct bh_fleet *fleet, const struct bh_stripe_range *ranges, size_t count,
                       uint64_t absent, bool wary, const struct bh_cancel *cancel)
{
    if (!count)
        return 0;
    struct bh_stripe_reader reader = {.source = {.fleet = fleet, .absent = absent}};
    int rc = bh_fleet_take_lane(fleet, cancel, &reader.source.lane);
    if (rc)
        return rc;
    reader.now_ms = bh_now_ms();
    reader.source.map = bh_lane_map(reader.source.lane);
    g_autofree struct bh_stripe_task *tasks = g_new(struct bh_stripe_task, count);
    for (size_t i = 0; i < count; i++) {
        tasks[i].range = ranges[i];
        add(&reader, &tasks[i]);
    }

    while (!rc) {
        advance_all(&reader, true);
        rc = reader.failure;
        if (rc || reader.ended.length == count)
            break;
        rc = wary && any_seems_gone(&reader) ? -EAGAIN : bh_lane_wait(reader.source.lane, cancel);
        take_results(&reader);
    }
    bh_fleet_return_lane(fleet, reader.source.lane);
    free_jobs(&reader);
    return rc;
}

int bh_stripe_read_shards(struct bh_fleet *fleet, const struct bh_stripe_range *ranges,
                          size_t count, uint64_t absent, const struct bh_cancel *cancel)
{
    return read_ranges(fleet, ranges, count, absent, false, cancel);
}

int bh_stripe_read_warily(struct bh_fleet *fleet, const struct bh_stripe_range *ranges,
                          size_t count, const struct bh_cancel *cancel)
{
    for (size_t i = 0; i < count; i++)
        check_range(&ranges[i]);
    return read_ranges(fleet, ranges, count, 0, true, cancel);
}

int bh_stripe_read(struct bh_fleet *fleet, const struct bh_stripe_range *ranges, size_t count,
                   const struct bh_cancel *cancel)
{
    for (size_t i = 0; i < count; i++)
        check_range(&ranges[i]);
    return bh_stripe_read_shards(fleet, ranges, count, 0, cancel);
}

struct bh_stripe_reader *bh_stripe_reader_new(struct bh_fleet *fleet)
{
    struct bh_stripe_reader *reader = g_new0(struct bh_stripe_reader, 1);
    reader->source.fleet = fleet;
    reader->source.lane = bh_lane_new(bh_fleet_timing(fleet), bh_fleet_throttle(fleet), 0);
    return reader;
}

/* Drops what only settled jobs still wait for. */
static void rest(struct bh_stripe_reader *reader)
{
    if (reader->source.map)
        bh_lane_end(reader->source.lane);
    free_jobs(reader);
}

void bh_stripe_reader_free(struct bh_stripe_reader *reader)
{
    rest(reader);
    bh_lane_free(reader->source.lane);
    g_free(reader);
}

void bh_stripe_reader_add(struct bh_stripe_reader *reader, struct bh_stripe_task *task)
{
    check_range(&task->range);
    add(reader, task);
}

static void refresh(struct bh_stripe_reader *reader)
{
    struct bh_band_source *source = &reader->source;
    bool busy = reader->job_count > 0;
    reader->draining = !bh_fleet_update_lane(source->fleet, source->lane, busy) && busy;
    reader->now_ms = bh_now_ms();
    source->map = bh_lane_map(source->lane);
    if (source->map && !busy)
        bh_lane_begin(source->lane);
}

/* A node that goes on answering later requests never looks stalled, even if it has lost one. */
static void end_overdue(struct bh_stripe_reader *reader)
{
    uint64_t limit_ms = (uint64_t)OVERDUE_HEDGES * bh_fleet_timing(reader->source.fleet)->hedge_ms;
    uint64_t now_ms = bh_now_ms();
    excuse_held(reader, now_ms);
    for (struct place *place = reader->window;
         place < reader->window + reader->job_count &&
         now_ms > place->started_ms + MIN(limit_ms, LIKELY_GONE_MS);
         place++) {
        if (now_ms <= place->unheld_ms + limit_ms && !seems_gone(place, now_ms))
            continue;
        if (place->task && !place->task->result)
            fail_task(reader, place->task, -EAGAIN);
        bh_band_job_abandon(&reader->source, place->job);
    }
}

/* Afterwards some job is unsettled, or no task is left. */
static void step(struct bh_stripe_reader *reader)
{
    do {
        if (reader->waiting.head)
            refresh(reader);
        advance_all(reader, false);
        if (!reader->unsettled)
            rest(reader);
    } while (reader->waiting.head && !reader->unsettled);
}

void bh_stripe_reader_send(struct bh_stripe_reader *reader)
{
    if (reader->waiting.head)
        step(reader);
    if (reader->unsettled)
        bh_lane_send(reader->source.lane);
}

void bh_stripe_reader_poll(struct bh_stripe_reader *reader, int wake_fd, uint32_t timeout_ms)
{
    if (reader->waiting.head)
        step(reader);
    if (!reader->unsettled)
        return;
    bh_lane_poll(reader->source.lane, wake_fd, reader->ended.head ? 0 : timeout_ms);
    take_results(reader);
    step(reader);
    end_overdue(reader);
}

struct bh_stripe_task *bh_stripe_reader_next(struct bh_stripe_reader *reader)
{
    GList *link = g_queue_pop_head_link(&reader->ended);
    return link ? link->data : NULL;
}
