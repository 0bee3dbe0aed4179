#include "client/core/neighbours.h"

#include <glib.h>

#define MISSES_TO_FETCH 4

void bh_neighbours_init(struct bh_neighbours *neighbours, uint64_t allowance_units)
{
    *neighbours =
        (struct bh_neighbours){.credit_units = allowance_units, .allowance_units = allowance_units};
}

static void earn(struct bh_neighbours *neighbours, uint64_t units)
{
    neighbours->credit_units = MIN(neighbours->credit_units + units, neighbours->allowance_units);
}

void bh_neighbours_limit(struct bh_neighbours *neighbours, uint64_t units)
{
    neighbours->credit_units = MIN(neighbours->credit_units, units);
}

void bh_neighbours_hit(struct bh_neighbours *neighbours, uint32_t units)
{
    earn(neighbours, 2 * (uint64_t)units);
}

static struct bh_neighbourhood *find(struct bh_neighbours *neighbours, uint64_t chunk)
{
    struct bh_neighbourhood *oldest = neighbours->recent;
    for (size_t i = 0; i < BH_NEIGHBOURS_CHUNKS; i++) {
        struct bh_neighbourhood *known = &neighbours->recent[i];
        if (known->chunk == chunk)
            return known;
        if (known->used_tick < oldest->used_tick)
            oldest = known;
    }
    *oldest = (struct bh_neighbourhood){.chunk = chunk};
    return oldest;
}

bool bh_neighbours_miss(struct bh_neighbours *neighbours, uint64_t chunk, uint32_t chunk_units,
                        uint32_t units)
{
    earn(neighbours, units / 2);
    struct bh_neighbourhood *known = find(neighbours, chunk);
    known->used_tick = ++neighbours->tick;
    if (++known->misses < MISSES_TO_FETCH || neighbours->credit_units < chunk_units)
        return false;
    known->misses = 0;
    neighbours->credit_units -= chunk_units;
    return true;
}
