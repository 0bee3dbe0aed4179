/* `bulkhead import`: its options, its passes and its report. */
#include "tools/cli/import/import.h"

#include "common/clock.h"
#include "common/workers.h"
#include "tools/cli/report.h"

#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>

#define MAX_PASSES 10
#define BETWEEN_PASSES_US 200000

static _Atomic bool interrupted;

/* A second walk, which runs ahead of the copy so that the meter knows the whole. */
struct census {
    struct bh_import *import;
    _Atomic bool ending;
};

static void on_signal(G_GNUC_UNUSED int number)
{
    interrupted = true;
}

/* The second signal kills. One that the caller ignores, as nohup does, stays so. */
static void catch_signal(int number)
{
    struct sigaction action;
    if (sigaction(number, NULL, &action) < 0 || action.sa_handler == SIG_IGN)
        return;
    action = (struct sigaction){.sa_handler = on_signal, .sa_flags = SA_RESTART | SA_RESETHAND};
    sigaction(number, &action, NULL);
}

static void count_file(struct bh_meter *meter, const struct stat *status)
{
    meter->total_files++;
    meter->total_bytes += S_ISREG(status->st_mode) ? (uint64_t)status->st_size : 0;
}

static void *run_census(void *context)
{
    struct census *census = context;
    struct bh_import *import = census->import;
    BH_CLOSED int fd = open(import->source, O_PATH | O_CLOEXEC);
    struct bh_tree_entry entry;
    if (fd < 0 || fstat(fd, &entry.status) < 0)
        return NULL;
    if (S_ISDIR(entry.status.st_mode)) {
        struct bh_tree *tree = bh_tree_new(fd, "");
        enum bh_tree_event event;
        while (!census->ending && (event = bh_tree_next(tree, &entry)) != BH_TREE_END)
            if (event == BH_TREE_FILE)
                count_file(&import->meter, &entry.status);
        bh_tree_free(tree);
    } else {
        count_file(&import->meter, &entry.status);
    }
    import->meter.has_totals = true;
    return NULL;
}

/* `pass` is left as the last one ended. */
static int run_passes(struct bh_import *import, struct bh_import_pass *pass)
{
    for (int i = 1;; i++) {
        *pass = (struct bh_import_pass){.import = import};
        int rc = bh_import_pass_run(pass);
        if (!pass->void_session || pass->fatal)
            return rc;
        if (interrupted || i == MAX_PASSES)
            return bh_fail(&pass->error, -EIO,
                           "the mount's client was replaced or evicted: see its log, then run "
                           "this again to go on");
        bh_meter_note(&import->meter, import->destination,
                      "the mount's client was replaced or evicted; going over the files again");
        import->lost_sec = import->lost_sec ?: time(NULL);
        bh_meter_rewind(&import->meter);
        g_usleep(BETWEEN_PASSES_US);
    }
}

static void report_json(const struct bh_import *import, const struct bh_import_counts *counts,
                        json_t *failures, bool complete, double seconds)
{
    const struct {
        const char *key;
        uint64_t value;
    } numbers[] = {
        {"directories", counts->directories},
        {"copied_files", counts->copied},
        {"linked_files", counts->linked},
        {"unchanged_files", counts->unchanged},
        {"failed_files", import->meter.failed},
        {"size_bytes", counts->bytes},
        {"written_bytes", import->written_bytes},
        {"resumed_bytes", counts->resumed_bytes},
        {"owners_not_kept", counts->owners_not_kept},
        {"attributes_not_kept", counts->attributes_not_kept},
    };
    json_auto_t *report = json_pack("{sbsf}", "complete", complete, "seconds", seconds);
    for (size_t i = 0; i < G_N_ELEMENTS(numbers); i++)
        json_object_set_new(report, numbers[i].key, json_integer((json_int_t)numbers[i].value));
    json_object_set(report, "failures", failures);
    bh_report_json(report);
}

static void report_text(const struct bh_import *import, const struct bh_import_counts *counts,
                        double seconds)
{
    g_autofree char *size = bh_meter_size(counts->bytes);
    g_autofree char *written = bh_meter_size(import->written_bytes);
    g_autofree char *rate = bh_meter_size((uint64_t)((double)import->written_bytes / seconds));
    printf("%" PRIu64 " files, %s%s: %" PRIu64 " copied, %" PRIu64 " linked, %" PRIu64
           " there already; wrote %s in %.1f s (%s/s)\n",
           counts->copied + counts->linked + counts->unchanged, size,
           import->verify ? ", verified" : "", counts->copied, counts->linked, counts->unchanged,
           written, seconds, rate);
    if (counts->owners_not_kept)
        printf("%" PRIu64 " did not keep their owner or group, which takes root\n",
               counts->owners_not_kept);
    if (counts->attributes_not_kept)
        printf("%" PRIu64 " xattrs, modes or times were not permitted or not supported there\n",
               counts->attributes_not_kept);
}

int bh_run_import(const struct bh_call *call, struct bh_error *error)
{
    struct bh_import import = {
        .source = bh_call_argument(call, 0),
        .destination = bh_call_argument(call, 1),
        .verify = call->option[BH_OPTION_VERIFY] != NULL,
        .replace = call->option[BH_OPTION_REPLACE] != NULL,
        .interrupted = &interrupted,
    };
    int rc = bh_threads_option(call, &import.threads, error);
    if (rc < 0)
        return rc;
    import.umask = umask(0);
    import.spare_lanes = (int32_t)import.threads - 1;
    import.buffers = g_async_queue_new_full(g_aligned_free);
    catch_signal(SIGINT);
    catch_signal(SIGTERM);
    catch_signal(SIGHUP);

    bh_meter_start(&import.meter);
    struct census census = {.import = &import};
    pthread_t thread;
    bool counting = bh_thread_start(&thread, "census", run_census, &census) == 0;
    struct bh_import_pass pass;
    rc = run_passes(&import, &pass);
    census.ending = true;
    if (counting)
        pthread_join(thread, NULL);
    json_auto_t *failures = bh_meter_end(&import.meter);
    g_async_queue_unref(import.buffers);

    if (rc < 0)
        *error = pass.error;
    else if (interrupted)
        rc = bh_fail(error, -EINTR, "interrupted: run this again to go on");
    else if (import.meter.failed)
        rc = bh_fail(error, -EIO,
                     "%" PRIu64 " named above could not be imported, and the rest was: see to "
                     "those, then run this again",
                     import.meter.failed);
    double seconds = (double)MAX(bh_now_ms() - import.meter.began_ms, 1) / 1000;
    if (pass.began && call->option[BH_OPTION_JSON])
        report_json(&import, &pass.counts, failures, rc == 0, seconds);
    else if (pass.began)
        report_text(&import, &pass.counts, seconds);
    return rc;
}
