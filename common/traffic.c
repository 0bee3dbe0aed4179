#include "common/traffic.h"

#include "common/clock.h"
#include "common/traffic/batches.h"

#include <sodium.h>
#include <stdatomic.h>
#include <string.h>

#define HARVEST_MS 500 /* at least this far apart, however hurried the reports */
#define UNUSED_MS (UINT64_C(24) * BH_HOUR_SEC * 1000)
#define MAX_QUESTIONS 1024
#define MAX_RECENT 4096 /* that tell clients apart, and as many that do not */

struct flow {
    struct bh_traffic_flow shown; /* without what its accounts still hold */
    GQueue accounts;
    uint64_t used_ms;
    uint64_t names_serial; /* as of the realm's last answer; 0 for none */
    bool gone;
};

struct bh_traffic_account {
    /* Only a harvest, a few times a second, competes with its connection for this. */
    GMutex lock;
    bool stirred; /* `fresh` has something */
    struct bh_traffic_totals fresh[BH_TRAFFIC_KINDS];
    atomic_uint_fast64_t begun;
    uint64_t ended;

    struct bh_traffic *traffic;
    struct flow *flow;
    uint64_t client;
    GList link; /* under the traffic's lock */
};

struct recent {
    struct bh_flow_id id;
    uint64_t client;
    uint64_t counts[BH_METERS];
    uint64_t requests, latency_ns, throttled_ns;
};

struct bh_traffic {
    GMutex lock; /* guards all of this and the flows. It comes before an account's. */
    uint64_t station;
    GHashTable *flows;  /* by id; it owns them */
    GHashTable *named;  /* a set of those, by their names */
    GHashTable *recent; /* a set of struct recent */
    struct bh_batches *batches;
    uint64_t harvested_ms;
    uint64_t names_serial;
    bool synchronised;
    int64_t realm_ahead_ms; /* of bh_now_ms, so that this host's wall clock does not matter */
};

static guint hash_names(const void *pointer)
{
    const struct flow *flow = pointer;
    return g_str_hash(flow->shown.tenant) * 31 + g_str_hash(flow->shown.volume);
}

static gboolean same_names(const void *a, const void *b)
{
    const struct flow *left = a, *right = b;
    return g_str_equal(left->shown.tenant, right->shown.tenant) &&
           g_str_equal(left->shown.volume, right->shown.volume);
}

static guint hash_recent(const void *pointer)
{
    const struct recent *recent = pointer;
    return bh_flow_id_hash(&recent->id) ^ g_int64_hash(&recent->client);
}

static gboolean same_recent(const void *a, const void *b)
{
    const struct recent *left = a, *right = b;
    return left->client == right->client && bh_flow_id_equal(&left->id, &right->id);
}

struct bh_traffic *bh_traffic_new(void)
{
    struct bh_traffic *traffic = g_new0(struct bh_traffic, 1);
    g_mutex_init(&traffic->lock);
    while (!traffic->station)
        randombytes_buf(&traffic->station, sizeof traffic->station);
    traffic->flows = g_hash_table_new_full(bh_flow_id_hash, bh_flow_id_equal, NULL, g_free);
    traffic->named = g_hash_table_new(hash_names, same_names);
    traffic->recent = g_hash_table_new_full(hash_recent, same_recent, g_free, NULL);
    traffic->batches = bh_batches_new();
    traffic->harvested_ms = bh_now_ms();
    return traffic;
}

void bh_traffic_free(struct bh_traffic *traffic)
{
    if (!traffic)
        return;
    g_hash_table_unref(traffic->named);
    g_hash_table_unref(traffic->flows);
    g_hash_table_unref(traffic->recent);
    bh_batches_free(traffic->batches);
    g_mutex_clear(&traffic->lock);
    g_free(traffic);
}

struct bh_traffic_account *bh_traffic_open(struct bh_traffic *traffic, struct bh_flow_id id,
                                           uint64_t client)
{
    struct bh_traffic_account *account = g_new0(struct bh_traffic_account, 1);
    g_mutex_init(&account->lock);
    account->traffic = traffic;
    account->client = client;
    account->link.data = account;
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&traffic->lock);
    account->flow = g_hash_table_lookup(traffic->flows, &id);
    if (!account->flow) {
        account->flow = g_new0(struct flow, 1);
        account->flow->shown.id = id;
        g_hash_table_insert(traffic->flows, &account->flow->shown.id, account->flow);
    }
    g_queue_push_tail_link(&account->flow->accounts, &account->link);
    return account;
}

void bh_traffic_begin(struct bh_traffic_account *account)
{
    atomic_fetch_add_explicit(&account->begun, 1, memory_order_relaxed);
}

void bh_traffic_end(struct bh_traffic_account *account, const struct bh_served *served)
{
    struct bh_traffic_totals *totals = &account->fresh[served->kind];
    g_mutex_lock(&account->lock);
    account->stirred = true;
    account->ended++;
    if (served->failed) {
        totals->failures++;
    } else {
        totals->bytes += served->bytes;
        totals->milliops += served->milliops;
    }
    totals->throttled_ns += served->throttled_ns;
    bh_histogram_add(&totals->latency, served->latency_ns);
    g_mutex_unlock(&account->lock);
}

/* NULL if there is no room. */
static struct recent *find_recent(struct bh_traffic *traffic, struct bh_flow_id id, uint64_t client)
{
    struct recent key = {.id = id, .client = client};
    struct recent *recent = g_hash_table_lookup(traffic->recent, &key);
    guint count = g_hash_table_size(traffic->recent);
    if (!recent && count >= MAX_RECENT) {
        key.client = 0;
        recent = g_hash_table_lookup(traffic->recent, &key);
    }
    if (!recent && count < 2 * MAX_RECENT) {
        recent = g_memdup2(&key, sizeof key);
        g_hash_table_add(traffic->recent, recent);
    }
    return recent;
}

static uint32_t present_hour(const struct bh_traffic *traffic)
{
    int64_t unix_ms = traffic->synchronised ? (int64_t)bh_now_ms() + traffic->realm_ahead_ms
                                            : g_get_real_time() / 1000;
    return (uint32_t)(unix_ms / 1000 / BH_HOUR_SEC);
}

static void pass_on(const struct bh_traffic_account *account,
                    const struct bh_traffic_totals fresh[BH_TRAFFIC_KINDS])
{
    struct bh_traffic *traffic = account->traffic;
    struct bh_traffic_flow *shown = &account->flow->shown;
    const struct bh_meter_line line = {
        .id = shown->id,
        .hour = present_hour(traffic),
        .counts = {[BH_METER_READ_BYTES] = fresh[BH_TRAFFIC_READ].bytes,
                   [BH_METER_WRITE_BYTES] = fresh[BH_TRAFFIC_WRITE].bytes,
                   [BH_METER_READ_MILLIOPS] = fresh[BH_TRAFFIC_READ].milliops,
                   [BH_METER_WRITE_MILLIOPS] = fresh[BH_TRAFFIC_WRITE].milliops,
                   [BH_METER_METADATA_MILLIOPS] = fresh[BH_TRAFFIC_METADATA].milliops}};
    static const uint64_t nothing[BH_METERS];
    if (!bh_flow_is_background(line.id) && memcmp(line.counts, nothing, sizeof nothing) != 0)
        bh_batches_add(traffic->batches, &line);
    struct recent spare = {0};
    struct recent *recent = find_recent(traffic, line.id, account->client) ?: &spare;
    bh_meter_add(recent->counts, line.counts, BH_METERS);
    for (enum bh_traffic_kind kind = 0; kind < BH_TRAFFIC_KINDS; kind++) {
        shown->kinds[kind].bytes += fresh[kind].bytes;
        shown->kinds[kind].milliops += fresh[kind].milliops;
        shown->kinds[kind].failures += fresh[kind].failures;
        shown->kinds[kind].throttled_ns += fresh[kind].throttled_ns;
        bh_histogram_merge(&shown->kinds[kind].latency, &fresh[kind].latency);
        recent->requests += bh_histogram_count(&fresh[kind].latency);
        recent->latency_ns += fresh[kind].latency.sum_ns;
        recent->throttled_ns += fresh[kind].throttled_ns;
    }
}

/* With the traffic's lock. Returns how many requests are under way. */
static uint64_t drain(struct bh_traffic_account *account)
{
    struct bh_traffic_totals fresh[BH_TRAFFIC_KINDS];
    g_mutex_lock(&account->lock);
    uint64_t depth = atomic_load_explicit(&account->begun, memory_order_relaxed) - account->ended;
    bool stirred = account->stirred;
    if (stirred) {
        memcpy(fresh, account->fresh, sizeof fresh);
        memset(account->fresh, 0, sizeof fresh);
        account->stirred = false;
    }
    g_mutex_unlock(&account->lock);
    if (stirred)
        pass_on(account, fresh);
    return depth;
}

void bh_traffic_close(struct bh_traffic_account *account)
{
    if (!account)
        return;
    g_mutex_lock(&account->traffic->lock);
    drain(account);
    g_queue_unlink(&account->flow->accounts, &account->link);
    account->flow->used_ms = bh_now_ms();
    g_mutex_unlock(&account->traffic->lock);
    g_mutex_clear(&account->lock);
    g_free(account);
}

static void unname(struct bh_traffic *traffic, struct flow *flow)
{
    if (flow->shown.tenant[0])
        g_hash_table_remove(traffic->named, flow);
    flow->shown.tenant[0] = flow->shown.volume[0] = '\0';
}

/* Brings every flow up to date, and drops those that are over. */
static void harvest(struct bh_traffic *traffic)
{
    uint64_t now_ms = bh_now_ms();
    GHashTableIter flows;
    g_hash_table_iter_init(&flows, traffic->flows);
    for (struct flow *flow; g_hash_table_iter_next(&flows, NULL, (void **)&flow);) {
        flow->shown.depth = 0;
        for (const GList *at = flow->accounts.head; at; at = at->next)
            flow->shown.depth += drain(at->data);
        if (!flow->accounts.length && (flow->gone || now_ms > flow->used_ms + UNUSED_MS)) {
            unname(traffic, flow);
            g_hash_table_iter_remove(&flows);
        }
    }
}

GArray *bh_traffic_flows(struct bh_traffic *traffic)
{
    GArray *shown = g_array_new(false, false, sizeof(struct bh_traffic_flow));
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&traffic->lock);
    harvest(traffic);
    GHashTableIter flows;
    g_hash_table_iter_init(&flows, traffic->flows);
    for (struct flow *flow; g_hash_table_iter_next(&flows, NULL, (void **)&flow);) {
        if (!flow->gone)
            g_array_append_val(shown, flow->shown);
    }
    return shown;
}

static void add_recent(struct bh_traffic *traffic, Bh__TrafficReport *report)
{
    report->recent = g_new(Bh__TrafficRecent *, g_hash_table_size(traffic->recent));
    GHashTableIter all;
    g_hash_table_iter_init(&all, traffic->recent);
    for (struct recent *from; g_hash_table_iter_next(&all, (void **)&from, NULL);) {
        Bh__TrafficRecent *recent = g_new(Bh__TrafficRecent, 1);
        bh__traffic_recent__init(recent);
        recent->family = from->id.family;
        recent->volume = from->id.volume;
        recent->client = from->client;
        recent->n_counts = BH_METERS;
        recent->counts = g_memdup2(from->counts, sizeof from->counts);
        recent->requests = from->requests;
        recent->latency_ns = from->latency_ns;
        recent->throttled_ns = from->throttled_ns;
        report->recent[report->n_recent++] = recent;
    }
    g_hash_table_remove_all(traffic->recent);
}

/* About volumes that have no name yet, or with `again` about those that may have gone. */
static void add_questions(struct bh_traffic *traffic, bool again, GPtrArray *questions)
{
    GHashTableIter flows;
    g_hash_table_iter_init(&flows, traffic->flows);
    for (struct flow *flow;
         questions->len < MAX_QUESTIONS && g_hash_table_iter_next(&flows, NULL, (void **)&flow);) {
        if (bh_flow_is_background(flow->shown.id) || again != (flow->names_serial != 0) ||
            (again && flow->names_serial == traffic->names_serial))
            continue;
        Bh__TrafficName *question = g_new(Bh__TrafficName, 1);
        bh__traffic_name__init(question);
        question->family = flow->shown.id.family;
        question->volume = flow->shown.id.volume;
        g_ptr_array_add(questions, question);
    }
}

static Bh__TrafficReport *make_report(struct bh_traffic *traffic, bool last)
{
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&traffic->lock);
    uint64_t span_ms = bh_now_ms() - traffic->harvested_ms;
    if (!last && span_ms < HARVEST_MS)
        return NULL;
    traffic->harvested_ms += span_ms;
    harvest(traffic);
    Bh__TrafficReport *report = g_new(Bh__TrafficReport, 1);
    bh__traffic_report__init(report);
    report->station = traffic->station;
    report->last = last;
    bh_batches_fill(traffic->batches, report);
    if (!last) {
        report->recent_ms = span_ms;
        add_recent(traffic, report);
        GPtrArray *questions = g_ptr_array_new();
        add_questions(traffic, false, questions);
        add_questions(traffic, true, questions);
        report->n_questions = questions->len;
        report->questions = (Bh__TrafficName **)g_ptr_array_free(questions, false);
    }
    if (!bh_batches_are_empty(traffic->batches) || report->n_recent || report->n_questions)
        return report;
    bh__traffic_report__free_unpacked(report, NULL);
    return NULL;
}

Bh__TrafficReport *bh_traffic_report(struct bh_traffic *traffic)
{
    return make_report(traffic, false);
}

Bh__TrafficReport *bh_traffic_last_report(struct bh_traffic *traffic)
{
    return make_report(traffic, true);
}

static void learn_name(struct bh_traffic *traffic, const Bh__TrafficName *name)
{
    struct bh_flow_id id = {name->family, name->volume};
    struct flow *flow = g_hash_table_lookup(traffic->flows, &id);
    if (!flow)
        return;
    unname(traffic, flow);
    flow->names_serial = traffic->names_serial;
    flow->gone = !name->tenant[0];
    if (flow->gone)
        return;
    g_strlcpy(flow->shown.tenant, name->tenant, sizeof flow->shown.tenant);
    g_strlcpy(flow->shown.volume, name->name, sizeof flow->shown.volume);
    struct flow *former = g_hash_table_lookup(traffic->named, flow);
    if (former) {
        unname(traffic, former);
        former->gone = true;
    }
    g_hash_table_add(traffic->named, flow);
}

void bh_traffic_obey(struct bh_traffic *traffic, const Bh__TrafficOrders *orders)
{
    if (!orders)
        return;
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&traffic->lock);
    if (orders->station == traffic->station)
        bh_batches_acknowledge(traffic->batches, orders->taken, orders->durable);
    if (orders->clock_ms > 0 && orders->clock_ms < INT64_MAX / 2) {
        traffic->synchronised = true;
        traffic->realm_ahead_ms = orders->clock_ms - (int64_t)bh_now_ms();
    }
    traffic->names_serial = orders->names_serial;
    for (size_t i = 0; i < orders->n_names; i++)
        learn_name(traffic, orders->names[i]);
}
