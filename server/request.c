#include "server/request.h"

#include "common/release.h"

#include <endian.h>
#include <glib.h>
#include <string.h>

struct bh_record bh_request_record(const struct bh_wire_request *request)
{
    uint64_t data_shards = MAX(request->data_shards, 1);
    uint64_t shard_units = (le32toh(request->chunk_units) + data_shards - 1) / data_shards;
    struct bh_record record = {
        .key = {le64toh(request->capability.family), le64toh(request->chunk), request->shard},
        .shape = {.group = request->group,
                  .chunk_units = request->chunk_units,
                  .shard_units = htole32((uint32_t)shard_units),
                  .data_shards = request->data_shards,
                  .parity_shards = request->parity_shards},
        .map_epoch = le64toh(request->map_epoch),
    };
    size_t width = (size_t)request->data_shards + request->parity_shards;
    memcpy(record.shape.slots, request->slots, MIN(width, sizeof request->slots));
    return record;
}

bool bh_request_is_known(const struct bh_wire_request *request)
{
    return request->op >= BH_WIRE_READ && request->op <= BH_WIRE_LIST;
}

bool bh_request_valid(const struct bh_wire_request *request, uint64_t sequence)
{
    static const uint8_t zeros[sizeof request->reserved];
    uint16_t version = le16toh(request->version);
    if (le32toh(request->magic) != BH_WIRE_MAGIC || version < bh_this_release.data.oldest ||
        version > bh_this_release.data.newest || le64toh(request->sequence) != sequence)
        return false;
    if (!bh_request_is_known(request))
        return request->op != 0;
    if (request->flags != 0 || request->padding != 0 ||
        memcmp(request->reserved, zeros, sizeof zeros) != 0)
        return false;

    uint64_t first = le32toh(request->first_unit);
    uint32_t count = le32toh(request->unit_count);
    if (request->op == BH_WIRE_LIST)
        return first == 0 && count > 0 && count <= BH_SHARD_MAX_UNITS &&
               le64toh(request->fence_epoch) <= le64toh(request->map_epoch);

    struct bh_record record = bh_request_record(request);
    if (request->fence_epoch != 0 || !bh_shape_valid(&record.shape, record.key.shard))
        return false;
    if (request->op == BH_WIRE_WRITE)
        return first == 0 && count == le32toh(record.shape.shard_units);
    return count > 0 && first + count <= BH_SHARD_MAX_UNITS;
}

size_t bh_request_body_bytes(const struct bh_wire_request *request)
{
    if (request->op != BH_WIRE_WRITE)
        return 0;
    return BH_WIRE_BODY_BYTES((size_t)le32toh(request->unit_count));
}

bool bh_request_buffer_valid(const struct bh_wire_request *request, bool rdma)
{
    if (!bh_request_is_known(request))
        return true;
    if (!rdma)
        return !request->buffer_address && !request->buffer_key && !request->buffer_bytes;
    return le32toh(request->buffer_bytes) ==
           BH_WIRE_BODY_BYTES((uint64_t)le32toh(request->unit_count));
}
