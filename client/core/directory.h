/* The cache of a directory's names, absent ones too. It exists only under a lease. */
#pragma once

#include "client/core/inode.h"

/* What a name leads to. An ino of 0 means that it is absent. */
struct bh_target {
    uint64_t ino;
    uint64_t cookie;
    uint32_t type;
};

struct bh_name {
    struct bh_inode *parent;
    struct bh_target target;
    GList order_link;
    uint64_t used_tick;
    uint64_t last_change; /* until that is committed, only this record knows the truth */
    uint64_t outer_until_ms;
    char text[];
};

struct bh_directory {
    GHashTable *names;
    GTree *by_cookie; /* the names that are present */
    /*
     * Hashes of present names that were trimmed; may be NULL. While they account for all that are
     * not cached, any other name is known to be absent, so filling a huge directory stays local.
     */
    GHashTable *trimmed;
    uint64_t outer_until_ms;
    uint64_t subdirectory_told_ms;
    uint64_t drop_ticket; /* of the job that is dropping its names from the outer cache, or 0 */
    uint64_t last_listed; /* of its subdirectories */
    uint32_t misses;
    uint32_t upgrades;
};

/* Makes the inode's directory cache if it has none. */
struct bh_directory *bh_directory_of(struct bh_inode *inode);
void bh_directory_clear(struct bh_inode *inode);

struct bh_name *bh_directory_find(struct bh_inode *inode, const char *text);
struct bh_name *bh_directory_set(struct bh_inode *inode, const char *text, struct bh_target target);
/* Returns false if the cache cannot tell. */
bool bh_directory_resolve(struct bh_inode *inode, const char *text, struct bh_target *target);
/* How many present names are not cached. */
uint64_t bh_directory_missing(const struct bh_inode *inode);
/* The first cached name from `cookie` on; its value is a bh_name. */
GTreeNode *bh_directory_from(const struct bh_inode *inode, uint64_t cookie);

/*
 * Lets the outer cache keep that `text` leads to `ino`, if the cache agrees. Returns for how long.
 */
uint32_t bh_directory_tell(struct bh_inode *inode, const char *text, uint64_t ino);
void bh_directory_told_until(struct bh_name *name, uint64_t until_ms);
uint64_t bh_directory_outer_until_ms(const struct bh_inode *inode);

/* Frees the name, or returns false and counts it as just used. */
bool bh_directory_trim(struct bh_name *name, uint64_t now_ms);

/* A name as the MDS stores it, for g_free; and the reverse, NULL unless it is a legal name. */
ProtobufCBinaryData bh_name_seal(struct bh_client *client, uint64_t parent, const char *text);
char *bh_name_unseal(struct bh_client *client, uint64_t parent, ProtobufCBinaryData sealed);
