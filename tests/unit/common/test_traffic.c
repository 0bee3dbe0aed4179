#include "common/traffic.h"
#include "common/traffic/batches.h"
#include "common/traffic/record.h"
#include "tests/unit/unit.h"

#define THREADS 3
#define REQUESTS 20000

static const struct bh_flow_id first = {7, 1}, second = {8, 1};
static const struct bh_served one_read = {
    .kind = BH_TRAFFIC_READ, .bytes = 4096, .milliops = 1000, .latency_ns = 50000};

static void serve(struct bh_traffic_account *account, struct bh_served served)
{
    bh_traffic_begin(account);
    bh_traffic_end(account, &served);
}

static void *serve_many(void *traffic)
{
    struct bh_traffic_account *account = bh_traffic_open(traffic, first, 1);
    for (int i = 0; i < REQUESTS; i++)
        serve(account, one_read);
    bh_traffic_close(account);
    return NULL;
}

/* Acknowledges all that it has, and returns the bytes read. `hour` gets the last line's. */
static uint64_t collect(struct bh_traffic *traffic, uint32_t *hour)
{
    Bh__TrafficReport *report = bh_traffic_last_report(traffic);
    Bh__TrafficOrders orders = BH__TRAFFIC_ORDERS__INIT;
    uint64_t bytes = 0;
    for (size_t i = 0; report && i < report->n_batches; i++) {
        orders.station = report->station;
        orders.taken = orders.durable = report->batches[i]->serial;
        for (size_t j = 0; j < report->batches[i]->n_lines; j++) {
            bytes += report->batches[i]->lines[j]->counts[BH_METER_READ_BYTES];
            *hour = report->batches[i]->lines[j]->hour;
        }
    }
    bh_traffic_obey(traffic, &orders);
    bh__traffic_report__free_unpacked(report, NULL);
    return bytes;
}

START_TEST(no_count_is_lost_between_threads)
{
    struct bh_traffic *traffic = bh_traffic_new();
    GThread *threads[THREADS];
    for (int i = 0; i < THREADS; i++)
        threads[i] = g_thread_new("serve", serve_many, traffic);
    uint64_t bytes = 0;
    for (int i = 0; i < THREADS; i++) {
        for (int j = 0; j < 50; j++)
            bytes += collect(traffic, &(uint32_t){0});
        g_thread_join(threads[i]);
    }
    ck_assert_uint_eq(bytes + collect(traffic, &(uint32_t){0}),
                      one_read.bytes * THREADS * REQUESTS);
    ck_assert_ptr_null(bh_traffic_last_report(traffic));
    g_autoptr(GArray) flows = bh_traffic_flows(traffic);
    const struct bh_traffic_flow *flow = &g_array_index(flows, struct bh_traffic_flow, 0);
    ck_assert_uint_eq(bh_histogram_count(&flow->kinds[BH_TRAFFIC_READ].latency),
                      THREADS * REQUESTS);
    bh_traffic_free(traffic);
}
END_TEST

START_TEST(only_what_succeeds_for_a_volume_is_billed_and_by_the_realms_clock)
{
    struct bh_traffic *traffic = bh_traffic_new();
    Bh__TrafficOrders orders = BH__TRAFFIC_ORDERS__INIT;
    orders.clock_ms = INT64_C(1000) * BH_HOUR_SEC * 1234;
    bh_traffic_obey(traffic, &orders);
    struct bh_traffic_account *repair =
        bh_traffic_open(traffic, (struct bh_flow_id){0, BH_WIRE_REPAIR}, 0);
    struct bh_traffic_account *account = bh_traffic_open(traffic, first, 1);
    serve(repair, one_read);
    serve(account, one_read);
    serve(account, (struct bh_served){.kind = BH_TRAFFIC_READ, .failed = true, .bytes = 1});
    bh_traffic_begin(account);
    uint32_t hour = 0;
    ck_assert_uint_eq(collect(traffic, &hour), one_read.bytes);
    ck_assert_uint_eq(hour, 1234);
    g_autoptr(GArray) flows = bh_traffic_flows(traffic);
    ck_assert_uint_eq(flows->len, 2);
    for (guint i = 0; i < flows->len; i++) {
        const struct bh_traffic_flow *flow = &g_array_index(flows, struct bh_traffic_flow, i);
        ck_assert_uint_eq(flow->kinds[BH_TRAFFIC_READ].bytes, one_read.bytes);
        ck_assert_uint_eq(flow->kinds[BH_TRAFFIC_READ].failures, !bh_flow_is_background(flow->id));
        ck_assert_uint_eq(flow->depth, !bh_flow_is_background(flow->id));
    }
    bh_traffic_end(account, &one_read);
    bh_traffic_close(account);
    bh_traffic_close(repair);
    bh_traffic_free(traffic);
}
END_TEST

/* Returns how many flows are shown afterwards. */
static guint tell_name(struct bh_traffic *traffic, struct bh_flow_id id, char *tenant)
{
    Bh__TrafficName name = BH__TRAFFIC_NAME__INIT;
    name.family = id.family;
    name.volume = id.volume;
    name.tenant = name.name = tenant;
    Bh__TrafficOrders orders = BH__TRAFFIC_ORDERS__INIT;
    orders.names_serial = 1;
    orders.n_names = 1;
    orders.names = (Bh__TrafficName *[]){&name};
    bh_traffic_obey(traffic, &orders);
    g_autoptr(GArray) flows = bh_traffic_flows(traffic);
    return flows->len;
}

START_TEST(a_volume_that_is_gone_or_replaced_is_dropped)
{
    struct bh_traffic *traffic = bh_traffic_new();
    bh_traffic_close(bh_traffic_open(traffic, first, 1));
    bh_traffic_close(bh_traffic_open(traffic, second, 1));
    ck_assert_uint_eq(tell_name(traffic, first, "acme"), 2);
    ck_assert_uint_eq(tell_name(traffic, second, "acme"), 1);

    Bh__TrafficOrders orders = BH__TRAFFIC_ORDERS__INIT;
    orders.names_serial = 2;
    bh_traffic_obey(traffic, &orders);
    Bh__TrafficReport *report;
    while (!(report = bh_traffic_report(traffic)))
        g_usleep(50000);
    ck_assert(report->n_questions == 1 && report->questions[0]->family == second.family);
    bh__traffic_report__free_unpacked(report, NULL);
    ck_assert_uint_eq(tell_name(traffic, second, ""), 0);
    bh_traffic_free(traffic);
}
END_TEST

START_TEST(a_long_outage_costs_hours_but_no_counts)
{
    struct bh_batches *batches = bh_batches_new();
    const uint32_t hours = BH_BATCHES_MAX_LINES + 1000;
    for (uint32_t hour = 1; hour <= hours; hour++)
        bh_batches_add(batches, &(struct bh_meter_line){first, hour, .counts = {1}});
    uint64_t sum = 0, lines = 0;
    while (!bh_batches_are_empty(batches)) {
        Bh__TrafficReport *report = g_new(Bh__TrafficReport, 1);
        bh__traffic_report__init(report);
        bh_batches_fill(batches, report);
        ck_assert_uint_lt(bh__traffic_report__get_packed_size(report), 1 << 20);
        for (size_t i = 0; i < report->n_batches; i++) {
            const Bh__TrafficBatch *batch = report->batches[i];
            for (size_t j = 0; j < batch->n_lines; j++, lines++)
                sum += batch->lines[j]->counts[0];
            bh_batches_acknowledge(batches, batch->serial, batch->serial);
        }
        bh__traffic_report__free_unpacked(report, NULL);
    }
    ck_assert(sum == hours && lines == BH_BATCHES_MAX_LINES + 1);
    bh_batches_free(batches);
}
END_TEST

START_TEST(text_stays_text_in_csv)
{
    json_t *record =
        json_pack("{ss ss sb ss ss ss si}", "id", "=1+1", "hour", "a,\"b\"", "final", true,
                  "tenant", "@x", "tenant_id", "-1", "volume", "two\nlines", "metadata_ops", 5);
    g_autoptr(GString) csv = g_string_new(NULL);
    bh_usage_csv_row(csv, record);
    ck_assert_str_eq(csv->str,
                     "\"'=1+1\",\"a,\"\"b\"\"\",true,\"'@x\",\"'-1\",\"two\nlines\",,,,,,,,5\r\n");
    json_decref(record);
}
END_TEST

void bh_unit_tests(TCase *tests)
{
    tcase_add_test(tests, no_count_is_lost_between_threads);
    tcase_add_test(tests, only_what_succeeds_for_a_volume_is_billed_and_by_the_realms_clock);
    tcase_add_test(tests, a_volume_that_is_gone_or_replaced_is_dropped);
    tcase_add_test(tests, a_long_outage_costs_hours_but_no_counts);
    tcase_add_test(tests, text_stays_text_in_csv);
}
