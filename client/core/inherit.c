#include "client/core/inherit.h"

#include "client/core/losses.h"
#include "client/core/notes.h"
#include "client/core/pages.h"
#include "client/core/past.h"
#include "client/core/view.h"

#include <fcntl.h>

/* Returns the inodes that lost changes of their own. Each loss becomes an error in its mark. */
static GHashTable *take_marks(struct bh_client *client, GArray *parents)
{
    struct bh_ledger_file *file = client->ledger->file;
    struct bh_ledger_header *header = &file->header;
    GHashTable *changed = g_hash_table_new(NULL, NULL);
    bool lost = header->last > header->committed;
    struct bh_losses *losses = &client->losses;
    losses->any = lost || (header->flags & BH_LEDGER_LOST_ANY);
    losses->untraced =
        header->unmarked > header->committed || (header->flags & BH_LEDGER_LOST_UNTRACED);
    losses->refused = header->flags & BH_LEDGER_LOST_REFUSED;
    if (lost) /* It is untraced for whoever follows, until this daemon has traced it. */
        header->flags |= BH_LEDGER_HAS_HAD_LOSSES | BH_LEDGER_LOST_ANY | BH_LEDGER_LOST_UNTRACED;

    for (size_t i = 0; (header->flags & BH_LEDGER_HAS_HAD_LOSSES) && i < BH_LEDGER_MARKS; i++) {
        struct bh_ledger_mark *mark = &file->marks[i];
        if (mark->change > header->committed) {
            mark->error = -EIO;
            uint64_t parent = mark->ino == BH_ROOT_INO ? BH_ROOT_INO : mark->parent;
            g_array_append_val(parents, parent);
            if (g_hash_table_add(changed, GSIZE_TO_POINTER(mark->ino)))
                bh_losses_log(mark->ino, "the daemon before this one died");
        }
        if (mark->error)
            g_hash_table_insert(losses->errors, GSIZE_TO_POINTER(mark->ino),
                                GINT_TO_POINTER(mark->error));
    }
    return changed;
}

static void restore_handle(struct bh_client *client, uint32_t index, bool lost)
{
    struct bh_ledger_record *record = &client->ledger->file->records[index];
    BH_HELD struct bh_inode *inode = bh_inode_get(client, record->subject);
    inode->attr.mode = S_IFREG;
    inode->parent_hint = record->owner;
    struct bh_handle *handle =
        bh_handle_restore(inode, (record->flags & BH_RECORD_ACCESS) |
                                     (record->flags & BH_RECORD_SYNCS ? O_DSYNC : 0));
    handle->id = bh_ledger_id(client->ledger, index);
    handle->began_empty = record->flags & BH_RECORD_BEGAN_EMPTY;
    if (record->flags & BH_RECORD_HAS_LOCKED)
        handle->lock_holders = g_array_new(false, false, sizeof(Bh__Lock));
    if (lost && !record->value && (handle->access != O_RDONLY || handle->lock_holders))
        record->value = -EIO;
    if (record->value) {
        handle->losses = inode->losses - 1;
        inode->loss_error = record->value;
    }
    client->ledger->objects[index] = handle;
}

static Bh__Lock lock_of(const struct bh_ledger_record *record, uint64_t ino)
{
    Bh__Lock lock = BH__LOCK__INIT;
    lock.ino = ino;
    lock.owner = record->owner;
    lock.type = (Bh__Lock__Type)record->value;
    lock.start = record->start;
    lock.last = record->last;
    lock.flock = record->flags & BH_RECORD_FLOCK;
    lock.pid = record->pid;
    return lock;
}

/* These two return false if what the record belongs to is closed. */
static bool restore_holder(struct bh_ledger *ledger, uint32_t index)
{
    struct bh_ledger_record *record = &ledger->file->records[index];
    uint32_t of = bh_ledger_find(ledger, record->subject);
    if (!of)
        return false;
    struct bh_handle *handle = ledger->objects[of];
    Bh__Lock holder = lock_of(record, handle->inode->ino);
    g_array_append_val(handle->lock_holders, holder);
    record->next = handle->holder_records;
    handle->holder_records = index;
    return true;
}

static bool restore_of_inode(struct bh_client *client, uint32_t index)
{
    struct bh_ledger_record *record = &client->ledger->file->records[index];
    struct bh_inode *inode = bh_inode_find(client, record->subject);
    if (!inode || !inode->handles)
        return false;
    if (record->kind == BH_RECORD_PAGES) {
        inode->paged = true;
        inode->pages_record = index;
        return true;
    }
    Bh__Lock lock = lock_of(record, inode->ino);
    bh_lock_set_apply(&inode->locks, &lock);
    record->next = inode->lock_records;
    inode->lock_records = index;
    return true;
}

static void restore_records(struct bh_client *client, GHashTable *changed, bool all_changed)
{
    struct bh_ledger *ledger = client->ledger;
    uint32_t end = (uint32_t)ledger->file->header.records_end;
    for (uint32_t index = 1; index < end; index++) {
        const struct bh_ledger_record *record = &ledger->file->records[index];
        if (record->kind == BH_RECORD_HANDLE)
            restore_handle(client, index,
                           all_changed ||
                               g_hash_table_contains(changed, GSIZE_TO_POINTER(record->subject)));
        else if (record->kind == BH_RECORD_LISTING)
            ledger->objects[index] =
                bh_listing_restore(client, record->subject, bh_ledger_id(ledger, index));
    }
    for (uint32_t index = 1; index < end; index++) {
        enum bh_record_kind kind = ledger->file->records[index].kind;
        if ((kind == BH_RECORD_HOLDER && !restore_holder(ledger, index)) ||
            ((kind == BH_RECORD_PAGES || kind == BH_RECORD_LOCK) &&
             !restore_of_inode(client, index)))
            bh_ledger_remove(ledger, index);
    }
}

/* Every open file, with the lease that its pages need. Any other lease is given up. */
static GArray *list_heirlooms(struct bh_client *client, GHashTable *changed, bool all_changed)
{
    GArray *leases = g_array_new(false, false, sizeof(Bh__Lease));
    for (GList *link = client->cache.inode_order.head; link; link = link->next) {
        const struct bh_inode *inode = link->data;
        if (!inode->handles || bh_is_alias(inode->ino))
            continue;
        Bh__Lease lease = BH__LEASE__INIT;
        lease.ino = inode->ino;
        lease.open = true;
        struct bh_ledger_record *pages = &client->ledger->file->records[inode->pages_record];
        if (inode->paged && (all_changed || pages->value == BH__LEASE_MODE__SHARED_WRITE ||
                             g_hash_table_contains(changed, GSIZE_TO_POINTER(inode->ino))))
            pages->value = BH__LEASE_MODE__NO_LEASE;
        if (inode->paged)
            lease.mode = (Bh__LeaseMode)pages->value;
        g_array_append_val(leases, lease);
    }
    return leases;
}

void bh_inherit_ledger(struct bh_client *client, const GArray *unheard, GArray *parents)
{
    struct bh_ledger *ledger = client->ledger = client->options.ledger;
    struct bh_ledger_header *header = &ledger->file->header;
    client->session.generation = ++header->generation;
    client->session.client_id = header->client_id;
    bh_past_skip_aliases(client, header->next_alias_slot);
    bh_ledger_take_stock(ledger);
    for (size_t i = 0; i < unheard->len; i++) {
        uint32_t index = bh_ledger_find(ledger, g_array_index(unheard, uint64_t, i));
        if (index)
            bh_ledger_remove(ledger, index);
    }

    bool all_changed = header->unmarked > header->committed;
    g_autoptr(GHashTable) changed = take_marks(client, parents);
    restore_records(client, changed, all_changed);
    client->heirlooms = list_heirlooms(client, changed, all_changed);

    struct bh_journal *journal = &client->journal;
    journal->last_number = journal->committed_number = journal->wanted_number =
        MAX(header->last, header->committed);
    bh_note_committed(client);
}

int bh_inherit_view(struct bh_client *client, const Bh__View *view)
{
    int rc = bh_view_take_inodes(client, view);
    for (size_t i = 0; rc == 0 && i < view->n_inodes; i++) {
        struct bh_inode *inode = bh_inode_find(client, view->inodes[i]->attr->ino);
        if (inode)
            inode->lease.held_open = true;
    }
    return rc;
}

void bh_inherit_finish(struct bh_client *client)
{
    g_autoptr(GArray) leases = g_steal_pointer(&client->heirlooms);
    for (size_t i = 0; i < leases->len; i++) {
        struct bh_inode *inode = bh_inode_find(client, g_array_index(leases, Bh__Lease, i).ino);
        if (inode && inode->paged && !bh_lease_covers(&inode->lease, BH_USE_READ))
            bh_pages_drop(inode);
    }
}
