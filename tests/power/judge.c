#include "tests/power/judge.h"

#include "tests/power/bench.h"
#include "tests/power/hooks.h"
#include "tests/power/image.h"

#include <stdio.h>

enum promise {
    PROMISED_ABSENT,
    PROMISED_NOTHING, /* but that no wrong byte verifies */
    PROMISED_WHOLE,
    PROMISED_WHOLE_OR_ABSENT,
};

struct outcome {
    bool opened;
    bool bound;
    bool index_rebuilt;
    bool takes_writes;
    uint64_t fence_epoch;
    enum finding shards[SHARDS];
};

struct promises {
    bool bound;
    uint64_t fence_epoch;
    enum promise shards[SHARDS];
};

/* Recovery must notice a torn record by itself, but only a scrub finds rot. */
static bool has_rotted(const GArray *trace, uint32_t shard)
{
    for (guint i = 0; i < trace->len; i++)
        if (trace_at(trace, i)->kind == EVENT_ROTTING && trace_at(trace, i)->node == shard)
            return true;
    return false;
}

static struct outcome *recover(struct judge *judge, const GArray *left)
{
    judge->recoveries++;
    image_write(left, judge->directory, false);
    g_string_truncate(hooks.log, 0);
    hooks.index_rebuilt = false;

    struct bench bench;
    struct outcome *outcome = g_new0(struct outcome, 1);
    outcome->opened = bench_open(&bench, judge->directory);
    if (outcome->opened) {
        outcome->bound = bh_target_identity(bench.target)->realm_bytes != 0;
        outcome->index_rebuilt = hooks.index_rebuilt;
        outcome->fence_epoch = bench_fence_epoch(&bench);
        outcome->takes_writes = true;
        for (uint32_t shard = 0; shard <= SHARDS; shard++) {
            enum finding finding = bench_read(&bench, shard);
            if (shard != SPARE_SHARD)
                outcome->shards[shard] = finding;
            if (shard != SPARE_SHARD && finding != FOUND_DAMAGED)
                continue;
            if (has_rotted(left, shard))
                bench_condemn(&bench, shard);
            bench_send(&bench, shard, 0);
            bench_settle(&bench);
            outcome->takes_writes &= !bench.refusals && bench_read(&bench, shard) == FOUND_WHOLE;
        }
    }
    bench_close(&bench);
    return outcome;
}

static struct promises list_promises(const GArray *trace)
{
    struct promises promises = {0};
    for (guint i = 0; i < trace->len; i++) {
        const struct event *event = trace_at(trace, i);
        promises.bound |= event->kind == EVENT_BOUND;
        if (event->kind == EVENT_FENCED)
            promises.fence_epoch = event->node;
        if (event->kind < EVENT_SENT)
            continue;
        enum promise *promise = &promises.shards[event->node];
        if (event->kind == EVENT_ROTTING ||
            (event->kind == EVENT_SENT && *promise != PROMISED_WHOLE))
            *promise = PROMISED_NOTHING;
        else if (event->kind == EVENT_ACKNOWLEDGED)
            *promise = PROMISED_WHOLE;
        else if (event->kind == EVENT_DELETING && *promise == PROMISED_WHOLE)
            *promise = PROMISED_WHOLE_OR_ABSENT;
        else if (event->kind == EVENT_DELETED)
            *promise = PROMISED_ABSENT;
    }
    return promises;
}

static bool kept(enum promise promise, enum finding finding, bool index_rebuilt)
{
    switch (finding) {
    case FOUND_NOTHING:
        return promise != PROMISED_WHOLE;
    case FOUND_WHOLE:
        return promise != PROMISED_ABSENT;
    case FOUND_DAMAGED: /* without the index, a half-punched record looks like one that rotted */
        return promise == PROMISED_NOTHING ||
               (promise == PROMISED_WHOLE_OR_ABSENT && index_rebuilt);
    default:
        return false;
    }
}

/* NULL if all is well. */
static char *find_fault(const GArray *left, const struct outcome *outcome)
{
    static const char *const promised[] = {"deleted or never sent", "sent", "acknowledged",
                                           "being deleted"};
    static const char *const found[] = {"missing", "there", "damaged", "wrong, yet verifies",
                                        "unreadable"};
    struct promises promises = list_promises(left);
    if (!outcome->opened)
        return g_strdup("the target does not recover");
    if (promises.bound && !outcome->bound)
        return g_strdup("the target has forgotten its realm");
    if (outcome->fence_epoch < promises.fence_epoch || outcome->fence_epoch == UINT64_MAX)
        return g_strdup("the target has forgotten a fence");
    for (uint32_t shard = 0; shard < SHARDS; shard++)
        if (!kept(promises.shards[shard], outcome->shards[shard], outcome->index_rebuilt))
            return g_strdup_printf("shard %u was %s, and is %s", shard,
                                   promised[promises.shards[shard]], found[outcome->shards[shard]]);
    return outcome->takes_writes ? NULL : g_strdup("the target takes no writes");
}

static bool judge_cut(struct judge *judge, GHashTable *outcomes, const GArray *trace, guint point,
                      enum cut cut)
{
    g_autoptr(GArray) left = trace_cut(trace, point, cut, judge->random);
    g_autofree char *digest = image_digest(left);
    struct outcome *outcome = g_hash_table_lookup(outcomes, digest);
    if (!outcome) {
        outcome = recover(judge, left);
        g_hash_table_insert(outcomes, g_steal_pointer(&digest), outcome);
    }
    g_autofree char *fault = find_fault(left, outcome);
    if (!fault)
        return true;
    if (!judge->quiet) {
        trace_print(trace, point);
        g_free(recover(judge, left));
        fputs(hooks.log->str, stderr);
        image_write(left, judge->directory, false);
    }
    printf("  cut after %u events, unsynced changes %s: %s\n", point, cut_names[cut], fault);
    return false;
}

bool judge_trace(struct judge *judge, const GArray *trace, guint first)
{
    static const enum cut chance_cuts[] = {CUT_TORN, CUT_REORDERED, CUT_SHREDDED};
    g_autoptr(GHashTable) outcomes = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
    for (guint point = first + 1; point <= trace->len; point++) {
        enum event_kind kind = trace_at(trace, point - 1)->kind;
        if (kind == EVENT_SENT || kind == EVENT_DELETING)
            continue; /* they only widen what may be found */
        judge->points++;
        if (!judge_cut(judge, outcomes, trace, point, CUT_DROPPED) ||
            !judge_cut(judge, outcomes, trace, point, CUT_KEPT))
            return false;
        for (uint32_t i = 0; kind <= EVENT_SYNC && i < judge->gambles; i++)
            if (!judge_cut(judge, outcomes, trace, point, chance_cuts[i % 3]))
                return false;
    }
    return true;
}
