/* A realm with real stores and families and a clock set by hand, for one test program each. */
#pragma once

#include "mds/realm/model.h"
#include "tests/unit/mds/support_site.h"

#include <stdio.h>
#include <sys/stat.h>

#define GIB (1ULL << 30)
#define NODES 4
#define VERB(name) BH__ADMIN_REQUEST__VERB__##name
/* Fields of the request follow the verb. */
#define ADMIN(what, ...) admin(&(struct fields){.verb = VERB(what), __VA_ARGS__})

struct fields {
    Bh__AdminRequest__Verb verb;
    char *tenant, *name, *set, *key, *after, *token;
    char *nodes[NODES + 1];
    char *rack, *setting, *join_id, *label, *change;
    uint64_t target, credential;
    bool force, on, protect, root_squash;
    uint32_t k, m, expires_sec;
    uint64_t quota_bytes;
    Bh__Cipher cipher;
    char *origin_tenant, *origin, *snapshot;
    struct bh_volume_ids ids;
    bool with_snapshots;
    uint32_t snapshots, others; /* as a family would answer */
    uint64_t retention_sec;
};

static struct bh_realm *realm;
static struct bh_realm_link view;
static struct bh_families *families;
static GPtrArray *arena;
static ProtobufCBinaryData public_key;
static Bh__AdminReply reply;
static Bh__NodeReport report_template = BH__NODE_REPORT__INIT;
static Bh__NodeOrders orders;
static struct bh_error error;
/* For each reported target. */
static int drives_from = -1; /* the node that formatted it, if another */
static uint64_t damaged_shards;
static bool unsettled;

static inline int admin(struct fields *fields)
{
    Bh__AdminRequest request = BH__ADMIN_REQUEST__INIT;
    request.verb = fields->verb;
    request.tenant = fields->tenant ?: "";
    request.name = fields->name ?: "";
    request.storageset = fields->set ?: "";
    request.key_reference = fields->key ?: "";
    request.after = fields->after ?: "";
    request.request_token = (ProtobufCBinaryData){fields->token ? 16 : 0, (void *)fields->token};
    request.nodes = fields->nodes;
    request.n_nodes = g_strv_length(fields->nodes);
    request.data_shards = fields->k;
    request.parity_shards = fields->m;
    request.quota_bytes = fields->quota_bytes;
    request.cipher = fields->cipher;
    request.rack = fields->rack ?: "";
    request.settings = &fields->setting;
    request.n_settings = fields->setting != NULL;
    request.join_id = fields->join_id ?: "";
    request.expires_sec = fields->expires_sec;
    request.target = fields->target;
    request.force = fields->force;
    request.on = fields->on;
    request.public_key = public_key;
    request.protect = fields->protect;
    request.origin_tenant = fields->origin_tenant ?: "";
    request.origin_volume = fields->origin ?: "";
    request.origin_snapshot = fields->snapshot ?: "";
    request.family = fields->ids.family;
    request.volume_id = fields->ids.volume;
    request.with_snapshots = fields->with_snapshots;
    request.snapshots = fields->snapshots;
    request.others = fields->others;
    request.retention_sec = fields->retention_sec;
    request.changes = &fields->change;
    request.n_changes = fields->change != NULL;
    Bh__Credential credential = BH__CREDENTIAL__INIT;
    credential.id = fields->credential;
    credential.label = fields->label ?: "";
    credential.root_squash = fields->root_squash;
    request.credential = &credential;
    bh__admin_reply__init(&reply);
    return bh_realm_admin(realm, &request, arena, &reply, &error);
}

/* Each letter of `drives` is a target. Its two cases are different targets at one path. */
static inline int report_as(int node, uint64_t connection, const char *address, const char *drives,
                            const char *bound_to)
{
    Bh__TargetReport *targets[8];
    Bh__NodeReport report = report_template;
    report.address = (char *)address;
    report.realm = (ProtobufCBinaryData){bound_to ? 16 : 0, (void *)bound_to};
    report.targets = targets;
    for (; *drives; drives++) {
        Bh__TargetReport *target = bh_arena_message(arena, &bh__target_report__descriptor);
        target->uuid = (ProtobufCBinaryData){16, bh_arena_take(arena, 16, 1)};
        target->uuid.data[0] = *drives;
        target->uuid.data[1] = drives_from < 0 ? node : drives_from;
        target->damaged_shards = damaged_shards;
        target->unsettled = unsettled;
        target->path = bh_arena_take(arena, 2, 1);
        target->path[0] = g_ascii_tolower(*drives);
        target->capacity_bytes = 10 * GIB;
        target->free_bytes = 8 * GIB;
        targets[report.n_targets++] = target;
    }
    bh__node_orders__init(&orders);
    char name[] = {'n', (char)('0' + node), 0};
    return bh_realm_report(realm, name, connection, &report, arena, &orders, &error);
}

static inline void report(int node, const char *drives)
{
    ck_assert_int_eq(report_as(node, node + 1, "127.0.0.1:1", drives, NULL), 0);
}

static inline Bh__StorageMap *map_of(uint64_t family)
{
    size_t length;
    g_autofree uint8_t *packed = view.map(realm, family, 0, &length);
    return bh__storage_map__unpack(NULL, length, packed);
}

static inline uint64_t epoch_of(uint64_t family)
{
    Bh__StorageMap *map = map_of(family);
    uint64_t epoch = map->epoch;
    bh__storage_map__free_unpacked(map, NULL);
    return epoch;
}

static inline int may_ask(const char *node, uint64_t family)
{
    bool deleted;
    int status = bh_realm_may_ask(realm, node, realm->header->id, family, &deleted, NULL);
    return status < 0 ? status : deleted;
}

static inline uint64_t create_volume(char *name)
{
    ck_assert_int_eq(ADMIN(VOLUME_CREATE, .tenant = "t", .name = name, .set = "s", .key = name), 0);
    return reply.volumes[0]->family;
}

static inline struct bh_volume_ids ids_of(const char *name)
{
    return bh_realm_find_volume(realm, "t", name);
}

/* The realm's two steps, as if the family had said between them that nothing of it is left. */
static inline int delete_volume_as(char *name, char *token)
{
    int status = ADMIN(DELETE_BEGIN, .tenant = "t", .name = name, .token = token);
    if (status < 0 || !reply.n_volumes)
        return status;
    return ADMIN(DELETE_FINISH, .tenant = "t", .name = name, .token = token, .ids = ids_of(name));
}

static inline int delete_volume(char *name)
{
    return delete_volume_as(name, NULL);
}

static inline void start(void)
{
    ck_assert_int_eq(bh_realm_open("realm", true, bh_site_authority, &realm, &error), 0);
    view = bh_realm_link(realm);
    struct bh_families_options options = {"families", 1, 10000, 60000, NULL};
    ck_assert_int_eq(bh_families_start(&options, &view, &families, &error), 0);
    ck_assert_int_eq(bh_realm_load_families(realm, families, &error), 0);
    bh_realm_advance(realm, 1000);
}

static inline void stop(void)
{
    bh_families_stop(families);
    bh_realm_close(realm);
}

/* StorageSet s is 2+1 on n0 to n2. n3 has never reported. */
static inline void set_up(void)
{
    bh_site_enter();
    ck_assert_int_eq(mkdir("families", 0700), 0);
    arena = g_ptr_array_new_with_free_func(g_free);
    struct bh_key_pair *pair = bh_key_pair_new();
    public_key.data = bh_key_pair_public(pair, &public_key.len);
    g_ptr_array_add(arena, public_key.data);
    bh_key_pair_free(pair);
    start();
    for (int i = 0; i < NODES; i++) {
        ck_assert_int_eq(ADMIN(NODE_ADD, .name = (char[]){'n', '0' + i, 0}), 0);
        if (i < 3)
            report(i, "a");
    }
    ck_assert_int_eq(
        ADMIN(STORAGESET_CREATE, .name = "s", .k = 2, .m = 1, .nodes = {"n2", "n0", "n1"}), 0);
    ck_assert_str_eq(reply.warning, "");
    ck_assert_int_eq(ADMIN(TENANT_CREATE, .tenant = "t"), 0);
}

static inline void tear_down(void)
{
    stop();
    g_ptr_array_unref(arena);
    bh_site_leave();
}

static inline Bh__StorageSetStatus *status_of_set(void)
{
    ck_assert_int_eq(ADMIN(STORAGESET_LIST, .name = "s"), 0);
    return reply.storagesets[0];
}
