#include "mds/family/compact_rules.h"

#include "common/order.h"

#define SCATTERED_READS 8 /* for one window */
#define UNPLACED UINT32_MAX

uint32_t bh_code_max_units(struct bh_code code)
{
    return MIN(code.data_shards * BH_SHARD_MAX_UNITS, BH_CHUNK_MAX_UNITS);
}

uint64_t bh_code_blocks(struct bh_code code, uint32_t units)
{
    uint64_t k = bh_stripe_data_shards(units, code.data_shards);
    return k ? (k + code.parity_shards) * ((units + k - 1) / k + 1) : 0;
}

bool bh_code_is_costly(struct bh_code code, uint32_t units, uint32_t live_units)
{
    return 3 * bh_code_blocks(code, units) * code.data_shards >
           4 * (uint64_t)live_units * (code.data_shards + code.parity_shards);
}

bool bh_code_is_narrow(struct bh_code code, uint32_t units, uint32_t data_shards)
{
    return data_shards < bh_stripe_data_shards(units, code.data_shards);
}

bool bh_code_has_full_stripe(const Bh__StorageMap *map)
{
    g_autoptr(GHashTable) nodes = g_hash_table_new(g_int64_hash, g_int64_equal);
    g_autoptr(GHashTable) targets = g_hash_table_new(g_int64_hash, g_int64_equal);
    for (size_t i = 0; i < map->n_nodes; i++) {
        if (map->nodes[i]->up)
            g_hash_table_add(nodes, &map->nodes[i]->id);
    }
    for (size_t i = 0; i < map->n_targets; i++) {
        if (!map->targets[i]->lost && g_hash_table_contains(nodes, &map->targets[i]->node))
            g_hash_table_add(targets, &map->targets[i]->id);
    }
    for (size_t i = 0; i < map->n_groups && !map->restored; i++) {
        const Bh__StripeGroup *group = map->groups[i];
        size_t live = 0;
        for (size_t slot = 0; group->weight && slot < group->n_targets; slot++)
            live += g_hash_table_contains(targets, &group->targets[slot]);
        if (live == map->data_shards + map->parity_shards)
            return true;
    }
    return false;
}

static struct bh_stretch *stretch_at(const GArray *stretches, guint index)
{
    return &g_array_index(stretches, struct bh_stretch, index);
}

static int by_unit(const void *first, const void *second)
{
    const struct bh_stretch *a = first;
    const struct bh_stretch *b = second;
    return bh_compare_u64(&a->chunk, &b->chunk) ?: (int)a->unit - (int)b->unit;
}

static int by_file(const void *first, const void *second)
{
    const struct bh_stretch *a = first;
    const struct bh_stretch *b = second;
    return bh_compare_u64(&a->ino, &b->ino) ?: bh_compare_u64(&a->offset, &b->offset);
}

/* Stretches that are chained by common units, and so must move as one. */
struct clump {
    struct bh_run run;
    guint end; /* an index */
    bool copied;
    uint32_t new_unit;
};

/* The one that starts at `first`, of stretches that are sorted by unit. */
static struct clump clump_at(const GArray *stretches, guint first)
{
    const struct bh_stretch *head = stretch_at(stretches, first);
    struct clump clump = {
        .run = {head->chunk, head->unit, head->units}, .end = first + 1, .new_unit = UNPLACED};
    for (; clump.end < stretches->len; clump.end++) {
        const struct bh_stretch *next = stretch_at(stretches, clump.end);
        if (next->chunk != head->chunk || next->unit >= head->unit + clump.run.units)
            break;
        clump.run.units = MAX(clump.run.units, next->unit + next->units - head->unit);
        clump.copied |= next->ino != head->ino || next->anchor != head->anchor;
    }
    return clump;
}

uint32_t bh_stretches_units(GArray *stretches)
{
    g_array_sort(stretches, by_unit);
    uint32_t units = 0;
    for (struct clump clump = {0}; clump.end < stretches->len; units += clump.run.units)
        clump = clump_at(stretches, clump.end);
    return units;
}

bool bh_stretches_are_copied(GArray *stretches)
{
    g_array_sort(stretches, by_unit);
    struct clump clump = {0};
    while (clump.end < stretches->len && !clump.copied)
        clump = clump_at(stretches, clump.end);
    return clump.copied;
}

static bool follows(const struct bh_stretch *first, const struct bh_stretch *second)
{
    uint32_t end = first->unit + first->units;
    return second->chunk == first->chunk && (second->unit == end || second->unit == end - 1);
}

enum bh_scatter bh_stretches_scatter(const GArray *stretches)
{
    guint reads = 1;
    guint reads_after = 1;
    for (guint i = 1; i < stretches->len; i++) {
        const struct bh_stretch *before = stretch_at(stretches, i - 1);
        const struct bh_stretch *stretch = stretch_at(stretches, i);
        if (!follows(before, stretch)) {
            reads++;
            reads_after += before->stays || stretch->stays;
        }
    }
    if (reads < SCATTERED_READS)
        return BH_SCATTER_NONE;
    return 2 * reads_after <= reads ? BH_SCATTER_CURABLE : BH_SCATTER_STUCK;
}

static void append_run(GArray *runs, struct bh_run run)
{
    struct bh_run *last = runs->len ? &g_array_index(runs, struct bh_run, runs->len - 1) : NULL;
    if (last && last->chunk == run.chunk && last->unit + last->units == run.unit)
        last->units += run.units;
    else
        g_array_append_val(runs, run);
}

uint32_t bh_stretches_lay_out(GArray *stretches, GArray *runs)
{
    g_array_sort(stretches, by_unit);
    g_autoptr(GArray) clumps = g_array_new(FALSE, FALSE, sizeof(struct clump));
    /* Until the clumps are placed, new_unit is an index of them. */
    for (guint i = 0; i < stretches->len;) {
        struct clump clump = clump_at(stretches, i);
        for (; i < clump.end; i++)
            stretch_at(stretches, i)->new_unit = clumps->len;
        g_array_append_val(clumps, clump);
    }
    g_array_sort(stretches, by_file);
    uint32_t units = 0;
    for (guint i = 0; i < stretches->len; i++) {
        struct bh_stretch *stretch = stretch_at(stretches, i);
        struct clump *clump = &g_array_index(clumps, struct clump, stretch->new_unit);
        if (clump->new_unit == UNPLACED) {
            clump->new_unit = units;
            units += clump->run.units;
            append_run(runs, clump->run);
        }
        stretch->new_unit = clump->new_unit + stretch->unit - clump->run.unit;
    }
    return units;
}
