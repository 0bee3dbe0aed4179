/* A scheduler's dealings with the realm. */
#include "common/qos/state.h"

#define ALLOTMENT_LIFE_NS 3000000000
#define MAX_REPORTED_FLOWS 8192 /* the others keep their figures for a later report */

static void set_rates(struct bh_flow *flow, const double *rates, size_t count, uint64_t now_ns)
{
    flow->limited = false;
    for (int resource = 0; resource < BH_RESOURCES; resource++) {
        double rate = bh_flow_amount(rates, count, resource);
        bh_bucket_set_rate(&flow->allowed[resource], rate, now_ns);
        flow->limited = flow->limited || rate > 0;
    }
}

void bh_flow_configure(const struct bh_scheduler *scheduler, struct bh_flow *flow, uint64_t now_ns)
{
    static const struct bh_flow_limit none;
    const struct bh_flow_limit *limit = g_hash_table_lookup(scheduler->limits, &flow->id) ?: &none;
    flow->weight = bh_flow_weight(flow->id, limit->weight);
    for (int resource = 0; resource < BH_RESOURCES; resource++)
        bh_bucket_set_rate(&flow->reserved[resource], limit->min[resource], now_ns);
    if (!flow->allotted_until_ns)
        set_rates(flow, limit->max, BH_RESOURCES, now_ns);
}

bool bh_scheduler_is_hurried(const struct bh_scheduler *scheduler, uint64_t now_ns)
{
    return scheduler->starved.length || now_ns < scheduler->limited_until_ns ||
           (scheduler->eager && now_ns < scheduler->active_until_ns);
}

static Bh__FlowUse *take_use(struct bh_flow *flow, uint64_t now_ns)
{
    Bh__FlowUse *use = g_new(Bh__FlowUse, 1);
    bh__flow_use__init(use);
    use->family = flow->id.family;
    use->volume = flow->id.volume;
    use->n_used = use->n_drawn = BH_RESOURCES;
    use->used = g_new(double, BH_RESOURCES);
    use->drawn = g_new(double, BH_RESOURCES);
    use->starved = flow->starved;
    for (int resource = 0; resource < BH_RESOURCES; resource++) {
        struct bh_bucket *bucket = &flow->allowed[resource];
        bh_bucket_fill(bucket, now_ns);
        use->used[resource] = flow->used[resource];
        use->drawn[resource] = bucket->drawn;
        use->starved |= flow->starving && bucket->balance < 0 ? 1U << resource : 0;
        flow->used[resource] = bucket->drawn = 0;
    }
    flow->touched = false;
    flow->starved = 0;
    return use;
}

/* A flow that is in debt has news, and so stays: connecting anew does not cancel the debt. */
static bool has_news(struct bh_flow *flow, uint64_t now_ns)
{
    bool news = flow->touched || flow->waiting.length;
    for (int resource = 0; resource < BH_RESOURCES; resource++) {
        bh_bucket_fill(&flow->allowed[resource], now_ns);
        news = news || flow->allowed[resource].drawn > 0 || flow->allowed[resource].balance < 0;
    }
    return news;
}

Bh__QosReport *bh_scheduler_report(struct bh_scheduler *scheduler, uint64_t now_ns)
{
    GPtrArray *uses = g_ptr_array_new();
    GHashTableIter flows;
    void *value;
    for (g_hash_table_iter_init(&flows, scheduler->flows);
         g_hash_table_iter_next(&flows, NULL, &value);) {
        struct bh_flow *flow = value;
        if (flow->allotted_until_ns && flow->allotted_until_ns <= now_ns) {
            flow->allotted_until_ns = 0;
            bh_flow_configure(scheduler, flow, now_ns);
            scheduler->fed_ns = 0;
        }
        bool news = has_news(flow, now_ns);
        if (news && uses->len < MAX_REPORTED_FLOWS)
            g_ptr_array_add(uses, take_use(flow, now_ns));
        else if (!news && !flow->references)
            g_hash_table_iter_remove(&flows);
    }
    Bh__QosReport *report = g_new(Bh__QosReport, 1);
    bh__qos_report__init(report);
    report->limits_serial = scheduler->limits_serial;
    report->n_flows = uses->len;
    report->flows = (Bh__FlowUse **)g_ptr_array_free(uses, false);
    return report;
}

/* The flows have yet to be configured. */
static void replace_limits(struct bh_scheduler *scheduler, const Bh__QosOrders *orders)
{
    g_hash_table_remove_all(scheduler->limits);
    for (size_t i = 0; i < orders->n_limits; i++) {
        const Bh__FlowLimit *given = orders->limits[i];
        struct bh_flow_limit *limit = g_new(struct bh_flow_limit, 1);
        limit->id = (struct bh_flow_id){given->family, given->volume};
        limit->weight = given->weight;
        for (int resource = 0; resource < BH_RESOURCES; resource++) {
            limit->max[resource] = bh_flow_amount(given->max, given->n_max, resource);
            limit->min[resource] = bh_flow_amount(given->min, given->n_min, resource);
        }
        g_hash_table_replace(scheduler->limits, &limit->id, limit);
    }
    scheduler->limits_serial = orders->limits_serial;

    GHashTableIter flows;
    void *flow;
    for (g_hash_table_iter_init(&flows, scheduler->flows);
         g_hash_table_iter_next(&flows, NULL, &flow);)
        ((struct bh_flow *)flow)->allotted_until_ns = 0;
}

static void configure_all(struct bh_scheduler *scheduler, uint64_t now_ns)
{
    GHashTableIter flows;
    void *flow;
    for (g_hash_table_iter_init(&flows, scheduler->flows);
         g_hash_table_iter_next(&flows, NULL, &flow);)
        bh_flow_configure(scheduler, flow, now_ns);
}

void bh_scheduler_obey(struct bh_scheduler *scheduler, const Bh__QosOrders *orders, uint64_t now_ns)
{
    bool new_limits = orders->limits_serial != scheduler->limits_serial;
    if (new_limits)
        replace_limits(scheduler, orders);
    scheduler->eager = orders->eager;
    scheduler->fed_ns = 0;
    for (size_t i = 0; i < orders->n_allotments; i++) {
        const Bh__FlowAllotment *allotment = orders->allotments[i];
        struct bh_flow_id id = {allotment->family, allotment->volume};
        struct bh_flow *flow = g_hash_table_lookup(scheduler->flows, &id);
        if (!flow)
            continue;
        flow->allotted_until_ns = now_ns + ALLOTMENT_LIFE_NS;
        set_rates(flow, allotment->rates, allotment->n_rates, now_ns);
        for (int resource = 0; resource < BH_RESOURCES; resource++)
            bh_bucket_take(&flow->allowed[resource],
                           -bh_flow_amount(allotment->gifts, allotment->n_gifts, resource));
    }
    /* Last, since a flow that was without a rate for a moment would lose its debt. */
    if (new_limits)
        configure_all(scheduler, now_ns);
}
