/*
 * What backups keep alive. A pin is one record with a tick of the family's clock of pins. Shards
 * that would die under a pin are retained instead, until no pin is left between their birth and
 * their death. What returns nothing can fail only by stopping the store.
 */
#pragma once

#include "mds/family/state.h"
#include "mds/upkeep/readers.h"

#define BH_FAMILY_MAX_PINS 1024

struct bh_pin {
    uint64_t backup;
    struct bh_pin_record record;
};

struct bh_upkeep {
    struct bh_upkeep_record record;
    GArray *pins;            /* of struct bh_pin */
    uint64_t released_below; /* a chunk id: how far the release under way has come */
    struct bh_readers readers;
};

struct bh_upkeep *bh_pins_new(void);
void bh_pins_free(struct bh_upkeep *upkeep);
int bh_pins_load(struct bh_family *family);

/* Each of these four is a change of its own. */

/* Pins all that the members hold now. -EEXIST if that backup's pin is kept, or -ENOSPC. */
int bh_pins_add(struct bh_family *family, uint64_t backup, uint32_t life_sec);
/* The pin no longer lapses. -ENOENT if it has, or was replaced. */
int bh_pins_keep(struct bh_family *family, uint64_t backup, uint64_t tick);
void bh_pins_remove(struct bh_family *family, uint64_t backup);
void bh_pins_end_hold(struct bh_family *family);

/* 1, 0 or -EIO. */
int bh_pins_is_retained(struct bh_family *family, uint64_t stored_id);
/* These shards would die in the change under way. Retains them if a pin forbids that. */
bool bh_pins_retain(struct bh_family *family, uint64_t stored_id,
                    const struct bh_geometry_record *geometry);

/* One bounded step of lapsing and releasing. Returns when the next is due, or UINT64_MAX. */
uint64_t bh_pins_step(struct bh_family *family);
