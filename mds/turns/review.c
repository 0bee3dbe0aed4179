/* What a desk reconsiders ten times a second: its clients' paces, loans and pardons. */
#include "common/op.h"
#include "mds/turns/state.h"

#define REVIEW_NS (100 * BH_NS_PER_MS)
#define ACTIVE_NS (2000 * BH_NS_PER_MS)
#define PRESENT_NS (10000 * BH_NS_PER_MS)

#define WINDOW_SEC 0.25 /* of a volume's rate, for all of its clients together */
#define MAX_WINDOW_OPS (1U << 20)
#define PIECE_OPS 256
#define MIN_PIECE_OPS 32
#define GUARANTEED_PIECE_SEC 0.02

#define PARDON_NS (2000 * BH_NS_PER_MS)
#define PARDON_AGAIN_NS (10000 * BH_NS_PER_MS)
#define MAX_PARDON_OPS 65536

/* Clients that are idle may all begin at once. */
static uint32_t window_of(const struct bh_line *line, uint64_t now_ns)
{
    const struct bh_tab *tab = line->tab;
    if (tab->terms.rate <= 0)
        return 0;
    uint32_t sharers = now_ns < line->active_until_ns ? tab->active_lines : tab->lines.length;
    return (uint32_t)CLAMP(tab->terms.rate * WINDOW_SEC / MAX(sharers, 1), 1, MAX_WINDOW_OPS);
}

/*
 * A client has one Commit under way at a time, so volumes with one each simply alternate, and
 * their shares are the lengths of their Commits.
 */
static uint32_t piece_of(const struct bh_tab *tab, uint64_t now_ns)
{
    const struct bh_desk *desk = tab->desk;
    if (desk->present_tabs <= (now_ns < tab->present_until_ns))
        return 0;
    double ops = PIECE_OPS * tab->terms.weight / MAX(desk->top_weight, tab->terms.weight);
    ops = MAX(ops, tab->terms.guaranteed_rate * GUARANTEED_PIECE_SEC);
    return (uint32_t)CLAMP(ops, MIN_PIECE_OPS, BH_COMMIT_MAX_OPS);
}

static bool differs(uint32_t told, uint32_t due)
{
    return MAX(told, due) - MIN(told, due) > MIN(told, due) / 4;
}

/* A client that commits nothing is spared the news of its neighbours' comings and goings. */
static void advise(struct bh_line *line, uint64_t now_ns)
{
    if (line->tab->desk->blind_until_ns)
        return;
    Bh__Pace pace = BH__PACE__INIT;
    pace.window_ops = window_of(line, now_ns);
    pace.piece_ops = now_ns < line->active_until_ns ? piece_of(line->tab, now_ns) : line->piece_ops;
    if ((differs(line->window_ops, pace.window_ops) || differs(line->piece_ops, pace.piece_ops)) &&
        line->hooks->advise(line->owner, &pace)) {
        line->window_ops = pace.window_ops;
        line->piece_ops = pace.piece_ops;
    }
}

void bh_line_advise(struct bh_line *line, bool resumed)
{
    if (resumed)
        line->window_ops = UINT32_MAX;
    advise(line, line->now_ns());
}

void bh_line_note_use(struct bh_line *line, const struct bh_visit *visit)
{
    struct bh_tab *tab = line->tab;
    uint64_t now_ns = visit->arrived_ns;
    if (now_ns >= tab->present_until_ns)
        tab->desk->review_ns = 0;
    tab->present_until_ns = now_ns + PRESENT_NS;
    if (!visit->price.is_commit)
        return;
    if (visit->price.load >= MIN_PIECE_OPS)
        tab->busy_until_ns = now_ns + ACTIVE_NS;
    bool was_idle = now_ns >= line->active_until_ns;
    line->active_until_ns = now_ns + ACTIVE_NS;
    tab->active_lines += was_idle;
    if (was_idle)
        advise(line, now_ns);
}

bool bh_tab_pardons(struct bh_tab *tab, const struct bh_visit *visit)
{
    if (!visit->price.is_commit || visit->price.milliops > tab->pardon_milliops ||
        tab->terms.rate <= 0)
        return false;
    uint64_t now_ns = bh_desk_now_ns(tab->desk);
    uint64_t usual_ops = window_of(visit->line, now_ns) + BH_WINDOW_SLACK_OPS;
    if (now_ns > tab->pardoned_ns + PARDON_NS ||
        visit->price.milliops <= usual_ops * BH_MILLIOPS_PER_OP)
        return false;
    tab->pardon_milliops -= visit->price.milliops;
    return true;
}

/* What clients buffered at the old rate could take many minutes at the new one. */
static void note_fall(struct bh_tab *tab, double old_rate, bool informed, uint64_t now_ns)
{
    bh_tab_retract(tab);
    if (!informed || (tab->pardoned_ns && now_ns < tab->pardoned_ns + PARDON_AGAIN_NS))
        return;
    double ops = old_rate > 0 ? MIN(old_rate * WINDOW_SEC, MAX_PARDON_OPS) : MAX_PARDON_OPS;
    tab->pardon_milliops = (uint64_t)ops * BH_MILLIOPS_PER_OP;
    tab->pardoned_ns = now_ns;
}

static void take_terms(struct bh_tab *tab, bool informed, uint64_t now_ns)
{
    double old_rate = tab->terms.rate;
    g_mutex_lock(&tab->desk->lock);
    tab->terms = bh_flow_terms(tab->flow, BH_RESOURCE_METADATA);
    g_mutex_unlock(&tab->desk->lock);
    if (tab->terms.rate > 0 && (old_rate <= 0 || tab->terms.rate < old_rate / 2))
        note_fall(tab, old_rate, informed, now_ns);
}

/* Returns what its lines owe. */
static uint64_t count_lines(struct bh_tab *tab, uint64_t now_ns)
{
    int64_t credit = tab->estate.credit;
    tab->active_lines = 0;
    for (const GList *link = tab->lines.head; link; link = link->next) {
        const struct bh_line *line = link->data;
        tab->active_lines += now_ns < line->active_until_ns;
        credit += MIN(line->credit, 0);
    }
    return (uint64_t)-credit;
}

/*
 * A client gives up a lease, or answers a flush, only once its changes are committed. If that has
 * kept others waiting too long, they go ahead, and the client pays afterwards.
 */
static void lend(struct bh_line *line, uint64_t *owed, uint64_t now_ns)
{
    const GQueue *prompt = &line->lanes[BH_LANE_PROMPT];
    uint64_t demand = prompt->length || line->demand ? line->hooks->demand(line->owner) : 0;
    if (demand != line->demand)
        line->wanted_since_ns = demand ? now_ns : 0;
    line->demand = demand;
    if (!demand || now_ns < line->wanted_since_ns + BH_DESK_LOAN_AFTER_MS * BH_NS_PER_MS)
        return;
    while (prompt->length && !line->tab->desk->shut) {
        struct bh_visit *visit = prompt->head->data;
        if (*owed + visit->price.milliops > BH_DESK_MAX_LOAN_OPS * BH_MILLIOPS_PER_OP)
            return;
        *owed += visit->price.milliops;
        bh_line_run_on_credit(line, visit);
    }
}

static void review_lines(struct bh_tab *tab, uint64_t now_ns)
{
    uint64_t owed = count_lines(tab, now_ns);
    for (GList *link = tab->lines.head; link; link = link->next) {
        struct bh_line *line = link->data;
        advise(line, now_ns);
        lend(line, &owed, now_ns);
        bh_line_drain(line);
    }
    if (tab->rotation.length && !tab->waiting)
        bh_tab_stir(tab);
}

static bool is_unused(const struct bh_tab *tab)
{
    return !tab->lines.length && !tab->rotation.length && !tab->waiting && !tab->stirred.data &&
           tab->round_load <= 0;
}

void bh_desk_review(struct bh_desk *desk, bool informed)
{
    uint64_t now_ns = bh_desk_now_ns(desk);
    desk->review_ns = now_ns + REVIEW_NS;
    desk->present_tabs = 0;
    desk->top_weight = 0;
    desk->ranked = false;
    GHashTableIter tabs;
    void *value;
    for (g_hash_table_iter_init(&tabs, desk->tabs); g_hash_table_iter_next(&tabs, NULL, &value);) {
        struct bh_tab *tab = value;
        if (is_unused(tab)) {
            g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&desk->lock);
            bh_scheduler_close(tab->flow);
            g_hash_table_iter_remove(&tabs);
            continue;
        }
        take_terms(tab, informed, now_ns);
        if (now_ns < tab->busy_until_ns)
            desk->top_weight = MAX(desk->top_weight, tab->terms.weight);
        if (now_ns < tab->present_until_ns) {
            desk->present_tabs++;
            desk->ranked |= tab->terms.weight > 1 || tab->terms.guaranteed_rate > 0;
        }
    }
    for (g_hash_table_iter_init(&tabs, desk->tabs); g_hash_table_iter_next(&tabs, NULL, &value);)
        review_lines(value, now_ns);
}
