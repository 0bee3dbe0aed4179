#include "common/duration.h"
#include "tests/unit/unit.h"

#include <glib.h>
#include <string.h>

static const struct {
    const char *text;
    uint64_t seconds;
    const char *formatted;
} good[] = {
    {"90s", 90, "1m30s"},    {"15m", 900, "15m"},        {"6h", 21600, "6h"},
    {"30d", 2592000, "30d"}, {"2w", 1209600, "14d"},     {"1d12h", 129600, "1d12h"},
    {"4y", 126230400, "4y"}, {"400d", 34560000, "400d"}, {"1000y", BH_DURATION_MAX_SEC, "1000y"},
};

START_TEST(reads_and_writes_each_unit)
{
    uint64_t seconds = 0;
    ck_assert_int_eq(bh_duration_parse(good[_i].text, &seconds, NULL), 0);
    ck_assert_uint_eq(seconds, good[_i].seconds);
    g_autofree char *text = bh_duration_format(seconds);
    ck_assert_str_eq(text, good[_i].formatted);
}

static const char *const refusals[][2] = {
    {"", "not a duration"},
    {"30", "not a duration"},
    {"d", "not a duration"},
    {"-1d", "not a duration"},
    {"1.5h", "not a duration"},
    {"6M", "not a duration"},
    {"1h1d", "not a duration"},
    {"1h1h", "not a duration"},
    {"1h30", "not a duration"},
    {"7days", "not a duration"},
    {"0s", "at least 1s"},
    {"1000y1s", "too long"},
    {"99999999999999999999999s", "too long"},
};

START_TEST(names_the_cause_of_a_refusal)
{
    struct bh_error error;
    ck_assert_int_lt(bh_duration_parse(refusals[_i][0], &(uint64_t){0}, &error), 0);
    ck_assert_msg(strstr(error.text, refusals[_i][1]), "%s", error.text);
}

void bh_unit_tests(TCase *tests)
{
    tcase_add_loop_test(tests, reads_and_writes_each_unit, 0, G_N_ELEMENTS(good));
    tcase_add_loop_test(tests, names_the_cause_of_a_refusal, 0, G_N_ELEMENTS(refusals));
}
