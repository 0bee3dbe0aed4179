/* The calls that look up, add, remove and move names. */
#include "client/core/acl.h"
#include "client/core/acquire.h"
#include "client/core/attributes.h"
#include "client/core/call.h"
#include "client/core/handle.h"
#include "client/core/losses.h"
#include "client/core/notes.h"
#include "client/core/opens.h"
#include "client/core/past.h"
#include "client/core/quota.h"
#include "client/core/submit.h"
#include "client/core/xattr_set.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>

#define LOOKUP_MAX_ATTEMPTS 100

int bh_client_lookup(struct bh_client *client, struct bh_caller *caller, uint64_t parent,
                     const char *name, struct bh_stat *stat)
{
    BH_LOCKED(client);
    BH_HELD struct bh_inode *directory = bh_inode_get(client, parent);
    *stat = (struct bh_stat){0};
    for (int attempt = 0; attempt < LOOKUP_MAX_ATTEMPTS; attempt++) {
        struct bh_target target;
        int rc = bh_resolve(directory, caller, name, &target);
        if (rc < 0)
            return rc;
        if (!target.ino) {
            stat->name_ms = bh_directory_tell(directory, name, 0);
            return -ENOENT;
        }
        BH_HELD struct bh_inode *inode = bh_inode_get(client, target.ino);
        inode->parent_hint = parent;
        rc = bh_attributes_give(inode, caller, stat);
        if (rc == 0)
            stat->name_ms = target.ino == BH_SNAPSHOTS_INO
                                ? stat->attr_ms
                                : bh_directory_tell(directory, name, target.ino);
        if (rc != -ESTALE) /* else another host has just removed it */
            return rc;
    }
    return -ESTALE;
}

void bh_client_forget(struct bh_client *client, uint64_t ino, uint64_t count)
{
    BH_LOCKED(client);
    struct bh_inode *inode = bh_inode_find(client, ino);
    if (!inode)
        return;
    /* The count starts again when a trimmed inode comes back, so it may be too low. */
    inode->outer_references -= MIN(count, inode->outer_references);
    bh_inode_put(bh_inode_ref(inode));
}

static bool is_frozen(const struct bh_client *client, uint64_t parent, const char *name)
{
    return bh_is_alias(parent) || bh_past_is_door(client, parent, name);
}

/* Spares the MDS a round trip where it will check the name anyway. */
static int check_absent(struct bh_inode *parent, struct bh_caller *caller, const char *name)
{
    if (strlen(name) > BH_NAME_MAX_BYTES)
        return -ENAMETOOLONG;
    struct bh_target target = {0};
    int rc = 0;
    if (bh_lease_covers(&parent->lease, BH_USE_READ))
        rc = bh_resolve(parent, caller, name, &target);
    return rc == 0 && target.ino ? -EEXIST : rc;
}

struct create {
    struct bh_inode *parent;
    const char *name;
    const struct bh_new_inode *wanted;
    /* From the last attempt. It counts as open, so that no other host can purge it meanwhile. */
    struct bh_inode *inode;
    bool claimed; /* of the quota */
};

static void let_go(struct create *create)
{
    if (!create->inode)
        return;
    bh_inode_close(create->inode);
    bh_inode_put(g_steal_pointer(&create->inode));
}

/* A parent's default ACL takes the place of the umask. */
static int inherit_acl(const struct bh_inode *parent, uint32_t umask, struct bh_change *change)
{
    g_autoptr(GArray) inherited = NULL;
    int rc = bh_xattrs_load(parent, &inherited);
    const struct bh_xattr *acl = bh_xattrs_find(inherited, BH_ACL_DEFAULT);
    if (rc < 0 || !acl) {
        change->attr.mode &= ~(umask & 0777);
        return rc;
    }
    uint32_t allowed = UINT32_MAX;
    int extended = bh_acl_to_mode(acl->value, acl->length, &allowed);
    if (extended < 0)
        return -EIO;
    change->attr.mode &= allowed;

    g_autoptr(GArray) set = bh_xattrs_new();
    if (S_ISDIR(change->attr.mode))
        bh_xattrs_put(set, BH_ACL_DEFAULT, acl->value, acl->length);
    bh_acl_from_mode(acl->value, acl->length, change->attr.mode);
    if (extended)
        bh_xattrs_put(set, BH_ACL_ACCESS, acl->value, acl->length);
    return bh_xattrs_store(parent->client, set, change);
}

/* Anew for each attempt, since an eviction voids it. A name that exists is the better error. */
static int claim_inode(struct bh_client *client, struct bh_caller *caller, struct create *create)
{
    bh_quota_unclaim(client, BH_INODES, create->claimed);
    int rc = bh_quota_claim(client, caller, BH_INODES, 1, false);
    create->claimed = rc == 0;
    struct bh_target target;
    if (rc == -EDQUOT && bh_resolve(create->parent, caller, create->name, &target) == 0)
        return target.ino ? -EEXIST : rc;
    return rc;
}

static int prepare_create(struct bh_client *client, struct bh_caller *caller,
                          struct bh_change *change, void *context)
{
    struct create *create = context;
    struct bh_inode *parent = create->parent;
    int rc = claim_inode(client, caller, create);
    if (rc == 0)
        rc = bh_reserve(client, caller, &client->session.inode_ids);
    if (rc < 0)
        return rc;
    change->op.ino = client->session.inode_ids.next++;
    let_go(create);
    create->inode = bh_inode_get(client, change->op.ino);
    create->inode->opens++;
    rc = bh_refresh(parent, caller, BH_USE_READ);
    if (rc == 0)
        rc = check_absent(parent, caller, create->name);
    if (rc < 0)
        return rc;

    Bh__Attr *attr = &change->attr;
    bh_change_set_name(client, change, parent->ino, create->name);
    change->op.type = create->wanted->mode & S_IFMT;
    attr->mode = create->wanted->mode;
    attr->rdev = create->wanted->rdev;
    attr->uid = caller->uid;
    attr->gid = caller->gid;
    if (parent->attr.mode & S_ISGID) {
        attr->gid = parent->attr.gid;
        attr->mode |= S_ISDIR(attr->mode) ? S_ISGID : 0;
    }
    if (!S_ISLNK(attr->mode))
        return inherit_acl(parent, caller->umask, change);

    attr->size = strlen(create->wanted->link_target);
    if (attr->size >= PATH_MAX)
        return -ENAMETOOLONG;
    change->op.link_target = bh_cipher_seal(client->cipher, BH_SEAL_LINK_TARGET, change->op.ino,
                                            create->wanted->link_target, attr->size);
    return 0;
}

int bh_client_create(struct bh_client *client, struct bh_caller *caller, uint64_t parent,
                     const char *name, const struct bh_new_inode *wanted, struct bh_stat *stat)
{
    if (is_frozen(client, parent, name))
        return -EROFS;
    BH_LOCKED(client);
    if (wanted->handle && !bh_ledger_has_room(client->ledger))
        return -ENFILE;
    BH_HELD struct bh_inode *directory = bh_inode_get(client, parent);
    struct create create = {directory, name, wanted, NULL, false};
    int rc = bh_submit(client, caller, BH__OP__KIND__CREATE, prepare_create, &create);
    bh_quota_unclaim(client, BH_INODES, create.claimed);
    if (rc == 0)
        rc = bh_attributes_give(create.inode, caller, stat);
    if (rc == 0)
        stat->name_ms = bh_directory_tell(directory, name, create.inode->ino);
    if (rc == 0 && wanted->handle) {
        *wanted->handle = bh_handle_new(create.inode, wanted->open_flags);
        bh_opens_note(client, caller, create.inode->ino, wanted->open_flags);
    }
    let_go(&create);
    return rc;
}

struct link {
    struct bh_inode *inode;
    struct bh_inode *parent;
    const char *name;
};

static int prepare_link(struct bh_client *client, struct bh_caller *caller,
                        struct bh_change *change, void *context)
{
    const struct link *link = context;
    int rc = bh_refresh(link->inode, caller, BH_USE_ANY);
    if (rc == 0)
        rc = bh_refresh(link->parent, caller, BH_USE_READ);
    if (rc == 0)
        rc = check_absent(link->parent, caller, link->name);
    if (rc < 0)
        return rc;
    if (S_ISDIR(link->inode->attr.mode))
        return -EPERM;

    bh_change_set_name(client, change, link->parent->ino, link->name);
    change->op.ino = link->inode->ino;
    change->op.type = link->inode->attr.mode & S_IFMT;
    return bh_losses_check_publish(client, change->op.ino, change->op.type);
}

int bh_client_link(struct bh_client *client, struct bh_caller *caller, uint64_t ino,
                   uint64_t parent, const char *name, struct bh_stat *stat)
{
    if (bh_is_alias(ino) || is_frozen(client, parent, name))
        return -EROFS;
    BH_LOCKED(client);
    BH_HELD struct bh_inode *inode = bh_inode_get(client, ino);
    BH_HELD struct bh_inode *directory = bh_inode_get(client, parent);
    int rc = bh_submit(client, caller, BH__OP__KIND__LINK, prepare_link,
                       &(struct link){inode, directory, name});
    if (rc == 0)
        rc = bh_attributes_give(inode, caller, stat);
    if (rc < 0)
        return rc;
    stat->attr_ms = 0; /* as after a setattr */
    stat->name_ms = bh_directory_tell(directory, name, ino);
    return 0;
}

/* Makes the change act on what `name` leads to. */
static int take_source(struct bh_inode *parent, struct bh_caller *caller, const char *name,
                       struct bh_change *change)
{
    struct bh_target target;
    int rc = bh_resolve(parent, caller, name, &target);
    if (rc < 0 || !target.ino)
        return rc < 0 ? rc : -ENOENT;
    bh_change_set_name(parent->client, change, parent->ino, name);
    change->op.ino = target.ino;
    change->op.type = target.type;
    return 0;
}

static int check_kind(bool want_directory, uint32_t type)
{
    if (want_directory == S_ISDIR(type))
        return 0;
    return want_directory ? -ENOTDIR : -EISDIR;
}

struct remove {
    struct bh_inode *parent;
    const char *name;
    bool directory;
};

static int prepare_remove(G_GNUC_UNUSED struct bh_client *client, struct bh_caller *caller,
                          struct bh_change *change, void *context)
{
    const struct remove *remove = context;
    int rc = take_source(remove->parent, caller, remove->name, change);
    return rc < 0 ? rc : check_kind(remove->directory, change->op.type);
}

int bh_client_remove(struct bh_client *client, struct bh_caller *caller, uint64_t parent,
                     const char *name, bool directory)
{
    if (is_frozen(client, parent, name))
        return -EROFS;
    BH_LOCKED(client);
    BH_HELD struct bh_inode *from = bh_inode_get(client, parent);
    return bh_submit(client, caller, BH__OP__KIND__REMOVE, prepare_remove,
                     &(struct remove){from, name, directory});
}

struct rename {
    struct bh_inode *parent;
    const char *name;
    struct bh_inode *new_parent;
    const char *new_name;
    unsigned flags;
    struct bh_renamed *renamed;
};

static int prepare_rename(struct bh_client *client, struct bh_caller *caller,
                          struct bh_change *change, void *context)
{
    const struct rename *rename = context;
    Bh__Op *op = &change->op;
    struct bh_target victim;
    int rc = take_source(rename->parent, caller, rename->name, change);
    if (rc == 0)
        rc = bh_resolve(rename->new_parent, caller, rename->new_name, &victim);
    if (rc < 0)
        return rc;
    if (victim.ino && (rename->flags & RENAME_NOREPLACE))
        return -EEXIST;
    if (victim.ino == op->ino) {
        /* Either two names of one file, or another host has just made this very rename. */
        struct bh_target again;
        rc = bh_resolve(rename->parent, caller, rename->name, &again);
        return rc < 0 ? rc : again.ino == op->ino ? 1 : -ERESTART;
    }
    rc = bh_losses_check_publish(client, op->ino, op->type);
    if (rc < 0)
        return rc;
    if (rename->flags & RENAME_EXCHANGE) {
        op->flags = BH__OP__FLAG__EXCHANGE;
        rc = victim.ino ? bh_losses_check_publish(client, victim.ino, victim.type) : -ENOENT;
    } else if (victim.ino) {
        rc = check_kind(S_ISDIR(op->type), victim.type);
    }
    op->new_parent = rename->new_parent->ino;
    op->new_name = bh_name_seal(client, op->new_parent, rename->new_name);
    op->victim = victim.ino;
    op->victim_type = victim.type;
    change->new_name = g_strdup(rename->new_name);
    *rename->renamed = (struct bh_renamed){op->ino, op->flags ? op->victim : 0};
    return rc;
}

int bh_client_rename(struct bh_client *client, struct bh_caller *caller, uint64_t parent,
                     const char *name, uint64_t new_parent, const char *new_name, unsigned flags,
                     struct bh_renamed *renamed)
{
    if (flags != 0 && flags != RENAME_NOREPLACE && flags != RENAME_EXCHANGE)
        return -EINVAL;
    if (is_frozen(client, parent, name) || is_frozen(client, new_parent, new_name))
        return -EROFS;
    BH_LOCKED(client);
    BH_HELD struct bh_inode *from = bh_inode_get(client, parent);
    BH_HELD struct bh_inode *to = bh_inode_get(client, new_parent);
    return bh_submit(client, caller, BH__OP__KIND__RENAME, prepare_rename,
                     &(struct rename){from, name, to, new_name, flags, renamed});
}

int bh_client_readlink(struct bh_client *client, struct bh_caller *caller, uint64_t ino,
                       char **target)
{
    BH_LOCKED(client);
    BH_HELD struct bh_inode *inode = bh_inode_get(client, ino);
    int rc = bh_refresh(inode, caller, BH_USE_ANY);
    if (rc < 0)
        return rc;
    if (!S_ISLNK(inode->attr.mode))
        return -EINVAL;
    size_t length;
    rc = bh_cipher_unseal(client->cipher, BH_SEAL_LINK_TARGET, bh_past_real(client, ino),
                          inode->link_target, target, &length);
    if (rc < 0)
        bh_log_error("the target of link %" PRIu64 " is damaged", ino);
    return rc < 0 ? -EIO : 0;
}
