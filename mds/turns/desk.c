/* A desk's rounds, and its dealings with the scheduler and the realm. */
#include "common/error.h"
#include "mds/turns/state.h"

#define ROUND_LOAD 128 /* while volumes compete */
#define ROUND_MAX_NS (2 * BH_NS_PER_MS)
/* Shares hold only if rounds leave requests waiting, which is worth more syncs once they are set.
 */
#define RANKED_LOAD_FACTOR 4
#define INSTALMENT_SEC 0.005
#define REPORT_MS 1000

struct bh_desk *bh_desk_new(const struct bh_desk_setting *setting)
{
    struct bh_desk *desk = g_new0(struct bh_desk, 1);
    desk->setting = *setting;
    desk->tabs = g_hash_table_new_full(bh_flow_id_hash, bh_flow_id_equal, NULL, g_free);
    desk->running = g_ptr_array_new_with_free_func(g_free);
    desk->scheduler = bh_scheduler_new(ROUND_LOAD);
    g_mutex_init(&desk->lock);
    return desk;
}

void bh_desk_free(struct bh_desk *desk)
{
    bh_assert(!desk->line_count);
    bh_desk_end_round(desk);
    GHashTableIter tabs;
    void *tab;
    for (g_hash_table_iter_init(&tabs, desk->tabs); g_hash_table_iter_next(&tabs, NULL, &tab);) {
        bh_tab_retract(tab);
        bh_scheduler_close(((struct bh_tab *)tab)->flow);
    }
    g_hash_table_unref(desk->tabs);
    g_ptr_array_unref(desk->running);
    bh_scheduler_free(desk->scheduler);
    bh__qos_orders__free_unpacked(desk->post, NULL);
    g_mutex_clear(&desk->lock);
    g_free(desk);
}

struct bh_tab *bh_tab_find(struct bh_desk *desk, struct bh_flow_id id)
{
    struct bh_tab *tab = g_hash_table_lookup(desk->tabs, &id);
    if (tab)
        return tab;
    tab = g_new0(struct bh_tab, 1);
    tab->id = id;
    tab->desk = desk;
    tab->estate.tab = tab;
    g_hash_table_insert(desk->tabs, &tab->id, tab);
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&desk->lock);
    tab->flow = bh_scheduler_open(desk->scheduler, id, bh_desk_now_ns(desk));
    tab->terms = bh_flow_terms(tab->flow, BH_RESOURCE_METADATA);
    return tab;
}

void bh_tab_stir(struct bh_tab *tab)
{
    if (tab->stirred.data)
        return;
    tab->stirred.data = tab;
    g_queue_push_tail_link(&tab->desk->stirred, &tab->stirred);
}

static void stop_waiting(struct bh_tab *tab)
{
    const struct bh_instalment *instalment = g_steal_pointer(&tab->waiting);
    tab->desk->waiting--;
    if (instalment->starved)
        tab->starved_ns += bh_desk_now_ns(tab->desk) - instalment->ticket.entered_ns;
}

void bh_tab_retract(struct bh_tab *tab)
{
    g_autofree struct bh_instalment *instalment = tab->waiting;
    if (!instalment)
        return;
    stop_waiting(tab);
    bh_tab_stir(tab);
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&tab->desk->lock);
    bh_scheduler_leave(tab->desk->scheduler, &instalment->ticket);
}

static struct bh_instalment *new_instalment(struct bh_tab *tab, struct bh_line *line)
{
    double load;
    uint64_t need = bh_line_need(line, &load);
    double most = MAX(tab->terms.rate * INSTALMENT_SEC, 1) * BH_MILLIOPS_PER_OP;
    struct bh_instalment *instalment = g_new0(struct bh_instalment, 1);
    instalment->tab = tab;
    instalment->line = line;
    instalment->milliops = tab->terms.rate > 0 && (double)need > most ? (uint64_t)most : need;
    instalment->ticket.flow = tab->flow;
    instalment->ticket.amounts[BH_RESOURCE_METADATA] =
        (double)instalment->milliops / BH_MILLIOPS_PER_OP;
    instalment->ticket.load = load * (double)instalment->milliops / (double)need *
                              (tab->desk->ranked ? RANKED_LOAD_FACTOR : 1);
    return instalment;
}

static void redeem(struct bh_instalment *instalment)
{
    struct bh_tab *tab = instalment->tab;
    struct bh_line *line = instalment->line;
    g_ptr_array_add(tab->desk->running, instalment);
    tab->round_load += instalment->ticket.load;
    line->credit += (int64_t)instalment->milliops;
    if (line->of_rotation.data) {
        g_queue_unlink(&tab->rotation, &line->of_rotation);
        g_queue_push_tail_link(&tab->rotation, &line->of_rotation);
    }
    bh_line_drain(line);
}

/* Otherwise a client could run up debts without end, by connecting anew after each. */
static struct bh_line *next_payee(struct bh_tab *tab)
{
    bool overdrawn = tab->estate.credit < -(int64_t)(BH_DESK_MAX_LOAN_OPS * BH_MILLIOPS_PER_OP);
    return overdrawn ? &tab->estate : tab->rotation.head->data;
}

void bh_tab_advance(struct bh_tab *tab)
{
    struct bh_desk *desk = tab->desk;
    if (desk->blind_until_ns) {
        bh_tab_stir(tab);
        return;
    }
    while (!tab->waiting && tab->rotation.length && !desk->shut) {
        struct bh_instalment *instalment = new_instalment(tab, next_payee(tab));
        g_mutex_lock(&desk->lock);
        bool started =
            bh_scheduler_enter(desk->scheduler, &instalment->ticket, bh_desk_now_ns(desk));
        instalment->starved = !started && bh_flow_is_starved(tab->flow);
        g_mutex_unlock(&desk->lock);
        if (started) {
            redeem(instalment);
        } else {
            tab->waiting = instalment;
            desk->waiting++;
        }
    }
}

void bh_desk_begin_round(struct bh_desk *desk)
{
    desk->round_ns = bh_desk_now_ns(desk);
    bool informed = !desk->blind_until_ns;
    if (desk->round_ns >= desk->blind_until_ns)
        desk->blind_until_ns = 0;
    if (!desk->has_post)
        return;
    g_mutex_lock(&desk->lock);
    Bh__QosOrders *orders = g_steal_pointer(&desk->post);
    desk->has_post = desk->awaits_orders = false;
    informed = informed && desk->limits_serial;
    desk->limits_serial = orders->limits_serial;
    desk->eager = orders->eager;
    bh_scheduler_obey(desk->scheduler, orders, bh_desk_now_ns(desk));
    g_mutex_unlock(&desk->lock);
    bh__qos_orders__free_unpacked(orders, NULL);
    desk->blind_until_ns = 0;
    bh_desk_review(desk, informed);
}

static struct bh_instalment *next_instalment(struct bh_desk *desk, uint64_t *began_ns)
{
    if (!desk->waiting || desk->shut || desk->blind_until_ns)
        return NULL;
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&desk->lock);
    uint64_t now_ns = bh_desk_now_ns(desk);
    *began_ns = *began_ns ?: now_ns;
    if (now_ns > *began_ns + ROUND_MAX_NS) /* loads are only estimates */
        return NULL;
    return (struct bh_instalment *)bh_scheduler_next(desk->scheduler, now_ns);
}

uint64_t bh_desk_serve(struct bh_desk *desk)
{
    if (desk->round_ns >= desk->review_ns)
        bh_desk_review(desk, true);
    for (guint left = desk->stirred.length; left > 0; left--)
        bh_tab_advance(g_steal_pointer(&g_queue_pop_head_link(&desk->stirred)->data));
    uint64_t began_ns = 0;
    for (struct bh_instalment *instalment; (instalment = next_instalment(desk, &began_ns));) {
        stop_waiting(instalment->tab);
        redeem(instalment);
        bh_tab_advance(instalment->tab);
    }
    const struct bh_tab *heaviest = NULL;
    for (guint i = 0; i < desk->running->len; i++) {
        const struct bh_tab *tab = ((struct bh_instalment *)desk->running->pdata[i])->tab;
        heaviest = !heaviest || tab->round_load > heaviest->round_load ? tab : heaviest;
    }
    return heaviest ? heaviest->id.family : 0;
}

uint64_t bh_desk_end_round(struct bh_desk *desk)
{
    if (!desk->running->len && !desk->waiting && !desk->stirred.length)
        return UINT64_MAX;
    g_mutex_lock(&desk->lock);
    for (guint i = 0; i < desk->running->len; i++) {
        struct bh_instalment *instalment = desk->running->pdata[i];
        instalment->tab->round_load = 0;
        bh_scheduler_leave(desk->scheduler, &instalment->ticket);
    }
    uint64_t now_ns = bh_desk_now_ns(desk);
    uint64_t due_ns = bh_scheduler_due_ns(desk->scheduler);
    bool rings = !desk->hurried && bh_scheduler_is_hurried(desk->scheduler, now_ns);
    desk->hurried |= rings;
    g_mutex_unlock(&desk->lock);
    g_ptr_array_set_size(desk->running, 0);
    if (rings)
        desk->setting.ring(desk->setting.context);

    if (desk->shut || (!desk->waiting && !desk->stirred.length))
        return UINT64_MAX;
    due_ns = desk->blind_until_ns ?: desk->stirred.length ? 0 : MIN(due_ns, desk->review_ns);
    return due_ns > now_ns ? due_ns - now_ns : 0;
}

Bh__QosReport *bh_desk_report(struct bh_desk *desk)
{
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&desk->lock);
    return bh_scheduler_report(desk->scheduler, bh_desk_now_ns(desk));
}

/* Orders that are still unread may be replaced: until then, reports ask for the limits again. */
bool bh_desk_post_orders(struct bh_desk *desk, const Bh__QosOrders *orders)
{
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&desk->lock);
    desk->heard_ns = bh_desk_now_ns(desk);
    if (!desk->awaits_orders && orders->limits_serial == desk->limits_serial &&
        orders->eager == desk->eager && !(orders->n_allotments && desk->line_count))
        return false;
    g_autofree uint8_t *packed = g_malloc(bh__qos_orders__get_packed_size(orders) + 1);
    bh__qos_orders__free_unpacked(desk->post, NULL);
    desk->post = bh__qos_orders__unpack(NULL, bh__qos_orders__pack(orders, packed), packed);
    bh_assert(desk->post);
    desk->has_post = true;
    return true;
}

uint64_t bh_desk_report_period_ms(struct bh_desk *desk)
{
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&desk->lock);
    desk->hurried = bh_scheduler_is_hurried(desk->scheduler, bh_desk_now_ns(desk));
    if (desk->hurried || desk->awaits_orders)
        return BH_QOS_REPORT_MS;
    return desk->line_count ? REPORT_MS : UINT64_MAX;
}

void bh_desk_shut(struct bh_desk *desk)
{
    desk->shut = true;
}
