/* Inodes and names. */
#include "mds/upkeep/check.h"

#include <endian.h>
#include <inttypes.h>
#include <sys/stat.h>

#define NAME_OFFSET (1 + sizeof(uint64_t)) /* in a key */
#define INODE_FLAW(flaw, what) bh_check_flaw(check, (flaw), "inode %" PRIu64 " " what, ino)

enum reach {
    UNKNOWN,
    ON_THE_WAY,
    REACHABLE,
    UNREACHABLE,
};

struct node {
    uint64_t ino;
    size_t name_place; /* in the image; 0 for none */
    uint32_t names;
    enum reach reach;
};

static int compare_node(const void *ino, const void *node)
{
    uint64_t left = *(const uint64_t *)ino;
    uint64_t right = ((const struct node *)node)->ino;
    return (left > right) - (left < right);
}

static struct node *find_node(const struct bh_check *check, uint64_t ino)
{
    const GArray *nodes = check->inodes;
    return nodes->len ? bsearch(&ino, nodes->data, nodes->len, sizeof(struct node), compare_node)
                      : NULL;
}

bool bh_check_inode(const struct bh_check *check, uint64_t ino, struct bh_inode_record *record)
{
    struct bh_image_pair pair;
    return bh_check_find(check, BH_KEY(BH_TAG_INODE, ino), &pair) &&
           bh_image_record(&pair, record, sizeof *record);
}

static struct bh_slice name_of(const struct bh_image_pair *pair)
{
    return (struct bh_slice){(const char *)pair->key.data + NAME_OFFSET,
                             pair->key.length - NAME_OFFSET};
}

bool bh_check_name(const struct bh_check *check, uint64_t ino, uint64_t *directory,
                   struct bh_slice *name)
{
    const struct node *node = find_node(check, ino);
    struct bh_image_pair pair;
    if (!node || !node->name_place || !bh_image_at(check->tree.image, node->name_place, &pair))
        return false;
    *directory = bh_image_number(&pair, 0);
    *name = name_of(&pair);
    return true;
}

static void list_inodes(struct bh_check *check)
{
    g_clear_pointer(&check->inodes, g_array_unref);
    check->inodes = g_array_new(FALSE, FALSE, sizeof(struct node));
    struct bh_image_pair pair;
    for (BH_CHECK_EACH(check, BH_BARE_KEY(BH_TAG_INODE), pair)) {
        struct node node = {.ino = bh_image_number(&pair, 0)};
        if (pair.key.length == NAME_OFFSET && pair.value.length == sizeof(struct bh_inode_record))
            g_array_append_val(check->inodes, node);
    }
}

#define ENTRY_FLAW(flaw, what)                                                                     \
    bh_check_flaw(check, (flaw), "the entry for inode %" PRIu64 " in directory %" PRIu64 " " what, \
                  ino, directory)

static bool has_its_cookie(const struct bh_check *check, const struct bh_image_pair *pair,
                           const struct bh_entry_record *entry)
{
    struct bh_slice name = name_of(pair);
    struct bh_image_pair twin;
    return bh_check_find(check,
                         BH_KEY(BH_TAG_COOKIE, bh_image_number(pair, 0), le64toh(entry->cookie)),
                         &twin) &&
           twin.value.length == sizeof *entry + name.length &&
           memcmp(twin.value.data, entry, sizeof *entry) == 0 &&
           memcmp((const char *)twin.value.data + sizeof *entry, name.data, name.length) == 0;
}

static void check_entry(struct bh_check *check, const struct bh_image_pair *pair,
                        const struct bh_entry_record *entry)
{
    uint64_t directory = bh_image_number(pair, 0);
    uint64_t ino = le64toh(entry->ino);
    uint64_t cookie = le64toh(entry->cookie);
    struct bh_inode_record inode;
    if (!bh_check_inode(check, directory, &inode) || !S_ISDIR(le32toh(inode.mode)) || !inode.nlink)
        ENTRY_FLAW(BH_FLAW_ENTRY, "is in no live directory");
    else if (cookie < BH_FIRST_COOKIE || cookie >= le64toh(inode.next_cookie))
        ENTRY_FLAW(BH_FLAW_COOKIE, "has a cookie that was never given out");
    if (!has_its_cookie(check, pair, entry))
        ENTRY_FLAW(BH_FLAW_COOKIE, "is not in the listing");

    struct node *node = find_node(check, ino);
    if (!node || !bh_check_inode(check, ino, &inode)) {
        ENTRY_FLAW(BH_FLAW_ENTRY, "leads to no inode");
        return;
    }
    node->names++;
    node->name_place = pair->place;
    if ((le32toh(inode.mode) & S_IFMT) != le32toh(entry->type))
        ENTRY_FLAW(BH_FLAW_ENTRY, "has the wrong type");
    if (S_ISDIR(le32toh(inode.mode)) && le64toh(inode.parent) != directory)
        ENTRY_FLAW(BH_FLAW_PARENT, "leads to a directory with another parent");
}

static void check_cookie(struct bh_check *check, const struct bh_image_pair *pair)
{
    struct bh_entry_record entry;
    if (pair->value.length <= sizeof entry ||
        pair->value.length > sizeof entry + BH_STORED_NAME_MAX_BYTES)
        return;
    memcpy(&entry, pair->value.data, sizeof entry);
    uint64_t directory = bh_image_number(pair, 0);
    uint64_t ino = le64toh(entry.ino);
    ProtobufCBinaryData name = {pair->value.length - sizeof entry,
                                (uint8_t *)pair->value.data + sizeof entry};
    struct bh_key key;
    struct bh_image_pair twin;
    if (le64toh(entry.cookie) != bh_image_number(pair, 1) ||
        !bh_check_find(check, bh_key_name(&key, directory, name), &twin) ||
        twin.value.length != sizeof entry || memcmp(twin.value.data, &entry, sizeof entry) != 0)
        ENTRY_FLAW(BH_FLAW_COOKIE, "is only in the listing");
}

static void check_entries(struct bh_check *check)
{
    struct bh_image_pair pair;
    for (BH_CHECK_EACH(check, BH_BARE_KEY(BH_TAG_NAME), pair)) {
        struct bh_entry_record entry;
        if (pair.key.length > NAME_OFFSET && bh_image_record(&pair, &entry, sizeof entry))
            check_entry(check, &pair, &entry);
    }
    for (BH_CHECK_EACH(check, BH_BARE_KEY(BH_TAG_COOKIE), pair))
        check_cookie(check, &pair);
}

static void check_directory(struct bh_check *check, const struct node *node,
                            const struct bh_inode_record *inode)
{
    uint64_t ino = node->ino;
    uint64_t entries = 0;
    uint32_t links = 2;
    struct bh_slice prefix = BH_KEY(BH_TAG_NAME, ino);
    struct bh_image_pair pair;
    for (BH_CHECK_EACH(check, prefix, pair)) {
        struct bh_entry_record entry;
        entries++;
        links += bh_image_record(&pair, &entry, sizeof entry) && S_ISDIR(le32toh(entry.type));
    }
    if (entries != le64toh(inode->entry_count))
        INODE_FLAW(BH_FLAW_ENTRY, "miscounts its entries");
    uint32_t names = node->names + (ino == BH_ROOT_INO);
    if (names > 1 || le32toh(inode->nlink) != (names ? links : 0))
        INODE_FLAW(BH_FLAW_LINK_COUNT, "is a directory with a wrong count of links or names");
}

static void check_allocation(struct bh_check *check, uint64_t ino,
                             const struct bh_inode_record *inode)
{
    uint64_t bytes = 0;
    uint64_t count = 0;
    struct bh_slice prefix = BH_KEY(BH_TAG_EXTENT, ino);
    struct bh_image_pair pair;
    for (BH_CHECK_EACH(check, prefix, pair)) {
        struct bh_extent_record extent;
        bytes += bh_image_record(&pair, &extent, sizeof extent) ? le32toh(extent.length) : 0;
        count++;
    }
    if (count != le64toh(inode->extent_count))
        INODE_FLAW(BH_FLAW_EXTENT, "miscounts its extents");
    if (bytes != le64toh(inode->allocated_bytes) || le64toh(inode->size) > BH_FILE_MAX_BYTES)
        INODE_FLAW(BH_FLAW_EXTENT, "has sizes that its extents do not bear out");
}

static void check_inode(struct bh_check *check, const struct node *node)
{
    uint64_t ino = node->ino;
    struct bh_inode_record inode;
    bh_assert(bh_check_inode(check, ino, &inode));
    uint32_t mode = le32toh(inode.mode);
    bool typed = S_ISREG(mode) || S_ISDIR(mode) || S_ISLNK(mode) || S_ISFIFO(mode) ||
                 S_ISSOCK(mode) || S_ISCHR(mode) || S_ISBLK(mode);
    if (!typed || !ino || ino >= check->family.next_ino)
        INODE_FLAW(BH_FLAW_RECORD, "has an impossible type or number");
    if (S_ISLNK(mode) && !bh_check_has(check, BH_KEY(BH_TAG_TARGET, ino)))
        INODE_FLAW(BH_FLAW_RECORD, "has lost its link target");
    if (le32toh(inode.flags) & BH_INODE_HAS_XATTRS &&
        !bh_check_has(check, BH_KEY(BH_TAG_XATTRS, ino)))
        INODE_FLAW(BH_FLAW_RECORD, "has lost its xattrs");
    if (le32toh(inode.flags) & BH_INODE_SEALED &&
        !(S_ISREG(mode) && le32toh(inode.flags) & BH_INODE_HAS_XATTRS))
        INODE_FLAW(BH_FLAW_RECORD, "is sealed, and is no file or has lost its hash");
    if (S_ISDIR(mode))
        check_directory(check, node, &inode);
    else if (le32toh(inode.nlink) != node->names)
        bh_check_flaw(check, BH_FLAW_LINK_COUNT,
                      "inode %" PRIu64 " counts %u links, and has %u names", ino,
                      le32toh(inode.nlink), node->names);
    bool listed = bh_check_has(check, BH_KEY(BH_TAG_ORPHAN, ino));
    if (listed && inode.nlink)
        INODE_FLAW(BH_FLAW_ORPHAN, "has links, and is listed as an orphan");
    if (!listed && !inode.nlink)
        INODE_FLAW(BH_FLAW_ORPHAN, "has no links, and is not listed as an orphan");
    check_allocation(check, ino, &inode);
}

static void check_blobs(struct bh_check *check, enum bh_tag tag)
{
    struct bh_image_pair pair;
    for (BH_CHECK_EACH(check, BH_BARE_KEY(tag), pair)) {
        uint64_t ino = bh_image_number(&pair, 0);
        struct bh_inode_record inode;
        if (!bh_check_inode(check, ino, &inode) ||
            !(tag == BH_TAG_TARGET ? S_ISLNK(le32toh(inode.mode))
                                   : le32toh(inode.flags) & BH_INODE_HAS_XATTRS))
            INODE_FLAW(BH_FLAW_RECORD, "has a stray link target or stray xattrs");
    }
}

static struct node *directory_of(const struct bh_check *check, const struct node *node)
{
    uint64_t directory;
    return bh_check_name(check, node->ino, &directory, &(struct bh_slice){0})
               ? find_node(check, directory)
               : NULL;
}

static void check_reach(struct bh_check *check, struct node *start)
{
    struct node *node = start;
    for (; node && node->reach == UNKNOWN; node = directory_of(check, node))
        node->reach = ON_THE_WAY;
    enum reach reach = node && node->reach == REACHABLE ? REACHABLE : UNREACHABLE;
    for (node = start; node && node->reach == ON_THE_WAY; node = directory_of(check, node)) {
        uint64_t ino = node->ino;
        node->reach = reach;
        if (reach == UNREACHABLE && !bh_check_has(check, BH_KEY(BH_TAG_ORPHAN, ino)))
            INODE_FLAW(BH_FLAW_UNREACHABLE, "cannot be reached from the root");
    }
}

void bh_check_tree(struct bh_check *check)
{
    list_inodes(check);
    check_entries(check);
    struct bh_inode_record root;
    if (!bh_check_inode(check, BH_ROOT_INO, &root) || !S_ISDIR(le32toh(root.mode)) ||
        le64toh(root.parent) != BH_ROOT_INO)
        bh_check_flaw(check, BH_FLAW_PARENT, "the root is missing, or is not its own parent");
    struct node *top = find_node(check, BH_ROOT_INO);
    if (top)
        top->reach = REACHABLE;
    for (guint i = 0; i < check->inodes->len; i++) {
        check_inode(check, &g_array_index(check->inodes, struct node, i));
        check_reach(check, &g_array_index(check->inodes, struct node, i));
    }
    check_blobs(check, BH_TAG_TARGET);
    check_blobs(check, BH_TAG_XATTRS);
}
