#include "client/core/tally.h"

#include "common/clock.h"

#include <errno.h>
#include <glib.h>
#include <sched.h>
#include <stdatomic.h>

#define SHARDS 64 /* beyond that, CPUs share */
#define LINE_BYTES 64

struct shard {
    _Alignas(LINE_BYTES) struct bh_tally_counts counts;
};

struct bh_tally {
    struct shard shards[SHARDS];
    /*
     * The one word that all calls share. Its low bits count those in flight. The rest, enough for
     * 35 years, is the microseconds stalled, less the time at which the present stall began.
     */
    _Alignas(LINE_BYTES) _Atomic uint64_t stall;
    uint64_t reported_us;
};

struct bh_tally *bh_tally_new(void)
{
    return g_aligned_alloc0(1, sizeof(struct bh_tally), LINE_BYTES);
}

void bh_tally_free(struct bh_tally *tally)
{
    g_aligned_free(tally);
}

/* A thread may move to another CPU at any moment, so even these need atomic additions. */
static struct bh_tally_counts *nearest(struct bh_tally *tally)
{
    return &tally->shards[(unsigned)sched_getcpu() % SHARDS].counts;
}

static void add(uint64_t *counter, uint64_t amount) // NOLINT(readability-non-const-parameter)
{
    __atomic_fetch_add(counter, amount, __ATOMIC_RELAXED);
}

static uint64_t stall_time(uint64_t time_ns)
{
    return time_ns / 1000 * BH_TALLY_MAX_CALLS;
}

/*
 * Counts a call in or out, and returns the time. If that begins or ends a stall, the clock is read
 * between the load and the swap, so that no stall begins before the last has ended.
 */
static uint64_t step_stall(struct bh_tally *tally, bool in)
{
    uint64_t before = tally->stall;
    uint64_t now_ns;
    uint64_t after;
    do {
        bool turns = before % BH_TALLY_MAX_CALLS == (in ? 0 : 1);
        now_ns = turns ? bh_now_ns() : 0;
        after = in ? before + 1 - stall_time(now_ns) : before - 1 + stall_time(now_ns);
    } while (!atomic_compare_exchange_weak(&tally->stall, &before, after));
    return now_ns ?: bh_now_ns();
}

struct bh_tally_call bh_tally_begin(struct bh_tally *tally, enum bh_tally_kind kind)
{
    if (!tally)
        return (struct bh_tally_call){0};
    struct bh_tally_calls *counts = &nearest(tally)->calls[kind];
    add(&counts->in_flight, 1);
    return (struct bh_tally_call){
        .tally = tally, .counts = counts, .began_ns = step_stall(tally, true)};
}

static enum bh_tally_error error_of(int64_t result)
{
    switch (result) {
    case -EIO:
        return BH_TALLY_IO_ERROR;
    case -ENOSPC:
        return BH_TALLY_NO_SPACE;
    case -EDQUOT:
        return BH_TALLY_OVER_QUOTA;
    case -ENOMEM:
        return BH_TALLY_NO_MEMORY;
    default:
        return BH_TALLY_ERRORS;
    }
}

void bh_tally_end(const struct bh_tally_call *call, int64_t result)
{
    if (!call->tally)
        return;
    struct bh_tally_calls *counts = call->counts;
    bh_histogram_add_shared(&counts->times, step_stall(call->tally, false) - call->began_ns);
    if (result > 0)
        add(&counts->bytes, (uint64_t)result);
    else if (error_of(result) < BH_TALLY_ERRORS)
        add(&counts->errors[error_of(result)], 1);
    __atomic_fetch_sub(&counts->in_flight, 1, __ATOMIC_RELAXED);
}

void bh_tally_lookup(struct bh_tally *tally, enum bh_tally_cache cache, bool hit)
{
    if (tally)
        add(&(hit ? nearest(tally)->hits : nearest(tally)->misses)[cache], 1);
}

void bh_tally_read(struct bh_tally *tally, const uint64_t bytes[BH_TALLY_SOURCES])
{
    if (!tally || !(bytes[BH_TALLY_STAGED] | bytes[BH_TALLY_READ_AHEAD] | bytes[BH_TALLY_STORAGE]))
        return;
    struct bh_tally_counts *counts = nearest(tally);
    for (size_t i = 0; i < BH_TALLY_SOURCES; i++)
        if (bytes[i])
            add(&counts->source_bytes[i], bytes[i]);
    add(&(bytes[BH_TALLY_STORAGE] ? counts->misses : counts->hits)[BH_TALLY_DATA], 1);
}

void bh_tally_recalls(struct bh_tally *tally, uint64_t count)
{
    if (tally)
        add(&nearest(tally)->recalls, count);
}

static void merge(uint64_t *into, const uint64_t *from, size_t count)
{
    for (size_t i = 0; i < count; i++)
        into[i] += __atomic_load_n(&from[i], __ATOMIC_RELAXED);
}

void bh_tally_sum(const struct bh_tally *tally, struct bh_tally_counts *sum)
{
    *sum = (struct bh_tally_counts){0};
    for (size_t shard = 0; shard < SHARDS; shard++) {
        const struct bh_tally_counts *part = &tally->shards[shard].counts;
        for (size_t kind = 0; kind < BH_TALLY_KINDS; kind++) {
            struct bh_tally_calls *into = &sum->calls[kind];
            const struct bh_tally_calls *from = &part->calls[kind];
            merge(&into->in_flight, &from->in_flight, 1);
            merge(&into->bytes, &from->bytes, 1);
            merge(into->errors, from->errors, BH_TALLY_ERRORS);
            bh_histogram_merge(&into->times, &from->times);
        }
        merge(sum->hits, part->hits, BH_TALLY_CACHES);
        merge(sum->misses, part->misses, BH_TALLY_CACHES);
        merge(sum->source_bytes, part->source_bytes, BH_TALLY_SOURCES);
        merge(&sum->recalls, &part->recalls, 1);
    }
}

uint64_t bh_tally_stalled_us(struct bh_tally *tally)
{
    /* The stall must not have ended by the time that is added to it. */
    uint64_t now_ns = bh_now_ns();
    uint64_t stall = tally->stall;
    uint64_t total = stall + (stall % BH_TALLY_MAX_CALLS ? stall_time(now_ns) : 0);
    /* A stall may begin or end just beside `now_ns`, and a counter must never step back. */
    uint64_t gain = total - total % BH_TALLY_MAX_CALLS - tally->reported_us * BH_TALLY_MAX_CALLS;
    if ((int64_t)gain > 0)
        tally->reported_us += gain / BH_TALLY_MAX_CALLS;
    return tally->reported_us;
}
