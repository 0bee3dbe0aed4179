#include "client/core/survey.h"
#include "tests/unit/unit.h"

static bool add(struct bh_survey *survey, uint64_t chunk, uint32_t first_unit, uint32_t unit_count)
{
    return bh_survey_add(survey, &(struct bh_stretch){.offset = survey->offset,
                                                      .length = unit_count * BH_UNIT_BYTES,
                                                      .first_unit = first_unit,
                                                      .unit_count = unit_count,
                                                      .geometry.chunk = chunk});
}

static void expect_run(const struct bh_run *run, uint64_t chunk, uint32_t first_unit,
                       uint32_t end_unit)
{
    ck_assert_uint_eq(run->geometry.chunk, chunk);
    ck_assert_uint_eq(run->first_unit, first_unit);
    ck_assert_uint_eq(run->end_unit, end_unit);
}

/* It goes past its end to complete a shard, or the chunk. */
START_TEST(units_in_file_order_make_one_run_for_each_shard)
{
    struct bh_survey survey = {.end = 300 * (uint64_t)BH_UNIT_BYTES, .whole_chunks = _i};
    uint32_t unit = 0;
    while (add(&survey, 1 + unit / BH_CHUNK_MAX_UNITS, unit % BH_CHUNK_MAX_UNITS, 1))
        unit++;
    ck_assert_uint_eq(survey.count, _i ? 4 : 2);
    ck_assert_uint_eq(survey.offset, survey.count * BH_SHARD_MAX_UNITS * BH_UNIT_BYTES);
    for (uint32_t i = 0; i < survey.count; i++)
        expect_run(&survey.runs[i], 1, i * BH_SHARD_MAX_UNITS, (i + 1) * BH_SHARD_MAX_UNITS);
}

START_TEST(a_run_goes_on_across_scattered_overwrites)
{
    struct bh_survey survey = {.end = UINT64_MAX};
    for (uint32_t unit = 0; unit < BH_SHARD_MAX_UNITS; unit++)
        ck_assert(unit % 4 && unit > 4 ? add(&survey, 100 + unit, 7, 1) : add(&survey, 1, unit, 1));
    expect_run(&survey.runs[0], 1, 0, BH_SHARD_MAX_UNITS - 3);
    for (size_t i = 1; i < survey.count; i++)
        ck_assert_uint_lt(survey.runs[i].wanted_units, BH_RUN_MIN_UNITS);
}

START_TEST(distant_runs_stay_apart_until_it_is_full)
{
    struct bh_survey survey = {.end = UINT64_MAX};
    uint32_t count = 0;
    while (add(&survey, 1, count * 16, 4))
        count++;
    ck_assert_uint_eq(count, BH_SURVEY_MAX_RUNS);
    for (uint32_t i = 0; i < count; i++)
        expect_run(&survey.runs[i], 1, i * 16, i * 16 + 4);
}

START_TEST(a_range_takes_only_stretches_that_touch_it)
{
    struct bh_stretch first = {.first_unit = 10, .unit_count = 2, .geometry.chunk = 1};
    struct bh_stripe_range range = bh_stretch_range(&first);
    static const struct {
        uint64_t chunk;
        uint32_t first_unit;
        uint32_t unit_count;
        uint32_t joined_units; /* 0 if refused */
    } steps[] = {{1, 12, 1, 3}, {1, 12, 2, 4}, {1, 10, 1, 4}, {1, 9, 2, 0}, {1, 15, 1, 0},
                 {2, 14, 1, 0}, {1, 14, 0, 0}, {1, 14, 5, 0}, {1, 14, 4, 8}};
    for (size_t i = 0; i < G_N_ELEMENTS(steps); i++) {
        struct bh_stretch stretch = {.first_unit = steps[i].first_unit,
                                     .unit_count = steps[i].unit_count,
                                     .geometry.chunk = steps[i].chunk};
        ck_assert_uint_eq(bh_stretch_join(&range, &stretch, 8) ? range.unit_count : 0,
                          steps[i].joined_units);
    }
}

void bh_unit_tests(TCase *tests)
{
    tcase_add_loop_test(tests, units_in_file_order_make_one_run_for_each_shard, 0, 2);
    tcase_add_test(tests, a_run_goes_on_across_scattered_overwrites);
    tcase_add_test(tests, distant_runs_stay_apart_until_it_is_full);
    tcase_add_test(tests, a_range_takes_only_stretches_that_touch_it);
}
