#include "tools/cli/bench/summary.h"

#include "tools/cli/admin.h"
#include "tools/cli/report.h"

#include <stdio.h>

static const struct {
    const char *name;
    const char *note;
} warmths[] = {
    [BH_WARMTH_COLD] = {"cold", NULL},
    [BH_WARMTH_UNKNOWN] = {"unknown", "reads may not be cold: the page cache was emptied, but this "
                                      "file system may have caches of its own"},
    [BH_WARMTH_WARM] = {"warm", "reads are not cold: the kernel kept the data in memory"},
};

static void set_count(json_t *row, const char *key, uint64_t count)
{
    json_object_set_new(row, key, json_integer((json_int_t)count));
}

static void set_ratio(json_t *row, const char *key, uint64_t amount, double unit)
{
    json_object_set_new(row, key, json_real((double)amount / unit));
}

json_t *bh_summary_row(const struct bh_bench_job *job, const struct bh_outcome *outcome)
{
    const struct bh_histogram *latency = &outcome->latency_ns;
    double elapsed_sec = (double)MAX(outcome->elapsed_ns, 1) / 1e9;
    bool writes = job->workload->access == BH_ACCESS_CREATE;
    json_t *row =
        json_pack("{ss ss? sb}", "name", job->workload->name, "cache",
                  writes ? NULL : warmths[outcome->warmth].name, "direct", outcome->direct);
    set_count(row, "threads", job->threads);
    set_count(row, "depth", job->depth);
    set_count(row, "block_bytes", job->block_bytes);
    set_count(row, "files", job->files.count);
    set_count(row, "file_bytes", job->files.file_bytes);
    set_count(row, "passes", outcome->passes);
    set_count(row, "operations", latency->count);
    set_count(row, "moved_bytes", outcome->moved_bytes);
    set_ratio(row, "elapsed_sec", outcome->elapsed_ns, 1e9);
    set_ratio(row, "sync_sec", outcome->sync_ns, 1e9);
    set_ratio(row, "cpu_sec", outcome->cpu_ns, 1e9);
    set_ratio(row, "bytes_per_sec", outcome->moved_bytes, elapsed_sec);
    set_ratio(row, "operations_per_sec", latency->count, elapsed_sec);
    set_ratio(row, "p50_us", bh_histogram_percentile(latency, 50), 1e3);
    set_ratio(row, "p95_us", bh_histogram_percentile(latency, 95), 1e3);
    set_ratio(row, "p99_us", bh_histogram_percentile(latency, 99), 1e3);
    set_ratio(row, "max_us", latency->largest, 1e3);
    return row;
}

void bh_summary_print_json(const struct bh_bench_plan *plan, json_t *rows)
{
    g_autofree char *path = g_utf8_make_valid(plan->paths[0], -1);
    g_autoptr(json_t) report =
        json_pack("{ss ss ss? sI sO}", "version", BH_VERSION, "path", path, "library",
                  plan->volume.name, "seed", (json_int_t)plan->seed, "workloads", rows);
    bh_report_json(report);
}

static double number_at(const json_t *row, const char *key)
{
    return json_number_value(json_object_get(row, key));
}

/* Replaces a member by its text in `unit`s, with at least three digits. */
static void round_off(json_t *row, const char *key, double unit)
{
    double value = number_at(row, key) / unit;
    int decimals = value >= 100 ? 0 : value >= 10 ? 1 : value >= 1 ? 2 : 3;
    json_object_set_new(row, key, json_sprintf("%.*f", decimals, value));
}

/* The rows of a mixed run: each job alone, then each in company. The first is the reader. */
static void print_comparison(const json_t *rows)
{
    size_t count = 0;
    while (g_strcmp0(json_string_value(json_object_get(json_array_get(rows, count), "company")),
                     "alone") == 0)
        count++;
    for (size_t i = 0; i < count && count + i < json_array_size(rows); i++) {
        const json_t *alone = json_array_get(rows, i), *mixed = json_array_get(rows, count + i);
        const char *name = json_string_value(json_object_get(alone, "name"));
        const char *key = i == 0 ? "p99_us" : "operations_per_sec";
        double ratio = number_at(mixed, key) / MAX(number_at(alone, key), 1e-9);
        if (i == 0)
            printf("Mixed, %s has %.2f times the p99 that it has alone.\n", name, ratio);
        else
            printf("Mixed, %s keeps %.0f%% of its speed.\n", name, ratio * 100);
    }
}

static void print_notes(const json_t *rows)
{
    bool seen[G_N_ELEMENTS(warmths)] = {false};
    for (size_t i = 0; i < json_array_size(rows); i++) {
        const json_t *row = json_array_get(rows, i);
        const char *cache = json_string_value(json_object_get(row, "cache"));
        if (!cache && !json_object_get(row, "company"))
            printf("The checkpoint's time includes %.3f s of fsync after its last write.\n",
                   number_at(row, "sync_sec"));
        for (size_t j = 0; j < G_N_ELEMENTS(warmths); j++) {
            if (seen[j] || !warmths[j].note || g_strcmp0(cache, warmths[j].name) != 0)
                continue;
            printf("With cache '%s', %s.\n", cache, warmths[j].note);
            seen[j] = true;
        }
    }
}

void bh_summary_print_table(const json_t *rows)
{
    static const struct bh_column columns[] = {
        {"name", "WORKLOAD"},
        {"threads", "THREADS"},
        {"depth", "DEPTH"},
        {"block_bytes", "BLOCK"},
        {"elapsed_sec", "SECONDS"},
        {"bytes_per_sec", "MB/S"},
        {"operations_per_sec", "OPS/S"},
        {"p50_us", "P50 MS"},
        {"p95_us", "P95 MS"},
        {"p99_us", "P99 MS"},
        {"cache", "CACHE"},
        {0},
    };
    g_autoptr(json_t) shown = json_deep_copy(rows);
    for (size_t i = 0; i < json_array_size(shown); i++) {
        json_t *row = json_array_get(shown, i);
        const char *company = json_string_value(json_object_get(row, "company"));
        const char *name = json_string_value(json_object_get(row, "name"));
        if (company)
            json_object_set_new(row, "name", json_sprintf("%s, %s", name, company));
        round_off(row, "elapsed_sec", 1);
        round_off(row, "bytes_per_sec", 1e6);
        round_off(row, "operations_per_sec", 1);
        round_off(row, "p50_us", 1e3);
        round_off(row, "p95_us", 1e3);
        round_off(row, "p99_us", 1e3);
    }
    bh_report_table(shown, columns);
    print_comparison(rows);
    print_notes(rows);
}
