#include "common/metrics/page.h"
#include "tests/unit/unit.h"

#include <math.h>
#include <string.h>

static char *finish(struct bh_metrics *page)
{
    return g_string_free(bh_metrics_finish(page), FALSE);
}

#define assert_has(text, part) ck_assert_msg(strstr(text, part), "%.2000s", text)

START_TEST(a_time_falls_in_the_first_bucket_that_holds_it)
{
    ck_assert_uint_eq(bh_histogram_bucket(0), 0);
    for (unsigned i = 0; i + 1 < BH_HISTOGRAM_BUCKETS; i++) {
        ck_assert_uint_eq(bh_histogram_bucket(bh_histogram_bound_ns(i)), i);
        ck_assert_uint_eq(bh_histogram_bucket(bh_histogram_bound_ns(i) + 1), i + 1);
    }
    ck_assert_uint_eq(bh_histogram_bucket(UINT64_MAX), BH_HISTOGRAM_BUCKETS - 1);
}

START_TEST(writes_buckets_cumulatively)
{
    struct bh_histogram times = {0};
    bh_histogram_add(&times, 1000);
    bh_histogram_add_shared(&times, 64000);
    bh_histogram_add(&times, 60000000000);
    ck_assert_uint_eq(bh_histogram_count(&times), 3);
    struct bh_metrics *page = bh_metrics_new();
    bh_metrics_histogram(page, "t_seconds", "T.", BH_LABELS("op", "read"), &times);
    bh_metrics_histogram(page, "u_seconds", "U.", NULL, &times);
    g_autofree char *text = finish(page);
    assert_has(text, "# TYPE t_seconds histogram\n"
                     "t_seconds_bucket{op=\"read\",le=\"3.2e-05\"} 1\n"
                     "t_seconds_bucket{op=\"read\",le=\"6.4e-05\"} 2\n");
    assert_has(text, "u_seconds_bucket{le=\"16.777216\"} 2\nu_seconds_bucket{le=\"+Inf\"} 3\n"
                     "u_seconds_sum 60.000065\nu_seconds_count 3\n");
}

static const char *const escapes[][2] = {
    {"a\"} 1\nevil{b=\"", "a\\\"} 1\\nevil{b=\\\""},
    {"back\\slash\\", "back\\\\slash\\\\"},
    {"=cmd|<b>%s é", "=cmd|<b>%s é"},
    {"a\xff\"", "a\uFFFD\\\""},
    {"\xc3\"", "\uFFFD\\\""},
    {"\xed\xa0\x80", "\uFFFD\uFFFD\uFFFD"},
};

START_TEST(a_label_stays_text)
{
    struct bh_metrics *page = bh_metrics_new();
    bh_metrics_gauge(page, "g", "G.", BH_LABELS("v", escapes[_i][0]), 1);
    g_autofree char *text = finish(page);
    g_autofree char *line = g_strdup_printf("\ng{v=\"%s\"} 1\n", escapes[_i][1]);
    assert_has(text, line);
}

START_TEST(gathers_the_samples_of_a_name)
{
    struct bh_metrics *page = bh_metrics_new();
    bh_metrics_counter(page, "c_total", "C.", BH_LABELS("k", "1"), 0x1p53);
    bh_metrics_gauge(page, "g", "G.", BH_LABELS("k", NULL, "l", "2"), -0.25);
    bh_metrics_counter(page, "c_total", "C.", BH_LABELS("k", "2"), INFINITY);
    bh_metrics_gauge(page, "g", "G.", NULL, NAN);
    g_autofree char *text = finish(page);
    assert_has(text, "# HELP c_total C.\n# TYPE c_total counter\n"
                     "c_total{k=\"1\"} 9007199254740992\nc_total{k=\"2\"} +Inf\n"
                     "# HELP g G.\n# TYPE g gauge\ng{l=\"2\"} -0.25\ng NaN\n");
    assert_has(text, "\nbulkhead_dropped_series 0\n");
}

START_TEST(drops_a_series_that_prometheus_would_take_for_another)
{
    struct bh_metrics *page = bh_metrics_new();
    bh_metrics_gauge(page, "g", "G.", BH_LABELS("v", "\xfe"), 1);
    bh_metrics_gauge(page, "g", "G.", BH_LABELS("v", "\xff"), 2);
    bh_metrics_gauge(page, "g", "G.", NULL, 3);
    bh_metrics_gauge(page, "g", "G.", BH_LABELS("v", ""), 4);
    g_autofree char *text = finish(page);
    assert_has(text, "gauge\ng{v=\"\uFFFD\"} 1\ng 3\n#");
    assert_has(text, "\nbulkhead_dropped_series 2\n");
}

START_TEST(a_page_is_bounded)
{
    /* Each histogram repeats its labels on 23 lines, and so takes a good third of a page. */
    g_autofree char *value = g_strnfill(BH_METRICS_MAX_BYTES / 64, 'x');
    struct bh_metrics *page = bh_metrics_new();
    for (int i = 0; i < 5; i++) {
        value[0] = (char)('a' + i);
        bh_metrics_histogram(page, "t_seconds", "T.", BH_LABELS("v", value),
                             &(struct bh_histogram){0});
    }
    g_autofree char *text = finish(page);
    ck_assert(g_str_has_suffix(text, "\nbulkhead_dropped_series 2\n"));
}

void bh_unit_tests(TCase *tests)
{
    tcase_add_test(tests, a_time_falls_in_the_first_bucket_that_holds_it);
    tcase_add_test(tests, writes_buckets_cumulatively);
    tcase_add_loop_test(tests, a_label_stays_text, 0, G_N_ELEMENTS(escapes));
    tcase_add_test(tests, gathers_the_samples_of_a_name);
    tcase_add_test(tests, drops_a_series_that_prometheus_would_take_for_another);
    tcase_add_test(tests, a_page_is_bounded);
}
