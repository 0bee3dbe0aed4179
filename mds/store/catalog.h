/* The file that lists a store's databases, and says where in the log a replay starts. */
#pragma once

#include "mds/store/store.h"

/* Within one store, databases with the same stamp have the same contents. */
struct bh_stamp {
    uint64_t author;
    uint64_t applied;
};

static inline bool bh_stamp_same(struct bh_stamp a, struct bh_stamp b)
{
    return a.author == b.author && a.applied == b.applied;
}

struct bh_listing {
    uint64_t id;
    uint64_t base; /* the database that it most resembles, or 0; bases form no cycle */
    struct bh_stamp stamp;
    bool frozen;
};

/* See struct bh_catalog_header. */
typedef struct bh_catalog {
    struct bh_position level;
    uint64_t changed;
    GArray *listings; /* by rising id, so the family's first */
} bh_catalog_t;

void bh_catalog_clear(struct bh_catalog *catalog);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(bh_catalog_t, bh_catalog_clear)

/* -EPROTONOSUPPORT for a newer format, or -EUCLEAN. The caller clears `catalog` in any case. */
int bh_catalog_parse(struct bh_slice bytes, struct bh_catalog *catalog);
int bh_catalog_read(const char *directory, struct bh_catalog *catalog, struct bh_error *error);
/* Durably. After -EIO the file is either the old one or the new. */
int bh_catalog_write(const char *directory, const struct bh_catalog *catalog,
                     struct bh_error *error);
