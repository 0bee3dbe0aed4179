#include "client/core/walk.h"

#include "client/core/acquire.h"

#define AHEAD_DIRECTORIES 4
#define SEARCH_MAX_NAMES 64
#define PAGE_ENTRIES 512 /* what one reply holds; a longer directory is fetched as it is listed */

/* Asking must recall nobody's lease, and must not overtake changes that were made here. */
static bool is_worth_fetching(const struct bh_inode *inode)
{
    return bh_inode_allows(inode, BH_USE_READ) && !bh_inode_uncommitted(inode) &&
           !inode->listing_ahead && bh_directory_missing(inode) &&
           inode->attr.entry_count <= PAGE_ENTRIES;
}

void bh_walk_note(struct bh_inode *inode)
{
    struct bh_inode *parent = bh_inode_find(inode->client, inode->attr.parent);
    if (!parent || parent == inode || !parent->directory || bh_directory_missing(parent))
        return;
    uint64_t before = parent->directory->last_listed;
    parent->directory->last_listed = inode->ino;
    if (!before || before == inode->ino)
        return;

    GTreeNode *node = bh_directory_from(parent, inode->cookie_hint + 1);
    for (int names = 0, found = 0; node && names < SEARCH_MAX_NAMES && found < AHEAD_DIRECTORIES;
         names++, node = g_tree_node_next(node)) {
        const struct bh_name *name = g_tree_node_value(node);
        struct bh_inode *sibling =
            S_ISDIR(name->target.type) ? bh_inode_find(inode->client, name->target.ino) : NULL;
        found += sibling != NULL;
        if (sibling && is_worth_fetching(sibling))
            bh_fetch_entries_ahead(sibling);
    }
}
