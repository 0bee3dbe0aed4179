/* The calls on names. Follows client/core/names.c and submit.c. */
#include "tests/sim/host.h"
#include "tests/sim/model.h"

struct found client_lookup(struct host *host, struct place place)
{
    struct inode *directory = inode_get(host, place.directory);
    struct found found;
    for (int result = -ESTALE; result == -ESTALE;) {
        found = (struct found){.ino.value = directory_resolve(directory, place.name)};
        if (!found.ino.value)
            break;
        struct inode *inode = inode_get(host, found.ino.value);
        result = client_getattr(inode, &found.size);
        inode->looked_up_ms = host_now_ms(host);
        inode_put(inode);
    }
    if (directory->known[place.name] && directory->content.slots[place.name] == found.ino.value)
        found.ino.until_ms = inode_tell(directory, &directory->outer_names_until_ms);
    inode_put(directory);
    return found;
}

struct submission {
    struct call call;
    struct host *host;
    struct change *change;
    uint64_t evictions; /* the daemon's count when this attempt began */
    struct inode *inodes[BH_OP_MAX_INODES];
    size_t count;
};

static int run_locally(struct submission *submission)
{
    struct daemon *daemon = &submission->host->daemon;
    struct change *change = submission->change;
    if (submission->evictions != daemon->evictions)
        return -ERESTART;
    for (size_t i = 0; i < change->edit_count; i++) {
        const struct edit *edit = &change->edits[i];
        const struct inode *inode = &daemon->inodes[edit->ino];
        if (is_directory(edit->ino) &&
            (!inode->known[edit->slot] || inode->content.slots[edit->slot] != edit->before))
            return -ERESTART;
    }
    if (change->kind == CREATE)
        inode_grant(&daemon->inodes[change->file], BH__LEASE_MODE__EXCLUSIVE, 0);
    sim_saw(SAW_LOCAL_NAME_CHANGE);
    journal_add(submission->host, change);
    return 0;
}

static void set_busy(struct submission *submission, bool busy)
{
    for (size_t i = 0; i < submission->count; i++)
        submission->inodes[i]->busy = busy;
    submission->host->daemon.busy_slots ^= 1U << submission->call.request.slot;
    if (!busy)
        host_wake_all(submission->host);
}

static void on_mutated(struct host *host, struct call *call, const struct message *reply)
{
    struct submission *submission = (struct submission *)call;
    if (call->result == 0) {
        sim_saw(SAW_REMOTE_NAME_CHANGE);
        cache_apply(host, submission->change);
        cache_take_view(host, reply);
    }
    set_busy(submission, false);
}

static int run_remotely(struct submission *submission)
{
    struct daemon *daemon = &submission->host->daemon;
    submission->call = (struct call){.request = {.kind = MUTATE,
                                                 .slot = __builtin_ctz(~daemon->busy_slots),
                                                 .change_count = 1,
                                                 .changes = {submission->change}},
                                     .on_end = on_mutated};
    set_busy(submission, true);
    journal_commit(submission->host, daemon->last_number);
    if (submission->evictions != daemon->evictions) {
        set_busy(submission, false);
        return -ERESTART;
    }
    submission->call.request.sequence = ++daemon->last_mutation;
    int result = call_run(submission->host, &submission->call);
    return result == -ESTALE ? -ERESTART : result == -ESHUTDOWN ? -EIO : result;
}

static bool must_wait(const struct submission *submission)
{
    bool wait = !host_live(submission->host);
    for (size_t i = 0; i < submission->count; i++)
        wait |= submission->inodes[i]->busy;
    return wait;
}

static int run_on_names(struct submission *submission)
{
    for (bool upgraded = false;; upgraded = true) {
        while (must_wait(submission))
            host_wait(submission->host);
        struct message lacking = {.kind = UPGRADE};
        for (size_t i = 0; i < submission->count; i++) {
            const struct inode *inode = submission->inodes[i];
            if (change_creates(submission->change, inode->ino) ||
                bh_lease_allows(&inode->lease, BH_USE_EXCLUSIVE))
                continue;
            if (upgraded || inode->contended || inode->lease.recalled)
                return run_remotely(submission);
            message_add(&lacking, (struct item){.ino = inode->ino});
        }
        if (!lacking.item_count)
            return run_locally(submission);
        host_upgrade(submission->host, &lacking);
    }
}

static int submit(struct host *host, struct change *change, uint64_t evictions)
{
    struct submission submission = {.host = host, .change = change, .evictions = evictions};
    uint32_t inos[BH_OP_MAX_INODES];
    submission.count = change_inodes(change, inos);
    for (size_t i = 0; i < submission.count; i++)
        submission.inodes[i] = inode_get(host, inos[i]);
    int result = run_on_names(&submission);
    for (size_t i = 0; i < submission.count; i++)
        inode_put(submission.inodes[i]);
    if (result == -ERESTART)
        model_returned(change, result);
    return result;
}

static int open_created(struct inode *inode, struct handle *handle)
{
    struct daemon *daemon = &inode->host->daemon;
    uint64_t client = daemon->client;
    int result = inode_refresh(inode, BH_USE_READ);
    inode->looked_up_ms = host_now_ms(inode->host);
    if (result == 0)
        client_make_handle(inode, client, handle);
    return result;
}

static int try_create(struct inode *directory, uint32_t name, struct handle *handle,
                      struct change **change)
{
    struct host *host = directory->host;
    uint64_t evictions = host->daemon.evictions;
    inode_refresh(directory, BH_USE_READ);
    if (bh_lease_covers(&directory->lease, BH_USE_READ) && directory_resolve(directory, name))
        return -EEXIST;
    if (sim.next_ino == MAX_INODES)
        return -ENOSPC;
    struct inode *inode = inode_get(host, sim.next_ino++);
    inode->opens++;
    sim.ino_owners[inode->ino] = host->daemon.client;
    *change = model_new_change(CREATE, host->index, inode->ino);
    change_add_edit(*change, (struct edit){directory->ino, name, 0, inode->ino});
    change_add_edit(*change, (struct edit){inode->ino, LINKS_SLOT, 0, 1});
    int result = submit(host, *change, evictions);
    if (result == 0)
        result = open_created(inode, handle);
    inode_close(inode);
    inode_put(inode);
    return result;
}

int client_create(struct host *host, struct place place, struct handle *handle,
                  struct change **change)
{
    struct inode *directory = inode_get(host, place.directory);
    int result;
    do
        result = try_create(directory, place.name, handle, change);
    while (result == -ERESTART);
    inode_put(directory);
    return result;
}

static int try_remove(struct inode *directory, uint32_t name, struct change **change)
{
    struct host *host = directory->host;
    uint64_t evictions = host->daemon.evictions;
    uint32_t ino = directory_resolve(directory, name);
    if (!ino)
        return -ENOENT;
    *change = model_new_change(REMOVE, host->index, ino);
    change_add_edit(*change, (struct edit){directory->ino, name, ino, 0});
    change_add_edit(*change, (struct edit){ino, LINKS_SLOT, 1, 0});
    return submit(host, *change, evictions);
}

int client_remove(struct host *host, struct place place, struct change **change)
{
    struct inode *directory = inode_get(host, place.directory);
    int result;
    do
        result = try_remove(directory, place.name, change);
    while (result == -ERESTART);
    inode_put(directory);
    return result;
}

static int try_rename(struct host *host, struct place from, struct place to, struct change **change)
{
    uint64_t evictions = host->daemon.evictions;
    uint32_t ino = directory_resolve(&host->daemon.inodes[from.directory], from.name);
    if (!ino)
        return -ENOENT;
    uint32_t victim = directory_resolve(&host->daemon.inodes[to.directory], to.name);
    *change = model_new_change(RENAME, host->index, ino);
    /* There are no hard links here, so the file has moved between the two lookups. */
    if (victim == ino)
        return sim.flaw == RENAME_TRUSTS_TWO_LOOKUPS ? 0 : -ERESTART;
    change_add_edit(*change, (struct edit){from.directory, from.name, ino, 0});
    change_add_edit(*change, (struct edit){to.directory, to.name, victim, ino});
    change_add_edit(*change, (struct edit){ino, LINKS_SLOT, 1, 1});
    if (victim)
        change_add_edit(*change, (struct edit){victim, LINKS_SLOT, 1, 0});
    return submit(host, *change, evictions);
}

int client_rename(struct host *host, struct place from, struct place to, struct change **change)
{
    struct inode *source = inode_get(host, from.directory);
    struct inode *target = inode_get(host, to.directory);
    int result;
    do
        result = try_rename(host, from, to, change);
    while (result == -ERESTART);
    inode_put(target);
    inode_put(source);
    return result;
}
