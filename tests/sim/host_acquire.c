/* Getting leases, and what they cover. Follows client/core/acquire.c. */
#include "tests/sim/host.h"

struct acquire_call {
    struct call call;
    struct inode *inode;
    enum bh_use use;
    bool pin;
    bool pinned;
    bool has_pages;
};

static bool blocks_recall(const struct call *call)
{
    const struct acquire_call *acquire = (const struct acquire_call *)call;
    return acquire->has_pages && acquire->inode->dropping_pages &&
           inode_covers(acquire->inode, acquire->use);
}

static void on_acquired(struct host *host, struct call *call, const struct message *reply)
{
    struct acquire_call *acquire = (struct acquire_call *)call;
    if (call->result)
        return;
    cache_take_view(host, reply);
    if (acquire->pin && bh_lease_allows(&acquire->inode->lease, acquire->use)) {
        acquire->inode->lease.pins++;
        acquire->pinned = true;
    }
}

static int run_acquire(struct acquire_call *acquire)
{
    Bh__LeaseMode mode = acquire->use == BH_USE_EXCLUSIVE ? BH__LEASE_MODE__EXCLUSIVE
                         : acquire->use == BH_USE_WRITE   ? BH__LEASE_MODE__SHARED_WRITE
                                                          : BH__LEASE_MODE__READ;
    acquire->call =
        (struct call){.request.kind = ACQUIRE, .on_end = on_acquired, .is_moot = blocks_recall};
    message_add(&acquire->call.request, (struct item){.ino = acquire->inode->ino, .mode = mode});
    return call_run(acquire->inode->host, &acquire->call);
}

int inode_refresh(struct inode *inode, enum bh_use use)
{
    int result;
    do {
        host_wait_live(inode->host);
        result = bh_lease_covers(&inode->lease, use)
                     ? 0
                     : run_acquire(&(struct acquire_call){.inode = inode, .use = use});
    } while (result == -ESHUTDOWN);
    return result;
}

static int acquire_and_pin(struct inode *inode, enum bh_use use, uint32_t page)
{
    struct acquire_call acquire = {
        .inode = inode, .use = use, .pin = true, .has_pages = page != NO_PAGE};
    int result = run_acquire(&acquire);
    if (!acquire.pinned)
        return result == -ESHUTDOWN || result == -ECANCELED ? 0 : result;
    if (!inode_covers(inode, use)) {
        inode_unpin(inode);
        return 0;
    }
    if (page != NO_PAGE && inode->dropping_pages)
        outer_admit(inode, page, true);
    return 1;
}

/* Returns 1 once pinned, and 0 to be called again. */
static int try_pin(struct inode *inode, enum bh_use use, uint32_t page, bool *stranded)
{
    if (!host_live(inode->host)) {
        if (page != NO_PAGE && inode->paged && !*stranded) {
            *stranded = true;
            outer_drop_around(inode);
        }
        host_wait(inode->host);
        return 0;
    }
    if (bh_lease_covers(&inode->lease, use) && page != NO_PAGE && inode->dropping_pages) {
        if (!outer_admit(inode, page, false)) {
            fiber_sleep(1);
            return 0;
        }
    } else if (!bh_lease_allows(&inode->lease, use)) {
        if (!inode->lease.recalled)
            return acquire_and_pin(inode, use, page);
        host_wait(inode->host);
        return 0;
    }
    inode->lease.pins++;
    return 1;
}

int inode_pin(struct inode *inode, enum bh_use use, uint32_t page)
{
    unsigned mask = page == NO_PAGE ? 0 : 1U << page;
    inode->waiting_pages |= mask;
    bool stranded = false;
    int result;
    do
        result = try_pin(inode, use, page, &stranded);
    while (result == 0);
    inode->waiting_pages &= ~mask;
    return MIN(result, 0);
}

void inode_unpin(struct inode *inode)
{
    bh_assert(inode->lease.pins > 0);
    if (--inode->lease.pins == 0 && inode->lease.recalled)
        host_wake_keeper(inode->host);
}

void host_upgrade(struct host *host, struct message *request)
{
    for (uint32_t ino = DIRECTORIES + 1; ino < sim.next_ino; ino++) {
        const struct bh_lease *neighbour = &host->daemon.inodes[ino].lease;
        if (neighbour->mode == BH__LEASE_MODE__READ && !neighbour->recalled &&
            request->item_count < MESSAGE_ITEMS && sim_one_in(2))
            message_add(request, (struct item){.ino = ino});
    }
    call_run(host, &(struct call){.request = *request});
}

struct names_call {
    struct call call;
    struct inode *directory;
    uint32_t target;
};

static uint32_t take_entry(struct inode *directory, uint32_t name, uint32_t ino)
{
    if (!bh_lease_covers(&directory->lease, BH_USE_READ))
        return ino;
    if (!directory->known[name])
        directory->content.slots[name] = ino;
    directory->known[name] = true;
    return directory->content.slots[name];
}

static void on_names(struct host *host, struct call *call, const struct message *reply)
{
    struct names_call *names = (struct names_call *)call;
    if (call->result)
        return;
    cache_take_view(host, reply);
    for (uint32_t name = 0; name < NAMES; name++) {
        if (call->request.kind == LIST || name == call->request.name)
            names->target = take_entry(names->directory, name, reply->items[0].content.slots[name]);
    }
}

static uint32_t fetch_names(struct inode *directory, enum message_kind kind, uint32_t name)
{
    struct names_call names = {
        .call = {.request = {.kind = kind, .name = name}, .on_end = on_names},
        .directory = directory};
    message_add(&names.call.request, (struct item){.ino = directory->ino});
    int result;
    do
        result = call_run(directory->host, &names.call);
    while (result == -ESHUTDOWN);
    bh_assert(result == 0);
    return names.target;
}

uint32_t directory_resolve(struct inode *directory, uint32_t name)
{
    host_wait_live(directory->host);
    if (!directory->known[name] && bh_lease_allows(&directory->lease, BH_USE_READ) && sim_one_in(2))
        fetch_names(directory, LIST, 0);
    if (inode_covers(directory, BH_USE_READ) && directory->known[name])
        return directory->content.slots[name];
    return fetch_names(directory, LOOKUP, name);
}
