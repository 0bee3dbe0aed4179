/* How a family's image stands up to the storage nodes. */
#pragma once

#include "mds/upkeep/check.h"
#include "tools/cli/upkeep_probe.h"

/* From best to worst. */
enum bh_verdict {
    BH_VERDICT_CLEAN,
    BH_VERDICT_DEGRADED,    /* all can be read, with less than full parity */
    BH_VERDICT_UNAVAILABLE, /* some cannot be read until a node is back */
    BH_VERDICT_DAMAGED,
    BH_VERDICT_COUNT,
};

struct bh_survey_options {
    bool deep;
    bool live; /* the image pins nothing, so its chunks may be deleted meanwhile */
    /* May be NULL. Gives the target to ask instead of the map's, or 0. */
    uint64_t (*locate)(void *context, uint64_t family, uint32_t group, uint32_t slot);
    void *context;
};

/* Checks the image and its shards. `report` is the family's part of what fsck prints. */
int bh_survey_volume(struct bh_upkeeper *keeper, const struct bh_listed_volume *volume,
                     const struct bh_image *image, const struct bh_survey_options *options,
                     json_t **report, enum bh_verdict *verdict);
const char *bh_verdict_name(enum bh_verdict verdict);

/* TENANT/VOLUME or TENANT/VOLUME@NAME of the member in hand, or else the name of `volume`. */
json_t *bh_survey_title(const struct bh_upkeeper *keeper, const struct bh_listed_volume *volume,
                        const struct bh_check *check);

/* upkeep_damage.c */

/* A chunk that is beyond its parity. */
struct bh_damage {
    uint64_t chunk; /* as extents name it */
    uint64_t lost_units[BH_CHUNK_MAX_UNITS / 64];
    bool has_unreachable; /* shards */
    bool felt;            /* some extent has bytes in the lost units */
};

/* Sorts an array of those, and sets `felt`, "damaged_files" and "damaged_file_count". */
int bh_damage_describe(struct bh_upkeeper *keeper, const struct bh_listed_volume *volume,
                       struct bh_check *check, GArray *damages, json_t *report);
