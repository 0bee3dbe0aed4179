/* One connection's visits: their order, their payment and their count. */
#include "common/traffic.h"
#include "mds/turns/state.h"

#define FRESH_NS (1500 * BH_NS_PER_MS)
#define BLIND_NS (3000 * BH_NS_PER_MS) /* then the last known limits have to do */
#define OWED_LOAD_PER_OP 64            /* as for a step of a Measure */

/* An idle desk hears from the realm seldom, and a new one has yet to. */
static void wake_desk(struct bh_desk *desk)
{
    g_mutex_lock(&desk->lock);
    uint64_t now_ns = bh_desk_now_ns(desk);
    if (!desk->limits_serial || now_ns > desk->heard_ns + FRESH_NS) {
        desk->blind_until_ns = now_ns + BLIND_NS;
        desk->awaits_orders = true;
    }
    g_mutex_unlock(&desk->lock);
    desk->setting.ring(desk->setting.context);
}

struct bh_line *bh_line_open(struct bh_desk *desk, uint64_t family, uint64_t volume,
                             uint64_t client, const struct bh_line_hooks *hooks, void *owner)
{
    struct bh_flow_id id = {family, volume};
    struct bh_line *line = g_rc_box_new0(struct bh_line);
    line->tab = bh_tab_find(desk, id);
    line->hooks = hooks;
    line->owner = owner;
    line->account = bh_traffic_open(desk->setting.traffic, id, client);
    line->now_ns = desk->setting.now_ns;
    line->of_tab.data = line;
    g_queue_push_tail_link(&line->tab->lines, &line->of_tab);
    if (!desk->line_count++)
        wake_desk(desk);
    return line;
}

static void clear_line(void *line)
{
    bh_traffic_close(((struct bh_line *)line)->account);
}

static struct bh_visit *first_in(const struct bh_line *line, enum bh_lane lane)
{
    return line->lanes[lane].head ? line->lanes[lane].head->data : NULL;
}

/* While a prompt visit could pass a patient one, the lanes alternate, so that neither starves. */
static struct bh_visit *next_visit(const struct bh_line *line)
{
    struct bh_visit *prompt = first_in(line, BH_LANE_PROMPT);
    struct bh_visit *patient = first_in(line, BH_LANE_PATIENT);
    if (!prompt || !patient)
        return prompt ?: patient;
    if (prompt->number < patient->number || !prompt->price.milliops)
        return prompt;
    bool patient_goes =
        !patient->price.milliops || (line->last_lane == BH_LANE_PROMPT && !line->wanted_since_ns);
    return patient_goes ? patient : prompt;
}

uint64_t bh_line_need(const struct bh_line *line, double *load)
{
    const struct bh_visit *visit = next_visit(line);
    if (line->credit < 0 || !visit) {
        uint64_t owed = (uint64_t)MAX(-line->credit, 0);
        *load = (double)owed / BH_MILLIOPS_PER_OP * OWED_LOAD_PER_OP;
        return owed;
    }
    uint64_t need = visit->price.milliops - (uint64_t)line->credit;
    *load = visit->price.load * (double)need / (double)visit->price.milliops;
    return need;
}

static void place(struct bh_line *line)
{
    bool has_visits = next_visit(line);
    if (!has_visits)
        line->credit = MIN(line->credit, 0);
    bool needy = has_visits || line->credit < 0;
    if (needy && !line->of_rotation.data)
        g_queue_push_tail_link(&line->tab->rotation, &line->of_rotation);
    else if (!needy && line->of_rotation.data)
        g_queue_unlink(&line->tab->rotation, &line->of_rotation);
    line->of_rotation.data = needy ? line : NULL;
}

static uint64_t starved_so_far_ns(const struct bh_tab *tab, uint64_t now_ns)
{
    const struct bh_instalment *waiting = tab->waiting;
    return tab->starved_ns +
           (waiting && waiting->starved ? now_ns - waiting->ticket.entered_ns : 0);
}

static struct bh_visit *take_out(struct bh_line *line, struct bh_visit *visit)
{
    g_queue_unlink(&line->lanes[visit->price.lane], &visit->link);
    uint64_t now_ns = line->tab->waiting ? bh_desk_now_ns(line->tab->desk) : 0;
    visit->throttled_ns = starved_so_far_ns(line->tab, now_ns) - visit->throttled_ns;
    return visit;
}

void bh_line_run_on_credit(struct bh_line *line, struct bh_visit *visit)
{
    line->credit -= (int64_t)visit->price.milliops;
    if (visit->price.milliops)
        line->last_lane = visit->price.lane;
    line->hooks->run(line->owner, take_out(line, visit));
}

void bh_line_drain(struct bh_line *line)
{
    for (struct bh_visit *visit; (visit = next_visit(line));) {
        int64_t price = (int64_t)visit->price.milliops;
        if (price && line->credit < price && !bh_tab_pardons(line->tab, visit))
            break;
        if (price && line->credit < price)
            line->credit += price;
        bh_line_run_on_credit(line, visit);
    }
    place(line);
}

void bh_line_submit(struct bh_line *line, void *request, uint64_t id, struct bh_price price)
{
    uint64_t now_ns = bh_desk_now_ns(line->tab->desk);
    struct bh_visit *visit = g_new(struct bh_visit, 1);
    *visit = (struct bh_visit){.request = request,
                               .id = id,
                               .price = price,
                               .line = g_rc_box_acquire(line),
                               .link.data = visit,
                               .number = ++line->arrivals,
                               .arrived_ns = now_ns,
                               .throttled_ns = starved_so_far_ns(line->tab, now_ns),
                               .counted = price.milliops > 0};
    g_queue_push_tail_link(&line->lanes[price.lane], &visit->link);
    if (visit->counted) {
        bh_traffic_begin(line->account);
        bh_line_note_use(line, visit);
    }
    bh_line_drain(line);
    bh_tab_advance(line->tab);
}

size_t bh_line_length(const struct bh_line *line, enum bh_lane lane)
{
    return line->lanes[lane].length;
}

struct bh_visit *bh_line_withdraw(struct bh_line *line, uint64_t id)
{
    GList *link = line->lanes[BH_LANE_PATIENT].head;
    while (link && ((struct bh_visit *)link->data)->id != id)
        link = link->next;
    if (!link || !((struct bh_visit *)link->data)->price.milliops)
        return NULL;
    struct bh_visit *visit = take_out(line, link->data);
    bh_line_drain(line);
    return visit;
}

void bh_line_close(struct bh_line *line)
{
    if (!line)
        return;
    struct bh_tab *tab = line->tab;
    for (struct bh_visit *visit; (visit = next_visit(line));)
        line->hooks->drop(line->owner, take_out(line, visit));
    if (tab->waiting && tab->waiting->line == line)
        bh_tab_retract(tab);
    tab->estate.credit += MIN(line->credit, 0);
    line->credit = 0;
    place(line);
    place(&tab->estate);
    bh_tab_stir(tab);
    g_queue_unlink(&tab->lines, &line->of_tab);
    tab->desk->line_count--;
    line->tab = NULL;
    g_rc_box_release_full(line, clear_line);
}

void bh_visit_surcharge(struct bh_visit *visit, uint64_t milliops)
{
    struct bh_line *line = visit->line;
    visit->price.milliops += milliops;
    if (!line->tab)
        return;
    line->credit -= (int64_t)milliops;
    if (line->credit < 0) {
        place(line);
        bh_tab_stir(line->tab);
    }
}

bool bh_visit_is_paid(const struct bh_visit *visit)
{
    return visit->line->credit >= 0;
}

void bh_visit_end(struct bh_visit *visit, bool failed)
{
    if (!visit)
        return;
    struct bh_line *line = visit->line;
    if (visit->counted)
        bh_traffic_end(line->account,
                       &(struct bh_served){.kind = BH_TRAFFIC_METADATA,
                                           .failed = failed,
                                           .milliops = visit->price.milliops,
                                           .throttled_ns = visit->throttled_ns,
                                           .latency_ns = line->now_ns() - visit->arrived_ns});
    g_rc_box_release_full(line, clear_line);
    g_free(visit);
}
