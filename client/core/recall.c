#include "client/core/recall.h"

#include "client/core/call.h"
#include "client/core/journal.h"
#include "client/core/losses.h"
#include "client/core/notes.h"
#include "client/core/outer_names.h"

#define ATTR_RETRY_MS 2
#define LINGER_MS 500

static void enqueue(struct bh_inode *inode)
{
    if (!inode->queued)
        g_queue_push_tail(&inode->client->recalls, bh_inode_ref(inode));
    inode->queued = true;
    bh_wake_keeper(inode->client);
}

bool bh_recall_start(struct bh_inode *inode, Bh__LeaseMode keep)
{
    if (!bh_lease_recall(&inode->lease, keep))
        return false;
    bh_inode_unsettle(inode);
    enqueue(inode);
    return true;
}

void bh_recall_take(struct bh_client *client, const Bh__Recall *recall)
{
    bh_tally_recalls(client->options.tally, recall->n_leases);
    for (size_t i = 0; i < recall->n_leases; i++) {
        const Bh__Lease *wanted = recall->leases[i];
        BH_HELD struct bh_inode *inode = bh_inode_get(client, wanted->ino);
        /* After a rollback the inode may never have had xattrs, and so not be doubted. */
        if (client->options.read_only && inode->attr.xattr_version && inode->outer_references)
            inode->outer_attr_until_ms =
                MAX(inode->outer_attr_until_ms, bh_outer_deadline_ms(1000));
        if (bh_recall_start(inode, wanted->mode))
            continue;
        inode->lease.serial = MAX(inode->lease.serial, wanted->serial);
        bh_release_queue(client, bh_lease_release(&inode->lease, inode->ino, inode->opens > 0),
                         true);
    }
}

/* Returns false if it has to be tried again. */
static bool drop_attr(struct bh_inode *inode)
{
    struct bh_client *client = inode->client;
    const struct bh_outer_cache *outer = &client->options.outer;
    uint64_t until_ms = inode->outer_attr_until_ms;
    bh_unlock(client);
    int rc = outer->drop_attr(outer->context, inode->ino);
    bh_lock(client);
    /* An inode that it was given but does not know is still on its way in. */
    if (rc == -ENOENT && inode->outer_references)
        return false;
    if (inode->outer_attr_until_ms == until_ms)
        inode->outer_attr_until_ms = 0;
    return true;
}

struct lingerer {
    struct bh_inode *inode;
    uint64_t until_ms;
};

/*
 * The kernel acts on an inode some time after it has looked the name up, and tries again only once
 * if the inode is gone by then. So for that time it counts as open.
 */
static void linger(struct bh_inode *inode)
{
    uint64_t now_ms = bh_now_ms();
    if (inode->lease.keep != BH__LEASE_MODE__NO_LEASE || inode->looked_up_ms + LINGER_MS < now_ms)
        return;
    struct lingerer *lingerer = g_new(struct lingerer, 1);
    *lingerer = (struct lingerer){bh_inode_ref(inode), now_ms + LINGER_MS};
    inode->opens++;
    g_queue_push_tail(&inode->client->lingerers, lingerer);
}

static uint64_t end_lingering(struct bh_client *client)
{
    struct lingerer *first;
    while ((first = g_queue_peek_head(&client->lingerers)) && first->until_ms <= bh_now_ms()) {
        bh_inode_close(first->inode);
        bh_inode_put(first->inode);
        g_free(g_queue_pop_head(&client->lingerers));
    }
    return first ? first->until_ms : UINT64_MAX;
}

static void release(struct bh_inode *inode)
{
    linger(inode);
    Bh__Lease kept = bh_lease_release(&inode->lease, inode->ino, inode->opens > 0);
    bh_note_pages(inode);
    bh_release_queue(inode->client, kept, true);
    if (inode->lease.mode == BH__LEASE_MODE__NO_LEASE)
        bh_inode_empty(inode);
    bh_wake_all(inode->client);
}

/* Returns when to try again if nothing wakes the keeper first. */
static uint64_t advance(struct bh_inode *inode)
{
    if (!inode->lease.recalled && inode->outer_attr_until_ms > bh_now_ms())
        drop_attr(inode); /* after an eviction */

    while (inode->lease.recalled) {
        uint64_t now_ms = bh_now_ms();
        /* Pages left by an eviction are none of a shared write's, and their reads wait for it. */
        bool pages = inode->lease.mode != BH__LEASE_MODE__SHARED_WRITE;
        struct bh_dependants dependants = {
            .clean_pages = pages && inode->paged,
            .writable_pages = pages && (inode->page_drop || bh_pages_may_be_dirty(inode)),
            .uncommitted = bh_inode_uncommitted(inode),
            .outer_attr = inode->outer_attr_until_ms > now_ms,
            .outer_names = bh_directory_outer_until_ms(inode) > now_ms,
        };
        switch (bh_lease_next_step(&inode->lease, &dependants)) {
        case BH_RECALL_WAIT:
            return UINT64_MAX;
        case BH_RECALL_DROP_PAGES:
            bh_pages_drop(inode);
            return UINT64_MAX;
        case BH_RECALL_COMMIT:
            bh_journal_hurry(inode->client, inode->last_change);
            return UINT64_MAX;
        case BH_RECALL_DROP_ATTR:
            if (!drop_attr(inode))
                return now_ms + ATTR_RETRY_MS;
            break;
        case BH_RECALL_DROP_NAMES:
            bh_outer_drop_names(inode);
            return bh_directory_outer_until_ms(inode);
        case BH_RECALL_RELEASE:
            release(inode);
            break;
        }
    }
    return UINT64_MAX;
}

uint64_t bh_recalls_advance(struct bh_client *client)
{
    uint64_t next_ms = UINT64_MAX;
    for (size_t left = client->recalls.length; left > 0; left--) {
        struct bh_inode *inode = g_queue_pop_head(&client->recalls);
        uint64_t retry_ms = advance(inode);
        next_ms = MIN(next_ms, retry_ms);
        if (inode->lease.recalled) {
            g_queue_push_tail(&client->recalls, inode);
        } else {
            inode->queued = false;
            bh_inode_put(inode);
        }
    }
    uint64_t lingering_ms = end_lingering(client);
    return MIN(next_ms, lingering_ms);
}

void bh_recall_pages(struct bh_client *client)
{
    for (GList *link = client->cache.inode_order.head; link; link = link->next) {
        struct bh_inode *inode = link->data;
        if (inode->paged) {
            bh_pages_drop(inode);
            bh_pages_drop_around(inode);
        }
    }
}

void bh_recall_void_all(struct bh_client *client)
{
    uint64_t now_ms = bh_now_ms();
    for (GList *link = client->cache.inode_order.head, *next; link; link = next) {
        next = link->next;
        BH_HELD struct bh_inode *inode = bh_inode_ref(link->data);
        /* Stores to a mapping are invisible here, so any writable one may have lost some. */
        if (bh_pages_may_be_dirty(inode))
            bh_losses_add(inode, -EIO);
        if (inode->locks.locks) {
            bh_log_error("the locks on inode %" PRIu64 " are lost", inode->ino);
            bh_lock_set_clear(&inode->locks);
            inode->losses++;
            inode->loss_error = -EIO;
        }
        if (inode->paged)
            bh_pages_drop(inode);
        if (bh_directory_outer_until_ms(inode) > now_ms)
            bh_outer_drop_names(inode);
        if (inode->outer_attr_until_ms > now_ms)
            enqueue(inode);
        bh_lease_void(&inode->lease);
        bh_inode_empty(inode);
    }
}
