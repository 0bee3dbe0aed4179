/* A thread that owns some families' replicas, and their stores while those are not lent. */
#pragma once

#include "mds/cluster/state.h"

struct bh_shard {
    struct bh_cluster *cluster;
    GThread *thread;
    GAsyncQueue *tasks;
    /* The thread's own. */
    struct bh_store_pool *pool;
    GHashTable *holdings; /* by family */
    GArray *candidates;
    uint64_t next_ms;
};

/* One family on this MDS. */
struct bh_holding {
    uint64_t family;
    struct bh_shard *shard;
    char *path;
    struct bh_replica *replica;
    struct bh_store *store; /* NULL for no copy */
    struct bh_loan *loan;
    struct bh_assembly assembly;
    struct bh_roster noted; /* as last passed on */
    uint64_t next_ms;
    bool wanted;    /* it ought to be on this MDS */
    bool stays;     /* the wish was made during grace, which a handover would start afresh */
    bool unclaimed; /* the store was never replicated, so it counts only once a roster names it */
    bool claiming;
    uint64_t next_claim_ms;
    bool damaged; /* its files are worth keeping when a copy replaces them */
    bool deleted;
    uint64_t transfer; /* of the copy that is arriving */
    uint32_t next_piece;
};

struct bh_task;
/* On the shard's thread. `holding` is NULL if there is none, unless the task `creates`. */
typedef void bh_task_fn(struct bh_holding *holding, struct bh_task *task);

struct bh_task {
    bh_task_fn *run;
    uint64_t family;
    bool creates;
    struct bh_shard *shard; /* set on posting */
    union {
        struct {
            struct bh_peer *peer;
            Bh__Request *request;
        };
        struct bh_roster roster;
        uint64_t number;
        void *pointer;
    };
};

/* shard.c */

struct bh_shard *bh_shard_new(struct bh_cluster *cluster);
void bh_shard_start(struct bh_shard *shard);
/* Takes back every loan, and runs tasks until bh_shard_free. */
void bh_shard_stop(struct bh_shard *shard);
void bh_shard_free(struct bh_shard *shard);

struct bh_shard *bh_shard_of(const struct bh_cluster *cluster, uint64_t family);
/* Any thread. Tasks run in the order posted. */
void bh_shard_post(struct bh_shard *shard, struct bh_task task);
/* From another thread: waits until `run` has been called with `pointer`. */
void bh_shard_call(struct bh_shard *shard, void (*run)(struct bh_shard *shard, void *pointer),
                   void *pointer);
/* Takes a reference. */
void bh_shard_post_candidates(struct bh_shard *shard, GArray *candidates);
/* On its thread, or before it starts. */
struct bh_holding *bh_shard_hold(struct bh_shard *shard, uint64_t family);

/* holding.c */

struct bh_holding *bh_holding_new(struct bh_shard *shard, uint64_t family);
void bh_holding_free(void *pointer);
/* Fails only for a newer format; a damaged store counts as no copy. */
int bh_holding_open(struct bh_holding *holding, struct bh_error *error);
void bh_holding_close(struct bh_holding *holding);
/* Closes and erases the store, but keeps a damaged one under another name. */
int bh_holding_discard(struct bh_holding *holding);
void bh_holding_wish(struct bh_holding *holding);
/* After each task. Returns false once the holding should go. */
bool bh_holding_step(struct bh_holding *holding);

bh_task_fn bh_holding_receive; /* peer, request */
bh_task_fn bh_holding_observe; /* roster */
bh_task_fn bh_holding_adopt;
bh_task_fn bh_holding_delete;
bh_task_fn bh_holding_abandon; /* deletes it only if it was never used */

/* copy.c */

void bh_copy_send(struct bh_holding *holding, uint64_t to, const struct bh_replica_offer *offer);
bh_task_fn bh_copy_receive; /* peer, request */
