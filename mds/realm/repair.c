#include "mds/realm/repair.h"

#include "common/error.h"
#include "proto/wire.h"

#include <glib.h>

/* A target with less cannot be sure to take one more shard. */
#define FULL_BELOW_BYTES ((uint64_t)BH_SHARD_MAX_UNITS * BH_UNIT_BYTES)

struct member {
    const struct bh_repair_target *target;
    uint32_t slots;
    uint32_t rebuilds;
    uint64_t room_bytes; /* once its rebuilds are done */
};

struct planner {
    const struct bh_repair_set *set;
    uint32_t width;
    uint64_t epoch;
    bool rehearsal;
    struct member *members;
    GHashTable *by_id;
    struct member **holders; /* for each slot */
    uint64_t *shares;        /* for each group, a guess at the bytes in one of its slots */
    struct bh_repair_outcome outcome;
};

/* One slot, and the rest of its group. */
struct place {
    size_t group;
    uint32_t index;
    struct bh_repair_slot *slots;
    struct member **holders;
};

enum bh_repair_health bh_repair_judge(const struct bh_repair_facts *facts)
{
    if (facts->given_up)
        return BH_REPAIR_GIVEN_UP;
    if (facts->node_up && !facts->broken)
        return BH_REPAIR_UP;
    if (facts->maintenance)
        return BH_REPAIR_AWAY;
    bool gone = facts->broken || facts->leaving || facts->down_ms >= facts->grace_ms;
    return gone ? BH_REPAIR_GONE : BH_REPAIR_AWAY;
}

bool bh_repair_finish(struct bh_repair_slot *slot, uint64_t target, uint64_t epoch)
{
    if (!slot->epoch || slot->epoch != epoch || slot->target != target)
        return false;
    slot->epoch = slot->former = 0;
    return true;
}

static struct member *member_of(const struct planner *planner, uint64_t id)
{
    struct member *member = g_hash_table_lookup(planner->by_id, &id);
    bh_assert(member);
    return member;
}

static struct place place_at(const struct planner *planner, size_t group, uint32_t index)
{
    size_t first = group * planner->width;
    return (struct place){group, index, &planner->set->slots[first], &planner->holders[first]};
}

static bool is_up(const struct member *member)
{
    bh_assert(member);
    return member->target->health == BH_REPAIR_UP;
}

static bool is_full(const struct member *member)
{
    return member->target->free_bytes < FULL_BELOW_BYTES;
}

static uint32_t count_missing(const struct planner *planner, struct place place)
{
    uint32_t count = 0;
    for (uint32_t i = 0; i < planner->width; i++)
        count += place.slots[i].epoch || !is_up(place.holders[i]);
    return count;
}

/* Nobody counts bytes by group, so take the mean of what its whole targets hold for each slot. */
static uint64_t guess_share(const struct planner *planner, struct place place)
{
    uint64_t sum = 0;
    uint32_t count = 0;
    for (uint32_t i = 0; i < planner->width; i++) {
        const struct member *holder = place.holders[i];
        if (place.slots[i].epoch || !is_up(holder))
            continue;
        sum += MIN(holder->target->used_bytes / holder->slots, UINT64_MAX / BH_STRIPE_MAX_SHARDS);
        count++;
    }
    return count ? sum / count : 0;
}

static void charge(struct member *member, uint64_t bytes)
{
    bh_assert(member);
    member->rebuilds++;
    member->room_bytes -= MIN(member->room_bytes, bytes);
}

static void survey(struct planner *planner)
{
    const struct bh_repair_set *set = planner->set;
    size_t slot_count = set->group_count * planner->width;
    planner->members = g_new0(struct member, set->target_count + 1);
    planner->by_id = g_hash_table_new(g_int64_hash, g_int64_equal);
    planner->holders = g_new0(struct member *, slot_count + 1);
    planner->shares = g_new0(uint64_t, set->group_count + 1);
    for (size_t i = 0; i < set->target_count; i++) {
        planner->members[i] = (struct member){&set->targets[i], 0, 0, set->targets[i].free_bytes};
        g_hash_table_insert(planner->by_id, (void *)&set->targets[i].id, &planner->members[i]);
    }
    for (size_t i = 0; i < slot_count; i++) {
        planner->holders[i] = member_of(planner, set->slots[i].target);
        planner->holders[i]->slots++;
    }
    for (size_t group = 0; group < set->group_count; group++) {
        struct place place = place_at(planner, group, 0);
        planner->shares[group] = guess_share(planner, place);
        for (uint32_t i = 0; i < planner->width; i++) {
            if (place.slots[i].epoch)
                charge(place.holders[i], planner->shares[group]);
        }
    }
}

static bool shares_domain(const struct planner *planner, struct place place, uint64_t domain)
{
    for (uint32_t i = 0; i < planner->width; i++) {
        if (i != place.index && place.holders[i]->target->domain == domain)
            return true;
    }
    return false;
}

/* Labels can change under a group. Unless `strict`, a move need only leave it no worse. */
static bool fits(const struct planner *planner, struct place place, const struct member *member,
                 bool strict)
{
    const struct bh_repair_target *target = member->target;
    const struct member *holder = place.holders[place.index];
    if (member == holder || !is_up(member) || target->closed)
        return false;
    for (uint32_t i = 0; i < planner->width; i++) {
        if (i != place.index &&
            (place.holders[i]->target->node == target->node || place.slots[i].former == target->id))
            return false;
    }
    return !shares_domain(planner, place, target->domain) ||
           (!strict && target->domain == holder->target->domain);
}

static bool is_busy(const struct planner *planner, const struct member *member)
{
    return !planner->rehearsal && member->rebuilds >= planner->set->max_rebuilds;
}

static void assign(struct planner *planner, struct place place, struct member *newcomer)
{
    struct bh_repair_slot *slot = &place.slots[place.index];
    if (slot->epoch)
        place.holders[place.index]->rebuilds--;
    else
        slot->former = slot->target;
    slot->target = newcomer->target->id;
    slot->epoch = planner->set->fences[place.group] = planner->epoch;
    place.holders[place.index] = newcomer;
    charge(newcomer, slot->former == slot->target ? 0 : planner->shares[place.group]);
    planner->outcome.moved++;
}

/* Rebuilds go to all targets that fit, in proportion to their room. */
static double appeal(const struct member *member)
{
    return ((double)member->room_bytes + 1) / (member->rebuilds + 1);
}

/* The size is a guess, and part of a rebuild beats none, so a dead slot does not insist on room. */
static enum bh_repair_obstacle move(struct planner *planner, struct place place, bool strict)
{
    bool insist = is_up(place.holders[place.index]) || planner->rehearsal;
    struct member *best[2] = {NULL, NULL}; /* without room, and with */
    bool seen[2] = {false, false};
    bool any = false;
    for (size_t i = 0; i < planner->set->target_count; i++) {
        struct member *member = &planner->members[i];
        if (member->target->leaving || !fits(planner, place, member, strict))
            continue;
        any = true;
        bool roomy = member->room_bytes >= planner->shares[place.group];
        if (is_full(member) || (insist && !roomy))
            continue;
        seen[roomy] = true;
        if (!is_busy(planner, member) && (!best[roomy] || appeal(member) > appeal(best[roomy])))
            best[roomy] = member;
    }
    struct member *newcomer = best[seen[true]];
    if (newcomer) {
        assign(planner, place, newcomer);
        return BH_REPAIR_NO_OBSTACLE;
    }
    if (seen[false] || seen[true])
        return BH_REPAIR_BUSY;
    return any ? BH_REPAIR_NO_ROOM : BH_REPAIR_NO_DOMAIN;
}

/*
 * Taking out a live target costs the group a shard of each chunk for a while. A whole slot waits
 * until no other is missing. A newcomer holds only some chunks, and waits until the others are up.
 */
static bool may_displace(const struct planner *planner, struct place place)
{
    uint32_t missing = count_missing(planner, place);
    if (!place.slots[place.index].epoch)
        return missing == 0;
    for (uint32_t i = 0; i < planner->width; i++) {
        const struct bh_repair_slot *slot = &place.slots[i];
        if (i != place.index && (!is_up(place.holders[i]) || slot->former == slot->target))
            return false;
    }
    return missing <= planner->set->parity_shards;
}

/* A former holder that is back has only to catch up on what was written meanwhile. */
static bool give_back(struct planner *planner, struct place place, bool even_if_leaving)
{
    const struct bh_repair_slot *slot = &place.slots[place.index];
    if (!slot->epoch)
        return false;
    struct member *former = member_of(planner, slot->former);
    bool live = is_up(place.holders[place.index]);
    if ((former->target->leaving && !even_if_leaving) || is_busy(planner, former) ||
        !fits(planner, place, former, live) ||
        (live && (is_full(former) || !may_displace(planner, place))))
        return false;
    assign(planner, place, former);
    return true;
}

static enum bh_repair_obstacle tend_dead(struct planner *planner, struct place place)
{
    enum bh_repair_health health = place.holders[place.index]->target->health;
    if (health != BH_REPAIR_GIVEN_UP && count_missing(planner, place) > planner->set->parity_shards)
        return health == BH_REPAIR_GONE ? BH_REPAIR_TOO_FEW : BH_REPAIR_NO_OBSTACLE;
    if (give_back(planner, place, false) || health == BH_REPAIR_AWAY)
        return BH_REPAIR_NO_OBSTACLE;
    enum bh_repair_obstacle obstacle = move(planner, place, false);
    if (obstacle > BH_REPAIR_BUSY && give_back(planner, place, true))
        return BH_REPAIR_NO_OBSTACLE;
    return obstacle;
}

static enum bh_repair_obstacle tend_live(struct planner *planner, struct place place)
{
    const struct member *holder = place.holders[place.index];
    bool rebuilding = place.slots[place.index].epoch != 0;
    if (give_back(planner, place, false))
        return BH_REPAIR_NO_OBSTACLE;
    if (holder->target->closed)
        return BH_REPAIR_NO_OBSTACLE;
    if (holder->target->leaving)
        return !rebuilding && may_displace(planner, place) ? move(planner, place, false)
                                                           : BH_REPAIR_PACED;
    bool stuck = rebuilding && is_full(holder);
    bool crowded = !rebuilding && shares_domain(planner, place, holder->target->domain);
    if ((stuck || crowded) && may_displace(planner, place))
        move(planner, place, crowded);
    return BH_REPAIR_NO_OBSTACLE;
}

static void note(struct planner *planner, struct place place, enum bh_repair_obstacle obstacle)
{
    struct bh_repair_outcome *outcome = &planner->outcome;
    outcome->waiting += obstacle != BH_REPAIR_NO_OBSTACLE;
    outcome->busy |= obstacle == BH_REPAIR_BUSY;
    if (obstacle > outcome->obstacle) {
        outcome->obstacle = obstacle;
        outcome->obstacle_target = place.slots[place.index].target;
    }
}

static void tend_group(struct planner *planner, size_t group)
{
    bool crowded = false;
    for (uint32_t i = 0; i < planner->width; i++) {
        struct place place = place_at(planner, group, i);
        if (planner->rehearsal && place.holders[i]->target->leaving)
            note(planner, place, move(planner, place, false));
        else if (!planner->rehearsal)
            note(planner, place,
                 is_up(place.holders[i]) ? tend_live(planner, place) : tend_dead(planner, place));
    }
    for (uint32_t i = 0; i < planner->width; i++) {
        struct place place = place_at(planner, group, i);
        crowded = crowded || shares_domain(planner, place, place.holders[i]->target->domain);
    }
    planner->outcome.crowded_groups += crowded;
}

/* The groups that miss the most get the first turns. */
static struct bh_repair_outcome run(const struct bh_repair_set *set, uint64_t epoch, bool rehearsal)
{
    struct planner planner = {.set = set,
                              .width = set->data_shards + set->parity_shards,
                              .epoch = epoch,
                              .rehearsal = rehearsal};
    survey(&planner);
    g_autofree uint32_t *missing = g_new0(uint32_t, set->group_count + 1);
    for (size_t group = 0; group < set->group_count; group++)
        missing[group] = count_missing(&planner, place_at(&planner, group, 0));
    for (uint32_t level = planner.width + 1; level-- > 0;) {
        for (size_t group = 0; group < set->group_count; group++) {
            if (missing[group] == level)
                tend_group(&planner, group);
        }
    }
    g_free(planner.members);
    g_hash_table_unref(planner.by_id);
    g_free((void *)planner.holders);
    g_free(planner.shares);
    return planner.outcome;
}

struct bh_repair_outcome bh_repair_plan(const struct bh_repair_set *set, uint64_t epoch)
{
    bh_assert(epoch > 0);
    return run(set, epoch, false);
}

struct bh_repair_outcome bh_repair_rehearse(const struct bh_repair_set *set)
{
    size_t slot_count = set->group_count * (set->data_shards + set->parity_shards);
    g_autofree struct bh_repair_slot *slots = g_memdup2(set->slots, slot_count * sizeof(*slots));
    g_autofree uint64_t *fences = g_new0(uint64_t, set->group_count + 1);
    struct bh_repair_set copy = *set;
    copy.slots = slots;
    copy.fences = fences;
    return run(&copy, UINT64_MAX, true);
}
