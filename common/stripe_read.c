/* Which shards to ask for, and when: the direct way first, then whatever decoding needs. */
#include "common/clock.h"
#include "common/fleet.h"
#include "common/stripe_band.h"

#define WINDOW_BANDS 128

struct fetch {
    struct bh_transfer transfer; /* first, so that the lane hands back the fetch */
    struct job *job;
    uint32_t shard;
};

/* One band being read. A shard is unasked, in flight, unreachable, or in band.arrived. */
struct job {
    const struct bh_fleet_group *group;
    uint32_t in_flight;
    uint32_t unreachable;
    uint32_t from_former; /* asked of the former holder of a slot that is being rebuilt */
    uint32_t unheard;     /* of those, the ones whose new holder may have them too */
    struct fetch *fetches[BH_STRIPE_MAX_SHARDS]; /* of those in flight */
    bool doubtful;                               /* too few shards would not prove a loss */
    bool has_scratch;
    bool settled; /* the caller has its units; what is in flight lands in scratch */
    struct bh_band band;
};

struct reader {
    struct bh_fleet *fleet;
    struct bh_lane *lane;
    const struct bh_fleet_map *map;

    const struct bh_stripe_range *range; /* the first with bands still to cut */
    const struct bh_stripe_range *end;
    uint32_t cursor;
    uint64_t absent;

    struct job *jobs[WINDOW_BANDS];
    size_t job_count;
    size_t unsettled;

    /* Handed out in order, all of a job's at once, and reused when no job holds any. */
    uint8_t *scratch;
    uint32_t scratch_used_units;
    uint32_t scratch_holders;
};

static uint32_t count_of(uint32_t shards)
{
    return (uint32_t)__builtin_popcount(shards);
}

static uint32_t first_of(uint32_t shards)
{
    return (uint32_t)__builtin_ctz(shards);
}

static struct bh_fleet_target *former_of(const struct job *job, uint32_t shard)
{
    const struct bh_fleet_rebuild *rebuilds = job->group->rebuilds;
    return rebuilds ? rebuilds[job->band.geometry->slots[shard]].former : NULL;
}

/* Whether the shard has a former holder that has not been tried. */
static bool can_fall_back(const struct job *job, uint32_t shard)
{
    return !(job->from_former >> shard & 1) && former_of(job, shard) &&
           !former_of(job, shard)->lost;
}

static struct bh_fleet_target *target_of(const struct job *job, uint32_t shard)
{
    if (job->from_former >> shard & 1)
        return former_of(job, shard);
    return job->group->slots[job->band.geometry->slots[shard]];
}

static uint32_t unasked(const struct job *job)
{
    return bh_band_all_shards(&job->band) &
           ~(job->in_flight | job->unreachable | job->band.arrived);
}

static uint32_t stalled(const struct reader *reader, const struct job *job)
{
    uint32_t found = 0;
    for (uint32_t shards = job->in_flight; shards; shards &= shards - 1) {
        if (bh_lane_stalled(reader->lane, target_of(job, first_of(shards))))
            found |= 1U << first_of(shards);
    }
    return found;
}

/* Those of `shards` that nothing speaks against. */
static uint32_t promising(const struct reader *reader, const struct job *job, uint32_t shards)
{
    uint64_t now_ms = bh_now_ms();
    uint32_t found = 0;
    for (; shards; shards &= shards - 1) {
        const struct bh_fleet_target *target = target_of(job, first_of(shards));
        struct bh_fleet_node *node = reader->map->members[target->member].node;
        if (bh_fleet_node_check(node, now_ms) == BH_FLEET_NODE_UP &&
            !bh_lane_stalled(reader->lane, target) && !bh_lane_lagging(reader->lane, target))
            found |= 1U << first_of(shards);
    }
    return found;
}

/* Asks for the first `limit` of `shards`, and returns how many that was. */
static uint32_t ask(struct reader *reader, struct job *job, uint32_t shards, uint32_t limit)
{
    const struct bh_band *band = &job->band;
    uint32_t asked = 0;
    for (; shards && asked < limit; shards &= shards - 1, asked++) {
        uint32_t shard = first_of(shards);
        struct fetch *fetch = g_new(struct fetch, 1);
        fetch->job = job;
        fetch->shard = shard;
        job->fetches[shard] = fetch;
        job->in_flight |= 1U << shard;
        bh_lane_prepare(reader->lane, &fetch->transfer, BH_WIRE_READ, band->geometry, shard,
                        band->first_unit, band->unit_count, band->buffers[shard]);
        bh_lane_submit(reader->lane, target_of(job, shard), &fetch->transfer);
    }
    return asked;
}

static bool claim_scratch(struct reader *reader, struct job *job)
{
    uint32_t units = bh_band_scratch_units(&job->band);
    if (job->has_scratch)
        return true;
    if (reader->scratch_used_units + units > BH_SCRATCH_UNITS)
        return false;
    if (!reader->scratch)
        reader->scratch = bh_fleet_take_scratch(reader->fleet);
    bh_band_set_scratch(&job->band,
                        reader->scratch + (size_t)reader->scratch_used_units * BH_UNIT_BYTES);
    reader->scratch_used_units += units;
    reader->scratch_holders++;
    job->has_scratch = true;
    return true;
}

/* A stalled request stays in flight, in case the others fail; it is only no longer counted on. */
static void ask_enough(struct reader *reader, struct job *job)
{
    const struct bh_band *band = &job->band;
    uint32_t late = stalled(reader, job);
    if (!bh_band_deficit(band, job->in_flight & ~late))
        return;
    ask(reader, job, promising(reader, job, unasked(job) & band->wanted), UINT32_MAX);
    uint32_t deficit = bh_band_deficit(band, job->in_flight & ~late);
    if (!deficit)
        return;

    uint32_t spares = promising(reader, job, unasked(job) & ~band->wanted);
    if (count_of(spares) < deficit) {
        ask(reader, job, unasked(job) & band->wanted, UINT32_MAX);
        deficit = bh_band_deficit(band, job->in_flight & ~late);
    }
    if (deficit && (unasked(job) & ~band->wanted) && claim_scratch(reader, job)) {
        deficit -= ask(reader, job, spares, deficit);
        ask(reader, job, unasked(job) & ~band->wanted, deficit);
    }
}

static int advance(struct reader *reader, struct job *job)
{
    struct bh_band *band = &job->band;
    if (!job->settled && bh_band_deficit(band, 0)) {
        if (bh_band_deficit(band, bh_band_all_shards(band) & ~band->arrived))
            return job->doubtful ? -EAGAIN : -EIO;
        ask_enough(reader, job);
        return job->in_flight || unasked(job) ? 0 : -EAGAIN;
    }

    /* Decoding writes where a wanted shard would land, so that request must be over first. */
    if (!job->settled && !(job->in_flight & band->wanted)) {
        bh_band_decode(band);
        job->settled = true;
        reader->unsettled--;
    }
    /* Abandoning takes a connection's other requests along, so spare those that move. */
    for (uint32_t shards = stalled(reader, job); shards; shards &= shards - 1)
        bh_lane_abandon(reader->lane, target_of(job, first_of(shards)));
    return 0;
}

/* The target that was asked gave nothing, and `never` will, or may yet. */
static void take_miss(struct job *job, uint32_t shard, bool never)
{
    uint32_t bit = 1U << shard;
    if (can_fall_back(job, shard)) {
        job->from_former |= bit;
        job->unheard |= never ? 0 : bit;
    } else if (never && !(job->unheard & bit)) {
        job->band.arrived |= bit;
    } else {
        job->unreachable |= bit;
    }
}

static void take_result(struct reader *reader, struct fetch *fetch)
{
    struct job *job = fetch->job;
    uint32_t shard = fetch->shard;
    uint64_t target = target_of(job, shard)->id;
    bool damaged = false;
    job->in_flight &= ~(1U << shard);
    switch (job->settled ? -ECANCELED : fetch->transfer.result) {
    case -ECANCELED:
        break;
    case BH_WIRE_OK:
        damaged = !bh_band_verify(&job->band, shard, fetch->transfer.checksums);
        /* There is room for only one copy, and the other may have what this one lacks. */
        job->doubtful |= damaged && ((job->unheard >> shard & 1) || can_fall_back(job, shard));
        break;
    case BH_WIRE_IO_ERROR:
    case BH_WIRE_BAD_CHECKSUM:
    case BH_WIRE_BAD_RANGE:
        damaged = true;
        __attribute__((fallthrough));
    case BH_WIRE_NO_SHARD:
        take_miss(job, shard, true);
        break;
    default:
        take_miss(job, shard, false);
    }
    if (damaged)
        bh_fleet_report_damage(reader->fleet, job->band.geometry->chunk, shard, target);
    g_free(fetch);
}

/* Starts a job for the next band of reader->range, or moves on to the next range. */
static int admit(struct reader *reader)
{
    const struct bh_stripe_range *range = reader->range;
    const struct bh_geometry *geometry = range->geometry;
    const struct bh_fleet_group *group = bh_fleet_map_group(reader->map, geometry->group);
    if (!group)
        return -EAGAIN;

    g_autofree struct job *job = g_new(struct job, 1);
    if (!bh_band_cut(&job->band, range, BH_SCRATCH_UNITS, &reader->cursor)) {
        reader->range++;
        reader->cursor = 0;
        return 0;
    }
    job->group = group;
    job->in_flight = job->unreachable = job->from_former = job->unheard = 0;
    job->doubtful = job->has_scratch = job->settled = false;
    for (uint32_t shards = unasked(job); shards; shards &= shards - 1) {
        uint32_t shard = first_of(shards);
        if (geometry->slots[shard] >= reader->map->data_shards + reader->map->parity_shards)
            job->band.arrived |= 1U << shard;
        else if (target_of(job, shard)->lost || target_of(job, shard)->id == reader->absent)
            take_miss(job, shard, true);
    }
    reader->jobs[reader->job_count++] = g_steal_pointer(&job);
    reader->unsettled++;
    return 0;
}

static void free_job(struct reader *reader, struct job *job)
{
    for (uint32_t shards = job->in_flight; shards; shards &= shards - 1)
        g_free(job->fetches[first_of(shards)]);
    if (job->has_scratch && !--reader->scratch_holders)
        reader->scratch_used_units = 0;
    g_free(job);
}

/* Does all that needs no waiting. A job that ends may leave its place or its scratch to another. */
static int advance_all(struct reader *reader)
{
    int rc = 0;
    for (bool again = true; again && !rc;) {
        while (!rc && reader->range < reader->end && reader->job_count < WINDOW_BANDS)
            rc = admit(reader);

        size_t kept = 0;
        for (size_t i = 0; i < reader->job_count; i++) {
            struct job *job = reader->jobs[i];
            if (!rc)
                rc = advance(reader, job);
            if (job->settled && !job->in_flight)
                free_job(reader, job);
            else
                reader->jobs[kept++] = job;
        }
        again = kept < reader->job_count;
        reader->job_count = kept;
    }
    return rc;
}

int bh_stripe_read_shards(struct bh_fleet *fleet, const struct bh_stripe_range *ranges,
                          size_t count, uint64_t absent, const struct bh_cancel *cancel)
{
    if (!count)
        return 0;
    struct reader reader = {
        .fleet = fleet, .range = ranges, .end = ranges + count, .absent = absent};
    int rc = bh_fleet_take_lane(fleet, cancel, &reader.lane);
    if (rc)
        return rc;
    reader.map = bh_lane_map(reader.lane);

    while (!rc) {
        rc = advance_all(&reader);
        if (rc || (!reader.unsettled && reader.range == reader.end))
            break;
        rc = bh_lane_wait(reader.lane, cancel);
        for (struct bh_transfer *transfer; (transfer = bh_lane_next(reader.lane));)
            take_result(&reader, (struct fetch *)transfer);
    }

    bh_fleet_return_lane(fleet, reader.lane);
    for (size_t i = 0; i < reader.job_count; i++)
        free_job(&reader, reader.jobs[i]);
    if (reader.scratch)
        bh_fleet_return_scratch(fleet, reader.scratch);
    return rc;
}

int bh_stripe_read(struct bh_fleet *fleet, const struct bh_stripe_range *ranges, size_t count,
                   const struct bh_cancel *cancel)
{
    for (size_t i = 0; i < count; i++)
        bh_assert((uint64_t)ranges[i].first_unit + ranges[i].unit_count <=
                  ranges[i].geometry->units);
    return bh_stripe_read_shards(fleet, ranges, count, 0, cancel);
}
