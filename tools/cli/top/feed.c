#include "tools/cli/top/feed.h"

#include "tools/cli/rest.h"

#include <signal.h>
#include <sys/eventfd.h>
#include <unistd.h>

const char *const bh_top_views[] = {"tenant", "volume", "client", NULL};
const char *const bh_top_sorts[] = {"bandwidth", "read",  "write",     "iops", "metadata",
                                    "latency",   "queue", "throttled", "name", NULL};

struct bh_top_feed {
    struct bh_admin admin; /* the thread's */
    GThread *thread;
    int ready_fd;
    GMutex lock;
    GCond changed;
    /* Under the lock. */
    bool asked;
    bool stopping;
    struct bh_top_answer answer;
};

int bh_top_fetch(struct bh_admin *admin, const struct bh_top_query *query, json_t **reply,
                 struct bh_error *error)
{
    g_autofree char *limit = g_strdup_printf("%u", query->limit);
    g_autofree char *path = bh_rest_path("/v1/activity?by=%s&sort=%s&limit=%s",
                                         bh_top_views[query->by], bh_top_sorts[query->sort], limit);
    bh_rest_path_add(&path, "tenant", query->only.tenant);
    bh_rest_path_add(&path, "volume", query->only.volume);
    return bh_rest_call(admin, "GET", path, NULL, reply, error);
}

bool bh_top_is_final(int status)
{
    return status == -EKEYREJECTED || status == -EACCES || status == -ENOENT || status == -EINVAL;
}

static void *run(void *argument)
{
    struct bh_top_feed *feed = argument;
    g_mutex_lock(&feed->lock);
    while (!feed->stopping) {
        if (!feed->asked) {
            g_cond_wait(&feed->changed, &feed->lock);
            continue;
        }
        struct bh_top_answer answer = {.query = feed->answer.query};
        g_mutex_unlock(&feed->lock);
        answer.status = bh_top_fetch(&feed->admin, &answer.query, &answer.reply, &answer.error);
        g_mutex_lock(&feed->lock);
        feed->answer = answer;
        feed->asked = false;
        eventfd_write(feed->ready_fd, 1);
    }
    g_mutex_unlock(&feed->lock);
    return NULL;
}

struct bh_top_feed *bh_top_feed_new(struct bh_admin *admin)
{
    int ready_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (ready_fd < 0)
        return NULL;
    struct bh_top_feed *feed = g_new(struct bh_top_feed, 1);
    *feed = (struct bh_top_feed){.admin = *admin, .ready_fd = ready_fd};
    *admin = (struct bh_admin){0};
    g_mutex_init(&feed->lock);
    g_cond_init(&feed->changed);
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    feed->thread = g_thread_new("top-feed", run, feed);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return feed;
}

void bh_top_feed_free(struct bh_top_feed *feed)
{
    static struct bh_top_feed *volatile abandoned G_GNUC_UNUSED; /* so that it is no leak */
    g_mutex_lock(&feed->lock);
    feed->stopping = true;
    bool busy = feed->asked;
    g_cond_signal(&feed->changed);
    g_mutex_unlock(&feed->lock);
    if (busy) {
        abandoned = feed;
        return;
    }
    g_thread_join(feed->thread);
    json_decref(feed->answer.reply);
    bh_admin_clear(&feed->admin);
    close(feed->ready_fd);
    g_cond_clear(&feed->changed);
    g_mutex_clear(&feed->lock);
    g_free(feed);
}

void bh_top_feed_ask(struct bh_top_feed *feed, const struct bh_top_query *query)
{
    G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&feed->lock);
    bh_assert(!feed->asked && !feed->answer.reply);
    feed->answer.query = *query;
    feed->asked = true;
    g_cond_signal(&feed->changed);
}

int bh_top_feed_fd(const struct bh_top_feed *feed)
{
    return feed->ready_fd;
}

bool bh_top_feed_take(struct bh_top_feed *feed, struct bh_top_answer *answer)
{
    eventfd_t count;
    if (eventfd_read(feed->ready_fd, &count) != 0)
        return false;
    G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&feed->lock);
    *answer = feed->answer;
    feed->answer.reply = NULL;
    return true;
}
