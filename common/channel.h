/* The calling end of a control connection: TLS 1.3 to an MDS, authenticated both ways. */
#pragma once

#include "common/error.h"
#include "common/frame.h"
#include "common/greeting.h"
#include "proto/control.pb-c.h"

#include <poll.h>
#include <stdbool.h>

struct bh_channel;

/*
 * `credential_path` is a PEM file: a private key, its certificate and the realm's. Fails with
 * -EHOSTUNREACH when trying again may help, and with another code when it will not:
 * -EPROTONOSUPPORT if the two ends have no protocol version in common.
 */
int bh_channel_connect(const char *address, const char *credential_path, int timeout_ms,
                       struct bh_channel **channel, struct bh_error *error);
void bh_channel_free(struct bh_channel *channel);

/* The same in steps that wait only for DNS: open it, then establish it until that is not -EAGAIN.
 */
int bh_channel_open(const char *address, const char *credential_path, struct bh_channel **channel,
                    struct bh_error *error);
int bh_channel_establish(struct bh_channel *channel, struct bh_error *error);
/* What to poll for before establishing again, or before receiving again after -ETIMEDOUT. */
struct pollfd bh_channel_interest(struct bh_channel *channel);
/* Once it is established: the MDS's release, and the protocol version in use. */
const struct bh_greeting *bh_channel_greeting(const struct bh_channel *channel);
bool bh_channel_same_peer(const struct bh_channel *first, const struct bh_channel *second);

/*
 * From any thread; never blocks. What the socket does not take waits in a queue of up to 64 MiB,
 * which bh_channel_receive empties. A failure breaks the channel, and the receiver sees that.
 */
int bh_channel_send(struct bh_channel *channel, const Bh__Request *request);

/*
 * From one thread at a time. Free the reply with bh__reply__free_unpacked. After -ETIMEDOUT the
 * channel is still good; after any other failure it is broken. A negative timeout is none.
 */
int bh_channel_receive(struct bh_channel *channel, int timeout_ms, Bh__Reply **reply);

/*
 * For the receiver, when no reply is urgent: sleeps through input, but not through a hang-up or a
 * queue that needs emptying.
 */
void bh_channel_doze(struct bh_channel *channel, int timeout_ms);

/* Words a failure of bh_channel_receive, and returns the code that bh_channel_call would. */
int bh_channel_explain(struct bh_channel *channel, int status, struct bh_error *error);

/* From any thread: breaks the channel, and wakes its receiver. */
void bh_channel_shutdown(struct bh_channel *channel);

/*
 * For a channel with one user: numbers the request, sends it and waits for its reply. A reply
 * with an error becomes a failure with its code and message; a lost connection or a timeout is
 * -EHOSTUNREACH. `reply` is set on success only.
 */
int bh_channel_call(struct bh_channel *channel, Bh__Request *request, int timeout_ms,
                    Bh__Reply **reply, struct bh_error *error);
