/* A daemon's listening sockets on tenants' networks, as one. Any thread. */
#pragma once

#include "common/network_plan.h"

#include <glib.h>

struct bh_gate;

/* Connections to addresses in the subnet belong on the device. */
struct bh_gate_pin {
    struct bh_subnet subnet;
    int device;
};

/* Borrows the daemon's own listening socket. NULL if descriptors have run out. */
struct bh_gate *bh_gate_new(int listen_fd);
/* After all are closed. Takes NULL. */
void bh_gate_free(struct bh_gate *gate);

/* Listens there, on that device only. `fd` gets -1 if the daemon's own socket is a wildcard. */
int bh_gate_open(struct bh_gate *gate, const struct sockaddr_storage *address, int device, int *fd);
void bh_gate_close(struct bh_gate *gate, int fd);

/* Takes over an array of struct bh_gate_pin, in place of those so far. */
void bh_gate_set_pins(struct bh_gate *gate, GArray *pins);
void bh_gate_add_pin(struct bh_gate *gate, struct bh_gate_pin pin);

/* Readable while a connection waits on any socket, the daemon's own included. */
int bh_gate_fd(const struct bh_gate *gate);
/*
 * As accept4(2), and never waits. Linux takes a packet for any local address on any device, so a
 * connection that a wildcard accepted is bound to the device of its pin.
 */
int bh_gate_accept(struct bh_gate *gate, struct sockaddr_storage *remote, int flags);
