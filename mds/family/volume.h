/* One volume's inodes and entries, in its database. Any call that reads may give -EIO. */
#pragma once

#include "mds/family/records.h"
#include "mds/family/root.h"

/* How the units that extents span in a chunk have changed. */
struct bh_recount {
    uint64_t chunk;
    uint64_t before;
    uint64_t after;
};

/* A short extent that was written below its file's size. */
struct bh_overwrite {
    uint64_t ino;
    uint64_t offset;
};

struct bh_volume {
    struct bh_store *store;
    uint64_t id;
    uint32_t unit_payload;
    struct bh_volume_record usage;
    struct bh_volume_record saved_usage;
    uint64_t copied_extents; /* that copies have read or replaced since it was loaded */
    /* Of the change under way, for whoever ends it. */
    GArray *recounts; /* in order; a chunk may have several */
    GArray *overwrites;
    GArray *new_orphans;
};

struct bh_inode {
    Bh__Attr attr;
    bool has_xattrs;
};

struct bh_entry {
    uint64_t ino;
    uint64_t cookie;
    uint32_t type;
};

void bh_volume_init(struct bh_volume *volume, struct bh_store *store, uint64_t id,
                    Bh__Cipher cipher);
void bh_volume_destroy(struct bh_volume *volume);

/* Starts a change that makes the root. */
void bh_volume_format(struct bh_volume *volume, struct bh_root wish, struct timespec now);
/* -EPROTONOSUPPORT for a newer format. */
int bh_volume_load(struct bh_volume *volume);

/* As the store's, with the usage counters. Both empty the lists above. */
void bh_volume_commit(struct bh_volume *volume);
void bh_volume_rollback(struct bh_volume *volume);

/* -ESTALE if there is none. */
int bh_volume_get_inode(struct bh_volume *volume, uint64_t ino, struct bh_inode *inode);
void bh_volume_put_inode(struct bh_volume *volume, const struct bh_inode *inode);
/* Leaves its extents. */
void bh_volume_delete_inode(struct bh_volume *volume, const struct bh_inode *inode);

/* As bh_store_visit. */
typedef int bh_inode_visit(void *context, const Bh__Attr *attr);

/* Visits the inodes from `first` on, orphans too. Returns as bh_store_scan does. */
int bh_volume_list_inodes(struct bh_volume *volume, uint64_t first, bh_inode_visit *visit,
                          void *context);

/* The BH_TAG_TARGET or BH_TAG_XATTRS of an inode that has one. */
int bh_volume_get_blob(struct bh_volume *volume, enum bh_tag tag, uint64_t ino, GBytes **blob);

/* -ENOENT if there is none. */
int bh_volume_get_entry(struct bh_volume *volume, uint64_t directory, ProtobufCBinaryData name,
                        struct bh_entry *entry);
void bh_volume_put_entry(struct bh_volume *volume, uint64_t directory, ProtobufCBinaryData name,
                         const struct bh_entry *entry);
void bh_volume_delete_entry(struct bh_volume *volume, uint64_t directory, ProtobufCBinaryData name,
                            uint64_t cookie);

/* As bh_store_visit. */
typedef int bh_entry_visit(void *context, struct bh_slice name, const struct bh_entry *entry);

/* Visits the entries from `cookie` on. Returns as bh_store_scan does. */
int bh_volume_list(struct bh_volume *volume, const Bh__Attr *directory, uint64_t cookie,
                   bh_entry_visit *visit, void *context);
