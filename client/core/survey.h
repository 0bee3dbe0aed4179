/* Gathers the stretches ahead of a reader into runs that are each worth one fetch. No I/O. */
#pragma once

#include "client/core/layout.h"

#define BH_SURVEY_MAX_RUNS 40
/* Shorter runs would waste the buffers; a read fetches all of its own at once anyway. */
#define BH_RUN_MIN_UNITS 4

/* Units within one aligned BH_SHARD_MAX_UNITS of a chunk. A few among them may not be wanted. */
struct bh_run {
    uint64_t offset; /* in the file, of its first stretch */
    uint32_t first_unit;
    uint32_t end_unit;
    uint32_t wanted_units;
    struct bh_geometry geometry;
};

struct bh_survey {
    uint64_t offset;   /* how far it has come */
    uint64_t end;      /* from here on it only completes runs */
    bool whole_chunks; /* and the chunk of the last */
    size_t count;
    struct bh_run runs[BH_SURVEY_MAX_RUNS];
};

/* Takes the stretch at the survey's offset, or returns false, which ends the survey. */
bool bh_survey_add(struct bh_survey *survey, const struct bh_stretch *stretch);
