/*
 * What compaction keeps in the family's database, under BH_TAG_UNTIDY. A key has four numbers: a
 * kind, and those named below, padded with zeros. Records are 64-bit words, as in format.h, whose
 * version covers them. An entry is only a hint, and may outlive what it names.
 */
#pragma once

#include <stdint.h>

#define BH_UNTIDY_KEY_NUMBERS 4
#define BH_WINDOW_UNITS 256U /* a window is the bytes of a file that this many units hold */

/* A pass takes the last three in this order. */
enum bh_untidy_kind {
    BH_UNTIDY_TOTALS = 0, /* struct bh_compaction_record; all zeros if absent */
    BH_UNTIDY_WINDOW = 1, /* volume, ino, window: struct bh_untidy_record */
    BH_UNTIDY_COSTLY = 2, /* volume (0 if shared), chunk: likewise */
    BH_UNTIDY_NARROW = 3, /* 0, chunk: likewise */
};

struct bh_compaction_record {
    uint64_t moved_units;
    uint64_t reserved[3];
};

struct bh_untidy_record {
    uint64_t touched_ms; /* by a client, on the clock of the MDS of that time; 0 for long ago */
    uint64_t parked_era; /* nothing can be done about it during this era; 0 for none */
};

_Static_assert(sizeof(struct bh_compaction_record) == 32, "stored format");
_Static_assert(sizeof(struct bh_untidy_record) == 16, "stored format");
