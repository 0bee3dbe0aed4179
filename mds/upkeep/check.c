/* The shapes of all records, and the order of the other checks. */
#include "mds/upkeep/check.h"

#include "mds/family/compact_format.h"

#include <inttypes.h>

#define RECEIPT_BYTES 16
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
    {BH_TAG_MEMBER_NAME, 1, 1, BH_NAME_MAX_BYTES},
    {BH_TAG_RECEIPT, 1, RECEIPT_BYTES, RECEIPT_BYTES},
    {BH_TAG_REVIEW, 1, 0, 0},
    {BH_TAG_ALIAS, 1, EXACTLY(uint64_t)},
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
        [BH_FLAW_MEMBER] = "member",       [BH_FLAW_SHARE] = "share",
    };
    return names[flaw];
}

void bh_check_flaw(struct bh_check *check, enum bh_flaw flaw, const char *format, ...)
{
    if (check->quiet)
        return;
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *text = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    check->flaws++;
    check->report(check->context, flaw, text);
}

bool bh_check_find(const struct bh_check *check, struct bh_slice key, struct bh_image_pair *pair)
{
    return bh_image_find(check->tree.image, check->tree.database, key, pair);
}

bool bh_check_has(const struct bh_check *check, struct bh_slice key)
{
    return bh_check_find(check, key, &(struct bh_image_pair){0});
}

bool bh_check_family_has(const struct bh_check *check, struct bh_slice key)
{
    return bh_image_find(check->image, BH_STORE_FAMILY_DB, key, &(struct bh_image_pair){0});
}

bool bh_check_family_words(const struct bh_check *check, struct bh_slice key, void *record,
                           size_t size)
{
    struct bh_image_pair pair;
    return bh_image_find(check->image, BH_STORE_FAMILY_DB, key, &pair) &&
           bh_image_words(&pair, record, size);
}

/* These are hints, so what one names may be gone. Its key and its length must still be possible. */
static bool is_untidy_entry(const struct bh_image_pair *pair)
{
    if (pair->database != BH_STORE_FAMILY_DB ||
        pair->key.length != 1 + BH_UNTIDY_KEY_NUMBERS * sizeof(uint64_t))
        return false;
    uint64_t volume = bh_image_number(pair, 1);
    uint64_t id = bh_image_number(pair, 2);
    uint64_t window = bh_image_number(pair, 3);
    bool is_hint = id && pair->value.length == sizeof(struct bh_untidy_record);
    switch (bh_image_number(pair, 0)) {
    case BH_UNTIDY_TOTALS:
        return !volume && !id && !window &&
               pair->value.length == sizeof(struct bh_compaction_record);
    case BH_UNTIDY_WINDOW:
        return is_hint && volume;
    case BH_UNTIDY_COSTLY:
        return is_hint && !window;
    case BH_UNTIDY_NARROW:
        return is_hint && !volume && !window;
    default:
        return false;
    }
}

/* What a hint names once existed, and a volume's record outlives it. */
static void check_untidy(struct bh_check *check)
{
    const struct bh_family_record *family = &check->family;
    struct bh_image_pair pair;
    for (BH_CHECK_FAMILY_EACH(check, BH_TAG_UNTIDY, pair)) {
        uint64_t kind = bh_image_number(&pair, 0);
        if (kind == BH_UNTIDY_TOTALS || !is_untidy_entry(&pair))
            continue;
        uint64_t volume = bh_image_number(&pair, 1);
        uint64_t id = bh_image_number(&pair, 2);
        uint64_t last_window = BH_FILE_MAX_BYTES / BH_WINDOW_UNITS / check->unit_payload;
        bool possible = kind == BH_UNTIDY_WINDOW
                            ? id < family->next_ino && bh_image_number(&pair, 3) <= last_window
                            : id >= BH_RANGE_CHUNKS && id < family->next_chunk;
        if (!possible || (volume && !bh_check_family_has(check, BH_KEY(BH_TAG_BRANCH, volume))))
            bh_check_flaw(check, BH_FLAW_RECORD,
                          "compaction has an entry for %s %" PRIu64 " that cannot have been made",
                          kind == BH_UNTIDY_WINDOW ? "inode" : "chunk", id);
    }
}

static bool has_its_shape(const struct bh_image_pair *pair)
{
    uint8_t tag = *(const uint8_t *)pair->key.data;
    if (tag == BH_TAG_UNTIDY)
        return is_untidy_entry(pair);
    const struct shape *shape = shapes;
    while (shape < shapes + G_N_ELEMENTS(shapes) && shape->tag != tag)
        shape++;
    if (shape == shapes + G_N_ELEMENTS(shapes) ||
        (pair->database == BH_STORE_FAMILY_DB) != g_ascii_isupper(tag))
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
        if (pair.deletes || has_its_shape(&pair))
            continue;
        check->member = bh_check_find_member(check, pair.database);
        bh_check_flaw(check, BH_FLAW_RECORD,
                      "the record with tag 0x%02x and number %" PRIu64 " is malformed",
                      *(const uint8_t *)pair.key.data, bh_image_number(&pair, 0));
    }
    check->member = NULL;
}

static bool load_family(struct bh_check *check)
{
    struct bh_family_record record;
    if (!bh_check_family_words(check, BH_BARE_KEY(BH_TAG_FAMILY), &record, sizeof record) ||
        record.version != BH_FAMILY_FORMAT_VERSION ||
        record.family != bh_image_family(check->image) || !record.volume ||
        record.cipher > BH__CIPHER__NO_CIPHER)
        return false;
    check->family = record;
    check->unit_payload = bh_unit_payload((Bh__Cipher)record.cipher);
    return true;
}

/* One that is leaving may name chunks that are gone, and nobody reads its files again. */
static bool take_in_hand(struct bh_check *check, const struct bh_layer *layer,
                         struct bh_image_whole whole)
{
    check->member = bh_check_find_member(check, layer->database);
    check->tree = whole;
    if (!whole.same)
        g_clear_pointer(&check->inodes, g_array_unref);
    return check->member->record.kind != BH_MEMBER_LEAVING;
}

static void check_snapshot_figures(struct bh_check *check)
{
    const struct bh_member_record *record = &check->member->record;
    struct bh_image_pair pair;
    struct bh_volume_record usage;
    if (bh_check_find(check, BH_BARE_KEY(BH_TAG_VOLUME), &pair) &&
        bh_image_words(&pair, &usage, sizeof usage) &&
        (usage.live_units != record->live_units || usage.inodes != record->inodes))
        bh_check_flaw(check, BH_FLAW_USAGE, "it has changed since it was taken");
}

static void check_member(void *context, const struct bh_layer *layer, struct bh_image_whole whole)
{
    struct bh_check *check = context;
    if (!take_in_hand(check, layer, whole))
        return;
    /* One that is the same as a sound one is sound. */
    if (!check->inodes || check->flaws) {
        bh_check_tree(check);
        bh_check_extents(check);
    }
    bh_check_add_parts(check);
    if (check->member->record.kind == BH_MEMBER_SNAPSHOT) {
        check_snapshot_figures(check);
        check->snapshot_count++;
    } else {
        check->inode_count += check->inodes->len;
    }
}

void bh_check_run(struct bh_check *check)
{
    if (!load_family(check)) {
        bh_check_flaw(check, BH_FLAW_RECORD, "the family's header is missing, wrong or newer");
        return;
    }
    bh_check_members(check);
    check_shapes(check);
    check_untidy(check);
    bh_check_list_chunks(check);
    bh_image_unfold(check->image, check_member, check);
    check->member = NULL;
    bh_check_chunks(check);
}

struct revisit {
    struct bh_check *check;
    bh_check_visit *visit;
    void *context;
};

static void revisit_member(void *context, const struct bh_layer *layer, struct bh_image_whole whole)
{
    const struct revisit *revisit = context;
    if (!take_in_hand(revisit->check, layer, whole))
        return;
    if (!revisit->check->inodes)
        bh_check_tree(revisit->check);
    revisit->visit(revisit->context, revisit->check);
}

void bh_check_revisit(struct bh_check *check, bh_check_visit *visit, void *context)
{
    check->quiet = true;
    if (check->members)
        bh_image_unfold(check->image, revisit_member, &(struct revisit){check, visit, context});
    check->member = NULL;
}

void bh_check_clear(struct bh_check *check)
{
    g_clear_pointer(&check->members, g_array_unref);
    g_clear_pointer(&check->chunks, g_array_unref);
    g_clear_pointer(&check->inodes, g_array_unref);
}
