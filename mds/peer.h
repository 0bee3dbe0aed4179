/* One authenticated control connection, as the MDS sees it. Any thread may call. */
#pragma once

#include "common/credential.h"
#include "common/greeting.h"
#include "proto/control.pb-c.h"

#include <stdbool.h>
#include <sys/socket.h>

struct bh_peer;

/* It never changes once the peer has made a request. */
struct bh_peer_origin {
    struct bh_identity identity;
    struct bh_greeting greeting;
    struct sockaddr_storage local, remote;
};

const struct bh_peer_origin *bh_peer_origin(const struct bh_peer *peer);

struct bh_peer *bh_peer_ref(struct bh_peer *peer);
void bh_peer_unref(struct bh_peer *peer);

/*
 * Never blocks; keeps the order of calls. Does nothing once the peer is closed, and closes a peer
 * that lets too much pile up.
 */
void bh_peer_send(struct bh_peer *peer, const Bh__Reply *reply);

/* Sends what is queued if it can, then closes. */
void bh_peer_close(struct bh_peer *peer);

/*
 * Frees a request that the listener handed over. A peer whose unfreed requests exceed a bound in
 * number or bytes is not read from until some are freed.
 */
void bh_peer_request_free(struct bh_peer *peer, Bh__Request *request);
