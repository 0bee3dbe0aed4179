/* Maps, capabilities and geometries from the MDS. Nothing here connects to a map's addresses. */
#include "common/fleet.h"
#include "common/stripe_band.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void cut_whole_chunk(const struct bh_geometry *geometry)
{
    static uint8_t units[BH_CHUNK_MAX_UNITS * BH_UNIT_BYTES];
    uint32_t first = (uint32_t)(geometry->chunk % geometry->units);
    const struct bh_stripe_range range = {geometry, first, geometry->units - first, units, NULL};
    struct bh_band band;
    uint32_t total = 0;
    for (uint32_t cursor = 0; bh_band_cut(&band, &range, BH_SCRATCH_UNITS, &cursor);) {
        bh_assert(band.unit_count && bh_band_scratch_units(&band) <= BH_SCRATCH_UNITS);
        total += band.unit_count * (uint32_t)__builtin_popcount(band.wanted);
    }
    bh_assert(total == range.unit_count);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct bh_fleet *fleet = bh_fleet_new(0, NULL);
    Bh__StorageMap *map = bh__storage_map__unpack(NULL, size, data);
    if (map && !bh_fleet_set_map(fleet, map))
        bh_assert(!bh_fleet_set_map(fleet, map) && bh_stripe_buffer_bytes(fleet));
    Bh__Capability *capability = bh__capability__unpack(NULL, size, data);
    if (capability)
        bh_fleet_set_capability(fleet, capability);
    Bh__Chunk *chunk = bh__chunk__unpack(NULL, size, data);
    struct bh_geometry geometry;
    if (chunk && !bh_geometry_from_proto(&geometry, chunk))
        cut_whole_chunk(&geometry);

    bh__storage_map__free_unpacked(map, NULL);
    bh__capability__free_unpacked(capability, NULL);
    bh__chunk__free_unpacked(chunk, NULL);
    bh_fleet_free(fleet);
    return 0;
}
