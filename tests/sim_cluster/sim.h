/*
 * A seeded simulator of replication, repair and reclaim; see docs/internals/testing.md.
 * Each file that stands in for a daemon names the files that it follows: a change there belongs
 * here too.
 */
#pragma once

#include "common/error.h"

#include <glib.h>
#include <inttypes.h>
#include <stdbool.h>

#define MAX_MDS 5
#define MAX_NODES 7
#define MAX_CLIENTS 3
#define NEVER UINT64_MAX

enum family {
    REALM,
    VOLUME,
    FAMILIES
};

enum violation {
    NO_VIOLATION,
    LOGS_FORKED,
    CHANGE_LOST,
    APPLIED_WRONGLY,
    STALE_READ,
    TWO_LEASES,
    SET_LACKS_ENTRY,
    SLOW_FAILOVER,
    STUCK,
    CHUNK_LOST,
    SLOT_NOT_WHOLE,
    LIVE_CHUNK_DELETED,
};

/* One bug to plant. See flaws.c. */
enum flaw {
    NO_FLAW,
    BACKUP_SKIPS_SYNC,
    RELEASE_IGNORES_BACKUPS,
    PRIMARY_SKIPS_LEASE_WAIT,
    SERVER_IGNORES_LEASE,
    OUTSIDER_PROMOTED,
    PROPOSAL_FORGOTTEN,
    PROMISE_NOT_STORED,
    RETRY_APPLIED_AGAIN,
    REBUILD_SKIPS_FENCE,
    PLEA_IGNORED,
    LISTING_SKIPS_DRAIN, /* the first that needs storage */
    FENCE_NOT_STORED,
    TOO_FEW_LISTINGS,
    REBUILDING_SLOT_COUNTS,
    FORMER_DROPS_EARLY,
    DROP_IGNORES_FENCE,
    OLD_FINISH_ACCEPTED,
    VERDICT_BEFORE_RELEASE,
    OPEN_ID_CALLED_DEAD,
    ONE_LOSS_TOO_MANY,
    FLAWS
};

/* What a run of all the seeds must have seen. */
#define EVENTS(X)                                                                                  \
    X(MESSAGE_LOST), X(MESSAGE_REPEATED), X(PARTITION), X(FREEZE), X(LIE), X(CRASH),               \
        X(CRASH_IN_PROMISE), X(CRASH_IN_APPEND), X(CRASH_IN_INSTALL), X(SHIPPED_ENTRY_LOST),       \
        X(WIPE), X(STORE_FAILED), X(SWAP_TIMED_OUT), X(LATE_SWAP_WON), X(ETCD_REBUILT),            \
        X(MDS_ADDED), X(MDS_REMOVED), X(HANDOVER), X(PULLED), X(COPIED), X(LATE_COPY),             \
        X(COPY_ERASED), X(RETRY_RECOGNISED), X(KILL_TIMED), X(FREEZE_TIMED), X(CUT_TIMED),         \
        X(TARGET_WIPED), X(UNSYNCED_SHARD_LOST), X(WRITE_FENCED), X(STALE_WRITE_COMMITTED),        \
        X(LISTING_AWAITED_DRAIN), X(SLOT_REBUILT), X(OLD_FINISH_REFUSED), X(DROPPED), X(SWEPT),    \
        X(EVICTED)

#define EVENT_CONSTANT(name) SAW_##name
enum event {
    EVENTS(EVENT_CONSTANT),
    EVENT_COUNT
};

struct sim {
    enum flaw flaw;
    bool tracing;
    uint64_t random;
    uint64_t now_ms; /* true time */
    bool stormy;     /* faults may begin */
    bool ended;
    GPtrArray *kept; /* freed when the run ends */

    enum violation violation; /* the first */
    char complaint[256];
    uint64_t answers_checked;
    uint64_t slowest_kill_ms;
    uint64_t seen[EVENT_COUNT];
};

/* The run under way, or the last one. */
extern struct sim sim;

void sim_run(uint32_t seed, enum flaw flaw, bool tracing);

uint64_t sim_random(void);
/* Both ends are included. */
uint32_t sim_between(uint32_t least, uint32_t most);
bool sim_one_in(uint32_t count);
/* Up to `most`, with short and long times both common. */
uint32_t sim_duration(uint32_t most_ms);

/* A copy that lasts until the run ends. */
void *sim_keep(const void *data, size_t size);

void sim_print(const char *format, ...) G_GNUC_PRINTF(1, 2);
#define sim_trace(...) (sim.tracing ? sim_print(__VA_ARGS__) : (void)0)

/* Returns; the run ends after this event. */
void sim_fail(enum violation violation, const char *format, ...) G_GNUC_PRINTF(2, 3);

static inline void sim_saw(enum event event)
{
    sim.seen[event]++;
}
