/* A client's connection to one storage node. One thread uses it at a time, and nothing waits. */
#pragma once

#include "common/error.h"
#include "proto/wire.h"

#include <glib.h>
#include <poll.h>
#include <stdbool.h>
#include <stdint.h>

/* One request and its reply. From submission until it comes back, the link owns all of it. */
struct bh_transfer {
    GList entry;                    /* in one queue at a time; entry.data is the transfer */
    struct bh_wire_request request; /* the link fills the sequence and the MAC */
    const uint8_t *secret;
    void *units; /* what a WRITE sends, or where a READ lands */
    int result;  /* a bh_wire_status, or a negative errno if no reply came */
    __le32 checksums[BH_SHARD_MAX_UNITS];
};

/* The start of each transport's own structure. */
struct bh_link {
    const struct bh_transport *transport;
    bool greeted;         /* the right node has said hello */
    uint64_t moved_bytes; /* rises whenever the node shows life */
};

struct bh_transport {
    /* Only starts to connect; transfers may be submitted at once. */
    int (*connect)(const char *address, uint64_t node, struct bh_link **link,
                   struct bh_error *error);
    /* Queues the transfer for the next call of `progress`. */
    void (*submit)(struct bh_link *link, struct bh_transfer *transfer);
    /*
     * Sends what it can, receives if `revents` say so, and appends answered transfers to `done`.
     * After a failure the link can only be closed. -ECONNRESET: the node hung up.
     */
    int (*progress)(struct bh_link *link, short revents, GQueue *done, struct bh_error *error);
    struct pollfd (*poll_for)(const struct bh_link *link);
    /* Frees the link and appends its transfers to `unanswered`. Nothing touches them again. */
    void (*close)(struct bh_link *link, GQueue *unanswered);
};

static inline struct bh_transfer *bh_transfer_pop(GQueue *queue)
{
    GList *entry = g_queue_pop_head_link(queue);
    return entry ? entry->data : NULL;
}
