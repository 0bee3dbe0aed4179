#include "tools/cli/bench/mixed.h"

#include "tools/cli/bench/progress.h"
#include "tools/cli/bench/storm.h"
#include "tools/cli/bench/summary.h"

/* Between two runs, so that deleting one's files is over, and it no longer counts as a rival. */
#define REST_US (2 * G_USEC_PER_SEC)

struct tenant {
    const struct bh_bench_job *job;
    struct bh_scratch *scratch;
    GThread *thread;
    int result;
    struct bh_error error;
    struct bh_outcome outcome;
};

static gpointer work(gpointer context)
{
    struct tenant *tenant = context;
    tenant->result =
        tenant->job->workload == &bh_workload_storm
            ? bh_bench_storm_run(tenant->job, tenant->scratch, &tenant->outcome, &tenant->error)
            : bh_bench_job_run(tenant->job, tenant->scratch, &tenant->outcome, &tenant->error);
    return NULL;
}

/* Adds their figures to `rows`, unless that is NULL. */
static int run_at_once(const char *label, const struct bh_bench_job *jobs,
                       struct bh_scratch *scratches, unsigned count, json_t *rows,
                       struct bh_error *error)
{
    g_autofree struct tenant *tenants = g_new0(struct tenant, count);
    struct bh_bench_progress *progress = bh_bench_progress_start(label, jobs, &tenants->outcome);
    for (unsigned i = 0; i < count; i++) {
        tenants[i].job = &jobs[i];
        tenants[i].scratch = &scratches[i];
        tenants[i].thread = g_thread_new("tenant", work, &tenants[i]);
    }
    int rc = 0;
    for (unsigned i = 0; i < count; i++) {
        g_thread_join(tenants[i].thread);
        if (rc == 0 && tenants[i].result < 0)
            rc = bh_fail(error, tenants[i].result, "%s", tenants[i].error.text);
    }
    bh_bench_progress_stop(progress);
    for (unsigned i = 0; rows && rc == 0 && i < count; i++) {
        json_t *row = bh_summary_row(&jobs[i], &tenants[i].outcome);
        json_object_set_new(row, "company", json_string(count > 1 ? "mixed" : "alone"));
        json_array_append_new(rows, row);
    }
    return rc;
}

int bh_bench_mixed_run(const struct bh_bench_plan *plan, struct bh_scratch *scratches, json_t *rows,
                       struct bh_error *error)
{
    struct bh_bench_job preparation = bh_bench_plan_preparation(plan->jobs);
    int rc = run_at_once("writing the reader's files", &preparation, scratches, 1, NULL, error);
    for (unsigned i = 0; i < plan->job_count && rc == 0; i++) {
        const struct bh_bench_job *job = &plan->jobs[i];
        g_autofree char *label = g_strconcat(job->workload->name, " alone", NULL);
        g_usleep(REST_US);
        rc = run_at_once(label, job, &scratches[i], 1, rows, error);
        if (rc == 0 && job->workload->access == BH_ACCESS_CREATE)
            rc = bh_scratch_clear(&scratches[i], job, error);
    }
    if (rc < 0)
        return rc;
    g_usleep(REST_US);
    return run_at_once("all at once", plan->jobs, scratches, plan->job_count, rows, error);
}
