/* The kernel's requests about locks. */
#include "client/fuse/request.h"

#include <stdatomic.h>
#include <sys/file.h>

/* Each waiting lock takes one of the daemon's threads, and the rest must stay free to unlock. */

static atomic_int waiting;

static Bh__Lock lock_of(const struct fuse_file_info *file, const struct flock *range)
{
    Bh__Lock lock = BH__LOCK__INIT;
    lock.owner = file->lock_owner;
    lock.type = range->l_type == F_WRLCK   ? BH__LOCK__TYPE__SOLE
                : range->l_type == F_RDLCK ? BH__LOCK__TYPE__SHARED
                                           : BH__LOCK__TYPE__UNLOCK;
    lock.start = (uint64_t)range->l_start;
    lock.last = range->l_len ? lock.start + (uint64_t)range->l_len - 1 : INT64_MAX;
    lock.pid = (uint32_t)range->l_pid;
    return lock;
}

static void set_lock(fuse_req_t fuse, fuse_ino_t node, const struct fuse_file_info *file,
                     Bh__Lock *lock, bool wait)
{
    struct bh_request request = bh_request_of(fuse, node);
    wait = wait && lock->type != BH__LOCK__TYPE__UNLOCK;
    request.any_signal = wait;
    int rc = -ENOLCK;
    if (!wait || atomic_fetch_add(&waiting, 1) < BH_MOUNT_MAX_LOCK_WAITS)
        rc = bh_client_set_lock(request.client, &request.caller, bh_opened(fuse, file), lock, wait);
    if (wait)
        atomic_fetch_sub(&waiting, 1);
    fuse_reply_err(fuse, -rc);
}

static void on_setlk(fuse_req_t fuse, fuse_ino_t node, struct fuse_file_info *file,
                     struct flock *range, int wait)
{
    Bh__Lock lock = lock_of(file, range);
    set_lock(fuse, node, file, &lock, wait);
}

static void on_flock(fuse_req_t fuse, fuse_ino_t node, struct fuse_file_info *file, int operation)
{
    struct flock range = {.l_pid = fuse_req_ctx(fuse)->pid, .l_type = F_UNLCK};
    if (operation & (LOCK_SH | LOCK_EX))
        range.l_type = operation & LOCK_EX ? F_WRLCK : F_RDLCK;
    Bh__Lock lock = lock_of(file, &range);
    lock.flock = true;
    set_lock(fuse, node, file, &lock, !(operation & LOCK_NB));
}

static void on_getlk(fuse_req_t fuse, fuse_ino_t node, struct fuse_file_info *file,
                     struct flock *range)
{
    struct bh_request request = bh_request_of(fuse, node);
    Bh__Lock lock = lock_of(file, range);
    int rc = bh_client_test_lock(request.client, &request.caller, bh_opened(fuse, file), &lock);
    if (rc < 0) {
        fuse_reply_err(fuse, -rc);
        return;
    }
    static const short types[] = {[BH__LOCK__TYPE__UNLOCK] = F_UNLCK,
                                  [BH__LOCK__TYPE__SHARED] = F_RDLCK,
                                  [BH__LOCK__TYPE__SOLE] = F_WRLCK};
    range->l_type = types[(unsigned)lock.type % 3];
    range->l_start = (off_t)lock.start;
    range->l_len = lock.last >= INT64_MAX ? 0 : (off_t)(lock.last - lock.start + 1);
    range->l_pid = (pid_t)lock.pid;
    fuse_reply_lock(fuse, range);
}

void bh_add_lock_operations(struct fuse_lowlevel_ops *operations)
{
    operations->setlk = on_setlk;
    operations->flock = on_flock;
    operations->getlk = on_getlk;
}
