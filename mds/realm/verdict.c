/* Whether a node or a target may be stopped. */
#include "mds/realm/model.h"

struct question {
    const struct bh_realm *realm;
    const struct bh_node *node;
    const struct bh_target *target; /* NULL for all of the node's */
};

/* Of one StorageSet, were it stopped. */
struct effect {
    uint32_t most_missing; /* in a group that names it; 0 if none does */
    const char *other;     /* another node that such a group misses */
    bool writable;
};

static bool is_asked(const struct question *question, uint64_t id)
{
    const struct bh_target *target = bh_model_target(question->realm, id);
    return target &&
           (question->target ? target == question->target : target->node == question->node);
}

/* A node in maintenance may be stopped at any moment, so it counts as missing. */
static struct effect weigh_effect(const struct question *question, const Bh__StorageSetRecord *set)
{
    g_autoptr(bh_draft_t) draft = bh_draft_new(set);
    uint32_t width = bh_storageset_width(set);
    struct effect effect = {0};
    for (size_t first = 0; first < set->n_slots; first += width) {
        uint32_t missing = 0;
        uint32_t live = 0;
        bool named = false;
        const char *other = NULL;
        for (size_t i = first; i < first + width; i++) {
            struct bh_repair_slot slot = g_array_index(draft->slots, struct bh_repair_slot, i);
            const struct bh_target *target = bh_model_target(question->realm, slot.target);
            bool asked = is_asked(question, slot.target);
            bool up = !asked && bh_target_up(target) &&
                      (target->node == question->node || !target->node->record->maintenance);
            named = named || asked || is_asked(question, slot.former);
            live += up;
            bool lacking = !up || slot.epoch || target->unsettled;
            missing += lacking;
            if (!asked && lacking)
                other = target->node->record->name;
        }
        effect.writable = effect.writable || live > set->parity_shards;
        if (named && missing > effect.most_missing) {
            effect.most_missing = missing;
            effect.other = other;
        }
    }
    return effect;
}

static char *find_harm(const Bh__StorageSetRecord *set, struct effect effect, bool damaged)
{
    if (effect.most_missing > set->parity_shards)
        return g_strdup_printf("StorageSet %s would miss %u slots of a group, and can miss %u: "
                               "first have node %s up, caught up and out of maintenance",
                               set->name, effect.most_missing, set->parity_shards, effect.other);
    if (effect.most_missing && !effect.writable)
        return g_strdup_printf("writes to StorageSet %s would wait, since each needs %u nodes: "
                               "first start or add another node",
                               set->name, set->parity_shards + 1);
    if (effect.most_missing && damaged)
        return g_strdup_printf("StorageSet %s lacks some shards, so its margin is unknown: first "
                               "deal with the files that `bulkhead fsck` lists",
                               set->name);
    return NULL;
}

Bh__Verdict *bh_verdict_on_stopping(const struct bh_realm *realm, const struct bh_node *node,
                                    const struct bh_target *target, GPtrArray *arena)
{
    struct question question = {realm, node, target};
    Bh__Verdict *verdict = bh_arena_message(arena, &bh__verdict__descriptor);
    verdict->reason = "it holds no data";
    uint32_t least_margin = UINT32_MAX;
    g_autoptr(GPtrArray) sets = bh_model_storagesets_with(realm, node->record->id);
    for (guint i = 0; i < sets->len; i++) {
        const Bh__StorageSetRecord *set = ((struct bh_storageset *)sets->pdata[i])->record;
        struct effect effect = weigh_effect(&question, set);
        char *harm = find_harm(set, effect, bh_model_damaged_shards(realm, sets->pdata[i]) > 0);
        if (harm) {
            verdict->reason = bh_arena_keep(arena, harm);
            return verdict;
        }
        uint32_t margin = set->parity_shards - effect.most_missing;
        if (!effect.most_missing || margin >= least_margin)
            continue;
        least_margin = margin;
        verdict->reason = bh_arena_keep(
            arena,
            margin ? g_strdup_printf("StorageSet %s could still lose %u more", set->name, margin)
                   : g_strdup_printf("all data stays readable, but StorageSet %s could "
                                     "lose no more",
                                     set->name));
    }
    verdict->safe = true;
    return verdict;
}
