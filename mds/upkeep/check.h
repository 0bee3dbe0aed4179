/* Whether the records in a family's image agree with each other. Any image is safe to check. */
#pragma once

#include "common/credential.h"
#include "common/stripe.h"
#include "mds/family/extents.h"
#include "mds/upkeep/image.h"

enum bh_flaw {
    BH_FLAW_RECORD, /* malformed, unknown or missing */
    BH_FLAW_ENTRY,
    BH_FLAW_COOKIE,
    BH_FLAW_LINK_COUNT,
    BH_FLAW_PARENT,
    BH_FLAW_UNREACHABLE,
    BH_FLAW_ORPHAN,
    BH_FLAW_EXTENT,
    BH_FLAW_REFERENCE,
    BH_FLAW_UNITS,
    BH_FLAW_GEOMETRY,
    BH_FLAW_USAGE,
    BH_FLAW_MEMBER,
    BH_FLAW_SHARE,
};

const char *bh_flaw_name(enum bh_flaw flaw);

typedef void bh_flaw_report(void *context, enum bh_flaw flaw, const char *text);

/* A volume or a snapshot, or what is left of one. */
struct bh_check_member {
    uint64_t id;
    struct bh_member_record record;   /* zeros if that is unusable */
    char name[BH_NAME_MAX_BYTES + 1]; /* of a snapshot */
    uint64_t own_units;               /* as the chunks have it */
};

/* The caller zeroes it, and sets the first three. */
typedef struct bh_check {
    const struct bh_image *image;
    bh_flaw_report *report;
    void *context;

    uint64_t flaws;
    struct bh_family_record family; /* zeros if that is unusable */
    uint32_t unit_payload;
    GArray *members; /* of struct bh_check_member, by id */
    GArray *chunks;  /* of check_chunks.c's, by id */
    uint64_t snapshot_count;
    uint64_t inode_count; /* of the volumes */

    /* The member in hand, which a flaw concerns; else NULL. */
    const struct bh_check_member *member;
    struct bh_image_whole tree;
    GArray *inodes; /* of check_tree.c's, by number */
    bool quiet;     /* its flaws have been reported before */
} bh_check_t;

void bh_check_run(struct bh_check *check);
void bh_check_clear(struct bh_check *check);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(bh_check_t, bh_check_clear)

/* After a run. */

/* A chunk's shards: `geometry` has the id that they are stored as. */
struct bh_check_shards {
    struct bh_geometry geometry;
    uint64_t chunk; /* as extents name it */
};

/* Of a pair under BH_TAG_GEOMETRY or BH_TAG_RETAINED. False if it is malformed. */
bool bh_check_shards(const struct bh_image_pair *pair, struct bh_check_shards *shards);
/* By a volume or a snapshot. */
bool bh_check_is_used(const struct bh_check *check, uint64_t chunk);

typedef void bh_check_visit(void *context, const struct bh_check *check);
/* Takes each volume and snapshot in hand again, and reports nothing. */
void bh_check_revisit(struct bh_check *check, bh_check_visit *visit, void *context);

/* Of the member in hand. Each gives false for what is absent or malformed. */

/* The head of a `for`, as BH_IMAGE_EACH is. */
#define BH_CHECK_EACH(check, prefix, pair)                                                         \
    BH_IMAGE_EACH((check)->tree.image, (check)->tree.database, prefix, pair)

bool bh_check_find(const struct bh_check *check, struct bh_slice key, struct bh_image_pair *pair);
bool bh_check_has(const struct bh_check *check, struct bh_slice key);
/* One of an inode's names, sealed. */
bool bh_check_name(const struct bh_check *check, uint64_t ino, uint64_t *directory,
                   struct bh_slice *name);
bool bh_check_inode(const struct bh_check *check, uint64_t ino, struct bh_inode_record *record);
bool bh_check_extent(const struct bh_check *check, uint64_t ino, uint64_t end,
                     struct bh_extent *extent);

/* Between the files of the check. */

void bh_check_flaw(struct bh_check *check, enum bh_flaw flaw, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
/* Of the family's database. */
#define BH_CHECK_FAMILY_EACH(check, tag, pair)                                                     \
    BH_IMAGE_EACH((check)->image, BH_STORE_FAMILY_DB, BH_BARE_KEY(tag), pair)
bool bh_check_family_has(const struct bh_check *check, struct bh_slice key);
bool bh_check_family_words(const struct bh_check *check, struct bh_slice key, void *record,
                           size_t size);

/* check_members.c */
void bh_check_members(struct bh_check *check);
/* NULL if it has no database. */
struct bh_check_member *bh_check_find_member(const struct bh_check *check, uint64_t id);

/* check_tree.c and check_extents.c, for the member in hand */
void bh_check_tree(struct bh_check *check);
void bh_check_extents(struct bh_check *check);

/* check_chunks.c: before the members, with each in hand, and after them */
void bh_check_list_chunks(struct bh_check *check);
void bh_check_add_parts(struct bh_check *check);
void bh_check_chunks(struct bh_check *check);
