/* A worker's desk, with a made-up clock and clients that keep requests under way. */
#include "common/metadata_ops.h"
#include "common/traffic.h"
#include "mds/turns/desk.h"
#include "tests/unit/unit.h"

#define MS UINT64_C(1000000)
#define LOAD_NS 5000   /* of the worker's time */
#define SYNC_NS 200000 /* for each round that ran something */
#define FAMILY(volume) ((UINT64_C(1) << 32) + (volume))

struct client {
    struct bh_line *line;
    uint32_t depth;      /* requests that it keeps under way */
    uint32_t commit_ops; /* in each; 0 for lookups */
    bool obeys;          /* its pace */
    uint64_t demand;
    uint64_t surcharge_ops; /* for each request */
    Bh__Pace pace;

    uint32_t under_way;
    uint32_t answered; /* in this round */
    uint64_t ops;
    uint64_t longest_wait_ns;
    char order[16]; /* the ids of its first requests, as they ran */
};

static uint64_t now_ns;
static struct bh_traffic *traffic;
static struct bh_desk *desk;
static struct client clients[4];
static uint64_t serial;
static int rings;

static uint64_t read_clock(void)
{
    return now_ns;
}

static void ring(void *context G_GNUC_UNUSED)
{
    rings++;
}

static void run(void *owner, struct bh_visit *visit)
{
    struct client *client = owner;
    client->longest_wait_ns = MAX(client->longest_wait_ns, now_ns - visit->arrived_ns);
    bh_visit_surcharge(visit, client->surcharge_ops * BH_MILLIOPS_PER_OP);
    client->ops += visit->price.milliops / BH_MILLIOPS_PER_OP;
    client->answered++;
    g_strlcat(client->order, (char[]){(char)visit->id, 0}, sizeof client->order);
    now_ns += visit->price.load * (uint64_t)LOAD_NS;
    bh_visit_end(visit, false);
}

static void drop(void *owner G_GNUC_UNUSED, struct bh_visit *visit)
{
    bh_visit_end(visit, true);
}

static bool advise(void *owner, const Bh__Pace *pace)
{
    ((struct client *)owner)->pace = *pace;
    return true;
}

static uint64_t demand(void *owner)
{
    return ((struct client *)owner)->demand;
}

static struct client *join(size_t index, uint64_t volume, uint32_t depth, uint32_t commit_ops)
{
    static const struct bh_line_hooks hooks = {run, drop, advise, demand};
    struct client *client = &clients[index];
    *client = (struct client){.depth = depth, .commit_ops = commit_ops};
    client->line = bh_line_open(desk, FAMILY(volume), volume, index + 1, &hooks, client);
    return client;
}

/* Of volume 1; the others have none. */
static void set_limits(double max, double min, uint32_t weight)
{
    Bh__FlowLimit limit = BH__FLOW_LIMIT__INIT;
    double maxima[BH_RESOURCES] = {[BH_RESOURCE_METADATA] = max};
    double minima[BH_RESOURCES] = {[BH_RESOURCE_METADATA] = min};
    limit.family = FAMILY(1);
    limit.volume = 1;
    limit.max = maxima;
    limit.min = minima;
    limit.n_max = limit.n_min = BH_RESOURCES;
    limit.weight = weight;
    Bh__QosOrders orders = BH__QOS_ORDERS__INIT;
    orders.limits_serial = ++serial;
    orders.limits = (Bh__FlowLimit *[]){&limit};
    orders.n_limits = 1;
    ck_assert(bh_desk_post_orders(desk, &orders));
    bh_desk_begin_round(desk);
}

static void ask(struct client *client, char id, enum bh_lane lane, uint32_t ops)
{
    client->under_way++;
    bh_line_submit(client->line, NULL, (uint64_t)id,
                   (struct bh_price){.lane = lane,
                                     .milliops = ops * BH_MILLIOPS_PER_OP,
                                     .load = 3 + ops,
                                     .is_commit = lane == BH_LANE_PROMPT && ops});
}

static void top_up(struct client *client)
{
    uint32_t ops = client->commit_ops;
    if (client->obeys && client->pace.piece_ops)
        ops = MIN(ops, client->pace.piece_ops);
    if (client->obeys && client->pace.window_ops)
        ops = MIN(ops, client->pace.window_ops);
    while (client->under_way < client->depth)
        ask(client, '.', ops ? BH_LANE_PROMPT : BH_LANE_PATIENT, MAX(ops, 1));
}

static void pass(uint64_t time_ms)
{
    for (uint64_t until_ns = now_ns + time_ms * MS; now_ns < until_ns;) {
        bh_desk_begin_round(desk);
        for (size_t i = 0; i < G_N_ELEMENTS(clients); i++)
            top_up(&clients[i]);
        bh_desk_serve(desk);
        bool answered = false;
        for (size_t i = 0; i < G_N_ELEMENTS(clients); i++) {
            answered |= clients[i].answered > 0;
            clients[i].under_way -= clients[i].answered;
            clients[i].answered = 0;
        }
        now_ns += answered ? SYNC_NS : 0;
        uint64_t wait_ns = bh_desk_end_round(desk);
        now_ns += answered ? 0 : MIN(MAX(wait_ns, MS / 10), until_ns - now_ns);
    }
}

static void start_counting(void)
{
    for (size_t i = 0; i < G_N_ELEMENTS(clients); i++)
        clients[i].ops = clients[i].longest_wait_ns = 0;
}

static void setup(void)
{
    now_ns = 1000 * MS;
    rings = 0;
    memset(clients, 0, sizeof clients);
    traffic = bh_traffic_new();
    desk = bh_desk_new(&(struct bh_desk_setting){traffic, read_clock, ring, NULL});
}

static void teardown(void)
{
    for (size_t i = 0; i < G_N_ELEMENTS(clients); i++)
        bh_line_close(clients[i].line);
    bh_desk_free(desk);
    bh_traffic_free(traffic);
}

START_TEST(nothing_runs_before_the_limits_are_known)
{
    struct client *client = join(0, 1, 1, 1000);
    ck_assert_int_eq(rings, 1);
    pass(500);
    ck_assert_uint_eq(client->ops, 0);
    set_limits(1000, 0, 1);
    pass(800);
    ck_assert_uint_eq(client->ops, 0);
    pass(200);
    ck_assert_uint_eq(client->ops, 1000);
}
END_TEST

START_TEST(a_silent_realm_does_not_stop_the_desk)
{
    struct client *client = join(0, 1, 1, 0);
    pass(3100);
    ck_assert_uint_gt(client->ops, 0);
}
END_TEST

START_TEST(a_cap_holds_over_clients_that_ignore_their_pace)
{
    set_limits(2000, 0, 1);
    struct client *greedy = join(0, 1, 4, 4096);
    struct client *looker = join(1, 1, 1, 0);
    struct client *honest = join(2, 1, 1, 4096);
    honest->obeys = true;
    for (uint64_t second = 1; second <= 20; second++) {
        pass(1000);
        ck_assert_uint_le(greedy->ops + looker->ops + honest->ops, 2000 * second + 300);
    }
    ck_assert_uint_ge(greedy->ops + looker->ops + honest->ops, 40000 - 4096 - 500);
    ck_assert_uint_lt(looker->longest_wait_ns, 50 * MS);
    ck_assert(honest->pace.window_ops >= 200 && honest->pace.window_ops <= 500);

    set_limits(0, 0, 1);
    ck_assert_uint_eq(honest->pace.window_ops, 0);
}
END_TEST

START_TEST(a_starving_volume_holds_up_no_other)
{
    set_limits(10, 0, 1);
    struct client *capped = join(0, 1, 100, 0);
    struct client *other = join(1, 2, 1, 4096);
    pass(5000);
    ck_assert(capped->ops >= 45 && capped->ops <= 52);
    ck_assert_uint_lt(other->longest_wait_ns, 2 * MS);
}
END_TEST

START_TEST(a_lone_volume_never_waits)
{
    set_limits(0, 0, 1);
    struct client *client = join(0, 1, 0, 0);
    for (int i = 0; i < 2000; i++)
        ask(client, '.', BH_LANE_PATIENT, 1);
    ck_assert_uint_eq(client->ops, 2000);
    pass(200);
    ck_assert(!client->pace.piece_ops && !client->pace.window_ops);
    ck_assert_uint_eq(bh_desk_end_round(desk), UINT64_MAX);
}
END_TEST

/* Of lookups, and then of commits. */
START_TEST(a_storm_adds_little_to_a_quiet_volume)
{
    set_limits(0, 0, 1);
    struct client *storm = _i ? join(0, 1, 1, 4096) : join(0, 1, 2000, 0);
    struct client *quiet = join(1, 2, 1, 0);
    storm->obeys = true;
    pass(200);
    start_counting();
    pass(1000);
    ck_assert_uint_gt(quiet->ops, 500); /* an unbounded round takes 20 ms or more */
    ck_assert_uint_gt(storm->ops, 20000);
}
END_TEST

START_TEST(weights_share_a_saturated_worker)
{
    set_limits(0, 0, 3);
    struct client *heavy = _i ? join(0, 1, 1, 4096) : join(0, 1, 16, 0);
    struct client *light = _i ? join(1, 2, 1, 4096) : join(1, 2, 64, 0);
    heavy->obeys = light->obeys = true;
    pass(300);
    start_counting();
    pass(1000);
    ck_assert_double_eq_tol((double)heavy->ops / (double)light->ops, 3, 0.3);
}
END_TEST

START_TEST(a_guarantee_is_met_against_three_others)
{
    set_limits(0, 20000, 1); /* of about 25,000 */
    for (size_t i = 0; i < G_N_ELEMENTS(clients); i++)
        join(i, i + 1, 64, 0);
    pass(300);
    start_counting();
    pass(1000);
    ck_assert_uint_ge(clients[0].ops, 20000);
    ck_assert_uint_gt(clients[3].ops, 500);
}
END_TEST

START_TEST(only_patient_requests_are_passed)
{
    set_limits(10, 0, 1);
    struct client *client = join(0, 1, 0, 0);
    ask(client, 'a', BH_LANE_PROMPT, 2);
    ask(client, 'b', BH_LANE_PATIENT, 1);
    ask(client, 'c', BH_LANE_PATIENT, 1);
    ask(client, 'd', BH_LANE_PATIENT, 0);
    ask(client, 'E', BH_LANE_PROMPT, 0);
    ck_assert_str_eq(client->order, "aE");
    ask(client, 'F', BH_LANE_PROMPT, 5);
    ask(client, 'G', BH_LANE_PROMPT, 0);
    ask(client, 'h', BH_LANE_PATIENT, 0);
    ck_assert_ptr_null(bh_line_withdraw(client->line, 'F'));
    bh_visit_end(bh_line_withdraw(client->line, 'c'), true);
    pass(1000);
    ck_assert_str_eq(client->order, "aEbdFGh");
}
END_TEST

START_TEST(a_commit_that_others_wait_for_runs_on_a_bounded_loan)
{
    set_limits(100, 0, 1);
    struct client *debtor = join(0, 1, 1, 4096);
    struct client *other = join(1, 1, 1, 0);
    debtor->demand = 1;
    pass(BH_DESK_LOAN_AFTER_MS - 100);
    ck_assert_uint_eq(debtor->ops, 0);
    pass(300);
    ck_assert_uint_ge(debtor->ops, 4096);
    pass(5000);
    ck_assert_uint_le(debtor->ops, BH_DESK_MAX_LOAN_OPS + 720);
    ck_assert_uint_lt(other->longest_wait_ns, 100 * MS);

    /* The debt outlasts the connection. */
    bh_line_close(debtor->line);
    join(0, 1, 1, 4096)->demand = 1;
    pass(5000);
    ck_assert_uint_eq(debtor->ops, 0);
}
END_TEST

START_TEST(connecting_anew_runs_up_no_endless_debt)
{
    set_limits(100, 0, 1);
    join(1, 1, 0, 0);
    uint64_t ops = 0;
    for (int i = 0; i < 2000; i++) {
        struct client *client = join(0, 1, 1, 0);
        client->surcharge_ops = 40;
        pass(30);
        ops += client->ops;
        bh_line_close(g_steal_pointer(&client->line));
        client->depth = 0;
    }
    ck_assert_uint_le(ops, 6000 + BH_DESK_MAX_LOAN_OPS + 100);
}
END_TEST

START_TEST(what_was_buffered_before_a_cap_is_let_off_once)
{
    set_limits(0, 0, 1);
    struct client *client = join(0, 1, 0, 0);
    set_limits(100, 0, 1);
    ck_assert_uint_eq(client->pace.window_ops, 25);
    ask(client, 'a', BH_LANE_PROMPT, 4096);
    ask(client, 'b', BH_LANE_PROMPT, 25);
    ck_assert_str_eq(client->order, "a");
    pass(2100);
    set_limits(10, 0, 1);
    ask(client, 'c', BH_LANE_PROMPT, 4096);
    pass(1000);
    ck_assert_str_eq(client->order, "ab");
}
END_TEST

START_TEST(what_ran_is_counted_and_what_was_dropped_is_not)
{
    set_limits(100, 0, 1);
    struct client *client = join(0, 1, 0, 0);
    ask(client, 'a', BH_LANE_PROMPT, 60);
    ask(client, 'b', BH_LANE_PROMPT, 0);
    ask(client, 'c', BH_LANE_PROMPT, 1000);
    pass(1000);
    bh_line_close(g_steal_pointer(&client->line));
    g_autoptr(GArray) flows = bh_traffic_flows(traffic);
    ck_assert_uint_eq(flows->len, 1);
    const struct bh_traffic_flow *flow = &g_array_index(flows, struct bh_traffic_flow, 0);
    const struct bh_traffic_totals *totals = &flow->kinds[BH_TRAFFIC_METADATA];
    ck_assert(flow->depth == 0 && totals->milliops == 60000 && totals->failures == 1);
    ck_assert_uint_ge(totals->throttled_ns, 450 * MS);
}
END_TEST

void bh_unit_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, setup, teardown);
    tcase_add_test(tests, nothing_runs_before_the_limits_are_known);
    tcase_add_test(tests, a_silent_realm_does_not_stop_the_desk);
    tcase_add_test(tests, a_cap_holds_over_clients_that_ignore_their_pace);
    tcase_add_test(tests, a_starving_volume_holds_up_no_other);
    tcase_add_test(tests, a_lone_volume_never_waits);
    tcase_add_loop_test(tests, a_storm_adds_little_to_a_quiet_volume, 0, 2);
    tcase_add_loop_test(tests, weights_share_a_saturated_worker, 0, 2);
    tcase_add_test(tests, a_guarantee_is_met_against_three_others);
    tcase_add_test(tests, only_patient_requests_are_passed);
    tcase_add_test(tests, a_commit_that_others_wait_for_runs_on_a_bounded_loan);
    tcase_add_test(tests, connecting_anew_runs_up_no_endless_debt);
    tcase_add_test(tests, what_was_buffered_before_a_cap_is_let_off_once);
    tcase_add_test(tests, what_ran_is_counted_and_what_was_dropped_is_not);
}
