/*
 * power_cuts          the scripted workload, a seeded one, and the planted bugs
 * power_cuts SEED     one seeded workload; RocksDB's threads make each run differ a little
 *
 * BULKHEAD_POWER_SEEDS=N runs N seeded workloads, each longer and with more cuts at each I/O.
 */
#include "common/daemon.h"
#include "common/error.h"
#include "tests/power/hooks.h"
#include "tests/power/image.h"
#include "tests/power/workload.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/statvfs.h>

#define SCRIPTED 0
#define SHORT_STEPS 8
#define LONG_STEPS 20
#define SCRATCH_BYTES (128 << 20)

/* Each recovery allocates much. Fresh pages and deep stacks for it would double the time. */
const char *sanitizer_options(void) __asm__("__asan_default_options");
const char *sanitizer_options(void)
{
    return "quarantine_size_mb=16:malloc_context_size=4";
}

static char *make_scratch(void)
{
    struct statvfs status;
    bool roomy = statvfs("/dev/shm", &status) == 0 &&
                 (uint64_t)status.f_bavail * status.f_frsize >= SCRATCH_BYTES;
    char *path = g_build_filename(roomy ? "/dev/shm" : "/var/tmp", "bulkhead-power-XXXXXX", NULL);
    bh_assert(g_mkdtemp(path));
    return path;
}

static bool run(const char *scratch, uint32_t seed, bool thorough)
{
    g_autofree char *live = g_build_filename(scratch, "live", NULL);
    g_autofree char *image = g_build_filename(scratch, "image", NULL);
    g_autoptr(GRand) random = g_rand_new_with_seed(seed);
    g_autoptr(GRand) ring_order = g_rand_new_with_seed(seed);
    hooks.ring_order = ring_order;
    struct judge judge = {image, random, thorough ? 6 : 2, .quiet = hooks.flaw != FLAW_NONE};
    g_autoptr(GArray) steps = NULL;
    if (judge.quiet)
        steps = workload_brief();
    else if (seed == SCRIPTED)
        steps = workload_scripted();
    else
        steps = workload_seeded(random, thorough ? LONG_STEPS : SHORT_STEPS);

    bool sound = workload_run(steps, live, &judge);
    if (!judge.quiet)
        printf("seed %u: %" PRIu64 " points, %" PRIu64 " different images recovered: %s\n", seed,
               judge.points, judge.recoveries, sound ? "nothing lost" : "FAILED");
    return sound;
}

static bool catches_flaws(const char *scratch)
{
    for (hooks.flaw = FLAW_NONE + 1; hooks.flaw < FLAW_COUNT; hooks.flaw++) {
        printf("planted: %s\n", flaw_names[hooks.flaw]);
        if (run(scratch, SCRIPTED, false)) {
            puts("  FAILED: it was not caught");
            return false;
        }
    }
    return true;
}

int main(int argc, char **argv)
{
    bh_daemon_init();
    setlinebuf(stdout);
    const char *wanted = g_getenv("BULKHEAD_POWER_SEEDS");
    guint64 first = SCRIPTED;
    guint64 last = 1;
    if (argc > 2 ||
        (wanted && !g_ascii_string_to_unsigned(wanted, 10, 1, INT32_MAX, &last, NULL)) ||
        (argc == 2 && !g_ascii_string_to_unsigned(argv[1], 10, 0, INT32_MAX, &first, NULL))) {
        fputs("usage: [BULKHEAD_POWER_SEEDS=COUNT] power_cuts [SEED]\n", stderr);
        return EXIT_FAILURE;
    }
    hooks.log = g_string_new("");
    g_autofree char *scratch = make_scratch();
    for (guint64 seed = first; seed <= (argc == 2 ? first : last); seed++) {
        if (!run(scratch, seed, wanted != NULL)) {
            printf("The image is in %s/image.\n", scratch);
            return EXIT_FAILURE;
        }
    }
    bool caught = argc == 2 || catches_flaws(scratch);
    image_remove(scratch);
    return caught ? EXIT_SUCCESS : EXIT_FAILURE;
}
