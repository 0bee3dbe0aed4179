/* What is counted for billing. */
#pragma once

#include "common/qos/flow.h"

#define BH_HOUR_SEC 3600

/* These index lists in messages and in stored records, so new ones go last. */
enum bh_meter {
    BH_METER_READ_BYTES,
    BH_METER_WRITE_BYTES,
    BH_METER_READ_MILLIOPS,
    BH_METER_WRITE_MILLIOPS,
    BH_METER_METADATA_MILLIOPS,
    BH_METERS,
};

/* Of one volume in one hour. */
struct bh_meter_line {
    struct bh_flow_id id;
    uint32_t hour;
    uint64_t counts[BH_METERS];
};

/* Adds a list of any length, such as a message's. A sum stops at what JSON can carry. */
static inline void bh_meter_add(uint64_t sums[BH_METERS], const uint64_t *counts, size_t count)
{
    for (size_t i = 0; i < MIN(count, BH_METERS); i++)
        sums[i] = MIN(sums[i] + MIN(counts[i], (uint64_t)INT64_MAX), (uint64_t)INT64_MAX);
}

/* For sets of lines, by volume and hour. */
static inline guint bh_meter_line_hash(const void *pointer)
{
    const struct bh_meter_line *line = pointer;
    return bh_flow_id_hash(&line->id) + line->hour * 31;
}

static inline gboolean bh_meter_line_equal(const void *a, const void *b)
{
    const struct bh_meter_line *left = a, *right = b;
    return left->hour == right->hour && bh_flow_id_equal(&left->id, &right->id);
}
