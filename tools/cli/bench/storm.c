#include "tools/cli/bench/storm.h"

#include "tools/cli/bench/worker.h"

#include <glib.h>
#include <stdio.h>

#define BATCH_FILES 200

struct gust {
    struct bh_pass *pass;
    unsigned index;
    GThread *thread;
    struct bh_histogram latency_ns;
};

static bool goes_on(const struct bh_pass *pass)
{
    return !pass->failure && !*pass->scratch->stop &&
           bh_clock_ns(CLOCK_MONOTONIC) < pass->deadline_ns;
}

/* Returns whether the call on the name succeeded. */
static bool change(struct gust *gust, unsigned number, bool creates)
{
    struct bh_bench_store *store = gust->pass->scratch->store;
    struct bh_bench_store_file file = {.access = BH_ACCESS_CREATE};
    char name[32];
    snprintf(name, sizeof name, "storm-%u-%u", gust->index, number);
    uint64_t began_ns = bh_clock_ns(CLOCK_MONOTONIC);
    int rc = creates ? store->ops->open(store, name, &file) : store->ops->unlink(store, name);
    bool changed = rc == 0;
    if (changed && creates)
        rc = store->ops->close(&file);
    uint64_t ended_ns = bh_clock_ns(CLOCK_MONOTONIC);
    if (ended_ns <= gust->pass->deadline_ns)
        bh_histogram_add(&gust->latency_ns, ended_ns - began_ns);
    if (rc < 0) {
        struct bh_error error;
        bh_bench_store_fail(&error, rc, creates ? "create" : "remove", store->directory, name);
        bh_pass_fail(gust->pass, rc, &error);
    }
    return changed;
}

static gpointer blow(gpointer context)
{
    struct gust *gust = context;
    while (goes_on(gust->pass)) {
        unsigned made = 0;
        while (made < BATCH_FILES && goes_on(gust->pass) && change(gust, made, true))
            made++;
        for (unsigned i = 0; i < made; i++)
            change(gust, i, false);
    }
    return NULL;
}

int bh_bench_storm_run(const struct bh_bench_job *job, struct bh_scratch *scratch,
                       struct bh_outcome *outcome, struct bh_error *error)
{
    outcome->elapsed_ns = job->limit_sec * 1000000000;
    outcome->passes = 1;
    struct bh_pass pass = {.job = job,
                           .scratch = scratch,
                           .deadline_ns = bh_clock_ns(CLOCK_MONOTONIC) + outcome->elapsed_ns};
    g_autofree struct gust *gusts = g_new0(struct gust, job->threads);
    for (unsigned i = 0; i < job->threads; i++) {
        gusts[i].pass = &pass;
        gusts[i].index = i;
        gusts[i].thread = g_thread_new("storm", blow, &gusts[i]);
    }
    for (unsigned i = 0; i < job->threads; i++) {
        g_thread_join(gusts[i].thread);
        bh_histogram_merge(&outcome->latency_ns, &gusts[i].latency_ns);
    }
    if (pass.failure)
        return bh_fail(error, pass.failure, "%s", pass.error.text);
    return *scratch->stop ? -EINTR : 0;
}
