#include "client/core/journal.h"

#include "client/core/call.h"
#include "client/core/extent_limits.h"
#include "client/core/losses.h"
#include "client/core/notes.h"
#include "client/core/piece.h"
#include "client/core/quota.h"
#include "client/core/session.h"
#include "client/core/staging.h"
#include "common/metadata_ops.h"

#define COMMIT_AFTER_MS 1000
#define COMMIT_AT_BYTES (1 << 20)
#define JOURNAL_MAX_BYTES (8 << 20)
#define COMMIT_MAX_REMOVALS (4 * (uint64_t)BH_CUT_STEP_EXTENTS)

struct bh_commit {
    struct bh_call call;
    struct bh_piece piece;
    uint64_t through_number;
};

static uint64_t change_bytes(const struct bh_change *change)
{
    const Bh__Op *op = &change->op;
    return sizeof *change + 2 * (op->name.len + op->new_name.len) + op->link_target.len +
           op->xattrs.len;
}

static uint64_t buffered_ops(const struct bh_journal *journal)
{
    return journal->changes.length - journal->write_count;
}

/*
 * The MDS answers a Commit when the volume has paid for it, so a bound on what is uncommitted holds
 * programs to the volume's rate. Writes have a bound of their own, or creates would hold them up.
 * Once the leases have run out, dirty pages must not wait: stale ones are dropped only after them.
 */
static bool is_full(const struct bh_client *client, bool for_op)
{
    const struct bh_journal *journal = &client->journal;
    uint64_t window_ops = journal->window_ops;
    bool ahead = window_ops && (journal->write_count >= window_ops * BH_EXTENTS_PER_OP ||
                                (for_op && buffered_ops(journal) >= window_ops));
    return journal->bytes >= JOURNAL_MAX_BYTES || (ahead && (for_op || bh_live(client)));
}

/* At half a window, so that programs go on while the first half is at the MDS. */
static bool is_worth_committing(const struct bh_journal *journal)
{
    uint64_t ops = buffered_ops(journal) + journal->write_count / BH_EXTENTS_PER_OP;
    return journal->bytes >= COMMIT_AT_BYTES ||
           (journal->window_ops && 2 * ops >= journal->window_ops);
}

static int wait_while_full(struct bh_client *client, struct bh_caller *caller, bool for_op)
{
    struct bh_journal *journal = &client->journal;
    int rc = 0;
    while (rc == 0 && is_full(client, for_op)) {
        bh_journal_hurry(client, journal->last_number);
        rc = bh_wait(client, caller);
    }
    return rc;
}

int bh_journal_wait_room(struct bh_client *client, struct bh_caller *caller)
{
    return wait_while_full(client, caller, false);
}

int bh_journal_wait_pace(struct bh_client *client, struct bh_caller *caller)
{
    return wait_while_full(client, caller, true);
}

void bh_journal_take_pace(struct bh_client *client, const Bh__Pace *pace)
{
    struct bh_journal *journal = &client->journal;
    journal->window_ops = pace->window_ops;
    journal->piece_ops = pace->piece_ops;
    if (is_worth_committing(journal))
        bh_journal_hurry(client, journal->last_number);
    bh_wake_all(client);
}

/* The whole units that a write's extent spans, as the MDS will count them. */
static uint64_t quota_bytes(const struct bh_client *client, const struct bh_extent *extent)
{
    return bh_quota_cost(client, extent->position % client->payload_bytes + extent->length);
}

/* A write that goes on from the inode's latest change joins it. Its chunk is not yet stored. */
static bool joins(const struct bh_change *last, const struct bh_change *change)
{
    return last && last->op.flags == change->op.flags &&
           bh_extent_continues(&last->extent, &change->extent);
}

static void extend(struct bh_client *client, struct bh_change *last, const struct bh_change *change)
{
    uint64_t counted_bytes = quota_bytes(client, &last->extent);
    last->extent.length += change->extent.length;
    bh_quota_spend(client, BH_BYTES, quota_bytes(client, &last->extent) - counted_bytes);
    last->op.time_sec = change->op.time_sec;
    last->op.time_nsec = change->op.time_nsec;
}

void bh_journal_add(struct bh_client *client, struct bh_change *change)
{
    struct bh_journal *journal = &client->journal;
    struct bh_chunk *chunk = change->extent.chunk;
    change->number = journal->last_number + 1;
    struct bh_inode *subject = bh_inode_find(client, change->op.ino);
    bool joined = chunk && joins(subject->last_write, change);
    bool writes = change->op.kind == BH__OP__KIND__WRITE;
    if (writes && !joined)
        bh_extent_limits_note(subject, change);
    if ((writes && !chunk) || change->op.kind == BH__OP__KIND__CREATE ||
        (change->op.flags & BH__OP__FLAG__SET_SIZE))
        subject->last_cut = change->number;
    bh_change_apply(client, change);
    bh_note_change(client, change, joined ? subject->last_write->number : change->number);
    if (chunk) {
        journal->data_bytes += change->extent.length;
        if (joined) {
            extend(client, subject->last_write, change);
            bh_change_free(change);
            return;
        }
        bh_staging_logged(chunk, change->number);
        bh_quota_spend(client, BH_BYTES, quota_bytes(client, &change->extent));
    }
    bh_quota_spend(client, BH_INODES, change->op.kind == BH__OP__KIND__CREATE);

    journal->last_number++;
    journal->write_count += writes;
    journal->bytes += change_bytes(change);
    change->logged_ms = bh_now_ms();
    if (change->op.kind == BH__OP__KIND__RENAME &&
        (S_ISDIR(change->op.type) || S_ISDIR(change->op.victim_type)))
        journal->last_directory_rename = change->number;
    g_queue_push_tail_link(&journal->changes, &change->link);
    uint64_t inos[BH_OP_MAX_INODES];
    for (size_t i = bh_op_inodes(&change->op, inos); i > 0; i--) {
        struct bh_inode *inode = bh_inode_find(client, inos[i - 1]);
        inode->last_change = change->number;
        inode->last_write = chunk ? change : NULL;
    }

    if (journal->changes.length == 1)
        bh_wake_keeper(client);
    if (is_worth_committing(journal) && journal->wanted_number <= journal->committed_number)
        bh_journal_hurry(client, journal->last_number);
    bh_cache_trim(client);
}

/* Takes the oldest change off, committed or lost with `error`. */
static void retire(struct bh_client *client, int error)
{
    struct bh_journal *journal = &client->journal;
    struct bh_change *change = g_queue_pop_head_link(&journal->changes)->data;
    journal->committed_number = change->number;
    journal->bytes -= change_bytes(change);
    journal->write_count -= change->op.kind == BH__OP__KIND__WRITE;
    if (change->extent.chunk) {
        journal->data_bytes -= change->extent.length;
        bh_quota_retire(client, BH_BYTES, quota_bytes(client, &change->extent));
    }
    bh_quota_retire(client, BH_INODES, change->op.kind == BH__OP__KIND__CREATE);

    uint64_t inos[BH_OP_MAX_INODES];
    for (size_t i = bh_op_inodes(&change->op, inos); i > 0; i--) {
        BH_HELD struct bh_inode *inode = bh_inode_ref(bh_inode_find(client, inos[i - 1]));
        if (inode->last_write == change)
            inode->last_write = NULL;
        if (error < 0 && !(change->op.flags & BH__OP__FLAG__SAME_BYTES))
            bh_losses_add(inode, error);
    }
    bh_change_free(change);
}

static void announce_progress(struct bh_client *client)
{
    bh_wake_all(client);
    if (client->recalls.length)
        bh_wake_keeper(client);
}

static void on_committed(struct bh_client *client, struct bh_call *call, const Bh__Reply *reply,
                         int result)
{
    struct bh_journal *journal = &client->journal;
    g_autofree struct bh_commit *commit = (struct bh_commit *)call;
    bh_piece_clear(&commit->piece);
    journal->commit = NULL;
    if (result < 0) {
        if (result != -ESHUTDOWN) {
            bh_log_error("the MDS refused a commit: %s: %s", g_strerror(-result), reply->message);
            bh_session_abandon(client, -EIO);
        }
        return;
    }
    while (journal->committed_number < commit->through_number)
        retire(client, 0);
    bh_note_committed(client);
    bh_session_take_usage(client, reply->usage);
    announce_progress(client);
    bh_journal_pump(client);
}

static enum bh_chunk_state data_state(const struct bh_change *change)
{
    return change->extent.chunk ? change->extent.chunk->state : BH_CHUNK_STORED;
}

/* What was buffered before a cap came goes in long pieces, by which the MDS knows to let it off. */
static uint64_t piece_limit(const struct bh_journal *journal)
{
    bool backlog =
        journal->window_ops && buffered_ops(journal) > journal->window_ops + BH_WINDOW_SLACK_OPS;
    return journal->piece_ops && !backlog ? journal->piece_ops : UINT64_MAX;
}

void bh_journal_pump(struct bh_client *client)
{
    struct bh_journal *journal = &client->journal;
    if (journal->commit || !client->session.client_id)
        return;
    /* What follows a lost write may depend on it, as a rename does, so it all has to go. */
    if (journal->changes.head && data_state(journal->changes.head->data) == BH_CHUNK_LOST) {
        if (!client->stopping)
            bh_session_abandon(client, -ENOSPC);
        return;
    }
    GList *link = journal->changes.head;
    if (!link || journal->wanted_number <= journal->committed_number ||
        data_state(link->data) != BH_CHUNK_STORED)
        return;

    struct bh_commit *commit = g_new0(struct bh_commit, 1);
    bh_piece_init(&commit->piece, client->payload_bytes);
    uint64_t removals = 0;
    for (uint64_t left = piece_limit(journal);
         left > 0 && link && data_state(link->data) == BH_CHUNK_STORED; left--, link = link->next) {
        const struct bh_change *change = link->data;
        if (removals >= COMMIT_MAX_REMOVALS || !bh_piece_add(&commit->piece, change))
            break;
        removals += bh_extent_limits_removals(client, change);
        if (change->extent.chunk)
            bh_staging_named(client, change->extent.chunk);
        commit->through_number = change->number;
    }
    Bh__Commit *body = bh_piece_finish(&commit->piece);
    body->sequence = ++journal->sequence;
    body->chunks_closed_below = bh_staging_lowest_open_id(client);
    commit->call = (struct bh_call)BH_CALL(COMMIT, commit, body);
    commit->call.on_end = on_committed;
    journal->commit = commit;
    bh_call_start(client, &commit->call);
}

void bh_journal_hurry(struct bh_client *client, uint64_t number)
{
    struct bh_journal *journal = &client->journal;
    if (number <= journal->wanted_number)
        return;
    journal->wanted_number = number;
    bh_staging_close_through(client, number);
    bh_journal_pump(client);
}

int bh_journal_commit(struct bh_client *client, struct bh_caller *caller, uint64_t number)
{
    bh_journal_hurry(client, number);
    int rc = 0;
    while (rc == 0 && client->journal.committed_number < number)
        rc = bh_wait(client, caller);
    return rc;
}

uint64_t bh_journal_tick(struct bh_client *client, uint64_t now_ms)
{
    struct bh_journal *journal = &client->journal;
    const struct bh_change *oldest = g_queue_peek_head(&journal->changes);
    if (!oldest)
        return UINT64_MAX;
    if (now_ms < oldest->logged_ms + COMMIT_AFTER_MS)
        return oldest->logged_ms + COMMIT_AFTER_MS;
    bh_journal_hurry(client, journal->last_number);
    return now_ms + COMMIT_AFTER_MS;
}

void bh_journal_drop(struct bh_client *client, int error)
{
    struct bh_journal *journal = &client->journal;
    bh_assert(!journal->commit);
    while (journal->changes.head)
        retire(client, error);
    journal->sequence = 0;
    journal->window_ops = journal->piece_ops = 0;
    journal->drop_error = error;
    announce_progress(client);
}
