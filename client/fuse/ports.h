/* Where a mount may serve /metrics: HOST:PORT, HOST:FIRST-LAST, or off. */
#pragma once

#include "common/address.h"

#include <stdint.h>

#define BH_PORTS_MAX 1024

struct bh_ports {
    char host[BH_ADDRESS_MAX_BYTES];
    uint32_t first;
    uint32_t count; /* 0 for off */
};

/* NULL is off too. `origin` names the option or the key, for the error. */
int bh_ports_parse(const char *text, const char *origin, struct bh_ports *ports,
                   struct bh_error *error);
