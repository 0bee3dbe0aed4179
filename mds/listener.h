/* The thread that accepts control connections and reads their requests. */
#pragma once

#include "common/credential.h"
#include "common/network_gate.h"
#include "mds/peer.h"

/* What is known of a peer. It belongs to the listener's thread. */
struct bh_session {
    struct bh_identity identity;
    uint64_t connection; /* not 0, and not repeated while the listener runs */
    uint64_t family;     /* the handler's to set; starts as 0 */
};

/* Called on the listener's thread, for authenticated peers only. Neither may wait. */
struct bh_listener_handler {
    void *context;
    /* The peer lives at least until the request is given to bh_peer_request_free. */
    void (*request)(void *context, struct bh_peer *peer, struct bh_session *session,
                    Bh__Request *request);
    /* Once, after the peer's last request. */
    void (*closed)(void *context, struct bh_peer *peer, const struct bh_session *session);
};

/* Both maximums are lowered as needed, so that peers take at most half of RLIMIT_NOFILE. */
struct bh_listener_options {
    const struct bh_credential *credential;
    uint32_t max_connections;
    uint32_t max_handshakes; /* beyond this, the oldest makes room */
    uint32_t handshake_timeout_ms;
    /* May be NULL. Takes over each connection that is no control connection, without waiting. */
    void (*stranger)(void *context, int fd);
    void *stranger_context;
    struct bh_gate *gate; /* may be NULL; made for the same socket, and it outlives the listener */
};

struct bh_listener;

/* Takes over `fd`, a listening socket, after a failure too. */
int bh_listener_start(int fd, const struct bh_listener_options *options,
                      const struct bh_listener_handler *handler, struct bh_listener **listener,
                      struct bh_error *error);
/* Closes every peer. References to them stay good. Takes NULL. */
void bh_listener_stop(struct bh_listener *listener);
