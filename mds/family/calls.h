/* Runs requests: at once, or again after whatever they wait for. */
#pragma once

#include "mds/family/state.h"

#define BH_CALLS_CROWDED "this client has too many requests waiting: try again later"

/* Takes the request, the visit, which may be NULL, and a reference to the peer. */
void bh_calls_start(struct bh_family *family, struct bh_peer *peer, Bh__Request *request,
                    struct bh_visit *visit);
bool bh_calls_repeats_mutate(const struct bh_tenant_client *client, const Bh__Request *request);

/* Carries out all that the leases and locks have to do. Follows every event. */
void bh_calls_advance(struct bh_family *family);

/* Ends the client's waiting calls with an errno, or with 0 unanswered. */
void bh_calls_abort(struct bh_family *family, struct bh_tenant_client *client, int error);

/*
 * A chore is a request that belongs to no client and may take many rounds. Its handler returns
 * -EINPROGRESS, and is called again in each round.
 */

/* Returns when one of them next wants a round, or UINT64_MAX. */
uint64_t bh_calls_run_chores(struct bh_family *family);
/* Ends those of a peer, or with NULL all, unanswered. */
void bh_calls_drop_chores(struct bh_family *family, const struct bh_peer *peer);
void bh_calls_fail_chores(struct bh_family *family);

/*
 * Serves one kind of request. Fills `reply` from the outbox's arena and returns 0, or returns a
 * negative errno: -EINPROGRESS once it waits for leases or a lock. Leaves no change under way.
 */
typedef int bh_handler(struct bh_family *family, struct bh_served_call *call, Bh__Reply *reply);

bh_handler bh_serve_attach, bh_serve_store_key, bh_serve_join, bh_serve_reassert,
    bh_serve_heartbeat, bh_serve_leave, bh_serve_reserve;
bh_handler bh_serve_acquire, bh_serve_upgrade, bh_serve_lookup, bh_serve_list, bh_serve_get_extents,
    bh_serve_release;
bh_handler bh_serve_commit, bh_serve_mutate;
bh_handler bh_serve_past, bh_serve_list_snapshots, bh_serve_flushed, bh_serve_members,
    bh_serve_measure, bh_serve_compact;
bh_handler bh_serve_set_lock, bh_serve_test_lock;
bh_handler bh_serve_ask_dead, bh_serve_list_clients, bh_serve_evict_client, bh_serve_upkeep;

/* Ends the round early. A handler may call it before it takes anything from the arena. */
void bh_family_sync_and_send(struct bh_family *family);

/* Sets reply->volume. */
int bh_serve_volume(struct bh_family *family, const struct bh_served_call *call, Bh__Reply *reply);
/* The stored reference, or else the realm's. It lives as long as the outbox's letters. */
int bh_serve_key_reference(struct bh_family *family, char **reference);
Bh__Usage *bh_serve_usage(struct bh_family *family, struct bh_tenant_client *client);
/* The client's own copy of a lock that it sent. */
Bh__Lock bh_serve_lock(const struct bh_tenant_client *client, const Bh__Lock *given);
