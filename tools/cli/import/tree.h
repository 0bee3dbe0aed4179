/*
 * A walk through a directory tree, in the order of its listings. It follows no link, and its memory
 * grows only with the depth. One thread uses it.
 */
#pragma once

#include <stdbool.h>
#include <sys/stat.h>

#define BH_TREE_MAX_DEPTH 1000

enum bh_tree_event {
    BH_TREE_ENTER, /* a directory; the first is the top */
    BH_TREE_LEAVE, /* with its attributes as they are now */
    BH_TREE_FILE,  /* anything else */
    BH_TREE_ERROR, /* the entry cannot be read, or the rest of a directory */
    BH_TREE_END,
};

/* Good until the next call. */
struct bh_tree_entry {
    int fd;           /* of the directory that is entered or left, else of the one it is in */
    const char *name; /* NULL for the top, for leaving, and for the rest of a directory */
    const char *path; /* starts with the top's */
    struct stat status;
    int error;
};

struct bh_tree;

/* `fd` is the top, and stays the caller's. */
struct bh_tree *bh_tree_new(int fd, const char *path);
void bh_tree_free(struct bh_tree *tree);

enum bh_tree_event bh_tree_next(struct bh_tree *tree, struct bh_tree_entry *entry);
/* Goes on after the directory that was just entered, with no event for leaving it. */
void bh_tree_skip(struct bh_tree *tree);

static inline bool bh_same_time(struct timespec a, struct timespec b)
{
    return a.tv_sec == b.tv_sec && a.tv_nsec == b.tv_nsec;
}

static inline bool bh_same_inode(const struct stat *a, const struct stat *b)
{
    return a->st_dev == b->st_dev && a->st_ino == b->st_ino;
}
