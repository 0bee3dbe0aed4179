/* Takes the place of common/release.c, so that today's programs pass for those of a later release.
 */
#include "common/release.h"

const struct bh_this_release bh_this_release = {
    .name = LATER_NAME,
    .control = {.oldest = LATER_OLDEST, .newest = LATER_NEWEST},
    .data = {.oldest = LATER_OLDEST, .newest = LATER_NEWEST},
};
