/* The client's real links. They use RDMA if $BULKHEAD_TEST_RDMA names an IP address, or else TCP.
 */
#pragma once

#include "common/rdma/stock.h"
#include "common/transport.h"
#include "tests/unit/server/support_network.h"

#define STOCK_BYTES (3 << 20)

/* A transfer with its own memory. */
typedef struct errand {
    struct bh_transfer transfer; /* first, so that a link hands back the errand */
    struct shard shard;
    uint8_t secret[BH_WIRE_SECRET_BYTES];
    bool back;
} errand_t;

/* A fixture, in place of the node's. */
extern struct bh_rdma_stock *stock;
void links_set_up(void);
void links_tear_down(void);

/* NULL without RDMA; else for g_free. The port is 0. */
char *rdma_test_address(void);

/* To the node, which need not have started. */
struct bh_link *link_open(struct bh_link *sibling);
struct bh_link *link_open_to(const char *address, uint64_t id, struct bh_link *sibling);
/* Returns how many errands it had left unanswered. */
unsigned link_close(struct bh_link *link);

struct errand *errand_new(struct bh_wire_request request, struct shard shard);
void errand_free(struct errand *errand);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(errand_t, errand_free)

struct errand *link_send(struct bh_link *link, enum bh_wire_op op, struct shard shard);
/* One round of progress, which may wait briefly. Returns the link's failure, or 0. */
int link_turn(struct bh_link *link);
/* The errand's result, or the link's failure. Asserts that a good READ brought the shard. */
int link_await(struct bh_link *link, struct errand *errand);
int link_exchange(struct bh_link *link, struct bh_wire_request request, struct shard shard);
int link_call(struct bh_link *link, enum bh_wire_op op, struct shard shard);
/* Waits for the link to fail, closes it, and returns the failure. */
int link_await_failure(struct bh_link *link);

/* Asserts that a new link can write and read a whole shard. */
void assert_node_serves(void);
