/* The benchmark's runner, on a store in memory that moves too little and ends out of order. */
#include "tests/unit/unit.h"
#include "tools/cli/bench/runner.h"

#include <glib.h>
#include <stdlib.h>
#include <string.h>

#define UNIT BH_PATTERN_UNIT_BYTES
#define MAX_FILES 9
#define MAX_FILE_UNITS 23
#define SYNC_US 5000

static struct {
    char data[MAX_FILES][MAX_FILE_UNITS * UNIT];
    atomic_int visits[MAX_FILES][MAX_FILE_UNITS];
    atomic_bool dirty[MAX_FILES];
    atomic_int open_files;
    atomic_int deepest;
    atomic_int transfers_left; /* then one fails */
    int sync_result;
    int chills;
} model;

static int open_file(G_GNUC_UNUSED struct bh_bench_store *store, const char *name,
                     struct bh_bench_store_file *file)
{
    file->fd = (int)strtol(strchr(name, '-') + 1, NULL, 10);
    model.open_files++;
    return 0;
}

static int close_file(G_GNUC_UNUSED struct bh_bench_store_file *file)
{
    model.open_files--;
    return 0;
}

static int64_t transfer_some(const struct bh_bench_transfer *transfer)
{
    if (model.transfers_left-- == 0)
        return -ENOSPC;
    int file = transfer->file->fd;
    uint64_t length = MIN(transfer->length, 2 * UNIT);
    if (transfer->file->access == BH_ACCESS_CREATE) {
        memcpy(&model.data[file][transfer->offset], transfer->buffer, length);
        model.dirty[file] = true;
    } else {
        memcpy(transfer->buffer, &model.data[file][transfer->offset], length);
    }
    for (uint64_t at = 0; at < length; at += UNIT)
        model.visits[file][(transfer->offset + at) / UNIT]++;
    return (int64_t)length;
}

static int sync_file(struct bh_bench_store_file *file)
{
    g_usleep(SYNC_US);
    model.dirty[file->fd] = false;
    return model.sync_result;
}

static int sync_names(G_GNUC_UNUSED struct bh_bench_store *store)
{
    g_usleep(SYNC_US);
    return 0;
}

static int chill(G_GNUC_UNUSED struct bh_bench_store *store, G_GNUC_UNUSED struct bh_error *error)
{
    bh_assert(model.open_files == 0);
    model.chills++;
    return 0;
}

static int chill_file(G_GNUC_UNUSED struct bh_bench_store *store, const char *name,
                      G_GNUC_UNUSED uint64_t size_bytes)
{
    return g_str_has_suffix(name, "-1") ? BH_WARMTH_WARM : BH_WARMTH_COLD;
}

static int queue_open(G_GNUC_UNUSED struct bh_bench_store *store, G_GNUC_UNUSED unsigned depth,
                      void **queue, G_GNUC_UNUSED struct bh_error *error)
{
    *queue = g_queue_new();
    return 0;
}

static int queue_turn(void *queue, struct bh_bench_transfer **batch, unsigned count)
{
    for (unsigned i = 0; i < count; i++)
        g_queue_push_tail(queue, batch[i]);
    int length = (int)g_queue_get_length(queue);
    bh_assert(length > 0);
    if (length > model.deepest)
        model.deepest = length;
    int ended = (length + 1) / 2;
    for (int i = 0; i < ended; i++) {
        batch[i] = g_queue_pop_tail(queue);
        batch[i]->result = transfer_some(batch[i]);
    }
    return ended;
}

static void queue_close(void *queue)
{
    bh_assert(g_queue_is_empty(queue));
    g_queue_free(queue);
}

static const struct bh_bench_store_ops ops = {
    .open = open_file,
    .close = close_file,
    .transfer = transfer_some,
    .sync_file = sync_file,
    .sync_names = sync_names,
    .chill = chill,
    .chill_file = chill_file,
    .queue_open = queue_open,
    .queue_turn = queue_turn,
    .queue_close = queue_close,
};

static struct bh_outcome outcome;
static struct bh_error error;

static int run(const struct bh_bench_job *job, int transfers_left)
{
    static const atomic_int stop;
    struct bh_bench_store store = {.ops = &ops, .directory = "memory"};
    struct bh_scratch scratch = {.store = &store, .stop = &stop};
    bh_pattern_init(&scratch.pattern, 1);
    memset(&outcome, 0, sizeof outcome);
    memset(model.visits, 0, sizeof model.visits);
    model.transfers_left = transfers_left;
    int rc = bh_bench_job_run(job, &scratch, &outcome, &error);
    ck_assert_int_eq(model.open_files, 0);
    return rc;
}

static void check_one_pass(const struct bh_bench_job *job)
{
    ck_assert_msg(run(job, -1) == 0, "%s", error.text);
    for (unsigned file = 0; file < MAX_FILES; file++) {
        for (uint64_t unit = 0; unit < MAX_FILE_UNITS; unit++)
            bh_assert(model.visits[file][unit] ==
                      (file < job->files.count && unit * UNIT < job->files.file_bytes));
    }
    uint64_t file_blocks = (job->files.file_bytes - 1) / job->block_bytes + 1;
    ck_assert_uint_eq(outcome.moved_bytes, job->files.count * job->files.file_bytes);
    ck_assert_uint_eq(outcome.latency_ns.count, job->files.count * file_blocks);
}

START_TEST(a_pass_moves_every_byte_once)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(_i);
    const struct bh_workload *reader = &bh_workloads[1 + _i % (BH_WORKLOAD_COUNT - 1)];
    struct bh_bench_job job = {.files = {g_rand_int_range(random, 1, MAX_FILES + 1),
                                         g_rand_int_range(random, 1, MAX_FILE_UNITS + 1) * UNIT}};
    for (int reads = 0; reads < 2; reads++) {
        job.workload = reads ? reader : bh_workload_writer(reader->kind);
        job.threads = g_rand_int_range(random, 1, 6);
        job.depth = g_rand_int_range(random, 1, 5);
        job.block_bytes = reader->kind == BH_FILES_SAMPLES
                              ? job.files.file_bytes
                              : (uint64_t)g_rand_int_range(random, 1, 6) * UNIT;
        check_one_pass(&job);
    }
    ck_assert_int_eq(outcome.warmth, job.files.count > 1 ? BH_WARMTH_WARM : BH_WARMTH_COLD);
}

static struct bh_bench_job checkpoint(unsigned threads, unsigned depth)
{
    return (struct bh_bench_job){.workload = bh_workload_writer(BH_FILES_RANKS),
                                 .files = {2, 20 * UNIT},
                                 .threads = threads,
                                 .depth = depth,
                                 .block_bytes = UNIT};
}

START_TEST(a_checkpoint_is_timed_until_it_is_synced)
{
    struct bh_bench_job job = checkpoint(1, 8);
    check_one_pass(&job);
    ck_assert(!model.dirty[0] && !model.dirty[1]);
    ck_assert_uint_ge(outcome.sync_ns, 3 * SYNC_US * 1000);
    ck_assert_uint_gt(outcome.elapsed_ns, outcome.sync_ns);
    ck_assert_int_eq(model.deepest, 8);

    model.sync_result = -EIO;
    ck_assert_int_eq(run(&job, -1), -EIO);
    ck_assert_ptr_nonnull(strstr(error.text, "cannot sync memory/rank-0"));
}

START_TEST(a_failure_at_any_point_ends_the_job_with_its_cause)
{
    struct bh_bench_job job = checkpoint(2, _i ? 4 : 1);
    for (int transfers = 0; transfers < 40; transfers++) {
        ck_assert_int_eq(run(&job, transfers), -ENOSPC);
        ck_assert_ptr_nonnull(strstr(error.text, "make room"));
    }
}

START_TEST(a_wrong_byte_fails_the_job)
{
    struct bh_bench_job job = checkpoint(2, _i ? 4 : 1);
    check_one_pass(&job);
    model.data[1][3 * UNIT + 5] ^= 1;
    job.workload = &bh_workloads[3];
    ck_assert_int_eq(run(&job, -1), -EILSEQ);
    ck_assert_ptr_nonnull(strstr(error.text, "rank-1 gave wrong data in the 4K at offset 12288"));
}

START_TEST(caches_are_emptied_before_every_pass)
{
    struct bh_bench_job job = checkpoint(1, 1);
    check_one_pass(&job);
    job.workload = &bh_workloads[1];
    job.repeats = true;
    job.limit_sec = 1000;
    ck_assert_int_eq(run(&job, 3 * 40), -ENOSPC);
    ck_assert_uint_eq(outcome.passes, 4);
    ck_assert_int_eq(model.chills, 4);
}

void bh_unit_tests(TCase *tests)
{
    tcase_add_loop_test(tests, a_pass_moves_every_byte_once, 0, 24);
    tcase_add_test(tests, a_checkpoint_is_timed_until_it_is_synced);
    tcase_add_loop_test(tests, a_failure_at_any_point_ends_the_job_with_its_cause, 0, 2);
    tcase_add_loop_test(tests, a_wrong_byte_fails_the_job, 0, 2);
    tcase_add_test(tests, caches_are_emptied_before_every_pass);
}
