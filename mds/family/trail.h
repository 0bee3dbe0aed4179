/* What a family tells the audit log. */
#pragma once

#include "mds/family/state.h"

/* As the audit log names a peer. */
struct bh_caller_name {
    char name[BH_NAME_MAX_BYTES + 16];
    char address[64];
};

struct bh_caller_name bh_trail_name(const struct bh_peer *peer);

/* `action` is mount, unmount or evict; `reason` may be NULL. */
void bh_trail_client(const struct bh_family *family, const struct bh_tenant_client *client,
                     const char *action, const char *reason);
/* With the call's error. After the first on a connection, only those of a Join or StoreKey. */
void bh_trail_refusal(const struct bh_family *family, const struct bh_served_call *call);
/* If the policy wants them. `opens` may be NULL. */
void bh_trail_opens(const struct bh_family *family, const struct bh_tenant_client *client,
                    const Bh__Opens *opens);
