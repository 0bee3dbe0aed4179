/* Asking storage nodes for one volume's shards, each by itself, with no decoding. */
#pragma once

#include "common/fleet.h"
#include "tools/cli/upkeep.h"

#define BH_PROBE_WORDS (BH_SHARD_MAX_UNITS / 64)

struct bh_probe {
    const struct bh_geometry *geometry;
    uint32_t shard;
    uint64_t target; /* 0 for none */
    enum bh_shard_state {
        BH_SHARD_UNREACHABLE, /* nothing is known of it */
        BH_SHARD_BAD,         /* absent, or some units are */
        BH_SHARD_GOOD,
    } state;
    uint64_t bad_units[BH_PROBE_WORDS];
};

typedef struct bh_prober {
    struct bh_upkeeper *keeper;
    const struct bh_listed_volume *volume;
    Bh__StorageMap *map;
    struct bh_fleet *fleet;
    uint64_t asked_ms;
    GHashTable *silent; /* nodes that timed out: when to try them again */
} bh_prober_t;

/* It may be cleared in either case. */
int bh_prober_open(struct bh_prober *prober, struct bh_upkeeper *keeper,
                   const struct bh_listed_volume *volume);
void bh_prober_clear(struct bh_prober *prober);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(bh_prober_t, bh_prober_clear)

/* Renews the map and the capability, and leaves in `chunks`, if given, those still counted. */
int bh_prober_ask(struct bh_prober *prober, GArray *chunks);

/* NULL if the map has none. Good until the next call that can fail. */
const Bh__StripeGroup *bh_prober_group(const struct bh_prober *prober, uint32_t id);
/* 0 if the map has none. */
uint64_t bh_prober_target(const struct bh_prober *prober, uint32_t group, uint32_t slot);
bool bh_prober_is_lost(const struct bh_prober *prober, uint64_t target);

/* Reads the last unit of each, or with `deep` all, and sets `state` and `bad_units`. */
int bh_prober_run(struct bh_prober *prober, struct bh_probe *probes, size_t count, bool deep);
