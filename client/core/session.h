/*
 * The client's standing with the MDS. One thread connects, joins, and applies whatever arrives.
 * Another, the keeper, does what is due by the clock: heartbeats, commits and recalls.
 */
#pragma once

#include "client/core/state.h"

/* Must be undone even if it fails. */
int bh_session_start_threads(struct bh_client *client);
/* Called without the lock, once the client is stopping. */
void bh_session_join_threads(struct bh_client *client);

/* Asks for a fresh map, capability and usage soon. */
void bh_session_want_health(struct bh_client *client);
/* The same, and waits for them. */
int bh_session_refresh(struct bh_client *client, struct bh_caller *caller);
void bh_session_take_usage(struct bh_client *client, const Bh__Usage *usage);
int bh_session_take_health(struct bh_client *client, const Bh__Health *health, uint64_t sent_ms);

/*
 * Gives up all that the client has, as an eviction demands. It then joins as a new one. Programs
 * learn of lost changes by `error`.
 */
void bh_session_abandon(struct bh_client *client, int error);

/* Between heartbeats, when nothing else asks for one. */
uint64_t bh_keeper_heartbeat_gap_ms(const struct bh_client *client);

/* The keeper's thread. Its context is the client. */
void *bh_keeper_run(void *context);
