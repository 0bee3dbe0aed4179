/* The daemon's cache. Follows client/core/inode.c, view.c, directory.c and change.c. */
#include "tests/sim/host.h"
#include "tests/sim/watch.h"

struct inode *inode_get(struct host *host, uint32_t ino)
{
    struct inode *inode = &host->daemon.inodes[ino];
    inode->references++;
    return inode;
}

static void discard(struct inode *inode)
{
    if (bh_lease_recall(&inode->lease, BH__LEASE_MODE__NO_LEASE) || inode->lease.held_open)
        release_queue(inode, false, false);
    *inode = (struct inode){.ino = inode->ino, .host = inode->host};
}

void inode_put(struct inode *inode)
{
    bh_assert(inode->references > 0);
    if (--inode->references || inode_uncommitted(inode))
        return;
    if (inode->lease.mode == BH__LEASE_MODE__NO_LEASE
            ? !inode->loss_unreported
            : !is_directory(inode->ino) && !inode->content.slots[LINKS_SLOT])
        discard(inode);
}

void inode_close(struct inode *inode)
{
    bh_assert(inode->opens > 0);
    if (--inode->opens == 0 && inode->lease.held_open &&
        inode->lease.mode == BH__LEASE_MODE__NO_LEASE)
        release_queue(inode, false, false);
}

bool inode_covers(const struct inode *inode, enum bh_use use)
{
    return bh_lease_covers(&inode->lease, use) && host_live(inode->host);
}

bool inode_uncommitted(const struct inode *inode)
{
    return inode->last_change > inode->host->daemon.committed_number;
}

void inode_empty(struct inode *inode)
{
    memset(inode->known, 0, sizeof inode->known);
    inode->outer_names_until_ms = 0;
    inode->name_drop_ticket = 0;
}

bool inode_grant(struct inode *inode, Bh__LeaseMode mode, uint64_t serial)
{
    static const enum event from_none[] = {
        [BH__LEASE_MODE__READ] = SAW_NONE_TO_READ,
        [BH__LEASE_MODE__SHARED_WRITE] = SAW_NONE_TO_SHARED_WRITE,
        [BH__LEASE_MODE__EXCLUSIVE] = SAW_NONE_TO_EXCLUSIVE,
    };
    Bh__LeaseMode before = inode->lease.mode;
    bool replaces = bh_lease_grant(&inode->lease, mode, serial);
    if (inode->lease.mode != before)
        sim_saw(replaces ? from_none[mode] : SAW_READ_TO_EXCLUSIVE);
    watch_lease(inode);
    return replaces;
}

uint64_t inode_tell(const struct inode *inode, uint64_t *deadline_ms)
{
    uint64_t now_ms = host_now_ms(inode->host);
    uint64_t left_ms = bh_term_left_ms(&inode->host->daemon.term, now_ms);
    if (left_ms <= OUTER_SLACK_MS || !bh_lease_allows(&inode->lease, BH_USE_READ))
        return 0;
    uint64_t until_ms = now_ms + MIN(left_ms - OUTER_SLACK_MS, OUTER_MAX_MS);
    *deadline_ms = MAX(*deadline_ms, until_ms + OUTER_SLACK_MS);
    /* The kernel starts the timeout late. */
    return until_ms + sim_between(0, OUTER_SLACK_MS);
}

void cache_take_view(struct host *host, const struct message *reply)
{
    for (size_t i = 0; i < reply->item_count; i++) {
        const struct item *state = &reply->items[i];
        struct inode *inode = inode_get(host, state->ino);
        host->daemon.last_serial = MAX(host->daemon.last_serial, state->serial);
        inode->contended = state->contended;
        if (state->contended)
            sim_saw(SAW_CONTENDED);
        if (inode_grant(inode, state->mode, state->serial)) {
            inode->content = state->content;
            inode->missing_extents = sim_one_in(2) ? sim_between(0, (1U << CELLS) - 1) : 0;
            inode_empty(inode);
        }
        inode_put(inode);
    }
}

void cache_apply(struct host *host, const struct change *change)
{
    for (size_t i = 0; i < change->edit_count; i++) {
        const struct edit *edit = &change->edits[i];
        struct inode *inode = &host->daemon.inodes[edit->ino];
        if (!bh_lease_covers(&inode->lease, BH_USE_ANY))
            continue;
        inode->content.slots[edit->slot] = edit->after;
        if (is_directory(inode->ino))
            inode->known[edit->slot] = true;
    }
}

static void trim_inode(struct inode *inode)
{
    uint64_t now_ms = host_now_ms(inode->host);
    if (inode_uncommitted(inode) || inode->outer_attr_until_ms > now_ms ||
        inode->outer_names_until_ms > now_ms)
        return;
    if (!inode->references && !inode->loss_unreported) {
        sim_saw(SAW_TRIMMED);
        discard(inode);
    } else if (!inode->busy && !inode->lease.pins) {
        inode->missing_extents = (1U << CELLS) - 1;
        inode->known[sim_between(0, NAMES - 1)] = false;
    }
}

void cache_trim(struct host *host)
{
    if (!sim_one_in(host->trim_one_in))
        return;
    for (uint32_t ino = 1; ino < sim.next_ino; ino++) {
        struct inode *inode = &host->daemon.inodes[ino];
        if (inode->lease.mode != BH__LEASE_MODE__NO_LEASE && sim_one_in(2))
            trim_inode(inode);
    }
}
