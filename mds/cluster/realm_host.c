/* Serving the realm on this MDS, and reaching its families on any. */
#include "mds/cluster/shard.h"
#include "mds/realm/thread.h"

#define ADOPT_MS 10000
#define UNSERVED_MS 10000

struct hosting {
    struct bh_cluster *cluster;
    struct bh_loan *loan;
};

static void *host(void *context)
{
    g_autofree struct hosting *hosting = context;
    struct bh_cluster *cluster = hosting->cluster;
    const struct bh_cluster_options *options = &cluster->options;
    g_autofree char *path = bh_cluster_path(cluster, BH_REALM_FAMILY);
    struct bh_realm *realm;
    struct bh_error error;
    int result = bh_realm_borrow(hosting->loan, path, options->authority, &realm, &error);
    if (result && result != -EREMOTE)
        bh_store_stop(bh_loan_store(hosting->loan, true), error.text);
    if (result) {
        bh_loan_wait_for_end(hosting->loan);
    } else {
        g_mutex_lock(&cluster->lock);
        g_hash_table_remove_all(cluster->stats);
        cluster->hosted_ms = bh_now_ms();
        g_mutex_unlock(&cluster->lock);
        bh_realm_load_families(realm, cluster->families, &error);
        struct bh_realm_thread *thread = bh_realm_thread_start(realm);
        options->host_realm(options->context, realm, thread);
        bh_loan_wait_for_end(hosting->loan);
        g_mutex_lock(&cluster->lock);
        cluster->hosted_ms = 0;
        g_cond_broadcast(&cluster->changed);
        g_mutex_unlock(&cluster->lock);
        options->host_realm(options->context, NULL, NULL);
        bh_realm_thread_stop(thread);
        bh_realm_close(realm);
    }
    bh_loan_return(hosting->loan);
    return NULL;
}

void bh_realm_host_lend(struct bh_cluster *cluster, struct bh_loan *loan)
{
    struct hosting hosting = {cluster, loan};
    cluster->realm_host = g_thread_new("bh-realm-host", host, g_memdup2(&hosting, sizeof hosting));
}

static struct bh_volume_stats read_volume(const Bh__VolumeReport *report)
{
    return (struct bh_volume_stats){.used_bytes = report->used_bytes,
                                    .own_bytes = report->own_bytes,
                                    .inodes = report->inodes,
                                    .clients = report->clients,
                                    .snapshots = report->snapshots,
                                    .last_used_sec = report->last_used_sec,
                                    .retained_until_sec = report->retained_until_sec};
}

/* With the lock. */
static void note_stats(struct bh_cluster *cluster, const Bh__FamilyReport *report)
{
    struct bh_known_stats *known =
        g_malloc(sizeof *known + report->n_volumes * sizeof known->volumes[0]);
    known->family = report->family;
    known->heard_ms = bh_now_ms();
    known->stats = (struct bh_family_stats){.used_bytes = report->used_bytes,
                                            .inodes = report->inodes,
                                            .clients = report->clients,
                                            .compacting = report->compacting,
                                            .compacted_bytes = report->compacted_bytes};
    bh_error_set(&known->stats.failure, "%s", report->failure);
    known->volume_count = report->n_volumes;
    for (size_t i = 0; i < report->n_volumes; i++)
        known->volumes[i] = (struct bh_known_volume){.id = report->volumes[i]->volume,
                                                     .stats = read_volume(report->volumes[i])};
    g_hash_table_add(cluster->stats, known);
}

void bh_cluster_note_report(struct bh_cluster *cluster, const Bh__MdsReport *report)
{
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&cluster->lock);
    for (size_t i = 0; i < report->n_families; i++) {
        const Bh__FamilyReport *family = report->families[i];
        if (family->served && g_hash_table_contains(cluster->rosters, &family->family))
            note_stats(cluster, family);
    }
}

static struct bh_volume_stats volume_stats_of(void *context, uint64_t family, uint64_t volume)
{
    struct bh_cluster *cluster = context;
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&cluster->lock);
    const struct bh_known_stats *known = g_hash_table_lookup(cluster->stats, &family);
    for (size_t i = 0; known && i < known->volume_count; i++) {
        if (known->volumes[i].id == volume)
            return known->volumes[i].stats;
    }
    return (struct bh_volume_stats){0};
}

static struct bh_family_stats stats_of(void *context, uint64_t family)
{
    struct bh_cluster *cluster = context;
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&cluster->lock);
    const struct bh_known_stats *known = g_hash_table_lookup(cluster->stats, &family);
    struct bh_family_stats stats = known ? known->stats : (struct bh_family_stats){0};
    /* An MDS reports on about four of its families in a millisecond. */
    uint64_t patience_ms = UNSERVED_MS + g_hash_table_size(cluster->rosters) / 2;
    if (bh_now_ms() > (known ? known->heard_ms : cluster->hosted_ms) + patience_ms)
        bh_error_set(&stats.failure, "no MDS serves it: see `bulkhead mds list`, and their logs");
    return stats;
}

/* A realm that went back to an older copy may pick the id of a family that lives elsewhere. */
static int check_unused(struct bh_cluster *cluster, uint64_t family, struct bh_error *error)
{
    struct bh_roster roster;
    if (bh_rosters_read(cluster, family, &roster, &(uint64_t){0}, error))
        return -EIO;
    return roster.epoch
               ? bh_fail(error, -EREMOTE, "the realm chose an id that is in use: try again")
               : 0;
}

static int adopt(void *context, uint64_t family, struct bh_error *error)
{
    struct bh_cluster *cluster = context;
    int result = check_unused(cluster, family, error);
    if (result) {
        g_autofree char *path = bh_cluster_path(cluster, family);
        bh_store_erase(path);
        return result;
    }
    bh_shard_post(bh_shard_of(cluster, family),
                  (struct bh_task){.run = bh_holding_adopt, .family = family, .creates = true});
    gint64 until_us = g_get_monotonic_time() + ADOPT_MS * G_TIME_SPAN_MILLISECOND;
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&cluster->lock);
    do {
        const struct bh_known_roster *known = g_hash_table_lookup(cluster->rosters, &family);
        if (known && known->roster.in_sync.count >= 2) {
            Bh__FamilyReport empty = BH__FAMILY_REPORT__INIT;
            empty.family = family;
            note_stats(cluster, &empty);
            return 0;
        }
    } while (cluster->hosted_ms && g_cond_wait_until(&cluster->changed, &cluster->lock, until_us));
    return bh_fail(error, -EAGAIN,
                   "a new volume needs etcd and a second MDS: see `bulkhead mds list`");
}

static int count_clients(struct bh_cluster *cluster, uint64_t family, uint32_t *clients)
{
    Bh__PeerCall call = BH__PEER_CALL__INIT;
    call.verb = BH__PEER_CALL__VERB__COUNT_CLIENTS;
    call.to = bh_rosters_get(cluster, family).primary;
    call.family = family;
    Bh__Request request = BH__REQUEST__INIT;
    request.body_case = BH__REQUEST__BODY_PEER_CALL;
    request.peer_call = &call;
    struct bh_channel *channel;
    int result = bh_members_connect(cluster, call.to, &channel, NULL);
    if (result)
        return result;
    Bh__Reply *reply = NULL;
    result = bh_channel_call(channel, &request, (int)cluster->options.failover_ms, &reply, NULL);
    *clients = reply && reply->cluster ? reply->cluster->clients : 0;
    bh__reply__free_unpacked(reply, NULL);
    bh_channel_free(channel);
    return result;
}

/* It is served until its MDS hears of the deletion, so a mount made just now finds it gone. */
static int retire(void *context, uint64_t family, struct bh_error *error)
{
    uint32_t clients = 0;
    if (count_clients(context, family, &clients) != 0 && !stats_of(context, family).failure.text[0])
        return bh_fail(error, -EREMOTE, "the volume is moving to another MDS: try again");
    if (clients)
        return bh_fail(error, -EBUSY,
                       "the volume is mounted by %u client(s): unmount them, or use `bulkhead "
                       "client evict`",
                       clients);
    return 0;
}

struct bh_families_cluster bh_cluster_families(struct bh_cluster *cluster)
{
    return (struct bh_families_cluster){.context = cluster,
                                        .adopt = adopt,
                                        .retire = retire,
                                        .stats = stats_of,
                                        .volume_stats = volume_stats_of};
}
