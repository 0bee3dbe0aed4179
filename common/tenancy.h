/* The terms of quotas, root squash and the audit of opens, which the client and the MDS share. */
#pragma once

#include <stdint.h>

enum bh_quota_kind {
    BH_BYTES,
    BH_INODES,
    BH_QUOTA_KINDS
};

#define BH_QUOTA_GRANT_MS 1000
#define BH_NOBODY 65534
#define BH_OPENS_PER_MESSAGE 1024

static inline uint32_t bh_squash_id(uint32_t id)
{
    return id ? id : BH_NOBODY;
}

/* The most that a client may have accepted and not committed, with a quota or without. */
static inline uint64_t bh_quota_held_max(enum bh_quota_kind resource)
{
    return resource == BH_BYTES ? UINT64_C(4) << 30 : 65536;
}

static inline uint64_t bh_quota_grant_max(enum bh_quota_kind resource)
{
    return resource == BH_BYTES ? 256U << 20 : 16384;
}
