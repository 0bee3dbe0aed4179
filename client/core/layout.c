#include "client/core/layout.h"

#include "client/core/extent_cache.h"
#include "client/core/handle.h"
#include "client/core/survey.h"
#include "common/size.h"

#include <string.h>

/* Longer runs get chunks of their own. */
#define PACKED_MAX_BYTES (512 * BH_KIB)
#define SURVEY_MAX_STRETCHES 8192 /* whoever changes the map waits for a survey */

struct bh_stretch bh_stretch_of(const struct bh_extent *extent, uint32_t payload_bytes,
                                uint64_t offset, uint64_t end)
{
    struct bh_extent slice = bh_extent_slice(extent, offset, end);
    struct bh_stretch stretch = {.offset = offset, .length = MIN(slice.length, BH_GIB)};
    const struct bh_chunk *chunk = extent->chunk;
    if (!chunk)
        return stretch;

    uint32_t unit = slice.position / payload_bytes;
    uint32_t block_end = unit - unit % BH_SHARD_MAX_UNITS + BH_SHARD_MAX_UNITS;
    stretch.length = MIN(stretch.length, block_end * payload_bytes - slice.position);
    stretch.skip = slice.position % payload_bytes;
    stretch.first_unit = unit % chunk->part_units;
    stretch.unit_count = (stretch.skip + stretch.length - 1) / payload_bytes + 1;
    stretch.first_number = unit + extent->number_shift;
    memcpy(stretch.salt, extent->salt, BH_SALT_BYTES);
    stretch.geometry = chunk->parts[unit / chunk->part_units];
    return stretch;
}

static bool enter_settled(struct bh_inode *inode)
{
    if (!inode->settled)
        return false;
    inode->planners++;
    if (inode->settled && bh_live(inode->client))
        return true;
    inode->planners--;
    return false;
}

/* On success the caller is among the inode's planners. */
static bool enter(struct bh_inode *inode)
{
    if (enter_settled(inode))
        return true;
    BH_LOCKED(inode->client);
    if (inode->lease.recalled || !bh_inode_covers(inode, BH_USE_READ))
        return false;
    inode->settled = true;
    inode->planners++;
    return true;
}

/* A planner's way through the map. */
struct cursor {
    const struct bh_inode *inode;
    const struct bh_extent *extent; /* that holds `offset`; NULL if that is unknown */
    uint64_t offset;
};

static struct cursor cursor_at(const struct bh_inode *inode, uint64_t offset)
{
    return (struct cursor){inode, bh_extent_map_find(&inode->extents, offset), offset};
}

/* Returns false where the extent is not known, or not stored. */
static bool next_stretch(struct cursor *cursor, uint64_t end, struct bh_stretch *stretch)
{
    const struct bh_inode *inode = cursor->inode;
    const struct bh_extent *extent = cursor->extent;
    if (!extent ||
        (extent->chunk && (extent->chunk->state != BH_CHUNK_STORED || extent->chunk->doubted)))
        return false;
    *stretch = bh_stretch_of(extent, inode->client->payload_bytes, cursor->offset, end);
    stretch->packed =
        inode->attr.size <= PACKED_MAX_BYTES && stretch->geometry.units > 2 * stretch->unit_count;
    cursor->offset += stretch->length;
    if (cursor->offset == bh_extent_end(extent) && cursor->offset < end)
        cursor->extent = bh_extent_map_next(extent);
    return true;
}

bool bh_layout_find(struct bh_handle *handle, uint64_t offset, uint64_t length, GArray *stretches)
{
    struct bh_inode *inode = handle->inode;
    if (!enter(inode))
        return false;
    guint before = stretches->len;
    uint64_t size = inode->attr.size;
    uint64_t end = offset < size ? offset + MIN(length, size - offset) : offset;
    struct cursor cursor = cursor_at(inode, offset);
    bool found = handle->losses == inode->losses;
    struct bh_stretch stretch;
    while (found && cursor.offset < end && (found = next_stretch(&cursor, end, &stretch)))
        g_array_append_val(stretches, stretch);
    inode->planners--;
    if (!found)
        g_array_set_size(stretches, before);
    return found;
}

void bh_layout_survey(struct bh_handle *handle, struct bh_survey *survey)
{
    struct bh_inode *inode = handle->inode;
    if (!enter(inode))
        return;
    uint64_t size = inode->attr.size;
    struct cursor cursor = cursor_at(inode, survey->offset);
    struct bh_stretch stretch;
    for (int i = 0; i < SURVEY_MAX_STRETCHES && cursor.offset < size; i++)
        if (!next_stretch(&cursor, size, &stretch) || !bh_survey_add(survey, &stretch))
            break;
    bool unknown = cursor.offset < size && !cursor.extent;
    inode->planners--;
    if (unknown && !inode->fetching_ahead) {
        BH_LOCKED(inode->client);
        bh_extent_cache_fetch_ahead(inode, cursor.offset);
    }
}

struct bh_stripe_range bh_stretch_range(const struct bh_stretch *stretch)
{
    return (struct bh_stripe_range){.geometry = &stretch->geometry,
                                    .first_unit = stretch->first_unit,
                                    .unit_count = stretch->unit_count};
}

bool bh_stretch_join(struct bh_stripe_range *range, const struct bh_stretch *stretch,
                     uint32_t max_units)
{
    if (!stretch->unit_count || stretch->geometry.chunk != range->geometry->chunk ||
        stretch->first_unit < range->first_unit)
        return false;
    uint32_t skipped = stretch->first_unit - range->first_unit;
    if (skipped > range->unit_count || skipped + stretch->unit_count > max_units)
        return false;
    range->unit_count = MAX(range->unit_count, skipped + stretch->unit_count);
    return true;
}

const uint8_t *bh_stretch_units(const struct bh_stretch *stretch,
                                const struct bh_stripe_range *range)
{
    return (const uint8_t *)range->units +
           (size_t)(stretch->first_unit - range->first_unit) * BH_UNIT_BYTES;
}

int bh_stretch_decrypt(const struct bh_stretch *stretch, struct bh_cipher *cipher,
                       const uint8_t *units, uint8_t *plaintext)
{
    if (!stretch->unit_count) {
        memset(plaintext, 0, stretch->length);
        return 0;
    }
    uint32_t payload_bytes = bh_cipher_payload_bytes(cipher);
    uint32_t number = stretch->first_number;
    for (uint32_t left = stretch->length, skip = stretch->skip; left > 0; skip = 0) {
        uint8_t partial[BH_UNIT_BYTES];
        bool whole = skip == 0 && left >= payload_bytes;
        uint32_t count = whole ? left / payload_bytes : 1;
        uint32_t length = MIN(left, count * payload_bytes - skip);
        if (bh_cipher_decrypt(cipher, stretch->salt, number, count, units,
                              whole ? plaintext : partial) < 0) {
            bh_log_error("chunk %" PRIu64 " fails authentication: it was tampered with",
                         stretch->geometry.chunk);
            return -EIO;
        }
        if (!whole)
            memcpy(plaintext, partial + skip, length);
        plaintext += length;
        left -= length;
        number += count;
        units += (size_t)count * BH_UNIT_BYTES;
    }
    return 0;
}
