/* Events, a backup's duties, and promotion. */
#include "mds/replica/internal.h"

#include "common/error.h"

#define TICK_MS 25
#define IDLE_TRIM_MS 60000
#define TAIL_MAX_BYTES (256U << 20)
#define SELF_PROMOTION_MS 2000
#define HEAD_START_MS 200
#define NEW_PRIMARY_MS 400

struct bh_replica *bh_replica_new(uint64_t self, const struct bh_replica_io *io, void *context,
                                  struct bh_replica_tuning tuning, uint64_t now_ms)
{
    struct bh_replica *replica = g_new0(struct bh_replica, 1);
    replica->self = self;
    replica->io = io;
    replica->context = context;
    replica->tuning = tuning;
    replica->acked_ms = now_ms; /* an earlier process may have given a lease just now */
    replica->next_take_over_ms = now_ms + SELF_PROMOTION_MS;
    bh_tail_init(&replica->tail, (struct bh_position){0});
    return replica;
}

void bh_replica_free(struct bh_replica *replica)
{
    bh_tail_destroy(&replica->tail);
    g_free(replica);
}

void bh_replica_opened(struct bh_replica *replica, uint64_t promised, struct bh_tail *tail)
{
    bh_assert(!replica->lead.epoch && !replica->served_epoch);
    bh_tail_destroy(&replica->tail);
    replica->tail = *tail;
    replica->released_index = 0;
    replica->promised = MAX(replica->promised, promised);
    replica->has_copy = true;
}

void bh_replica_stop_serving(struct bh_replica *replica)
{
    replica->lead.lease_until_ms = 0;
    if (replica->served_epoch && !replica->stopping) {
        replica->stopping = true;
        replica->io->stop(replica->context);
    }
}

static void resign(struct bh_replica *replica)
{
    replica->lead.epoch = 0;
    bh_replica_stop_serving(replica);
}

void bh_replica_lost(struct bh_replica *replica)
{
    replica->has_copy = false;
    replica->next_take_over_ms = 0;
    resign(replica);
}

static void see_epoch(struct bh_replica *replica, uint64_t epoch)
{
    replica->seen_epoch = MAX(replica->seen_epoch, epoch);
    if (replica->lead.epoch && epoch > replica->lead.epoch)
        resign(replica);
}

void bh_replica_observe(struct bh_replica *replica, const struct bh_roster *roster)
{
    if (!bh_roster_valid(roster) || !bh_roster_newer(roster, &replica->roster))
        return;
    replica->roster = *roster;
    replica->lead.doubt.count = 0; /* no swap from the old value can succeed any more */
    replica->next_swap_ms = 0;
    see_epoch(replica, roster->epoch);
}

bool bh_replica_may_swap(const struct bh_replica *replica, uint64_t now_ms)
{
    return !replica->swapping && now_ms >= replica->next_swap_ms;
}

void bh_replica_swap(struct bh_replica *replica, const struct bh_roster *proposed)
{
    replica->swapping = true;
    replica->next_swap_ms = UINT64_MAX;
    replica->io->swap(replica->context, &replica->roster, proposed);
}

void bh_replica_swapped(struct bh_replica *replica, uint64_t now_ms)
{
    replica->swapping = false;
    if (replica->next_swap_ms)
        replica->next_swap_ms = now_ms + 2 * BH_RETRY_MS;
}

void bh_replica_wish(struct bh_replica *replica, const struct bh_members *members, uint64_t primary)
{
    replica->wanted = *members;
    replica->wanted_primary = primary;
}

bool bh_replica_alive(const struct bh_replica *replica, uint64_t member)
{
    return member == replica->self || replica->io->alive(replica->context, member);
}

static bool promise(struct bh_replica *replica, uint64_t epoch)
{
    if (epoch > replica->promised && replica->has_copy &&
        replica->io->promise(replica->context, epoch) < 0)
        bh_replica_lost(replica);
    replica->promised = MAX(replica->promised, epoch);
    return replica->has_copy;
}

bool bh_replica_extend(struct bh_replica *replica, uint64_t epoch, GBytes *entry)
{
    bh_assert(replica->has_copy && !replica->served_epoch);
    if (replica->io->append(replica->context, epoch, entry) < 0)
        bh_replica_lost(replica);
    else
        bh_tail_add(&replica->tail, epoch, entry);
    return replica->has_copy;
}

static void answer_primary(struct bh_replica *replica, uint64_t from,
                           const struct bh_replica_message *message, uint64_t now_ms)
{
    struct bh_replica_message answer = {
        .kind = BH_REPLICA_ACK, .serial = message->serial, .stamp_ms = message->stamp_ms};
    struct bh_tail *tail = &replica->tail;
    replica->acked_ms = now_ms;
    if (promise(replica, message->epoch) && message->kind == BH_REPLICA_APPEND) {
        if (message->entry && bh_position_same(message->position, bh_tail_last(tail)))
            bh_replica_extend(replica, message->entry_epoch, message->entry);
        replica->released_index = MAX(replica->released_index, message->released_index);
    }
    answer.epoch = replica->promised;
    answer.has_copy = replica->has_copy;
    answer.position = bh_tail_last(tail);
    answer.gap = answer.position.index < message->position.index;
    if (replica->has_copy && message->kind == BH_REPLICA_PULL) {
        const struct bh_tail_entry *next = bh_tail_has(tail, message->position)
                                               ? bh_tail_after(tail, message->position.index)
                                               : NULL;
        answer.kind = BH_REPLICA_SUPPLY;
        answer.position = message->position;
        answer.entry = next ? next->payload : NULL;
        answer.entry_epoch = next ? next->epoch : 0;
    }
    replica->io->send(replica->context, from, &answer);
}

void bh_replica_receive(struct bh_replica *replica, uint64_t from,
                        const struct bh_replica_message *message, uint64_t now_ms)
{
    bh_replica_observe(replica, &message->roster);
    see_epoch(replica, message->epoch);
    struct bh_follower *follower = bh_follower_find(replica, from);
    uint64_t newest = MAX(replica->promised, replica->roster.epoch);
    switch (message->kind) {
    case BH_REPLICA_APPEND:
    case BH_REPLICA_PULL:
        /* Until its own server has stopped the log may grow, so it can promise nothing. */
        if (message->epoch < newest)
            replica->io->send(replica->context, from,
                              &(struct bh_replica_message){.kind = BH_REPLICA_ACK,
                                                           .epoch = newest,
                                                           .roster = replica->roster});
        else if (!replica->served_epoch && !replica->lead.epoch)
            answer_primary(replica, from, message, now_ms);
        break;
    case BH_REPLICA_ACK:
    case BH_REPLICA_SUPPLY:
        if (follower && message->epoch == replica->lead.epoch)
            bh_follower_receive(replica, follower, message, now_ms);
        break;
    case BH_REPLICA_TAKE_OVER:
        replica->asked_epoch = message->epoch;
        replica->asked_until_ms = now_ms + BH_TAKE_OVER_MS;
        break;
    }
}

void bh_replica_copied(struct bh_replica *replica, uint64_t to, uint64_t now_ms)
{
    bh_members_remove(&replica->copying, to);
    struct bh_follower *follower = bh_follower_find(replica, to);
    if (follower && follower->copying) {
        follower->copying = follower->heard = false;
        follower->acked_serial = follower->sent_serial; /* answers on their way are out of date */
        follower->next_copy_ms = now_ms + 10 * BH_RETRY_MS;
    }
}

bool bh_replica_accepts(const struct bh_replica *replica, const struct bh_replica_offer *offer)
{
    /* A copy may lack released entries, which no member of the set may. */
    if (!replica->roster.epoch || bh_members_have(&replica->roster.in_sync, replica->self) ||
        replica->served_epoch || offer->epoch < MAX(replica->promised, replica->seen_epoch))
        return false;
    /* The tail outlives a lost store, and so tells one loss from the next. */
    return offer->has_copy == replica->has_copy &&
           bh_position_same(offer->position, bh_tail_last(&replica->tail));
}

bool bh_replica_fence(struct bh_replica *replica, uint64_t epoch)
{
    see_epoch(replica, epoch);
    if (replica->served_epoch || replica->lead.epoch)
        return false;
    promise(replica, epoch);
    return true;
}

void bh_replica_written(struct bh_replica *replica, GBytes *entry)
{
    bh_assert(replica->served_epoch);
    bh_tail_add(&replica->tail, replica->served_epoch, entry);
}

void bh_replica_want(struct bh_replica *replica, uint64_t decided_ms)
{
    replica->lead.wanted_ms = MAX(replica->lead.wanted_ms, decided_ms);
}

void bh_replica_stopped(struct bh_replica *replica)
{
    replica->served_epoch = 0;
    replica->stopping = false;
    replica->lead.lease_until_ms = 0;
}

void bh_replica_hand_over(struct bh_replica *replica, uint64_t member, uint64_t now_ms)
{
    if (now_ms < replica->next_take_over_ms)
        return;
    replica->next_take_over_ms = now_ms + BH_TAKE_OVER_MS;
    const struct bh_members *in_sync = &replica->roster.in_sync;
    struct bh_replica_message request = {
        .kind = BH_REPLICA_TAKE_OVER, .epoch = replica->roster.epoch, .roster = replica->roster};
    for (uint32_t i = 0; i < in_sync->count; i++) {
        uint64_t id = in_sync->ids[i];
        if (id != replica->self && (!member || id == member) && bh_replica_alive(replica, id))
            replica->io->send(replica->context, id, &request);
    }
}

static bool any_other_alive(const struct bh_replica *replica, const struct bh_members *members)
{
    for (uint32_t i = 0; i < members->count; i++) {
        if (members->ids[i] != replica->self && bh_replica_alive(replica, members->ids[i]))
            return true;
    }
    return false;
}

/* An idle primary asks nothing, and would go on counting a copy that is lost. */
static bool plead(struct bh_replica *replica, uint64_t now_ms)
{
    const struct bh_roster *roster = &replica->roster;
    if (!bh_replica_alive(replica, roster->primary))
        return false;
    if (now_ms >= replica->next_plea_ms) {
        replica->next_plea_ms = now_ms + BH_TAKE_OVER_MS;
        replica->io->send(replica->context, roster->primary,
                          &(struct bh_replica_message){
                              .kind = BH_REPLICA_ACK, .epoch = roster->epoch, .roster = *roster});
    }
    return true;
}

/* For a member that takes the primary for dead. */
static bool holds_back(struct bh_replica *replica, uint64_t now_ms)
{
    if (now_ms > replica->stood_ms + BH_TAKE_OVER_MS)
        replica->stood_ms = now_ms;
    /* Two members that cannot hear each other would take turns, unless one can drop the other. */
    if (now_ms < replica->dated_ms + NEW_PRIMARY_MS)
        return true;
    /* The member that ought to lead gets a head start, which spares a second handover. */
    return replica->wanted_primary != replica->self &&
           bh_members_have(&replica->roster.in_sync, replica->wanted_primary) &&
           now_ms < replica->stood_ms + HEAD_START_MS;
}

/* Returns whether it waits for anything. */
static bool seek_promotion(struct bh_replica *replica, uint64_t now_ms)
{
    const struct bh_roster *roster = &replica->roster;
    if (!bh_members_have(&roster->in_sync, replica->self) ||
        MAX(replica->promised, replica->seen_epoch) > roster->epoch)
        return false;
    bool named = roster->primary == replica->self;
    /* A crash may have cost it entries that others have, so an epoch is led only once. */
    if (named && replica->promised < roster->epoch && promise(replica, roster->epoch)) {
        replica->lead = (struct bh_lead){.epoch = roster->epoch};
        replica->released_index = MIN(replica->released_index, bh_tail_last(&replica->tail).index);
        return true;
    }
    if (named)
        bh_replica_hand_over(replica, 0, now_ms);
    bool asked = replica->asked_epoch == roster->epoch && now_ms < replica->asked_until_ms;
    if (!replica->has_copy)
        return named || plead(replica, now_ms);
    if (!named && !asked && bh_replica_alive(replica, roster->primary))
        return false;
    /* One that hears nobody is probably the one cut off, and would only unseat a good primary. */
    if (!any_other_alive(replica, &roster->in_sync) && !any_other_alive(replica, &replica->wanted))
        return false;
    if ((named || asked || !holds_back(replica, now_ms)) && bh_replica_may_swap(replica, now_ms))
        bh_replica_swap(replica, &(struct bh_roster){.epoch = roster->epoch + 1,
                                                     .primary = replica->self,
                                                     .in_sync = roster->in_sync});
    return true;
}

/* Returns when the tail should be looked at again. */
static uint64_t trim_tail(struct bh_replica *replica, uint64_t now_ms)
{
    struct bh_tail *tail = &replica->tail;
    if (bh_tail_last(tail).index != replica->trimmed_index) {
        replica->trimmed_index = bh_tail_last(tail).index;
        replica->grown_ms = now_ms;
    }
    uint64_t through_index = replica->released_index;
    for (uint32_t i = 0; replica->lead.epoch && i < replica->lead.follower_count; i++) {
        const struct bh_follower *follower = &replica->lead.followers[i];
        if (!bh_follower_responsive(replica, follower, now_ms))
            continue;
        if (bh_follower_matched(replica, follower))
            through_index = MIN(through_index, follower->position.index);
        else if (follower->copying || now_ms < follower->next_copy_ms)
            through_index = MIN(through_index, follower->copy_index);
    }
    bool idle = now_ms >= replica->grown_ms + IDLE_TRIM_MS;
    bh_tail_trim(tail, through_index, idle ? 0 : replica->tuning.keep_bytes);
    bh_tail_trim(tail, UINT64_MAX, TAIL_MAX_BYTES);
    return idle ? UINT64_MAX : replica->grown_ms + IDLE_TRIM_MS;
}

uint64_t bh_replica_step(struct bh_replica *replica, uint64_t now_ms)
{
    if (replica->dated_epoch != replica->roster.epoch) {
        replica->dated_epoch = replica->roster.epoch;
        replica->dated_ms = now_ms;
    }
    bool waits = false;
    if (!replica->lead.epoch && !replica->served_epoch)
        waits = seek_promotion(replica, now_ms);
    if (replica->lead.epoch)
        waits = bh_primary_step(replica, now_ms);
    uint64_t trim_ms = trim_tail(replica, now_ms);
    return waits ? now_ms + TICK_MS : trim_ms;
}

struct bh_release bh_replica_release(const struct bh_replica *replica)
{
    return (struct bh_release){replica->released_index, replica->lead.lease_until_ms};
}

struct bh_replica_state bh_replica_state(const struct bh_replica *replica)
{
    return (struct bh_replica_state){.has_copy = replica->has_copy,
                                     .leading = replica->lead.epoch != 0,
                                     .serving = replica->served_epoch != 0,
                                     .promised = replica->promised,
                                     .last = bh_tail_last(&replica->tail),
                                     .roster = replica->roster,
                                     .acked_ms = replica->acked_ms};
}
