/*
 * The linker sends every call of these functions here (--wrap, in CMakeLists.txt), so that the core
 * and common/ need know nothing of fork. Code that the library runs may
 * sleep only in these, or a fork would have to wait for it.
 */
#include "client/lib/gate.h"

#include <glib.h>
#include <netdb.h>
#include <poll.h>
#include <pthread.h>

/* NOLINTBEGIN(clang-diagnostic-reserved-identifier): the linker's names
 */
#define WRAP(type, name, ...)                                                                      \
    type __real_##name(__VA_ARGS__);                                                               \
    type __wrap_##name(__VA_ARGS__);                                                               \
    type __wrap_##name(__VA_ARGS__)

static void wake_up(const bool *was_inside)
{
    if (*was_inside)
        bh_gate_step_in();
}

/* Outside the gate until the end of the block. */
#define ASLEEP __attribute__((cleanup(wake_up), unused)) const bool was_inside = bh_gate_step_out()

WRAP(int, poll, struct pollfd *fds, nfds_t count, int timeout_ms)
{
    ASLEEP;
    return __real_poll(fds, count, timeout_ms);
}

/* What _FORTIFY_SOURCE makes of some calls of poll. */
WRAP(int, __poll_chk, struct pollfd *fds, nfds_t count, int timeout_ms, size_t fds_bytes)
{
    ASLEEP;
    return __real___poll_chk(fds, count, timeout_ms, fds_bytes);
}

WRAP(void, g_usleep, gulong time_us)
{
    ASLEEP;
    __real_g_usleep(time_us);
}

WRAP(int, pthread_join, pthread_t thread, void **result)
{
    ASLEEP;
    return __real_pthread_join(thread, result);
}

WRAP(int, pthread_cond_wait, pthread_cond_t *condition, pthread_mutex_t *mutex)
{
    ASLEEP;
    return __real_pthread_cond_wait(condition, mutex);
}

WRAP(int, pthread_cond_timedwait, pthread_cond_t *condition, pthread_mutex_t *mutex,
     const struct timespec *until)
{
    ASLEEP;
    return __real_pthread_cond_timedwait(condition, mutex, until);
}

WRAP(int, pthread_cond_clockwait, pthread_cond_t *condition, pthread_mutex_t *mutex,
     clockid_t clock, const struct timespec *until)
{
    ASLEEP;
    return __real_pthread_cond_clockwait(condition, mutex, clock, until);
}

WRAP(void, g_cond_wait, GCond *condition, GMutex *mutex)
{
    ASLEEP;
    __real_g_cond_wait(condition, mutex);
}

WRAP(gboolean, g_cond_wait_until, GCond *condition, GMutex *mutex, gint64 until_us)
{
    ASLEEP;
    return __real_g_cond_wait_until(condition, mutex, until_us);
}

/* A mutex may be a global one, so these two do not keep it while they wait for a fork to end. */
WRAP(int, pthread_mutex_lock, pthread_mutex_t *mutex)
{
    while (pthread_mutex_trylock(mutex) != 0) {
        bool was_inside = bh_gate_step_out();
        int rc = __real_pthread_mutex_lock(mutex);
        if (!was_inside || bh_gate_try_step_in())
            return rc;
        pthread_mutex_unlock(mutex);
        bh_gate_step_in();
    }
    return 0;
}

WRAP(void, g_mutex_lock, GMutex *mutex)
{
    while (!g_mutex_trylock(mutex)) {
        bool was_inside = bh_gate_step_out();
        __real_g_mutex_lock(mutex);
        if (!was_inside || bh_gate_try_step_in())
            return;
        g_mutex_unlock(mutex);
        bh_gate_step_in();
    }
}

/* It takes libc's locks, and so stays inside. One slow lookup after another would starve a fork. */
WRAP(int, getaddrinfo, const char *host, const char *port, const struct addrinfo *hints,
     struct addrinfo **found)
{
    while (bh_gate_is_member() && bh_gate_fork_waits() && host && !g_hostname_is_ip_address(host))
        __wrap_g_usleep(1000);
    return __real_getaddrinfo(host, port, hints, found);
}

struct start {
    void *(*run)(void *context);
    void *context;
    struct bh_gate_place *place;
};

static void *run_thread(void *context)
{
    struct start start = *(struct start *)context;
    g_free(context);
    bh_gate_adopt(start.place);
    return start.run(start.context);
}

WRAP(int, pthread_create, pthread_t *thread, const pthread_attr_t *attributes,
     void *(*run)(void *context), void *context)
{
    if (!bh_gate_is_member())
        return __real_pthread_create(thread, attributes, run, context);
    struct start *start = g_new(struct start, 1);
    *start = (struct start){run, context, bh_gate_reserve()};
    int rc = __real_pthread_create(thread, attributes, run_thread, start);
    if (rc != 0) {
        bh_gate_cancel(start->place);
        g_free(start);
    }
    return rc;
}

static int track(int fd)
{
    if (fd >= 0 && bh_gate_is_member())
        bh_gate_track(fd, true);
    return fd;
}

WRAP(int, socket, int domain, int type, int protocol)
{
    return track(__real_socket(domain, type, protocol));
}

WRAP(int, eventfd, unsigned count, int flags)
{
    return track(__real_eventfd(count, flags));
}

WRAP(int, close, int fd)
{
    if (bh_gate_is_member())
        bh_gate_track(fd, false);
    return __real_close(fd);
}
/* NOLINTEND(clang-diagnostic-reserved-identifier) */
