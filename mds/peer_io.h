/* The listener's side of a peer. Only its thread calls these. */
#pragma once

#include "common/op.h"
#include "common/tls.h"
#include "mds/peer.h"

/* A client's requests may all be waiting on releases that have yet to be read. */
#define BH_PEER_MAX_REQUESTS (2 * BH_CLIENT_MAX_REQUESTS)
#define BH_PEER_MAX_REQUEST_BYTES (64U << 20)

/*
 * Takes over `fd` and keeps it registered with `epoll_fd`, under `tag`, for whatever the peer
 * waits for. Returns one reference, or NULL.
 */
struct bh_peer *bh_peer_new(SSL_CTX *context, int fd, int epoll_fd, void *tag);

/* As bh_tls_handshake; -EPROTONOSUPPORT, which the peer is told, if no version is in common. */
int bh_peer_handshake(struct bh_peer *peer, struct bh_identity *identity);

/* After -ENOPROTOOPT from that: its socket, or -1. The peer can then only be finished. */
int bh_peer_give_away(struct bh_peer *peer);

/* For each epoll event, before reading. Fails if the peer is finished. */
int bh_peer_wake(struct bh_peer *peer, uint32_t events);
/* -EAGAIN if there is nothing to read until the next event; any other failure is final. */
int bh_peer_read(struct bh_peer *peer, Bh__Request **request);
/* Asks for another event, in place of reading on until -EAGAIN. */
void bh_peer_yield(struct bh_peer *peer);

/* Closes the socket and drops the listener's reference. Returns the cause of any failure, which
 * lasts as long as the peer. */
const char *bh_peer_finish(struct bh_peer *peer);
