/*
 * The realm in memory, for the files of this directory only.
 *
 * The realm's thread is the only writer. It holds `lock` to change what other threads read, and
 * reads without it. A record changes only by way of the store (records.c), so no other thread sees
 * what a crash could undo.
 */
#pragma once

#include "common/greeting.h"
#include "common/qos/flow.h"
#include "mds/realm/realm.h"
#include "mds/realm/repair.h"
#include "mds/replica/loan.h"
#include "proto/realm_record.pb-c.h"

#include <pthread.h>

#define BH_REALM_VERSION 1
#define BH_REALM_ID_BYTES 16
#define BH_TARGET_UUID_BYTES 16
#define BH_RECEIPT_SLOTS 1024
#define BH_RECEIPT_BYTES 32

#define BH_REALM_MAX_NODES 4096
#define BH_REALM_MAX_STORAGESETS 128
#define BH_REALM_MAX_TENANTS 65536
#define BH_REALM_MAX_VOLUMES 65536
#define BH_REALM_MAX_QOS_VOLUMES 16384
#define BH_STORAGESET_MAX_NODES 256
#define BH_NODE_MAX_TARGETS 256 /* lost ones included */
#define BH_NODE_MAX_HINTS 16384
#define BH_NODE_MAX_UNTIDY 256
#define BH_RACK_MAX_BYTES 63
#define BH_JOIN_ID_DIGITS 32
#define BH_VOLUME_MAX_CREDENTIALS 256
#define BH_FAMILY_MAX_CREDENTIALS 4096
#define BH_TENANT_MAX_VOLUMES 1024 /* and so of a family */
#define BH_FIRST_VOLUME 1
#define BH_VOLUME_MAX_KEY_REFERENCES 256

struct bh_hint {
    uint64_t family;
    uint64_t chunk;
};

struct bh_node {
    Bh__NodeRecord *record;
    struct bh_target *targets; /* one for each of the record's */
    uint64_t connection;       /* of its last report; 0 while it is down */
    bool awaited;              /* no word since the MDS started, and too early to call it down */
    uint64_t heard_ms;
    uint64_t down_ms;   /* when this MDS took it down */
    uint64_t shrunk_ms; /* when a target of its last came to hold less */
    /* As last reported. */
    uint32_t tcp_connections;
    uint32_t rdma_connections;
    int64_t clock_ahead_ms;
    char release[BH_RELEASE_MAX_BYTES + 1];
    /* Any thread changes these three, under the lock. */
    GArray *hints;  /* of struct bh_hint */
    GArray *untidy; /* of uint64_t: families that have compaction jobs */
    uint64_t sweep_token;
};

struct bh_target {
    const Bh__TargetRecord *record;
    struct bh_node *node;
    /* As last reported. The realm's thread alone reads them. */
    uint64_t capacity_bytes;
    uint64_t free_bytes;
    uint64_t used_bytes;
    uint64_t reserve_bytes;
    uint64_t scrubbed_bytes;
    int64_t scrubbed_sec;
    uint64_t mended_shards;
    uint64_t damaged_shards;
    uint64_t scrubbed_token;
    bool unsettled;
};

/* What this MDS has heard of a StorageSet's rebuilds since it last had none. */
struct bh_progress {
    GHashTable *reports; /* by position in `slots` */
    uint64_t started_ms;
    uint64_t moved_bytes; /* since then */
    uint64_t finished_bytes;
    uint32_t finished_slots;
};

struct bh_storageset {
    Bh__StorageSetRecord *record;
    uint32_t volume_count;
    /* To its volumes together; never more than its throughput. */
    uint64_t guaranteed[BH_RESOURCES];
    GHashTable *slot_counts; /* from a target's id to how many slots name it, former ones too */
    /* The realm's thread alone reads these. */
    uint64_t tended_ms;
    uint64_t drained_ms; /* since when no slot has named a leaving node; 0 while one does */
    bool calm;           /* there is nothing to plan until something changes */
    uint64_t hold_ms;    /* nothing is planned before this */
    bool crammed;        /* it needs more groups than it may have */
    struct bh_repair_outcome outcome;
    struct bh_progress progress;
    /* What bh_storageset_refresh works out. */
    GArray *weights; /* of uint32_t, by group */
    GBytes *map;     /* packed */
    uint64_t epoch;
    uint64_t capacity_bytes;
    uint64_t free_bytes;
};

struct bh_tenant {
    Bh__TenantRecord *record;
    uint32_t volume_count;
    uint64_t policy_serial;
    uint64_t live_key; /* names it in the live view, as a later tenant of its name must not; or 0 */
    uint64_t charged_bytes, charged_inodes; /* any thread changes these, under the lock */
};

/* A family, which has at least one volume. */
struct bh_ledger {
    uint64_t family;
    Bh__FamilyRecord *record;
    GPtrArray *volumes; /* of Bh__VolumeRecord, by id; the realm's tree owns them */
    struct bh_tenant *tenant;
    uint64_t policy_serial;
    uint64_t charged_bytes, charged_inodes; /* likewise */
};

struct bh_realm {
    const struct bh_authority *authority;
    struct bh_families *families;
    struct bh_store_pool *pool;
    struct bh_store *store;
    struct bh_loan *loan; /* of the store; NULL on an MDS that runs alone */
    GArray *change;       /* what bh_records_commit will apply */
    uint64_t now_ms;
    uint64_t expiry_ms; /* no node falls silent before this */
    uint8_t receipts[BH_RECEIPT_SLOTS][BH_RECEIPT_BYTES];

    pthread_mutex_t lock;
    Bh__RealmRecord *header;
    /* These own their values, and are ordered by name. */
    GTree *nodes;
    GTree *storagesets;
    GTree *tenants;
    GTree *volumes; /* "TENANT/NAME" to Bh__VolumeRecord */
    /* Keyed by a pointer to the id. */
    GHashTable *nodes_by_id;
    GHashTable *targets_by_id;
    GHashTable *storagesets_by_id; /* 32 bits; the others have 64 */
    GHashTable *ledgers;           /* it owns its values */
    GHashTable *tombstones;
    uint32_t last_policy;
    uint32_t qos_volumes;     /* for which bh_volume_has_qos holds */
    uint32_t qos_changes;     /* rises with whatever the stations' limits follow from */
    struct bh_broker *broker; /* NULL until it is needed */

    size_t open_offices;
    /* Each belongs to its office. */
    struct bh_audit_log *audit;
    struct bh_access *access;
    struct bh_networks *networks;
    struct bh_erasures *erasures;
    struct bh_metering *metering;
    struct bh_live *live;
};

static inline uint32_t bh_storageset_width(const Bh__StorageSetRecord *set)
{
    return set->data_shards + set->parity_shards;
}

static inline size_t bh_storageset_groups(const Bh__StorageSetRecord *set)
{
    uint32_t width = bh_storageset_width(set);
    bh_assert(width != 0);
    return set->n_slots / width;
}

static inline bool bh_target_usable(const Bh__TargetRecord *target)
{
    return !target->lost && !target->failed && !target->given_up;
}

static inline bool bh_target_up(const struct bh_target *target)
{
    return target->node->connection && bh_target_usable(target->record);
}

static inline bool bh_id_given_out(uint64_t id, uint64_t last)
{
    return id >= 1 && id <= last;
}

/* As admins see it. */
static inline Bh__VolumeState bh_volume_state(const Bh__VolumeRecord *volume)
{
    return volume->deletion ? BH__VOLUME_STATE__DELETING : volume->state;
}

/* Takes NULL. */
static inline bool bh_volume_has_qos(const Bh__VolumeRecord *volume)
{
    return volume && (volume->qos || volume->allowance);
}

/* Empty if it has none. */
static inline char *bh_node_rack(const Bh__NodeRecord *node)
{
    return node->reported_rack[0] ? node->reported_rack : node->rack;
}

/* Of the map that the next change brings. */
static inline uint64_t bh_storageset_next_epoch(const struct bh_realm *realm,
                                                const struct bh_storageset *set)
{
    return MAX(set->epoch, (uint64_t)realm->header->starts << 32) + 1;
}

/* Zeroed memory that lives as long as the arena. */
static inline void *bh_arena_take(GPtrArray *arena, size_t count, size_t size)
{
    void *memory = g_malloc0_n(count ? count : 1, size);
    g_ptr_array_add(arena, memory);
    return memory;
}

/* Hands the arena a string from g_malloc. */
static inline char *bh_arena_keep(GPtrArray *arena, char *text)
{
    g_ptr_array_add(arena, text);
    return text;
}

/* An initialised message, likewise. */
static inline void *bh_arena_message(GPtrArray *arena, const ProtobufCMessageDescriptor *type)
{
    void *message = bh_arena_take(arena, 1, type->sizeof_message);
    protobuf_c_message_init(type, message);
    return message;
}

/* model.c */

struct bh_realm *bh_model_new(void);
void bh_model_free(struct bh_realm *realm);
/* Takes over an unpacked record. False if it is malformed or contradicts the model. */
bool bh_model_put(struct bh_realm *realm, ProtobufCMessage *record);
/* Removes the node, StorageSet, tenant, family or volume that the record names. Nothing uses it. */
void bh_model_remove(struct bh_realm *realm, const ProtobufCMessage *record);

/* These give NULL for what does not exist. */
struct bh_node *bh_model_node(const struct bh_realm *realm, uint64_t id);
struct bh_target *bh_model_target(const struct bh_realm *realm, uint64_t id);
struct bh_storageset *bh_model_storageset_of(const struct bh_realm *realm, uint64_t family);
bool bh_model_is_member(const Bh__StorageSetRecord *set, uint64_t node);
bool bh_model_is_leaving(const Bh__StorageSetRecord *set, uint64_t node);
/* Whether bh_model_put would take it, names apart. */
bool bh_model_storageset_valid(const struct bh_realm *realm, const Bh__StorageSetRecord *record);
/* How many slots name the target or the node's targets, in `set` or, for NULL, in all. */
uint32_t bh_model_target_slots(const struct bh_realm *realm, const struct bh_storageset *set,
                               uint64_t target);
uint32_t bh_model_node_slots(const struct bh_realm *realm, const struct bh_storageset *set,
                             const struct bh_node *node);
/* As reported by the working targets that the StorageSet's slots name. */
uint64_t bh_model_damaged_shards(const struct bh_realm *realm, const struct bh_storageset *set);
/* A copy whose targets can be edited too, with their latest figures. */
Bh__NodeRecord *bh_model_edit_node(const struct bh_node *node, GPtrArray *arena);
/* The StorageSets that have this node, by name. Free the array only. */
GPtrArray *bh_model_storagesets_with(const struct bh_realm *realm, uint64_t node);

/* model_volumes.c: these too give NULL for what does not exist, and take NULL. */

struct bh_ledger *bh_model_ledger(const struct bh_realm *realm, uint64_t family);
Bh__VolumeRecord *bh_model_volume(const struct bh_realm *realm, const char *tenant,
                                  const char *name);
Bh__VolumeRecord *bh_ledger_volume(const struct bh_ledger *ledger, uint64_t id);
Bh__Credential *bh_volume_credential(const Bh__VolumeRecord *volume, uint64_t id);
/* The volume that has this credential, which is not revoked. */
Bh__VolumeRecord *bh_model_volume_opened_by(const struct bh_realm *realm,
                                            struct bh_mount_name name);

/* The most that the volume, or for NULL a new one, can be guaranteed beside the others. */
uint64_t bh_storageset_room(const struct bh_storageset *set, enum bh_resource resource,
                            const Bh__VolumeRecord *volume);
size_t bh_ledger_credential_count(const struct bh_ledger *ledger);
bool bh_model_has_empty_family(const struct bh_realm *realm);

/* For model.c. */
bool bh_model_put_family(struct bh_realm *realm, Bh__FamilyRecord *record);
bool bh_model_put_volume(struct bh_realm *realm, Bh__VolumeRecord *record);
void bh_model_remove_volume(struct bh_realm *realm, const Bh__VolumeRecord *record);
void bh_model_remove_family(struct bh_realm *realm, uint64_t family);
void bh_ledger_free(void *pointer);

/* records.c: a change is some puts and deletes, which copy their records, and then a commit. */

void bh_records_put(struct bh_realm *realm, const ProtobufCMessage *record);
void bh_records_delete(struct bh_realm *realm, const ProtobufCMessage *record);
/* Fails if the store has stopped. */
int bh_records_check(const struct bh_realm *realm, struct bh_error *error);
/* Makes the change durable, then applies it to the model, which frees the records it replaces. */
int bh_records_commit(struct bh_realm *realm, struct bh_error *error);

/* draft.c: a StorageSet's record, opened for editing. It is good until the next commit. */

struct bh_draft {
    Bh__StorageSetRecord record; /* its slots, fences and rebuilds are stale: edit those below */
    GArray *slots;               /* of struct bh_repair_slot */
    GArray *fences;              /* of uint64_t, by group */
    GPtrArray *arena;
};

struct bh_draft *bh_draft_new(const Bh__StorageSetRecord *record);
void bh_draft_free(struct bh_draft *draft);
typedef struct bh_draft bh_draft_t;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(bh_draft_t, bh_draft_free)
/* Makes the node a member that stays. False if there would be too many. */
bool bh_draft_add_node(struct bh_draft *draft, uint64_t node);
void bh_draft_mark_leaving(struct bh_draft *draft, uint64_t node);
void bh_draft_drop_node(struct bh_draft *draft, uint64_t node);
/* The record with all edits, for bh_records_put. */
const Bh__StorageSetRecord *bh_draft_record(struct bh_draft *draft);
/* For the planner, which edits the draft through it. `targets` is from bh_storageset_survey. */
struct bh_repair_set bh_draft_repair_set(struct bh_draft *draft, const GArray *targets);

/* storageset.c */

/* Its nodes' targets as struct bh_repair_target, those of a domain adjacent. */
GArray *bh_storageset_survey(const struct bh_realm *realm, const Bh__StorageSetRecord *set);
/* Of the targets that work and stay. */
uint32_t bh_storageset_domains(const struct bh_realm *realm, const GArray *targets);

/* Works out the weights, the space and the map again. The epoch rises if the map differs. */
void bh_storageset_refresh(struct bh_realm *realm, struct bh_storageset *set);
/* Adds any groups that its targets need. False if that would make too many. */
bool bh_storageset_extend(const struct bh_realm *realm, struct bh_draft *draft, bool with_gone);

/* tend.c */

/* Assigns slots, forms groups and lets drained members go, as far as is due; then refreshes. */
int bh_storageset_tend(struct bh_realm *realm, struct bh_storageset *set, struct bh_error *error);
/* Records the rebuilds that the node has finished. Returns 1 if there were any. */
int bh_storageset_take_rebuilds(struct bh_realm *realm, struct bh_storageset *set,
                                const struct bh_node *node, const Bh__NodeReport *report,
                                struct bh_error *error);

/* progress.c */

/* Takes a report on the rebuild at that position, which is known to be the current one. */
void bh_progress_note(const struct bh_realm *realm, struct bh_storageset *set, uint32_t position,
                      const Bh__RebuildReport *report);
void bh_progress_reset(struct bh_progress *progress);
/* Fills in the rebuilds' figures and the obstacle. */
void bh_progress_describe(const struct bh_realm *realm, const struct bh_storageset *set,
                          GPtrArray *arena, Bh__StorageSetStatus *status);

/* verdict.c */

/* Whether the node, or only `target` of it unless that is NULL, may be stopped now. */
Bh__Verdict *bh_verdict_on_stopping(const struct bh_realm *realm, const struct bh_node *node,
                                    const struct bh_target *target, GPtrArray *arena);

/* orders.c */

void bh_orders_fill(struct bh_realm *realm, struct bh_node *node, const Bh__NodeReport *report,
                    GPtrArray *arena, Bh__NodeOrders *orders);

/* nodes.c */

struct bh_target *bh_node_find_target(const struct bh_node *node, ProtobufCBinaryData uuid);

/* policy.c: each with the lock, unless it only reads and is on the realm's thread. */

/* Takes a tenant's or a ledger's policy_serial. */
void bh_policy_touch(struct bh_realm *realm, uint64_t *serial);
uint64_t bh_policy_serial(const struct bh_realm *realm, uint64_t family);
/* These three are as in struct bh_realm_link. The last two always need the lock. */
uint8_t *bh_policy_pack(const struct bh_realm *realm, uint64_t family, uint64_t known_serial,
                        size_t *length);
Bh__Quota bh_policy_quota(const struct bh_realm *realm, uint64_t family);
void bh_policy_charge(struct bh_realm *realm, uint64_t family, uint64_t bytes, uint64_t inodes);

/* export.c */

/* It names the first volume, whether or not that is left. */
Bh__VolumeInfo bh_export_family(const struct bh_realm *realm, const Bh__FamilyRecord *family);

/* link.c */

/* bh_realm_link.sweep; `context` is the realm. */
void bh_link_sweep(void *context, uint64_t family);

/* describe.c: each adds to the reply what the request names, or a page of everything. */

struct bh_admin_call {
    struct bh_realm *realm;
    const Bh__AdminRequest *request;
    GPtrArray *arena;
    Bh__AdminReply *reply;
    struct bh_error *error;
    Bh__RealmRecord header; /* stored with a change, which takes its ids from here */
};

int bh_describe_status(struct bh_admin_call *call);
int bh_describe_nodes(struct bh_admin_call *call);
int bh_describe_storagesets(struct bh_admin_call *call);
int bh_describe_tenants(struct bh_admin_call *call);
int bh_describe_volumes(struct bh_admin_call *call);

/* The value under `name` in `tree`; or NULL, with the error set for -ENOENT. */
void *bh_admin_find(struct bh_admin_call *call, GTree *tree, const char *noun, const char *name);
