#include "client/core/outer.h"

#define DROPPER_THREADS 32
#define REDO_MAX_RANGES 64
#define HOLD_BACK_MS 50
/*
 * A subdirectory's name is only expired, not removed, which the reply to a lookup can undo if its
 * thread has not woken yet. This gives that thread time.
 */
#define SETTLE_MS 10

/*
 * Dropping waits for locked pages, so their reads must be answered meanwhile, and the pages that
 * those bring must be dropped in turn. After the first pass new reads are held back for a moment,
 * so that a busy reader cannot keep this going.
 */
struct bh_page_drop {
    struct bh_inode *inode;
    GArray *redo; /* of bh_page_range */
    bool holding_back;
};

static void run_page_drop(void *job, void *context)
{
    struct bh_page_drop *drop = job;
    struct bh_client *client = context;
    const struct bh_outer_cache *outer = &client->options.outer;
    BH_LOCKED(client);
    BH_HELD struct bh_inode *inode = drop->inode;

    while (drop->redo->len) {
        g_autoptr(GArray) ranges = drop->redo;
        drop->redo = g_array_new(false, false, sizeof(struct bh_page_range));
        bh_unlock(client);
        for (size_t i = 0; i < ranges->len; i++) {
            struct bh_page_range range = g_array_index(ranges, struct bh_page_range, i);
            outer->drop_pages(outer->context, inode->ino, range.offset, range.length);
        }
        bh_lock(client);
        drop->holding_back = true;
    }
    inode->paged = false;
    inode->page_drop = NULL;
    g_array_unref(drop->redo);
    g_free(drop);
    bh_wake_keeper(client);
    bh_wake_all(client);
}

static void redo_all(struct bh_page_drop *drop)
{
    g_array_set_size(drop->redo, 0);
    g_array_append_vals(drop->redo, &(struct bh_page_range){0}, 1);
}

void bh_outer_drop_pages(struct bh_inode *inode)
{
    if (inode->page_drop)
        return;
    struct bh_page_drop *drop = g_new0(struct bh_page_drop, 1);
    drop->inode = bh_inode_ref(inode);
    drop->redo = g_array_new(false, false, sizeof(struct bh_page_range));
    redo_all(drop);
    inode->page_drop = drop;
    g_thread_pool_push(inode->client->page_droppers, drop, NULL);
    bh_wake_all(inode->client);
}

bool bh_outer_admit(struct bh_inode *inode, const struct bh_page_range *pages, uint64_t waited_ms)
{
    struct bh_page_drop *drop = inode->page_drop;
    if (drop->holding_back && waited_ms < HOLD_BACK_MS)
        return false;
    if (drop->redo->len == REDO_MAX_RANGES)
        redo_all(drop);
    else
        g_array_append_vals(drop->redo, pages, 1);
    return true;
}

struct name_drop {
    uint64_t parent;
    uint64_t ticket;
    uint64_t start_ms;
    uint64_t until_ms; /* after which they have timed out anyway */
    GArray *entries;
};

static void run_name_drop(void *job, void *context)
{
    g_autofree struct name_drop *drop = job;
    g_autoptr(GArray) entries = drop->entries;
    struct bh_client *client = context;
    const struct bh_outer_cache *outer = &client->options.outer;

    uint64_t now_ms = bh_now_ms();
    if (drop->start_ms > now_ms)
        g_usleep((drop->start_ms - now_ms) * 1000);
    bool all = true;
    for (size_t i = 0; i < entries->len && bh_now_ms() < drop->until_ms; i++) {
        const struct bh_entry *entry = &g_array_index(entries, struct bh_entry, i);
        all &= outer->drop_name(outer->context, drop->parent, entry->text,
                                S_ISDIR(entry->target.type));
    }

    BH_LOCKED(client);
    struct bh_inode *inode = bh_inode_find(client, drop->parent);
    if (all && drop->ticket && inode && inode->directory &&
        inode->directory->drop_ticket == drop->ticket) {
        inode->directory->outer_until_ms = 0;
        bh_wake_keeper(client);
    }
}

static struct name_drop *new_name_drop(const struct bh_inode *parent, uint64_t until_ms)
{
    struct name_drop *drop = g_new0(struct name_drop, 1);
    drop->parent = parent->ino;
    drop->until_ms = until_ms;
    drop->entries = bh_entries_new();
    return drop;
}

static void add_name(struct name_drop *drop, const char *text, uint32_t type)
{
    struct bh_entry entry = {.target.type = type, .text = g_strdup(text)};
    g_array_append_val(drop->entries, entry);
}

void bh_outer_drop_names(struct bh_inode *inode)
{
    struct bh_directory *directory = inode->directory;
    if (directory->drop_ticket)
        return;
    struct name_drop *drop = new_name_drop(inode, directory->outer_until_ms);
    drop->ticket = directory->drop_ticket = ++inode->client->cache.tick;
    drop->start_ms = directory->subdirectory_told_ms + SETTLE_MS;

    uint64_t now_ms = bh_now_ms();
    GHashTableIter names;
    void *value;
    g_hash_table_iter_init(&names, directory->names);
    while (g_hash_table_iter_next(&names, NULL, &value)) {
        const struct bh_name *name = value;
        if (name->outer_until_ms > now_ms)
            add_name(drop, name->text, name->target.type);
    }
    g_thread_pool_push(inode->client->name_droppers, drop, NULL);
}

void bh_outer_drop_name(struct bh_inode *parent, const char *text, uint32_t type)
{
    struct name_drop *drop = new_name_drop(parent, UINT64_MAX);
    add_name(drop, text, type);
    g_thread_pool_push(parent->client->name_droppers, drop, NULL);
}

void bh_outer_init(struct bh_client *client)
{
    client->page_droppers = g_thread_pool_new(run_page_drop, client, DROPPER_THREADS, false, NULL);
    client->name_droppers = g_thread_pool_new(run_name_drop, client, DROPPER_THREADS, false, NULL);
}

void bh_outer_stop(struct bh_client *client)
{
    g_thread_pool_free(client->page_droppers, false, true);
    g_thread_pool_free(client->name_droppers, false, true);
}
