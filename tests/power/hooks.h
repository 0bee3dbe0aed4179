/* What the linker puts between the target and its neighbours: planted bugs, and a few probes. */
#pragma once

#include <glib.h>
#include <stdbool.h>

enum flaw {
    FLAW_NONE,
    FLAW_NO_DATA_SYNC,
    FLAW_NO_DIRECTORY_SYNC,
    FLAW_PUNCH_BEFORE_SAVE,
    FLAW_COUNT,
};

struct hooks {
    enum flaw flaw;
    bool unreadable;    /* each read of a scan fails */
    bool index_rebuilt; /* set when an index opens empty */
    GString *log;
    GRand *ring_order; /* which operations of a ring happen next */
};

extern struct hooks hooks;
extern const char *const flaw_names[];

#define WRAPS(symbol) __asm__("__wrap_" #symbol)
#define WRAPPED(symbol) __asm__("__real_" #symbol)
