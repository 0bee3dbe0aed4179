#include "shard.h"

#include <linux/crc32c.h>

u32 bulkhead_shard_units(const struct bh_wire_request *request)
{
	return DIV_ROUND_UP(le32_to_cpu(request->chunk_units), request->data_shards);
}

bool bulkhead_route_is_sound(const struct bh_kernel_route *route, enum bh_wire_op op)
{
	const struct bh_wire_request *request = &route->request;
	u32 shards = request->data_shards + request->parity_shards;
	u32 units = le32_to_cpu(request->chunk_units);

	if (!route->port || route->reserved || le32_to_cpu(request->magic) != BH_WIRE_MAGIC ||
	    le16_to_cpu(request->version) != BH_WIRE_VERSION || request->op != op)
		return false;
	/* A server would hang up on these, and be taken for dead. */
	if (request->flags || request->padding || request->fence_epoch || request->buffer_address ||
	    request->buffer_key || request->buffer_bytes ||
	    memchr_inv(request->reserved, 0, sizeof(request->reserved)))
		return false;
	return shards <= BH_STRIPE_MAX_SHARDS && request->shard < shards && units &&
	       units <= BH_KERNEL_BUFFER_UNITS &&
	       units <= request->data_shards * BH_SHARD_MAX_UNITS;
}

/* The kernel's crc32c is the bare register, without the standard's two inversions. */
static u32 standard_crc(const void *data, u32 length)
{
	return ~crc32c(~0U, data, length);
}

__le32 bulkhead_unit_checksum(const struct bh_wire_request *request, u32 unit, struct page *page)
{
	const __le64 place[] = { request->chunk, cpu_to_le64(request->shard | (u64)unit << 32) };
	u32 seed = standard_crc(place, sizeof(place));

	return cpu_to_le32(crc32c(seed ?: 1, page_address(page), BH_UNIT_BYTES));
}

__le32 bulkhead_table_crc(const __le32 *checksums, u32 count)
{
	return cpu_to_le32(standard_crc(checksums, count * sizeof(*checksums)));
}
