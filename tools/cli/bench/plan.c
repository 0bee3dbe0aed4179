#include "tools/cli/bench/plan.h"

#include "common/size.h"
#include "tools/cli/spelling.h"

#include <inttypes.h>
#include <string.h>

#define DEFAULT_SIZE_BYTES (2 * BH_GIB)
#define DEFAULT_SAMPLES 4096
#define DEFAULT_LIMIT_SEC 10
#define DEFAULT_RATE 1000
#define MAX_RATE 10000000
#define MAX_SIZE_BYTES (BH_GIB << 20)
#define MAX_BLOCK_BYTES BH_GIB
#define MAX_BUFFER_GIB 4
#define MAX_SAMPLES 100000000
#define MAX_THREADS 1024
#define MAX_DEPTH 4096
#define MAX_DURATION_SEC (7 * 24 * 3600)

/* Zero where the workload decides. */
struct choices {
    uint64_t size_bytes;
    uint64_t block_bytes;
    uint64_t samples;
    uint64_t threads;
    uint64_t depth;
    uint64_t duration_sec;
    uint64_t seed;
    uint64_t rate;
};

static int read_numbers(const struct bh_call *call, struct choices *choices, struct bh_error *error)
{
    const struct {
        enum bh_option option;
        uint64_t least;
        uint64_t most;
        uint64_t *value;
    } numbers[] = {
        {BH_OPTION_FILES, 1, MAX_SAMPLES, &choices->samples},
        {BH_OPTION_THREADS, 1, MAX_THREADS, &choices->threads},
        {BH_OPTION_DEPTH, 1, MAX_DEPTH, &choices->depth},
        {BH_OPTION_DURATION, 1, MAX_DURATION_SEC, &choices->duration_sec},
        {BH_OPTION_SEED, 0, UINT32_MAX, &choices->seed},
        {BH_OPTION_RATE, 1, MAX_RATE, &choices->rate},
    };
    int rc = 0;
    for (size_t i = 0; i < G_N_ELEMENTS(numbers) && rc == 0; i++) {
        const char *text = call->option[numbers[i].option];
        g_autofree char *what = g_strconcat("--", bh_options[numbers[i].option].name, NULL);
        if (text)
            rc = bh_spelling_number(what, text, numbers[i].least, numbers[i].most, numbers[i].value,
                                    error);
    }
    return rc;
}

static int read_sizes(const struct bh_call *call, struct choices *choices, struct bh_error *error)
{
    const char *size = call->option[BH_OPTION_SIZE];
    const char *block = call->option[BH_OPTION_BLOCK_SIZE];
    if ((size && bh_size_parse(size, &choices->size_bytes, error) < 0) ||
        (block && bh_size_parse(block, &choices->block_bytes, error) < 0))
        return -EINVAL;
    if (size &&
        (choices->size_bytes < BH_PATTERN_UNIT_BYTES || choices->size_bytes > MAX_SIZE_BYTES))
        return bh_fail(error, -EINVAL, "--size cannot be '%s': give a size from 4K to 1P", size);
    if (block && (!choices->block_bytes || choices->block_bytes > MAX_BLOCK_BYTES ||
                  choices->block_bytes % BH_PATTERN_UNIT_BYTES))
        return bh_fail(error, -EINVAL,
                       "--block-size cannot be '%s': give a multiple of 4K up to 1G", block);
    return 0;
}

static int read_workloads(const struct bh_call *call, bool *chosen, struct bh_error *error)
{
    const char *list = call->option[BH_OPTION_WORKLOADS];
    bool can_map = !call->option[BH_OPTION_LIBRARY];
    g_autoptr(GString) known = g_string_new(NULL);
    for (int i = 0; i < BH_WORKLOAD_COUNT; i++) {
        chosen[i] = !list && (can_map || bh_workloads[i].access != BH_ACCESS_MAP);
        g_string_append_printf(known, "%s%s", i ? ", " : "", bh_workloads[i].name);
    }
    g_auto(GStrv) names = g_strsplit(list ? list : "", ",", 0);
    for (char **name = names; *name; name++) {
        g_strstrip(*name);
        int i = 0;
        while (i < BH_WORKLOAD_COUNT && strcmp(*name, bh_workloads[i].name) != 0)
            i++;
        if (i == BH_WORKLOAD_COUNT)
            return bh_fail(error, -EINVAL, "'%.100s' is not a workload: choose from %s", *name,
                           known->str);
        if (!can_map && bh_workloads[i].access == BH_ACCESS_MAP)
            return bh_fail(error, -EINVAL,
                           "the library cannot map files: run %s on a mount, without --library",
                           *name);
        chosen[i] = true;
    }
    return 0;
}

static int make_job(const struct bh_workload *workload, const struct choices *choices,
                    struct bh_bench_job *job, struct bh_error *error)
{
    bool reads = workload->access != BH_ACCESS_CREATE;
    *job = (struct bh_bench_job){
        .workload = workload,
        .threads = choices->threads ?: workload->default_threads,
        .depth = workload->access == BH_ACCESS_MAP ? 1 : choices->depth,
        .block_bytes = choices->block_bytes ?: workload->default_block_bytes,
        .limit_sec = reads ? choices->duration_sec ?: DEFAULT_LIMIT_SEC : 0,
        .repeats = reads && choices->duration_sec,
    };
    unsigned ranks = choices->threads ?: bh_workload_writer(BH_FILES_RANKS)->default_threads;
    unsigned shares = workload->kind == BH_FILES_RANKS ? ranks : 1;
    uint64_t share_bytes =
        choices->size_bytes / shares / BH_PATTERN_UNIT_BYTES * BH_PATTERN_UNIT_BYTES;
    uint64_t least_bytes = choices->block_bytes ?: BH_PATTERN_UNIT_BYTES;
    if (share_bytes < least_bytes)
        return bh_fail(error, -EINVAL,
                       "--size is less than one block for each file: give at least %" PRIu64 "K",
                       shares * least_bytes / BH_KIB);
    job->block_bytes = MIN(job->block_bytes, share_bytes);

    if (workload->kind == BH_FILES_RANKS)
        job->files = (struct bh_file_set){ranks, share_bytes};
    else
        job->files = (struct bh_file_set){
            choices->samples ?: MIN(DEFAULT_SAMPLES, share_bytes / job->block_bytes),
            job->block_bytes};
    if (job->block_bytes * job->threads * job->depth > MAX_BUFFER_GIB * BH_GIB)
        return bh_fail(error, -EINVAL,
                       "%s would need over %dG of buffers: lower --threads, --depth or "
                       "--block-size",
                       workload->name, MAX_BUFFER_GIB);
    return 0;
}

static void add_tenant(struct bh_bench_plan *plan, const char *path, struct bh_bench_job job)
{
    plan->paths[plan->job_count] = path;
    plan->needed_bytes[plan->job_count] = job.files.count * job.files.file_bytes;
    plan->jobs[plan->job_count++] = job;
    plan->path_count = plan->job_count;
}

/* --threads and --block-size are the reader's alone. */
static int plan_mixed(const struct bh_call *call, struct choices choices,
                      struct bh_bench_plan *plan, struct bh_error *error)
{
    if (call->option[BH_OPTION_WORKLOADS] || call->option[BH_OPTION_FILES] ||
        call->option[BH_OPTION_DEPTH])
        return bh_fail(error, -EINVAL,
                       "--writer and --storm make a mixed run, which has workloads of its own: "
                       "leave out --workloads, --files and --depth");
    choices.duration_sec = choices.duration_sec ?: DEFAULT_LIMIT_SEC;
    struct bh_bench_job reader, writer;
    if (make_job(&bh_workload_inference, &choices, &reader, error) < 0)
        return -EINVAL;
    reader.rate = choices.rate ?: DEFAULT_RATE;
    add_tenant(plan, plan->paths[0], reader);

    choices.threads = choices.block_bytes = 0;
    if (make_job(bh_workload_writer(BH_FILES_RANKS), &choices, &writer, error) < 0)
        return -EINVAL;
    writer.limit_sec = choices.duration_sec;
    writer.repeats = true;
    if (call->option[BH_OPTION_WRITER])
        add_tenant(plan, call->option[BH_OPTION_WRITER], writer);
    if (call->option[BH_OPTION_STORM])
        add_tenant(plan, call->option[BH_OPTION_STORM],
                   (struct bh_bench_job){.workload = &bh_workload_storm,
                                         .threads = bh_workload_storm.default_threads,
                                         .depth = 1,
                                         .limit_sec = choices.duration_sec,
                                         .repeats = true});
    return 0;
}

int bh_bench_plan_make(const struct bh_call *call, struct bh_bench_plan *plan,
                       struct bh_error *error)
{
    struct choices choices = {.size_bytes = DEFAULT_SIZE_BYTES, .depth = 1, .seed = 1};
    bool chosen[BH_WORKLOAD_COUNT];
    if (read_numbers(call, &choices, error) < 0 || read_sizes(call, &choices, error) < 0 ||
        read_workloads(call, chosen, error) < 0)
        return -EINVAL;
    *plan = (struct bh_bench_plan){
        .paths = {bh_call_argument(call, 0)},
        .path_count = 1,
        .volume = {call->option[BH_OPTION_LIBRARY], call->option[BH_OPTION_CONFIG],
                   call->option[BH_OPTION_KEY_FILE]},
        .seed = choices.seed,
    };
    struct bh_volume_name name;
    if (plan->volume.name && bh_spelling_volume(plan->volume.name, &name, error) < 0)
        return -EINVAL;
    if (plan->volume.key_file && !plan->volume.name)
        return bh_fail(error, -EINVAL, "--key-file is for --library: give both, or neither");

    if (call->option[BH_OPTION_WRITER] || call->option[BH_OPTION_STORM])
        return plan_mixed(call, choices, plan, error);
    if (choices.rate)
        return bh_fail(error, -EINVAL, "--rate is for a mixed run: give --writer or --storm too");

    bool counted[BH_FILE_KINDS] = {false};
    for (int i = 0; i < BH_WORKLOAD_COUNT; i++) {
        if (!chosen[i])
            continue;
        struct bh_bench_job *job = &plan->jobs[plan->job_count++];
        if (make_job(&bh_workloads[i], &choices, job, error) < 0)
            return -EINVAL;
        if (!counted[job->workload->kind])
            plan->needed_bytes[0] += job->files.count * job->files.file_bytes;
        counted[job->workload->kind] = true;
    }
    return 0;
}

struct bh_bench_job bh_bench_plan_preparation(const struct bh_bench_job *reader)
{
    const struct bh_workload *writer = bh_workload_writer(reader->workload->kind);
    bool samples = writer->kind == BH_FILES_SAMPLES;
    return (struct bh_bench_job){
        .workload = writer,
        .files = reader->files,
        .threads = MIN(reader->files.count, writer->default_threads),
        .depth = 1,
        .block_bytes = samples ? reader->block_bytes
                               : MIN(writer->default_block_bytes, reader->files.file_bytes),
    };
}
