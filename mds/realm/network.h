/* Tenants' networks, and the addresses of nodes and MDS on them. */
#pragma once

#include "mds/realm/office.h"

/* NULL if it has none. On the realm's thread, or with its lock. */
const Bh__Network *bh_realm_network_of(const struct bh_realm *realm, const char *tenant);
/* Changes nothing. 0 if the tenant, which need not exist, has or could get it; -EEXIST if it has
 * another. */
int bh_realm_network_check(const struct bh_realm *realm, const char *tenant,
                           const Bh__Network *wanted, struct bh_error *error);
/* Gives it to the tenant and commits, unless the tenant has it. */
int bh_realm_network_ensure(struct bh_realm *realm, const char *tenant, const Bh__Network *wanted,
                            struct bh_error *error);
/* Adds its removal to the pending change, which deletes the tenant. */
void bh_realm_network_forget(struct bh_realm *realm, const char *tenant);
/* For MapNode. */
uint32_t bh_realm_network_seat(const struct bh_realm *realm, uint64_t node);
void bh_realm_network_orders(struct bh_realm *realm, const struct bh_node *node,
                             const Bh__NodeReport *report, GPtrArray *arena,
                             Bh__NodeOrders *orders);
