#include "server/qos/turnstile.h"

#include "common/clock.h"
#include "server/ring.h"

#include <sys/eventfd.h>

#define REQUEST_LOAD_BYTES                                                                         \
    (32U << 10)        /* what a request costs a drive and a loop, whatever its size */
#define PACE_NS 500000 /* the pacer sleeps no less */

struct bh_turnstile {
    int report_fd;
    GThread *pacer; /* starts the requests that time alone lets in */

    GMutex lock;
    struct bh_scheduler *scheduler;
    GCond pacer_needed;
    GCond passed;      /* for threads that block */
    uint64_t alarm_ns; /* when the pacer wakes */
    bool hurried;      /* as the reporter last knew */
    bool stopping;
};

/* With the lock, as are the next two. */
static void set_alarm(struct bh_turnstile *turnstile)
{
    uint64_t due_ns = bh_scheduler_due_ns(turnstile->scheduler);
    if (due_ns < turnstile->alarm_ns) {
        turnstile->alarm_ns = due_ns;
        g_cond_signal(&turnstile->pacer_needed);
    }
}

/* Hands out all that may start, but stops at the first one for `own`, and returns that. */
static struct bh_pass *dispatch(struct bh_turnstile *turnstile, const struct bh_porch *own)
{
    uint64_t now_ns = bh_now_ns();
    for (struct bh_ticket *ticket; (ticket = bh_scheduler_next(turnstile->scheduler, now_ns));) {
        struct bh_pass *pass = BH_OWNER(ticket, struct bh_pass, ticket);
        if (!pass->porch) {
            g_cond_broadcast(&turnstile->passed);
        } else if (pass->porch == own) {
            return pass;
        } else {
            pass->link.data = pass;
            g_queue_push_tail_link(&pass->porch->passes, &pass->link);
            if (pass->porch->passes.length == 1)
                eventfd_write(pass->porch->bell_fd, 1);
        }
    }
    set_alarm(turnstile);
    return NULL;
}

static bool enter(struct bh_turnstile *turnstile, struct bh_pass *pass)
{
    uint64_t now_ns = bh_now_ns();
    bool started = bh_scheduler_enter(turnstile->scheduler, &pass->ticket, now_ns);
    pass->starved = !started && bh_flow_is_starved(pass->ticket.flow);
    if (!started)
        set_alarm(turnstile);
    if (!turnstile->hurried && bh_scheduler_is_hurried(turnstile->scheduler, now_ns)) {
        turnstile->hurried = true;
        eventfd_write(turnstile->report_fd, 1);
    }
    return started;
}

static gpointer pace(gpointer context)
{
    struct bh_turnstile *turnstile = context;
    g_mutex_lock(&turnstile->lock);
    while (!turnstile->stopping) {
        turnstile->alarm_ns = UINT64_MAX;
        dispatch(turnstile, NULL);
        uint64_t earliest_ns = bh_now_ns() + PACE_NS;
        if (turnstile->alarm_ns == UINT64_MAX)
            g_cond_wait(&turnstile->pacer_needed, &turnstile->lock);
        else /* GLib's clock is CLOCK_MONOTONIC too */
            g_cond_wait_until(&turnstile->pacer_needed, &turnstile->lock,
                              (gint64)(MAX(turnstile->alarm_ns, earliest_ns) / 1000 + 1));
    }
    g_mutex_unlock(&turnstile->lock);
    return NULL;
}

struct bh_turnstile *bh_turnstile_new(uint64_t depth_bytes, int report_fd)
{
    struct bh_turnstile *turnstile = g_new0(struct bh_turnstile, 1);
    turnstile->report_fd = report_fd;
    turnstile->scheduler = bh_scheduler_new((double)depth_bytes);
    g_mutex_init(&turnstile->lock);
    g_cond_init(&turnstile->pacer_needed);
    g_cond_init(&turnstile->passed);
    turnstile->pacer = g_thread_new("pacer", pace, turnstile);
    return turnstile;
}

void bh_turnstile_free(struct bh_turnstile *turnstile)
{
    g_mutex_lock(&turnstile->lock);
    turnstile->stopping = true;
    g_cond_signal(&turnstile->pacer_needed);
    g_mutex_unlock(&turnstile->lock);
    g_thread_join(turnstile->pacer);
    bh_scheduler_free(turnstile->scheduler);
    g_mutex_clear(&turnstile->lock);
    g_cond_clear(&turnstile->pacer_needed);
    g_cond_clear(&turnstile->passed);
    g_free(turnstile);
}

struct bh_flow *bh_turnstile_open(struct bh_turnstile *turnstile, struct bh_flow_id id)
{
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&turnstile->lock);
    return bh_scheduler_open(turnstile->scheduler, id, bh_now_ns());
}

void bh_turnstile_close(struct bh_turnstile *turnstile, struct bh_flow *flow)
{
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&turnstile->lock);
    if (flow)
        bh_scheduler_close(flow);
}

double bh_turnstile_load(uint32_t units)
{
    return REQUEST_LOAD_BYTES + (double)units * BH_UNIT_BYTES;
}

bool bh_turnstile_enter(struct bh_turnstile *turnstile, struct bh_pass *pass)
{
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&turnstile->lock);
    return enter(turnstile, pass);
}

struct bh_pass *bh_turnstile_collect(struct bh_turnstile *turnstile, struct bh_porch *porch)
{
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&turnstile->lock);
    GList *link = g_queue_pop_head_link(&porch->passes);
    return link ? g_steal_pointer(&link->data) : dispatch(turnstile, porch);
}

bool bh_turnstile_leave(struct bh_turnstile *turnstile, struct bh_pass *pass)
{
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&turnstile->lock);
    if (pass->link.data)
        g_queue_unlink(&pass->porch->passes, &pass->link);
    pass->link.data = NULL;
    bh_scheduler_leave(turnstile->scheduler, &pass->ticket);
    return bh_scheduler_due_ns(turnstile->scheduler) != UINT64_MAX;
}

/* No StorageSet has the id 0, so the realm sets this flow no rate, and its turn always comes. */
void bh_turnstile_await(struct bh_turnstile *turnstile, enum bh_wire_class class, uint32_t units,
                        struct bh_pass *pass)
{
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&turnstile->lock);
    *pass = (struct bh_pass){.ticket.load = bh_turnstile_load(units)};
    pass->ticket.flow =
        bh_scheduler_open(turnstile->scheduler, (struct bh_flow_id){0, class}, bh_now_ns());
    enter(turnstile, pass);
    while (pass->ticket.state == BH_TICKET_WAITING)
        g_cond_wait(&turnstile->passed, &turnstile->lock);
}

void bh_turnstile_finish(struct bh_turnstile *turnstile, struct bh_pass *pass)
{
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&turnstile->lock);
    bh_scheduler_leave(turnstile->scheduler, &pass->ticket);
    bh_scheduler_close(pass->ticket.flow);
    dispatch(turnstile, NULL);
}

bool bh_turnstile_is_hurried(struct bh_turnstile *turnstile)
{
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&turnstile->lock);
    turnstile->hurried = bh_scheduler_is_hurried(turnstile->scheduler, bh_now_ns());
    return turnstile->hurried;
}

Bh__QosReport *bh_turnstile_report(struct bh_turnstile *turnstile)
{
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&turnstile->lock);
    Bh__QosReport *report = bh_scheduler_report(turnstile->scheduler, bh_now_ns());
    set_alarm(turnstile);
    return report;
}

void bh_turnstile_obey(struct bh_turnstile *turnstile, const Bh__QosOrders *orders)
{
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&turnstile->lock);
    bh_scheduler_obey(turnstile->scheduler, orders, bh_now_ns());
    dispatch(turnstile, NULL);
}
