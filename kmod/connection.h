/* One TCP connection to a storage server, with one request on it at a time. */
#ifndef BULKHEAD_CONNECTION_H
#define BULKHEAD_CONNECTION_H

#include <linux/bvec.h>
#include <linux/net.h>

#include "cipher.h"
#include "throttle.h"

/* One thread uses it at a time, and any other may cancel it. */
struct bulkhead_connection {
	struct net *net;
	struct bulkhead_throttle *throttle;
	spinlock_t lock; /* for changing the next two */
	struct socket *socket; /* NULL while it is closed */
	bool cancelled;

	u8 nonce[BH_WIRE_NONCE_BYTES];
	u64 sequence;
	/* Of the current request. Times are in jiffies. */
	unsigned long silence;
	unsigned long allowed; /* for all of it, once it is not held back */
	unsigned long unheld_at; /* when it began, or when the last BH_WIRE_HELD goes stale */
	struct bh_wire_reply reply;
	u32 reply_bytes; /* that have arrived */
	u32 owed_bytes; /* of the reply's body */
	int fault; /* the errno, if the server or the way to it has failed */
};

struct bulkhead_question {
	struct bh_kernel_route *route; /* its request gets a sequence and a MAC */
	u32 silence_ms;
	/* For each of the request's units: a WRITE's are sent, and a READ's checksums received. */
	__le32 *checksums;
	const struct bio_vec *units;
};

/* `net` and `throttle` must outlive it. */
void bulkhead_connection_init(struct bulkhead_connection *connection, struct net *net,
			      struct bulkhead_throttle *throttle);
void bulkhead_connection_close(struct bulkhead_connection *connection);
/* Makes its I/O fail with -ECANCELED, now and for good. */
void bulkhead_connection_cancel(struct bulkhead_connection *connection);

/*
 * Connects if need be, and returns the reply's enum bh_wire_status or a negative errno. The units
 * of a good READ are then still to be received. It waits for as long as QoS holds it back.
 */
int bulkhead_connection_ask(struct bulkhead_connection *connection, struct bulkhead_cipher *cipher,
			    const struct bulkhead_question *question);
int bulkhead_connection_receive(struct bulkhead_connection *connection, const struct bio_vec *units,
				u32 count);
/* Readies it for the next request, wherever this one stopped. Returns this one's `fault`. */
int bulkhead_connection_finish(struct bulkhead_connection *connection);

#endif
