#include "client/core/notes.h"

#include "client/core/losses.h"

static struct bh_ledger_record *record_of(const struct bh_handle *handle)
{
    return &handle->inode->client->ledger->file->records[(uint32_t)handle->id];
}

void bh_note_session(struct bh_client *client)
{
    if (!client->ledger)
        return;
    struct bh_ledger_header *header = &client->ledger->file->header;
    header->client_id = client->session.client_id;
    header->term_until_ms = client->session.term.until_ms;
}

/* A successor must find each loss either still to come or recorded, whenever this daemon dies. */
void bh_note_abandoned(struct bh_client *client)
{
    if (!client->ledger)
        return;
    for (GList *link = client->handles.head; link; link = link->next)
        record_of(link->data)->value = (int16_t)bh_handle_check(link->data);
    for (GList *link = client->handles.head; link; link = link->next) {
        const struct bh_handle *handle = link->data;
        bh_note_locks(handle->inode);
        bh_note_pages(handle->inode);
    }
    bh_note_committed(client);
    bh_note_session(client);
}

static uint64_t note_opened(struct bh_ledger *ledger, const struct bh_ledger_record *record,
                            void *object)
{
    uint32_t index = bh_ledger_add(ledger, record);
    ledger->objects[index] = object;
    uint64_t id = bh_ledger_id(ledger, index);
    bh_ledger_witness_open(id);
    return id;
}

uint64_t bh_note_handle(struct bh_handle *handle)
{
    struct bh_ledger *ledger = handle->inode->client->ledger;
    struct bh_ledger_record record = {
        .kind = BH_RECORD_HANDLE,
        .flags = (uint8_t)(handle->access | (handle->syncs ? BH_RECORD_SYNCS : 0) |
                           (handle->began_empty ? BH_RECORD_BEGAN_EMPTY : 0)),
        .subject = handle->inode->ino,
        .owner = handle->inode->parent_hint,
    };
    return ledger ? note_opened(ledger, &record, handle) : 0;
}

uint64_t bh_note_listing(struct bh_client *client, struct bh_listing *listing, uint64_t ino)
{
    struct bh_ledger_record record = {.kind = BH_RECORD_LISTING, .subject = ino};
    return client->ledger ? note_opened(client->ledger, &record, listing) : 0;
}

void bh_note_closed(struct bh_client *client, uint64_t id)
{
    if (client->ledger)
        bh_ledger_remove(client->ledger, (uint32_t)id);
}

void bh_note_pages(struct bh_inode *inode)
{
    struct bh_ledger *ledger = inode->client->ledger;
    if (!ledger)
        return;
    if (!inode->paged || !inode->handles) {
        if (inode->pages_record)
            bh_ledger_remove(ledger, inode->pages_record);
        inode->pages_record = 0;
        return;
    }
    int16_t mode = (int16_t)inode->lease.mode;
    struct bh_ledger_record *record = &ledger->file->records[inode->pages_record];
    if (!inode->pages_record)
        inode->pages_record = bh_ledger_add(
            ledger, &(struct bh_ledger_record){
                        .kind = BH_RECORD_PAGES, .value = mode, .subject = inode->ino});
    else if (record->value != BH__LEASE_MODE__NO_LEASE)
        record->value = mode; /* pages that were left with no lease are not covered by the next */
}

/* Between the two steps the ledger has both sets. The request that changed them then runs again. */
static void replace_chain(struct bh_ledger *ledger, uint32_t *first, enum bh_record_kind kind,
                          uint64_t subject, const GArray *locks)
{
    uint32_t chain = 0;
    for (size_t i = 0; locks && i < locks->len; i++) {
        const Bh__Lock *lock = &g_array_index(locks, Bh__Lock, i);
        chain = bh_ledger_add(ledger, &(struct bh_ledger_record){
                                          .kind = (uint8_t)kind,
                                          .flags = lock->flock ? BH_RECORD_FLOCK : 0,
                                          .value = (int16_t)lock->type,
                                          .next = chain,
                                          .pid = lock->pid,
                                          .subject = subject,
                                          .owner = lock->owner,
                                          .start = lock->start,
                                          .last = lock->last,
                                      });
    }
    bh_ledger_remove_chain(ledger, *first);
    *first = chain;
}

void bh_note_locks(struct bh_inode *inode)
{
    if (inode->client->ledger)
        replace_chain(inode->client->ledger, &inode->lock_records, BH_RECORD_LOCK, inode->ino,
                      inode->handles ? inode->locks.locks : NULL);
}

void bh_note_holders(struct bh_handle *handle)
{
    struct bh_ledger *ledger = handle->inode->client->ledger;
    if (!ledger)
        return;
    if (handle->lock_holders)
        record_of(handle)->flags |= BH_RECORD_HAS_LOCKED;
    replace_chain(ledger, &handle->holder_records, BH_RECORD_HOLDER, handle->id,
                  handle->lock_holders);
}

static void note_move(struct bh_client *client, const struct bh_inode *inode)
{
    for (GList *link = client->handles.head; link; link = link->next)
        if (((const struct bh_handle *)link->data)->inode == inode)
            record_of(link->data)->owner = inode->parent_hint;
}

void bh_note_change(struct bh_client *client, const struct bh_change *change, uint64_t number)
{
    struct bh_ledger *ledger = client->ledger;
    if (!ledger || (change->op.flags & BH__OP__FLAG__SAME_BYTES))
        return;
    struct bh_ledger_header *header = &ledger->file->header;
    bh_ledger_witness_change(ledger);
    if (number <= header->last)
        return;
    atomic_store_explicit(&header->last, number, memory_order_release);
    uint64_t inos[BH_OP_MAX_INODES];
    for (size_t i = bh_op_inodes(&change->op, inos); i > 0; i--) {
        struct bh_ledger_mark *mark = bh_ledger_mark(ledger, inos[i - 1]);
        if (mark)
            atomic_store_explicit(&mark->parent, bh_losses_parent(client, inos[i - 1]),
                                  memory_order_release);
        atomic_store_explicit(mark ? &mark->change : &header->unmarked, number,
                              memory_order_release);
    }
    const struct bh_inode *moved =
        change->op.kind == BH__OP__KIND__RENAME ? bh_inode_find(client, change->op.ino) : NULL;
    if (moved && moved->handles && change->op.parent != change->op.new_parent)
        note_move(client, moved);
}

void bh_note_effect(struct bh_client *client)
{
    if (client->ledger)
        bh_ledger_witness_change(client->ledger);
}

void bh_note_committed(struct bh_client *client)
{
    if (client->ledger)
        client->ledger->file->header.committed = client->journal.committed_number;
}

void bh_note_loss(struct bh_client *client, uint64_t ino, int error)
{
    struct bh_ledger *ledger = client->ledger;
    if (!ledger)
        return;
    if (!error) {
        bh_ledger_clear_error(ledger, ino);
        return;
    }
    bh_ledger_set_flag(ledger, BH_LEDGER_HAS_HAD_LOSSES, true);
    struct bh_ledger_mark *mark = bh_ledger_mark(ledger, ino);
    if (mark)
        mark->error = error;
    else
        client->losses.untraced = true;
}

void bh_note_losses(struct bh_client *client)
{
    if (!client->ledger)
        return;
    bh_ledger_set_flag(client->ledger, BH_LEDGER_LOST_ANY, client->losses.any);
    bh_ledger_set_flag(client->ledger, BH_LEDGER_LOST_UNTRACED, client->losses.untraced);
    bh_ledger_set_flag(client->ledger, BH_LEDGER_LOST_REFUSED, client->losses.refused);
}

void bh_note_aliases(struct bh_client *client, uint64_t next_slot)
{
    if (client->ledger)
        client->ledger->file->header.next_alias_slot = next_slot;
}
