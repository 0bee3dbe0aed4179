#include "tools/cli/describe.h"

#include "tools/cli/spelling.h"

#include <glib.h>
#include <inttypes.h>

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

static json_t *describe_target(const Bh__TargetStatus *target)
{
    json_t *object = json_object();
    put_number(object, "id", target->id);
    put_text(object, "path", target->path);
    put_enum(object, "state", &bh__target_status__state__descriptor, target->state);
    put_number(object, "capacity_bytes", target->capacity_bytes);
    put_number(object, "free_bytes", target->free_bytes);
    put_number(object, "used_bytes", target->used_bytes);
    return object;
}

static json_t *describe_node(const Bh__NodeStatus *node)
{
    json_t *object = json_object();
    put_text(object, "name", node->name);
    put_number(object, "id", node->id);
    put_text(object, "state", node->up ? "up" : "down");
    put_text(object, "address", node->address);
    put_names(object, "storagesets", node->storagesets, node->n_storagesets);

    uint64_t used_bytes = 0;
    uint64_t free_bytes = 0;
    uint64_t targets_up = 0;
    json_t *targets = array_at(object, "targets");
    for (size_t i = 0; i < node->n_targets; i++) {
        const Bh__TargetStatus *target = node->targets[i];
        json_array_append_new(targets, describe_target(target));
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
    put_number(object, "groups", set->groups);
    put_number(object, "lost_targets", set->lost_targets);
    put_number(object, "capacity_bytes", set->capacity_bytes);
    put_number(object, "free_bytes", set->free_bytes);
    put_number(object, "volumes", set->volumes);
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
    g_autoptr(GDateTime) created = g_date_time_new_from_unix_utc(volume->created_sec);
    g_autofree char *date = created ? g_date_time_format_iso8601(created) : NULL;
    put_text(object, "created", date ? date : "");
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
