/* From a volume's record to its flow, and back. */
#pragma once

#include "common/qos/flow.h"
#include "mds/flow_volume.h"
#include "mds/realm/model.h"

static inline struct bh_flow_id bh_flow_of_volume(const Bh__VolumeRecord *volume)
{
    return (struct bh_flow_id){volume->family, bh_flow_volume(volume->volume)};
}

/* NULL for a class of background work, and for a volume that is gone. */
static inline const Bh__VolumeRecord *bh_volume_of_flow(const struct bh_realm *realm,
                                                        struct bh_flow_id id)
{
    const struct bh_ledger *ledger = bh_model_ledger(realm, id.family);
    for (guint i = 0; ledger && i < ledger->volumes->len; i++) {
        const Bh__VolumeRecord *volume = ledger->volumes->pdata[i];
        if (bh_flow_volume(volume->volume) == id.volume)
            return volume;
    }
    return NULL;
}
