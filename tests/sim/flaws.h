/* The flaws that the simulator must catch, to show that it can. */
#pragma once

#include "tests/sim/sim.h"

struct flaw_test {
    const char *name;
    enum violation violation; /* that some seed must end in */
    bool rare;                /* few seeds show it, so only a long run hunts it */
};

extern const struct flaw_test flaw_tests[FLAWS];
