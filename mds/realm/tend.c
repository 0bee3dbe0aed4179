/* Keeps a StorageSet's slots filled: stores what the planner decides, and what nodes finish. */
#include "mds/realm/model.h"

#include "common/log.h"

#define CLEARING_PAUSE_MS 30000
#define CLEARING_MAX_MS 600000

/* Just after a start or an outage, silence says nothing, and few newcomers have reported. */
static bool is_settled(const struct bh_realm *realm, const struct bh_storageset *set)
{
    bool all_up = true;
    for (size_t i = 0; i < set->record->n_nodes; i++) {
        const struct bh_node *node = bh_model_node(realm, set->record->nodes[i]);
        if (node->awaited)
            return false;
        all_up = all_up && node->connection;
    }
    return all_up || realm->now_ms >= set->hold_ms;
}

static bool any_away(const GArray *targets)
{
    for (guint i = 0; i < targets->len; i++) {
        if (g_array_index(targets, struct bh_repair_target, i).health == BH_REPAIR_AWAY)
            return true;
    }
    return false;
}

static int store(struct bh_realm *realm, struct bh_draft *draft, struct bh_error *error)
{
    int status = bh_records_check(realm, error);
    if (status < 0)
        return status;
    bh_records_put(realm, &bh_draft_record(draft)->base);
    return bh_records_commit(realm, error);
}

/* Only a member deletes its old shards. What it still holds may be another StorageSet's. */
static bool is_clearing(const struct bh_realm *realm, const struct bh_storageset *set,
                        const struct bh_node *node)
{
    bool holds = false;
    for (size_t i = 0; i < node->record->n_targets; i++)
        holds = holds || (bh_target_up(&node->targets[i]) && node->targets[i].used_bytes);
    return holds && realm->now_ms < set->drained_ms + CLEARING_MAX_MS &&
           realm->now_ms < MAX(set->drained_ms, node->shrunk_ms) + CLEARING_PAUSE_MS;
}

static bool drop_drained(const struct bh_realm *realm, struct bh_storageset *set,
                         struct bh_draft *draft)
{
    const Bh__StorageSetRecord *record = set->record;
    bool drained = record->n_leaving_nodes > 0;
    for (size_t i = 0; drained && i < record->n_leaving_nodes; i++)
        drained = !bh_model_node_slots(realm, set, bh_model_node(realm, record->leaving_nodes[i]));
    if (!drained || !set->drained_ms)
        set->drained_ms = drained ? realm->now_ms : 0;
    for (size_t i = 0; drained && i < record->n_leaving_nodes; i++) {
        const struct bh_node *node = bh_model_node(realm, record->leaving_nodes[i]);
        if (is_clearing(realm, set, node))
            continue;
        bh_draft_drop_node(draft, node->record->id);
        bh_log_info("node %s leaves StorageSet %s", node->record->name, record->name);
    }
    return draft->record.n_nodes != record->n_nodes;
}

static int plan(struct bh_realm *realm, struct bh_storageset *set, struct bh_error *error)
{
    g_autoptr(bh_draft_t) draft = bh_draft_new(set->record);
    bool changed = !realm->header->restored && drop_drained(realm, set, draft);
    g_autoptr(GArray) targets = bh_storageset_survey(realm, &draft->record);
    struct bh_repair_set slots = bh_draft_repair_set(draft, targets);
    struct bh_repair_outcome outcome = {0};
    if (!realm->header->restored)
        outcome = bh_repair_plan(&slots, bh_storageset_next_epoch(realm, set));
    /* Slots that wait for their turn will fill an empty target without new groups. */
    bool crammed = !outcome.busy && !bh_storageset_extend(realm, draft, false);
    if (crammed && !set->crammed)
        bh_log_warning("StorageSet %s can have no more groups, so some targets stay unused: put "
                       "new volumes in a new StorageSet",
                       set->record->name);
    set->crammed = crammed;
    if (changed || outcome.moved || draft->slots->len != set->record->n_slots) {
        int status = store(realm, draft, error);
        if (status < 0)
            return status;
    }
    if (outcome.moved)
        bh_log_info("StorageSet %s: rebuilding %u more slots", set->record->name, outcome.moved);
    set->outcome = outcome;
    bool idle = !outcome.waiting && !set->record->n_rebuilds;
    if (idle && set->progress.reports)
        bh_log_info("StorageSet %s has nothing left to rebuild", set->record->name);
    if (idle)
        bh_progress_reset(&set->progress);
    set->calm = idle && !set->drained_ms && !outcome.crowded_groups && !any_away(targets) &&
                !realm->header->restored;
    return 0;
}

int bh_storageset_tend(struct bh_realm *realm, struct bh_storageset *set, struct bh_error *error)
{
    int status = !set->calm && is_settled(realm, set) ? plan(realm, set, error) : 0;
    set->tended_ms = realm->now_ms;
    /* At once, so that the assignments' epoch is that of the first map to show them. */
    bh_storageset_refresh(realm, set);
    return status;
}

int bh_storageset_take_rebuilds(struct bh_realm *realm, struct bh_storageset *set,
                                const struct bh_node *node, const Bh__NodeReport *report,
                                struct bh_error *error)
{
    if (!report->n_rebuilds || !set->record->n_rebuilds || realm->header->restored)
        return 0;
    g_autoptr(bh_draft_t) draft = bh_draft_new(set->record);
    uint32_t width = bh_storageset_width(set->record);
    bool finished = false;
    for (size_t i = 0; i < report->n_rebuilds; i++) {
        const Bh__RebuildReport *rebuild = report->rebuilds[i];
        if (rebuild->storageset != set->record->id || rebuild->group < 1 ||
            rebuild->group > draft->fences->len || rebuild->slot >= width)
            continue;
        uint32_t position = (rebuild->group - 1) * width + rebuild->slot;
        struct bh_repair_slot *slot = &g_array_index(draft->slots, struct bh_repair_slot, position);
        const struct bh_target *target = bh_model_target(realm, slot->target);
        /* A target that has failed since may have lost what it rebuilt. */
        if (!slot->epoch || slot->epoch != rebuild->epoch || target->node != node ||
            !bh_target_usable(target->record))
            continue;
        bh_progress_note(realm, set, position, rebuild);
        if (rebuild->finished)
            finished |= bh_repair_finish(slot, target->record->id, rebuild->epoch);
    }
    int status = finished ? store(realm, draft, error) : 0;
    return status < 0 ? status : finished;
}
