#include "common/release.h"

#include "proto/wire.h"

const struct bh_this_release bh_this_release = {
    .name = BH_VERSION,
    .control = {.oldest = 1, .newest = 1},
    .data = {.oldest = 1, .newest = BH_WIRE_VERSION},
};
