#include "mds/realm/placement.h"

#include "common/error.h"
#include "proto/wire.h"

#include <stdlib.h>

#define MIN_GROUPS_PER_TARGET 8
#define SMALLEST_SIZE 4
#define MAX_SIZE_RATIO 8
#define FITTING_ROUNDS 16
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

/* Fills `sums` for each domain that has a usable target, and returns how many those are. */
static size_t sum_by_domain(const struct bh_placement *set, bool only_free, uint64_t *sums)
{
    size_t count = 0;
    uint64_t domain = 0;
    for (size_t i = 0; i < set->target_count; i++) {
        const struct bh_placement_target *target = &set->targets[i];
        if (!target->usable)
            continue;
        if (count == 0 || target->domain != domain)
            sums[count++] = 0;
        domain = target->domain;
        uint64_t bytes = only_free ? target->free_bytes : target->capacity_bytes;
        sums[count - 1] += MIN(bytes, UINT64_MAX - sums[count - 1]);
    }
    return count;
}

struct load {
    uint32_t size; /* coarse, so that targets of nearly one capacity tie */
    uint32_t groups;
    uint32_t parity_slots;
    uint32_t lot; /* breaks ties, so that a target's groups have many different partners */
};

static void measure_sizes(const struct bh_placement *set, struct load *loads)
{
    uint64_t least = UINT64_MAX;
    uint64_t most = 0;
    for (size_t i = 0; i < set->target_count; i++) {
        if (set->targets[i].usable) {
            least = MIN(least, set->targets[i].capacity_bytes);
            most = MAX(most, set->targets[i].capacity_bytes);
        }
    }
    double base = (double)MAX(MAX(least, most / MAX_SIZE_RATIO), 1U);
    for (size_t i = 0; i < set->target_count; i++) {
        double ratio = CLAMP((double)set->targets[i].capacity_bytes / base, 1, MAX_SIZE_RATIO);
        loads[i].size = (uint32_t)(2 * ratio * SMALLEST_SIZE + 1) / 2;
    }
}

/* Its groups in 256ths, had it the smallest size. */
static uint32_t burden(const struct load *load)
{
    bh_assert(load->size > 0);
    return load->groups * SMALLEST_SIZE * 256 / load->size;
}

/* The least loaded usable target in a domain that is not among the `count` already chosen. */
static uint32_t choose(const struct bh_placement *set, const struct load *loads,
                       const uint32_t *chosen, uint32_t count)
{
    uint32_t best = UINT32_MAX;
    uint64_t best_rank = UINT64_MAX;
    for (uint32_t i = 0; i < set->target_count; i++) {
        uint64_t rank = (uint64_t)burden(&loads[i]) << 32 | loads[i].lot;
        bool eligible = set->targets[i].usable && rank < best_rank;
        for (uint32_t j = 0; eligible && j < count; j++)
            eligible = set->targets[chosen[j]].domain != set->targets[i].domain;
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
    if (sum_by_domain(set, false, sums) < width)
        return true;
    g_autofree uint32_t *indexes = index_slots(set);
    g_autofree struct load *loads = g_new0(struct load, set->target_count);
    for (size_t group = 0; group < set->group_count; group++) {
        if (usable_slots(set, &indexes[group * width]) == width)
            count_group(set, loads, &indexes[group * width]);
    }
    measure_sizes(set, loads);
    /* A multiple of the width, so that equal targets come out exactly equal. */
    uint32_t share = (MIN_GROUPS_PER_TARGET + width - 1) / width * width * 256;
    if (burden(&loads[choose(set, loads, NULL, 0)]) >= share / 2)
        return true;

    g_autoptr(GRand) random = g_rand_new_with_seed(seed);
    for (size_t i = 0; i < set->target_count; i++)
        loads[i].lot = g_rand_int(random);
    guint before = slots->len;
    for (size_t count = set->group_count; burden(&loads[choose(set, loads, NULL, 0)]) < share;
         count++) {
        if (count >= BH_PLACEMENT_MAX_GROUPS) {
            g_array_set_size(slots, before);
            return false;
        }
        form_group(set, loads, random, slots);
    }
    return true;
}

static bool has_room(const struct bh_placement *set, const uint32_t *group)
{
    for (uint32_t slot = 0; slot < width_of(set); slot++) {
        const struct bh_placement_target *target = &set->targets[group[slot]];
        if (target->usable && target->free_bytes < SHARD_MAX_BYTES)
            return false;
    }
    return true;
}

/*
 * Divides each group's room by how far all groups together would overfill its targets: by the mean
 * of that, which moves writes towards empty targets, or by the worst, which makes them fit.
 */
static void fit_rooms(const struct bh_placement *set, const uint32_t *indexes, bool worst,
                      double *rooms)
{
    uint32_t width = width_of(set);
    g_autofree double *fills = g_new0(double, set->target_count + 1);
    for (size_t group = 0; group < set->group_count; group++) {
        for (uint32_t slot = 0; slot < width; slot++)
            fills[indexes[group * width + slot]] += rooms[group];
    }
    for (size_t i = 0; i < set->target_count; i++) {
        const struct bh_placement_target *target = &set->targets[i];
        fills[i] = target->usable ? fills[i] / (double)MAX(target->free_bytes, 1U) : 0;
    }
    for (size_t group = 0; group < set->group_count; group++) {
        double fill = 0;
        for (uint32_t slot = 0; slot < width; slot++) {
            double each = fills[indexes[group * width + slot]];
            fill = worst ? MAX(fill, each) : fill + each / width;
        }
        if (rooms[group] > 0)
            rooms[group] /= fill;
    }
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
    g_autofree double *rooms = g_new0(double, set->group_count + 1);
    for (size_t group = 0; group < set->group_count; group++) {
        const uint32_t *slots = &indexes[group * width];
        rooms[group] = usable_slots(set, slots) >= needed && has_room(set, slots);
    }
    for (int round = 1; round <= FITTING_ROUNDS; round++)
        fit_rooms(set, indexes, round == FITTING_ROUNDS, rooms);
    double most = 0;
    for (size_t group = 0; group < set->group_count; group++)
        most = MAX(most, rooms[group]);
    for (size_t group = 0; group < set->group_count; group++) {
        double exact = rooms[group] > 0 ? rooms[group] / most * BH_PLACEMENT_MAX_WEIGHT : 0;
        if (exact == 0)
            weights[group] = 0;
        else if (weights[group] == 0 || ABS(exact - weights[group]) >= 1)
            weights[group] = MAX(1U, (uint32_t)(2 * exact + 1) / 2);
    }
}

void bh_placement_hold_back(struct bh_placement_target *targets, const double *rooms, size_t count,
                            double bytes)
{
    double total = 0;
    for (size_t i = 0; i < count; i++)
        total += targets[i].usable ? rooms[i] : 0;
    if (bytes <= 0 || total <= 0)
        return;
    double part = MIN(bytes / total, 0.5);
    for (size_t i = 0; i < count; i++) {
        uint64_t held = (uint64_t)(rooms[i] * part);
        targets[i].capacity_bytes -= held;
        targets[i].free_bytes -= MIN(targets[i].free_bytes, held);
    }
}

static int descending(const void *a, const void *b)
{
    uint64_t left = *(const uint64_t *)a;
    uint64_t right = *(const uint64_t *)b;
    return (left < right) - (left > right);
}

/* A domain takes one shard of a stripe at most, so what a large one has beyond the rest is idle. */
static uint64_t before_parity(const struct bh_placement *set, bool only_free)
{
    g_autofree uint64_t *sums = g_new0(uint64_t, set->target_count + 1);
    size_t count = sum_by_domain(set, only_free, sums);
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
