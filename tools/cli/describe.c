#include "tools/cli/describe.h"

#include "tools/cli/spelling.h"

#include <glib.h>
#include <inttypes.h>
#include <string.h>

json_t *bh_describe_text(const char *text)
{
    g_autofree char *valid = g_utf8_make_valid(text, -1);
    return json_string(valid);
}

const char *bh_text_of(const json_t *object, const char *key)
{
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}

uint64_t bh_number_of(const json_t *object, const char *key)
{
    return json_integer_value(json_object_get(object, key));
}

static void put_text(json_t *object, const char *key, const char *text)
{
    json_object_set_new(object, key, bh_describe_text(text));
}

static void put_number(json_t *object, const char *key, uint64_t number)
{
    json_object_set_new(object, key, json_integer((json_int_t)MIN(number, INT64_MAX)));
}

static void put_enum(json_t *object, const char *key, const ProtobufCEnumDescriptor *type,
                     int value)
{
    const ProtobufCEnumValue *known = protobuf_c_enum_descriptor_get_value(type, value);
    g_autofree char *name = g_ascii_strdown(known ? known->name : "unknown", -1);
    put_text(object, key, name);
}

static json_t *array_at(json_t *object, const char *key)
{
    if (!json_object_get(object, key))
        json_object_set_new(object, key, json_array());
    return json_object_get(object, key);
}

static void put_names(json_t *object, const char *key, char *const *names, size_t count)
{
    json_t *array = array_at(object, key);
    for (size_t i = 0; i < count; i++)
        json_array_append_new(array, bh_describe_text(names[i]));
}

static void put_optional(json_t *object, const char *key, const char *text)
{
    json_object_set_new(object, key, text && *text ? bh_describe_text(text) : json_null());
}

/* Null for 0. */
static void put_date(json_t *object, const char *key, int64_t unix_sec)
{
    g_autoptr(GDateTime) time = unix_sec ? g_date_time_new_from_unix_utc(unix_sec) : NULL;
    g_autofree char *date = time ? g_date_time_format_iso8601(time) : NULL;
    put_optional(object, key, date);
}

static json_t *describe_target(const char *node, const Bh__TargetStatus *target)
{
    json_t *object = json_object();
    put_number(object, "id", target->id);
    put_text(object, "node", node);
    put_text(object, "path", target->path);
    put_enum(object, "state", &bh__target_status__state__descriptor, target->state);
    put_enum(object, "duty", &bh__duty__descriptor, target->duty);
    put_number(object, "slots", target->slots);
    put_number(object, "capacity_bytes", target->capacity_bytes);
    put_number(object, "free_bytes", target->free_bytes);
    put_number(object, "used_bytes", target->used_bytes);
    put_date(object, "last_scrub", target->scrubbed_sec);
    json_object_set_new(object, "scrub_pending", json_boolean(target->scrub_pending));
    put_number(object, "scrubbed_bytes", target->scrubbed_bytes);
    put_number(object, "mended_shards", target->mended_shards);
    put_number(object, "damaged_shards", target->damaged_shards);
    return object;
}

static json_t *describe_node(const Bh__NodeStatus *node)
{
    json_t *object = json_object();
    put_text(object, "name", node->name);
    put_number(object, "id", node->id);
    put_text(object, "state", node->up ? "up" : "down");
    put_enum(object, "duty", &bh__duty__descriptor, node->duty);
    put_optional(object, "rack", node->rack);
    put_text(object, "address", node->address);
    put_optional(object, "rdma_addresses", node->rdma_addresses);
    put_number(object, "tcp_connections", node->tcp_connections);
    put_number(object, "rdma_connections", node->rdma_connections);
    if (!*node->rdma_addresses)
        json_object_set_new(object, "rdma_connections", json_null());
    json_object_set_new(object, "clock_ahead_ms", json_integer(node->clock_ahead_ms));
    put_names(object, "storagesets", node->storagesets, node->n_storagesets);

    uint64_t used_bytes = 0;
    uint64_t free_bytes = 0;
    uint64_t targets_up = 0;
    json_t *targets = array_at(object, "targets");
    for (size_t i = 0; i < node->n_targets; i++) {
        const Bh__TargetStatus *target = node->targets[i];
        json_array_append_new(targets, describe_target(node->name, target));
        if (target->state != BH__TARGET_STATUS__STATE__UP)
            continue;
        targets_up++;
        used_bytes += target->used_bytes;
        free_bytes += target->free_bytes;
    }
    put_number(object, "targets_up", targets_up);
    put_number(object, "used_bytes", used_bytes);
    put_number(object, "free_bytes", free_bytes);
    return object;
}

static json_t *describe_storageset(const Bh__StorageSetStatus *set)
{
    json_t *object = json_object();
    put_text(object, "name", set->name);
    put_number(object, "id", set->id);
    put_enum(object, "state", &bh__storage_set_status__state__descriptor, set->state);
    json_object_set_new(object, "ec", json_sprintf("%u+%u", set->data_shards, set->parity_shards));
    put_names(object, "nodes", set->nodes, set->n_nodes);
    put_names(object, "leaving_nodes", set->leaving_nodes, set->n_leaving_nodes);
    put_number(object, "groups", set->groups);
    put_number(object, "lost_targets", set->lost_targets);
    put_number(object, "capacity_bytes", set->capacity_bytes);
    put_number(object, "free_bytes", set->free_bytes);
    put_number(object, "volumes", set->volumes);
    put_number(object, "rebuilding_slots", set->rebuilding_slots);
    put_number(object, "waiting_slots", set->waiting_slots);
    put_number(object, "rebuilt_bytes", set->rebuilt_bytes);
    put_number(object, "rebuild_total_bytes", set->rebuild_total_bytes);
    put_number(object, "rebuild_left_sec", set->rebuild_left_sec);
    if (set->rebuild_left_sec == 0)
        json_object_set_new(object, "rebuild_left_sec", json_null());
    put_optional(object, "obstacle", set->obstacle);
    put_number(object, "unsettled_targets", set->unsettled_targets);
    put_number(object, "damaged_shards", set->damaged_shards);
    put_date(object, "last_scrub", set->scrubbed_sec);
    put_number(object, "grace_sec", set->grace_sec);
    put_number(object, "rebuilds_per_target", set->rebuilds_per_target);
    put_number(object, "spare_targets", set->spare_targets);
    return object;
}

static json_t *describe_tenant(const Bh__TenantStatus *tenant)
{
    json_t *object = json_object();
    put_text(object, "name", tenant->name);
    put_number(object, "volumes", tenant->volumes);
    return object;
}

static json_t *describe_volume(const Bh__VolumeStatus *volume)
{
    json_t *object = json_object();
    g_autofree char *name = g_strconcat(volume->tenant, "/", volume->name, NULL);
    put_text(object, "name", name);
    put_text(object, "tenant", volume->tenant);
    put_text(object, "state", *volume->failure ? "stopped" : "running");
    json_object_set_new(object, "cause",
                        *volume->failure ? bh_describe_text(volume->failure) : json_null());
    put_number(object, "family", volume->family);
    put_text(object, "storageset", volume->storageset);
    put_text(object, "cipher", bh_spelling_cipher_name(volume->cipher));
    put_text(object, "key_reference", volume->key_reference);
    put_number(object, "quota_bytes", volume->quota_bytes);
    if (volume->quota_bytes == 0)
        json_object_set_new(object, "quota_bytes", json_null());
    put_number(object, "used_bytes", volume->used_bytes);
    put_number(object, "inodes", volume->inodes);
    put_number(object, "clients", volume->clients);
    put_date(object, "created", volume->created_sec);
    return object;
}

void bh_describe_reply(const Bh__AdminReply *reply, json_t *report)
{
    g_autoptr(GString) realm = g_string_new(NULL);
    for (size_t i = 0; i < reply->realm.len; i++)
        g_string_append_printf(realm, "%02x", reply->realm.data[i]);
    put_text(report, "realm", realm->str);
    if (*reply->mds_fault)
        put_text(report, "mds_fault", reply->mds_fault);

    if (reply->settling)
        json_object_set_new(report, "settling", json_true());
    if (reply->verdict) {
        json_object_set_new(report, "safe", json_boolean(reply->verdict->safe));
        put_text(report, "reason", reply->verdict->reason);
    }

    json_t *rows = array_at(report, "storagesets");
    for (size_t i = 0; i < reply->n_storagesets; i++)
        json_array_append_new(rows, describe_storageset(reply->storagesets[i]));
    rows = array_at(report, "nodes");
    for (size_t i = 0; i < reply->n_nodes; i++)
        json_array_append_new(rows, describe_node(reply->nodes[i]));
    rows = array_at(report, "tenants");
    for (size_t i = 0; i < reply->n_tenants; i++)
        json_array_append_new(rows, describe_tenant(reply->tenants[i]));
    rows = array_at(report, "volumes");
    for (size_t i = 0; i < reply->n_volumes; i++)
        json_array_append_new(rows, describe_volume(reply->volumes[i]));
}

static json_t *describe_lock(const Bh__Lock *lock)
{
    json_t *object = json_object();
    put_number(object, "inode", lock->ino);
    put_text(object, "kind", lock->flock ? "flock" : "record");
    put_text(object, "type", lock->type == BH__LOCK__TYPE__SOLE ? "write" : "read");
    put_number(object, "start", lock->start);
    put_number(object, "last", lock->last);
    if (lock->last >= INT64_MAX)
        json_object_set_new(object, "last", json_null());
    put_number(object, "pid", lock->pid);
    return object;
}

void bh_describe_mds(const Bh__ClusterReply *reply, json_t *report)
{
    json_t *rows = array_at(report, "mds");
    for (size_t i = 0; i < reply->n_members; i++) {
        const Bh__MdsStatus *member = reply->members[i];
        json_t *object = json_object();
        put_text(object, "address", member->address);
        put_text(object, "state", member->up ? "up" : "down");
        put_enum(object, "duty", &bh__mds_state__descriptor, member->state);
        const char *duty = bh_text_of(object, "duty");
        if (g_str_has_prefix(duty, "mds_"))
            put_text(object, "duty", duty + strlen("mds_"));
        put_number(object, "primaries", member->primaries);
        put_number(object, "copies", member->copies);
        json_array_append_new(rows, object);
    }
    put_number(report, "short_families", reply->short_families);
    put_optional(report, "etcd_fault", reply->etcd_fault);
}

json_t *bh_describe_client(const char *volume, const Bh__ClientInfo *client)
{
    json_t *object = json_object();
    /* As text, since many JSON readers round integers above 2^53. */
    json_object_set_new(object, "id", json_sprintf("%" PRIu64, client->id));
    put_text(object, "volume", volume);
    put_text(object, "host", client->host);
    put_text(object, "mount_point", client->mount_point);
    put_number(object, "pid", client->pid);
    json_object_set_new(object, "read_only", json_boolean(client->read_only));
    json_object_set_new(object, "connected", json_boolean(client->connected));
    put_number(object, "silent_ms", client->silent_ms);
    put_number(object, "lease_count", client->lease_count);
    put_number(object, "lock_count", client->lock_count);
    put_number(object, "request_count", client->request_count);
    put_number(object, "recall_count", client->recall_count);
    json_t *locks = array_at(object, "locks");
    for (size_t i = 0; i < client->n_locks; i++)
        json_array_append_new(locks, describe_lock(client->locks[i]));
    return object;
}
