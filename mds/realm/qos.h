/* The realm's side of QoS: it tells stations the admins' settings, and runs the broker. */
#pragma once

#include "mds/realm/model.h"

/* The answer to a node's report, or with NULL for `node` to an MDS's. On the realm's thread. */
Bh__QosOrders *bh_realm_qos_orders(struct bh_realm *realm, const struct bh_node *node,
                                   const Bh__QosReport *report, GPtrArray *arena);
