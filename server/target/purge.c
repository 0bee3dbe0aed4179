/* Removing all of an erased family, and looking again. */
#include "server/target/internal.h"

#include "common/order.h"

#include <dirent.h>
#include <endian.h>
#include <fcntl.h>
#include <unistd.h>

#define PAGE_CHUNKS 4096
#define FAMILY_DIGITS 16

void bh_target_bar(struct bh_target *target, GArray *families)
{
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&target->lock);
    g_clear_pointer(&target->barred, g_array_unref);
    target->barred = families->len ? g_array_ref(families) : NULL;
}

bool bh_target_bars(const struct bh_target *target, uint64_t family)
{
    return target->barred && bsearch(&family, target->barred->data, target->barred->len,
                                     sizeof family, bh_compare_u64);
}

/* The names in packs/ that start with a family, whatever follows. */
static int list_files(struct bh_target *target, GPtrArray *names)
{
    int fd = openat(target->packs_fd, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    DIR *listing = fd < 0 ? NULL : fdopendir(fd);
    int rc = listing ? 0 : -errno;
    if (!listing && fd >= 0)
        close(fd);
    if (!listing)
        return rc;
    for (const struct dirent *entry; errno = 0, (entry = readdir(listing));) {
        if (strspn(entry->d_name, "0123456789abcdef") == FAMILY_DIGITS)
            g_ptr_array_add(names, g_strdup(entry->d_name));
    }
    rc = -errno;
    closedir(listing);
    return rc;
}

static uint64_t family_of(const char *name)
{
    return g_ascii_strtoull(name, NULL, 16);
}

void bh_target_families(struct bh_target *target, GHashTable *families)
{
    g_autoptr(GPtrArray) names = g_ptr_array_new_with_free_func(g_free);
    list_files(target, names);
    for (guint i = 0; i < names->len; i++)
        g_hash_table_add(families, GSIZE_TO_POINTER(family_of(names->pdata[i])));
}

/* The ids of its packs; -EAGAIN while any is being written to. */
static int find_packs(struct bh_target *target, uint64_t family, GArray *ids)
{
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&target->lock);
    GHashTableIter packs;
    g_hash_table_iter_init(&packs, target->packs);
    for (void *value; g_hash_table_iter_next(&packs, NULL, &value);) {
        const struct bh_pack *pack = value;
        if (pack->family == family && pack->writers > 0)
            return -EAGAIN;
        if (pack->family == family)
            g_array_append_val(ids, pack->id);
    }
    return 0;
}

/* Returns how many went. */
static int delete_some_chunks(struct bh_target *target, uint64_t family)
{
    g_autofree uint64_t *chunks = g_new(uint64_t, PAGE_CHUNKS);
    uint64_t found = 0;
    int count = bh_target_list(target, &(struct bh_chunk_cursor){.family = family}, &found, chunks,
                               PAGE_CHUNKS);
    if (count <= 0 || found != family)
        return MIN(count, 0);
    int rc = bh_target_delete(target, family, chunks, count);
    return rc < 0 ? rc : count;
}

/* Those that no shard led to: empty ones, and the second names of damaged ones. */
static int remove_files(struct bh_target *target, uint64_t family, const GArray *packs)
{
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&target->reclaiming);
    int rc = bh_target_index_result(target, bh_reclaim_resume(target));
    for (guint i = 0; rc >= 0 && i < packs->len; i++)
        rc = bh_reclaim_pack(target, g_array_index(packs, uint64_t, i));
    g_autoptr(GPtrArray) names = g_ptr_array_new_with_free_func(g_free);
    if (rc >= 0)
        rc = list_files(target, names);
    for (guint i = 0; rc == 0 && i < names->len; i++) {
        if (family_of(names->pdata[i]) == family &&
            unlinkat(target->packs_fd, names->pdata[i], 0) < 0)
            rc = -errno;
    }
    if (rc == 0 && fsync(target->packs_fd) < 0)
        rc = bh_target_fail(target, "sync the directory of packs", -errno);
    return rc;
}

static int take_first(void *first, const struct bh_index_key *key, const void *value G_GNUC_UNUSED,
                      size_t length G_GNUC_UNUSED)
{
    *(struct bh_index_key *)first = *key;
    return 1;
}

/* -ENOTEMPTY if a key of that kind has the family. It takes two seeks for each stripe group. */
static int check_keys(struct bh_target *target, enum bh_index_kind kind, uint64_t family)
{
    struct bh_index_key last = {kind, UINT32_MAX, UINT64_MAX, UINT64_MAX, UINT8_MAX};
    for (uint64_t group = 0; group <= UINT32_MAX;) {
        struct bh_index_key from = {kind, htobe32(group), htobe64(family), 0, 0};
        struct bh_index_key found = {0};
        int rc = bh_index_walk(target->index, from, last, take_first, &found);
        if (rc < 0 || found.kind != kind)
            return bh_target_index_result(target, rc);
        if (found.major == from.major)
            return -ENOTEMPTY;
        group = MAX(be32toh(found.group), group + 1);
    }
    return 0;
}

static int check_nothing_remains(struct bh_target *target, uint64_t family)
{
    g_autoptr(GPtrArray) names = g_ptr_array_new_with_free_func(g_free);
    g_autoptr(GArray) packs = g_array_new(false, false, sizeof(uint64_t));
    int rc = list_files(target, names);
    for (guint i = 0; rc == 0 && i < names->len; i++)
        rc = family_of(names->pdata[i]) == family ? -ENOTEMPTY : 0;
    if (rc == 0)
        rc = find_packs(target, family, packs);
    if (rc == 0)
        rc = packs->len ? -ENOTEMPTY : check_keys(target, BH_INDEX_SHARD, family);
    return rc < 0 ? rc : check_keys(target, BH_INDEX_MEMBER, family);
}

int bh_target_purge(struct bh_target *target, uint64_t family)
{
    if (target->failed)
        return -EIO;
    g_autoptr(GArray) packs = g_array_new(false, false, sizeof(uint64_t));
    int rc = find_packs(target, family, packs);
    if (rc == 0)
        rc = delete_some_chunks(target, family);
    if (rc != 0)
        return MIN(rc, 1);
    rc = remove_files(target, family, packs);
    if (rc == 0)
        rc = bh_target_save(target);
    if (rc < 0)
        return rc;
    /* Deleted entries have the units' checksums, and would stay in RocksDB's files for long. */
    bh_index_compact(target->index, bh_index_key(BH_INDEX_SHARD, family, 0),
                     bh_index_key(BH_INDEX_SHARD, family, UINT64_MAX));
    return check_nothing_remains(target, family);
}
