/* The thread that answers admins and nodes, and is the only one to change the realm. */
#pragma once

#include "mds/listener.h"
#include "mds/realm/realm.h"

struct bh_realm_thread;

struct bh_realm_thread *bh_realm_thread_start(struct bh_realm *realm);
/* Finishes the request in hand, and closes the peers of the others. */
void bh_realm_thread_stop(struct bh_realm_thread *thread);

/*
 * Takes an AdminRequest or a report that the peer may make. With no peer and no request, says
 * that a node's connection has closed. The listener's bounds on each peer bound the queue.
 */
void bh_realm_thread_submit(struct bh_realm_thread *thread, struct bh_peer *peer,
                            const struct bh_session *session, Bh__Request *request);
