#include "tests/unit/unit.h"
#include "tools/cli/top/table.h"
#include "tools/cli/top/text.h"

#include <locale.h>
#include <string.h>

static void check_text(char *made, const char *expected)
{
    ck_assert_str_eq(made, expected);
    g_free(made);
}

START_TEST(what_a_terminal_would_obey_is_spelt_out)
{
    check_text(bh_top_visible("/mnt/\xc3\xa9"), "/mnt/\\u00e9");
    ck_assert_ptr_nonnull(setlocale(LC_CTYPE, "C.UTF-8"));
    check_text(bh_top_visible("/mnt/é 模型"), "/mnt/é 模型");
    check_text(bh_top_visible("\033[2J\r\n\t\x7f\\x1b"), "\\x1b[2J\\x0d\\x0a\\x09\\x7f\\\\x1b");
    /* CSI, a line separator, a mark that takes no room, and a stray byte. */
    check_text(bh_top_visible("\xc2\x9b\xe2\x80\xa8\xe2\x80\x8f\x9b"),
               "\\u009b\\u2028\\u200f\xef\xbf\xbd");
    check_text(bh_top_fit("模型模型", 6, false), "模型… ");
    check_text(bh_top_fit("模", 4, true), "  模");
}

START_TEST(figures_stay_short)
{
    check_text(bh_top_size(999), "999");
    check_text(bh_top_size(1000), "1.0K");
    check_text(bh_top_size(100 << 20), "100M");
    check_text(bh_top_size(UINT64_MAX), "16.0E");
    check_text(bh_top_count(999600), "1.0M");
    check_text(bh_top_time(12345), "12.3ms");
    check_text(bh_top_time(UINT64_MAX), "9999s");
}

START_TEST(the_table_fits_every_width_and_keeps_what_it_is_sorted_by)
{
    ck_assert_ptr_nonnull(setlocale(LC_CTYPE, "C.UTF-8"));
    g_autoptr(json_t) reply =
        json_pack("{s{si} s[{ss ss ss ss ss s{si si} s{si si}} {} i]}", "total",
                  "read_bytes_per_sec", 900, "rows", "tenant", "a-tenant-with-a-long-name",
                  "volume", "data", "client", "12", "host", "模型模型模型模型模型模型",
                  "mount_point", "/mnt/\033]0;title\a/and/so/on", "qos", "max_bandwidth", 1 << 20,
                  "weight", 3, "rates", "read_bytes_per_sec", 500, "throttled_ms_per_sec", 20, 7);
    struct bh_top_query query = {.by = _i, .sort = BH_TOP_SORT_QUEUE};
    for (size_t width = 1; width < 200; width++) {
        struct bh_top_table table = bh_top_table(reply, &query, width);
        g_autoptr(GPtrArray) lines = table.lines;
        ck_assert_uint_eq(lines->len, 4);
        for (size_t i = 0; i < lines->len; i++) {
            const char *line = lines->pdata[i];
            ck_assert(bh_top_width(line) <= width && !strpbrk(line, "\033\a"));
            ck_assert_uint_eq(bh_top_width(line), bh_top_width(lines->pdata[0]));
            ck_assert_int_eq(line[0], i == 1 ? '*' : ' ');
        }
        if (width >= 32)
            check_text(g_strndup((char *)lines->pdata[0] + table.sorted_from,
                                 table.sorted_until - table.sorted_from),
                       "QUEUE");
    }
}

void bh_unit_tests(TCase *tests)
{
    tcase_add_test(tests, what_a_terminal_would_obey_is_spelt_out);
    tcase_add_test(tests, figures_stay_short);
    tcase_add_loop_test(tests, the_table_fits_every_width_and_keeps_what_it_is_sorted_by, 0,
                        BH_TOP_VIEWS);
}
