/* The family's records of chunks, against each other and what the members hold. */
#include "mds/upkeep/check.h"

#include "common/order.h"

#include <endian.h>
#include <inttypes.h>

#define CHUNK_FLAW(flaw, what) bh_check_flaw(check, (flaw), "chunk %" PRIu64 " " what, id)

/* What the members hold of a chunk. */
struct holding {
    uint64_t chunk;
    uint64_t leader;         /* the member with the largest part */
    uint64_t first_snapshot; /* the lowest id of one that has a part */
    uint32_t units;
    uint32_t first; /* the two largest parts */
    uint32_t second;
};

static bool read_record(const struct bh_image_pair *pair, struct bh_geometry_record *record)
{
    struct bh_retained_record retained;
    if (*(const uint8_t *)pair->key.data != BH_TAG_RETAINED)
        return bh_image_record(pair, record, sizeof *record);
    if (!bh_image_record(pair, &retained, sizeof retained))
        return false;
    *record = retained.geometry;
    return true;
}

bool bh_check_shards(const struct bh_image_pair *pair, struct bh_check_shards *shards)
{
    struct bh_geometry_record record;
    if (!read_record(pair, &record))
        return false;
    shards->chunk = bh_image_number(pair, 0);
    Bh__Chunk chunk = BH__CHUNK__INIT;
    chunk.id = le64toh(record.stored_as) ?: shards->chunk;
    chunk.group = le32toh(record.group);
    chunk.units = le32toh(record.units);
    chunk.data_shards = le32toh(record.data_shards);
    chunk.slots = (ProtobufCBinaryData){le32toh(record.shards), record.slots};
    return chunk.group && bh_geometry_from_proto(&shards->geometry, &chunk) == 0;
}

static struct holding *find_holding(const struct bh_check *check, uint64_t chunk)
{
    guint index;
    return check->chunks && g_array_binary_search(check->chunks, &chunk, bh_compare_u64, &index)
               ? &g_array_index(check->chunks, struct holding, index)
               : NULL;
}

bool bh_check_is_used(const struct bh_check *check, uint64_t chunk)
{
    const struct holding *holding = find_holding(check, chunk);
    return holding && holding->first;
}

void bh_check_list_chunks(struct bh_check *check)
{
    check->chunks = g_array_new(FALSE, FALSE, sizeof(struct holding));
    struct bh_image_pair pair;
    for (BH_CHECK_FAMILY_EACH(check, BH_TAG_GEOMETRY, pair)) {
        struct bh_geometry_record record;
        if (!read_record(&pair, &record))
            continue;
        struct holding holding = {.chunk = bh_image_number(&pair, 0),
                                  .first_snapshot = UINT64_MAX,
                                  .units = le32toh(record.units)};
        g_array_append_val(check->chunks, holding);
    }
}

void bh_check_add_parts(struct bh_check *check)
{
    const struct bh_check_member *member = check->member;
    struct bh_image_pair pair;
    for (BH_CHECK_EACH(check, BH_BARE_KEY(BH_TAG_UNITS), pair)) {
        struct holding *holding = find_holding(check, bh_image_number(&pair, 0));
        uint64_t count;
        if (!holding || !bh_image_words(&pair, &count, sizeof count))
            continue;
        uint32_t part = MIN(count, holding->units);
        holding->second = MAX(holding->second, MIN(part, holding->first));
        if (part > holding->first) {
            holding->first = part;
            holding->leader = member->id;
        }
        if (member->record.kind == BH_MEMBER_SNAPSHOT)
            holding->first_snapshot = MIN(holding->first_snapshot, member->id);
    }
}

/* Returns the first open id of each range of chunk ids that a client has, by the range's number. */
static GHashTable *check_clients(struct bh_check *check)
{
    GHashTable *open = g_hash_table_new(NULL, NULL);
    struct bh_image_pair pair;
    for (BH_CHECK_FAMILY_EACH(check, BH_TAG_CLIENT, pair)) {
        uint64_t client = bh_image_number(&pair, 0);
        struct bh_progress_record progress;
        if (client >= check->family.next_client ||
            !bh_check_family_words(check, BH_KEY(BH_TAG_PROGRESS, client), &progress,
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

static bool is_open(GHashTable *open, uint64_t id)
{
    uint64_t first =
        GPOINTER_TO_SIZE(g_hash_table_lookup(open, GSIZE_TO_POINTER(id / BH_RANGE_CHUNKS)));
    return first && id >= first;
}

static bool was_granted(const struct bh_check *check, uint64_t id)
{
    return id >= BH_RANGE_CHUNKS && id < check->family.next_chunk;
}

static bool get_record(const struct bh_check *check, uint64_t id, struct bh_geometry_record *record)
{
    struct bh_image_pair pair;
    return bh_image_find(check->image, BH_STORE_FAMILY_DB, BH_KEY(BH_TAG_GEOMETRY, id), &pair) &&
           read_record(&pair, record);
}

static bool has_leavers(const struct bh_check *check)
{
    for (guint i = 0; i < check->members->len; i++) {
        if (g_array_index(check->members, struct bh_check_member, i).record.kind ==
            BH_MEMBER_LEAVING)
            return true;
    }
    return false;
}

/* Until its review a record may overstate what is held, but never hide a holder. */
static void check_share(struct bh_check *check, const struct holding *holding,
                        const struct bh_geometry_record *record, bool unsettled)
{
    uint64_t id = holding->chunk;
    uint32_t held_units = le32toh(record->held_units);
    struct bh_check_member *owner = bh_check_find_member(check, le64toh(record->owner));
    if (owner && le64toh(record->owned_since) < owner->record.forked)
        owner = NULL;
    uint32_t own_units = owner ? le32toh(record->own_units) : 0;
    if (owner)
        owner->own_units += own_units;
    bool owner_leads = owner && owner->id == holding->leader;
    bool others_hold = holding->second || (holding->first && !owner_leads);
    if (held_units < holding->first || (own_units && own_units == held_units && others_hold) ||
        holding->first_snapshot < le64toh(record->first_member)) {
        CHUNK_FLAW(BH_FLAW_SHARE, "is held by more than its record allows for");
        return;
    }
    bool exact = held_units == holding->first && own_units == holding->first - holding->second &&
                 (!own_units || owner_leads);
    if (!exact && !unsettled && !bh_check_family_has(check, BH_KEY(BH_TAG_REVIEW, id)))
        CHUNK_FLAW(BH_FLAW_SHARE, "is charged wrongly, and no review is due");
}

static void check_move(struct bh_check *check, uint64_t id, uint64_t stored_as)
{
    uint64_t aliased = 0;
    bh_check_family_words(check, BH_KEY(BH_TAG_ALIAS, stored_as), &aliased, sizeof aliased);
    if (aliased != id || !was_granted(check, stored_as) || find_holding(check, stored_as))
        CHUNK_FLAW(BH_FLAW_GEOMETRY, "has moved to an id that is not its own");
}

/* Returns the units that the chunks are charged. */
static uint64_t check_geometries(struct bh_check *check)
{
    g_autoptr(GHashTable) open = check_clients(check);
    bool unsettled = has_leavers(check);
    uint64_t held_units = 0;
    const struct holding *holding = (const struct holding *)check->chunks->data;
    struct bh_image_pair pair;
    for (BH_CHECK_FAMILY_EACH(check, BH_TAG_GEOMETRY, pair)) {
        uint64_t id = bh_image_number(&pair, 0);
        struct bh_geometry_record record;
        if (!read_record(&pair, &record))
            continue;
        if (!bh_check_shards(&pair, &(struct bh_check_shards){0}) || !was_granted(check, id))
            CHUNK_FLAW(BH_FLAW_GEOMETRY, "is impossible");
        else if (!record.held_units && !is_open(open, id))
            CHUNK_FLAW(BH_FLAW_GEOMETRY, "is dead, and still has a geometry");
        if (record.stored_as)
            check_move(check, id, le64toh(record.stored_as));
        check_share(check, holding++, &record, unsettled);
        held_units += le32toh(record.held_units);
    }
    return held_units;
}

static void find_strays(struct bh_check *check)
{
    struct bh_image_pair pair;
    for (BH_CHECK_FAMILY_EACH(check, BH_TAG_ALIAS, pair)) {
        uint64_t id = 0;
        struct bh_geometry_record record;
        bh_image_words(&pair, &id, sizeof id);
        if (!get_record(check, id, &record) ||
            le64toh(record.stored_as) != bh_image_number(&pair, 0))
            CHUNK_FLAW(BH_FLAW_GEOMETRY, "has an alias that it is not stored as");
    }
    for (BH_CHECK_FAMILY_EACH(check, BH_TAG_REVIEW, pair)) {
        uint64_t id = bh_image_number(&pair, 0);
        if (!was_granted(check, id))
            CHUNK_FLAW(BH_FLAW_SHARE, "waits for a review, and never existed");
    }
}

static void check_retained(struct bh_check *check)
{
    uint64_t units = 0;
    struct bh_image_pair pair;
    for (BH_CHECK_FAMILY_EACH(check, BH_TAG_RETAINED, pair)) {
        uint64_t id = bh_image_number(&pair, 0);
        struct bh_retained_record life = {0};
        bh_image_record(&pair, &life, sizeof life);
        units += le64toh(life.units);
        struct bh_check_shards shards;
        struct bh_geometry_record record;
        if (!bh_check_shards(&pair, &shards) || shards.geometry.chunk != id ||
            !was_granted(check, id) || bh_check_family_has(check, BH_KEY(BH_TAG_ALIAS, id)) ||
            (get_record(check, id, &record) && !record.stored_as))
            CHUNK_FLAW(BH_FLAW_GEOMETRY, "is retained for a backup, and is in use or impossible");
    }
    struct bh_upkeep_record upkeep = {0};
    bh_check_family_words(check, BH_BARE_KEY(BH_TAG_UPKEEP), &upkeep, sizeof upkeep);
    if (upkeep.retained_units != units)
        bh_check_flaw(check, BH_FLAW_USAGE, "backups retain %" PRIu64 " units, not %" PRIu64, units,
                      upkeep.retained_units);
}

void bh_check_chunks(struct bh_check *check)
{
    uint64_t held_units = check_geometries(check);
    if (held_units != check->family.held_units)
        bh_check_flaw(check, BH_FLAW_USAGE, "the family holds %" PRIu64 " units, not %" PRIu64,
                      held_units, check->family.held_units);
    for (guint i = 0; i < check->members->len; i++) {
        check->member = &g_array_index(check->members, struct bh_check_member, i);
        if (check->member->own_units != check->member->record.own_units)
            bh_check_flaw(check, BH_FLAW_USAGE, "it alone holds %" PRIu64 " units, not %" PRIu64,
                          check->member->own_units, check->member->record.own_units);
    }
    check->member = NULL;
    find_strays(check);
    check_retained(check);
}
