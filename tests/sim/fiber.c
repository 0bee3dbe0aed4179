#include "tests/sim/fiber.h"

#include <ucontext.h>

#ifndef __has_feature
#define __has_feature(feature) 0 /* NOLINT(clang-diagnostic-reserved-macro-identifier) */
#endif
#if defined(__SANITIZE_ADDRESS__) || __has_feature(address_sanitizer)
#include <sanitizer/asan_interface.h>
#define WITH_ASAN(statement) statement
#else
#define WITH_ASAN(statement)
#endif

#define MAX_FIBERS 128
#define STACK_BYTES (64 << 10)
#define SLOW_WAKE_MS 25

struct fiber {
    struct process *process; /* NULL if it is free */
    uint64_t due_ms;
    const void *condition;
    bool in_kernel;
    void (*run)(void *context);
    void *context;
    const void *stack;
    size_t stack_bytes;
    ucontext_t registers;
};

static struct fiber fibers[MAX_FIBERS];
static _Alignas(16) char stacks[MAX_FIBERS][STACK_BYTES];
static size_t used_count;
static struct fiber origin; /* the caller of fibers_run */
static struct fiber *current, *previous;
static bool stopping;

/* The fiber that is due first; the seed settles ties. Moves the clock on to it. */
static struct fiber *choose(void)
{
    if (stopping || sim.violation)
        return &origin;
    struct fiber *due[MAX_FIBERS];
    uint32_t count = 0;
    uint64_t first_ms = NEVER;
    for (struct fiber *fiber = fibers; fiber < fibers + used_count; fiber++) {
        if (!fiber->process)
            continue;
        uint64_t due_ms = MAX(fiber->due_ms, fiber->in_kernel ? 0 : fiber->process->thaw_ms);
        due_ms = MAX(due_ms, sim.now_ms);
        if (due_ms < first_ms)
            count = 0;
        first_ms = MIN(first_ms, due_ms);
        if (due_ms == first_ms)
            due[count++] = fiber;
    }
    bh_assert(count && first_ms != NEVER);
    sim.now_ms = first_ms;
    return due[count > 1 ? sim_between(0, count - 1) : 0];
}

/* Not swapcontext, which AddressSanitizer warns of even when it is told about the stacks. */
static void switch_to(struct fiber *next)
{
    if (next == current)
        return;
    volatile bool resumed = false;
    previous = current;
    current = next;
    WITH_ASAN(void *fake_stack = NULL);
    getcontext(&previous->registers);
    if (!resumed) {
        resumed = true;
        WITH_ASAN(
            __sanitizer_start_switch_fiber(&fake_stack, current->stack, current->stack_bytes));
        setcontext(&current->registers);
    }
    WITH_ASAN(
        __sanitizer_finish_switch_fiber(fake_stack, &previous->stack, &previous->stack_bytes));
}

static void enter(void)
{
    WITH_ASAN(__sanitizer_finish_switch_fiber(NULL, &previous->stack, &previous->stack_bytes));
    current->run(current->context);
    current->process = NULL;
    switch_to(choose());
}

static uint64_t wake_ms(void)
{
    return sim.now_ms + (sim_one_in(sim.slow_wake_one_in) ? sim_between(1, SLOW_WAKE_MS) : 0);
}

static void prepare(struct fiber *fiber, char *stack)
{
    WITH_ASAN(ASAN_UNPOISON_MEMORY_REGION(stack, STACK_BYTES));
    fiber->stack = stack;
    fiber->stack_bytes = STACK_BYTES;
    fiber->registers.uc_stack = (stack_t){.ss_sp = stack, .ss_size = STACK_BYTES};
    makecontext(&fiber->registers, enter, 0);
}

void fiber_start(struct process *process, void (*run)(void *context), void *context)
{
    static size_t index; /* getcontext may return twice, for all that the compiler knows */
    for (index = 0; fibers[index].process;)
        bh_assert(++index < MAX_FIBERS);
    used_count = MAX(used_count, index + 1);
    fibers[index] =
        (struct fiber){.process = process, .due_ms = wake_ms(), .run = run, .context = context};
    getcontext(&fibers[index].registers);
    prepare(&fibers[index], stacks[index]);
}

void fibers_kill(const struct process *process)
{
    bh_assert(current->process != process);
    for (size_t i = 0; i < used_count; i++) {
        if (fibers[i].process == process)
            fibers[i].process = NULL;
    }
}

void fibers_run(void)
{
    current = &origin;
    stopping = false;
    switch_to(choose());
    while (used_count)
        fibers[--used_count].process = NULL;
}

void fibers_stop(void)
{
    stopping = true;
}

void fiber_wait(const void *condition, uint64_t until_ms)
{
    current->condition = condition;
    current->due_ms = until_ms;
    switch_to(choose());
}

void fiber_sleep(uint64_t time_ms)
{
    fiber_wait(NULL, sim.now_ms + time_ms);
}

void fiber_wake_at(const void *condition, uint64_t time_ms)
{
    for (struct fiber *fiber = fibers; fiber < fibers + used_count; fiber++) {
        if (fiber->process && fiber->condition == condition)
            fiber->due_ms = MIN(fiber->due_ms, time_ms);
    }
}

void fiber_wake(const void *condition)
{
    for (struct fiber *fiber = fibers; fiber < fibers + used_count; fiber++) {
        if (fiber->process && fiber->condition == condition) {
            uint64_t due_ms = wake_ms();
            fiber->due_ms = MIN(fiber->due_ms, due_ms);
            fiber->condition = NULL;
        }
    }
}

void fiber_set_in_kernel(bool in_kernel)
{
    current->in_kernel = in_kernel;
}
