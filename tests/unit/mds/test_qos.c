/* Real schedulers and a real broker, in simulated time, with modelled drives and clients. */
#include "common/error.h"
#include "common/qos/scheduler.h"
#include "mds/qos/broker.h"
#include "mds/qos/division.h"
#include "tests/unit/unit.h"

#define MB 1000000
#define TICK_NS 250000
#define SEC_NS 1000000000ULL
#define NODES 6
#define TENANTS 3
#define MAX_THREADS 64
#define DEPTH (4 * MB)
#define FAMILY(tenant) (1ULL << 32 | ((tenant) + 1))
#define QOS(...)                                                                                   \
    {                                                                                              \
        PROTOBUF_C_MESSAGE_INIT(&bh__qos__descriptor), __VA_ARGS__                                 \
    }

struct tenant {
    Bh__Qos qos;
    unsigned threads; /* each waits for its requests before it sends more */
    double bytes;     /* of a request */
    unsigned width;   /* nodes that a thread asks at once */
    bool hot;         /* it always asks the same ones */
    unsigned think_ms;
    double expected_mb; /* a second; 0 for anything */
};

struct scenario {
    const char *name;
    double drive_mb; /* a second, for each node */
    uint64_t stated_mb;
    bool no_broker; /* after the first orders */
    struct tenant tenants[TENANTS];
};

static const struct scenario scenarios[] = {
    {"a cap on striped writes", 500,
     .tenants = {{QOS(.max_bandwidth = 60 * MB), 4, MB, 6, .expected_mb = 60}}},
    {"a cap on one reader", 500,
     .tenants = {{QOS(.max_bandwidth = 10 * MB), 1, 1e5, 1, .expected_mb = 10}}},
    {"a cap on one hot node", 500,
     .tenants = {{QOS(.max_bandwidth = 60 * MB), 2, 1e5, 1, true, .expected_mb = 60}}},
    {"a cap of a few requests", 500,
     .tenants = {{QOS(.max_bandwidth = 6 * MB), 2, MB, 1, true, .expected_mb = 6}}},
    {"a cap on operations", 500,
     .tenants = {{QOS(.max_iops = 1000), 8, 4000, 1, .expected_mb = 4}}},
    {"a cap with no MDS", 500, .no_broker = true,
     .tenants = {{QOS(.max_bandwidth = 60 * MB), 4, MB, 6, .expected_mb = 60}}},
    {"alone, past what is stated", 100, 200,
     .tenants = {{QOS(.weight = 1), 8, MB, 6, .expected_mb = 600}}},
    {"weights on full drives", 200,
     .tenants = {{QOS(.weight = 3), 16, MB, 6, .expected_mb = 900},
                 {QOS(.weight = 1), 16, MB, 6, .expected_mb = 300}}},
    {"weights on slow drives", 40,
     .tenants = {{QOS(.weight = 3), 16, MB, 6, .expected_mb = 180},
                 {QOS(.weight = 1), 16, MB, 6, .expected_mb = 60}}},
    {"weights against more threads", 200,
     .tenants = {{QOS(.weight = 3), 16, MB, 6, .expected_mb = 900},
                 {QOS(.weight = 1), 64, MB, 6, .expected_mb = 300}}},
    {"a guarantee on full drives", 200,
     .tenants = {{QOS(.min_bandwidth = 600 * MB), 16, MB, 6, .expected_mb = 630},
                 {QOS(.weight = 20), 64, MB, 6, .expected_mb = 570}}},
    {"weights of what is stated", 500, 200,
     .tenants = {{QOS(.weight = 3), 1, 5e5, 1, .expected_mb = 150},
                 {QOS(.weight = 1), 32, MB, 6, .expected_mb = 50}}},
    {"a guarantee of what is stated", 500, 200,
     .tenants = {{QOS(.min_bandwidth = 120 * MB), 2, 1e5, 1, .expected_mb = 120},
                 {QOS(.weight = 30), 8, MB, 6, .expected_mb = 60},
                 {QOS(.weight = 10), 8, MB, 6, .expected_mb = 20}}},
    {"a guarantee that is lent", 500, 200,
     .tenants = {{QOS(.min_bandwidth = 150 * MB), 1, 1e5, 1, .think_ms = 10, .expected_mb = 9.5},
                 {QOS(.weight = 1), 8, MB, 6, .expected_mb = 190}}},
    {"a cap that is lent", 500, 200,
     .tenants = {{QOS(.max_bandwidth = 30 * MB, .weight = 9), 4, MB, 6, .expected_mb = 30},
                 {QOS(.weight = 1), 8, MB, 6, .expected_mb = 170}}},
};

struct thread {
    struct request {
        struct bh_ticket ticket;
        struct thread *thread;
        uint64_t done_ns;
    } requests[NODES];
    unsigned tenant, unanswered;
    uint64_t next_ns;
};

struct node {
    struct bh_scheduler *scheduler;
    struct bh_flow *flows[TENANTS];
    GQueue drive; /* of requests, in order */
    uint64_t free_ns, report_ns;
    _Atomic uint64_t answered_ns;
};

struct world {
    const struct scenario *scenario;
    Bh__Throughput stated;
    struct bh_broker *broker;
    GRand *random;
    uint64_t now_ns;
    struct node nodes[NODES];
    struct thread threads[TENANTS][MAX_THREADS];
    double moved[TENANTS];
};

static bool find_terms(void *context, struct bh_flow_id id, struct bh_qos_terms *terms)
{
    const struct world *world = context;
    *terms = (struct bh_qos_terms){&world->scenario->tenants[id.family - FAMILY(0)].qos,
                                   &world->stated, NODES};
    return true;
}

static void report(struct world *world, struct node *node)
{
    g_autoptr(GPtrArray) arena = g_ptr_array_new_with_free_func(g_free);
    Bh__QosReport *report = bh_scheduler_report(node->scheduler, world->now_ns);
    Bh__FlowLimit *limits[TENANTS];
    Bh__FlowAllotment *allotments[TENANTS];
    Bh__QosOrders orders = BH__QOS_ORDERS__INIT;
    orders.limits_serial = 1;
    orders.limits = limits;
    orders.allotments = allotments;
    orders.eager = world->stated.bandwidth > 0;
    for (unsigned i = 0; i < TENANTS; i++) {
        struct bh_flow_id id = {FAMILY(i), 1};
        struct bh_qos_terms terms;
        find_terms(world, id, &terms);
        limits[orders.n_limits] = bh_broker_limit(id, &terms, false, arena);
        orders.n_limits += limits[orders.n_limits] != NULL;
    }
    for (size_t i = 0; i < report->n_flows; i++) {
        allotments[orders.n_allotments] =
            bh_broker_settle(world->broker, report->flows[i], false, world->now_ns / MB, arena);
        orders.n_allotments += allotments[orders.n_allotments] != NULL;
    }
    if (!world->scenario->no_broker || !report->limits_serial)
        bh_scheduler_obey(node->scheduler, &orders, world->now_ns);
    bh__qos_report__free_unpacked(report, NULL);
    bool hurried = bh_scheduler_is_hurried(node->scheduler, world->now_ns);
    node->report_ns = world->now_ns + (hurried ? (uint64_t)BH_QOS_REPORT_MS * MB : SEC_NS) +
                      (uint64_t)g_rand_int_range(world->random, 0, 5 * MB);
}

static void run_on_drive(struct world *world, struct node *node, struct request *request)
{
    double busy_ns = request->ticket.load / world->scenario->drive_mb * 1000;
    node->free_ns = request->done_ns = MAX(node->free_ns, world->now_ns) + (uint64_t)busy_ns;
    request->ticket.drive_answered_ns = &node->answered_ns;
    g_queue_push_tail(&node->drive, request);
}

static void serve(struct world *world, struct node *node)
{
    if (world->now_ns >= node->report_ns)
        report(world, node);
    for (struct request *request;
         (request = g_queue_peek_head(&node->drive)) && request->done_ns <= world->now_ns;) {
        g_queue_pop_head(&node->drive);
        node->answered_ns = world->now_ns;
        bh_scheduler_leave(node->scheduler, &request->ticket);
        struct thread *thread = request->thread;
        world->moved[thread->tenant] += request->ticket.load;
        thread->unanswered--;
        thread->next_ns =
            world->now_ns + (uint64_t)world->scenario->tenants[thread->tenant].think_ms * MB;
    }
    for (struct bh_ticket *ticket; (ticket = bh_scheduler_next(node->scheduler, world->now_ns));)
        run_on_drive(world, node, (struct request *)ticket);
    bh_assert(bh_scheduler_due_ns(node->scheduler) > world->now_ns);
}

static void send_requests(struct world *world, struct thread *thread, unsigned index)
{
    const struct tenant *tenant = &world->scenario->tenants[index];
    if (thread->unanswered || world->now_ns < thread->next_ns)
        return;
    unsigned first = tenant->hot ? 0 : (unsigned)g_rand_int_range(world->random, 0, NODES);
    thread->tenant = index;
    thread->unanswered = tenant->width;
    for (unsigned i = 0; i < tenant->width; i++) {
        struct node *node = &world->nodes[(first + i) % NODES];
        struct request *request = &thread->requests[(first + i) % NODES];
        request->thread = thread;
        request->ticket = (struct bh_ticket){
            .flow = node->flows[index], .amounts = {tenant->bytes, 1}, .load = tenant->bytes};
        if (bh_scheduler_enter(node->scheduler, &request->ticket, world->now_ns))
            run_on_drive(world, node, request);
    }
}

static void run_for(struct world *world, unsigned seconds)
{
    memset(world->moved, 0, sizeof world->moved);
    for (uint64_t end_ns = world->now_ns + seconds * SEC_NS; world->now_ns < end_ns;
         world->now_ns += TICK_NS) {
        for (unsigned i = 0; i < NODES; i++)
            serve(world, &world->nodes[i]);
        for (unsigned i = 0; i < TENANTS; i++)
            for (unsigned j = 0; j < world->scenario->tenants[i].threads; j++)
                send_requests(world, &world->threads[i][j], i);
    }
}

static void end_world(struct world *world)
{
    for (unsigned i = 0; i < NODES; i++) {
        struct node *node = &world->nodes[i];
        for (unsigned j = 0; j < TENANTS * MAX_THREADS; j++)
            bh_scheduler_leave(
                node->scheduler,
                &world->threads[j / MAX_THREADS][j % MAX_THREADS].requests[i].ticket);
        g_queue_clear(&node->drive);
        bh_scheduler_free(node->scheduler);
    }
    bh_broker_free(world->broker);
    g_rand_free(world->random);
    g_free(world);
}

START_TEST(each_tenant_gets_its_due)
{
    const struct scenario *scenario = &scenarios[_i];
    struct world *world = g_new0(struct world, 1);
    world->scenario = scenario;
    world->stated.bandwidth = scenario->stated_mb * MB;
    world->broker = bh_broker_new(find_terms, world);
    world->random = g_rand_new_with_seed(_i);
    world->now_ns = SEC_NS;
    for (unsigned i = 0; i < NODES; i++) {
        world->nodes[i].scheduler = bh_scheduler_new(DEPTH);
        for (unsigned j = 0; j < TENANTS; j++)
            world->nodes[i].flows[j] = bh_scheduler_open(
                world->nodes[i].scheduler, (struct bh_flow_id){FAMILY(j), 1}, world->now_ns);
    }
    run_for(world, 2);
    run_for(world, 5);
    for (unsigned i = 0; i < TENANTS; i++) {
        double got_mb = world->moved[i] / 5 / MB, expected_mb = scenario->tenants[i].expected_mb;
        ck_assert_msg(fabs(got_mb - expected_mb) <= 0.07 * expected_mb,
                      "%s: tenant %u got %.1f MB/s, not %.1f", scenario->name, i, got_mb,
                      expected_mb);
    }
    end_world(world);
}

START_TEST(a_division_keeps_guarantees_and_caps_and_wastes_nothing)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(_i);
    for (int round = 0; round < 300; round++) {
        struct bh_claim claims[8];
        size_t count = (size_t)g_rand_int_range(random, 1, G_N_ELEMENTS(claims));
        double wanted = 0, served = 0;
        for (size_t i = 0; i < count; i++) {
            double min = g_rand_boolean(random) ? 0 : g_rand_double_range(random, 0, 100);
            double max = g_rand_boolean(random) ? 0 : min + g_rand_double_range(random, 1, 500);
            claims[i] = (struct bh_claim){min, max, g_rand_int_range(random, 1, 10),
                                          g_rand_double_range(random, 0, 600), 0};
            wanted += max > 0 ? MIN(max, claims[i].demand) : claims[i].demand;
        }
        bh_divide(1000, claims, count);
        for (size_t i = 0; i < count; i++) {
            ck_assert(claims[i].rate > 0 && claims[i].rate >= claims[i].min);
            ck_assert(claims[i].max <= 0 || claims[i].rate <= claims[i].max);
            served += MIN(claims[i].rate, claims[i].demand);
        }
        ck_assert_double_eq_tol(served, MIN(wanted, 1000), 0.01);
    }
}

static struct bh_ticket ticket_of(struct bh_flow *flow, double load)
{
    return (struct bh_ticket){.flow = flow, .amounts = {load, 1}, .load = load};
}

START_TEST(a_stalled_client_or_drive_holds_nobody_up_for_long)
{
    struct bh_scheduler *scheduler = bh_scheduler_new(DEPTH);
    struct bh_flow *other = bh_scheduler_open(scheduler, (struct bh_flow_id){1, 1}, SEC_NS);
    struct bh_flow *stalled = bh_scheduler_open(scheduler, (struct bh_flow_id){2, 1}, SEC_NS);
    struct bh_ticket tickets[] = {ticket_of(stalled, DEPTH), ticket_of(other, 1),
                                  ticket_of(other, 1)};
    ck_assert(bh_scheduler_enter(scheduler, &tickets[0], SEC_NS));
    ck_assert(bh_scheduler_enter(scheduler, &tickets[1], SEC_NS));
    ck_assert(!bh_scheduler_enter(scheduler, &tickets[2], SEC_NS));
    /* It waits for its client, for a drive that has fallen silent, or for one that is slow. */
    static const uint64_t limits_ns[] = {BH_SCHEDULER_STALL_NS, BH_SCHEDULER_STALL_NS,
                                         BH_SCHEDULER_DRIVE_STALL_NS};
    static _Atomic uint64_t answered_ns[] = {0, 0, 9 * SEC_NS};
    tickets[0].drive_answered_ns = _i ? &answered_ns[_i] : NULL;
    uint64_t due_ns = bh_scheduler_due_ns(scheduler);
    while (!bh_scheduler_next(scheduler, due_ns))
        due_ns = bh_scheduler_due_ns(scheduler);
    ck_assert_uint_eq(due_ns - SEC_NS, limits_ns[_i]);
    for (size_t i = 0; i < G_N_ELEMENTS(tickets); i++)
        bh_scheduler_leave(scheduler, &tickets[i]);
    bh_scheduler_free(scheduler);
}

START_TEST(connecting_anew_cancels_no_debt)
{
    struct bh_scheduler *scheduler = bh_scheduler_new(DEPTH);
    g_autoptr(GPtrArray) arena = g_ptr_array_new_with_free_func(g_free);
    struct bh_flow_id id = {1, 1};
    Bh__Qos qos = QOS(.max_bandwidth = MB);
    struct bh_qos_terms terms = {&qos, NULL, 1};
    Bh__FlowLimit *limit = bh_broker_limit(id, &terms, false, arena);
    Bh__QosOrders orders = BH__QOS_ORDERS__INIT;
    orders.limits_serial = orders.n_limits = 1;
    orders.limits = &limit;
    bh_scheduler_obey(scheduler, &orders, SEC_NS);
    for (uint64_t second = 1; second <= 12; second++) {
        struct bh_flow *flow = bh_scheduler_open(scheduler, id, second * SEC_NS);
        struct bh_ticket ticket = ticket_of(flow, 10 * MB);
        ck_assert(bh_scheduler_enter(scheduler, &ticket, second * SEC_NS) == (second % 10 == 1));
        bh_scheduler_leave(scheduler, &ticket);
        bh_scheduler_close(flow);
        for (int i = 0; i < 2; i++)
            bh__qos_report__free_unpacked(bh_scheduler_report(scheduler, second * SEC_NS), NULL);
    }
    bh_scheduler_free(scheduler);
}

START_TEST(new_limits_cancel_no_debt_of_an_allotment)
{
    struct bh_scheduler *scheduler = bh_scheduler_new(DEPTH);
    struct bh_flow *flow = bh_scheduler_open(scheduler, (struct bh_flow_id){1, 1}, SEC_NS);
    Bh__FlowAllotment allotment = BH__FLOW_ALLOTMENT__INIT;
    allotment.family = allotment.volume = allotment.n_rates = 1;
    allotment.rates = (double[]){MB};
    Bh__QosOrders orders = BH__QOS_ORDERS__INIT;
    orders.n_allotments = 1;
    orders.allotments = (Bh__FlowAllotment *[]){&allotment};
    for (orders.limits_serial = 1; orders.limits_serial <= 2; orders.limits_serial++) {
        bh_scheduler_obey(scheduler, &orders, SEC_NS);
        struct bh_ticket ticket = ticket_of(flow, MB);
        ck_assert(bh_scheduler_enter(scheduler, &ticket, SEC_NS) == (orders.limits_serial == 1));
        bh_scheduler_leave(scheduler, &ticket);
    }
    bh_scheduler_close(flow);
    bh_scheduler_free(scheduler);
}

void bh_unit_tests(TCase *tests)
{
    tcase_add_test(tests, new_limits_cancel_no_debt_of_an_allotment);
    tcase_add_loop_test(tests, each_tenant_gets_its_due, 0, G_N_ELEMENTS(scenarios));
    tcase_add_loop_test(tests, a_division_keeps_guarantees_and_caps_and_wastes_nothing, 0, 3);
    tcase_add_loop_test(tests, a_stalled_client_or_drive_holds_nobody_up_for_long, 0, 3);
    tcase_add_test(tests, connecting_anew_cancels_no_debt);
}
