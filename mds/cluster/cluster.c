/* Starting and stopping a member, and its way in from the listener. */
#include "mds/cluster/shard.h"
#include "mds/family/family.h"
#include "mds/store/files.h"

#include <sodium.h>

#define SWAP_THREADS 16
#define COPY_THREADS (2 * BH_COPIES_AT_ONCE) /* the rest are for new families */
#define CLERK_THREADS 8
#define FAMILY_PREFIX "family-"

char *bh_cluster_path(const struct bh_cluster *cluster, uint64_t family)
{
    g_autofree char *directory = g_build_filename(
        cluster->options.data_directory, family == BH_REALM_FAMILY ? "realm" : "families", NULL);
    return family == BH_REALM_FAMILY ? g_steal_pointer(&directory)
                                     : bh_family_path(directory, family);
}

bool bh_cluster_pause(struct bh_cluster *cluster, uint64_t time_ms)
{
    gint64 until_us = g_get_monotonic_time() + (gint64)time_ms * G_TIME_SPAN_MILLISECOND;
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&cluster->lock);
    while (!cluster->stopping && g_cond_wait_until(&cluster->changed, &cluster->lock, until_us))
        continue;
    return !cluster->stopping;
}

bool bh_cluster_owns(const char *data_directory)
{
    uint64_t id;
    return bh_number_read(data_directory, "member", &id, NULL) != 0 || id != 0;
}

static int identify(const char *directory, uint64_t *self, struct bh_error *error)
{
    int result = bh_number_read(directory, "member", self, error);
    if (result || *self)
        return result;
    while (!*self)
        randombytes_buf(self, sizeof *self);
    return bh_number_write(directory, "member", *self, error);
}

static void run_errand(void *errand, void *unused G_GNUC_UNUSED)
{
    ((struct bh_errand *)errand)->run(errand);
}

int bh_cluster_new(const struct bh_cluster_options *options, struct bh_cluster **cluster,
                   struct bh_error *error)
{
    struct bh_etcd *etcd;
    int result = bh_etcd_new(&options->etcd, &etcd, error);
    if (result)
        return result;
    uint64_t self;
    result = identify(options->data_directory, &self, error);
    if (result) {
        bh_etcd_free(etcd);
        return result;
    }
    struct bh_cluster *made = g_new0(struct bh_cluster, 1);
    made->options = *options;
    made->self = self;
    made->etcd = etcd;
    /* Named for the authority, so that realms can share an etcd. */
    g_autofree char *certificate = bh_authority_certificate(options->authority);
    g_autofree char *digest = g_compute_checksum_for_string(G_CHECKSUM_SHA256, certificate, -1);
    made->prefix = g_strdup_printf("/bulkhead/%.32s", digest);
    g_mutex_init(&made->poll_lock);
    g_mutex_init(&made->lock);
    g_cond_init(&made->changed);
    made->members = g_ptr_array_new_with_free_func(bh_member_free);
    made->candidates = g_array_new(false, false, sizeof(struct bh_candidate));
    made->rosters = g_hash_table_new_full(g_int64_hash, g_int64_equal, g_free, NULL);
    made->stats = g_hash_table_new_full(g_int64_hash, g_int64_equal, g_free, NULL);
    made->swappers = g_thread_pool_new(run_errand, NULL, SWAP_THREADS, false, NULL);
    made->copiers = g_thread_pool_new(run_errand, NULL, COPY_THREADS, false, NULL);
    made->clerks = g_thread_pool_new(run_errand, NULL, CLERK_THREADS, false, NULL);
    made->mirror = bh_mirror_new(made);
    made->purges = bh_purges_new();
    made->shards = g_new(struct bh_shard *, options->threads);
    for (uint32_t i = 0; i < options->threads; i++)
        made->shards[i] = bh_shard_new(made);
    *cluster = made;
    return 0;
}

static int open_copy(struct bh_cluster *cluster, uint64_t family, struct bh_error *error)
{
    return bh_holding_open(bh_shard_hold(bh_shard_of(cluster, family), family), error);
}

static int open_copies(struct bh_cluster *cluster, struct bh_error *error)
{
    g_autofree char *realm = bh_cluster_path(cluster, BH_REALM_FAMILY);
    int result =
        g_file_test(realm, G_FILE_TEST_EXISTS) ? open_copy(cluster, BH_REALM_FAMILY, error) : 0;
    g_autofree char *path = g_build_filename(cluster->options.data_directory, "families", NULL);
    g_autoptr(GDir) listing = g_dir_open(path, 0, NULL);
    for (const char *name; !result && listing && (name = g_dir_read_name(listing));) {
        uint64_t family;
        if (g_str_has_prefix(name, FAMILY_PREFIX) &&
            bh_parse_id(name + strlen(FAMILY_PREFIX), &family) && family != BH_REALM_FAMILY)
            result = open_copy(cluster, family, error);
    }
    return result;
}

int bh_cluster_start(struct bh_cluster *cluster, struct bh_families *families,
                     struct bh_error *error)
{
    cluster->families = families;
    g_autofree char *outgoing = g_build_filename(cluster->options.data_directory, "outgoing", NULL);
    if (bh_files_remove_tree(outgoing) || g_mkdir_with_parents(outgoing, 0700))
        return bh_fail(error, -EIO, "cannot make %s: check the disk and its free space", outgoing);
    int result = open_copies(cluster, error);
    if (result)
        return result;
    for (uint32_t i = 0; i < cluster->options.threads; i++)
        bh_shard_start(cluster->shards[i]);
    bh_mirror_start(cluster->mirror);
    cluster->watcher = g_thread_new("bh-etcd", bh_rosters_watch, cluster);
    bh_log_info("this is MDS %016" PRIx64 ", under %s in etcd", cluster->self, cluster->prefix);
    return 0;
}

void bh_cluster_stop(struct bh_cluster *cluster)
{
    g_mutex_lock(&cluster->lock);
    cluster->stopping = true;
    g_cond_broadcast(&cluster->changed);
    g_mutex_unlock(&cluster->lock);
    bh_mirror_stop(cluster->mirror);
    for (uint32_t i = 0; i < cluster->options.threads; i++)
        bh_shard_stop(cluster->shards[i]);
    g_clear_pointer(&cluster->watcher, g_thread_join);
    g_thread_pool_free(cluster->clerks, false, true);
    g_thread_pool_free(cluster->swappers, false, true);
    g_thread_pool_free(cluster->copiers, false, true);
    bh_members_stop(cluster);
}

void bh_cluster_free(struct bh_cluster *cluster)
{
    for (uint32_t i = 0; i < cluster->options.threads; i++)
        bh_shard_free(cluster->shards[i]);
    g_free(cluster->shards);
    bh_mirror_free(cluster->mirror);
    bh_purges_free(cluster->purges);
    bh_etcd_free(cluster->etcd);
    g_ptr_array_unref(cluster->members);
    g_array_unref(cluster->candidates);
    g_hash_table_unref(cluster->rosters);
    g_hash_table_unref(cluster->stats);
    g_cond_clear(&cluster->changed);
    g_mutex_clear(&cluster->lock);
    g_mutex_clear(&cluster->poll_lock);
    g_free(cluster->prefix);
    g_free(cluster);
}

void bh_cluster_answer(struct bh_peer *peer, Bh__Request *request, int result,
                       Bh__ClusterReply *reply, const struct bh_error *error)
{
    Bh__Reply letter = BH__REPLY__INIT;
    letter.id = request->id;
    letter.error = (uint32_t)-result;
    if (result)
        letter.message = (char *)error->text;
    else
        letter.cluster = reply;
    if (letter.id)
        bh_peer_send(peer, &letter);
    bh_peer_request_free(peer, request);
}

void bh_cluster_submit(struct bh_cluster *cluster, struct bh_peer *peer, Bh__Request *request)
{
    struct bh_task task = {.peer = peer, .request = request};
    uint64_t to;
    if (request->body_case == BH__REQUEST__BODY_REPLICATE) {
        task.run = bh_holding_receive;
        task.family = request->replicate->family;
        task.creates = request->replicate->kind == BH_REPLICA_APPEND;
        to = request->replicate->to;
    } else if (request->body_case == BH__REQUEST__BODY_COPY_PIECE) {
        task.run = bh_copy_receive;
        task.family = request->copy_piece->family;
        to = request->copy_piece->to;
    } else {
        bh_admin_submit(cluster, peer, request);
        return;
    }
    if (to == cluster->self)
        bh_shard_post(bh_shard_of(cluster, task.family), task);
    else
        bh_cluster_answer(peer, request, -ESTALE, NULL,
                          &(struct bh_error){"another MDS, or a new disk, is at its address"});
}

char *bh_cluster_locate(struct bh_cluster *cluster, uint64_t family)
{
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&cluster->lock);
    const struct bh_known_roster *known = g_hash_table_lookup(cluster->rosters, &family);
    if (!known)
        known = g_hash_table_lookup(cluster->rosters, &(uint64_t){BH_REALM_FAMILY});
    const struct bh_member *member = known ? bh_members_find(cluster, known->roster.primary) : NULL;
    bool elsewhere = member && member->alive && member->id != cluster->self;
    return g_strdup(elsewhere ? member->address : "");
}
