#include "client/core/outer_names.h"

#define DROPPER_THREADS 32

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
    /* A subdirectory's name is only expired, which a reply that is still on its way would undo. */
    drop->start_ms = directory->subdirectory_told_ms + BH_OUTER_SLACK_MS;

    uint64_t now_ms = bh_now_ms();
    GHashTableIter names;
    void *value;
    g_hash_table_iter_init(&names, directory->names);
    while (g_hash_table_iter_next(&names, NULL, &value)) {
        const struct bh_name *name = value;
        if (name->outer_until_ms > now_ms)
            add_name(drop, name->text, name->target.type);
    }
    bh_workers_push(inode->client->name_droppers, drop);
}

void bh_outer_drop_name(struct bh_inode *parent, const char *text, uint32_t type)
{
    struct name_drop *drop = new_name_drop(parent, UINT64_MAX);
    add_name(drop, text, type);
    bh_workers_push(parent->client->name_droppers, drop);
}

int bh_outer_names_init(struct bh_client *client)
{
    client->name_droppers = bh_workers_new("name-dropper", DROPPER_THREADS, run_name_drop, client);
    return bh_workers_start(client->name_droppers);
}

void bh_outer_names_stop(struct bh_client *client)
{
    bh_workers_free(client->name_droppers);
}
