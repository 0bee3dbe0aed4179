/* The shapes of all records, and what extents, chunks and counters say of each other. */
#include "mds/upkeep/check.h"

#include <endian.h>
#include <inttypes.h>
#include <sys/stat.h>

#define EXACTLY(type) sizeof(type), sizeof(type)

static const struct shape {
    enum bh_tag tag;
    size_t numbers; /* in the key */
    size_t least_bytes;
    size_t most_bytes;
} shapes[] = {
    {BH_TAG_FAMILY, 0, EXACTLY(struct bh_family_record)},
    {BH_TAG_WRAPPED_KEY, 0, 1, BH_STORE_VALUE_MAX_BYTES},
    {BH_TAG_KEY_SOURCE, 0, 1, BH_KEY_SOURCE_MAX_BYTES},
    {BH_TAG_CLIENT, 1, 1, BH_STORE_VALUE_MAX_BYTES},
    {BH_TAG_PROGRESS, 1, EXACTLY(struct bh_progress_record)},
    {BH_TAG_GEOMETRY, 1, EXACTLY(struct bh_geometry_record)},
    {BH_TAG_UPKEEP, 0, EXACTLY(struct bh_upkeep_record)},
    {BH_TAG_PIN, 1, EXACTLY(struct bh_pin_record)},
    {BH_TAG_RETAINED, 1, EXACTLY(struct bh_retained_record)},
    {BH_TAG_BRANCH, 1, EXACTLY(struct bh_branch_record)},
    {BH_TAG_MEMBER, 1, EXACTLY(struct bh_member_record)},
    {BH_TAG_VOLUME, 0, EXACTLY(struct bh_volume_record)},
    {BH_TAG_INODE, 1, EXACTLY(struct bh_inode_record)},
    {BH_TAG_TARGET, 1, 1, BH_STORED_TARGET_MAX_BYTES},
    {BH_TAG_XATTRS, 1, 1, BH_STORED_XATTRS_MAX_BYTES},
    {BH_TAG_NAME, 1, EXACTLY(struct bh_entry_record)},
    {BH_TAG_COOKIE, 2, sizeof(struct bh_entry_record) + 1,
     sizeof(struct bh_entry_record) + BH_STORED_NAME_MAX_BYTES},
    {BH_TAG_EXTENT, 2, EXACTLY(struct bh_extent_record)},
    {BH_TAG_UNITS, 1, EXACTLY(uint64_t)},
    {BH_TAG_REFERENCE, 3, 0, 0},
    {BH_TAG_ORPHAN, 1, 0, 0},
};

const char *bh_flaw_name(enum bh_flaw flaw)
{
    static const char *const names[] = {
        [BH_FLAW_RECORD] = "record",       [BH_FLAW_ENTRY] = "entry",
        [BH_FLAW_COOKIE] = "cookie",       [BH_FLAW_LINK_COUNT] = "link-count",
        [BH_FLAW_PARENT] = "parent",       [BH_FLAW_UNREACHABLE] = "unreachable",
        [BH_FLAW_ORPHAN] = "orphan",       [BH_FLAW_EXTENT] = "extent",
        [BH_FLAW_REFERENCE] = "reference", [BH_FLAW_UNITS] = "units",
        [BH_FLAW_GEOMETRY] = "geometry",   [BH_FLAW_USAGE] = "usage",
    };
    return names[flaw];
}

void bh_check_flaw(struct bh_check *check, enum bh_flaw flaw, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *text = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    check->flaws++;
    check->report(check->context, flaw, text);
}

bool bh_check_has(const struct bh_check *check, struct bh_slice key)
{
    return bh_image_find(check->image, check->family.volume, key, &(struct bh_image_pair){0});
}

static bool family_has(const struct bh_check *check, struct bh_slice key)
{
    return bh_image_find(check->image, BH_STORE_FAMILY_DB, key, &(struct bh_image_pair){0});
}

static bool get_words(const struct bh_check *check, uint64_t database, struct bh_slice key,
                      void *record, size_t size)
{
    struct bh_image_pair pair;
    return bh_image_find(check->image, database, key, &pair) && bh_image_words(&pair, record, size);
}

static bool has_its_shape(const struct bh_check *check, const struct bh_image_pair *pair)
{
    uint8_t tag = *(const uint8_t *)pair->key.data;
    const struct shape *shape = shapes;
    while (shape < shapes + G_N_ELEMENTS(shapes) && shape->tag != tag)
        shape++;
    if (shape == shapes + G_N_ELEMENTS(shapes) ||
        pair->database != (g_ascii_isupper(tag) ? BH_STORE_FAMILY_DB : check->family.volume))
        return false;
    size_t stem = 1 + shape->numbers * sizeof(uint64_t);
    bool key_fits = tag == BH_TAG_NAME ? pair->key.length > stem &&
                                             pair->key.length <= stem + BH_STORED_NAME_MAX_BYTES
                                       : pair->key.length == stem;
    return key_fits && pair->value.length >= shape->least_bytes &&
           pair->value.length <= shape->most_bytes;
}

static void check_shapes(struct bh_check *check)
{
    struct bh_image_pair pair;
    for (bool found = bh_image_seek(check->image, 0, (struct bh_slice){0}, &pair); found;
         found = bh_image_next(check->image, &pair)) {
        if (!has_its_shape(check, &pair))
            bh_check_flaw(check, BH_FLAW_RECORD,
                          "the record with tag 0x%02x and number %" PRIu64 " is malformed",
                          *(const uint8_t *)pair.key.data, bh_image_number(&pair, 0));
    }
}

bool bh_check_geometry(const struct bh_image_pair *pair, struct bh_geometry *geometry)
{
    struct bh_geometry_record record;
    if (!bh_image_record(pair, &record, sizeof record))
        return false;
    Bh__Chunk chunk = BH__CHUNK__INIT;
    chunk.id = bh_image_number(pair, 0);
    chunk.group = le32toh(record.group);
    chunk.units = le32toh(record.units);
    chunk.data_shards = le32toh(record.data_shards);
    chunk.slots = (ProtobufCBinaryData){le32toh(record.shards), record.slots};
    return chunk.group && bh_geometry_from_proto(geometry, &chunk) == 0;
}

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
    return bh_image_find(check->image, check->family.volume, BH_KEY(BH_TAG_EXTENT, ino, end),
                         &pair) &&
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
    struct bh_geometry geometry;
    if (!bh_image_find(check->image, BH_STORE_FAMILY_DB, BH_KEY(BH_TAG_GEOMETRY, extent->chunk),
                       &pair))
        EXTENT_FLAW(BH_FLAW_GEOMETRY, "is in a chunk with no geometry");
    else if (bh_check_geometry(&pair, &geometry) &&
             extent->unit + units_of(check, extent) > geometry.units)
        EXTENT_FLAW(BH_FLAW_GEOMETRY, "runs past the end of its chunk");
}

static void check_extents(struct bh_check *check)
{
    uint64_t last_ino = 0;
    uint64_t last_end = 0;
    struct bh_image_pair pair;
    for (BH_IMAGE_EACH(check->image, check->family.volume, BH_BARE_KEY(BH_TAG_EXTENT), pair)) {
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
    for (BH_IMAGE_EACH(check->image, check->family.volume, BH_BARE_KEY(BH_TAG_REFERENCE), pair)) {
        if (!follow(check, &pair))
            bh_check_flaw(check, BH_FLAW_REFERENCE,
                          "chunk %" PRIu64 " refers to an extent that inode %" PRIu64 " lacks",
                          bh_image_number(&pair, 0), bh_image_number(&pair, 1));
    }
    uint64_t total = 0;
    for (BH_IMAGE_EACH(check->image, check->family.volume, BH_BARE_KEY(BH_TAG_UNITS), pair)) {
        uint64_t chunk = bh_image_number(&pair, 0);
        uint64_t counted = 0;
        uint64_t spanned = 0;
        bh_image_words(&pair, &counted, sizeof counted);
        struct bh_slice prefix = BH_KEY(BH_TAG_REFERENCE, chunk);
        struct bh_image_pair reference;
        for (BH_IMAGE_EACH(check->image, check->family.volume, prefix, reference))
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

/* Returns the first open id of each range of chunk ids that a client has, by the range's number. */
static GHashTable *check_clients(struct bh_check *check)
{
    GHashTable *open = g_hash_table_new(NULL, NULL);
    struct bh_image_pair pair;
    for (BH_IMAGE_EACH(check->image, BH_STORE_FAMILY_DB, BH_BARE_KEY(BH_TAG_CLIENT), pair)) {
        uint64_t client = bh_image_number(&pair, 0);
        struct bh_progress_record progress;
        if (client >= check->family.next_client ||
            !get_words(check, BH_STORE_FAMILY_DB, BH_KEY(BH_TAG_PROGRESS, client), &progress,
                       sizeof progress) ||
            progress.chunks.count > BH_CLIENT_MAX_RANGES) {
            bh_check_flaw(check, BH_FLAW_RECORD, "client %" PRIu64 " is impossible", client);
            continue;
        }
        for (size_t i = 0; i < progress.chunks.count; i++) {
            uint64_t first = progress.chunks.ranges[i].first;
            g_hash_table_insert(open, GSIZE_TO_POINTER(first / BH_RANGE_CHUNKS),
                                GSIZE_TO_POINTER(first));
        }
    }
    return open;
}

static void check_geometries(struct bh_check *check)
{
    g_autoptr(GHashTable) open = check_clients(check);
    struct bh_image_pair pair;
    for (BH_IMAGE_EACH(check->image, BH_STORE_FAMILY_DB, BH_BARE_KEY(BH_TAG_GEOMETRY), pair)) {
        uint64_t chunk = bh_image_number(&pair, 0);
        uint64_t first_open =
            GPOINTER_TO_SIZE(g_hash_table_lookup(open, GSIZE_TO_POINTER(chunk / BH_RANGE_CHUNKS)));
        if (!bh_check_geometry(&pair, &(struct bh_geometry){0}) || chunk < BH_RANGE_CHUNKS ||
            chunk >= check->family.next_chunk)
            bh_check_flaw(check, BH_FLAW_GEOMETRY, "chunk %" PRIu64 " is impossible", chunk);
        else if (!(first_open && chunk >= first_open) &&
                 !bh_check_has(check, BH_KEY(BH_TAG_UNITS, chunk)) &&
                 !family_has(check, BH_KEY(BH_TAG_RETAINED, chunk)))
            bh_check_flaw(check, BH_FLAW_GEOMETRY,
                          "chunk %" PRIu64 " is dead, and still has a geometry", chunk);
    }
}

static void check_retained(struct bh_check *check)
{
    uint64_t units = 0;
    struct bh_image_pair pair;
    for (BH_IMAGE_EACH(check->image, BH_STORE_FAMILY_DB, BH_BARE_KEY(BH_TAG_RETAINED), pair)) {
        uint64_t chunk = bh_image_number(&pair, 0);
        struct bh_retained_record life = {0};
        bh_image_words(&pair, &life, sizeof life);
        units += life.units;
        if (!family_has(check, BH_KEY(BH_TAG_GEOMETRY, chunk)) ||
            bh_check_has(check, BH_KEY(BH_TAG_UNITS, chunk)))
            bh_check_flaw(check, BH_FLAW_GEOMETRY,
                          "chunk %" PRIu64 " is retained for a backup, and is in use or unknown",
                          chunk);
    }
    struct bh_upkeep_record upkeep = {0};
    get_words(check, BH_STORE_FAMILY_DB, BH_BARE_KEY(BH_TAG_UPKEEP), &upkeep, sizeof upkeep);
    if (upkeep.retained_units != units)
        bh_check_flaw(check, BH_FLAW_USAGE, "backups retain %" PRIu64 " units, not %" PRIu64, units,
                      upkeep.retained_units);
}

static bool load_family(struct bh_check *check)
{
    struct bh_family_record record;
    if (!get_words(check, BH_STORE_FAMILY_DB, BH_BARE_KEY(BH_TAG_FAMILY), &record, sizeof record) ||
        record.version != BH_FAMILY_FORMAT_VERSION ||
        record.family != bh_image_family(check->image) || !record.volume ||
        record.cipher > BH__CIPHER__NO_CIPHER)
        return false;
    check->family = record;
    check->unit_payload = bh_unit_payload((Bh__Cipher)record.cipher);
    return true;
}

void bh_check_run(struct bh_check *check)
{
    if (!load_family(check)) {
        bh_check_flaw(check, BH_FLAW_RECORD, "the family's header is missing, wrong or newer");
        return;
    }
    check_shapes(check);
    bh_check_tree(check);
    check_extents(check);
    uint64_t units = check_counts(check);
    check_geometries(check);
    check_retained(check);
    struct bh_volume_record usage;
    if (!get_words(check, check->family.volume, BH_BARE_KEY(BH_TAG_VOLUME), &usage, sizeof usage))
        bh_check_flaw(check, BH_FLAW_RECORD, "the volume has no header");
    else if (usage.live_units != units || usage.inodes != check->inodes->len)
        bh_check_flaw(check, BH_FLAW_USAGE,
                      "the volume has %" PRIu64 " units and %u inodes, not %" PRIu64
                      " and %" PRIu64,
                      units, check->inodes->len, usage.live_units, usage.inodes);
}

void bh_check_clear(struct bh_check *check)
{
    g_clear_pointer(&check->inodes, g_array_unref);
}
