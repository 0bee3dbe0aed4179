/* The module's counters, from the text of /proc/self/mountstats. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#define BH_MODULE_MAX_COUNTERS 16

struct bh_module_counter {
    char name[32];
    uint64_t bytes;
};

/* Of the topmost `bulkhead` mount at `path`. Returns how many there are: 0 if it is not listed. */
size_t bh_module_counters(const char *stats, const char *path,
                          struct bh_module_counter counters[BH_MODULE_MAX_COUNTERS]);
