/* What this build is, and which protocol versions it speaks. docs/internals/formats.md has the
 * rules. */
#pragma once

#include <stdint.h>

/* Every version from `oldest` to `newest`. Versions start at 1. */
struct bh_versions {
    uint16_t oldest;
    uint16_t newest;
};

struct bh_this_release {
    const char *name;
    struct bh_versions control; /* to and between MDS */
    struct bh_versions data;    /* to storage nodes */
};

/* Alone in its file, so that a test can link programs with another. */
extern const struct bh_this_release bh_this_release;
