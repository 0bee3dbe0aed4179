/* What the log says about a control request. Only fields that are named here get into it. */
#include "mds/audit/event.h"

#include <inttypes.h>
#include <string.h>

#define ADMIN(name) BH__ADMIN_REQUEST__VERB__##name
#define MEMBER(name) BH__MEMBER_REQUEST__VERB__##name
#define UPKEEP(name) BH__UPKEEP_REQUEST__VERB__##name
#define SET(field, text) bh_audit_event_set(&event->field, (text), BH_AUDIT_NAME_BYTES)

/* Such as node.add for NODE_ADD, for g_free. */
static char *verb_action(const ProtobufCEnumDescriptor *verbs, int verb, const char *prefix)
{
    const ProtobufCEnumValue *value = protobuf_c_enum_descriptor_get_value(verbs, verb);
    g_autofree char *name = g_ascii_strdown(value ? value->name : "unknown", -1);
    char *gap = strchr(name, '_');
    if (gap && !prefix[0])
        *gap = '.';
    return g_strconcat(prefix, name, NULL);
}

static void add_number(Bh__AuditEvent *event, const char *key, uint64_t value)
{
    if (value)
        bh_audit_event_detail(event, "%s=%" PRIu64, key, value);
}

static void add_text(Bh__AuditEvent *event, const char *key, const char *value)
{
    if (value[0])
        bh_audit_event_detail(event, "%s=%.1024s", key, value);
}

static void add_flag(Bh__AuditEvent *event, const char *key, bool value, bool even_if_false)
{
    if (value || even_if_false)
        bh_audit_event_detail(event, "%s=%s", key, value ? "true" : "false");
}

static void add_list(Bh__AuditEvent *event, const char *key, char **values, size_t count)
{
    g_autoptr(GString) list = g_string_new("");
    for (size_t i = 0; i < count && list->len < BH_AUDIT_DETAILS_BYTES; i++)
        g_string_append_printf(list, "%s%.*s", i ? "," : "", BH_AUDIT_NAME_BYTES, values[i]);
    if (count)
        bh_audit_event_detail(event, "%s=%s", key, list->str);
}

/* A PKCS#11 URI can carry a PIN, and a refused request is recorded too. */
static void add_key_reference(Bh__AuditEvent *event, const char *reference)
{
    g_autofree char *lower = g_ascii_strdown(reference, -1);
    add_text(event, "key_reference", strstr(lower, "pin-value") ? "(holds a PIN)" : reference);
}

static void add_network(Bh__AuditEvent *event, const Bh__Network *network)
{
    if (!network)
        return;
    add_number(event, "vlan", network->vlan);
    add_text(event, "subnet", network->subnet);
    add_text(event, "servers", network->servers);
}

static bool changes(const Bh__AdminRequest *request, const char *field)
{
    for (size_t i = 0; i < request->n_changes; i++) {
        if (strcmp(request->changes[i], field) == 0)
            return true;
    }
    return false;
}

static void add_setting(Bh__AuditEvent *event, const Bh__AdminRequest *request, const char *key,
                        uint64_t value)
{
    if (value || changes(request, key))
        bh_audit_event_detail(event, "%s=%" PRIu64, key, value);
}

static void add_policy_details(Bh__AuditEvent *event, const Bh__AdminRequest *request)
{
    g_autoptr(GString) rules = g_string_new("");
    for (size_t i = 0; i < request->n_schedule && rules->len < BH_AUDIT_NAME_BYTES; i++)
        g_string_append_printf(rules, "%s%" PRIu64 "s:%" PRIu32, i ? "," : "",
                               request->schedule[i]->every_sec, request->schedule[i]->keep);
    if (rules->len || changes(request, "schedule"))
        add_text(event, "schedule", rules->len ? rules->str : "none");
    add_setting(event, request, "abandon_after_sec", request->abandon_after_sec);
    add_setting(event, request, "reclaim_after_sec", request->reclaim_after_sec);
    add_number(event, "retention_sec", request->retention_sec);
}

static void add_qos_details(Bh__AuditEvent *event, const Bh__AdminRequest *request)
{
    add_setting(event, request, "max_bandwidth", request->max_bandwidth);
    add_setting(event, request, "min_bandwidth", request->min_bandwidth);
    add_setting(event, request, "max_iops", request->max_iops);
    add_setting(event, request, "min_iops", request->min_iops);
    add_setting(event, request, "max_metadata_ops", request->max_metadata_ops);
    add_setting(event, request, "min_metadata_ops", request->min_metadata_ops);
    add_setting(event, request, "weight", request->weight);
    add_setting(event, request, "default_max_bandwidth", request->default_max_bandwidth);
    add_setting(event, request, "default_max_iops", request->default_max_iops);
    add_setting(event, request, "default_max_metadata_ops", request->default_max_metadata_ops);
}

static void add_step_details(Bh__AuditEvent *event, const Bh__AdminRequest *request)
{
    if (request->verb == ADMIN(CLONE_BEGIN))
        bh_audit_event_detail(event, "origin=%.64s/%.64s@%.64s",
                              *request->origin_tenant ? request->origin_tenant : request->tenant,
                              request->origin_volume, request->origin_snapshot);
    add_flag(event, "with_snapshots", request->with_snapshots, false);
    add_number(event, "unused_since_sec", (uint64_t)request->unused_since_sec);
    add_number(event, "snapshots_left", request->snapshots);
    add_number(event, "abandoned_sec", (uint64_t)request->abandoned_sec);
}

static void add_volume_details(Bh__AuditEvent *event, const Bh__AdminRequest *request)
{
    add_text(event, "storageset", request->storageset);
    const ProtobufCEnumValue *cipher =
        protobuf_c_enum_descriptor_get_value(&bh__cipher__descriptor, (int)request->cipher);
    if (cipher && (request->verb == ADMIN(VOLUME_CREATE) || request->verb == ADMIN(VOLUME_ONBOARD)))
        add_text(event, "cipher", cipher->name);
    add_key_reference(event, request->key_reference);
    add_setting(event, request, "quota_bytes", request->quota_bytes);
    add_setting(event, request, "quota_inodes", request->quota_inodes);
    add_flag(event, "protect", request->protect, changes(request, "protect"));
    add_flag(event, "audit_opens", request->audit_opens, changes(request, "audit_opens"));
    add_number(event, "root_uid", request->root_uid);
    add_number(event, "root_gid", request->root_gid);
    add_text(event, "root_mode", request->root_mode);
    if (request->credential) {
        add_number(event, "credential", request->credential->id);
        add_text(event, "label", request->credential->label);
        add_flag(event, "root_squash", request->credential->root_squash, false);
        add_flag(event, "read_only", request->credential->read_only, false);
        add_number(event, "life_sec", request->credential->life_sec);
    }
    add_network(event, request->network);
}

static void add_fleet_details(Bh__AuditEvent *event, const Bh__AdminRequest *request)
{
    add_number(event, "data_shards", request->data_shards);
    add_number(event, "parity_shards", request->parity_shards);
    add_text(event, "rack", request->rack);
    add_number(event, "target", request->target);
    add_flag(event, "force", request->force, false);
    add_flag(event, "on", request->on, request->verb == ADMIN(NODE_MAINTENANCE));
    add_number(event, "expires_sec", request->expires_sec);
    add_list(event, "settings", request->settings, request->n_settings);
    add_list(event, "nodes", request->nodes, request->n_nodes);
}

/* By its name, so that a new verb is recorded unless it is plainly a read. */
static bool is_read(const char *action)
{
    return g_str_equal(action, "status") || g_str_has_suffix(action, ".list") ||
           g_str_has_suffix(action, ".check") || g_str_has_suffix(action, ".identify");
}

/* For g_free. A job's first and last steps share its name: one is `asked`, the other `done`. */
static char *admin_action(const Bh__AdminRequest *request)
{
    switch (request->verb) {
    case ADMIN(CLONE_BEGIN):
    case ADMIN(CLONE_FINISH):
        return g_strdup("volume.clone");
    case ADMIN(CLONE_CANCEL):
        return g_strdup("volume.cancel_clone");
    case ADMIN(DELETE_BEGIN):
    case ADMIN(DELETE_FINISH):
        return g_strdup("volume.delete");
    case ADMIN(DELETE_CANCEL):
        /* The janitor says on each visit how many snapshots a deleted volume has. */
        return g_strdup(request->on && request->snapshots ? "volume.check"
                                                          : "volume.cancel_delete");
    case ADMIN(VOLUME_MARK):
        return g_strdup(request->abandoned_sec ? "volume.abandoned" : "volume.in_use");
    default:
        return verb_action(&bh__admin_request__verb__descriptor, (int)request->verb, "");
    }
}

static Bh__AuditEvent *for_admin(const Bh__Actor *actor, const Bh__AdminRequest *request,
                                 bool refused)
{
    g_autofree char *action = admin_action(request);
    if (is_read(action) && !refused)
        return NULL;
    Bh__AuditEvent *event = bh_audit_event_new(actor, action);
    event->asked = request->verb == ADMIN(CLONE_BEGIN) || request->verb == ADMIN(DELETE_BEGIN);
    bool of_volume = g_str_has_prefix(action, "volume.") || g_str_has_prefix(action, "credential.");
    if (request->verb == ADMIN(CREDENTIAL_RENEW) || request->verb == ADMIN(CREDENTIAL_IDENTIFY)) {
        SET(subject, request->name);
        event->family = bh_audit_actor_family(&(Bh__Actor){.name = request->name});
    } else if (of_volume || g_str_has_prefix(action, "tenant.")) {
        SET(tenant, request->tenant);
        SET(volume, of_volume ? request->name : "");
    } else {
        SET(subject, request->name);
    }
    if (request->public_key.len) {
        g_autofree char *digest = g_compute_checksum_for_data(
            G_CHECKSUM_SHA256, request->public_key.data, request->public_key.len);
        add_text(event, "public_key_sha256", digest);
    }
    if (request->verb != ADMIN(CREDENTIAL_RENEW)) { /* whose other fields anyone could fill */
        add_volume_details(event, request);
        add_policy_details(event, request);
        add_qos_details(event, request);
        add_step_details(event, request);
        add_fleet_details(event, request);
    }
    return event;
}

static Bh__AuditEvent *for_upkeep(const Bh__Actor *actor, const Bh__UpkeepRequest *request,
                                  bool refused)
{
    Bh__UpkeepRequest__Verb verb = request->verb;
    if (!refused && (verb == UPKEEP(LIST) || verb == UPKEEP(READ) || verb == UPKEEP(ASK) ||
                     verb == UPKEEP(KEEP)))
        return NULL;
    g_autofree char *action =
        verb_action(&bh__upkeep_request__verb__descriptor, (int)verb, "backup.");
    Bh__AuditEvent *event =
        bh_audit_event_new(actor, verb == UPKEEP(OPEN) ? "metadata.read" : action);
    event->family = request->family;
    if (request->backup)
        bh_audit_event_detail(event, "backup=%016" PRIx64, request->backup);
    add_text(event, "host", request->host);
    add_text(event, "path", request->path);
    add_number(event, "storageset", request->storageset);
    add_number(event, "moves", request->n_moves);
    return event;
}

static Bh__AuditEvent *for_cluster(const Bh__Actor *actor, const Bh__ClusterRequest *request,
                                   bool refused)
{
    if (!refused && request->verb == BH__CLUSTER_REQUEST__VERB__LIST)
        return NULL;
    g_autofree char *action =
        verb_action(&bh__cluster_request__verb__descriptor, (int)request->verb, "mds.");
    Bh__AuditEvent *event = bh_audit_event_new(actor, action);
    SET(subject, request->address);
    const ProtobufCEnumValue *state =
        protobuf_c_enum_descriptor_get_value(&bh__mds_state__descriptor, (int)request->state);
    if (state && request->verb == BH__CLUSTER_REQUEST__VERB__SET_STATE)
        add_text(event, "state", state->name);
    add_number(event, "members", request->member_count);
    return event;
}

static Bh__AuditEvent *for_other_refusal(const Bh__Request *request)
{
    const ProtobufCFieldDescriptor *body =
        protobuf_c_message_descriptor_get_field(&bh__request__descriptor, request->body_case);
    g_autofree char *action = g_strconcat("request.", body ? body->name : "unknown", NULL);
    return bh_audit_event_new(request->actor, action);
}

static Bh__AuditEvent *for_network(const Bh__Actor *actor, const Bh__NetworkRequest *request)
{
    bool creates = request->verb == BH__NETWORK_REQUEST__VERB__CREATE;
    if (!creates && request->verb != BH__NETWORK_REQUEST__VERB__DELETE)
        return NULL;
    Bh__AuditEvent *event =
        bh_audit_event_new(actor, creates ? "network.create" : "network.delete");
    SET(tenant, request->tenant);
    add_network(event, request->network);
    return event;
}

Bh__AuditEvent *bh_audit_event_for_members(const Bh__Actor *actor, const Bh__MemberRequest *request)
{
    static const char *const actions[] = {
        [MEMBER(LIST)] = "snapshot.list",
        [MEMBER(SNAPSHOT)] = "snapshot.create",
        [MEMBER(DELETE_SNAPSHOT)] = "snapshot.delete",
        [MEMBER(CLONE)] = "volume.clone",
        [MEMBER(ROLL_BACK)] = "volume.rollback",
        [MEMBER(DELETE_VOLUME)] = "volume.delete",
        [MEMBER(CLOSE)] = "volume.erase",
    };
    bool known = (size_t)request->verb < G_N_ELEMENTS(actions);
    Bh__AuditEvent *event =
        bh_audit_event_new(actor, known ? actions[request->verb] : "request.members");
    SET(subject, request->name);
    add_flag(event, "scheduled", request->scheduled, false);
    add_flag(event, "with_snapshots", request->with_snapshots, false);
    return event;
}

Bh__AuditEvent *bh_audit_event_for(const Bh__Request *request, bool refused)
{
    Bh__AuditEvent *event;
    switch (request->body_case) {
    case BH__REQUEST__BODY_ADMIN:
        return for_admin(request->actor, request->admin, refused);
    case BH__REQUEST__BODY_UPKEEP:
        return for_upkeep(request->actor, request->upkeep, refused);
    case BH__REQUEST__BODY_CLUSTER:
        return for_cluster(request->actor, request->cluster, refused);
    case BH__REQUEST__BODY_NETWORK:
        return refused ? for_other_refusal(request) : for_network(request->actor, request->network);
    case BH__REQUEST__BODY_STORE_KEY:
        return bh_audit_event_new(request->actor, "volume.store_key");
    case BH__REQUEST__BODY_EVICT_CLIENT:
        event = bh_audit_event_new(request->actor, "client.evict");
        add_number(event, "client", request->evict_client->client);
        return event;
    case BH__REQUEST__BODY_ATTACH:
        if (!refused)
            return NULL;
        event = bh_audit_event_new(request->actor, "volume.attach");
        bh_audit_event_detail(event, "wanted=%.64s/%.64s", request->attach->tenant,
                              request->attach->volume);
        return event;
    default:
        return refused ? for_other_refusal(request) : NULL;
    }
}
