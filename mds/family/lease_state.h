/* The inside of the lease table: lease_state.c keeps the holders, leases.c decides on requests. */
#pragma once

#include "mds/family/activity.h"
#include "mds/family/leases.h"

#define BH_NO_LEASE BH__LEASE_MODE__NO_LEASE
#define BH_READ BH__LEASE_MODE__READ
#define BH_SHARED_WRITE BH__LEASE_MODE__SHARED_WRITE
#define BH_EXCLUSIVE BH__LEASE_MODE__EXCLUSIVE

struct bh_leases {
    GHashTable *clients; /* by id */
    GHashTable *inodes;  /* by number; only those with a holder or a claim */
    struct bh_activity activity;
    uint64_t last_ticket;
    GQueue unsent; /* of holders */
    GQueue woken;  /* of requests */
    GArray *unused;
};

struct bh_lease_client {
    uint64_t id;
    uint64_t last_serial;
    uint32_t generation; /* rises with each suspension */
    bool suspended;
    GHashTable *holders; /* by inode number */
    GQueue recalled;     /* of holders, the oldest recall first */
};

struct bh_lease_inode {
    uint64_t ino;
    GQueue holders;
    GQueue claims; /* by ticket */
    uint32_t mode_counts[BH_EXCLUSIVE + 1];
    uint32_t recalls;
};

/* A lease, a hold on an open file, or both. A link's data is set while it is in its queue. */
struct bh_lease_holder {
    struct bh_lease_inode *inode;
    struct bh_lease_client *client;
    uint64_t serial;
    uint64_t recalled_ms;
    Bh__LeaseMode mode;
    Bh__LeaseMode keep; /* while recalled */
    uint32_t generation;
    bool open;
    GList of_inode;
    GList recalled;
    GList unsent;
};

struct bh_lease_client *bh_lease_client(const struct bh_leases *leases, uint64_t id);
/* Both make what is missing. */
struct bh_lease_inode *bh_lease_inode(struct bh_leases *leases, uint64_t ino);
struct bh_lease_holder *bh_lease_holder(struct bh_leases *leases, uint64_t client, uint64_t ino);

/* Ends a recall that the mode satisfies, and frees a holder that is left with nothing. */
void bh_lease_set_mode(struct bh_leases *leases, struct bh_lease_holder *holder,
                       Bh__LeaseMode mode);
void bh_lease_start_recall(struct bh_leases *leases, struct bh_lease_holder *holder,
                           Bh__LeaseMode keep, uint64_t now_ms);
/* Wakes the requests that no other stands before. */
void bh_lease_wake_front(struct bh_leases *leases, const struct bh_lease_inode *inode);
void bh_lease_drop_if_unused(struct bh_leases *leases, struct bh_lease_inode *inode);

static inline void bh_lease_enqueue(GQueue *queue, GList *link, void *data)
{
    if (!link->data) {
        link->data = data;
        g_queue_push_tail_link(queue, link);
    }
}

static inline void bh_lease_dequeue(GQueue *queue, GList *link)
{
    if (link->data)
        g_queue_unlink(queue, link);
    link->data = NULL;
}
