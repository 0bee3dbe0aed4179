/* Whether the records in a family's image agree with each other. Any image is safe to check. */
#pragma once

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
};

const char *bh_flaw_name(enum bh_flaw flaw);

typedef void bh_flaw_report(void *context, enum bh_flaw flaw, const char *text);

/* The caller zeroes it, and sets the first three. */
typedef struct bh_check {
    const struct bh_image *image;
    bh_flaw_report *report;
    void *context;

    uint64_t flaws;
    struct bh_family_record family; /* zeros if that is unusable */
    uint32_t unit_payload;
    GArray *inodes; /* of check_tree.c's, by number */
} bh_check_t;

void bh_check_run(struct bh_check *check);
void bh_check_clear(struct bh_check *check);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(bh_check_t, bh_check_clear)

/* After a run. Each gives false for what is absent or malformed. */

/* One of an inode's names, sealed. */
bool bh_check_name(const struct bh_check *check, uint64_t ino, uint64_t *directory,
                   struct bh_slice *name);
bool bh_check_inode(const struct bh_check *check, uint64_t ino, struct bh_inode_record *record);
bool bh_check_extent(const struct bh_check *check, uint64_t ino, uint64_t end,
                     struct bh_extent *extent);
/* Of a pair under BH_TAG_GEOMETRY. */
bool bh_check_geometry(const struct bh_image_pair *pair, struct bh_geometry *geometry);

/* Between check.c and check_tree.c. */

void bh_check_flaw(struct bh_check *check, enum bh_flaw flaw, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
/* Of the volume's database. */
bool bh_check_has(const struct bh_check *check, struct bh_slice key);
void bh_check_tree(struct bh_check *check);
