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

/* For waits too short for milliseconds. */
static inline uint64_t bh_now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

/* A deadline for pthread_cond_clockwait on CLOCK_MONOTONIC. */
static inline struct timespec bh_monotonic_after_ms(uint64_t time_ms)
{
    uint64_t until_ns = bh_now_ns() + time_ms * 1000000;
    return (struct timespec){(time_t)(until_ns / 1000000000), (long)(until_ns % 1000000000)};
}
