/* The live view's office. The store knows only ids: names and the right to see come from here. */
#include "mds/realm/activity.h"

#include "common/clock.h"
#include "mds/realm/activity_store.h"
#include "mds/realm/flows.h"

#include <string.h>

#define BY(name) BH__ACTIVITY_REQUEST__BY__##name
#define SORT(name) BH__ACTIVITY_REQUEST__SORT__##name
#define MAX_FIGURE 0x1p53 /* what every reader of JSON holds exactly */

static const char *const class_names[] = {"repair", "scrub", "compaction"};
#define CLASSES G_N_ELEMENTS(class_names)
_Static_assert(BH_WIRE_COMPACTION - BH_WIRE_FIRST_CLASS + 1 == CLASSES, "a name for each");

struct row {
    const struct bh_tenant *tenant;
    const Bh__VolumeRecord *volume; /* NULL by tenant */
    uint64_t client;
    uint32_t clients;
    struct bh_live_sums sums;
    const struct bh_live_history *history;
};

struct survey {
    struct bh_realm *realm;
    const Bh__ActivityRequest *request;
    GPtrArray *arena;
    /* Each narrows it, unless it is NULL. */
    const struct bh_tenant *tenant;
    const Bh__VolumeRecord *volume;

    GPtrArray *rows;    /* it owns them */
    GHashTable *shared; /* the rows of several clients, by their tenant or volume */
    struct bh_live_sums total;
    struct bh_live_sums classes[CLASSES];
    bool class_seen[CLASSES];
};

void bh_realm_activity_note(struct bh_realm *realm, struct bh_flow_id id, uint64_t client,
                            uint64_t span_ms, const struct bh_activity_delta *delta)
{
    static const struct bh_activity_delta nothing;
    if (memcmp(delta, &nothing, sizeof nothing) == 0)
        return;
    struct bh_live_sums sums = {{
        [BH_LIVE_READ_BYTES] = (double)delta->read_bytes,
        [BH_LIVE_WRITE_BYTES] = (double)delta->write_bytes,
        [BH_LIVE_READ_OPS] = (double)delta->read_milliops / 1000,
        [BH_LIVE_WRITE_OPS] = (double)delta->write_milliops / 1000,
        [BH_LIVE_METADATA_OPS] = (double)delta->metadata_ops,
        [BH_LIVE_REQUESTS] = (double)delta->requests,
        [BH_LIVE_LATENCY_NS] = (double)delta->latency_ns,
        [BH_LIVE_THROTTLED_NS] = (double)delta->throttled_ns,
    }};
    if (bh_flow_is_background(id)) {
        if (id.volume - BH_WIRE_FIRST_CLASS < CLASSES)
            bh_live_add(realm->live, realm->now_ms, span_ms, 0,
                        (struct bh_flow_id){.volume = id.volume}, 0, &sums);
        return;
    }
    if (!bh_volume_of_flow(realm, id))
        return;
    const struct bh_ledger *ledger = bh_model_ledger(realm, id.family);
    if (!ledger->tenant->live_key)
        ledger->tenant->live_key = bh_live_new_key(realm->live);
    bh_live_add(realm->live, realm->now_ms, span_ms, ledger->tenant->live_key, id, client, &sums);
}

static uint64_t figure(double value)
{
    return (uint64_t)MIN(value + 0.5, MAX_FIGURE);
}

static double mean_latency_ns(const struct bh_live_sums *sums)
{
    double requests = sums->of[BH_LIVE_REQUESTS];
    return requests > 0 ? sums->of[BH_LIVE_LATENCY_NS] / requests : 0;
}

static Bh__ActivityRates rates_of(const struct bh_live_sums *sums, uint32_t time_ms)
{
    double seconds = time_ms / 1e3;
    Bh__ActivityRates rates = BH__ACTIVITY_RATES__INIT;
    rates.read_bytes_per_sec = figure(sums->of[BH_LIVE_READ_BYTES] / seconds);
    rates.write_bytes_per_sec = figure(sums->of[BH_LIVE_WRITE_BYTES] / seconds);
    rates.read_ops_per_sec = figure(sums->of[BH_LIVE_READ_OPS] / seconds);
    rates.write_ops_per_sec = figure(sums->of[BH_LIVE_WRITE_OPS] / seconds);
    rates.metadata_ops_per_sec = figure(sums->of[BH_LIVE_METADATA_OPS] / seconds);
    rates.latency_us = figure(mean_latency_ns(sums) / 1e3);
    /* Little's law: the seconds that requests spend in a second are how many are under way. */
    rates.queue_depth_milli = figure(sums->of[BH_LIVE_LATENCY_NS] / 1e6 / seconds);
    rates.throttled_ms_per_sec = figure(sums->of[BH_LIVE_THROTTLED_NS] / 1e6 / seconds);
    return rates;
}

static double rank_of(const struct bh_live_sums *sums, Bh__ActivityRequest__Sort sort)
{
    switch (sort) {
    case SORT(BANDWIDTH):
        return sums->of[BH_LIVE_READ_BYTES] + sums->of[BH_LIVE_WRITE_BYTES];
    case SORT(READ):
        return sums->of[BH_LIVE_READ_BYTES];
    case SORT(WRITE):
        return sums->of[BH_LIVE_WRITE_BYTES];
    case SORT(IOPS):
        return sums->of[BH_LIVE_READ_OPS] + sums->of[BH_LIVE_WRITE_OPS];
    case SORT(METADATA):
        return sums->of[BH_LIVE_METADATA_OPS];
    case SORT(LATENCY):
        return mean_latency_ns(sums);
    case SORT(QUEUE):
        return sums->of[BH_LIVE_LATENCY_NS];
    case SORT(THROTTLED):
        return sums->of[BH_LIVE_THROTTLED_NS];
    default:
        return 0;
    }
}

static int compare_rows(const void *a, const void *b, void *context)
{
    const struct row *left = *(struct row *const *)a, *right = *(struct row *const *)b;
    Bh__ActivityRequest__Sort sort = ((const struct survey *)context)->request->sort;
    double left_rank = rank_of(&left->sums, sort), right_rank = rank_of(&right->sums, sort);
    int order = (left_rank < right_rank) - (left_rank > right_rank);
    if (!order)
        order = strcmp(left->tenant->record->name, right->tenant->record->name);
    if (!order && left->volume && right->volume)
        order = strcmp(left->volume->name, right->volume->name);
    return order ?: (left->client > right->client) - (left->client < right->client);
}

/* Returns how many of them the reply has. */
static size_t sort_rows(struct survey *survey, uint32_t most)
{
    g_ptr_array_sort_with_data(survey->rows, compare_rows, survey);
    return MIN(survey->rows->len, MIN(survey->request->limit, most));
}

static struct row *add_row(struct survey *survey, struct row row)
{
    struct row *copy = g_memdup2(&row, sizeof row);
    g_ptr_array_add(survey->rows, copy);
    return copy;
}

static void count_client(void *context, struct bh_flow_id flow, uint64_t client,
                         const struct bh_live_sums *sums)
{
    struct survey *survey = context;
    if (bh_flow_is_background(flow)) {
        survey->classes[flow.volume - BH_WIRE_FIRST_CLASS] = *sums;
        survey->class_seen[flow.volume - BH_WIRE_FIRST_CLASS] = true;
        return;
    }
    const struct bh_ledger *ledger = bh_model_ledger(survey->realm, flow.family);
    if (!ledger || (survey->tenant && survey->tenant != ledger->tenant))
        return;
    const Bh__VolumeRecord *volume = bh_volume_of_flow(survey->realm, flow);
    if (!volume || (survey->volume && survey->volume != volume))
        return;

    Bh__ActivityRequest__By by = survey->request->by;
    void *owner = by == BY(TENANT) ? (void *)ledger->tenant : (void *)volume;
    struct row *row = g_hash_table_lookup(survey->shared, owner);
    if (!row)
        row = add_row(survey, (struct row){.tenant = ledger->tenant,
                                           .volume = by == BY(TENANT) ? NULL : volume,
                                           .client = by == BY(CLIENT) ? client : 0});
    if (by != BY(CLIENT))
        g_hash_table_insert(survey->shared, owner, row);
    row->clients += client != 0;
    bh_live_sums_add(&row->sums, sums, 1);
    bh_live_sums_add(&survey->total, sums, 1);
}

static Bh__ActivityRates *present_rates(const struct survey *survey,
                                        const struct bh_live_sums *sums)
{
    Bh__ActivityRates *rates = bh_arena_take(survey->arena, 1, sizeof *rates);
    *rates = rates_of(sums, BH_LIVE_WINDOW_MS);
    return rates;
}

static Bh__ActivityRow *describe_row(const struct survey *survey, const struct row *row)
{
    Bh__ActivityRow *shown = bh_arena_message(survey->arena, &bh__activity_row__descriptor);
    shown->tenant = row->tenant->record->name;
    shown->client = row->client;
    shown->clients = row->clients;
    shown->rates = present_rates(survey, &row->sums);
    if (row->volume) {
        shown->volume = row->volume->name;
        shown->family = row->volume->family;
        shown->volume_id = row->volume->volume;
        shown->qos = bh_arena_message(survey->arena, &bh__qos__descriptor);
        if (row->volume->qos)
            *shown->qos = *row->volume->qos;
        shown->qos->weight = MAX(shown->qos->weight, 1);
    }
    return shown;
}

static void describe_present(struct survey *survey, Bh__ActivityReply *reply)
{
    bh_live_each_client(survey->realm->live, survey->realm->now_ms, count_client, survey);
    reply->window_ms = BH_LIVE_WINDOW_MS;
    reply->total = present_rates(survey, &survey->total);
    reply->n_rows = sort_rows(survey, BH_ACTIVITY_MAX_ROWS);
    reply->rows = bh_arena_take(survey->arena, reply->n_rows, sizeof(void *));
    for (size_t i = 0; i < reply->n_rows; i++)
        reply->rows[i] = describe_row(survey, survey->rows->pdata[i]);
    reply->background = bh_arena_take(survey->arena, CLASSES, sizeof(void *));
    for (size_t i = 0; !survey->tenant && i < CLASSES; i++) {
        if (!survey->class_seen[i])
            continue;
        Bh__ActivityRow *shown = bh_arena_message(survey->arena, &bh__activity_row__descriptor);
        shown->background = (char *)class_names[i];
        shown->rates = present_rates(survey, &survey->classes[i]);
        reply->background[reply->n_background++] = shown;
    }
}

static Bh__ActivitySeries *describe_series(const struct survey *survey,
                                           const struct bh_live_steps *steps, const struct row *row)
{
    Bh__ActivitySeries *series = bh_arena_message(survey->arena, &bh__activity_series__descriptor);
    series->tenant = row->tenant ? row->tenant->record->name : "";
    series->volume = row->volume ? row->volume->name : "";
    Bh__ActivityRates *rates = bh_arena_take(survey->arena, steps->count, sizeof *rates);
    for (uint32_t i = 0; i < steps->count; i++) {
        struct bh_live_sums sums = bh_live_read(row->history, steps, i, 1);
        rates[i] = rates_of(&sums, i + 1 < steps->count ? steps->step_ms : steps->last_ms);
    }
    /* The two messages give each rate the same field number. */
    for (unsigned field = 0; field < bh__activity_rates__descriptor.n_fields; field++) {
        const ProtobufCFieldDescriptor *from = &bh__activity_rates__descriptor.fields[field];
        const ProtobufCFieldDescriptor *to =
            protobuf_c_message_descriptor_get_field(&bh__activity_series__descriptor, from->id);
        uint64_t *values = bh_arena_take(survey->arena, steps->count, sizeof *values);
        for (uint32_t i = 0; i < steps->count; i++)
            values[i] = G_STRUCT_MEMBER(uint64_t, &rates[i], from->offset);
        G_STRUCT_MEMBER(uint64_t *, series, to->offset) = values;
        G_STRUCT_MEMBER(size_t, series, to->quantifier_offset) = steps->count;
    }
    return series;
}

/* Of the volume, or else of the tenant, or else of all. */
static struct row past_of(const struct survey *survey, const struct bh_tenant *tenant,
                          const Bh__VolumeRecord *volume)
{
    const struct bh_live *live = survey->realm->live;
    struct row row = {.tenant = tenant, .volume = volume};
    if (volume)
        row.history = bh_live_volume(live, bh_flow_of_volume(volume));
    else
        row.history = tenant ? bh_live_tenant(live, tenant->live_key) : bh_live_total(live, false);
    return row;
}

static void add_past(struct survey *survey, const struct bh_live_steps *steps, struct row row)
{
    row.sums = bh_live_read(row.history, steps, 0, steps->count);
    if (row.sums.of[BH_LIVE_REQUESTS] > 0)
        add_row(survey, row);
}

static void add_pasts_of(struct survey *survey, const struct bh_live_steps *steps,
                         const struct bh_tenant *tenant)
{
    if (!tenant->live_key)
        return;
    if (survey->volume || survey->request->by == BY(TENANT)) {
        add_past(survey, steps, past_of(survey, tenant, survey->volume));
        return;
    }
    g_autofree char *prefix = g_strconcat(tenant->record->name, "/", NULL);
    for (GTreeNode *at = g_tree_lower_bound(survey->realm->volumes, prefix);
         at && g_str_has_prefix(g_tree_node_key(at), prefix); at = g_tree_node_next(at))
        add_past(survey, steps, past_of(survey, tenant, g_tree_node_value(at)));
}

static void describe_history(struct survey *survey, Bh__ActivityReply *reply)
{
    struct bh_realm *realm = survey->realm;
    bool day = survey->request->span == BH__ACTIVITY_REQUEST__SPAN__DAY;
    struct bh_live_steps steps =
        bh_live_steps(realm->live, realm->now_ms, day ? BH_LIVE_DAY : BH_LIVE_RECENT);
    reply->start_ms = g_get_real_time() / 1000 - (int64_t)steps.age_ms;
    reply->step_ms = steps.step_ms;
    struct row total = past_of(survey, survey->tenant, survey->volume);
    reply->total_series = describe_series(survey, &steps, &total);
    if (survey->tenant) {
        add_pasts_of(survey, &steps, survey->tenant);
    } else {
        struct row background = {.history = bh_live_total(realm->live, true)};
        reply->background_series = describe_series(survey, &steps, &background);
        for (GTreeNode *at = g_tree_node_first(realm->tenants); at; at = g_tree_node_next(at))
            add_pasts_of(survey, &steps, g_tree_node_value(at));
    }
    reply->n_series = sort_rows(survey, BH_ACTIVITY_MAX_SERIES);
    reply->series = bh_arena_take(survey->arena, reply->n_series, sizeof(void *));
    for (size_t i = 0; i < reply->n_series; i++)
        reply->series[i] = describe_series(survey, &steps, survey->rows->pdata[i]);
}

static int narrow(struct survey *survey, const Bh__Actor *actor, struct bh_error *error)
{
    const Bh__ActivityRequest *request = survey->request;
    const char *tenant = *request->tenant ? request->tenant : actor->tenant;
    if (*actor->volume || (*actor->tenant && !g_str_equal(tenant, actor->tenant)))
        return bh_fail(error, -EACCES, "this caller may see only its own tenant: name no other");
    if (*request->volume && !*tenant)
        return bh_fail(error, -EINVAL, "'volume' needs its tenant: give 'tenant' too");
    if (*tenant && !(survey->tenant = g_tree_lookup(survey->realm->tenants, tenant)))
        return bh_fail(error, -ENOENT, "there is no tenant %.64s: see 'bulkhead tenant list'",
                       tenant);
    if (*request->volume &&
        !(survey->volume = bh_model_volume(survey->realm, tenant, request->volume)))
        return bh_fail(error, -ENOENT, "there is no volume %s/%.64s: see 'bulkhead volume list'",
                       tenant, request->volume);
    return 0;
}

static int serve(struct bh_office_call *call)
{
    g_autoptr(GPtrArray) rows = g_ptr_array_new_with_free_func(g_free);
    g_autoptr(GHashTable) shared = g_hash_table_new(NULL, NULL);
    struct survey survey = {.realm = call->realm,
                            .request = call->request->activity,
                            .arena = call->arena,
                            .rows = rows,
                            .shared = shared};
    int status = narrow(&survey, call->request->actor, call->error);
    if (status != 0)
        return status;
    Bh__ActivityReply *reply = bh_arena_message(call->arena, &bh__activity_reply__descriptor);
    if (survey.request->history)
        describe_history(&survey, reply);
    else
        describe_present(&survey, reply);
    reply->count = rows->len;
    call->reply->activity = reply;
    return 0;
}

static int open_office(struct bh_realm *realm, struct bh_error *error G_GNUC_UNUSED)
{
    realm->live = bh_live_new(bh_now_ms());
    return 0;
}

static void close_office(struct bh_realm *realm)
{
    bh_live_free(g_steal_pointer(&realm->live));
}

/* It stores nothing, and so has no letter. */
const struct bh_office bh_activity_office = {
    .kind = BH__REQUEST__BODY_ACTIVITY, .open = open_office, .close = close_office, .serve = serve};
