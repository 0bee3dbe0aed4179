/* One change to the volume, and its effect on the cache. */
#pragma once

#include "client/core/directory.h"

struct bh_change {
    Bh__Op op; /* owns its byte fields, and a COPY's extent */
    Bh__Attr attr;
    char *name;
    char *new_name;
    struct bh_extent extent; /* WRITE; holds a reference to its chunk */
    uint64_t evictions;      /* the session's count when this was begun */
    uint32_t old_mode;       /* SETATTR: the mode that the new one was made from, or 0 */
    GList link;
    uint64_t number; /* in the journal */
    uint64_t logged_ms;
};

struct bh_change *bh_change_new(struct bh_client *client, Bh__Op__Kind kind);
void bh_change_free(struct bh_change *change);

void bh_change_set_name(struct bh_client *client, struct bh_change *change, uint64_t parent,
                        const char *name);
void bh_change_stamp(struct bh_change *change);

/* What the MDS would say, from a cache that has all the inodes; -ERESTART if it cannot tell. */
int bh_change_check(struct bh_client *client, const struct bh_change *change);
/* Updates whichever of its inodes are under a lease. */
void bh_change_apply(struct bh_client *client, const struct bh_change *change);
