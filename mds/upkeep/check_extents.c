/* What one member's extents, back-references and counts say of each other. */
#include "mds/upkeep/check.h"

#include <endian.h>
#include <inttypes.h>
#include <sys/stat.h>

static uint64_t units_of(const struct bh_check *check, const struct bh_extent *extent)
{
    return (extent->skip + extent->length + check->unit_payload - 1) / check->unit_payload;
}

static bool decode_extent(const struct bh_check *check, const struct bh_image_pair *pair,
                          struct bh_extent *extent)
{
    struct bh_extent_record record;
    if (!bh_image_record(pair, &record, sizeof record))
        return false;
    uint64_t end = bh_image_number(pair, 1);
    *extent = (struct bh_extent){.offset = end - le32toh(record.length),
                                 .length = le32toh(record.length),
                                 .chunk = le64toh(record.chunk),
                                 .unit = le32toh(record.unit),
                                 .skip = le32toh(record.skip)};
    return extent->chunk && extent->length && extent->length <= end && end <= BH_FILE_MAX_BYTES &&
           extent->skip < check->unit_payload &&
           extent->unit + units_of(check, extent) <= BH_CHUNK_MAX_UNITS;
}

bool bh_check_extent(const struct bh_check *check, uint64_t ino, uint64_t end,
                     struct bh_extent *extent)
{
    struct bh_image_pair pair;
    return bh_check_find(check, BH_KEY(BH_TAG_EXTENT, ino, end), &pair) &&
           decode_extent(check, &pair, extent);
}

#define EXTENT_FLAW(flaw, what)                                                                    \
    bh_check_flaw(check, (flaw), "the extent of inode %" PRIu64 " that ends at %" PRIu64 " " what, \
                  ino, end)

static void check_extent(struct bh_check *check, uint64_t ino, const struct bh_extent *extent)
{
    uint64_t end = extent->offset + extent->length;
    struct bh_inode_record inode;
    if (!bh_check_inode(check, ino, &inode)) {
        if (!bh_check_has(check, BH_KEY(BH_TAG_ORPHAN, ino)))
            EXTENT_FLAW(BH_FLAW_EXTENT, "has no inode");
    } else if (!S_ISREG(le32toh(inode.mode)) || end > le64toh(inode.size)) {
        EXTENT_FLAW(BH_FLAW_EXTENT, "lies outside its file");
    }
    if (!bh_check_has(check, BH_KEY(BH_TAG_REFERENCE, extent->chunk, ino, end)))
        EXTENT_FLAW(BH_FLAW_REFERENCE, "has no back-reference");
    if (!bh_check_has(check, BH_KEY(BH_TAG_UNITS, extent->chunk)))
        EXTENT_FLAW(BH_FLAW_UNITS, "is in a chunk that counts no units");
    struct bh_image_pair pair;
    struct bh_check_shards shards;
    if (!bh_image_find(check->image, BH_STORE_FAMILY_DB, BH_KEY(BH_TAG_GEOMETRY, extent->chunk),
                       &pair))
        EXTENT_FLAW(BH_FLAW_GEOMETRY, "is in a chunk with no geometry");
    else if (bh_check_shards(&pair, &shards) &&
             extent->unit + units_of(check, extent) > shards.geometry.units)
        EXTENT_FLAW(BH_FLAW_GEOMETRY, "runs past the end of its chunk");
}

static void check_extents(struct bh_check *check)
{
    uint64_t last_ino = 0;
    uint64_t last_end = 0;
    struct bh_image_pair pair;
    for (BH_CHECK_EACH(check, BH_BARE_KEY(BH_TAG_EXTENT), pair)) {
        uint64_t ino = bh_image_number(&pair, 0);
        uint64_t end = bh_image_number(&pair, 1);
        struct bh_extent extent;
        if (!decode_extent(check, &pair, &extent)) {
            EXTENT_FLAW(BH_FLAW_EXTENT, "is impossible");
            continue;
        }
        if (ino == last_ino && extent.offset < last_end)
            EXTENT_FLAW(BH_FLAW_EXTENT, "overlaps the one before");
        check_extent(check, ino, &extent);
        last_ino = ino;
        last_end = end;
    }
}

/* The units of the extent that a back-reference leads to; 0 if it leads to none. */
static uint64_t follow(const struct bh_check *check, const struct bh_image_pair *reference)
{
    struct bh_extent extent;
    bool found = bh_check_extent(check, bh_image_number(reference, 1),
                                 bh_image_number(reference, 2), &extent);
    return found && extent.chunk == bh_image_number(reference, 0) ? units_of(check, &extent) : 0;
}

/* Returns the units that the volume counts. */
static uint64_t check_counts(struct bh_check *check)
{
    struct bh_image_pair pair;
    for (BH_CHECK_EACH(check, BH_BARE_KEY(BH_TAG_REFERENCE), pair)) {
        if (!follow(check, &pair))
            bh_check_flaw(check, BH_FLAW_REFERENCE,
                          "chunk %" PRIu64 " refers to an extent that inode %" PRIu64 " lacks",
                          bh_image_number(&pair, 0), bh_image_number(&pair, 1));
    }
    uint64_t total = 0;
    for (BH_CHECK_EACH(check, BH_BARE_KEY(BH_TAG_UNITS), pair)) {
        uint64_t chunk = bh_image_number(&pair, 0);
        uint64_t counted = 0;
        uint64_t spanned = 0;
        bh_image_words(&pair, &counted, sizeof counted);
        struct bh_slice prefix = BH_KEY(BH_TAG_REFERENCE, chunk);
        struct bh_image_pair reference;
        for (BH_CHECK_EACH(check, prefix, reference))
            spanned += follow(check, &reference);
        if (!counted || counted != spanned)
            bh_check_flaw(check, BH_FLAW_UNITS,
                          "chunk %" PRIu64 " counts %" PRIu64
                          " units, and its extents span %" PRIu64,
                          chunk, counted, spanned);
        total += counted;
    }
    return total;
}

void bh_check_extents(struct bh_check *check)
{
    check_extents(check);
    uint64_t units = check_counts(check);
    struct bh_image_pair pair;
    struct bh_volume_record usage;
    if (!bh_check_find(check, BH_BARE_KEY(BH_TAG_VOLUME), &pair) ||
        !bh_image_words(&pair, &usage, sizeof usage))
        bh_check_flaw(check, BH_FLAW_RECORD, "it has no header");
    else if (usage.live_units != units || usage.inodes != check->inodes->len)
        bh_check_flaw(check, BH_FLAW_USAGE,
                      "it has %" PRIu64 " units and %u inodes, not %" PRIu64 " and %" PRIu64, units,
                      check->inodes->len, usage.live_units, usage.inodes);
}
