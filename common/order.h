#pragma once

#include <stdint.h>

/* For sorting and searching arrays of uint64_t. */
static inline int bh_compare_u64(const void *first, const void *second)
{
    uint64_t a = *(const uint64_t *)first;
    uint64_t b = *(const uint64_t *)second;
    return (a > b) - (a < b);
}
