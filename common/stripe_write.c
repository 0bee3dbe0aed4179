#include "common/address.h"
#include "common/checksum.h"
#include "common/clock.h"
#include "common/erasure.h"
#include "common/fleet.h"

#include <endian.h>
#include <sodium.h>
#include <stdlib.h>
#include <string.h>

#define LEARNING_MS 1500
#define MAP_WAIT_MS 200
#define PATIENCE_HEDGES 2 /* the least silence after which a write goes around a node */
#define PATIENCE_PEERS 4  /* and that many times what its other shards took */

/* How much a slot must offer. */
enum standard {
    LIVE,     /* nothing speaks against it */
    HAS_ROOM, /* it may be out of reach */
    EXISTS,   /* it may be full too */
};

/* From 0 to below 1. GLib's generator has one lock, which a fork may leave held. */
static double draw(void)
{
    static _Thread_local unsigned short state[3];
    if (!(state[0] | state[1] | state[2]))
        randombytes_buf(state, sizeof state);
    return erand48(state);
}

static bool meets(const struct bh_fleet_map *map, const struct bh_fleet_target *target,
                  enum standard standard, uint64_t now_ms)
{
    if (target->lost)
        return false;
    if (standard == EXISTS)
        return true;
    if (now_ms < target->full_until_ms)
        return false;
    return standard == HAS_ROOM ||
           (now_ms >= target->failing_until_ms &&
            bh_fleet_node_check(map->members[target->member].node, now_ms) != BH_FLEET_NODE_DOWN);
}

static uint32_t slots_meeting(const struct bh_fleet_map *map, const struct bh_fleet_group *group,
                              enum standard standard, uint64_t now_ms)
{
    uint32_t slots = 0;
    for (uint32_t slot = 0; slot < map->data_shards + map->parity_shards; slot++)
        slots |= (uint32_t)meets(map, group->slots[slot], standard, now_ms) << slot;
    return slots;
}

struct choice {
    const struct bh_fleet_group *group; /* NULL if none has room for data beside its parity */
    uint32_t slots;
    uint32_t max_data_shards;
};

/* Draws by weight among the groups with the most slots that meet the standard. */
static struct choice choose_group(const struct bh_fleet_map *map, enum standard standard)
{
    uint64_t now_ms = bh_now_ms();
    struct choice best = {0};
    uint64_t total_weight = 0;
    for (size_t i = 0; i < map->group_count; i++) {
        const struct bh_fleet_group *group = &map->groups[i];
        bool open = group->weight && (standard != LIVE || now_ms >= group->stale_until_ms);
        uint32_t slots = open ? slots_meeting(map, group, standard, now_ms) : 0;
        uint32_t count = (uint32_t)__builtin_popcount(slots);
        if (count <= map->parity_shards || count - map->parity_shards < best.max_data_shards)
            continue;
        if (count - map->parity_shards > best.max_data_shards)
            total_weight = 0;
        total_weight += group->weight;
        if (total_weight == group->weight || draw() * (double)total_weight < group->weight)
            best = (struct choice){group, slots, count - map->parity_shards};
    }
    return best;
}

uint32_t bh_stripe_max_units(struct bh_fleet *fleet)
{
    struct bh_fleet_map *map = bh_fleet_get_map(fleet);
    uint32_t data_shards = map ? choose_group(map, LIVE).max_data_shards : 0;
    bh_fleet_map_unref(map);
    return MIN(MAX(data_shards, 1) * BH_SHARD_MAX_UNITS, BH_CHUNK_MAX_UNITS);
}

size_t bh_stripe_buffer_bytes(struct bh_fleet *fleet)
{
    struct bh_fleet_map *map = bh_fleet_get_map(fleet);
    size_t k = map ? map->data_shards : BH_STRIPE_MAX_SHARDS - 1;
    size_t m = map ? map->parity_shards : BH_STRIPE_MAX_SHARDS - 1;
    bh_fleet_map_unref(map);
    size_t padded_units = MIN(k * BH_SHARD_MAX_UNITS, BH_CHUNK_MAX_UNITS + k - 1);
    return (padded_units + m * BH_SHARD_MAX_UNITS) * BH_UNIT_BYTES;
}

/* Appends `slots` to `order` from a random one on, so that each gets data and parity alike. */
static uint32_t append_rotated(uint8_t *order, uint32_t length, uint32_t slots)
{
    uint32_t count = (uint32_t)__builtin_popcount(slots);
    uint32_t position = (uint32_t)(draw() * count);
    for (uint32_t i = 0; i < count; i++, slots &= slots - 1)
        order[length + (position + i) % count] = (uint8_t)__builtin_ctz(slots);
    return length + count;
}

/* The realm takes a group's weight away when it is full, but also when too little of it is left. */
static bool closed_for_space(const struct bh_fleet_map *map)
{
    bool full = false;
    for (size_t i = 0; i < map->group_count; i++) {
        uint32_t up = 0;
        for (uint32_t slot = 0; slot < map->data_shards + map->parity_shards; slot++) {
            const struct bh_fleet_target *target = map->groups[i].slots[slot];
            up += !target->lost && map->members[target->member].hinted_up;
        }
        if (map->groups[i].weight)
            return false;
        full |= up > map->parity_shards;
    }
    return full;
}

static bool is_stale(const struct bh_fleet_map *map)
{
    uint64_t now_ms = bh_now_ms();
    for (size_t i = 0; i < map->group_count; i++)
        if (now_ms < map->groups[i].stale_until_ms)
            return true;
    return false;
}

static int place(const struct bh_fleet_map *map, struct bh_geometry *geometry,
                 const struct bh_fleet_group **group)
{
    struct choice choice = choose_group(map, LIVE);
    uint32_t live = choice.slots;
    if (!choice.group && is_stale(map))
        return -ESTALE;
    /* When too few seem live, what is known of the others may be old: find out. */
    for (enum standard standard = HAS_ROOM; !choice.group && standard <= EXISTS; standard++) {
        choice = choose_group(map, standard);
        live = choice.group ? slots_meeting(map, choice.group, LIVE, bh_now_ms()) : 0;
    }
    if (!choice.group)
        return closed_for_space(map) ? -ENOSPC : -EAGAIN;
    if (geometry->units > MIN(choice.max_data_shards * BH_SHARD_MAX_UNITS, BH_CHUNK_MAX_UNITS))
        return -E2BIG;

    geometry->group = (uint32_t)choice.group->id;
    geometry->data_shards = (uint8_t)bh_stripe_data_shards(geometry->units, choice.max_data_shards);
    geometry->parity_shards = (uint8_t)map->parity_shards;
    uint32_t length = append_rotated(geometry->slots, 0, choice.slots & live);
    append_rotated(geometry->slots, length, choice.slots & ~live);
    size_t shards = (size_t)geometry->data_shards + geometry->parity_shards;
    memset(geometry->slots + shards, 0, sizeof(geometry->slots) - shards);
    *group = choice.group;
    return 0;
}

/* Without this, each attempt during a shortage would leave a partial stripe on the servers. */
static int secure_descriptors(struct bh_lane *lane, const struct bh_fleet_group *group,
                              const struct bh_geometry *geometry)
{
    for (int shard = 0; shard < geometry->data_shards + geometry->parity_shards; shard++)
        if (!bh_lane_secure_descriptor(lane, group->slots[geometry->slots[shard]]))
            return -EAGAIN;
    return 0;
}

static void submit_shards(struct bh_lane *lane, const struct bh_fleet_group *group,
                          const struct bh_geometry *geometry, uint8_t *buffer,
                          struct bh_transfer *transfers)
{
    uint32_t k = geometry->data_shards;
    uint32_t m = geometry->parity_shards;
    uint32_t shard_units = bh_geometry_shard_units(geometry);
    size_t shard_bytes = (size_t)shard_units * BH_UNIT_BYTES;
    size_t data_bytes = (size_t)geometry->units * BH_UNIT_BYTES;
    uint8_t *shards[BH_STRIPE_MAX_SHARDS] = {0};
    for (uint32_t shard = 0; shard < k + m; shard++)
        shards[shard] = buffer + shard * shard_bytes;
    memset(buffer + data_bytes, 0, (size_t)(k * shard_units - geometry->units) * BH_UNIT_BYTES);
    bh_erasure_encode(k, m, shard_bytes, shards);

    for (uint32_t shard = 0; shard < k + m; shard++) {
        struct bh_transfer *transfer = &transfers[shard];
        bh_lane_prepare(lane, transfer, BH_WIRE_WRITE, geometry, shard, 0, shard_units,
                        shards[shard]);
        for (uint32_t unit = 0; unit < shard_units; unit++)
            transfer->checksums[unit] = htole32(bh_unit_checksum(
                geometry->chunk, shard, unit, shards[shard] + (size_t)unit * BH_UNIT_BYTES));
        transfer->request.table_crc = htole32(bh_table_crc(transfer->checksums, shard_units));
        bh_lane_submit(lane, group->slots[geometry->slots[shard]], transfer);
    }
}

/* A node denies a new StorageSet's capabilities until the MDS has told it the key. */
static bool is_learning(struct bh_fleet_target *target)
{
    uint64_t now_ms = bh_now_ms();
    if (!target->denying_since_ms)
        target->denying_since_ms = now_ms;
    return now_ms < target->denying_since_ms + LEARNING_MS;
}

/* Notes what each result says about its target, and gives the verdict on the attempt. */
static int judge(struct bh_fleet *fleet, const struct bh_fleet_map *map,
                 const struct bh_fleet_group *group, const struct bh_geometry *geometry,
                 const int *results)
{
    uint32_t shards = (uint32_t)geometry->data_shards + geometry->parity_shards;
    uint32_t stored = 0;
    for (uint32_t shard = 0; shard < shards; shard++)
        stored += results[shard] == BH_WIRE_OK;

    uint64_t until_ms = bh_now_ms() + bh_fleet_timing(fleet)->target_ms;
    bool met_full = false;
    for (uint32_t shard = 0; shard < shards; shard++) {
        struct bh_fleet_target *target = group->slots[geometry->slots[shard]];
        int result = results[shard];
        /* A broken connection is the node's fault, and a denial by all is the capability's. */
        bool blameless = (result < 0 && result != -ETIMEDOUT) ||
                         (result == BH_WIRE_DENIED && (!stored || is_learning(target)));
        if (result == BH_WIRE_OK) {
            target->full_until_ms = 0;
            target->failing_until_ms = 0;
            target->denying_since_ms = 0;
        } else if (result == BH_WIRE_NO_SPACE) {
            target->full_until_ms = until_ms;
            met_full = true;
        } else if (result == BH_WIRE_STALE_MAP) {
            bh_fleet_map_group(map, group->id)->stale_until_ms = until_ms;
        } else if (!blameless) {
            target->failing_until_ms = until_ms;
        }
    }
    if (stored == shards) {
        bh_fleet_note_passed(fleet, geometry->units);
        return 0;
    }
    return met_full && !choose_group(map, HAS_ROOM).group ? -ENOSPC : -EAGAIN;
}

/*
 * Gives up on the nodes of the `pending` shards that have been silent for `patience_ms`, unless the
 * next attempt would need them.
 */
static void leave_silent(struct bh_lane *lane, const struct bh_fleet_group *group,
                         const struct bh_geometry *geometry, uint32_t pending, uint64_t patience_ms)
{
    uint32_t silent = 0;
    for (; pending; pending &= pending - 1) {
        uint8_t slot = geometry->slots[__builtin_ctz(pending)];
        silent |= (uint32_t)(bh_lane_silent_ms(lane, group->slots[slot]) >= patience_ms) << slot;
    }
    const struct bh_fleet_map *map = bh_lane_map(lane);
    uint32_t others = silent ? slots_meeting(map, group, LIVE, bh_now_ms()) & ~silent : 0;
    if ((uint32_t)__builtin_popcount(others) <= map->parity_shards)
        return;
    for (; silent; silent &= silent - 1)
        bh_lane_give_up(lane, group->slots[__builtin_ctz(silent)]);
}

/* Waits for all even after a failure: the next attempt then knows of every slot that will not do.
 */
static int await_shards(struct bh_fleet *fleet, struct bh_lane *lane,
                        const struct bh_fleet_group *group, const struct bh_geometry *geometry,
                        const struct bh_transfer *transfers, int *results,
                        const struct bh_cancel *cancel)
{
    uint32_t pending = (uint32_t)((1ULL << (geometry->data_shards + geometry->parity_shards)) - 1);
    uint64_t began_ms = bh_now_ms();
    /* The time for which a shard was held back says nothing of how long its peers should take. */
    uint64_t held_ms[BH_STRIPE_MAX_SHARDS] = {0};
    uint64_t least_ms = PATIENCE_HEDGES * (uint64_t)bh_fleet_timing(fleet)->hedge_ms;
    /* Until one node has answered, the silence may be this host's own trouble. */
    uint64_t patience_ms = UINT64_MAX;
    int rc = 0;
    while (pending && !rc) {
        rc = bh_lane_wait(lane, cancel);
        uint64_t now_ms = bh_now_ms();
        for (struct bh_transfer *transfer; (transfer = bh_lane_next(lane));) {
            ptrdiff_t shard = transfer - transfers;
            pending &= ~(1U << shard);
            results[shard] = transfer->result;
            if (transfer->result >= 0)
                patience_ms = least_ms =
                    MAX(least_ms, PATIENCE_PEERS * (now_ms - MAX(began_ms, held_ms[shard])));
        }
        for (uint32_t shards = pending; shards; shards &= shards - 1)
            if (bh_lane_held(lane, group->slots[geometry->slots[__builtin_ctz(shards)]]))
                held_ms[__builtin_ctz(shards)] = now_ms;
        leave_silent(lane, group, geometry, pending, patience_ms);
    }
    return rc;
}

static int conclude(struct bh_fleet *fleet, uint64_t epoch, int rc)
{
    if (rc != -ESTALE)
        return rc;
    /* The caller asked for the map when the attempt before this one failed. */
    bh_fleet_await_map(fleet, epoch, MAP_WAIT_MS);
    return -EAGAIN;
}

int bh_stripe_write(struct bh_fleet *fleet, struct bh_geometry *geometry, void *buffer,
                    const struct bh_cancel *cancel)
{
    bh_assert(geometry->units);
    struct bh_lane *lane;
    int rc = bh_fleet_take_lane(fleet, cancel, &lane);
    if (rc)
        return rc;

    const struct bh_fleet_group *group;
    g_autofree struct bh_transfer *transfers = NULL;
    int results[BH_STRIPE_MAX_SHARDS] = {0};
    rc = place(bh_lane_map(lane), geometry, &group);
    if (!rc)
        rc = secure_descriptors(lane, group, geometry);
    if (!rc) {
        transfers = g_new(struct bh_transfer, geometry->data_shards + geometry->parity_shards);
        submit_shards(lane, group, geometry, buffer, transfers);
        rc = await_shards(fleet, lane, group, geometry, transfers, results, cancel);
    }
    if (!rc)
        rc = judge(fleet, bh_lane_map(lane), group, geometry, results);
    uint64_t epoch = bh_lane_map(lane)->epoch;
    bh_fleet_return_lane(fleet, lane);
    return conclude(fleet, epoch, rc);
}

/* What a lane tells the nodes' health as it goes. */
static void note_health(const struct bh_fleet_map *map, const struct bh_fleet_group *group,
                        const struct bh_geometry *geometry, const int *results, uint32_t silence_ms)
{
    uint64_t now_ms = bh_now_ms();
    for (int shard = 0; shard < geometry->data_shards + geometry->parity_shards; shard++) {
        struct bh_fleet_node *node =
            map->members[group->slots[geometry->slots[shard]]->member].node;
        int result = results[shard];
        bool ours = result == -ECANCELED || result == -EINTR || result == -ENOMEM ||
                    result == -EBUSY || bh_address_lacks_descriptors(result);
        if (result >= 0)
            bh_fleet_node_answered(node, now_ms);
        else if (result != -ETIMEDOUT && !ours)
            bh_fleet_node_failed(node, result, g_strerror(-result), now_ms);
        else if (!ours && bh_fleet_node_unheard_ms(node, now_ms) >= silence_ms / 2)
            bh_fleet_node_failed(node, result, "it does not answer", now_ms);
    }
}

int bh_stripe_write_by(struct bh_fleet *fleet, struct bh_geometry *geometry,
                       const struct bh_stripe_courier *courier)
{
    bh_assert(geometry->units);
    struct bh_fleet_view view;
    int rc = bh_fleet_open_view(fleet, &view);
    if (rc)
        return rc;

    const struct bh_fleet_group *group;
    uint32_t silence_ms = bh_fleet_timing(fleet)->silence_ms;
    int results[BH_STRIPE_MAX_SHARDS];
    for (size_t shard = 0; shard < BH_STRIPE_MAX_SHARDS; shard++)
        results[shard] = -ECANCELED;
    rc = place(view.map, geometry, &group);
    if (!rc && courier->send(courier->context, &view, geometry, silence_ms, results) < 0)
        rc = -ECOMM;
    if (!rc) {
        note_health(view.map, group, geometry, results, silence_ms);
        rc = judge(fleet, view.map, group, geometry, results);
    }
    uint64_t epoch = view.map->epoch;
    bh_fleet_close_view(&view);
    return conclude(fleet, epoch, rc);
}
