/* Giving leases up. Follows client/core/recall.c. */
#include "tests/sim/host.h"
#include "tests/sim/kernel.h"

#define LINGER_MS 500

struct lingerer {
    struct inode *inode;
    uint64_t until_ms;
};

static void enqueue(struct inode *inode)
{
    if (!inode->queued)
        g_queue_push_tail(&inode->host->daemon.recalls, inode_get(inode->host, inode->ino));
    inode->queued = true;
    host_wake_keeper(inode->host);
}

static bool recall_start(struct inode *inode, Bh__LeaseMode keep)
{
    if (!bh_lease_recall(&inode->lease, keep))
        return false;
    enqueue(inode);
    return true;
}

void recall_take(struct host *host, const struct item *wanted)
{
    struct inode *inode = inode_get(host, wanted->ino);
    if (!recall_start(inode, wanted->mode)) {
        sim_saw(SAW_RECALL_CROSSED_RELEASE);
        inode->lease.serial = MAX(inode->lease.serial, wanted->serial);
        release_queue(inode, inode->opens > 0, true);
    }
    inode_put(inode);
}

static void drop_attr(struct inode *inode)
{
    uint64_t until_ms = inode->outer_attr_until_ms;
    kernel_drop_attr(inode->host, inode->ino);
    fiber_sleep(sim_between(0, 1)); /* the daemon lets go of its lock */
    if (inode->outer_attr_until_ms == until_ms)
        inode->outer_attr_until_ms = 0;
}

static void linger(struct inode *inode)
{
    struct host *host = inode->host;
    uint64_t now_ms = host_now_ms(host);
    if (inode->lease.keep != BH__LEASE_MODE__NO_LEASE || inode->looked_up_ms + LINGER_MS < now_ms)
        return;
    struct lingerer *lingerer = g_new(struct lingerer, 1);
    *lingerer = (struct lingerer){inode_get(host, inode->ino), now_ms + LINGER_MS};
    inode->opens++;
    g_queue_push_tail(&host->daemon.lingerers, lingerer);
}

static uint64_t end_lingering(struct host *host)
{
    GQueue *lingerers = &host->daemon.lingerers;
    struct lingerer *first;
    while ((first = g_queue_peek_head(lingerers)) && first->until_ms <= host_now_ms(host)) {
        inode_close(first->inode);
        inode_put(first->inode);
        g_free(g_queue_pop_head(lingerers));
    }
    return first ? first->until_ms : NEVER;
}

static void release(struct inode *inode)
{
    linger(inode);
    release_queue(inode, inode->opens > 0, true);
    if (inode->lease.mode == BH__LEASE_MODE__NO_LEASE)
        inode_empty(inode);
    host_wake_all(inode->host);
}

/* Returns when to try again if nothing wakes the keeper first. */
static uint64_t advance(struct inode *inode)
{
    if (!inode->lease.recalled && inode->outer_attr_until_ms > host_now_ms(inode->host))
        drop_attr(inode);

    while (inode->lease.recalled) {
        uint64_t now_ms = host_now_ms(inode->host);
        struct bh_dependants dependants = {
            .clean_pages = inode->paged,
            .writable_pages = inode->dropping_pages,
            .uncommitted = inode_uncommitted(inode),
            .outer_attr = inode->outer_attr_until_ms > now_ms,
            .outer_names = inode->outer_names_until_ms > now_ms,
        };
        switch (bh_lease_next_step(&inode->lease, &dependants)) {
        case BH_RECALL_WAIT:
            sim_saw(SAW_RECALL_WAITED);
            return NEVER;
        case BH_RECALL_DROP_PAGES:
            sim_saw(SAW_RECALL_DROPPED_PAGES);
            outer_drop_pages(inode);
            return NEVER;
        case BH_RECALL_COMMIT:
            sim_saw(SAW_RECALL_COMMITTED);
            journal_hurry(inode->host, inode->last_change);
            return NEVER;
        case BH_RECALL_DROP_ATTR:
            sim_saw(SAW_RECALL_DROPPED_ATTR);
            drop_attr(inode);
            break;
        case BH_RECALL_DROP_NAMES:
            sim_saw(SAW_RECALL_DROPPED_NAMES);
            outer_drop_names(inode);
            return inode->outer_names_until_ms;
        case BH_RECALL_RELEASE:
            release(inode);
            break;
        }
    }
    return NEVER;
}

uint64_t recalls_advance(struct host *host)
{
    GQueue *recalls = &host->daemon.recalls;
    uint64_t next_ms = NEVER;
    for (size_t left = recalls->length; left > 0; left--) {
        struct inode *inode = g_queue_pop_head(recalls);
        uint64_t retry_ms = advance(inode);
        next_ms = MIN(next_ms, retry_ms);
        if (inode->lease.recalled) {
            g_queue_push_tail(recalls, inode);
        } else {
            inode->queued = false;
            inode_put(inode);
        }
    }
    uint64_t lingering_ms = end_lingering(host);
    return MIN(next_ms, lingering_ms);
}

void recall_pages(struct host *host)
{
    for (uint32_t ino = 1; ino < sim.next_ino; ino++) {
        if (!host->daemon.inodes[ino].paged)
            continue;
        host->kernel[ino].lease_lapsed = true;
        outer_drop_pages(&host->daemon.inodes[ino]);
        outer_drop_around(&host->daemon.inodes[ino]);
    }
}

void recall_void_all(struct host *host)
{
    uint64_t now_ms = host_now_ms(host);
    for (uint32_t ino = 1; ino < sim.next_ino; ino++) {
        struct inode *inode = inode_get(host, ino);
        if (inode->paged) {
            host->kernel[ino].lease_lapsed = true;
            outer_drop_pages(inode);
        }
        if (inode->outer_names_until_ms > now_ms)
            outer_drop_names(inode);
        if (inode->outer_attr_until_ms > now_ms)
            enqueue(inode);
        bh_lease_void(&inode->lease);
        inode_empty(inode);
        inode_put(inode);
    }
}
