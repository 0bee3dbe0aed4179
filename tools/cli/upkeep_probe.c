#include "tools/cli/upkeep_probe.h"

#include "common/checksum.h"
#include "common/clock.h"

#include <endian.h>

#define WINDOW_TRANSFERS 128
#define DEEP_WINDOW_TRANSFERS 16
#define RENEW_MS 600000 /* well within a capability's life */
#define SILENT_MS 60000

struct fetch {
    struct bh_transfer transfer; /* first, so that the lane hands back the fetch */
    struct bh_probe *probe;
    uint64_t node;
    uint32_t first_unit;
    uint32_t unit_count;
    uint8_t *units;
};

int bh_prober_open(struct bh_prober *prober, struct bh_upkeeper *keeper,
                   const struct bh_listed_volume *volume)
{
    int rc = keeper->fabric ? 0
                            : bh_fabric_new(&keeper->realm.settings.fabric, false, &keeper->fabric,
                                            keeper->error);
    *prober = (struct bh_prober){.keeper = keeper,
                                 .volume = volume,
                                 .fleet = bh_fleet_new(volume->family, keeper->fabric),
                                 .silent = g_hash_table_new(NULL, NULL)};
    return rc < 0 ? rc : bh_prober_ask(prober, NULL);
}

void bh_prober_clear(struct bh_prober *prober)
{
    bh__storage_map__free_unpacked(prober->map, NULL);
    bh_fleet_free(prober->fleet);
    g_clear_pointer(&prober->silent, g_hash_table_unref);
}

static bool take_map(struct bh_prober *prober, ProtobufCBinaryData packed)
{
    if (!packed.len)
        return prober->map != NULL;
    Bh__StorageMap *map = bh__storage_map__unpack(NULL, packed.len, packed.data);
    bool good = map && bh_fleet_set_map(prober->fleet, map) == 0;
    bool newer = good && (!prober->map || map->epoch >= prober->map->epoch);
    bh__storage_map__free_unpacked(newer ? prober->map : map, NULL);
    if (newer)
        prober->map = map;
    return good;
}

int bh_prober_ask(struct bh_prober *prober, GArray *chunks)
{
    g_autoptr(Bh__UpkeepReply) reply = NULL;
    Bh__UpkeepRequest *request = BH_UPKEEP(ASK, .map_epoch = prober->map ? prober->map->epoch : 0,
                                           .n_chunks = chunks ? chunks->len : 0,
                                           .chunks = chunks ? (uint64_t *)chunks->data : NULL);
    int rc = bh_upkeep_call(prober->keeper, prober->volume, request, &reply);
    if (rc != 0)
        return rc;
    const Bh__UpkeepReply *answer = reply;
    if (!answer->capability || bh_fleet_set_capability(prober->fleet, answer->capability) < 0 ||
        !take_map(prober, answer->map))
        return bh_fail(prober->keeper->error, -EPROTO,
                       "the MDS sent a malformed map: check its version");
    prober->asked_ms = bh_now_ms();
    if (chunks)
        g_array_append_vals(g_array_set_size(chunks, 0), answer->chunks, (guint)answer->n_chunks);
    return 0;
}

const Bh__StripeGroup *bh_prober_group(const struct bh_prober *prober, uint32_t id)
{
    const Bh__StorageMap *map = prober->map;
    if (id >= 1 && id <= map->n_groups && map->groups[id - 1]->id == id)
        return map->groups[id - 1];
    for (size_t i = 0; i < map->n_groups; i++) {
        if (map->groups[i]->id == id)
            return map->groups[i];
    }
    return NULL;
}

uint64_t bh_prober_target(const struct bh_prober *prober, uint32_t group, uint32_t slot)
{
    const Bh__StripeGroup *found = bh_prober_group(prober, group);
    return found && slot < found->n_targets ? found->targets[slot] : 0;
}

static int compare_target(const void *id, const void *target)
{
    uint64_t left = *(const uint64_t *)id;
    uint64_t right = ((const struct bh_fleet_target *)target)->id;
    return (left > right) - (left < right);
}

/* NULL if it is lost or unknown. */
static const struct bh_fleet_target *find_target(const struct bh_fleet_map *map, uint64_t id)
{
    const struct bh_fleet_target *target =
        map->target_count
            ? bsearch(&id, map->targets, map->target_count, sizeof *map->targets, compare_target)
            : NULL;
    return target && !target->lost ? target : NULL;
}

bool bh_prober_is_lost(const struct bh_prober *prober, uint64_t target)
{
    struct bh_fleet_map *map = bh_fleet_get_map(prober->fleet);
    bool lost = !find_target(map, target);
    bh_fleet_map_unref(map);
    return lost;
}

static void condemn(struct bh_probe *probe)
{
    probe->state = BH_SHARD_BAD;
    memset(probe->bad_units, 0xff, sizeof probe->bad_units);
}

/* False if there is nothing to ask. */
static bool start(struct bh_prober *prober, struct bh_lane *lane, struct fetch *fetch,
                  struct bh_probe *probe, bool deep)
{
    const struct bh_fleet_map *map = bh_lane_map(lane);
    const struct bh_fleet_target *target = find_target(map, probe->target);
    probe->state = BH_SHARD_UNREACHABLE;
    memset(probe->bad_units, 0, sizeof probe->bad_units);
    if (!target) {
        condemn(probe);
        return false;
    }
    fetch->node = map->members[target->member].id;
    if (bh_now_ms() <
        GPOINTER_TO_SIZE(g_hash_table_lookup(prober->silent, GSIZE_TO_POINTER(fetch->node))))
        return false;
    uint32_t units = bh_geometry_shard_units(probe->geometry);
    fetch->probe = probe;
    fetch->unit_count = deep ? units : 1;
    fetch->first_unit = units - fetch->unit_count;
    bh_lane_prepare(lane, &fetch->transfer, BH_WIRE_READ, probe->geometry, probe->shard,
                    fetch->first_unit, fetch->unit_count, fetch->units);
    bh_lane_submit(lane, target, &fetch->transfer);
    return true;
}

static void verify(const struct fetch *fetch)
{
    struct bh_probe *probe = fetch->probe;
    probe->state = BH_SHARD_GOOD;
    for (uint32_t i = 0; i < fetch->unit_count; i++) {
        uint32_t unit = fetch->first_unit + i;
        if (le32toh(fetch->transfer.checksums[i]) ==
            bh_unit_checksum(probe->geometry->chunk, probe->shard, unit,
                             fetch->units + (size_t)i * BH_UNIT_BYTES))
            continue;
        probe->state = BH_SHARD_BAD;
        probe->bad_units[unit / 64] |= UINT64_C(1) << unit % 64;
    }
}

static void finish(struct bh_prober *prober, const struct fetch *fetch)
{
    switch (fetch->transfer.result) {
    case BH_WIRE_OK:
        verify(fetch);
        break;
    case BH_WIRE_NO_SHARD:
    case BH_WIRE_IO_ERROR:
    case BH_WIRE_BAD_CHECKSUM:
    case BH_WIRE_BAD_RANGE:
        condemn(fetch->probe);
        break;
    case -ETIMEDOUT:
        g_hash_table_insert(prober->silent, GSIZE_TO_POINTER(fetch->node),
                            GSIZE_TO_POINTER(bh_now_ms() + SILENT_MS));
        break;
    default:
        break;
    }
}

int bh_prober_run(struct bh_prober *prober, struct bh_probe *probes, size_t count, bool deep)
{
    int rc = bh_now_ms() > prober->asked_ms + RENEW_MS ? bh_prober_ask(prober, NULL) : 0;
    if (rc != 0 || !count)
        return rc;
    struct bh_lane *lane = NULL;
    bh_assert(bh_fleet_take_lane(prober->fleet, NULL, &lane) == 0);
    size_t window = MIN(count, deep ? DEEP_WINDOW_TRANSFERS : WINDOW_TRANSFERS);
    size_t buffer_bytes = (size_t)(deep ? BH_SHARD_MAX_UNITS : 1) * BH_UNIT_BYTES;
    g_autofree struct fetch *fetches = g_new0(struct fetch, window);
    g_autofree uint8_t *buffers = g_malloc_n(window, buffer_bytes);
    g_autoptr(GPtrArray) idle = g_ptr_array_new();
    for (size_t i = 0; i < window; i++) {
        fetches[i].units = buffers + i * buffer_bytes;
        g_ptr_array_add(idle, &fetches[i]);
    }
    for (size_t next = 0; next < count || idle->len < window;) {
        for (; next < count && idle->len; next++) {
            if (start(prober, lane, idle->pdata[idle->len - 1], &probes[next], deep))
                g_ptr_array_set_size(idle, (gint)idle->len - 1);
        }
        if (idle->len < window)
            bh_lane_wait(lane, NULL);
        for (struct bh_transfer *transfer; (transfer = bh_lane_next(lane));) {
            finish(prober, (struct fetch *)transfer);
            g_ptr_array_add(idle, transfer);
        }
    }
    bh_fleet_return_lane(prober->fleet, lane);
    return 0;
}
