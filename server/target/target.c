/* A target's life, its identity and its space. */
#include "server/target/internal.h"

#include "common/clock.h"
#include "common/daemon.h"
#include "common/log.h"
#include "server/target/superblock.h"

#include <endian.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#define PACK_BYTES BH_GIB
#define RESERVE_MIN_BYTES (32 * BH_MIB)
#define RESERVE_MAX_BYTES BH_GIB
#define CREDIT_MAX_BYTES (4 * BH_MIB)
#define SAVE_AFTER_BYTES (512 * BH_MIB)
#define SAVE_AFTER_MS 30000

static uint64_t less(uint64_t amount, uint64_t taken)
{
    return amount > taken ? amount - taken : 0;
}

int bh_target_fail(struct bh_target *target, const char *action, int code)
{
    target->io_errors++;
    if (!atomic_exchange(&target->failed, true))
        bh_log_error("target %s has failed and takes no more writes: cannot %s: %s; check its "
                     "drive, then restart the server",
                     target->path, action, g_strerror(-code));
    return -EIO;
}

int bh_target_index_result(struct bh_target *target, int rc)
{
    if (rc == 0 || rc == -ENOENT || rc == -ENOSPC)
        return rc;
    return bh_target_fail(target, "use its index", rc);
}

/* Found out now, and not by a client's first write. */
static int check_file_system(struct bh_target *target, struct bh_error *error)
{
    int fd = openat(target->packs_fd, "probe", O_RDWR | O_CREAT | O_DIRECT | O_CLOEXEC, 0600);
    int rc = fd < 0 ? -errno : bh_pack_punch(fd, 0, BH_UNIT_BYTES);
    if (fd >= 0)
        close(fd);
    unlinkat(target->packs_fd, "probe", 0);
    if (rc == -EINVAL || rc == -EOPNOTSUPP)
        return bh_fail(error, -EOPNOTSUPP,
                       "the file system of %s lacks O_DIRECT or hole punching: use ext4 or XFS",
                       target->path);
    return 0;
}

static int open_contents(struct bh_target *target, rocksdb_cache_t *cache, struct bh_error *error)
{
    if ((mkdirat(target->fd, "packs", 0700) == 0 || errno == EEXIST) && fsync(target->fd) == 0)
        target->packs_fd = openat(target->fd, "packs", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (target->packs_fd < 0)
        return bh_fail(error, -EIO, "cannot use %s/packs: %m; check its drive and owner",
                       target->path);
    int rc = check_file_system(target, error);
    return rc < 0 ? rc : bh_target_recover(target, cache, error);
}

int bh_target_open(const char *path, const struct bh_target_options *options,
                   struct bh_target **target, struct bh_error *error)
{
    if (options->keep_blank && access(path, F_OK) < 0 && errno == ENOENT)
        return bh_fail(error, -ENOMEDIUM, "%s is missing", path);
    int fd = bh_daemon_lock(path, error);
    if (fd < 0)
        return fd;
    struct bh_target *opened = g_new0(struct bh_target, 1);
    opened->path = g_strdup(path);
    opened->fd = fd;
    opened->packs_fd = -1;
    opened->capacity_bytes = options->capacity_bytes ? options->capacity_bytes : UINT64_MAX;
    opened->pack_bytes = options->pack_bytes ? options->pack_bytes : PACK_BYTES;
    opened->claims = bh_claims_new();
    opened->recent = bh_recent_new();
    opened->reserve_percent = options->reserve_percent;
    g_mutex_init(&opened->lock);
    g_mutex_init(&opened->reclaiming);
    g_mutex_init(&opened->storing);
    bh_packs_init(opened);

    int rc = bh_superblock_load(fd, path, &opened->superblock, error);
    if (rc == -ENOMEDIUM && !options->keep_blank)
        rc = bh_superblock_format(fd, path, &opened->superblock, error);
    if (rc == 0 && bh_fences_load(opened) < 0)
        rc = bh_fail(error, -EPROTONOSUPPORT,
                     "%s/fences has a newer format version: upgrade bulkhead-server", path);
    if (rc == 0) {
        struct bh_error problem;
        rc = open_contents(opened, options->cache, &problem);
        if (rc == -EPROTONOSUPPORT || rc == -EOPNOTSUPP) {
            bh_error_set(error, "%s", problem.text);
        } else if (rc < 0) {
            bh_log_error("%s", problem.text);
            opened->failed = true;
            rc = 0;
        }
    }
    if (rc < 0)
        bh_target_close(opened);
    else
        *target = opened;
    return rc;
}

void bh_target_close(struct bh_target *target)
{
    if (!target)
        return;
    bh_index_close(target->index); /* saves it */
    bh_recent_free(target->recent);
    bh_packs_clear(target);
    g_hash_table_unref(target->claims);
    g_clear_pointer(&target->barred, g_array_unref);
    g_clear_pointer(&target->fences, g_hash_table_unref);
    g_mutex_clear(&target->lock);
    g_mutex_clear(&target->reclaiming);
    g_mutex_clear(&target->storing);
    if (target->packs_fd >= 0)
        close(target->packs_fd);
    close(target->fd);
    g_free(target->path);
    g_free(target);
}

const char *bh_target_path(const struct bh_target *target)
{
    return target->path;
}

const struct bh_superblock *bh_target_identity(const struct bh_target *target)
{
    return &target->superblock;
}

int bh_target_bind(struct bh_target *target, const uint8_t *realm, size_t realm_bytes,
                   struct bh_error *error)
{
    bh_assert(realm_bytes > 0 && realm_bytes <= BH_REALM_MAX_BYTES);
    struct bh_superblock bound = target->superblock;
    if (le32toh(bound.realm_bytes) == realm_bytes && memcmp(bound.realm, realm, realm_bytes) == 0)
        return 0;
    if (bound.realm_bytes != 0)
        return bh_fail(error, -EXDEV,
                       "target %s belongs to another realm: name that realm's MDS, or empty the "
                       "directory to give up its data",
                       target->path);

    memcpy(bound.realm, realm, realm_bytes);
    bound.realm_bytes = htole32(realm_bytes);
    int rc = bh_superblock_store(target->fd, target->path, &bound, error);
    if (rc < 0)
        return bh_target_fail(target, "record its realm", rc);
    target->superblock = bound;
    return 0;
}

/* Both figures leave out the reserve, which the index and the file system need to delete. */
static int measure(struct bh_target *target, uint64_t *total_bytes, uint64_t *free_bytes)
{
    struct statvfs status;
    if (fstatvfs(target->fd, &status) < 0)
        return -errno;
    uint64_t size = (uint64_t)status.f_blocks * status.f_frsize;
    uint64_t reserve = CLAMP(size / 100, RESERVE_MIN_BYTES, RESERVE_MAX_BYTES);
    *total_bytes = less(size, reserve);
    *free_bytes = less((uint64_t)status.f_bavail * status.f_frsize, reserve);
    return 0;
}

/* With the lock. What the target may still take, when the file system has `free_bytes`. */
static uint64_t room_of(const struct bh_target *target, uint64_t free_bytes)
{
    return MIN(free_bytes, less(target->capacity_bytes, target->used_bytes));
}

/* With the lock. Of what it could hold, so that a file system shared with others keeps some room.
 */
static uint64_t reserve_of(const struct bh_target *target, uint64_t room_bytes)
{
    return (target->used_bytes + room_bytes) / 100 * target->reserve_percent;
}

int bh_target_reserve(struct bh_target *target, uint64_t bytes, bool repair)
{
    if (bytes > target->credit_bytes) {
        uint64_t total_bytes = 0;
        uint64_t free_bytes = 0;
        int rc = measure(target, &total_bytes, &free_bytes);
        if (rc < 0)
            return rc;
        uint64_t room_bytes = room_of(target, free_bytes);
        uint64_t kept_bytes = MAX(reserve_of(target, room_bytes), target->owed_bytes);
        room_bytes = less(room_bytes, target->writing_bytes);
        target->credit_bytes = MIN(less(room_bytes, kept_bytes), CREDIT_MAX_BYTES);
        if (bytes > (repair ? room_bytes : target->credit_bytes))
            return -ENOSPC;
    }
    target->credit_bytes = less(target->credit_bytes, bytes);
    target->writing_bytes += bytes;
    return 0;
}

void bh_target_owe(struct bh_target *target, uint64_t bytes)
{
    g_mutex_lock(&target->lock);
    if (bytes > target->owed_bytes)
        target->credit_bytes = 0;
    target->owed_bytes = bytes;
    g_mutex_unlock(&target->lock);
}

struct bh_target_usage bh_target_usage(struct bh_target *target)
{
    struct bh_target_usage usage = {0};
    int rc = measure(target, &usage.capacity_bytes, &usage.free_bytes);
    if (rc < 0)
        bh_target_fail(target, "measure its free space", rc);
    g_mutex_lock(&target->lock);
    usage.used_bytes = target->used_bytes;
    uint64_t room_bytes = room_of(target, usage.free_bytes);
    uint64_t reserve_bytes = reserve_of(target, room_bytes);
    uint64_t kept_bytes = MIN(MAX(reserve_bytes, target->owed_bytes), room_bytes);
    g_mutex_unlock(&target->lock);

    usage.failed = target->failed;
    usage.io_errors = target->io_errors;
    usage.capacity_bytes = less(MIN(usage.capacity_bytes, target->capacity_bytes), reserve_bytes);
    usage.free_bytes = usage.failed ? 0 : room_bytes - kept_bytes;
    usage.reserve_bytes = usage.failed ? 0 : kept_bytes;
    return usage;
}

int bh_target_save(struct bh_target *target)
{
    return target->failed ? -EIO : bh_target_index_result(target, bh_index_flush(target->index));
}

void bh_target_maintain(struct bh_target *target)
{
    g_mutex_lock(&target->lock);
    bool due =
        target->unsaved_bytes >= SAVE_AFTER_BYTES ||
        (target->unsaved_bytes > 0 && bh_now_ms() - target->unsaved_since_ms >= SAVE_AFTER_MS);
    if (due)
        target->unsaved_bytes = 0;
    bool holes_owed = target->holes_owed;
    target->holes_owed = false;
    g_mutex_unlock(&target->lock);
    if (holes_owed && !target->failed) {
        g_mutex_lock(&target->reclaiming);
        bh_target_index_result(target, bh_reclaim_resume(target));
        g_mutex_unlock(&target->reclaiming);
    }
    if (due)
        bh_target_save(target);
}
