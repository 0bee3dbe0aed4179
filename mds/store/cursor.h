/*
 * Reads a whole store as it was at one moment, a step at a time. Between steps it keeps no database
 * open: one that is about to change or go is first copied, in hard links.
 */
#pragma once

#include "mds/store/batch.h"

/* A database other than the family's, as its differences from its base. */
struct bh_layer {
    uint64_t database;
    uint64_t base; /* 0 for none */
    bool frozen;
};

struct bh_store_cursor;

/* Nothing may be pending. Free it before the store is closed. A failure does not stop the store. */
int bh_store_cursor_new(struct bh_store *store, struct bh_store_cursor **cursor,
                        struct bh_error *error);
void bh_store_cursor_free(struct bh_store_cursor *cursor);

/* A new array of struct bh_layer, by id. */
GArray *bh_store_cursor_layers(const struct bh_store_cursor *cursor);

/* False ends the step. */
typedef bool bh_store_cursor_visit(void *context, uint64_t database, const struct bh_write *write);

/* Goes on by database and then by key, and may visit nothing. 1 if there is more, 0, or -EIO. */
int bh_store_cursor_step(struct bh_store_cursor *cursor, bh_store_cursor_visit *visit,
                         void *context, struct bh_error *error);
