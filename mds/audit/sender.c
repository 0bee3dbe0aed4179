#include "mds/audit/sender.h"

#include "common/clock.h"
#include "common/log.h"
#include "common/route.h"
#include "mds/audit/ration.h"

#include <sodium.h>

#define QUEUE_MAX_BYTES (32U << 20)
/* Above this, only a source that has little in the queue gets more in. */
#define QUEUE_CROWDED_BYTES (16U << 20)
#define SMALL_SHARE_BYTES (64U << 10)
#define BATCH_BYTES (128U << 10) /* the realm signs it in one go */
#define GATHER_MS 20
#define RETRY_MS 250
#define CALL_TIMEOUT_MS 30000
#define LAST_CHANCE_MS 1500

struct item {
    Bh__AuditEvent *event;
    struct bh_audit_source *source;
    size_t cost_bytes;
};

struct sender {
    GThread *thread;
    char *credential_path;
    struct bh_route route;
    uint64_t id;
    uint64_t batch;
    bool failing;
    /* The rest is under `lock`. */
    struct bh_audit_rations *rations;
    GQueue queue;
    size_t queued_bytes;
    bool asleep, stopping, abandoned, finished;
};

static GMutex lock;
static GCond changed;
static struct sender *current; /* lock */
static unsigned starts;        /* lock */

static void wait_until(uint64_t until_ms)
{
    uint64_t now_ms = bh_now_ms();
    if (until_ms == UINT64_MAX)
        g_cond_wait(&changed, &lock);
    else if (until_ms > now_ms)
        g_cond_wait_until(&changed, &lock,
                          g_get_monotonic_time() + (int64_t)(until_ms - now_ms) * 1000);
}

static void take_batch(struct sender *sender, GPtrArray *events)
{
    size_t bytes = 0;
    uint64_t now_ms = sender->stopping ? UINT64_MAX : bh_now_ms();
    for (Bh__AuditEvent *report;
         bytes < BATCH_BYTES / 2 && (report = bh_audit_rations_report(sender->rations, now_ms));) {
        g_ptr_array_add(events, report);
        bytes += bh_audit_cost_bytes(report);
    }
    for (struct item *item; bytes < BATCH_BYTES && (item = g_queue_pop_head(&sender->queue));) {
        g_ptr_array_add(events, item->event);
        bytes += item->cost_bytes;
        sender->queued_bytes -= item->cost_bytes;
        *bh_audit_source_queued_bytes(item->source) -= item->cost_bytes;
        g_free(item);
    }
}

/* Without the lock. */
static bool try_to_deliver(struct sender *sender, GPtrArray *events)
{
    Bh__AuditRequest audit = BH__AUDIT_REQUEST__INIT;
    audit.verb = BH__AUDIT_REQUEST__VERB__APPEND;
    audit.sender = sender->id;
    audit.batch = sender->batch;
    audit.events = (Bh__AuditEvent **)events->pdata;
    audit.n_events = events->len;
    Bh__Request request = BH__REQUEST__INIT;
    request.body_case = BH__REQUEST__BODY_AUDIT;
    request.audit = &audit;
    struct bh_route_terms terms = {CALL_TIMEOUT_MS, CALL_TIMEOUT_MS, CALL_TIMEOUT_MS, true, false};
    Bh__Reply *reply = NULL;
    struct bh_error error;
    int status = bh_route_call(&sender->route, &request, terms, &reply, &error);
    bh__reply__free_unpacked(reply, NULL);
    if (status < 0 && !sender->failing)
        bh_log_warning("audit records are waiting for the realm: %s", error.text);
    sender->failing = status < 0;
    return status == 0;
}

static bool deliver(struct sender *sender, GPtrArray *events)
{
    sender->batch++;
    while (!sender->abandoned) {
        g_mutex_unlock(&lock);
        bool delivered = try_to_deliver(sender, events);
        g_mutex_lock(&lock);
        if (delivered)
            return true;
        if (!sender->abandoned)
            wait_until(bh_now_ms() + RETRY_MS);
    }
    return false;
}

static void *run(void *argument)
{
    struct sender *sender = argument;
    unsigned lost = 0;
    g_mutex_lock(&lock);
    for (;;) {
        g_autoptr(GPtrArray) events =
            g_ptr_array_new_with_free_func((GDestroyNotify)bh_audit_event_free);
        take_batch(sender, events);
        if (events->len) {
            lost += deliver(sender, events) ? 0 : events->len;
            if (!sender->stopping && sender->queued_bytes < BATCH_BYTES)
                wait_until(bh_now_ms() + GATHER_MS);
            continue;
        }
        if (sender->stopping)
            break;
        sender->asleep = true;
        wait_until(bh_audit_rations_due_ms(sender->rations));
        sender->asleep = false;
    }
    sender->finished = true;
    g_cond_broadcast(&changed);
    g_mutex_unlock(&lock);
    if (lost)
        bh_log_warning("up to %u audit records are lost, since the realm is out of reach", lost);
    return NULL;
}

void bh_audit_start(const char *address, const char *credential_path)
{
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&lock);
    if (starts++)
        return;
    current = g_new0(struct sender, 1);
    current->credential_path = g_strdup(credential_path);
    bh_route_init(&current->route, address, current->credential_path, NULL);
    randombytes_buf(&current->id, sizeof current->id);
    current->rations = bh_audit_rations_new();
    current->thread = g_thread_new("audit", run, current);
}

void bh_audit_stop(void)
{
    g_mutex_lock(&lock);
    if (!starts || --starts) {
        g_mutex_unlock(&lock);
        return;
    }
    struct sender *sender = g_steal_pointer(&current);
    sender->stopping = true;
    g_cond_broadcast(&changed);
    uint64_t deadline_ms = bh_now_ms() + LAST_CHANCE_MS;
    while (!sender->finished && bh_now_ms() < deadline_ms)
        wait_until(deadline_ms);
    sender->abandoned = true;
    bh_route_cancel(&sender->route);
    g_cond_broadcast(&changed);
    g_mutex_unlock(&lock);

    g_thread_join(sender->thread);
    bh_route_close(&sender->route);
    bh_audit_rations_free(sender->rations);
    g_free(sender->credential_path);
    g_free(sender);
}

static bool fits(const struct sender *sender, struct bh_audit_source *source, size_t cost_bytes)
{
    bool small = *bh_audit_source_queued_bytes(source) < SMALL_SHARE_BYTES;
    return bh_audit_source_has_room(source) &&
           sender->queued_bytes + cost_bytes <= (small ? QUEUE_MAX_BYTES : QUEUE_CROWDED_BYTES);
}

/* Takes the event. False if it is only counted. */
static bool enqueue(Bh__AuditEvent *event, bool owed)
{
    g_autoptr(Bh__AuditEvent) owned = event;
    size_t cost_bytes = bh_audit_cost_bytes(event);
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&lock);
    if (!current)
        return true;
    if (current->asleep)
        g_cond_broadcast(&changed);
    uint64_t now_ms = bh_now_ms();
    struct bh_audit_source *source = bh_audit_source_of(current->rations, event, now_ms);
    if (!owed && !fits(current, source, cost_bytes)) {
        bh_audit_rations_drop(current->rations, source, event, now_ms);
        return false;
    }
    bh_audit_source_charge(source, cost_bytes);
    *bh_audit_source_queued_bytes(source) += cost_bytes;
    current->queued_bytes += cost_bytes;
    struct item item = {g_steal_pointer(&owned), source, cost_bytes};
    g_queue_push_tail(&current->queue, g_memdup2(&item, sizeof item));
    return true;
}

void bh_audit_post(const Bh__AuditEvent *event)
{
    enqueue(bh_audit_event_copy(event), false);
}

bool bh_audit_has_room(const Bh__AuditEvent *event)
{
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&lock);
    return !current || fits(current, bh_audit_source_of(current->rations, event, bh_now_ms()),
                            bh_audit_cost_bytes(event));
}

void bh_audit_post_owed(const Bh__AuditEvent *event)
{
    enqueue(bh_audit_event_copy(event), true);
}

bool bh_audit_post_request(const Bh__Request *request, uint64_t family, const char *refusal)
{
    Bh__AuditEvent *event = bh_audit_event_for(request, refusal != NULL);
    if (!event)
        return true;
    bh_audit_event_set(&event->refusal, refusal, BH_AUDIT_TEXT_BYTES);
    event->asked = !refusal;
    if (family)
        event->family = family;
    return enqueue(event, false);
}
