#include "mds/family/copy.h"

#define BATCH_EXTENTS 64

/* Appends the extents that overlap a range, whole. -E2BIG if they are too many for one op. */
static int gather(struct bh_volume *volume, const Bh__Attr *file, uint64_t offset, uint64_t length,
                  GArray *extents)
{
    struct bh_extent found[BATCH_EXTENTS];
    for (uint64_t next = offset;;) {
        int count = bh_extents_list(volume, file, next, found, BATCH_EXTENTS);
        for (int i = 0; i < count; i++) {
            if (found[i].offset >= offset + length)
                return 0;
            if (extents->len == BH_COPY_MAX_EXTENTS)
                return -E2BIG;
            g_array_append_val(extents, found[i]);
            next = found[i].offset + found[i].length;
        }
        if (count < BATCH_EXTENTS)
            return MIN(count, 0);
    }
}

/* The part of one of the source's extents that is copied, at its place in the target. */
static struct bh_extent transpose(const struct bh_volume *volume, const Bh__Op *op,
                                  struct bh_extent extent)
{
    if (extent.offset < op->source_offset)
        extent = bh_extent_tail(volume, extent, op->source_offset);
    uint64_t into_range = extent.offset - op->source_offset;
    extent.offset = op->extent->offset + into_range;
    extent.length = MIN(extent.length, op->extent->length - into_range);
    return extent;
}

static int write_hole(struct bh_volume *volume, Bh__Attr *target, uint64_t offset, uint64_t end)
{
    struct bh_extent hole = {.offset = offset, .length = end - offset};
    return hole.length ? bh_extents_write(volume, target, &hole) : 0;
}

struct bh_volume bh_copy_origin(const struct bh_volume *volume, const Bh__Op *op)
{
    return (struct bh_volume){.store = volume->store,
                              .id = op->source_snapshot ?: volume->id,
                              .unit_payload = volume->unit_payload};
}

int bh_copy_extents(struct bh_volume *volume, const Bh__Op *op, const Bh__Attr *source,
                    Bh__Attr *target)
{
    const Bh__Extent *range = op->extent;
    if (op->source_offset + range->length > source->size)
        return -ESTALE;
    g_autoptr(GArray) copied = g_array_new(FALSE, FALSE, sizeof(struct bh_extent));
    g_autoptr(GArray) replaced = g_array_new(FALSE, FALSE, sizeof(struct bh_extent));
    struct bh_volume origin = bh_copy_origin(volume, op);
    int result = gather(&origin, source, op->source_offset, range->length, copied)
                     ?: gather(volume, target, range->offset, range->length, replaced);
    volume->copied_extents += copied->len + replaced->len;
    if (result)
        return result;

    uint64_t written = range->offset;
    for (guint i = 0; !result && i < copied->len; i++) {
        struct bh_extent extent = transpose(volume, op, g_array_index(copied, struct bh_extent, i));
        result = write_hole(volume, target, written, extent.offset)
                     ?: bh_extents_write(volume, target, &extent);
        written = extent.offset + extent.length;
    }
    if (!result)
        result = write_hole(volume, target, written, range->offset + range->length);
    /* The other half of the bound is left to the writes that then take over. */
    return !result && target->extent_count > BH_FILE_MAX_EXTENTS / 2 ? -EOPNOTSUPP : result;
}
