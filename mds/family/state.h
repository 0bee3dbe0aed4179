/* The inside of a family, which the files of this directory share. Its worker owns all of it. */
#pragma once

#include "mds/family/allowance.h"
#include "mds/family/family.h"
#include "mds/family/leases.h"
#include "mds/family/locks.h"
#include "mds/family/outbox.h"
#include "mds/family/space.h"
#include "mds/family/volume.h"

struct bh_family {
    const struct bh_family_setting *setting;
    Bh__VolumeInfo *info;            /* without the wrapped key */
    Bh__Policy *policy;              /* NULL until the realm has told it */
    uint64_t promised[BH_RESOURCES]; /* of the quotas, to all clients */
    struct bh_family_record record;
    struct bh_store *store;
    struct bh_loan *loan; /* NULL on an MDS that runs alone */

    size_t held_bytes;
    GQueue held; /* rounds that wait for their release */
    struct bh_volume volume;
    struct bh_leases *leases;
    struct bh_locks *locks;
    struct bh_outbox outbox;

    GHashTable *sessions;     /* by peer */
    GHashTable *clients;      /* by id */
    GHashTable *chunk_owners; /* the client of each open range, by its first id / BH_RANGE_CHUNKS */
    size_t waiting_calls;
    GQueue deferred; /* calls that wait for grace, or their client's reassertion, to end */
    bool recheck_deferred;
    bool epoch_logged;

    size_t awaited_clients; /* grace lasts while there are any */
    uint64_t opened_ms;

    GHashTable *orphans; /* by inode number */
    GQueue purgeable;
    GPtrArray *died; /* chunks, in the outbox's arena, to tell the realm of after the sync */
    bool wants_sweep;
    bool touched;             /* in this round */
    bool policy_seen;         /* likewise */
    struct bh_upkeep *upkeep; /* backups and checks */

    uint64_t now_ms;

    uint64_t next_round_ms;
    uint64_t next_expiry_ms;
    uint64_t next_tidy_ms;

    /* Any thread reads these. */
    _Atomic uint64_t used_bytes;
    _Atomic uint64_t inode_count;
    _Atomic uint32_t client_count;
    const char *_Atomic failure; /* the store's */
};

/* A connection that has attached. */
struct bh_session {
    struct bh_peer *peer;
    struct bh_tenant_client *client;
    bool evicted;             /* that is why it has no client */
    bool refused;             /* the audit log has heard of it */
    uint64_t admitted_serial; /* of the last policy that let it in */
    uint64_t mapped_serial;   /* of the policy under which it last got a map */
};

struct bh_tenant_client {
    uint64_t id;
    Bh__Join *identity;
    struct bh_progress_record progress;
    struct bh_session *session; /* NULL while it is not connected */
    GQueue calls;               /* that wait */
    uint64_t process;           /* and attempt, of the Join that it came by */
    uint64_t join_attempt;
    uint64_t heard_ms;
    struct bh_promise promise;
    struct bh_allowance allowances[BH_RESOURCES];
    bool awaited;     /* it has not finished a reassertion since the family was opened */
    bool reasserting; /* from a Join that resumed until the last page */
    bool reported_slow;
    GArray *reasserted_locks;
    uint64_t request_count;
    uint64_t recall_count;
};

/* A request, from its arrival to its answer. */
struct bh_served_call {
    struct bh_peer *peer;
    Bh__Request *request;
    struct bh_session *session;      /* NULL only for Attach and AskDead */
    struct bh_tenant_client *client; /* the session's */
    struct bh_error error;           /* what a person should be told of a failure */
    struct bh_lease_request lease;
    struct bh_lock_wait lock;
    GList of_client; /* a link's data is set while it is in its queue */
    GList deferred;
};

static inline bool bh_family_in_grace(const struct bh_family *family)
{
    return family->awaited_clients > 0;
}

/* Whether the client may be granted anything, or change anything outside a Commit. */
static inline bool bh_family_settled(const struct bh_family *family,
                                     const struct bh_tenant_client *client)
{
    return !bh_family_in_grace(family) && !client->reasserting;
}

void bh_family_publish_stats(struct bh_family *family);
/* Puts family->record into the change under way. */
void bh_family_save(struct bh_family *family);
/* Ends the change under way, and reclaims what it freed. Only the store's failure can fail it. */
void bh_family_commit(struct bh_family *family);
