/*
 * What a mount's next daemon needs of this one, kept up to date in memory that outlives both: open
 * files, locks, and which inodes have changes that exist nowhere else. It holds no key.
 *
 * The client's lock guards it, but for the calls that say otherwise.
 */
#pragma once

#include "client/core/ledger_format.h"
#include "common/error.h"

#include <stdbool.h>

#define BH_LEDGER_OPEN_MAX (1U << 20)

struct bh_ledger {
    int fd;
    struct bh_ledger_file *file;
    void **objects; /* by index: this daemon's handle or listing */
    uint32_t first_free;
    uint32_t used;
    atomic_int unanswered; /* requests that have changed something */
};

int bh_ledger_create(struct bh_ledger **ledger, struct bh_error *error);
/* Takes `fd`, and changes nothing in it. */
int bh_ledger_open(int fd, struct bh_ledger **ledger, struct bh_error *error);
void bh_ledger_free(struct bh_ledger *ledger);

void bh_ledger_set_flag(struct bh_ledger *ledger, enum bh_ledger_flag flag, bool on);

/* Whether a file may be opened, or a lock taken. What follows from those always fits. */
bool bh_ledger_has_room(const struct bh_ledger *ledger);
/* Returns the index. */
uint32_t bh_ledger_add(struct bh_ledger *ledger, const struct bh_ledger_record *record);
void bh_ledger_remove(struct bh_ledger *ledger, uint32_t index);
void bh_ledger_remove_chain(struct bh_ledger *ledger, uint32_t first);
/* Once a predecessor is gone, before any record is added or removed. */
void bh_ledger_take_stock(struct bh_ledger *ledger);

uint64_t bh_ledger_id(const struct bh_ledger *ledger, uint32_t index);
/* The index, or 0 if that record has been removed. */
uint32_t bh_ledger_find(const struct bh_ledger *ledger, uint64_t id);

/* The inode's mark, or NULL if there is no room for one. */
struct bh_ledger_mark *bh_ledger_mark(struct bh_ledger *ledger, uint64_t ino);
void bh_ledger_clear_error(struct bh_ledger *ledger, uint64_t ino);

/*
 * Without the lock, around each request and its reply: what this thread does meanwhile is noted in
 * `witness`.
 */
void bh_ledger_begin_request(struct bh_witness *witness);
void bh_ledger_end_request(struct bh_ledger *ledger);
/* Both do nothing outside a request. */
void bh_ledger_witness_open(uint64_t id);
void bh_ledger_witness_change(struct bh_ledger *ledger);
