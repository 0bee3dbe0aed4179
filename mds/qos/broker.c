#include "mds/qos/broker.h"

#include "mds/qos/division.h"
#include "mds/qos/rates.h"

#define SMOOTHING_MS 500.0
#define HEADROOM 1.25     /* demand over use, so that a flow which is held back can show more */
#define COMPETING_MS 1500 /* after its last use of a resource */
#define FORGOTTEN_MS 10000
#define DIVISION_MS 50 /* between two of them */
#define MAX_SPARE_SEC 0.25
#define MAX_OWED_SEC 0.5

/* A flow's standing in one resource. */
struct purse {
    double rate;  /* for all stations together; 0 for no limit */
    double spare; /* tokens that were due and that no station has had */
    double use;   /* a second, smoothed */
    double starving_stations;
    uint64_t competes_until_ms;
};

struct account {
    struct bh_flow_id id;
    uint64_t aged_ms;
    uint64_t heard_ms;
    struct purse purses[BH_RESOURCES];
};

struct bh_broker {
    bh_qos_terms_fn *find_terms;
    void *context;
    GHashTable *accounts; /* by id */
    uint64_t divided_ms;
};

struct bh_broker *bh_broker_new(bh_qos_terms_fn *find_terms, void *context)
{
    struct bh_broker *broker = g_new0(struct bh_broker, 1);
    broker->find_terms = find_terms;
    broker->context = context;
    broker->accounts = g_hash_table_new_full(bh_flow_id_hash, bh_flow_id_equal, NULL, g_free);
    return broker;
}

void bh_broker_free(struct bh_broker *broker)
{
    if (broker)
        g_hash_table_unref(broker->accounts);
    g_free(broker);
}

static struct bh_claim claim_of(struct bh_flow_id id, const struct bh_qos_terms *terms,
                                enum bh_resource resource)
{
    struct bh_rates rates = bh_rates_of(terms->qos);
    return (struct bh_claim){.min = (double)rates.min[resource],
                             .max = (double)rates.max[resource],
                             .weight = bh_flow_weight(id, (uint32_t)rates.weight)};
}

/* One station's part of the resource. A volume has one MDS. */
static double part_of(const struct bh_qos_terms *terms, enum bh_resource resource, bool metadata)
{
    if (metadata != (resource == BH_RESOURCE_METADATA))
        return 0;
    return metadata ? 1 : 1.0 / MAX(terms->nodes, 1);
}

static bool is_shared_out(struct bh_flow_id id, const struct bh_qos_terms *terms, bool metadata)
{
    for (int resource = 0; resource < BH_RESOURCES; resource++)
        if (part_of(terms, resource, metadata) > 0 &&
            (claim_of(id, terms, resource).max > 0 ||
             bh_throughput_of(terms->throughput, resource) > 0))
            return true;
    return false;
}

static void age(struct account *account, uint64_t now_ms)
{
    double passed_ms = now_ms > account->aged_ms ? (double)(now_ms - account->aged_ms) : 0;
    account->aged_ms = MAX(account->aged_ms, now_ms);
    double kept = SMOOTHING_MS / (SMOOTHING_MS + passed_ms);
    for (int resource = 0; resource < BH_RESOURCES; resource++) {
        struct purse *purse = &account->purses[resource];
        purse->spare += purse->rate * passed_ms / 1000;
        purse->spare =
            CLAMP(purse->spare, -purse->rate * MAX_OWED_SEC, purse->rate * MAX_SPARE_SEC);
        purse->use *= kept;
        purse->starving_stations *= kept;
    }
}

struct member {
    struct account *account;
    struct bh_qos_terms terms;
};

static int by_storageset(const void *a, const void *b)
{
    uint64_t left = ((const struct member *)a)->account->id.family >> 32;
    uint64_t right = ((const struct member *)b)->account->id.family >> 32;
    return (left > right) - (left < right);
}

/* A flow that has the resource to itself may use whatever the hardware gives. */
static void divide(const struct member *members, size_t count, enum bh_resource resource,
                   uint64_t now_ms)
{
    g_autofree struct bh_claim *claims = g_new(struct bh_claim, count);
    size_t competitors = 0;
    for (size_t i = 0; i < count; i++) {
        const struct purse *purse = &members[i].account->purses[resource];
        if (now_ms >= purse->competes_until_ms)
            continue;
        claims[competitors] = claim_of(members[i].account->id, &members[i].terms, resource);
        claims[competitors++].demand = purse->use * HEADROOM;
    }
    double capacity =
        competitors > 1 ? (double)bh_throughput_of(members[0].terms.throughput, resource) : 0;
    if (capacity > 0)
        bh_divide(capacity, claims, competitors);
    for (size_t i = 0, next = 0; i < count; i++) {
        struct purse *purse = &members[i].account->purses[resource];
        if (capacity > 0 && now_ms < purse->competes_until_ms && next < competitors)
            purse->rate = claims[next++].rate;
        else
            purse->rate = claim_of(members[i].account->id, &members[i].terms, resource).max;
    }
}

static void divide_all(struct bh_broker *broker, uint64_t now_ms)
{
    g_autoptr(GArray) members = g_array_new(false, false, sizeof(struct member));
    GHashTableIter accounts;
    void *account;
    for (g_hash_table_iter_init(&accounts, broker->accounts);
         g_hash_table_iter_next(&accounts, NULL, &account);) {
        struct member member = {.account = account};
        age(account, now_ms);
        if (now_ms < member.account->heard_ms + FORGOTTEN_MS &&
            broker->find_terms(broker->context, member.account->id, &member.terms))
            g_array_append_val(members, member);
        else
            g_hash_table_iter_remove(&accounts);
    }
    g_array_sort(members, by_storageset);
    for (guint first = 0, end = 0; first < members->len; first = end) {
        const struct member *set = &g_array_index(members, struct member, first);
        while (end < members->len && by_storageset(set, set + (end - first)) == 0)
            end++;
        for (int resource = 0; resource < BH_RESOURCES; resource++)
            divide(set, end - first, resource, now_ms);
    }
    broker->divided_ms = now_ms;
}

static struct account *find_account(struct bh_broker *broker, struct bh_flow_id id,
                                    const struct bh_qos_terms *terms, uint64_t now_ms)
{
    struct account *account = g_hash_table_lookup(broker->accounts, &id);
    if (!account) {
        account = g_new0(struct account, 1);
        account->id = id;
        account->aged_ms = now_ms;
        for (int resource = 0; resource < BH_RESOURCES; resource++)
            account->purses[resource].rate = claim_of(id, terms, resource).max;
        g_hash_table_insert(broker->accounts, &account->id, account);
    }
    account->heard_ms = now_ms;
    age(account, now_ms);
    return account;
}

static void note_use(struct purse *purse, const Bh__FlowUse *use, enum bh_resource resource,
                     uint64_t now_ms)
{
    double used = bh_flow_amount(use->used, use->n_used, resource);
    bool starved = use->starved & 1U << resource;
    purse->use += used * 1000 / SMOOTHING_MS;
    purse->spare -= bh_flow_amount(use->drawn, use->n_drawn, resource);
    purse->starving_stations += starved ? BH_QOS_REPORT_MS / SMOOTHING_MS : 0;
    if (used > 0 || starved)
        purse->competes_until_ms = now_ms + COMPETING_MS;
}

static void *take(GPtrArray *arena, size_t size)
{
    void *memory = g_malloc0(size);
    g_ptr_array_add(arena, memory);
    return memory;
}

Bh__FlowAllotment *bh_broker_settle(struct bh_broker *broker, const Bh__FlowUse *use, bool metadata,
                                    uint64_t now_ms, GPtrArray *arena)
{
    struct bh_flow_id id = {use->family, use->volume};
    struct bh_qos_terms terms;
    if (!broker->find_terms(broker->context, id, &terms) || !is_shared_out(id, &terms, metadata))
        return NULL;
    struct account *account = find_account(broker, id, &terms, now_ms);
    for (int resource = 0; resource < BH_RESOURCES; resource++)
        if (part_of(&terms, resource, metadata) > 0)
            note_use(&account->purses[resource], use, resource, now_ms);
    if (now_ms >= broker->divided_ms + DIVISION_MS)
        divide_all(broker, now_ms);

    Bh__FlowAllotment *allotment = take(arena, sizeof *allotment);
    bh__flow_allotment__init(allotment);
    allotment->family = id.family;
    allotment->volume = id.volume;
    allotment->n_rates = allotment->n_gifts = BH_RESOURCES;
    allotment->rates = take(arena, sizeof(double[BH_RESOURCES]));
    allotment->gifts = take(arena, sizeof(double[BH_RESOURCES]));
    for (int resource = 0; resource < BH_RESOURCES; resource++) {
        struct purse *purse = &account->purses[resource];
        allotment->rates[resource] = purse->rate * part_of(&terms, resource, metadata);
        if (allotment->rates[resource] > 0 && use->starved & 1U << resource && purse->spare > 0) {
            allotment->gifts[resource] = purse->spare / MAX(purse->starving_stations, 1);
            purse->spare -= allotment->gifts[resource];
        }
    }
    return allotment;
}

Bh__FlowLimit *bh_broker_limit(struct bh_flow_id id, const struct bh_qos_terms *terms,
                               bool metadata, GPtrArray *arena)
{
    double min[BH_RESOURCES], max[BH_RESOURCES];
    bool matters = terms->qos && terms->qos->weight > 1;
    for (int resource = 0; resource < BH_RESOURCES; resource++) {
        struct bh_claim claim = claim_of(id, terms, resource);
        min[resource] = claim.min * part_of(terms, resource, metadata);
        max[resource] = claim.max * part_of(terms, resource, metadata);
        matters = matters || min[resource] > 0 || max[resource] > 0;
    }
    if (!matters || !terms->qos)
        return NULL;
    Bh__FlowLimit *limit = take(arena, sizeof *limit);
    bh__flow_limit__init(limit);
    limit->family = id.family;
    limit->volume = id.volume;
    limit->weight = terms->qos->weight;
    limit->min = memcpy(take(arena, sizeof min), min, sizeof min);
    limit->max = memcpy(take(arena, sizeof max), max, sizeof max);
    /* Trailing zeros are left out, since one reply holds every limit. */
    for (int resource = 0; resource < BH_RESOURCES; resource++) {
        limit->n_min = min[resource] > 0 ? (size_t)resource + 1 : limit->n_min;
        limit->n_max = max[resource] > 0 ? (size_t)resource + 1 : limit->n_max;
    }
    return limit;
}
