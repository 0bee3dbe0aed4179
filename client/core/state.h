/*
 * The client's state. One lock guards it, and every function inside the core is called with that
 * lock held unless it says otherwise. Those that take a bh_caller may wait, which lets go of the
 * lock. Bulk copies, ciphers over file data and data-plane I/O run without it, and so do whole
 * reads of stored data (see layout.h).
 */
#pragma once

#include "client/core/client.h"
#include "client/core/lease.h"
#include "client/core/pool.h"
#include "client/crypto/cipher.h"
#include "common/clock.h"
#include "common/log.h"
#include "common/tenancy.h"
#include "common/workers.h"
#include "proto/control.pb-c.h"

#include <inttypes.h>
#include <pthread.h>

struct bh_id_range {
    uint64_t next;
    uint64_t end;
    bool reserving; /* the next range has been asked for */
};

struct bh_session {
    struct bh_channel *channel; /* NULL while not connected */
    uint64_t client_id;         /* 0 until joined, and after an eviction */
    uint64_t evictions;         /* work that began before the last one is void */
    uint64_t last_serial;
    uint64_t last_request;
    uint64_t process;    /* tells this run from others of its instance */
    uint64_t generation; /* of the mount's daemons */
    uint64_t map_epoch;
    struct bh_term term;
    uint64_t heartbeat_id; /* the unanswered one, or 0 */
    uint64_t heartbeat_sent_ms;
    uint64_t health_count; /* heartbeats answered */
    bool heartbeat_wanted;
    bool heartbeat_has_opens;
    GHashTable *calls; /* unanswered, by request id */
    GArray *releases;  /* of Bh__Lease, not yet sent */
    uint64_t releases_due_ms;
    struct bh_id_range inode_ids;
    struct bh_id_range chunk_ids;
    uint32_t busy_slots;
    uint64_t last_mutation;
    pthread_t thread;
    uint32_t thread_count; /* that have started: this one, then the keeper */
};

struct bh_cache {
    GHashTable *inodes;
    GQueue inode_order; /* least recently used first */
    GQueue name_order;  /* likewise */
    uint64_t tick;
    uint64_t trimmed_tick; /* the latest use of anything that was trimmed */
    uint64_t bytes;        /* an estimate */
    uint64_t limit_bytes;
    uint64_t trimmed_names; /* whose hashes are kept, beyond `bytes` */
};

struct bh_journal {
    GQueue changes;
    uint64_t last_number;
    uint64_t committed_number;
    uint64_t wanted_number;         /* somebody waits for this one */
    uint64_t last_directory_rename; /* on which any path may depend */
    uint64_t sequence;
    uint64_t bytes;       /* of memory */
    uint64_t data_bytes;  /* that its writes cover */
    uint32_t write_count; /* of its changes; the others are metadata ops */
    uint32_t window_ops;  /* these two are the MDS's Pace */
    uint32_t piece_ops;
    struct bh_commit *commit;
    int drop_error; /* why it was last dropped */
};

struct bh_space {
    uint64_t granted_bytes;
    uint64_t until_ms;
    uint64_t taken_bytes;    /* of that grant */
    uint64_t buffered_bytes; /* when it was asked for */
    bool asking;
};

/* Of one resource's quota. */
struct bh_quota_grant {
    int64_t left;      /* granted and not spent */
    uint64_t claimed;  /* by calls under way */
    uint64_t buffered; /* spent and not committed */
    uint64_t spent;    /* since it was asked for */
    uint64_t until_ms;
    uint64_t first_refusal_ms; /* of a series; else 0 */
    uint64_t last_refusal_ms;
    bool asking;
    bool owing; /* the MDS may have some set aside */
};

struct bh_opens {
    bool wanted;
    GQueue waiting;    /* of Bh__Opens__Open */
    GHashTable *index; /* of those */
    uint64_t dropped;
    Bh__Opens batch;
};

struct bh_losses {
    GHashTable *errors; /* by inode number */
    /* Since the last fsync of the root: */
    bool any;
    bool untraced; /* some directory that is above one may not be in `errors` */
    bool refused;  /* a rename or link */
};

struct bh_stager {
    struct bh_pool plaintext;
    struct bh_pool stripes;
    struct bh_cipher **ciphers; /* one for each stripe buffer */
    bool outer;                 /* streams may be kept in the outer store */
    struct bh_chunk *shared;
    GQueue open;
    GQueue numbered; /* have an id that a commit has yet to name, lowest first */
    uint32_t sealing;
    uint64_t unstored_bytes; /* in use in chunks that are neither stored nor lost */
    struct bh_workers *sealers;
};

struct bh_client {
    /* Fixed once started. */
    struct bh_client_options options;
    uint8_t lineage[16]; /* a digest of the realm's id and the volume's last restore */
    uint64_t family;
    uint64_t volume;
    uint64_t snapshot;
    uint32_t payload_bytes; /* plaintext in a unit */
    bool root_squash;
    uint64_t retention_sec; /* unless 0, the volume is write-once */
    struct bh_renewal *renewal;
    struct bh_keys *keys;
    struct bh_fabric *fabric;
    struct bh_fleet *fleet;
    struct bh_spans *spans;
    struct bh_readers *readers;

    pthread_mutex_t lock;
    pthread_cond_t changed; /* for every wait that has no condition of its own */
    _Atomic bool stopping;
    bool leaving;             /* all is committed, and no new connection is needed */
    bool volume_gone;         /* or it is closed to this client for good */
    struct bh_cipher *cipher; /* for names and xattrs */
    Bh__Usage usage;
    struct bh_session session;
    struct bh_cache cache;
    struct bh_journal journal;
    struct bh_losses losses;
    struct bh_space space;
    struct bh_quota_grant grants[BH_QUOTA_KINDS];
    struct bh_opens opens;
    struct bh_stager stager;
    struct bh_past *past;
    struct bh_ledger *ledger; /* NULL if there is none, or it is still a predecessor's */
    GArray *heirlooms;        /* of Bh__Lease: a predecessor's, until the MDS has described them */
    bool retiring;            /* the outer cache is given nothing to keep */

    GQueue handles;
    GQueue listings;
    uint32_t listings_ahead;

    GQueue recalls; /* inodes */
    GQueue lingerers;
    struct bh_workers *page_droppers;
    struct bh_workers *page_skirters;
    struct bh_workers *name_droppers;
    pthread_t keeper;
    pthread_cond_t keeper_wake;
    bool keeper_woken;
};

/* Called without the lock. */
struct bh_client *bh_lock(struct bh_client *client);
void bh_unlock(struct bh_client *client);

static inline void bh_unlock_at_exit(struct bh_client **client)
{
    bh_unlock(*client);
}

/* Holds the lock until the end of the block. */
#define BH_LOCKED(client)                                                                          \
    __attribute__((cleanup(bh_unlock_at_exit), unused)) struct bh_client *locked = bh_lock(client)

void bh_sleep_on(struct bh_client *client, pthread_cond_t *condition, uint64_t timeout_ms);

/*
 * Sleeps until signalled, or for a moment. Fails if the wait should end: the caller gives up, the
 * client is stopping, or the volume is gone. The core's own threads pass no caller.
 */
int bh_wait_on(struct bh_client *client, struct bh_caller *caller, pthread_cond_t *condition);
int bh_wait(struct bh_client *client, struct bh_caller *caller);
/* Waits out the whole time, unless the wait should end. */
int bh_pause(struct bh_client *client, struct bh_caller *caller, uint64_t time_ms);
void bh_wake_all(struct bh_client *client);
void bh_wake_keeper(struct bh_client *client);

/* Whether the leases are within their term. Needs no lock. */
bool bh_live(const struct bh_client *client);
int bh_wait_live(struct bh_client *client, struct bh_caller *caller);
