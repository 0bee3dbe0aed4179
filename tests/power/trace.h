/* All that a target did to its drive, and promised to its callers, in order. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

/* Files and directories are numbered. This one holds the target, and is always there. */
#define ROOT_NODE 1
#define NAME_BYTES 64

enum event_kind {
    /* `node` is a directory. */
    EVENT_CREATE,
    EVENT_MKDIR,
    EVENT_LINK,
    EVENT_RENAME,
    EVENT_UNLINK,
    /* `node` is a file. */
    EVENT_WRITE,
    EVENT_TRUNCATE,
    EVENT_PUNCH,
    EVENT_GROW, /* the new size of a write whose data may not have landed */
    /* Makes the earlier changes of `node` durable, and those of no other. */
    EVENT_SYNC,
    /* Promises; `node` is a shard's number. */
    EVENT_BOUND,
    EVENT_FENCED, /* `node` is the epoch */
    EVENT_SENT,
    EVENT_ROTTING,
    EVENT_ACKNOWLEDGED,
    EVENT_DELETING,
    EVENT_DELETED,
};

struct event {
    enum event_kind kind;
    uint32_t node;
    uint32_t child;
    char name[NAME_BYTES];
    char old_name[NAME_BYTES];
    uint64_t offset; /* or the new size */
    uint64_t length_bytes;
    GBytes *data;
};

/* A trace is a GArray of events, which owns their data. */
GArray *trace_new(void);

static inline struct event *trace_at(const GArray *trace, guint index)
{
    return &g_array_index(trace, struct event, index);
}

static inline bool event_changes_names(const struct event *event)
{
    return event->kind <= EVENT_UNLINK;
}

static inline bool event_changes_drive(const struct event *event)
{
    return event->kind < EVENT_SYNC;
}

/* Prints the last events before `end` on standard error. */
void trace_print(const GArray *trace, guint end);

/* What becomes of the changes that no sync has covered. */
enum cut {
    CUT_DROPPED,
    CUT_KEPT,
    CUT_TORN,      /* names are kept; of each write and punch, some sectors */
    CUT_REORDERED, /* any of them, each whole */
    CUT_SHREDDED,  /* any of them, and those torn */
    CUT_KILLED,    /* only the process died: they are kept, and still not durable */
};

extern const char *const cut_names[];

/* The trace that is left of the first `point` events. */
GArray *trace_cut(const GArray *trace, guint point, enum cut cut, GRand *random);
