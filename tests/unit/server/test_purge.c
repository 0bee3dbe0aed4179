/* Barring and purging one family of a target. */
#include "tests/unit/server/support_target.h"

#include <inttypes.h>
#include <sys/stat.h>
#include <unistd.h>

static const struct shard before = {.family = FAMILY - 1, .chunk = 1, .units = 2};
static const struct shard after = {.family = FAMILY + 1, .chunk = 1, .units = 2};

static void bar(void)
{
    g_autoptr(GArray) families = g_array_new(false, false, sizeof(uint64_t));
    g_array_append_vals(families, &(uint64_t){FAMILY}, 1);
    bh_target_bar(bench.target, families);
}

static int purge(void)
{
    int rc;
    while ((rc = bh_target_purge(bench.target, FAMILY)) == 1)
        continue;
    return rc;
}

static bool has_files(void)
{
    g_autoptr(GHashTable) families = g_hash_table_new(NULL, NULL);
    bh_target_families(bench.target, families);
    return g_hash_table_contains(families, GSIZE_TO_POINTER(FAMILY));
}

START_TEST(takes_all_of_one_family_and_nothing_else)
{
    ck_assert_int_eq(put(shard_of(1, 2)), 0);
    g_autofree char *pack = bench_only_pack();
    g_autofree char *damaged = g_strconcat(pack, ".damaged", NULL);
    ck_assert_int_eq(link(pack, damaged), 0);
    ck_assert_int_eq(put(shard_of(UINT64_MAX, 2)), 0);
    ck_assert_int_eq(put(before), 0);
    ck_assert_int_eq(put(after), 0);
    bar();
    ck_assert_int_eq(get(shard_of(1, 2)), -EACCES);
    ck_assert_int_eq(purge(), 0);
    ck_assert_int_eq(put(shard_of(2, 2)), -EACCES);

    bench_crash();
    ck_assert(!has_files());
    ck_assert_int_eq(get(shard_of(1, 2)), -ENOENT);
    ck_assert_int_eq(get(before), 0);
    ck_assert_int_eq(get(after), 0);
    ck_assert_uint_eq(bh_target_usage(bench.target).used_bytes, 2 * bh_record_bytes(2));
}

START_TEST(waits_for_a_write_in_flight)
{
    struct pending_write early;
    write_begin(&early, shard_of(1, 2));
    bar();
    ck_assert_int_eq(purge(), -EAGAIN);
    ck_assert_int_eq(write_end(&early), 0);
    ck_assert_int_eq(purge(), 0);
    ck_assert(!has_files());
}

START_TEST(does_not_vouch_for_what_it_cannot_remove)
{
    g_autofree char *path = g_strdup_printf("%s/packs/%016" PRIx64 "-saved", bench.path, FAMILY);
    ck_assert_int_eq(mkdir(path, 0700), 0);
    bar();
    ck_assert_int_eq(purge(), -EISDIR);
    ck_assert_int_eq(rmdir(path), 0);
    ck_assert_int_eq(purge(), 0);
}

void bh_unit_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, bench_set_up, bench_tear_down);
    tcase_add_test(tests, takes_all_of_one_family_and_nothing_else);
    tcase_add_test(tests, waits_for_a_write_in_flight);
    tcase_add_test(tests, does_not_vouch_for_what_it_cannot_remove);
}
