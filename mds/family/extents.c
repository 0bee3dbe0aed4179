#include "mds/family/extents.h"

#include "common/stripe.h"

#include <endian.h>

#define EXTENT_MAX_BYTES ((uint64_t)BH_CHUNK_MAX_UNITS * BH_UNIT_BYTES)
#define BATCH_EXTENTS 128
#define SHORT_OVERWRITE_BYTES (512U << 10)
#define CHANGE_MAX_BYTES (900U << 20) /* leaves room for the rest of a round in one log entry */
#define RECOUNT_BYTES 192             /* the most that settling one adds to the entry */

static uint64_t end_of(const struct bh_extent *extent)
{
    return extent->offset + extent->length;
}

uint64_t bh_extent_units(const struct bh_volume *volume, const struct bh_extent *extent)
{
    return (extent->skip + extent->length + volume->unit_payload - 1) / volume->unit_payload;
}

int bh_extents_chunk_units(struct bh_volume *volume, uint64_t chunk, uint64_t *units)
{
    *units = 0;
    int result = bh_record_get_words(volume->store, volume->id, BH_KEY(BH_TAG_UNITS, chunk), units,
                                     sizeof *units);
    return result == -ENOENT ? 0 : result;
}

static struct bh_recount *start_recount(struct bh_volume *volume, uint64_t chunk)
{
    GArray *all = volume->recounts;
    if (!all->len || g_array_index(all, struct bh_recount, all->len - 1).chunk != chunk) {
        uint64_t units;
        if (bh_extents_chunk_units(volume, chunk, &units))
            return NULL;
        struct bh_recount recount = {chunk, units, units};
        g_array_append_val(all, recount);
    }
    return &g_array_index(all, struct bh_recount, all->len - 1);
}

static int count_units(struct bh_volume *volume, uint64_t chunk, int64_t change)
{
    struct bh_recount *recount = start_recount(volume, chunk);
    if (!recount)
        return -EIO;
    if (change < 0 && recount->after < (uint64_t)-change)
        return bh_store_stop(volume->store, "a chunk counts fewer units than its extents span");
    recount->after += change;
    volume->usage.live_units += change;
    if (recount->after)
        bh_record_put_words(volume->store, volume->id, BH_KEY(BH_TAG_UNITS, chunk), &recount->after,
                            sizeof recount->after);
    else
        bh_store_delete(volume->store, volume->id, BH_KEY(BH_TAG_UNITS, chunk));
    return 0;
}

static int add_extent(struct bh_volume *volume, Bh__Attr *attr, const struct bh_extent *extent)
{
    struct bh_extent_record record = {.chunk = htole64(extent->chunk),
                                      .length = htole32(extent->length),
                                      .unit = htole32(extent->unit),
                                      .skip = htole32(extent->skip),
                                      .unit_number = htole32(extent->unit_number)};
    memcpy(record.salt, extent->salt, sizeof record.salt);
    bh_store_put(volume->store, volume->id, BH_KEY(BH_TAG_EXTENT, attr->ino, end_of(extent)),
                 (struct bh_slice){&record, sizeof record});
    bh_store_put(volume->store, volume->id,
                 BH_KEY(BH_TAG_REFERENCE, extent->chunk, attr->ino, end_of(extent)),
                 (struct bh_slice){0});
    attr->allocated_bytes += extent->length;
    attr->extent_count++;
    return count_units(volume, extent->chunk, (int64_t)bh_extent_units(volume, extent));
}

static int remove_extent(struct bh_volume *volume, Bh__Attr *attr, const struct bh_extent *extent)
{
    bh_store_delete(volume->store, volume->id, BH_KEY(BH_TAG_EXTENT, attr->ino, end_of(extent)));
    bh_store_delete(volume->store, volume->id,
                    BH_KEY(BH_TAG_REFERENCE, extent->chunk, attr->ino, end_of(extent)));
    attr->allocated_bytes -= extent->length;
    attr->extent_count--;
    return count_units(volume, extent->chunk, -(int64_t)bh_extent_units(volume, extent));
}

static int decode(const struct bh_volume *volume, uint64_t end,
                  const struct bh_extent_record *record, struct bh_extent *extent)
{
    *extent = (struct bh_extent){.offset = end - le32toh(record->length),
                                 .length = le32toh(record->length),
                                 .chunk = le64toh(record->chunk),
                                 .unit = le32toh(record->unit),
                                 .skip = le32toh(record->skip),
                                 .unit_number = le32toh(record->unit_number)};
    memcpy(extent->salt, record->salt, sizeof extent->salt);
    if (!extent->chunk || !extent->length || extent->length > end ||
        extent->skip >= volume->unit_payload ||
        extent->unit + bh_extent_units(volume, extent) > BH_CHUNK_MAX_UNITS)
        return bh_store_stop(volume->store, "an extent is impossible");
    return 0;
}

int bh_extents_get(struct bh_volume *volume, uint64_t ino, uint64_t end, struct bh_extent *extent)
{
    struct bh_extent_record record;
    return bh_record_get(volume->store, volume->id, BH_KEY(BH_TAG_EXTENT, ino, end), &record,
                         sizeof record)
               ?: decode(volume, end, &record, extent);
}

struct search {
    const struct bh_volume *volume;
    uint64_t before;
    struct bh_extent *found;
    int count;
    int capacity;
};

static int visit_extent(void *context, struct bh_slice key, struct bh_slice value)
{
    struct search *search = context;
    struct bh_extent_record record;
    uint64_t end;
    if (bh_key_last_number(search->volume->store, key, 2, &end) || value.length != sizeof record)
        return bh_store_stop(search->volume->store, "an extent has the wrong length");
    memcpy(&record, value.data, sizeof record);
    struct bh_extent *extent = &search->found[search->count];
    if (decode(search->volume, end, &record, extent))
        return -EIO;
    return extent->offset >= search->before || ++search->count == search->capacity;
}

/* The first extents that overlap [offset, before). The scan's bound keeps it off far tombstones. */
int bh_extents_find(struct bh_volume *volume, const Bh__Attr *attr, uint64_t offset,
                    uint64_t before, struct bh_extent *found, int capacity)
{
    if (offset >= MIN(before, attr->size) || !attr->allocated_bytes)
        return 0;
    uint64_t last_end = MIN(attr->size, before + EXTENT_MAX_BYTES);
    struct search search = {volume, before, found, 0, capacity};
    int result =
        bh_store_scan(volume->store, volume->id, BH_KEY(BH_TAG_EXTENT, attr->ino, offset + 1),
                      BH_KEY(BH_TAG_EXTENT, attr->ino, last_end + 1), visit_extent, &search);
    return result < 0 ? result : search.count;
}

int bh_extents_list(struct bh_volume *volume, const Bh__Attr *attr, uint64_t offset,
                    struct bh_extent *extents, int capacity)
{
    return bh_extents_find(volume, attr, offset, attr->size, extents, capacity);
}

struct bh_extent bh_extent_tail(const struct bh_volume *volume, struct bh_extent extent,
                                uint64_t offset)
{
    uint64_t skipped = extent.skip + (offset - extent.offset);
    extent.length = end_of(&extent) - offset;
    extent.offset = offset;
    extent.unit += skipped / volume->unit_payload;
    extent.unit_number += skipped / volume->unit_payload;
    extent.skip = skipped % volume->unit_payload;
    return extent;
}

struct bh_extent bh_extent_slice(const struct bh_volume *volume, struct bh_extent extent,
                                 uint64_t offset, uint64_t end)
{
    extent = bh_extent_tail(volume, extent, MAX(offset, extent.offset));
    extent.length = MIN(end, end_of(&extent)) - extent.offset;
    return extent;
}

static int cut(struct bh_volume *volume, Bh__Attr *attr, const struct bh_extent *extent,
               uint64_t offset, uint64_t end)
{
    int result = remove_extent(volume, attr, extent);
    if (!result && extent->offset < offset) {
        struct bh_extent head = *extent;
        head.length = offset - extent->offset;
        result = add_extent(volume, attr, &head);
    }
    if (!result && end_of(extent) > end) {
        struct bh_extent tail = bh_extent_tail(volume, *extent, end);
        result = add_extent(volume, attr, &tail);
    }
    return result;
}

static int punch(struct bh_volume *volume, Bh__Attr *attr, uint64_t offset, uint64_t end)
{
    struct bh_extent found[BATCH_EXTENTS];
    for (uint64_t next = offset;; next = end_of(&found[BATCH_EXTENTS - 1])) {
        int count = bh_extents_find(volume, attr, next, end, found, BATCH_EXTENTS);
        for (int i = 0; i < count; i++) {
            if (cut(volume, attr, &found[i], offset, end))
                return -EIO;
        }
        size_t settling_bytes = (size_t)volume->recounts->len * RECOUNT_BYTES;
        if (bh_store_pending_bytes(volume->store) + settling_bytes > CHANGE_MAX_BYTES)
            return -EFBIG;
        if (count < BATCH_EXTENTS)
            return MIN(count, 0);
    }
}

static bool continues(const struct bh_volume *volume, const struct bh_extent *first,
                      const struct bh_extent *second)
{
    struct bh_extent next = bh_extent_tail(volume, *first, end_of(first));
    return second->offset == next.offset && second->chunk == next.chunk &&
           second->unit == next.unit && second->skip == next.skip &&
           second->unit_number == next.unit_number && second->unit_number >= first->unit_number &&
           memcmp(second->salt, next.salt, sizeof next.salt) == 0;
}

static int absorb_previous(struct bh_volume *volume, Bh__Attr *attr, struct bh_extent *extent)
{
    /* Nothing can come before the very start of a chunk. */
    if (!attr->allocated_bytes || (!extent->unit && !extent->skip))
        return 0;
    struct bh_extent previous;
    int result = bh_extents_get(volume, attr->ino, extent->offset, &previous);
    if (result || !continues(volume, &previous, extent))
        return result == -ENOENT ? 0 : result;
    uint64_t length = previous.length + extent->length;
    *extent = previous;
    extent->length = length;
    return remove_extent(volume, attr, &previous);
}

static int absorb_next(struct bh_volume *volume, Bh__Attr *attr, struct bh_extent *extent)
{
    struct bh_extent next;
    int count = bh_extents_find(volume, attr, end_of(extent), end_of(extent) + 1, &next, 1);
    if (count <= 0 || !continues(volume, extent, &next))
        return MIN(count, 0);
    extent->length += next.length;
    return remove_extent(volume, attr, &next);
}

int bh_extents_write(struct bh_volume *volume, Bh__Attr *attr, const struct bh_extent *extent)
{
    if (extent->chunk && extent->offset < attr->size && extent->length < SHORT_OVERWRITE_BYTES)
        g_array_append_vals(volume->overwrites, &(struct bh_overwrite){attr->ino, extent->offset},
                            1);
    int result = punch(volume, attr, extent->offset, end_of(extent));
    if (result || !extent->chunk)
        return result;
    struct bh_extent merged = *extent;
    if (absorb_previous(volume, attr, &merged) || absorb_next(volume, attr, &merged))
        return -EIO;
    return add_extent(volume, attr, &merged);
}

int bh_extents_purge(struct bh_volume *volume, uint64_t ino, uint64_t *offset)
{
    Bh__Attr attr = {.ino = ino, .size = BH_FILE_MAX_BYTES, .allocated_bytes = BH_FILE_MAX_BYTES};
    struct bh_extent found[BATCH_EXTENTS];
    int count = bh_extents_list(volume, &attr, *offset, found, BATCH_EXTENTS);
    for (int i = 0; i < count; i++) {
        if (remove_extent(volume, &attr, &found[i]))
            return -EIO;
        *offset = end_of(&found[i]);
    }
    return count;
}
