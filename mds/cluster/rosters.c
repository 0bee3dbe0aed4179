/* Reading and changing what etcd holds: PREFIX/mds/ID and PREFIX/family/ID. */
#include "common/beat.h"
#include "mds/cluster/shard.h"

#define POLL_MS 1000
#define HURRIED_POLL_MS 100

static char *key_of(const struct bh_cluster *cluster, const char *kind, uint64_t id)
{
    return g_strdup_printf("%s/%s/%016" PRIx64, cluster->prefix, kind, id);
}

static int list_kind(struct bh_cluster *cluster, const char *kind, GArray **pairs,
                     uint64_t *revision, struct bh_error *error)
{
    g_autofree char *prefix = g_strdup_printf("%s/%s/", cluster->prefix, kind);
    return bh_etcd_list(cluster->etcd, prefix, pairs, revision, error);
}

static bool id_of(const struct bh_etcd_pair *pair, uint64_t *id)
{
    const char *slash = strrchr(pair->key, '/');
    return slash && bh_parse_id(slash + 1, id);
}

static int unusable(const struct bh_etcd_pair *pair, int code, struct bh_error *error)
{
    return bh_fail(error, code, "etcd's key %.100s %s", pair->key,
                   code == -EPROTONOSUPPORT
                       ? "has a newer format: upgrade this MDS"
                       : "is malformed: see docs/operations.md on losing etcd");
}

bool bh_rosters_note(struct bh_cluster *cluster, uint64_t family, const struct bh_roster *roster)
{
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&cluster->lock);
    const struct bh_known_roster *old = g_hash_table_lookup(cluster->rosters, &family);
    if (old && !bh_roster_newer(roster, &old->roster))
        return false;
    struct bh_known_roster known = {family, *roster};
    g_hash_table_add(cluster->rosters, g_memdup2(&known, sizeof known));
    g_cond_broadcast(&cluster->changed);
    return true;
}

struct bh_roster bh_rosters_get(struct bh_cluster *cluster, uint64_t family)
{
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&cluster->lock);
    const struct bh_known_roster *known = g_hash_table_lookup(cluster->rosters, &family);
    return known ? known->roster : (struct bh_roster){0};
}

int bh_rosters_read(struct bh_cluster *cluster, uint64_t family, struct bh_roster *roster,
                    uint64_t *revision, struct bh_error *error)
{
    g_autofree char *key = key_of(cluster, "family", family);
    g_autoptr(GArray) pairs = NULL;
    int result = bh_etcd_list(cluster->etcd, key, &pairs, &(uint64_t){0}, error);
    if (result)
        return result;
    const struct bh_etcd_pair *pair = pairs->len ? (const void *)pairs->data : NULL;
    struct bh_roster held = {0};
    result = pair ? bh_parse_roster(pair->value, &held) : 0;
    if (result)
        return unusable(pair, result, error);
    *roster = held;
    *revision = pair ? pair->revision : 0;
    return 0;
}

int bh_rosters_swap(struct bh_cluster *cluster, uint64_t family, const struct bh_roster *old,
                    const struct bh_roster *proposed, struct bh_roster *found,
                    struct bh_error *error)
{
    g_autofree char *key = key_of(cluster, "family", family);
    g_autofree char *value = bh_format_roster(proposed);
    int result = -EAGAIN;
    for (int attempt = 0; result == -EAGAIN && attempt < 2; attempt++) {
        uint64_t revision = 0;
        result = bh_rosters_read(cluster, family, found, &revision, error);
        if (result)
            return result;
        if (found->epoch != old->epoch || found->change != old->change)
            return bh_fail(error, -EAGAIN, "another MDS has just changed %s: try again", key);
        result = bh_etcd_put_if(cluster->etcd, key, value, revision, error);
    }
    if (!result)
        *found = *proposed;
    return result;
}

int bh_rosters_set_member(struct bh_cluster *cluster, uint64_t id, const char *address,
                          Bh__MdsState state, struct bh_error *error)
{
    g_autofree char *key = key_of(cluster, "mds", id);
    g_autofree char *value = bh_format_member(address, state);
    g_autoptr(GArray) pairs = NULL;
    int result = bh_etcd_list(cluster->etcd, key, &pairs, &(uint64_t){0}, error);
    if (result)
        return result;
    uint64_t revision = pairs->len ? g_array_index(pairs, struct bh_etcd_pair, 0).revision : 0;
    result = bh_etcd_put_if(cluster->etcd, key, value, revision, error);
    if (!result)
        bh_members_note(cluster, id, address, state);
    return result;
}

struct deletion {
    struct bh_errand errand;
    struct bh_cluster *cluster;
    char *key;
};

static void run_deletion(struct bh_errand *errand)
{
    g_autofree struct deletion *deletion = (struct deletion *)errand;
    /* If this fails, a later poll brings it back, and it is deleted again. */
    if (!deletion->cluster->stopping)
        bh_etcd_delete(deletion->cluster->etcd, deletion->key, NULL);
    g_free(deletion->key);
}

static void delete_later(struct bh_cluster *cluster, const char *kind, uint64_t id)
{
    struct deletion deletion = {{run_deletion}, cluster, key_of(cluster, kind, id)};
    g_thread_pool_push(cluster->swappers, g_memdup2(&deletion, sizeof deletion), NULL);
}

void bh_rosters_delete(struct bh_cluster *cluster, uint64_t family)
{
    g_mutex_lock(&cluster->lock);
    g_hash_table_remove(cluster->rosters, &family);
    g_hash_table_remove(cluster->stats, &family);
    g_mutex_unlock(&cluster->lock);
    delete_later(cluster, "family", family);
}

static int take_member(struct bh_cluster *cluster, const struct bh_etcd_pair *pair, bool *listed,
                       uint32_t *count, struct bh_error *error)
{
    uint64_t id;
    g_autofree char *address = NULL;
    Bh__MdsState state;
    int result = id_of(pair, &id) && id ? bh_parse_member(pair->value, &address, &state) : -EPROTO;
    if (result)
        return unusable(pair, result, error);
    bool removed = state == BH__MDS_STATE__MDS_REMOVED;
    *listed |= id == cluster->self;
    *count += !removed;
    if (!cluster->registered && id == cluster->self && removed)
        bh_log_error("this MDS was removed: to add it again, give it a new data directory");
    if (!cluster->registered && id == cluster->self &&
        strcmp(address, cluster->options.address) != 0)
        return bh_rosters_set_member(cluster, id, cluster->options.address, state, error);
    bh_members_note(cluster, id, address, state);
    return 0;
}

static int take_members(struct bh_cluster *cluster, const GArray *pairs, struct bh_error *error)
{
    bool listed = false;
    uint32_t count = 0;
    int result = 0;
    for (guint i = 0; !result && i < pairs->len; i++)
        result = take_member(cluster, &g_array_index(pairs, struct bh_etcd_pair, i), &listed,
                             &count, error);
    if (!result && !listed && count >= BH_CLUSTER_MAX_MEMBERS)
        result = bh_fail(error, -EUSERS, "a realm has at most %d MDS: remove one first",
                         BH_CLUSTER_MAX_MEMBERS);
    if (!result && !listed)
        result = bh_rosters_set_member(cluster, cluster->self, cluster->options.address,
                                       BH__MDS_STATE__MDS_ACTIVE, error);
    cluster->registered = cluster->registered || !result;
    return result;
}

static gboolean is_unlisted(void *family, void *known G_GNUC_UNUSED, void *listed)
{
    return !g_hash_table_contains(listed, GSIZE_TO_POINTER(*(uint64_t *)family));
}

static int take_rosters(struct bh_cluster *cluster, const GArray *pairs, struct bh_error *error)
{
    g_autoptr(GHashTable) listed = g_hash_table_new(NULL, NULL);
    int result = 0;
    for (guint i = 0; i < pairs->len; i++) {
        const struct bh_etcd_pair *pair = &g_array_index(pairs, struct bh_etcd_pair, i);
        struct bh_task task = {.run = bh_holding_observe};
        int parsed =
            id_of(pair, &task.family) ? bh_parse_roster(pair->value, &task.roster) : -EPROTO;
        if (parsed) {
            result = unusable(pair, parsed, error);
            continue;
        }
        g_hash_table_add(listed, GSIZE_TO_POINTER(task.family));
        task.creates = bh_members_have(&task.roster.in_sync, cluster->self);
        if (bh_rosters_note(cluster, task.family, &task.roster))
            bh_shard_post(bh_shard_of(cluster, task.family), task);
    }
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&cluster->lock);
    /* Without the realm's roster, what is missing has been lost, not deleted. */
    if (g_hash_table_contains(listed, GSIZE_TO_POINTER(BH_REALM_FAMILY)))
        g_hash_table_foreach_remove(cluster->rosters, is_unlisted, listed);
    else if (!result)
        result = bh_fail(error, -ENODATA,
                         "etcd does not know the realm: start the MDS that has it or, if etcd "
                         "lost its data, run `bulkhead mds rebuild-etcd`");
    return result;
}

static int poll_etcd(struct bh_cluster *cluster, struct bh_error *error)
{
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&cluster->poll_lock);
    g_autoptr(GArray) members = NULL;
    g_autoptr(GArray) rosters = NULL;
    uint64_t revision = 0;
    int result = list_kind(cluster, "mds", &members, &revision, error);
    if (!result && revision == cluster->revision)
        return 0;
    if (!result)
        result = take_members(cluster, members, error);
    bh_members_review(cluster);
    if (!result)
        result = list_kind(cluster, "family", &rosters, &(uint64_t){0}, error);
    if (!result)
        result = take_rosters(cluster, rosters, error);
    cluster->revision = result ? 0 : revision;
    return result;
}

int bh_rosters_poll(struct bh_cluster *cluster, struct bh_error *error)
{
    int result = poll_etcd(cluster, error);
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&cluster->lock);
    if (result && strcmp(error->text, cluster->etcd_fault.text) != 0)
        bh_log_warning("%s", error->text);
    else if (!result && cluster->etcd_fault.text[0])
        bh_log_info("etcd is in order");
    cluster->etcd_fault = result ? *error : (struct bh_error){""};
    return result;
}

void bh_rosters_hurry(struct bh_cluster *cluster)
{
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&cluster->lock);
    if (!cluster->poll_wanted)
        g_cond_broadcast(&cluster->changed);
    cluster->poll_wanted = true;
}

static gboolean names_member(void *family G_GNUC_UNUSED, void *known, void *id)
{
    return bh_members_have(&((struct bh_known_roster *)known)->roster.in_sync, *(uint64_t *)id);
}

/* Once no roster needs it. If its disk does come back, it enters itself again. */
static void forget_superseded(struct bh_cluster *cluster)
{
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&cluster->lock);
    for (guint i = 0; i < cluster->members->len; i++) {
        struct bh_member *member = cluster->members->pdata[i];
        if (!member->superseded || member->state == BH__MDS_STATE__MDS_REMOVED ||
            g_hash_table_find(cluster->rosters, names_member, &member->id))
            continue;
        member->state = BH__MDS_STATE__MDS_REMOVED;
        delete_later(cluster, "mds", member->id);
    }
}

void *bh_rosters_watch(void *context)
{
    struct bh_cluster *cluster = context;
    do {
        struct bh_error error;
        int result = bh_rosters_poll(cluster, &error);
        if (!result)
            forget_superseded(cluster);
        bh_members_review(cluster);
        uint64_t earliest_ms = bh_now_ms() + HURRIED_POLL_MS;
        int pause_ms = result ? 3 * HURRIED_POLL_MS : bh_ms_until(bh_next_beat_ms(POLL_MS));
        gint64 until_us = g_get_monotonic_time() + pause_ms * G_TIME_SPAN_MILLISECOND;
        g_mutex_lock(&cluster->lock);
        while (!cluster->stopping && !cluster->poll_wanted &&
               g_cond_wait_until(&cluster->changed, &cluster->lock, until_us))
            continue;
        g_mutex_unlock(&cluster->lock);
        if (bh_now_ms() < earliest_ms)
            bh_cluster_pause(cluster, bh_ms_until(earliest_ms));
        g_mutex_lock(&cluster->lock);
        cluster->poll_wanted = false;
        g_mutex_unlock(&cluster->lock);
    } while (!cluster->stopping);
    return NULL;
}
