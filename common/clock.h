#pragma once

#include <stdint.h>
#include <time.h>

/* Never steps back, and runs on while the host is suspended, as leases need. */
static inline uint64_t bh_now_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_BOOTTIME, &now);
    return (uint64_t)now.tv_sec * 1000 + (uint64_t)now.tv_nsec / 1000000;
}
