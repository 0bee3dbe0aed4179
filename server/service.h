/* What a node serves, and to whom: its targets, their ids and its StorageSets' keys. */
#pragma once

#include "common/traffic.h"
#include "proto/node.pb-c.h"
#include "server/incidents.h"
#include "server/qos/turnstile.h"
#include "server/target/target.h"

#include <sys/socket.h>

#define BH_SERVICE_MAX_TARGETS 64

struct bh_service;

/*
 * Borrows `targets`, an array of struct bh_target. `depth_bytes` is the turnstile's, for each of
 * them. Serves nothing until it has taken orders.
 */
struct bh_service *bh_service_new(GPtrArray *targets, uint64_t depth_bytes);
void bh_service_free(struct bh_service *service);

/* Takes ids, keys and networks. -EPROTO, and no change, if they are malformed. One thread at a
 * time. */
int bh_service_obey(struct bh_service *service, const Bh__NodeOrders *orders);

struct bh_turnstile *bh_service_turnstile(const struct bh_service *service);
struct bh_traffic *bh_service_traffic(const struct bh_service *service);
struct bh_incidents *bh_service_incidents(struct bh_service *service);

/* How long ago it last took orders, or else was made. */
uint64_t bh_service_unordered_ms(const struct bh_service *service);

/* Where the loops note when one of its targets last served a request. */
_Atomic uint64_t *bh_service_answered_ns(struct bh_service *service,
                                         const struct bh_target *target);

/* The id of the target at `index`; 0 before the first orders. */
uint64_t bh_service_target_id(const struct bh_service *service, size_t index);

/* For this node's own work; only compaction's may write. -ENOKEY without the StorageSet's key. */
int bh_service_mint(struct bh_service *service, uint64_t family, enum bh_wire_class class,
                    struct bh_wire_capability *token, uint8_t secret[BH_WIRE_SECRET_BYTES]);

/* How long ago a client, and not another node, last asked for something. */
uint64_t bh_service_quiet_ms(const struct bh_service *service);

enum bh_service_transport {
    BH_SERVICE_TCP,
    BH_SERVICE_RDMA,
    BH_SERVICE_TRANSPORTS,
};

/* Adds `change` to the count of open connections, and returns it. */
uint32_t bh_service_count(struct bh_service *service, enum bh_service_transport transport,
                          int change);

/* Asks for an early report: the node lacks a key or a map, or has news. */
void bh_service_doubt(struct bh_service *service);
/* An eventfd that then becomes readable. */
int bh_service_doubt_fd(const struct bh_service *service);

/* One connection's standing. Zero it, and set its addresses; one thread uses it. */
struct bh_session {
    struct sockaddr_storage local, remote;
    uint8_t nonce[BH_WIRE_NONCE_BYTES];
    uint64_t sequence;
    bool authenticated; /* it has shown a capability that was good at the time */

    /* What follows from the last capability, while keys and networks stay at `keys_version`. */
    uint64_t keys_version;
    struct bh_wire_capability capability;
    uint8_t secret[BH_WIRE_SECRET_BYTES];
    bool on_network;
    uint32_t parity_shards; /* of its StorageSet */
};

/* Starts a session, and gives the hello to send. */
struct bh_wire_hello bh_service_greet(struct bh_service *service, struct bh_session *session);

/*
 * Judges the session's next request. Returns BH_WIRE_OK and sets `target`, or the status to refuse
 * it with; -EPROTO (malformed) and -EACCES (wrongly signed) mean that the connection must close.
 */
int bh_service_admit(struct bh_service *service, struct bh_session *session,
                     const struct bh_wire_request *request, struct bh_target **target);
