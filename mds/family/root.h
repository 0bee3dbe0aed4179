#pragma once

#include <stdint.h>

#define BH_ROOT_USUAL_MODE 0755

/* How a new volume's root directory starts out. */
struct bh_root {
    uint32_t uid;
    uint32_t gid;
    uint32_t mode; /* within 07777 */
};
