#include "common/stripe_job.h"

#include "common/clock.h"

#include <string.h>

struct bh_band_fetch {
    struct bh_transfer transfer; /* first, so that the lane hands back the fetch */
    struct bh_band_job *job;
    uint32_t shard;
    uint8_t secret[BH_WIRE_SECRET_BYTES]; /* the lane's may change before this is signed */
};

static void free_fetch(struct bh_band_fetch *fetch)
{
    explicit_bzero(fetch->secret, sizeof fetch->secret);
    g_free(fetch);
}

static uint32_t count_of(uint32_t shards)
{
    return (uint32_t)__builtin_popcount(shards);
}

static uint32_t first_of(uint32_t shards)
{
    return (uint32_t)__builtin_ctz(shards);
}

static struct bh_fleet_target *former_of(const struct bh_band_job *job, uint32_t shard)
{
    const struct bh_fleet_rebuild *rebuilds = job->group->rebuilds;
    return rebuilds ? rebuilds[job->band.geometry->slots[shard]].former : NULL;
}

/* Whether the shard has a former holder that has not been tried. */
static bool can_fall_back(const struct bh_band_job *job, uint32_t shard)
{
    return !(job->from_former >> shard & 1) && former_of(job, shard) &&
           !former_of(job, shard)->lost;
}

static struct bh_fleet_target *target_of(const struct bh_band_job *job, uint32_t shard)
{
    if (job->from_former >> shard & 1)
        return former_of(job, shard);
    return job->group->slots[job->band.geometry->slots[shard]];
}

static uint32_t unasked(const struct bh_band_job *job)
{
    return bh_band_all_shards(&job->band) &
           ~(job->in_flight | job->unreachable | job->band.arrived);
}

static uint32_t stalled(const struct bh_band_source *source, const struct bh_band_job *job)
{
    uint32_t found = 0;
    for (uint32_t shards = job->in_flight; shards; shards &= shards - 1) {
        if (bh_lane_stalled(source->lane, target_of(job, first_of(shards))))
            found |= 1U << first_of(shards);
    }
    return found;
}

/* Those of `shards` that nothing speaks against. */
static uint32_t promising(const struct bh_band_source *source, const struct bh_band_job *job,
                          uint32_t shards)
{
    uint64_t now_ms = bh_now_ms();
    uint32_t found = 0;
    for (; shards; shards &= shards - 1) {
        const struct bh_fleet_target *target = target_of(job, first_of(shards));
        struct bh_fleet_node *node = source->map->members[target->member].node;
        if (bh_fleet_node_check(node, now_ms) == BH_FLEET_NODE_UP &&
            !bh_lane_stalled(source->lane, target) && !bh_lane_lagging(source->lane, target))
            found |= 1U << first_of(shards);
    }
    return found;
}

/* Asks for the first `limit` of `shards`, and returns how many that was. */
static uint32_t ask(struct bh_band_source *source, struct bh_band_job *job, uint32_t shards,
                    uint32_t limit)
{
    const struct bh_band *band = &job->band;
    uint32_t asked = 0;
    for (; shards && asked < limit; shards &= shards - 1, asked++) {
        uint32_t shard = first_of(shards);
        struct bh_band_fetch *fetch = g_new(struct bh_band_fetch, 1);
        fetch->job = job;
        fetch->shard = shard;
        job->fetches[shard] = fetch;
        job->in_flight |= 1U << shard;
        bh_lane_prepare(source->lane, &fetch->transfer, BH_WIRE_READ, band->geometry, shard,
                        band->first_unit, band->unit_count, band->buffers[shard]);
        fetch->transfer.secret =
            memcpy(fetch->secret, fetch->transfer.secret, sizeof fetch->secret);
        bh_lane_submit(source->lane, target_of(job, shard), &fetch->transfer);
    }
    return asked;
}

static bool claim_scratch(struct bh_band_source *source, struct bh_band_job *job)
{
    uint32_t units = bh_band_scratch_units(&job->band);
    if (job->has_scratch)
        return true;
    if (source->scratch_used_units + units > BH_SCRATCH_UNITS)
        return false;
    if (!source->scratch)
        source->scratch = bh_fleet_take_scratch(source->fleet);
    bh_band_set_scratch(&job->band,
                        source->scratch + (size_t)source->scratch_used_units * BH_UNIT_BYTES);
    source->scratch_used_units += units;
    source->scratch_holders++;
    job->has_scratch = true;
    return true;
}

/* A stalled request stays in flight, in case the others fail; it is only no longer counted on. */
static void ask_enough(struct bh_band_source *source, struct bh_band_job *job, uint32_t late)
{
    const struct bh_band *band = &job->band;
    if (!bh_band_deficit(band, job->in_flight & ~late))
        return;
    ask(source, job, promising(source, job, unasked(job) & band->wanted), UINT32_MAX);
    uint32_t deficit = bh_band_deficit(band, job->in_flight & ~late);
    if (!deficit)
        return;

    uint32_t spares = promising(source, job, unasked(job) & ~band->wanted);
    if (count_of(spares) < deficit) {
        ask(source, job, unasked(job) & band->wanted, UINT32_MAX);
        deficit = bh_band_deficit(band, job->in_flight & ~late);
    }
    if (deficit && (unasked(job) & ~band->wanted) && claim_scratch(source, job)) {
        deficit -= ask(source, job, spares, deficit);
        ask(source, job, unasked(job) & ~band->wanted, deficit);
    }
}

static void count_hedges(const struct bh_band_source *source, struct bh_band_job *job,
                         uint32_t late)
{
    for (uint32_t shards = late & ~job->hedged; shards; shards &= shards - 1)
        bh_fleet_node_hedged(source->map->members[target_of(job, first_of(shards))->member].node);
    job->hedged |= late;
}

int bh_band_job_advance(struct bh_band_source *source, struct bh_band_job *job, bool wanted)
{
    struct bh_band *band = &job->band;
    if (wanted && !job->settled && bh_band_deficit(band, 0)) {
        if (bh_band_deficit(band, bh_band_all_shards(band) & ~band->arrived))
            return job->doubtful ? -EAGAIN : -EIO;
        uint32_t late = stalled(source, job);
        uint32_t asked_before = job->in_flight;
        ask_enough(source, job, late);
        if (job->in_flight != asked_before)
            count_hedges(source, job, late);
        return job->in_flight || unasked(job) ? 0 : -EAGAIN;
    }

    /* Decoding writes where a wanted shard would land, so that request must be over first. */
    if (!job->settled && !(job->in_flight & band->wanted)) {
        if (wanted)
            bh_band_decode(band);
        job->settled = true;
    }
    /* Abandoning takes a connection's other requests along, so spare those that move. */
    for (uint32_t shards = stalled(source, job); shards; shards &= shards - 1)
        bh_lane_abandon(source->lane, target_of(job, first_of(shards)));
    return 0;
}

bool bh_band_job_held(const struct bh_band_source *source, const struct bh_band_job *job)
{
    for (uint32_t shards = job->in_flight; shards; shards &= shards - 1)
        if (bh_lane_held(source->lane, target_of(job, first_of(shards))))
            return true;
    return false;
}

void bh_band_job_abandon(struct bh_band_source *source, struct bh_band_job *job)
{
    for (uint32_t shards = job->in_flight; shards; shards &= shards - 1)
        bh_lane_abandon(source->lane, target_of(job, first_of(shards)));
}

/* The target that was asked gave nothing, and `never` will, or may yet. */
static void take_miss(struct bh_band_job *job, uint32_t shard, bool never)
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

void bh_band_job_take(struct bh_band_source *source, struct bh_transfer *transfer)
{
    struct bh_band_fetch *fetch = (struct bh_band_fetch *)transfer;
    struct bh_band_job *job = fetch->job;
    uint32_t shard = fetch->shard;
    uint64_t target = target_of(job, shard)->id;
    bool damaged = false;
    job->in_flight &= ~(1U << shard);
    switch (job->settled ? -ECANCELED : fetch->transfer.result) {
    case -ECANCELED:
        break;
    case BH_WIRE_OK:
        bh_fleet_note_passed(source->fleet, job->band.unit_count);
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
        bh_fleet_report_damage(source->fleet, job->band.geometry->chunk, shard, target);
    free_fetch(fetch);
}

struct bh_band_job *bh_band_job_new(const struct bh_band_source *source,
                                    const struct bh_fleet_group *group,
                                    const struct bh_stripe_range *range, uint32_t *cursor)
{
    struct bh_band_job *job = g_new(struct bh_band_job, 1);
    if (!bh_band_cut(&job->band, range, BH_SCRATCH_UNITS, cursor)) {
        g_free(job);
        return NULL;
    }
    job->geometry = *range->geometry;
    job->band.geometry = &job->geometry;
    job->group = group;
    job->in_flight = job->unreachable = job->from_former = job->unheard = job->hedged = 0;
    job->doubtful = job->has_scratch = job->settled = false;
    for (uint32_t shards = unasked(job); shards; shards &= shards - 1) {
        uint32_t shard = first_of(shards);
        if (job->geometry.slots[shard] >= source->map->data_shards + source->map->parity_shards)
            job->band.arrived |= 1U << shard;
        else if (target_of(job, shard)->lost || target_of(job, shard)->id == source->absent)
            take_miss(job, shard, true);
    }
    return job;
}

void bh_band_job_free(struct bh_band_source *source, struct bh_band_job *job)
{
    for (uint32_t shards = job->in_flight; shards; shards &= shards - 1)
        free_fetch(job->fetches[first_of(shards)]);
    if (job->has_scratch && !--source->scratch_holders)
        source->scratch_used_units = 0;
    g_free(job);
}
