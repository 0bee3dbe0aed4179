#include "mds/family/worker.h"

#include "common/clock.h"
#include "mds/turns/station.h"

struct queued_job {
    struct bh_job job;
    GList place;
    bool awaited; /* then it is on its caller's stack */
    bool done;
    int result;
};

struct bh_worker {
    GThread *thread;
    struct bh_family_setting setting;
    uint64_t now_ms;  /* the thread's own */
    uint64_t real_ms; /* when now_ms was last advanced */
    const _Atomic uint64_t *loaded_ms;

    GHashTable *loans; /* by id; the thread's own */

    GMutex lock;
    GCond job_arrived;
    GCond job_done;
    GQueue jobs;            /* lock */
    bool stopping;          /* lock */
    GHashTable *families;   /* by id; the thread changes it under the lock, and reads it without */
    GHashTable *unloadable; /* likewise: the cause, for each family that failed to load */
};

static struct bh_family *find_family(const struct bh_worker *worker, uint64_t id)
{
    return g_hash_table_lookup(worker->families, &id);
}

static void unload(struct bh_worker *worker, uint64_t id)
{
    struct bh_family *family = find_family(worker, id);
    g_mutex_lock(&worker->lock);
    g_hash_table_remove(worker->families, &id);
    g_hash_table_remove(worker->unloadable, &id);
    g_mutex_unlock(&worker->lock);
    if (family)
        bh_family_close(family);
    struct bh_loan *loan = g_hash_table_lookup(worker->loans, &id);
    if (g_hash_table_remove(worker->loans, &id))
        bh_loan_return(loan);
}

static int load(struct bh_worker *worker, const struct bh_job *job)
{
    if (find_family(worker, job->family))
        return 0;
    struct bh_family *family;
    int result = bh_family_open(&worker->setting, job->volume, job->loan, worker->now_ms, &family,
                                job->error);
    void *id = g_memdup2(&job->family, sizeof job->family);
    g_mutex_lock(&worker->lock);
    if (result)
        g_hash_table_insert(worker->unloadable, id, g_strdup(job->error->text));
    else
        g_hash_table_insert(worker->families, id, family);
    g_mutex_unlock(&worker->lock);
    return result;
}

static int create(struct bh_worker *worker, const struct bh_job *job)
{
    g_autofree char *path = bh_family_path(worker->setting.directory, job->family);
    if (worker->setting.replicated && g_file_test(path, G_FILE_TEST_EXISTS))
        return bh_fail(job->error, -EREMOTE, "the realm chose an id that is in use: try again");
    unload(worker, job->family);
    int result = bh_family_create(&worker->setting, job->volume, job->root, job->error);
    return result || worker->setting.replicated ? result : load(worker, job);
}

static void borrow(struct bh_worker *worker, struct bh_job job)
{
    struct bh_error error;
    job.error = &error;
    g_hash_table_insert(worker->loans, g_memdup2(&job.family, sizeof job.family), job.loan);
    load(worker, &job);
    bh__volume_info__free_unpacked((Bh__VolumeInfo *)job.volume, NULL);
}

static void refuse(const struct bh_worker *worker, const struct bh_job *job)
{
    char *cause = g_hash_table_lookup(worker->unloadable, &job->family);
    Bh__Reply reply = BH__REPLY__INIT;
    reply.id = job->request->id;
    reply.error = cause ? EIO : ENOENT;
    reply.message = cause ? cause : "the volume no longer exists: see `bulkhead volume list`";
    if (!cause && worker->setting.replicated) {
        /* Only a call that is on its way in can follow a referral; a client must start again. */
        Bh__Request__BodyCase kind = job->request->body_case;
        if (kind != BH__REQUEST__BODY_ATTACH && kind != BH__REQUEST__BODY_ASK_DEAD &&
            kind != BH__REQUEST__BODY_COMPACT)
            bh_peer_close(job->peer);
        reply.error = EREMOTE;
        reply.message = "the volume has moved to another MDS: try again";
    }
    if (reply.id)
        bh_peer_send(job->peer, &reply);
    bh_peer_request_free(job->peer, job->request);
    bh_peer_unref(job->peer);
}

static int run_job(struct bh_worker *worker, const struct bh_job *job)
{
    struct bh_family *family = find_family(worker, job->family);
    switch (job->kind) {
    case BH_JOB_REQUEST:
        if (family)
            bh_family_serve(family, job->peer, job->request, worker->now_ms);
        else
            refuse(worker, job);
        return 0;
    case BH_JOB_PEER_CLOSED:
        if (family)
            bh_family_peer_closed(family, job->peer, worker->now_ms);
        bh_peer_unref(job->peer);
        return 0;
    case BH_JOB_CREATE:
        return create(worker, job);
    case BH_JOB_LOAD:
        return load(worker, job);
    case BH_JOB_BORROW:
        borrow(worker, *job);
        return 0;
    case BH_JOB_WAKE:
        return 0;
    default:
        if (job->kind == BH_JOB_RETIRE && family && bh_family_client_count(family))
            return bh_fail(job->error, -EBUSY,
                           "the volume is mounted by %zu client(s): unmount them, or use `bulkhead "
                           "client evict`",
                           bh_family_client_count(family));
        unload(worker, job->family);
        return 0;
    }
}

static void run_jobs(struct bh_worker *worker, GQueue *jobs)
{
    for (GList *link; (link = g_queue_pop_head_link(jobs));) {
        struct queued_job *queued = link->data;
        int result = run_job(worker, &queued->job);
        if (!queued->awaited) {
            g_free(queued);
            continue;
        }
        g_mutex_lock(&worker->lock);
        queued->result = result;
        queued->done = true;
        g_cond_broadcast(&worker->job_done);
        g_mutex_unlock(&worker->lock);
    }
}

/* The family that has had most goes last, so that the others' replies do not wait for its sync. */
static uint64_t end_rounds(struct bh_worker *worker, uint64_t heaviest)
{
    struct bh_family *last = find_family(worker, heaviest);
    uint64_t next_ms = UINT64_MAX;
    GHashTableIter families;
    void *family;
    for (g_hash_table_iter_init(&families, worker->families);
         g_hash_table_iter_next(&families, NULL, &family);) {
        uint64_t due_ms = family == last ? UINT64_MAX : bh_family_end_round(family, worker->now_ms);
        next_ms = MIN(next_ms, due_ms);
    }
    uint64_t due_ms = last ? bh_family_end_round(last, worker->now_ms) : UINT64_MAX;
    return MIN(next_ms, due_ms);
}

/* Returns when the next is due. */
static uint64_t run_round(struct bh_worker *worker, GQueue *jobs)
{
    struct bh_desk *desk = worker->setting.desk;
    if (desk)
        bh_desk_begin_round(desk);
    run_jobs(worker, jobs);
    uint64_t next_ms = end_rounds(worker, desk ? bh_desk_serve(desk) : 0);
    uint64_t wait_ns = desk ? bh_desk_end_round(desk) : UINT64_MAX;
    return wait_ns == UINT64_MAX ? next_ms
                                 : MIN(next_ms, worker->now_ms + (wait_ns + 999999) / 1000000);
}

/* Returns false once the worker is stopping. */
static bool take_jobs(struct bh_worker *worker, uint64_t next_ms, GQueue *jobs)
{
    uint64_t step_ms = MAX(worker->setting.lease_ms / 4, 2);
    g_mutex_lock(&worker->lock);
    if (!worker->jobs.length && !worker->stopping && next_ms > worker->now_ms) {
        /* Short sleeps while anything is timed, so that a longer step can only be a stall. */
        gint64 sleep_us = (gint64)MIN(next_ms - worker->now_ms, step_ms / 2) * 1000;
        if (next_ms == UINT64_MAX)
            g_cond_wait(&worker->job_arrived, &worker->lock);
        else
            g_cond_wait_until(&worker->job_arrived, &worker->lock,
                              g_get_monotonic_time() + sleep_us);
    }
    *jobs = worker->jobs;
    g_queue_init(&worker->jobs);
    bool running = !worker->stopping;
    /* Under the lock: the round's time is after each of its jobs, and before any that it lacks. */
    uint64_t real_ms = bh_now_ms();
    g_mutex_unlock(&worker->lock);
    uint64_t loaded_ms = *worker->loaded_ms;
    if (real_ms > loaded_ms)
        worker->now_ms += MIN(real_ms - MAX(worker->real_ms, loaded_ms), step_ms);
    worker->real_ms = real_ms;
    return running;
}

static void *work(void *context)
{
    struct bh_worker *worker = context;
    uint64_t next_ms = UINT64_MAX;
    for (bool running = true; running;) {
        GQueue jobs;
        running = take_jobs(worker, next_ms, &jobs);
        next_ms = run_round(worker, &jobs);
    }
    g_autoptr(GList) ids = g_hash_table_get_keys(worker->families);
    for (GList *link = ids; link; link = link->next)
        unload(worker, *(const uint64_t *)link->data);
    return NULL;
}

static void wake(void *worker)
{
    bh_worker_post(worker, &(struct bh_job){.kind = BH_JOB_WAKE});
}

struct bh_worker *bh_worker_start(const struct bh_family_setting *setting,
                                  struct bh_station *station, uint32_t max_open_databases,
                                  const _Atomic uint64_t *loaded_ms)
{
    struct bh_worker *worker = g_new0(struct bh_worker, 1);
    worker->setting = *setting;
    worker->setting.pool = bh_store_pool_new(max_open_databases);
    worker->setting.wake = wake;
    worker->setting.worker = worker;
    worker->setting.desk = station ? bh_station_add_desk(station, wake, worker) : NULL;
    worker->setting.now_ms = &worker->now_ms;
    worker->loans = g_hash_table_new_full(g_int64_hash, g_int64_equal, g_free, NULL);
    worker->real_ms = bh_now_ms();
    worker->loaded_ms = loaded_ms;
    worker->families = g_hash_table_new_full(g_int64_hash, g_int64_equal, g_free, NULL);
    worker->unloadable = g_hash_table_new_full(g_int64_hash, g_int64_equal, g_free, g_free);
    g_mutex_init(&worker->lock);
    g_cond_init(&worker->job_arrived);
    g_cond_init(&worker->job_done);
    worker->thread = g_thread_new("bh-family", work, worker);
    return worker;
}

void bh_worker_stop(struct bh_worker *worker)
{
    g_mutex_lock(&worker->lock);
    worker->stopping = true;
    g_cond_signal(&worker->job_arrived);
    g_mutex_unlock(&worker->lock);
    g_thread_join(worker->thread);
    bh_store_pool_free(worker->setting.pool);
    g_hash_table_unref(worker->families);
    g_hash_table_unref(worker->unloadable);
    g_hash_table_unref(worker->loans);
    g_mutex_clear(&worker->lock);
    g_cond_clear(&worker->job_arrived);
    g_cond_clear(&worker->job_done);
    g_free(worker);
}

static void enqueue(struct bh_worker *worker, struct queued_job *queued)
{
    queued->place.data = queued;
    g_mutex_lock(&worker->lock);
    g_queue_push_tail_link(&worker->jobs, &queued->place);
    bool first = worker->jobs.length == 1;
    g_mutex_unlock(&worker->lock);
    if (first)
        g_cond_signal(&worker->job_arrived);
}

void bh_worker_post(struct bh_worker *worker, const struct bh_job *job)
{
    struct queued_job *queued = g_new0(struct queued_job, 1);
    queued->job = *job;
    enqueue(worker, queued);
}

int bh_worker_call(struct bh_worker *worker, const struct bh_job *job)
{
    struct queued_job queued = {.job = *job, .awaited = true};
    enqueue(worker, &queued);
    g_mutex_lock(&worker->lock);
    while (!queued.done)
        g_cond_wait(&worker->job_done, &worker->lock);
    g_mutex_unlock(&worker->lock);
    return queued.result;
}

struct bh_family_stats bh_worker_stats(struct bh_worker *worker, uint64_t family)
{
    g_mutex_lock(&worker->lock);
    const struct bh_family *found = find_family(worker, family);
    struct bh_family_stats stats = found ? bh_family_stats(found) : (struct bh_family_stats){0};
    const char *cause = g_hash_table_lookup(worker->unloadable, &family);
    if (!found && cause)
        bh_error_set(&stats.failure, "%s", cause);
    g_mutex_unlock(&worker->lock);
    return stats;
}

struct bh_volume_stats bh_worker_volume_stats(struct bh_worker *worker, uint64_t family,
                                              uint64_t volume)
{
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&worker->lock);
    struct bh_family *found = find_family(worker, family);
    return found ? bh_family_volume_stats(found, volume) : (struct bh_volume_stats){0};
}
