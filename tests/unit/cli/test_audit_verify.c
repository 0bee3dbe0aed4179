/* Every kind of tampering with an export is found, at the first line that differs. */
#include "common/text.h"
#include "tests/unit/unit.h"
#include "tools/cli/audit_verify.h"

#include <sodium.h>

#define RECORDS 6
#define SEEDS 400

static uint8_t public_key[BH_AUDIT_PUBLIC_KEY_BYTES], secret_key[BH_AUDIT_SECRET_KEY_BYTES];
static struct bh_error error;

static void add_line(GPtrArray *lines, uint64_t seq, json_t *object, const uint8_t *prev,
                     uint8_t *hash)
{
    uint8_t signature[BH_AUDIT_SIGNATURE_BYTES];
    g_autofree char *members = bh_audit_members(object);
    GString *open = bh_audit_line_open(seq, members, prev);
    bh_audit_line_sign(open, secret_key, signature);
    char *line = bh_audit_line_close(open, signature);
    bh_audit_line_hash(line, strlen(line), hash);
    g_ptr_array_add(lines, line);
}

/* Exports with different `fork` agree up to that record, as after a restore. */
static GPtrArray *make_export(int records, int fork)
{
    GPtrArray *lines = g_ptr_array_new_with_free_func(g_free);
    uint8_t prev[BH_AUDIT_HASH_BYTES] = {1}, hash[BH_AUDIT_HASH_BYTES];
    g_autofree char *key = bh_audit_hex(public_key, sizeof public_key);
    add_line(lines, 0,
             json_pack("{ss ss si si si si ss}", "type", "header", "format", BH_AUDIT_FORMAT,
                       "version", 1, "exported", fork, "first", 11, "last", 10 + records,
                       "public_key", key),
             prev, hash);
    for (int i = 1; i <= records; i++)
        add_line(lines, 10 + i, json_pack("{si}", "action", i < fork ? 0 : fork), prev, prev);
    g_autofree char *header = bh_audit_hex(hash, sizeof hash);
    add_line(lines, 0,
             json_pack("{ss si ss}", "type", "trailer", "records", records, "header", header), prev,
             hash);
    return lines;
}

static GString *join(const GPtrArray *lines, const char *ending)
{
    GString *text = g_string_new("");
    for (guint i = 0; i < lines->len; i++)
        g_string_append_printf(text, "%s%s", (char *)lines->pdata[i], ending);
    return text;
}

/* 0 if it verifies. */
static long bad_line(const char *text, size_t length, const uint8_t *key)
{
    FILE *file = fmemopen((void *)text, length, "r");
    json_t *summary = NULL;
    int rc = bh_audit_verify(file, key, &summary, &error);
    fclose(file);
    json_decref(summary);
    ck_assert(rc == 0 || (rc == -EBADMSG && g_str_has_prefix(error.text, "line ")));
    return rc == 0 ? 0 : strtol(error.text + strlen("line "), NULL, 10);
}

static long bad_line_of(const GPtrArray *lines, const uint8_t *key)
{
    g_autoptr(GString) text = join(lines, "\n");
    return bad_line(text->str, text->len, key);
}

static void set_up(void)
{
    ck_assert_int_ge(sodium_init(), 0);
    crypto_sign_seed_keypair(public_key, secret_key, (uint8_t[32]){7});
}

START_TEST(line_endings_and_a_byte_order_mark_do_not_matter)
{
    for (int records = 0; records < 3; records++) {
        g_autoptr(GPtrArray) lines = make_export(records, 99);
        g_autoptr(GString) text = g_string_prepend(join(lines, "\r\n"), BH_UTF8_MARK);
        g_string_append(text, "\r\n");
        for (size_t cut = 0; cut <= 4; cut++)
            ck_assert_int_eq(bad_line(text->str, text->len - cut, public_key), 0);
    }
}

START_TEST(each_changed_byte_and_each_truncation_is_found_at_its_line)
{
    g_autoptr(GPtrArray) lines = make_export(2, 99);
    g_autoptr(GString) text = join(lines, "\n");
    long line = 1;
    for (size_t i = 0; i < text->len - 1; line += text->str[i++] == '\n') {
        text->str[i] ^= 0x20;
        ck_assert_int_eq(bad_line(text->str, text->len, NULL), line);
        text->str[i] ^= 0x20;
        ck_assert_int_eq(bad_line(text->str, i, NULL), line + (text->str[i] == '\n'));
        ck_assert_int_eq(bad_line(text->str + i + 1, text->len - i - 1, NULL), 1);
    }
}

static void tamper(GPtrArray *lines, GRand *random)
{
    gint32 count = (gint32)lines->len;
    guint from = g_rand_int_range(random, 0, count), to = g_rand_int_range(random, 0, count);
    switch (g_rand_int_range(random, 0, 3)) {
    case 0:
        g_ptr_array_remove_index(lines, from);
        break;
    case 1:
        g_ptr_array_insert(lines, (gint)to + 1, g_strdup(lines->pdata[from]));
        break;
    default:
        g_ptr_array_insert(lines, (gint)to, g_ptr_array_steal_index(lines, from));
    }
}

START_TEST(lines_that_are_removed_repeated_or_moved_are_found_at_the_first)
{
    g_autoptr(GPtrArray) whole = make_export(RECORDS, 99);
    for (guint32 seed = 0; seed < SEEDS; seed++) {
        g_autoptr(GRand) random = g_rand_new_with_seed(seed);
        g_autoptr(GPtrArray) lines = make_export(RECORDS, 99);
        for (guint32 i = 0; i <= seed % 3; i++)
            tamper(lines, random);
        guint same = 0;
        while (same < MIN(lines->len, whole->len) &&
               g_str_equal(lines->pdata[same], whole->pdata[same]))
            same++;
        long expected = same == lines->len && same == whole->len ? 0 : same + 1;
        ck_assert_msg(bad_line_of(lines, public_key) == expected, "seed %u: %s", seed, error.text);
    }
}

START_TEST(two_genuine_exports_cannot_be_spliced)
{
    g_autoptr(GPtrArray) other = make_export(RECORDS, 3);
    for (guint from = 1; from < other->len; from++) {
        for (guint to = from + 1; to <= other->len; to++) {
            g_autoptr(GPtrArray) lines = make_export(RECORDS, 99);
            for (guint i = from; i < to; i++) {
                g_free(lines->pdata[i]);
                lines->pdata[i] = g_strdup(other->pdata[i]);
            }
            ck_assert_int_eq(bad_line_of(lines, public_key) != 0, to > 3);
        }
    }
    g_autoptr(GPtrArray) shorter = make_export(RECORDS - 1, 99);
    g_autoptr(GPtrArray) longer = make_export(RECORDS, 99);
    g_ptr_array_remove_range(longer, RECORDS, 2);
    g_ptr_array_add(longer, g_strdup(shorter->pdata[RECORDS]));
    ck_assert_int_eq(bad_line_of(longer, public_key), RECORDS + 1);
}

START_TEST(only_the_given_key_exposes_a_file_that_was_signed_anew)
{
    uint8_t genuine[BH_AUDIT_PUBLIC_KEY_BYTES];
    memcpy(genuine, public_key, sizeof genuine);
    crypto_sign_keypair(public_key, secret_key);
    g_autoptr(GPtrArray) forged = make_export(RECORDS, 99);
    ck_assert_int_eq(bad_line_of(forged, NULL), 0);
    ck_assert_int_eq(bad_line_of(forged, genuine), 1);
}

START_TEST(other_files_get_a_reason)
{
    g_autofree char *endless = g_strnfill(1 << 20, '[');
    ck_assert(bad_line(endless, 1 << 20, NULL) == 1 && strstr(error.text, "longer"));
    ck_assert(bad_line(endless, 1 << 16, NULL) == 1 && strstr(error.text, "not the header"));
    ck_assert(bad_line("\xff\xfe{\0", 4, NULL) == 1 && strstr(error.text, "UTF-16"));
    const char newer[] = "{\"type\":\"header\",\"format\":\"bulkhead-audit\",\"version\":2}";
    ck_assert(bad_line(newer, strlen(newer), NULL) == 1 && strstr(error.text, "upgrade"));
}

void bh_unit_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, set_up, NULL);
    tcase_add_test(tests, line_endings_and_a_byte_order_mark_do_not_matter);
    tcase_add_test(tests, each_changed_byte_and_each_truncation_is_found_at_its_line);
    tcase_add_test(tests, lines_that_are_removed_repeated_or_moved_are_found_at_the_first);
    tcase_add_test(tests, two_genuine_exports_cannot_be_spliced);
    tcase_add_test(tests, only_the_given_key_exposes_a_file_that_was_signed_anew);
    tcase_add_test(tests, other_files_get_a_reason);
}
