/*
 * A seeded simulator of leases. The MDS's table (mds/family/leases.h) and the client's lease and
 * term (client/core/lease.h) are the real ones. The mds_* and host_* files stand in for the daemons
 * around them, and each names the files that it follows: a change there belongs here too.
 *
 * Left out: locks, hard links, nested directories, stores to mappings, signals and the data plane.
 */
#pragma once

#include "common/error.h"

#include <glib.h>
#include <inttypes.h>
#include <stdbool.h>

#define MAX_HOSTS 5
#define MAX_CLIENTS 256 /* a host is a new client after each eviction */
#define MAX_INODES 256
#define DIRECTORIES 2 /* inodes 1 and up */
#define NAMES 3
#define CELLS MAX_HOSTS
#define NEVER UINT64_MAX

/* A directory's slots are its names. A file's are a cell for each host to write, and these. */
enum {
    SIZE_SLOT = CELLS, /* the last append */
    LINKS_SLOT,
    SLOTS
};

struct content {
    uint32_t slots[SLOTS];
};

static inline bool is_directory(uint32_t ino)
{
    return ino <= DIRECTORIES;
}

enum violation {
    NO_VIOLATION,
    WRONG_RESULT,
    CONFLICTING_LEASES,
    EVICTED_WRONGLY,
    APPLIED_WRONGLY,
    SYNC_LIED,
    PURGED_WHILE_OPEN,
    STUCK,
    WRONG_END_STATE,
};

/* One bug to plant, or one of the model's allowances to withdraw. See flaws.c. */
enum flaw {
    NO_FLAW,
    RECALL_SKIPS_COMMIT,
    RECALL_KEEPS_PAGES,
    RECALL_KEEPS_ATTR,
    RECALL_KEEPS_NAMES,
    RELEASE_IGNORES_SERIAL,
    RELEASE_FORGETS_OPEN,
    CLIENT_IGNORES_TERM,
    CLIENT_SKIPS_RESEND,
    SYNC_HIDES_LOSS,
    MDS_SKIPS_GRACE,
    MDS_REPEATS_COMMIT,
    RENAME_TRUSTS_TWO_LOOKUPS,
    REMOVED_FILE_KEEPS_ATTR,
    JOIN_OUTLIVES_TIMEOUT,
    STRICT_OWN_CALLS,
    STRICT_OPERATOR,
    FLAWS
};

/* What a run of all the seeds must have seen. */
#define EVENTS(X)                                                                                  \
    X(BREAK), X(PARTITION), X(STALL), X(MESSAGE_LOST), X(FREEZE), X(FREEZE_PAST_TERM), X(CRASH),   \
        X(MDS_PAUSE), X(MDS_RESTART), X(RESTART_IN_GRACE), X(DEFERRED), X(REASSERTED),             \
        X(TERM_ENDED), X(TERM_RESUMED), X(HEARTBEAT_TIMED_OUT), X(EVICTED_AWAITED),                \
        X(EVICTED_HINDERING), X(EVICTED_SILENT), X(EVICTED_REPLACED), X(EVICTED_BY_OPERATOR),      \
        X(EVICTED_REFUSED), X(NONE_TO_READ), X(NONE_TO_SHARED_WRITE), X(NONE_TO_EXCLUSIVE),        \
        X(READ_TO_EXCLUSIVE), X(EXCLUSIVE_TO_READ), X(EXCLUSIVE_TO_NONE), X(SHARED_WRITE_TO_NONE), \
        X(READ_TO_NONE), X(CONTENDED), X(TRIMMED), X(RELEASE_CROSSED_GRANT),                       \
        X(RECALL_CROSSED_RELEASE), X(RECALL_WAITED), X(RECALL_DROPPED_PAGES), X(RECALL_COMMITTED), \
        X(RECALL_DROPPED_ATTR), X(RECALL_DROPPED_NAMES), X(NAMES_TIMED_OUT),                       \
        X(PAGE_DROPPED_AGAIN), X(PAGE_GONE_AROUND), X(PAGE_HIT), X(ATTR_HIT), X(NAME_HIT),         \
        X(HIT_WHILE_FROZEN), X(LOCAL_NAME_CHANGE), X(REMOTE_NAME_CHANGE), X(APPENDED),             \
        X(COMMIT_REPEATED), X(MUTATE_REPEATED), X(CHANGE_VANISHED), X(SYNCED), X(SYNC_FAILED),     \
        X(READ_AFTER_REMOVAL), X(PURGED)

#define EVENT_CONSTANT(name) SAW_##name
enum event {
    EVENTS(EVENT_CONSTANT),
    EVENT_COUNT
};

struct sim {
    enum flaw flaw;
    bool tracing;
    GRand *random;
    uint64_t now_ms; /* true time, and the MDS's clock */
    uint32_t lease_ms;
    uint32_t host_count;
    uint32_t slow_wake_one_in; /* how loaded the machines are */
    uint64_t calm_ms;          /* when the last fault may begin */
    uint32_t next_ino;
    uint64_t ino_owners[MAX_INODES]; /* the client from whose range it came */

    enum violation violation; /* the first */
    char complaint[256];
    uint64_t results_checked;
    uint64_t seen[EVENT_COUNT];
};

/* The run under way, or the last one. */
extern struct sim sim;

void sim_run(uint32_t seed, enum flaw flaw, bool tracing);

/* Both ends are included. */
uint32_t sim_between(uint32_t least, uint32_t most);
bool sim_one_in(uint32_t count);

void sim_print(const char *format, ...) G_GNUC_PRINTF(1, 2);
#define sim_trace(...) (sim.tracing ? sim_print(__VA_ARGS__) : (void)0)

/* Returns; the run ends when this fiber next waits. */
void sim_fail(enum violation violation, const char *format, ...) G_GNUC_PRINTF(2, 3);

static inline void sim_saw(enum event event)
{
    sim.seen[event]++;
}
