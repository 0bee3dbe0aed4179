/*
 * Finds out who holds the chunks that are queued, and those of leaving members, a batch at a time.
 * A step asks one member, so a batch spans rounds, in which members may change, come and go:
 * - A change to a chunk voids its case and queues it again.
 * - A new member is asked too.
 * - One that leaves after it was asked is counted, and its own chunks are reviewed afterwards.
 */
#include "mds/family/shares_internal.h"

#include "common/order.h"
#include "mds/family/chunks.h"
#include "mds/family/extents.h"
#include "mds/family/kin.h"
#include "mds/family/pins.h"

#define BATCH_CHUNKS 512
#define GATHER_MS 100 /* so that a stream of changes is not reviewed one by one */

struct review_case {
    uint64_t chunk;
    struct bh_standing standing;
    bool voided;
    bool exact;     /* its record already is, and changes keep it so */
    bool abandoned; /* only a leaving member held it */
    /* From its record. */
    uint32_t units;
    uint32_t held_units;
    uint64_t first_member;
    bool regrown;
    /* Of the member that was asked last. */
    uint64_t line;
    uint32_t part;
};

/* A line is a head after the snapshots that were taken of it, by age. It has the head's id. */
struct witness {
    uint64_t line;
    uint64_t place;
    uint64_t member;
};

static struct review_case *case_at(const struct bh_shares *shares, guint index)
{
    return &g_array_index(shares->cases, struct review_case, index);
}

static int find_any(void *context G_GNUC_UNUSED, struct bh_slice key G_GNUC_UNUSED,
                    struct bh_slice value G_GNUC_UNUSED)
{
    return 1;
}

int bh_shares_load(struct bh_family *family)
{
    int queued = bh_store_scan(family->store, BH_STORE_FAMILY_DB, BH_BARE_KEY(BH_TAG_REVIEW),
                               BH_BARE_KEY(BH_TAG_REVIEW + 1), find_any, NULL);
    struct bh_shares shares = {.unsaved = g_ptr_array_new(),
                               .queued_ms = queued ? family->now_ms : UINT64_MAX,
                               .cases = g_array_new(FALSE, FALSE, sizeof(struct review_case)),
                               .witnesses = g_array_new(FALSE, FALSE, sizeof(struct witness))};
    family->shares = g_memdup2(&shares, sizeof shares);
    return MIN(queued, 0);
}

void bh_shares_unload(struct bh_family *family)
{
    g_autofree struct bh_shares *shares = g_steal_pointer(&family->shares);
    if (!shares)
        return;
    g_ptr_array_unref(shares->unsaved);
    g_array_unref(shares->cases);
    g_array_unref(shares->witnesses);
}

bool bh_shares_settling(const struct bh_family *family)
{
    const struct bh_shares *shares = family->shares;
    return shares->queued_ms != UINT64_MAX || shares->passing || family->leaving.length;
}

void bh_review_queue(struct bh_family *family, uint64_t id)
{
    struct bh_shares *shares = family->shares;
    bh_store_put(family->store, BH_STORE_FAMILY_DB, BH_KEY(BH_TAG_REVIEW, id),
                 (struct bh_slice){0});
    shares->queued_ms = MIN(shares->queued_ms, family->now_ms + GATHER_MS);
    guint index;
    if (g_array_binary_search(shares->cases, &id, bh_compare_u64, &index))
        case_at(shares, index)->voided = true;
}

static int compare_witnesses_backwards(const void *a, const void *b)
{
    const struct witness *left = b;
    const struct witness *right = a;
    return bh_compare_u64(&left->line, &right->line) ?: bh_compare_u64(&left->place, &right->place);
}

/* Those that have come since they were last listed are asked after the others. */
static void list_witnesses(struct bh_family *family)
{
    struct bh_shares *shares = family->shares;
    g_autoptr(GArray) found = g_array_new(FALSE, FALSE, sizeof(struct witness));
    for (GTreeNode *at = g_tree_lower_bound(family->members, &shares->next_member); at;
         at = g_tree_node_next(at)) {
        const struct bh_member *member = g_tree_node_value(at);
        struct witness witness = {member->volume.id, UINT64_MAX, member->volume.id};
        if (member->record.kind == BH_MEMBER_SNAPSHOT)
            witness = (struct witness){member->record.origin, witness.member, witness.member};
        g_array_append_val(found, witness);
    }
    g_array_sort(found, compare_witnesses_backwards);
    g_array_prepend_vals(shares->witnesses, found->data, found->len);
    shares->next_member = family->record.next_member;
}

static int open_case(void *context, struct bh_slice key, struct bh_slice value G_GNUC_UNUSED)
{
    struct bh_family *family = context;
    struct review_case opened = {0};
    struct bh_geometry_record record = {0};
    if (bh_key_last_number(family->store, key, 1, &opened.chunk) ||
        bh_chunks_get(family, opened.chunk, &record) == -EIO)
        return -EIO;
    const struct bh_member *holder = bh_shares_sole_holder(family, &record);
    opened.abandoned = holder && holder->record.kind == BH_MEMBER_LEAVING;
    opened.exact = holder ? !opened.abandoned : !record.held_units;
    opened.units = le32toh(record.units);
    opened.held_units = le32toh(record.held_units);
    opened.first_member = le64toh(record.first_member);
    opened.regrown = le32toh(record.flags) & BH_CHUNK_REGROWN;
    g_array_append_val(family->shares->cases, opened);
    return family->shares->cases->len == BATCH_CHUNKS;
}

/* Of the queue if `leaver` is NULL. */
static int open_batch(struct bh_family *family, const struct bh_member *leaver)
{
    struct bh_shares *shares = family->shares;
    if (!leaver && !shares->passing) {
        shares->passing = true;
        shares->passed_below = 0;
        shares->queued_ms = UINT64_MAX;
    }
    enum bh_tag tag = leaver ? BH_TAG_UNITS : BH_TAG_REVIEW;
    uint64_t from = leaver ? leaver->record.reviewed_below : shares->passed_below;
    shares->leaver = leaver ? leaver->volume.id : 0;
    int more = bh_store_scan(family->store, leaver ? leaver->volume.id : BH_STORE_FAMILY_DB,
                             BH_KEY(tag, from), BH_BARE_KEY(tag + 1), open_case, family);
    if (more < 0)
        return more;
    shares->end = more ? case_at(shares, BATCH_CHUNKS - 1)->chunk + 1 : 0;
    shares->next_member = 0;
    return 0;
}

/* Whether the member's answer could change the standing. */
static bool needs(const struct review_case *open, const struct witness *witness)
{
    if (open->voided || open->exact || open->abandoned ||
        open->standing.second >= open->held_units || witness->place < open->first_member)
        return false;
    /* Along a line, parts only shrink, unless the chunk has regrown. */
    return open->regrown || open->line != witness->line || open->part > open->standing.second;
}

static void rank(struct bh_standing *standing, uint64_t member, uint32_t part)
{
    if (part > standing->first)
        *standing = (struct bh_standing){member, part, standing->first};
    else
        standing->second = MAX(standing->second, part);
}

/* 1 if it had to read the member's database, 0 if not, or -EIO. */
static int ask(struct bh_family *family, const struct witness *witness)
{
    struct bh_member *member = bh_kin_find(family, witness->member);
    if (member->record.kind == BH_MEMBER_LEAVING)
        return 0;
    int asked = 0;
    for (guint i = 0; i < family->shares->cases->len; i++) {
        struct review_case *open = case_at(family->shares, i);
        uint64_t count;
        if (!needs(open, witness))
            continue;
        if (bh_extents_chunk_units(&member->volume, open->chunk, &count))
            return -EIO;
        open->line = witness->line;
        open->part = MIN(count, open->units);
        rank(&open->standing, witness->member, open->part);
        asked = 1;
    }
    return asked;
}

/* 1 if it has asked one, 0 if nobody is left to ask, or -EIO. */
static int ask_next(struct bh_family *family)
{
    GArray *witnesses = family->shares->witnesses;
    list_witnesses(family);
    int asked = 0;
    while (!asked && witnesses->len) {
        asked = ask(family, &g_array_index(witnesses, struct witness, witnesses->len - 1));
        g_array_set_size(witnesses, witnesses->len - 1);
    }
    return asked;
}

static void close_case(struct bh_family *family, const struct review_case *open)
{
    if (open->voided)
        return;
    struct bh_geometry_record record;
    if (!open->exact && !bh_chunks_get(family, open->chunk, &record))
        bh_shares_assign(family, open->chunk, &record, open->standing);
    if (!family->shares->leaver)
        bh_store_delete(family->store, BH_STORE_FAMILY_DB, BH_KEY(BH_TAG_REVIEW, open->chunk));
}

static void close_batch(struct bh_family *family)
{
    struct bh_shares *shares = family->shares;
    for (guint i = 0; i < shares->cases->len; i++)
        close_case(family, case_at(shares, i));
    g_array_set_size(shares->cases, 0);
    bh_shares_save(family);
    struct bh_member *leaver = shares->leaver ? bh_kin_find(family, shares->leaver) : NULL;
    shares->leavers_turn = !leaver;
    if (leaver && !shares->end) {
        bh_kin_discard(family, leaver);
        return;
    }
    if (leaver) {
        leaver->record.reviewed_below = shares->end;
        bh_kin_save(family, leaver);
    } else {
        shares->passed_below = shares->end;
        shares->passing = shares->end != 0;
    }
    bh_family_commit(family);
}

static uint64_t queue_due_ms(const struct bh_family *family)
{
    return family->shares->passing ? family->now_ms : family->shares->queued_ms;
}

static uint64_t due_ms(const struct bh_family *family)
{
    if (bh_family_in_grace(family) || family->upkeep->record.held)
        return UINT64_MAX;
    return family->leaving.length ? family->now_ms : queue_due_ms(family);
}

uint64_t bh_shares_step(struct bh_family *family)
{
    struct bh_shares *shares = family->shares;
    if (due_ms(family) > family->now_ms)
        return due_ms(family);
    if (!shares->cases->len) {
        bool leavers_turn = shares->leavers_turn || queue_due_ms(family) > family->now_ms;
        if (open_batch(family, leavers_turn ? g_queue_peek_head(&family->leaving) : NULL))
            return UINT64_MAX;
    }
    if (!ask_next(family))
        close_batch(family);
    return due_ms(family);
}
