/* A family's quotas: the realm's limits, its clients' allowances, and its charge to the tenant. */
#pragma once

#include "mds/family/state.h"

/* Tells the realm what the family holds and has promised. */
void bh_quota_charge(const struct bh_family *family);
/* Sets the quota's part of `usage`, which the client is about to be told. */
void bh_quota_describe(struct bh_family *family, struct bh_tenant_client *client, Bh__Usage *usage);

/* Serves BYTE_QUOTA and INODE_QUOTA. */
Bh__Range bh_quota_grant(struct bh_family *family, struct bh_tenant_client *client,
                         const Bh__Reserve *request);
/* As bh_allowance_hold. */
void bh_quota_hold(struct bh_family *family, struct bh_tenant_client *client, uint64_t bytes,
                   uint64_t inodes);
/* While the change is under way. False if it was not granted and would break the limit. */
bool bh_quota_spend(struct bh_family *family, struct bh_tenant_client *client,
                    enum bh_quota_kind resource, uint64_t amount);
