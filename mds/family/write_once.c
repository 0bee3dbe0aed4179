#include "mds/family/write_once.h"

#include "common/duration.h"
#include "mds/family/admission.h"
#include "mds/family/kin.h"
#include "mds/family/ops.h"

#include <sys/stat.h>

/* Below a directory that is renamed. Each is looked at, while the family waits. */
#define MOVE_MAX_ENTRIES 4096

bool bh_write_once(const struct bh_member *member)
{
    return member->branch->record.retention_sec != 0;
}

struct bh_judgement bh_write_once_begin(struct bh_member *member)
{
    return (struct bh_judgement){.member = member, .now_sec = time(NULL)};
}

static int note_entry(void *context, struct bh_slice name G_GNUC_UNUSED,
                      const struct bh_entry *entry)
{
    GArray *found = context;
    g_array_append_val(found, entry->ino);
    return found->len > MOVE_MAX_ENTRIES;
}

/*
 * A move recalls no lease below the directory, so an empty file there may have appends on their
 * way, and counts as retained.
 */
static int check_tree_unretained(const struct bh_judgement *judgement, uint64_t top)
{
    struct bh_volume *volume = &judgement->member->volume;
    g_autoptr(GArray) found = g_array_new(FALSE, FALSE, sizeof(uint64_t));
    g_array_append_val(found, top);
    for (guint i = 0; i < found->len; i++) {
        struct bh_inode inode;
        const Bh__Attr *attr = &inode.attr;
        if (bh_volume_get_inode(volume, g_array_index(found, uint64_t, i), &inode))
            return bh_store_stop(volume->store, "a name leads to no inode");
        if (S_ISREG(attr->mode) &&
            (!attr->retained_until_sec || judgement->now_sec < attr->retained_until_sec))
            return -EPERM;
        int result = attr->entry_count ? bh_volume_list(volume, attr, 0, note_entry, found) : 0;
        if (result)
            return result < 0 ? result : -EPERM;
    }
    return 0;
}

/* Whether an inode may lose a name. */
static int check_unretained(const struct bh_judgement *judgement, uint64_t ino, bool moves)
{
    struct bh_inode inode;
    int result = bh_volume_get_inode(&judgement->member->volume, ino, &inode);
    if (result)
        return result;
    if (S_ISDIR(inode.attr.mode))
        return moves ? check_tree_unretained(judgement, ino) : 0;
    return judgement->now_sec < inode.attr.retained_until_sec ? -EPERM : 0;
}

static int check_names(const struct bh_judgement *judgement, const Bh__Op *op)
{
    if (op->kind != BH__OP__KIND__REMOVE && op->kind != BH__OP__KIND__RENAME)
        return 0;
    int result = check_unretained(judgement, op->ino, op->kind == BH__OP__KIND__RENAME);
    if (result || !op->victim)
        return result;
    return check_unretained(judgement, op->victim, op->flags & BH__OP__FLAG__EXCHANGE);
}

static int retain(struct bh_judgement *judgement, uint64_t ino)
{
    struct bh_member *member = judgement->member;
    struct bh_inode inode;
    if (bh_volume_get_inode(&member->volume, ino, &inode))
        return -EIO;
    /* The second that has begun does not count, and a clock that was set back shortens nothing. */
    int64_t until_sec = judgement->now_sec + 1 +
                        (int64_t)MIN(member->branch->record.retention_sec, BH_DURATION_MAX_SEC);
    judgement->retained_until_sec = until_sec;
    if (until_sec > inode.attr.retained_until_sec) {
        inode.attr.retained_until_sec = until_sec;
        bh_volume_put_inode(&member->volume, &inode);
    }
    return 0;
}

int bh_write_once_apply(struct bh_judgement *judgement, const Bh__Op *op)
{
    struct bh_volume *volume = &judgement->member->volume;
    bool seals = op->kind == BH__OP__KIND__SEAL;
    if (!bh_write_once(judgement->member))
        return seals ? -EOPNOTSUPP : bh_ops_apply(volume, op);
    if (judgement->member->branch->record.closed)
        return -EROFS;
    if (op->parent)
        return check_names(judgement, op) ?: bh_ops_apply(volume, op);

    struct bh_inode before;
    int result = bh_volume_get_inode(volume, op->ino, &before)
                     ?: bh_op_check_write_once(op, &before.attr) ?: bh_ops_apply(volume, op);
    return !result && (seals || bh_op_grows(op, &before.attr)) ? retain(judgement, op->ino)
                                                               : result;
}

/* Dates are whole seconds, so this writes at most once in each. */
void bh_write_once_end(struct bh_family *family, const struct bh_judgement *judgement)
{
    struct bh_branch *branch = judgement->member->branch;
    if (judgement->retained_until_sec <= (int64_t)branch->record.retained_until_sec)
        return;
    branch->record.retained_until_sec = (uint64_t)judgement->retained_until_sec;
    bh_kin_save_branch(family, branch);
}

int bh_write_once_check_free(const struct bh_branch *branch, const char *title,
                             struct bh_error *error)
{
    time_t until_sec = (time_t)branch->record.retained_until_sec;
    if (time(NULL) >= until_sec)
        return 0;
    char date[32] = "";
    struct tm utc;
    if (gmtime_r(&until_sec, &utc))
        strftime(date, sizeof date, "%FT%TZ", &utc);
    return bh_fail(error, -EPERM,
                   "%s is write-once, and has files that are retained until %s: wait until then",
                   title, date);
}

/* A writer may hold appends that the MDS has yet to see. */
static int check_closable(const struct bh_family *family, const struct bh_branch *branch,
                          struct bh_error *error)
{
    g_autofree char *title = g_strdup_printf("%s/%s", family->policy ? family->policy->tenant : "",
                                             bh_admission_rules(family, branch->id)->name);
    int result = bh_write_once_check_free(branch, title, error);
    for (GList *link = branch->head->clients.head; !result && link; link = link->next) {
        const Bh__Join *identity = ((struct bh_tenant_client *)link->data)->identity;
        if (!identity->read_only)
            result = bh_fail(error, -EBUSY,
                             "%s is write-once, and mounted for writing on %.64s: unmount each "
                             "writer in `bulkhead client list %s`",
                             title, identity->host, title);
    }
    return result;
}

int bh_write_once_close(struct bh_family *family, struct bh_error *error)
{
    g_autoptr(GPtrArray) open = g_ptr_array_new();
    GHashTableIter branches;
    g_hash_table_iter_init(&branches, family->branches);
    for (struct bh_branch *branch; g_hash_table_iter_next(&branches, NULL, (void **)&branch);) {
        if (!branch->head || !branch->record.retention_sec || branch->record.closed)
            continue;
        int result = check_closable(family, branch, error);
        if (result)
            return result;
        g_ptr_array_add(open, branch);
    }
    for (guint i = 0; i < open->len; i++) {
        struct bh_branch *branch = open->pdata[i];
        branch->record.closed = true;
        bh_kin_save_branch(family, branch);
    }
    bh_family_commit(family);
    return 0;
}
