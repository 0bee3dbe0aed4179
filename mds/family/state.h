/* The inside of a family, which the files of this directory share. Its worker owns all of it. */
#pragma once

#include "mds/family/allowance.h"
#include "mds/family/family.h"
#include "mds/family/leases.h"
#include "mds/family/locks.h"
#include "mds/family/outbox.h"
#include "mds/family/space.h"
#include "mds/family/volume.h"

/* A volume or a snapshot: one namespace, and what its clients hold in it. */
struct bh_member {
    struct bh_volume volume; /* its id is the member's */
    struct bh_member_record record;
    struct bh_branch *branch; /* NULL while it is leaving */
    char *name;               /* of a snapshot; else NULL */
    GQueue clients;
    struct bh_leases *leases;
    struct bh_locks *locks;
    uint32_t rollbacks;  /* that wait for its leases, so that none is granted */
    GHashTable *orphans; /* by inode number; a snapshot keeps its own, and lists none */
    GQueue purgeable;
    GList stirred; /* its data is set while its leases or locks may have actions */
};

/* A volume with its snapshots, which may outlive it. */
struct bh_branch {
    uint64_t id;
    struct bh_branch_record record;
    struct bh_member *head;       /* NULL once the volume is deleted */
    GPtrArray *snapshots;         /* by age */
    uint32_t client_count;        /* of them all */
    struct bh_volume_stats stats; /* under the family's stats_lock */
};

struct bh_family {
    const struct bh_family_setting *setting;
    Bh__VolumeInfo *info;              /* without the wrapped key */
    Bh__Policy *policy;                /* NULL until the realm has told it */
    uint64_t promised[BH_QUOTA_KINDS]; /* of the quotas, to all clients */
    struct bh_family_record record;
    struct bh_store *store;
    struct bh_loan *loan; /* NULL on an MDS that runs alone */

    size_t held_bytes;
    GQueue held; /* rounds that wait for their release */
    struct bh_outbox outbox;

    GTree *members;       /* by id; the leaving ones too */
    GHashTable *branches; /* by id; changed under stats_lock */
    GQueue leaving;       /* of members */
    GQueue stirred;       /* likewise */
    GQueue walks;         /* that measure trees; see measure.h */
    uint64_t last_flush;
    struct bh_shares *shares;
    struct bh_compaction *compaction;

    GHashTable *sessions;     /* by peer */
    GHashTable *clients;      /* by id */
    GHashTable *chunk_owners; /* the client of each open range, by its first id / BH_RANGE_CHUNKS */
    size_t waiting_calls;
    GQueue deferred; /* calls that wait for grace, or their client's reassertion, to end */
    bool recheck_deferred;
    GQueue chores;      /* calls that are run again in each round */
    uint64_t chores_ms; /* when they last were */
    bool epoch_logged;

    size_t awaited_clients; /* grace lasts while there are any */
    uint64_t opened_ms;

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
    GMutex stats_lock;
    _Atomic uint64_t used_bytes;
    _Atomic uint64_t inode_count;
    _Atomic uint32_t client_count;
    _Atomic bool compacting;
    _Atomic uint64_t compacted_bytes;
    const char *_Atomic failure; /* the store's */
};

/* A connection that has attached. */
struct bh_session {
    struct bh_peer *peer;
    uint64_t volume;   /* its id; it may be gone */
    uint64_t snapshot; /* likewise, or 0 */
    struct bh_tenant_client *client;
    struct bh_line *line;     /* NULL until it needs one */
    struct bh_family *family; /* set with that */
    bool evicted;             /* that is why it has no client */
    bool refused;             /* the audit log has heard of it */
    uint64_t admitted_serial; /* of the last policy that let it in */
    uint64_t mapped_serial;   /* of the policy under which it last got a map */
};

struct bh_tenant_client {
    uint64_t id;
    Bh__Join *identity;
    struct bh_member *member;
    GList of_member;
    struct bh_progress_record progress;
    struct bh_session *session; /* NULL while it is not connected */
    GQueue calls;               /* that wait */
    uint64_t process;           /* and attempt, of the Join that it came by */
    uint64_t join_attempt;
    uint64_t heard_ms;
    struct bh_promise promise;
    struct bh_allowance allowances[BH_QUOTA_KINDS];
    bool awaited;     /* it has not finished a reassertion since the family was opened */
    bool reasserting; /* from a Join that resumed until the last page */
    bool reported_slow;
    GArray *reasserted_locks;
    uint64_t flush_sent;   /* the last that its connection was asked for */
    uint64_t flush_done;   /* the last that it has answered, or that came before it */
    uint64_t recalled_for; /* the flush of the last rollback that recalled all its leases */
    uint64_t wanted_ms;    /* the family's chores_ms, if a chore waits for it */
    uint64_t request_count;
    uint64_t recall_count;
};

/* A request, from its arrival to its answer. */
struct bh_served_call {
    struct bh_peer *peer;
    Bh__Request *request;
    struct bh_visit *visit;          /* NULL if it came by no line */
    struct bh_session *session;      /* NULL only for Attach, and for a node */
    struct bh_tenant_client *client; /* the session's; a chore has none */
    struct bh_member *member;        /* the client's, which outlives it by the length of the call */
    struct bh_error error;           /* what a person should be told of a failure */
    struct bh_lease_request lease;
    struct bh_lock_wait lock;
    GList of_client; /* a link's data is set while it is in its queue */
    GList deferred;
    /* For a chore. */
    GList chore;
    uint64_t flush;    /* see flush.h */
    uint64_t again_ms; /* it sets this if it must run again by then, whatever else happens */
    void *state;
    void (*end_state)(struct bh_family *family, void *state);
};

static inline bool bh_family_in_grace(const struct bh_family *family)
{
    return family->awaited_clients > 0;
}

/* Whether the client may be granted anything, or change anything outside a Commit. */
static inline bool bh_family_settled(const struct bh_family *family,
                                     const struct bh_tenant_client *client)
{
    return !bh_family_in_grace(family) && !client->reasserting && !client->member->rollbacks;
}

/* Makes it part of the round. */
void bh_family_attend(struct bh_family *family, uint64_t now_ms);
/* Starts a request whose turn has come. Takes it, the visit, and a reference to the peer. */
void bh_family_run(struct bh_family *family, struct bh_peer *peer, Bh__Request *request,
                   struct bh_visit *visit);

void bh_family_publish_stats(struct bh_family *family);
/* Puts family->record into the change under way. */
void bh_family_save(struct bh_family *family);
/* These end the change under way. Only the store's failure can fail them. */

/* For a change to the family's own database alone. */
void bh_family_commit(struct bh_family *family);
/* For one that changed this member too. Reclaims what it freed. */
void bh_member_commit(struct bh_family *family, struct bh_member *member);
