/* How far a StorageSet's rebuilds have got, and what holds them up. None of it is stored. */
#include "mds/realm/model.h"

#include "common/log.h"

#include <inttypes.h>
#include <string.h>

#define OBSTACLE_MAX_BYTES 200
#define SLOT_MAX_BYTES (UINT64_C(1) << 44) /* keeps sums of what nodes claim in range */

struct heard {
    uint32_t position;
    uint64_t epoch;
    bool listed;
    uint64_t total_bytes;
    uint64_t done_bytes;
    char obstacle[OBSTACLE_MAX_BYTES];
};

void bh_progress_reset(struct bh_progress *progress)
{
    g_clear_pointer(&progress->reports, g_hash_table_unref);
    *progress = (struct bh_progress){0};
}

void bh_progress_note(const struct bh_realm *realm, struct bh_storageset *set, uint32_t position,
                      const Bh__RebuildReport *report)
{
    struct bh_progress *progress = &set->progress;
    if (!progress->reports) {
        progress->reports = g_hash_table_new_full(g_int_hash, g_int_equal, NULL, g_free);
        progress->started_ms = realm->now_ms;
    }
    struct heard *heard = g_hash_table_lookup(progress->reports, &position);
    if (!heard) {
        heard = g_new0(struct heard, 1);
        heard->position = position;
        g_hash_table_insert(progress->reports, &heard->position, heard);
    }
    uint64_t total_bytes = MIN(report->total_bytes, SLOT_MAX_BYTES);
    uint64_t done_bytes = report->finished ? total_bytes : MIN(report->done_bytes, total_bytes);
    /* What was done before this MDS started says nothing of the rate. */
    if (heard->epoch != report->epoch)
        heard->done_bytes = report->epoch >> 32 == realm->header->starts ? 0 : done_bytes;
    progress->moved_bytes += done_bytes - MIN(done_bytes, heard->done_bytes);
    *heard = (struct heard){position, report->epoch, report->listed, total_bytes, done_bytes, ""};
    g_strlcpy(heard->obstacle, report->obstacle, sizeof(heard->obstacle));
    if (report->finished) {
        progress->finished_bytes += total_bytes;
        progress->finished_slots++;
        g_hash_table_remove(progress->reports, &position);
    }
}

static const struct heard *heard_of(const struct bh_storageset *set, size_t index)
{
    const Bh__RebuildRecord *rebuild = set->record->rebuilds[index];
    const struct heard *heard = set->progress.reports
                                    ? g_hash_table_lookup(set->progress.reports, &rebuild->position)
                                    : NULL;
    return heard && heard->epoch == rebuild->epoch ? heard : NULL;
}

/* Slots that are not listed yet count as the mean of those that are. */
static void estimate(const struct bh_realm *realm, const struct bh_storageset *set,
                     Bh__StorageSetStatus *status)
{
    const struct bh_progress *progress = &set->progress;
    uint64_t known_slots = progress->finished_slots;
    uint64_t unknown_slots = status->waiting_slots;
    uint64_t total_bytes = status->rebuilt_bytes = progress->finished_bytes;
    for (size_t i = 0; i < set->record->n_rebuilds; i++) {
        const struct heard *heard = heard_of(set, i);
        if (!heard || !heard->listed) {
            unknown_slots++;
            continue;
        }
        known_slots++;
        total_bytes += heard->total_bytes;
        status->rebuilt_bytes += heard->done_bytes;
    }
    if (known_slots)
        total_bytes += total_bytes / known_slots * unknown_slots;
    status->rebuild_total_bytes = total_bytes;
    double elapsed_sec = (double)(realm->now_ms - progress->started_ms) / 1000;
    if (!progress->moved_bytes || elapsed_sec <= 0 || !status->rebuilding_slots)
        return;
    double left_sec =
        (double)(total_bytes - status->rebuilt_bytes) / (double)progress->moved_bytes * elapsed_sec;
    status->rebuild_left_sec = (uint64_t)MIN(left_sec, UINT32_MAX) + 1;
}

static char *explain_plan(const struct bh_realm *realm, const struct bh_storageset *set)
{
    const struct bh_target *target = bh_model_target(realm, set->outcome.obstacle_target);
    if (!target || set->outcome.obstacle <= BH_REPAIR_BUSY)
        return NULL;
    uint64_t id = target->record->id;
    const char *node = target->node->record->name;
    if (set->outcome.obstacle == BH_REPAIR_TOO_FEW)
        return g_strdup_printf("some groups miss more than %u targets, such as %" PRIu64 " of node "
                               "%s: bring them back, or give each up with `bulkhead target remove "
                               "ID --force`, which may lose data",
                               set->record->parity_shards, id, node);
    if (set->outcome.obstacle == BH_REPAIR_NO_ROOM)
        return g_strdup_printf("no target has room for the slots of target %" PRIu64 " of node %s: "
                               "delete data, or add a node with `bulkhead storageset add`",
                               id, node);
    return g_strdup_printf("no other rack or node can take the slots of target %" PRIu64 " of node "
                           "%s: bring it back, give that node a new drive, or add a node with "
                           "`bulkhead storageset add`",
                           id, node);
}

static char *explain_rebuilds(const struct bh_realm *realm, const struct bh_storageset *set)
{
    for (size_t i = 0; i < set->record->n_rebuilds; i++) {
        const struct heard *heard = heard_of(set, i);
        if (!heard || !heard->obstacle[0])
            continue;
        const struct bh_target *target =
            bh_model_target(realm, set->record->slots[heard->position]);
        g_autofree char *text = g_utf8_make_valid(heard->obstacle, -1);
        bh_log_flatten(text);
        return g_strdup_printf("node %s cannot go on rebuilding: %s", target->node->record->name,
                               text);
    }
    return NULL;
}

static char *explain_absence(const struct bh_realm *realm, const struct bh_storageset *set)
{
    for (size_t i = 0; i < set->record->n_nodes; i++) {
        const struct bh_node *node = bh_model_node(realm, set->record->nodes[i]);
        const char *name = node->record->name;
        bool missed = false;
        for (size_t j = 0; j < node->record->n_targets; j++)
            missed = missed || (!bh_target_up(&node->targets[j]) &&
                                bh_model_target_slots(realm, set, node->targets[j].record->id));
        uint64_t due_ms = node->down_ms + set->record->grace_sec * UINT64_C(1000);
        if (missed && node->record->maintenance)
            return g_strdup_printf("node %s is in maintenance, so it is not rebuilt: bring it "
                                   "back, or run `bulkhead node maintenance %s off`",
                                   name, name);
        if (missed && node->awaited)
            return g_strdup_printf("node %s has not reported yet: start it", name);
        if (missed && !node->connection && !node->record->draining && due_ms > realm->now_ms)
            return g_strdup_printf("node %s is down: start it, or in %" PRIu64 " s it is rebuilt "
                                   "wherever there is room",
                                   name, (due_ms - realm->now_ms + 999) / 1000);
    }
    return NULL;
}

void bh_progress_describe(const struct bh_realm *realm, const struct bh_storageset *set,
                          GPtrArray *arena, Bh__StorageSetStatus *status)
{
    status->rebuilding_slots = (uint32_t)set->record->n_rebuilds;
    status->waiting_slots = set->outcome.waiting;
    estimate(realm, set, status);
    char *text = explain_plan(realm, set);
    if (!text)
        text = explain_rebuilds(realm, set);
    if (!text)
        text = explain_absence(realm, set);
    if (!text && realm->header->restored)
        text =
            g_strdup("the realm was restored, so nothing is rebuilt: run `bulkhead backup resume`");
    if (!text && set->outcome.crowded_groups && !status->rebuilding_slots)
        text = g_strdup_printf("%u groups have two slots in one rack, and the code needs %u racks "
                               "with room: add nodes in other racks, or correct the labels",
                               set->outcome.crowded_groups, bh_storageset_width(set->record));
    if (text)
        status->obstacle = bh_arena_keep(arena, text);
}
