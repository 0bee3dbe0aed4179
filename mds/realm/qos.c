#include "mds/realm/qos.h"

#include "common/size.h"
#include "mds/qos/broker.h"
#include "mds/realm/flows.h"

struct listing {
    struct bh_realm *realm;
    const struct bh_node *node;
    GPtrArray *arena;
    GPtrArray *limits;
};

/* A capability outlasts its volume by up to an hour, and still opens the family's shards. */
static const Bh__Qos orphan_qos = {PROTOBUF_C_MESSAGE_INIT(&bh__qos__descriptor),
                                   .max_bandwidth = BH_MIB, .max_iops = 10};

static bool find_terms(void *context, struct bh_flow_id id, struct bh_qos_terms *terms)
{
    const struct bh_realm *realm = context;
    const struct bh_storageset *set = bh_model_storageset_of(realm, id.family);
    const Bh__VolumeRecord *volume = bh_volume_of_flow(realm, id);
    bool is_class = bh_flow_is_background(id);
    if (!set || id.volume < BH_FIRST_VOLUME || id.volume > UINT32_MAX ||
        (is_class && (uint32_t)id.family))
        return false;
    const Bh__Qos *qos = volume ? volume->qos : is_class ? NULL : &orphan_qos;
    *terms = (struct bh_qos_terms){qos, set->record->throughput, (uint32_t)set->record->n_nodes};
    return true;
}

static bool serves(const struct bh_node *node, const struct bh_storageset *set)
{
    return set && (!node || bh_model_is_member(set->record, node->record->id));
}

static gboolean list_limit(void *name G_GNUC_UNUSED, void *value, void *context)
{
    struct listing *listing = context;
    const Bh__VolumeRecord *volume = value;
    struct bh_flow_id id = bh_flow_of_volume(volume);
    struct bh_qos_terms terms;
    if (!volume->qos || !serves(listing->node, bh_model_storageset_of(listing->realm, id.family)) ||
        !find_terms(listing->realm, id, &terms))
        return false;
    Bh__FlowLimit *limit = bh_broker_limit(id, &terms, !listing->node, listing->arena);
    if (limit)
        g_ptr_array_add(listing->limits, limit);
    return false;
}

static bool is_eager(const struct bh_realm *realm, const struct bh_node *node)
{
    for (GTreeNode *at = g_tree_node_first(realm->storagesets); at; at = g_tree_node_next(at)) {
        const struct bh_storageset *set = g_tree_node_value(at);
        const Bh__Throughput *stated = set->record->throughput;
        if (stated && (node ? stated->bandwidth || stated->iops : stated->metadata_ops) &&
            serves(node, set))
            return true;
    }
    return false;
}

Bh__QosOrders *bh_realm_qos_orders(struct bh_realm *realm, const struct bh_node *node,
                                   const Bh__QosReport *report, GPtrArray *arena)
{
    if (!report)
        return NULL;
    Bh__QosOrders *orders = bh_arena_message(arena, &bh__qos_orders__descriptor);
    orders->eager = is_eager(realm, node);
    orders->limits_serial = (uint64_t)realm->header->starts << 32 | realm->qos_changes;
    if (orders->limits_serial != report->limits_serial) {
        struct listing listing = {realm, node, arena, g_ptr_array_new()};
        g_tree_foreach(realm->volumes, list_limit, &listing);
        orders->n_limits = listing.limits->len;
        orders->limits = (Bh__FlowLimit **)g_ptr_array_free(listing.limits, false);
        g_ptr_array_add(arena, orders->limits);
    }

    if (!realm->broker)
        realm->broker = bh_broker_new(find_terms, realm);
    orders->allotments = bh_arena_take(arena, report->n_flows, sizeof(void *));
    for (size_t i = 0; i < report->n_flows; i++) {
        const Bh__FlowUse *use = report->flows[i];
        if (!serves(node, bh_model_storageset_of(realm, use->family)))
            continue;
        Bh__FlowAllotment *allotment =
            bh_broker_settle(realm->broker, use, !node, realm->now_ms, arena);
        if (allotment)
            orders->allotments[orders->n_allotments++] = allotment;
    }
    return orders;
}
