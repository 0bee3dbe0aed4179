/* What compaction finds out about the StorageSet, and about the chunks that it might move. */
#include "mds/family/compact_state.h"

#include "common/erasure.h"
#include "mds/family/chunks.h"
#include "mds/family/pins.h"
#include "mds/family/shares.h"

#include <endian.h>

#define SURVEY_MAX_EXTENTS 8192
/* The nodes' figures lag, so this must cover what a few seconds of jobs write. */
#define AMPLE_BYTES (UINT64_C(2) << 30)
#define AMPLE_SHARE 8

void bh_compact_read_map(struct bh_family *family)
{
    struct bh_compaction *compaction = family->compaction;
    const struct bh_realm_link *link = family->setting->link;
    size_t length;
    g_autofree uint8_t *packed =
        link->map(link->realm, family->info->family, compaction->map_epoch, &length);
    Bh__StorageMap *map = packed ? bh__storage_map__unpack(NULL, length, packed) : NULL;
    if (!map)
        return;
    compaction->map_epoch = map->epoch;
    if (!bh_erasure_check(map->data_shards, map->parity_shards, NULL)) {
        compaction->code = (struct bh_code){map->data_shards, map->parity_shards};
        compaction->has_full_stripe = bh_code_has_full_stripe(map);
    }
    bh__storage_map__free_unpacked(map, NULL);
}

struct bh_room bh_compact_room(const struct bh_family *family)
{
    const struct bh_realm_link *link = family->setting->link;
    Bh__Usage usage = BH__USAGE__INIT;
    link->space(link->realm, family->info->family, &usage);
    /* Clients stop short of the end, so a StorageSet that they have filled still has some. */
    return (struct bh_room){.free_units = usage.free_bytes / BH_UNIT_BYTES,
                            .tight = bh_space_usable(usage.capacity_bytes, usage.free_bytes) <=
                                     MIN(usage.capacity_bytes / AMPLE_SHARE, AMPLE_BYTES)};
}

bool bh_source_is_set_aside(const struct bh_family *family, uint64_t chunk)
{
    return g_hash_table_contains(family->compaction->unreadable, GSIZE_TO_POINTER(chunk));
}

bool bh_source_may_move(const struct bh_family *family, const struct bh_source *source)
{
    const GArray *pins = family->upkeep->pins;
    for (guint i = pins->len; i--;) {
        if (le64toh(source->record.born) < g_array_index(pins, struct bh_pin, i).record.tick)
            return false;
    }
    return !bh_source_is_set_aside(family, source->chunk);
}

int bh_source_get_private(struct bh_family *family, const struct bh_member *member,
                          struct bh_source *source)
{
    return bh_chunks_get(family, source->chunk, &source->record)
               ?: bh_shares_sole_holder(family, &source->record) == member &&
                      bh_source_may_move(family, source);
}

struct bh_stretch bh_stretch_of(const struct bh_volume *volume, uint64_t ino,
                                const struct bh_extent *extent)
{
    return (struct bh_stretch){
        .ino = ino,
        .offset = extent->offset,
        .length = extent->length,
        .chunk = extent->chunk,
        .anchor = extent->offset - extent->skip - (uint64_t)extent->unit * volume->unit_payload,
        .unit = extent->unit,
        .units = (uint32_t)bh_extent_units(volume, extent),
    };
}

struct survey {
    struct bh_volume *volume;
    GArray *stretches;
};

static int visit_reference(void *context, struct bh_slice key, struct bh_slice value G_GNUC_UNUSED)
{
    struct survey *survey = context;
    uint64_t numbers[3];
    if (key.length != 1 + sizeof numbers)
        return bh_store_stop(survey->volume->store, "a reference has the wrong length");
    if (survey->stretches->len == SURVEY_MAX_EXTENTS)
        return -E2BIG;
    memcpy(numbers, (const uint8_t *)key.data + 1, sizeof numbers);
    struct bh_extent extent;
    if (bh_extents_get(survey->volume, be64toh(numbers[1]), be64toh(numbers[2]), &extent) ||
        extent.chunk != be64toh(numbers[0]))
        return bh_store_stop(survey->volume->store, "a reference has no extent");
    struct bh_stretch stretch = bh_stretch_of(survey->volume, be64toh(numbers[1]), &extent);
    g_array_append_val(survey->stretches, stretch);
    return 0;
}

int bh_source_survey(struct bh_member *member, uint64_t chunk, GArray *stretches)
{
    struct bh_volume *volume = &member->volume;
    return bh_store_scan(volume->store, volume->id, BH_KEY(BH_TAG_REFERENCE, chunk),
                         BH_KEY(BH_TAG_REFERENCE, chunk + 1), visit_reference,
                         &(struct survey){volume, stretches});
}

struct bh_watch *bh_source_watch(const struct bh_family *family, uint64_t chunk)
{
    return g_hash_table_lookup(family->compaction->pass.watches, GSIZE_TO_POINTER(chunk));
}

struct bh_watch *bh_source_start_watch(struct bh_family *family, uint64_t chunk, bool stays)
{
    struct bh_watch *watch = g_new(struct bh_watch, 1);
    *watch = (struct bh_watch){.stays = stays};
    g_hash_table_insert(family->compaction->pass.watches, GSIZE_TO_POINTER(chunk), watch);
    return watch;
}
