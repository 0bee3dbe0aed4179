/* The MDS around the real table of leases. Each step is durable before anything leaves. */
#pragma once

#include "mds/family/leases.h"
#include "tests/sim/fiber.h"
#include "tests/sim/net.h"

#define CLIENT_TIMEOUT_LEASES 3

struct mds_client {
    /* These survive a restart. */
    uint64_t id;
    uint64_t instance;
    uint64_t commit_sequence;
    uint64_t mutate_sequences[BH_MUTATE_SLOTS];

    struct connection *connection;
    GQueue calls; /* that wait */
    uint64_t heard_ms;
    bool awaited;
    bool reasserting;
};

struct mds_call {
    struct bh_lease_request lease; /* first, so that a woken request is its call */
    struct message request;
    struct connection *connection;
    struct mds_client *client;
    bool waiting;
};

struct mds {
    /* These survive a restart. */
    bool exists[MAX_INODES];
    struct content inodes[MAX_INODES];
    GPtrArray *clients;
    uint64_t last_client;

    struct process process;
    struct bh_leases *leases; /* NULL while it is down */
    GPtrArray *connections;
    GQueue deferred;
    bool recheck_deferred;
    size_t awaited_count;
    uint64_t opened_ms;
    GQueue purgeable; /* inode numbers */
};

extern struct mds mds;

/* mds.c */
void mds_format(void);
void mds_destroy(void);
void mds_boot(void);
void mds_halt(void);
/* NULL while it is down. */
struct connection *mds_connect(uint32_t host, const void *reader);
bool mds_is_orphan(uint32_t ino);
void mds_note_unused(uint32_t ino);

/* mds_calls.c */
void mds_start_call(struct connection *connection, const struct message *request);
void mds_advance(void);
/* With an `error` of 0 they get no answer. */
void mds_abort_calls(struct mds_client *client, int error);
bool mds_in_grace(void);
bool mds_settled(const struct mds_client *client);

/* mds_clients.c */
struct mds_client *mds_find_client(uint64_t id);
void mds_admit_client(struct mds_client *client);
void mds_disconnect(struct mds_client *client);
void mds_evict(struct mds_client *client, enum event reason);
/* Returns when to look again. */
uint64_t mds_expire_clients(void);

/* Returns 0, a negative errno, or -EINPROGRESS once it waits. */
typedef int mds_handler(struct mds_call *call, struct message *reply);
mds_handler serve_join, serve_reassert;
mds_handler serve_acquire, serve_upgrade, serve_lookup, serve_list, serve_release;
mds_handler serve_commit, serve_mutate;

void mds_show_inode(struct message *reply, uint32_t ino, struct bh_grant grant);
