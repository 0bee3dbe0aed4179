/* Who has lately changed which inode: the evidence behind the lease policy. No I/O, no clock. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

#define BH_ACTIVITY_QUIET_MS 2000
/* A directory is contended from this many handovers on, each soon after the one before. */
#define BH_ACTIVITY_CONTENDED_HANDOVERS 3
/* After this many uses in a row, a client counts as the only one left. */
#define BH_ACTIVITY_SOLO_USES 256

struct bh_activity {
    GHashTable *records; /* by inode number */
    GQueue by_age;       /* of the last change */
};

void bh_activity_init(struct bh_activity *activity);
void bh_activity_destroy(struct bh_activity *activity);

void bh_activity_change(struct bh_activity *activity, uint64_t client, uint64_t ino,
                        uint64_t now_ms);
void bh_activity_read(struct bh_activity *activity, uint64_t client, uint64_t ino, uint64_t now_ms);

bool bh_activity_contended(const struct bh_activity *activity, uint64_t ino, uint64_t now_ms);
bool bh_activity_other_writer(const struct bh_activity *activity, uint64_t client, uint64_t ino,
                              uint64_t now_ms);
