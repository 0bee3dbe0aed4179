#include "client/core/submit.h"

#include "client/core/acquire.h"
#include "client/core/call.h"
#include "client/core/journal.h"
#include "client/core/notes.h"
#include "client/core/quota.h"
#include "client/core/view.h"

/* A change on its way, with references to its inodes. */
struct submission {
    struct bh_call call;
    Bh__Mutate body;
    struct bh_change *change;
    struct bh_inode *inodes[BH_OP_MAX_INODES];
    size_t count;
    bool abandoned; /* its caller gave up, so the reply frees it */
};

static void free_submission(struct submission *submission)
{
    for (size_t i = 0; i < submission->count; i++)
        bh_inode_put(submission->inodes[i]);
    bh_change_free(submission->change);
    g_free(submission);
}

static bool is_new(const struct submission *submission, const struct bh_inode *inode)
{
    const Bh__Op *op = &submission->change->op;
    return op->kind == BH__OP__KIND__CREATE && op->ino == inode->ino;
}

static int run_locally(struct bh_client *client, struct submission *submission)
{
    if (submission->change->evictions != client->session.evictions)
        return -ERESTART;
    int rc = bh_change_check(client, submission->change);
    if (rc < 0)
        return rc;
    for (size_t i = 0; i < submission->count; i++)
        if (is_new(submission, submission->inodes[i]))
            bh_lease_grant(&submission->inodes[i]->lease, BH__LEASE_MODE__EXCLUSIVE, 0);
    bh_journal_add(client, g_steal_pointer(&submission->change));
    return 0;
}

static void set_busy(struct bh_client *client, struct submission *submission, bool busy)
{
    for (size_t i = 0; i < submission->count; i++)
        submission->inodes[i]->busy = busy;
    client->session.busy_slots ^= 1U << submission->body.slot;
    if (!busy)
        bh_wake_all(client);
}

static void on_mutated(struct bh_client *client, struct bh_call *call, const Bh__Reply *reply,
                       int result)
{
    struct submission *submission = (struct submission *)call;
    uint64_t inodes = submission->change->op.kind == BH__OP__KIND__CREATE;
    if (submission->abandoned)
        bh_quota_unclaim(client, BH_INODES, inodes);
    if (result == 0) {
        bh_change_apply(client, submission->change);
        bh_view_take_inodes(client, reply->view);
        bh_quota_spend(client, BH_INODES, inodes);
        bh_quota_retire(client, BH_INODES, inodes);
    }
    /* After an eviction nobody can tell whether it was carried out. */
    call->result = result == -ESTALE ? -ERESTART : result == -ESHUTDOWN ? -EIO : result;
    set_busy(client, submission, false);
    if (submission->abandoned)
        free_submission(submission);
}

static int run_remotely(struct bh_client *client, struct bh_caller *caller,
                        struct submission *submission)
{
    bh__mutate__init(&submission->body);
    submission->body.slot = (uint32_t)__builtin_ctz(~client->session.busy_slots);
    submission->body.op = &submission->change->op;
    set_busy(client, submission, true);

    /* It takes its place in the order after everything that was done locally. */
    int rc = bh_journal_commit(client, caller, client->journal.last_number);
    if (rc == 0 && submission->change->evictions != client->session.evictions)
        rc = -ERESTART;
    if (rc < 0) {
        set_busy(client, submission, false);
        return rc;
    }

    bh_note_effect(client);
    submission->body.sequence = ++client->session.last_mutation;
    submission->call = (struct bh_call)BH_CALL(MUTATE, mutate, &submission->body);
    submission->call.on_end = on_mutated;
    bh_call_start(client, &submission->call);
    while (rc == 0 && !submission->call.done)
        rc = bh_wait(client, caller);
    if (rc == 0 && submission->call.result == -ENOBUFS)
        return bh_pause(client, caller, BH_CALL_CROWDED_MS) ?: -ERESTART;
    if (rc == 0)
        return submission->call.result;
    bh_call_cancel(client, &submission->call);
    submission->abandoned = true;
    bh_quota_prolong(client, BH_INODES, submission->change->op.kind == BH__OP__KIND__CREATE);
    return rc;
}

static bool must_wait(const struct bh_client *client, const struct submission *submission)
{
    bool wait = !bh_live(client) || client->session.busy_slots == UINT32_MAX;
    for (size_t i = 0; i < submission->count; i++)
        wait |= submission->inodes[i]->busy;
    return wait;
}

static int run_on_names(struct bh_client *client, struct bh_caller *caller,
                        struct submission *submission)
{
    const Bh__Op *op = &submission->change->op;
    bool remote = bh_op_needs_mutate(op, client->retention_sec);
    for (bool upgraded = false;; upgraded = true) {
        int rc = 0;
        while (rc == 0 && must_wait(client, submission))
            rc = bh_wait(client, caller);
        if (rc < 0)
            return rc;

        uint64_t lacking[BH_OP_MAX_INODES];
        size_t count = 0;
        for (size_t i = 0; i < submission->count; i++) {
            const struct bh_inode *inode = submission->inodes[i];
            if (is_new(submission, inode) || bh_lease_allows(&inode->lease, BH_USE_EXCLUSIVE))
                continue;
            lacking[count++] = inode->ino;
            remote |= upgraded || inode->contended || inode->lease.recalled;
        }
        if (remote)
            return run_remotely(client, caller, submission);
        if (count == 0)
            return run_locally(client, submission);
        rc = bh_upgrade(client, caller, lacking, count, op->ino);
        if (rc < 0)
            return rc;
    }
}

/* A regular file's attributes always change locally, in order with its buffered writes. */
static int run_on_file(struct bh_client *client, struct bh_caller *caller,
                       struct submission *submission)
{
    struct bh_inode *inode = submission->inodes[0];
    const Bh__Op *op = &submission->change->op;
    bh_assert(submission->count == 1);
    int rc = 0;
    if (inode->lease.mode == BH__LEASE_MODE__READ && !inode->lease.recalled)
        rc = bh_upgrade(client, caller, &inode->ino, 1, inode->ino);
    /* While it truncates, the kernel holds back the page writes that a recall may wait for. */
    struct bh_page_use pages = {.kind = BH_PAGES_WRITE_BACK};
    if (rc == 0)
        rc = bh_pin(inode, caller, BH_USE_EXCLUSIVE,
                    op->flags & BH__OP__FLAG__SET_SIZE ? &pages : NULL);
    if (rc < 0)
        return rc;
    while (rc == 0 && inode->writing)
        rc = bh_wait(client, caller);
    if (rc == 0)
        rc = run_locally(client, submission);
    bh_unpin(inode);
    return rc;
}

/* Takes the change. */
static int run(struct bh_client *client, struct bh_caller *caller, struct bh_change *change)
{
    struct submission *submission = g_new0(struct submission, 1);
    submission->change = change;
    uint64_t inos[BH_OP_MAX_INODES];
    submission->count = bh_op_inodes(&change->op, inos);
    for (size_t i = 0; i < submission->count; i++)
        submission->inodes[i] = bh_inode_get(client, inos[i]);

    int rc = change->op.kind == BH__OP__KIND__SETATTR && S_ISREG(change->op.type)
                 ? run_on_file(client, caller, submission)
                 : run_on_names(client, caller, submission);
    if (!submission->abandoned)
        free_submission(submission);
    return rc;
}

int bh_submit(struct bh_client *client, struct bh_caller *caller, Bh__Op__Kind kind,
              bh_prepare_fn *prepare, void *context)
{
    if (client->options.read_only)
        return -EROFS;
    if (kind == BH__OP__KIND__REMOVE || kind == BH__OP__KIND__RENAME)
        bh_quota_expect_room(client);
    int rc;
    do {
        rc = bh_journal_wait_pace(client, caller);
        if (rc < 0)
            return rc;
        struct bh_change *change = bh_change_new(client, kind);
        rc = prepare(client, caller, change, context);
        if (rc == 0)
            rc = run(client, caller, change);
        else
            bh_change_free(change);
    } while (rc == -ERESTART);
    return MIN(rc, 0);
}
