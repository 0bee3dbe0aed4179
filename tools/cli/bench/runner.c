#include "tools/cli/bench/runner.h"

#include "tools/cli/bench/worker.h"

#include <glib.h>
#include <pthread.h>

static void run_workers(struct bh_pass *pass, struct bh_bench_worker **workers)
{
    g_autofree pthread_t *threads = g_new(pthread_t, pass->job->threads);
    unsigned started = 0;
    while (started < pass->job->threads && !pass->failure) {
        int code = pthread_create(&threads[started], NULL, bh_bench_worker_run, workers[started]);
        if (code == 0) {
            started++;
            continue;
        }
        struct bh_error error;
        bh_error_set(&error, "cannot start a thread: %s; lower --threads", g_strerror(code));
        bh_pass_fail(pass, -code, &error);
    }
    while (started > 0)
        pthread_join(threads[--started], NULL);
}

/* All that a pass is timed for: from opening the files to having them closed and durable. */
static void use_files(struct bh_pass *pass, struct bh_bench_worker **workers)
{
    const struct bh_bench_job *job = pass->job;
    struct bh_bench_store *store = pass->scratch->store;
    struct bh_error error;
    unsigned opened = 0;
    while (pass->files && opened < job->files.count && !pass->failure) {
        int rc = bh_scratch_open(pass->scratch, job, opened, &pass->files[opened], &error);
        if (rc == 0)
            pass->outcome->direct = pass->files[opened++].access == BH_ACCESS_DIRECT;
        bh_pass_fail(pass, rc, &error);
    }

    run_workers(pass, workers);

    for (unsigned i = 0; i < opened; i++) {
        int rc = store->ops->close(&pass->files[i]);
        if (rc < 0)
            bh_pass_fail(pass, bh_scratch_fail(pass->scratch, job, i, rc, "close", &error), &error);
    }
    if (job->workload->access != BH_ACCESS_CREATE || pass->failure || *pass->scratch->stop)
        return;
    int rc = store->ops->sync_names(store);
    if (rc < 0)
        bh_pass_fail(pass, bh_bench_store_fail(&error, rc, "sync", store->directory, NULL), &error);
}

static int run_pass(const struct bh_bench_job *job, struct bh_scratch *scratch,
                    uint64_t *deadline_ns, struct bh_outcome *outcome, struct bh_error *error)
{
    g_autofree struct bh_bench_store_file *files =
        job->workload->kind == BH_FILES_RANKS ? g_new(struct bh_bench_store_file, job->files.count)
                                              : NULL;
    struct bh_pass pass = {.job = job,
                           .scratch = scratch,
                           .outcome = outcome,
                           .files = files,
                           .round = scratch->rounds++};
    g_autofree struct bh_bench_worker **workers = g_new0(struct bh_bench_worker *, job->threads);
    for (unsigned i = 0; i < job->threads && !pass.failure; i++)
        workers[i] = bh_bench_worker_new(&pass, i);

    uint64_t cpu_before_ns = bh_clock_ns(CLOCK_PROCESS_CPUTIME_ID);
    uint64_t began_ns = bh_clock_ns(CLOCK_MONOTONIC);
    if (job->limit_sec && !outcome->passes)
        *deadline_ns = began_ns + job->limit_sec * 1000000000;
    pass.deadline_ns = *deadline_ns;
    use_files(&pass, workers);
    uint64_t ended_ns = bh_clock_ns(CLOCK_MONOTONIC);
    outcome->cpu_ns += bh_clock_ns(CLOCK_PROCESS_CPUTIME_ID) - cpu_before_ns;
    outcome->elapsed_ns += ended_ns - began_ns;
    outcome->passes++;

    uint64_t moved_ns = began_ns;
    for (unsigned i = 0; i < job->threads && workers[i]; i++) {
        uint64_t worker_ns = bh_bench_worker_finish(workers[i]);
        moved_ns = MAX(moved_ns, worker_ns);
    }
    if (job->workload->access == BH_ACCESS_CREATE)
        outcome->sync_ns += ended_ns - moved_ns;
    if (pass.failure)
        return bh_fail(error, pass.failure, "%s", pass.error.text);
    return *scratch->stop ? -EINTR : 0;
}

int bh_bench_job_run(const struct bh_bench_job *job, struct bh_scratch *scratch,
                     struct bh_outcome *outcome, struct bh_error *error)
{
    uint64_t deadline_ns = UINT64_MAX;
    do {
        if (job->workload->access == BH_ACCESS_CREATE) {
            int rc = bh_scratch_clear(scratch, job, error);
            if (rc < 0)
                return rc;
        } else {
            int warmth = bh_scratch_chill(scratch, job, error);
            if (warmth < 0)
                return warmth;
            outcome->warmth = MAX(outcome->warmth, (enum bh_warmth)warmth);
        }
        if (bh_clock_ns(CLOCK_MONOTONIC) >= deadline_ns)
            break;
        int rc = run_pass(job, scratch, &deadline_ns, outcome, error);
        if (rc < 0)
            return rc;
    } while (job->repeats && bh_clock_ns(CLOCK_MONOTONIC) < deadline_ns);
    return 0;
}
