/* The mirror's thread: it reports to the realm's primary, even if that is this MDS. */
#include "common/beat.h"
#include "mds/cluster/mirror.h"
#include "mds/cluster/shard.h"
#include "mds/family/arena.h"

#define REPORT_MS 250
#define SPARE_REPORT_MS 1000 /* with nothing to serve, it only has deletions to learn of */
#define HURRIED_MS 20
#define REPORT_FAMILIES 1024 /* of those that wait to be served, and again of all in turn */
#define REPORT_VOLUMES 8192  /* exceeded by one family at most */
#define HURRIED_REPORTS 250

static void add_family(struct bh_arena *arena, Bh__MdsReport *report,
                       const struct bh_mirrored_family *entry)
{
    Bh__FamilyReport family = BH__FAMILY_REPORT__INIT;
    family.family = entry->family;
    family.wants_volume = entry->offered != NULL;
    family.served = entry->served;
    family.charged_bytes = entry->charged_bytes;
    family.charged_inodes = entry->charged_inodes;
    family.policy_serial = entry->policy_serial;
    for (size_t i = 0; entry->served && i < entry->volume_count; i++) {
        Bh__VolumeReport volume = BH__VOLUME_REPORT__INIT;
        volume.volume = entry->volumes[i];
        BH_ARENA_APPEND(arena, &family, volumes, BH_ARENA_CLONE(arena, volume));
    }
    BH_ARENA_APPEND(arena, report, families, BH_ARENA_CLONE(arena, family));
}

/* Returns whether any waits to be served. */
static bool list_families(struct bh_mirror *mirror, struct bh_arena *arena, Bh__MdsReport *report)
{
    for (GTreeNode *at = g_tree_node_first(mirror->families);
         at && report->n_families < REPORT_FAMILIES; at = g_tree_node_next(at)) {
        const struct bh_mirrored_family *entry = g_tree_node_value(at);
        if (entry->offered)
            add_family(arena, report, entry);
    }
    bool waiting = report->n_families > 0;
    GTreeNode *at = g_tree_lower_bound(mirror->families, &mirror->next_family);
    size_t volumes = 0;
    for (int count = 0; at && count < REPORT_FAMILIES && volumes < REPORT_VOLUMES;
         count++, at = g_tree_node_next(at)) {
        const struct bh_mirrored_family *entry = g_tree_node_value(at);
        volumes += entry->volume_count;
        if (!entry->offered)
            add_family(arena, report, entry);
    }
    mirror->next_family = at ? *(const uint64_t *)g_tree_node_key(at) : 0;
    return waiting;
}

/* Empties the set. */
static uint64_t *take_families(GHashTable *set, struct bh_arena *arena, size_t *count)
{
    uint64_t *families = bh_arena_allocate(arena, sizeof(uint64_t) * (g_hash_table_size(set) + 1));
    GHashTableIter items;
    g_hash_table_iter_init(&items, set);
    for (void *family; g_hash_table_iter_next(&items, &family, NULL);)
        families[(*count)++] = GPOINTER_TO_SIZE(family);
    g_hash_table_remove_all(set);
    return families;
}

static void add_figures(struct bh_families *families, struct bh_arena *arena,
                        Bh__FamilyReport *family)
{
    struct bh_family_stats stats = bh_families_local_stats(families, family->family);
    family->used_bytes = stats.used_bytes;
    family->inodes = stats.inodes;
    family->clients = stats.clients;
    family->failure = bh_arena_text(arena, stats.failure.text);
    family->compacting = stats.compacting;
    family->compacted_bytes = stats.compacted_bytes;
    for (size_t i = 0; i < family->n_volumes; i++) {
        Bh__VolumeReport *volume = family->volumes[i];
        struct bh_volume_stats own =
            bh_families_local_volume_stats(families, family->family, volume->volume);
        volume->used_bytes = own.used_bytes;
        volume->own_bytes = own.own_bytes;
        volume->inodes = own.inodes;
        volume->clients = own.clients;
        volume->snapshots = own.snapshots;
        volume->last_used_sec = own.last_used_sec;
        volume->retained_until_sec = own.retained_until_sec;
    }
}

/* The report borrows the dead chunks and the sweeps, which stay until it has been answered. */
static bool fill_report(struct bh_mirror *mirror, struct bh_arena *arena, Bh__MdsReport *report)
{
    g_mutex_lock(&mirror->lock);
    bool waiting = list_families(mirror, arena, report);
    GHashTableIter items;
    g_hash_table_iter_init(&items, mirror->sets);
    for (void *value; g_hash_table_iter_next(&items, NULL, &value);) {
        const struct bh_mirrored_set *set = value;
        Bh__KnownMap known = BH__KNOWN_MAP__INIT;
        known.storageset = set->id;
        known.epoch = set->map ? set->map->epoch : 0;
        if (set->users)
            BH_ARENA_APPEND(arena, report, maps, BH_ARENA_CLONE(arena, known));
    }
    for (guint i = 0; i < mirror->dead->len; i++)
        BH_ARENA_APPEND(arena, report, dead, mirror->dead->pdata[i]);
    report->sweep = take_families(mirror->sweeps, arena, &report->n_sweep);
    report->untidy = take_families(mirror->untidy, arena, &report->n_untidy);
    g_mutex_unlock(&mirror->lock);

    for (size_t i = 0; i < report->n_families; i++) {
        if (report->families[i]->served)
            add_figures(mirror->cluster->families, arena, report->families[i]);
    }
    return waiting;
}

/* Returns whether its map is now current. */
static bool take_set(struct bh_mirror *mirror, const Bh__StorageSetView *view)
{
    struct bh_mirrored_set *set = g_hash_table_lookup(mirror->sets, &view->id);
    if (!set || view->key.len != sizeof set->key)
        return false;
    set->key_generation = view->key_generation;
    memcpy(set->key, view->key.data, sizeof set->key);
    set->capacity_bytes = view->capacity_bytes;
    set->free_bytes = view->free_bytes;
    Bh__StorageMap *map =
        view->map.len ? bh__storage_map__unpack(NULL, view->map.len, view->map.data) : NULL;
    if (map) {
        bh__storage_map__free_unpacked(set->map, NULL);
        set->map = map;
        g_bytes_unref(set->packed_map);
        set->packed_map = g_bytes_new(view->map.data, view->map.len);
        g_strfreev(set->nodes);
        set->nodes = g_new0(char *, view->n_nodes + 1);
        for (size_t i = 0; i < view->n_nodes; i++)
            set->nodes[i] = g_strdup(view->nodes[i]);
    }
    return set->map && set->map->epoch == view->epoch;
}

static void take_policy(struct bh_mirrored_family *entry, const Bh__FamilyOrders *orders)
{
    Bh__Policy *policy = bh__policy__unpack(NULL, orders->policy.len, orders->policy.data);
    if (!policy)
        return;
    g_bytes_unref(entry->policy);
    entry->policy = g_bytes_new(orders->policy.data, orders->policy.len);
    entry->policy_serial = orders->policy_serial;
    entry->volumes = g_renew(uint64_t, entry->volumes, policy->n_volumes);
    entry->volume_count = policy->n_volumes;
    for (size_t i = 0; i < policy->n_volumes; i++)
        entry->volumes[i] = policy->volumes[i]->id;
    bh__policy__free_unpacked(policy, NULL);
}

static void take_orders(struct bh_mirror *mirror, Bh__MdsOrders *orders)
{
    struct bh_cluster *cluster = mirror->cluster;
    memcpy(mirror->realm, orders->realm.data, sizeof mirror->realm);
    bh_purges_obey(cluster, orders->erasures);
    g_autoptr(GHashTable) current = g_hash_table_new(NULL, NULL);
    for (size_t i = 0; i < orders->n_storagesets; i++) {
        if (take_set(mirror, orders->storagesets[i]))
            g_hash_table_add(current, GUINT_TO_POINTER(orders->storagesets[i]->id));
    }
    for (size_t i = 0; i < orders->n_families; i++) {
        Bh__FamilyOrders *family = orders->families[i];
        struct bh_mirrored_family *entry = g_tree_lookup(mirror->families, &family->family);
        if (!entry)
            continue;
        if (family->quota) {
            entry->quota = *family->quota;
            entry->quota.base = (ProtobufCMessage)PROTOBUF_C_MESSAGE_INIT(&bh__quota__descriptor);
        }
        if (family->policy.len)
            take_policy(entry, family);
        if (family->deleted || family->abandoned) {
            bh_shard_post(
                bh_shard_of(cluster, entry->family),
                (struct bh_task){.run = family->deleted ? bh_holding_delete : bh_holding_abandon,
                                 .family = entry->family});
        } else if (entry->offered && family->volume && family->volume->family == entry->family &&
                   entry->policy_serial == family->policy_serial &&
                   g_hash_table_contains(current, GUINT_TO_POINTER(entry->family >> 32))) {
            /* Not on an older map: clients may have written to any group that they knew. */
            bh_families_borrow(cluster->families, g_steal_pointer(&family->volume),
                               g_steal_pointer(&entry->offered));
            entry->served = true;
        }
    }
}

static void set_channel(struct bh_mirror *mirror, struct bh_channel *channel)
{
    g_mutex_lock(&mirror->lock);
    struct bh_channel *old = mirror->channel;
    mirror->channel = channel;
    g_mutex_unlock(&mirror->lock);
    if (old)
        bh_channel_free(old);
}

/* Gives up as soon as the realm has another primary. */
static int exchange(struct bh_mirror *mirror, uint64_t primary, Bh__MdsReport *report,
                    Bh__Reply **reply)
{
    Bh__Request request = BH__REQUEST__INIT;
    request.id = 1;
    request.body_case = BH__REQUEST__BODY_MDS_REPORT;
    request.mds_report = report;
    bh_channel_send(mirror->channel, &request);
    int result = -ETIMEDOUT;
    for (uint64_t until_ms = bh_now_ms() + BH_PEER_CALL_MS;
         result == -ETIMEDOUT && bh_now_ms() < until_ms && !mirror->cluster->stopping &&
         bh_rosters_get(mirror->cluster, BH_REALM_FAMILY).primary == primary;)
        result = bh_channel_receive(mirror->channel, 2 * HURRIED_MS, reply);
    return result;
}

/* Returns whether a family waits to be served. */
static bool report_once(struct bh_mirror *mirror, uint64_t *connected)
{
    uint64_t primary = bh_rosters_get(mirror->cluster, BH_REALM_FAMILY).primary;
    if (!mirror->channel || primary != *connected) {
        struct bh_channel *channel = NULL;
        g_autofree char *address = bh_cluster_locate(mirror->cluster, BH_REALM_FAMILY);
        if (address[0] || primary == mirror->cluster->self)
            bh_members_connect(mirror->cluster, primary, &channel, NULL);
        set_channel(mirror, channel);
        *connected = primary;
    }
    struct bh_arena arena = {0};
    Bh__MdsReport report = BH__MDS_REPORT__INIT;
    bool waiting = fill_report(mirror, &arena, &report);
    report.erasures = bh_purges_describe(mirror->cluster, &arena);
    Bh__Reply *reply = NULL;
    if (mirror->channel && exchange(mirror, primary, &report, &reply) != 0)
        set_channel(mirror, NULL);

    g_mutex_lock(&mirror->lock);
    if (reply && reply->mds_orders && reply->mds_orders->realm.len == sizeof mirror->realm) {
        take_orders(mirror, reply->mds_orders);
        g_ptr_array_remove_range(mirror->dead, 0, (guint)report.n_dead);
    } else {
        for (size_t i = 0; i < report.n_sweep; i++)
            g_hash_table_add(mirror->sweeps, GSIZE_TO_POINTER(report.sweep[i]));
    }
    g_mutex_unlock(&mirror->lock);
    bh__reply__free_unpacked(reply, NULL);
    bh_arena_clear(&arena);
    return waiting;
}

/* With the lock. */
static bool is_spare(const struct bh_mirror *mirror)
{
    GHashTableIter sets;
    g_hash_table_iter_init(&sets, mirror->sets);
    for (void *set; g_hash_table_iter_next(&sets, NULL, &set);) {
        if (((const struct bh_mirrored_set *)set)->users)
            return false;
    }
    return mirror->channel && !mirror->next_family && !mirror->dead->len &&
           !g_hash_table_size(mirror->sweeps);
}

void *bh_mirror_run(void *context)
{
    struct bh_mirror *mirror = context;
    uint64_t connected = 0;
    /* What a failed `volume create` left behind waits for ever, so the hurry has an end. */
    for (uint32_t hurry = 0; !mirror->cluster->stopping;) {
        bool waiting = report_once(mirror, &connected);
        hurry = waiting && hurry ? hurry - 1 : 0;
        g_mutex_lock(&mirror->lock);
        uint64_t period_ms = hurry ? HURRIED_MS : is_spare(mirror) ? SPARE_REPORT_MS : REPORT_MS;
        gint64 until_us = g_get_monotonic_time() +
                          bh_ms_until(bh_next_beat_ms(period_ms)) * G_TIME_SPAN_MILLISECOND;
        while (!mirror->hurried && g_cond_wait_until(&mirror->wake, &mirror->lock, until_us))
            continue;
        hurry = mirror->hurried ? HURRIED_REPORTS : hurry;
        mirror->hurried = false;
        g_mutex_unlock(&mirror->lock);
    }
    set_channel(mirror, NULL);
    return NULL;
}
