/* Listing a directory. */
#include "client/lib/path.h"

#include <unistd.h>

#define BATCH_MAX_ENTRIES 4096

struct bulkhead_dir {
    struct bh_entry_head head;
    struct bulkhead_volume *volume;
    uint64_t ino;
    struct bh_listing *listing;
    uint64_t cookie;
};

static int find_directory(struct bh_actor *actor, const char *text, uint64_t *ino)
{
    BH_PATH(path);
    int rc = bh_path_find(actor, text, true, &path);
    if (rc < 0 || !S_ISDIR(path.attr.st_mode))
        return rc < 0 ? rc : -ENOTDIR;
    *ino = path.attr.st_ino;
    /* Entries come with their attributes, which takes the permission to search. */
    return bh_actor_may(actor, &path.attr, R_OK | X_OK);
}

int bulkhead_opendir(struct bulkhead_volume *volume, const char *path, struct bulkhead_dir **dir)
{
    BH_ENTRY;
    if (dir)
        *dir = NULL;
    int rc = bh_entry_check(&call, volume, BH_ENTRY_VOLUME);
    if (rc < 0)
        return rc;
    if (!path || !dir)
        return bh_entry_refuse("give a path, and a place for the handle");
    struct bh_actor actor = bh_actor_of(volume);
    uint64_t ino = 0;
    rc = -ESTALE;
    for (int i = 0; rc == -ESTALE && i < BH_PATH_ATTEMPTS; i++)
        rc = find_directory(&actor, path, &ino);
    if (rc < 0)
        return (int)bh_entry_result(rc, "list", path);

    *dir = g_new0(struct bulkhead_dir, 1);
    (*dir)->volume = volume;
    (*dir)->ino = ino;
    (*dir)->listing = bh_client_open_listing(volume->client, ino);
    bh_volume_add(volume, &volume->dirs, &(*dir)->head, BH_ENTRY_DIR);
    return 0;
}

struct batch {
    struct bulkhead_entry *entries;
    uint32_t capacity;
    uint32_t count;
    uint64_t cookie;
};

static bool take_entry(void *context, struct bh_listed *listed)
{
    struct batch *batch = context;
    if (batch->count == batch->capacity)
        return false;
    batch->cookie = listed->next_cookie;
    if (g_str_equal(listed->name, ".") || g_str_equal(listed->name, ".."))
        return true;
    struct bulkhead_entry *entry = &batch->entries[batch->count++];
    *entry = (struct bulkhead_entry){0};
    g_strlcpy(entry->name, listed->name, sizeof entry->name);
    return true;
}

static bool is_removed(struct bh_actor *actor, uint64_t ino)
{
    struct bh_stat stat;
    int rc = bh_client_getattr(actor->client, &actor->caller, ino, &stat);
    return rc == -ESTALE || (rc == 0 && !stat.attr.st_nlink);
}

/* By name, which may lead elsewhere since it was listed. If not, the cache answers. */
static int stat_entry(struct bh_actor *actor, uint64_t parent, const struct bulkhead_entry *entry,
                      struct bh_stat *stat)
{
    int rc = bh_client_lookup(actor->client, &actor->caller, parent, entry->name, stat);
    if (rc == 0)
        bh_client_forget(actor->client, stat->attr.st_ino, 1);
    return rc == -ESTALE && is_removed(actor, parent) ? -ENOENT : rc;
}

/* Leaves out the names that have been removed since they were listed. */
static int describe(struct bh_actor *actor, uint64_t parent, struct batch *batch)
{
    uint32_t kept = 0;
    for (uint32_t i = 0; i < batch->count; i++) {
        struct bh_stat stat;
        int rc = stat_entry(actor, parent, &batch->entries[i], &stat);
        if (rc == -ENOENT)
            continue;
        if (rc < 0)
            return rc;
        batch->entries[kept] = batch->entries[i];
        bh_attr_export(&stat.attr, &batch->entries[kept++].attr);
    }
    return (int)kept;
}

int bulkhead_readdir(struct bulkhead_dir *dir, struct bulkhead_entry *entries, uint32_t capacity)
{
    BH_ENTRY;
    int rc = bh_entry_check(&call, dir, BH_ENTRY_DIR);
    if (rc < 0)
        return rc;
    if (!entries || !capacity)
        return bh_entry_refuse("give room for at least one entry");
    struct bh_actor actor = bh_actor_of(dir->volume);
    while (rc == 0) {
        struct batch batch = {entries, MIN(capacity, BATCH_MAX_ENTRIES), 0, dir->cookie};
        rc = bh_client_list(actor.client, &actor.caller, dir->listing, dir->cookie, false,
                            take_entry, &batch);
        if (rc == -ESTALE || (rc == 0 && batch.cookie == dir->cookie))
            return 0;
        if (rc == 0)
            rc = describe(&actor, dir->ino, &batch);
        if (rc >= 0)
            dir->cookie = batch.cookie;
    }
    return (int)bh_entry_result(rc, "list the directory", NULL);
}

void bh_dir_free(struct bulkhead_dir *dir)
{
    bh_volume_remove(dir->volume, &dir->volume->dirs, &dir->head);
    bh_client_close_listing(dir->volume->client, dir->listing);
    g_free(dir);
}

int bulkhead_closedir(struct bulkhead_dir *dir)
{
    BH_ENTRY;
    int rc = bh_entry_check(&call, dir, BH_ENTRY_DIR);
    if (rc == 0)
        bh_dir_free(dir);
    return rc;
}
