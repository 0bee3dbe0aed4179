/* This MDS's part in erasing volumes: what the realm has ordered, and what has been found. */
#include "mds/cluster/shard.h"

#include "mds/store/remains.h"

#define JOBS_MAX 256
#define FAILURE_PAUSE_MS 5000

struct job {
    bool posted; /* to its shard */
    bool clean;
    uint64_t due_ms;
    struct bh_error obstacle;
};

struct bh_purges {
    GMutex lock;
    GHashTable *jobs;   /* by family */
    GHashTable *barred; /* families */
};

static GHashTable *new_jobs(void)
{
    return g_hash_table_new_full(NULL, NULL, NULL, g_free);
}

struct bh_purges *bh_purges_new(void)
{
    struct bh_purges *purges = g_new0(struct bh_purges, 1);
    g_mutex_init(&purges->lock);
    purges->jobs = new_jobs();
    purges->barred = g_hash_table_new(NULL, NULL);
    return purges;
}

void bh_purges_free(struct bh_purges *purges)
{
    g_hash_table_unref(purges->jobs);
    g_hash_table_unref(purges->barred);
    g_mutex_clear(&purges->lock);
    g_free(purges);
}

bool bh_purges_bar(struct bh_purges *purges, uint64_t family)
{
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&purges->lock);
    return g_hash_table_contains(purges->barred, GSIZE_TO_POINTER(family));
}

/* A holding goes once its loan is back. The next orders find it gone. */
static void run_purge(struct bh_holding *holding, struct bh_task *task)
{
    struct bh_cluster *cluster = task->shard->cluster;
    struct job done = {0};
    bh_holding_delete(holding, task);
    if (!holding) {
        done.clean =
            bh_remains_purge(cluster->options.data_directory, task->family, &done.obstacle) == 0;
        done.due_ms = bh_now_ms() + FAILURE_PAUSE_MS;
    }
    /* No MDS that is left may have had a copy, and so a reason to delete it. */
    if (done.clean && bh_rosters_get(cluster, task->family).epoch)
        bh_rosters_delete(cluster, task->family);
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&cluster->purges->lock);
    struct job *job = g_hash_table_lookup(cluster->purges->jobs, GSIZE_TO_POINTER(task->family));
    if (job)
        *job = done;
}

void bh_purges_obey(struct bh_cluster *cluster, const Bh__EraseOrders *orders)
{
    struct bh_purges *purges = cluster->purges;
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&purges->lock);
    g_autoptr(GHashTable) old = purges->jobs;
    purges->jobs = new_jobs();
    g_hash_table_remove_all(purges->barred);
    for (size_t i = 0; orders && i < orders->n_barred; i++)
        g_hash_table_add(purges->barred, GSIZE_TO_POINTER(orders->barred[i]));
    for (size_t i = 0; orders && i < MIN(orders->n_purge, JOBS_MAX); i++) {
        uint64_t family = orders->purge[i];
        if (family == BH_REALM_FAMILY)
            continue;
        const struct job *known = g_hash_table_lookup(old, GSIZE_TO_POINTER(family));
        struct job *job = known ? g_memdup2(known, sizeof *known) : g_new0(struct job, 1);
        g_hash_table_insert(purges->jobs, GSIZE_TO_POINTER(family), job);
        g_hash_table_add(purges->barred, GSIZE_TO_POINTER(family));
        if (job->posted || job->clean || bh_now_ms() < job->due_ms)
            continue;
        job->posted = true;
        bh_shard_post(bh_shard_of(cluster, family),
                      (struct bh_task){.run = run_purge, .family = family});
    }
}

static void add_members(struct bh_cluster *cluster, struct bh_arena *arena, Bh__EraseReport *report)
{
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&cluster->lock);
    for (guint i = 0; i < cluster->members->len; i++) {
        const struct bh_member *member = cluster->members->pdata[i];
        if (member->state == BH__MDS_STATE__MDS_REMOVED)
            continue;
        Bh__ErasurePlace place = BH__ERASURE_PLACE__INIT;
        place.member = member->id;
        place.name = bh_arena_text(arena, member->address);
        BH_ARENA_APPEND(arena, report, members, BH_ARENA_CLONE(arena, place));
    }
}

Bh__EraseReport *bh_purges_describe(struct bh_cluster *cluster, struct bh_arena *arena)
{
    Bh__EraseReport report = BH__ERASE_REPORT__INIT;
    report.member = cluster->self;
    /* Until it has read all of etcd's list, it would vouch for too few. */
    if (!cluster->registered)
        return NULL;
    add_members(cluster, arena, &report);
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&cluster->purges->lock);
    GHashTableIter jobs;
    g_hash_table_iter_init(&jobs, cluster->purges->jobs);
    for (void *family, *value; g_hash_table_iter_next(&jobs, &family, &value);) {
        const struct job *job = value;
        Bh__EraseFinding finding = BH__ERASE_FINDING__INIT;
        finding.family = GPOINTER_TO_SIZE(family);
        finding.clean = job->clean;
        finding.obstacle = bh_arena_text(arena, job->obstacle.text);
        if (job->clean || job->obstacle.text[0])
            BH_ARENA_APPEND(arena, &report, findings, BH_ARENA_CLONE(arena, finding));
    }
    return BH_ARENA_CLONE(arena, report);
}
