/* Connections between hosts and the MDS, and the messages of proto/mount.proto in miniature. */
#pragma once

#include "tests/sim/change.h"

#define MESSAGE_ITEMS 6 /* few, so that reassertions and logs take several messages */

enum message_kind {
    ATTACH,
    JOIN,
    REASSERT,
    HEARTBEAT,
    ACQUIRE,
    UPGRADE,
    LOOKUP,
    LIST,
    GET_EXTENTS,
    COMMIT,
    MUTATE,
    RELEASE,
    CANCEL,
    REPLY,
    RECALL,
};

/* A Lease, or in a reply an InodeState. */
struct item {
    uint32_t ino;
    Bh__LeaseMode mode;
    uint64_t serial;
    bool open;
    bool contended;
    struct content content;
};

static inline Bh__Lease lease_of_item(const struct item *item)
{
    return (Bh__Lease){
        .ino = item->ino, .mode = item->mode, .serial = item->serial, .open = item->open};
}

struct message {
    enum message_kind kind;
    uint64_t id; /* of the request; a Cancel has that of its target */
    int error;
    uint64_t client;      /* Join and its reply */
    uint64_t instance;    /* Join */
    uint64_t last_serial; /* Join */
    bool last;            /* Reassert */
    uint32_t name;        /* Lookup */
    uint32_t slot;        /* Mutate */
    uint64_t sequence;    /* Commit, Mutate */
    size_t change_count;
    struct change *changes[MESSAGE_ITEMS];
    size_t item_count;
    struct item items[MESSAGE_ITEMS]; /* the first is also the subject of a request */
    uint64_t arrival_ms;
};

void message_add(struct message *message, struct item item);

/* One direction of a connection. It delivers in order. */
struct link {
    struct connection *connection;
    GQueue messages;
    uint64_t busy_until_ms;
    bool closed;
    uint64_t end_ms;    /* when its reader learns that it is closed */
    const void *reader; /* the condition on which that one waits */
};

/* Lives until net_stop. */
struct connection {
    uint32_t host;
    uint32_t number;
    struct link up;
    struct link down;
    struct mds_client *client; /* the MDS's */
    bool evicted;              /* likewise */
};

void net_start(void);
void net_stop(void);

struct connection *net_connect(uint32_t host, const void *host_reader, const void *mds_reader);
void net_send(struct link *link, const struct message *message);
/* -EAGAIN if nothing has arrived, and -EPIPE at the end. */
int net_receive(struct link *link, struct message *message);
/* When net_receive will next have news. */
uint64_t net_next_ms(const struct link *link);

/* One side hangs up. What it has sent on `outgoing` still arrives. */
void net_shut_down(struct link *outgoing);
/* Loses all that is in flight. If `silently`, neither side learns of it. */
void net_break(struct connection *connection, bool silently);
/* Holds up what is sent from now on. */
void net_stall(struct link *link, uint64_t time_ms);
