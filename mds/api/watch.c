#include "mds/api/watch.h"

#include "common/clock.h"

#include <pthread.h>
#include <string.h>

#define NEVER UINT64_MAX

struct bh_api_watch {
    GThread *thread;
    pthread_mutex_t lock; /* guards the rest */
    pthread_cond_t changed;
    GQueue all;
    uint64_t wake_ms;
    bool cancelled;
    bool stopping;
};

static void *run(void *context)
{
    struct bh_api_watch *watch = context;
    pthread_mutex_lock(&watch->lock);
    while (!watch->stopping) {
        uint64_t now_ms = bh_now_ms();
        watch->wake_ms = NEVER;
        for (GList *at = watch->all.head; at; at = at->next) {
            struct bh_api_watched *watched = at->data;
            if (watched->deadline_ms <= now_ms) {
                shutdown(watched->fd, SHUT_RDWR);
                watched->deadline_ms = NEVER;
            }
            watch->wake_ms = MIN(watch->wake_ms, watched->deadline_ms);
        }
        if (watch->wake_ms == NEVER) {
            pthread_cond_wait(&watch->changed, &watch->lock);
        } else {
            struct timespec until = bh_monotonic_after_ms(watch->wake_ms - now_ms);
            pthread_cond_clockwait(&watch->changed, &watch->lock, CLOCK_MONOTONIC, &until);
        }
    }
    pthread_mutex_unlock(&watch->lock);
    return NULL;
}

struct bh_api_watch *bh_api_watch_new(void)
{
    struct bh_api_watch *watch = g_new0(struct bh_api_watch, 1);
    pthread_mutex_init(&watch->lock, NULL);
    pthread_cond_init(&watch->changed, NULL);
    watch->thread = g_thread_new("api-watch", run, watch);
    return watch;
}

void bh_api_watch_cancel(struct bh_api_watch *watch)
{
    pthread_mutex_lock(&watch->lock);
    watch->cancelled = true;
    for (GList *at = watch->all.head; at; at = at->next)
        bh_api_caller_cancel(&((struct bh_api_watched *)at->data)->caller);
    pthread_mutex_unlock(&watch->lock);
}

void bh_api_watch_free(struct bh_api_watch *watch)
{
    pthread_mutex_lock(&watch->lock);
    watch->stopping = true;
    pthread_cond_signal(&watch->changed);
    pthread_mutex_unlock(&watch->lock);
    g_thread_join(watch->thread);
    pthread_cond_destroy(&watch->changed);
    pthread_mutex_destroy(&watch->lock);
    g_free(watch);
}

void bh_api_watch_add(struct bh_api_watch *watch, struct bh_api_watched *watched)
{
    pthread_mutex_lock(&watch->lock);
    watched->link.data = watched;
    watched->deadline_ms = NEVER;
    g_queue_push_tail_link(&watch->all, &watched->link);
    if (watch->cancelled)
        bh_api_caller_cancel(&watched->caller);
    pthread_mutex_unlock(&watch->lock);
}

void bh_api_watch_remove(struct bh_api_watch *watch, struct bh_api_watched *watched)
{
    pthread_mutex_lock(&watch->lock);
    g_queue_unlink(&watch->all, &watched->link);
    pthread_mutex_unlock(&watch->lock);
}

void bh_api_watch_count(struct bh_api_watch *watch, struct bh_api_watched *watched,
                        const char *party, unsigned share)
{
    pthread_mutex_lock(&watch->lock);
    bool joins = *party && strcmp(watched->party, party) != 0;
    g_strlcpy(watched->party, party, sizeof watched->party);
    unsigned count = 0;
    for (GList *at = watch->all.tail; joins && at; at = at->prev) {
        struct bh_api_watched *each = at->data;
        if (each == watched || strcmp(each->party, party) != 0 || ++count < share)
            continue;
        shutdown(each->fd, SHUT_RDWR);
        each->party[0] = '\0';
    }
    pthread_mutex_unlock(&watch->lock);
}

void bh_api_watch_allow(struct bh_api_watch *watch, struct bh_api_watched *watched,
                        uint64_t time_ms)
{
    pthread_mutex_lock(&watch->lock);
    watched->deadline_ms = time_ms ? bh_now_ms() + time_ms : NEVER;
    if (watched->deadline_ms < watch->wake_ms)
        pthread_cond_signal(&watch->changed);
    pthread_mutex_unlock(&watch->lock);
}
