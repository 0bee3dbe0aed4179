/* How a caller wants a volume mounted. */
#pragma once

#include "tools/csi/call.h"

/* Records store these bits. */
enum bh_csi_option {
    BH_CSI_READ_ONLY = 1,
    BH_CSI_NO_EXEC = 2,
    BH_CSI_COMMIT_ON_CLOSE = 4,
    BH_CSI_ROOT_SQUASH = 8,
};

struct bh_csi_access {
    unsigned mode; /* CSI's number for it */
    unsigned options;
};

/* -EINVAL if `capability` is NULL or incomplete, and -EPERM if the driver cannot offer it. */
int bh_csi_access_read(struct bh_csi_call *call, const Csi__VolumeCapability *capability,
                       struct bh_csi_access *access);
/* The same for a list, which may not be empty. */
int bh_csi_access_check_all(struct bh_csi_call *call, Csi__VolumeCapability *const *capabilities,
                            size_t count);

bool bh_csi_access_equal(struct bh_csi_access one, struct bh_csi_access other);
/* Whether its mode lets one node publish the volume at several paths. */
bool bh_csi_access_is_shared(struct bh_csi_access access);
