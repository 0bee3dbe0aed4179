/*
 * Requests to the MDS. A call outlasts a lost connection: it is sent again on the next one. The
 * session's thread applies each reply to the cache as it arrives, so the cache changes in the order
 * in which the MDS decided things.
 */
#pragma once

#include "client/core/state.h"

/* The pause after the MDS has said that too many of this client's calls are waiting there. */
#define BH_CALL_CROWDED_MS 250

struct bh_call {
    Bh__Request request;
    /*
     * Runs on the session's thread, and returns the call's result. `reply` is a success; the
     * inodes of its view are in the cache already. May be NULL.
     */
    int (*on_reply)(struct bh_client *client, struct bh_call *call, const Bh__Reply *reply);
    /* For a call that nobody waits for: replaces all of that, and may free the call. */
    void (*on_end)(struct bh_client *client, struct bh_call *call, const Bh__Reply *reply,
                   int result);
    /* Whether the answer is no longer needed, which ends the wait with -ECANCELED. May be NULL. */
    bool (*is_moot)(const struct bh_call *call);
    bool needs_verdict; /* after a cancel, wait a moment to learn whether it came in time */
    bool done;
    int result; /* -ESHUTDOWN if the client was evicted first */
    pthread_cond_t answered;
};

#define BH_CALL(kind, field, body)                                                                 \
    {                                                                                              \
        .request = {                                                                               \
            .base = PROTOBUF_C_MESSAGE_INIT(&bh__request__descriptor),                             \
            .body_case = BH__REQUEST__BODY_##kind,                                                 \
            .field = (body),                                                                       \
        },                                                                                         \
    }

/* The call and its body must stay until it is done or abandoned. */
void bh_call_start(struct bh_client *client, struct bh_call *call);
void bh_call_abandon(struct bh_client *client, struct bh_call *call);
/* Asks the MDS to fail the call if it is still waiting there. */
void bh_call_cancel(struct bh_client *client, const struct bh_call *call);
/* Starts the call and waits for its result. Abandons it if the wait fails. */
int bh_call_run(struct bh_client *client, struct bh_caller *caller, struct bh_call *call);

/* Sends once, if connected. */
void bh_send(struct bh_client *client, const Bh__Request *request);

/* For the session: a reply came; a new connection is up; the client was evicted. */
void bh_calls_answer(struct bh_client *client, const Bh__Reply *reply);
void bh_calls_resend(struct bh_client *client);
void bh_calls_fail(struct bh_client *client);

/* Releases are gathered for a moment, unless the MDS is waiting for one. */
void bh_release_queue(struct bh_client *client, Bh__Lease release, bool awaited);
/* For the keeper: sends them if they are due. Returns when to call again. */
uint64_t bh_release_tick(struct bh_client *client, uint64_t now_ms);

/* Makes sure that `range`, the session's inode_ids or chunk_ids, has an id left. */
int bh_reserve(struct bh_client *client, struct bh_caller *caller, struct bh_id_range *range);
