#include "common/traffic/batches.h"
#include "common/traffic/record.h"
#include "mds/realm/metering_keys.h"
#include "mds/realm/metering_rules.h"
#include "tests/unit/mds/support_scratch.h"
#include "tests/unit/unit.h"

#define FIRST_HOUR 525960 /* 2030-01-01T00 */
#define SEEDS 4
#define STEPS 1200
#define STATIONS 3
#define VOLUMES 3
#define MAX_HOURS 256

static struct bh_store_pool *pool;
static struct bh_store *store;
static struct bh_book *book;
static GPtrArray *arena;
static struct bh_error error;

static struct bh_flow_id volume(uint64_t index)
{
    return (struct bh_flow_id){255 + index, 1};
}

static void commit(void)
{
    bh_store_commit(store);
    REQUIRE(bh_store_sync(store) == 0);
}

static void set_time(uint32_t hour, int64_t sec)
{
    bh_book_set_clock(book, (int64_t)(FIRST_HOUR + hour) * BH_HOUR_SEC + sec);
}

static void setup(void)
{
    pool = bh_store_pool_new(2);
    arena = g_ptr_array_new_with_free_func(g_free);
    REQUIRE(bh_store_create(pool, scratch_path("store"), 0, &store, &error) == 0);
    REQUIRE(bh_book_open(store, (int64_t)FIRST_HOUR * BH_HOUR_SEC, &book, &error) == 1);
    bh_book_add_tenant(book, "acme");
    for (int i = 0; i < VOLUMES; i++)
        bh_book_add_volume(book, volume(i), "acme", (const char *[]){"a", "b", "c"}[i]);
    commit();
}

static void teardown(void)
{
    bh_book_free(book);
    bh_store_close(store);
    bh_store_pool_free(pool);
    g_ptr_array_unref(arena);
}

static void crash_realm(void)
{
    bh_store_rollback(store);
    bh_book_free(book);
    REQUIRE(bh_book_open(store, 0, &book, &error) == 0);
}

/* Every page. The records are in the arena. */
static GPtrArray *list(Bh__MeteringRequest request)
{
    GPtrArray *records = g_ptr_array_new();
    request.tenant = request.tenant ?: "";
    request.volume = request.volume ?: "";
    request.after = "";
    do {
        Bh__MeteringReply reply = BH__METERING_REPLY__INIT;
        REQUIRE(bh_book_list(book, &request, arena, &reply, &error) == 0);
        for (size_t i = 0; i < reply.n_records; i++)
            g_ptr_array_add(records, reply.records[i]);
        request.after = reply.next;
    } while (request.after[0]);
    return records;
}

static guint count(Bh__MeteringRequest request)
{
    g_autoptr(GPtrArray) records = list(request);
    return records->len;
}

static bool admit_all(const void *context G_GNUC_UNUSED, uint64_t family G_GNUC_UNUSED)
{
    return true;
}

struct station {
    uint64_t id;
    struct bh_batches *batches;
    bool doomed;              /* it will be killed, so it counts under a meter of its own */
    Bh__TrafficReport *stray; /* an old report that is still on its way */
};

static Bh__TrafficReport *make_report(struct station *station, bool last)
{
    Bh__TrafficReport *report = g_new(Bh__TrafficReport, 1);
    bh__traffic_report__init(report);
    report->station = station->id;
    report->last = last;
    bh_batches_fill(station->batches, report);
    return report;
}

static void answer(struct station *station, const Bh__TrafficReport *report)
{
    Bh__TrafficOrders orders = BH__TRAFFIC_ORDERS__INIT;
    bh_book_acknowledge(book, report, &orders);
    bh_batches_acknowledge(station->batches, orders.taken, orders.durable);
}

static void hand_in(struct station *station)
{
    for (int round = 0; !bh_batches_are_empty(station->batches); round++) {
        REQUIRE(round < 64);
        Bh__TrafficReport *report = make_report(station, true);
        bh_book_take(book, report, admit_all, NULL);
        bh_book_post(book);
        commit();
        answer(station, report);
        bh__traffic_report__free_unpacked(report, NULL);
    }
}

struct model {
    GRand *random;
    int64_t sec; /* since the first hour began */
    uint64_t last_station;
    struct station stations[STATIONS];
    uint64_t served[VOLUMES][2]; /* by those that stop cleanly, and by the doomed */
    uint64_t levels[VOLUMES];
    uint64_t unit_seconds[VOLUMES][MAX_HOURS];
    Bh__MeteringRecord *finals[VOLUMES][MAX_HOURS];
};

static int roll(struct model *model, int sides)
{
    return g_rand_int_range(model->random, 0, sides);
}

static void start_station(struct model *model, struct station *station)
{
    station->id = ++model->last_station;
    station->batches = bh_batches_new();
    station->doomed = roll(model, 3) == 0;
}

static void end_station(struct station *station)
{
    if (!station->doomed)
        hand_in(station);
    bh_batches_free(station->batches);
}

static void pass_time(struct model *model, int sec)
{
    for (int i = 0; i < sec; i++, model->sec++) {
        REQUIRE(model->sec / BH_HOUR_SEC < MAX_HOURS - 1);
        for (int v = 0; v < VOLUMES; v++)
            model->unit_seconds[v][model->sec / BH_HOUR_SEC] += model->levels[v];
    }
    set_time(0, model->sec);
}

static void serve(struct model *model, struct station *station)
{
    int v = roll(model, VOLUMES);
    /* Now and then its idea of the time is hours off. */
    int skew = roll(model, 8) ? 0 : roll(model, 7) - 3;
    struct bh_meter_line line = {.id = volume(v),
                                 .hour = (uint32_t)(FIRST_HOUR + model->sec / BH_HOUR_SEC + skew)};
    line.counts[station->doomed] = 1 + (uint64_t)roll(model, 1000000);
    model->served[v][station->doomed] += line.counts[station->doomed];
    bh_batches_add(station->batches, &line);
}

static void exchange(struct model *model, struct station *station)
{
    Bh__TrafficReport *report = make_report(station, false);
    int fate = roll(model, 8);
    if (fate != 0)
        bh_book_take(book, report, admit_all, NULL);
    if (fate > 1)
        answer(station, report);
    if (station->stray && roll(model, 4) == 0)
        bh_book_take(book, station->stray, admit_all, NULL);
    bool lingers = roll(model, 4) == 0;
    bh__traffic_report__free_unpacked(lingers ? station->stray : report, NULL);
    if (lingers)
        station->stray = report;
}

static void check(struct model *model, bool complete)
{
    g_autoptr(GPtrArray) records = list((Bh__MeteringRequest){.limit = 1 + roll(model, 40)});
    guint hours = (guint)(model->sec / BH_HOUR_SEC + 1);
    REQUIRE(records->len == VOLUMES * hours);
    uint64_t metered[VOLUMES][2] = {0};
    for (guint i = 0; i < records->len; i++) {
        Bh__MeteringRecord *record = records->pdata[i];
        guint v = i / hours, hour = i % hours;
        REQUIRE(record->family == volume(v).family && record->hour == FIRST_HOUR + hour);
        REQUIRE(record->byte_hours == model->unit_seconds[v][hour] * BH_UNIT_BYTES / BH_HOUR_SEC);
        const Bh__MeteringRecord *given = model->finals[v][hour];
        REQUIRE(!given || (record->final &&
                           !memcmp(record->counts, given->counts, BH_METERS * sizeof(uint64_t))));
        model->finals[v][hour] = record->final ? record : NULL;
        metered[v][0] += record->counts[0];
        metered[v][1] += record->counts[1];
    }
    for (int v = 0; v < VOLUMES; v++) {
        REQUIRE(metered[v][0] <= model->served[v][0] && metered[v][1] <= model->served[v][1]);
        REQUIRE(!complete || metered[v][0] == model->served[v][0]);
    }
}

static void step_realm(struct model *model)
{
    int what = roll(model, 4), v = roll(model, VOLUMES);
    uint64_t level = what == 0 ? (uint64_t)roll(model, 1 << 30) : model->levels[v];
    bh_book_set_level(book, volume(v), level);
    uint32_t settled = bh_book_present_hour(book) - roll(model, 3);
    if (what == 1)
        bh_book_close_hours(book, MAX(book->open_hour, settled));
    else
        bh_book_post(book);
    int fate = roll(model, 6);
    if (fate != 0) {
        commit();
        model->levels[v] = level;
    }
    if (fate <= 1) {
        crash_realm();
        pass_time(model, roll(model, 4) ? 1 : roll(model, 3 * BH_HOUR_SEC));
    }
}

START_TEST(every_count_lands_once_through_crashes_and_lost_messages)
{
    g_autofree struct model *model = g_new0(struct model, 1);
    model->random = g_rand_new_with_seed(_i);
    for (int i = 0; i < STATIONS; i++)
        start_station(model, &model->stations[i]);
    for (int step = 0; step < STEPS; step++) {
        struct station *station = &model->stations[roll(model, STATIONS)];
        int what = roll(model, 100);
        pass_time(model, roll(model, 60));
        if (what < 40) {
            serve(model, station);
        } else if (what < 88) {
            exchange(model, station);
        } else if (what < 97) {
            step_realm(model);
        } else if (what < 98) {
            end_station(station);
            start_station(model, station);
        } else {
            check(model, false);
        }
    }
    for (int i = 0; i < STATIONS; i++) {
        end_station(&model->stations[i]);
        bh__traffic_report__free_unpacked(model->stations[i].stray, NULL);
    }
    check(model, true);
    g_rand_free(model->random);
}
END_TEST

static void report_bytes(uint64_t index, uint32_t hour, uint64_t bytes)
{
    static uint64_t last_station;
    struct station station = {.id = ++last_station, .batches = bh_batches_new()};
    bh_batches_add(station.batches,
                   &(struct bh_meter_line){volume(index), FIRST_HOUR + hour, .counts = {bytes}});
    end_station(&station);
}

START_TEST(counts_keep_their_hour_unless_it_is_final_or_yet_to_come)
{
    set_time(4, 0);
    bh_book_close_hours(book, FIRST_HOUR + 2);
    for (uint32_t hour = 0; hour < 7; hour++)
        report_bytes(0, hour, 1U << hour);
    g_autoptr(GPtrArray) records = list((Bh__MeteringRequest){.tenant = "acme", .volume = "a"});
    const uint64_t expected[] = {0, 0, 1 + 2 + 4, 8, 16 + 32 + 64};
    ck_assert_uint_eq(records->len, G_N_ELEMENTS(expected));
    for (guint i = 0; i < records->len; i++) {
        const Bh__MeteringRecord *record = records->pdata[i];
        ck_assert_uint_eq(record->counts[0], expected[i]);
        ck_assert(record->final == (i < 2));
    }
    int64_t start_sec = (int64_t)FIRST_HOUR * BH_HOUR_SEC;
    ck_assert_uint_eq(count((Bh__MeteringRequest){.final = true}), 2 * VOLUMES);
    ck_assert_uint_eq(count((Bh__MeteringRequest){.since_sec = start_sec + 1,
                                                  .until_sec = start_sec + 3 * BH_HOUR_SEC}),
                      2 * VOLUMES);
    ck_assert_uint_eq(count((Bh__MeteringRequest){.since_sec = INT64_MAX}), 0);
    ck_assert_uint_eq(count((Bh__MeteringRequest){.until_sec = INT64_MIN}), 0);
}
END_TEST

START_TEST(a_later_tenant_of_the_same_name_starts_afresh)
{
    g_autoptr(Bh__MeteringAccount) former = bh_book_tenant(book, "acme");
    set_time(1, 10);
    for (int i = 0; i < VOLUMES; i++)
        bh_book_end_volume(book, volume(i));
    bh_book_end_tenant(book, "acme");
    ck_assert_uint_eq(count((Bh__MeteringRequest){.tenant = "acme"}), 2 * VOLUMES);
    bh_book_add_tenant(book, "acme");
    bh_book_add_volume(book, volume(9), "acme", "a");
    set_time(5, 0);
    bh_book_close_hours(book, FIRST_HOUR + 4);
    report_bytes(0, 1, 77);

    g_autoptr(GPtrArray) later = list((Bh__MeteringRequest){.tenant = "acme", .volume = "a"});
    ck_assert_uint_eq(later->len, 5);
    for (guint i = 0; i < later->len; i++)
        ck_assert_uint_eq(((Bh__MeteringRecord *)later->pdata[i])->counts[0], 0);
    g_autoptr(GPtrArray) earlier = list(
        (Bh__MeteringRequest){.tenant = "acme", .tenant_id = former->tenant_id, .volume = "a"});
    ck_assert_uint_eq(earlier->len, 3);
    const Bh__MeteringRecord *late = earlier->pdata[2];
    ck_assert(late->hour == FIRST_HOUR + 4 && late->counts[0] == 77 && !late->byte_hours);

    Bh__MeteringRequest request = BH__METERING_REQUEST__INIT;
    Bh__MeteringReply reply = BH__METERING_REPLY__INIT;
    g_autofree char *foreign = bh_usage_id(volume(0), FIRST_HOUR);
    request.tenant = "acme";
    request.after = foreign;
    ck_assert_int_eq(bh_book_list(book, &request, arena, &reply, &error), -EINVAL);
}
END_TEST

static guint stored_keys(void)
{
    struct bh_book_key all = {{BH_BOOK_LETTER}, 1};
    g_autoptr(GArray) keys = bh_book_keys(book, all, bh_book_key_end(all), G_MAXUINT);
    return keys->len;
}

START_TEST(idle_hours_take_no_room_and_old_ones_expire)
{
    const guint many = 2200; /* more than a page or a step of expiry looks at */
    bh_book_set_level(book, volume(0), 1000);
    report_bytes(0, 0, 1);
    bh_book_add_tenant(book, "brief");
    for (guint i = 0; i < many; i++) {
        bh_book_add_volume(book, volume(10 + i), "brief", i == many - 1 ? "last" : "other");
        bh_book_end_volume(book, volume(10 + i));
    }
    bh_book_end_tenant(book, "brief");
    commit();
    ck_assert_uint_eq(count((Bh__MeteringRequest){.tenant = "brief", .volume = "last"}), 1);
    guint before = stored_keys();
    for (uint32_t extra = 0; extra < 2; extra++) {
        set_time(BH_BOOK_RETENTION_HOURS + extra, 0);
        bh_book_close_hours(book, bh_book_present_hour(book));
        do
            bh_book_expire(book);
        while (book->expiry);
        commit();
        ck_assert_uint_eq(stored_keys(), extra ? 2 + 2 * VOLUMES : before);
    }
    g_autoptr(GPtrArray) records =
        list((Bh__MeteringRequest){.tenant = "acme", .volume = "a", .final = true});
    ck_assert_uint_eq(records->len, BH_BOOK_RETENTION_HOURS);
    ck_assert_uint_eq(((Bh__MeteringRecord *)records->pdata[0])->byte_hours, 1000 * BH_UNIT_BYTES);
}
END_TEST

START_TEST(a_realm_that_went_back_takes_what_stations_still_have)
{
    struct station station = {.id = 1, .batches = bh_batches_new()};
    for (int round = 0; round < 2; round++) {
        bh_batches_add(station.batches,
                       &(struct bh_meter_line){volume(0), FIRST_HOUR, .counts = {5}});
        hand_in(&station);
        bh_book_delete(book, BH_BOOK_KEY(STATION, NULL, station.id));
    }
    end_station(&station);
    g_autoptr(GPtrArray) records = list((Bh__MeteringRequest){0});
    ck_assert_uint_eq(((Bh__MeteringRecord *)records->pdata[0])->counts[0], 10);
}
END_TEST

START_TEST(a_newer_or_damaged_book_is_refused)
{
    Bh__MeteringState state = BH__METERING_STATE__INIT;
    /* Newer; with its clock before its hours; and empty, which would open every hour again. */
    state.version = _i < 2 ? BH_BOOK_VERSION + (_i == 0) : 0;
    state.open_hour = _i < 2;
    bh_book_put(book, bh_book_key(BH_BOOK_STATE, NULL, NULL, 0), &state.base);
    bh_book_free(book);
    ck_assert_int_eq(bh_book_open(store, 0, &book, &error), _i ? -EBADMSG : -EPROTONOSUPPORT);
}
END_TEST

START_TEST(shared_space_is_billed_once)
{
    /* For an origin and its clone: used, own, whether it has snapshots, and the result. */
    static const struct {
        uint64_t held;
        struct bh_metering_share shares[2];
    } cases[] = {
        {12, {{10, 0, true, 10}, {12, 2, false, 2}}},
        {15, {{10, 0, true, 15}, {10, 0, false, 0}}},       /* old snapshots */
        {1010, {{10, 0, true, 10}, {1010, 0, true, 1000}}}, /* the clone grew, and has one too */
        {10, {{0, 0, true, 10}, {10, 0, false, 0}}},        /* the origin is deleted */
        {13, {{11, 1, false, 11}, {12, 2, false, 2}}},      /* the snapshot is */
        {5, {{4, 4, false, 4}, {4, 4, false, 1}}},          /* figures of different moments */
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        struct bh_metering_share shares[] = {cases[i].shares[0], cases[i].shares[1]};
        bh_metering_divide(cases[i].held, shares, 2);
        ck_assert_uint_eq(shares[0].billed_bytes, cases[i].shares[0].billed_bytes);
        ck_assert_uint_eq(shares[1].billed_bytes, cases[i].shares[1].billed_bytes);
    }
}
END_TEST

START_TEST(a_leap_of_the_clock_is_followed_only_if_it_lasts)
{
    const int64_t far_ms = 50 * BH_METERING_LEAP_MS;
    struct bh_metering_clock clock = {.unix_ms = 1000000, .read_ms = 0};
    ck_assert(!bh_metering_clock_read(&clock, far_ms, 1000));
    ck_assert_int_eq(clock.unix_ms, 1001000);
    ck_assert(bh_metering_clock_read(&clock, 5000, 2000));
    ck_assert_int_eq(clock.unix_ms, 5000);
    ck_assert(!bh_metering_clock_read(&clock, far_ms, 3000));
    ck_assert(!bh_metering_clock_read(&clock, far_ms, 2999 + BH_METERING_PROBATION_MS));
    ck_assert(bh_metering_clock_read(&clock, far_ms, 3000 + BH_METERING_PROBATION_MS));
    ck_assert_int_eq(clock.unix_ms, far_ms);

    set_time(3, 0);
    set_time(1, 0);
    ck_assert_uint_eq(bh_book_present_hour(book), FIRST_HOUR + 3);
}
END_TEST

void bh_unit_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, scratch_setup, scratch_teardown);
    tcase_add_checked_fixture(tests, setup, teardown);
    const char *seeds = g_getenv("BULKHEAD_SIM_SEEDS");
    tcase_add_loop_test(tests, every_count_lands_once_through_crashes_and_lost_messages, 0,
                        seeds ? (int)g_ascii_strtoll(seeds, NULL, 10) : SEEDS);
    tcase_add_test(tests, counts_keep_their_hour_unless_it_is_final_or_yet_to_come);
    tcase_add_test(tests, a_later_tenant_of_the_same_name_starts_afresh);
    tcase_add_test(tests, idle_hours_take_no_room_and_old_ones_expire);
    tcase_add_test(tests, a_realm_that_went_back_takes_what_stations_still_have);
    tcase_add_loop_test(tests, a_newer_or_damaged_book_is_refused, 0, 3);
    tcase_add_test(tests, shared_space_is_billed_once);
    tcase_add_test(tests, a_leap_of_the_clock_is_followed_only_if_it_lasts);
}
