/* A client's connection to one storage node. One thread uses it at a time, and nothing waits. */
#pragma once

#include "common/error.h"
#include "proto/wire.h"

#include <glib.h>
#include <poll.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/socket.h>

/* One request and its reply. From submission until it comes back, the link owns all of it. */
struct bh_transfer {
    GList entry;                    /* in one queue at a time; entry.data is the transfer */
    struct bh_wire_request request; /* the link fills version, sequence, buffer and MAC */
    const uint8_t *secret;
    void *units; /* what a WRITE sends, or where a READ lands */
    int result;  /* a bh_wire_status, or a negative errno if no reply came */
    __le32 checksums[BH_SHARD_MAX_UNITS];
};

/* The start of each transport's own structure. */
struct bh_link {
    const struct bh_transport *transport;
    bool greeted;         /* the right node has said hello */
    uint16_t version;     /* of the protocol, once it has */
    uint64_t moved_bytes; /* rises whenever the node shows life */
    uint64_t notices;     /* of BH_WIRE_HELD, so far */

    /* The dialer's. */
    bool proven;  /* it has brought a reply */
    bool carried; /* and a body has crossed it */
    uint32_t way;
    uint32_t era;
};

struct bh_dial {
    const char *address;
    uint64_t node;

    /* Only for RDMA. */
    const struct sockaddr_storage *source; /* NULL for the kernel's choice */
    struct bh_rdma_stock *stock;
    uint8_t traffic_class;
    /* NULL, or a link to share queues with. One thread at a time then uses the two together. */
    struct bh_link *sibling;
};

struct bh_transport {
    /* Only starts to connect; transfers may be submitted at once. */
    int (*connect)(const struct bh_dial *dial, struct bh_link **link, struct bh_error *error);
    /* Queues the transfer for the next call of `progress`. */
    void (*submit)(struct bh_link *link, struct bh_transfer *transfer);
    /*
     * Sends what it can, receives if `revents` say so, and appends answered transfers to `done`.
     * After a failure the link can only be closed. -ECONNRESET: the node hung up.
     */
    int (*progress)(struct bh_link *link, short revents, GQueue *done, struct bh_error *error);
    /*
     * May be NULL. Whether `progress` has work on this link or a sibling, found with no system
     * call. Only after a false with `sleeping` may the thread sleep on `poll_for`.
     */
    bool (*look)(struct bh_link *link, bool sleeping);
    struct pollfd (*poll_for)(const struct bh_link *link);
    /* Frees the link and appends its transfers to `unanswered`. Nothing touches them again. */
    void (*close)(struct bh_link *link, GQueue *unanswered);
};

static inline struct bh_transfer *bh_transfer_pop(GQueue *queue)
{
    GList *entry = g_queue_pop_head_link(queue);
    return entry ? entry->data : NULL;
}

/* Closes a link that has no transfers. Takes NULL too. */
static inline void bh_link_discard(struct bh_link *link)
{
    if (link)
        link->transport->close(link, &(GQueue)G_QUEUE_INIT);
}

/* For the transports: checks that the right node has answered, and settles the link's version. */
int bh_link_take_hello(struct bh_link *link, const struct bh_wire_hello *hello, uint64_t node,
                       struct bh_error *error);
/* Whether it is a well-formed BH_WIRE_HELD, which it then counts. */
bool bh_link_take_notice(struct bh_link *link, const struct bh_wire_reply *reply);
/* Sets the result from a reply with the transfer's sequence. False if that is malformed. */
bool bh_transfer_take_reply(struct bh_transfer *transfer, const struct bh_wire_reply *reply);
