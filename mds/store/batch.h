/* The payload of a BH_LOG_BATCH entry. */
#pragma once

#include "mds/store/store.h"

struct bh_write {
    struct bh_slice key;
    struct bh_slice value;
    bool deletes;
};

/* Returns what bh_batch_end_section needs. */
size_t bh_batch_begin_section(GByteArray *batch, uint64_t database);
void bh_batch_add(GByteArray *batch, const struct bh_write *write);
void bh_batch_end_section(GByteArray *batch, size_t start);

/* Each takes the first item off `rest`. 1, 0 at the end, or -EUCLEAN. */
int bh_batch_next_section(struct bh_slice *rest, uint64_t *database, struct bh_slice *writes);
int bh_batch_next_write(struct bh_slice *rest, struct bh_write *write);
