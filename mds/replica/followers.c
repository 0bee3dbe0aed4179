/* How a primary brings each other member to its own log. */
#include "mds/replica/internal.h"

#define WINDOW_BYTES (4U << 20)

struct bh_follower *bh_follower_find(struct bh_replica *replica, uint64_t id)
{
    for (uint32_t i = 0; replica->lead.epoch && i < replica->lead.follower_count; i++) {
        if (replica->lead.followers[i].id == id)
            return &replica->lead.followers[i];
    }
    return NULL;
}

static bool may_be_in_sync(const struct bh_replica *replica, uint64_t id)
{
    return bh_members_have(&replica->roster.in_sync, id) ||
           bh_members_have(&replica->lead.doubt, id);
}

static void add_followers(struct bh_replica *replica, const struct bh_members *members)
{
    struct bh_lead *lead = &replica->lead;
    for (uint32_t i = 0; i < members->count; i++) {
        uint64_t id = members->ids[i];
        if (id != replica->self && !bh_follower_find(replica, id))
            lead->followers[lead->follower_count++] = (struct bh_follower){
                .id = id, .sent_serial = lead->serial, .acked_serial = lead->serial};
    }
}

/* The doubt includes the set whenever it is not empty, so the two lists always fit. */
void bh_followers_update(struct bh_replica *replica)
{
    struct bh_lead *lead = &replica->lead;
    for (uint32_t i = lead->follower_count; i > 0; i--) {
        uint64_t id = lead->followers[i - 1].id;
        if (!may_be_in_sync(replica, id) && !bh_members_have(&replica->wanted, id))
            lead->followers[i - 1] = lead->followers[--lead->follower_count];
    }
    add_followers(replica, &replica->roster.in_sync);
    add_followers(replica, &replica->wanted);
}

bool bh_follower_required(const struct bh_replica *replica, const struct bh_follower *follower)
{
    return follower->joining || may_be_in_sync(replica, follower->id);
}

bool bh_follower_matched(const struct bh_replica *replica, const struct bh_follower *follower)
{
    return follower->heard && follower->has_copy && !follower->copying &&
           bh_tail_has(&replica->tail, follower->position);
}

/* What it has beyond our log was never released, but taking that is cheaper than a copy. */
static bool is_ahead(const struct bh_replica *replica, const struct bh_follower *follower)
{
    return !replica->lead.settled && follower->heard && follower->has_copy &&
           !follower->cannot_supply && bh_members_have(&replica->roster.in_sync, follower->id) &&
           follower->position.index > bh_tail_last(&replica->tail).index;
}

bool bh_follower_astray(const struct bh_replica *replica, const struct bh_follower *follower)
{
    return follower->heard && !bh_follower_matched(replica, follower) &&
           !is_ahead(replica, follower);
}

static bool owes_answer(const struct bh_follower *follower)
{
    return follower->acked_serial < follower->sent_serial;
}

bool bh_follower_responsive(const struct bh_replica *replica, const struct bh_follower *follower,
                            uint64_t now_ms)
{
    return bh_replica_alive(replica, follower->id) &&
           (!owes_answer(follower) ||
            now_ms < follower->quiet_since_ms + replica->tuning.patience_ms);
}

void bh_follower_receive(struct bh_replica *replica, struct bh_follower *follower,
                         const struct bh_replica_message *message, uint64_t now_ms)
{
    follower->probe_wanted |= !message->serial;
    if (message->serial <= follower->acked_serial || message->serial > follower->sent_serial)
        return;
    follower->acked_serial = message->serial;
    follower->acked_stamp_ms = message->stamp_ms;
    follower->quiet_since_ms = now_ms;
    if (message->kind == BH_REPLICA_SUPPLY) {
        if (!is_ahead(replica, follower) ||
            !bh_position_same(message->position, bh_tail_last(&replica->tail)))
            return;
        if (message->entry)
            bh_replica_extend(replica, message->entry_epoch, message->entry);
        else
            follower->cannot_supply = true;
        return;
    }
    bool was_matched = bh_follower_matched(replica, follower);
    follower->heard = true;
    follower->has_copy = message->has_copy;
    follower->position = message->position;
    if (!was_matched || (message->gap && message->serial > follower->rewound_serial)) {
        follower->sent_index = message->position.index;
        follower->rewound_serial = follower->sent_serial;
    }
    follower->sent_index = MAX(follower->sent_index, message->position.index);
}

static void send_to(struct bh_replica *replica, struct bh_follower *follower,
                    struct bh_replica_message message, uint64_t now_ms)
{
    if (!owes_answer(follower))
        follower->quiet_since_ms = now_ms;
    message.epoch = replica->lead.epoch;
    message.serial = follower->sent_serial = ++replica->lead.serial;
    message.stamp_ms = follower->sent_ms = now_ms;
    message.released_index = replica->released_index;
    message.roster = replica->roster;
    follower->told_change = replica->roster.change;
    follower->probe_wanted = false;
    replica->io->send(replica->context, follower->id, &message);
}

static void send_entries(struct bh_replica *replica, struct bh_follower *follower, uint64_t now_ms)
{
    const struct bh_tail *tail = &replica->tail;
    uint64_t limit_bytes = bh_tail_bytes_through(tail, follower->position.index) + WINDOW_BYTES;
    const struct bh_tail_entry *entry;
    while ((entry = bh_tail_after(tail, follower->sent_index)) &&
           bh_tail_bytes_through(tail, follower->sent_index) < limit_bytes) {
        struct bh_replica_message message = {
            .kind = BH_REPLICA_APPEND,
            .position = bh_tail_position(tail, follower->sent_index++),
            .entry = entry->payload,
            .entry_epoch = entry->epoch,
        };
        send_to(replica, follower, message, now_ms);
    }
}

/* A second copy to one member would end the first, whose end would let a third end the second. */
static bool may_copy(const struct bh_replica *replica, const struct bh_follower *follower,
                     uint64_t now_ms)
{
    return !bh_follower_required(replica, follower) && now_ms >= follower->next_copy_ms &&
           !bh_members_have(&replica->copying, follower->id) &&
           replica->copying.count < BH_MEMBERS_MAX;
}

static void start_copy(struct bh_replica *replica, struct bh_follower *follower)
{
    /* The last entry may not be in the databases yet. */
    follower->copy_index = MAX(bh_tail_last(&replica->tail).index, 1) - 1;
    follower->copying = true;
    bh_members_add(&replica->copying, follower->id);
    replica->io->copy(
        replica->context, follower->id,
        &(struct bh_replica_offer){replica->lead.epoch, follower->has_copy, follower->position});
}

bool bh_follower_feed(struct bh_replica *replica, struct bh_follower *follower, uint64_t now_ms)
{
    if (!bh_replica_alive(replica, follower->id)) {
        /* It may come back with another log. */
        follower->heard &= bh_follower_required(replica, follower);
        return false;
    }
    if (follower->copying)
        return false;
    bool matched = bh_follower_matched(replica, follower);
    bool astray = bh_follower_astray(replica, follower);
    if (matched)
        send_entries(replica, follower, now_ms);

    /* A probe also tells it the roster, which it must know to accept a copy or to take over. */
    bool told = follower->told_change == replica->roster.change;
    bool lease_wanted = follower->acked_stamp_ms + BH_READ_LEASE_MS / 2 <= replica->lead.wanted_ms;
    bool news_wanted = !follower->heard || !told || follower->probe_wanted ||
                       is_ahead(replica, follower) || lease_wanted;
    bool copy_due = astray && may_copy(replica, follower, now_ms);
    bool recent = now_ms < follower->sent_ms + BH_RETRY_MS;
    if (copy_due && !owes_answer(follower) && told) {
        start_copy(replica, follower);
    } else if (owes_answer(follower) ? !recent : news_wanted) {
        uint64_t index = matched ? follower->sent_index : bh_tail_last(&replica->tail).index;
        struct bh_replica_message message = {
            .kind = is_ahead(replica, follower) ? BH_REPLICA_PULL : BH_REPLICA_APPEND,
            .position = bh_tail_position(&replica->tail, index),
        };
        send_to(replica, follower, message, now_ms);
    }
    return owes_answer(follower) || astray;
}
