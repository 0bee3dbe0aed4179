/*
 * sim_cluster              runs BULKHEAD_SIM_SEEDS seeds, and then hunts each planted flaw
 * sim_cluster SEED [FLAW]  replays one run, with a trace
 */
#include "tests/sim_cluster/flaws.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define DEFAULT_SEEDS 500
#define HUNTED_SEEDS 5000

#define EVENT_NAME(name) #name
static const char *const event_names[] = {EVENTS(EVENT_NAME)};

static char replay_hint[256];

/* A failed assertion names its seed too. */
static void on_abort(G_GNUC_UNUSED int number)
{
    ssize_t written G_GNUC_UNUSED = write(STDERR_FILENO, replay_hint, strlen(replay_hint));
}

static void run(uint32_t seed, enum flaw flaw, bool tracing)
{
    snprintf(replay_hint, sizeof replay_hint, "for a trace, run: %s %u %s\n",
             program_invocation_name, seed, flaw ? flaw_tests[flaw].name : "");
    sim_run(seed, flaw, tracing);
}

static bool test_seeds(uint32_t seed_count)
{
    uint64_t seen[EVENT_COUNT] = {0};
    uint64_t answers = 0;
    uint64_t slowest_kill_ms = 0;
    uint32_t failures = 0;
    for (uint32_t seed = 1; seed <= seed_count; seed++) {
        run(seed, NO_FLAW, false);
        if (sim.violation && ++failures <= 20)
            printf("FAILED seed %u: %s; %s", seed, sim.complaint, replay_hint);
        slowest_kill_ms = MAX(slowest_kill_ms, sim.slowest_kill_ms);
        answers += sim.answers_checked;
        for (size_t i = 0; i < EVENT_COUNT; i++)
            seen[i] += sim.seen[i];
    }
    printf("%u seeds, %u failed, %" PRIu64
           " answers checked, a killed primary replaced within %" PRIu64 " ms\n",
           seed_count, failures, answers, slowest_kill_ms);
    for (size_t i = 0; i < EVENT_COUNT; i++) {
        if (!seen[i]) {
            printf("FAILED coverage: no seed saw %s\n", event_names[i]);
            failures++;
        }
    }
    return !failures;
}

static bool test_replay(void)
{
    run(1, NO_FLAW, false);
    struct sim first = sim;
    run(2, NO_FLAW, false);
    run(1, NO_FLAW, false);
    bool same = sim.now_ms == first.now_ms && memcmp(sim.seen, first.seen, sizeof sim.seen) == 0;
    if (!same)
        printf("FAILED replay: one seed gave two different runs\n");
    return same;
}

static bool test_flaw(enum flaw flaw)
{
    const struct flaw_test *test = &flaw_tests[flaw];
    for (uint32_t seed = 1; seed <= HUNTED_SEEDS; seed++) {
        run(seed, flaw, false);
        if (sim.violation == test->violation) {
            printf("caught %s with seed %u: %s\n", test->name, seed, sim.complaint);
            return true;
        }
    }
    printf("FAILED to catch %s in %d seeds\n", test->name, HUNTED_SEEDS);
    return false;
}

static bool parse_number(const char *text, uint32_t least, uint32_t *number)
{
    guint64 value;
    if (!g_ascii_string_to_unsigned(text, 10, least, INT32_MAX, &value, NULL))
        return false;
    *number = value;
    return true;
}

static int replay(int argc, char **argv)
{
    uint32_t seed;
    enum flaw flaw = NO_FLAW;
    while (argc > 2 && flaw < FLAWS && strcmp(argv[2], flaw_tests[flaw].name) != 0)
        flaw++;
    if (argc > 3 || flaw == FLAWS || !parse_number(argv[1], 0, &seed)) {
        fprintf(stderr, "usage: %s [SEED [FLAW]]; tests/sim_cluster/flaws.c lists the flaws\n",
                argv[0]);
        return 2;
    }
    run(seed, flaw, true);
    return sim.violation ? 1 : 0;
}

int main(int argc, char **argv)
{
    setvbuf(stdout, NULL, _IOLBF, 0);
    signal(SIGABRT, on_abort);
    if (argc > 1)
        return replay(argc, argv);

    uint32_t seed_count = DEFAULT_SEEDS;
    const char *wanted = getenv("BULKHEAD_SIM_SEEDS");
    if (wanted && !parse_number(wanted, DEFAULT_SEEDS, &seed_count)) {
        fprintf(stderr, "BULKHEAD_SIM_SEEDS must be a number, at least %d\n", DEFAULT_SEEDS);
        return 2;
    }
    bool passed = test_seeds(seed_count);
    passed &= test_replay();
    for (enum flaw flaw = NO_FLAW + 1; flaw < FLAWS; flaw++)
        passed &= test_flaw(flaw);
    return passed ? 0 : 1;
}
