/* PLACEHOLDER, so that the branch links. */
#include "mds/realm/metering.h"

Bh__TrafficOrders *bh_realm_traffic_orders(struct bh_realm *realm G_GNUC_UNUSED,
                                           const struct bh_node *node G_GNUC_UNUSED,
                                           const Bh__TrafficReport *report G_GNUC_UNUSED,
                                           GPtrArray *arena G_GNUC_UNUSED)
{
    return NULL;
}
