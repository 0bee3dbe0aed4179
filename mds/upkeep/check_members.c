/* The records of volumes and snapshots, against each other and the databases that there are. */
#include "mds/upkeep/check.h"

#include "common/order.h"
#include "mds/realm/name.h"

#include <inttypes.h>

#define MEMBER_FLAW(what) bh_check_flaw(check, BH_FLAW_MEMBER, "member %" PRIu64 " " what, id)

struct bh_check_member *bh_check_find_member(const struct bh_check *check, uint64_t id)
{
    guint index;
    return g_array_binary_search(check->members, &id, bh_compare_u64, &index)
               ? &g_array_index(check->members, struct bh_check_member, index)
               : NULL;
}

static bool read_name(const struct bh_check *check, struct bh_check_member *member)
{
    struct bh_image_pair pair;
    if (!bh_image_find(check->image, BH_STORE_FAMILY_DB, BH_KEY(BH_TAG_MEMBER_NAME, member->id),
                       &pair))
        return false;
    g_autofree char *name = g_strndup(pair.value.data, pair.value.length);
    if (strlen(name) != pair.value.length || bh_name_check("snapshot", name, &(struct bh_error){0}))
        return false;
    g_strlcpy(member->name, name, sizeof member->name);
    return true;
}

/* `titles` has each snapshot so far, as VOLUME@NAME. */
static void read_member(struct bh_check *check, const struct bh_layer *layer,
                        struct bh_check_member *member, GHashTable *titles)
{
    uint64_t id = member->id;
    struct bh_member_record *record = &member->record;
    if (!bh_check_family_words(check, BH_KEY(BH_TAG_MEMBER, id), record, sizeof *record)) {
        MEMBER_FLAW("has a database and no record");
        return;
    }
    if (id >= check->family.next_member || record->origin >= id ||
        record->forked > check->family.next_member || record->kind < BH_MEMBER_HEAD ||
        record->kind > BH_MEMBER_LEAVING)
        MEMBER_FLAW("is impossible");
    if (record->kind == BH_MEMBER_LEAVING)
        return;
    bool is_snapshot = record->kind == BH_MEMBER_SNAPSHOT;
    if (layer->frozen != is_snapshot)
        MEMBER_FLAW("has the wrong kind of database");
    struct bh_branch_record branch;
    if (!bh_check_family_words(check, BH_KEY(BH_TAG_BRANCH, record->volume), &branch,
                               sizeof branch) ||
        (branch.head == id) == is_snapshot)
        MEMBER_FLAW("is not known to its volume");
    if (is_snapshot && !(read_name(check, member) &&
                         g_hash_table_add(titles, g_strdup_printf("%" PRIu64 "@%s", record->volume,
                                                                  member->name))))
        MEMBER_FLAW("is a snapshot with no name of its own");
}

static void check_branches(struct bh_check *check)
{
    struct bh_image_pair pair;
    for (BH_CHECK_FAMILY_EACH(check, BH_TAG_BRANCH, pair)) {
        struct bh_branch_record branch;
        if (!bh_image_words(&pair, &branch, sizeof branch) || !branch.head)
            continue;
        uint64_t volume = bh_image_number(&pair, 0);
        const struct bh_check_member *head = bh_check_find_member(check, branch.head);
        if (!head || head->record.kind != BH_MEMBER_HEAD || head->record.volume != volume)
            bh_check_flaw(check, BH_FLAW_MEMBER, "volume %" PRIu64 " has lost its files", volume);
    }
}

static void find_strays(struct bh_check *check)
{
    struct bh_image_pair pair;
    for (BH_CHECK_FAMILY_EACH(check, BH_TAG_MEMBER, pair)) {
        uint64_t id = bh_image_number(&pair, 0);
        if (!bh_check_find_member(check, id))
            MEMBER_FLAW("has a record and no database");
    }
    for (BH_CHECK_FAMILY_EACH(check, BH_TAG_MEMBER_NAME, pair)) {
        uint64_t id = bh_image_number(&pair, 0);
        const struct bh_check_member *member = bh_check_find_member(check, id);
        if (!member || member->record.kind != BH_MEMBER_SNAPSHOT)
            MEMBER_FLAW("has a name, and is no snapshot");
    }
}

void bh_check_members(struct bh_check *check)
{
    const GArray *layers = bh_image_layers(check->image);
    g_autoptr(GHashTable) titles = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    check->members = g_array_new(FALSE, FALSE, sizeof(struct bh_check_member));
    for (guint i = 0; i < layers->len; i++) {
        const struct bh_layer *layer = &g_array_index(layers, struct bh_layer, i);
        struct bh_check_member member = {.id = layer->database};
        read_member(check, layer, &member, titles);
        g_array_append_val(check->members, member);
    }
    check_branches(check);
    find_strays(check);
}
