/* The log of local changes. Follows client/core/journal.c. */
#include "tests/sim/host.h"
#include "tests/sim/model.h"

#define COMMIT_AFTER_MS 1000

void journal_add(struct host *host, struct change *change)
{
    struct daemon *daemon = &host->daemon;
    model_buffered(change, daemon->client);
    cache_apply(host, change);
    daemon->last_number++;
    g_queue_push_tail(&daemon->journal, change);
    for (size_t i = 0; i < change->edit_count; i++)
        daemon->inodes[change->edits[i].ino].last_change = daemon->last_number;
    if (daemon->journal.length == 1) {
        daemon->journal_since_ms = host_now_ms(host);
        host_wake_keeper(host);
    }
    cache_trim(host);
}

static void retire(struct host *host, bool lost)
{
    const struct change *change = g_queue_pop_head(&host->daemon.journal);
    host->daemon.committed_number++;
    uint32_t inos[BH_OP_MAX_INODES];
    for (size_t i = change_inodes(change, inos); i-- > 0;) {
        struct inode *inode = inode_get(host, inos[i]);
        if (lost) {
            inode->losses++;
            inode->loss_unreported = true;
        }
        inode_put(inode);
    }
}

static void announce_progress(struct host *host)
{
    host_wake_all(host);
    if (host->daemon.recalls.length)
        host_wake_keeper(host);
}

static void on_committed(struct host *host, struct call *call, const struct message *reply)
{
    host->daemon.committing = false;
    if (!reply || reply->error)
        return;
    for (size_t i = 0; i < call->request.change_count; i++)
        retire(host, false);
    announce_progress(host);
    journal_pump(host);
}

void journal_pump(struct host *host)
{
    struct daemon *daemon = &host->daemon;
    if (daemon->committing || !daemon->client || daemon->wanted_number <= daemon->committed_number)
        return;
    daemon->commit = (struct call){
        .request = {.kind = COMMIT, .sequence = ++daemon->commit_sequence}, .on_end = on_committed};
    struct message *piece = &daemon->commit.request;
    /* A piece ends at the first write whose chunk is not yet stored. */
    size_t most = sim_between(1, MESSAGE_ITEMS);
    for (GList *link = daemon->journal.head; link && piece->change_count < most; link = link->next)
        piece->changes[piece->change_count++] = link->data;
    daemon->committing = true;
    call_start(host, &daemon->commit);
}

void journal_hurry(struct host *host, uint64_t number)
{
    if (number <= host->daemon.wanted_number)
        return;
    host->daemon.wanted_number = number;
    journal_pump(host);
}

void journal_commit(struct host *host, uint64_t number)
{
    journal_hurry(host, number);
    while (host->daemon.committed_number < number)
        host_wait(host);
}

uint64_t journal_tick(struct host *host)
{
    struct daemon *daemon = &host->daemon;
    if (!daemon->journal.length)
        return NEVER;
    if (host_now_ms(host) >= daemon->journal_since_ms + COMMIT_AFTER_MS) {
        daemon->journal_since_ms = host_now_ms(host);
        journal_hurry(host, daemon->last_number);
    }
    return daemon->journal_since_ms + COMMIT_AFTER_MS;
}

void journal_drop(struct host *host)
{
    bh_assert(!host->daemon.committing);
    while (host->daemon.journal.length)
        retire(host, true);
    host->daemon.commit_sequence = 0;
    announce_progress(host);
}
