#include "common/error.h"
#include "common/qos/state.h"

/*
 * How far, in depths, a flow may fall behind its turn and still catch up. A striped client waits
 * for its slowest node, so it is often absent from the others through no fault of its own.
 */
#define MAX_LAG_DEPTHS 2
#define ALLOWED_BURST_SEC 0.1
#define RESERVED_BURST_SEC 1 /* for the same reason as the lag */
#define REBASE_TIME 0x1p44   /* beyond it, small loads would be rounded */

struct bh_scheduler *bh_scheduler_new(double depth)
{
    struct bh_scheduler *scheduler = g_new0(struct bh_scheduler, 1);
    scheduler->depth = depth;
    scheduler->flows = g_hash_table_new_full(bh_flow_id_hash, bh_flow_id_equal, NULL, g_free);
    scheduler->limits = g_hash_table_new_full(bh_flow_id_hash, bh_flow_id_equal, NULL, g_free);
    return scheduler;
}

void bh_scheduler_free(struct bh_scheduler *scheduler)
{
    bh_assert(!scheduler->running.length && !scheduler->ready.length && !scheduler->starved.length);
    g_hash_table_unref(scheduler->flows);
    g_hash_table_unref(scheduler->limits);
    g_free(scheduler);
}

struct bh_flow *bh_scheduler_open(struct bh_scheduler *scheduler, struct bh_flow_id id,
                                  uint64_t now_ns)
{
    struct bh_flow *flow = g_hash_table_lookup(scheduler->flows, &id);
    if (!flow) {
        flow = g_new0(struct bh_flow, 1);
        flow->id = id;
        flow->link.data = flow;
        flow->tag = scheduler->virtual_time;
        for (int resource = 0; resource < BH_RESOURCES; resource++) {
            flow->allowed[resource].burst_sec = ALLOWED_BURST_SEC;
            flow->reserved[resource].burst_sec = RESERVED_BURST_SEC;
        }
        bh_flow_configure(scheduler, flow, now_ns);
        g_hash_table_insert(scheduler->flows, &flow->id, flow);
    }
    flow->references++;
    return flow;
}

void bh_scheduler_close(struct bh_flow *flow)
{
    bh_assert(flow->references > 0);
    flow->references--;
}

struct bh_flow_terms bh_flow_terms(const struct bh_flow *flow, enum bh_resource resource)
{
    return (struct bh_flow_terms){flow->weight, flow->allowed[resource].rate,
                                  flow->reserved[resource].rate};
}

bool bh_flow_is_starved(const struct bh_flow *flow)
{
    return flow->starving;
}

static void line_up(struct bh_scheduler *scheduler, struct bh_flow *flow, GQueue *line)
{
    if (flow->line)
        g_queue_unlink(flow->line, &flow->link);
    flow->line = line;
    flow->starving = line == &scheduler->starved;
    if (line)
        g_queue_push_tail_link(line, &flow->link);
}

static uint64_t wait_for_tokens_ns(struct bh_flow *flow, uint64_t now_ns)
{
    uint64_t longest_ns = 0;
    for (int resource = 0; flow->limited && resource < BH_RESOURCES; resource++) {
        bh_bucket_fill(&flow->allowed[resource], now_ns);
        uint64_t wait_ns = bh_bucket_wait_ns(&flow->allowed[resource]);
        flow->starved |= wait_ns ? 1U << resource : 0;
        longest_ns = MAX(longest_ns, wait_ns);
    }
    return longest_ns;
}

/* Puts it in the line that fits its first ticket, if it has one. */
static void place(struct bh_scheduler *scheduler, struct bh_flow *flow, uint64_t now_ns)
{
    uint64_t wait_ns = flow->waiting.length ? wait_for_tokens_ns(flow, now_ns) : 0;
    if (wait_ns) {
        if (!scheduler->starved.length || now_ns + wait_ns < scheduler->fed_ns)
            scheduler->fed_ns = now_ns + wait_ns;
        line_up(scheduler, flow, &scheduler->starved);
    } else {
        line_up(scheduler, flow, flow->waiting.length ? &scheduler->ready : NULL);
    }
}

static bool is_within_guarantee(struct bh_flow *flow, uint64_t now_ns)
{
    bool within = false;
    for (int resource = 0; resource < BH_RESOURCES; resource++) {
        struct bh_bucket *reserved = &flow->reserved[resource];
        bh_bucket_fill(reserved, now_ns);
        within = within || (reserved->rate > 0 && reserved->balance >= 0);
    }
    return within;
}

static void watch(struct bh_scheduler *scheduler, struct bh_ticket *ticket, uint64_t now_ns)
{
    ticket->review_ns = now_ns + BH_SCHEDULER_STALL_NS;
    g_queue_push_tail_link(&scheduler->running, &ticket->link);
}

static bool is_at_live_drive(const struct bh_ticket *ticket, uint64_t now_ns)
{
    const _Atomic uint64_t *answered_ns = ticket->drive_answered_ns;
    return answered_ns && now_ns < *answered_ns + BH_SCHEDULER_DRIVE_SILENCE_NS &&
           now_ns < ticket->started_ns + BH_SCHEDULER_DRIVE_STALL_NS;
}

static void forget_stalled(struct bh_scheduler *scheduler, uint64_t now_ns)
{
    for (struct bh_ticket *ticket;
         (ticket = g_queue_peek_head(&scheduler->running)) && ticket->review_ns <= now_ns;) {
        g_queue_pop_head_link(&scheduler->running);
        if (is_at_live_drive(ticket, now_ns)) {
            watch(scheduler, ticket, now_ns);
            continue;
        }
        scheduler->load -= ticket->load;
        ticket->state = BH_TICKET_STALLED;
    }
}

static bool has_room(struct bh_scheduler *scheduler, uint64_t now_ns)
{
    if (now_ns >= scheduler->contended_until_ns || scheduler->load < scheduler->depth)
        return true;
    forget_stalled(scheduler, now_ns);
    return scheduler->load < scheduler->depth || !scheduler->running.length;
}

static bool may_overtake(const struct bh_scheduler *scheduler, struct bh_flow *flow,
                         uint64_t now_ns)
{
    return (!flow->running && flow->tag <= scheduler->virtual_time) ||
           is_within_guarantee(flow, now_ns);
}

static void rebase(struct bh_scheduler *scheduler)
{
    GHashTableIter flows;
    void *flow;
    for (g_hash_table_iter_init(&flows, scheduler->flows);
         g_hash_table_iter_next(&flows, NULL, &flow);)
        ((struct bh_flow *)flow)->tag -= scheduler->virtual_time;
    scheduler->virtual_time = 0;
}

static void take_turn(struct bh_scheduler *scheduler, struct bh_flow *flow, double load)
{
    double earliest = scheduler->virtual_time - MAX_LAG_DEPTHS * scheduler->depth / flow->weight;
    double start = MAX(flow->tag, earliest);
    scheduler->virtual_time = MAX(scheduler->virtual_time, start);
    flow->tag = start + load / flow->weight;
    if (scheduler->virtual_time > REBASE_TIME)
        rebase(scheduler);
}

/* What a guarantee pays for costs no turn, as in mClock. */
static void start(struct bh_scheduler *scheduler, struct bh_ticket *ticket, uint64_t now_ns)
{
    struct bh_flow *flow = ticket->flow;
    bool guaranteed = is_within_guarantee(flow, now_ns);
    if (!guaranteed)
        take_turn(scheduler, flow, ticket->load);
    for (int resource = 0; resource < BH_RESOURCES; resource++) {
        bh_bucket_take(&flow->allowed[resource], ticket->amounts[resource]);
        if (guaranteed && flow->reserved[resource].balance >= 0)
            bh_bucket_take(&flow->reserved[resource], ticket->amounts[resource]);
        flow->used[resource] += ticket->amounts[resource];
    }
    flow->touched = true;
    flow->running++;
    ticket->state = BH_TICKET_RUNNING;
    ticket->started_ns = now_ns;
    watch(scheduler, ticket, now_ns);
    scheduler->load += ticket->load;
}

static void note_activity(struct bh_scheduler *scheduler, struct bh_flow *flow, uint64_t now_ns)
{
    if (now_ns < scheduler->active_until_ns && !bh_flow_id_equal(&scheduler->last, &flow->id))
        scheduler->contended_until_ns = now_ns + BH_FLOW_ACTIVE_NS;
    scheduler->last = flow->id;
    scheduler->active_until_ns = now_ns + BH_FLOW_ACTIVE_NS;
    if (flow->limited)
        scheduler->limited_until_ns = now_ns + BH_FLOW_ACTIVE_NS;
    flow->touched = true;
}

bool bh_scheduler_enter(struct bh_scheduler *scheduler, struct bh_ticket *ticket, uint64_t now_ns)
{
    bh_assert(ticket->state == BH_TICKET_OUTSIDE);
    struct bh_flow *flow = ticket->flow;
    note_activity(scheduler, flow, now_ns);
    ticket->entered_ns = now_ns;
    ticket->link = (GList){.data = ticket};
    if (!flow->waiting.length && !wait_for_tokens_ns(flow, now_ns) &&
        ((!scheduler->ready.length && has_room(scheduler, now_ns)) ||
         may_overtake(scheduler, flow, now_ns))) {
        start(scheduler, ticket, now_ns);
        return true;
    }
    ticket->state = BH_TICKET_WAITING;
    g_queue_push_tail_link(&flow->waiting, &ticket->link);
    if (!flow->line)
        place(scheduler, flow, now_ns);
    return false;
}

static void feed(struct bh_scheduler *scheduler, uint64_t now_ns)
{
    if (now_ns < scheduler->fed_ns)
        return;
    scheduler->fed_ns = UINT64_MAX;
    for (guint left = scheduler->starved.length; left > 0; left--)
        place(scheduler, g_queue_peek_head(&scheduler->starved), now_ns);
}

static struct bh_flow *choose(struct bh_scheduler *scheduler, uint64_t now_ns)
{
    struct bh_flow *earliest = NULL;
    for (GList *link = scheduler->ready.head; link; link = link->next) {
        struct bh_flow *flow = link->data;
        if (may_overtake(scheduler, flow, now_ns))
            return flow;
        if (!earliest || flow->tag < earliest->tag)
            earliest = flow;
    }
    return earliest && has_room(scheduler, now_ns) ? earliest : NULL;
}

struct bh_ticket *bh_scheduler_next(struct bh_scheduler *scheduler, uint64_t now_ns)
{
    feed(scheduler, now_ns);
    struct bh_flow *flow = choose(scheduler, now_ns);
    if (!flow)
        return NULL;
    struct bh_ticket *ticket = g_queue_pop_head_link(&flow->waiting)->data;
    start(scheduler, ticket, now_ns);
    place(scheduler, flow, now_ns);
    return ticket;
}

uint64_t bh_scheduler_due_ns(const struct bh_scheduler *scheduler)
{
    uint64_t due_ns = scheduler->starved.length ? scheduler->fed_ns : UINT64_MAX;
    if (!scheduler->ready.length)
        return due_ns;
    if (!scheduler->running.head)
        return 0;
    const struct bh_ticket *oldest = scheduler->running.head->data;
    return MIN(due_ns, oldest->review_ns);
}

void bh_scheduler_leave(struct bh_scheduler *scheduler, struct bh_ticket *ticket)
{
    struct bh_flow *flow = ticket->flow;
    if (ticket->state == BH_TICKET_WAITING) {
        g_queue_unlink(&flow->waiting, &ticket->link);
        if (!flow->waiting.length)
            line_up(scheduler, flow, NULL);
    } else if (ticket->state != BH_TICKET_OUTSIDE) {
        flow->running--;
    }
    if (ticket->state == BH_TICKET_RUNNING) {
        g_queue_unlink(&scheduler->running, &ticket->link);
        scheduler->load = scheduler->running.length ? scheduler->load - ticket->load : 0;
    }
    ticket->state = BH_TICKET_OUTSIDE;
}
