/* What a cluster stores in etcd and beside each store, and how it sends a replica's messages. */
#pragma once

#include "common/error.h"
#include "mds/replica/replica.h"
#include "proto/control.pb-c.h"

#define BH_CLUSTER_FORMAT_VERSION 1

/* JSON, for g_free. The parsers give -EPROTO, or -EPROTONOSUPPORT for a newer version. */
char *bh_format_roster(const struct bh_roster *roster);
int bh_parse_roster(const char *text, struct bh_roster *roster);
char *bh_format_member(const char *address, Bh__MdsState state);
int bh_parse_member(const char *text, char **address, Bh__MdsState *state);
/* 16 hex digits, as in keys. */
bool bh_parse_id(const char *text, uint64_t *id);

/* A file with one number, durably replaced. Reading an absent one gives 0. */
int bh_number_write(const char *directory, const char *name, uint64_t number,
                    struct bh_error *error);
int bh_number_read(const char *directory, const char *name, uint64_t *number,
                   struct bh_error *error);

/* `wire` borrows from both `message` and `roster`. It has the entry's length but no part of it. */
void bh_replicate_fill(const struct bh_replica_message *message, Bh__Roster *roster,
                       Bh__Replicate *wire);

/* The parts of an entry that have come so far. Zero is empty. */
struct bh_assembly {
    GByteArray *bytes;
    uint64_t from;
    uint64_t epoch;
    uint64_t serial;
};

/* True once a well-formed message is whole. The caller then unrefs any entry. */
bool bh_replicate_take(const Bh__Replicate *wire, struct bh_assembly *assembly,
                       struct bh_replica_message *message);
void bh_assembly_clear(struct bh_assembly *assembly);
