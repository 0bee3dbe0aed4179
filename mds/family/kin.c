#include "mds/family/kin.h"

#include "common/order.h"
#include "mds/family/admission.h"
#include "mds/family/calls.h"
#include "mds/family/reclaim.h"
#include "mds/realm/name.h"

static void put_branch(struct bh_store *store, uint64_t id, const struct bh_branch_record *record)
{
    bh_record_put_words(store, BH_STORE_FAMILY_DB, BH_KEY(BH_TAG_BRANCH, id), record,
                        sizeof *record);
}

static void put_member(struct bh_store *store, uint64_t id, const struct bh_member_record *record)
{
    bh_record_put_words(store, BH_STORE_FAMILY_DB, BH_KEY(BH_TAG_MEMBER, id), record,
                        sizeof *record);
}

void bh_kin_save(struct bh_family *family, const struct bh_member *member)
{
    put_member(family->store, member->volume.id, &member->record);
}

void bh_kin_save_branch(struct bh_family *family, const struct bh_branch *branch)
{
    put_branch(family->store, branch->id, &branch->record);
}

void bh_kin_note_use(struct bh_family *family, struct bh_branch *branch)
{
    branch->record.last_used_sec = (uint64_t)time(NULL);
    bh_kin_save_branch(family, branch);
}

void bh_kin_format(struct bh_store *store, const Bh__VolumeInfo *volume)
{
    uint64_t id = volume->volume;
    uint64_t now_sec = (uint64_t)time(NULL);
    put_branch(store, id,
               &(struct bh_branch_record){
                   .head = id, .last_used_sec = now_sec, .retention_sec = volume->retention_sec});
    put_member(store, id,
               &(struct bh_member_record){
                   .volume = id, .kind = BH_MEMBER_HEAD, .created_sec = now_sec, .forked = id + 1});
}

static int compare_ids(const void *a, const void *b, void *context G_GNUC_UNUSED)
{
    return bh_compare_u64(a, b);
}

static void free_member(void *pointer)
{
    struct bh_member *member = pointer;
    bh_leases_free(member->leases);
    bh_locks_free(member->locks);
    g_hash_table_unref(member->orphans);
    bh_volume_destroy(&member->volume);
    g_free(member->name);
    g_free(member);
}

static void free_branch(void *pointer)
{
    struct bh_branch *branch = pointer;
    g_ptr_array_unref(branch->snapshots);
    g_free(branch);
}

void bh_kin_init(struct bh_family *family)
{
    family->members = g_tree_new_full(compare_ids, NULL, NULL, free_member);
    family->branches = g_hash_table_new_full(g_int64_hash, g_int64_equal, NULL, free_branch);
}

void bh_kin_unload(struct bh_family *family)
{
    g_queue_clear(&family->leaving);
    g_tree_unref(family->members);
    g_hash_table_unref(family->branches);
}

struct bh_member *bh_kin_find(const struct bh_family *family, uint64_t id)
{
    return g_tree_lookup(family->members, &id);
}

struct bh_branch *bh_kin_branch(const struct bh_family *family, uint64_t volume)
{
    return g_hash_table_lookup(family->branches, &volume);
}

struct bh_member *bh_kin_snapshot(const struct bh_branch *branch, const char *name)
{
    for (guint i = 0; branch && i < branch->snapshots->len; i++) {
        struct bh_member *snapshot = branch->snapshots->pdata[i];
        if (g_str_equal(snapshot->name, name))
            return snapshot;
    }
    return NULL;
}

struct bh_member *bh_kin_of_volume(const struct bh_family *family, uint64_t volume,
                                   uint64_t snapshot)
{
    const struct bh_branch *branch = bh_kin_branch(family, volume);
    if (!branch || !snapshot)
        return branch ? branch->head : NULL;
    struct bh_member *member = bh_kin_find(family, snapshot);
    return member && member->branch == branch && member->name ? member : NULL;
}

struct bh_member *bh_kin_attached(const struct bh_family *family, const struct bh_session *session,
                                  struct bh_error *error)
{
    struct bh_member *member = bh_kin_of_volume(family, session->volume, session->snapshot);
    if (!member && session->snapshot)
        bh_error_set(error, "the snapshot has been deleted: see `bulkhead snapshot list`");
    else if (!member)
        bh_error_set(error, "the volume has been deleted, or its cloning was cut short: see "
                            "`bulkhead volume show`");
    return member;
}

int bh_kin_no_snapshot(const struct bh_family *family, uint64_t volume, const char *name,
                       struct bh_error *error)
{
    return bh_fail(error, -ENOENT, "there is no snapshot %s/%s@%.64s: see `bulkhead snapshot list`",
                   family->policy ? family->policy->tenant : "",
                   bh_admission_rules(family, volume)->name, name);
}

static struct bh_branch *add_branch(struct bh_family *family, uint64_t id,
                                    const struct bh_branch_record *record)
{
    struct bh_branch *branch = g_new0(struct bh_branch, 1);
    branch->id = id;
    branch->record = *record;
    branch->snapshots = g_ptr_array_new();
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&family->stats_lock);
    g_hash_table_insert(family->branches, &branch->id, branch);
    return branch;
}

/* Takes `name`. The branch is there, unless the member is leaving. */
static struct bh_member *add_member(struct bh_family *family, uint64_t id,
                                    const struct bh_member_record *record, char *name)
{
    struct bh_member *member = g_new0(struct bh_member, 1);
    bh_volume_init(&member->volume, family->store, id, family->info->cipher);
    member->volume.saved_usage = member->volume.usage =
        (struct bh_volume_record){BH_FAMILY_FORMAT_VERSION, record->live_units, record->inodes};
    member->record = *record;
    member->name = name;
    member->leases = bh_leases_new();
    member->locks = bh_locks_new();
    member->orphans = g_hash_table_new_full(g_int64_hash, g_int64_equal, NULL, g_free);
    g_tree_insert(family->members, &member->volume.id, member);
    if (record->kind == BH_MEMBER_LEAVING) {
        g_queue_push_tail(&family->leaving, member);
        return member;
    }
    member->branch = bh_kin_branch(family, record->volume);
    if (name)
        g_ptr_array_add(member->branch->snapshots, member);
    else
        member->branch->head = member;
    return member;
}

static int load_name(struct bh_family *family, uint64_t id, const struct bh_branch *branch,
                     char **name)
{
    g_autoptr(GBytes) stored = NULL;
    if (bh_store_get(family->store, BH_STORE_FAMILY_DB, BH_KEY(BH_TAG_MEMBER_NAME, id), &stored))
        return -EIO;
    size_t length;
    const char *text = g_bytes_get_data(stored, &length);
    g_autofree char *found = g_strndup(length ? text : "", length);
    if (bh_name_check("snapshot", found, &(struct bh_error){0}) || bh_kin_snapshot(branch, found))
        return -EIO;
    *name = g_steal_pointer(&found);
    return 0;
}

static struct bh_branch *load_branch(struct bh_family *family, uint64_t id)
{
    struct bh_branch *branch = bh_kin_branch(family, id);
    struct bh_branch_record record;
    if (branch || bh_record_get_words(family->store, BH_STORE_FAMILY_DB, BH_KEY(BH_TAG_BRANCH, id),
                                      &record, sizeof record))
        return branch;
    return add_branch(family, id, &record);
}

static int load_member(void *context, struct bh_slice key, struct bh_slice value G_GNUC_UNUSED)
{
    struct bh_family *family = context;
    struct bh_member_record record;
    uint64_t id;
    if (bh_key_last_number(family->store, key, 1, &id) ||
        bh_record_get_words(family->store, BH_STORE_FAMILY_DB, key, &record, sizeof record))
        return -EIO;
    bool sound = id && id < family->record.next_member && bh_store_has(family->store, id);
    char *name = NULL;
    if (sound && record.kind != BH_MEMBER_LEAVING) {
        const struct bh_branch *branch = load_branch(family, record.volume);
        sound = branch &&
                (record.kind == BH_MEMBER_HEAD
                     ? branch->record.head == id
                     : record.kind == BH_MEMBER_SNAPSHOT && !load_name(family, id, branch, &name));
    }
    if (!sound)
        return bh_store_stop(family->store,
                             "a member's record is impossible, or its database is missing");
    struct bh_member *member = add_member(family, id, &record, name);
    return record.kind == BH_MEMBER_HEAD ? bh_volume_load(&member->volume) : 0;
}

/* A volume that had lost its member would take its chunks with it. */
static int check_branch(void *context, struct bh_slice key, struct bh_slice value G_GNUC_UNUSED)
{
    struct bh_family *family = context;
    struct bh_branch_record record;
    uint64_t id;
    if (bh_key_last_number(family->store, key, 1, &id) ||
        bh_record_get_words(family->store, BH_STORE_FAMILY_DB, key, &record, sizeof record))
        return -EIO;
    return record.head && !bh_kin_of_volume(family, id, 0)
               ? bh_store_stop(family->store, "a volume has no member")
               : 0;
}

int bh_kin_load(struct bh_family *family)
{
    return bh_store_scan(family->store, BH_STORE_FAMILY_DB, BH_BARE_KEY(BH_TAG_MEMBER),
                         BH_BARE_KEY(BH_TAG_MEMBER + 1), load_member, family)
               ?: bh_store_scan(family->store, BH_STORE_FAMILY_DB, BH_BARE_KEY(BH_TAG_BRANCH),
                                BH_BARE_KEY(BH_TAG_BRANCH + 1), check_branch, family);
}

int bh_kin_load_orphans(struct bh_family *family)
{
    for (GTreeNode *at = g_tree_node_first(family->members); at; at = g_tree_node_next(at)) {
        struct bh_member *member = g_tree_node_value(at);
        if (member->record.kind == BH_MEMBER_HEAD && bh_reclaim_load_orphans(family, member))
            return -EIO;
    }
    return 0;
}

uint64_t bh_kin_inodes(const struct bh_family *family)
{
    uint64_t inodes = 0;
    GHashTableIter branches;
    g_hash_table_iter_init(&branches, family->branches);
    for (struct bh_branch *branch; g_hash_table_iter_next(&branches, NULL, (void **)&branch);)
        inodes += branch->head ? branch->head->volume.usage.inodes : 0;
    return inodes;
}

void bh_kin_publish(struct bh_family *family)
{
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&family->stats_lock);
    GHashTableIter branches;
    g_hash_table_iter_init(&branches, family->branches);
    for (struct bh_branch *branch; g_hash_table_iter_next(&branches, NULL, (void **)&branch);) {
        const struct bh_member *head = branch->head;
        branch->stats = (struct bh_volume_stats){
            .used_bytes = head ? head->volume.usage.live_units * BH_UNIT_BYTES : 0,
            .own_bytes = head ? head->record.own_units * BH_UNIT_BYTES : 0,
            .inodes = head ? head->volume.usage.inodes : 0,
            .clients = branch->client_count,
            .snapshots = branch->snapshots->len,
            .last_used_sec = (int64_t)branch->record.last_used_sec,
            .retained_until_sec = (int64_t)branch->record.retained_until_sec};
    }
}

void bh_kin_stir(struct bh_family *family, struct bh_member *member)
{
    if (member->stirred.data)
        return;
    member->stirred.data = member;
    g_queue_push_tail_link(&family->stirred, &member->stirred);
}

static int end_with_sync(struct bh_family *family)
{
    bh_family_commit(family);
    bh_family_sync_and_send(family);
    return bh_store_failure(family->store) ? -EIO : 0;
}

/* From here on both hold each of the source's chunks. Fills in the rest of `record`. */
static uint64_t fork_member(struct bh_family *family, struct bh_member *source,
                            struct bh_member_record *record)
{
    uint64_t id = family->record.next_member++;
    record->origin = source->volume.id;
    record->created_sec = (uint64_t)time(NULL);
    record->live_units = source->volume.usage.live_units;
    record->inodes = source->volume.usage.inodes;
    record->forked = source->record.forked = family->record.next_member;
    source->record.own_units = 0;
    bh_kin_save(family, source);
    put_member(family->store, id, record);
    bh_family_save(family);
    bh_store_fork(family->store, source->volume.id, id, record->kind == BH_MEMBER_SNAPSHOT);
    return id;
}

struct bh_member *bh_kin_take_snapshot(struct bh_family *family, struct bh_member *head,
                                       const char *name, bool scheduled)
{
    bh_store_put(family->store, BH_STORE_FAMILY_DB,
                 BH_KEY(BH_TAG_MEMBER_NAME, family->record.next_member),
                 (struct bh_slice){name, strlen(name)});
    struct bh_member_record record = {
        .volume = head->record.volume, .kind = BH_MEMBER_SNAPSHOT, .scheduled = scheduled};
    uint64_t id = fork_member(family, head, &record);
    struct bh_member *snapshot = add_member(family, id, &record, g_strdup(name));
    return end_with_sync(family) ? NULL : snapshot;
}

struct bh_member *bh_kin_clone(struct bh_family *family, struct bh_member *snapshot,
                               uint64_t volume)
{
    struct bh_branch *branch =
        add_branch(family, volume, &(struct bh_branch_record){.head = family->record.next_member});
    bh_kin_note_use(family, branch);
    bh_kin_note_use(family, snapshot->branch);
    struct bh_member_record record = {.volume = volume, .kind = BH_MEMBER_HEAD};
    uint64_t id = fork_member(family, snapshot, &record);
    struct bh_member *head = add_member(family, id, &record, NULL);
    return end_with_sync(family) || bh_reclaim_load_orphans(family, head) ? NULL : head;
}

/* Its clients, leases and locks stay with it. A leaving member takes over the old database. */
static void renumber(struct bh_family *family, struct bh_member *head, uint64_t id,
                     const struct bh_member_record *record)
{
    uint64_t old_id = head->volume.id;
    struct bh_member_record old = head->record;
    g_tree_steal(family->members, &old_id);
    head->volume.id = id;
    head->record = *record;
    g_tree_insert(family->members, &head->volume.id, head);
    old.kind = BH_MEMBER_LEAVING;
    add_member(family, old_id, &old, NULL);
}

int bh_kin_roll_back(struct bh_family *family, struct bh_member *snapshot)
{
    struct bh_branch *branch = snapshot->branch;
    struct bh_member *head = branch->head;
    struct bh_member_record old = head->record;
    old.kind = BH_MEMBER_LEAVING;
    put_member(family->store, head->volume.id, &old);
    branch->record.head = family->record.next_member;
    bh_kin_note_use(family, branch);
    struct bh_member_record record = {.volume = branch->id, .kind = BH_MEMBER_HEAD};
    renumber(family, head, fork_member(family, snapshot, &record), &record);
    head->volume.saved_usage = head->volume.usage = snapshot->volume.usage;
    return end_with_sync(family) ?: bh_reclaim_load_orphans(family, head);
}

void bh_kin_dismiss(struct bh_family *family, struct bh_member *member)
{
    bh_assert(!member->clients.length);
    struct bh_branch *branch = g_steal_pointer(&member->branch);
    if (member->name) {
        g_ptr_array_remove(branch->snapshots, member);
        g_clear_pointer(&member->name, g_free);
        bh_store_delete(family->store, BH_STORE_FAMILY_DB,
                        BH_KEY(BH_TAG_MEMBER_NAME, member->volume.id));
    } else {
        branch->head = NULL;
        branch->record.head = 0;
        bh_kin_save_branch(family, branch);
    }
    member->record.kind = BH_MEMBER_LEAVING;
    bh_kin_save(family, member);
    g_queue_push_tail(&family->leaving, member);
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&family->stats_lock);
    if (!branch->head && !branch->snapshots->len)
        g_hash_table_remove(family->branches, &branch->id);
}

int bh_kin_discard(struct bh_family *family, struct bh_member *member)
{
    uint64_t id = member->volume.id;
    g_queue_remove(&family->leaving, member);
    if (member->stirred.data)
        g_queue_unlink(&family->stirred, &member->stirred);
    g_tree_remove(family->members, &id);
    bh_store_delete(family->store, BH_STORE_FAMILY_DB, BH_KEY(BH_TAG_MEMBER, id));
    bh_store_drop(family->store, id);
    return end_with_sync(family);
}
