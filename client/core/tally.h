/*
 * What a mount counts for its /metrics. Any thread may call, and none takes a lock: each CPU has
 * counters of its own. A NULL tally counts nothing, and reads no clock.
 */
#pragma once

#include "common/metrics/histogram.h"

#include <stdbool.h>

enum bh_tally_kind {
    BH_TALLY_READ,
    BH_TALLY_WRITE,
    BH_TALLY_FSYNC,
    BH_TALLY_METADATA,
    BH_TALLY_KINDS,
};

enum bh_tally_cache {
    BH_TALLY_DATA,
    BH_TALLY_NAMES,
    BH_TALLY_ATTRIBUTES,
    BH_TALLY_EXTENTS,
    BH_TALLY_CACHES,
};

/* Where a read found its bytes. */
enum bh_tally_source {
    BH_TALLY_STAGED,
    BH_TALLY_READ_AHEAD,
    BH_TALLY_STORAGE,
    BH_TALLY_SOURCES,
};

/* Failures of the file system. Others, such as ENOENT, are answers. */
enum bh_tally_error {
    BH_TALLY_IO_ERROR,
    BH_TALLY_NO_SPACE,
    BH_TALLY_OVER_QUOTA,
    BH_TALLY_NO_MEMORY,
    BH_TALLY_ERRORS,
};

struct bh_tally_calls {
    uint64_t in_flight;
    uint64_t bytes;
    struct bh_histogram times;
    uint64_t errors[BH_TALLY_ERRORS];
};

struct bh_tally_counts {
    struct bh_tally_calls calls[BH_TALLY_KINDS];
    uint64_t hits[BH_TALLY_CACHES];
    uint64_t misses[BH_TALLY_CACHES];
    uint64_t source_bytes[BH_TALLY_SOURCES];
    uint64_t recalls;
};

struct bh_tally;

/* One call of a program's. A zeroed one is not being counted. */
struct bh_tally_call {
    struct bh_tally *tally;
    struct bh_tally_calls *counts;
    uint64_t began_ns;
};

/* Fewer calls than this may be in flight. */
#define BH_TALLY_MAX_CALLS (1U << 14)

struct bh_tally *bh_tally_new(void);
void bh_tally_free(struct bh_tally *tally);

struct bh_tally_call bh_tally_begin(struct bh_tally *tally, enum bh_tally_kind kind);
/*
 * Once for each call, and before its reply: afterwards the program may run in this thread's place,
 * and its work would count as waiting. `result` is a negative errno, or the bytes read or written.
 */
void bh_tally_end(const struct bh_tally_call *call, int64_t result);

void bh_tally_lookup(struct bh_tally *tally, enum bh_tally_cache cache, bool hit);
/* One read, which is a hit if none of its bytes came from storage. */
void bh_tally_read(struct bh_tally *tally, const uint64_t bytes[BH_TALLY_SOURCES]);
void bh_tally_recalls(struct bh_tally *tally, uint64_t count);

void bh_tally_sum(const struct bh_tally *tally, struct bh_tally_counts *sum);
/* For how long at least one call has been in flight, up to now. One thread at a time. */
uint64_t bh_tally_stalled_us(struct bh_tally *tally);
