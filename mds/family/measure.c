#include "mds/family/measure.h"

#include <sodium.h>
#include <sys/stat.h>

#define STEP_ENTRIES 512
#define STEP_INODES 4096 /* which are read in a row */
#define MAX_LEVELS 16384
#define BLOCK_INODES 512
#define MAX_BLOCKS (1U << 18)
#define IDLE_MS 30000
#define CROWDED_IDLE_MS 2000

struct tree {
    Bh__Tree sums; /* owns its name */
    uint32_t level;
    uint64_t cookie; /* of its next entry */
    uint64_t end_cookie;
};

struct block {
    uint64_t number;
    uint64_t bits[BLOCK_INODES / 64];
};

struct bh_walk {
    uint64_t id;
    uint64_t member;
    uint64_t ino;
    uint32_t depth;
    uint64_t stepped_ms;
    GArray *open; /* of trees, from the top down */
    GArray *done; /* those that are to be listed */
    uint64_t omitted;
    GHashTable *linked; /* blocks, with a bit for each file of several names that is counted */
    uint64_t next_ino;  /* unless 0, it needs no tree, and goes by the inodes' numbers */
};

struct step {
    struct bh_walk *walk;
    struct bh_volume *volume;
    int left;
};

static void clear_tree(void *tree)
{
    g_free(((struct tree *)tree)->sums.name.data);
}

static GArray *new_trees(void)
{
    GArray *trees = g_array_new(FALSE, FALSE, sizeof(struct tree));
    g_array_set_clear_func(trees, clear_tree);
    return trees;
}

static struct tree *innermost(const struct bh_walk *walk)
{
    return &g_array_index(walk->open, struct tree, walk->open->len - 1);
}

static void end_walk(struct bh_family *family, struct bh_walk *walk)
{
    g_queue_remove(&family->walks, walk);
    g_array_unref(walk->open);
    g_array_unref(walk->done);
    g_hash_table_unref(walk->linked);
    g_free(walk);
}

static uint64_t end_idle_walks(struct bh_family *family, uint64_t idle_ms)
{
    uint64_t next_ms = UINT64_MAX;
    for (GList *link = family->walks.head; link;) {
        struct bh_walk *walk = link->data;
        link = link->next;
        if (walk->stepped_ms + idle_ms <= family->now_ms)
            end_walk(family, walk);
        else
            next_ms = MIN(next_ms, walk->stepped_ms + idle_ms);
    }
    return next_ms;
}

uint64_t bh_measure_expire(struct bh_family *family)
{
    return end_idle_walks(family, IDLE_MS);
}

void bh_measure_unload(struct bh_family *family)
{
    while (family->walks.head)
        end_walk(family, family->walks.head->data);
}

static void count(Bh__Tree *sums, const struct bh_volume *volume, const Bh__Attr *attr)
{
    sums->directories += S_ISDIR(attr->mode);
    sums->files += !S_ISDIR(attr->mode);
    if (!S_ISREG(attr->mode))
        return;
    uint64_t units = (attr->allocated_bytes + volume->unit_payload - 1) / volume->unit_payload;
    /* A few sparse files can be larger than the API's numbers. */
    sums->logical_bytes = MIN(sums->logical_bytes + attr->size, INT64_MAX);
    sums->stored_bytes += units * BH_UNIT_BYTES;
}

static void enter(struct bh_walk *walk, const struct bh_volume *volume, const Bh__Attr *attr,
                  struct bh_slice name)
{
    struct tree tree = {.sums = BH__TREE__INIT, .level = walk->open->len};
    tree.sums.ino = attr->ino;
    tree.sums.parent = tree.level ? innermost(walk)->sums.ino : 0;
    if (tree.level <= walk->depth)
        tree.sums.name = (ProtobufCBinaryData){name.length, g_memdup2(name.data, name.length)};
    tree.end_cookie = S_ISDIR(attr->mode) && attr->entry_count ? attr->next_cookie : 0;
    count(&tree.sums, volume, attr);
    g_array_append_val(walk->open, tree);
}

struct bh_walk *bh_measure_find(struct bh_family *family, uint64_t id,
                                const struct bh_member *member, uint64_t ino, uint32_t depth)
{
    for (GList *link = family->walks.head; link; link = link->next) {
        struct bh_walk *walk = link->data;
        if (walk->id == id && walk->member == member->volume.id && walk->ino == ino &&
            walk->depth == depth)
            return walk;
    }
    return NULL;
}

struct bh_walk *bh_measure_start(struct bh_family *family, const struct bh_member *member,
                                 const Bh__Attr *top, uint32_t depth)
{
    if (family->walks.length == BH_FAMILY_MAX_WALKS)
        end_idle_walks(family, CROWDED_IDLE_MS);
    if (family->walks.length == BH_FAMILY_MAX_WALKS)
        return NULL;
    struct bh_walk *walk = g_new(struct bh_walk, 1);
    *walk =
        (struct bh_walk){.member = member->volume.id,
                         .ino = top->ino,
                         .depth = depth,
                         .stepped_ms = family->now_ms,
                         .open = new_trees(),
                         .done = new_trees(),
                         .linked = g_hash_table_new_full(g_int64_hash, g_int64_equal, g_free, NULL),
                         .next_ino = top->ino == BH_ROOT_INO && !depth ? BH_ROOT_INO + 1 : 0};
    randombytes_buf(&walk->id, sizeof walk->id);
    walk->id |= 1;
    enter(walk, &member->volume, top, (struct bh_slice){0});
    g_queue_push_tail(&family->walks, walk);
    return walk;
}

uint64_t bh_measure_id(const struct bh_walk *walk)
{
    return walk->id;
}

/* 1 the first time, then 0; or -E2BIG. */
static int meet(struct bh_walk *walk, uint64_t ino)
{
    struct block wanted = {.number = ino / BLOCK_INODES};
    struct block *block = g_hash_table_lookup(walk->linked, &wanted);
    if (!block && g_hash_table_size(walk->linked) == MAX_BLOCKS)
        return -E2BIG;
    if (!block) {
        block = g_memdup2(&wanted, sizeof wanted);
        g_hash_table_add(walk->linked, block);
    }
    uint64_t *word = &block->bits[ino % BLOCK_INODES / 64];
    uint64_t before = *word;
    *word |= 1ULL << ino % 64;
    return *word != before;
}

static int visit_entry(void *context, struct bh_slice name, const struct bh_entry *entry)
{
    struct step *step = context;
    struct bh_walk *walk = step->walk;
    innermost(walk)->cookie = entry->cookie + 1;
    step->left--;
    struct bh_inode inode;
    if (bh_volume_get_inode(step->volume, entry->ino, &inode))
        return bh_store_stop(step->volume->store, "an entry names no inode");
    if (S_ISDIR(inode.attr.mode)) {
        if (walk->open->len == MAX_LEVELS)
            return -E2BIG;
        enter(walk, step->volume, &inode.attr, name);
        return 1;
    }
    int first = inode.attr.nlink > 1 ? meet(walk, entry->ino) : 1;
    if (first > 0)
        count(&innermost(walk)->sums, step->volume, &inode.attr);
    return first < 0 ? first : step->left <= 0;
}

/* No directory comes before its parent, so the largest are a tree too. */
static int compare_trees(const void *a, const void *b)
{
    const struct tree *left = a;
    const struct tree *right = b;
    if (left->sums.stored_bytes != right->sums.stored_bytes)
        return left->sums.stored_bytes > right->sums.stored_bytes ? -1 : 1;
    return (left->level > right->level) - (left->level < right->level);
}

static void keep_largest(struct bh_walk *walk)
{
    g_array_sort(walk->done, compare_trees);
    guint kept = MIN(walk->done->len, BH_WALK_MAX_TREES);
    walk->omitted += walk->done->len - kept;
    g_array_set_size(walk->done, kept);
}

static void leave(struct bh_walk *walk)
{
    struct tree tree = *innermost(walk);
    innermost(walk)->sums.name.data = NULL;
    g_array_set_size(walk->open, tree.level);
    if (tree.level) {
        Bh__Tree *above = &innermost(walk)->sums;
        above->files += tree.sums.files;
        above->directories += tree.sums.directories;
        above->logical_bytes = MIN(above->logical_bytes + tree.sums.logical_bytes, INT64_MAX);
        above->stored_bytes += tree.sums.stored_bytes;
    }
    if (tree.level <= walk->depth)
        g_array_append_val(walk->done, tree);
    if (walk->done->len == 2 * BH_WALK_MAX_TREES)
        keep_largest(walk);
}

static int step_by_entries(struct bh_walk *walk, struct bh_volume *volume)
{
    struct step step = {.walk = walk, .volume = volume, .left = STEP_ENTRIES};
    for (; walk->open->len && step.left > 0; step.left--) {
        const struct tree *tree = innermost(walk);
        Bh__Attr directory = {.ino = tree->sums.ino,
                              .entry_count = tree->cookie < tree->end_cookie,
                              .next_cookie = tree->end_cookie};
        int stopped = bh_volume_list(volume, &directory, tree->cookie, visit_entry, &step);
        if (stopped < 0)
            return stopped;
        if (!stopped)
            leave(walk);
    }
    return walk->open->len > 0;
}

static int visit_inode(void *context, const Bh__Attr *attr)
{
    struct step *step = context;
    if (attr->nlink)
        count(&innermost(step->walk)->sums, step->volume, attr);
    step->walk->next_ino = attr->ino + 1;
    return --step->left == 0;
}

static int step_by_inodes(struct bh_walk *walk, struct bh_volume *volume)
{
    struct step step = {.walk = walk, .volume = volume, .left = STEP_INODES};
    int more = bh_volume_list_inodes(volume, walk->next_ino, visit_inode, &step);
    if (!more)
        leave(walk);
    return more;
}

static void describe(struct bh_arena *arena, struct bh_walk *walk, Bh__Measured *result)
{
    keep_largest(walk);
    result->omitted = walk->omitted;
    for (guint i = 0; i < walk->done->len; i++) {
        Bh__Tree tree = g_array_index(walk->done, struct tree, i).sums;
        if (tree.name.len)
            tree.name.data = bh_arena_copy(arena, tree.name.data, tree.name.len);
        BH_ARENA_APPEND(arena, result, trees, BH_ARENA_CLONE(arena, tree));
    }
}

int bh_measure_step(struct bh_family *family, struct bh_member *member, struct bh_walk *walk,
                    Bh__Measured *result, struct bh_error *error)
{
    walk->stepped_ms = family->now_ms;
    int more = (walk->next_ino ? step_by_inodes : step_by_entries)(walk, &member->volume);
    if (more > 0)
        return 1;
    if (more == -E2BIG)
        bh_error_set(error, "the tree is too deep, or has too many hard links, to be measured at "
                            "once: measure its parts, or the whole volume without --depth");
    if (!more)
        describe(&family->outbox.arena, walk, result);
    end_walk(family, walk);
    return more;
}
