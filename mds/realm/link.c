/* What other threads ask of the realm. Each call holds the lock briefly. */
#include "mds/realm/model.h"

#include "mds/realm/grant.h"

#include <inttypes.h>
#include <string.h>

static void mint(void *context, uint64_t family, uint32_t volume, uint64_t client, bool read_only,
                 uint32_t network, uint8_t token[32], uint8_t secret[32])
{
    struct bh_realm *realm = context;
    pthread_mutex_lock(&realm->lock);
    const struct bh_storageset *set = bh_model_storageset_of(realm, family);
    bh_grant_mint(family, volume, client, read_only, network, set ? set->record->key_generation : 0,
                  set ? set->record->key.data : NULL, token, secret);
    pthread_mutex_unlock(&realm->lock);
}

static uint8_t *map(void *context, uint64_t family, uint64_t known_epoch, size_t *length)
{
    struct bh_realm *realm = context;
    pthread_mutex_lock(&realm->lock);
    const struct bh_storageset *set = bh_model_storageset_of(realm, family);
    GBytes *packed = set && set->map && set->epoch != known_epoch ? g_bytes_ref(set->map) : NULL;
    pthread_mutex_unlock(&realm->lock);
    return packed ? g_bytes_unref_to_data(packed, length) : NULL;
}

static void space(void *context, uint64_t family, Bh__Usage *usage)
{
    struct bh_realm *realm = context;
    pthread_mutex_lock(&realm->lock);
    const struct bh_storageset *set = bh_model_storageset_of(realm, family);
    usage->capacity_bytes = set ? set->capacity_bytes : 0;
    usage->free_bytes = set ? set->free_bytes : 0;
    pthread_mutex_unlock(&realm->lock);
}

/* The targets of the chunk's group, by slot; NULL unless the chunk fits it. */
static const uint64_t *group_of(const struct bh_realm *realm, uint64_t family,
                                const Bh__Chunk *chunk)
{
    const struct bh_storageset *found = bh_model_storageset_of(realm, family);
    if (!found)
        return NULL;
    const Bh__StorageSetRecord *set = found->record;
    if (!bh_grant_fits(chunk, bh_storageset_groups(set), set->data_shards, set->parity_shards))
        return NULL;
    return &set->slots[(size_t)(chunk->group - 1) * bh_storageset_width(set)];
}

static bool placed(void *context, uint64_t family, const Bh__Chunk *chunk)
{
    struct bh_realm *realm = context;
    pthread_mutex_lock(&realm->lock);
    bool fits = group_of(realm, family, chunk) != NULL;
    pthread_mutex_unlock(&realm->lock);
    return fits;
}

static void chunk_died(void *context, uint64_t family, const Bh__Chunk *chunk)
{
    struct bh_realm *realm = context;
    struct bh_hint hint = {family, chunk->id};
    pthread_mutex_lock(&realm->lock);
    const uint64_t *targets = group_of(realm, family, chunk);
    for (size_t shard = 0; targets && shard < chunk->slots.len; shard++) {
        struct bh_node *node = bh_model_target(realm, targets[chunk->slots.data[shard]])->node;
        if (node->hints->len < BH_NODE_MAX_HINTS)
            g_array_append_val(node->hints, hint);
        else
            node->sweep_token++;
    }
    pthread_mutex_unlock(&realm->lock);
}

void bh_link_sweep(void *context, uint64_t family)
{
    struct bh_realm *realm = context;
    pthread_mutex_lock(&realm->lock);
    const struct bh_storageset *set = bh_model_storageset_of(realm, family);
    for (size_t i = 0; set && i < set->record->n_nodes; i++)
        bh_model_node(realm, set->record->nodes[i])->sweep_token++;
    pthread_mutex_unlock(&realm->lock);
}

static void tell_untidy(struct bh_node *node, uint64_t family)
{
    for (guint i = 0; i < node->untidy->len; i++) {
        if (g_array_index(node->untidy, uint64_t, i) == family)
            return;
    }
    if (node->untidy->len < BH_NODE_MAX_UNTIDY)
        g_array_append_val(node->untidy, family);
}

static void untidy(void *context, uint64_t family)
{
    struct bh_realm *realm = context;
    pthread_mutex_lock(&realm->lock);
    const struct bh_storageset *set = bh_model_storageset_of(realm, family);
    for (size_t i = 0; set && i < set->record->n_nodes; i++)
        tell_untidy(bh_model_node(realm, set->record->nodes[i]), family);
    pthread_mutex_unlock(&realm->lock);
}

static uint8_t *policy(void *context, uint64_t family, uint64_t known_serial, size_t *length)
{
    struct bh_realm *realm = context;
    pthread_mutex_lock(&realm->lock);
    uint8_t *packed = bh_policy_pack(realm, family, known_serial, length);
    pthread_mutex_unlock(&realm->lock);
    return packed;
}

static Bh__Quota quota(void *context, uint64_t family)
{
    struct bh_realm *realm = context;
    pthread_mutex_lock(&realm->lock);
    Bh__Quota limits = bh_policy_quota(realm, family);
    pthread_mutex_unlock(&realm->lock);
    return limits;
}

static void charge(void *context, uint64_t family, uint64_t bytes, uint64_t inodes)
{
    struct bh_realm *realm = context;
    pthread_mutex_lock(&realm->lock);
    bh_policy_charge(realm, family, bytes, inodes);
    pthread_mutex_unlock(&realm->lock);
}

struct bh_realm_link bh_realm_link(struct bh_realm *realm)
{
    return (struct bh_realm_link){
        .realm = realm,
        .mint = mint,
        .map = map,
        .space = space,
        .placed = placed,
        .chunk_died = chunk_died,
        .sweep = bh_link_sweep,
        .policy = policy,
        .quota = quota,
        .charge = charge,
        .untidy = untidy,
    };
}

static struct bh_volume_ids ids_of(const Bh__VolumeRecord *volume)
{
    if (!volume)
        return (struct bh_volume_ids){0};
    return (struct bh_volume_ids){.family = volume->family,
                                  .volume = volume->volume,
                                  .cloning = volume->state == BH__VOLUME_STATE__CLONING};
}

struct bh_volume_ids bh_realm_find_volume(struct bh_realm *realm, const char *tenant,
                                          const char *name)
{
    pthread_mutex_lock(&realm->lock);
    struct bh_volume_ids ids = ids_of(bh_model_volume(realm, tenant, name));
    pthread_mutex_unlock(&realm->lock);
    return ids;
}

struct bh_volume_ids bh_realm_find_opened(struct bh_realm *realm, struct bh_mount_name name,
                                          bool *revoked)
{
    pthread_mutex_lock(&realm->lock);
    struct bh_volume_ids ids = ids_of(bh_model_volume_opened_by(realm, name));
    *revoked = !ids.family && bh_model_ledger(realm, name.family);
    pthread_mutex_unlock(&realm->lock);
    return ids;
}

int bh_realm_may_ask(struct bh_realm *realm, const char *node_name, ProtobufCBinaryData realm_id,
                     uint64_t family, bool *deleted, struct bh_error *error)
{
    pthread_mutex_lock(&realm->lock);
    const struct bh_node *node = g_tree_lookup(realm->nodes, node_name);
    const struct bh_storageset *set = bh_model_storageset_of(realm, family);
    bool ours = realm_id.len == realm->header->id.len &&
                memcmp(realm_id.data, realm->header->id.data, realm_id.len) == 0;
    bool up = node && node->connection;
    bool member = node && set && bh_model_is_member(set->record, node->record->id);
    bool live = bh_model_ledger(realm, family) != NULL;
    *deleted = g_hash_table_contains(realm->tombstones, &family);
    /* A deleted StorageSet has no members, but its nodes still have shards to drop. */
    bool orphaned = *deleted && !set;
    pthread_mutex_unlock(&realm->lock);

    /* Family ids repeat between realms, and so may node names. */
    if (!ours)
        return bh_fail(error, -EXDEV,
                       "the targets of node %s belong to another realm: check the MDS's address "
                       "and data directory",
                       node_name);
    if (!up)
        return bh_fail(error, -EAGAIN, "node %s is not up: it must report before it sweeps",
                       node_name);
    if (!member && !orphaned)
        return bh_fail(error, -EACCES,
                       "family %" PRIu64 " is not in a StorageSet of node %s: keep its shards",
                       family, node_name);
    if (!live && !*deleted)
        return bh_fail(error, -ENOENT, "the realm has no family %" PRIu64 ": keep its shards",
                       family);
    return 0;
}
