/* The live view in simulated time: its store alone, and then its office in a realm. */
#include "mds/realm/activity.h"
#include "mds/realm/activity_store.h"
#include "tests/unit/mds/realm_fixture.h"
#include "tests/unit/unit.h"

#define ORIGIN_MS 77123
#define HOUR_MS 3600000
#define BY(name) BH__ACTIVITY_REQUEST__BY__##name
#define SORT(name) BH__ACTIVITY_REQUEST__SORT__##name

static const struct bh_flow_id flow = {7, 1};
static struct bh_live *live;

static void read_bytes(uint64_t now_ms, uint64_t span_ms, struct bh_flow_id id, uint64_t client,
                       double bytes)
{
    bh_live_add(live, ORIGIN_MS + now_ms, span_ms, id.family, id, client,
                &(struct bh_live_sums){{[BH_LIVE_READ_BYTES] = bytes}});
}

struct census {
    size_t rows;
    double per_sec, others_per_sec;
};

static void count(void *context, struct bh_flow_id id G_GNUC_UNUSED, uint64_t client,
                  const struct bh_live_sums *sums)
{
    struct census *census = context;
    double per_sec = sums->of[BH_LIVE_READ_BYTES] * 1000 / BH_LIVE_WINDOW_MS;
    census->rows++;
    census->per_sec += per_sec;
    census->others_per_sec += client ? 0 : per_sec;
}

static struct census census_at(uint64_t now_ms)
{
    struct census census = {0};
    bh_live_each_client(live, ORIGIN_MS + now_ms, count, &census);
    return census;
}

static double step_of(const struct bh_live_history *history, const struct bh_live_steps *steps,
                      uint32_t index)
{
    return bh_live_read(history, steps, index, 1).of[BH_LIVE_READ_BYTES];
}

START_TEST(a_steady_load_reads_steady_whenever_its_stations_report)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(_i);
    live = bh_live_new(ORIGIN_MS);
    uint64_t last_ms[5] = {0}, due_ms[5] = {1, 230, 480, 777, 999};
    for (uint64_t now_ms = 1; now_ms < 30000; now_ms++) {
        for (int i = 0; i < 5; i++) {
            if (now_ms < due_ms[i])
                continue;
            uint64_t span_ms = now_ms - last_ms[i];
            read_bytes(now_ms, span_ms, flow, 1 + i % 2, (double)span_ms);
            last_ms[i] = now_ms;
            due_ms[i] =
                now_ms + (g_rand_boolean(random) ? 100 : 1000) + g_rand_int_range(random, 0, 200);
        }
        if (now_ms > 4000 && now_ms % 37 == 0)
            ck_assert_double_eq_tol(census_at(now_ms).per_sec, 5000, 0.01);
    }
    ck_assert_uint_eq(census_at(34000).rows, 2);
    ck_assert_double_eq(census_at(34000).per_sec, 0);
    ck_assert_uint_eq(census_at(30000 + BH_LIVE_LISTED_MS).rows, 0);
    bh_live_free(live);
}

START_TEST(history_has_each_byte_once_and_in_its_step)
{
    live = bh_live_new(ORIGIN_MS);
    ck_assert_uint_eq(bh_live_steps(live, ORIGIN_MS, BH_LIVE_RECENT).count, 0);
    ck_assert_uint_eq(bh_live_steps(live, ORIGIN_MS, BH_LIVE_DAY).count, 0);
    read_bytes(4500, 1000, flow, 1, 100);
    read_bytes(6000, 0, flow, 1, 7);
    struct bh_live_steps steps = bh_live_steps(live, ORIGIN_MS + 9300, BH_LIVE_RECENT);
    ck_assert_uint_eq(steps.count, 4);
    ck_assert_uint_eq(steps.age_ms, 9300);
    const struct bh_live_history *all[] = {
        bh_live_volume(live, flow), bh_live_tenant(live, flow.family), bh_live_total(live, false)};
    const double expected[] = {0, 50, 57, 0};
    for (uint32_t i = 0; i < 12; i++)
        ck_assert_double_eq(step_of(all[i / 4], &steps, i % 4), expected[i % 4]);
    ck_assert_ptr_null(bh_live_total(live, true));

    /* Once round the ring, nothing of the old shows in the new. */
    read_bytes(310000, 1000, flow, 1, 1);
    steps = bh_live_steps(live, ORIGIN_MS + 320000, BH_LIVE_RECENT);
    ck_assert_uint_eq(steps.count, 150);
    ck_assert_double_eq(bh_live_read(all[0], &steps, 0, 150).of[BH_LIVE_READ_BYTES], 1);
    steps = bh_live_steps(live, ORIGIN_MS + 320000, BH_LIVE_DAY);
    ck_assert_uint_eq(steps.count, 2);
    ck_assert_uint_eq(steps.last_ms, 20000);
    ck_assert_double_eq(step_of(all[0], &steps, 0), 107);
    ck_assert_double_eq(step_of(all[0], &steps, 1), 1);
    bh_live_free(live);
}

START_TEST(a_full_history_is_level_from_end_to_end_and_then_goes)
{
    live = bh_live_new(ORIGIN_MS);
    uint64_t now_ms = 0;
    while (now_ms < 25 * HOUR_MS) {
        now_ms += 1100;
        read_bytes(now_ms, 1100, flow, 1, 1100);
        for (int span = 0; now_ms > 25 * HOUR_MS - 330000 && span < BH_LIVE_SPANS; span++) {
            struct bh_live_steps steps = bh_live_steps(live, ORIGIN_MS + now_ms, span);
            const struct bh_live_history *history = bh_live_volume(live, flow);
            ck_assert_uint_eq(steps.count, span == BH_LIVE_DAY ? 288 : 150);
            ck_assert_double_eq_tol(step_of(history, &steps, 0), steps.step_ms, 0.01);
            ck_assert_double_eq_tol(step_of(history, &steps, steps.count - 1), steps.last_ms, 0.01);
        }
    }
    bh_live_steps(live, ORIGIN_MS + now_ms + 24 * HOUR_MS + 1, BH_LIVE_DAY);
    ck_assert_ptr_null(bh_live_volume(live, flow));
    bh_live_free(live);
}

START_TEST(a_crowd_is_counted_in_full_but_not_kept_apart)
{
    live = bh_live_new(ORIGIN_MS);
    for (uint64_t client = 1; client <= BH_LIVE_MAX_CLIENTS + 500; client++)
        read_bytes(2000, 2000, flow, client, 2);
    struct census census = census_at(3300);
    ck_assert_uint_eq(census.rows, BH_LIVE_MAX_CLIENTS + 1);
    ck_assert_double_eq(census.per_sec, BH_LIVE_MAX_CLIENTS + 500);
    ck_assert_double_eq(census.others_per_sec, 500);
    read_bytes(10000, 2000, flow, UINT64_MAX, 2);
    census = census_at(11300);
    ck_assert_uint_eq(census.rows, BH_LIVE_MAX_CLIENTS);
    ck_assert_double_eq(census.per_sec - census.others_per_sec, 1);

    for (uint64_t volume = 2; volume <= BH_LIVE_MAX_HISTORIES; volume++)
        read_bytes(12000, 1000, (struct bh_flow_id){7, volume}, 1, 1);
    struct bh_flow_id late = {8, 1};
    read_bytes(13000, 1000, late, 1, 1);
    ck_assert_ptr_null(bh_live_volume(live, late));
    ck_assert_ptr_nonnull(bh_live_tenant(live, late.family));
    read_bytes(311000, 1000, late, 1, 1);
    ck_assert_ptr_nonnull(bh_live_volume(live, late));
    ck_assert_ptr_null(bh_live_volume(live, flow));
    bh_live_free(live);
}

static Bh__Reply answer;

/* `own` confines the actor, unless it is empty. */
static int ask(char *own, Bh__ActivityRequest *body)
{
    Bh__Actor actor = BH__ACTOR__INIT;
    actor.tenant = own;
    Bh__Request request = BH__REQUEST__INIT;
    request.actor = &actor;
    request.activity = body;
    return bh_activity_office.serve(
        &(struct bh_office_call){realm, &request, arena, &answer, &error});
}

/* Ten seconds of t/a, in which u/b reads more and repair more still. */
static void work(void)
{
    set_up();
    bh_live_free(realm->live);
    realm->live = bh_live_new(realm->now_ms);
    struct bh_flow_id a = {create_volume("a"), BH_FIRST_VOLUME};
    ck_assert_int_eq(ADMIN(TENANT_CREATE, .tenant = "u"), 0);
    ck_assert_int_eq(ADMIN(VOLUME_CREATE, .tenant = "u", .name = "b", .set = "s", .key = "b"), 0);
    struct bh_flow_id b = {reply.volumes[0]->family, BH_FIRST_VOLUME};
    struct bh_activity_delta little = {100, 200, 3000, 4000, 5, 10, 500000000, 250000000};
    struct bh_activity_delta much = {.read_bytes = 9000, .requests = 1};
    for (int i = 0; i < 10; i++) {
        realm->now_ms += 1000;
        bh_realm_activity_note(realm, a, 1, 1000, &little);
        bh_realm_activity_note(realm, a, 2, 1000, &little);
        bh_realm_activity_note(realm, b, 1, 1000, &much);
        for (uint64_t set = 1; set <= 2; set++)
            bh_realm_activity_note(realm, (struct bh_flow_id){set << 32, BH_WIRE_REPAIR}, 0, 1000,
                                   &much);
        bh_realm_activity_note(realm, (struct bh_flow_id){a.family, 99}, 1, 1000, &much);
        bh_realm_activity_note(realm, (struct bh_flow_id){0, UINT64_MAX}, 0, 1000, &much);
    }
}

START_TEST(the_office_adds_up_sorts_and_confines)
{
    work();
    Bh__ActivityRequest request = BH__ACTIVITY_REQUEST__INIT;
    request.limit = 1;
    ck_assert_int_eq(ask("", &request), 0);
    ck_assert_uint_eq(answer.activity->count, 2);
    ck_assert_uint_eq(answer.activity->n_rows, 1);
    ck_assert_str_eq(answer.activity->rows[0]->volume, "b");
    ck_assert_uint_eq(answer.activity->total->read_bytes_per_sec, 9200);
    ck_assert_uint_eq(answer.activity->n_background, 1);
    ck_assert_str_eq(answer.activity->background[0]->background, "repair");
    ck_assert_uint_eq(answer.activity->background[0]->rates->read_bytes_per_sec, 18000);

    request.by = BY(TENANT);
    request.sort = SORT(THROTTLED);
    ck_assert_int_eq(ask("", &request), 0);
    const Bh__ActivityRow *row = answer.activity->rows[0];
    ck_assert_str_eq(row->tenant, "t");
    ck_assert_uint_eq(row->clients, 2);
    ck_assert_uint_eq(row->rates->write_bytes_per_sec, 400);
    ck_assert_uint_eq(row->rates->read_ops_per_sec, 6);
    ck_assert_uint_eq(row->rates->write_ops_per_sec, 8);
    ck_assert_uint_eq(row->rates->metadata_ops_per_sec, 10);
    ck_assert_uint_eq(row->rates->latency_us, 50000);
    ck_assert_uint_eq(row->rates->queue_depth_milli, 1000);
    ck_assert_uint_eq(row->rates->throttled_ms_per_sec, 500);

    request.by = BY(CLIENT);
    ck_assert_int_eq(ask("t", &request), 0);
    ck_assert_uint_eq(answer.activity->count, 2);
    ck_assert_uint_eq(answer.activity->total->read_bytes_per_sec, 200);
    ck_assert_uint_eq(answer.activity->n_background, 0);
    request.tenant = "u";
    ck_assert_int_eq(ask("t", &request), -EACCES);
    tear_down();
}

START_TEST(a_tenant_has_only_its_own_past_and_not_its_namesakes)
{
    work();
    Bh__ActivityRequest request = BH__ACTIVITY_REQUEST__INIT;
    request.history = true;
    request.limit = 8;
    ck_assert_int_eq(ask("", &request), 0);
    ck_assert_uint_eq(answer.activity->n_series, 2);
    ck_assert_uint_eq(answer.activity->total_series->n_latency_us, 4);
    ck_assert_uint_eq(answer.activity->total_series->read_bytes_per_sec[3], 9200);
    ck_assert_uint_eq(answer.activity->background_series->read_bytes_per_sec[3], 18000);
    ck_assert_int_eq(ask("t", &request), 0);
    ck_assert_uint_eq(answer.activity->count, 1);
    ck_assert_str_eq(answer.activity->series[0]->volume, "a");
    ck_assert_uint_eq(answer.activity->series[0]->throttled_ms_per_sec[0], 500);
    ck_assert_uint_eq(answer.activity->total_series->read_bytes_per_sec[3], 200);
    ck_assert_ptr_null(answer.activity->background_series);

    ck_assert_int_eq(delete_volume("a"), 0);
    ck_assert_int_eq(ADMIN(TENANT_DELETE, .tenant = "t"), 0);
    ck_assert_int_eq(ADMIN(TENANT_CREATE, .tenant = "t"), 0);
    create_volume("a");
    ck_assert_int_eq(ask("t", &request), 0);
    ck_assert_uint_eq(answer.activity->count, 0);
    ck_assert_uint_eq(answer.activity->total_series->read_bytes_per_sec[3], 0);
    request.history = false;
    ck_assert_int_eq(ask("t", &request), 0);
    ck_assert_uint_eq(answer.activity->count, 0);
    tear_down();
}

void bh_unit_tests(TCase *tests)
{
    tcase_add_loop_test(tests, a_steady_load_reads_steady_whenever_its_stations_report, 0, 3);
    tcase_add_test(tests, history_has_each_byte_once_and_in_its_step);
    tcase_add_test(tests, a_full_history_is_level_from_end_to_end_and_then_goes);
    tcase_add_test(tests, a_crowd_is_counted_in_full_but_not_kept_apart);
    tcase_add_test(tests, the_office_adds_up_sorts_and_confines);
    tcase_add_test(tests, a_tenant_has_only_its_own_past_and_not_its_namesakes);
}
