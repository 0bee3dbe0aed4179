#include "tests/sim_cluster/sim.h"

#include <stdio.h>

struct sim sim;

/* SplitMix64: GRand would take a fifth of a run's time. */
uint64_t sim_random(void)
{
    uint64_t mixed = sim.random += 0x9e3779b97f4a7c15U;
    mixed = (mixed ^ mixed >> 30) * 0xbf58476d1ce4e5b9U;
    mixed = (mixed ^ mixed >> 27) * 0x94d049bb133111ebU;
    return mixed ^ mixed >> 31;
}

uint32_t sim_between(uint32_t least, uint32_t most)
{
    return least + (uint32_t)sim_random() % (most - least + 1);
}

bool sim_one_in(uint32_t count)
{
    return sim_between(1, count) == 1;
}

uint32_t sim_duration(uint32_t most_ms)
{
    return sim_between(0, most_ms >> sim_between(0, 4));
}

void *sim_keep(const void *data, size_t size)
{
    void *copy = g_memdup2(data, size);
    g_ptr_array_add(sim.kept, copy);
    return copy;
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
    sim.ended = true;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(sim.complaint, sizeof sim.complaint, format, arguments);
    va_end(arguments);
    sim_trace("VIOLATION: %s", sim.complaint);
}
