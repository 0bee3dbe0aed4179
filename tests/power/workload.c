#include "tests/power/workload.h"

#include "tests/power/bench.h"
#include "tests/power/hooks.h"
#include "tests/power/image.h"
#include "tests/power/recorder.h"

#include <stdio.h>

#define ONE(shard) (UINT64_C(1) << (shard))
#define RANGE(first, last) ((ONE(last) - ONE(first)) | ONE(last))

enum action {
    WRITE,   /* together, on one ring, and waits for the answers */
    SCATTER, /* on any rings, a turn or so apart, and does not wait */
    TWINS,   /* each on both rings at once */
    MEND,    /* each rots, is found out, and is written again */
    DELETE,
    FENCE,
    MAINTAIN,
    RESTART,
    RESTART_UNREADABLE, /* recovery can read no pack, and so keeps them under second names */
    CRASH,              /* goes back to before a recent sync, cuts, and recovers from there */
};

struct step {
    enum action action;
    uint64_t shards;
    enum cut cut;
    uint32_t syncs_undone;
};

struct run {
    const char *directory;
    struct judge *judge;
    struct bench bench;
    GArray *trace;
    guint judged; /* events */
};

static GArray *steps_of(const struct step *steps, guint count)
{
    return g_array_append_vals(g_array_new(false, false, sizeof *steps), steps, count);
}

GArray *workload_scripted(void)
{
    static const struct step steps[] = {
        {WRITE, .shards = RANGE(0, 2)},
        {WRITE, .shards = RANGE(3, 10)}, /* a streak of small ones, with zeros laid ahead */
        {WRITE, .shards = ONE(15) | ONE(32)},
        {SCATTER, .shards = ONE(1) | RANGE(11, 13)}, /* a resend, and new packs */
        {DELETE, .shards = RANGE(1, 2) | ONE(5)},
        {.action = FENCE},
        {MEND, .shards = ONE(3)},
        {.action = FENCE},
        {TWINS, .shards = ONE(14)},
        {DELETE, .shards = ONE(32)}, /* the last of its pack */
        {WRITE, .shards = RANGE(33, 34)},
        {CRASH, .cut = CUT_KILLED, .syncs_undone = 2},
        {WRITE, .shards = RANGE(33, 34)}, /* answered from what recovery adopted */
        {WRITE, .shards = ONE(47) | ONE(35)},
        {CRASH, .cut = CUT_TORN, .syncs_undone = 1},
        {WRITE, .shards = ONE(47) | ONE(35)}, /* in place of the torn ones */
        {.action = MAINTAIN},
        {DELETE, .shards = ONE(7) | ONE(15)},
        {CRASH, .cut = CUT_DROPPED, .syncs_undone = 1},
        {WRITE, .shards = ONE(16)},
        {.action = RESTART_UNREADABLE},
        {.action = RESTART},
    };
    return steps_of(steps, G_N_ELEMENTS(steps));
}

GArray *workload_brief(void)
{
    static const struct step steps[] = {{WRITE, .shards = ONE(0)},
                                        {WRITE, .shards = RANGE(1, 2)},
                                        {DELETE, .shards = ONE(0)},
                                        {DELETE, .shards = ONE(1)}};
    return steps_of(steps, G_N_ELEMENTS(steps));
}

GArray *workload_seeded(GRand *random, uint32_t count)
{
    static const enum action actions[] = {WRITE,  WRITE,  WRITE, SCATTER,  SCATTER, SCATTER, TWINS,
                                          DELETE, DELETE, FENCE, MAINTAIN, RESTART, CRASH,   CRASH};
    GArray *steps = steps_of(NULL, 0);
    uint64_t sent = 0;
    uint64_t recent = 0;
    uint64_t dead = 0; /* a chunk's id is never used again */
    while (steps->len < count) {
        struct step step = {.action = actions[g_rand_int_range(random, 0, G_N_ELEMENTS(actions))],
                            .cut = g_rand_int_range(random, 0, CUT_KILLED + 1),
                            .syncs_undone = g_rand_int_range(random, 0, 4)};
        if (step.action == DELETE) {
            step.shards = sent & ((uint64_t)g_rand_int(random) << 32 | g_rand_int(random));
            step.shards |= g_rand_boolean(random) ? recent : 0;
            dead |= step.shards;
        } else if (step.action <= TWINS) {
            step.shards = g_rand_boolean(random) ? recent : 0;
            for (int32_t left = g_rand_int_range(random, 1, 5); left > 0; left--)
                step.shards |= ONE(g_rand_int_range(random, 0, SHARDS));
            recent = step.shards &= ~dead;
            sent |= step.shards;
        }
        g_array_append_val(steps, step);
    }
    return steps;
}

static bool start(struct run *run)
{
    image_write(run->trace, run->directory, true);
    run->judged = run->trace->len;
    recorder_start(run->trace);
    if (!bench_open(&run->bench, run->directory))
        return false;
    bench_bind(&run->bench);
    return true;
}

/* Ends the recording, and judges what it added. The target must be closed. */
static bool conclude(struct run *run)
{
    recorder_stop();
    image_write(run->trace, run->judge->directory, false);
    if (!image_same(run->directory, run->judge->directory))
        g_error("the recorder missed a change: teach it the call that made it");
    return judge_trace(run->judge, run->trace, run->judged);
}

static bool crash(struct run *run, const struct step *step, bool *opened)
{
    bench_settle(&run->bench);
    guint point = recorder_position();
    bench_close(&run->bench);
    if (!conclude(run))
        return false;
    for (uint32_t left = step->syncs_undone; left > 0 && point > run->judged;)
        left -= trace_at(run->trace, --point)->kind == EVENT_SYNC;
    g_autoptr(GArray) whole = run->trace;
    run->trace = trace_cut(whole, point, step->cut, run->judge->random);
    *opened = start(run);
    return true;
}

static void send_all(struct run *run, const struct step *step)
{
    for (uint32_t shard = 0; shard < SHARDS; shard++) {
        if (!(step->shards & ONE(shard)))
            continue;
        if (step->action == MEND) {
            bench_rot(&run->bench, shard);
            bench_condemn(&run->bench, shard);
        }
        bool scattered = step->action == SCATTER;
        bench_send(&run->bench, shard, scattered && g_rand_boolean(run->judge->random));
        if (step->action == TWINS)
            bench_send(&run->bench, shard, 1);
        if (scattered && g_rand_boolean(run->judge->random))
            bench_turn(&run->bench);
    }
    if (step->action != SCATTER)
        bench_settle(&run->bench);
}

/* False if the target did not open again. */
static bool take(struct run *run, const struct step *step)
{
    if (step->action <= MEND) {
        send_all(run, step);
    } else if (step->action == FENCE) {
        bench_fence(&run->bench);
    } else if (step->action == DELETE) {
        bench_delete(&run->bench, step->shards);
    } else if (step->action == MAINTAIN) {
        bh_target_maintain(run->bench.target);
    } else {
        bench_close(&run->bench);
        hooks.unreadable = step->action == RESTART_UNREADABLE;
        bool opened = bench_open(&run->bench, run->directory);
        hooks.unreadable = false;
        return opened;
    }
    return true;
}

bool workload_run(const GArray *steps, const char *directory, struct judge *judge)
{
    struct run run = {.directory = directory, .judge = judge, .trace = trace_new()};
    bool working = start(&run);
    if (working && judge->quiet)
        run.judged = recorder_position(); /* no bug is planted in formatting */
    bool sound = true;
    for (guint i = 0; sound && working && i < steps->len; i++) {
        const struct step *step = &g_array_index(steps, struct step, i);
        if (step->action == CRASH)
            sound = crash(&run, step, &working);
        else
            working = take(&run, step);
        working &= run.bench.refusals == 0;
    }
    if (sound) {
        bench_close(&run.bench);
        if (!working)
            g_error("the target failed with the power on:\n%s", hooks.log->str);
        sound = !run.bench.refusals && conclude(&run);
    }
    g_array_unref(run.trace);
    return sound;
}
