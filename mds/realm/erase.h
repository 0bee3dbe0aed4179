/* Erasures, and their certificates. */
#pragma once

#include "mds/realm/office.h"

/* Each takes what the report has found, and answers with what is still to do. */
void bh_realm_erase_orders(struct bh_realm *realm, const struct bh_node *node,
                           const Bh__NodeReport *report, GPtrArray *arena, Bh__NodeOrders *orders);
Bh__EraseOrders *bh_realm_erase_mds_orders(struct bh_realm *realm, const Bh__EraseReport *report,
                                           GPtrArray *arena);

/* Whether an erasure, open or not, has yet to settle that key. A failing store says yes. */
bool bh_realm_erase_awaits_key(struct bh_realm *realm, const char *reference);

/* Adds to the change that deletes a tenant what hides its erasures from a later one of its name. */
void bh_realm_erase_forget(struct bh_realm *realm, const char *tenant);
