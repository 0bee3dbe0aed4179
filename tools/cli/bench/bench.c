/* `bulkhead bench`: runs a plan's jobs one after another. */
#include "tools/cli/admin.h"
#include "tools/cli/bench/interrupt.h"
#include "tools/cli/bench/mixed.h"
#include "tools/cli/bench/progress.h"
#include "tools/cli/bench/summary.h"
#include "tools/cli/report.h"

static int check_room(const struct bh_bench_plan *plan, unsigned index,
                      const struct bh_bench_store *store, struct bh_error *error)
{
    if (plan->needed_bytes[index] <= store->free_bytes)
        return 0;
    g_autofree char *needed =
        g_format_size_full(plan->needed_bytes[index], G_FORMAT_SIZE_IEC_UNITS);
    g_autofree char *room = g_format_size_full(store->free_bytes, G_FORMAT_SIZE_IEC_UNITS);
    return bh_fail(error, -ENOSPC,
                   "the benchmark needs %s, and %.300s has %s free: make room, or lower --size or "
                   "--files",
                   needed, plan->paths[index], room);
}

/* Adds the job's figures to `rows`, unless that is NULL. */
static int run_job(const char *label, const struct bh_bench_job *job, struct bh_scratch *scratch,
                   json_t *rows, struct bh_error *error)
{
    g_autofree struct bh_outcome *outcome = g_new0(struct bh_outcome, 1);
    struct bh_bench_progress *progress = bh_bench_progress_start(label, job, outcome);
    int rc = bh_bench_job_run(job, scratch, outcome, error);
    bh_bench_progress_stop(progress);
    if (rc == 0 && rows)
        json_array_append_new(rows, bh_summary_row(job, outcome));
    return rc;
}

static int run_plan(const struct bh_bench_plan *plan, struct bh_scratch *scratch, json_t *rows,
                    struct bh_error *error)
{
    int rc = 0;
    for (unsigned i = 0; i < plan->job_count && rc == 0; i++) {
        const struct bh_bench_job *job = &plan->jobs[i];
        const struct bh_workload *workload = job->workload;
        g_autofree char *label =
            g_strdup_printf("%u/%u %s", i + 1, plan->job_count, workload->name);
        if (workload->access != BH_ACCESS_CREATE && !scratch->made[workload->kind]) {
            g_autofree char *preparing = g_strconcat(label, ": writing its files", NULL);
            struct bh_bench_job preparation = bh_bench_plan_preparation(job);
            rc = run_job(preparing, &preparation, scratch, NULL, error);
        }
        if (rc == 0)
            rc = run_job(label, job, scratch, rows, error);
    }
    return rc;
}

int bh_run_bench(const struct bh_call *call, struct bh_error *error)
{
    struct bh_bench_plan plan;
    int rc = bh_bench_plan_make(call, &plan, error);
    if (rc < 0)
        return rc;
    const atomic_int *stop = bh_interrupt_catch();
    struct bh_scratch scratches[BH_BENCH_MAX_PATHS] = {0};
    for (unsigned i = 0; i < plan.path_count && rc == 0; i++) {
        rc = bh_scratch_make(&scratches[i], i == 0 && plan.volume.name ? &plan.volume : NULL,
                             plan.paths[i], plan.seed, stop, error);
        rc = rc ?: check_room(&plan, i, scratches[i].store, error);
    }

    g_autoptr(json_t) rows = json_array();
    if (rc == 0)
        rc = plan.path_count > 1 ? bh_bench_mixed_run(&plan, scratches, rows, error)
                                 : run_plan(&plan, scratches, rows, error);
    struct bh_error leftover;
    int removed = 0;
    for (unsigned i = 0; i < plan.path_count && scratches[i].store; i++)
        removed = bh_scratch_remove(&scratches[i], &leftover) ?: removed;

    if (call->option[BH_OPTION_JSON] && rc == 0)
        bh_summary_print_json(&plan, rows);
    else if (!call->option[BH_OPTION_JSON] && json_array_size(rows) > 0)
        bh_summary_print_table(rows);
    if (removed < 0 && (rc < 0 || *stop))
        bh_report_warning("%s", leftover.text);
    bh_interrupt_obey();
    return rc == 0 && removed < 0 ? bh_fail(error, removed, "%s", leftover.text) : rc;
}
