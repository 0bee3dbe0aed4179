#include "mds/families.h"

#include "common/clock.h"
#include "common/log.h"
#include "mds/family/worker.h"
#include "mds/store/files.h"

#include <sys/resource.h>

#define MAX_OPEN_DATABASES 256
#define MIN_OPEN_DATABASES_PER_WORKER 16
#define DESCRIPTORS_PER_DATABASE 16 /* a small one, with its share of the log */

struct bh_families {
    struct bh_realm_link link;
    struct bh_families_cluster cluster; /* zero for none */
    char *directory;
    uint32_t worker_count;
    struct bh_worker **workers;
    _Atomic uint64_t loaded_ms; /* when the last load ended; UINT64_MAX during one */
};

uint32_t bh_families_open_databases(uint32_t threads)
{
    uint32_t databases = MAX(MAX_OPEN_DATABASES / threads, MIN_OPEN_DATABASES_PER_WORKER);
    /* The listener leaves half of the descriptors to the stores. */
    struct rlimit files;
    bh_assert(getrlimit(RLIMIT_NOFILE, &files) == 0);
    uint64_t affordable = files.rlim_cur / 2 / DESCRIPTORS_PER_DATABASE / threads;
    return (uint32_t)CLAMP(affordable, 2, databases);
}

int bh_families_start(const struct bh_families_options *options, const struct bh_realm_link *link,
                      struct bh_families **families, struct bh_error *error)
{
    return bh_families_start_replicated(options, link, &(struct bh_families_cluster){0}, families,
                                        error);
}

int bh_families_start_replicated(const struct bh_families_options *options,
                                 const struct bh_realm_link *link,
                                 const struct bh_families_cluster *cluster,
                                 struct bh_families **families, struct bh_error *error)
{
    int result = g_mkdir_with_parents(options->directory, 0700)
                     ? -errno
                     : bh_files_sync_parent(options->directory);
    if (result)
        return bh_fail(error, result, "cannot create %s: %s; check data_directory",
                       options->directory, g_strerror(-result));
    struct bh_families *started = g_new0(struct bh_families, 1);
    started->link = *link;
    started->cluster = *cluster;
    started->directory = g_strdup(options->directory);
    started->worker_count = MAX(options->threads, 1);
    started->workers = g_new(struct bh_worker *, started->worker_count);
    struct bh_family_setting setting = {.link = &started->link,
                                        .directory = started->directory,
                                        .replicated = cluster->context != NULL,
                                        .lease_ms = options->lease_ms,
                                        .client_timeout_ms = options->client_timeout_ms};
    uint32_t databases = bh_families_open_databases(started->worker_count);
    for (uint32_t i = 0; i < started->worker_count; i++)
        started->workers[i] =
            bh_worker_start(&setting, options->station, databases, &started->loaded_ms);
    *families = started;
    return 0;
}

void bh_families_settle(struct bh_families *families)
{
    /* A call returns in the middle of its round, and the second comes in a later one. */
    for (uint32_t i = 0; i < 2 * families->worker_count; i++)
        bh_worker_call(families->workers[i / 2], &(struct bh_job){.kind = BH_JOB_WAKE});
}

void bh_families_stop(struct bh_families *families)
{
    if (!families)
        return;
    for (uint32_t i = 0; i < families->worker_count; i++)
        bh_worker_stop(families->workers[i]);
    g_free(families->workers);
    g_free(families->directory);
    g_free(families);
}

static struct bh_worker *worker_of(const struct bh_families *families, uint64_t family)
{
    return families->workers[(uint32_t)family % families->worker_count];
}

static int call(const struct bh_families *families, struct bh_job job)
{
    return bh_worker_call(worker_of(families, job.family), &job);
}

int bh_families_create(struct bh_families *families, const Bh__VolumeInfo *volume,
                       struct bh_root root, struct bh_error *error)
{
    if (bh_families_check_room(families, error))
        return -ENOSPC;
    int result = call(families, (struct bh_job){.kind = BH_JOB_CREATE,
                                                .family = volume->family,
                                                .volume = volume,
                                                .root = root,
                                                .error = error});
    const struct bh_families_cluster *cluster = &families->cluster;
    return result || !cluster->context ? result
                                       : cluster->adopt(cluster->context, volume->family, error);
}

int bh_families_load(struct bh_families *families, const Bh__VolumeInfo *volume,
                     struct bh_error *error)
{
    if (families->cluster.context)
        return 0;
    struct bh_job job = {
        .kind = BH_JOB_LOAD, .family = volume->family, .volume = volume, .error = error};
    families->loaded_ms = UINT64_MAX;
    int result = call(families, job);
    families->loaded_ms = bh_now_ms();
    return result;
}

int bh_families_retire(struct bh_families *families, uint64_t family, struct bh_error *error)
{
    if (families->cluster.context)
        return families->cluster.retire(families->cluster.context, family, error);
    return call(families, (struct bh_job){.kind = BH_JOB_RETIRE, .family = family, .error = error});
}

void bh_families_erase(struct bh_families *families, uint64_t family)
{
    if (families->cluster.context) /* each MDS learns of it from its next report */
        return;
    call(families, (struct bh_job){.kind = BH_JOB_UNLOAD, .family = family});
    g_autofree char *path = bh_family_path(families->directory, family);
    int result = bh_store_erase(path);
    if (result)
        bh_log_warning("cannot remove %s: %s; remove it by hand", path, g_strerror(-result));
}

int bh_families_check_room(const struct bh_families *families, struct bh_error *error)
{
    if (!bh_files_nearly_full(families->directory))
        return 0;
    return bh_fail(error, -ENOSPC,
                   "the MDS's disk is nearly full, so volumes cannot grow: make room for %s",
                   families->directory);
}

struct bh_family_stats bh_families_stats(struct bh_families *families, uint64_t family)
{
    const struct bh_families_cluster *cluster = &families->cluster;
    return cluster->context ? cluster->stats(cluster->context, family)
                            : bh_families_local_stats(families, family);
}

struct bh_volume_stats bh_families_volume_stats(struct bh_families *families, uint64_t family,
                                                uint64_t volume)
{
    const struct bh_families_cluster *cluster = &families->cluster;
    return cluster->context ? cluster->volume_stats(cluster->context, family, volume)
                            : bh_families_local_volume_stats(families, family, volume);
}

struct bh_family_stats bh_families_local_stats(struct bh_families *families, uint64_t family)
{
    return bh_worker_stats(worker_of(families, family), family);
}

struct bh_volume_stats bh_families_local_volume_stats(struct bh_families *families, uint64_t family,
                                                      uint64_t volume)
{
    return bh_worker_volume_stats(worker_of(families, family), family, volume);
}

void bh_families_borrow(struct bh_families *families, Bh__VolumeInfo *volume, struct bh_loan *loan)
{
    struct bh_job job = {
        .kind = BH_JOB_BORROW, .family = volume->family, .volume = volume, .loan = loan};
    bh_worker_post(worker_of(families, job.family), &job);
}

void bh_families_give_back(struct bh_families *families, uint64_t family)
{
    bh_worker_post(worker_of(families, family),
                   &(struct bh_job){.kind = BH_JOB_UNLOAD, .family = family});
}

void bh_families_submit(struct bh_families *families, uint64_t family, struct bh_peer *peer,
                        Bh__Request *request)
{
    struct bh_job job = {
        .kind = BH_JOB_REQUEST, .family = family, .peer = bh_peer_ref(peer), .request = request};
    bh_worker_post(worker_of(families, family), &job);
}

void bh_families_peer_closed(struct bh_families *families, uint64_t family, struct bh_peer *peer)
{
    struct bh_job job = {.kind = BH_JOB_PEER_CLOSED, .family = family, .peer = bh_peer_ref(peer)};
    bh_worker_post(worker_of(families, family), &job);
}
