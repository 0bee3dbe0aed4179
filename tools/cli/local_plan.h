/* What `local up` was asked to make. It is stored before anything else, and binds later runs. */
#pragma once

#include "proto/mount.pb-c.h"
#include "tools/cli/command.h"

#define BH_LOCAL_PLAN_FILE "local-realm"

struct bh_local_plan {
    uint64_t mds;
    uint64_t mds_listed; /* how many of them the config files name so far */
    uint64_t servers;
    uint64_t members; /* the first servers, which form the StorageSet; the others are spare */
    uint32_t data_shards;
    uint32_t parity_shards;
    Bh__Cipher cipher;
    bool complete; /* the volume has been made once */
};

/* A plan for a new realm, from the options and their defaults. */
int bh_local_plan_new(const struct bh_call *call, struct bh_local_plan *plan,
                      struct bh_error *error);

/* Takes more servers and MDS from the options, and refuses any that contradict the plan. */
int bh_local_plan_amend(const struct bh_call *call, struct bh_local_plan *plan,
                        struct bh_error *error);

int bh_local_plan_load(const char *directory, struct bh_local_plan *plan, struct bh_error *error);
int bh_local_plan_store(const char *directory, const struct bh_local_plan *plan,
                        struct bh_error *error);
