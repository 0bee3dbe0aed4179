/* The number under which a volume is limited and counted: the `volume` of its bh_flow_id. */
#pragma once

#include "proto/wire.h"

#include <stdint.h>

/*
 * Its id, unless a capability has no room for that, as for a clone that is made after a restore.
 * The realm gives no clone an id whose number is taken in its family.
 */
static inline uint32_t bh_flow_volume(uint64_t id)
{
    return (uint32_t)(id < BH_WIRE_FIRST_CLASS ? id : 1 + id % (BH_WIRE_FIRST_CLASS - 1));
}
