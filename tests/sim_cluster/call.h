/* Requests to a family's primary, sent again until one is answered. Each answer is checked. */
#pragma once

#include "tests/sim_cluster/history.h"
#include "tests/sim_cluster/host.h"

struct call;

/* Runs on the primary, perhaps more than once. Returns whether it changed the records. */
typedef bool call_service(struct records *records, const struct call *call);
/* Runs on the caller, with the records as the primary had them afterwards. */
typedef void call_answer(void *host, const struct records *records);

struct call {
    call_service *serve; /* NULL only reads */
    call_answer *answer;
    const void *argument; /* from sim_keep */
    uint32_t client;
    uint32_t number;
    bool skips_release; /* a planted bug */

    /* The rest is filled in on the way. */
    struct caller *caller;
    uint32_t serial;
    uint32_t attempt;
    const struct holding *holding; /* that serves it */
    const struct entry *seen;      /* NULL in a refusal */
    const struct entry *floor;
    uint64_t decided_ms;
};

/* One call at a time, to one family. */
struct caller {
    struct host *host;
    enum family family;
    uint32_t guess; /* an MDS */
    bool busy;
    uint32_t life;
    struct call call;
    const struct entry *floor; /* what anybody had been told when the call began */
};

void calls_start(void);
/* Forgets any call under way. */
void call_start(struct caller *caller, struct call call);
bool call_under_way(const struct caller *caller);
void call_reply(const struct host *from, const struct call *call);
