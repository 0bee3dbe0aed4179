/*
 * The realm in memory, for the files of this directory only.
 *
 * The realm's thread is the only writer. It holds `lock` to change what other threads read, and
 * reads without it. A record changes only by way of the store (records.c), so no other thread sees
 * what a crash could undo.
 */
#pragma once

#include "mds/realm/realm.h"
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
#define BH_STORAGESET_MAX_NODES 256
#define BH_NODE_MAX_TARGETS 256 /* lost ones included */
#define BH_NODE_MAX_HINTS 16384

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
    /* Any thread changes these two, under the lock. */
    GArray *hints; /* of struct bh_hint */
    uint64_t sweep_token;
};

struct bh_target {
    const Bh__TargetRecord *record;
    struct bh_node *node;
    /* As last reported. The realm's thread alone reads them. */
    uint64_t capacity_bytes;
    uint64_t free_bytes;
    uint64_t used_bytes;
};

struct bh_storageset {
    Bh__StorageSetRecord *record;
    uint32_t volume_count;
    /* What bh_storageset_refresh works out. */
    uint64_t refreshed_ms;
    GArray *weights; /* of uint32_t, by group */
    GBytes *map;     /* packed */
    uint64_t epoch;
    uint64_t capacity_bytes;
    uint64_t free_bytes;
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
    GTree *tenants; /* to a count of volumes, as uint32_t * */
    GTree *volumes; /* "TENANT/NAME" to Bh__VolumeRecord */
    /* Keyed by a pointer to the id. */
    GHashTable *nodes_by_id;
    GHashTable *targets_by_id;
    GHashTable *storagesets_by_id; /* 32 bits; the others have 64 */
    GHashTable *volumes_by_family;
    GHashTable *tombstones;
};

static inline uint32_t bh_storageset_width(const Bh__StorageSetRecord *set)
{
    return set->data_shards + set->parity_shards;
}

static inline size_t bh_storageset_groups(const Bh__StorageSetRecord *set)
{
    return set->n_slots / bh_storageset_width(set);
}

static inline bool bh_target_usable(const Bh__TargetRecord *target)
{
    return !target->lost && !target->failed;
}

/* Zeroed memory that lives as long as the arena. */
static inline void *bh_arena_take(GPtrArray *arena, size_t count, size_t size)
{
    void *memory = g_malloc0_n(count ? count : 1, size);
    g_ptr_array_add(arena, memory);
    return memory;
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
/* Removes the node, StorageSet, tenant or volume that the record names, which nothing uses. */
void bh_model_remove(struct bh_realm *realm, const ProtobufCMessage *record);

/* These give NULL for what does not exist. */
struct bh_node *bh_model_node(const struct bh_realm *realm, uint64_t id);
struct bh_target *bh_model_target(const struct bh_realm *realm, uint64_t id);
struct bh_storageset *bh_model_storageset_of(const struct bh_realm *realm, uint64_t family);
Bh__VolumeRecord *bh_model_volume(const struct bh_realm *realm, const char *tenant,
                                  const char *name);
bool bh_model_is_member(const Bh__StorageSetRecord *set, uint64_t node);
/* The StorageSets that have this node, by name. Free the array only. */
GPtrArray *bh_model_storagesets_with(const struct bh_realm *realm, uint64_t node);

/* records.c: a change is some puts and deletes, which copy their records, and then a commit. */

void bh_records_put(struct bh_realm *realm, const ProtobufCMessage *record);
void bh_records_delete(struct bh_realm *realm, const ProtobufCMessage *record);
/* Fails if the store has stopped. */
int bh_records_check(const struct bh_realm *realm, struct bh_error *error);
/* Makes the change durable, then applies it to the model, which frees the records it replaces. */
int bh_records_commit(struct bh_realm *realm, struct bh_error *error);

/* storageset.c */

/* Works out the weights, the space and the map again. The epoch rises if the map differs. */
void bh_storageset_refresh(struct bh_realm *realm, struct bh_storageset *set);
/* All of the record's slots, then those of any groups that its targets need; NULL for too many. */
GArray *bh_storageset_plan(const struct bh_realm *realm, const Bh__StorageSetRecord *set);

/* export.c */

Bh__VolumeInfo bh_export_volume(const struct bh_realm *realm, const Bh__VolumeRecord *volume);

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
/* Likewise, the volume that the request names. */
Bh__VolumeRecord *bh_admin_find_volume(struct bh_admin_call *call);
