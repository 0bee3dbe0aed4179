#include "mds/cluster/shard.h"

struct bh_shard *bh_shard_new(struct bh_cluster *cluster)
{
    struct bh_shard *shard = g_new0(struct bh_shard, 1);
    shard->cluster = cluster;
    shard->tasks = g_async_queue_new();
    shard->pool = bh_store_pool_new(bh_families_open_databases(cluster->options.threads));
    shard->holdings = g_hash_table_new_full(g_int64_hash, g_int64_equal, NULL, bh_holding_free);
    shard->candidates = g_array_new(false, false, sizeof(struct bh_candidate));
    return shard;
}

/* As for the families' workers, so that each pool has one of each. */
struct bh_shard *bh_shard_of(const struct bh_cluster *cluster, uint64_t family)
{
    return cluster->shards[(uint32_t)family % cluster->options.threads];
}

struct bh_holding *bh_shard_hold(struct bh_shard *shard, uint64_t family)
{
    struct bh_holding *holding = g_hash_table_lookup(shard->holdings, &family);
    if (!holding) {
        holding = bh_holding_new(shard, family);
        g_hash_table_insert(shard->holdings, &holding->family, holding);
    }
    return holding;
}

static gboolean step_if_due(void *key G_GNUC_UNUSED, void *value, void *now_ms)
{
    struct bh_holding *holding = value;
    if (holding->next_ms <= *(uint64_t *)now_ms && !bh_holding_step(holding))
        return true;
    holding->shard->next_ms = MIN(holding->shard->next_ms, holding->next_ms);
    return false;
}

static struct bh_task *next_task(struct bh_shard *shard)
{
    for (;;) {
        uint64_t now_ms = bh_now_ms();
        if (now_ms >= shard->next_ms) {
            shard->next_ms = UINT64_MAX;
            g_hash_table_foreach_remove(shard->holdings, step_if_due, &now_ms);
        }
        if (shard->next_ms == UINT64_MAX)
            return g_async_queue_pop(shard->tasks);
        struct bh_task *task =
            g_async_queue_timeout_pop(shard->tasks, (MAX(shard->next_ms, now_ms) - now_ms) * 1000);
        if (task)
            return task;
    }
}

static void *work(void *context)
{
    struct bh_shard *shard = context;
    for (;;) {
        g_autofree struct bh_task *task = next_task(shard);
        if (!task->run)
            return NULL;
        struct bh_holding *holding = task->creates
                                         ? bh_shard_hold(shard, task->family)
                                         : g_hash_table_lookup(shard->holdings, &task->family);
        task->run(holding, task);
        if (holding && bh_holding_step(holding))
            shard->next_ms = MIN(shard->next_ms, holding->next_ms);
        else if (holding)
            g_hash_table_remove(shard->holdings, &task->family);
    }
}

void bh_shard_start(struct bh_shard *shard)
{
    shard->thread = g_thread_new("bh-replica", work, shard);
}

void bh_shard_post(struct bh_shard *shard, struct bh_task task)
{
    task.shard = shard;
    g_async_queue_push(shard->tasks, g_memdup2(&task, sizeof task));
}

struct call {
    void (*run)(struct bh_shard *shard, void *pointer);
    void *pointer;
    GAsyncQueue *done;
};

static void run_call(struct bh_holding *holding G_GNUC_UNUSED, struct bh_task *task)
{
    struct call *call = task->pointer;
    g_autoptr(GAsyncQueue) done = g_async_queue_ref(call->done);
    call->run(task->shard, call->pointer);
    g_async_queue_push(done, done);
}

void bh_shard_call(struct bh_shard *shard, void (*run)(struct bh_shard *shard, void *pointer),
                   void *pointer)
{
    g_autoptr(GAsyncQueue) done = g_async_queue_new();
    struct call call = {run, pointer, done};
    bh_shard_post(shard, (struct bh_task){.run = run_call, .pointer = &call});
    g_async_queue_pop(done);
}

static void take_candidates(struct bh_holding *unused G_GNUC_UNUSED, struct bh_task *task)
{
    struct bh_shard *shard = task->shard;
    g_array_unref(shard->candidates);
    shard->candidates = task->pointer;
    GHashTableIter holdings;
    g_hash_table_iter_init(&holdings, shard->holdings);
    for (void *holding; g_hash_table_iter_next(&holdings, NULL, &holding);)
        bh_holding_wish(holding);
    shard->next_ms = 0;
}

void bh_shard_post_candidates(struct bh_shard *shard, GArray *candidates)
{
    bh_shard_post(shard,
                  (struct bh_task){.run = take_candidates, .pointer = g_array_ref(candidates)});
}

static void count_loans(struct bh_shard *shard, void *count)
{
    GHashTableIter holdings;
    g_hash_table_iter_init(&holdings, shard->holdings);
    for (void *value; g_hash_table_iter_next(&holdings, NULL, &value);) {
        struct bh_holding *holding = value;
        bh_replica_lost(holding->replica);
        *(uint32_t *)count += holding->loan != NULL;
    }
}

void bh_shard_stop(struct bh_shard *shard)
{
    for (uint32_t loans = shard->thread != NULL; loans; g_usleep(loans ? 2000 : 0)) {
        loans = 0;
        bh_shard_call(shard, count_loans, &loans);
    }
}

void bh_shard_free(struct bh_shard *shard)
{
    if (shard->thread) {
        bh_shard_post(shard, (struct bh_task){0});
        g_thread_join(shard->thread);
    }
    g_hash_table_unref(shard->holdings);
    g_array_unref(shard->candidates);
    bh_store_pool_free(shard->pool);
    g_async_queue_unref(shard->tasks);
    g_free(shard);
}
