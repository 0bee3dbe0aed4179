#include "tests/sim_cluster/counters.h"

#include "tests/sim_cluster/call.h"

struct counter {
    struct host host;
    uint32_t client;
    struct caller callers[FAMILIES];
    enum family family; /* of the call under way */
    uint32_t numbers[FAMILIES];
    uint32_t think_ms;
    uint32_t change_one_in;
    uint64_t began_ms;
    uint64_t answered_ms[FAMILIES]; /* when the last call that was answered began */
};

static struct counter counters[MAX_CLIENTS];
static uint64_t rest_until_ms;

static bool count(struct records *records, const struct call *call)
{
    struct tally *tally = &records->tallies[call->client];
    if (call->number <= tally->last_number && sim.flaw != RETRY_APPLIED_AGAIN) {
        sim_saw(SAW_RETRY_RECOGNISED);
        return false;
    }
    tally->last_number = call->number;
    tally->applied++;
    return true;
}

static handler begin_call;

static void check(void *host, const struct records *records)
{
    struct counter *counter = host;
    uint32_t made = counter->numbers[counter->family];
    uint32_t applied = records->tallies[counter->client].applied;
    if (applied != made)
        sim_fail(applied < made ? CHANGE_LOST : APPLIED_WRONGLY,
                 "%s made %u changes to family %u, which counts %u", counter->host.name, made,
                 counter->family, applied);
    counter->answered_ms[counter->family] = counter->began_ms;
    host_after(host, sim_duration(counter->think_ms), begin_call, NULL, 0);
}

static void begin_call(void *host, void *payload G_GNUC_UNUSED)
{
    struct counter *counter = host;
    if (sim.now_ms < rest_until_ms) {
        host_after(host, 200, begin_call, NULL, 0);
        return;
    }
    counter->began_ms = sim.now_ms;
    counter->family = sim_between(0, FAMILIES - 1);
    struct call call = {.answer = check, .client = counter->client};
    if (sim_one_in(counter->change_one_in)) {
        call.serve = count;
        call.number = ++counter->numbers[counter->family];
    }
    call_start(&counter->callers[counter->family], call);
}

void counters_start(void)
{
    rest_until_ms = 0;
    for (uint32_t i = 0; i < MAX_CLIENTS; i++) {
        struct counter *counter = &counters[i];
        *counter = (struct counter){.client = i, .think_ms = 200U << sim_between(0, 2)};
        counter->change_one_in = sim_between(1, 4);
        host_add(&counter->host, "c", i);
        for (enum family family = 0; family < FAMILIES; family++)
            counter->callers[family] = (struct caller){.host = &counter->host, .family = family};
        host_after(&counter->host, 0, begin_call, NULL, 0);
    }
}

void counters_rest(uint64_t until_ms)
{
    rest_until_ms = until_ms;
}

bool counters_answered_since(uint64_t time_ms)
{
    bool answered = true;
    for (uint32_t i = 0; i < MAX_CLIENTS * FAMILIES; i++)
        answered &= counters[i / FAMILIES].answered_ms[i % FAMILIES] >= time_ms;
    return answered;
}
