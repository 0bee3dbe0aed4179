/*
 * The ways to one storage node, and which of them work. An RDMA way pairs one of the node's
 * addresses with an interface of this host in the same subnet, or else with the kernel's choice.
 * Links take the sound ones in turn, and TCP when there is none and the settings allow. Any thread.
 */
#pragma once

#include "common/fabric.h"
#include "common/transport.h"

#define BH_DIALER_MAX_WAYS 16

struct bh_dialer;

/* `rdma_addresses` has commas between, or is empty. */
struct bh_dialer *bh_dialer_new(struct bh_fabric *fabric, uint64_t node, const char *address,
                                const char *rdma_addresses);
void bh_dialer_free(struct bh_dialer *dialer);

/* `sibling` is as in struct bh_dial. */
int bh_dialer_connect(struct bh_dialer *dialer, struct bh_link *sibling, struct bh_link **link,
                      struct bh_error *error);

/*
 * For those who make their own connections: the node's TCP address, as it resolved lately. May wait
 * for DNS. -EHOSTUNREACH if it has none, or the settings forbid TCP.
 */
int bh_dialer_tcp_address(struct bh_dialer *dialer, struct sockaddr_storage *address);

/* The transport's `progress`, for one of its links. It notes which ways work. */
int bh_dialer_progress(struct bh_dialer *dialer, struct bh_link *link, short revents, GQueue *done,
                       struct bh_error *error);
/* The same for a link without transfers. A `fresh` one may wait a few milliseconds. */
int bh_dialer_probe(struct bh_dialer *dialer, struct bh_link *link, bool fresh,
                    struct bh_error *error);
/* After either has failed: whether a new link may do better. */
bool bh_dialer_has_detour(struct bh_dialer *dialer, const struct bh_link *link);

/* The link was given up for its silence, so its way is probed, or in the end avoided. */
void bh_dialer_doubt(struct bh_dialer *dialer, const struct bh_link *link);

/*
 * Moves along the probe of a way that failed or is in doubt. Returns whether the
 * link, which may be NULL, is still as good as a new one.
 */
bool bh_dialer_tend(struct bh_dialer *dialer, const struct bh_link *link, uint64_t now_ms);
