#include "client/core/tally.h"
#include "client/fuse/ports.h"
#include "client/kernel/counters.h"
#include "common/clock.h"
#include "tests/unit/unit.h"

#include <glib.h>
#include <pthread.h>

#define THREADS 4
#define CALLS 20000
#define PAUSE_US 20000

START_TEST(overlapping_calls_stall_once)
{
    struct bh_tally *tally = bh_tally_new();
    uint64_t began_ns = bh_now_ns();
    struct bh_tally_call first = bh_tally_begin(tally, BH_TALLY_READ);
    struct bh_tally_call second = bh_tally_begin(tally, BH_TALLY_READ);
    g_usleep(PAUSE_US);
    ck_assert_uint_ge(bh_tally_stalled_us(tally), PAUSE_US);
    bh_tally_end(&first, 7);
    g_usleep(PAUSE_US);
    bh_tally_end(&second, -EIO);
    uint64_t elapsed_us = (bh_now_ns() - began_ns) / 1000 + 1;

    uint64_t stalled_us = bh_tally_stalled_us(tally);
    ck_assert_uint_ge(stalled_us, 2UL * PAUSE_US);
    ck_assert_uint_le(stalled_us, elapsed_us);
    g_usleep(PAUSE_US);
    ck_assert_uint_eq(bh_tally_stalled_us(tally), stalled_us);
    struct bh_tally_counts counts;
    bh_tally_sum(tally, &counts);
    ck_assert_uint_ge(counts.calls[BH_TALLY_READ].times.sum_ns / 1000, 3UL * PAUSE_US);
    ck_assert_uint_eq(counts.calls[BH_TALLY_READ].bytes, 7);
    ck_assert_uint_eq(counts.calls[BH_TALLY_READ].errors[BH_TALLY_IO_ERROR], 1);
    bh_tally_free(tally);
}

static void *make_calls(void *tally)
{
    for (int i = 0; i < CALLS; i++) {
        struct bh_tally_call call = bh_tally_begin(tally, BH_TALLY_WRITE);
        bh_tally_end(&call, 3);
    }
    return NULL;
}

START_TEST(threads_lose_no_count_and_stall_no_longer_than_the_clock)
{
    struct bh_tally *tally = bh_tally_new();
    uint64_t began_ns = bh_now_ns();
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++)
        ck_assert_int_eq(pthread_create(&threads[i], NULL, make_calls, tally), 0);
    struct bh_tally_counts counts;
    uint64_t last_us = 0;
    for (int i = 0; i < 200; i++) {
        bh_tally_sum(tally, &counts);
        uint64_t stalled_us = bh_tally_stalled_us(tally);
        ck_assert_uint_ge(stalled_us, last_us);
        last_us = stalled_us;
    }
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    uint64_t stalled_us = bh_tally_stalled_us(tally);
    ck_assert_uint_le(stalled_us, (bh_now_ns() - began_ns) / 1000 + 1);
    bh_tally_sum(tally, &counts);
    const struct bh_tally_calls *writes = &counts.calls[BH_TALLY_WRITE];
    ck_assert_uint_eq(writes->in_flight, 0);
    ck_assert_uint_eq(writes->bytes, 3UL * THREADS * CALLS);
    ck_assert_uint_eq(bh_histogram_count(&writes->times), 1UL * THREADS * CALLS);
    bh_tally_free(tally);
}

START_TEST(ports_are_one_a_range_or_off)
{
    struct bh_ports ports;
    struct bh_error error;
    ck_assert_int_eq(bh_ports_parse("gpu-7:9000", "key", &ports, &error), 0);
    ck_assert(g_str_equal(ports.host, "gpu-7") && ports.first == 9000 && ports.count == 1);
    ck_assert_int_eq(bh_ports_parse("[::1]:64512-65535", "key", &ports, &error), 0);
    ck_assert(g_str_equal(ports.host, "[::1]") && ports.first == 64512 && ports.count == 1024);
    ck_assert_int_eq(bh_ports_parse("off", "key", &ports, &error), 0);
    ck_assert_uint_eq(ports.count, 0);
    const char *const bad[] = {"",     "9000",  ":9000",    "a:",        "a:0",     "a:-9",
                               "a:9-", "a:9-8", "a:1-1025", "a:1-65536", "a:1-2-3", "a b:9"};
    for (size_t i = 0; i < G_N_ELEMENTS(bad); i++)
        ck_assert_msg(bh_ports_parse(bad[i], "key", &ports, &error) == -EINVAL, "%s", bad[i]);
}

START_TEST(the_module_s_counters_are_those_of_the_topmost_mount)
{
    const char *stats = "device a/b mounted on /m\\040n\\012 with fstype bulkhead \n\twritten 1\n"
                        "device a/c mounted on /m\\040n\\012 with fstype bulkhead \n"
                        "\tread_kernel 20\n\twritten 30\n"
                        "device a/d mounted on /m with fstype fuse.bulkhead\n"
                        "device a/e mounted on /o with fstype bulkhead \n\twritten 4\n";
    struct bh_module_counter counters[BH_MODULE_MAX_COUNTERS];
    ck_assert_uint_eq(bh_module_counters(stats, "/m n\n", counters), 2);
    ck_assert(g_str_equal(counters[0].name, "read_kernel") && counters[0].bytes == 20);
    ck_assert(g_str_equal(counters[1].name, "written") && counters[1].bytes == 30);
    ck_assert_uint_eq(bh_module_counters(stats, "/o", counters), 1);
    ck_assert_uint_eq(bh_module_counters(stats, "/m", counters), 0);
}

void bh_unit_tests(TCase *tests)
{
    tcase_add_test(tests, overlapping_calls_stall_once);
    tcase_add_test(tests, threads_lose_no_count_and_stall_no_longer_than_the_clock);
    tcase_add_test(tests, ports_are_one_a_range_or_off);
    tcase_add_test(tests, the_module_s_counters_are_those_of_the_topmost_mount);
}
