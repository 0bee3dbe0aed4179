#include "tools/cli/bench/worker.h"

#include <glib.h>
#include <string.h>
#include <sys/mman.h>

/* The outcome's counter is shared between cores, so it is not touched for each operation. */
#define PUBLISH_EVERY_NS 50000000

struct operation {
    struct bh_bench_transfer transfer; /* first, so that each leads to the other */
    struct bh_place place;
    struct bh_bench_store_file own_file;
    uint64_t spent_ns;  /* on opening its file, and in the queue */
    uint64_t queued_ns; /* when it went there */
};

struct bh_bench_worker {
    struct bh_pass *pass;
    const struct bh_bench_store_ops *ops;
    unsigned index;
    bool writes;
    char *buffers;
    void *queue; /* NULL at depth 1 */
    struct operation *operations;
    struct bh_bench_transfer **batch;
    uint64_t step;
    uint64_t first_ns; /* when its first operation was due, if the job has a rate */
    uint64_t ended_ns;
    uint64_t published_ns;
    uint64_t unpublished_bytes;
    struct bh_error error;
    struct bh_histogram latency_ns;
};

void bh_pass_fail(struct bh_pass *pass, int code, const struct bh_error *error)
{
    int none = 0;
    if (code < 0 && atomic_compare_exchange_strong(&pass->failure, &none, code))
        pass->error = *error;
}

static void fail_on(struct bh_bench_worker *worker, unsigned file, int code, const char *verb)
{
    struct bh_pass *pass = worker->pass;
    if (code < 0)
        bh_pass_fail(pass,
                     bh_scratch_fail(pass->scratch, pass->job, file, code, verb, &worker->error),
                     &worker->error);
}

/*
 * Sleeps until the operation is due. If it is overdue, returns by how much: a program's requests
 * would have queued behind a slow one, and leaving that out would flatter a file system that
 * stalls.
 */
static uint64_t await_turn(struct bh_bench_worker *worker)
{
    const struct bh_bench_job *job = worker->pass->job;
    uint64_t now_ns = bh_clock_ns(CLOCK_MONOTONIC);
    worker->first_ns = worker->first_ns ?: now_ns;
    double turn = (double)((worker->step - 1) * job->threads + worker->index);
    uint64_t due_ns = worker->first_ns + (uint64_t)(turn * 1e9 / (double)job->rate);
    if (due_ns <= now_ns)
        return now_ns - due_ns;
    g_usleep((due_ns - now_ns) / 1000);
    return 0;
}

/* Readies the next operation. False if there is to be none. */
static bool begin(struct bh_bench_worker *worker, struct operation *operation)
{
    struct bh_pass *pass = worker->pass;
    struct bh_place *place = &operation->place;
    if (pass->failure || *pass->scratch->stop || worker->ended_ns >= pass->deadline_ns ||
        !bh_bench_job_place(pass->job, &pass->scratch->pattern, pass->round, worker->index,
                            worker->step++, place))
        return false;
    struct bh_bench_transfer *transfer = &operation->transfer;
    transfer->file = pass->files ? &pass->files[place->file] : &operation->own_file;
    transfer->offset = place->offset;
    transfer->length = place->length;
    transfer->result = 0;
    if (worker->writes)
        bh_scratch_fill(pass->scratch, pass->job, place, transfer->buffer);

    operation->spent_ns = pass->job->rate ? await_turn(worker) : 0;
    if (pass->files)
        return true;
    uint64_t began_ns = bh_clock_ns(CLOCK_MONOTONIC);
    int rc = bh_scratch_open(pass->scratch, pass->job, place->file, transfer->file, &worker->error);
    operation->spent_ns += bh_clock_ns(CLOCK_MONOTONIC) - began_ns;
    bh_pass_fail(pass, rc, &worker->error);
    return rc == 0;
}

/* Moves whatever a queue has not. A short write's cause shows only when the rest is tried. */
static int move_rest(const struct bh_bench_store_ops *ops, struct bh_bench_transfer rest)
{
    for (int64_t moved = rest.result; moved >= 0 || moved == -EINTR;) {
        moved = MAX(moved, 0);
        rest.buffer += moved;
        rest.offset += moved;
        rest.length -= moved;
        if (rest.length == 0)
            return 0;
        moved = rest.result = ops->transfer(&rest);
        if (moved == 0)
            return -ENODATA;
    }
    return (int)rest.result;
}

static void end(struct bh_bench_worker *worker, struct operation *operation)
{
    struct bh_pass *pass = worker->pass;
    const struct bh_place *place = &operation->place;
    uint64_t began_ns = bh_clock_ns(CLOCK_MONOTONIC);
    int rc = move_rest(worker->ops, operation->transfer);
    fail_on(worker, place->file, rc, worker->writes ? "write" : "read");
    if (!pass->files)
        fail_on(worker, place->file, worker->ops->close(&operation->own_file), "close");
    worker->ended_ns = bh_clock_ns(CLOCK_MONOTONIC);
    bh_histogram_add(&worker->latency_ns, operation->spent_ns + worker->ended_ns - began_ns);

    worker->unpublished_bytes += place->length;
    if (worker->ended_ns - worker->published_ns > PUBLISH_EVERY_NS) {
        pass->outcome->moved_bytes += worker->unpublished_bytes;
        worker->unpublished_bytes = 0;
        worker->published_ns = worker->ended_ns;
    }
}

static void check(struct bh_bench_worker *worker, const struct operation *operation)
{
    struct bh_pass *pass = worker->pass;
    if (!worker->writes)
        bh_pass_fail(pass,
                     bh_scratch_check(pass->scratch, pass->job, &operation->place,
                                      operation->transfer.buffer, &worker->error),
                     &worker->error);
}

static void run_singly(struct bh_bench_worker *worker)
{
    while (begin(worker, worker->operations)) {
        end(worker, worker->operations);
        check(worker, worker->operations);
    }
}

/* Times the queue alone, so that no operation is charged for readying or ending its batch. */
static int take_turn(struct bh_bench_worker *worker, unsigned ready)
{
    uint64_t now_ns = bh_clock_ns(CLOCK_MONOTONIC);
    for (unsigned i = 0; i < ready; i++)
        ((struct operation *)worker->batch[i])->queued_ns = now_ns;
    int ended = worker->ops->queue_turn(worker->queue, worker->batch, ready);
    now_ns = bh_clock_ns(CLOCK_MONOTONIC);
    for (int i = 0; i < ended; i++) {
        struct operation *operation = (struct operation *)worker->batch[i];
        operation->spent_ns += now_ns - operation->queued_ns;
    }
    return ended;
}

/* Returns with nothing under way, unless the queue itself fails. */
static void run_queued(struct bh_bench_worker *worker)
{
    struct bh_bench_transfer **batch = worker->batch;
    unsigned ready = 0;
    while (ready < worker->pass->job->depth && begin(worker, &worker->operations[ready])) {
        batch[ready] = &worker->operations[ready].transfer;
        ready++;
    }
    for (unsigned under_way = ready; under_way > 0; under_way += ready) {
        int ended = take_turn(worker, ready);
        if (ended < 0) {
            bh_bench_store_fail(&worker->error, ended, "queue I/O in",
                                worker->pass->scratch->store->directory, NULL);
            bh_pass_fail(worker->pass, ended, &worker->error);
            return;
        }
        under_way -= ended;
        for (int i = 0; i < ended; i++) {
            end(worker, (struct operation *)batch[i]);
            check(worker, (struct operation *)batch[i]);
        }
        ready = 0;
        while (ready < (unsigned)ended && begin(worker, (struct operation *)batch[ready]))
            ready++;
    }
}

void *bh_bench_worker_run(void *argument)
{
    struct bh_bench_worker *worker = argument;
    struct bh_pass *pass = worker->pass;
    if (worker->queue)
        run_queued(worker);
    else
        run_singly(worker);
    pass->outcome->moved_bytes += worker->unpublished_bytes;

    if (!worker->writes || !pass->files)
        return NULL;
    for (unsigned file = worker->index;
         file < pass->job->files.count && !pass->failure && !*pass->scratch->stop;
         file += pass->job->threads)
        fail_on(worker, file, worker->ops->sync_file(&pass->files[file]), "sync");
    return NULL;
}

struct bh_bench_worker *bh_bench_worker_new(struct bh_pass *pass, unsigned index)
{
    const struct bh_bench_job *job = pass->job;
    struct bh_bench_store *store = pass->scratch->store;
    struct bh_error error;
    char *buffers = mmap(NULL, job->depth * job->block_bytes, PROT_READ | PROT_WRITE,
                         MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (buffers == MAP_FAILED) {
        bh_error_set(&error, "no memory for buffers: lower --threads, --depth or --block-size");
        bh_pass_fail(pass, -ENOMEM, &error);
        return NULL;
    }
    memset(buffers, 0, job->depth * job->block_bytes);

    struct bh_bench_worker *worker = g_new0(struct bh_bench_worker, 1);
    worker->pass = pass;
    worker->ops = store->ops;
    worker->index = index;
    worker->writes = job->workload->access == BH_ACCESS_CREATE;
    worker->buffers = buffers;
    worker->operations = g_new0(struct operation, job->depth);
    worker->batch = g_new(struct bh_bench_transfer *, job->depth);
    for (unsigned i = 0; i < job->depth; i++)
        worker->operations[i].transfer.buffer = buffers + i * job->block_bytes;
    if (job->depth > 1)
        bh_pass_fail(pass, store->ops->queue_open(store, job->depth, &worker->queue, &error),
                     &error);
    return worker;
}

uint64_t bh_bench_worker_finish(struct bh_bench_worker *worker)
{
    const struct bh_bench_job *job = worker->pass->job;
    uint64_t ended_ns = worker->ended_ns;
    bh_histogram_merge(&worker->pass->outcome->latency_ns, &worker->latency_ns);
    if (worker->queue)
        worker->ops->queue_close(worker->queue);
    munmap(worker->buffers, job->depth * job->block_bytes);
    g_free(worker->operations);
    g_free(worker->batch);
    g_free(worker);
    return ended_ns;
}
