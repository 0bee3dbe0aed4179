/*
 * The threads of all simulated processes, on one real thread and a virtual clock. A fiber runs
 * until it waits, as a thread of the client does while it holds the client's lock. A fiber may be
 * killed at any wait, so it keeps nothing on the heap that only it knows of.
 */
#pragma once

#include "tests/sim/sim.h"

struct process {
    uint64_t thaw_ms; /* its fibers stand still until then, unless they are in the kernel */
};

void fiber_start(struct process *process, void (*run)(void *context), void *context);
/* Not the caller's own process. */
void fibers_kill(const struct process *process);
/* Runs fibers until a violation or fibers_stop, and then kills them all. */
void fibers_run(void);
void fibers_stop(void);

void fiber_sleep(uint64_t time_ms);
/* Until a wake-up for `condition`, which is any address, or until `until_ms`. */
void fiber_wait(const void *condition, uint64_t until_ms);
/* The waiters run soon, but others may come first. */
void fiber_wake(const void *condition);
void fiber_wake_at(const void *condition, uint64_t time_ms);

void fiber_set_in_kernel(bool in_kernel);
