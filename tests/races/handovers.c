/* Queues, pools and counted references, which pass memory from one thread to another. */
#include "tests/races/wrap.h"

WRAP(g_async_queue_push, void, GAsyncQueue *queue, void *item)
{
    __tsan_release(queue);
    REAL(g_async_queue_push)(queue, item);
}

WRAP(g_async_queue_push_front, void, GAsyncQueue *queue, void *item)
{
    __tsan_release(queue);
    REAL(g_async_queue_push_front)(queue, item);
}

static void *received(GAsyncQueue *queue, void *item)
{
    if (item)
        __tsan_acquire(queue);
    return item;
}

WRAP(g_async_queue_pop, void *, GAsyncQueue *queue)
{
    return received(queue, REAL(g_async_queue_pop)(queue));
}

WRAP(g_async_queue_try_pop, void *, GAsyncQueue *queue)
{
    return received(queue, REAL(g_async_queue_try_pop)(queue));
}

WRAP(g_async_queue_timeout_pop, void *, GAsyncQueue *queue, guint64 timeout_us)
{
    return received(queue, REAL(g_async_queue_timeout_pop)(queue, timeout_us));
}

/* The addresses of `pushed` and `done` are apart, so that jobs are not ordered among themselves. */
struct pool {
    GFunc run;
    void *context;
    bool serial;
    uint64_t pushed;
    uint64_t done;
};

static void run_job(void *job, void *context)
{
    struct pool *pool = context;
    __tsan_acquire(&pool->pushed);
    if (pool->serial)
        __tsan_acquire(&pool->done);
    pool->run(job, pool->context);
    __tsan_release(&pool->done);
}

WRAP(g_thread_pool_new, GThreadPool *, GFunc run, void *context, int threads, gboolean exclusive,
     GError **error)
{
    struct pool pool = {.run = run, .context = context, .serial = threads == 1};
    return REAL(g_thread_pool_new)(run_job, g_memdup2(&pool, sizeof pool), threads, exclusive,
                                   error);
}

WRAP(g_thread_pool_push, gboolean, GThreadPool *threads, void *job, GError **error)
{
    __tsan_release(&((struct pool *)threads->user_data)->pushed);
    return REAL(g_thread_pool_push)(threads, job, error);
}

WRAP(g_thread_pool_free, void, GThreadPool *threads, gboolean immediate, gboolean wait)
{
    struct pool *pool = threads->user_data;
    REAL(g_thread_pool_free)(threads, immediate, wait);
    if (wait) {
        __tsan_acquire(&pool->done);
        g_free(pool);
    }
}

WRAP(g_atomic_ref_count_dec, gboolean, gatomicrefcount *count)
{
    __tsan_release(count);
    gboolean last = REAL(g_atomic_ref_count_dec)(count);
    if (last)
        __tsan_acquire(count);
    return last;
}

static _Thread_local GDestroyNotify box_clearer;

static void clear_box(void *box)
{
    __tsan_acquire(box);
    if (box_clearer)
        box_clearer(box);
}

WRAP(g_atomic_rc_box_release_full, void, void *box, GDestroyNotify clear)
{
    __tsan_release(box);
    box_clearer = clear;
    REAL(g_atomic_rc_box_release_full)(box, clear_box);
}

/* Whoever drops the last reference frees the elements. GLib does not say who that will be. */
WRAP(g_ptr_array_unref, void, GPtrArray *array)
{
    __tsan_release(array);
    __tsan_acquire(array);
    REAL(g_ptr_array_unref)(array);
}
