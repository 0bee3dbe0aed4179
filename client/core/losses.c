#include "client/core/losses.h"

#include "common/op.h"

#define MAX_DEPTH 2048
#define MAX_INODES 65536

static int standing(const struct bh_client *client, uint64_t ino)
{
    return GPOINTER_TO_INT(g_hash_table_lookup(client->losses.errors, GSIZE_TO_POINTER(ino)));
}

/* Returns false if it could not get up to the root. */
static bool mark_path(struct bh_client *client, uint64_t ino, int error)
{
    GHashTable *errors = client->losses.errors;
    for (int depth = 0; ino && depth < MAX_DEPTH; depth++) {
        if (g_hash_table_size(errors) == MAX_INODES) {
            g_hash_table_remove_all(errors);
            client->losses.untraced = true;
        }
        g_hash_table_insert(errors, GSIZE_TO_POINTER(ino), GINT_TO_POINTER(error));
        const struct bh_inode *inode = bh_inode_find(client, ino);
        if (ino == BH_ROOT_INO || !inode)
            return ino == BH_ROOT_INO;
        ino = S_ISDIR(inode->attr.mode) ? inode->attr.parent : inode->parent_hint;
    }
    return false;
}

void bh_losses_add(struct bh_inode *inode, int error)
{
    struct bh_client *client = inode->client;
    uint64_t eviction = client->session.evictions;
    if (inode->lost_in == eviction)
        return;
    const char *cause = client->stopping   ? "the realm did not answer before the unmount"
                        : error == -ENOSPC ? "the StorageSet is full"
                                           : "this client was evicted";
    bh_log_error("changes to inode %" PRIu64 " that were not yet synced are lost: %s", inode->ino,
                 cause);
    inode->lost_in = eviction;
    inode->losses++;
    inode->loss_error = error;
    client->losses.any = true;
    if (!mark_path(client, inode->ino, error))
        client->losses.untraced = true;
}

int bh_losses_report(struct bh_client *client, uint64_t ino)
{
    int error = standing(client, ino);
    g_hash_table_remove(client->losses.errors, GSIZE_TO_POINTER(ino));
    return error;
}

bool bh_losses_report_any(struct bh_client *client)
{
    bool any = client->losses.any;
    client->losses.any = client->losses.untraced = client->losses.refused = false;
    return any;
}

int bh_losses_check_publish(struct bh_client *client, uint64_t ino, uint32_t type)
{
    int error = standing(client, ino);
    if (!error && S_ISDIR(type) && client->losses.untraced)
        error = -EIO;
    if (error && !client->losses.refused)
        bh_log_error("inode %" PRIu64 " may lack lost changes, so it cannot be renamed or linked: "
                     "check it, then run `sync` on it and on %s",
                     ino, client->options.mount_point);
    client->losses.refused |= error != 0;
    return error;
}

int bh_losses_check_copy(const struct bh_client *client, uint64_t ino)
{
    return client->losses.refused ? standing(client, ino) : 0;
}
