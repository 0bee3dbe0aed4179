/* Erasures, and their certificates. */
#pragma once

#include "mds/realm/office.h"

void bh_realm_erase_orders(struct bh_realm *realm, const struct bh_node *node,
                           const Bh__NodeReport *report, GPtrArray *arena, Bh__NodeOrders *orders);
