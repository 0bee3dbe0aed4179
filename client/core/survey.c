#include "client/core/survey.h"

#include <string.h>

#define GAP_MAX_UNITS 8   /* that cost less to fetch than a request does */
#define SHORT_RUNS_KEPT 8 /* in case they grow */

static bool join(struct bh_run *run, const struct bh_stretch *stretch)
{
    if (run->geometry.chunk != stretch->geometry.chunk || stretch->first_unit < run->first_unit ||
        stretch->first_unit > run->end_unit + GAP_MAX_UNITS ||
        stretch->first_unit / BH_SHARD_MAX_UNITS != run->first_unit / BH_SHARD_MAX_UNITS)
        return false;
    run->end_unit = MAX(run->end_unit, stretch->first_unit + stretch->unit_count);
    run->wanted_units += stretch->unit_count;
    return true;
}

static void drop_oldest_short_run(struct bh_survey *survey)
{
    size_t kept = 0;
    for (size_t i = survey->count; i-- > 0;) {
        if (survey->runs[i].wanted_units < BH_RUN_MIN_UNITS && ++kept == SHORT_RUNS_KEPT) {
            memmove(&survey->runs[i], &survey->runs[i + 1],
                    (--survey->count - i) * sizeof survey->runs[0]);
            return;
        }
    }
}

static bool completes_chunk(const struct bh_survey *survey, const struct bh_stretch *stretch)
{
    if (!survey->whole_chunks || !survey->count)
        return false;
    const struct bh_run *last = &survey->runs[survey->count - 1];
    return last->geometry.chunk == stretch->geometry.chunk && last->end_unit == stretch->first_unit;
}

static bool take(struct bh_survey *survey, const struct bh_stretch *stretch)
{
    bool within = survey->offset < survey->end;
    if (!stretch->unit_count || stretch->packed)
        return within;
    for (size_t i = survey->count; i-- > 0;)
        if (join(&survey->runs[i], stretch))
            return true;
    if (!within && !completes_chunk(survey, stretch))
        return false;
    drop_oldest_short_run(survey);
    if (survey->count == BH_SURVEY_MAX_RUNS)
        return false;
    survey->runs[survey->count++] =
        (struct bh_run){.offset = stretch->offset,
                        .first_unit = stretch->first_unit,
                        .end_unit = stretch->first_unit + stretch->unit_count,
                        .wanted_units = stretch->unit_count,
                        .geometry = stretch->geometry};
    return true;
}

bool bh_survey_add(struct bh_survey *survey, const struct bh_stretch *stretch)
{
    if (!take(survey, stretch))
        return false;
    survey->offset += stretch->length;
    return true;
}
