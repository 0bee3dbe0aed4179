#include "mds/realm/placement.h"

#include "common/error.h"
#include "proto/wire.h"

#include <stdlib.h>

#define MIN_GROUPS_PER_TARGET 8
#define SHARD_MAX_BYTES ((uint64_t)BH_SHARD_MAX_UNITS * BH_UNIT_BYTES)

static uint32_t width_of(const struct bh_placement *set)
{
    return set->data_shards + set->parity_shards;
}

/* For each slot, the index of its target. */
static uint32_t *index_slots(const struct bh_placement *set)
{
    g_autoptr(GHashTable) by_id = g_hash_table_new(g_int64_hash, g_int64_equal);
    for (size_t i = 0; i < set->target_count; i++)
        g_hash_table_insert(by_id, (void *)&set->targets[i].id, (void *)&set->targets[i]);
    size_t count = set->group_count * width_of(set);
    uint32_t *indexes = g_new0(uint32_t, count + 1);
    for (size_t i = 0; i < count; i++) {
        const struct bh_placement_target *target = g_hash_table_lookup(by_id, &set->slots[i]);
        bh_assert(target);
        indexes[i] = (uint32_t)(target - set->targets);
    }
    return indexes;
}

static uint32_t usable_slots(const struct bh_placement *set, const uint32_t *group)
{
    uint32_t count = 0;
    for (uint32_t slot = 0; slot < width_of(set); slot++)
        count += set->targets[group[slot]].usable;
    return count;
}

/* Fills `sums` for each node that has a usable target, and returns how many those are. */
static size_t sum_by_node(const struct bh_placement *set, bool only_free, uint64_t *sums)
{
    size_t count = 0;
    uint64_t node = 0;
    for (size_t i = 0; i < set->target_count; i++) {
        const struct bh_placement_target *target = &set->targets[i];
        if (!target->usable)
            continue;
        if (count == 0 || target->node != node)
            sums[count++] = 0;
        node = target->node;
        uint64_t bytes = only_free ? target->free_bytes : target->capacity_bytes;
        sums[count - 1] += MIN(bytes, UINT64_MAX - sums[count - 1]);
    }
    return count;
}

struct load {
    uint32_t groups;
    uint32_t parity_slots;
    uint32_t lot; /* breaks ties, so that a target's groups have many different partners */
};

/* The least loaded usable target on a node that is not among the `count` already chosen. */
static uint32_t choose(const struct bh_placement *set, const struct load *loads,
                       const uint32_t *chosen, uint32_t count)
{
    uint32_t best = UINT32_MAX;
    uint64_t best_rank = UINT64_MAX;
    for (uint32_t i = 0; i < set->target_count; i++) {
        uint64_t rank = (uint64_t)loads[i].groups << 32 | loads[i].lot;
        bool eligible = set->targets[i].usable && rank < best_rank;
        for (uint32_t j = 0; eligible && j < count; j++)
            eligible = set->targets[chosen[j]].node != set->targets[i].node;
        if (eligible) {
            best = i;
            best_rank = rank;
        }
    }
    bh_assert(best != UINT32_MAX);
    return best;
}

static void count_group(const struct bh_placement *set, struct load *loads, const uint32_t *group)
{
    for (uint32_t slot = 0; slot < width_of(set); slot++) {
        loads[group[slot]].groups++;
        loads[group[slot]].parity_slots += slot >= set->data_shards;
    }
}

/* Healthy reads touch only data slots, so the parity slots go round. */
static void form_group(const struct bh_placement *set, struct load *loads, GRand *random,
                       GArray *slots)
{
    uint32_t group[BH_STRIPE_MAX_SHARDS] = {0};
    for (uint32_t count = 0; count < width_of(set); count++) {
        uint32_t next = choose(set, loads, group, count);
        uint32_t slot = count;
        for (; slot > 0 && loads[group[slot - 1]].parity_slots < loads[next].parity_slots; slot--)
            group[slot] = group[slot - 1];
        group[slot] = next;
        loads[next].lot = g_rand_int(random);
    }
    count_group(set, loads, group);
    for (uint32_t slot = 0; slot < width_of(set); slot++)
        g_array_append_val(slots, set->targets[group[slot]].id);
}

bool bh_placement_extend(const struct bh_placement *set, uint32_t seed, GArray *slots)
{
    uint32_t width = width_of(set);
    g_autofree uint64_t *sums = g_new(uint64_t, set->target_count + 1);
    if (sum_by_node(set, false, sums) < width)
        return true;
    g_autofree uint32_t *indexes = index_slots(set);
    g_autofree struct load *loads = g_new0(struct load, set->target_count);
    for (size_t group = 0; group < set->group_count; group++) {
        if (usable_slots(set, &indexes[group * width]) == width)
            count_group(set, loads, &indexes[group * width]);
    }
    if (loads[choose(set, loads, NULL, 0)].groups > 0)
        return true;

    g_autoptr(GRand) random = g_rand_new_with_seed(seed);
    for (size_t i = 0; i < set->target_count; i++)
        loads[i].lot = g_rand_int(random);
    /* A multiple of the width, so that equal targets come out exactly equal. */
    uint32_t share = (MIN_GROUPS_PER_TARGET + width - 1) / width * width;
    guint before = slots->len;
    for (size_t count = set->group_count; loads[choose(set, loads, NULL, 0)].groups < share;
         count++) {
        if (count >= BH_PLACEMENT_MAX_GROUPS) {
            g_array_set_size(slots, before);
            return false;
        }
        form_group(set, loads, random, slots);
    }
    return true;
}

/* The least that any usable target can spare for this group, when it serves all of its own. */
static double group_room(const struct bh_placement *set, const uint32_t *group,
                         const uint32_t *memberships)
{
    double room = G_MAXDOUBLE;
    for (uint32_t slot = 0; slot < width_of(set); slot++) {
        const struct bh_placement_target *target = &set->targets[group[slot]];
        if (target->usable && target->free_bytes < SHARD_MAX_BYTES)
            return 0;
        if (target->usable)
            room = MIN(room, (double)target->free_bytes / memberships[group[slot]]);
    }
    return room;
}

void bh_placement_weigh(const struct bh_placement *set, uint32_t *weights)
{
    uint32_t width = width_of(set);
    g_autofree uint32_t *indexes = index_slots(set);
    uint32_t needed = set->parity_shards + 1;
    for (size_t group = 0; group < set->group_count; group++) {
        if (usable_slots(set, &indexes[group * width]) == width)
            needed = width;
    }
    g_autofree uint32_t *memberships = g_new0(uint32_t, set->target_count + 1);
    for (size_t group = 0; group < set->group_count; group++) {
        bool open = usable_slots(set, &indexes[group * width]) >= needed;
        for (uint32_t slot = 0; open && slot < width; slot++)
            memberships[indexes[group * width + slot]]++;
    }
    g_autofree double *rooms = g_new0(double, set->group_count + 1);
    double most = 0;
    for (size_t group = 0; group < set->group_count; group++) {
        if (usable_slots(set, &indexes[group * width]) >= needed)
            rooms[group] = group_room(set, &indexes[group * width], memberships);
        most = MAX(most, rooms[group]);
    }
    for (size_t group = 0; group < set->group_count; group++) {
        double exact = rooms[group] > 0 ? rooms[group] / most * BH_PLACEMENT_MAX_WEIGHT : 0;
        if (exact == 0)
            weights[group] = 0;
        else if (weights[group] == 0 || ABS(exact - weights[group]) >= 1)
            weights[group] = MAX(1U, (uint32_t)(2 * exact + 1) / 2);
    }
}

static int descending(const void *a, const void *b)
{
    uint64_t left = *(const uint64_t *)a;
    uint64_t right = *(const uint64_t *)b;
    return (left < right) - (left > right);
}

/* A node takes one shard of a stripe at most, so what a large node has beyond the rest is idle. */
static uint64_t before_parity(const struct bh_placement *set, bool only_free)
{
    g_autofree uint64_t *sums = g_new0(uint64_t, set->target_count + 1);
    size_t count = sum_by_node(set, only_free, sums);
    size_t width = MIN(count, width_of(set));
    if (width <= set->parity_shards)
        return 0;
    qsort(sums, count, sizeof(*sums), descending);
    unsigned __int128 rest = 0;
    for (size_t i = 0; i < count; i++)
        rest += sums[i];
    size_t large = 0;
    for (; large + 1 < width && sums[large] > rest / (width - large); large++)
        rest -= sums[large];
    bh_assert(width - large != 0);
    unsigned __int128 bytes = rest / (width - large) * (width - set->parity_shards);
    return (uint64_t)MIN(bytes, INT64_MAX);
}

void bh_placement_space(const struct bh_placement *set, uint64_t *capacity_bytes,
                        uint64_t *free_bytes)
{
    *capacity_bytes = before_parity(set, false);
    *free_bytes = before_parity(set, true);
}
