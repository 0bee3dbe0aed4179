#include "mds/family/locks.h"

#include "common/error.h"

/* A search that finds no deadlock among this many waits lets the request wait. */
#define DEADLOCK_MAX_WAITS 256

struct file {
    uint64_t ino;
    struct bh_lock_set set;
    GQueue waits;
};

struct account {
    uint64_t client;
    size_t lock_count;
    GQueue waits;
};

struct bh_locks {
    GHashTable *files;    /* by inode number */
    GHashTable *accounts; /* by client */
    GQueue granted;
    uint64_t last_visit;
};

static void free_file(void *file)
{
    bh_assert(!((struct file *)file)->waits.length);
    bh_lock_set_clear(&((struct file *)file)->set);
    g_free(file);
}

struct bh_locks *bh_locks_new(void)
{
    struct bh_locks *locks = g_new0(struct bh_locks, 1);
    locks->files = g_hash_table_new_full(g_int64_hash, g_int64_equal, NULL, free_file);
    locks->accounts = g_hash_table_new_full(g_int64_hash, g_int64_equal, NULL, g_free);
    return locks;
}

void bh_locks_free(struct bh_locks *locks)
{
    g_hash_table_unref(locks->files);
    g_hash_table_unref(locks->accounts);
    g_free(locks);
}

bool bh_locks_valid(const Bh__Lock *lock)
{
    return lock && lock->ino && (unsigned)lock->type <= BH__LOCK__TYPE__SOLE &&
           lock->start <= lock->last;
}

static struct file *file_for(struct bh_locks *locks, uint64_t ino)
{
    struct file *file = g_hash_table_lookup(locks->files, &ino);
    if (!file) {
        file = g_new0(struct file, 1);
        file->ino = ino;
        g_hash_table_insert(locks->files, &file->ino, file);
    }
    return file;
}

static struct account *account_for(struct bh_locks *locks, uint64_t client)
{
    struct account *account = g_hash_table_lookup(locks->accounts, &client);
    if (!account) {
        account = g_new0(struct account, 1);
        account->client = client;
        g_hash_table_insert(locks->accounts, &account->client, account);
    }
    return account;
}

static guint held_count(const struct file *file)
{
    return file && file->set.locks ? file->set.locks->len : 0;
}

static const Bh__Lock *held_at(const struct file *file, guint position)
{
    return &g_array_index(file->set.locks, Bh__Lock, position);
}

static bool same_owner(const Bh__Lock *a, const Bh__Lock *b)
{
    return a->client == b->client && a->owner == b->owner && !a->flock == !b->flock;
}

static bool stands_against(const Bh__Lock *held, const Bh__Lock *wanted)
{
    return !held->flock == !wanted->flock && !same_owner(held, wanted) &&
           held->start <= wanted->last && wanted->start <= held->last &&
           (held->type == BH__LOCK__TYPE__SOLE || wanted->type == BH__LOCK__TYPE__SOLE);
}

static void apply(struct bh_locks *locks, struct file *file, const Bh__Lock *lock)
{
    struct account *account = account_for(locks, lock->client);
    account->lock_count -= held_count(file);
    bh_lock_set_apply(&file->set, lock);
    account->lock_count += held_count(file);
}

static void enqueue(GQueue *queue, struct bh_lock_wait *wait)
{
    wait->queue = queue;
    wait->place.data = wait;
    g_queue_push_tail_link(queue, &wait->place);
}

void bh_locks_cancel(struct bh_locks *locks, struct bh_lock_wait *wait)
{
    if (!wait->queue)
        return;
    g_queue_unlink(wait->queue, &wait->place);
    if (wait->queue != &locks->granted)
        g_queue_unlink(&account_for(locks, wait->lock.client)->waits, &wait->of_client);
    wait->queue = NULL;
}

/* Serves the waits in order. True if the file is left with no lock, and so with no wait. */
static bool serve_waits(struct bh_locks *locks, struct file *file)
{
    for (GList *link = file->waits.head; link;) {
        struct bh_lock_wait *wait = link->data;
        link = link->next;
        if (bh_lock_set_conflict(&file->set, &wait->lock))
            continue;
        apply(locks, file, &wait->lock);
        bh_locks_cancel(locks, wait);
        enqueue(&locks->granted, wait);
        /* It may have weakened its holder's other locks, for which earlier ones wait. */
        if (wait->lock.type == BH__LOCK__TYPE__SHARED)
            link = file->waits.head;
    }
    return !held_count(file);
}

struct bh_lock_wait *bh_locks_next_granted(struct bh_locks *locks)
{
    struct bh_lock_wait *wait = g_queue_peek_head(&locks->granted);
    if (wait)
        bh_locks_cancel(locks, wait);
    return wait;
}

/* Whether those in the way of `lock` wait, at any remove, for its owner. */
static bool would_deadlock(struct bh_locks *locks, const Bh__Lock *lock)
{
    const Bh__Lock *wanted[DEADLOCK_MAX_WAITS] = {lock};
    size_t count = 1;
    uint64_t visit = ++locks->last_visit;
    for (size_t next = 0; next < count; next++) {
        const struct file *file = g_hash_table_lookup(locks->files, &wanted[next]->ino);
        for (guint i = 0; i < held_count(file); i++) {
            const Bh__Lock *held = held_at(file, i);
            if (!stands_against(held, wanted[next]))
                continue;
            if (same_owner(held, lock))
                return true;
            GList *link = account_for(locks, held->client)->waits.head;
            for (; link && count < DEADLOCK_MAX_WAITS; link = link->next) {
                struct bh_lock_wait *wait = link->data;
                if (wait->visit != visit && same_owner(&wait->lock, held)) {
                    wait->visit = visit;
                    wanted[count++] = &wait->lock;
                }
            }
        }
    }
    return false;
}

static bool may_add_lock(const struct bh_locks *locks, const Bh__Lock *lock)
{
    if (lock->type != BH__LOCK__TYPE__UNLOCK)
        return true;
    const struct file *file = g_hash_table_lookup(locks->files, &lock->ino);
    for (guint i = 0; i < held_count(file); i++) {
        const Bh__Lock *held = held_at(file, i);
        if (same_owner(held, lock) && held->start < lock->start && held->last > lock->last)
            return true;
    }
    return false;
}

int bh_locks_set(struct bh_locks *locks, const Bh__Lock *lock, struct bh_lock_wait *wait)
{
    if (bh_locks_count(locks, lock->client) >= BH_LOCKS_PER_CLIENT && may_add_lock(locks, lock))
        return -ENOLCK;
    bool conflicts = bh_locks_conflict(locks, lock);
    if (conflicts && !wait)
        return -EAGAIN;
    if (conflicts && !lock->flock && would_deadlock(locks, lock))
        return -EDEADLK;
    struct file *file = file_for(locks, lock->ino);
    if (!conflicts) {
        apply(locks, file, lock);
    } else {
        wait->lock = *lock;
        enqueue(&file->waits, wait);
        wait->of_client.data = wait;
        g_queue_push_tail_link(&account_for(locks, lock->client)->waits, &wait->of_client);
        if (!lock->flock)
            return -EINPROGRESS;
        /* Otherwise two readers that both convert would wait for each other for ever. */
        Bh__Lock unlock = *lock;
        unlock.type = BH__LOCK__TYPE__UNLOCK;
        apply(locks, file, &unlock);
    }
    if (serve_waits(locks, file))
        g_hash_table_remove(locks->files, &lock->ino);
    return conflicts ? -EINPROGRESS : 0;
}

void bh_locks_replace(struct bh_locks *locks, uint64_t client, const Bh__Lock *held, size_t count)
{
    struct account *account = account_for(locks, client);
    bh_assert(!account->waits.length);
    bool had_locks = account->lock_count > 0;
    g_hash_table_remove(locks->accounts, &client);

    GHashTableIter files;
    void *file;
    for (g_hash_table_iter_init(&files, locks->files);
         had_locks && g_hash_table_iter_next(&files, NULL, &file);)
        bh_lock_set_drop_client(&((struct file *)file)->set, client);
    for (size_t i = 0; i < count; i++)
        apply(locks, file_for(locks, held[i].ino), &held[i]);
    for (g_hash_table_iter_init(&files, locks->files);
         (had_locks || count) && g_hash_table_iter_next(&files, NULL, &file);) {
        if (serve_waits(locks, file))
            g_hash_table_iter_remove(&files);
    }
}

const Bh__Lock *bh_locks_conflict(const struct bh_locks *locks, const Bh__Lock *wanted)
{
    const struct file *file = g_hash_table_lookup(locks->files, &wanted->ino);
    return file ? bh_lock_set_conflict(&file->set, wanted) : NULL;
}

size_t bh_locks_count(const struct bh_locks *locks, uint64_t client)
{
    const struct account *account = g_hash_table_lookup(locks->accounts, &client);
    return account ? account->lock_count : 0;
}

static bool waits_for_client(const struct bh_locks *locks, const Bh__Lock *wanted, uint64_t client)
{
    const struct file *file = g_hash_table_lookup(locks->files, &wanted->ino);
    for (guint i = 0; i < held_count(file); i++) {
        if (held_at(file, i)->client == client && stands_against(held_at(file, i), wanted))
            return true;
    }
    return false;
}

bool bh_locks_hinders(const struct bh_locks *locks, uint64_t client)
{
    if (!bh_locks_count(locks, client))
        return false;
    GHashTableIter accounts;
    void *value;
    for (g_hash_table_iter_init(&accounts, locks->accounts);
         g_hash_table_iter_next(&accounts, NULL, &value);) {
        const struct account *other = value;
        for (GList *link = other->waits.head; link && other->client != client; link = link->next) {
            if (waits_for_client(locks, &((struct bh_lock_wait *)link->data)->lock, client))
                return true;
        }
    }
    return false;
}

void bh_locks_each(const struct bh_locks *locks, void (*visit)(void *context, const Bh__Lock *lock),
                   void *context)
{
    GHashTableIter files;
    void *file;
    for (g_hash_table_iter_init(&files, locks->files);
         g_hash_table_iter_next(&files, NULL, &file);) {
        for (guint i = 0; i < held_count(file); i++)
            visit(context, held_at(file, i));
    }
}
