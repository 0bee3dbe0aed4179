#include "client/core/space.h"

#include "client/core/call.h"
#include "client/core/journal.h"
#include "client/core/quota.h"
#include "client/core/session.h"
#include "common/op.h"

#define GRANT_MIN_BYTES (8U << 20)
#define RETRY_MS 200
#define CONTENDED_MS 12000 /* by then, others' grants that were in the way have lapsed */
#define SHORT_SHARD_UNITS 8

int bh_space_check(const struct bh_client *client, uint64_t length)
{
    if (!bh_quota_has_room(client, BH_BYTES, bh_quota_cost(client, length)))
        return -EDQUOT;
    const Bh__Usage *usage = &client->usage;
    return usage->capacity_bytes && client->journal.data_bytes + length > usage->free_bytes
               ? -ENOSPC
               : 0;
}

static int take_grant(struct bh_client *client, struct bh_call *call G_GNUC_UNUSED,
                      const Bh__Reply *reply)
{
    bh_session_take_usage(client, reply->usage);
    client->space.granted_bytes = reply->range ? reply->range->count : 0;
    return 0;
}

struct request {
    struct bh_call call;
    const struct bh_client *client;
};

static bool lease_is_over(const struct bh_call *call)
{
    return !bh_live(((const struct request *)call)->client);
}

static int ask(struct bh_client *client, struct bh_caller *caller, uint64_t least_bytes, bool paged)
{
    struct bh_space *space = &client->space;
    Bh__Reserve reserve = BH__RESERVE__INIT;
    reserve.kind = BH__RESERVE__KIND__SPACE;
    reserve.least_bytes = least_bytes;
    reserve.wanted_bytes = MAX(4 * space->taken_bytes, GRANT_MIN_BYTES);
    reserve.buffered_bytes = client->journal.data_bytes;
    uint64_t owed_bytes = space->buffered_bytes + space->taken_bytes;
    reserve.stored_bytes = owed_bytes - MIN(owed_bytes, reserve.buffered_bytes);
    *space = (struct bh_space){.asking = true,
                               .buffered_bytes = reserve.buffered_bytes,
                               .until_ms = bh_now_ms() + BH_SPACE_GRANT_MS};
    struct request request = {BH_CALL(RESERVE, reserve, &reserve), client};
    request.call.on_reply = take_grant;
    request.call.is_moot = paged ? lease_is_over : NULL;
    int rc = bh_call_run(client, caller, &request.call);
    space->asking = false;
    bh_wake_all(client);
    return rc == -ESHUTDOWN || rc == -ECANCELED ? 0 : rc;
}

static bool is_granted(const struct bh_client *client, uint64_t bytes)
{
    const struct bh_space *space = &client->space;
    bool full = client->usage.capacity_bytes && !client->usage.free_bytes;
    return !full && space->taken_bytes + bytes <= space->granted_bytes &&
           bh_now_ms() < space->until_ms;
}

static int take_room(struct bh_client *client, struct bh_caller *caller, uint64_t bytes, bool paged)
{
    struct bh_space *space = &client->space;
    uint64_t refused_ms = 0;
    int rc = 0;
    while (rc == 0 && !is_granted(client, bytes) && (!paged || bh_live(client))) {
        rc = space->asking ? bh_wait(client, caller) : ask(client, caller, bytes, paged);
        /* Removals that are still buffered may make room, once the nodes have heard of them. */
        bool may_free = rc == -ENOSPC && !refused_ms && client->journal.changes.length;
        if (rc != -EAGAIN && !may_free)
            continue;
        refused_ms = refused_ms ? refused_ms : bh_now_ms();
        bh_journal_hurry(client, client->journal.last_number);
        rc = bh_now_ms() > refused_ms + CONTENDED_MS ? -ENOSPC : bh_pause(client, caller, RETRY_MS);
    }
    if (rc == 0)
        space->taken_bytes += bytes;
    return rc;
}

int bh_space_take(struct bh_client *client, struct bh_caller *caller, uint64_t length, bool paged)
{
    return take_room(client, caller, length + BH_UNIT_BYTES, paged); /* it may start a new unit */
}

void bh_space_charge(struct bh_client *client, const struct bh_geometry *geometry)
{
    uint64_t headers = geometry->data_shards + geometry->parity_shards;
    uint64_t parities = geometry->parity_shards * MIN(geometry->units, SHORT_SHARD_UNITS);
    client->space.taken_bytes += (headers + parities) * BH_UNIT_BYTES;
}
