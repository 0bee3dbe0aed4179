/* Which slot gets which newcomer, and when. No state, no I/O, no clock. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum bh_repair_health {
    BH_REPAIR_UP,
    BH_REPAIR_AWAY,     /* missing, and waited for */
    BH_REPAIR_GONE,     /* missing, and no longer waited for; it may still return */
    BH_REPAIR_GIVEN_UP, /* by an admin */
};

/* What is known of a target. */
struct bh_repair_facts {
    bool given_up;
    bool broken; /* lost or failed */
    bool node_up;
    bool maintenance;
    bool leaving;
    uint64_t down_ms; /* how long its node has been down */
    uint64_t grace_ms;
};

enum bh_repair_health bh_repair_judge(const struct bh_repair_facts *facts);

struct bh_repair_target {
    uint64_t id;
    uint64_t node;
    uint64_t domain; /* the same for all targets of a rack, or of a node that has no rack */
    enum bh_repair_health health;
    bool leaving; /* gives up its slots */
    bool closed;  /* keeps its slots, and takes no more */
    uint64_t free_bytes;
    uint64_t used_bytes;
};

/* It is missing if it is being rebuilt, or its target is not up. */
struct bh_repair_slot {
    uint64_t target;
    uint64_t epoch;  /* of the assignment that is being rebuilt; 0 if the slot is whole */
    uint64_t former; /* with an epoch: its last whole holder, which may be `target` again */
};

/* One StorageSet. Each target that a slot names, a former one too, is among `targets`. */
struct bh_repair_set {
    uint32_t data_shards;
    uint32_t parity_shards;
    uint32_t max_rebuilds; /* for one target at a time */
    const struct bh_repair_target *targets;
    size_t target_count;
    struct bh_repair_slot *slots; /* k+m for each group */
    uint64_t *fences;             /* for each group, the epoch of its latest assignment */
    size_t group_count;
};

/* Why a slot that should move has not, the gravest last. */
enum bh_repair_obstacle {
    BH_REPAIR_NO_OBSTACLE,
    BH_REPAIR_PACED,     /* its target is alive, and the group already misses another */
    BH_REPAIR_BUSY,      /* its newcomers have all the rebuilds that they may */
    BH_REPAIR_NO_ROOM,   /* on the targets that could take it */
    BH_REPAIR_NO_DOMAIN, /* every target that is up shares a domain with another slot */
    BH_REPAIR_TOO_FEW,   /* the group misses more than m, which may return */
};

struct bh_repair_outcome {
    uint32_t moved;
    uint32_t waiting;
    uint32_t crowded_groups; /* that are left with two slots in one domain */
    bool busy;               /* some slot waits only for its turn */
    enum bh_repair_obstacle obstacle;
    uint64_t obstacle_target; /* in a slot that has that obstacle */
};

/*
 * Makes every assignment that is due, in `slots` and `fences`, under `epoch`. That must be above
 * every epoch so far, and if anything moved the caller stores the result before anyone hears of it.
 */
struct bh_repair_outcome bh_repair_plan(const struct bh_repair_set *set, uint64_t epoch);

/* What would keep the leaving targets from ever being drained. Changes nothing. */
struct bh_repair_outcome bh_repair_rehearse(const struct bh_repair_set *set);

/* Makes the slot whole, if this is the very assignment that it waits for. */
bool bh_repair_finish(struct bh_repair_slot *slot, uint64_t target, uint64_t epoch);
