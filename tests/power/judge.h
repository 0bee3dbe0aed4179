/* Recovers what a power cut leaves, and holds it against what the target had promised. */
#pragma once

#include "tests/power/trace.h"

struct judge {
    const char *directory; /* for the images; the one that failed stays there */
    GRand *random;
    uint32_t gambles; /* at each point, how many of the cuts that involve chance, in turn */
    bool quiet;       /* a failure is expected */
    uint64_t points;
    uint64_t recoveries;
};

/* Cuts the power after each event from `first` on. False, with a report, if a promise broke. */
bool judge_trace(struct judge *judge, const GArray *trace, guint first);
