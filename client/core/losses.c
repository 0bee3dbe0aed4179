#include "client/core/losses.h"

#include "client/core/call.h"
#include "client/core/notes.h"
#include "common/op.h"

#define MAX_DEPTH 2048
#define MAX_INODES 65536

static int standing(const struct bh_client *client, uint64_t ino)
{
    return GPOINTER_TO_INT(g_hash_table_lookup(client->losses.errors, GSIZE_TO_POINTER(ino)));
}

uint64_t bh_losses_parent(struct bh_client *client, uint64_t ino)
{
    const struct bh_inode *inode = bh_inode_find(client, ino);
    return !inode ? 0 : S_ISDIR(inode->attr.mode) ? inode->attr.parent : inode->parent_hint;
}

void bh_losses_log(uint64_t ino, const char *cause)
{
    bh_log_error("changes to inode %" PRIu64 " that were not yet synced are lost: %s", ino, cause);
}

static gboolean forget(void *ino, G_GNUC_UNUSED void *error, void *client)
{
    bh_note_loss(client, GPOINTER_TO_SIZE(ino), 0);
    return true;
}

static void mark(struct bh_client *client, uint64_t ino, int error)
{
    GHashTable *errors = client->losses.errors;
    if (g_hash_table_size(errors) >= MAX_INODES) {
        g_hash_table_foreach_remove(errors, forget, client);
        client->losses.untraced = true;
    }
    g_hash_table_insert(errors, GSIZE_TO_POINTER(ino), GINT_TO_POINTER(error));
    bh_note_loss(client, ino, error);
}

/* Returns false if it could not get up to the root. */
static bool mark_path(struct bh_client *client, uint64_t ino, int error)
{
    for (int depth = 0; ino && depth < MAX_DEPTH; depth++) {
        mark(client, ino, error);
        if (ino == BH_ROOT_INO)
            return true;
        ino = bh_losses_parent(client, ino);
    }
    return false;
}

struct parent_call {
    struct bh_call call;
    uint64_t parent;
};

static int on_parent(G_GNUC_UNUSED struct bh_client *client, struct bh_call *call,
                     const Bh__Reply *reply)
{
    if (!reply->view || reply->view->n_inodes != 1)
        return -EIO;
    ((struct parent_call *)call)->parent = reply->view->inodes[0]->attr->parent;
    return 0;
}

/* Takes no lease: that could wait for a recall, which waits for a call that nobody serves yet. */
static int step_up(struct bh_client *client, struct bh_caller *caller, uint64_t *ino)
{
    Bh__Acquire body = BH__ACQUIRE__INIT;
    body.ino = *ino;
    struct parent_call ask = {.call = BH_CALL(ACQUIRE, acquire, &body)};
    ask.call.on_reply = on_parent;
    int rc = *ino == BH_ROOT_INO ? 0 : -ESHUTDOWN;
    while (rc == -ESHUTDOWN)
        rc = bh_call_run(client, caller, &ask.call);
    *ino = ask.parent;
    return rc;
}

bool bh_losses_trace(struct bh_client *client, struct bh_caller *caller, const GArray *directories)
{
    g_autoptr(GHashTable) seen = g_hash_table_new(NULL, NULL);
    bool traced = true;
    for (size_t i = 0; i < directories->len; i++) {
        uint64_t ino = g_array_index(directories, uint64_t, i);
        traced &= ino != 0;
        while (ino && g_hash_table_add(seen, GSIZE_TO_POINTER(ino))) {
            mark(client, ino, -EIO);
            int rc = step_up(client, caller, &ino);
            /* If its creation was lost, then so was a change to its parent. */
            traced &= rc == 0 || rc == -ESTALE;
        }
    }
    return traced;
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
    bh_losses_log(inode->ino, cause);
    inode->lost_in = eviction;
    inode->losses++;
    inode->loss_error = error;
    client->losses.any = true;
    if (!mark_path(client, inode->ino, error))
        client->losses.untraced = true;
    bh_note_losses(client);
}

int bh_losses_report(struct bh_client *client, uint64_t ino)
{
    int error = standing(client, ino);
    if (g_hash_table_remove(client->losses.errors, GSIZE_TO_POINTER(ino))) {
        bh_note_effect(client); /* a successor would answer as if all were well */
        bh_note_loss(client, ino, 0);
    }
    return error;
}

bool bh_losses_report_any(struct bh_client *client)
{
    bool any = client->losses.any;
    if (any)
        bh_note_effect(client);
    client->losses.any = client->losses.untraced = client->losses.refused = false;
    bh_note_losses(client);
    return any;
}

int bh_losses_check_publish(struct bh_client *client, uint64_t ino, uint32_t type)
{
    /* Other kinds hold no data, and take no fsync that could lift the refusal. */
    int error = S_ISREG(type) || S_ISDIR(type) ? standing(client, ino) : 0;
    if (!error && S_ISDIR(type) && client->losses.untraced)
        error = -EIO;
    if (error && !client->losses.refused)
        bh_log_error("inode %" PRIu64 " may lack lost changes, so it cannot be renamed or linked: "
                     "check it, then run `sync` on it and on %s",
                     ino, client->options.mount_point);
    client->losses.refused |= error != 0;
    if (error)
        bh_note_losses(client);
    return error;
}

int bh_losses_check_copy(const struct bh_client *client, uint64_t ino)
{
    return client->losses.refused ? standing(client, ino) : 0;
}
