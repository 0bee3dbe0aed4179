#pragma once

#include "tests/sim_cluster/sim.h"

struct flaw_test {
    const char *name;
    enum violation violation; /* that some seed must report */
};

extern const struct flaw_test flaw_tests[FLAWS];
