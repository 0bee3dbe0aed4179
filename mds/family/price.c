#include "mds/family/price.h"

#include "common/metadata_ops.h"
#include "common/op.h"

#define REQUEST_LOAD 4
#define LISTING_LOAD 32

static struct bh_price one_op(enum bh_lane lane, uint32_t load)
{
    return (struct bh_price){.lane = lane, .milliops = BH_MILLIOPS_PER_OP, .load = load};
}

/* A longer one is refused unread. */
static struct bh_price price_commit(const Bh__Commit *commit)
{
    size_t count = MIN(commit->n_ops, BH_COMMIT_MAX_OPS);
    uint64_t milliops = 0;
    for (size_t i = 0; i < count; i++)
        milliops += commit->ops[i]->kind == BH__OP__KIND__WRITE ? BH_MILLIOPS_PER_EXTENT
                                                                : BH_MILLIOPS_PER_OP;
    size_t chunks = MIN(commit->n_chunks, 2 * (size_t)BH_COMMIT_MAX_OPS);
    return (struct bh_price){.lane = BH_LANE_PROMPT,
                             .milliops = MAX(milliops, BH_MILLIOPS_PER_OP),
                             .load = REQUEST_LOAD + (uint32_t)MAX(count, chunks),
                             .is_commit = true};
}

/* One op for each change's worth of inodes, which is all that a client asks for at once. */
static struct bh_price price_upgrade(const Bh__Upgrade *upgrade)
{
    size_t count = CLAMP(upgrade->n_inos, 1, BH_LEASES_PER_MESSAGE);
    uint32_t ops = (uint32_t)(count + BH_OP_MAX_INODES - 1) / BH_OP_MAX_INODES;
    return (struct bh_price){
        .lane = BH_LANE_PROMPT, .milliops = ops * BH_MILLIOPS_PER_OP, .load = ops * REQUEST_LOAD};
}

bool bh_request_unlocks(const Bh__Request *request)
{
    return request->body_case == BH__REQUEST__BODY_SET_LOCK && request->set_lock->lock &&
           request->set_lock->lock->type == BH__LOCK__TYPE__UNLOCK;
}

/* Patient are those that may wait for a lease or for grace, so clients expect them to be passed. */
struct bh_price bh_price_of(const Bh__Request *request)
{
    switch (request->body_case) {
    case BH__REQUEST__BODY_ACQUIRE:
    case BH__REQUEST__BODY_LOOKUP:
    case BH__REQUEST__BODY_MUTATE:
    case BH__REQUEST__BODY_TEST_LOCK:
    case BH__REQUEST__BODY_MEASURE:
        return one_op(BH_LANE_PATIENT, REQUEST_LOAD);
    case BH__REQUEST__BODY_LIST:
        return one_op(BH_LANE_PATIENT, LISTING_LOAD);
    case BH__REQUEST__BODY_SET_LOCK:
        if (bh_request_unlocks(request))
            return (struct bh_price){.lane = BH_LANE_PATIENT};
        return one_op(BH_LANE_PATIENT, REQUEST_LOAD);
    case BH__REQUEST__BODY_GET_EXTENTS:
    case BH__REQUEST__BODY_LIST_SNAPSHOTS:
        return one_op(BH_LANE_PROMPT, 2 * REQUEST_LOAD);
    case BH__REQUEST__BODY_UPGRADE:
        return price_upgrade(request->upgrade);
    case BH__REQUEST__BODY_COMMIT:
        return price_commit(request->commit);
    default:
        return (struct bh_price){.lane = BH_LANE_PROMPT};
    }
}
