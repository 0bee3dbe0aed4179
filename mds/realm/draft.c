/* A StorageSet's record, opened for editing. */
#include "mds/realm/model.h"

#include <string.h>

static uint64_t *copy_members(GPtrArray *arena, const uint64_t *nodes, size_t count)
{
    uint64_t *copy = bh_arena_take(arena, BH_STORAGESET_MAX_NODES + count, sizeof(*copy));
    if (count)
        memcpy(copy, nodes, count * sizeof(*copy));
    return copy;
}

struct bh_draft *bh_draft_new(const Bh__StorageSetRecord *record)
{
    struct bh_draft *draft = g_new(struct bh_draft, 1);
    *draft = (struct bh_draft){*record, g_array_new(FALSE, TRUE, sizeof(struct bh_repair_slot)),
                               g_array_new(FALSE, TRUE, sizeof(uint64_t)),
                               g_ptr_array_new_with_free_func(g_free)};
    draft->record.nodes = copy_members(draft->arena, record->nodes, record->n_nodes);
    draft->record.leaving_nodes =
        copy_members(draft->arena, record->leaving_nodes, record->n_leaving_nodes);
    g_array_append_vals(draft->fences, record->fences, (guint)record->n_fences);
    g_array_set_size(draft->slots, (guint)record->n_slots);
    for (size_t i = 0; i < record->n_slots; i++)
        g_array_index(draft->slots, struct bh_repair_slot, i).target = record->slots[i];
    for (size_t i = 0; i < record->n_rebuilds; i++) {
        const Bh__RebuildRecord *rebuild = record->rebuilds[i];
        struct bh_repair_slot *slot =
            &g_array_index(draft->slots, struct bh_repair_slot, rebuild->position);
        slot->epoch = rebuild->epoch;
        slot->former = rebuild->former_target;
    }
    return draft;
}

void bh_draft_free(struct bh_draft *draft)
{
    g_array_unref(draft->slots);
    g_array_unref(draft->fences);
    g_ptr_array_unref(draft->arena);
    g_free(draft);
}

static void take_out(uint64_t *nodes, size_t *count, uint64_t node)
{
    size_t kept = 0;
    for (size_t i = 0; i < *count; i++) {
        if (nodes[i] != node)
            nodes[kept++] = nodes[i];
    }
    *count = kept;
}

void bh_draft_drop_node(struct bh_draft *draft, uint64_t node)
{
    take_out(draft->record.nodes, &draft->record.n_nodes, node);
    take_out(draft->record.leaving_nodes, &draft->record.n_leaving_nodes, node);
}

bool bh_draft_add_node(struct bh_draft *draft, uint64_t node)
{
    Bh__StorageSetRecord *set = &draft->record;
    bh_draft_drop_node(draft, node);
    if (set->n_nodes >= BH_STORAGESET_MAX_NODES)
        return false;
    size_t at = set->n_nodes++;
    for (; at > 0 && set->nodes[at - 1] > node; at--)
        set->nodes[at] = set->nodes[at - 1];
    set->nodes[at] = node;
    return true;
}

void bh_draft_mark_leaving(struct bh_draft *draft, uint64_t node)
{
    if (!bh_model_is_leaving(&draft->record, node))
        draft->record.leaving_nodes[draft->record.n_leaving_nodes++] = node;
}

const Bh__StorageSetRecord *bh_draft_record(struct bh_draft *draft)
{
    Bh__StorageSetRecord *set = &draft->record;
    set->fences = (uint64_t *)draft->fences->data;
    set->n_fences = draft->fences->len;
    set->n_slots = draft->slots->len;
    set->slots = bh_arena_take(draft->arena, set->n_slots, sizeof(uint64_t));
    set->rebuilds = bh_arena_take(draft->arena, set->n_slots, sizeof(void *));
    set->n_rebuilds = 0;
    for (guint i = 0; i < draft->slots->len; i++) {
        const struct bh_repair_slot *slot = &g_array_index(draft->slots, struct bh_repair_slot, i);
        set->slots[i] = slot->target;
        if (!slot->epoch)
            continue;
        Bh__RebuildRecord *rebuild =
            bh_arena_message(draft->arena, &bh__rebuild_record__descriptor);
        rebuild->position = i;
        rebuild->epoch = slot->epoch;
        rebuild->former_target = slot->former;
        set->rebuilds[set->n_rebuilds++] = rebuild;
    }
    return set;
}

struct bh_repair_set bh_draft_repair_set(struct bh_draft *draft, const GArray *targets)
{
    return (struct bh_repair_set){
        .data_shards = draft->record.data_shards,
        .parity_shards = draft->record.parity_shards,
        .max_rebuilds = draft->record.rebuilds_per_target,
        .targets = (const struct bh_repair_target *)targets->data,
        .target_count = targets->len,
        .slots = (struct bh_repair_slot *)draft->slots->data,
        .fences = (uint64_t *)draft->fences->data,
        .group_count = draft->fences->len,
    };
}
