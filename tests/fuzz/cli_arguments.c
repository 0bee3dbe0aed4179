/* The input is a command line, with a NUL after each word. */
#include "common/duration.h"
#include "tools/cli/bench/plan.h"
#include "tools/cli/command.h"
#include "tools/cli/spelling.h"
#include "tools/cli/volume.h"

#include <string.h>

#define MAX_WORDS 32

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void check_failure(int rc, const struct bh_error *error)
{
    bh_assert(rc == 0 || (rc < 0 && *error->text && !strchr(error->text, '\n')));
}

static void check_bench_plan(const struct bh_call *call)
{
    struct bh_error error = {{0}};
    struct bh_bench_plan plan;
    int rc = bh_bench_plan_make(call, &plan, &error);
    check_failure(rc, &error);
    for (unsigned i = 0; rc == 0 && i < plan.job_count; i++) {
        const struct bh_bench_job *job = &plan.jobs[i];
        bh_assert(job->threads && job->depth && job->files.count && job->block_bytes);
        bh_assert(job->block_bytes <= job->files.file_bytes);
        bh_assert((job->block_bytes | job->files.file_bytes) % BH_PATTERN_UNIT_BYTES == 0);
    }
}

static void check_duration(const char *text)
{
    struct bh_error error = {{0}};
    uint64_t seconds = 0;
    int rc = bh_duration_parse(text, &seconds, &error);
    check_failure(rc, &error);
    g_autofree char *formatted = bh_duration_format(seconds);
    uint64_t again;
    bh_assert(rc < 0 || (seconds <= BH_DURATION_MAX_SEC &&
                         bh_duration_parse(formatted, &again, NULL) == 0 && again == seconds));
}

static void check_settings(const struct bh_call *call)
{
    struct bh_error error = {{0}};
    g_autoptr(json_t) body = json_object();
    check_failure(bh_volume_read_settings(call, body, &error), &error);
    json_decref(bh_volume_for_people(body));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    g_autofree char *text = g_malloc0(size + 1);
    if (size > 0)
        memcpy(text, data, size);
    char *argv[MAX_WORDS + 1] = {"bulkhead"};
    int argc = 1;
    for (char *word = text; word < text + size && argc < MAX_WORDS; word += strlen(word) + 1)
        argv[argc++] = word;

    struct bh_error error = {{0}};
    struct bh_call call;
    int rc = bh_call_parse(argc, argv, &call, &error);
    check_failure(rc, &error);
    if (rc == 0 && !call.option[BH_OPTION_HELP] && !call.option[BH_OPTION_VERSION])
        bh_assert(call.command->run && call.arguments->len >= call.command->least_arguments);
    /* Whatever the command, since few inputs would spell this one. */
    check_bench_plan(&call);
    check_settings(&call);
    bh_call_clear(&call);
    check_settings(&(struct bh_call){.option[BH_OPTION_SNAPSHOT_SCHEDULE] = text});
    check_duration(text);

    struct bh_volume_name name;
    uint32_t data_shards;
    uint32_t parity_shards;
    uint64_t quota_bytes;
    check_failure(bh_spelling_volume(text, &name, &error), &error);
    check_failure(bh_spelling_snapshot(text, &name, &error), &error);
    check_failure(bh_spelling_code(text, &data_shards, &parity_shards, &error), &error);
    check_failure(bh_spelling_quota(text, &quota_bytes, &error), &error);
    return 0;
}
