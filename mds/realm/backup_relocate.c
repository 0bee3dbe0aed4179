/* Correcting a restored map, from where the shards were found. */
#include "mds/realm/backup.h"

#include "mds/realm/audit.h"
#include "proto/wire.h"

struct group {
    const struct bh_realm *realm;
    struct bh_repair_slot *slots;
    uint32_t width;
    uint64_t epoch; /* of any rebuild that it gets */
    uint64_t old_targets[BH_STRIPE_MAX_SHARDS];
    uint32_t placed; /* the slots that are settled, as bits */
};

static bool node_is_taken(const struct group *group, uint64_t target)
{
    const struct bh_node *node = bh_model_target(group->realm, target)->node;
    for (uint32_t slot = 0; slot < group->width; slot++) {
        if (group->placed >> slot & 1 &&
            bh_model_target(group->realm, group->slots[slot].target)->node == node)
            return true;
    }
    return false;
}

static void rebuild_on(const struct group *group, struct bh_repair_slot *slot, uint64_t target)
{
    *slot =
        (struct bh_repair_slot){target, group->epoch, slot->epoch ? slot->former : slot->target};
}

static void place_if_free(struct group *group, uint32_t slot)
{
    if (!(group->placed >> slot & 1) && !node_is_taken(group, group->slots[slot].target))
        group->placed |= 1U << slot;
}

/*
 * A slot may have moved to the node of another whose own move left no trace. That one is then
 * rebuilt on a node that the group has vacated; there is one, since the old nodes were distinct.
 */
static void move_slots(struct group *group, Bh__SlotMove *const *moves, size_t count)
{
    for (uint32_t slot = 0; slot < group->width; slot++)
        group->old_targets[slot] = group->slots[slot].target;
    for (size_t i = 0; i < count; i++) {
        struct bh_repair_slot *slot = &group->slots[moves[i]->slot];
        if (moves[i]->whole)
            *slot = (struct bh_repair_slot){.target = moves[i]->target};
        else
            rebuild_on(group, slot, moves[i]->target);
        if (slot->target != group->old_targets[moves[i]->slot])
            place_if_free(group, moves[i]->slot);
    }
    for (uint32_t slot = 0; slot < group->width; slot++)
        place_if_free(group, slot);
    for (uint32_t slot = 0; slot < group->width; slot++) {
        for (uint32_t old = 0; old < group->width && !(group->placed >> slot & 1); old++) {
            if (node_is_taken(group, group->old_targets[old]))
                continue;
            rebuild_on(group, &group->slots[slot], group->old_targets[old]);
            group->placed |= 1U << slot;
        }
    }
}

static bool are_valid(const struct bh_realm *realm, const Bh__StorageSetRecord *set,
                      const Bh__UpkeepRequest *request)
{
    uint64_t next_position = 0;
    for (size_t i = 0; i < request->n_moves; i++) {
        const Bh__SlotMove *move = request->moves[i];
        uint64_t position = (uint64_t)move->group * BH_STRIPE_MAX_SHARDS + move->slot;
        if (move->group < 1 || move->group > bh_storageset_groups(set) ||
            move->slot >= bh_storageset_width(set) || position < next_position ||
            !bh_model_target(realm, move->target))
            return false;
        next_position = position + 1;
    }
    return request->n_moves <= BH_UPKEEP_MAX_MOVES;
}

static int misfit(struct bh_error *error)
{
    return bh_fail(error, -EINVAL,
                   "the slots that were found do not fit the StorageSet, which may have just "
                   "changed: run `bulkhead backup resume` again");
}

int bh_realm_backup_relocate(struct bh_realm *realm, const Bh__UpkeepRequest *request,
                             struct bh_error *error)
{
    if (!realm->header->restored)
        return bh_fail(error, -EALREADY, "the realm was resumed meanwhile: run this again");
    struct bh_storageset *set = bh_model_storageset_of(realm, (uint64_t)request->storageset << 32);
    if (!set || !are_valid(realm, set->record, request))
        return misfit(error);
    g_autoptr(bh_draft_t) draft = bh_draft_new(set->record);
    uint32_t width = bh_storageset_width(set->record);
    for (size_t first = 0, end = 0; first < request->n_moves; first = end) {
        uint32_t id = request->moves[first]->group;
        while (end < request->n_moves && request->moves[end]->group == id)
            end++;
        struct group group = {
            .realm = realm,
            .slots = &g_array_index(draft->slots, struct bh_repair_slot, (size_t)(id - 1) * width),
            .width = width,
            .epoch = bh_storageset_next_epoch(realm, set)};
        move_slots(&group, request->moves + first, end - first);
        g_array_index(draft->fences, uint64_t, id - 1) = group.epoch;
    }
    const Bh__StorageSetRecord *record = bh_draft_record(draft);
    if (!bh_model_storageset_valid(realm, record))
        return misfit(error);
    bh_records_put(realm, &record->base);
    bh_realm_audit_changing(realm);
    int status = bh_records_commit(realm, error);
    if (status == 0)
        bh_storageset_refresh(realm, set);
    return status;
}
