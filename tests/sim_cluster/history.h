/*
 * Every entry that was ever written, as a tree: a log is a pointer to its last entry, which also
 * holds the state that the log leads to. And the checks on what was released from it.
 */
#pragma once

#include "mds/store/position.h"
#include "tests/sim_cluster/records.h"

struct entry {
    const struct entry *parent;
    struct bh_position position;
    GBytes *bytes; /* its address is the entry's; its length is made up, and nothing reads it */
    struct records records;
};

/* The latest entry that anything released has rested on. */
extern const struct entry *released[FAMILIES];

void history_start(const struct map *map);
void history_stop(void);

/* With no parent, a store as it was before replication. */
const struct entry *history_add(const struct entry *parent, uint64_t epoch,
                                const struct records *records);
/* `log` may be NULL. */
bool history_has(const struct entry *log, const struct entry *entry);

/* Something that was decided on `seen`, when `floor` was released, goes out. */
void history_release(enum family family, const struct entry *seen, const struct entry *floor);
