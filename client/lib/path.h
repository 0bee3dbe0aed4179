/* From a path to an inode, or to the place where it would be. */
#pragma once

#include "client/lib/volume.h"

/* Another host may remove a directory during a walk. The call then starts again, this often. */
#define BH_PATH_ATTEMPTS 100

struct bh_path {
    GArray *above; /* of struct stat: the directories from the root down to the parent */
    char name[BH_NAME_MAX_BYTES + 1]; /* empty for the root, and after "." or ".." */
    bool exists;
    bool wants_directory; /* it ended in a slash */
    struct stat attr;     /* if it exists */
};

/*
 * Succeeds if only the last name is missing. `follow`: a symbolic link there is followed. Checks
 * the permission to search each directory. `path` starts zeroed, and needs clearing in any case.
 */
int bh_path_walk(struct bh_actor *actor, const char *text, bool follow, struct bh_path *path);
/* The same, for something that must exist. */
int bh_path_find(struct bh_actor *actor, const char *text, bool follow, struct bh_path *path);
void bh_path_clear(struct bh_path *path);

#define BH_PATH(name) __attribute__((cleanup(bh_path_clear))) struct bh_path name = {0}

/* Only if it has a name. */
const struct stat *bh_path_parent(const struct bh_path *path);
bool bh_path_is_under(const struct bh_path *path, uint64_t ino);

/* Whether the user may add or remove the name. */
int bh_path_may_change(struct bh_actor *actor, const struct bh_path *path);
/* Makes what the path lacks, if the user may. */
int bh_path_create(struct bh_actor *actor, const struct bh_path *path, struct bh_new_inode wanted,
                   uint64_t *ino);
