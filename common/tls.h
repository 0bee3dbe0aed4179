/*
 * Frames over TLS 1.3, for both ends of a control connection. Nothing here blocks or raises
 * SIGPIPE. One thread at a time may use a connection.
 */
#pragma once

#include "common/credential.h"
#include "common/frame.h"
#include "common/greeting.h"

#include <stdbool.h>

/* Trusts the credential's authority and no other. For SSL_CTX_free; connections keep it alive. */
SSL_CTX *bh_tls_context_new(const struct bh_credential *credential);

struct bh_tls;

/* Takes over `fd`, a connected, non-blocking TCP socket. */
struct bh_tls *bh_tls_new(SSL_CTX *context, int fd, bool accepting);
void bh_tls_free(struct bh_tls *tls);

/*
 * 0 once the peer is authenticated. -EAGAIN: wait until the socket is readable or, with a backlog,
 * writable. -EACCES if either end refused the other's certificate; else -ECONNRESET.
 * -ENOPROTOOPT: the caller speaks another protocol, and nothing of it has been read.
 */
int bh_tls_handshake(struct bh_tls *tls, struct bh_identity *peer);
/* Final once the handshake is done. That succeeds without a common version too. */
const struct bh_greeting *bh_tls_greeting(const struct bh_tls *tls);

/* Encrypts bytes onto the backlog. */
int bh_tls_queue(struct bh_tls *tls, const void *data, size_t length);
/* Sends as much of the backlog as the socket takes. Fails only if the connection is lost. */
int bh_tls_flush(struct bh_tls *tls);
size_t bh_tls_backlog_bytes(const struct bh_tls *tls);

/*
 * The size of the next whole frame, which stays at `*frame` until the next receive, whatever is
 * sent meanwhile. -EAGAIN: wait until the socket is readable. Other failures are final: those of
 * bh_frame_measure and of the handshake.
 */
ssize_t bh_tls_receive(struct bh_tls *tls, const uint8_t **frame);
/* False if a receive could only make progress by reading the socket. */
bool bh_tls_has_input(const struct bh_tls *tls);

/* A few words on the last failure. */
const char *bh_tls_failure(const struct bh_tls *tls);
