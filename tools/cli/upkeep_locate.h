/* Where slots' shards really are, when repair has moved them since the map was backed up. */
#pragma once

#include "tools/cli/upkeep.h"

/* Searches the volumes that are not stopped, and changes nothing. Unref the table. */
int bh_locate_slots(struct bh_upkeeper *keeper, GHashTable **slots);
/* As bh_survey_options.locate. */
uint64_t bh_locate_target(void *slots, uint64_t family, uint32_t group, uint32_t slot);
/* Has the realm record what was found. `moved` counts the slots with a new target. */
int bh_locate_apply(struct bh_upkeeper *keeper, GHashTable *slots, uint64_t *moved);
