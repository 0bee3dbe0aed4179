/* The real event loops on a loopback port, over the bench's target, and a plain client. */
#pragma once

#include "server/net/network.h"
#include "tests/unit/server/support_target.h"

#define NODE_ID 11
#define TARGET_ID 22
#define KEY_GENERATION 5

struct node {
    GPtrArray *targets;
    struct bh_service *service;
    struct bh_network_limits limits; /* change them before node_start */
    struct bh_network *network;
    int listen_fd;
    struct bh_gate *gate;
    struct bh_rdma_listener *rdma; /* set it before node_start, or leave it NULL */
};

struct caller {
    int fd;
    uint8_t nonce[BH_WIRE_NONCE_BYTES];
    uint64_t sequence;
};

/* A fixture, in place of the bench's. */
extern struct node node;
void node_set_up(void);
void node_tear_down(void);

void node_start(void);
/* Gives the node the key of this generation for FAMILY's StorageSet, and no other. */
void node_set_key(uint32_t generation);
/* Up to 4 of them, then NULL. Their ids count from 1. */
void node_set_networks(const char *const *subnets);

int dial(void);
struct caller caller_open(void);

/* With a good capability, for the whole shard. Neither numbered nor signed. */
struct bh_wire_request request_for(enum bh_wire_op op, struct shard shard);
void sign(struct caller *caller, struct bh_wire_request *request);

void send_bytes(const struct caller *caller, const void *data, size_t length);
/* The checksums and units. */
GBytes *body_of(struct shard shard);
/* Signs it, and sends it with its body if it is a WRITE. */
void send_request(struct caller *caller, struct bh_wire_request request, struct shard shard);

/* Asserts that any units are those of `shards[sequence - first_sequence]`, whole. */
int receive_reply(const struct caller *caller, const struct shard *shards, uint64_t first_sequence);
int exchange(struct caller *caller, struct bh_wire_request request, struct shard shard);
int call(struct caller *caller, enum bh_wire_op op, struct shard shard);

/* Asserts that the node hangs up with nothing more to say, and closes the socket. */
void assert_hung_up(int fd);
