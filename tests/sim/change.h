/* A change to the volume, as edits of slots. */
#pragma once

#include "common/op.h"
#include "tests/sim/sim.h"

#define ANY_VALUE UINT32_MAX

enum change_kind {
    CREATE,
    REMOVE,
    RENAME,
    WRITE,
    APPEND,
};

struct edit {
    uint32_t ino;
    uint32_t slot;
    uint32_t before; /* what its maker saw there, or ANY_VALUE */
    uint32_t after;
};

struct change {
    uint32_t id; /* also the value that it writes or appends */
    enum change_kind kind;
    uint32_t host;
    uint32_t file;
    size_t edit_count;
    struct edit edits[BH_OP_MAX_INODES];

    /* The model's. */
    uint64_t client;
    uint32_t handle;
    enum {
        PLANNED,
        BUFFERED,
        APPLIED,
        VANISHED,
    } fate;
    uint64_t returned_tick; /* of its call; NEVER until then */
};

void change_add_edit(struct change *change, struct edit edit);
/* Its distinct inodes. Returns how many. */
size_t change_inodes(const struct change *change, uint32_t inos[BH_OP_MAX_INODES]);

static inline bool change_creates(const struct change *change, uint32_t ino)
{
    return change->kind == CREATE && change->file == ino;
}

static inline bool change_writes(const struct change *change)
{
    return change->kind == WRITE || change->kind == APPEND;
}

void change_trace(const struct change *change, const char *what);
