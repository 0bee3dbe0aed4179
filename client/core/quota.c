#include "client/core/quota.h"

#include "client/core/call.h"
#include "client/core/journal.h"
#include "client/core/session.h"
#include "common/op.h"

#define WANTED_MIN_BYTES (8U << 20)
#define WANTED_MIN_INODES 256
#define RETRY_MS 50
#define PATIENCE_MS (5 * BH_QUOTA_GRANT_MS / 2) /* by then, idle clients have given theirs back */

uint64_t bh_quota_cost(const struct bh_client *client, uint64_t length)
{
    return (length + client->payload_bytes - 1) / client->payload_bytes * BH_UNIT_BYTES;
}

static uint64_t limit_of(const struct bh_client *client, enum bh_quota_kind resource)
{
    return resource == BH_BYTES ? client->usage.quota_bytes : client->usage.quota_inodes;
}

static uint64_t unsettled(const struct bh_quota_grant *grant)
{
    return grant->buffered + grant->claimed;
}

bool bh_quota_has_room(const struct bh_client *client, enum bh_quota_kind resource, uint64_t amount)
{
    uint64_t limit = limit_of(client, resource);
    uint64_t used =
        resource == BH_BYTES ? client->usage.quota_used_bytes : client->usage.quota_used_inodes;
    return !limit || amount <= limit - MIN(limit, used + unsettled(&client->grants[resource]));
}

/* The request that takes the place of the last grant, of which only the claims remain. */
static Bh__Reserve renounce(struct bh_quota_grant *grant, enum bh_quota_kind resource)
{
    Bh__Reserve reserve = BH__RESERVE__INIT;
    reserve.kind =
        resource == BH_BYTES ? BH__RESERVE__KIND__BYTE_QUOTA : BH__RESERVE__KIND__INODE_QUOTA;
    reserve.held = unsettled(grant);
    grant->left = (int64_t)grant->claimed;
    grant->spent = 0;
    grant->until_ms = bh_now_ms() + BH_QUOTA_GRANT_MS;
    return reserve;
}

struct request {
    struct bh_call call;
    const struct bh_client *client;
    struct bh_quota_grant *grant;
    Bh__Reserve body;
};

static int take_grant(struct bh_client *client, struct bh_call *call, const Bh__Reply *reply)
{
    struct request *request = (struct request *)call;
    if (!reply->range || reply->range->count > INT32_MAX)
        return -EIO;
    bh_session_take_usage(client, reply->usage);
    request->grant->left += (int64_t)reply->range->count;
    request->grant->until_ms = bh_now_ms() + BH_QUOTA_GRANT_MS;
    return reply->range->count ? 0 : reply->range->first ? -EAGAIN : -EDQUOT;
}

static bool lease_is_over(const struct bh_call *call)
{
    return !bh_live(((const struct request *)call)->client);
}

static int ask(struct bh_client *client, struct bh_caller *caller, enum bh_quota_kind resource,
               uint64_t least, bool paged)
{
    struct bh_quota_grant *grant = &client->grants[resource];
    uint64_t wanted =
        MAX(4 * grant->spent, resource == BH_BYTES ? WANTED_MIN_BYTES : WANTED_MIN_INODES);
    struct request request = {BH_CALL(RESERVE, reserve, &request.body), client, grant,
                              renounce(grant, resource)};
    request.body.least = least;
    request.body.wanted = wanted;
    request.call.on_reply = take_grant;
    request.call.is_moot = paged ? lease_is_over : NULL;
    grant->asking = grant->owing = true;
    int rc = bh_call_run(client, caller, &request.call);
    grant->asking = false;
    bh_wake_all(client);
    bh_wake_keeper(client);
    return rc == -ESHUTDOWN || rc == -ECANCELED ? 0 : rc;
}

static bool is_granted(const struct bh_client *client, enum bh_quota_kind resource, uint64_t amount)
{
    const struct bh_quota_grant *grant = &client->grants[resource];
    return !limit_of(client, resource) ||
           (grant->left >= (int64_t)(grant->claimed + amount) && bh_now_ms() < grant->until_ms);
}

/* Refusals that follow each other share one wait, so that a program at its quota fails quickly. */
static bool has_waited_enough(struct bh_quota_grant *grant)
{
    uint64_t now_ms = bh_now_ms();
    if (!grant->first_refusal_ms || now_ms > grant->last_refusal_ms + PATIENCE_MS)
        grant->first_refusal_ms = now_ms;
    grant->last_refusal_ms = now_ms;
    return now_ms > grant->first_refusal_ms + PATIENCE_MS;
}

/* One step towards a grant. `committed` starts as false. */
static int seek_grant(struct bh_client *client, struct bh_caller *caller,
                      enum bh_quota_kind resource, uint64_t amount, bool paged, bool *committed)
{
    struct bh_quota_grant *grant = &client->grants[resource];
    if (grant->asking)
        return bh_wait(client, caller);
    int rc = ask(client, caller, resource, amount, paged);
    if (rc == 0)
        grant->first_refusal_ms = 0;
    if (rc != -EAGAIN && rc != -EDQUOT)
        return rc;
    /* Buffered overwrites and removals may make room. */
    if (!*committed && client->journal.changes.length) {
        *committed = true;
        return bh_journal_commit(client, caller, client->journal.last_number);
    }
    return rc == -EDQUOT || has_waited_enough(grant) ? -EDQUOT : bh_pause(client, caller, RETRY_MS);
}

int bh_quota_claim(struct bh_client *client, struct bh_caller *caller, enum bh_quota_kind resource,
                   uint64_t amount, bool paged)
{
    struct bh_quota_grant *grant = &client->grants[resource];
    bool committed = false;
    int rc = 0;
    while (rc == 0 && amount) {
        bool crowded = unsettled(grant) + amount > bh_quota_held_max(resource);
        if (!crowded && is_granted(client, resource, amount))
            break;
        if (paged && !bh_live(client)) {
            /* It cannot wait. The MDS takes this much with no grant: see bh_allowance_show. */
            bool fits = !crowded || !limit_of(client, resource);
            rc = fits && bh_quota_has_room(client, resource, amount) ? 0 : -EDQUOT;
            break;
        }
        if (crowded)
            bh_journal_hurry(client, client->journal.last_number);
        rc = crowded ? bh_wait(client, caller)
                     : seek_grant(client, caller, resource, amount, paged, &committed);
    }
    if (rc == 0)
        grant->claimed += amount;
    return rc;
}

void bh_quota_prolong(struct bh_client *client, enum bh_quota_kind resource, uint64_t amount)
{
    client->grants[resource].claimed += amount;
}

void bh_quota_unclaim(struct bh_client *client, enum bh_quota_kind resource, uint64_t amount)
{
    client->grants[resource].claimed -= amount;
}

void bh_quota_spend(struct bh_client *client, enum bh_quota_kind resource, uint64_t amount)
{
    struct bh_quota_grant *grant = &client->grants[resource];
    grant->left -= (int64_t)amount;
    grant->spent += amount;
    grant->buffered += amount;
}

void bh_quota_retire(struct bh_client *client, enum bh_quota_kind resource, uint64_t amount)
{
    client->grants[resource].buffered -= amount;
}

void bh_quota_expect_room(struct bh_client *client)
{
    for (enum bh_quota_kind resource = 0; resource < BH_QUOTA_KINDS; resource++)
        client->grants[resource].first_refusal_ms = 0;
}

uint64_t bh_quota_held(const struct bh_client *client, enum bh_quota_kind resource)
{
    const struct bh_quota_grant *grant = &client->grants[resource];
    return grant->owing ? grant->buffered + (uint64_t)MAX(grant->left, (int64_t)grant->claimed) : 0;
}

void bh_quota_void(struct bh_client *client)
{
    for (enum bh_quota_kind resource = 0; resource < BH_QUOTA_KINDS; resource++)
        client->grants[resource].left = 0;
}

uint64_t bh_quota_tick(struct bh_client *client, uint64_t now_ms)
{
    uint64_t next_ms = UINT64_MAX;
    for (enum bh_quota_kind resource = 0; resource < BH_QUOTA_KINDS; resource++) {
        struct bh_quota_grant *grant = &client->grants[resource];
        if (!grant->owing || grant->asking || !client->session.channel)
            continue;
        if (now_ms >= grant->until_ms) {
            Bh__Reserve reserve = renounce(grant, resource);
            struct bh_call notice = BH_CALL(RESERVE, reserve, &reserve);
            bh_send(client, &notice.request);
            grant->owing = reserve.held > 0;
        }
        next_ms = grant->owing ? MIN(next_ms, grant->until_ms) : next_ms;
    }
    return next_ms;
}
