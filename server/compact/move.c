#include "server/compact/move.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

static int by_source(const void *first, const void *second)
{
    const struct bh_stripe_range *a = first;
    const struct bh_stripe_range *b = second;
    if (a->geometry != b->geometry)
        return a->geometry < b->geometry ? -1 : 1;
    return (a->first_unit > b->first_unit) - (a->first_unit < b->first_unit);
}

int bh_move_prepare(struct bh_move *move, const Bh__CompactJob *job, uint8_t *buffer,
                    uint32_t max_units)
{
    move->source_count = move->run_count = move->unreadable_count = 0;
    move->stored = move->left_shards = false;
    move->written = (struct bh_geometry){.chunk = job->chunk};
    if (!job->chunk || !job->n_runs || job->n_runs > BH_MOVE_MAX_RUNS ||
        job->n_sources > BH_MOVE_MAX_RUNS)
        return -EPROTO;
    for (size_t i = 0; i < job->n_sources; i++) {
        if (bh_geometry_from_proto(&move->sources[i], job->sources[i]) < 0 ||
            move->sources[i].chunk == job->chunk)
            return -EPROTO;
    }
    uint32_t units = 0;
    for (size_t i = 0; i < job->n_runs; i++) {
        const Bh__CompactRun *run = job->runs[i];
        if (run->source >= job->n_sources || !run->units ||
            (uint64_t)run->unit + run->units > move->sources[run->source].units ||
            units + run->units > MIN(max_units, BH_CHUNK_MAX_UNITS))
            return -EPROTO;
        move->runs[i] = (struct bh_stripe_range){&move->sources[run->source], run->unit, run->units,
                                                 buffer + (size_t)units * BH_UNIT_BYTES, NULL};
        units += run->units;
    }
    move->source_count = (uint32_t)job->n_sources;
    move->run_count = (uint32_t)job->n_runs;
    move->written.units = units;
    qsort(move->runs, move->run_count, sizeof *move->runs, by_source);
    return 0;
}

/* The zeros keep what the buffer held before, which may be another tenant's, out of the chunk. */
static void leave_out(struct bh_move *move, const struct bh_stripe_range *runs, uint32_t count)
{
    move->unreadable[move->unreadable_count++] = (uint32_t)(runs->geometry - move->sources);
    for (uint32_t i = 0; i < count; i++)
        memset(runs[i].units, 0, (size_t)runs[i].unit_count * BH_UNIT_BYTES);
}

int bh_move_read(struct bh_move *move, struct bh_fleet *fleet, const struct bh_cancel *cancel)
{
    move->unreadable_count = 0;
    int rc = bh_stripe_read(fleet, move->runs, move->run_count, cancel);
    if (rc != -EIO)
        return rc;

    /* One chunk's loss must not hold up the others. */
    bool any = false;
    for (uint32_t first = 0, end = 0; first < move->run_count; first = end) {
        const struct bh_stripe_range *runs = &move->runs[first];
        while (end < move->run_count && move->runs[end].geometry == runs->geometry)
            end++;
        rc = cancel->wanted(cancel->context) ? -EINTR
                                             : bh_stripe_read(fleet, runs, end - first, cancel);
        if (rc == -EIO)
            leave_out(move, runs, end - first);
        else if (rc < 0)
            return rc;
        any |= rc == 0;
    }
    return any ? 0 : -EIO;
}

int bh_move_write(struct bh_move *move, struct bh_fleet *fleet, uint8_t *buffer,
                  const struct bh_cancel *cancel)
{
    int rc = bh_stripe_write(fleet, &move->written, buffer, cancel);
    move->stored = rc == 0;
    /* Nothing is sent before the shards have their places. */
    move->left_shards = rc < 0 && move->written.data_shards;
    return rc;
}

Bh__CompactReport bh_move_report(struct bh_move *move, Bh__Chunk *written)
{
    Bh__CompactReport report = BH__COMPACT_REPORT__INIT;
    report.chunk = move->written.chunk;
    report.n_unreadable = move->unreadable_count;
    report.unreadable = move->unreadable;
    report.left_shards = move->left_shards;
    if (move->stored) {
        bh_geometry_to_proto(&move->written, written);
        report.written = written;
    }
    return report;
}
