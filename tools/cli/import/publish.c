/* Giving staged copies their names, with one commit for many. */
#include "common/clock.h"
#include "tools/cli/import/import.h"

#include <fcntl.h>
#include <stdio.h>

#define BATCH_FILES 1024
#define BATCH_MS 1000

int bh_import_staged_fd(const struct bh_import_item *item)
{
    return item->in_parts ? item->directory->pass->parts_fd : item->directory->fd;
}

void bh_import_unstage(const struct bh_import_item *item)
{
    unlinkat(bh_import_staged_fd(item), item->staged, 0);
}

static int give_name(const struct bh_import_item *item)
{
    int from = bh_import_staged_fd(item);
    int to = item->directory->fd;
    const char *name = bh_import_item_target(item);
    int rc;
    if (item->in_parts)
        rc =
            (item->replaces ? unlinkat(to, name, 0) : 0) ?: linkat(from, item->staged, to, name, 0);
    else
        rc = renameat2(from, item->staged, to, name, item->replaces ? 0 : RENAME_NOREPLACE);
    return rc < 0 ? bh_import_fail_writing(item->directory, item->name, -errno,
                                           "cannot give its copy its name")
                  : 0;
}

static void publish_item(struct bh_import_item *item, bool committed)
{
    int rc = committed ? 0 : -EINTR;
    if (rc == 0 && item->directory->pass->import->verify && S_ISREG(item->source.st_mode))
        rc = bh_import_file_verify(item);
    if (rc == 0)
        rc = give_name(item);
    bool worth_keeping =
        bh_import_name_kind(item->staged) == BH_IMPORT_NAME_PART && rc != -ECANCELED;
    if (rc < 0 && !worth_keeping)
        bh_import_unstage(item);
    bh_import_item_end(item, rc < 0 ? BH_IMPORT_FAILED : BH_IMPORT_COPIED);
}

void bh_import_publish(struct bh_import_pass *pass, bool even_if_recent)
{
    g_autoptr(GPtrArray) batch = NULL;
    g_mutex_lock(&pass->lock_of_pending);
    if (pass->pending && (even_if_recent || pass->pending->len >= BATCH_FILES ||
                          bh_now_ms() >= pass->pending_since_ms + BATCH_MS))
        batch = g_steal_pointer(&pass->pending);
    g_mutex_unlock(&pass->lock_of_pending);
    if (!batch)
        return;
    bool committed = bh_import_commit(pass);
    for (size_t i = 0; i < batch->len; i++)
        publish_item(batch->pdata[i], committed);
}

void bh_import_publish_later(struct bh_import_item *item)
{
    struct bh_import_pass *pass = item->directory->pass;
    /* A large file pays for a commit, and a batch of them would be verified one by one. */
    if ((uint64_t)item->source.st_size >= BH_IMPORT_LARGE_BYTES) {
        publish_item(item, bh_import_commit(pass));
        return;
    }
    g_mutex_lock(&pass->lock_of_pending);
    if (!pass->pending) {
        pass->pending = g_ptr_array_new();
        pass->pending_since_ms = bh_now_ms();
    }
    g_ptr_array_add(pass->pending, item);
    g_mutex_unlock(&pass->lock_of_pending);
    bh_import_publish(pass, false);
}
