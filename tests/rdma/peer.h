/* One end of a queue pair in plain verbs, which does whatever a test says and nothing else. */
#pragma once

#include "tests/unit/server/support_link.h"

#define PEER_RECEIVES 64
#define PEER_BODY_BYTES BH_WIRE_BODY_BYTES(BH_SHARD_MAX_UNITS)

struct peer {
    struct rdma_event_channel *channel;
    struct rdma_cm_id *listener; /* if it stands for a node */
    struct rdma_cm_id *id;
    struct ibv_cq *sends, *receives;
    struct ibv_mr *region; /* of `memory`, open to the other end */
    struct {
        uint8_t body[PEER_BODY_BYTES];
        uint8_t outbox[512];
        struct bh_wire_request inbox[PEER_RECEIVES];
    } * memory;
    struct caller caller;
};

/* A client of the node. NULL if it is refused. */
struct peer *peer_connect(uint32_t magic, unsigned receives);
/* A stand-in for node `id`, with a new link that it has welcomed. */
struct peer *peer_serve(uint64_t id, uint32_t credits, struct bh_link *sibling,
                        struct bh_link **link);
void peer_free(struct peer *peer);
typedef struct peer peer_t;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(peer_t, peer_free)

/* Each waits for its completion. The RDMA goes to or from the start of the peer's `body`. */
enum ibv_wc_status peer_send(struct peer *peer, const void *message, uint32_t length);
enum ibv_wc_status peer_rdma(struct peer *peer, enum ibv_wr_opcode opcode, uint64_t address,
                             uint32_t key, uint32_t length);
/* The next message. Meanwhile it turns `link`, which may be NULL. */
const void *peer_receive(struct peer *peer, struct bh_link *link);
void peer_await_hang_up(struct peer *peer);
