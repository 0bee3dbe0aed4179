#include "tests/sim/sim.h"

#include <stdio.h>

struct sim sim;

uint32_t sim_between(uint32_t least, uint32_t most)
{
    return least + g_rand_int(sim.random) % (most - least + 1);
}

bool sim_one_in(uint32_t count)
{
    return sim_between(1, count) == 1;
}

void sim_print(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    printf("%6" PRIu64 " ", sim.now_ms);
    vprintf(format, arguments);
    putchar('\n');
    va_end(arguments);
}

void sim_fail(enum violation violation, const char *format, ...)
{
    if (sim.violation)
        return;
    sim.violation = violation;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(sim.complaint, sizeof sim.complaint, format, arguments);
    va_end(arguments);
    sim_trace("VIOLATION: %s", sim.complaint);
}
