/* The calls on files. Follows client/core/handle.c, attributes.c, read.c and write.c. */
#include "tests/sim/host.h"
#include "tests/sim/kernel.h"
#include "tests/sim/model.h"

#define DATA_PLANE_MS 8

void client_make_handle(struct inode *inode, uint64_t client, struct handle *handle)
{
    *handle = (struct handle){.inode = inode_get(inode->host, inode->ino),
                              .id = model_opened(client, inode->ino),
                              .losses = inode->losses,
                              .keep_pages = inode->paged};
    inode->opens++;
}

int client_open(struct host *host, uint32_t ino, struct handle *handle)
{
    struct inode *inode = inode_get(host, ino);
    int result = 0;
    while (result == 0 && !inode->lease.held_open && !bh_lease_covers(&inode->lease, BH_USE_ANY))
        result = inode_refresh(inode, BH_USE_ANY);
    if (result == 0)
        client_make_handle(inode, host->daemon.client, handle);
    inode_put(inode);
    return result;
}

void client_close(struct handle *handle)
{
    struct inode *inode = g_steal_pointer(&handle->inode);
    model_closed(handle->id);
    inode_close(inode);
    inode_put(inode);
}

static int check_handle(const struct handle *handle)
{
    return handle->losses == handle->inode->losses ? 0 : -EIO;
}

int client_getattr(struct inode *inode, struct timed_value *size)
{
    int result = inode_refresh(inode, BH_USE_READ);
    if (result)
        return result;
    *size = (struct timed_value){.value = inode->content.slots[SIZE_SLOT]};
    /* A removed file's lease goes with its last reference, whatever the kernel holds. */
    if (inode->content.slots[LINKS_SLOT] || sim.flaw == REMOVED_FILE_KEEPS_ATTR)
        size->until_ms = inode_tell(inode, &inode->outer_attr_until_ms);
    return 0;
}

static int pin_and_plan(struct inode *inode, uint32_t cell, bool paged, uint32_t *value)
{
    int result = inode_pin(inode, BH_USE_READ, paged ? cell : NO_PAGE);
    if (result)
        return result;
    inode->paged |= paged;
    uint64_t evictions = inode->host->daemon.evictions;
    if (inode->missing_extents & 1U << cell) {
        call_run(inode->host, &(struct call){.request.kind = GET_EXTENTS});
        inode->missing_extents &= ~(1U << cell);
    }
    *value = inode->content.slots[cell];
    inode_unpin(inode);
    return evictions == inode->host->daemon.evictions ? 0 : -ESHUTDOWN;
}

int client_read(struct handle *handle, uint32_t cell, bool paged, uint32_t *value)
{
    unsigned page = paged ? 1U << cell : 0;
    handle->inode->used_pages |= page;
    int result;
    do
        result = pin_and_plan(handle->inode, cell, paged, value);
    while (result == -ESHUTDOWN);
    if (result == 0)
        result = check_handle(handle);
    if (result == 0)
        fiber_sleep(sim_between(0, DATA_PLANE_MS));
    handle->inode->used_pages &= ~page;
    return result;
}

static struct change *log_write(const struct handle *handle, enum change_kind kind)
{
    struct inode *inode = handle->inode;
    struct host *host = inode->host;
    struct change *change = model_new_change(kind, host->index, inode->ino);
    struct edit edit = {inode->ino, host->index, ANY_VALUE, change->id};
    if (kind == APPEND) {
        sim_saw(SAW_APPENDED);
        edit.slot = SIZE_SLOT;
        edit.before = inode->content.slots[SIZE_SLOT];
    }
    change->handle = handle->id;
    change_add_edit(change, edit);
    journal_add(host, change);
    return change;
}

int client_write(struct handle *handle, enum change_kind kind, struct change **change)
{
    struct inode *inode = handle->inode;
    struct host *host = inode->host;
    int result = check_handle(handle);
    if (result == 0)
        result = inode_pin(inode, kind == APPEND ? BH_USE_EXCLUSIVE : BH_USE_WRITE, NO_PAGE);
    if (result)
        return result;
    uint64_t evictions = host->daemon.evictions;
    if (sim_one_in(2)) /* for a staging buffer, or to copy without the lock */
        fiber_sleep(sim_between(0, DATA_PLANE_MS));
    result = evictions == host->daemon.evictions ? check_handle(handle) : -EIO;
    if (result == 0)
        *change = log_write(handle, kind);
    inode_unpin(inode);
    if (result == 0 && kind == WRITE && inode->paged)
        kernel_drop_pages(host, inode->ino, 1U << host->index);
    return result ? result : check_handle(handle);
}

int client_sync(struct handle *handle)
{
    struct inode *inode = handle->inode;
    if (!bh_lease_covers(&inode->lease, BH_USE_READ))
        inode_refresh(inode, BH_USE_READ);
    journal_commit(inode->host, inode->last_change);
    bool lost = inode->loss_unreported;
    inode->loss_unreported = false;
    if (sim.flaw == SYNC_HIDES_LOSS)
        return 0;
    return lost ? -EIO : check_handle(handle);
}
