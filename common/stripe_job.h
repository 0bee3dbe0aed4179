/* Which shards of a band to ask for, and when: the direct way first, then what decoding needs. */
#pragma once

#include "common/fleet.h"
#include "common/stripe_band.h"

/* What the jobs on one lane share. */
struct bh_band_source {
    struct bh_fleet *fleet;
    struct bh_lane *lane;
    const struct bh_fleet_map *map;
    uint64_t absent; /* a target that is known to have none of the shards, or 0 */

    /* Handed out in order, all of a job's at once, and reused when no job holds any. */
    uint8_t *scratch; /* the fleet's; NULL until it is needed */
    uint32_t scratch_used_units;
    uint32_t scratch_holders;
};

/* One band being read. A shard is unasked, in flight, unreachable, or in band.arrived. */
struct bh_band_job {
    const struct bh_fleet_group *group;
    uint32_t in_flight;
    uint32_t unreachable;
    uint32_t from_former; /* asked of the former holder of a slot that is being rebuilt */
    uint32_t unheard;     /* of those, the ones whose new holder may have them too */
    uint32_t hedged;      /* were late, so that others were asked */
    struct bh_band_fetch *fetches[BH_STRIPE_MAX_SHARDS]; /* of those in flight */
    bool doubtful;                                       /* too few shards would not prove a loss */
    bool has_scratch;
    bool settled; /* done with the range and its buffers; what is in flight lands in scratch */
    struct bh_geometry geometry;
    struct bh_band band;
};

/* For the next band of the range, as bh_band_cut. NULL when nothing is left. */
struct bh_band_job *bh_band_job_new(const struct bh_band_source *source,
                                    const struct bh_fleet_group *group,
                                    const struct bh_stripe_range *range, uint32_t *cursor);
/* Only with nothing in flight, or after bh_lane_end. */
void bh_band_job_free(struct bh_band_source *source, struct bh_band_job *job);

/*
 * Does all that needs no waiting, and fails as bh_stripe_read. A job that is no longer `wanted`
 * only settles, and cannot fail.
 */
int bh_band_job_advance(struct bh_band_source *source, struct bh_band_job *job, bool wanted);
/* Whether it waits for a node that is holding it back. */
bool bh_band_job_held(const struct bh_band_source *source, const struct bh_band_job *job);
/* Closes the connections on which it waits. */
void bh_band_job_abandon(struct bh_band_source *source, struct bh_band_job *job);
/* Takes a transfer that has come back from the lane. */
void bh_band_job_take(struct bh_band_source *source, struct bh_transfer *transfer);
