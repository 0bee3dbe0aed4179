#include "tools/cli/bench/progress.h"

#include <glib.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <unistd.h>

#define REFRESH_US 250000
#define BAR_COLUMNS 20
#define ERASE_REST "\033[K"

struct bh_bench_progress {
    const char *label;
    const struct bh_bench_job *job;
    const struct bh_outcome *outcome;
    GThread *thread;
    GAsyncQueue *stop;
};

static void draw(const struct bh_bench_progress *progress, uint64_t moved_bytes, double elapsed_sec)
{
    const struct bh_bench_job *job = progress->job;
    double by_bytes =
        (double)moved_bytes / (double)MAX(job->files.count * job->files.file_bytes, 1);
    double by_time = job->limit_sec ? elapsed_sec / (double)job->limit_sec : 0;
    double done = MIN(job->repeats ? by_time : MAX(by_bytes, by_time), 1);
    g_autofree char *bar = g_strnfill((size_t)(done * BAR_COLUMNS), '#');
    g_autofree char *state =
        !job->files.count ? g_strdup("")
        : !moved_bytes    ? g_strdup("starting")
        : done == 1 && job->workload->access == BH_ACCESS_CREATE
            ? g_strdup("syncing")
            : g_strdup_printf("%.0f MB/s", (double)moved_bytes / 1e6 / MAX(elapsed_sec, 1e-3));
    g_autofree char *line = g_strdup_printf("%s [%-*s] %3.0f%% %s", progress->label, BAR_COLUMNS,
                                            bar, done * 100, state);
    /* A line that wraps could not be drawn over. */
    struct winsize window;
    bool known = ioctl(STDERR_FILENO, TIOCGWINSZ, &window) == 0 && window.ws_col > 0;
    fprintf(stderr, "\r%.*s" ERASE_REST, known ? window.ws_col - 1 : 79, line);
}

static void *follow(void *argument)
{
    struct bh_bench_progress *progress = argument;
    int64_t began_us = g_get_monotonic_time();
    do {
        uint64_t moved_bytes = progress->outcome->moved_bytes;
        int64_t now_us = g_get_monotonic_time();
        if (!moved_bytes && progress->job->files.count)
            began_us = now_us;
        draw(progress, moved_bytes, (double)(now_us - began_us) / 1e6);
    } while (!g_async_queue_timeout_pop(progress->stop, REFRESH_US));
    fputs("\r" ERASE_REST, stderr);
    return NULL;
}

struct bh_bench_progress *bh_bench_progress_start(const char *label, const struct bh_bench_job *job,
                                                  const struct bh_outcome *outcome)
{
    if (!isatty(STDERR_FILENO) || g_strcmp0(g_getenv("TERM"), "dumb") == 0)
        return NULL;
    struct bh_bench_progress *progress = g_new(struct bh_bench_progress, 1);
    *progress = (struct bh_bench_progress){label, job, outcome, NULL, g_async_queue_new()};
    progress->thread = g_thread_new("progress", follow, progress);
    return progress;
}

void bh_bench_progress_stop(struct bh_bench_progress *progress)
{
    if (!progress)
        return;
    g_async_queue_push(progress->stop, progress);
    g_thread_join(progress->thread);
    g_async_queue_unref(progress->stop);
    g_free(progress);
}
