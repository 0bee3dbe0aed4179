/* The threads that empty the kernel's caches. Follows client/core/pages.c and outer_names.c. */
#include "tests/sim/host.h"
#include "tests/sim/kernel.h"

#define STUCK_MS 50

static void run_pass(struct inode *inode)
{
    unsigned pages = inode->redo_pages & ~(inode->admit_from_ms ? inode->waiting_pages : 0);
    inode->redo_pages = 0;
    kernel_drop_pages(inode->host, inode->ino, pages);
}

static void run_page_drop(void *context)
{
    struct inode *inode = context;
    struct host *host = inode->host;
    run_pass(inode);
    while (inode->redo_pages) {
        inode->admit_from_ms = NEVER;
        fiber_sleep(sim_between(0, 1));
        inode->admit_from_ms = host_now_ms(host) + STUCK_MS;
        run_pass(inode);
    }
    inode->admit_from_ms = 0;
    inode->paged = inode->dropping_pages = false;
    host->kernel[inode->ino].lease_lapsed = host->kernel[inode->ino].was_frozen = false;
    host_wake_keeper(host);
    host_wake_all(host);
    inode_put(inode);
}

void outer_drop_pages(struct inode *inode)
{
    if (inode->dropping_pages)
        return;
    inode->dropping_pages = true;
    inode->redo_pages = (1U << CELLS) - 1;
    fiber_start(&inode->host->process, run_page_drop, inode_get(inode->host, inode->ino));
    host_wake_all(inode->host);
}

static void run_drop_around(void *context)
{
    struct inode *inode = context;
    sim_saw(SAW_PAGE_GONE_AROUND);
    kernel_drop_pages(inode->host, inode->ino, ~inode->used_pages);
    inode_put(inode);
}

void outer_drop_around(struct inode *inode)
{
    if (inode->used_pages)
        fiber_start(&inode->host->process, run_drop_around, inode_get(inode->host, inode->ino));
}

bool outer_admit(struct inode *inode, uint32_t page, bool force)
{
    if (!force && host_now_ms(inode->host) < inode->admit_from_ms)
        return false;
    sim_saw(SAW_PAGE_DROPPED_AGAIN);
    inode->redo_pages |= 1U << page;
    return true;
}

static void run_name_drop(void *context)
{
    struct inode *inode = context;
    struct host *host = inode->host;
    uint64_t ticket = inode->name_drop_ticket;
    uint64_t until_ms = inode->outer_names_until_ms;
    if (!kernel_drop_names(host, inode->ino, until_ms)) {
        sim_saw(SAW_NAMES_TIMED_OUT);
    } else if (ticket && inode->name_drop_ticket == ticket) {
        inode->outer_names_until_ms = 0;
        host_wake_keeper(host);
    }
}

void outer_drop_names(struct inode *inode)
{
    if (inode->name_drop_ticket)
        return;
    inode->name_drop_ticket = ++inode->host->daemon.last_ticket;
    fiber_start(&inode->host->process, run_name_drop, inode);
}
