/* Builds a Bh__View in the outbox's arena, within its bounds. Any call may give -EIO. */
#pragma once

#include "mds/family/extents.h"
#include "mds/family/state.h"

#define BH_VIEW_ENTRIES 512
#define BH_VIEW_EXTENTS 1024
#define BH_VIEW_BYTES (1U << 20)
/* The most extents that come with a file that was asked for by name, and with any other. */
#define BH_VIEW_NAMED_INLINE_EXTENTS 64
#define BH_VIEW_OTHER_INLINE_EXTENTS 4

struct bh_view {
    struct bh_family *family;
    struct bh_member *member;
    Bh__View *message;
    size_t bytes; /* at least its packed size */
    GHashTable *chunks;
};

/* Becomes reply->view. */
struct bh_view bh_view_start(struct bh_family *family, struct bh_member *member, Bh__Reply *reply);
void bh_view_clear(struct bh_view *view);
#define BH_AUTO_VIEW __attribute__((cleanup(bh_view_clear))) struct bh_view

/* Whether any inode would still fit. A grant must not be made unless it can be told. */
bool bh_view_has_room(const struct bh_view *view);

int bh_view_add_inode(struct bh_view *view, const struct bh_inode *inode, struct bh_grant grant,
                      int inline_extents);
void bh_view_add_entry(struct bh_view *view, struct bh_slice name, const struct bh_entry *entry);
/* A page of extents, and its `end`. */
int bh_view_add_extents(struct bh_view *view, const Bh__Attr *attr, uint64_t offset);
