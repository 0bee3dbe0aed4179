/* Storage nodes that keep shards in memory, on loopback threads, and misbehave on request. */
#pragma once

#include "common/fleet.h"

#define MOCK_FAMILY 0x100000007ULL
#define MOCK_NEWCOMER 9999 /* the id of a target that may be on any node, in any slot */

enum mock_mode {
    MOCK_HEALTHY,
    MOCK_DEAD,     /* hangs up */
    MOCK_FROZEN,   /* says nothing until its mode changes */
    MOCK_HUNG,     /* the same, but says hello */
    MOCK_SLOW,     /* waits delay_ms before each reply */
    MOCK_DRIBBLES, /* splits headers and bodies at odd places */
    MOCK_REORDERS, /* answers waiting requests last first */
    MOCK_WRONG_NODE,
    MOCK_NEWER_VERSION,
    MOCK_BAD_MAGIC,
    MOCK_BAD_SEQUENCE,
    MOCK_BAD_COUNT,
    MOCK_CUTS_REPLY, /* hangs up before a reply's last byte */
    MOCK_MODES,
};

struct mock_node {
    _Atomic enum mock_mode mode;
    _Atomic int status;   /* if not BH_WIRE_OK, refuses each request on seeing its header */
    _Atomic bool forgets; /* never answers its next read */
    _Atomic uint32_t delay_ms;
    _Atomic uint32_t hold_ms; /* says BH_WIRE_HELD for this long after each request's header */
    _Atomic uint32_t notices;
    _Atomic uint32_t connections;
    _Atomic uint32_t requests;
    _Atomic uint32_t units_read;
    _Atomic uint32_t restarts; /* a change ends the open connections */

    uint64_t id;
    char address[32];
    int listener;
    GThread *acceptor;
    GPtrArray *threads; /* the acceptor's */
    GMutex lock;        /* for `shards` */
    GHashTable *shards; /* by chunk: a node has at most one shard of each */
};

/* Node i has one target in each group, at slot i. Change the map's parts, then mock_publish. */
#define MOCK_GROUPS 3
struct mock_set {
    struct bh_fleet *fleet;
    uint32_t width;
    uint64_t last_chunk;
    struct mock_node nodes[BH_STRIPE_MAX_SHARDS];

    Bh__StorageMap map;
    Bh__MapNode map_nodes[BH_STRIPE_MAX_SHARDS];
    Bh__MapTarget targets[MOCK_GROUPS][BH_STRIPE_MAX_SHARDS];
    Bh__StripeGroup groups[MOCK_GROUPS]; /* only the first has weight at the start */
    Bh__MapNode *node_list[BH_STRIPE_MAX_SHARDS];
    Bh__MapTarget *target_list[MOCK_GROUPS * BH_STRIPE_MAX_SHARDS];
    Bh__StripeGroup *group_list[MOCK_GROUPS];
    uint64_t slots[MOCK_GROUPS][BH_STRIPE_MAX_SHARDS];
};

/* With no `timing`, no wait ever runs out, and nothing that failed is forgiven. */
struct mock_set *mock_set_new(uint32_t k, uint32_t m, const struct bh_fleet_timing *timing);
void mock_set_free(struct mock_set *set);
void mock_publish(struct mock_set *set);
/* Gives the fleet a capability that differs for each `client`. */
void mock_grant(struct mock_set *set, uint64_t client);
/* Replaces the fleet with one that has seen nothing. */
void mock_new_fleet(struct mock_set *set, const struct bh_fleet_timing *timing);

/* One attempt to write a new chunk, whose contents follow from its id. */
int mock_write(struct mock_set *set, uint32_t units, struct bh_geometry *geometry);
int mock_write_as(struct mock_set *set, struct bh_geometry *geometry,
                  const struct bh_cancel *cancel);
/* One attempt to read. Fails the test if it succeeds with the wrong bytes. */
int mock_read(struct mock_set *set, const struct bh_geometry *geometry, uint32_t first_unit,
              uint32_t unit_count);
/* The same for several ranges, whose buffers it provides. */
int mock_read_ranges(struct mock_set *set, struct bh_stripe_range *ranges, size_t count,
                     const struct bh_cancel *cancel);

bool mock_holds_units(uint64_t chunk, uint32_t first_unit, uint32_t count, const uint8_t *data);

struct mock_node *mock_holder(struct mock_set *set, const struct bh_geometry *geometry,
                              uint32_t shard);
void mock_drop_shard(struct mock_set *set, const struct bh_geometry *geometry, uint32_t shard);
/* Turns the unit and its checksum into zeros, as a punched hole would. */
void mock_rot_unit(struct mock_set *set, const struct bh_geometry *geometry, uint32_t shard,
                   uint32_t unit);
