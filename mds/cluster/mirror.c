/* What the families of this MDS ask of the realm, answered from its latest orders. */
#include "mds/cluster/mirror.h"

#include "mds/realm/grant.h"

#define DEAD_MAX_CHUNKS 16384

static int compare_ids(const void *first, const void *second, void *unused G_GNUC_UNUSED)
{
    uint64_t a = *(const uint64_t *)first;
    uint64_t b = *(const uint64_t *)second;
    return (a > b) - (a < b);
}

static void free_family(void *pointer)
{
    struct bh_mirrored_family *entry = pointer;
    g_bytes_unref(entry->policy);
    g_free(entry->volumes);
    g_free(entry);
}

static void free_set(void *pointer)
{
    struct bh_mirrored_set *set = pointer;
    g_bytes_unref(set->packed_map);
    bh__storage_map__free_unpacked(set->map, NULL);
    g_strfreev(set->nodes);
    g_free(set);
}

static void free_dead(void *dead)
{
    bh__dead_chunk__free_unpacked(dead, NULL);
}

struct bh_mirror *bh_mirror_new(struct bh_cluster *cluster)
{
    struct bh_mirror *mirror = g_new0(struct bh_mirror, 1);
    mirror->cluster = cluster;
    g_mutex_init(&mirror->lock);
    g_cond_init(&mirror->wake);
    mirror->families = g_tree_new_full(compare_ids, NULL, NULL, free_family);
    mirror->sets = g_hash_table_new_full(g_int_hash, g_int_equal, NULL, free_set);
    mirror->dead = g_ptr_array_new_with_free_func(free_dead);
    mirror->sweeps = g_hash_table_new(NULL, NULL);
    mirror->untidy = g_hash_table_new(NULL, NULL);
    return mirror;
}

void bh_mirror_start(struct bh_mirror *mirror)
{
    mirror->thread = g_thread_new("bh-mirror", bh_mirror_run, mirror);
}

void bh_mirror_stop(struct bh_mirror *mirror)
{
    g_mutex_lock(&mirror->lock);
    mirror->hurried = true;
    g_cond_signal(&mirror->wake);
    if (mirror->channel)
        bh_channel_shutdown(mirror->channel);
    g_mutex_unlock(&mirror->lock);
    g_clear_pointer(&mirror->thread, g_thread_join);
}

void bh_mirror_free(struct bh_mirror *mirror)
{
    g_tree_unref(mirror->families);
    g_hash_table_unref(mirror->sets);
    g_ptr_array_unref(mirror->dead);
    g_hash_table_unref(mirror->sweeps);
    g_hash_table_unref(mirror->untidy);
    g_cond_clear(&mirror->wake);
    g_mutex_clear(&mirror->lock);
    g_free(mirror);
}

static struct bh_mirrored_set *set_of(const struct bh_mirror *mirror, uint64_t family)
{
    uint32_t id = (uint32_t)(family >> 32);
    return g_hash_table_lookup(mirror->sets, &id);
}

void bh_mirror_track(struct bh_mirror *mirror, uint64_t family, bool tracked)
{
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&mirror->lock);
    if (!tracked) {
        g_tree_remove(mirror->families, &family);
        return;
    }
    struct bh_mirrored_family *entry = g_new0(struct bh_mirrored_family, 1);
    entry->family = family;
    g_tree_replace(mirror->families, &entry->family, entry);
}

void bh_mirror_lend(struct bh_mirror *mirror, uint64_t family, struct bh_loan *loan)
{
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&mirror->lock);
    struct bh_mirrored_family *entry = g_tree_lookup(mirror->families, &family);
    entry->offered = loan;
    struct bh_mirrored_set *set = set_of(mirror, family);
    if (!set) {
        set = g_new0(struct bh_mirrored_set, 1);
        set->id = (uint32_t)(family >> 32);
        g_hash_table_insert(mirror->sets, &set->id, set);
    }
    set->users++;
    mirror->hurried = true;
    g_cond_signal(&mirror->wake);
}

void bh_mirror_recall(struct bh_mirror *mirror, uint64_t family)
{
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&mirror->lock);
    struct bh_mirrored_family *entry = g_tree_lookup(mirror->families, &family);
    if (entry->offered)
        bh_loan_return(g_steal_pointer(&entry->offered));
    else
        bh_families_give_back(mirror->cluster->families, family);
    entry->served = false;
    /* The set stays, since the family may use it until it has closed. */
    set_of(mirror, family)->users--;
}

bool bh_cluster_serves(struct bh_cluster *cluster, uint64_t family)
{
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&cluster->mirror->lock);
    const struct bh_mirrored_family *entry = g_tree_lookup(cluster->mirror->families, &family);
    return entry && entry->served;
}

int bh_cluster_may_ask(struct bh_cluster *cluster, const char *node_name,
                       ProtobufCBinaryData realm_id, uint64_t family, struct bh_error *error)
{
    struct bh_mirror *mirror = cluster->mirror;
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&mirror->lock);
    const struct bh_mirrored_set *set = set_of(mirror, family);
    if (realm_id.len != sizeof mirror->realm ||
        memcmp(realm_id.data, mirror->realm, realm_id.len) != 0)
        return bh_fail(error, -EXDEV,
                       "the targets of node %s belong to another realm: check the MDS's address",
                       node_name);
    if (!set || !set->nodes || !g_strv_contains((const char *const *)set->nodes, node_name))
        return bh_fail(error, -EACCES,
                       "family %" PRIu64 " is not in a StorageSet of node %s: keep its shards",
                       family, node_name);
    return 0;
}

/* A family is served only once its StorageSet is here, with a map. */

static void mint(void *context, uint64_t family, uint32_t volume, uint64_t client, bool read_only,
                 uint32_t network, uint8_t token[32], uint8_t secret[32])
{
    struct bh_mirror *mirror = context;
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&mirror->lock);
    const struct bh_mirrored_set *set = set_of(mirror, family);
    bh_grant_mint(family, volume, client, read_only, network, set->key_generation, set->key, token,
                  secret);
}

static uint8_t *map(void *context, uint64_t family, uint64_t known_epoch, size_t *length)
{
    struct bh_mirror *mirror = context;
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&mirror->lock);
    const struct bh_mirrored_set *set = set_of(mirror, family);
    if (set->map->epoch == known_epoch)
        return NULL;
    return g_bytes_unref_to_data(g_bytes_ref(set->packed_map), length);
}

static void space(void *context, uint64_t family, Bh__Usage *usage)
{
    struct bh_mirror *mirror = context;
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&mirror->lock);
    const struct bh_mirrored_set *set = set_of(mirror, family);
    usage->capacity_bytes = set->capacity_bytes;
    usage->free_bytes = set->free_bytes;
}

static bool placed(void *context, uint64_t family, const Bh__Chunk *chunk)
{
    struct bh_mirror *mirror = context;
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&mirror->lock);
    const Bh__StorageMap *current = set_of(mirror, family)->map;
    return bh_grant_fits(chunk, current->n_groups, current->data_shards, current->parity_shards);
}

static void chunk_died(void *context, uint64_t family, const Bh__Chunk *chunk)
{
    struct bh_mirror *mirror = context;
    Bh__DeadChunk dead = BH__DEAD_CHUNK__INIT;
    dead.family = family;
    dead.chunk = (Bh__Chunk *)chunk;
    g_autofree uint8_t *packed = g_malloc(bh__dead_chunk__get_packed_size(&dead));
    size_t length = bh__dead_chunk__pack(&dead, packed);
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&mirror->lock);
    if (mirror->dead->len < DEAD_MAX_CHUNKS)
        g_ptr_array_add(mirror->dead, bh__dead_chunk__unpack(NULL, length, packed));
    else
        g_hash_table_add(mirror->sweeps, GSIZE_TO_POINTER(family));
}

static void sweep(void *context, uint64_t family)
{
    struct bh_mirror *mirror = context;
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&mirror->lock);
    g_hash_table_add(mirror->sweeps, GSIZE_TO_POINTER(family));
}

static void untidy(void *context, uint64_t family)
{
    struct bh_mirror *mirror = context;
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&mirror->lock);
    g_hash_table_add(mirror->untidy, GSIZE_TO_POINTER(family));
}

static uint8_t *policy(void *context, uint64_t family, uint64_t known_serial, size_t *length)
{
    struct bh_mirror *mirror = context;
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&mirror->lock);
    const struct bh_mirrored_family *entry = g_tree_lookup(mirror->families, &family);
    if (!entry || !entry->policy || entry->policy_serial == known_serial)
        return NULL;
    return g_bytes_unref_to_data(g_bytes_ref(entry->policy), length);
}

static Bh__Quota quota(void *context, uint64_t family)
{
    struct bh_mirror *mirror = context;
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&mirror->lock);
    const struct bh_mirrored_family *entry = g_tree_lookup(mirror->families, &family);
    return entry ? entry->quota : (Bh__Quota)BH__QUOTA__INIT;
}

static void charge(void *context, uint64_t family, uint64_t bytes, uint64_t inodes)
{
    struct bh_mirror *mirror = context;
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&mirror->lock);
    struct bh_mirrored_family *entry = g_tree_lookup(mirror->families, &family);
    if (entry) {
        entry->charged_bytes = bytes;
        entry->charged_inodes = inodes;
    }
}

struct bh_realm_link bh_cluster_link(struct bh_cluster *cluster)
{
    return (struct bh_realm_link){.realm = cluster->mirror,
                                  .mint = mint,
                                  .map = map,
                                  .space = space,
                                  .placed = placed,
                                  .chunk_died = chunk_died,
                                  .sweep = sweep,
                                  .policy = policy,
                                  .quota = quota,
                                  .charge = charge,
                                  .untidy = untidy};
}
