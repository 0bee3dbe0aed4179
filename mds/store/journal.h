/*
 * A family's log: typed, numbered entries in segment files. Each entry is synced before the next
 * is written, so only the last can be torn.
 */
#pragma once

#include "mds/store/format.h"
#include "mds/store/store.h"

struct bh_journal;

struct bh_journal_entry {
    uint64_t index;
    uint64_t epoch;
    uint32_t type;
    struct bh_slice payload;
};

typedef int bh_journal_visit(void *context, const struct bh_journal_entry *entry,
                             struct bh_error *error);

struct bh_journal_extent {
    uint64_t first_index;
    uint64_t next_index;
    uint64_t valid_bytes;
    uint32_t seed;
};

/*
 * Visits the entries after `applied` in a segment's bytes. -EUCLEAN for damage, which neither a
 * torn tail is, nor anything wrong with the entries up to `applied`.
 */
int bh_journal_parse(struct bh_slice segment, uint64_t applied, bh_journal_visit *visit,
                     void *context, struct bh_journal_extent *extent, struct bh_error *error);

/* Makes an empty log in a directory that exists. */
int bh_journal_create(const char *directory, uint64_t first_index, struct bh_error *error);

/* Visits each entry after `applied`, in order and once it is durable. Changes no file. */
int bh_journal_open(const char *directory, uint64_t applied, bh_journal_visit *visit, void *context,
                    struct bh_journal **journal, struct bh_error *error);
/* Needed before the first append: removes a torn tail. */
int bh_journal_cut_tail(struct bh_journal *journal, struct bh_error *error);
void bh_journal_close(struct bh_journal *journal);

/* An entry with room for its header. The caller appends the payload, and frees it. */
GByteArray *bh_journal_new_entry(void);
/* Durable on return. Pads `entry`. After a failure the log must not be written again. */
int bh_journal_append(struct bh_journal *journal, uint64_t epoch, uint32_t type, GByteArray *entry,
                      struct bh_error *error);

/* These two give -EAGAIN for a failure that did no harm, so that they may be tried again. */

/* Starts a segment. The current one must hold an entry. */
int bh_journal_roll(struct bh_journal *journal, struct bh_error *error);
/* Removes all segments but the current one. */
int bh_journal_trim(struct bh_journal *journal, struct bh_error *error);

uint64_t bh_journal_first_index(const struct bh_journal *journal);
uint64_t bh_journal_last_index(const struct bh_journal *journal);
/* Where the log would start after a trim. */
uint64_t bh_journal_segment_index(const struct bh_journal *journal);
uint64_t bh_journal_segment_bytes(const struct bh_journal *journal);
