/* A flow is what is scheduled and limited as one: a volume, or a class of background work. */
#pragma once

#include "proto/wire.h"

#include <glib.h>
#include <math.h>
#include <stdbool.h>
#include <stdint.h>

#define BH_QOS_MAX_WEIGHT 1000
#define BH_QOS_REPORT_MS 100 /* while a station is hurried */

enum bh_resource {
    BH_RESOURCE_BYTES, /* before parity */
    BH_RESOURCE_OPS,   /* a read of a shard, or the write of a whole chunk */
    BH_RESOURCE_METADATA,
    BH_RESOURCES,
};

/* For background work, `family` is the StorageSet's id << 32 and `volume` a bh_wire_class. */
struct bh_flow_id {
    uint64_t family;
    uint64_t volume;
};

static inline bool bh_flow_is_background(struct bh_flow_id id)
{
    return id.volume >= BH_WIRE_FIRST_CLASS;
}

/* `weight` is a volume's setting, or 0. */
static inline double bh_flow_weight(struct bh_flow_id id, uint32_t weight)
{
    if (!bh_flow_is_background(id))
        return CLAMP(weight, 1, BH_QOS_MAX_WEIGHT);
    return id.volume == BH_WIRE_REPAIR ? 0.5 : 0.125;
}

/* One of a message's list of doubles; 0 if it is absent or is no amount. */
static inline double bh_flow_amount(const double *list, size_t count, enum bh_resource resource)
{
    return resource < count && list[resource] > 0 && list[resource] < 0x1p64 ? list[resource] : 0;
}

/* For hash tables keyed by a pointer to an id. */
static inline guint bh_flow_id_hash(const void *pointer)
{
    const struct bh_flow_id *id = pointer;
    return (guint)(((id->family ^ id->volume << 20) * 0x9e3779b97f4a7c15U) >> 32);
}

static inline gboolean bh_flow_id_equal(const void *a, const void *b)
{
    const struct bh_flow_id *left = a, *right = b;
    return left->family == right->family && left->volume == right->volume;
}
