/* The geometry and checksums of a request's shard. See docs/internals/data-plane.md. */
#ifndef BULKHEAD_SHARD_H
#define BULKHEAD_SHARD_H

#include <linux/mm.h>

#include "proto/kernel.h"

/* Whether the route asks for `op` on a shard that can exist, as the other functions assume. */
bool bulkhead_route_is_sound(const struct bh_kernel_route *route, enum bh_wire_op op);
u32 bulkhead_shard_units(const struct bh_wire_request *request);

/* `unit` is its position in the shard, and `page` is not in high memory. */
__le32 bulkhead_unit_checksum(const struct bh_wire_request *request, u32 unit, struct page *page);
__le32 bulkhead_table_crc(const __le32 *checksums, u32 count);

#endif
