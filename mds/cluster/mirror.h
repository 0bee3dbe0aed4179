/* The inside of a mirror, which mirror.c reads and mirror_report.c keeps up to date. */
#pragma once

#include "mds/cluster/state.h"

struct bh_mirrored_family {
    uint64_t family;
    struct bh_loan *offered; /* until the realm has described the family */
    bool served;
    Bh__Quota quota;
    GBytes *policy; /* packed; NULL until the first */
    uint64_t policy_serial;
    uint64_t *volumes; /* the ids in the policy */
    size_t volume_count;
    uint64_t charged_bytes, charged_inodes;
};

struct bh_mirrored_set {
    uint32_t id;
    uint32_t users; /* families that are offered or served */
    uint32_t key_generation;
    uint8_t key[32];
    uint64_t capacity_bytes;
    uint64_t free_bytes;
    GBytes *packed_map; /* NULL until the first */
    Bh__StorageMap *map;
    char **nodes;
};

struct bh_mirror {
    struct bh_cluster *cluster;
    GThread *thread;

    GMutex lock; /* guards the rest */
    GCond wake;
    bool hurried;
    struct bh_channel *channel; /* to the realm's primary; only the thread changes it */
    uint8_t realm[16];
    GTree *families;
    GHashTable *sets;
    GPtrArray *dead;      /* of Bh__DeadChunk, unpacked */
    GHashTable *sweeps;   /* families */
    GHashTable *untidy;   /* likewise */
    uint64_t next_family; /* where the next report goes on */
};

void *bh_mirror_run(void *context);
