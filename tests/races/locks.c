/* Mutexes, conditions and what runs once. */
#include "tests/races/wrap.h"

#include <dlfcn.h>

/* libbulkhead has wrappers of its own for three of these, so ours take the place of GLib's. */
#define REPLACEMENT __attribute__((visibility("hidden")))
static void (*real_lock)(GMutex *mutex);
static void (*real_wait)(GCond *condition, GMutex *mutex);
static gboolean (*real_wait_until)(GCond *condition, GMutex *mutex, gint64 until_us);

__attribute__((constructor(101))) static void find_replaced(void)
{
    real_lock = dlsym(RTLD_NEXT, "g_mutex_lock");
    real_wait = dlsym(RTLD_NEXT, "g_cond_wait");
    real_wait_until = dlsym(RTLD_NEXT, "g_cond_wait_until");
}

static void note_locked(void *mutex, unsigned flags)
{
    __tsan_mutex_pre_lock(mutex, flags);
    __tsan_mutex_post_lock(mutex, flags, 0);
}

static void note_unlocking(void *mutex)
{
    __tsan_mutex_pre_unlock(mutex, 0);
    __tsan_mutex_post_unlock(mutex, 0);
}

REPLACEMENT void g_mutex_lock(GMutex *mutex)
{
    __tsan_mutex_pre_lock(mutex, 0);
    real_lock(mutex);
    __tsan_mutex_post_lock(mutex, 0, 0);
}

WRAP(g_mutex_trylock, gboolean, GMutex *mutex)
{
    gboolean taken = REAL(g_mutex_trylock)(mutex);
    if (taken)
        note_locked(mutex, __tsan_mutex_try_lock);
    return taken;
}

WRAP(g_mutex_unlock, void, GMutex *mutex)
{
    note_unlocking(mutex);
    REAL(g_mutex_unlock)(mutex);
}

WRAP(g_mutex_clear, void, GMutex *mutex)
{
    __tsan_mutex_destroy(mutex, 0);
    REAL(g_mutex_clear)(mutex);
}

WRAP(g_rec_mutex_lock, void, GRecMutex *mutex)
{
    REAL(g_rec_mutex_lock)(mutex);
    note_locked(mutex, __tsan_mutex_write_reentrant);
}

WRAP(g_rec_mutex_unlock, void, GRecMutex *mutex)
{
    note_unlocking(mutex);
    REAL(g_rec_mutex_unlock)(mutex);
}

REPLACEMENT void g_cond_wait(GCond *cond, GMutex *mutex)
{
    note_unlocking(mutex);
    real_wait(cond, mutex);
    note_locked(mutex, 0);
}

REPLACEMENT gboolean g_cond_wait_until(GCond *cond, GMutex *mutex, gint64 end_time)
{
    note_unlocking(mutex);
    gboolean signalled = real_wait_until(cond, mutex, end_time);
    note_locked(mutex, 0);
    return signalled;
}

/* Later callers only load the status, atomically and in our own code, which pairs with these. */

struct once_call {
    GOnce *once;
    GThreadFunc run;
    void *argument;
};

static void *run_once(void *context)
{
    struct once_call *call = context;
    void *result = call->run(call->argument);
    __tsan_release((void *)&call->once->status);
    return result;
}

WRAP(g_once_impl, void *, GOnce *once, GThreadFunc run, void *argument)
{
    void *result = REAL(g_once_impl)(once, run_once, &(struct once_call){once, run, argument});
    __tsan_acquire((void *)&once->status);
    return result;
}

WRAP(g_once_init_enter, gboolean, void *location)
{
    gboolean first = REAL(g_once_init_enter)(location);
    __tsan_acquire(location);
    return first;
}

WRAP(g_once_init_leave, void, void *location, gsize value)
{
    __tsan_release(location);
    REAL(g_once_init_leave)(location, value);
}
