/*
 * One volume's leases, and the requests that wait for them: a state machine with no I/O and no
 * clock. After any event, take actions with bh_leases_next_action until there are none.
 *
 * A request that must wait gets a ticket, and a place by that ticket in the queue of each of its
 * inodes. Nothing passes it there but reads among reads. All queues share one order, so the oldest
 * request waits only for recalls: there is neither deadlock nor starvation.
 */
#pragma once

#include "common/op.h"

#include <glib.h>

/* From this many leases and holds on, a client is granted only what it asks for by name. */
#define BH_LEASES_OFFERED_PER_CLIENT (1U << 20)
/* The table leaves these to its caller: where even that stops, and where creating does. */
#define BH_LEASES_ASKED_PER_CLIENT (2U << 20)
#define BH_LEASES_PER_CLIENT (4U << 20)

struct bh_leases;

enum bh_demand_kind {
    BH_DEMAND_READ,
    BH_DEMAND_WRITE, /* EXCLUSIVE, or SHARED_WRITE if others write too */
    BH_DEMAND_EXCLUSIVE,
    BH_DEMAND_CHANGE, /* no lease, and none for anyone else */
    BH_DEMAND_VACATE, /* no lease for anyone, the requester included */
};

struct bh_demand {
    uint64_t ino;
    enum bh_demand_kind kind;
};

struct bh_lease_claim {
    struct bh_demand need;
    struct bh_lease_request *request;
    GList place;
};

/* The caller zeroes it, sets `client`, and keeps it in place until bh_leases_withdraw. */
struct bh_lease_request {
    uint64_t client;
    uint64_t ticket; /* 0 until it first waits */
    size_t claim_count;
    struct bh_lease_claim claims[BH_OP_MAX_INODES];
    GList wake; /* its data is set while it is queued */
};

struct bh_grant {
    Bh__LeaseMode mode; /* NO_LEASE if nothing is granted */
    uint64_t serial;
    bool contended;
};

struct bh_lease_action {
    enum {
        BH_LEASE_RECALL, /* tell `client` that it may keep at most `keep` of `ino` */
        BH_LEASE_WAKE,   /* evaluate `request` again from its start */
        BH_LEASE_UNUSED, /* nobody holds or waits for `ino` any longer */
    } kind;
    uint64_t client;
    uint64_t ino;
    uint64_t serial;
    Bh__LeaseMode keep;
    struct bh_lease_request *request;
};

struct bh_leases *bh_leases_new(void);
/* After every request is withdrawn. */
void bh_leases_free(struct bh_leases *leases);

bool bh_leases_next_action(struct bh_leases *leases, struct bh_lease_action *action);

/* Clients. Every other call takes only clients that were added. */

void bh_leases_add_client(struct bh_leases *leases, uint64_t client);
/* After its requests are withdrawn. */
void bh_leases_remove_client(struct bh_leases *leases, uint64_t client);
/* Holds back the client's recalls and starts a reassertion. Its grants go on above `serial`. */
void bh_leases_suspend(struct bh_leases *leases, uint64_t client, uint64_t serial);
/* False, with nothing changed, if the mode is unknown or another client's lease rules it out. */
bool bh_leases_reassert(struct bh_leases *leases, uint64_t client, const Bh__Lease *lease);
/* Drops what was not reasserted or created since the suspension, and repeats the recalls. */
void bh_leases_resume(struct bh_leases *leases, uint64_t client);

/* Requests. */

/*
 * True if the needs, which name distinct inodes, can be met now: the caller then grants or changes
 * before any other event. Otherwise the request waits for just these needs, and will be woken.
 */
bool bh_leases_admit(struct bh_leases *leases, struct bh_lease_request *request,
                     const struct bh_demand *needs, size_t count, uint64_t now_ms);
/* Ends a request, whether it was served or not. */
void bh_leases_withdraw(struct bh_leases *leases, struct bh_lease_request *request);

/* For a need that was just admitted, and that asks for a lease. */
struct bh_grant bh_leases_grant(struct bh_leases *leases, uint64_t client, struct bh_demand need,
                                bool directory, uint64_t now_ms);
/* For a listing: READ if that takes no wait; otherwise starts the recalls that it would take. */
struct bh_grant bh_leases_offer_read(struct bh_leases *leases, uint64_t client, uint64_t ino,
                                     bool directory, uint64_t now_ms);
/* For an Upgrade: EXCLUSIVE if that takes no recall. `contended` only if the state may be told. */
struct bh_grant bh_leases_offer_exclusive(struct bh_leases *leases, uint64_t client, uint64_t ino,
                                          bool directory, uint64_t now_ms);

/* A Commit made `ino`, on which no other client has a lease: EXCLUSIVE with serial 0. */
void bh_leases_created(struct bh_leases *leases, uint64_t client, uint64_t ino);
/* The client changed a directory, or wrote to a file. */
void bh_leases_changed(struct bh_leases *leases, uint64_t client, uint64_t ino, uint64_t now_ms);
/* Starts to recall all that the client holds. */
void bh_leases_recall_all(struct bh_leases *leases, uint64_t client, uint64_t now_ms);
void bh_leases_release(struct bh_leases *leases, uint64_t client, const Bh__Lease *kept);

/* Questions. */

Bh__LeaseMode bh_leases_mode(const struct bh_leases *leases, uint64_t client, uint64_t ino);
/* Whether `mode` goes with the leases of all other clients. */
bool bh_leases_compatible(const struct bh_leases *leases, uint64_t client, uint64_t ino,
                          Bh__LeaseMode mode);
bool bh_leases_contended(const struct bh_leases *leases, uint64_t directory, uint64_t now_ms);
/* Whether anyone has a lease on it, has it open or waits for it. */
bool bh_leases_in_use(const struct bh_leases *leases, uint64_t ino);
/* Leases and holds. */
size_t bh_leases_count(const struct bh_leases *leases, uint64_t client);
/* Whether another client's request waits for it to answer a recall. */
bool bh_leases_hinders(const struct bh_leases *leases, uint64_t client);
/* When its oldest unanswered recall began; UINT64_MAX if it has none. */
uint64_t bh_leases_oldest_recall_ms(const struct bh_leases *leases, uint64_t client);
