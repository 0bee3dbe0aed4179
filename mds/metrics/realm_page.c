#include "mds/metrics/realm_page.h"

#include <inttypes.h>

#define GAUGE(name, help, value)                                                                   \
    bh_metrics_gauge(page, "bulkhead_realm_" name, help, labels, (double)(value))
/* A setting of 0 is none and has no series, so that a ratio to it has none either. */
#define SETTING(name, help, value) ((value) ? GAUGE(name, help, value) : (void)0)

/* For g_free. */
static char *spell(const ProtobufCEnumDescriptor *kind, int number)
{
    const ProtobufCEnumValue *value = protobuf_c_enum_descriptor_get_value(kind, number);
    return g_ascii_strdown(value ? value->name : "unknown", -1);
}

static void put_target(struct bh_metrics *page, const char *node, const Bh__TargetStatus *target)
{
    char id[24];
    g_snprintf(id, sizeof id, "%" PRIu64, target->id);
    g_autofree char *state = spell(&bh__target_status__state__descriptor, (int)target->state);
    g_autofree char *duty = spell(&bh__duty__descriptor, (int)target->duty);
    const char *const *labels =
        BH_LABELS("node", node, "target", id, "path", target->path, "state", state, "duty", duty);
    GAUGE("target_info", "Always 1; the labels tell a target's state and duty.", 1);
}

static void put_node(struct bh_metrics *page, const Bh__NodeStatus *node)
{
    g_autofree char *duty = spell(&bh__duty__descriptor, (int)node->duty);
    const char *const *labels =
        BH_LABELS("node", node->name, "address", node->address, "rack", node->rack, "duty", duty);
    GAUGE("node_info", "Always 1; the labels tell a node's address, rack and duty.", 1);
    labels = BH_LABELS("node", node->name);
    GAUGE("node_up", "Whether the node reports to the realm.", node->up);
    if (node->up)
        GAUGE("node_clock_ahead_seconds", "How far the node's clock is ahead of the MDS's.",
              (double)node->clock_ahead_ms / 1000);
    for (size_t i = 0; i < node->n_targets; i++)
        put_target(page, node->name, node->targets[i]);
}

static void put_protection(struct bh_metrics *page, const Bh__StorageSetStatus *set)
{
    const ProtobufCEnumDescriptor *states = &bh__storage_set_status__state__descriptor;
    for (unsigned i = 0; i < states->n_values; i++) {
        g_autofree char *state = spell(states, states->values[i].value);
        const char *const *labels = BH_LABELS("storageset", set->name, "state", state);
        GAUGE("storageset_state", "1 for the state that the StorageSet is in, 0 for the others.",
              (int)set->state == states->values[i].value);
    }
    const char *const *labels = BH_LABELS("storageset", set->name);
    GAUGE("storageset_lost_targets", "Lost targets that still have slots.", set->lost_targets);
    GAUGE("storageset_damaged_shards", "Shards that can be neither read nor decoded.",
          set->damaged_shards);
    GAUGE("storageset_rebuilding_slots", "Slots that are being rebuilt.", set->rebuilding_slots);
    GAUGE("storageset_waiting_slots", "Slots that wait for a new target.", set->waiting_slots);
    GAUGE("storageset_rebuild_done_bytes", "Rebuilt since it last had nothing to rebuild.",
          set->rebuilt_bytes);
    GAUGE("storageset_rebuild_size_bytes", "An estimate of the whole of that rebuild.",
          set->rebuild_total_bytes);
    GAUGE("storageset_rebuild_left_seconds", "An estimate of the time left; 0 if unknown.",
          set->rebuild_left_sec);
    GAUGE("storageset_repair_hindered", "Whether repair cannot do all that it should.",
          set->obstacle[0] != 0);
}

static void put_throughput(struct bh_metrics *page, const char *set, const char *resource,
                           uint64_t stated, uint64_t guaranteed)
{
    const char *const *labels = BH_LABELS("storageset", set, "resource", resource);
    SETTING("storageset_stated_rate", "What it is stated to serve in a second.", stated);
    GAUGE("storageset_guaranteed_rate", "What its volumes are guaranteed in a second.", guaranteed);
}

static void put_storageset(struct bh_metrics *page, const Bh__StorageSetStatus *set)
{
    const char *const *labels = BH_LABELS("storageset", set->name);
    GAUGE("storageset_capacity_bytes", "Its capacity before parity.", set->capacity_bytes);
    GAUGE("storageset_free_bytes", "Its free space before parity.", set->free_bytes);
    put_protection(page, set);
    put_throughput(page, set->name, "bandwidth", set->bandwidth, set->guaranteed_bandwidth);
    put_throughput(page, set->name, "iops", set->iops, set->guaranteed_iops);
    put_throughput(page, set->name, "metadata_ops", set->metadata_ops,
                   set->guaranteed_metadata_ops);
}

void bh_realm_page_fleet(struct bh_metrics *page, const Bh__Reply *reply)
{
    for (size_t i = 0; i < reply->admin->n_nodes; i++)
        put_node(page, reply->admin->nodes[i]);
    for (size_t i = 0; i < reply->admin->n_storagesets; i++)
        put_storageset(page, reply->admin->storagesets[i]);
}

void bh_realm_page_tenants(struct bh_metrics *page, const Bh__Reply *reply)
{
    for (size_t i = 0; i < reply->admin->n_tenants; i++) {
        const Bh__TenantStatus *tenant = reply->admin->tenants[i];
        const char *const *labels = BH_LABELS("tenant", tenant->name);
        GAUGE("tenant_used_bytes", "What the tenant's quota counts.", tenant->used_bytes);
        GAUGE("tenant_inodes", "The inodes of its volumes.", tenant->inodes);
        SETTING("tenant_quota_bytes", "The tenant's quota.", tenant->quota_bytes);
        SETTING("tenant_quota_inodes", "The tenant's quota of inodes.", tenant->quota_inodes);
    }
}

static void put_limits(struct bh_metrics *page, const Bh__VolumeStatus *volume,
                       const char *resource, uint64_t cap, uint64_t guarantee)
{
    const char *const *labels =
        BH_LABELS("tenant", volume->tenant, "volume", volume->name, "resource", resource);
    SETTING("volume_max_rate", "The volume's cap, for a second.", cap);
    SETTING("volume_min_rate", "The volume's guarantee, for a second.", guarantee);
}

static void put_volume(struct bh_metrics *page, const Bh__VolumeStatus *volume)
{
    g_autofree char *state = spell(&bh__volume_state__descriptor, (int)volume->state);
    const char *const *labels = BH_LABELS("tenant", volume->tenant, "volume", volume->name,
                                          "storageset", volume->storageset, "state", state);
    GAUGE("volume_info", "Always 1; the labels tell a volume's StorageSet and state.", 1);
    labels = BH_LABELS("tenant", volume->tenant, "volume", volume->name);
    GAUGE("volume_stopped", "Whether a fault has stopped the volume.", volume->failure[0] != 0);
    GAUGE("volume_used_bytes", "Used by its files, shared or not.", volume->used_bytes);
    GAUGE("volume_held_bytes", "Held by its whole family, which is what the quota counts.",
          volume->held_bytes);
    GAUGE("volume_inodes", "Its inodes.", volume->inodes);
    GAUGE("volume_clients", "Its clients, with those of its snapshots.", volume->clients);
    GAUGE("volume_snapshots", "Its snapshots.", volume->snapshots);
    GAUGE("volume_weight", "Its weight when volumes compete.", volume->weight);
    SETTING("volume_quota_bytes", "Its family's quota.", volume->quota_bytes);
    SETTING("volume_quota_inodes", "Its family's quota of inodes.", volume->quota_inodes);
    put_limits(page, volume, "bandwidth", volume->max_bandwidth, volume->min_bandwidth);
    put_limits(page, volume, "iops", volume->max_iops, volume->min_iops);
    put_limits(page, volume, "metadata_ops", volume->max_metadata_ops, volume->min_metadata_ops);
}

void bh_realm_page_volumes(struct bh_metrics *page, const Bh__Reply *reply)
{
    for (size_t i = 0; i < reply->admin->n_volumes; i++)
        put_volume(page, reply->admin->volumes[i]);
}

void bh_realm_page_networks(struct bh_metrics *page, const Bh__Reply *reply)
{
    for (size_t i = 0; i < reply->network->n_networks; i++) {
        const Bh__NetworkStatus *network = reply->network->networks[i];
        const char *const *labels = BH_LABELS("tenant", network->tenant);
        GAUGE("network_ready", "Whether every host that is up serves the tenant's network.",
              network->ready);
    }
}
