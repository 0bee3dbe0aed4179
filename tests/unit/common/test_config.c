#include "common/config.h"
#include "common/size.h"
#include "tests/unit/unit.h"

#include <glib.h>
#include <string.h>
#include <unistd.h>

struct values {
    char *name;
    GPtrArray *targets;
    uint64_t limit_bytes;
    struct bh_error error;
};

static int load(const char *text, struct values *values)
{
    *values = (struct values){0};
    g_autofree char *path = NULL;
    close(g_file_open_tmp(NULL, &path, NULL));
    ck_assert(g_file_set_contents(path, text, -1, NULL));
    const struct bh_config_key keys[] = {
        {"name", BH_CONFIG_TEXT, true, &values->name, 0, 0},
        {"target", BH_CONFIG_PATHS, false, &values->targets, 0, 0},
        {"limit", BH_CONFIG_SIZE, false, &values->limit_bytes, BH_KIB, BH_GIB},
    };
    int rc = bh_config_load(path, keys, G_N_ELEMENTS(keys), &values->error);
    unlink(path);
    return rc;
}

static void clear(struct values *values)
{
    g_free(values->name);
    if (values->targets)
        g_ptr_array_unref(values->targets);
}

START_TEST(reads_a_file_as_people_save_it)
{
    struct values values;
    ck_assert_int_eq(load("\xef\xbb\xbf# comment\r\nName=a b  \r\n\r\n   target = /x # why\r\n"
                          "\tTARGET = y\r\nlimit = 1.5 mib",
                          &values),
                     0);
    ck_assert_str_eq(values.name, "a b");
    ck_assert_uint_eq(values.targets->len, 2);
    ck_assert_str_eq(values.targets->pdata[0], "/x");
    g_autofree char *beside = g_canonicalize_filename("y", g_get_tmp_dir());
    ck_assert_str_eq(values.targets->pdata[1], beside);
    ck_assert_uint_eq(values.limit_bytes, 3 * BH_MIB / 2);
    clear(&values);
}

static const char *const refusals[][2] = {
    {"name = a\nnmae = b\n", "line 2: unknown key 'nmae'"},
    {"name = a\n\nname = b\n", "line 3: name is set twice"},
    {"name = a\njust words\n", "line 2: write this line as"},
    {"name =\n", "line 1: name has no value"},
    {"name = \"a\"\n", "without quotes"},
    {"[main]\nname = a\n", "line 1: this file has no sections"},
    {"name = a\n  [::1]:7400\n", "line 2: this file has no sections"},
    {"# old\rname = a\rnmae = b\r", "line 3: unknown key 'nmae'"},
    {"name = \u201ca\u201d\n", "without quotes"},
    {"name =# none\n", "has no value"},
    {"name == a\n", "with one '='"},
    {"name = a,\n  b\n", "line 1: the value of name ends with ','"},
    {"name = a \\\n  b\n", "ends with '\\'"},
    {"name = a\u00a0# why\n", "U+00A0"},
    {"name = a\ntarget = ~/x\n", "line 2: ~ and variables"},
    {"name = a\ntarget = /home/$USER\n", "line 2: ~ and variables"},
    {"name = a\ntarget = /x, /y\n", "one path a line"},
    {"name = a\ntarget = /x // why\n", "comments start with #"},
    {"target = /x\ntarget = /x/\nname = a\n", "line 2: this names the target /x twice"},
    {"name = a\n# caf\xe9\n", "line 2: this is not UTF-8"},
    {"name = a\nlimit = 2G\n", "limit must be at most"},
    {"name = a\nlimit = 1,5M\n", "'1,5M' is not a size"},
    {"limit = 1M\n", "lacks the key name"},
    {"\xff\xfen", "not UTF-8"},
};

START_TEST(names_the_cause_of_a_refusal)
{
    struct values values;
    ck_assert_int_lt(load(refusals[_i][0], &values), 0);
    ck_assert_msg(strstr(values.error.text, refusals[_i][1]), "%s", values.error.text);
    clear(&values);
}

START_TEST(what_it_can_hold_comes_back)
{
    static const char *const values[] = {"/a b", "/a#b", "/a,b",  "/a #b", "/a ;b", " /a", "/a ",
                                         "/a,",  "/a\n", "/a /b", "/\xe9", "/$a",   "",    "'/a'"};
    for (size_t i = 0; i < G_N_ELEMENTS(values); i++) {
        g_autofree char *text = g_strdup_printf("name = a\ntarget = %s\n", values[i]);
        struct values read;
        bool same = load(text, &read) == 0 && g_str_equal(read.targets->pdata[0], values[i]);
        ck_assert_msg(bh_config_can_hold(values[i]) == same, "%s", values[i]);
        ck_assert(same == (i < 3));
        clear(&read);
    }
}

START_TEST(sizes_are_binary)
{
    static const struct {
        const char *text;
        uint64_t bytes;
    } good[] = {{"0", 0},
                {"4096", 4096},
                {"7B", 7},
                {"100M", 100 << 20},
                {" 10 GiB ", 10 * BH_GIB},
                {"2ti", 2048 * BH_GIB}};
    for (size_t i = 0; i < G_N_ELEMENTS(good); i++) {
        uint64_t bytes = 1;
        ck_assert_int_eq(bh_size_parse(good[i].text, &bytes, NULL), 0);
        ck_assert_uint_eq(bytes, good[i].bytes);
    }
    static const char *const bad[] = {"", "-1", "1.5", "1e3", "10X", "G", "8192P", "1 000"};
    for (size_t i = 0; i < G_N_ELEMENTS(bad); i++)
        ck_assert_msg(bh_size_parse(bad[i], &(uint64_t){0}, NULL) < 0, "%s", bad[i]);
}

void bh_unit_tests(TCase *tests)
{
    tcase_add_test(tests, reads_a_file_as_people_save_it);
    tcase_add_loop_test(tests, names_the_cause_of_a_refusal, 0, G_N_ELEMENTS(refusals));
    tcase_add_test(tests, what_it_can_hold_comes_back);
    tcase_add_test(tests, sizes_are_binary);
}
