/* A request's header: as it comes, and as changes to a good one, which reach past the magic. */
#include "common/capability.h"
#include "server/request.h"
#include "server/service.h"

#include <endian.h>
#include <sodium.h>

static uint8_t key_bytes[BH_STORAGESET_KEY_BYTES] = {1};

static struct bh_service *make_service(void)
{
    bh_assert(sodium_init() >= 0);
    struct bh_service *service = bh_service_new(g_ptr_array_new(), BH_TURNSTILE_DEPTH_BYTES);
    Bh__StorageSetKey key = BH__STORAGE_SET_KEY__INIT;
    key.key = (ProtobufCBinaryData){sizeof key_bytes, key_bytes};
    Bh__StorageSetKey *keys[] = {&key};
    Bh__NodeOrders orders = BH__NODE_ORDERS__INIT;
    orders.keys = keys;
    orders.n_keys = 1;
    bh_assert(bh_service_obey(service, &orders) == 0);
    return service;
}

static void judge(struct bh_wire_request request)
{
    static struct bh_service *service;
    if (!service)
        service = make_service();
    struct bh_target *target = NULL;
    int verdict = bh_service_admit(service, &(struct bh_session){0}, &request, &target);
    bh_assert(verdict < 0 || verdict == BH_WIRE_DENIED);

    struct bh_session session = {0};
    uint8_t secret[BH_WIRE_SECRET_BYTES];
    bh_capability_secret(&request.capability, key_bytes, secret);
    bh_request_sign(&request, session.nonce, secret);
    verdict = bh_service_admit(service, &session, &request, &target);
    if (verdict == -EPROTO)
        return;
    if (!bh_request_is_known(&request)) {
        bh_assert(verdict == BH_WIRE_DENIED || verdict == BH_WIRE_UNSUPPORTED);
        bh_assert(bh_request_body_bytes(&request) == 0);
        return;
    }
    bh_assert(verdict == BH_WIRE_DENIED || verdict == BH_WIRE_NO_TARGET);
    uint32_t units = le32toh(request.unit_count);
    bh_assert(units > 0 && units <= BH_SHARD_MAX_UNITS);
    bh_assert(bh_request_body_bytes(&request) <=
              bh_record_bytes(units) - bh_record_table_offset(units));
    bh_assert(!bh_request_buffer_valid(&request, true) ||
              le32toh(request.buffer_bytes) ==
                  bh_record_bytes(units) - bh_record_table_offset(units));
    bh_assert(request.op != BH_WIRE_WRITE ||
              bh_request_record(&request).shape.shard_units == request.unit_count);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct bh_wire_request raw = {0};
    struct bh_wire_request changed = {
        .magic = htole32(BH_WIRE_MAGIC),
        .version = htole16(BH_WIRE_VERSION),
        .op = BH_WIRE_WRITE,
        .sequence = htole64(1),
        .capability = {.expires_sec = UINT32_MAX, .rights = htole16(BH_WIRE_MAY_WRITE)},
        .chunk_units = htole32(8),
        .unit_count = htole32(4),
        .data_shards = 2,
        .parity_shards = 1,
        .slots = {0, 1, 2},
    };
    if (size > 0)
        memcpy(&raw, data, MIN(size, sizeof raw));
    for (size_t i = 0; i + 1 < size; i += 2)
        ((uint8_t *)&changed)[data[i] % sizeof changed] = data[i + 1];
    judge(raw);
    judge(changed);
    return 0;
}
