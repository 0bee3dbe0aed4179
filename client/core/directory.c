#include "client/core/directory.h"

#include "client/core/past.h"

#include <sodium.h>
#include <string.h>

#define NAME_OVERHEAD_BYTES 112
#define DIRECTORY_BYTES 512
#define TRIMMED_NAME_BYTES 24

static size_t name_bytes(const struct bh_name *name)
{
    return sizeof *name + strlen(name->text) + NAME_OVERHEAD_BYTES;
}

static void free_name(void *pointer)
{
    struct bh_name *name = pointer;
    struct bh_cache *cache = &name->parent->client->cache;
    cache->bytes -= name_bytes(name);
    g_queue_unlink(&cache->name_order, &name->order_link);
    g_free(name);
}

static int compare_cookies(const void *left, const void *right)
{
    uint64_t a = *(const uint64_t *)left;
    uint64_t b = *(const uint64_t *)right;
    return (a > b) - (a < b);
}

struct bh_directory *bh_directory_of(struct bh_inode *inode)
{
    if (!inode->directory) {
        inode->directory = g_new0(struct bh_directory, 1);
        inode->directory->names = g_hash_table_new_full(g_str_hash, g_str_equal, NULL, free_name);
        inode->directory->by_cookie = g_tree_new(compare_cookies);
        inode->client->cache.bytes += DIRECTORY_BYTES;
    }
    return inode->directory;
}

/* A collision only makes the count fall short, which is safe. */
static void *hash_name(const char *text)
{
    static const uint8_t key[crypto_shorthash_KEYBYTES];
    void *hash;
    _Static_assert(sizeof hash == crypto_shorthash_BYTES, "a hash is kept in a pointer");
    crypto_shorthash((uint8_t *)&hash, (const uint8_t *)text, strlen(text), key);
    return hash;
}

static uint64_t trimmed_count(const struct bh_inode *inode)
{
    const struct bh_directory *directory = inode->directory;
    return directory && directory->trimmed ? g_hash_table_size(directory->trimmed) : 0;
}

static void note_trimmed(struct bh_inode *inode, const char *text)
{
    struct bh_cache *cache = &inode->client->cache;
    if (cache->trimmed_names * TRIMMED_NAME_BYTES > cache->limit_bytes / 2)
        return;
    if (!inode->directory->trimmed)
        inode->directory->trimmed = g_hash_table_new(NULL, NULL);
    cache->trimmed_names += g_hash_table_add(inode->directory->trimmed, hash_name(text));
}

void bh_directory_clear(struct bh_inode *inode)
{
    if (!inode->directory)
        return;
    inode->client->cache.trimmed_names -= trimmed_count(inode);
    if (inode->directory->trimmed)
        g_hash_table_unref(inode->directory->trimmed);
    g_tree_unref(inode->directory->by_cookie);
    g_hash_table_unref(inode->directory->names);
    g_free(inode->directory);
    inode->directory = NULL;
    inode->client->cache.bytes -= DIRECTORY_BYTES;
}

static void touch(struct bh_name *name)
{
    struct bh_cache *cache = &name->parent->client->cache;
    name->used_tick = ++cache->tick;
    g_queue_unlink(&cache->name_order, &name->order_link);
    g_queue_push_tail_link(&cache->name_order, &name->order_link);
}

struct bh_name *bh_directory_find(struct bh_inode *inode, const char *text)
{
    struct bh_name *name =
        inode->directory ? g_hash_table_lookup(inode->directory->names, text) : NULL;
    if (name)
        touch(name);
    return name;
}

static void unlist(struct bh_name *name)
{
    GTree *by_cookie = name->parent->directory->by_cookie;
    if (name->target.ino && g_tree_lookup(by_cookie, &name->target.cookie) == name)
        g_tree_remove(by_cookie, &name->target.cookie);
}

struct bh_name *bh_directory_set(struct bh_inode *inode, const char *text, struct bh_target target)
{
    struct bh_directory *directory = bh_directory_of(inode);
    struct bh_name *name = bh_directory_find(inode, text);
    if (name) {
        unlist(name);
    } else {
        struct bh_cache *cache = &inode->client->cache;
        if (directory->trimmed)
            cache->trimmed_names -= g_hash_table_remove(directory->trimmed, hash_name(text));
        size_t size = strlen(text) + 1;
        name = g_malloc0(sizeof *name + size);
        memcpy(name->text, text, size);
        name->parent = inode;
        name->order_link.data = name;
        name->used_tick = ++cache->tick;
        g_queue_push_tail_link(&cache->name_order, &name->order_link);
        g_hash_table_insert(directory->names, name->text, name);
        cache->bytes += name_bytes(name);
    }
    name->target = target;
    if (target.ino) {
        g_tree_replace(directory->by_cookie, &name->target.cookie, name);
        struct bh_inode *child = bh_inode_find(inode->client, target.ino);
        if (child) {
            child->parent_hint = inode->ino;
            child->cookie_hint = target.cookie;
        }
    }
    return name;
}

uint64_t bh_directory_missing(const struct bh_inode *inode)
{
    uint64_t cached = inode->directory ? (uint64_t)g_tree_nnodes(inode->directory->by_cookie) : 0;
    return inode->attr.entry_count - cached;
}

bool bh_directory_resolve(struct bh_inode *inode, const char *text, struct bh_target *target)
{
    const struct bh_name *name = bh_directory_find(inode, text);
    *target = name ? name->target : (struct bh_target){0};
    uint64_t missing = bh_directory_missing(inode);
    return name || !missing ||
           (missing == trimmed_count(inode) &&
            !g_hash_table_contains(inode->directory->trimmed, hash_name(text)));
}

GTreeNode *bh_directory_from(const struct bh_inode *inode, uint64_t cookie)
{
    return inode->directory ? g_tree_lower_bound(inode->directory->by_cookie, &cookie) : NULL;
}

void bh_directory_told_until(struct bh_name *name, uint64_t until_ms)
{
    struct bh_directory *directory = name->parent->directory;
    name->outer_until_ms = MAX(name->outer_until_ms, until_ms);
    directory->outer_until_ms = MAX(directory->outer_until_ms, until_ms);
    if (S_ISDIR(name->target.type))
        directory->subdirectory_told_ms = bh_now_ms();
}

uint32_t bh_directory_tell(struct bh_inode *inode, const char *text, uint64_t ino)
{
    uint32_t time_ms = bh_inode_outer_ms(inode);
    struct bh_target target;
    if (!time_ms || !bh_directory_resolve(inode, text, &target) || target.ino != ino)
        return 0;
    struct bh_name *name = bh_directory_find(inode, text);
    bh_directory_told_until(name ? name : bh_directory_set(inode, text, target),
                            bh_outer_deadline_ms(time_ms));
    return time_ms;
}

uint64_t bh_directory_outer_until_ms(const struct bh_inode *inode)
{
    return inode->directory ? inode->directory->outer_until_ms : 0;
}

bool bh_directory_trim(struct bh_name *name, uint64_t now_ms)
{
    struct bh_inode *inode = name->parent;
    if (name->outer_until_ms > now_ms || inode->busy ||
        name->last_change > inode->client->journal.committed_number) {
        touch(name);
        return false;
    }
    if (name->target.ino)
        note_trimmed(inode, name->text);
    unlist(name);
    g_hash_table_remove(inode->directory->names, name->text);
    return true;
}

ProtobufCBinaryData bh_name_seal(struct bh_client *client, uint64_t parent, const char *text)
{
    return bh_cipher_seal(client->cipher, BH_SEAL_NAME, bh_past_real(client, parent), text,
                          strlen(text));
}

char *bh_name_unseal(struct bh_client *client, uint64_t parent, ProtobufCBinaryData sealed)
{
    char *text = NULL;
    size_t length = 0;
    parent = bh_past_real(client, parent);
    if (bh_cipher_unseal(client->cipher, BH_SEAL_NAME, parent, sealed, &text, &length) == 0 &&
        length > 0 && length <= BH_NAME_MAX_BYTES && strcspn(text, "/") == length &&
        strcmp(text, ".") != 0 && strcmp(text, "..") != 0)
        return text;
    bh_log_error("a name in directory %" PRIu64 " is damaged", parent);
    g_free(text);
    return NULL;
}
