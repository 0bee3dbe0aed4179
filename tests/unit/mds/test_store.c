#include "mds/store/format.h"
#include "mds/store/store.h"
#include "tests/unit/mds/support_scratch.h"
#include "tests/unit/unit.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#define VOLUME 7
#define KEYS 48
#define CRASHED_LOG "crashed/log-0000000000000001"

static struct bh_store_pool *pool;
static struct bh_store *store;
static struct bh_error error;

static void setup(void)
{
    pool = bh_store_pool_new(16);
    ck_assert_int_eq(bh_store_create(pool, scratch_path("store"), VOLUME, &store, &error), 0);
}

static void teardown(void)
{
    g_clear_pointer(&store, bh_store_close);
    bh_store_pool_free(pool);
}

static struct bh_slice text(const char *string)
{
    return (struct bh_slice){string, strlen(string)};
}

static void put_in_both(const char *key)
{
    bh_store_put(store, BH_STORE_FAMILY_DB, text(key), text(key));
    bh_store_put(store, VOLUME, text(key), text(key));
    bh_store_commit(store);
    ck_assert_int_eq(bh_store_sync(store), 0);
}

static bool has(const char *key)
{
    int result = bh_store_get(store, VOLUME, text(key), NULL);
    ck_assert(result == 0 || result == -ENOENT);
    ck_assert_int_eq(bh_store_get(store, BH_STORE_FAMILY_DB, text(key), NULL), result);
    return result == 0;
}

static int reopen(const char *name)
{
    g_clear_pointer(&store, bh_store_close);
    return bh_store_open(pool, scratch_path(name), &store, &error);
}

static void crash_after_three_entries(void)
{
    put_in_both("one");
    put_in_both("two");
    put_in_both("three");
    scratch_copy(scratch_path("store"), scratch_path("crashed"));
}

static void flip(const char *name, off_t offset, uint8_t bits)
{
    int fd = open(scratch_path(name), O_RDWR);
    uint8_t byte = 0;
    ck_assert_int_eq(pread(fd, &byte, 1, offset), 1);
    byte ^= bits;
    ck_assert_int_eq(pwrite(fd, &byte, 1, offset), 1);
    close(fd);
}

/* Within an entry: its index, length and two checksums, and its payload. */
static const off_t damaged_bytes[] = {0, 20, 24, 28, 32, 60};

START_TEST(a_torn_tail_is_dropped)
{
    crash_after_three_entries();
    if (_i < (int)G_N_ELEMENTS(damaged_bytes))
        flip(CRASHED_LOG, 3 * BH_LOG_BLOCK_BYTES + damaged_bytes[_i], 0x10);
    else
        ck_assert_int_eq(truncate(scratch_path(CRASHED_LOG), 3 * BH_LOG_BLOCK_BYTES + 40), 0);
    ck_assert_int_eq(reopen("crashed"), 0);
    ck_assert(has("one") && has("two") && !has("three"));
    put_in_both("four");
    scratch_copy(scratch_path("crashed"), scratch_path("again"));
    ck_assert_int_eq(reopen("again"), 0);
    ck_assert(has("two") && !has("three") && has("four"));
}
END_TEST

START_TEST(damage_before_a_valid_entry_is_refused)
{
    crash_after_three_entries();
    flip(CRASHED_LOG, 2 * BH_LOG_BLOCK_BYTES + damaged_bytes[_i], 0x10);
    ck_assert_int_eq(reopen("crashed"), -EUCLEAN);
    ck_assert_ptr_nonnull(strstr(error.text, "entry 2 is damaged"));
    /* The refusal has destroyed nothing. */
    flip(CRASHED_LOG, 2 * BH_LOG_BLOCK_BYTES + damaged_bytes[_i], 0x10);
    ck_assert_int_eq(reopen("crashed"), 0);
    ck_assert(has("one") && has("two") && has("three"));
}
END_TEST

START_TEST(damage_to_the_last_entry_of_an_idle_store_is_refused)
{
    put_in_both("one");
    ck_assert(!bh_store_tidy(store));
    scratch_copy(scratch_path("store"), scratch_path("crashed"));
    flip(CRASHED_LOG, BH_LOG_BLOCK_BYTES + 40, 1);
    ck_assert_int_eq(reopen("crashed"), -EUCLEAN);
}
END_TEST

/* Entries 1 to 3 are in the databases. In half of the runs a fourth is only in the log. */
START_TEST(damage_to_applied_entries_does_not_matter)
{
    bool fourth = _i % 2;
    crash_after_three_entries();
    ck_assert_int_eq(reopen("store"), 0);
    if (fourth)
        put_in_both("four");
    scratch_copy(scratch_path("store"), scratch_path("copy"));
    flip("copy/log-0000000000000001", (1 + _i / 2 % 3) * BH_LOG_BLOCK_BYTES + damaged_bytes[_i / 6],
         0x10);
    ck_assert_int_eq(reopen("copy"), 0);
    put_in_both("five");
    scratch_copy(scratch_path("copy"), scratch_path("again"));
    ck_assert_int_eq(reopen("again"), 0);
    ck_assert(has("one") && has("two") && has("three") && has("four") == fourth && has("five"));
}
END_TEST

START_TEST(a_log_that_ends_early_is_refused)
{
    crash_after_three_entries();
    g_clear_pointer(&store, bh_store_close);
    const char *log = scratch_path("store/log-0000000000000001");
    ck_assert_int_eq(truncate(log, 3L * BH_LOG_BLOCK_BYTES), 0);
    ck_assert_int_eq(truncate(log, (3L + _i) * BH_LOG_BLOCK_BYTES), 0);
    ck_assert_int_eq(reopen("store"), -EIO);
}
END_TEST

START_TEST(an_emptied_log_has_nothing_to_lose)
{
    crash_after_three_entries();
    bh_store_empty_log(store);
    ck_assert(!g_file_test(scratch_path("store/log-0000000000000001"), G_FILE_TEST_EXISTS));
    flip("store/log-0000000000000004", 4L * _i, 2);
    ck_assert_int_eq(reopen("store"), 0);
    put_in_both("four");
    scratch_copy(scratch_path("store"), scratch_path("again"));
    ck_assert_int_eq(reopen("again"), 0);
    ck_assert(has("three") && has("four"));
}
END_TEST

START_TEST(newer_missing_and_damaged_stores_are_told_apart)
{
    crash_after_three_entries();
    flip(CRASHED_LOG, offsetof(struct bh_log_segment_header, version), 2);
    ck_assert_int_eq(reopen("crashed"), -EUCLEAN);
    flip(CRASHED_LOG, offsetof(struct bh_log_segment_header, crc), 1);
    ck_assert_int_eq(reopen("crashed"), -EPROTONOSUPPORT);
    ck_assert_ptr_nonnull(strstr(error.text, "upgrade"));
    ck_assert_int_eq(unlink(scratch_path(CRASHED_LOG)), 0);
    ck_assert_int_eq(reopen("crashed"), -EUCLEAN);
    ck_assert_int_eq(unlink(scratch_path("store/family/CURRENT")), 0);
    ck_assert_int_eq(reopen("store"), -EIO);
    ck_assert_int_eq(bh_store_erase(scratch_path("store")), 0);
    ck_assert_int_eq(bh_store_erase(scratch_path("store")), 0);
    ck_assert_int_eq(reopen("store"), -ENOENT);
}
END_TEST

START_TEST(a_failed_sync_stops_the_store)
{
    put_in_both("one");
    bh_store_put(store, VOLUME, text("two"), text("2"));
    bh_store_commit(store);
    scratch_refuse_writes(TRUE);
    int result = bh_store_sync(store);
    scratch_refuse_writes(FALSE);
    ck_assert_int_eq(result, -EIO);
    ck_assert_ptr_nonnull(bh_store_failure(store));
    ck_assert_int_eq(bh_store_get(store, VOLUME, text("absent"), NULL), -EIO);
    ck_assert_int_eq(bh_store_sync(store), -EIO);
    ck_assert_int_eq(reopen("store"), 0);
    ck_assert(has("one") && !has("two"));
}
END_TEST

/* Of the files in `directory` with `part` in their name; `last` is one of them. */
static off_t size_of(const char *directory, const char *part, const char **last)
{
    off_t bytes = 0;
    g_autoptr(GDir) listing = g_dir_open(scratch_path(directory), 0, NULL);
    for (const char *name; (name = g_dir_read_name(listing));) {
        g_autofree char *path = g_build_filename(directory, name, NULL);
        struct stat status;
        if (strstr(name, part) && stat(scratch_path(path), &status) == 0) {
            bytes += status.st_size;
            *last = g_intern_string(path);
        }
    }
    return bytes;
}

START_TEST(a_read_error_is_not_absence)
{
    for (int i = 0; i < 2000; i++) {
        g_autofree char *key = g_strdup_printf("key %d", i);
        bh_store_put(store, BH_STORE_FAMILY_DB, text(key), text(key));
    }
    put_in_both("one");
    g_clear_pointer(&store, bh_store_close);
    const char *last = NULL;
    g_autoptr(GDir) listing = g_dir_open(scratch_path("store/family"), 0, NULL);
    for (const char *name; (name = g_dir_read_name(listing));) {
        if (g_str_has_suffix(name, ".sst") && g_strcmp0(name, last) > 0)
            last = g_intern_string(name);
    }
    g_autofree char *table = g_build_filename("store/family", last, NULL);
    flip(table, 8000, 0xff);
    ck_assert_int_eq(reopen("store"), 0);
    int result = 0;
    for (int i = 0; !result && i < 2000; i++) {
        g_autofree char *key = g_strdup_printf("key %d", i);
        result = bh_store_get(store, BH_STORE_FAMILY_DB, text(key), NULL);
    }
    ck_assert_int_eq(result, -EIO);
    ck_assert_ptr_nonnull(bh_store_failure(store));
}
END_TEST

START_TEST(the_log_is_trimmed)
{
    static char value[1 << 20];
    scratch_copy(scratch_path("store/family"), scratch_path("stale"));
    put_in_both("first");
    for (int i = 0; i < 40; i++) {
        value[0] = (char)i;
        bh_store_put(store, VOLUME, text("big"), (struct bh_slice){value, sizeof value});
        bh_store_commit(store);
        ck_assert_int_eq(bh_store_sync(store), 0);
    }
    while (bh_store_tidy(store))
        g_usleep(10000);
    const char *segment = NULL;
    ck_assert_int_lt(size_of("store", "log-", &segment), 2 << 20);
    ck_assert_str_ne(segment, "store/log-0000000000000001");
    ck_assert_int_eq(reopen("store"), 0);
    g_autoptr(GBytes) big = NULL;
    ck_assert_int_eq(bh_store_get(store, VOLUME, text("big"), &big), 0);
    ck_assert_int_eq(*(const char *)g_bytes_get_data(big, NULL), 39);
    ck_assert(has("first"));

    /* An old copy of one database cannot be brought level any more. */
    g_clear_pointer(&store, bh_store_close);
    ck_assert_int_eq(bh_store_erase(scratch_path("store/family")), 0);
    ck_assert_int_eq(rename(scratch_path("stale"), scratch_path("store/family")), 0);
    ck_assert_int_eq(reopen("store"), -EIO);
    ck_assert_ptr_nonnull(strstr(error.text, "does not reach"));
}
END_TEST

START_TEST(a_roll_without_descriptors_is_tried_again)
{
    static char value[1 << 20];
    bh_store_put(store, VOLUME, text("big"), (struct bh_slice){value, sizeof value});
    put_in_both("one");
    struct rlimit files;
    REQUIRE(getrlimit(RLIMIT_NOFILE, &files) == 0);
    int lowest_free = dup(STDERR_FILENO);
    close(lowest_free);
    REQUIRE(setrlimit(RLIMIT_NOFILE, &(struct rlimit){lowest_free + _i, files.rlim_max}) == 0);
    bool again = bh_store_tidy(store);
    REQUIRE(setrlimit(RLIMIT_NOFILE, &files) == 0);
    ck_assert(again && !bh_store_failure(store));
    put_in_both("two");
    while (bh_store_tidy(store))
        g_usleep(10000);
    ck_assert(!g_file_test(scratch_path("store/log-0000000000000001"), G_FILE_TEST_EXISTS));
    ck_assert(has("one") && has("two"));
}
END_TEST

START_TEST(a_pool_reopens_what_it_closed)
{
    teardown();
    pool = bh_store_pool_new(1);
    ck_assert_int_eq(reopen("store"), 0);
    put_in_both("one");
    put_in_both("two");
    ck_assert(has("one") && has("two") && !has("three"));
}
END_TEST

struct model {
    uint32_t values[2][KEYS]; /* 0 is absent */
};

static int record_pair(void *values, struct bh_slice key, struct bh_slice value)
{
    uint32_t *seen = values;
    uint8_t position = *(const uint8_t *)key.data;
    for (int later = position; later < KEYS; later++)
        REQUIRE(!seen[later]);
    memcpy(&seen[position], value.data, value.length);
    return 0;
}

static void compare_range(const struct model *model, int side, uint8_t from, uint8_t to)
{
    uint32_t seen[KEYS] = {0};
    REQUIRE(bh_store_scan(store, side * VOLUME, (struct bh_slice){&from, from > 0},
                          (struct bh_slice){&to, to < KEYS}, record_pair, seen) == 0);
    for (int i = 0; i < KEYS; i++)
        REQUIRE(seen[i] == (i >= from && i < to ? model->values[side][i] : 0));
    g_autoptr(GBytes) value = NULL;
    int result = bh_store_get(store, side * VOLUME, (struct bh_slice){&from, 1}, &value);
    REQUIRE(result == (model->values[side][from] ? 0 : -ENOENT));
    REQUIRE(result ||
            *(const uint32_t *)g_bytes_get_data(value, NULL) == model->values[side][from]);
}

START_TEST(follows_a_model_through_rollbacks_and_crashes)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(_i);
    struct model current = {0};
    struct model committed = {0};
    struct model synced = {0};
    const char *name = "store";
    for (uint32_t step = 1; step <= 3000; step++) {
        int side = g_rand_boolean(random);
        uint8_t key = g_rand_int_range(random, 0, KEYS);
        int dice = g_rand_int_range(random, 0, 100);
        if (step % 1000 == 0) {
            g_autofree char *copy = g_strdup_printf("copy-%u", step);
            scratch_copy(scratch_path(name), scratch_path(copy));
            name = g_intern_string(copy);
            REQUIRE(reopen(name) == 0);
            current = committed = synced;
            compare_range(&current, !side, 0, KEYS);
        } else if (dice < 50) {
            bh_store_put(store, side * VOLUME, (struct bh_slice){&key, 1},
                         (struct bh_slice){&step, sizeof step});
            current.values[side][key] = step;
        } else if (dice < 80) {
            bh_store_delete(store, side * VOLUME, (struct bh_slice){&key, 1});
            current.values[side][key] = 0;
        } else if (dice < 88) {
            bh_store_rollback(store);
            current = committed;
        } else {
            bh_store_commit(store);
            committed = current;
            if (dice >= 97) {
                REQUIRE(bh_store_sync(store) == 0 && bh_store_pending_bytes(store) == 0);
                synced = current;
            }
        }
        compare_range(&current, side, key, g_rand_int_range(random, 1, KEYS + 1));
    }
}
END_TEST

/* Ranges begin and end inside, outside and across those that were preloaded, whole or cut short. */
START_TEST(preloading_changes_no_answer)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    struct model model = {0};
    for (uint32_t step = 1; step <= 400; step++) {
        uint8_t key = g_rand_int_range(random, 0, KEYS);
        model.values[1][key] = step % 3 ? step : 0;
        if (step % 3)
            bh_store_put(store, VOLUME, (struct bh_slice){&key, 1},
                         (struct bh_slice){&step, sizeof step});
        else
            bh_store_delete(store, VOLUME, (struct bh_slice){&key, 1});
        if (step % 7 == 0)
            bh_store_commit(store);
        if (step % 49 == 0)
            REQUIRE(bh_store_sync(store) == 0);
        for (int i = 0; i < 2; i++) {
            uint8_t from = g_rand_int_range(random, 0, KEYS);
            uint8_t to = g_rand_int_range(random, from, KEYS) + 1;
            REQUIRE(bh_store_preload(store, VOLUME, (struct bh_slice){&from, 1},
                                     (struct bh_slice){&to, 1},
                                     g_rand_int_range(random, 1, 20)) == 0);
        }
        for (int i = 0; i < 20; i++)
            compare_range(&model, i > 0, g_rand_int_range(random, 0, KEYS),
                          g_rand_int_range(random, 1, KEYS + 1));
        bh_store_end_preloads(store, VOLUME);
    }
}
END_TEST

void bh_unit_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, scratch_setup, scratch_teardown);
    tcase_add_checked_fixture(tests, setup, teardown);
    tcase_add_loop_test(tests, a_torn_tail_is_dropped, 0, G_N_ELEMENTS(damaged_bytes) + 1);
    tcase_add_loop_test(tests, damage_before_a_valid_entry_is_refused, 0,
                        G_N_ELEMENTS(damaged_bytes));
    tcase_add_test(tests, damage_to_the_last_entry_of_an_idle_store_is_refused);
    tcase_add_loop_test(tests, damage_to_applied_entries_does_not_matter, 0,
                        6 * G_N_ELEMENTS(damaged_bytes));
    tcase_add_loop_test(tests, a_log_that_ends_early_is_refused, 0, 2);
    tcase_add_loop_test(tests, an_emptied_log_has_nothing_to_lose, 0, 8);
    tcase_add_test(tests, newer_missing_and_damaged_stores_are_told_apart);
    tcase_add_test(tests, a_failed_sync_stops_the_store);
    tcase_add_test(tests, a_read_error_is_not_absence);
    tcase_add_test(tests, the_log_is_trimmed);
    tcase_add_loop_test(tests, a_roll_without_descriptors_is_tried_again, 0, 2);
    tcase_add_test(tests, a_pool_reopens_what_it_closed);
    tcase_add_loop_test(tests, follows_a_model_through_rollbacks_and_crashes, 0, 2);
    tcase_add_test(tests, preloading_changes_no_answer);
}
