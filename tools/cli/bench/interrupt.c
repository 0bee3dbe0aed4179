#include "tools/cli/bench/interrupt.h"

#include "common/clock.h"

#include <glib.h>
#include <signal.h>
#include <stdio.h>

/* Programs such as timeout send one signal twice. */
#define ECHO_MS 2000

static atomic_int caught;
static _Atomic uint64_t caught_ms;

static void die_of(int number)
{
    signal(number, SIG_DFL);
    raise(number);
}

static void on_signal(int number)
{
    uint64_t now_ms = bh_now_ms();
    uint64_t first_ms = 0;
    if (atomic_compare_exchange_strong(&caught_ms, &first_ms, now_ms))
        caught = number;
    else if (now_ms > first_ms + ECHO_MS)
        die_of(number);
}

const atomic_int *bh_interrupt_catch(void)
{
    static const int numbers[] = {SIGINT, SIGTERM, SIGHUP};
    const struct sigaction action = {.sa_handler = on_signal, .sa_flags = SA_RESTART};
    for (size_t i = 0; i < G_N_ELEMENTS(numbers); i++) {
        struct sigaction before;
        if (sigaction(numbers[i], NULL, &before) == 0 && before.sa_handler != SIG_IGN)
            sigaction(numbers[i], &action, NULL);
    }
    signal(SIGXFSZ, SIG_IGN); /* the write then fails, like any other */
    return &caught;
}

void bh_interrupt_obey(void)
{
    if (!caught)
        return;
    fflush(stdout);
    die_of(caught);
}
