/* What has gone amiss on a node's data plane since it started. Any thread counts and reads. */
#pragma once

#include "proto/wire.h"

#include <stdatomic.h>
#include <stdint.h>

struct bh_incidents {
    _Atomic uint64_t expelled;               /* connections closed for an offence */
    _Atomic uint64_t turned_away;            /* connections beyond the limit */
    _Atomic uint64_t refusals[BH_WIRE_HELD]; /* requests, by the status of their reply */
};

static inline void bh_incidents_note_reply(struct bh_incidents *incidents, int status)
{
    if (status > BH_WIRE_OK && status < BH_WIRE_HELD)
        incidents->refusals[status]++;
}
