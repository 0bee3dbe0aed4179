/* Hourly metering: the realm's side. All on the realm's thread. */
#pragma once

#include "mds/realm/office.h"

/*
 * The answer to a node's report, or with NULL for `node` to an MDS's. `report` may be NULL. It also
 * feeds the live view.
 */
Bh__TrafficOrders *bh_realm_traffic_orders(struct bh_realm *realm, const struct bh_node *node,
                                           const Bh__TrafficReport *report, GPtrArray *arena);

/* For records.c: adds to the pending change what follows from putting or removing this record. */
void bh_realm_metering_follow(struct bh_realm *realm, const ProtobufCMessage *record, bool removed);

/* Whether this id's flow is that of a volume which exists, or whose usage is still on record. */
bool bh_realm_metering_knows(struct bh_realm *realm, uint64_t family, uint64_t volume);

extern const struct bh_office bh_metering_office;
