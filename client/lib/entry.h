/* What every public function does first, and how it reports a failure. */
#pragma once

#include "client/lib/bulkhead.h"
#include "client/lib/gate.h"
#include "common/error.h"

#include <glib.h>

enum bh_entry_kind {
    BH_ENTRY_VOLUME = 0x6c6f7662,
    BH_ENTRY_FILE = 0x6c696662,
    BH_ENTRY_DIR = 0x72696462,
    BH_ENTRY_QUEUE = 0x65757162,
};

/* The start of each handle that the program holds. */
struct bh_entry_head {
    enum bh_entry_kind kind;
    uint32_t generation;
    GList link; /* in its owner's list */
};

void bh_entry_head_init(struct bh_entry_head *head, enum bh_entry_kind kind);

/* Declares `call`, which lasts until the end of the block. */
#define BH_ENTRY                                                                                   \
    __attribute__((cleanup(bh_gate_end_call))) struct bh_gate_call call = bh_gate_begin_call()

/* Whether a call may go on at all, and whether it may with this handle. Both explain a refusal. */
int bh_entry_admit(const struct bh_gate_call *call);
int bh_entry_check(const struct bh_gate_call *call, const void *handle, enum bh_entry_kind kind);

/* This thread's text for bulkhead_last_error. */
struct bh_error *bh_entry_error(void);
/* Explains a bad argument, and returns -EINVAL. */
int bh_entry_refuse(const char *cure);
/* Explains that so many queued writes and syncs came to nothing, and returns -EIO; 0 for none. */
int bh_entry_unmet(uint64_t count);
/* Returns `result`, and explains it if it is a failure to do `action`. `path` may be NULL. */
int64_t bh_entry_result(int64_t result, const char *action, const char *path);

void bh_entry_init_log(void);
void bh_entry_mute_log(void);
